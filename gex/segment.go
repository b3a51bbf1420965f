package gex

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// Segment is global memory that one rank makes alone, at any time. Whoever learns a Ptr into it can use it.
type Segment[T any] struct {
	_ [0]func() // so that later fields need not be comparable

	client *Client
	id     rma.SegmentID
	memory *memkind.Segment

	closing sync.Mutex // so that no Close returns while another is still draining
}

// SegmentOption is an option of NewSegment, WrapSegment, Alloc or NewHeap. There are none at present.
type SegmentOption func(*segmentOptions)

type segmentOptions struct{}

// NewSegment makes a segment of n zeroed elements. Its memory is committed, so a shortage shows here and not later.
func NewSegment[T any](c *Client, kind *mk.Kind, n int, _ ...SegmentOption) (*Segment[T], error) {
	s, err := newSegment[T](c, kind, n)
	if err != nil {
		return nil, fmt.Errorf("gex: making a segment of %d elements on rank %d: %w", n, c.Rank(), err)
	}
	return s, nil
}

func newSegment[T any](c *Client, kind *mk.Kind, n int) (*Segment[T], error) {
	bytes, err := elem.Of[T]().Bytes(n)
	if err = cmp.Or(c.engine.OutsideHandler(), err); err != nil {
		return nil, err
	}
	if kind == nil {
		return nil, errors.New("the kind is nil; use mk.Host for host memory")
	}
	create := memkind.NewSegment
	if holdsSignals[T](bytes) {
		create = memkind.NewCoherentSegment
	}
	memory, err := create(kind, bytes)
	if err != nil {
		return nil, err
	}
	return adopt[T](c, memory)
}

// holdsSignals reports whether a segment is likely to. Some GPUs do not cache memory that suits those, so it must be short.
func holdsSignals[T any](bytes int) bool { return elem.Of[T]().Number == simd.Uint64 && bytes <= 1<<20 }

// WrapSegment makes a segment of memory that the caller owns, and may free after Close. Neighbours cannot map such
// memory on the host, so they reach it by messages.
func WrapSegment[T any](c *Client, buf mk.Buf[T], _ ...SegmentOption) (s *Segment[T], err error) {
	var memory *memkind.Segment
	if err = cmp.Or(c.engine.OutsideHandler(), elem.Of[T]().Err); err == nil {
		memory, err = memkind.WrapSegment(buf)
	}
	if err == nil {
		s, err = adopt[T](c, memory)
	}
	if err != nil {
		return nil, fmt.Errorf("gex: wrapping a segment on rank %d: %w", c.Rank(), err)
	}
	return s, nil
}

func adopt[T any](c *Client, memory *memkind.Segment) (*Segment[T], error) {
	memory.Signals = holdsSignals[T](memory.Buf.Len())
	id, err := c.table.Adopt(memory)
	if err != nil {
		return nil, err
	}
	return &Segment[T]{client: c, id: id, memory: memory}, nil
}

// At returns a pointer to element i. It cannot fail: a transfer reports a pointer that is out of bounds.
func (s *Segment[T]) At(i int) Ptr[T] {
	return Ptr[T]{addr: rma.Addr{Segment: s.id}.Add(i, sizeOf[T]())}
}

// Local returns the elements, or nil for device memory or after Close.
func (s *Segment[T]) Local() []T { return s.Buf().Local() }

// Buf returns the segment's memory.
func (s *Segment[T]) Buf() mk.Buf[T] { return memkind.Typed[T](s.memory.Buf) }

// Close revokes the segment on every rank and frees it. An operation on it either takes place first or gives
// ErrClosed. From then on, using one of its slices has no effect or faults.
func (s *Segment[T]) Close() error {
	if s == nil {
		return nil
	}
	err := s.client.engine.OutsideHandler()
	if err == nil {
		s.closing.Lock()
		defer s.closing.Unlock()
		err = s.client.table.CloseSegment(s.id)
	}
	if err != nil {
		return fmt.Errorf("gex: closing %v: %w", s.id, err)
	}
	return nil
}
