package main

import (
	"math"
	"slices"
	"time"

	"github.com/gogex/gogex/internal/sys/machine"
)

// A row is one line of the comparison.
type row struct {
	name, title string
	bench       string // its name in gexbench and in mpi/bench.c
	bytes       int
	slices      bool   // ours runs on ordinary Go memory
	static      bool   // ours is linked statically
	kind        string // if set, both ends of ours are on it, and no peer runs the row
	device      string // if set, the row is a collective on this kind, and no peer runs it
	sync        bool   // each of those is waited for
	alone       bool   // no peer runs it
	ranks       int    // 2 if not set
	// The warm-ups are about as many as GASNet's program runs, since that cannot be told.
	iterations, warmups int
	idle                time.Duration // if set, the figure is the percentage of a CPU used while waiting this long
	wholeJob            bool          // the figure is the time from starting the launcher until it exits
	gasnet              *gasnetTest
	floor               *floorLoop
	target              target
	sweep               *sweep   // if set, the row is a job that measures several cells, each reported as a row
	cell                *cell    // in each of those
	perftest            []string // in a row over RDMA, more flags for ib_write_bw
	program             *program // if set, the row runs an example beside its baseline

	// The rest is for rows between two hosts.
	net            *conditions
	figures        string   // a unit of which more is better, such as inRate; by default the figure is the time of an iteration
	env            []string // settings for ours
	encrypted      bool     // ours runs as it does by default; otherwise it sends in clear, as the peers do
	peerIterations int      // if set, Open MPI runs only this many, and a tenth of that to warm up
	libraries      string   // if set, a folder that env has the row load libfabric from
	baseline       *baseline
}

// A target says that our figure is at most Factor times its basis's; with no basis, at most Factor.
// For rates and shares, it is at least that. A Factor of 0 is no target: the ratio is only reported.
type target struct {
	Factor float64 `json:"factor"`
	Basis  side    `json:"basis,omitempty"`
}

// tables are the sets of rows that -rows can name as a whole.
var tables = map[string][]row{
	"host": rows, "net": netRows, "coll": collRows, "coll-host": collRows[:2], "coll-net": collRows[2:4],
	"coll-segments": collRows[4:], "ibv": ibvRows, "ofi": ofiRows, "programs": programRows, "idioms": idiomRows,
	"devices": slices.Concat(deviceRows, piecesRows), "pieces": piecesRows,
	"devices-emu": deviceRows[:4], "devices-opencl": deviceRows[4:8], "devices-net": deviceRows[8:],
	"all": slices.Concat(rows, netRows, idiomRows, collRows, deviceRows, piecesRows, ibvRows, ofiRows, programRows),
}

var rows = []row{
	{name: "am", title: "Round trip to a rank that waits", bench: "am", iterations: 300_000, warmups: 10_000,
		gasnet: &gasnetAM, floor: floorRoundTrip, target: target{0.9, bestPeer}},
	{name: "am-poll", title: "The same, beside one to a rank that calls Poll", bench: "am", iterations: 300_000, warmups: 10_000,
		alone: true, baseline: instead("a polling target", "am-poll"), target: target{1.25, baselineSide}},
	{name: "put", title: "Blocking put, 8 bytes", bench: "put", bytes: 8, iterations: 10_000_000, warmups: 32_767,
		gasnet: &gasnetSmall, target: target{1.25, gasnetSide}},
	{name: "fetch-add", title: "Fetch-add", bench: "fetch-add", bytes: 8, iterations: 5_000_000, warmups: 10_000,
		gasnet: &gasnetFetchAdd, target: target{1.25, gasnetSide}},
	{name: "put-1m", title: "Put, 1 MiB", bench: "put", bytes: 1 << 20, iterations: 3000, warmups: 2,
		gasnet: &gasnetLarge, floor: floorCopy, target: target{1.05, floorSide}},
	{name: "barrier", title: "Barrier", bench: "barrier", iterations: 200_000, warmups: 100,
		gasnet: &gasnetBarrier, floor: floorBarrier, target: target{0.9, gasnetSide}},
	{name: "barrier-16", title: "Barrier, 16 ranks on 2 CPUs", bench: "barrier", ranks: 16, iterations: 2000, warmups: 6000, // GASNet times three other loops first
		gasnet: &gasnetBarrier, target: target{1, gasnetSide}},
	{name: "allreduce", title: "Allreduce, 8 bytes", bench: "allreduce", bytes: 8, slices: true,
		iterations: 200_000, warmups: 10_000, target: target{0.7, mpiSide}},
	{name: "allreduce-1m", title: "Allreduce, 1 MiB of float32, in segments", bench: "allreduce", bytes: 1 << 20,
		iterations: 1000, warmups: 50, floor: floorAllReduce, target: target{0.33, mpiSide}},
	{name: "allreduce-1m-slices", title: "Allreduce, 1 MiB of float32, on slices", bench: "allreduce", bytes: 1 << 20,
		slices: true, iterations: 1000, warmups: 50, target: target{0.75, mpiSide}},
	{name: "allreduce-16m", title: "Allreduce, 16 MiB of float32, in segments", bench: "allreduce", bytes: 16 << 20,
		iterations: 40, warmups: 4, floor: floorAllReduce, target: target{0.5, mpiSide}},
	{name: "start", title: "Start and end 64 ranks", bench: "barrier", ranks: 64, iterations: 1, wholeJob: true,
		gasnet: &gasnetHello, target: target{0.5, gasnetSide}},
	{name: "start-static", title: "Start and end 64 ranks, linked statically", bench: "barrier", ranks: 64, iterations: 1,
		wholeJob: true, static: true, gasnet: &gasnetHello, target: target{0.5, gasnetSide}},
	{name: "idle", title: "CPU used by a rank that waits", bench: "idle", iterations: 1, idle: 2 * time.Second,
		target: target{Factor: 2}},
}

// A trial is a row as it is to be run.
type trial struct {
	row
	cpus []int // those that the job may use
	bind bool  // rank i, or all of host i, runs only on cpus[i]
}

func (r row) trial(opts *options) trial {
	scale := func(n int) int { return int(math.Ceil(float64(n) * opts.scale)) }
	t := trial{row: r, cpus: opts.cpus}
	t.ranks = max(2, r.ranks)
	t.bind = opts.bind && (t.ranks == 2 || r.net != nil)
	switch {
	case r.wholeJob:
		// GASNet's hello spins unless the ranks outnumber the whole machine's CPUs, so confining it would be unfair.
		t.cpus = machine.CPUs()
	case r.sweep != nil:
		t.sweep = new(*r.sweep)
		for i, n := range t.sweep {
			t.sweep[i] = (scale(n) + t.ranks - 1) / t.ranks * t.ranks // each rank is the root as often
		}
	case r.idle > 0:
		t.idle = time.Duration(scale(int(r.idle)))
		t.title += " " + t.idle.String()
	default:
		t.iterations, t.warmups, t.peerIterations = scale(r.iterations), scale(r.warmups), scale(r.peerIterations)
	}
	return t
}

// crowded reports whether ranks must share CPUs, and so should yield while they wait.
func (t trial) crowded() bool { return t.ranks > len(t.cpus) }
