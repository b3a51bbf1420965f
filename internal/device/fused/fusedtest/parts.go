package fusedtest

import (
	"slices"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/sys/raw"
)

// lengths returns the bytes that each member sends each, of which some are 0.
func (t *Team) lengths(c call) (sends [][]int) {
	size := len(t.members)
	root := t.random.IntN(size)
	draw := func() int { return t.random.IntN(c.elements+1) * min(t.random.IntN(4), 1) }
	for from := range size {
		row := slices.Repeat([]int{draw()}, size)
		for to := range row {
			if c.shape == fused.AllToAllV {
				row[to] = draw()
			} else if c.shape == fused.Scatter && from != root {
				row[to] = 0
			}
		}
		sends = append(sends, row)
	}
	return sends
}

// uneven is collective for the shapes whose parts differ in length.
func (t *Team) uneven(c call, sends [][]int) (parts []*part) {
	s, size := t.scalars(c), len(t.members)
	sources, srcAt := make([][]byte, size), make([][]int, size)
	for from, row := range sends {
		if c.shape == fused.AllGatherV {
			row = row[:1]
		}
		srcAt[from] = []int{0}
		for to, bytes := range row {
			srcAt[from] = append(srcAt[from], srcAt[from][to]+bytes)
		}
		sources[from] = t.noise(srcAt[from][len(row)])
	}
	for rank, src := range sources {
		want, dstAt := []byte{}, []int{0}
		for from, theirs := range sources {
			if c.shape != fused.AllGatherV {
				theirs = theirs[srcAt[from][rank]:srcAt[from][rank+1]]
			}
			want = append(want, theirs...)
			dstAt = append(dstAt, len(want))
		}
		s.Block, s.To = uint64(len(src)), uint64(len(want))
		p := t.part(c, s, rank, src, want)
		if p.DstAt, p.SrcAt = dstAt, srcAt[rank]; slices.Equal(dstAt, p.SrcAt) && c.shape == fused.AllToAllV {
			p.Dst, p.before = p.Src, src
		}
		parts = append(parts, p)
	}
	return parts
}

// epochs returns how many barriers the first member's first channel has signalled.
func (t *Team) epochs() uint64 {
	const position = 64*64 + 8 // in the header
	return raw.Words(t.m.Read(t.members[0].workspace+position, 8))[0]
}

// onePartIsLong has a part of nearly two boxes, among members that send little. A fixed slot for each would take 6 rounds.
// The other members learn the rounds from its ends, which in odd seeds exchange such parts in place.
func onePartIsLong(t *Team) {
	const long = 2*boxBytes - 5000
	sends := [][]int{{3, 0, 50}, {0, 0, long}, {50, long * int(t.seed%2), 7}}
	t.launch(t.uneven(call{shape: fused.AllToAllV, channels: 1, whole: true}, sends)...)
	if t.finish(); t.epochs() != 3 {
		t.fatalf("it took %d barriers, want 3", t.epochs())
	}
}

// wrongPart has one member expect a byte less than it is sent. Every member finds that, and none takes data.
func wrongPart(t *Team) {
	c, size := t.short(fused.AllToAllV), len(t.members)
	sends, from, to := t.lengths(c), t.random.IntN(size), t.random.IntN(size)
	sends[from][to]++
	parts := t.uneven(c, sends)
	for i := from + 1; i <= size; i++ {
		parts[to].DstAt[i]--
	}
	t.launch(parts...)
	for _, p := range parts {
		t.until(p, "Cause", cause, fused.Counts)
		t.expect(p, "Theirs", theirs, uint64(from), uint64(sends[from][to]), uint64(to), uint64(sends[from][to]-1))
	}
	t.settle(size)
	t.gaveUp(parts...)
}
