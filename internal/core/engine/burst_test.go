package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// tricklingConduit has work at intervals well above linger, until a run of it has been served without a sleep.
type tricklingConduit struct {
	silentConduit
	due     time.Duration
	run     int
	served  chan struct{} // closed after the run
	asleep  chan struct{} // closed at the first sleep after that
	stopped atomic.Bool
}

const trickleRun = 20

func (c *tricklingConduit) Poll(conduit.Sink) bool {
	if c.run == trickleRun || clock() < c.due {
		return false
	}
	c.due = clock() + 4*linger
	if c.run++; c.run == trickleRun {
		close(c.served)
	}
	return true
}

func (c *tricklingConduit) Sleep() {
	if c.run < trickleRun {
		for c.run = 0; clock() < c.due; {
		}
		return
	}
	if !c.stopped.Swap(true) {
		close(c.asleep)
	}
	time.Sleep(time.Millisecond)
}

func (*tricklingConduit) Arm()    {}
func (*tricklingConduit) Disarm() {}
func (*tricklingConduit) Wake()   {}

func TestParkedWaitServesWithoutSleeping(t *testing.T) {
	defer AddSpareProcessor(1)()
	c := &tricklingConduit{served: make(chan struct{}), asleep: make(chan struct{})}
	e := New(Config{
		Size: 1, Conduits: []conduit.Conduit{c}, Route: func(int) conduit.Conduit { return c }, Doorbell: new(doorbell.Doorbell),
		PeerTimeout: time.Minute,
		Crowding:    Crowding{RanksPerCPU: 100}, // so that a loaded machine's yields do not count as slow
	})
	e.Start()
	defer func() { _ = e.Stop() }()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	op := e.NewOp()
	parked, ended := e.Delegated(op), make(chan error)
	go func() { ended <- parked.Wait(ctx) }()
	select {
	case <-c.served:
	case <-ctx.Done():
		t.Error("the rank sleeps between requests, so each pays for waking it")
	}
	select {
	case <-c.asleep:
	case <-ctx.Done():
		t.Error("the rank does not sleep once the requests have stopped")
	}
	op.Done(nil)
	<-ended
}
