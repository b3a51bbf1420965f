package mk

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/numeric/simd"
)

type (
	plan  = private.Plan[rawBuf, Span]
	steps = private.Turn[rawBuf, Span]
)

// A mode is how a turn does its steps.
type mode uint8

const (
	ahead    mode = iota // it enqueues them all, with holds for the host's
	late                 // the goroutine enqueues the device's, and waits for the queue before each of the host's
	blocking             // the goroutine does them all, and leaves the queue alone
	captured             // as ahead, into a graph
)

// A turn is one piece of work's place in a stream, and what it has borrowed. It implements [private.Turn].
type turn struct {
	s      *Stream
	number uint64
	mode   mode
	err    error // the first refusal

	ring    rawBuf
	entries int  // that it has put in the queue
	waits   bool // it counts in Kind.waiting
	used    []*block
	undo    []func() error
}

// newTurn is called with s.order held.
func (s *Stream) newTurn(polls bool) *turn {
	s.polls.Store(polls)
	s.issued++
	s.lastTurn.Store(s.issued)
	return &turn{s: s, number: s.issued}
}

func (s *Stream) takeTurn(uses []rawBuf, admit func(private.Place) (plan, error)) error {
	capturing, err := s.lockAndAsk(s.lockOpen)
	if err != nil {
		return err
	}
	defer s.order.Unlock()
	t := s.newTurn(true)
	var p plan
	if t.use(uses); t.err == nil {
		p, t.err = admit(private.Place{Number: t.number, Capturing: capturing})
	}
	if p.Retire != nil {
		t.atRetirement(p.Retire)
	}
	if t.err == nil && capturing {
		t.mode = captured
		p.Run(t)
	}
	if t.err != nil || capturing {
		return cmp.Or(t.err, t.retire())
	}
	if p.AwaitsSignal {
		s.lastSignalWait.Store(t.number)
	}
	if p.Wait != nil && s.exposed.Load() {
		p.Wait()
		p.Wait = nil
	}
	if p.Wait == nil && s.direct() && t.runAhead(p, true) {
		return t.enqueued()
	}
	s.pushBarrier(func() { t.runLate(p) }, nil)
	s.catchUp()
	return nil
}

// runAhead puts all of a plan in the queue, if that can be done. waits says that other ranks may delay it.
func (t *turn) runAhead(p plan, waits bool) bool {
	s := t.s
	if !s.hasRoom(p.Entries, waits) || p.Shy && !s.exposed.Load() || p.Holding == private.Never {
		return false
	}
	if p.Holding != private.AllSteps && t.growRing(p.Ring) != nil || p.Holding != private.NoSteps && !t.canHold() {
		return false
	}
	if p.Holding != private.AllSteps && p.Guarded.bytes != 0 && !t.canGuard(p.Guarded) {
		return false
	}
	if s.idle = false; waits {
		t.countAsWaiting()
	}
	if p.Holding != private.AllSteps {
		p.Run(t)
		return true
	}
	t.Start(func() error { return (&turn{s: s, number: t.number}).runBlocking(p) })()
	return true
}

func (t *turn) countAsWaiting() {
	t.waits = true
	t.s.kind.waiting.Add(1)
}

// runLate is for the goroutine, behind a barrier.
func (t *turn) runLate(p plan) {
	s := t.s
	if p.Wait != nil {
		s.finishTurns(t.number)
		p.Wait()
	}
	if !s.hasQueue || t.growRing(p.Ring) != nil {
		s.finishQueue(t.number)
		s.fail(t.number, cmp.Or(t.runBlocking(p), t.retire()))
		return
	}
	s.makeRoom(t.number, p.Entries, true)
	if t.mode = late; p.Holding == private.NoSteps {
		t.countAsWaiting()
	}
	p.Run(t)
	t.enqueuedLate()
}

func (t *turn) runBlocking(p plan) error {
	if t.mode = blocking; p.Ring > 0 {
		stage := t.s.kind.staging.Get(p.Ring)
		defer stage.Release()
		t.ring = Of(stage.Bytes)
	}
	p.Run(t)
	return t.err
}

// enqueued ends a turn that has gone to the queue, in whole or in part. The caller holds s.order.
func (t *turn) enqueued() error {
	if t.err != nil {
		t.dropRing() // a host step may lack its hold
	}
	t.retireLater()
	t.s.boundUnretired()
	return t.err
}

// enqueuedLate is enqueued for the goroutine.
func (t *turn) enqueuedLate() {
	t.s.lastLate = t.number
	t.s.fail(t.number, t.err)
	if t.retireLater() >= retireEvery || t.s.idle {
		t.s.finishQueue(t.number)
	}
	t.s.markHalfway(t.number)
}

func (t *turn) retireLater() int {
	t.s.addBacklog(t.entries)
	return t.s.retireLater(t.number, func() error {
		t.s.addBacklog(-t.entries)
		return t.retire()
	})
}

func (s *Stream) addBacklog(entries int) {
	if s.kind.class.QueueDepth != 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.backlog += entries
	}
}

func (t *turn) atRetirement(undo func() error) { t.undo = append(t.undo, undo) }

func (t *turn) AtRetirement(fn func()) {
	if graphs, ok := t.s.kind.device.State.(private.Graphs); t.mode != captured || ok && graphs.AtGraphEnd(t.s.queue, fn) {
		t.atRetirement(func() error { fn(); return nil })
	}
}

func (t *turn) Pinned(bytes int) Span {
	var pinned rawBuf
	if t.err == nil {
		pinned, t.err = t.borrowPinned(bytes)
	}
	return pinned.spanFor(t.s.kind)
}

