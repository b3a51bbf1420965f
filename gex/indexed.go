package gex

import (
	"unsafe"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

// addrsOf returns a list without its element type. A Ptr has the layout of its address.
func addrsOf[T any](list []Ptr[T]) []rma.Addr {
	return unsafe.Slice((*rma.Addr)(unsafe.Pointer(unsafe.SliceData(list))), len(list))
}

// PutIndexedNBI adds to a batch a Put of n elements to each dst[i], from src[i*n:]. So src has len(dst)*n elements.
//
// The entries may lie in any segments, of any kinds and on any ranks, and do not overlap. The list is read before the call
// returns, while src belongs to the batch until that completes. If an entry or a length is wrong, the batch gets an error
// that names the entry, and none is done.
func PutIndexedNBI[T any](b *Batch, dst []Ptr[T], src []T, n int) {
	b.meter.Count(engine.Puts, len(raw.Bytes(src)))
	b.batch.Elem = sizeOf[T]()
	b.batch.Indexed(true, addrsOf(dst), raw.Bytes(src), n)
}

// GetIndexedNBI adds to a batch a Get of n elements from each src[i], to dst[i*n:]. So dst has len(src)*n elements. The
// entries may overlap, and are otherwise as for [PutIndexedNBI].
func GetIndexedNBI[T any](b *Batch, dst []T, src []Ptr[T], n int) {
	b.meter.Count(engine.Gets, len(raw.Bytes(dst)))
	b.batch.Elem = sizeOf[T]()
	b.batch.Indexed(false, addrsOf(src), raw.Bytes(dst), n)
}

// CopyIndexedNBI adds to a batch a Copy of n elements from each src[i] to dst[i]. The lists have one length, and are as for
// [PutIndexedNBI]. The entries are unordered, so one must not write what another reads or writes.
func CopyIndexedNBI[T any](b *Batch, dst, src []Ptr[T], n int) {
	if bytes, err := copyLength(n, sizeOf[T]()); err == nil {
		b.meter.Count(engine.Copies, len(dst)*bytes)
	}
	b.batch.Elem = sizeOf[T]()
	b.batch.CopyIndexed(addrsOf(dst), addrsOf(src), n)
}
