// Package raw holds the unsafe and processor-specific primitives of the data path, each behind a typed function.
package raw

import "unsafe"

// CacheLine is the unit in which cores exchange memory.
const CacheLine = 64

// Bytes returns the memory of s.
func Bytes[T any](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// BytesOf returns the memory of *p.
func BytesOf[T any](p *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p)) }

// Words returns the whole words of b, which is 8-byte aligned.
func Words(b []byte) []uint64 {
	if len(b) < 8 {
		return nil
	}
	return unsafe.Slice((*uint64)(Data(b)), len(b)/8)
}

// Pointer returns an address outside Go's heap as a pointer.
func Pointer(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }

// At returns the n bytes at p.
func At(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }

// Data returns the address of b's first byte.
func Data(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

// Aligned returns n zeroed bytes that start on a cache line.
func Aligned(n int) []byte {
	b := make([]byte, n+CacheLine)
	skip := int(-uintptr(Data(b)) % CacheLine)
	return b[skip : skip+n : skip+n]
}

// Overlap reports whether a and b share a byte.
func Overlap(a, b []byte) bool {
	pa, pb := uintptr(Data(a)), uintptr(Data(b))
	return len(a) > 0 && len(b) > 0 && pa < pb+uintptr(len(b)) && pb < pa+uintptr(len(a))
}

// RoundUp rounds n up to a multiple of unit, a power of two.
func RoundUp(n, unit int) int { return (n + unit - 1) &^ (unit - 1) }

// Move copies n bytes that may overlap. One word, the commonest short transfer, takes no call.
func Move(dst, src unsafe.Pointer, n uintptr) {
	if n == 8 {
		*(*[8]byte)(dst) = *(*[8]byte)(src)
		return
	}
	copy(unsafe.Slice((*byte)(dst), n), unsafe.Slice((*byte)(src), n))
}
