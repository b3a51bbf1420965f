// Package pieces describes strided and indexed copies: many pieces of one length, between two buffers.
//
// Invariants:
//   - A [Set] is a small value that never changes, and nor do the slices that it was made from.
//   - Its pieces are numbered, so both ends of a transfer agree on the order in which they are packed.
//   - Whoever makes one has checked that its offsets cannot overflow, also if they come from a peer.
package pieces

// MaxDims is the most dimensions of a Set.
const MaxDims = 32

// A Pair is a number of bytes for each of the two buffers, such as a piece's offsets.
type Pair struct{ Dst, Src int }

func (p Pair) plus(n int, step Pair) Pair { return Pair{p.Dst + n*step.Dst, p.Src + n*step.Src} }

// A Dim is one dimension. Count is at least 1. The strides are in bytes, and may be 0 or negative.
type Dim struct{ Count, DstStride, SrcStride int }

func (d Dim) strides() Pair { return Pair{d.DstStride, d.SrcStride} }

// A Set is pieces of Run bytes each, at offsets from the starts of a destination and a source. The zero Set is empty.
type Set struct {
	Run int

	dims         []Dim  // innermost first
	list         []Pair // nil, or a dimension outside the others
	first, count int    // of all the pieces that those two describe
	origin       Pair   // added to every offset

	packedDst, packedSrc bool // that side's pieces lie end to end from its origin, whatever dims and list say
}

// List returns a piece for each pair.
func List(run int, pairs []Pair) Set {
	if len(pairs) == 0 {
		return Set{Run: run}
	}
	return Nested(run, nil, pairs)
}

// Strided returns a piece for each index of some dimensions, innermost first. The first is at offset 0 of both buffers.
func Strided(run int, dims []Dim) Set { return Nested(run, dims, nil) }

// One returns a contiguous copy.
func One(bytes int) Set { return Set{Run: bytes, count: 1} }

// Nested returns the pieces of Strided once from each pair, or from 0 if there is none.
func Nested(run int, dims []Dim, pairs []Pair) Set {
	return Set{Run: run, dims: dims, list: pairs, count: product(dims) * max(len(pairs), 1)}
}

func product(dims []Dim) int {
	n := 1
	for _, d := range dims {
		n *= d.Count
	}
	return n
}

// Count returns the number of pieces.
func (s Set) Count() int { return s.count }

// Bytes returns the length of all the pieces together.
func (s Set) Bytes() int { return s.count * s.Run }

// Listed reports whether the offsets are in a list, so that a description of the set grows with its count.
func (s Set) Listed() bool { return len(s.list) > 0 }

// Shift returns the same pieces, further into each buffer.
func (s Set) Shift(dst, src int) Set {
	s.origin = s.origin.plus(1, Pair{dst, src})
	return s
}

// Slice returns the pieces from i up to j, at the offsets that they have in s.
func (s Set) Slice(i, j int) Set {
	if i < 0 || j < i || j > s.count {
		panic("pieces: slice out of range")
	}
	s.first, s.count = s.first+i, j-i
	if s.packedDst {
		s.origin.Dst += i * s.Run
	}
	if s.packedSrc {
		s.origin.Src += i * s.Run
	}
	return s
}

// Chunks yields the set in slices of n pieces, but for the last.
func (s Set) Chunks(n int) func(yield func(Set) bool) {
	return func(yield func(Set) bool) {
		for i := 0; i < s.count && yield(s.Slice(i, min(i+n, s.count))); {
			i += n
		}
	}
}

// Part returns what follows the set's first done bytes: as many pieces as fit in most bytes, or else some of one. A piece is cut
// at multiples of 8 bytes.
func (s Set) Part(done, most int) Set {
	i := done / s.Run
	if s.Run <= most {
		return s.Slice(i, min(i+most/s.Run, s.count))
	}
	at, within := s.Slice(i, i+1).First(), done%s.Run
	return One(min(most&^7, s.Run-within)).Shift(at.Dst+within, at.Src+within)
}

// Clone returns a set that outlasts the slices that s was made from.
func (s Set) Clone() Set {
	dims, list := append([]Dim(nil), s.dims...), append([]Pair(nil), s.list...)
	return Set{s.Run, dims, list, s.first, s.count, s.origin, s.packedDst, s.packedSrc}
}

// Reversed returns the same pieces, from their destinations to their sources.
func (s Set) Reversed() Set {
	s = s.Clone()
	for i, d := range s.dims {
		s.dims[i] = Dim{d.Count, d.SrcStride, d.DstStride}
	}
	for i, p := range s.list {
		s.list[i] = Pair{p.Src, p.Dst}
	}
	s.origin, s.packedDst, s.packedSrc = Pair{s.origin.Src, s.origin.Dst}, s.packedSrc, s.packedDst
	return s
}

// Gather returns the same pieces with their destinations end to end from offset 0.
func (s Set) Gather() Set {
	s.packedDst, s.origin.Dst = true, 0
	return s
}

// Scatter returns the same pieces with their sources end to end from offset 0.
func (s Set) Scatter() Set {
	s.packedSrc, s.origin.Src = true, 0
	return s
}

// All yields each piece's offsets, in order.
func (s Set) All(yield func(dst, src int) bool) {
	if s.count == 1 && len(s.dims)+len(s.list) == 0 { // a contiguous copy
		yield(s.origin.Dst, s.origin.Src)
		return
	}
	for r := range s.rows {
		for range r.count {
			if !yield(r.at.Dst, r.at.Src) {
				return
			}
			r.at = r.at.plus(1, r.step)
		}
	}
}

// First returns the offsets of the first piece of a set that is not empty.
func (s Set) First() (at Pair) {
	for r := range s.rows {
		return r.at
	}
	return at
}

// A row is pieces at even steps.
type row struct {
	at, step Pair
	count    int
}

// rows yields the pieces along the innermost dimension.
func (s Set) rows(yield func(row) bool) {
	inner, outer := Dim{Count: 1}, s.dims
	if len(outer) > 0 {
		inner, outer = outer[0], outer[1:]
	}
	var index [MaxDims]int
	start, entry, at := s.first%inner.Count, s.first/inner.Count, s.origin
	for i, d := range outer {
		index[i], entry = entry%d.Count, entry/d.Count
		at = at.plus(index[i], d.strides())
	}
	for done := 0; done < s.count; start = 0 {
		r := row{at.plus(start, inner.strides()), inner.strides(), min(inner.Count-start, s.count-done)}
		if len(s.list) > 0 {
			r.at = r.at.plus(1, s.list[entry])
		}
		if s.packedDst {
			r.at.Dst, r.step.Dst = s.origin.Dst+done*s.Run, s.Run
		}
		if s.packedSrc {
			r.at.Src, r.step.Src = s.origin.Src+done*s.Run, s.Run
		}
		if !yield(r) {
			return
		}
		done += r.count
		i := 0
		for ; i < len(outer) && index[i] == outer[i].Count-1; i++ {
			at, index[i] = at.plus(-index[i], outer[i].strides()), 0
		}
		if i == len(outer) {
			entry++
		} else {
			at, index[i] = at.plus(1, outer[i].strides()), index[i]+1
		}
	}
}
