package ofi

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// coolPolls is how many empty polls make a secondary conduit ask the provider only every lookEvery.
	coolPolls, lookEvery = 4096, 8
	// yieldEvery is under the 10 ms after which Go's monitor takes the P from a goroutine that it finds in a C call.
	yieldEvery = 8 * time.Millisecond
)

var errProtocol = errors.New("it sent a malformed message, or more than there was room for")

// inLane is the receiving end of a lane. Only Poll changes it, and handled only with the lock held.
type inLane struct {
	handled, told uint16
	early         map[uint16]*raw.Loan // by number, those that came out of turn or were refused
}

// arrival is a message of a lane, in a buffer of the inbound pool.
type arrival struct {
	peer    *peer
	slot    int
	message []byte
}

// Poll implements conduit.Conduit.
func (c *endpoint) Poll(sink conduit.Sink) (worked bool) {
	if c.idle++; c.secondary && c.idle > coolPolls && c.idle%lookEvery != 0 && !c.sleeper.alert() {
		return false
	}
	if c.polls++; c.polls%16 == 0 && now()-c.yielded > yieldEvery {
		c.yielded = now()
		sink.Yield()
	}
	c.mu.Lock()
	if c.disturb(); c.polls%16 == 0 {
		c.checkReceives()
	}
	if worked = c.progress(); !c.news.empty() || len(c.deferred) > 0 {
		worked = c.report(sink) || worked
		worked = c.postWaiting() || worked // the buffers wait for the next poll, which keeps them out of a round trip
	}
	c.mu.Unlock()
	if worked {
		c.idle = 0
	}
	return worked
}

// progress does all that needs no sink.
func (c *endpoint) progress() (worked bool) {
	if c.broken != nil {
		return false
	}
	if c.lacking > 0 {
		c.stall.shortage = c.addReceives() // the others may do
	}
	completions, err := c.port.Poll()
	if err != nil {
		c.failAll(err)
	}
	for _, done := range completions {
		if done.Slot >= maxReceives {
			c.sent(done.Slot-maxReceives, done.Err)
		} else if done.Slot >= 0 && !c.received(done) {
			c.spent = append(c.spent, done.Slot)
		}
	}
	worked = c.pollRMA() || len(completions) > 0
	worked = c.postWaiting() || worked
	if c.repost(); worked {
		c.sleeper.worked = true
	}
	return worked
}

// stall is for how long no receive has completed.
type stall struct {
	checked  time.Duration
	quiet    int   // checks since the last one did
	shortage error // why the latest attempt added too few
	warned   bool
}

// checkReceives adds receives if stopped senders hold them all, well before the silence would count against other peers.
// A rank tells that from having nothing to receive by a message to itself.
func (c *endpoint) checkReceives() {
	s, posted := &c.stall, c.inbound.taken()
	if posted > maxSending*len(c.job.Peers) || now()-s.checked < min(max(c.job.Timeout/32, 20*time.Millisecond), time.Second) {
		return
	}
	s.checked = now()
	if s.quiet++; s.quiet > 3 && s.shortage != nil && !s.warned {
		s.warned = true
		fmt.Fprintf(os.Stderr, "gex: rank %d receives nothing on %v, and may be taken for dead. Stopped senders seem to hold "+
			"all %d of its buffers, and it can add no more: %v\n", c.job.Rank, c.offer, posted, s.shortage)
	}
	if s.quiet > 2 {
		c.lacking += posted
	} else if self := c.peer(c.job.Rank); s.quiet == 2 && len(self.notes) == 0 {
		c.tell(self, kindCredit, note{}, nil)
	}
}

func (c *endpoint) repost() {
	for ; len(c.spent) > 0; c.spent = c.spent[:len(c.spent)-1] {
		slot := c.spent[len(c.spent)-1]
		if err := c.port.Receive(slot, c.inbound.local(slot, bufferSize)); errors.Is(err, libfabric.ErrAgain) {
			c.refused = true
			return
		} else if err != nil {
			c.failAll(err)
			return
		}
	}
}

