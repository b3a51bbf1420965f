package pieces

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

type offset interface{ int | int64 | uint32 }

// Offsets is where one side's pieces lie, as a field of each entry of a list. With no First they lie end to end.
type Offsets[O offset] struct {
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
func CopyListed[O offset](dst, src []byte, run, n int, to, from Offsets[O]) bool {
	switch {
	case run > len(dst) || run > len(src):
		return n == 0
	case run == 4:
		return copyListed[[4]byte](dst, src, n, to, from)
	case run == 8:
		return copyListed[[8]byte](dst, src, n, to, from)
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

func copyListed[T any, O offset](dst, src []byte, n int, to, from Offsets[O]) bool {
	run := int(unsafe.Sizeof(*new(T)))
	d, s, lastD, lastS := raw.Data(dst), raw.Data(src), uint(len(dst)-run), uint(len(src)-run)
	switch { // a side that is packed needs no check, which halves the loop
	case from.First == nil && to.First != nil && n > 0 && uint(from.Base) <= lastS && uint(from.at(n-1, run)) <= lastS:
		return scatter(d, lastD, to, unsafe.Slice((*T)(unsafe.Add(s, from.Base)), n))
	case to.First == nil && from.First != nil && n > 0 && uint(to.Base) <= lastD && uint(to.at(n-1, run)) <= lastD:
		return gather(unsafe.Slice((*T)(unsafe.Add(d, to.Base)), n), s, lastS, from)
	}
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

func scatter[T any, O offset](dst unsafe.Pointer, last uint, to Offsets[O], src []T) bool {
	first, step, base, entry := unsafe.Pointer(to.First), to.Step, to.Base, 0
	for _, piece := range src {
		at := base + int(*(*O)(unsafe.Add(first, entry)))
		if entry += step; uint(at) > last {
			return false
		}
		*(*T)(unsafe.Add(dst, at)) = piece
	}
	return true
}

func gather[T any, O offset](dst []T, src unsafe.Pointer, last uint, from Offsets[O]) bool {
	first, step, base, entry := unsafe.Pointer(from.First), from.Step, from.Base, 0
	for i := range dst {
		at := base + int(*(*O)(unsafe.Add(first, entry)))
		if entry += step; uint(at) > last {
			return false
		}
		dst[i] = *(*T)(unsafe.Add(src, at))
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
