package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// echoConduit gives each request back as a reply.
type echoConduit struct {
	silentConduit
	heads chan uint64
	bell  chan struct{}
	polls atomic.Int64
}

func newEchoConduit() *echoConduit {
	return &echoConduit{heads: make(chan uint64, 1), bell: make(chan struct{}, 1)}
}

func (c *echoConduit) Send(_ int, _ conduit.Lane, head []uint64, _ []byte) bool {
	c.heads <- head[0]
	c.Wake()
	return true
}

func (c *echoConduit) Poll(sink conduit.Sink) bool {
	c.polls.Add(1)
	select {
	case head := <-c.heads:
		return sink.Deliver(0, conduit.Reply, raw.Bytes([]uint64{head}))
	default:
		return false
	}
}

func (c *echoConduit) Sleep() { <-c.bell }
func (c *echoConduit) Wake()  { doorbell.Notify(c.bell) }
func (*echoConduit) Arm()     {}
func (*echoConduit) Disarm()  {}

// newAlone returns the engine of a job's one rank, which sends by the first conduit.
func newAlone(conduits ...conduit.Conduit) *Engine {
	return New(Config{
		Size: 1, Conduits: conduits, Route: func(int) conduit.Conduit { return conduits[0] }, Doorbell: new(doorbell.Doorbell),
		PeerTimeout: time.Minute, Crowding: Crowding{RanksPerCPU: 1},
	})
}

// startEcho returns a function that sends a request, and a channel on which the reply's handler sends.
func startEcho(t *testing.T, conduits ...conduit.Conduit) (e *Engine, request func(), replied chan struct{}) {
	t.Helper()
	t.Cleanup(AddSpareProcessor(len(conduits)))
	e, replied = newAlone(conduits...), make(chan struct{}, 1)
	id, err := e.AddHandler(group.First(1), func(*wire.Message) { replied <- struct{}{} })
	if err != nil {
		t.Fatal(err)
	}
	e.Start()
	t.Cleanup(func() { _ = e.Stop() })
	return e, func() {
		if err := e.Send(0, id, nil, nil); err != nil {
			t.Fatal(err)
		}
	}, replied
}

func TestLeaseIsGivenBackOnlyWhileThatPays(t *testing.T) {
	for _, conduits := range [][]conduit.Conduit{{newEchoConduit()}, {newEchoConduit(), newEchoConduit()}} {
		e, request, replied := startEcho(t, conduits...)
		const rounds = 2 * fullCredit // so it must be earned again
		kept := 0
		for i := 0; i < rounds && kept < rounds/8; i++ {
			e.Poll()
			if request(); e.polled.Load() != 0 {
				kept++
			}
			<-replied
		}
		if kept == rounds/8 {
			t.Errorf("with %d conduits, a program that waits on a channel kept its lease %d times", len(conduits), kept)
		}
		kept = 0
		for i := 0; i < 100*fullCredit && kept < rounds; i++ {
			if request(); e.polled.Load() != 0 {
				kept++
			}
			for e.Poll(); len(replied) == 0; {
				e.Poll()
			}
			<-replied
		}
		if kept < rounds {
			t.Errorf("with %d conduits, a program that polls kept its lease only %d times", len(conduits), kept)
		}
	}
}

func TestWaitGivesTheLeaseBack(t *testing.T) {
	e := newAlone(newEchoConduit())
	for _, credit := range []int32{0, fullCredit} {
		e.credit.Store(credit)
		w := e.MemoryWaiter(context.Background(), doorbell.Collective)
		_ = w.Pause()
		if w.End(); (e.polled.Load() == 0) != (credit > 0) {
			t.Errorf("with a credit of %d, the lease is %#x after a wait", credit, e.polled.Load())
		}
	}
}

// The caller may be about to receive from a channel that has no buffer.
func TestSendDoesNotRunItsOwnReply(t *testing.T) {
	c := newEchoConduit()
	e, ran := newAlone(c), false
	id, _ := e.AddHandler(group.First(1), func(*wire.Message) { ran = true })
	for i := range 2 * pollEvery {
		if err := e.Send(0, id, nil, nil); err != nil || ran {
			t.Fatalf("send %d gave %v, and ran is %v", i, err, ran)
		}
		<-c.heads
	}
	if c.polls.Load() != 2 {
		t.Errorf("%d sends polled %d times, want 2", 2*pollEvery, c.polls.Load())
	}
}
