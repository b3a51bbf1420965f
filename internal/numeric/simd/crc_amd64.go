package simd

import (
	"hash/crc32"
	"sync"

	"golang.org/x/sys/cpu"
)

// mostThirdWords covers a jumbo frame.
const mostThirdWords = 384

var hasCRC = cpu.X86.HasSSE42 && cpu.X86.HasPCLMULQDQ

// wordShifts holds x^(64n-33) modulo the polynomial at n. A carry-less product with it, put through one CRC32
// instruction, moves a CRC past n words.
var wordShifts = sync.OnceValue(func() *[2*mostThirdWords + 1]uint32 {
	shifts, power := new([2*mostThirdWords + 1]uint32), uint32(1)
	for n := 1; n < len(shifts); n++ {
		shifts[n] = power
		for range 64 {
			power = power>>1 ^ crc32.Castagnoli&-(power&1)
		}
	}
	return shifts
})

// CRC32C is crc32.Update with Castagnoli's polynomial, but about twice as quick on the whole words of a datagram.
// The instruction takes three cycles and can start in each, so it works on three thirds at once.
func CRC32C(crc uint32, b []byte) uint32 {
	third := len(b) / 24
	if !hasCRC || len(b)%8 != 0 || third == 0 || third > mostThirdWords {
		return portableCRC32C(crc, b)
	}
	shifts := wordShifts()
	return ^crcThirds(&b[0], 8*third, len(b)-24*third, ^crc, shifts[third], shifts[2*third])
}

// crcThirds takes three thirds of so many bytes each, then the rest.
//
//go:noescape
func crcThirds(p *byte, third, rest int, crc, pastOne, pastTwo uint32) uint32

// foldBytes is how much CopyCRC32C takes at a time, as eight blocks.
const foldBytes = 128

// folds holds the factors for a block's two words: first those that move each block to the last one's place, and then
// those that move a block by foldBytes.
var folds = sync.OnceValue(func() *[9][2]uint64 {
	f := new([9][2]uint64)
	for i, words := range []int{14, 12, 10, 8, 6, 4, 2, 0, foldBytes / 8} {
		if words != 0 {
			f[i] = [2]uint64{uint64(wordShifts()[words+1]), uint64(wordShifts()[words])}
		}
	}
	return f
})

// CopyCRC32C copies src to dst, and returns the CRC32C of header and then of the copy. dst is as long as src, and is
// either the same bytes or apart from them.
func CopyCRC32C(crc uint32, header, dst, src []byte) uint32 {
	switch {
	case len(src) < foldBytes || (len(src)|len(header))%8 != 0 || !hasCRC || !hasAVX2 || !cpu.X86.HasVPCLMULQDQ:
		return portableCopyCRC32C(crc, header, dst, src)
	case hasAVX512:
		return ^foldAVX512(^crc, header, dst[:len(src)], src, folds())
	}
	return ^foldAVX2(^crc, header, dst[:len(src)], src, folds())
}

//go:noescape
func foldAVX2(crc uint32, header, dst, src []byte, folds *[9][2]uint64) uint32

//go:noescape
func foldAVX512(crc uint32, header, dst, src []byte, folds *[9][2]uint64) uint32
