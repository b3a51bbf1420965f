package pieces

import (
	"cmp"
	"math"
	"slices"
)

// Extent returns the bytes from low up to high that the pieces span in each buffer. Both are 0 for an empty set.
func (s Set) Extent() (low, high Pair) {
	if s.Bytes() == 0 {
		return low, high
	}
	if !s.Listed() && s.count == product(s.dims) {
		low, high = s.origin, s.origin
		for d := range s.effectiveDims {
			far := Pair{}.plus(d.Count-1, d.strides())
			low, high = low.plus(1, lesser(far, Pair{})), high.plus(1, greater(far, Pair{}))
		}
		return low, high.plus(s.Run, Pair{1, 1})
	}
	low, high = Pair{math.MaxInt, math.MaxInt}, Pair{math.MinInt, math.MinInt}
	if s.plainList() {
		for _, at := range s.list[s.first:][:s.count] {
			low, high = lesser(low, at), greater(high, at)
		}
		return low.plus(1, s.origin), high.plus(1, s.origin).plus(s.Run, Pair{1, 1})
	}
	for r := range s.rows {
		last := r.at.plus(r.count-1, r.step)
		low, high = lesser(low, lesser(r.at, last)), greater(high, greater(r.at, last))
	}
	return low, high.plus(s.Run, Pair{1, 1})
}

// plainList reports whether each piece is an entry of the list. Walking such a set row by row takes as long as a GPU does to
// copy a page for each.
func (s Set) plainList() bool { return s.Listed() && len(s.dims) == 0 && !s.packedDst && !s.packedSrc }

func lesser(a, b Pair) Pair  { return Pair{min(a.Dst, b.Dst), min(a.Src, b.Src)} }
func greater(a, b Pair) Pair { return Pair{max(a.Dst, b.Dst), max(a.Src, b.Src)} }

// Within reports whether every piece lies in buffers of the given lengths.
func (s Set) Within(dst, src int) bool {
	low, high := s.Extent()
	return low.Dst >= 0 && low.Src >= 0 && high.Dst <= dst && high.Src <= src
}

// effectiveDims yields the dimensions, with the strides that a packed side has.
func (s Set) effectiveDims(yield func(Dim) bool) {
	stride := s.Run
	for _, d := range s.dims {
		if s.packedDst {
			d.DstStride = stride
		}
		if s.packedSrc {
			d.SrcStride = stride
		}
		if stride *= d.Count; !yield(d) {
			return
		}
	}
}

// Packed reports for each buffer whether the pieces lie end to end in it, in their order.
func (s Set) Packed() (dst, src bool) {
	dst, src = true, true
	if !s.Listed() && s.count == product(s.dims) {
		stride := s.Run
		for d := range s.effectiveDims {
			dst, src = dst && (d.DstStride == stride || d.Count == 1), src && (d.SrcStride == stride || d.Count == 1)
			stride *= d.Count
		}
		return dst, src
	}
	next := s.First()
	for r := range s.rows {
		dst = dst && r.at.Dst == next.Dst && (r.step.Dst == s.Run || r.count == 1)
		src = src && r.at.Src == next.Src && (r.step.Src == s.Run || r.count == 1)
		if next = next.plus(r.count*s.Run, Pair{1, 1}); (!dst || s.packedDst) && (!src || s.packedSrc) {
			break
		}
	}
	return dst, src
}

// OverlapsItself reports whether any piece shares a byte with its own source, where the destination starts so many bytes
// after the source in the same memory.
func (s Set) OverlapsItself(ahead int) bool {
	if low, high := s.Extent(); low.Dst+ahead >= high.Src || high.Dst+ahead <= low.Src {
		return false
	}
	for dst, src := range s.All {
		if apart := dst + ahead - src; apart < s.Run && -apart < s.Run {
			return true
		}
	}
	return false
}

// Aligned reports whether every destination starts and ends at a multiple of unit, a power of two.
func (s Set) Aligned(unit int) bool {
	all := s.Run | s.origin.Dst
	for _, d := range s.dims {
		all |= d.DstStride
	}
	for _, p := range s.list {
		all |= p.Dst
	}
	return all&(unit-1) == 0
}

// Disjoint reports whether the strides show that no two destinations overlap. They do if each steps past all the shorter ones.
func (s Set) Disjoint() bool {
	length := func(d Dim) int { return max(d.DstStride, -d.DstStride) }
	reach := s.Run
	for _, d := range slices.SortedFunc(s.effectiveDims, func(a, b Dim) int { return cmp.Compare(length(a), length(b)) }) {
		if d.Count > 1 && length(d) < reach {
			return false
		}
		reach += (d.Count - 1) * length(d)
	}
	return !s.Listed()
}

// A Flat is a Set as a kernel takes it: pieces First up to First+Count of Nested(run, Dims, list).Shift(Origin).
type Flat struct {
	Dims         []Dim
	Origin       Pair
	First, Count int
}

// Entries returns the length of the list with which Flatten describes the set in so many dimensions.
func (s Set) Entries(dims int) int {
	if s.count == 0 || !s.Listed() && len(s.dims) <= dims {
		return 0
	}
	inner := product(s.dims[:min(dims, len(s.dims))])
	return (s.first+s.count-1)/inner - s.first/inner + 1
}

// Flatten describes a set that is not empty in at most cap(dims) dimensions, and the rest by filling list, whose length
// is from Entries.
func (s Set) Flatten(dims []Dim, list []Pair) Flat {
	f := Flat{Dims: dims[:0], Origin: s.origin, First: s.first, Count: s.count}
	for d := range s.effectiveDims {
		if len(f.Dims) < cap(dims) {
			f.Dims = append(f.Dims, d)
		}
	}
	inner := product(f.Dims)
	if s.plainList() {
		f.First = 0
		copy(list, s.list[s.first:])
	} else if len(list) > 0 {
		f.First %= inner
		outer := s
		outer.Run, outer.dims, outer.origin = s.Run*inner, s.dims[len(f.Dims):], Pair{}
		outer.first, outer.count = s.first/inner, len(list)
		i := 0
		for dst, src := range outer.All {
			list[i] = Pair{dst, src}
			i++
		}
	}
	if s.packedDst {
		f.Origin.Dst -= f.First * s.Run
	}
	if s.packedSrc {
		f.Origin.Src -= f.First * s.Run
	}
	return f
}
