package pieces_test

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/pieces/piecestest"
	"github.com/gogex/gogex/internal/sys/raw"
)

const size = 20_000

func pairsOf(s pieces.Set) (pairs []pieces.Pair) {
	for dst, src := range s.All {
		pairs = append(pairs, pieces.Pair{Dst: dst, Src: src})
	}
	return pairs
}

// derive returns a set that is sliced, perhaps packed, sliced again and shifted, and the case that says what it is.
func derive(r *rand.Rand) (pieces.Set, piecestest.Case) {
	c := piecestest.Draw(r, piecestest.Options{Size: size, MaxPieces: 300})
	s := c.Set()
	slice := func() {
		if r.IntN(2) == 0 {
			i := r.IntN(len(c.Pairs) + 1)
			j := i + r.IntN(len(c.Pairs)-i+1)
			s, c.Pairs = s.Slice(i, j), c.Pairs[i:j]
		}
	}
	c.Pairs = slices.Clone(c.Pairs)
	slice()
	side := r.IntN(3)
	s = []pieces.Set{s, s.Gather(), s.Scatter()}[side].Shift(3, 5)
	for i, p := range c.Pairs {
		p = []pieces.Pair{p, {Dst: i * c.Run, Src: p.Src}, {Dst: p.Dst, Src: i * c.Run}}[side]
		c.Pairs[i] = pieces.Pair{Dst: p.Dst + 3, Src: p.Src + 5}
	}
	slice()
	return s, c
}

func encoded(s pieces.Set) []byte {
	b := raw.Aligned(s.EncodedLen())
	s.Encode(b)
	return b
}

func TestSetsAgreeWithTheirPairs(t *testing.T) {
	r, src := rand.New(rand.NewPCG(1, 2)), make([]byte, size+8)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for round := range 5000 {
		s, c := derive(r)
		expect := func(what string, holds bool) {
			if !holds {
				t.Fatalf("round %d: wrong %s of %+v", round, what, s)
			}
		}
		expect("pieces", slices.Equal(pairsOf(s), c.Pairs) && s.Count() == len(c.Pairs) && s.Bytes() == len(c.Pairs)*c.Run)
		got, want := make([]byte, len(src)), make([]byte, len(src))
		pieces.Copy(got, src, s)
		c.Apply(want, src)
		if expect("copy", bytes.Equal(got, want)); len(c.Pairs) == 0 {
			continue
		}
		first, ahead := c.Pairs[0], r.IntN(200)-100
		low, high, packedDst, packedSrc, overlaps := first, first, true, true, false
		for i, p := range c.Pairs {
			low = pieces.Pair{Dst: min(low.Dst, p.Dst), Src: min(low.Src, p.Src)}
			high = pieces.Pair{Dst: max(high.Dst, p.Dst+c.Run), Src: max(high.Src, p.Src+c.Run)}
			packedDst, packedSrc = packedDst && p.Dst == first.Dst+i*c.Run, packedSrc && p.Src == first.Src+i*c.Run
			overlaps = overlaps || max(p.Dst+ahead, p.Src) < min(p.Dst+ahead, p.Src)+c.Run
		}
		gotLow, gotHigh := s.Extent()
		expect("extent", gotLow == low && gotHigh == high && s.First() == first)
		expect("bounds", s.Within(high.Dst, high.Src) && !s.Within(high.Dst-1, high.Src) && !s.Within(high.Dst, high.Src-1))
		gotDst, gotSrc := s.Packed()
		expect("packing", gotDst == packedDst && gotSrc == packedSrc)
		expect("overlap", s.OverlapsItself(ahead) == overlaps)

		dims := r.IntN(5)
		list := make([]pieces.Pair, s.Entries(dims))
		f := s.Flatten(make([]pieces.Dim, dims), list)
		flat := pieces.Nested(s.Run, f.Dims, list).Slice(f.First, f.First+f.Count).Shift(f.Origin.Dst, f.Origin.Src)
		expect("flattening", slices.Equal(pairsOf(flat), c.Pairs))
		for _, sent := range []pieces.Set{s, flat} {
			decoded, ok := pieces.Decode(encoded(sent))
			expect("encoding", ok && decoded.Run == c.Run && slices.Equal(pairsOf(decoded), c.Pairs))
		}
	}
}

