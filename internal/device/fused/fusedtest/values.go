package fusedtest

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// infinity is the bits of +Inf, for the floats.
var infinity = [...]uint64{
	mk.TypeFloat16: 0x7c00, mk.TypeBFloat16: 0x7f80, mk.TypeFloat32: 0x7f80_0000, mk.TypeFloat64: 0x7ff << 52,
}

// sample returns an element's bits. Each column of the sources has one style, so that its values interact.
func sample(r *rand.Rand, number mk.NumberType, column int) uint64 {
	top, inf := uint64(1)<<(8*number.Size()-1), infinity[number]
	sign, leastNormal := top*r.Uint64N(2), max(inf&-inf, 2)
	switch column % 6 {
	case 0:
		return sign // zeros
	case 1:
		return sign | r.Uint64N(8*leastNormal) // denormals, and just above
	case 2:
		return sign | (inf>>1&inf - leastNormal + r.Uint64N(3*leastNormal)) // about 1, where order decides the rounding
	case 3:
		return sign | []uint64{0, 1, leastNormal, inf - 1, inf, inf + 1, top - 1}[r.IntN(7)]
	case 4:
		return r.Uint64N(20)
	}
	return r.Uint64()
}

// Samples returns sources for a reduction, with many special values.
func Samples(r *rand.Rand, number mk.NumberType, sources, elements int) [][]byte {
	all, first := make([][]byte, sources), r.IntN(6)
	for k := range all {
		for i := range elements {
			all[k] = binary.LittleEndian.AppendUint64(all[k], sample(r, number, first+i))[:(i+1)*number.Size()]
		}
	}
	return all
}

// Reduce returns the host's bits, as float32s if they are to be partial.
func Reduce(number mk.NumberType, op simd.Op, sources [][]byte, partial bool) []byte {
	var reducer simd.Reducer
	var leaves []unsafe.Pointer
	for _, source := range sources {
		leaves = append(leaves, raw.Data(source))
	}
	reducer.Set(simd.Type(number), op, len(sources))
	fold, want := reducer.Fold, make([]byte, len(sources[0]))
	if partial {
		fold, want = reducer.FoldPartials, make([]byte, 2*len(want))
	}
	if len(want) > 0 {
		fold(want, leaves, 0)
	}
	return want
}

// element returns the bits of the first element, with all NaNs alike.
func element(number mk.NumberType, b []byte) uint64 {
	var word [8]byte
	copy(word[:], b[:number.Size()])
	bits := binary.LittleEndian.Uint64(word[:])
	if inf := infinity[number]; inf != 0 && bits&^(1<<(8*number.Size()-1)) > inf {
		return math.MaxUint64
	}
	return bits
}

// Compare describes the first element of want that got lacks, NaN payloads aside.
func Compare(number mk.NumberType, got, want []byte) error {
	for at := 0; at < len(want); at += number.Size() {
		if g, w := element(number, got[at:]), element(number, want[at:]); g != w {
			return fmt.Errorf("at byte %d of %d: got %#x, want %#x", at, len(want), g, w)
		}
	}
	return nil
}

// A Reduction is a type and an operation that it has.
type Reduction struct {
	Type mk.NumberType
	Op   simd.Op
}

// Reductions is all of them.
var Reductions = func() (all []Reduction) {
	for number := mk.TypeInt8; number.Size() != 0; number++ {
		for op := simd.Sum; simd.Supports(simd.Type(number), op); op++ {
			all = append(all, Reduction{number, op})
		}
	}
	return all
}()
