package pieces

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

// Offsets is where one side's pieces lie, as a field of each entry of a list. With no First they lie end to end.
type Offsets[O int | int64 | uint32] struct {
	First *O
	Step  int // bytes from one entry to the next
	Base  int // added to each
}

func (o Offsets[O]) at(i, run int) int {
	if o.First == nil {
		return o.Base + i*run
	}
	return o.Base + int(*(*O)(unsafe.Add(unsafe.Pointer(o.First), i*o.Step)))
}

// CopyListed copies n short pieces in host memory, in order, each as memmove does. It stops at one that is out of bounds, and
// then returns false.
func CopyListed[O int | int64 | uint32](dst, src []byte, run, n int, to, from Offsets[O]) bool {
	switch {
	case run > len(dst) || run > len(src):
		return n == 0
	case run == 4:
		return copyListed[uint32](dst, src, n, to, from)
	case run == 8:
		return copyListed[uint64](dst, src, n, to, from)
	case run == 16:
		return copyListed[[16]byte](dst, src, n, to, from)
	}
	for i := range n {
		d, s := to.at(i, run), from.at(i, run)
		if uint(d) > uint(len(dst)-run) || uint(s) > uint(len(src)-run) {
			return false
		}
		copy(dst[d:d+run], src[s:])
	}
	return true
}

func copyListed[T any, O int | int64 | uint32](dst, src []byte, n int, to, from Offsets[O]) bool {
	run := int(unsafe.Sizeof(*new(T)))
	d, s, lastD, lastS := raw.Data(dst), raw.Data(src), uint(len(dst)-run), uint(len(src)-run)
	for i := range n {
		t, f := to.at(i, run), from.at(i, run)
		if uint(t) > lastD || uint(f) > lastS {
			return false
		}
		piece := *(*T)(unsafe.Add(s, f))
		*(*T)(unsafe.Add(d, t)) = piece
	}
	return true
}

// copyList is Copy for a set whose pieces are the entries of its list.
func (s Set) copyList(dst, src []byte) {
	list := s.list[s.first:][:s.count]
	to, from := Offsets[int]{&list[0].Dst, PairBytes, s.origin.Dst}, Offsets[int]{&list[0].Src, PairBytes, s.origin.Src}
	if s.packedDst {
		to.First = nil
	}
	if s.packedSrc {
		from.First = nil
	}
	if !CopyListed(dst, src, s.Run, s.count, to, from) {
		panic("pieces: a piece is out of bounds")
	}
}
