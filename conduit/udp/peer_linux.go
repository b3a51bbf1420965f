package udp

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

// peer is the state of one pair.
type peer struct {
	rank int
	tag  uint64 // the peer's

	mu       sync.Mutex
	conn     reliable.Conn
	out      guard
	header   reliable.Header
	frame    [1 + conduit.MaxHead]uint64
	path     path
	blocked  *batch       // what the socket or the transmitter had no room for
	queued   atomic.Int32 // batches with the transmitter
	kept     keptBatches
	burstEnd time.Duration // see maySendAlone
	deadline time.Duration
	listed   bool
	dropped  bool

	// Only Poll uses these.
	in        guard
	filter    reliable.Filter
	greetings reliable.Filter   // apart, since one may come by a slow link long after the data that followed it
	round     uint64            // of its socket, in which it last sent data
	partial   reassembly.Buffer // a frame that spans datagrams
	word      frameWord
	deferred  []uint64 // frames of requests that wait for room to reply
	resumeAt  int      // in deferred
}

// mss returns the most data in a datagram.
func (p *peer) mss() int { return p.path.size - dataAt - p.out.overhead() }

func (c *endpoint) guard(from, to int) guard {
	if !c.config.Encrypt {
		return guard{}
	}
	return guard{secrets: &c.secrets, from: from, to: to}
}

func (c *endpoint) peer(rank int) *peer {
	if p := c.peers[rank].Load(); p != nil {
		return p
	}
	p := &peer{
		rank: rank, tag: c.secrets.tag(rank), deadline: reliable.Never,
		out: c.guard(c.config.Rank, rank), in: c.guard(rank, c.config.Rank),
	}
	p.conn.Grant(c.firstWindow())
	p.path.candidates, p.path.several = c.candidates(c.directory(rank))
	if p.path.several {
		c.sockets.keepTimes()
	}
	p.path.search(clock())
	c.peers[rank].CompareAndSwap(nil, p)
	return c.peers[rank].Load()
}

// expect contacts a peer that is known to have just started, so that a firewall is reported in a sixth of the
// timeout. At any later first contact the peer may only be stopped, and gets all of it.
func (c *endpoint) expect(rank int) {
	p := c.peer(rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.path.expected = true
	c.schedule(p, clock())
}

// Drop forgets a peer that has failed, and ignores it from now on.
func (c *endpoint) Drop(rank int) {
	p := c.peer(rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropped, p.conn, p.blocked, p.kept = true, reliable.Conn{}, nil, keptBatches{}
}
