package dist

import (
	"fmt"

	"github.com/gogex/gogex/gex"
)

// A cutter cuts a box into pieces, each of which is one strided transfer with one member. It makes at most three for each
// axis and member, however many blocks the box crosses.
type cutter struct {
	layout  layout
	box     Box
	strides vector // of the slice that holds the box
	spans   [MaxAxes]span
}

// A span is so many runs of cells along one axis, which follow one another in their owner's memory.
type span struct {
	coord        int
	index, local int // of the first cell
	length, runs int
}

// A piece is a strided transfer. Its dimensions have the member's strides as Dst, and the slice's as Src.
type piece struct {
	rank, offset int // in the array
	at           int // in the slice
	dims         [2 * MaxAxes]gex.Dim
	used         int
}

// check returns why a box and a slice of so many elements are no patch of the array.
func (l layout) check(box Box, elements int) error {
	if len(box.Lo) != len(l) || len(box.Hi) != len(l) {
		return fmt.Errorf("%w: Lo has %d indices and Hi has %d, and the array has %d axes", gex.ErrBounds, len(box.Lo), len(box.Hi), len(l))
	}
	for k := range l {
		if lo, hi := box.Lo[k], box.Hi[k]; lo < 0 || hi < lo || hi > l[k].Len {
			return fmt.Errorf("%w: the box has %d:%d on axis %d, whose Len is %d", gex.ErrBounds, lo, hi, k, l[k].Len)
		}
	}
	if cells := box.Len(); cells != elements {
		return fmt.Errorf("%w: the box has %d cells, and the slice has %d elements", gex.ErrBounds, cells, elements)
	}
	return nil
}

// denseStrides returns those of a slice that holds just a box, with the last axis fastest or else the first.
func denseStrides(box Box, firstFastest bool) (strides vector) {
	for i, stride := 0, 1; i < len(box.Lo); i++ {
		k := len(box.Lo) - 1 - i
		if firstFastest {
			k = i
		}
		strides[k], stride = stride, stride*(box.Hi[k]-box.Lo[k])
	}
	return strides
}

// cut gives move each piece of a box that is not empty. The spans of the axes before k are chosen.
func (c *cutter) cut(k int, move func(piece)) {
	if k == len(c.layout) {
		move(c.piece())
		return
	}
	x, lo, hi := &c.layout[k], c.box.Lo[k], c.box.Hi[k]
	first := x.blockOf(lo)
	for block := range min(x.blockOf(hi-1)-first+1, x.owners) {
		coord := (first + block) % x.owners
		for from, to := x.below(coord, lo), x.below(coord, hi); from < to; {
			s := span{coord: coord, index: x.global(coord, from), local: from, length: to - from, runs: 1}
			if x.blocks > x.owners && x.owners > 1 {
				if s.length = min(s.length, x.length-from%x.length); s.length == x.length {
					s.runs = (to - from) / x.length
				}
			}
			c.spans[k], from = s, from+s.length*s.runs
			c.cut(k+1, move)
		}
	}
}

func (c *cutter) piece() (p piece) {
	add := func(d gex.Dim) {
		if d.Count > 1 {
			p.dims[p.used] = d
			p.used++
		}
	}
	for k, stride, ranks := len(c.layout)-1, 1, 1; k >= 0; k-- {
		x, s := &c.layout[k], c.spans[k]
		p.rank += s.coord * ranks
		p.offset += (x.Ghost + s.local) * stride
		p.at += (s.index - c.box.Lo[k]) * c.strides[k]
		add(gex.Dim{Count: s.length, DstStride: stride, SrcStride: c.strides[k]})
		add(gex.Dim{Count: s.runs, DstStride: s.length * stride, SrcStride: x.owners * s.length * c.strides[k]})
		stride, ranks = stride*(x.count(s.coord)+2*x.Ghost), ranks*x.ranks
	}
	return p
}
