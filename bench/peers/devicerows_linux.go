package main

import "slices"

var byHand = instead("staging by hand", "ccl-allreduce-by-hand")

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

var oneCopy = instead("one copy", "copy")

// A column's baseline is its whole matrix, and that of pages as many contiguous bytes.
var piecesRows = slices.Concat(
	piecesOn(row{name: "emu", title: "emu", kind: "emu"}, aim{10_000, 2}, 40),
	piecesOn(row{name: "opencl", title: "OpenCL", kind: "opencl"}, aim{2000, 2}, 20),
	piecesOn(row{name: "net-emu", title: "emu, two hosts", kind: "emu", net: clean}, aim{1000, 1}, 8),
	piecesOn(row{name: "net-opencl", title: "OpenCL, two hosts", kind: "opencl", net: clean}, aim{1000, 1}, 8),
)

func piecesOn(place row, column aim, pageIterations int) []row {
	at := func(name, title string, bytes int, a aim) row {
		r := place
		r.name, r.title, r.bench, r.bytes = name+"-"+place.name, title+" on "+place.title, "copy-"+name, bytes
		r.iterations, r.warmups, r.baseline, r.target = a.iterations, max(a.iterations/10, 2), oneCopy, target{a.factor, baselineSide}
		return r
	}
	return []row{
		at("column", "A column of a 2048 × 64 float32 matrix", 2048*64*4, column),
		at("pages", "2048 scattered pages of 32 KiB", 2048*32<<10, aim{pageIterations, 1.25}),
	}
}
