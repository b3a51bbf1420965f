package main

import "context"

// The units of figures of which more is better.
const (
	inRate  = "GB/s"
	inShare = "%" // of the bottleneck's rate, for the slowest sender
)

// conditions say what the network between the two hosts does to packets. The zero value does nothing.
type conditions struct {
	lossPercent int
	delayed     bool // by oneWayDelay
	megabits    int  // a bottleneck before the second host
}

// A baseline is what a row is held against, or shown beside, where that is not a peer.
type baseline struct {
	name     string
	change   func(*trial) // makes the trial that ours runs as its own baseline
	protocol string       // or else what the program bare runs it over
}

var (
	withoutLoss = &baseline{name: "gogex without loss", change: func(t *trial) { t.net = clean }}
	oneSender   = &baseline{name: "one sender", change: func(t *trial) {
		senders := t.ranks - 1
		t.ranks, t.iterations, t.warmups = 2, t.iterations*senders, t.warmups*senders
	}}
	inClear      = &baseline{name: "gogex in clear", change: func(t *trial) { t.encrypted = false }}
	networkStage = &baseline{name: "a put between host memories", change: func(t *trial) { t.bench, t.kind = "put", "" }}
	plainTCP     = &baseline{name: "plain TCP", protocol: "tcp"}
	bareUDP      = &baseline{name: "bare UDP", protocol: "udp"}

	clean = &conditions{}
	lossy = &conditions{lossPercent: 1}
)

var (
	netAM = row{name: "net-am", title: "Round trip", net: clean, bench: "am", iterations: 5000, warmups: 1000,
		gasnet: &gasnetAM, baseline: bareUDP, target: target{0.9, bestPeer}}
	netPut = row{name: "net-put", title: "Flood of 8-byte puts, each", net: clean, bench: "put-flood", bytes: 8,
		iterations: 1_000_000, warmups: 100_000, target: target{0.33, mpiSide}}
	netLongPut = row{name: "net-put-1m", title: "Flood of 1 MiB puts", net: clean, bench: "put-flood", bytes: 1 << 20,
		iterations: 400, warmups: 40, figures: inRate, baseline: bareUDP, target: target{2, mpiSide}}
	netAllReduce = row{name: "net-allreduce-16m", title: "Allreduce, 16 MiB of float32", net: clean, bench: "allreduce",
		bytes: 16 << 20, slices: true, iterations: 10, warmups: 2, target: target{0.8, mpiSide}}
)

var netRows = []row{
	netAM, netPut, netLongPut, netAllReduce,
	netAM.byDefault(0.95), netPut.byDefault(1), netLongPut.byDefault(1).beside(inClear), netAllReduce.byDefault(0.9),
	// Each loss costs TCP 200 ms.
	{name: "net-am-loss", title: "Mean round trip at 1 % loss", net: lossy, bench: "am", iterations: 5000, warmups: 1000,
		peerIterations: 100, baseline: withoutLoss, target: target{3, baselineSide}},
	{name: "net-put-1m-loss", title: "Flood of 1 MiB puts at 1 % loss", net: lossy, bench: "put-flood", bytes: 1 << 20,
		iterations: 400, warmups: 40, figures: inRate, target: target{1, mpiSide}},
	{name: "net-fan-in", title: "15 ranks flood one, 208 KiB sockets", net: clean, bench: "put-fan-in", bytes: 256 << 10, ranks: 16,
		env: []string{"GEX_UDP_BUFFER=212992"}, iterations: 80, warmups: 8, figures: inRate,
		baseline: oneSender, target: target{0.5, baselineSide}},
	{name: "net-delay", title: "Flood of 1 MiB puts, 5 ms each way, 4 MiB sockets", net: &conditions{delayed: true},
		bench: "put-flood", bytes: 1 << 20, env: []string{"GEX_UDP_BUFFER=4M"}, iterations: 24, warmups: 6, figures: inRate,
		baseline: plainTCP, target: target{0.5, baselineSide}},
	{name: "net-share", title: "The smaller share of two flows through 100 Mbit/s", net: &conditions{megabits: 100},
		bench: "put-fan-in", bytes: 64 << 10, ranks: 3, iterations: 100, warmups: 10, figures: inShare, target: target{Factor: 25}},
	stagedRow("net-staged", "copy", "Copy of 64 MiB between OpenCL devices, by the source"),
	stagedRow("net-staged-pull", "copy-pull", "Copy of 64 MiB between OpenCL devices, by the destination"),
}

// byDefault returns the row with ours encrypted, which no peer can be, and a target beside Open MPI.
func (r row) byDefault(factor float64) row {
	r.name, r.title, r.encrypted = r.name+"-encrypted", r.title+", only ours encrypted", true
	r.baseline, r.target = nil, target{factor, mpiSide}
	return r
}

func (r row) beside(b *baseline) row {
	r.baseline = b
	return r
}

// stagedRow holds a copy between devices against its slowest stage, which on these devices is the network.
func stagedRow(name, bench, title string) row {
	return row{name: name, title: title, net: clean, bench: bench, kind: "opencl", bytes: 64 << 20, iterations: 8, warmups: 2,
		figures: inRate, baseline: networkStage, target: target{0.7, baselineSide}}
}

// newBaselines returns a contender for each baseline of the rows that gexbench or the program bare runs.
func newBaselines(rows []row, ours contender, net *network) (all []contender) {
	seen := map[*baseline]bool{nil: true}
	for _, r := range rows {
		b := r.baseline
		if seen[b] || b.change == nil && b.protocol == "" {
			continue
		}
		seen[b] = true
		measure := func(ctx context.Context, t trial) ([]float64, error) { return net.runBare(ctx, t, b.protocol) }
		if b.change != nil {
			measure = func(ctx context.Context, t trial) ([]float64, error) {
				b.change(&t)
				return ours.measure(ctx, t)
			}
		}
		all = append(all, contender{side: baselineSide, name: b.name, runs: func(r row) bool { return r.baseline == b }, measure: measure})
	}
	return all
}
