package kernels_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/testing/ptx"
)

// Each pair of alignments meets a guard that is below, at and above the number.
func TestPTXCopiesOnlyWhileItsGuardIsUp(t *testing.T) {
	t.Parallel()
	const number = 1<<32 + 5
	k, r := compile(t, kernels.PTX, kernels.GuardedCopy), rand.New(rand.NewPCG(1, 2))
	for skews := range 16 * 16 {
		for _, guard := range []uint64{6, number, number + 1, 1<<64 - 1} {
			m, n := ptx.New(r.Uint64()), 1+r.IntN(2<<r.IntN(10))
			data, want := make([]byte, n), bytes.Repeat([]byte{0xee}, n)
			for i := range data {
				data[i] = byte(r.Uint32())
			}
			dst, src, word := upload(m, "dst", want, skews/16), upload(m, "src", data, skews%16), m.Alloc("guard", 8, 0, 0)
			if m.Store(word, guard); guard > number {
				want = data
			}
			arguments, _ := binary.Append(nil, binary.LittleEndian, [...]uint64{dst, src, word, uint64(n), number})
			m.NewStream(0).Launch(k, 1+r.IntN(3), 1+r.IntN(5), arguments)
			err := m.Run()
			if got := m.Read(dst, n); cmp.Or(err, m.Run()) != nil || !bytes.Equal(got, want) {
				t.Fatalf("%d bytes from %#x to %#x, with guard %#x: %v\ngot  %x\nwant %x", n, src, dst, guard, m.Run(), got, want)
			}
		}
	}
}
