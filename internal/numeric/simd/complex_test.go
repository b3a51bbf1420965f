package simd

import (
	"testing"
	"unsafe"
)

// Each part is the difference of two products that round to the same number, so a fused multiply-add would leave 2^-60.
// The compiler fuses on arm64, and on amd64 with GOAMD64=v3.
func TestComplexProductIsNotFused(t *testing.T) {
	const x = 1 + 0x1p-30
	left, right, got := []complex128{x + x*1i, x + x*1i}, []complex128{x + x*1i, x - x*1i}, make([]complex128, 2)
	var r Reducer
	r.SetComplex(Float64, Prod, 2)
	r.Fold(unsafe.Slice((*byte)(ptr(got)), 32), []unsafe.Pointer{ptr(left), ptr(right)}, 0)
	const twice = 2 + 0x1p-28
	if got[0] != twice*1i || got[1] != twice {
		t.Errorf("got %x", got)
	}
}
