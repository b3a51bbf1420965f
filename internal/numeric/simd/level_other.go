//go:build !amd64

package simd

import "unsafe"

func vectorLevels() []*level { return nil }

//go:noinline
func copyPiece(dst, src unsafe.Pointer, n, _ int, _ unsafe.Pointer) { memmove(dst, src, n) }

// CRC32C is crc32.Update with Castagnoli's polynomial.
func CRC32C(crc uint32, b []byte) uint32 { return portableCRC32C(crc, b) }

// CopyCRC32C copies src to dst, and returns the CRC32C of header and then of the copy.
func CopyCRC32C(crc uint32, header, dst, src []byte) uint32 {
	return portableCopyCRC32C(crc, header, dst, src)
}