// received reads a message's header, and reports whether its buffer is kept for Poll. A receive that has failed does not
// say whose it was; it may have been a stranger's, and a peer that has lost one falls silent.
func (c *endpoint) received(done libfabric.Completion) (kept bool) {
	if c.stall.quiet = 0; done.Err != nil || done.Bytes < headerSize {
		return false
	}
	message := c.inbound.bytes(done.Slot)[:done.Bytes]
	h := headerOf(message)
	if h.token != c.token || int(h.from) >= len(c.peers) {
		return false
	}
	p := c.peer(int(h.from))
	if p.heard = true; p.dropped {
		return false
	}
	for lane, handled := range h.handled {
		if l := &p.out[lane]; handled-l.handled <= l.sent-l.handled { // or it has been overtaken
			l.handled = handled
		}
	}
	switch body := message[headerSize:]; {
	case h.kind <= kind(conduit.Reply):
		c.news.arrivals = append(c.news.arrivals, arrival{p, done.Slot, message})
		return true
	case h.kind == kindCredit:
	case len(body) < noteSize:
		c.blame(p)
	default:
		c.noted(p, h.kind, *(*note)(raw.Data(body)), body[noteSize:])
	}
	return false
}

func (c *endpoint) blame(p *peer) {
	p.blamed = p.blamed || p.failure == nil
	c.fail(p, errProtocol)
}

// report tells the sink of the news, and lets go of the lock for each call.
func (c *endpoint) report(sink conduit.Sink) (worked bool) {
	c.taken, c.news = c.news, news{c.taken.arrivals[:0], c.taken.finished[:0], c.taken.failed[:0]}
	if len(c.taken.finished) > 0 {
		c.mu.Unlock()
		for _, f := range c.taken.finished {
			sink.Transferred(f.rank, f.token)
		}
		c.mu.Lock()
	}
	c.deferred = slices.DeleteFunc(c.deferred, func(p *peer) bool {
		worked = c.deliverEarly(sink, p, conduit.Request) || worked
		p.deferred = p.hasNextRequest()
		return !p.deferred
	})
	for _, a := range c.taken.arrivals {
		c.accept(sink, a.peer, a.message)
		c.spent = append(c.spent, a.slot)
	}
	for _, p := range c.taken.failed {
		dropped := p.dropped
		c.mu.Unlock()
		if c.Drop(p.rank); p.blamed && !dropped {
			sink.Fail(p.rank, p.failure)
		} else if !dropped {
			sink.TimedOut(p.rank, p.failure)
		}
		c.mu.Lock()
	}
	return worked || !c.taken.empty()
}

func (p *peer) hasNextRequest() bool {
	l := &p.in[conduit.Request]
	return !p.dropped && l.early[l.handled] != nil
}

// accept delivers a message and those that have overtaken it, or keeps a copy.
func (c *endpoint) accept(sink conduit.Sink, p *peer, message []byte) {
	h, body := headerOf(message), message[headerSize:]
	lane := conduit.Lane(h.kind)
	switch l := &p.in[lane]; {
	case p.dropped:
	case h.number-l.handled >= window || l.early[h.number] != nil:
		c.blame(p)
	case h.number == l.handled && c.deliver(sink, p, lane, body):
		c.deliverEarly(sink, p, lane)
	default:
		if l.early == nil {
			l.early = map[uint16]*raw.Loan{}
		}
		l.early[h.number] = joined(nil, body)
	}
	if !p.deferred && p.hasNextRequest() {
		p.deferred, c.deferred = true, append(c.deferred, p)
	}
}

func (c *endpoint) deliverEarly(sink conduit.Sink, p *peer, lane conduit.Lane) (worked bool) {
	for l := &p.in[lane]; ; worked = true {
		number := l.handled
		kept := l.early[number]
		if kept == nil || !c.deliver(sink, p, lane, kept.Bytes()) {
			return worked
		}
		delete(l.early, number)
		kept.Return(nil)
	}
}

func (c *endpoint) deliver(sink conduit.Sink, p *peer, lane conduit.Lane, body []byte) bool {
	if p.dropped || lane == conduit.Request && p.out[conduit.Reply].full() {
		return false
	}
	c.mu.Unlock()
	done := sink.Deliver(p.rank, lane, body) || lane == conduit.Reply
	c.mu.Lock()
	if done {
		if p.in[lane].handled++; p.owed() {
			c.enlist(p)
		}
	}
	return done
}
