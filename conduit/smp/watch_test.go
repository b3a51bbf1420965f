package smp

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/conduit"
)

// counter counts messages, or refuses them.
type counter struct {
	inbox
	got      atomic.Int64
	refusing bool
}

func (c *counter) Deliver(int, conduit.Lane, []byte) bool {
	if !c.refusing {
		c.got.Add(1)
	}
	return !c.refusing
}

func TestPollForgetsSilentPeers(t *testing.T) {
	const ranks, ringSize = 40, 1 << 10
	ends := neighbours(t, ranks, ringSize)
	defer func() {
		for _, c := range ends {
			_ = c.Close()
		}
	}()
	var sink counter
	// The second round's messages span records, and so leave by the sender's other path.
	for round, length := range []int{0, ringSize / 2, 0} {
		sink.got.Store(0)
		for _, c := range ends {
			c.Send(0, conduit.Request, []uint64{1}, make([]byte, length))
			c.Send(0, conduit.Reply, []uint64{1}, make([]byte, length))
		}
		for ends[0].Poll(&sink) {
		}
		if got := sink.got.Load(); got != 2*ranks {
			t.Fatalf("round %d delivered %d of %d messages", round, got, 2*ranks)
		}
		for range 2 * sweepEvery {
			ends[1].Send(0, conduit.Request, []uint64{1}, nil)
			ends[0].Poll(&sink)
		}
		if watched := ends[0].watched; len(watched) != 1 || watched[0].peer != 1 {
			t.Fatalf("round %d: a poll looks at %d rings while one is in use", round, len(watched))
		}
	}
}

func TestSweepKeepsARefusedRequest(t *testing.T) {
	ends := pair(t, 0)
	defer func() { _, _ = ends[0].Close(), ends[1].Close() }()
	ends[0].Send(1, conduit.Request, []uint64{1}, nil)
	sink := counter{refusing: true}
	for range 3 {
		ends[1].Poll(&sink)
		ends[1].sweep()
	}
	sink.refusing = false
	if ends[1].Poll(&sink); sink.got.Load() != 1 {
		t.Error("the request was lost")
	}
}

// Each message is sent when the last has arrived, which is just when its ring is swept.
func TestSweepLosesNoRace(t *testing.T) {
	const messages = 5000
	ends := pair(t, 0)
	defer func() { _, _ = ends[0].Close(), ends[1].Close() }()
	var sink counter
	var sent atomic.Int64
	turn := make(chan struct{}, 1)
	defer close(turn)
	go func() {
		for range turn {
			ends[0].Send(1, conduit.Request, []uint64{1}, nil)
			sent.Add(1)
		}
	}()
	for i := range int64(messages) {
		turn <- struct{}{}
		for over := false; !over; {
			over = sent.Load() > i
			ends[1].sweep()
			ends[1].Poll(&sink)
		}
		if sink.got.Load() != i+1 {
			t.Fatalf("message %d was sent, and a later poll did not deliver it", i)
		}
	}
}

// BenchmarkIdlePoll polls after every neighbour has sent a request and a reply.
func BenchmarkIdlePoll(b *testing.B) {
	for _, ranks := range []int{8, 16, 160} {
		b.Run(fmt.Sprint("ranks=", ranks), func(b *testing.B) {
			ends := neighbours(b, ranks, 0)
			for _, c := range ends {
				b.Cleanup(func() { _ = c.Close() })
				c.Send(0, conduit.Request, []uint64{1}, nil)
				c.Send(0, conduit.Reply, []uint64{1}, nil)
			}
			var sink counter
			for b.Loop() {
				ends[0].Poll(&sink)
			}
		})
	}
}
