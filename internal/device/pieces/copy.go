package pieces

import (
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// leastLong is the length from which a piece is worth more than memmove.
const leastLong = 2048

// Copy copies the pieces in host memory, in order, each as memmove does. It panics if one is out of bounds.
func Copy(dst, src []byte, s Set) {
	switch {
	case s.Bytes() == 0:
		return
	case s.Listed() && len(s.dims) == 0 && s.Run < leastLong:
		s.copyList(dst, src)
		return
	}
	long := s.Run >= leastLong && !raw.Overlap(dst, src)
	var dueTo, dueFrom unsafe.Pointer // a long piece waits until the next is known, so that it can be prefetched
	for r := range s.rows {
		last := r.at.plus(r.count-1, r.step)
		_, _ = dst[last.Dst:][s.Run-1], src[last.Src:][s.Run-1]
		to, from := raw.Data(dst[r.at.Dst:len(dst):len(dst)][:s.Run]), raw.Data(src[r.at.Src:len(src):len(src)][:s.Run])
		switch s.Run {
		case 1:
			copyRow[[1]byte](to, from, r)
		case 2:
			copyRow[[2]byte](to, from, r)
		case 4:
			copyRow[[4]byte](to, from, r)
		case 8:
			copyRow[[8]byte](to, from, r)
		case 16:
			copyRow[[16]byte](to, from, r)
		default:
			for i := range r.count {
				to, from := unsafe.Add(to, i*r.step.Dst), unsafe.Add(from, i*r.step.Src)
				if !long {
					copy(raw.At(to, s.Run), raw.At(from, s.Run))
					continue
				}
				if dueTo != nil {
					simd.CopyPart(dueTo, dueFrom, s.Run, s.Bytes(), from)
				}
				dueTo, dueFrom = to, from
			}
		}
	}
	if dueTo != nil {
		simd.CopyPart(dueTo, dueFrom, s.Run, s.Bytes(), dueFrom)
	}
}

// copyRow spares a call for each piece.
func copyRow[T any](dst, src unsafe.Pointer, r row) {
	for i := range r.count {
		piece := *(*T)(unsafe.Add(src, i*r.step.Src))
		*(*T)(unsafe.Add(dst, i*r.step.Dst)) = piece
	}
}

// PairBytes is the size of a Pair.
const PairBytes = int(unsafe.Sizeof(Pair{}))

// Pairs returns the pairs in aligned memory.
func Pairs(b []byte) []Pair {
	if len(b) < PairBytes {
		return nil
	}
	return unsafe.Slice((*Pair)(raw.Data(b)), len(b)/PairBytes)
}
