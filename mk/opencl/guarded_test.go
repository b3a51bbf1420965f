//go:build linux && !gex_portable

package opencl

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

// compareGuardedCopies copies n bytes at several alignments. The stream itself sets the guard, just before each copy.
func compareGuardedCopies(t *testing.T, s *mk.Stream, n int) {
	const number, margin = 7, 32
	k, data := s.Kind(), make([]byte, n+margin)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	pinned, guard := must(mk.AllocPinned[byte](k, len(data))), must(mk.AllocPinned[byte](k, 8))
	copy(pinned.Local(), data)
	for _, src := range []mk.Buf[byte]{pinned, upload(k, data...)} {
		for _, c := range []struct {
			to, from int
			guard    uint64
		}{{0, 0, number + 1}, {3, 19, 1 << 63}, {5, 1, number + 1}, {2, 7, number + 1}, {0, 0, number}} {
			want := make([]byte, len(data))
			dst := upload(k, want...)
			word := binary.LittleEndian.AppendUint64(nil, c.guard)
			check(t, mk.CopyAsync(s, guard, upload(k, word...)))
			check(t, guardedCopy(mk.GuardedCopyArgs{
				Device: must(mk.DeviceOf(k, className)), Stream: must(mk.StreamOf(s, className)),
				Dst: must(memkind.Reach(k, dst.Slice(c.to, c.to+n))), Src: must(memkind.Reach(k, src.Slice(c.from, c.from+n))),
				Guard: must(memkind.Reach(k, guard)), Number: number,
			}))
			if check(t, s.Sync(t.Context())); c.guard > number {
				copy(want[c.to:], data[c.from:][:n])
			}
			if !bytes.Equal(download(dst), want) {
				t.Errorf("%d bytes, %+v: the result is wrong", n, c)
			}
		}
	}
}

func TestGuardedCopy(t *testing.T) {
	newSpy(t)
	s := must(open(t, spec).NewStream())
	for _, n := range []int{1, 70, pieceBytes + 1001} {
		compareGuardedCopies(t, s, n)
	}
}
