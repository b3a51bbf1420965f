package kernels

import (
	"encoding/binary"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gogex/gogex/internal/device/fused/fusedtest"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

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
			data := fusedtest.Samples(r, number, sources, elements)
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
				input = append(input, slices.Concat(data...)...)
				requests = append(requests, request{number, op, sources, fusedtest.Reduce(number, op, data, false)})
			}
		}
	}
	if want := (8*8 + 4*5) * mk.MaxSources; len(requests) != want {
		t.Fatalf("%d cases, want %d", len(requests), want)
	}

	output := run(t, input, program)
	for _, q := range requests {
		if err := fusedtest.Compare(q.number, output, q.want); err != nil {
			t.Errorf("%v of %d %v: %v", q.op, q.sources, q.number, err)
		}
		output = output[len(q.want):]
	}
}
