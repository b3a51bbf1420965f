// Package mk describes kinds of memory: the host's, and that of devices such as GPUs.
//
// A [Kind] is one place where memory can be: [Host], or a device from [Open]. A [Buf] is a typed range of this
// process's memory on some kind, and [Copy] moves data between any two. A [Stream] does such work in order while the
// program goes on, and runs the program's own code as a [Kernel]. Package gex makes segments on kinds, for other ranks to
// reach. A [Class] is the table of hooks that stands for one family of devices.
//
// Any goroutine may call anything, and there is no current device to set. Element types hold no Go pointers. Using a
// closed kind or a freed buffer gives an error that wraps gex.ErrClosed, and asking a class for what it lacks gives one
// that wraps [errors.ErrUnsupported].
package mk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/staging"
)

// A Kind is a place where memory can be: the host, or one open device.
type Kind struct {
	// A kind and its blocks keep three rules. No hook is called after Destroy, or given memory that its class has taken
	// back. Memory is given back once, after the copies that use it and the segments that wrap it have ended. No hook
	// runs under mu.

	class  *Class
	device Device
	name   string

	closer sync.Mutex // held throughout Close

	staging   staging.Pool
	preparing sync.Mutex            // held while stages is allocated
	stages    atomic.Pointer[block] // the pool's pinned memory, or nil

	rings   ringPool
	waiting atomic.Int64 // turns in the queues that may wait for other ranks, and have not been retired

	seeding sync.Mutex
	seeds   map[string]*graphSeed // of the fills in graphs, by their contents

	segmentBytes atomic.Int64 // of those that the class has allocated; publishes nothing

	mu       sync.Mutex // also guards the counts in this kind's blocks
	quiet    sync.Cond  // signalled when calls, or a block's uses, falls to 0
	closing  bool       // no segment can be made
	closed   bool
	calls    int                 // uses of the device in progress
	segments int                 // being made, open, or being destroyed
	buffers  map[*block]struct{} // not yet given back
	streams  map[*Stream]struct{}
	loans    map[loan]int // uses of this kind's blocks that streams have not been seen to pass
	users    map[user]struct{}
}

func newKind(class *Class, device Device) *Kind {
	k := &Kind{
		class: class, device: device, name: class.Name, buffers: map[*block]struct{}{},
		streams: map[*Stream]struct{}{}, loans: map[loan]int{}, users: map[user]struct{}{}, seeds: map[string]*graphSeed{},
	}
	if k.quiet.L = &k.mu; class.Format != nil {
		k.name = class.Format(device)
	}
	return k
}

// Open opens the device that spec names: a class and a device's number, as in "cuda:1", or a class alone for its
// device 0. Importing a class's package registers it. Each call makes a kind of its own, except that "host" is [Host].
func Open(spec string) (_ *Kind, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("mk: open %q: %w", spec, err)
		}
	}()
	name, number, numbered := strings.Cut(spec, ":")
	class, err := findClass(name)
	if err != nil {
		return nil, err
	}
	var index uint64
	if numbered {
		if index, err = strconv.ParseUint(number, 10, 31); err != nil {
			return nil, fmt.Errorf("%q is not a device's number: write %q, for example", number, name+":0")
		}
	}
	return class.open(int(index), nil)
}

func (c *Class) open(index int, wrap any) (*Kind, error) {
	count, err := c.count()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= count {
		return nil, fmt.Errorf("there is no device %d: class %s has %d here, numbered from 0", index, c.Name, count)
	}
	if c == hostClass {
		return Host, nil
	}
	device := Device{Index: index}
	if c.Create != nil {
		if device.State, err = c.Create(CreateArgs{Index: index, Wrap: wrap}); err != nil {
			return nil, err
		}
	}
	return newKind(c, device), nil
}

// Count returns how many devices of a class this process can open.
func Count(class string) (int, error) {
	c, err := findClass(class)
	n := 0
	if err == nil {
		n, err = c.count()
	}
	if err != nil {
		return 0, fmt.Errorf("mk: count the devices of %q: %w", class, err)
	}
	return n, nil
}

