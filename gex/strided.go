package gex

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Dim is one dimension of a strided transfer, in elements. A transfer lists every dimension, innermost first, and
// at most 32; with none it moves one element. A stride may be negative on the side of a Ptr. Where two elements
// have one destination, its bytes are unspecified.
type Dim struct{ Count, DstStride, SrcStride int }

func appendDims(converted []rma.Dim, dims []Dim) []rma.Dim {
	for _, d := range dims {
		converted = append(converted, rma.Dim(d))
	}
	return converted
}

// shape checks dims into s, or fails the batch.
func (b *Batch) shape(s *rma.Shape, dims []Dim, size uintptr, what engine.Measure) bool {
	var room [4]rma.Dim
	b.batch.Elem = size
	err := s.Init(appendDims(room[:0], dims), max(int(size), 1))
	b.batch.Fail(err)
	if err == nil && b.meter != nil {
		b.meter.Count(what, s.Bytes())
	}
	return err == nil
}

// PutStridedNBI adds a strided Put to a batch. If any of it is out of bounds, none is done.
func PutStridedNBI[T any](b *Batch, dst Ptr[T], src []T, dims ...Dim) {
	if s := new(rma.Shape); b.shape(s, dims, sizeOf[T](), engine.Puts) {
		b.batch.Strided(true, dst.addr, raw.Bytes(src), s)
	}
}

// GetStridedNBI adds a strided Get to a batch. If any of it is out of bounds, none is done.
func GetStridedNBI[T any](b *Batch, dst []T, src Ptr[T], dims ...Dim) {
	if s := new(rma.Shape); b.shape(s, dims, sizeOf[T](), engine.Gets) {
		b.batch.Strided(false, src.addr, raw.Bytes(dst), s)
	}
}

// CopyStridedNBI adds a strided Copy to a batch. If any of it is out of bounds, none is done. Its contiguous runs
// are unordered, so one must not write what another reads.
func CopyStridedNBI[T any](b *Batch, dst, src Ptr[T], dims ...Dim) {
	if s := new(rma.Shape); b.shape(s, dims, sizeOf[T](), engine.Copies) {
		b.batch.CopyStrided(dst.addr, src.addr, s)
	}
}
