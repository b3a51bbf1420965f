package udp

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
)

// patience ends a test that has hung.
const patience = 30 * time.Second

var noise = func() []byte {
	b := make([]byte, 2*conduit.MaxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// node is a rank that answers each request with a reply, and checks the order and contents of both.
type node struct {
	*endpoint
	t        *testing.T
	length   func(lane conduit.Lane, index uint64) int // of a payload
	sent     [][2]uint64                               // by peer and lane
	got      [][2]uint64
	refusing bool
	slowness time.Duration // of each request
	failure  error
	head     [1]uint64
}

func (n *node) payload(lane conduit.Lane, index uint64) []byte {
	return noise[index*31%conduit.MaxPayload:][:n.length(lane, index)]
}

func (n *node) send(peer int, lane conduit.Lane) bool {
	n.head[0] = n.sent[peer][lane]
	ok := n.Send(peer, lane, n.head[:], n.payload(lane, n.head[0]))
	if ok {
		n.sent[peer][lane]++
	}
	return ok
}

// request sends until a peer has been sent so many requests, or the lane is full.
func (n *node) request(peer int, total uint64) {
	for n.sent[peer][conduit.Request] < total && n.send(peer, conduit.Request) {
	}
}

func (n *node) Deliver(peer int, lane conduit.Lane, message []byte) bool {
	if lane == conduit.Request && n.refusing {
		return false
	}
	index := n.got[peer][lane]
	if len(message) < 8 || le.Uint64(message) != index || !bytes.Equal(message[8:], n.payload(lane, index)) {
		n.t.Fatalf("message %d on lane %d from rank %d is wrong: %d bytes, %x", index, lane, peer, len(message), message[:min(len(message), 16)])
	}
	if n.got[peer][lane]++; lane == conduit.Request {
		time.Sleep(n.slowness)
	}
	if lane == conduit.Request && (!n.CanReply(peer) || !n.send(peer, conduit.Reply)) {
		n.t.Fatal("a request was delivered with no room to reply")
	}
	return true
}

func (n *node) Fail(peer int, cause error) {
	n.failure = cause
	n.Drop(peer)
}

func (n *node) TimedOut(peer int, cause error) { n.Fail(peer, cause) }
func (*node) Transferred(int, uint32)          {}
func (*node) Yield()                           {}

func (n *node) replies(peer int) uint64 { return n.got[peer][conduit.Reply] }

func fixedLength(length int) func(conduit.Lane, uint64) int {
	return func(conduit.Lane, uint64) int { return length }
}

func mixedLength(lane conduit.Lane, index uint64) int {
	lengths := [...]int{0, 1, 7, 8, 100, 1399, 1400, 1401, 9000, 3, conduit.MaxPayload}
	return lengths[(index+uint64(lane)*(index/3))%uint64(len(lengths))]
}

// job is ranks that one goroutine polls in turn.
type job []*node

func newJob(t *testing.T, size int, adjust func(*options)) job {
	j := make(job, size)
	for rank := range j {
		config := testConfig(rank, size)
		if adjust != nil {
			adjust(&config)
		}
		j[rank] = &node{endpoint: listen(t, config), t: t, length: mixedLength, sent: make([][2]uint64, size), got: make([][2]uint64, size)}
		j[rank].directory = func(rank int) card { return j[rank].own }
	}
	return j
}

func (j job) until(what string, done func() bool) {
	for start := time.Now(); !done(); {
		for _, n := range j {
			n.Poll(n)
		}
		if time.Since(start) > patience {
			for _, n := range j {
				n.t.Logf("rank %d: sent %v, got %v, %+v, failure %v", n.config.Rank, n.sent, n.got, n.Datagrams(), n.failure)
			}
			j[0].t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// allToAll has each rank send requests to each other one, until all have had so many replies.
func (j job) allToAll(total uint64) {
	j.until("the replies", func() bool {
		done := true
		for rank, n := range j {
			for peer := range j {
				if peer != rank {
					n.request(peer, total)
					done = done && n.replies(peer) == total
				}
			}
		}
		return done
	})
}

// settle waits until no rank has a timer.
func (j job) settle() {
	j.until("quiet", func() bool {
		for _, n := range j {
			if len(n.listed) > 0 {
				return false
			}
		}
		return true
	})
}

// relay stands between ranks 0 and 1, with an MTU of 1500. fate says how many copies of each datagram go on, and
// a datagram with more than one is also held back behind the next.
func (j job) relay(fate func(datagram []byte) (copies int)) {
	t := j[0].t
	socket, there := plainSocket(t)
	if err := socket.SetReadBuffer(1 << 20); err != nil {
		t.Fatal(err)
	}
	j[0].directory = func(int) card { return there }
	j[1].directory = func(int) card { return there }
	var running sync.WaitGroup
	running.Go(func() {
		buffer := make([]byte, 1<<16)
		var held [2][]byte
		for {
			n, from, err := socket.ReadFromUDPAddrPort(buffer)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			to := 0
			if from == j[0].own.first() {
				to = 1
			} else if from != j[1].own.first() {
				continue
			}
			forward := func(b []byte) { _, _ = socket.WriteToUDPAddrPort(b, j[to].own.first()) } // or it is lost
			switch copies := fate(buffer[:n]); {
			case copies > 1 && held[to] == nil:
				held[to] = bytes.Clone(buffer[:n])
			case copies > 0:
				forward(buffer[:n])
				for i := 0; i < 2 && held[to] != nil; i++ {
					forward(held[to])
				}
				held[to] = nil
			}
		}
	})
	t.Cleanup(func() {
		_ = socket.Close()
		running.Wait()
	})
}

// inBothModes runs a test with checksums and with seals.
func inBothModes(t *testing.T, test func(t *testing.T, mode func(*options))) {
	t.Run("plain", func(t *testing.T) { test(t, func(*options) {}) })
	t.Run("encrypted", func(t *testing.T) { test(t, func(c *options) { c.Encrypt = true }) })
}
