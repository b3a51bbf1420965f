package udp

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/sys/race"
)

func TestBothLanesArriveInOrder(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		for name, adjust := range map[string]func(*options){
			"offload":       func(*options) {},
			"no offload":    func(c *options) { c.NoOffload = true },
			"mixed offload": func(c *options) { c.NoOffload = c.Rank == 0 },
			"least buffer":  func(c *options) { c.SocketBuffer = 32 << 10 },
			"two CPUs":      func(c *options) { c.CPUs = 2 },
			"secondary":     func(c *options) { c.Secondary = true },
		} {
			t.Run(name, func(t *testing.T) {
				j := newJob(t, 4, func(c *options) { mode(c); adjust(c) })
				j.allToAll(70)
				j.settle()
				for rank, n := range j {
					if s := n.Datagrams(); s.Sent == 0 || s.Received == 0 || s.Foreign+s.Corrupt+s.Replayed != 0 {
						t.Errorf("rank %d: %+v", rank, s)
					}
					if n.sockets.gso.Load() == n.config.NoOffload {
						t.Errorf("rank %d: GSO is %v", rank, n.sockets.gso.Load())
					}
					if p := n.peer((rank + 1) % len(j)); p.conn.Held() != 0 || p.deferred != nil || p.partial.Limit() != 0 || p.blocked != nil || p.kept != (keptBatches{}) {
						t.Errorf("rank %d holds buffers for an idle peer", rank)
					}
				}
			})
		}
	})
}

func TestLossDuplicationAndReordering(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		j, random := newJob(t, 2, mode), rand.New(rand.NewPCG(1, 1))
		j.relay(func([]byte) int { return []int{0, 2, 1, 1, 1, 1, 1, 1, 1, 1}[random.IntN(10)] })
		j.allToAll(50)
		for rank, n := range j {
			if s := n.Datagrams(); s.Retransmitted == 0 || s.Replayed == 0 || s.Corrupt != 0 {
				t.Errorf("rank %d: %+v", rank, s)
			}
		}
	})
}

func TestPathThatShrinksInSilence(t *testing.T) {
	j := newJob(t, 2, nil)
	var longest atomic.Int64
	j.relay(func(datagram []byte) int {
		if len(datagram) > int(longest.Load()) {
			return 0
		}
		return 1
	})
	for i, mtu := range []int{1400, 576} {
		longest.Store(int64(mtu - 28))
		j.allToAll(uint64(20 * (i + 1)))
		j.settle()
		if size := j[0].peer(1).path.size; size != (mtu-28)&^7 {
			t.Errorf("datagrams of %d bytes for an MTU of %d", size, mtu)
		}
	}
}

func TestRepliesPassRequestsThatAreDeferred(t *testing.T) {
	j := newJob(t, 2, nil)
	a, b := j[0], j[1]
	a.length, b.length, b.refusing = fixedLength(1000), fixedLength(1000), true
	const many = 1 << 20
	j.until("choking", func() bool { a.request(1, many); return a.peer(1).conn.PeerChoked() })
	sent := a.sent[1][conduit.Request]
	j.until("replies from the choked rank", func() bool { a.request(1, many); b.request(0, 3000); return b.replies(0) == 3000 })
	if now := a.sent[1][conduit.Request]; now != sent || a.replies(1) != 0 || 8*len(b.peer(0).deferred) > maxDeferredBytes {
		t.Errorf("while choked, requests went from %d to %d, with %d replies and %d words deferred", sent, now, a.replies(1), len(b.peer(0).deferred))
	}
	b.refusing = false
	j.until("the rest", func() bool { a.request(1, sent+100); return a.replies(1) == sent+100 })
	if b.peer(0).deferred != nil || len(b.parked) != 0 {
		t.Error("requests are still deferred")
	}
}

// Rank 1's requests share a datagram, since they wait for its first hello to be answered.
func TestABusyRankAnswersNewPeersAndServesAllInTurn(t *testing.T) {
	const many = 100
	j := newJob(t, 3, nil)
	for _, n := range j {
		n.length = fixedLength(0)
	}
	busy := j[0]
	busy.slowness = maxSlice
	j[1].request(0, many)
	j.until("the first request", func() bool { return busy.got[1][conduit.Request] > 0 })
	j[2].request(0, many)
	paced := append(job{busy}, slices.Repeat(j[1:], lookEvery)...) // the others poll often, as they would on their own cores
	paced.until("the newcomer's turns", func() bool { return j[2].replies(0) >= 2 })
	if served := busy.got[1][conduit.Request]; served > many/4 || j[1].peer(0).conn.InFlight() != 0 {
		t.Errorf("the newcomer waited for %d requests, and %d datagrams are not acknowledged", served, j[1].peer(0).conn.InFlight())
	}
	busy.slowness = 0
	j.until("the rest", func() bool { return j[1].replies(0) == many && j[2].replies(0) == many })
}

func TestFloodsWithLongRepliesBothWays(t *testing.T) {
	j := newJob(t, 2, nil)
	for _, n := range j {
		n.length = func(lane conduit.Lane, _ uint64) int { return []int{500, conduit.MaxPayload}[lane] }
	}
	parked := false
	j.until("the replies", func() bool {
		for rank, n := range j {
			n.request(1-rank, 1000)
			parked = parked || len(n.parked) > 0
			if unsent := n.peer(1 - rank).conn.Unsent(); unsent > replyBacklog+8+conduit.MaxMessage {
				t.Fatalf("%d bytes wait to be sent", unsent)
			}
		}
		return j[0].replies(1) == 1000 && j[1].replies(0) == 1000
	})
	if !parked {
		t.Error("no request had to wait for room to reply")
	}
}

