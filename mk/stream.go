package mk

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/serial"
)

// A Stream runs work on a kind in the order in which it was enqueued, while the program goes on. Buffers belong to the
// stream until it has passed the work that uses them; freeing one waits for that.
//
// If enqueued work fails, later work still runs, but the stream stays failed: every later Sync and event reports it,
// and so does a stream that waits for such an event.
type Stream struct {
	// Each piece of work has a number, and goes one of three ways:
	//
	//   - to the queue, which is the class's own stream, if the class can do it;
	//   - to the queue as copies and holds, while the stream's goroutine does the host's steps at those holds;
	//   - to the goroutine behind a barrier, if there is no queue, no hold or no room. All later work follows it there
	//     until the goroutine has caught up. A program that has the queue waits for that.
	//
	// What is in the queue finishes without another call to the driver, which may block such calls until it has.
	// What work has borrowed is given back when it is retired: once an event after it has been seen to pass.

	kind     *Kind
	queue    any
	hasQueue bool

	closer sync.Mutex // held throughout Close

	order       sync.Mutex // held while work is enqueued
	closed      bool
	issued      uint64 // the number of the latest work
	lastWatched uint64
	holds       ability
	polls       atomic.Bool   // the latest work is a Plan of the runtime's, whose host steps poll the network. Only a hint
	lastTurn    atomic.Uint64 // the number of the latest work, without events. Only a hint
	calls       atomic.Uint64 // that the program has made on it, but for Sync and Record
	awaiters    atomic.Int64  // goroutines of the program that wait for it with no deadline
	exposed     atomic.Bool   // the program has the queue. Stored under order

	// See hurry.
	hurriers       atomic.Int64
	passedWork     atomic.Uint64 // the number up to which a host step has seen the queue pass
	lastSignalWait atomic.Uint64 // the number of the latest work that a signal may have to end

	group    atomic.Pointer[any] // the open Group of package ccl, or nil
	withheld atomic.Bool         // that holds messages which are not yet enqueued

	// These belong to whoever may use the queue: the holder of order or, while there are barriers, the goroutine.
	ring       rawBuf
	guards     ability
	afterQueue []func() // see turn.Finish
	lastLate   uint64   // the number of the latest work that the goroutine has enqueued
	halfway    *Event   // see makeRoom
	idle       bool     // the queue has been waited for, and given nothing since

	retiring sync.Mutex           // so that work is retired in order
	tasks    serial.Queue[func()] // for the goroutine

	mu           sync.Mutex
	barriers     int // tasks that later work must follow
	unretired    []retirement
	retired      uint64 // the number up to which work has been
	vouched      uint64 // the number up to which the program has been told that all went well
	backlog      int    // about how many entries the unretired work has put in the queue
	guard        rawBuf // pinned, once a kernel has needed it: failedAt, or else the greatest number
	guardedNodes int    // the launches in graphs that read it
	failure      error
	failedAt     uint64
	reported     bool
	dependents   map[dependent]struct{}
}

var (
	errNoStream     = errors.New("nil stream: use the result of NewStream")
	errStreamClosed = fmt.Errorf("the stream is %w", errs.ErrClosed)
	errWithheld     = fmt.Errorf("%w: a ccl Group has Sends or Recvs that are not yet enqueued, and another call on the stream cannot wait for them: "+
		"make it before or after the Group", errors.ErrUnsupported)
)

// explain adds the operation to the cause of a failure, if there is one.
func (s *Stream) explain(operation string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("mk: %s a stream of %s: %w", operation, s.Kind(), cause)
}

// NewStream makes a stream, which lasts until its Close or the kind's. Every kind has streams, [Host] too.
func (k *Kind) NewStream(_ ...StreamOption) (*Stream, error) {
	s, err := k.newStream(nil)
	return s, k.explain("make a stream of", err)
}

// StreamOption is an option of [Kind.NewStream]. There are none at present.
type StreamOption func(*streamOptions)

type streamOptions struct{}

