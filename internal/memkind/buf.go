package memkind

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/errs"
)

type origin uint8

const (
	allocated origin = iota
	pinned
	segment
)

// A block is the lifetime that all Bufs into one allocation or segment share.
type block struct {
	kind    *Kind // of the memory
	owner   *Kind // whose driver made it. For pinned memory that is a device, while kind is Host
	memory  Memory
	origin  origin
	asked   int      // bytes, by Alloc's caller
	segment *Segment // if that is its origin

	ended  atomic.Bool // freed or destroyed. Stored under owner.mu; publishes nothing
	copies int         // in progress
	wraps  int         // segments over it
}

// A Buf is a range of this process's memory, of any kind. The zero Buf is empty host memory.
type Buf struct {
	block         *block         // nil for host memory that nobody frees
	base          unsafe.Pointer // what offset counts from; nil on a device
	offset, bytes int
}

// Typed is the underlying type of mk.Buf.
type Typed[T any] struct {
	_   [0]*T // keeps buffers of different element types from converting
	raw Buf
}

// As gives a Buf an element type.
func As[T any](b Buf) Typed[T] { return Typed[T]{raw: b} }

// Raw drops the element type.
func (t Typed[T]) Raw() Buf { return t.raw }

// HostBuf describes host memory that nobody frees. The Buf keeps Go memory alive.
func HostBuf(p unsafe.Pointer, bytes int) Buf { return Buf{base: p, bytes: bytes} }

// Alloc allocates memory on the kind or, with pin, host memory that the kind can reach quickly.
func (k *Kind) Alloc(bytes int, pin bool) (Buf, error) {
	if err := k.enter(); err != nil {
		return Buf{}, err
	}
	defer k.leave()
	memory, err := k.driver.Alloc(max(bytes, 1), pin) // vendors differ on size 0
	if err != nil {
		return Buf{}, err
	}
	b := &block{kind: k, owner: k, memory: memory, asked: bytes}
	if pin {
		b.kind, b.origin = Host, pinned
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.buffers[b] = struct{}{}
	return Buf{block: b, base: memory.Host, bytes: bytes}, nil
}

// Len returns the size in bytes.
func (b Buf) Len() int { return b.bytes }

// Kind returns the kind of the memory.
func (b Buf) Kind() *Kind {
	if b.block == nil {
		return Host
	}
	return b.block.kind
}

// Slice returns bytes i to j, which the caller has checked.
func (b Buf) Slice(i, j int) Buf {
	b.offset, b.bytes = b.offset+i, j-i
	return b
}

// Host returns the first byte's address, or nil for memory that is on a device or has been given back.
func (b Buf) Host() unsafe.Pointer {
	switch {
	case b.base == nil || b.block != nil && b.block.ended.Load():
		return nil
	case b.bytes == 0: // the offset may lie just past a Go object, where no pointer may point
		return b.base
	}
	return unsafe.Add(b.base, b.offset)
}

// Addr returns the first byte's address as its device knows it, or 0 if the device has no addresses.
func (b Buf) Addr() uintptr {
	start := uintptr(b.base)
	if b.block != nil && b.block.memory.Addr != 0 {
		start = b.block.memory.Addr
	}
	if start == 0 {
		return 0
	}
	return start + uintptr(b.offset)
}

func (b Buf) span() Span {
	if b.block == nil {
		return Span{Memory: Memory{Host: b.base, Bytes: b.offset + b.bytes}, Offset: b.offset, Bytes: b.bytes}
	}
	return Span{Memory: b.block.memory, Offset: b.offset, Bytes: b.bytes}
}

// Free gives back a whole Buf from Alloc, once the copies that use it have ended.
func (b Buf) Free() error {
	block := b.block
	switch {
	case block == nil:
		return errors.New("the buffer is not from mk.Alloc or mk.AllocPinned")
	case block.origin == segment:
		return errors.New("the buffer belongs to a segment: close that instead")
	case b.offset != 0 || b.bytes != block.asked:
		return fmt.Errorf("the buffer is a slice, at offset %d, of one of %d bytes: free the whole", b.offset, block.asked)
	}
	if err := block.owner.enter(); err != nil {
		return err
	}
	defer block.owner.leave()
	if err := block.endBuffer(); err != nil {
		return err
	}
	return block.owner.driver.Free(block.memory, block.origin == pinned)
}

func (b *block) endBuffer() error {
	k := b.owner
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := b.check(); err != nil {
		return err
	}
	if b.wraps > 0 {
		return fmt.Errorf("the buffer is wrapped by %d open segment(s): close them first", b.wraps)
	}
	b.ended.Store(true)
	delete(k.buffers, b)
	for b.copies > 0 {
		k.quiet.Wait()
	}
	return nil
}

// check reports why the block cannot be used any more. The caller holds owner.mu.
func (b *block) check() error {
	switch {
	case b.owner.closed:
		return b.owner.errClosed()
	case !b.ended.Load():
		return nil
	case b.origin == segment:
		return fmt.Errorf("the buffer's segment is %w", errs.ErrClosed)
	}
	return fmt.Errorf("the buffer is %w: it has been freed already", errs.ErrClosed)
}
