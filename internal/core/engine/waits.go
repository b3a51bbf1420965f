package engine

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// listAfter is how long a Waiter waits before it is listed. Shorter waits cost nothing.
	listAfter = 100 * time.Millisecond
	// listSoonAfter takes its place after Hasten.
	listSoonAfter = 10 * time.Millisecond
	// refreshEvery is how often a listed Waiter wakes, to be described again.
	refreshEvery = 500 * time.Millisecond
	// maxFrames is how much of a waiting goroutine's stack is kept.
	maxFrames = 48
)

// A Wait is a goroutine that has been waiting for a while. While there is one, the ranks that it may be waiting for are
// pinged, so that one which has stopped is found.
type Wait struct {
	Stack     []uintptr   // as runtime.Callers gives it
	Goroutine uint64      // its number in a dump
	Serial    uint64      // no other wait of this process has it
	Idle      bool        // see Waiter.Unlisted
	OnOthers  bool        // it is for other ranks' programs, and for no operation that is under way
	Reported  atomic.Bool // a stall report has shown it

	engine *Engine
	began  time.Duration
	onList bool // for the waiting goroutine only
	about  atomic.Pointer[About]

	certain bool          // it has a deadline, or needs none
	alarmed atomic.Bool   // it is parked until its Alarm
	poke    chan struct{} // a receive from it makes the goroutine look at its condition; nil if it has none
	failed  chan struct{} // closed by Fail, which publishes the two below
	failure error
	release <-chan struct{}
	failing sync.Once
}

var serials atomic.Uint64

// About is what a wait knows of itself. All of it is optional.
type About struct {
	Call string
	Late []int // the ranks in the job that it is for
	// A collective's team, by its key, and its number among that team's calls.
	Team, Number uint64
	// Cancel, if not nil, is given the error of Fail before any rank is released. It stops what those could still bring about.
	Cancel func(error)
}

// AwaitClosed returns nil once done is closed, or else an error as Pause does. It is listed if that takes a while. late is
// the ranks that it is for.
func (e *Engine) AwaitClosed(ctx context.Context, done <-chan struct{}, late ...int) error {
	select {
	case <-done:
		return nil
	default:
	}
	e.handOver()
	doorbell.BeginRest()
	defer doorbell.EndRest()
	s, _ := sleepers.Get().(*sleeper)
	defer s.leave()
	began := clock()
	s.alarm.Reset(listAfter)
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.alarm.C:
	}
	w := e.prepare(ctx, &Wait{began: began})
	w.Describe(About{Late: slices.Clone(late)})
	w.list()
	defer w.End()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-w.failed:
		return w.outcome(ctx)
	}
}

// AwaitFunc lists a call that waits for other ranks outside the engine. In a deadlock it ends the call's context, and
// returns that error.
func (e *Engine) AwaitFunc(ctx context.Context, wait func(context.Context) error) error {
	return e.AwaitListed(ctx, func(ctx context.Context, _ *Wait) error { return wait(ctx) })
}

// AwaitListed is AwaitFunc for a call that describes its wait.
func (e *Engine) AwaitListed(ctx context.Context, wait func(context.Context, *Wait) error) error {
	e.handOver()
	doorbell.BeginRest()
	defer doorbell.EndRest()
	w := e.prepare(ctx, &Wait{OnOthers: true, began: clock()})
	w.list()
	defer w.End()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcome := make(chan error, 1)
	go func() {
		defer cancel()
		select {
		case <-w.failed:
			outcome <- w.outcome(ctx)
		case <-ctx.Done():
			outcome <- nil
		}
	}()
	err := wait(ctx, w)
	if err != nil && ctx.Err() != nil {
		return cmp.Or(<-outcome, err)
	}
	return err
}

func (e *Engine) listAfter() time.Duration {
	if e.hasty.Load() {
		return listSoonAfter
	}
	return listAfter
}

// Hasten says whether waits are to be listed almost at once.
func (e *Engine) Hasten(hasty bool) { e.hasty.Store(hasty) }

// prepare fills in what the waiting goroutine alone knows.
func (e *Engine) prepare(ctx context.Context, w *Wait) *Wait {
	stack := make([]uintptr, maxFrames)
	_, timed := ctx.Deadline()
	w.Stack, w.Goroutine, w.Serial = stack[:runtime.Callers(2, stack)], raw.GoroutineID(), serials.Add(1)
	w.engine, w.certain, w.failed = e, w.certain || timed, make(chan struct{})
	return w
}

// list lets others see the wait, and may be repeated. A stall report shows it just once, as it is described by then.
func (w *Wait) list() {
	if w.onList {
		return
	}
	w.onList = true
	w.engine.mu.Lock()
	defer w.engine.mu.Unlock()
	w.engine.waits[w] = struct{}{}
}

// Ends reports whether the wait ends by itself, if nothing else ends it.
func (w *Wait) Ends() bool { return w.certain || w.alarmed.Load() }

// Paced reports whether a Waiter paces the wait. Its goroutine then wakes now and again, for nothing.
func (w *Wait) Paced() bool { return w.poke != nil }

// Recheck has a paced wait look at its condition, and reports whether it has done so and parked again by the deadline.
func (w *Wait) Recheck(deadline <-chan time.Time) bool {
	for range 2 {
		select {
		case w.poke <- struct{}{}:
		case <-deadline:
			return false
		}
	}
	return true
}

// Fail makes the wait return err once release is closed. Until then it heeds nothing but its context, though a call under
// AwaitListed may still succeed.
func (w *Wait) Fail(err error, release <-chan struct{}) {
	w.failing.Do(func() {
		w.failure, w.release = err, release
		close(w.failed)
		if cancel := w.About().Cancel; cancel != nil {
			cancel(err)
		}
	})
}

// outcome returns nil at once, unless Fail has been called.
func (w *Wait) outcome(ctx context.Context) error {
	select {
	case <-w.failed:
	default:
		return nil
	}
	select {
	case <-w.release:
	case <-w.engine.stop:
	case <-ctx.Done():
		return ctx.Err()
	}
	return w.failure
}

// End takes the wait off the list.
func (w *Wait) End() {
	w.engine.mu.Lock()
	defer w.engine.mu.Unlock()
	delete(w.engine.waits, w)
}

// Describe replaces what About returns. It keeps about.Late.
func (w *Wait) Describe(about About) { w.about.Store(&about) }

// About returns the latest description.
func (w *Wait) About() About {
	if about := w.about.Load(); about != nil {
		return *about
	}
	return About{}
}

// Waited returns how long the wait has lasted.
func (w *Wait) Waited() time.Duration { return clock() - w.began }

// Waits returns the listed waits, but for the idle ones.
func (e *Engine) Waits() []*Wait {
	return slices.DeleteFunc(e.AllWaits(), func(w *Wait) bool { return w.Idle })
}

// AllWaits returns the listed waits.
func (e *Engine) AllWaits() []*Wait {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.waits) == 0 {
		return nil
	}
	return slices.Collect(maps.Keys(e.waits))
}