// newStream makes a stream, over the program's own if native is not nil.
func (k *Kind) newStream(native any) (_ *Stream, err error) {
	if err := k.enter(); err != nil {
		return nil, err
	}
	defer k.leave()
	s := &Stream{kind: k, hasQueue: k.class.StreamCreate != nil, dependents: map[dependent]struct{}{}}
	s.exposed.Store(native != nil)
	s.tasks.Start(serve)
	if s.hasQueue {
		s.queue, err = k.class.StreamCreate(StreamCreateArgs{Device: k.device, Wrap: native})
	} else if native != nil {
		err = k.class.lacks("StreamCreate")
	}
	if err != nil {
		return nil, err
	}
	_ = k.countStream(1) // which frees nothing
	k.mu.Lock()
	closed := k.closed
	k.streams[s] = struct{}{}
	k.mu.Unlock()
	if closed {
		return nil, errors.Join(k.errClosed(), s.close())
	}
	return s, nil
}

func serve(tasks []func()) {
	raw.GrowStack()
	serial.Run(tasks)
}

// Kind returns the kind on which the stream was made.
func (s *Stream) Kind() *Kind {
	if s == nil {
		return nil
	}
	return s.kind
}

// Sync waits for all that has been enqueued, and reports the first failure of any of it. If ctx ends first it returns
// the context's error, and the work goes on. It is refused while a Group of package ccl holds messages for the stream.
func (s *Stream) Sync(ctx context.Context) error {
	err := s.lockComplete()
	if err == nil {
		e := s.record()
		// Where a wait cannot block the driver, the goroutine that is at work for the stream may as well see it end.
		if e.hasMark && s.kind.class.QueueDepth == 0 && !s.tasks.Idle() {
			e.watched.Store(true)
			s.tasks.Push(e.await)
		}
		s.order.Unlock()
		err = e.wait(ctx)
	}
	return s.explain("sync", err)
}

// Close waits for the stream's work and gives the stream back. It returns a failure only if no Sync or event has.
// It may be repeated.
func (s *Stream) Close() error {
	if s.valid() && s.isCapturing() {
		return s.explain("close", errCapturing)
	}
	return s.explain("close", s.close())
}

func (s *Stream) close() (err error) {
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
	if s.needsHurrying() { // a Free can no longer do it
		defer s.retireEarly()()
	}
	s.awaiters.Add(1)
	last.await()
	s.awaiters.Add(-1)

	s.mu.Lock()
	if !s.reported {
		err, s.reported = s.failure, s.failure != nil
	}
	s.kind.rings.put(s.ring)
	s.retireGuard()
	s.mu.Unlock()
	if s.hasQueue {
		err = errors.Join(err, undo(s.kind.class.StreamDestroy, s.kind.device, s.queue))
	}
	err = errors.Join(err, s.kind.countStream(-1))
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	delete(s.kind.streams, s)
	return err
}

func (s *Stream) valid() bool { return s != nil && s.kind != nil }

// lockOpen is lockIfOpen for a call that the program makes on the stream.
func (s *Stream) lockOpen() error {
	err := s.lockIfOpen()
	if err == nil {
		s.calls.Add(1)
	}
	return err
}

// lockToRecord is lockEager for an event, which overtakes nothing and so is not counted as a call.
func (s *Stream) lockToRecord() error { return s.lockUnlessCapturing(s.lockIfOpen) }

// lockComplete is lockToRecord for the program, which would take the event to stand for a Group's messages too.
func (s *Stream) lockComplete() error {
	err := s.lockToRecord()
	if err == nil && s.withheld.Load() {
		s.order.Unlock()
		return errWithheld
	}
	return err
}

// lockIfOpen takes s.order, if the stream is open.
func (s *Stream) lockIfOpen() error {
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

// drain retires all that has been enqueued, unless Close is about to.
func (s *Stream) drain() {
	if e, err := s.recordIfOpen(); err == nil {
		e.await()
	}
}
