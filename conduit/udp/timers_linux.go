package udp

import (
	"fmt"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// Go's timers cannot fire within a millisecond, so whoever polls reads the clock, and Sleep ends at the next deadline.

// maxPostponed is for how many busy polls in a row due timers wait. What they wait for may be next in the socket.
const maxPostponed = 8

// schedule sets when a peer next needs attention. The caller holds p.mu.
func (c *endpoint) schedule(p *peer, deadline time.Duration) {
	p.deadline = deadline
	if deadline == reliable.Never {
		return
	}
	if !p.listed {
		p.listed = true
		c.mu.Lock()
		c.listed = append(c.listed, p)
		c.mu.Unlock()
	}
	for next := c.next.Load(); int64(deadline) < next && !c.next.CompareAndSwap(next, int64(deadline)); {
		next = c.next.Load()
	}
	if until := c.sleepUntil.Load(); int64(deadline) < until && c.sleepUntil.CompareAndSwap(until, 0) {
		c.sockets.interrupt()
	}
}

func (c *endpoint) runTimers(sink conduit.Sink, busy bool) {
	next := time.Duration(c.next.Load())
	if next == reliable.Never {
		return
	}
	now, sleepy := clock(), !busy && c.armed.Load()
	if now < next && !sleepy {
		return
	}
	if c.postponed++; busy && c.postponed < maxPostponed {
		return
	}
	c.postponed = 0
	ackBy := now
	if sleepy {
		ackBy = reliable.Never // rather than wake again just to acknowledge
	}
	c.next.Store(int64(reliable.Never)) // before taking the list, so that a peer added meanwhile lowers it
	c.mu.Lock()
	c.due, c.listed = c.listed, c.due[:0]
	c.mu.Unlock()
	for _, p := range c.due {
		if err := c.attend(p, now, ackBy, busy); err != nil {
			sink.TimedOut(p.rank, err)
		}
	}
}

// attend runs a peer's timers, and returns an error if it has failed.
func (c *endpoint) attend(p *peer, now, ackBy time.Duration, busy bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listed = false
	switch {
	case p.dropped:
		return nil
	case p.deadline > ackBy:
		c.schedule(p, p.deadline)
		return nil
	case p.path.size == 0 && p.path.waited > c.contactTimeout(p) && now >= p.path.retryAt:
		return p.path.unreachable(c.config.Rank)
	}
	p.conn.Tick(now)
	if p.conn.SilentFor() >= c.config.Timeout && !busy { // or the answer may be further down the socket
		return fmt.Errorf("no answer to rank %d from %v for %v (GEX_PEER_TIMEOUT)",
			c.config.Rank, p.path.candidates[p.path.chosen].address, c.config.Timeout)
	} else if p.conn.StuckFor() >= suspectAfter {
		p.path.searchAgain(now)
	}
	c.transmit(p, now, ackBy)
	return nil
}

func (c *endpoint) contactTimeout(p *peer) time.Duration {
	return conduit.ContactTimeout(c.config.Timeout, p.path.expected)
}

// Arm makes Wake effective, and the next Poll send the acknowledgements that it was holding.
func (c *endpoint) Arm() { c.armed.Store(true) }

// Disarm undoes Arm.
func (c *endpoint) Disarm() { c.armed.Store(false) }

// Sleep blocks until a datagram arrives, a timer is due or Wake is called.
func (c *endpoint) Sleep() { c.sleep(time.Hour, false) }

// Hold is Sleep for at most limit, during which the goroutine keeps its P.
func (c *endpoint) Hold(limit time.Duration) { c.sleep(limit, true) }

func (c *endpoint) sleep(limit time.Duration, hold bool) {
	until := c.next.Load()
	c.sleepUntil.Store(until)
	if c.next.Load() == until {
		c.readable.Or(c.sockets.wait(min(max(time.Duration(until)-clock(), 0), limit), hold))
	}
	c.sleepUntil.Store(0)
}

// Wake ends a Sleep.
func (c *endpoint) Wake() {
	if c.armed.Load() {
		c.sockets.interrupt()
	}
}
