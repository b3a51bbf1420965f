package main

import "slices"

var byHand = &baseline{name: "staging by hand", change: func(t *trial) { t.bench = "ccl-allreduce-by-hand" }}

// A class alone gives each of a host's ranks a device of its own, if it has as many.
var deviceRows = slices.Concat(
	allReduceRows(row{name: "ccl-emu", title: "emu", device: "emu"}, aim{20_000, 1}, aim{2000, 1}),
	allReduceRows(row{name: "ccl-opencl", title: "OpenCL", device: "opencl"}, aim{3000, 1}, aim{1000, 1.25}),
	allReduceRows(row{name: "ccl-net", title: "emu, two hosts", device: "emu", net: clean}, aim{5000, 1.1}, aim{500, 1.1}),
)

// An aim is the iterations at one size, and the most that they may take beside the baseline's.
type aim struct {
	iterations int
	factor     float64
}

// allReduceRows returns a place's rows: at each size, one with calls back to back and one that waits for each.
func allReduceRows(place row, short, long aim) (list []row) {
	for _, size := range []struct {
		aim
		bytes       int
		name, title string
	}{{short, 4 << 10, "4k", "4 KiB"}, {long, 256 << 10, "256k", "256 KiB"}} {
		r := place
		r.name, r.title = place.name+"-"+size.name, "ccl.AllReduce of "+size.title+" on "+place.title
		r.bench, r.bytes, r.iterations, r.warmups = "ccl-allreduce", size.bytes, size.iterations, size.iterations/10
		r.baseline, r.target = byHand, target{size.factor, baselineSide}
		waiting := r
		waiting.name, waiting.title, waiting.sync = r.name+"-sync", r.title+", Sync after each", true
		list = append(list, r, waiting)
	}
	return list
}
