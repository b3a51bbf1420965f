package engine

import (
	"context"
	"sync"
	"sync/atomic"
)

// Op counts the unfinished parts of an operation and keeps their first error. One that succeeds is reused under a
// new generation, which is how old Events know that it succeeded. One that fails never is.
type Op struct {
	pending atomic.Int64  // parts; the decrement to zero publishes the work of all to whoever makes it
	state   atomic.Uint64 // twice the generation, plus one once failed; publishes the operation's effects
	err     atomic.Pointer[error]
	waiters WaitQueue
	then    func(error)
	seen    *atomic.Bool
	about   atomic.Pointer[func() About]
	helper  atomic.Pointer[Helper]
}

var ops = sync.Pool{New: func() any { return new(Op) }}

// NewOp returns an operation with one part, which Launch ends.
func (e *Engine) NewOp() *Op {
	op, _ := ops.Get().(*Op)
	op.pending.Store(1)
	return op
}

// Add counts one more part. The caller holds a part already.
func (op *Op) Add() { op.pending.Add(1) }

// Then sets a function to call as the operation completes, before any Event shows it. It may run under any of the
// engine's locks, so it neither waits nor sends.
func (op *Op) Then(f func(err error)) { op.then = f }

// Fail records an error, if it is the first. The caller holds a part.
func (op *Op) Fail(err error) {
	first := err // only this copy goes to the heap
	op.err.CompareAndSwap(nil, &first)
}

// NoteSeen has seen set once an Event has given the failure with which the caller is about to end the operation.
func (op *Op) NoteSeen(seen *atomic.Bool) { op.seen = seen }

// Describe says what a long wait for the operation is for. The caller holds a part.
func (op *Op) Describe(about func() About) { op.about.Store(&about) }

// Failing reports whether an error has been recorded. The caller holds a part.
func (op *Op) Failing() bool { return op.err.Load() != nil }

// Done ends one part.
func (op *Op) Done(err error) {
	if err != nil {
		op.Fail(err)
	}
	if op.pending.Add(-1) != 0 {
		return
	}
	if first := op.err.Load(); first != nil {
		err = *first
	}
	if then := op.then; then != nil {
		op.then = nil
		then(err)
	}
	if op.about.Load() != nil {
		op.about.Store(nil)
	}
	if op.helper.Load() != nil {
		op.helper.Store(nil)
	}
	if err != nil {
		op.state.Add(1)
		op.waiters.Open()
		return
	}
	op.state.Add(2)
	op.waiters.Open()
	ops.Put(op)
}

// Event is a view of one generation of an Op. The zero Event is complete.
type Event struct {
	engine    *Engine
	op        *Op
	state     uint64 // while pending
	delegated bool   // a goroutine completes the operation, so polling would not help
}

// Launch ends the part that NewOp made, and returns the operation's Event.
func (e *Engine) Launch(op *Op) Event {
	event := e.Watch(op)
	op.Done(nil)
	return event
}

// Watch returns the Event of an operation of which the caller holds a part. Waiting on it makes progress.
func (e *Engine) Watch(op *Op) Event { return Event{engine: e, op: op, state: op.state.Load()} }

// Delegated returns the Event of an operation whose one part a goroutine will end. Waiting on it parks at once, to
// leave the CPU to that goroutine.
func (e *Engine) Delegated(op *Op) Event {
	return Event{engine: e, op: op, state: op.state.Load(), delegated: true}
}

func (v Event) waiter(ctx context.Context) Waiter {
	return Waiter{engine: v.engine, ctx: ctx, waiters: &v.op.waiters, delegated: v.delegated}
}

// Failed returns a complete Event with the outcome err, which may be nil.
func Failed(err error) Event {
	if err == nil {
		return Event{}
	}
	op := new(Op)
	op.Fail(err)
	op.state.Store(1)
	return Event{op: op}
}

// Pending reports whether the operation is still under way. It does not count as a look at the outcome.
func (v Event) Pending() bool { return v.op != nil && v.op.state.Load() == v.state }

// outcome is for an Event that is not pending.
func (v Event) outcome() error {
	if v.op != nil && v.op.state.Load() == v.state+1 {
		if v.op.seen != nil {
			v.op.seen.Store(true)
		}
		return *v.op.err.Load()
	}
	return nil
}

// Test reports whether the operation is complete, and its error.
func (v Event) Test() (bool, error) {
	if v.Pending() && !v.delegated {
		v.engine.Poll()
	}
	v.detach()
	return v.Peek()
}

// Peek is Test without the poll, so it runs no handler.
func (v Event) Peek() (done bool, err error) {
	if v.Pending() {
		return false, nil
	}
	return true, v.outcome()
}

// Wait returns the operation's outcome, or the context's error.
func (v Event) Wait(ctx context.Context) error { return v.WaitFor(ctx, Everyone) }

// WaitFor is Wait for an event that one rank holds up, or that Everyone may.
func (v Event) WaitFor(ctx context.Context, rank int) error {
	if v.Pending() {
		if err := v.engine.OutsideHandler(); err != nil {
			return err
		}
		v.help(ctx)
		w := v.waiter(ctx)
		defer w.End()
		for v.Pending() {
			if err := w.Pause(); err != nil {
				return err
			}
			if w.Listed() != nil {
				v.describe(w.Listed(), rank)
			}
		}
	}
	return v.outcome()
}

func (v Event) describe(wait *Wait, rank int) {
	if about := v.op.about.Load(); about != nil {
		wait.Describe((*about)())
	} else if rank != Everyone {
		wait.Describe(About{Late: []int{rank}})
	}
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed once the operation is complete.
func (v Event) Done() <-chan struct{} {
	if !v.Pending() {
		return closedChannel
	}
	v.detach()
	c := v.op.waiters.channel()
	if !v.Pending() {
		return closedChannel
	}
	if !v.delegated {
		v.engine.handOver()
	}
	return c
}

// WaitAny returns the index and outcome of a complete one among n events, or -1 and the context's error.
func WaitAny(ctx context.Context, n int, event func(int) Event) (int, error) {
	first := event(0)
	if !first.Pending() {
		return 0, first.outcome()
	}
	if err := first.engine.OutsideHandler(); err != nil {
		return -1, err
	}
	w := first.waiter(ctx)
	defer w.End()
	for {
		for i := range n {
			v := event(i)
			if !v.Pending() {
				return i, v.outcome()
			}
			v.detach()
		}
		if err := w.Pause(); err != nil {
			return -1, err
		}
		if w.Listed() != nil {
			first.describe(w.Listed(), Everyone)
		}
		if w.Parking() {
			for i := 1; i < n; i++ {
				v := event(i)
				w.sleeper.enter(&v.op.waiters)
				if v.engine != nil && !v.delegated && (v.engine != first.engine || first.delegated) {
					v.engine.handOver()
				}
			}
		}
	}
}
