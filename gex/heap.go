package gex

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gogex/gogex/internal/elem"
	"github.com/gogex/gogex/internal/extent"
	"github.com/gogex/gogex/internal/memkind"
	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/internal/rma"
	"github.com/gogex/gogex/mk"
)

// A heap's segments double in size between these, so that few are needed and little is wasted.
const minArena, maxArena = 1 << 20, 256 << 20

// Heap hands out zeroed pieces of this rank's segments, and grows as needed. Only its owner frees. A pointer to a
// freed piece is not detected while its segment lasts.
type Heap struct {
	client *Client
	kind   *mk.Kind

	mu     sync.Mutex
	pieces extent.Allocator
	arenas map[uint32]*arena // by segment number; nil once closed
	bytes  int               // in all of them
	spare  *arena            // the last to fall idle, kept so that a piece freed and made again costs no segment
}

type arena struct {
	*Segment[byte]
	used int // no byte from here on has been handed out, so they are still zero
}

// NewHeap returns an empty heap of the given kind.
func (c *Client) NewHeap(kind *mk.Kind, _ ...SegmentOption) *Heap {
	return &Heap{client: c, kind: kind, arenas: map[uint32]*arena{}}
}

// New returns a piece of n zeroed elements.
func New[T any](h *Heap, n int) (Ptr[T], error) {
	bytes, err := elem.Of[T]().Bytes(n)
	var a rma.Addr
	if err == nil {
		a, err = h.allocate(bytes)
	}
	if err != nil {
		return Ptr[T]{}, fmt.Errorf("gex: New of %d elements on rank %d: %w", n, h.client.Rank(), err)
	}
	return Ptr[T]{addr: a}, nil
}

// Free gives back a piece that New returned from h. Freeing nil does nothing.
func Free[T any](h *Heap, p Ptr[T]) error {
	if p.IsNil() {
		return nil
	}
	if err := h.free(p.addr); err != nil {
		return fmt.Errorf("gex: Free of %v on rank %d: %w", p.addr, h.client.Rank(), err)
	}
	return nil
}

// usable is called with h.mu held.
func (h *Heap) usable() error {
	if h.arenas == nil {
		return fmt.Errorf("the heap is %w", ErrClosed)
	}
	return h.client.engine.Err(h.client.Rank())
}

func (h *Heap) allocate(bytes int) (rma.Addr, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.usable(); err != nil {
		return rma.Addr{}, err
	}
	align := 16
	if bytes >= 4*raw.CacheLine {
		align = raw.CacheLine
	}
	number, offset, ok := h.pieces.Alloc(bytes, align)
	if !ok {
		if err := h.grow(bytes); err != nil {
			return rma.Addr{}, err
		}
		number, offset, _ = h.pieces.Alloc(bytes, align)
	}
	a := h.arenas[number]
	if a == h.spare {
		h.spare = nil
	}
	if offset < a.used {
		if err := memkind.Zero(a.memory.Buf().Slice(offset, min(offset+bytes, a.used))); err != nil {
			h.pieces.Free(number, offset)
			return rma.Addr{}, err
		}
	}
	a.used = max(a.used, offset+bytes)
	return a.At(offset).addr, nil
}

func (h *Heap) grow(bytes int) error {
	size := max(bytes, min(max(h.bytes, minArena), maxArena))
	s, err := newSegment[byte](h.client, h.kind, size)
	if err != nil && size > max(bytes, minArena) {
		size = max(bytes, minArena)
		s, err = newSegment[byte](h.client, h.kind, size)
	}
	if err != nil {
		return err
	}
	h.arenas[s.id.Number()] = &arena{Segment: s}
	h.pieces.Grow(s.id.Number(), size)
	h.bytes += size
	return nil
}

func (h *Heap) free(a rma.Addr) error {
	surplus, err := h.release(a)
	if surplus != nil {
		return surplus.Close() // outside the lock, as it waits for the network
	}
	return err
}

// release frees a piece, and returns a segment that is no longer needed.
func (h *Heap) release(a rma.Addr) (surplus *arena, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.usable(); err != nil {
		return nil, err
	}
	number := a.Segment.Number()
	if a.Segment.Rank() != h.client.Rank() {
		return nil, fmt.Errorf("%w: only its owner frees a piece", ErrBounds)
	}
	if _, ok := h.pieces.Free(number, int(a.Offset)); !ok {
		return nil, fmt.Errorf("%w: no piece of this heap starts there, or it is already free", ErrBounds)
	}
	if h.pieces.Idle(number) {
		if surplus, h.spare = h.spare, h.arenas[number]; surplus != nil {
			h.pieces.Remove(surplus.id.Number())
			delete(h.arenas, surplus.id.Number())
			h.bytes -= surplus.memory.Len()
		}
	}
	return surplus, nil
}

// Close frees every piece, and closes the heap's segments. It may be repeated.
func (h *Heap) Close() error {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	arenas := h.arenas
	h.arenas, h.spare, h.pieces = nil, nil, extent.Allocator{}
	h.mu.Unlock()
	var err error
	for _, a := range arenas {
		err = errors.Join(err, a.Close())
	}
	return err
}