// Together these pieces are too long for the caches, which changes how each is copied.
func TestCopyOfManyLongPieces(t *testing.T) {
	const total = 16 << 20
	r, src := rand.New(rand.NewPCG(3, 4)), make([]byte, 2*total)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for _, run := range []int{2048, 4096, 4097, 32 << 10, 300_001} {
		c := piecestest.Case{Run: run}
		from := r.Perm(total / run)
		for i, to := range r.Perm(total / run) {
			c.Pairs = append(c.Pairs, pieces.Pair{Dst: to*(run+64) + r.IntN(64), Src: from[i]*run + r.IntN(64)})
		}
		got, want := make([]byte, len(src)), make([]byte, len(src))
		pieces.Copy(got, src, pieces.List(run, c.Pairs))
		if c.Apply(want, src); !bytes.Equal(got, want) {
			t.Errorf("pieces of %d bytes: wrong copy", run)
		}
	}
}

func TestCopyPanicsOutOfBounds(t *testing.T) {
	for _, d := range []pieces.Dim{{DstStride: 9}, {SrcStride: 9}, {DstStride: -1}, {SrcStride: -1}} {
		d.Count = 2
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%+v was copied", d)
				}
			}()
			pieces.Copy(make([]byte, 10, 20), make([]byte, 10, 20), pieces.Strided(2, []pieces.Dim{d}))
		}()
	}
}

var beyondLimits = map[string]pieces.Set{
	"a stride that overflows": pieces.Strided(1, []pieces.Dim{{Count: 5, DstStride: 1 << 62}}),
	"too many pieces":         pieces.Strided(1, []pieces.Dim{{Count: pieces.MaxCount + 1}}),
	"too many bytes":          pieces.List(1<<56, make([]pieces.Pair, 256)),
	"counts that overflow":    pieces.Strided(1, []pieces.Dim{{Count: 1<<32 + 1}, {Count: 1 << 32}}).Slice(0, 1),
	"too long a list":         pieces.List(1, make([]pieces.Pair, 2*pieces.MaxListed)),
	"a far entry":             pieces.List(1, []pieces.Pair{{Src: 1<<63 - 1}}),
	"no bytes":                pieces.One(0),
	"too many dimensions":     pieces.Strided(1, slices.Repeat([]pieces.Dim{{Count: 1}}, pieces.MaxDims+1)),
}

// FuzzDecode checks that a set from a peer has the extent that it claims, which is what its bounds are checked by.
func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		if s, _ := derive(r); s.Count() > 0 {
			b := encoded(s)
			f.Add(b[:len(b)-r.IntN(2)*r.IntN(20)])
			b = bytes.Clone(b)
			raw.Words(b)[r.IntN(min(len(b)/8, 13))] = []uint64{0, 33, 1 << 55, 1 << 62, 1 << 63, 1<<64 - 1}[r.IntN(6)]
			f.Add(b)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(beyondLimits)) {
		f.Add(encoded(beyondLimits[what]))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		s, ok := pieces.Decode(append(raw.Aligned(len(b))[:0], b...))
		if !ok {
			return
		}
		if s.Count() < 1 || s.Count() > pieces.MaxCount || s.Bytes()/s.Count() != s.Run || s.Run < 1 {
			t.Fatalf("%+v is beyond the limits", s)
		}
		low, high := s.Extent()
		for dst, src := range s.All {
			if dst < low.Dst || src < low.Src || dst > high.Dst-s.Run || src > high.Src-s.Run {
				t.Fatalf("a piece of %+v is at %d and %d, outside %v to %v", s, dst, src, low, high)
			}
		}
	})
}

func TestDecodeRefusesWhatIsBeyondItsLimits(t *testing.T) {
	for what, s := range beyondLimits {
		if _, ok := pieces.Decode(encoded(s)); ok {
			t.Errorf("it took %s", what)
		}
	}
}
