package conformance

import (
	"math/rand/v2"
	"unsafe"

	"github.com/gogex/gogex/gex"
)

// crowdedAtTheEnds has only Avg, and draws mostly the type's least and greatest values, whose sums do not fit it.
func crowdedAtTheEnds[T integer]() number[T] {
	num, topBit := integers[T](), T(1)<<(8*unsafe.Sizeof(T(0))-1)
	ends := []T{topBit, topBit, topBit - 1, topBit - 1, ^T(0), ^T(0), topBit + 1, 0}
	num.ops = []gex.Op{gex.Avg}
	num.draw = func(rng *rand.Rand) T {
		if rng.IntN(5) == 0 {
			return T(rng.Uint64())
		}
		return ends[rng.IntN(len(ends))]
	}
	return num
}

// exactMeans tries each type in each reduction, at lengths that take different algorithms. One type also has a length
// that goes in several chunks.
func exactMeans(r *rank) {
	const chunks = 600 << 10
	types := []func(*rank, *arena, subject, length){
		reducing(crowdedAtTheEnds[int8]()), reducing(crowdedAtTheEnds[uint8]()),
		reducing(crowdedAtTheEnds[int16]()), reducing(crowdedAtTheEnds[uint16]()),
		reducing(crowdedAtTheEnds[int32]()), reducing(crowdedAtTheEnds[uint32]()),
		reducing(crowdedAtTheEnds[int64]()), reducing(crowdedAtTheEnds[uint64]()),
	}
	a := newArena(r, chunks)
	for _, name := range []string{"AllReduce", "Reduce", "ReduceScatter", "Scan", "ExScan"} {
		s := subject{name, name == "ReduceScatter", types}
		for i, try := range types {
			try(r, a, s, length{bytes: 8})
			try(r, a, s, length{bytes: []int{40, 1000, 20000}[(i+r.n)%3], more: 1})
		}
		s.try(r, a, length{bytes: chunks})
	}
}
