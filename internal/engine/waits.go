package engine

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// listAfter is how long a Waiter waits before it is listed. Shorter waits cost nothing.
	listAfter = 100 * time.Millisecond
	// refreshEvery is how often a listed Waiter wakes, to be described again.
	refreshEvery = 500 * time.Millisecond
	// maxFrames is how much of a waiting goroutine's stack is kept.
	maxFrames = 48
)

// A Wait is a goroutine that has been waiting for a while. While there is one, the ranks that it may be waiting for are
// pinged, so that one which has stopped is found.
type Wait struct {
	Stack    []uintptr   // as runtime.Callers gives it
	Reported atomic.Bool // a stall report has shown it

	engine *Engine
	began  time.Duration
	about  atomic.Pointer[About]
}

// About is what a wait knows of itself. All of it is optional.
type About struct {
	Call string
	Late []int // the ranks in the job that it is for
	// A collective's team, by its key, and its number among that team's calls.
	Team, Number uint64
}

// BeginWait lists a wait that no Waiter paces, until its End.
func (e *Engine) BeginWait() *Wait { return e.list(clock()) }

// AwaitClosed returns once done is closed or ctx has ended, and is listed if that takes a while. late is the ranks that
// it is for.
func (e *Engine) AwaitClosed(ctx context.Context, done <-chan struct{}, late ...int) {
	select {
	case <-done:
		return
	default:
	}
	began, timer := clock(), time.NewTimer(listAfter)
	defer timer.Stop()
	select {
	case <-done:
		return
	case <-ctx.Done():
		return
	case <-timer.C:
	}
	w := e.list(began)
	defer w.End()
	w.Describe(About{Late: slices.Clone(late)})
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (e *Engine) list(began time.Duration) *Wait {
	stack := make([]uintptr, maxFrames)
	w := &Wait{Stack: stack[:runtime.Callers(2, stack)], engine: e, began: began}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waits[w] = struct{}{}
	return w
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

// Waits returns the listed waits.
func (e *Engine) Waits() []*Wait {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.waits) == 0 {
		return nil
	}
	return slices.Collect(maps.Keys(e.waits))
}