func TestPeerThatNeverAnswers(t *testing.T) {
	const timeout = 300 * time.Millisecond
	j := newJob(t, 2, func(c *options) { c.Timeout = timeout })[:1]
	_, silent := plainSocket(t)
	j[0].directory = func(int) card { return silent }
	start := time.Now()
	j[0].request(1, 1)
	j.until("the failure", func() bool { return j[0].failure != nil })
	if waited := time.Since(start); waited < timeout/2 {
		t.Errorf("gave up after %v", waited)
	}
	for _, want := range []string{"blocked", silent.first().String(), "GEX_UDP_PORTS"} {
		if !strings.Contains(j[0].failure.Error(), want) {
			t.Errorf("got %q, want %q in it", j[0].failure, want)
		}
	}
}

func TestPeerThatFallsSilent(t *testing.T) {
	const timeout = 300 * time.Millisecond
	j := newJob(t, 2, nil)
	j.allToAll(5)
	j.settle()
	a, start := j[0], time.Now()
	a.config.Timeout = timeout
	a.request(1, 6)
	j[:1].until("the failure", func() bool { return a.failure != nil })
	address := j[1].own.first().String()
	if text := a.failure.Error(); time.Since(start) < timeout || !strings.Contains(text, address) || !strings.Contains(text, "GEX_PEER_TIMEOUT") {
		t.Errorf("after %v: %s", time.Since(start), text)
	}

	// It has been dropped, so its late answer is ignored and nothing waits for it.
	before := a.Datagrams()
	j.until("the late reply", func() bool { return j[1].sent[0][conduit.Reply] == 6 && a.Datagrams().Received > before.Received })
	a.request(1, 500)
	j[:1].settle()
	if a.replies(1) != 5 || a.sent[1][conduit.Request] != 500 || a.peer(1).conn.Held() != 0 || a.Datagrams().Sent != before.Sent {
		t.Errorf("after the failure: %d replies, sent %v, %+v", a.replies(1), a.sent, a.Datagrams())
	}
}

func TestSleepEnds(t *testing.T) {
	j := newJob(t, 2, nil)
	j.allToAll(1)
	a, b := j[0], j[1]
	for name, cause := range map[string]func(){
		"Wake":                a.Wake,
		"a datagram":          func() { b.request(0, 2) },
		"the timer of a Send": func() { a.request(1, 2) },
	} {
		j.settle()
		a.Arm()
		for a.Poll(a) {
		}
		a.sockets.wait(0, false) // takes any earlier ring
		woke := make(chan struct{})
		go func() { a.Sleep(); close(woke) }()
		for a.sleepUntil.Load() != int64(reliable.Never) {
			select {
			case <-woke: // a signal ended it
				woke = make(chan struct{})
				go func() { a.Sleep(); close(woke) }()
			case <-time.After(time.Millisecond):
			}
		}
		cause()
		select {
		case <-woke:
		case <-time.After(patience):
			t.Fatalf("%s did not end Sleep", name)
		}
		a.Disarm()
	}
}

func TestRoundTripsAllocateNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		for _, length := range []int{8, piece} {
			t.Run(fmt.Sprint(length), func(t *testing.T) {
				j := newJob(t, 2, mode)
				a := j[0]
				a.length, j[1].length = fixedLength(length), fixedLength(length)
				answered := func() bool { return a.replies(1) == a.sent[1][conduit.Request] }
				trip := func() {
					a.send(1, conduit.Request)
					j.until("the reply", answered)
				}
				for range 50 {
					trip()
				}
				// The race detector makes pools drop what they are given.
				if allocations := testing.AllocsPerRun(200, trip); allocations != 0 && !race.Enabled {
					t.Errorf("%v allocations a round trip", allocations)
				}
			})
		}
	})
}

// A peer that may only be stopped gets the whole timeout. One that is known to be running gets less.
func TestFirstContactWaitsLessOnlyForAnExpectedPeer(t *testing.T) {
	j := newJob(t, 3, nil)
	j[0].expect(1)
	if got := j[0].contactTimeout(j[0].peer(1)); got != 10*time.Second {
		t.Errorf("an expected peer gets %v of a minute, want 10s", got)
	}
	if got := j[0].contactTimeout(j[0].peer(2)); got < 45*time.Second || got >= time.Minute {
		t.Errorf("another gets %v, want just under a minute", got)
	}
}

// Ranks so overloaded that a round trip takes seconds must not set off each other's searches for ever.
func TestSlowRanksStopGreeting(t *testing.T) {
	j := newJob(t, 2, nil)
	j[0].expect(1)
	for range 4 { // a hello, its welcome with the other's hello, and that one's welcome
		j[0].Poll(j[0])
		time.Sleep(leastRest * 6 / 10)
		j[1].Poll(j[1])
		time.Sleep(leastRest * 6 / 10)
	}
	for rank, n := range j {
		if path := &n.peer(1 - rank).path; !path.answered || clock()-path.began < 3*leastRest {
			t.Errorf("rank %d began a search %v ago; answered: %v", rank, clock()-path.began, path.answered)
		}
	}
}
