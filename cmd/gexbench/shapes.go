package main

import "fmt"

const root = 0

// element is byte for collectives that move data, and float32 for those that sum it.
type element interface{ byte | float32 }

// A shape says what a collective does to its buffers, whichever package runs it. Its size is that of the longer buffer,
// as nccl-tests counts, which is one block for each rank.
type shape struct {
	sizes              sizeRule
	bus                func(ranks float64) float64
	shortSrc, shortDst bool // that buffer is one block
	apart              bool // the two are used by different streams, and so cannot be one
	// origin says what element i of dst holds on a rank: the sum of one element of src over a span of ranks.
	origin func(at place, i int) span
}

// place is what an origin depends on.
type place struct{ rank, ranks, block, iterations int }

// A span is one element on each of the ranks [first, end). If there are none, the element is left as it was.
type span struct{ first, end, index int }

func from(rank, index int) span { return span{rank, rank + 1, index} }

// when returns r, or else nothing.
func when(receives bool, r span) span {
	if receives {
		return r
	}
	return span{}
}

// The factors that turn algorithm bandwidth into bus bandwidth.
func whole(float64) float64         { return 1 }
func others(n float64) float64      { return (n - 1) / n }
func othersTwice(n float64) float64 { return 2 * (n - 1) / n }

var (
	broadcasting = shape{sizes: anyBytes, bus: whole,
		origin: func(at place, i int) span { return when(at.rank != root, from(root, i)) }}
	broadcastingInTurn = shape{sizes: anyBytes, bus: whole, origin: func(at place, i int) span {
		last := at.iterations - 1
		if last%at.ranks == at.rank {
			last--
		}
		return when(last >= 0 && at.ranks > 1, from(last%at.ranks, i))
	}}
	allGathering = shape{sizes: byteBlocks, bus: others, shortSrc: true,
		origin: func(at place, i int) span { return from(i/at.block, i%at.block) }}
	gathering = shape{sizes: byteBlocks, bus: others, shortSrc: true,
		origin: func(at place, i int) span { return when(at.rank == root, from(i/at.block, i%at.block)) }}
	scattering = shape{sizes: byteBlocks, bus: others, shortDst: true,
		origin: func(at place, i int) span { return from(root, at.rank*at.block+i) }}
	transposing = shape{sizes: byteBlocks, bus: others,
		origin: func(at place, i int) span { return from(i/at.block, at.rank*at.block+i%at.block) }}
	shifting = shape{sizes: anyBytes, bus: whole, apart: true,
		origin: func(at place, i int) span { return from((at.rank+at.ranks-1)%at.ranks, i) }}

	reducing = shape{sizes: floats, bus: whole,
		origin: func(at place, i int) span { return when(at.rank == root, span{0, at.ranks, i}) }}
	allReducing = shape{sizes: floats, bus: othersTwice,
		origin: func(at place, i int) span { return span{0, at.ranks, i} }}
	reduceScattering = shape{sizes: floatBlocks, bus: others, shortDst: true,
		origin: func(at place, i int) span { return span{0, at.ranks, at.rank*at.block + i} }}
	scanning   = shape{sizes: floats, bus: whole, origin: func(at place, i int) span { return span{0, at.rank + 1, i} }}
	exScanning = shape{sizes: floats, bus: whole, origin: func(at place, i int) span { return span{0, at.rank, i} }}
)

// shaped is the buffers of a collective. Bytes hold each rank's pattern. Floats hold small whole numbers, whose sum is
// exact in any order on up to 32768 ranks. Each is a term for the index plus a term for the rank, so that checking
// takes no longer on more ranks.
type shaped[T element] struct {
	*buffers[T]
	shape     shape
	block     int
	rankTerms []int // for floats: the sum of those of the ranks before each
}

func (s *shaped[T]) prepare(bytes int, seed uint32) {
	s.reset(bytes, seed)
	s.block = len(s.src) / s.team.Size()
	if s.shape.shortSrc {
		s.src = s.src[:s.block]
	}
	if s.shape.shortDst {
		s.dst = s.dst[:s.block]
	}
	if sizeOf[T]() > 1 {
		s.rankTerms = make([]int, s.team.Size()+1)
		for rank := range s.team.Size() {
			s.rankTerms[rank+1] = s.rankTerms[rank] + int(pattern(seed, 1, rank))
		}
	}
	rank := s.team.Rank()
	for i := range s.src {
		s.src[i] = s.sum(from(rank, i))
	}
}

func (s *shaped[T]) sum(r span) T {
	switch {
	case r.first == r.end:
		return 0
	case s.rankTerms == nil:
		return T(pattern(s.dataSeed, r.first, r.index))
	}
	return T((r.end-r.first)*int(pattern(s.dataSeed, 0, r.index)) + s.rankTerms[r.end] - s.rankTerms[r.first])
}

func (s *shaped[T]) check(n int) error {
	at := place{s.team.Rank(), s.team.Size(), s.block, n}
	for i, got := range s.dst {
		if want := s.sum(s.shape.origin(at, i)); got != want {
			return fmt.Errorf("element %d of %d is %v, want %v", i, len(s.dst), got, want)
		}
	}
	return nil
}
