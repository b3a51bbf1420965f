package kernels_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/pieces/piecestest"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/ptx"
	"github.com/gogex/gogex/mk"
)

// The interpreter checks every access for bounds and alignment.
func TestPTXCopiesPiecesOnlyWhileItsGuardIsUp(t *testing.T) {
	t.Parallel()
	k, r := compile(t, kernels.PTX, kernels.CopyPieces), rand.New(rand.NewPCG(1, 2))
	for round := range 1500 {
		size := 2000
		drawn := piecestest.Draw(r, piecestest.Options{Size: size, MaxPieces: 200})
		if round%100 == 0 { // of several tiles
			size = 40000
			drawn = piecestest.Case{Run: 16384 + round/100*4, Listed: true, Pairs: []pieces.Pair{{Dst: 20000, Src: 16}, {Dst: 32, Src: 4000}}}
		}
		if len(drawn.Pairs) == 0 {
			continue
		}
		first := r.IntN(2) * r.IntN(len(drawn.Pairs))
		set := drawn.Set().Slice(first, len(drawn.Pairs))
		drawn.Pairs = drawn.Pairs[first:]
		list := make([]pieces.Pair, set.Entries(mk.MaxPieceDims))
		f := set.Flatten(make([]pieces.Dim, mk.MaxPieceDims), list)

		m, data, want := ptx.New(r.Uint64()), make([]byte, size), bytes.Repeat([]byte{0xee}, size)
		for i := range data {
			data[i] = byte(r.Uint32())
		}
		place := func(name string, b []byte, skew int) mk.Span {
			return mk.Span{Memory: mk.Memory{Addr: uintptr(upload(m, name, b, skew))}, Bytes: len(b)}
		}
		guard := uint64(5 + r.IntN(6))
		a := mk.CopyPiecesArgs{
			Dst: place("dst", want, r.IntN(2)*r.IntN(16)), Src: place("src", data, r.IntN(2)*r.IntN(16)),
			Bytes: set.Run, First: f.First, Count: f.Count, DstAt: f.Origin.Dst, SrcAt: f.Origin.Src, Dims: f.Dims,
			Guard: place("guard", raw.BytesOf(&guard), 0), Number: uint64(r.IntN(2) * 6),
		}
		if len(list) > 0 {
			a.List = place("list", raw.Bytes(list), 0)
		}
		if guard > a.Number {
			drawn.Apply(want, data)
		}
		l := kernels.NewPiecesLaunch(a, 1<<r.IntN(6))
		arguments, _ := binary.Append(nil, binary.LittleEndian, l.Values())
		m.NewStream(0).Launch(k, 1+r.IntN(3), 1+r.IntN(5), arguments)
		if err := m.Run(); err != nil || !bytes.Equal(m.Read(uint64(a.Dst.Memory.Addr), size), want) {
			t.Fatalf("round %d, with guard %d: %v, or wrong bytes\n%+v", round, guard, err, a)
		}
	}
}