// borrowPinned returns memory that lasts until the turn retires.
func (t *turn) borrowPinned(bytes int) (rawBuf, error) {
	if bytes == 0 {
		return rawBuf{}, nil
	}
	k := t.s.kind
	get := k.getRing
	if t.mode == captured {
		get = k.getLastingRing
	}
	pinned, err := get(bytes)
	if err != nil {
		return rawBuf{}, err
	}
	t.AtRetirement(func() { k.rings.put(pinned) })
	return pinned.Slice(0, bytes), nil
}

func (t *turn) retire() (err error) {
	for _, undo := range slices.Backward(t.undo) {
		err = cmp.Or(err, undo())
	}
	for _, b := range t.used {
		b.endUse(t.s)
	}
	if t.waits {
		t.s.kind.waiting.Add(-1)
	}
	return err
}

func (t *turn) use(bufs []rawBuf) {
	t.used = make([]*block, 0, len(bufs))
	for _, b := range bufs {
		if t.err == nil {
			if t.err = b.block.beginUse(t.s); t.err == nil {
				t.used = append(t.used, b.block)
			}
		}
	}
}

func (t *turn) Ahead() bool    { return t.mode == ahead }
func (t *turn) Ring() rawBuf   { return t.ring }
func (t *turn) Err() error     { return t.err }
func (t *turn) Failure() error { return t.s.failureThrough(t.number, false) }

// onDevice enqueues a step or, on the goroutine, does it with blocking calls if the class cannot.
func (t *turn) onDevice(enqueue, block func() error) {
	if t.err != nil {
		return
	}
	s, err := t.s, errors.ErrUnsupported
	if t.mode != blocking {
		wasIdle := s.idle
		s.idle = false
		if err = enqueue(); t.mode == late && unsupported(err) {
			s.idle = wasIdle
			t.drain()
		}
		t.entries++
	}
	if unsupported(err) && block != nil && (t.mode == late || t.mode == blocking) {
		err = block()
	}
	t.err = err
}

// drain waits for the queue in a late turn.
func (t *turn) drain() {
	t.s.finishQueue(t.number)
	t.entries = 0
}

func (t *turn) Copy(dst, src rawBuf) {
	switch s := t.s; {
	case dst.bytes == 0 || t.err != nil:
	case t.mode == late && s.idle && !s.exposed.Load() && s.kind.class.QueueDepth == 0 &&
		(dst.base != nil || s.lastTurn.Load() == t.number):
		t.err = copyInUse(dst, src) // the queue would be waited for next, and this way needs no event
	default:
		t.onDevice(func() error { return t.s.copyOnDevice(dst, src) }, func() error { return copyInUse(dst, src) })
	}
}

func (t *turn) Deliver(dst, src rawBuf) {
	s := t.s
	switch {
	case dst.bytes == 0:
	case t.mode == ahead || t.mode == captured:
		t.Launch(func(_ any, guard Span, number uint64) error { return s.guardedCopy(dst, src, guard, number) })
	case t.mode == late && !s.idle && s.kind.class.QueueDepth != 0 && s.kind.waiting.Load() > 0: // a kernel may yet fail the stream
		t.launchOr(func(_ any, guard Span, number uint64) error { return s.guardedCopy(dst, src, guard, number) }, func() error {
			if t.Failure() != nil {
				return nil
			}
			return copyInUse(dst, src)
		})
	case t.Failure() == nil: // the host's steps before it have ended
		t.Copy(dst, src)
	}
}

func (s *Stream) guardedCopy(dst, src rawBuf, guard Span, number uint64) error {
	k := s.kind
	to, err := k.operand(dst)
	from, fromErr := k.operand(src)
	switch err = cmp.Or(err, fromErr); {
	case err != nil:
		return err
	case k.class.GuardedCopy == nil:
		return errors.ErrUnsupported
	}
	return k.class.GuardedCopy(GuardedCopyArgs{Device: k.device, Stream: s.queue, Dst: to, Src: from, Guard: guard, Number: number})
}

// canGuard tries a copy that is sure to be skipped the first time, as a plan that is partly in the queue cannot go another way.
func (t *turn) canGuard(dst rawBuf) bool {
	s := t.s
	if s.guards == untried {
		guard, err := s.guardSpan()
		if err != nil { // the goroutine needs no pinned memory
			return false
		}
		s.idle = false
		switch err = s.guardedCopy(dst, s.guard.Slice(0, 1), guard, math.MaxUint64); {
		case err == nil:
			s.guards = able
		case unsupported(err):
			s.guards = unable
		default:
			t.err = err
		}
	}
	return s.guards != unable
}

func (t *turn) Reduce(dst rawBuf, sources []rawBuf, number simd.Type, op simd.Op) {
	r := reduction{dst, sources, number, op}
	t.onDevice(func() error { return t.s.reduceOnDevice(r) }, r.onHost)
}

func (t *turn) Launch(hook func(queue any, failedAt Span, number uint64) error) {
	t.launchOr(hook, nil)
}

func (t *turn) launchOr(hook func(queue any, failedAt Span, number uint64) error, block func() error) {
	t.onDevice(func() error {
		guard, number, err := t.guard()
		if err != nil {
			return err
		}
		return hook(t.s.queue, guard, number)
	}, block)
}

// guard returns the word and the number by which a kernel of the turn learns that the stream has failed.
func (t *turn) guard() (failedAt Span, number uint64, err error) {
	if failedAt, err = t.s.guardSpan(); err != nil || t.mode != captured {
		return failedAt, t.number, err
	}
	t.lendGuardToGraph()
	return failedAt, math.MaxUint64 - 1, nil // it may run after any of the stream's work
}
