package engine

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

func inside(g *WaitQueue) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.sleepers) > 0
}

// A rank that is released from a deadlock first may bring about what another waits for. Both must report the deadlock.
func TestFailedWaitTakesNoLastLook(t *testing.T) {
	for name, wait := range map[string]func(context.Context, Event) error{
		"Wait": func(ctx context.Context, v Event) error { return v.Wait(ctx) },
		"WaitAny": func(ctx context.Context, v Event) error {
			_, err := WaitAny(ctx, 1, func(int) Event { return v })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := New(Config{Size: 1, Doorbell: new(doorbell.Doorbell), PeerTimeout: time.Minute})
			op, release, result := new(Op), make(chan struct{}), make(chan error)
			op.Add()
			go func() { result <- wait(t.Context(), e.Delegated(op)) }()
			for len(e.Waits()) == 0 || !inside(&op.waiters) {
				time.Sleep(time.Millisecond)
			}
			e.Waits()[0].Fail(errs.ErrDeadlock, release)
			for inside(&op.waiters) {
				time.Sleep(time.Millisecond)
			}
			op.Done(nil)
			close(release)
			if err := <-result; !errors.Is(err, errs.ErrDeadlock) {
				t.Errorf("the wait gave %v", err)
			}
		})
	}
}

func TestCancelledWaitTakesOneLastLook(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	e := New(Config{Size: 1, Doorbell: new(doorbell.Doorbell), PeerTimeout: time.Minute})
	w := Waiter{engine: e, ctx: ctx, waiters: new(WaitQueue), delegated: true}
	defer w.End()
	for i, want := range []error{nil, nil, nil, context.Canceled} { // parking takes two pauses
		if err := w.Pause(); !errors.Is(err, want) {
			t.Fatalf("pause %d gave %v, want %v", i, err, want)
		}
	}
}

// A stall report shows a wait only once, so it must not find one that has yet to be described.
func TestWaitIsListedOnlyWithItsDescription(t *testing.T) {
	e := New(Config{Size: 1, Doorbell: new(doorbell.Doorbell), PeerTimeout: time.Minute})
	w := Waiter{engine: e, ctx: t.Context(), waiters: new(WaitQueue), delegated: true}
	defer w.End()
	pause := func() {
		if err := w.Pause(); err != nil {
			t.Fatal(err)
		}
	}
	for w.Listed() == nil {
		pause()
	}
	if len(e.Waits()) != 0 {
		t.Error("the wait is listed before it could be described")
	}
	w.Listed().Describe(About{Call: "Barrier"})
	w.waiters.Open()
	pause()
	if waits := e.Waits(); len(waits) != 1 || waits[0].About().Call != "Barrier" {
		t.Errorf("got %d waits, want the Barrier", len(waits))
	}
}

func TestEachSleeperHasAProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct{ before, conduits, want int }{{1, 1, 2}, {1, 2, 3}, {4, 2, 6}} {
		runtime.GOMAXPROCS(c.before)
		undo := AddSpareProcessor(c.conduits)
		during := runtime.GOMAXPROCS(0)
		if undo(); during != c.want || runtime.GOMAXPROCS(0) != c.before {
			t.Errorf("%+v: GOMAXPROCS went to %d and back to %d", c, during, runtime.GOMAXPROCS(0))
		}
	}
}
