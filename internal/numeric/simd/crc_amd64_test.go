package simd

import (
	"testing"

	"golang.org/x/sys/cpu"
)

// A processor with AVX-512 would otherwise never run this kernel.
func TestFoldAVX2(t *testing.T) {
	if !hasAVX2 || !cpu.X86.HasVPCLMULQDQ {
		t.Skip("this processor has no VPCLMULQDQ")
	}
	checkCopyCRC32C(t, foldBytes, 8, func(crc uint32, header, dst, src []byte) uint32 { return ^foldAVX2(^crc, header, dst, src, folds()) })
}
