package mk

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/raw"
)

type origin uint8

const (
	allocated origin = iota
	ordered          // allocated in a stream's order
	pinned
	ofSegment
	imported // from another process
	foreign  // the program's own
	ofKernel // not memory: see Kernel
)

// A block is the lifetime that all Bufs into one allocation or segment share.
type block struct {
	kind    *Kind // of the memory
	owner   *Kind // whose class made it. For pinned memory that is a device, while kind is Host
	memory  Memory
	origin  origin
	asked   int      // bytes, by Alloc's caller
	segment *segment // if that is its origin

	ended atomic.Bool // freed or destroyed. Stored under owner.mu; publishes nothing
	uses  int         // in progress or enqueued
	wraps int         // segments over it
}

// A loan is a stream's use of a block.
type loan struct {
	block  *block
	stream *Stream
}

// buf returns some of the block's bytes.
func (b *block) buf(offset, bytes int) rawBuf {
	return rawBuf{block: b, base: raw.Data(b.memory.Host), offset: offset, bytes: bytes}
}

// keep returns all of a block that the kind is to give back when it closes.
func (k *Kind) keep(b *block) rawBuf {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.buffers[b] = struct{}{}
	return b.buf(0, b.asked)
}

// root returns the block that a chain of wrapping segments ends in. Offsets count from its start in all of them.
func (b *block) root() *block {
	for b.segment != nil && b.segment.under != nil {
		b = b.segment.under
	}
	return b
}

// check reports why the block cannot be used any more. The caller holds owner.mu.
func (b *block) check() error {
	switch {
	case b.owner.closed:
		return b.owner.errClosed()
	case !b.ended.Load():
		return nil
	case b.origin == ofKernel:
		return fmt.Errorf("the kernel is %w", errs.ErrClosed)
	case b.origin == ofSegment || b.origin == imported:
		return fmt.Errorf("the buffer's segment is %w", errs.ErrClosed)
	}
	return fmt.Errorf("the buffer is %w: it has been freed already", errs.ErrClosed)
}

// beginUse keeps the block and its kind from being given back until endUse. The block may be nil, and so is the stream
// for a use that ends by itself.
func (b *block) beginUse(s *Stream) error {
	if b == nil {
		return nil
	}
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	if err := b.check(); err != nil {
		return err
	}
	b.addUse(s)
	return nil
}

// addUse is called with owner.mu held.
func (b *block) addUse(s *Stream) {
	b.uses++
	b.owner.calls++
	if s != nil {
		b.owner.loans[loan{b, s}]++
	}
}

func (b *block) endUse(s *Stream) {
	if b == nil {
		return
	}
	k := b.owner
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := (loan{b, s}); s != nil {
		if k.loans[l]--; k.loans[l] == 0 {
			delete(k.loans, l)
		}
	}
	k.calls--
	if b.uses--; b.uses == 0 {
		k.quiet.Broadcast()
	}
}

// awaitUses waits for the uses of a block that has ended. The caller holds owner.mu.
func (b *block) awaitUses() {
	k := b.owner
	k.mu.Unlock()
	defer k.mu.Lock()
	for _, s := range k.borrowers(b) {
		defer s.endUses()()
	}
	k.mu.Lock()
	for b.uses > 0 {
		k.quiet.Wait()
	}
	k.mu.Unlock()
	k.flushDeferred()
}

// borrowers returns the streams that use a block or, for nil, any of the kind's.
func (k *Kind) borrowers(b *block) (streams []*Stream) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := range k.loans {
		if b == nil || l.block == b {
			streams = append(streams, l.stream)
		}
	}
	return streams
}

func (b *block) free() error {
	k := b.owner
	if err := k.enter(); err != nil {
		return err
	}
	defer k.leave()
	if k.class.StreamCapturing != nil && slices.ContainsFunc(k.borrowers(b), (*Stream).isCapturing) {
		return fmt.Errorf("a stream that has used it cannot be waited for: %w", errCapturing)
	}
	k.mu.Lock()
	err := b.end()
	if err == nil {
		b.awaitUses()
	}
	k.mu.Unlock()
	if err != nil {
		return err
	}
	return b.giveBack()
}

// end refuses further uses of a buffer, and leaves its memory to the caller, who holds owner.mu.
func (b *block) end() error {
	if err := b.check(); err != nil {
		return err
	}
	if b.wraps > 0 {
		return fmt.Errorf("the buffer is wrapped by %d open segment(s): close them first", b.wraps)
	}
	b.ended.Store(true)
	delete(b.owner.buffers, b)
	return nil
}

func (b *block) giveBack() error {
	k := b.owner
	switch b.origin {
	case imported:
		return undo(k.class.Unimport, k.device, b.memory)
	case ofKernel:
		return k.unloadKernel(b)
	}
	defer disown(b.memory)
	_, free := k.class.allocator(b.origin == pinned)
	return undo(free, k.device, b.memory)
}
