package ibv

import (
	"errors"
	"fmt"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
)

// recovery lets a connection outlive a link that is down for longer than an adapter retries. A longer wait between
// retries would do that too, but every lost packet would then cost it.
//
// Both ends break their queues and take what those have received. Their hellos then join new queues, under the next
// epoch, and tell how many sends have arrived. Each end posts again what follows the last of those. A write may so be
// made twice, but only one that nobody can know to be complete.
type recovery struct {
	epoch    uint32
	draining bool // the queue is broken, and its completions are still coming
	refused  bool // a request has been refused, and none has succeeded since
	saved    *[depth]verbs.Saved

	// These count sends, in all epochs.
	received       uint32
	receivedBefore uint32 // this epoch began
	delivered      uint32 // the peer's receivedBefore
	sendsRetired   uint32
}

// retryPatience leaves at least half of the timeout to recovery.
func (c *rail) retryPatience() time.Duration { return c.config.Timeout / 2 }

// refused reports what soft-RoCE says of a request that it cannot send: QueueError in Linux 6.1, and Flushed in 6.12.
func refused(done *verbs.Completion) bool {
	return done.Status == verbs.QueueError || done.Status == verbs.Flushed
}

// broke handles a completion that has failed.
//
// Soft-RoCE refuses a request for want of a route, which an interface loses just before its port goes down and regains
// just after it is up. So the first is always taken for a flap, and the next only if the port's events bear that out.
func (c *rail) broke(sink conduit.Sink, p *peer, done *verbs.Completion) {
	c.readEvents(sink) // which say more
	p.mu.Lock()
	switch {
	case p.draining || p.dropped:
	case done.Status == verbs.RetryExceeded:
		p.hello.waited += verbs.RetrySpan(c.retryPatience())
		c.suspend(p)
	case refused(done) && (!p.refused || c.health.flapping()):
		p.refused = true
		c.suspend(p)
	}
	expected := p.dropped || p.draining && (done.Status == verbs.RetryExceeded || refused(done))
	p.mu.Unlock()
	if !expected {
		c.fail(sink, p, fmt.Errorf("its connection to rank %d on %v has broken: %w", c.config.Rank, c.port, done.Err()))
	}
}

// renewBusy is for a port that has come back. Soft-RoCE never reports a request that failed behind one that was lost,
// and sends nothing more on that queue.
func (c *rail) renewBusy() {
	for _, p := range c.byQueue {
		p.mu.Lock()
		if p.open && p.posted != p.retired {
			c.suspend(p)
		}
		p.mu.Unlock()
	}
}

// suspend ends an epoch. It is called within Poll, with p.mu held.
func (c *rail) suspend(p *peer) {
	p.open, p.connected, p.draining = false, false, true
	p.epoch++
	p.hello.pause = firstPause
	c.list(p, clock()+firstPause) // so that the wait has an end
	err := errors.Join(p.queue.Break(), p.queue.Post())
	if err == nil {
		last := p.queue.AddNothing() // which completes after all else
		last.ID, last.Flags = p.id(0)|drainedID, verbs.Signaled
		err = p.queue.Post()
	}
	if err != nil {
		c.failLater(p, fmt.Errorf("its connection to rank %d on %v has broken: %w", c.config.Rank, c.port, err))
	}
}

// drained replaces a queue that has reported everything.
func (c *rail) drained(p *peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped || p.failure != nil {
		return
	}
	delete(c.byQueue, p.queue.Number)
	if err := p.queue.Close(); err != nil {
		c.failLater(p, fmt.Errorf("rank %d cannot renew its connection: %w", c.config.Rank, err))
		return
	}
	p.queue, p.draining, p.receivedBefore = nil, false, p.received
	if c.makeQueue(p) {
		c.greet(p)
	}
}

var errMiscount = errors.New("messages to it were lost while its connection was down")

// resume opens a connection whose other end is ready, and posts what the last one left. p.mu is held.
func (c *rail) resume(p *peer) {
	if p.open || !p.connected || p.dropped || p.failure != nil {
		return
	}
	if p.open, p.hello.refusal = true, nil; p.posted == p.retired {
		p.hello.waited = 0
	} else if last := &p.work[(p.posted-1)%depth]; !last.signaled { // its completion is what ends the wait
		last.signaled, p.lastSignaled = true, p.posted
		c.signaled.Add(1)
	}
	c.harvesting.Lock()
	p.reported = p.retired
	c.harvesting.Unlock()
	arrived, end := p.delivered-p.sendsRetired, p.retired
	for ; arrived > 0 && end != p.posted; end++ {
		if p.work[end%depth].send {
			arrived--
		}
	}
	if arrived > 0 {
		c.failLater(p, errMiscount)
		return
	}
	for i := p.retired; i != p.posted; i++ {
		c.makeWay(p, 1)
		var r *verbs.SendRequest
		if int32(i-end) < 0 { // it is done, since a send follows the writes and reads before it
			r = p.queue.AddNothing()
		} else {
			r = p.queue.AddSaved(&p.saved[i%depth])
		}
		if r.ID = p.id(i); p.work[i%depth].signaled {
			r.Flags |= verbs.Signaled
		}
	}
	c.post(p)
}
