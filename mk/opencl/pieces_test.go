//go:build linux && !gex_portable

package opencl

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/pieces/piecestest"
	"github.com/gogex/gogex/mk"
)

// A device that is no CPU gives a tile many work-items, and passes the host's pieces through its scratch buffer.
func TestPiecesAsOnEitherSortOfDevice(t *testing.T) {
	newSpy(t)
	k, r := open(t, spec), rand.New(rand.NewPCG(1, 2))
	program := kindOf(must(mk.DeviceOf(k, className))).built()
	defer func(was bool) { program.onCPU = was }(program.onCPU)
	const rows, width = 5000, 1000 // more than the scratch buffer takes
	long := piecestest.Case{Run: width - 1, Dims: []pieces.Dim{{Count: rows, DstStride: width, SrcStride: width}}}
	for i := range rows {
		long.Pairs = append(long.Pairs, pieces.Pair{Dst: i * width, Src: i * width})
	}
	for round := range 120 {
		size, c := rows*width, long
		if program.onCPU = round%2 == 0; round >= 2 {
			size, c = 20_000, piecestest.Draw(r, piecestest.Options{Size: 20_000, MaxPieces: 300})
		}
		data, want, packed := make([]byte, size), make([]byte, size), make([]byte, c.Set().Bytes())
		_, _ = rand.NewChaCha8([32]byte{byte(round)}).Read(data)
		src, direct, scattered := upload(k, data...), upload(k, want...), upload(k, want...)
		check(t, memkind.CopyPieces(direct, src, c.Set()))
		check(t, memkind.CopyPieces(mk.Of(packed), src, c.Set().Gather()))
		check(t, memkind.CopyPieces(scattered, mk.Of(packed), c.Set().Scatter()))
		if c.Apply(want, data); !bytes.Equal(download(direct), want) || !bytes.Equal(download(scattered), want) {
			t.Fatalf("round %d: %d pieces of %d bytes in %v are wrong", round, len(c.Pairs), c.Run, c.Dims)
		}
	}
	if packers := kindOf(must(mk.DeviceOf(k, className))).packers.idle; len(packers) != 1 || len(packers[0].kernels) != 1 {
		t.Error("the kernel has not run, or its queue was not used again")
	}
}
