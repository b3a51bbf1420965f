package rma

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/gogex/gogex/internal/core/engine"
)

// An account is what a batch has yet to send, or to tell its user. It outlives the batch, so that Close can report it.
// Only the batch changes unflushed and events, so it reads them without the lock.
type account struct {
	madeAt uintptr

	mu        sync.Mutex
	listed    bool // among the table's
	unflushed bool
	abandoned bool // it was unflushed when the program dealt with a lost member
	events    []engine.Event
}

// update reports whether the account has to be listed.
func (a *account) update(unflushed bool, event engine.Event) (unlisted bool) {
	a.mu.Lock()
	if event != (engine.Event{}) {
		a.events = addEvent(a.events, event)
	}
	unlisted, a.listed, a.unflushed = !a.listed, true, unflushed
	a.abandoned = false
	a.mu.Unlock()
	return unlisted
}

// addEvent appends to a list, from which it now and then drops what is settled.
func addEvent(events []engine.Event, event engine.Event) []engine.Event {
	if len(events) == cap(events) { // leaves room for as many again, so the cost is amortised
		events = withoutSettled(events)
		events = slices.Grow(events, len(events))
	}
	return append(events, event)
}

// withoutSettled drops the events that are complete, but for the first that has failed.
func withoutSettled(events []engine.Event) []engine.Event {
	failed := false
	return slices.DeleteFunc(events, func(event engine.Event) bool {
		done, err := event.Peek()
		if err != nil && !failed {
			failed = true
			return false
		}
		return done
	})
}

func (a *account) clear() {
	a.mu.Lock()
	clear(a.events)
	a.events = a.events[:0]
	a.mu.Unlock()
}

// unlist reports whether the account holds nothing that Close could have to report, and if so marks it as unlisted.
func (a *account) unlist() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.listed = a.unflushed && !a.abandoned || slices.ContainsFunc(a.events, func(event engine.Event) bool {
		done, err := event.Peek()
		return !done || engine.IsNews(err)
	})
	return !a.listed
}

// loss describes what a program that ends now has lost, if anything.
func (a *account) loss() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, event := range a.events {
		if _, err := event.Peek(); engine.IsNews(err) {
			return fmt.Errorf("%s failed, and was never waited for: %w", a.name(), err)
		}
	}
	if a.unflushed && !a.abandoned {
		return fmt.Errorf("%s was never flushed, so its last operations may not have taken place: call its Wait", a.name())
	}
	return nil
}

func (a *account) name() string {
	frame, _ := runtime.CallersFrames([]uintptr{a.madeAt}).Next()
	return fmt.Sprintf("the batch made at %s:%d", frame.File, frame.Line)
}

// accounts lists all that are not empty, and some that have become so.
type accounts struct {
	mu     sync.Mutex
	listed []*account
	limit  int // the length at which to drop the empty ones
}

func (all *accounts) add(a *account) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.listed) >= all.limit {
		all.listed = slices.DeleteFunc(all.listed, (*account).unlist)
		all.limit = 2*len(all.listed) + 32
	}
	all.listed = append(all.listed, a)
}

// AbandonBatches has Close overlook the batches that are unflushed now. A program that recovers from a lost member has
// left the step that made them, and knows that its work is lost.
func (st *SegmentTable) AbandonBatches() {
	st.accounts.mu.Lock()
	defer st.accounts.mu.Unlock()
	for _, a := range st.accounts.listed {
		a.mu.Lock()
		a.abandoned = a.unflushed
		a.mu.Unlock()
	}
}

// audit reports the first batch that has lost something, and how many others have.
func (all *accounts) audit() error {
	all.mu.Lock()
	defer all.mu.Unlock()
	var losses []error
	for _, a := range all.listed {
		if err := a.loss(); err != nil {
			losses = append(losses, err)
		}
	}
	switch len(losses) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("gex: %w", losses[0])
	}
	return fmt.Errorf("gex: %w (%d batches in all were left unfinished)", losses[0], len(losses))
}
