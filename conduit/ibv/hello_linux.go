package ibv

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
)

// An unanswered hello is repeated after a pause that doubles between these.
const firstPause, longestPause = 10 * time.Millisecond, 500 * time.Millisecond

// greeter makes connections.
type greeter struct {
	mailbox
	next atomic.Int64 // no listed peer is due earlier; 0 if there are none

	mu     sync.Mutex
	listed []*peer // those that await a hello, or whose failure awaits Poll
}

// greeted handles a hello that has been sent or has arrived.
func (c *rail) greeted(sink conduit.Sink, done *verbs.Completion) error {
	h, arrived, err := c.greeter.take(done)
	if arrived && h.Flags&probing == 0 {
		c.readEvents(sink) // or old news of the port would end the connection that this opens
		c.accept(h)
	}
	return err
}

func (c *rail) accept(h hello) {
	p := c.peer(int(h.From))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped || p.failure != nil || p.draining || h.Epoch < p.epoch {
		return
	}
	if h.Epoch > p.epoch && p.connected {
		c.suspend(p)
		return
	}
	if !c.makeQueue(p) {
		return
	}
	if !p.connected {
		own, other := c.greeter.address(), c.directory(p.rank)
		err := p.queue.Connect(verbs.Link{
			Path: c.greeter.path(other.address), Peer: h.Queue, PSN: c.greeter.public(fmt.Sprint("first packet ", p.epoch)),
			MTU: min(own.MTU, other.MTU), Reads: min(own.Reads, other.Reads), Patience: c.retryPatience(),
		})
		if err != nil {
			if !c.mayPass(p, err) {
				c.failLater(p, fmt.Errorf("rank %d cannot connect to it from %v: %w", c.config.Rank, c.port, err))
			}
			return
		}
		p.connected, p.delivered, p.keyShift, p.flush = true, h.Received, other.keyShift, other.flush
		c.byQueue[p.queue.Number] = p
	}
	if h.Flags&knowsYou != 0 {
		c.resume(p)
	}
	if h.Flags&wantsReply != 0 {
		c.greet(p)
	}
}

// mayPass reports whether the next hello is to try again after an error, as a port that is down may have lost its address.
// It loses its routes before the event says so.
func (c *rail) mayPass(p *peer, err error) bool {
	p.hello.refusal = err
	return unresolved(err) || errors.Is(err, syscall.ENETUNREACH) || p.epoch > 0 || c.health.downSince.Load() != 0
}

// makeQueue reports whether p has a queue. Like the next four, it is called with p.mu held.
func (c *rail) makeQueue(p *peer) bool {
	if p.saved == nil {
		p.saved = new([depth]verbs.Saved)
	}
	if p.queue == nil {
		var err error
		if p.queue, err = c.port.device.NewConnection(c.port.Number, c.port.partition.Index, depth, c.completions, c.receives); err != nil {
			c.failLater(p, fmt.Errorf("rank %d cannot make a connection for it: %w", c.config.Rank, explainPinning(err)))
		}
	}
	return p.queue != nil
}

func (c *rail) greet(p *peer) {
	var flags uint32
	if p.connected {
		flags |= knowsYou
	}
	if !p.open {
		flags |= wantsReply
	}
	h := hello{To: uint32(p.rank), Queue: p.queue.Number, Flags: flags, Epoch: p.epoch, Received: p.receivedBefore}
	if err := c.greeter.send(h, c.directory(p.rank).address); err != nil && !c.mayPass(p, err) {
		c.failLater(p, fmt.Errorf("rank %d has no path to it from %v: %w", c.config.Rank, c.port, err))
	}
}

// connect greets a peer until it is open.
func (c *rail) connect(p *peer) {
	if fatal := c.health.fatal.Load(); fatal != nil && !p.dropped {
		c.failLater(p, *fatal)
	}
	if p.hello.listed || p.draining || p.dropped || p.failure != nil || !c.makeQueue(p) {
		return
	}
	p.hello.pause = firstPause
	c.list(p, clock()+firstPause)
	c.greet(p)
}

func (c *rail) failLater(p *peer, cause error) {
	if p.failure == nil {
		p.failure, p.open = cause, false
		c.list(p, clock())
	}
}

func (c *rail) list(p *peer, due time.Duration) {
	g := &c.greeter
	g.mu.Lock()
	if !p.hello.listed {
		g.listed = append(g.listed, p)
	}
	if next := g.next.Load(); next == 0 || int64(due) < next {
		g.next.Store(int64(due))
	}
	g.mu.Unlock()
	p.hello.listed, p.hello.due = true, due
	c.Wake() // to sleep less long
}

func (g *greeter) due() bool {
	next := g.next.Load()
	return next != 0 && int64(clock()) >= next
}

// repeatHellos sees to the listed peers. It adds up pauses and does not read the clock, so that time for which this
// process was itself stopped is held against nobody.
func (c *rail) repeatHellos(sink conduit.Sink) {
	g := &c.greeter
	g.mu.Lock()
	listed := g.listed
	g.listed = nil
	g.next.Store(0)
	g.mu.Unlock()
	for _, p := range listed {
		p.mu.Lock()
		h, now, failure := &p.hello, clock(), p.failure
		h.listed = false
		switch {
		case p.open || p.dropped || failure != nil:
		case now < h.due:
			c.list(p, h.due)
		case h.waited+h.pause >= c.config.Timeout || c.downTooLong():
			failure = c.silence(p)
		default:
			h.waited += h.pause
			h.pause = min(h.pause+h.pause/2+rand.N(h.pause), longestPause) // so that a crowd spreads out
			c.list(p, now+h.pause)
			if !p.draining {
				c.greet(p)
			}
		}
		p.mu.Unlock()
		if failure != nil {
			c.fail(sink, p, failure)
		}
	}
}
