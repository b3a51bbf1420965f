package engine

import (
	"testing"
	"time"
)

// pausedOnce returns a wait for an operation that never ends, after its first pause.
func pausedOnce(t *testing.T, e *Engine) *Waiter {
	t.Helper()
	w := e.Watch(e.NewOp()).waiter(t.Context())
	if err := w.Pause(); err != nil {
		t.Fatal(err)
	}
	return &w
}

func TestCrowdParksWithoutPolling(t *testing.T) {
	defer AddSpareProcessor(1)()
	c := newEchoConduit()
	e := newAlone(c)
	for range 2 { // the second crowd finds nothing left of the first
		c.polls.Store(0)
		var waits []*Waiter
		parked := 0
		for range 100 {
			w := pausedOnce(t, e)
			if waits = append(waits, w); w.Parking() {
				parked++
			}
		}
		if polls := int(c.polls.Load()); polls < 1 || polls > maxSpinners || parked != 100-polls {
			t.Errorf("of 100 waits, %d have polled and %d are parking", polls, parked)
		}
		s := &server{bit: 1}
		if e.Poll(); e.leased(s) {
			t.Error("a poll keeps the background goroutine from serving the followers")
		}
		for _, w := range waits {
			w.End()
		}
		if e.Poll(); !e.leased(s) {
			t.Error("a poll takes no lease, though the followers have gone")
		}
	}
}

func TestLongWaitsLeaveTheCrowdAndAreListed(t *testing.T) {
	defer AddSpareProcessor(1)()
	e := newAlone(newEchoConduit())
	const n = 2 * maxSpinners
	op, ended := e.NewOp(), make(chan struct{})
	for range n {
		event := e.Watch(op)
		w := event.waiter(t.Context())
		_ = w.Pause()
		go func() {
			for event.Pending() && w.Pause() == nil {
			}
			w.End()
			ended <- struct{}{}
		}()
	}
	for deadline := time.Now().Add(20 * time.Second); len(e.Waits()) < n; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d of %d waits are listed", len(e.Waits()), n)
		}
	}
	w := pausedOnce(t, e)
	if w.Parking() {
		t.Error("a wait follows others that have long been parked")
	}
	w.End()
	op.Done(nil)
	for range n {
		<-ended
	}
}

func TestNoneFollowsAfterALongTurn(t *testing.T) {
	defer AddSpareProcessor(1)()
	e := newAlone(newEchoConduit())
	e.yieldToFollowers(func() { time.Sleep(16 * longTurn) })
	for range 2 * maxSpinners {
		w := pausedOnce(t, e)
		if t.Cleanup(w.End); w.Parking() && clock() < time.Duration(e.soloUntil.Load()) || e.soloUntil.Load() == 0 {
			t.Fatal("waits follow, though the background goroutine has had to wait for time slices")
		}
	}
}
