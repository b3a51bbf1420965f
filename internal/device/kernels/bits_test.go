package kernels

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// infinity is the bits of +Inf, for the floats.
var infinity = map[mk.NumberType]uint64{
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

// The sanitizers also catch signed overflow and access out of bounds.
func TestKernelsGiveTheHostsBits(t *testing.T) {
	program := filepath.Join(t.TempDir(), "host")
	run(t, nil, testenv.Tool(t, "g++", "g++"), "-Wall", "-Wextra", "-fsanitize=address,undefined",
		"-o", program, "testdata/host.cpp")

	const elements = 601
	type request struct {
		number  mk.NumberType
		op      simd.Op
		sources int
		want    []byte
	}
	var requests []request
	var input []byte
	r := rand.New(rand.NewPCG(1, 2))
	for _, number := range Types {
		size := number.Size()
		for sources := 1; sources <= mk.MaxSources; sources++ {
			var data []byte
			for i := range sources * elements {
				data = binary.LittleEndian.AppendUint64(data, sample(r, number, i%elements))[:len(data)+size]
			}
			var leaves []unsafe.Pointer
			for k := range sources {
				leaves = append(leaves, unsafe.Pointer(&data[k*elements*size]))
			}
			for op := simd.Sum; simd.Supports(simd.Type(number), op); op++ {
				input = append(append(input, Name(number, mk.Op(op))...), make([]byte, 32)...)[:len(input)+32]
				words := []int{elements * size, sources}
				for alike, shift := r.IntN(3) != 0, r.IntN(16/size); len(words) < 3+sources; {
					if words = append(words, shift*size); !alike {
						shift = r.IntN(16 / size)
					}
				}
				for _, word := range words {
					input = binary.LittleEndian.AppendUint64(input, uint64(word))
				}
				input = append(input, data...)
				var reducer simd.Reducer
				reducer.Set(simd.Type(number), op, sources)
				want := make([]byte, elements*size)
				reducer.Fold(want, leaves, 0)
				requests = append(requests, request{number, op, sources, want})
			}
		}
	}
	if want := (8*8 + 4*5) * mk.MaxSources; len(requests) != want {
		t.Fatalf("%d cases, want %d", len(requests), want)
	}

	output := run(t, input, program)
	for _, q := range requests {
		for at := 0; at < len(q.want); at += q.number.Size() {
			if got, want := element(q.number, output[at:]), element(q.number, q.want[at:]); got != want {
				t.Errorf("%v of %d %v, at byte %d: got %#x, want %#x", q.op, q.sources, q.number, at, got, want)
				break
			}
		}
		output = output[len(q.want):]
	}
}
