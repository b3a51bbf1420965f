package simd

import (
	"sync"

	"golang.org/x/sys/cpu"
)

// gcmLevels returns the levels that this processor runs, best first.
var gcmLevels = sync.OnceValue(func() (levels []*gcmLevel) {
	const vaes = 1 << 9 // which x/sys/cpu reports only with AVX-512
	if !hasAVX2 || !cpu.X86.HasAES || !cpu.X86.HasPCLMULQDQ || !cpu.X86.HasVPCLMULQDQ || extendedFeatures()&vaes == 0 {
		return nil
	}
	if hasAVX512 && cpu.X86.HasAVX512VL && cpu.X86.HasBMI2 {
		levels = append(levels, &gcmLevel{"avx512", 64})
	}
	return append(levels, &gcmLevel{"avx2", 32})
})

// The kernels are called by name, since a batch that is passed to a function value escapes to the heap.

func (l *gcmLevel) seal(s *gcmSchedule, texts []Text) {
	if l.vectorBytes == 64 {
		gcmSealAVX512(s, texts)
	} else {
		gcmSealAVX2(s, texts)
	}
}

func (l *gcmLevel) open(s *gcmSchedule, texts []Text) {
	if l.vectorBytes == 64 {
		gcmOpenAVX512(s, texts)
	} else {
		gcmOpenAVX2(s, texts)
	}
}

// extendedFeatures returns ECX of CPUID's leaf 7.
func extendedFeatures() uint32

//go:noescape
func gcmExpand(s *gcmSchedule, key *[16]byte)

//go:noescape
func gcmSealAVX2(s *gcmSchedule, texts []Text)

//go:noescape
func gcmOpenAVX2(s *gcmSchedule, texts []Text)

//go:noescape
func gcmSealAVX512(s *gcmSchedule, texts []Text)

//go:noescape
func gcmOpenAVX512(s *gcmSchedule, texts []Text)
