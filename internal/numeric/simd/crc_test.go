package simd

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestCRC32CAtEveryLength(t *testing.T) {
	data := make([]byte, 10_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	table := crc32.MakeTable(crc32.Castagnoli)
	for n := range len(data) - 8 {
		b, seed := data[n/8%8:][:n], uint32(n)*2654435761
		if got, want := CRC32C(seed, b), crc32.Update(seed, table, b); got != want {
			t.Fatalf("%d bytes: got %#x, want %#x", n, got, want)
		}
	}
}

func BenchmarkCRC(b *testing.B) {
	datagram := make([]byte, 1456)
	for name, sum := range map[string]func(uint32, []byte) uint32{
		"ours": CRC32C, "portable": portableCRC32C,
		"ieee": func(crc uint32, b []byte) uint32 { return crc32.Update(crc, crc32.IEEETable, b) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(datagram)))
			for b.Loop() {
				sum(1, datagram)
			}
		})
	}
}

// checkCopyCRC32C tries every length that is a multiple of step, from least on, against a page that faults.
func checkCopyCRC32C(t *testing.T, least, step int, copyCRC func(crc uint32, header, dst, src []byte) uint32) {
	const most = 1600
	from, to := guarded(t, most), guarded(t, most+1)
	copy(from, mixed(Uint8, len(from), 1))
	for n := least; n <= most; n += step {
		header, dst, src := from[:n%7*8], to[len(to)-n:], from[len(from)-n:]
		clear(to)
		want := portableCRC32C(portableCRC32C(uint32(n), header), src)
		if got := copyCRC(uint32(n), header, dst, src); got != want || !bytes.Equal(dst, src) || to[len(to)-n-1] != 0 {
			t.Fatalf("%d bytes: got %#x, want %#x; the copy is right: %v", n, got, want, bytes.Equal(dst, src))
		}
		if got := copyCRC(uint32(n), header, dst, dst); got != want || !bytes.Equal(dst, src) {
			t.Fatalf("%d bytes in place: got %#x, want %#x", n, got, want)
		}
	}
}

func TestCopyCRC32C(t *testing.T) { checkCopyCRC32C(t, 0, 1, CopyCRC32C) }
