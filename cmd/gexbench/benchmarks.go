package main

import (
	"context"
	"slices"

	"github.com/gogex/gogex/am"
)

// A benchmark is one row of the table below.
type benchmark struct {
	name, doc string
	sizes     sizeRule
	// open is collective. It makes the operation, with room for j.capacity bytes.
	open func(ctx context.Context, j *job) (operation, error)
	// bus turns a collective's bandwidth into the rate on each rank's link, as nccl-tests defines it.
	bus        func(ranks float64) float64
	bothWays   bool // each iteration moves its size there and back
	manyToOne  bool // each sender has a rate of its own
	onKinds    bool // its two ends are on the kinds that the user chose; else all is on the host
	onDevice   bool // it runs on the device that the user chose
	overwrites bool // with -in-place, its result takes the place of its source
	measureCPU bool // one iteration is run, and the result is the CPU that it used
}

// An operation is one rank's part of a benchmark. A barrier separates each of these calls from the next.
type operation interface {
	// prepare fills the sources with data that depends on seed, and clears the destinations.
	prepare(bytes int, seed uint32)
	// loop runs n iterations. It is the only timed call.
	loop(ctx context.Context, n int) error
	// check reports whether this rank holds what n iterations should have left.
	check(n int) error
}

// sizeRule says which sizes a benchmark can take. The zero rule is that of a benchmark that moves no data.
type sizeRule struct {
	unit    int  // sizes are rounded down to a multiple of this; if 0, the benchmark is not swept
	perRank bool // the unit is multiplied by the number of ranks
	vector  int  // if set, a rank's block that is longer is rounded down to a multiple of this
	empty   bool // size 0 is measured too
	most    int  // the largest size, if there is one; the only size of a benchmark that is not swept
}

var (
	anyBytes = sizeRule{unit: 1}
	payloads = sizeRule{unit: 1, empty: true, most: am.MaxMedium}
	floats   = sizeRule{unit: 4}

	byteBlocks  = sizeRule{unit: 1, perRank: true}
	floatBlocks = sizeRule{unit: 4, perRank: true}
)

var benchmarks = slices.Concat([]benchmark{
	{name: "am", doc: "active-message round trip to a rank that waits in Barrier; the reply returns the payload",
		sizes: payloads, open: openMessages(roundTrip), bothWays: true},
	{name: "am-poll", doc: "the same, to a rank that calls Poll",
		sizes: payloads, open: openMessages(polledTrip), bothWays: true},
	{name: "am-flood", doc: "one-way requests, back to back",
		sizes: payloads, open: openMessages(flood)},
	{name: "am-batch", doc: "one-way requests through a Batch",
		sizes: payloads, open: openMessages(batched)},
	{name: "put", doc: "blocking Put", sizes: anyBytes, open: openPut(false)},
	{name: "get", doc: "blocking Get", sizes: anyBytes, open: openGet(false)},
	{name: "put-flood", doc: "PutNBI, with one wait at the end", sizes: anyBytes, open: openPut(true)},
	{name: "get-flood", doc: "GetNBI, with one wait at the end", sizes: anyBytes, open: openGet(true)},
	{name: "put-fan-in", doc: "every other rank floods the last with PutNBI; GB/s is their sum",
		sizes: anyBytes, open: openFanIn, manyToOne: true},
	{name: "put-signal", doc: "round trip of PutSignal and WaitUntil",
		sizes: anyBytes, open: openPutSignal, bothWays: true},
	{name: "copy", doc: "blocking Copy from -from on the first rank to -to on the last, called by the first",
		sizes: anyBytes, open: openCopy(false, false), onKinds: true},
	{name: "copy-pull", doc: "the same, called by the last", sizes: anyBytes, open: openCopy(true, false), onKinds: true},
	{name: "copy-flood", doc: "CopyNBI by the first, with one wait at the end",
		sizes: anyBytes, open: openCopy(false, true), onKinds: true},
	{name: "copy-column", doc: "CopyStridedNBI by the first of one of 64 float32 columns, and a wait; the size is that of the matrix",
		sizes: sizeRule{unit: rowBytes}, open: openPieces(true), onKinds: true},
	{name: "copy-pages", doc: "CopyIndexedNBI by the first of shuffled pages of up to 32 KiB, and a wait",
		sizes: anyBytes, open: openPieces(false), onKinds: true},
	{name: "fetch-add", doc: "blocking FetchAdd of a uint64", sizes: sizeRule{most: 8}, open: openFetchAdd},
}, patchBenchmarks, idiomBenchmarks, callBenchmarks, taggedBenchmarks, ghostBenchmarks, collectives, deviceCollectives, []benchmark{
	{name: "idle", doc: "CPU used by a rank that waits in Barrier while rank 0 sleeps",
		open: openIdle, measureCPU: true},
})

// step returns the number of bytes that every size is a multiple of.
func (r sizeRule) step(ranks int) int {
	if r.perRank {
		return r.unit * ranks
	}
	return r.unit
}

// A point is one size to measure.
type point struct{ bytes, iterations int }

// list returns the sizes to measure, in rising order.
func (r sizeRule) list(opts *options, ranks int) []point {
	if r.unit == 0 {
		return []point{{r.most, opts.iterations}}
	}
	var points []point
	step, wanted := r.step(ranks), opts.sizes
	for size := opts.least; opts.sizes == nil && size <= opts.most; size = max(1, size*opts.factor) {
		wanted = append(wanted, point{size, automatic})
	}
	for _, p := range wanted {
		if opts.sizes != nil && !r.empty { // a size that was asked for by name is not dropped for being small
			p.bytes = max(p.bytes, step)
		}
		if blocks := r.vector * ranks; r.perRank && blocks > 0 && p.bytes > blocks {
			p.bytes -= p.bytes % blocks
		}
		if p.bytes -= p.bytes % step; p.iterations == automatic {
			p.iterations = opts.iterations
		}
		repeated := len(points) > 0 && points[len(points)-1].bytes == p.bytes
		if !repeated && (p.bytes > 0 || r.empty) && (r.most == 0 || p.bytes <= r.most) {
			points = append(points, p)
		}
	}
	return points
}
