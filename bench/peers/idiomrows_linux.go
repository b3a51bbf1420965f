package main

import "slices"

// instead returns the baseline that runs another of gexbench's benchmarks in a row's place.
func instead(name, bench string) *baseline {
	return &baseline{name: name, change: func(t *trial) { t.bench = bench }}
}

var (
	channelWait = row{name: "channel", title: "A reply awaited on a channel", bench: "am-channel", iterations: 20_000, warmups: 2000,
		alone: true, baseline: instead("a wait with Poll", "am-await-poll")}
	stridedPut = row{name: "strided", title: "A strided put of 32,768 float64s", bench: "put-strided", bytes: 256 << 10,
		iterations: 1000, warmups: 100, alone: true, baseline: instead("packing by hand", "put-strided-by-hand")}
	floatsCall = row{name: "rpc-floats", title: "An rpc with 32,768 float64s", bench: "rpc-floats", bytes: 256 << 10,
		iterations: 1000, warmups: 100, alone: true, baseline: instead("the same as bytes", "rpc-bytes")}
	manyGetters = row{name: "goroutines", title: "Blocking gets of 8 bytes by 64 goroutines, each", bench: "get-goroutines", bytes: 8,
		iterations: 20_000, warmups: 2000, alone: true, baseline: instead("one goroutine", "get")}
	busyTarget = row{name: "busy", title: "Median round trip to a rank whose workers fill GOMAXPROCS", bench: "am-busy",
		iterations: 200, warmups: 20, alone: true, target: target{Factor: 1e6}}
)

// idiomRows time what a program would first write, beside the fastest way to do the same, or beside MPI's call for it.
var idiomRows = slices.Concat([]row{
	{name: "msg", title: "Tagged ping-pong, 8 bytes", bench: "msg", bytes: 8, slices: true,
		iterations: 300_000, warmups: 10_000, target: target{0.9, mpiSide}},
	{name: "msg-1m", title: "Tagged ping-pong, 1 MiB", bench: "msg", bytes: 1 << 20, slices: true,
		iterations: 1000, warmups: 100, target: target{0.9, mpiSide}},
	{name: "accumulate", title: "Accumulate, 1 MiB of float64", bench: "accumulate", bytes: 1 << 20,
		iterations: 2000, warmups: 100, target: target{1, mpiSide}},
	{name: "ghosts", title: "Ghost update of a 3-D array, 2 MiB on each rank", bench: "ghosts", bytes: 2 << 20, iterations: 2000, warmups: 200,
		alone: true, baseline: instead("strided puts by hand", "ghosts-by-hand"), target: target{1.05, baselineSide}},
	channelWait.within(10), stridedPut.within(1), floatsCall.within(1.5), busyTarget,
}, betweenHosts(channelWait.within(2), stridedPut.within(1.25), floatsCall.within(1.5), manyGetters.within(1), busyTarget))

// within returns the row with a target beside its baseline.
func (r row) within(factor float64) row {
	r.target = target{factor, baselineSide}
	return r
}

// betweenHosts returns rows as they run on two hosts, with the default settings.
func betweenHosts(list ...row) []row {
	for i := range list {
		r := &list[i]
		r.name, r.title, r.net, r.encrypted = "net-"+r.name, r.title+", two hosts", clean, true
	}
	return list
}
