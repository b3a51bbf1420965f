package mk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// An Event is a point in a stream. It outlives the stream and its kind.
type Event struct {
	_ [0]func() // so that later fields need not be comparable

	stream *Stream
	number uint64
	passed chan struct{} // closed once all work up to it is retired
	closed atomic.Bool

	// mark is the class's own event. It is destroyed as soon as nothing needs it, so Close has nothing to give back.
	mark    any
	hasMark bool // else the stream's goroutine passes the event
	watched atomic.Bool
	note    any // from Notify, or nil

	mu    sync.Mutex
	users int // of mark: the stream until it is retired, waiting streams, and calls
}

var (
	errNoEvent     = errors.New("nil event: use the result of Record")
	errEventClosed = fmt.Errorf("the event is %w", errs.ErrClosed)
)

// Record returns an event that stands for all that has been enqueued so far. It is refused while a Group of package ccl
// holds messages for the stream.
func (s *Stream) Record() (*Event, error) {
	e, err := s.recordForProgram()
	return e, s.explain("record an event on", err)
}

func (s *Stream) recordForProgram() (*Event, error) {
	if err := s.lockComplete(); err != nil {
		return nil, err
	}
	defer s.order.Unlock()
	var note any
	if k := s.kind; k.class.Notify != nil && s.direct() {
		if made, err := k.class.Notify(k.device, s.queue); err == nil { // without it, a stream that waits is deferred
			note = made
		}
	}
	e := s.record()
	e.note = note
	s.boundUnretired()
	return e, nil
}

func (s *Stream) recordIfOpen() (*Event, error) {
	if err := s.lockIfOpen(); err != nil {
		return nil, err
	}
	defer s.order.Unlock()
	e := s.record()
	s.boundUnretired()
	return e, nil
}

// record is called with s.order held. If the class refuses a mark, the goroutine tries once more, and then fails the
// stream.
func (s *Stream) record() *Event {
	s.issued++
	e := s.newEvent(s.issued)
	if !s.direct() || !e.enqueue() {
		s.pushBarrier(func() { s.finishQueue(e.number) }, e.passed)
	}
	return e
}

func (s *Stream) newEvent(number uint64) *Event {
	return &Event{stream: s, number: number, passed: make(chan struct{})}
}

// enqueue reports whether the class has given the event a mark. The caller may use the queue.
func (e *Event) enqueue() bool {
	s := e.stream
	s.idle = false
	mark, err := s.kind.class.EventRecord(s.kind.device, s.queue)
	if err != nil {
		return false
	}
	e.mark, e.hasMark, e.users = mark, true, 1
	s.kind.retain()
	s.addRetirement(retirement{number: e.number, event: e, retire: func() error {
		defer close(e.passed)
		e.placeFailure()
		e.release()
		return nil
	}})
	return true
}

// placeFailure is called as an event with a mark is retired. A later mark may have reported a failure, and only this
// one can tell whether that came before it.
func (e *Event) placeFailure() {
	s := e.stream
	s.mu.Lock()
	later := s.failure != nil && s.failedAt > e.number
	s.mu.Unlock()
	if later {
		s.fail(e.number, e.waitForMark())
	}
}

func (e *Event) waitForMark() error {
	return e.stream.kind.class.EventWait(e.stream.kind.device, e.mark)
}

func (e *Event) hasPassed() bool {
	select {
	case <-e.passed:
		return true
	default:
		return false
	}
}

// acquire keeps the mark until release, and reports whether there still is one.
func (e *Event) acquire() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users == 0 {
		return false
	}
	e.users++
	return true
}

func (e *Event) release() {
	e.mu.Lock()
	e.users--
	last := e.users == 0
	e.mu.Unlock()
	if k := e.stream.kind; last {
		e.stream.fail(e.number, undo(k.class.EventDestroy, k.device, e.mark))
		k.leave()
	}
}

// reached is called, in place of release, when the mark has been seen to pass.
func (e *Event) reached(err error) {
	e.stream.fail(e.number, err)
	e.release()
	e.stream.retireThrough(e.number)
}

// await blocks until the event has passed.
func (e *Event) await() {
	if e.acquire() {
		e.reached(e.waitForMark())
	}
	<-e.passed
}

// awaitWhileHeld is await without a call to the driver, where that can be. The event may then not have been retired.
func (e *Event) awaitWhileHeld() {
	k := e.stream.kind
	if e.note == nil || k.enter() != nil {
		e.await()
		return
	}
	defer k.leave()
	e.stream.fail(e.number, k.class.NotifyWait(k.device, e.note))
}

