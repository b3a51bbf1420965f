package mk

import (
	"slices"
	"sync"

	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/staging"
)

// An ability is whether a class does something optional, once that has been tried.
type ability uint8

const (
	untried ability = iota
	able
	unable
)

// canHold tries a hold the first time, as a plan that is partly in the queue cannot go another way.
func (t *turn) canHold() bool {
	s, c, d := t.s, t.s.kind.class, t.s.kind.device
	if s.holds == untried && c.Hold != nil {
		switch hold, err := c.Hold(d, s.queue); {
		case err == nil:
			s.holds, s.idle = able, false
			s.fail(t.number, c.Release(d, hold))
			s.retireLater(t.number, func() error { return undo(c.HoldDestroy, d, hold) })
		case unsupported(err):
			s.holds = unable
		default:
			t.err = err
		}
	}
	return s.holds == able || t.err != nil
}

// A hostStep is one that has been started ahead of its stream.
type hostStep struct {
	*turn
	ended chan struct{}

	mu   sync.Mutex
	over bool // its function has returned, or has let the stream go on
	held bool
	hold any
}

func nothing() {}

func (t *turn) Start(fn func() error) (await func()) {
	s := t.s
	if t.mode != ahead {
		if t.mode == late {
			t.drain()
		}
		s.fail(t.number, t.err) // as nobody else is told of it in time
		s.fail(t.number, fn())
		return nothing
	}
	return t.StartHeld(func(func()) error { return fn() })
}

func (t *turn) StartHeld(fn func(open func()) error) (await func()) {
	s := t.s
	if t.err != nil {
		return nothing
	}
	reached := t.notify()
	if t.err != nil {
		return nothing
	}
	step := &hostStep{turn: t, ended: make(chan struct{})}
	t.atRetirement(step.retire)
	s.tasks.Push(func() {
		defer close(step.ended)
		if err := reached(); err != nil {
			s.fail(t.number, err)
		} else {
			s.arrive(t.number)
		}
		s.fail(t.number, fn(step.release))
		step.release()
	})
	return step.await
}

func (t *turn) Finish(fn func() error) {
	s := t.s
	// Where the driver can block, a later hold may wait for this step, and the wait for the queue could get behind that.
	if t.mode != late || s.idle || t.err != nil || s.kind.class.QueueDepth != 0 {
		t.Start(fn)
		return
	}
	// The next work is likely to wait for the queue at once, and one wait then serves both.
	s.afterQueue = append(s.afterQueue, func() { s.fail(t.number, fn()) })
}

// finishTurns does the last steps that late turns have left. The goroutine calls it before it waits.
func (s *Stream) finishTurns(number uint64) {
	if len(s.afterQueue) > 0 {
		s.finishQueue(number)
	}
}

// notify returns what waits for the queue to get this far. That must be called.
func (t *turn) notify() func() error {
	k := t.s.kind
	t.entries++
	if k.class.Notify != nil {
		mark, err := k.class.Notify(k.device, t.s.queue)
		if !unsupported(err) {
			t.err = err
			return func() error { return k.class.NotifyWait(k.device, mark) }
		}
	}
	mark, err := k.class.EventRecord(k.device, t.s.queue)
	t.err = err
	return func() error { return k.finishMark(mark) }
}

// await holds the stream until the step is over.
func (h *hostStep) await() {
	k := h.s.kind
	if h.err != nil {
		return
	}
	hold, err := k.class.Hold(k.device, h.s.queue) // not under the lock, as it may wait for earlier steps' releases
	if h.err = err; err != nil {
		return
	}
	h.entries++
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hold, h.held = hold, true; h.over {
		h.s.fail(h.number, k.class.Release(k.device, hold))
	}
}

func (h *hostStep) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held && !h.over {
		h.s.fail(h.number, h.s.kind.class.Release(h.s.kind.device, h.hold))
	}
	h.over = true
}

func (h *hostStep) retire() error {
	if <-h.ended; !h.held {
		return nil
	}
	return undo(h.s.kind.class.HoldDestroy, h.s.kind.device, h.hold)
}

// planHolds returns how the host does work that the class cannot, while later work goes on to the queue. The stream
// moves what it reaches through its ring, and the host moves the rest.
func (s *Stream) planHolds(w work) (p plan, holds bool) {
	k := s.kind
	near := func(b rawBuf) bool { return b.base == nil && b.Kind() == k }
	cousin := func(b rawBuf) bool { return b.base == nil && b.Kind() != k && b.Kind().class == k.class }
	if k.class.QueueDepth != 0 && (slices.ContainsFunc(w.uses, cousin) || w.needsDriver != nil && w.needsDriver()) {
		return plan{}, false
	}
	if !slices.ContainsFunc(w.uses, near) || !k.class.copiesAhead() {
		if len(w.uses) > 1 && w.uses[0].bytes > staging.StageBytes && w.uses[0].base == nil && w.uses[1].base == nil {
			w.uses[1].Kind().prepareStaging() // not later, under the hold: a driver may make the allocation wait for it
		}
		return plan{Holding: private.EachStep, Entries: 2, Run: func(t steps) { t.Start(w.host)() }}, true
	}
	dst, sources := w.uses[0], w.uses[1:]
	ring := staging.NewRing(dst.bytes, len(sources))
	if gap, _ := distance(dst, sources[0]); gap > 0 && overlap(dst, sources[0]) {
		ring.Backward = true
	}
	fold := func([]byte) {}
	if w.fold != nil {
		fold = w.fold()
	}
	return plan{Holding: private.EachStep, Entries: ring.Pieces() * (len(w.uses) + 2), Ring: ring.Bytes(), Run: func(t steps) {
		room := func(p staging.Piece, i int) rawBuf { return t.Ring().Slice(p.Slot+i*p.Bytes, p.Slot+(i+1)*p.Bytes) }
		of := func(b rawBuf, p staging.Piece) rawBuf { return b.Slice(p.At, p.At+p.Bytes) }
		ring.Run(func(p staging.Piece) func() {
			for i, source := range sources {
				if near(source) {
					t.Copy(room(p, i), of(source, p))
				}
			}
			return t.Start(func() error {
				for i, source := range sources {
					if near(source) {
						continue
					}
					if err := copyInUse(room(p, i), of(source, p)); err != nil {
						return err
					}
				}
				if fold(t.Ring().Local()[p.Slot:][:len(sources)*p.Bytes]); near(dst) {
					return nil
				}
				return copyInUse(of(dst, p), room(p, 0))
			})
		}, func(p staging.Piece) {
			if near(dst) {
				t.Copy(of(dst, p), room(p, 0))
			}
		})
	}}, true
}
