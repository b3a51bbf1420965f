package simd

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gogex/gogex/internal/sys/raw"
)

// The limits come from BenchmarkCopyMethods on AMD Zen 5.
const (
	// Up to here both buffers fit the L1 cache, where 64-byte vectors are quickest.
	mostVectorCopy = 20 << 10

	// From here the two buffers crowd the L3 cache, so stores that bypass it win. The runtime's memmove
	// switches to them far sooner, which is the main reason not to hand it a whole large copy.
	leastStreamedCopy = 12 << 20

	// A streamed copy asks for its source this far ahead. At 1 KiB, scattered pages gain half as much.
	prefetchBytes = 4 << 10 //nolint:unused // copy_amd64.s reads it through go_asm.h
)

const zen5Family = 0x1a

var (
	hasAVX2   = len(vectorLevels()) >= 1
	hasAVX512 = len(vectorLevels()) >= 2
	// Earlier AMD processors can run REP MOVSB many times slower than a loop. On Intel's, memmove
	// already uses REP where it pays.
	hasQuickRepMovsb = cpu.X86.HasERMS && family() >= zen5Family
)

// copyPiece copies n bytes of a copy of total bytes.
//
//go:noinline
func copyPiece(dst, src unsafe.Pointer, n, total int, next unsafe.Pointer) {
	switch {
	case total >= leastStreamedCopy && hasAVX2:
		stream(dst, src, n, next)
	case total > mostVectorCopy && hasQuickRepMovsb:
		repMovsb(dst, src, n)
	case total <= mostVectorCopy && hasAVX512:
		copyAVX512(dst, src, n)
	default:
		memmove(dst, src, n)
	}
}

// stream copies past the caches, but for a line that dst covers only in part.
func stream(dst, src unsafe.Pointer, n int, next unsafe.Pointer) {
	head := int(-uintptr(dst) % raw.CacheLine)
	lines := (n - head) &^ (raw.CacheLine - 1)
	if lines <= 0 {
		memmove(dst, src, n)
		return
	}
	memmove(dst, src, head)
	streamLines(unsafe.Add(dst, head), unsafe.Add(src, head), lines, next)
	if done := head + lines; done < n {
		memmove(unsafe.Add(dst, done), unsafe.Add(src, done), n-done)
	}
}

// family returns the processor's family, which x/sys/cpu does not report.
func family() uint32 {
	signature := cpuSignature()
	return signature>>8&0xf + signature>>20&0xff
}

func cpuSignature() uint32

//go:noescape
func repMovsb(dst, src unsafe.Pointer, n int)

// streamLines needs AVX, an aligned dst and one or more whole lines. Near the end of src it prefetches from next.
//
//go:noescape
func streamLines(dst, src unsafe.Pointer, n int, next unsafe.Pointer)