// needsDriver reports whether a wait for the event may depend on a later call to a kind's driver.
func (e *Event) needsDriver(k *Kind) bool {
	return e.note == nil && (e.stream.kind.class == k.class || slices.Contains(k.borrowers(nil), e.stream))
}

// watch makes sure that the event passes with no further call.
func (e *Event) watch() {
	if e.hasMark && !e.watched.Swap(true) {
		go e.await()
	}
}

// explain is its stream's, for an event that may be nil.
func (e *Event) explain(operation string, cause error) error {
	var s *Stream
	if e != nil {
		s = e.stream
	}
	return s.explain(operation, cause)
}

func (e *Event) check() error {
	switch {
	case e == nil || e.stream == nil:
		return errNoEvent
	case e.closed.Load():
		return errEventClosed
	}
	return nil
}

// Test reports whether the stream has reached the event, and if so the first failure before it.
func (e *Event) Test() (done bool, err error) {
	done, err = e.test()
	return done, e.explain("test an event of", err)
}

func (e *Event) test() (bool, error) {
	if err := e.check(); err != nil {
		return true, err
	}
	if e.acquire() {
		done, err := false, errors.ErrUnsupported
		if k := e.stream.kind; k.class.EventQuery != nil {
			done, err = k.class.EventQuery(k.device, e.mark)
		}
		switch {
		case !done && unsupported(err):
			e.release()
			e.watch()
		case done || err != nil:
			e.reached(err)
		default:
			e.release()
		}
	}
	if !e.hasPassed() {
		return false, nil
	}
	return true, e.stream.failureThrough(e.number, true)
}

// Wait waits until the stream has reached the event, and reports the first failure before it. If ctx ends first it
// returns the context's error.
func (e *Event) Wait(ctx context.Context) error {
	return e.explain("wait for an event of", e.wait(ctx))
}

// wait is what stall reports look for, by name.
func (e *Event) wait(ctx context.Context) error {
	if err := e.check(); err != nil {
		return err
	}
	if !e.watched.Load() {
		if done, err := e.test(); done {
			return err
		}
	}
	if _, bounded := ctx.Deadline(); !bounded {
		e.stream.awaiters.Add(1)
		defer e.stream.awaiters.Add(-1)
	}
	// Other ranks' requests are to be served meanwhile, but not by a rival to a host step that polls for them itself.
	if s := e.stream; !e.hasPassed() && (!s.polls.Load() || s.tasks.Idle()) {
		doorbell.HandOver()
		doorbell.BeginRest()
		defer doorbell.EndRest()
	}
	if ctx.Done() == nil && !e.watched.Load() {
		e.await()
	} else if !e.hasPassed() {
		e.watch()
		select {
		case <-e.passed:
		case <-ctx.Done():
			if done, err := e.test(); done {
				return err
			}
			return ctx.Err()
		}
	}
	return e.stream.failureThrough(e.number, true)
}

// Close ends the use of the event, without waiting. Streams that already wait for it still do. It may be repeated.
func (e *Event) Close() error {
	if e != nil {
		e.closed.Store(true)
	}
	return nil
}

// WaitEvent makes later work wait for an event, which may be of any stream and kind. It does not itself wait.
func (s *Stream) WaitEvent(e *Event) error {
	const operation = "enqueue a wait on"
	err := e.check()
	if err == nil {
		err = s.lockEager()
	}
	if err != nil {
		return s.explain(operation, err)
	}
	defer s.order.Unlock()
	s.inheritWaits(e)
	source, link := e.stream, dependent{event: e.number, stream: s, work: s.issued + 1}
	source.mu.Lock()
	source.dependents[link] = struct{}{}
	source.mu.Unlock()
	s.fail(link.work, source.failureThrough(e.number, false))

	native := source.kind == s.kind && e.acquire()
	return s.explain(operation, s.enqueue(work{
		device: func() error {
			switch {
			case e.hasPassed():
				return nil
			case !native || s.kind.class.StreamWaitEvent == nil:
				return errors.ErrUnsupported
			}
			return s.kind.class.StreamWaitEvent(s.kind.device, s.queue, e.mark)
		},
		host: func() error {
			e.awaitWhileHeld()
			return source.failureThrough(e.number, false)
		},
		needsDriver: func() bool { return e.needsDriver(s.kind) },
		retire: func() error {
			if native {
				e.release()
			}
			source.mu.Lock()
			defer source.mu.Unlock()
			delete(source.dependents, link)
			return nil
		},
	}))
}
