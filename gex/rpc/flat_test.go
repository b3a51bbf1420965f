package rpc

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

type (
	celsius  float64
	series   []celsius
	particle struct {
		At   [3]float32
		Kind int32
	}
)

// checkFlat sends elements of random bits, at every offset and on both sides of the length from which they are aligned.
func checkFlat[S ~[]T, T any](t *testing.T) {
	t.Helper()
	type message struct {
		Before string
		Values S
		Array  [3]T
		After  int
	}
	p, random := planOf[message](t), rand.NewChaCha8([32]byte{1})
	for _, n := range []int{0, 1, 15, 16, 127, 128, 1000, 70_000} {
		for offset := range 8 {
			want, got := message{Before: "1234567"[:offset], Values: make(S, n), After: n}, message{}
			_, _ = random.Read(raw.Bytes(want.Values))
			_, _ = random.Read(raw.BytesOf(&want.Array))
			data := must(encode(p, &want, defaultMaxSize))
			if extra := len(data) - len(raw.Bytes(want.Values)) - len(raw.BytesOf(&want.Array)); extra > 32 || extra < 0 {
				t.Fatalf("%d elements of a %T take %d bytes more than in memory", n, want.Values, extra)
			}
			shift := offset % 2 // which leaves the elements unaligned
			data = append(raw.Aligned(shift + len(data))[:shift], data...)[shift:]
			err := decode(p, &got, data, defaultMaxSize)
			if err != nil || got.Values == nil || got.After != n || got.Before != want.Before ||
				!bytes.Equal(raw.Bytes(got.Values), raw.Bytes(want.Values)) || !bytes.Equal(raw.BytesOf(&got.Array), raw.BytesOf(&want.Array)) {
				t.Fatalf("%d elements of a %T at offset %d arrived changed: %v", n, want.Values, offset, err)
			}
			memory, aligned := raw.Bytes(got.Values), reflect.TypeFor[T]().Align() == 1 || shift == 0
			if kept := raw.Overlap(memory, data); n >= 1000 && kept != aligned || cap(got.Values) != n {
				t.Fatalf("%d elements of a %T: aligned %v, used in place %v, capacity %d", n, want.Values, aligned, kept, cap(got.Values))
			}
			if decode(p, new(message), data[:len(data)-len(memory)/2-1], defaultMaxSize) == nil {
				t.Fatalf("%d elements of a %T were accepted cut short", n, want.Values)
			}
		}
	}
}

func TestNumbersTravelAsTheirMemory(t *testing.T) {
	checkFlat[[]float64](t)
	checkFlat[[]float32](t)
	checkFlat[[]int8](t)
	checkFlat[[]int](t)
	checkFlat[[]uint16](t)
	checkFlat[[]complex64](t)
	checkFlat[series](t)
	checkFlat[[]mk.Float16](t)
	checkFlat[[][2]uint32](t)
	checkFlat[[]particle](t)
}

// rounded is a number that marshals itself.
type rounded float64

func (r rounded) MarshalBinary() ([]byte, error) { return []byte{byte(math.Round(float64(r)))}, nil }

func (r *rounded) UnmarshalBinary(data []byte) error {
	*r = rounded(data[0])
	return nil
}

func TestWhatIsNotOnlyNumbersGoesPartByPart(t *testing.T) {
	type skipping struct {
		A int
		B int `msgpack:"-"`
	}
	type message struct {
		Skipping []skipping
		Rounded  [][1]rounded
		Nil      []float64
	}
	got, err := roundTrip(t, message{Skipping: []skipping{{1, 2}}, Rounded: [][1]rounded{{2.7}}}, 1<<10)
	if want := (message{Skipping: []skipping{{1, 0}}, Rounded: [][1]rounded{{3}}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	type padded struct {
		A int8
		B int64
	}
	if planOf[padded](t).flat || planOf[[2]bool](t).flat {
		t.Error("padding or a bool would travel as memory")
	}
}
