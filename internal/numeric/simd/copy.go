package simd

import "unsafe"

const (
	// Below leastTunedCopy bytes nothing beats the runtime's memmove.
	leastTunedCopy = 2 << 10

	// pieceBytes is the most that is copied between chances for the scheduler to preempt. Each call of
	// copyPiece is one, because it is never inlined and so checks its stack.
	pieceBytes = 256 << 10
)

// Copy copies n bytes by the quickest method for that size. dst and src may not overlap.
// As with Go's copy, a later atomic store publishes the bytes.
func Copy(dst, src unsafe.Pointer, n int) { CopyPart(dst, src, n, n, src) }

// CopyPart is Copy for n bytes of scattered ones, whose total says whether they can stay in the caches. next is the source
// of the part after, which the processor cannot guess. It is only prefetched.
func CopyPart(dst, src unsafe.Pointer, n, total int, next unsafe.Pointer) {
	if n < leastTunedCopy {
		memmove(dst, src, n)
		return
	}
	for ; n > pieceBytes; n -= pieceBytes {
		rest := unsafe.Add(src, pieceBytes)
		copyPiece(dst, src, pieceBytes, total, rest)
		dst, src = unsafe.Add(dst, pieceBytes), rest
	}
	copyPiece(dst, src, n, total, next)
}

func memmove(dst, src unsafe.Pointer, n int) { copy(view[byte](dst, n), view[byte](src, n)) }
