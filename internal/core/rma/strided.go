package rma

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/raw"
)

// maxDims is the most dimensions of a strided transfer.
const maxDims = 32

// Dim is one dimension of a strided transfer, in elements.
type Dim struct{ Count, DstStride, SrcStride int }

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

// runs yields each run's offsets from the first elements of the destination and the source.
func (s *Shape) runs(yield func(dst, src int) bool) {
	var index [maxDims]int
	for dst, src := 0, 0; s.run > 0 && yield(dst, src); {
		i := 0
		for ; i < s.outer && index[i] == s.dims[i].Count-1; i++ {
			dst, src = dst-index[i]*s.dims[i].DstStride, src-index[i]*s.dims[i].SrcStride
			index[i] = 0
		}
		if i == s.outer {
			return
		}
		index[i]++
		dst, src = dst+s.dims[i].DstStride, src+s.dims[i].SrcStride
	}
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

// Strided adds a strided put from local, or else a get to it. If any of it is out of bounds, none is done.
func (b *Batch) Strided(put bool, global Addr, local []byte, s *Shape) {
	operation, far, near := "strided put", s.dst, s.src
	if !put {
		operation, far, near = "strided get", s.src, s.dst
	}
	desc := b.spans(operation, global, far)
	if desc == nil {
		return
	}
	if size := max(int(b.Elem), 1); near.low < 0 || near.high > len(local) {
		b.Fail(fmt.Errorf("gex: %s spans elements %d to %d of a slice: %w (it has %d)",
			operation, near.low/size, near.high/size-1, errs.ErrBounds, len(local)/size))
		return
	}
	direct := desc.pin()
	for to, from := range s.runs {
		switch {
		case direct && put:
			Move(desc.bytes(global.Offset+int64(to), s.run), local[from:from+s.run])
		case direct:
			Move(local[to:to+s.run], desc.bytes(global.Offset+int64(from), s.run))
		case put:
			b.Put(global.Add(to, 1), local[from:from+s.run])
		default:
			b.Get(local[to:to+s.run], global.Add(from, 1))
		}
	}
	if direct {
		desc.meter.Count(engine.Mapped, s.Bytes())
		desc.Unpin()
	}
}

// CopyStrided adds a strided copy. If any of it is out of bounds, none is done.
func (b *Batch) CopyStrided(dst, src Addr, s *Shape) {
	if b.spans("strided copy", dst, s.dst) == nil || b.spans("strided copy's read", src, s.src) == nil {
		return
	}
	if b.Table.mappedEvenIfMetered(src, 0) == nil && s.run > 0 && s.run <= maxPacked {
		b.getThenPut(dst, src, s)
		return
	}
	for to, from := range s.runs {
		b.Copy(dst.Add(to, 1), src.Add(from, 1), s.run)
	}
}

// getThenPut gets short runs many at a time and then puts them, as a copy of each would cost a round trip.
func (b *Batch) getThenPut(dst, src Addr, s *Shape) {
	const most, mostBytes = 8 << 10, 512 << 10 // at a time
	loan := raw.Borrow(min(mostBytes/s.run, most) * s.run)
	defer loan.Return(nil)
	gets, buffer := Batch{Table: b.Table, MadeAt: b.MadeAt}, loan.Bytes()
	var places []Addr
	putAll := func() bool {
		if err := gets.Wait(context.Background()); err != nil {
			b.Fail(err)
			return false
		}
		for i, place := range places {
			b.PutCopy(place, buffer[i*s.run:][:s.run])
		}
		places = places[:0]
		return true
	}
	for to, from := range s.runs {
		gets.Get(buffer[len(places)*s.run:][:s.run], src.Add(from, 1))
		if places = append(places, dst.Add(to, 1)); len(places)*s.run == len(buffer) && !putAll() {
			return
		}
	}
	putAll()
}

// Bytes returns how many the transfer moves.
func (s *Shape) Bytes() int {
	bytes := s.run
	for _, d := range s.dims[:s.outer] {
		bytes *= d.Count
	}
	return bytes
}