// String describes the kind, in its class's words.
func (k *Kind) String() string {
	if !k.valid() {
		return "<nil>"
	}
	return k.name
}

// Class returns the name of the kind's class, as [Open] takes it: "cuda", for example. It is empty for a nil kind.
func (k *Kind) Class() string {
	if !k.valid() {
		return ""
	}
	return k.class.Name
}

// Sync waits until the device has finished all the work that it has been given, on every stream. It reports a
// stream that has failed.
func (k *Kind) Sync() error {
	err := k.enter()
	if err != nil {
		return k.explain("sync", err)
	}
	defer k.leave()
	streams := k.openStreams()
	if slices.ContainsFunc(streams, (*Stream).isCapturing) {
		return k.explain("sync", errCapturing)
	}
	for _, s := range streams {
		if e, closed := s.recordIfOpen(); closed == nil {
			err = errors.Join(err, e.wait(context.Background()))
		}
	}
	if k.class.Sync != nil {
		err = errors.Join(k.class.Sync(k.device), err)
	}
	return k.explain("sync", err)
}

func (k *Kind) openStreams() []*Stream {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Keys(k.streams))
}

// Close closes the streams and kernels and frees the buffers that remain on the kind, pinned ones too, and lets go of the
// device. While the kind has open segments it fails and changes nothing. It may be repeated. [Host] stays open: closing
// it does nothing.
func (k *Kind) Close() error {
	if !k.valid() {
		return k.explain("close", errNoKind)
	}
	if k == Host {
		return nil
	}
	k.closer.Lock()
	defer k.closer.Unlock()
	users, first, err := k.refuseSegments()
	if !first {
		return k.explain("close", err)
	}
	for _, u := range users {
		err = errors.Join(err, u.LetGo(k))
	}
	for _, s := range k.shut() {
		err = errors.Join(err, s.close())
	}
	k.staging.Close()
	for _, b := range k.endBuffers() {
		err = errors.Join(err, b.giveBack())
	}
	if k.class.Destroy != nil {
		err = errors.Join(err, k.class.Destroy(DestroyArgs{Device: k.device}))
	}
	return k.explain("close", err)
}

// explain adds the operation to the cause of a failure, if there is one.
func (k *Kind) explain(operation string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("mk: %s %s: %w", operation, k, cause)
}

var errNoKind = errors.New("nil kind: use mk.Host or the result of mk.Open")

func (k *Kind) valid() bool { return k != nil && k.class != nil }

// enter keeps the device from being destroyed until leave.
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

// retain is enter for a caller that has a stream of the kind, which Close waits for.
func (k *Kind) retain() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.calls++
}

func (k *Kind) leave() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls--; k.calls == 0 {
		k.quiet.Broadcast()
	}
}

func (k *Kind) errClosed() error { return fmt.Errorf("kind %s is %w", k, errs.ErrClosed) }

// A user is a part of the runtime that keeps state for a kind, and lets go of it as the kind closes.
type user = interface{ LetGo(*Kind) error }

func (k *Kind) attach(u user) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.users[u] = struct{}{}
}

func (k *Kind) detach(u user) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.users, u)
}

// refuseSegments begins the closing of a kind that has no segments, and reports whether it is the first to.
func (k *Kind) refuseSegments() (users []user, first bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closing {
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
	k.closing = true
	return slices.Collect(maps.Keys(k.users)), true, nil
}

// shut refuses all further use of the kind, and returns its streams.
func (k *Kind) shut() []*Stream {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	return slices.Collect(maps.Keys(k.streams))
}

// endBuffers waits for every use of a kind that is shut, and returns the buffers that remain.
func (k *Kind) endBuffers() []*block {
	for _, s := range k.borrowers(nil) {
		defer s.endUses()()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.calls > 0 {
		k.quiet.Wait()
	}
	buffers := slices.Collect(maps.Keys(k.buffers))
	clear(k.buffers)
	for _, b := range buffers {
		b.ended.Store(true)
	}
	return buffers
}
