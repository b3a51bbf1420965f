package ibv

import (
	"errors"
	"slices"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

const (
	// coolPolls is how many empty polls make a Secondary conduit ask the adapter only every lookEvery.
	coolPolls, lookEvery = 4096, 8
	// giveBackAt is how many buffers are given back to the adapter together.
	giveBackAt = 16
)

var errBadFragment = errors.New("it sent a malformed message, or more than its credits allow")

// Poll implements conduit.Conduit.
func (c *rail) Poll(sink conduit.Sink) (worked bool) {
	c.idlePolls++
	if c.config.Secondary && c.idlePolls > coolPolls && c.idlePolls%lookEvery != 0 && !c.waker.alert() {
		return false
	}
	if c.polls++; c.polls%16 == 0 {
		c.reschedule(sink)
	}
	c.harvesting.Lock()
	_, err := c.harvest()
	c.batch, c.harvested = c.harvested, c.batch[:0]
	c.harvesting.Unlock()

	for i := range c.batch {
		switch done := &c.batch[i]; done.ID & kindOfID {
		case sendID:
			c.sent(sink, done)
		case receiveID:
			c.received(sink, done)
			err = errors.Join(err, c.giveBuffer(int(uint32(done.ID))))
		default:
			err = errors.Join(err, c.greeted(sink, done))
		}
	}
	worked = len(c.batch) > 0
	if len(c.busy) > 0 {
		worked = c.serveBusy(sink) || worked
	}
	if c.receives.Added() >= giveBackAt {
		err = errors.Join(err, c.receives.Post())
	}
	if c.health.news.Load() {
		worked = c.readEvents(sink) || worked
	}
	if c.greeter.due() {
		c.repeatHellos(sink)
	}
	if err != nil {
		c.readEvents(sink) // which say more
		c.failAll(sink, err)
	}
	if worked {
		c.idlePolls = 0
	}
	return worked
}

// reschedule has the polling goroutine yield now and then. Go's monitor takes the P from one that has run for 10 ms and
// is in a C call, and then wakes every 20 µs for a while.
func (c *rail) reschedule(sink conduit.Sink) {
	if now := clock(); now-c.yielded > 8*time.Millisecond {
		c.yielded = now
		sink.Yield()
		c.health.news.Store(true) // a rank that never sleeps has to ask
	}
}

// harvest takes completions from the adapter. The caller holds c.harvesting.
func (c *rail) harvest() (found bool, err error) {
	batch, err := c.completions.Poll()
	for i := range batch {
		if id := batch[i].ID; id&(kindOfID|drainedID) == sendID {
			c.sender(id).reported = uint32(id) + 1
		}
	}
	c.harvested = append(c.harvested, batch...)
	return len(batch) > 0, err
}

func (c *rail) giveBuffer(i int) error {
	return c.receives.Add(receiveID|uint64(i), c.arena.span(c.arena.receive(i)))
}

func (c *rail) sent(sink conduit.Sink, done *verbs.Completion) {
	p := c.sender(done.ID)
	if done.ID&drainedID != 0 {
		c.drained(p)
		return
	}
	if done.Status != verbs.Success {
		c.broke(sink, p, done)
		return
	}
	var token uint32
	p.mu.Lock()
	if !p.dropped {
		token, p.hello.waited, p.refused = c.retire(p, uint32(done.ID)+1), 0, false
	}
	p.mu.Unlock()
	if token != 0 {
		sink.Transferred(p.rank, token)
	}
}

func (c *rail) fail(sink conduit.Sink, p *peer, cause error) {
	p.mu.Lock()
	first := !p.dropped
	p.mu.Unlock()
	if first {
		c.Drop(p.rank)
		sink.TimedOut(p.rank, cause)
	}
}

func (c *rail) received(sink conduit.Sink, done *verbs.Completion) {
	p := c.byQueue[done.Queue]
	if p == nil {
		return
	}
	if done.Status != verbs.Success {
		c.broke(sink, p, done)
		return
	}
	p.mu.Lock()
	p.credits += int(done.Immediate >> creditsShift)
	p.received++
	c.resume(p) // the other end is ready, whether or not its hello has come
	open := !p.dropped && p.failure == nil
	p.mu.Unlock()
	data, more := c.arena.receive(int(uint32(done.ID)))[:done.Length], done.Immediate&moreBit != 0
	lane := conduit.Lane(done.Immediate & laneBit)
	if open && more && p.partial.Limit() == 0 {
		p.partial = reassembly.Pooled(conduit.MaxMessage)
	}
	switch {
	case !open || len(data) == 0:
	case p.partial.Limit() == 0:
		c.deliver(sink, p, lane, data)
	case !p.partial.Add(data):
		c.fail(sink, p, errBadFragment)
	case !more:
		c.deliver(sink, p, lane, p.partial.Bytes())
		p.partial.Release()
	}
}

// deliver passes on a message, or defers it.
func (c *rail) deliver(sink conduit.Sink, p *peer, lane conduit.Lane, message []byte) {
	if lane == conduit.Reply {
		sink.Deliver(p.rank, lane, message)
		return
	}
	if len(p.deferred) == 0 && c.handle(sink, p, message) {
		return
	}
	if p.deferredCredits += fragments(len(message)); p.deferredCredits > credits {
		c.fail(sink, p, errBadFragment)
		return
	}
	kept := raw.Borrow(len(message))
	copy(kept.Bytes(), message)
	p.deferred = append(p.deferred, kept)
	c.attend(p)
}

// handle delivers a request if there is room to reply, and reports whether that is the end of it.
func (c *rail) handle(sink conduit.Sink, p *peer, request []byte) bool {
	if p.backlogBytes >= maxBacklog || !sink.Deliver(p.rank, conduit.Request, request) {
		return false
	}
	p.mu.Lock()
	if p.owed += fragments(len(request)); p.owed >= credits/2 {
		c.attend(p)
	}
	p.mu.Unlock()
	return true
}

// attend has the end of this poll, and later ones, see to what a peer is owed.
func (c *rail) attend(p *peer) {
	if !p.busy {
		p.busy, c.busy = true, append(c.busy, p)
	}
}

func (c *rail) serveBusy(sink conduit.Sink) (worked bool) {
	// A handler replies only to its own peer, which is on the list, so the list does not grow meanwhile.
	c.busy = slices.DeleteFunc(c.busy, func(p *peer) bool {
		handled := 0
		for _, request := range p.deferred {
			if !c.handle(sink, p, request.Bytes()) {
				break
			}
			p.deferredCredits -= fragments(len(request.Bytes()))
			request.Return(nil)
			handled++
		}
		p.deferred = slices.Delete(p.deferred, 0, handled)
		p.mu.Lock()
		defer p.mu.Unlock()
		worked = c.sendOwed(p) || handled > 0 || worked
		p.busy = len(p.deferred) > 0 || len(p.backlog) > 0 || p.owed >= credits/2 && !p.dropped
		return !p.busy
	})
	return worked
}
