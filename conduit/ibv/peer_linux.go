package ibv

import (
	"sync"
	"time"

	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

// peer is one connection, and what is under way on it.
type peer struct {
	rank int

	mu        sync.Mutex
	queue     *verbs.Queue // nil until either rank has something to send
	connected bool         // this end knows the other
	open      bool         // and the other knows this one, so it may be sent to
	dropped   bool
	failure   error // found outside Poll, which reports it
	keyShift  uint8 // see route
	flush     bool

	recovery

	hello struct { // while it is on the greeter's list
		listed        bool
		due           time.Duration
		pause, waited time.Duration
		refusal       error // the latest that mayPass was asked about
	}

	work            [depth]work
	posted, retired uint32 // counts of requests, which index work
	lastSignaled    uint32 // the value of posted after the latest that will be reported
	reads, buffers  int    // among those under way
	ahead           int    // bytes of RDMA among them
	credits         int    // for fragments of requests
	owed            int    // credits that the peer has earned back

	reported uint32 // under rail.harvesting: one more than the latest request to complete

	// Only Poll uses these.
	busy            bool
	partial         reassembly.Buffer // the fragments so far of a message
	deferred        []*raw.Loan       // requests
	deferredCredits int
	backlog         []*raw.Loan // replies
	backlogBytes    int
}

// work is what a request holds until it completes.
type work struct {
	into     []byte        // where a read goes from its buffer
	region   *registration // of the caller's own memory
	buffer   int32         // one more than its index in the arena
	moved    int32         // by RDMA
	token    uint32
	send     bool
	read     bool
	signaled bool
}

// signalEvery is the most requests in a row that complete without being reported.
const signalEvery = 16

// The kinds of request, in the top of its id. Below are a rank and a count of that peer's requests, or an index.
const (
	sendID = iota << 62
	receiveID
	helloInID
	helloOutID uint64 = 3 << 62
	kindOfID   uint64 = 3 << 62
	drainedID         = 1 << 61 // with sendID: see suspend
)

func (p *peer) id(count uint32) uint64 { return sendID | uint64(p.rank)<<32 | uint64(count) }

// sender returns the peer of a request of the kind sendID.
func (c *rail) sender(id uint64) *peer { return c.peers[id&^drainedID>>32].Load() }

func (c *rail) peer(rank int) *peer {
	if p := c.peers[rank].Load(); p != nil {
		return p
	}
	c.peers[rank].CompareAndSwap(nil, &peer{rank: rank, credits: credits})
	return c.peers[rank].Load()
}

// hasRoom reports whether a chain of requests may be added now. It starts to connect if that has yet to be done. Like
// all below, it is called with p.mu held.
func (c *rail) hasRoom(p *peer) bool {
	if !p.open {
		c.connect(p)
		return false
	}
	return depth-(p.posted-p.retired) >= verbs.Chain && c.signaled.Load() < maxSignaled
}

// track records the request that has just been added. One that holds anything is signaled, or followed by one that is.
func (c *rail) track(p *peer, r *verbs.SendRequest, w work) {
	r.ID = p.id(p.posted)
	if w.signaled = w.signaled || p.posted-p.lastSignaled >= signalEvery; w.signaled {
		r.Flags |= verbs.Signaled
		p.lastSignaled = p.posted + 1
		c.signaled.Add(1)
	}
	if w.read {
		p.reads++
	}
	if w.buffer != 0 {
		p.buffers++
	}
	p.work[p.posted%depth] = w
	p.queue.Save(&p.saved[p.posted%depth])
	p.posted++
}

// makeWay leaves room in the chain for n requests.
func (c *rail) makeWay(p *peer, n int) {
	if p.queue.Added()+n > verbs.Chain {
		c.post(p)
	}
}

func (c *rail) post(p *peer) {
	if err := p.queue.Post(); err != nil {
		c.failLater(p, err)
	}
}

// retire gives back what the requests before end hold, and returns the last one's token.
func (c *rail) retire(p *peer, end uint32) (token uint32) {
	for ; p.retired != end; p.retired++ {
		w := &p.work[p.retired%depth]
		if w.buffer != 0 {
			if !p.dropped {
				copy(w.into, c.arena.send(int(w.buffer-1)))
			}
			c.buffers.give(int(w.buffer - 1))
			p.buffers--
		}
		if w.region != nil {
			w.region.users.Add(-1)
		}
		if p.ahead -= int(w.moved); w.read {
			p.reads--
		}
		if w.send {
			p.sendsRetired++
		}
		if w.signaled {
			c.signaled.Add(-1)
		}
		token, w.into, w.region = w.token, nil, nil
	}
	return token
}

// flushPatience is how long Drop waits for a broken connection's requests to be reported.
const flushPatience = 100 * time.Millisecond

// Drop breaks the connection, and returns once the adapter has let go of its requests' memory.
func (c *rail) Drop(rank int) {
	p := c.peer(rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped {
		return
	}
	p.dropped, p.open = true, false
	// Destroying the queue is the last resort, as the shared buffers that it has taken may then never be reported.
	if p.queue != nil && (p.queue.Post() != nil || p.queue.Break() != nil || !c.awaitFlush(p)) {
		_ = p.queue.Close() // nothing more can be done
	}
	c.retire(p, p.posted)
	c.Wake() // for the buffers, and what has been harvested
}

// close destroys the connection, after any Drop that another goroutine has begun.
func (p *peer) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped = true; p.queue == nil {
		return nil
	}
	return p.queue.Close()
}

func (c *rail) awaitFlush(p *peer) bool {
	if int32(p.lastSignaled-p.retired) <= 0 {
		return true
	}
	for deadline := clock() + flushPatience; clock() < deadline; {
		c.harvesting.Lock()
		found, err := c.harvest()
		flushed := int32(p.lastSignaled-p.reported) <= 0
		c.harvesting.Unlock()
		switch {
		case flushed || err != nil:
			return flushed
		case !found:
			time.Sleep(50 * time.Microsecond)
		}
	}
	return false
}
