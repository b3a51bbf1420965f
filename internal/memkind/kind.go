// Package memkind holds the state behind package mk's kinds and buffers, and makes segments on them, so that the
// layers above reach all three with nothing exported from mk for it. They convert:
//
//	(*memkind.Kind)(kind)              // from *mk.Kind; (*mk.Kind)(k) goes back
//	memkind.Typed[T](buf).Raw()        // from mk.Buf[T] to Buf
//	mk.Buf[T](memkind.As[T](raw))      // and back
//
// This package owns lifetimes; what a device does is behind [Driver]. Invariants:
//   - A driver is never called after its Destroy, nor given memory that it has taken back.
//   - Memory is given back exactly once, after the copies that use it and the segments that wrap it have ended.
//   - No lock is held while a driver runs.
//
// A Buf counts bytes and knows no element type: whoever converts one checks that with package elem. Errors have no
// package prefix, and those about something closed or freed wrap errs.ErrClosed.
package memkind

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/errs"
)

// A Driver is one device, seen through its class's hooks with their defaults filled in. Package mk implements it.
type Driver interface {
	fmt.Stringer
	Destroy() error
	Sync() error
	CreateSegment(bytes int, wrap *Span) (Memory, error)
	DestroySegment(m Memory, wrapped bool) error
	Alloc(bytes int, pinned bool) (Memory, error)
	Free(m Memory, pinned bool) error
	Copy(dst, src Span) error
}

// Memory is one allocation by a driver. It mirrors mk.Memory.
type Memory struct {
	Host  unsafe.Pointer // nil on a device
	Bytes int            // at Host
	Addr  uintptr
	State any
}

// A Span is part of a Memory.
type Span struct {
	Memory        Memory
	Offset, Bytes int
}

// A Kind is an open device, or the host. Its methods may be called from many goroutines, and on nil.
type Kind struct {
	driver Driver
	name   string

	mu       sync.Mutex // also guards the counts in this kind's blocks
	quiet    sync.Cond  // signalled when calls, or a block's copies, falls to 0
	closed   bool
	calls    int                 // uses of the driver in progress
	segments int                 // being made, open, or being destroyed
	buffers  map[*block]struct{} // not yet freed
}

// Host is the kind of host memory. Package mk gives it its driver.
var Host = new(Kind)

// Init makes a zero Kind ready for use, and returns it.
func (k *Kind) Init(d Driver) *Kind {
	k.driver, k.name, k.buffers = d, d.String(), map[*block]struct{}{}
	k.quiet.L = &k.mu
	return k
}

func (k *Kind) String() string {
	if !k.valid() {
		return "<nil>"
	}
	return k.name
}

var errNoKind = errors.New("nil kind: use mk.Host or the result of mk.Open")

func (k *Kind) valid() bool { return k != nil && k.driver != nil }

// enter keeps the driver from being destroyed until leave.
func (k *Kind) enter() error {
	if !k.valid() {
		return errNoKind
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return k.errClosed()
	}
	k.calls++
	return nil
}

func (k *Kind) leave() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls--; k.calls == 0 {
		k.quiet.Broadcast()
	}
}

func (k *Kind) errClosed() error { return fmt.Errorf("kind %s is %w", k, errs.ErrClosed) }

// Sync waits for all work on the device.
func (k *Kind) Sync() error {
	if err := k.enter(); err != nil {
		return err
	}
	defer k.leave()
	return k.driver.Sync()
}

// Close waits for calls in progress, frees the buffers that remain and destroys the driver. It is refused while the
// kind has segments. It may be repeated, and does nothing to Host.
func (k *Kind) Close() error {
	if !k.valid() {
		return errNoKind
	}
	if k == Host {
		return nil
	}
	buffers, first, err := k.shut()
	if !first {
		return err
	}
	for _, b := range buffers {
		err = errors.Join(err, k.driver.Free(b.memory, b.origin == pinned))
	}
	return errors.Join(err, k.driver.Destroy())
}

// shut ends all use of the kind, if it is the first to do so, and returns the buffers to be freed.
func (k *Kind) shut() (buffers []*block, first bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil, false, nil
	}
	open := k.segments
	for b := range k.buffers {
		if b.kind != k { // pinned memory, whose segments count as the host's
			open += b.wraps
		}
	}
	if open > 0 {
		return nil, false, fmt.Errorf("it still has %d open segment(s): close them first", open)
	}
	k.closed = true
	for k.calls > 0 {
		k.quiet.Wait()
	}
	buffers = slices.Collect(maps.Keys(k.buffers))
	clear(k.buffers)
	for _, b := range buffers {
		b.ended.Store(true)
	}
	return buffers, true, nil
}
