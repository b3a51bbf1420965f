package memkind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gogex/gogex/internal/errs"
)

// A Stream orders work on a kind. Each piece of work has a number, and goes one of three ways:
//
//   - to the driver's queue, if the driver can do it;
//   - to the stream's goroutine, while a hold stops the queue at that point;
//   - to the goroutine behind a barrier, if there is no queue or no hold. All later work follows it there until the
//     goroutine has caught up. A program that has the driver's own stream waits for that.
//
// What work has borrowed is given back when it is retired: once an event after it has been seen to pass.
type Stream struct {
	kind  *Kind
	queue Queue // nil if the class has no streams

	closer sync.Mutex // held throughout Close

	order       sync.Mutex // held while work is enqueued
	closed      bool
	exposed     bool   // the program has the driver's own stream
	issued      uint64 // the number of the latest work
	lastWatched uint64

	retiring sync.Mutex // so that work is retired in order

	mu         sync.Mutex
	tasks      []func() // for the goroutine, which runs while there are any
	barriers   int      // tasks that later work must follow
	unretired  []retirement
	failure    error
	failedAt   uint64
	reported   bool
	dependents map[dependent]struct{}
}

// work is one thing for a stream to do.
type work struct {
	uses   []Buf
	device func() error // enqueues it, or gives errors.ErrUnsupported
	host   func() error // does it at once
	retire func() error // may be nil; runs once, even if the work is refused

	whileHeld func() error // if not nil, takes host's place under a hold, where the queue is not free
	neverHeld bool
}

type retirement struct {
	number uint64
	retire func() error
}

// dependent says that another stream's work waits for one of this stream's events, and fails with it.
type dependent struct {
	event  uint64
	stream *Stream
	work   uint64
}

// retireEvery bounds what a stream holds for a program that never waits through this package.
const retireEvery = 256

var (
	errNoStream     = errors.New("nil stream: use the result of NewStream")
	errStreamClosed = fmt.Errorf("the stream is %w", errs.ErrClosed)
)

// NewStream makes a stream, over the program's own if native is not nil.
func (k *Kind) NewStream(native any) (*Stream, error) { return k.newStream(native, false) }

func (k *Kind) newStream(native any, urgent bool) (*Stream, error) {
	if err := k.enter(); err != nil {
		return nil, err
	}
	defer k.leave()
	queue, err := k.driver.CreateStream(native, urgent)
	if err != nil {
		return nil, err
	}
	s := &Stream{kind: k, queue: queue, exposed: native != nil, dependents: map[dependent]struct{}{}}
	k.mu.Lock()
	closed := k.closed
	k.streams[s] = struct{}{}
	k.mu.Unlock()
	if closed {
		return nil, errors.Join(k.errClosed(), s.Close())
	}
	return s, nil
}

func (s *Stream) valid() bool { return s != nil && s.kind != nil }

// Kind returns the stream's kind, or nil.
func (s *Stream) Kind() *Kind {
	if s == nil {
		return nil
	}
	return s.kind
}

// lockOpen takes s.order, if the stream is open.
func (s *Stream) lockOpen() error {
	if !s.valid() {
		return errNoStream
	}
	s.order.Lock()
	if s.closed {
		s.order.Unlock()
		return errStreamClosed
	}
	return nil
}

// Native returns the driver's state for a stream that is open.
func (s *Stream) Native() (any, error) {
	if err := s.lockOpen(); err != nil {
		return nil, err
	}
	defer s.order.Unlock()
	if s.queue == nil {
		return nil, fmt.Errorf("%w: class %s has no streams of its own", errors.ErrUnsupported, s.kind.Class())
	}
	s.exposed = true
	s.catchUp()
	return s.queue.Native(), nil
}

// catchUp waits for the goroutine's barriers if the program may enqueue on the queue itself, as it would overtake
// them. The caller holds s.order.
func (s *Stream) catchUp() {
	if s.exposed && !s.direct() {
		passed := make(chan struct{})
		s.pushBarrier(func() {}, passed)
		<-passed
	}
}

// direct reports whether work may go straight to the driver. The caller holds s.order.
func (s *Stream) direct() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue != nil && s.barriers == 0
}

// submit enqueues work on a stream that may be closed.
func (s *Stream) submit(w work) error {
	if err := s.lockOpen(); err != nil {
		return err
	}
	defer s.order.Unlock()
	return s.enqueue(w)
}

// enqueue is called with s.order held.
func (s *Stream) enqueue(w work) error {
	s.issued++
	number, used := s.issued, 0
	retire := func() error {
		for _, b := range w.uses[:used] {
			b.block.endUse(s)
		}
		if w.retire == nil {
			return nil
		}
		return w.retire()
	}
	for ; used < len(w.uses); used++ {
		if err := w.uses[used].block.beginUse(s); err != nil {
			return cmp.Or(err, retire())
		}
	}
	if s.direct() {
		err := w.device()
		if unsupported(err) && !w.neverHeld {
			err = s.hold(number, w)
		}
		if err == nil {
			s.retireLater(number, retire)
			s.boundUnretired()
			return nil
		}
		if !unsupported(err) {
			return cmp.Or(err, retire())
		}
	}
	s.pushBarrier(func() { s.runLate(number, w, retire) }, nil)
	s.catchUp()
	return nil
}

