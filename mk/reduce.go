package mk

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A reduction sets dst to the element-wise combination of sources, in the order of package simd.
type reduction struct {
	dst     rawBuf
	sources []rawBuf
	number  simd.Type
	op      simd.Op
}

// ReduceAsync enqueues the element-wise combination of one or more sources into dst. All have one length and may be of
// any kinds. dst may be one of the sources, and may not otherwise overlap them.
//
// The result has the bits that a collective gives for as many ranks, on every kind, NaN payloads aside. It comes from
// a kernel where the class has one and reaches every buffer, and otherwise from the host.
func ReduceAsync[T Number](s *Stream, dst Buf[T], op Op, sources ...Buf[T]) error {
	r := reduction{dst: dst.raw(), number: elem.Of[T]().Number, op: simd.Op(op)}
	for _, source := range sources {
		r.sources = append(r.sources, source.raw())
	}
	err := r.check()
	if err == nil {
		err = s.submit(work{
			uses: r.buffers(), device: func() error { return s.reduceOnDevice(r) }, host: r.onHost, fold: r.folder,
		})
	}
	if err != nil {
		return s.explain(fmt.Sprintf("reduce of %d elements of %v with %v on", dst.Len(), r.number, op), err)
	}
	return nil
}

func (r reduction) buffers() []rawBuf { return append([]rawBuf{r.dst}, r.sources...) }

func (r reduction) check() error {
	switch {
	case len(r.sources) == 0:
		return errors.New("there are no sources")
	case !simd.Supports(r.number, r.op):
		return fmt.Errorf("%w: the type has no such reduction", errors.ErrUnsupported)
	}
	size := r.number.Size()
	for i, source := range r.sources {
		if source.bytes != r.dst.bytes {
			return fmt.Errorf("source %d has %d elements: slice the buffers to one length", i, source.bytes/size)
		}
		if at, overlaps := startIn(r.dst, source); overlaps && at != 0 {
			return fmt.Errorf("the destination overlaps source %d without being it", i)
		}
	}
	return nil
}

func (s *Stream) reduceOnDevice(r reduction) error {
	if r.dst.bytes == 0 {
		return nil
	}
	spans := make([]Span, 1+len(r.sources))
	for i, b := range r.buffers() {
		var err error
		if spans[i], err = s.kind.reach(b); err != nil {
			return err
		}
		if (int(spans[i].Memory.Addr)+spans[i].Offset)%r.number.Size() != 0 {
			return errors.ErrUnsupported
		}
	}
	hook := s.kind.class.Reduce
	if r.op == simd.Avg && r.number.Integer() {
		hook = s.kind.class.Mean
	}
	if hook == nil || len(r.sources) > MaxSources {
		return errors.ErrUnsupported
	}
	return hook(ReduceArgs{
		Device: s.kind.device, Stream: s.queue, Dst: spans[0], Sources: spans[1:], Type: NumberType(r.number), Op: Op(r.op),
	})
}

// folder returns what folds the same chunk of each source, side by side in room, into the first.
func (r reduction) folder() func(room []byte) {
	var reducer simd.Reducer
	reducer.Set(r.number, r.op, len(r.sources))
	leaves := make([]unsafe.Pointer, len(r.sources))
	return func(room []byte) {
		n := len(room) / len(leaves)
		for i := range leaves {
			leaves[i] = raw.Data(room[i*n:])
		}
		reducer.Fold(room[:n], leaves, 0)
	}
}

// onHost does the reduction with blocking copies.
func (r reduction) onHost() error {
	fold := r.folder()
	p := staging.Pipeline{Pool: &r.dst.Kind().staging, Bytes: r.dst.bytes, Width: len(r.sources)}
	p.Chunk = max(staging.StageBytes/p.Width/raw.CacheLine, 1) * raw.CacheLine
	return p.Each(func(c staging.Chunk) error {
		n := c.End - c.At
		for i, source := range r.sources {
			if err := copyInUse(Of(c.Room[i*n:][:n]), source.Slice(c.At, c.End)); err != nil {
				return err
			}
		}
		fold(c.Room)
		return copyInUse(r.dst.Slice(c.At, c.End), Of(c.Room[:n]))
	})
}
