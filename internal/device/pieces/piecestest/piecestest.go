// Package piecestest draws strided and indexed copies for tests, and says where their pieces lie without the help of
// package pieces.
package piecestest

import (
	"math/rand/v2"

	"github.com/gogex/gogex/internal/device/pieces"
)

// A Case is a copy within two buffers of one size. No two of its destinations overlap.
type Case struct {
	Run    int
	Pairs  []pieces.Pair // every piece, in order
	Listed bool          // it is given by Pairs, and not by what follows

	Dims   []pieces.Dim
	Origin pieces.Pair
}

// Set returns the case's pieces.
func (c Case) Set() pieces.Set {
	if c.Listed {
		return pieces.List(c.Run, c.Pairs)
	}
	if len(c.Pairs) == 0 {
		return pieces.Set{}
	}
	return pieces.Strided(c.Run, c.Dims).Shift(c.Origin.Dst, c.Origin.Src)
}

// Apply does the copy.
func (c Case) Apply(dst, src []byte) {
	for _, p := range c.Pairs {
		copy(dst[p.Dst:p.Dst+c.Run], src[p.Src:])
	}
}

// Options restricts what Draw gives.
type Options struct {
	Size      int // of the buffers
	MaxPieces int
	Unit      int // all numbers are multiples of it; 0 for any

	ForwardDst, ForwardSrc bool // no stride on that side is negative
}

// Draw returns a list, or dimensions that may be transposed, reversed, padded, repeated in the source, or empty.
func Draw(r *rand.Rand, o Options) Case {
	unit := o.Unit
	if unit == 0 {
		unit = 1 << r.IntN(5)
	}
	units := o.Size / unit
	c := Case{Run: 1 + r.IntN(min(1<<r.IntN(4), units)), Listed: r.IntN(3) == 0}
	if r.IntN(4) == 0 {
		c.Run = 1 + r.IntN(max(units>>(1+r.IntN(8)), 1))
	}
	most := min(units/c.Run, 1+r.IntN(o.MaxPieces))
	if c.Listed {
		c.drawList(r, units, most)
	} else {
		c.drawDims(r, units, most, o)
	}
	c.Run, c.Origin = c.Run*unit, pieces.Pair{Dst: c.Origin.Dst * unit, Src: c.Origin.Src * unit}
	for i, p := range c.Pairs {
		c.Pairs[i] = pieces.Pair{Dst: p.Dst * unit, Src: p.Src * unit}
	}
	for i, d := range c.Dims {
		c.Dims[i] = pieces.Dim{Count: d.Count, DstStride: d.DstStride * unit, SrcStride: d.SrcStride * unit}
	}
	return c
}

func (c *Case) drawList(r *rand.Rand, size, count int) {
	slot, packedSrc := c.Run+r.IntN(2)*r.IntN(size/count-c.Run+1), r.IntN(4) == 0
	if r.IntN(16) == 0 {
		count = 0
	}
	for i, at := range r.Perm(count) {
		p := pieces.Pair{Dst: at*slot + r.IntN(slot-c.Run+1), Src: i * c.Run}
		if !packedSrc {
			p.Src = r.IntN(size - c.Run + 1)
		}
		c.Pairs = append(c.Pairs, p)
	}
}

func (c *Case) drawDims(r *rand.Rand, size, most int, o Options) {
	c.Dims = make([]pieces.Dim, r.IntN(5))
	if r.IntN(3) == 0 {
		c.Dims = make([]pieces.Dim, min(5+r.IntN(32), pieces.MaxDims))
	}
	total := 1
	for _, i := range r.Perm(len(c.Dims)) {
		limit := most / total
		if len(c.Dims) > 4 {
			limit = min(limit, 3)
		}
		c.Dims[i].Count = 1 + r.IntN(limit)
		total *= c.Dims[i].Count
	}
	dst, dstAt := c.drawStrides(r, size, total, o.ForwardDst)
	src, srcAt := c.drawStrides(r, size, total, o.ForwardSrc)
	c.Origin, c.Pairs = pieces.Pair{Dst: dstAt, Src: srcAt}, []pieces.Pair{{Dst: dstAt, Src: srcAt}}
	for i := range c.Dims {
		d := &c.Dims[i]
		if d.DstStride, d.SrcStride = dst[i], src[i]; r.IntN(12) == 0 {
			d.SrcStride = 0
		}
		inner := c.Pairs
		for n := 1; n < d.Count; n++ {
			for _, p := range inner {
				c.Pairs = append(c.Pairs, pieces.Pair{Dst: p.Dst + n*d.DstStride, Src: p.Src + n*d.SrcStride})
			}
		}
	}
	if len(c.Dims) > 0 && r.IntN(16) == 0 {
		c.Dims[r.IntN(len(c.Dims))].Count, c.Pairs = 0, nil
	}
}

// drawStrides lays the dimensions out in one buffer, in their own order or any other.
func (c *Case) drawStrides(r *rand.Rand, size, total int, forward bool) (strides []int, origin int) {
	strides = make([]int, len(c.Dims))
	order, plain, span := r.Perm(len(c.Dims)), r.IntN(4) == 0, c.Run
	for n, i := range order {
		if plain {
			i = n
		}
		count := c.Dims[i].Count
		if !plain && r.IntN(2) == 0 {
			span += r.IntN(min(size/total-span, 4*span) + 1)
		}
		if strides[i] = span; !plain && !forward && r.IntN(3) == 0 {
			strides[i], origin = -span, origin+(count-1)*span
		}
		span, total = span*count, total/count
	}
	return strides, origin + r.IntN(size-span+1)
}