// hold stops the queue, and has the goroutine do some work once the queue has got there.
func (s *Stream) hold(number uint64, w work) error {
	host := w.host
	if w.whileHeld != nil {
		host = w.whileHeld
	}
	before, err := s.queue.Record()
	if err != nil {
		return err
	}
	release, destroy, err := s.queue.Hold()
	if err != nil {
		s.retireLater(number, before.Destroy)
		return err
	}
	released := make(chan struct{})
	s.push(func() {
		defer close(released)
		s.fail(number, cmp.Or(before.Wait(), before.Destroy()))
		s.fail(number, host())
		s.fail(number, release())
	})
	s.retireLater(number, func() error {
		<-released
		return destroy()
	})
	return nil
}

// runLate enqueues or does work that had to wait for a barrier. Meanwhile nothing else touches the queue.
func (s *Stream) runLate(number uint64, w work, retire func() error) {
	if s.queue != nil {
		if err := w.device(); !unsupported(err) {
			s.fail(number, err)
			if s.retireLater(number, retire) >= retireEvery {
				s.finishQueue(number)
			}
			return
		}
	}
	s.finishQueue(number)
	s.fail(number, w.host())
	s.fail(number, retire())
}

// finishQueue waits for all that is on the queue, before the numbered work. Meanwhile nothing else touches the queue.
func (s *Stream) finishQueue(number uint64) {
	if s.queue == nil {
		return
	}
	s.fail(number, s.awaitQueue())
	s.retireThrough(number)
}

func (s *Stream) awaitQueue() error {
	mark, err := s.queue.Record()
	if err != nil {
		_ = s.kind.driver.Sync() // the only other way to know that the work has let go of its memory
		return err
	}
	return cmp.Or(mark.Wait(), mark.Destroy())
}

func (s *Stream) push(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks = append(s.tasks, task); len(s.tasks) == 1 {
		go s.runTasks(task)
	}
}

// pushBarrier is called with s.order held. passed may be nil. Whoever sees it closed finds the barrier gone.
func (s *Stream) pushBarrier(task func(), passed chan struct{}) {
	s.mu.Lock()
	s.barriers++
	s.mu.Unlock()
	s.push(func() {
		task()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.barriers--; passed != nil {
			close(passed)
		}
	})
}

func (s *Stream) runTasks(task func()) {
	for task != nil {
		task()
		s.mu.Lock()
		s.tasks[0], task = nil, nil
		if s.tasks = s.tasks[1:]; len(s.tasks) > 0 {
			task = s.tasks[0]
		}
		s.mu.Unlock()
	}
}

// retireLater returns how many retirements are then waiting.
func (s *Stream) retireLater(number uint64, retire func() error) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unretired = append(s.unretired, retirement{number, retire})
	return len(s.unretired)
}

// boundUnretired has a goroutine wait for the stream now and then. The caller holds s.order.
func (s *Stream) boundUnretired() {
	s.mu.Lock()
	due := len(s.unretired) >= retireEvery && s.issued >= s.lastWatched+retireEvery
	s.mu.Unlock()
	if due {
		s.lastWatched = s.issued
		s.record().watch()
	}
}

// retireThrough retires the work up to a number, which the stream has passed.
func (s *Stream) retireThrough(number uint64) {
	s.retiring.Lock()
	defer s.retiring.Unlock()
	s.mu.Lock()
	n := 0
	for n < len(s.unretired) && s.unretired[n].number <= number {
		n++
	}
	passed := s.unretired[:n]
	s.unretired = s.unretired[n:]
	s.mu.Unlock()
	for _, r := range passed {
		s.fail(r.number, r.retire())
	}
	clear(passed)
}

// fail records the failure, if any, of the numbered work, here and on the streams that wait for it.
func (s *Stream) fail(number uint64, err error) {
	if err == nil {
		return
	}
	s.mu.Lock()
	if s.failure != nil && s.failedAt <= number {
		s.mu.Unlock()
		return
	}
	s.failure, s.failedAt = err, number
	dependents := slices.Collect(maps.Keys(s.dependents))
	s.mu.Unlock()
	for _, d := range dependents {
		if d.event >= number {
			d.stream.fail(d.work, err)
		}
	}
}

// failureThrough returns the first failure of the work up to a number. With report, the caller passes it to the program.
func (s *Stream) failureThrough(number uint64, report bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil || s.failedAt > number {
		return nil
	}
	s.reported = s.reported || report
	return s.failure
}

// Sync waits for all that has been enqueued, and returns its first failure.
func (s *Stream) Sync(ctx context.Context) error {
	e, err := s.Record()
	if err != nil {
		return err
	}
	return e.Wait(ctx)
}

func (s *Stream) syncUnlessClosed() error {
	if e, err := s.Record(); err == nil {
		return e.Wait(context.Background())
	}
	return nil
}

// drain retires all that has been enqueued, unless Close is about to.
func (s *Stream) drain() {
	if e, err := s.Record(); err == nil {
		e.await()
	}
}

// Close waits for the stream's work and destroys it. It may be repeated.
func (s *Stream) Close() (err error) {
	if !s.valid() {
		return nil
	}
	s.closer.Lock()
	defer s.closer.Unlock()
	if s.lockOpen() != nil {
		return nil
	}
	last := s.record()
	s.closed = true
	s.order.Unlock()
	last.await()

	s.mu.Lock()
	if !s.reported {
		err = s.failure
	}
	s.mu.Unlock()
	if s.queue != nil {
		err = errors.Join(err, s.queue.Destroy())
	}
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	delete(s.kind.streams, s)
	return err
}
