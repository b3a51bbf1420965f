package rma

import (
	"fmt"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/pieces"
)

// maxDims is the most dimensions of a strided transfer.
const maxDims = pieces.MaxDims

// Dim is one dimension of a strided transfer, in elements.
type Dim = pieces.Dim

// Shape is a checked strided transfer, as runs of contiguous bytes.
type Shape struct {
	dims     [maxDims]Dim // those outside a run, in bytes
	outer    int
	run      int    // bytes; 0 for an empty transfer
	dst, src extent // around each side's first element
}

// extent is the bytes from low up to high that one side of a transfer spans.
type extent struct{ low, high int }

// grow adds a dimension, and reports whether the extent is still one that memory could have.
func (e *extent) grow(count, stride, size int) bool {
	if limit := MaxOffset / 2 / size / count; stride > limit || stride < -limit {
		return false
	}
	reach := (count - 1) * stride * size
	e.low, e.high = e.low+min(reach, 0), e.high+max(reach, 0)
	return e.high-e.low <= MaxOffset/2
}

// Init makes a zero Shape that of dims over elements of the given size.
func (s *Shape) Init(dims []Dim, size int) error {
	if len(dims) > maxDims {
		return fmt.Errorf("gex: strided transfer with %d dimensions: the limit is %d", len(dims), maxDims)
	}
	empty := false
	for i, d := range dims {
		if d.Count < 0 {
			return fmt.Errorf("gex: strided transfer with a count of %d in dimension %d: %w", d.Count, i, errs.ErrBounds)
		}
		empty = empty || d.Count == 0
	}
	if empty {
		return nil
	}
	s.run, s.dst.high, s.src.high = size, size, size
	total := size
	for i, d := range dims {
		if d.Count == 1 {
			continue
		}
		if d.Count > MaxOffset/total || !s.dst.grow(d.Count, d.DstStride, size) || !s.src.grow(d.Count, d.SrcStride, size) {
			return fmt.Errorf("gex: strided transfer whose size overflows in dimension %d, %+v: %w", i, d, errs.ErrBounds)
		}
		total *= d.Count
		d.DstStride, d.SrcStride = d.DstStride*size, d.SrcStride*size
		if s.outer == 0 && d.DstStride == s.run && d.SrcStride == s.run {
			s.run *= d.Count
		} else {
			s.dims[s.outer] = d
			s.outer++
		}
	}
	return nil
}

// set returns the runs, at offsets from the first elements of the destination and the source.
func (s *Shape) set() pieces.Set {
	if s.run == 0 {
		return pieces.Set{}
	}
	return pieces.Strided(s.run, s.dims[:s.outer])
}

// spans checks the global side of a strided transfer, and returns its descriptor, or nil after failing the batch.
func (b *Batch) spans(operation string, a Addr, e extent) *SegmentDesc {
	desc, err := b.Table.resolve(a.Add(e.low, 1), e.high-e.low)
	if err != nil {
		b.Fail(accessError(operation, a.Add(e.low, 1), e.high-e.low, err))
		return nil
	}
	return desc
}

// checkStrided is spans for a transfer whose other side is a slice.
func (b *Batch) checkStrided(operation string, global Addr, far extent, local []byte, near extent) *SegmentDesc {
	desc := b.spans(operation, global, far)
	if size := max(int(b.Elem), 1); desc != nil && (near.low < 0 || near.high > len(local)) {
		b.Fail(fmt.Errorf("gex: %s spans elements %d to %d of a slice: %w (it has %d)",
			operation, near.low/size, near.high/size-1, errs.ErrBounds, len(local)/size))
		return nil
	}
	return desc
}

// Strided adds a strided put from local, or else a get to it. If any of it is out of bounds, none is done.
func (b *Batch) Strided(put bool, global Addr, local []byte, s *Shape) {
	operation, far, near := "strided put", s.dst, s.src
	if !put {
		operation, far, near = "strided get", s.src, s.dst
	}
	desc := b.checkStrided(operation, global, far, local, near)
	if desc == nil {
		return
	}
	offset, whole := int(global.Offset), desc.start()
	switch {
	case s.run == 0:
	case desc.device != nil && put:
		b.startPieces(operation, whole, slicePlace(local), s.set().Clone().Shift(offset, 0))
	case desc.device != nil:
		b.startPieces(operation, slicePlace(local), whole, s.set().Clone().Shift(0, offset))
	case put:
		b.putHostPieces(desc, local, s.set().Shift(offset, 0))
	default:
		b.getHostPieces(local, desc, s.set().Shift(0, offset))
	}
}

// CopyStrided adds a strided copy. If any of it is out of bounds, none is done.
func (b *Batch) CopyStrided(dst, src Addr, s *Shape) {
	to := b.spans("strided copy", dst, s.dst)
	if to == nil {
		return
	}
	switch from := b.spans("strided copy's read", src, s.src); {
	case from == nil || s.run == 0:
	case to.device != nil || from.device != nil:
		b.startPieces("strided copy", to.start(), from.start(), s.set().Clone().Shift(int(dst.Offset), int(src.Offset)))
	default:
		b.copyHostPieces(to, from, s.set().Shift(int(dst.Offset), int(src.Offset)))
	}
}

// Bytes returns how many the transfer moves.
func (s *Shape) Bytes() int { return s.set().Bytes() }
