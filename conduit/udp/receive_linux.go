package udp

import (
	"errors"
	"slices"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

const (
	// lookEvery is how often a poll asks about the sockets that have been quiet.
	lookEvery = 16
	// warmPolls is for how many polls after its last data a socket is read every time.
	warmPolls = 8
	// coolPolls is how many empty polls make a Secondary conduit read only every lookEvery.
	coolPolls = 4096
	// readBurst is the most reads from one socket in a poll.
	readBurst = 16
	// maxSlice is the longest for which a poll starts handlers.
	maxSlice = 200 * time.Millisecond
	// roundLength is the time over which a socket counts its senders. It spans several of the kernel's time slices.
	roundLength = 20 * time.Millisecond
)

// socketShare is what Poll knows of one socket. A sender always lands on the same one, and those that are sending share
// its buffer equally.
type socketShare struct {
	warmth                int
	round                 uint64
	senders, sendersLater int // in the last round, and so far in this
}

// budget is how much may be in flight to a socket. The rest of its buffer is for acknowledgements and newcomers.
func (c *endpoint) budget() int { return min(c.sockets.buffer*7/8, reliable.MaxSpan) }

// firstWindow is the credit of a peer that has not yet sent anything.
func (c *endpoint) firstWindow() int { return min(c.budget()/4, 128<<10) }

// share counts p among a socket's senders, and returns its credit.
func (c *endpoint) share(in *socketShare, p *peer, now time.Duration) int {
	if round := uint64(now / roundLength); round != in.round {
		if in.senders = in.sendersLater; round != in.round+1 {
			in.senders = 0
		}
		in.round, in.sendersLater = round, 0
	}
	if p.round != in.round {
		p.round = in.round
		in.sendersLater++
	}
	return c.budget() / max(in.senders, in.sendersLater, 1)
}

// Poll delivers what has arrived, and runs the timers.
func (c *endpoint) Poll(sink conduit.Sink) (worked bool) {
	c.polls, c.sliceEnd = c.polls+1, 0
	looking := c.polls%lookEvery == 0 || len(c.parked) > 0 // whose polls may be few and long
	var ready uint32
	if c.readable.Load() != 0 {
		ready = c.readable.Swap(0)
	}
	if c.idlePolls++; c.config.Secondary && c.idlePolls > coolPolls && !looking && ready == 0 && c.next.Load() == int64(reliable.Never) {
		return false
	}
	// Guessing the socket saves a system call, but a wrong guess costs a crowded rank a turn of every other.
	guessing := !c.config.Crowded || len(c.shares) == 1 // when crowded, others run between one poll and the next
	if !guessing || looking && len(c.shares) > 1 {
		ready |= c.sockets.readySockets()
	}
	if guessing {
		ready |= 1 << c.latest
	}
	for i := range c.shares {
		if in := &c.shares[i]; ready>>i&1 != 0 || guessing && in.warmth > 0 {
			if in.warmth--; c.read(sink, i) {
				in.warmth, c.latest, c.idlePolls, worked = warmPolls, i, 0, true
			}
		}
	}
	if len(c.parked) > 0 && c.resume(sink) {
		worked = true
	}
	c.runTimers(sink, worked)
	return worked
}

// inTime reports whether this poll may deliver another request. One datagram can hold hundreds, and while their handlers
// run nothing is acknowledged or sent again, and no hello is answered. now is when the request was read.
func (c *endpoint) inTime(now time.Duration) bool {
	if c.sliceEnd == 0 {
		c.sliceEnd = now + min(c.config.Timeout/8, maxSlice)
		return true
	}
	return clock() < c.sliceEnd
}

// read takes datagrams from a socket, and reports whether there were any.
func (c *endpoint) read(sink conduit.Sink, index int) (some bool) {
	for range readBurst {
		n, stride, ok := c.sockets.receive(index, c.inbox)
		if !ok {
			break
		}
		some = true
		now := clock()
		// A read of several datagrams comes from one socket, so all that are genuine are one peer's.
		var p *peer
		hasData, count := false, uint64(0)
		for at := 0; at < n || at == 0; at += max(stride, 1) {
			if sender, k := c.accept(sink, c.inbox[at:min(at+stride, n)], now); sender != nil {
				if p != nil && p != sender {
					c.answer(p, nil, now)
				}
				p, hasData = sender, hasData || k == kindStream
				count++
			}
		}
		c.received.Add(count)
		if p != nil && hasData {
			c.answer(p, &c.shares[index], now)
		} else if p != nil {
			c.answer(p, nil, now)
		}
		if hasData && n < 1024 && len(c.parked) == 0 {
			break // someone may be waiting for just this, and another read would delay them
		}
	}
	return some
}

// answer sends the replies, acknowledgements and data that a read has made due. in is the socket if it brought data.
func (c *endpoint) answer(p *peer, in *socketShare, now time.Duration) {
	c.delivering = nil
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped {
		return
	}
	if in != nil {
		p.conn.Grant(c.share(in, p, now))
	}
	p.conn.Choke(8*(len(p.deferred)-p.resumeAt) > chokeAt)
	c.transmit(p, now, now)
}

// accept takes one datagram, and returns its sender unless it was dropped.
func (c *endpoint) accept(sink conduit.Sink, datagram []byte, now time.Duration) (*peer, kind) {
	e, ours := c.recognise(datagram)
	if !ours {
		c.foreign.Add(1)
		return nil, 0
	}
	p, body := c.authenticate(e.sender, datagram)
	if p == nil {
		c.corrupt.Add(1)
		return nil, 0
	}
	var g greeting
	var data []byte
	wellFormed := false
	switch e.kind {
	case kindHello, kindWelcome:
		g, wellFormed = decodeGreeting(body)
	case kindStream, kindAck:
		data, wellFormed = decodeHeader(&c.header, e, body)
	}
	if !wellFormed {
		c.corrupt.Add(1)
		return nil, 0
	}
	if !p.filter.Admit(e.number) {
		c.replayed.Add(1)
		return nil, 0
	}

	var early []byte
	p.mu.Lock()
	switch {
	case p.dropped:
		data = nil
	case e.kind.greets():
		c.greeted(p, e.kind, g, &c.sockets.source, now)
	default:
		data = p.conn.Receive(now, &c.header, data)
		early = p.conn.Buffered()
	}
	p.mu.Unlock()

	c.delivering = p
	c.consume(sink, p, data, now)
	for len(early) > 0 {
		c.consume(sink, p, early, now)
		p.mu.Lock()
		early = p.conn.Buffered()
		p.mu.Unlock()
	}
	return p, e.kind
}

// recognise returns the envelope of a datagram that bears this rank's tag.
func (c *endpoint) recognise(datagram []byte) (e envelope, ours bool) {
	if len(datagram) < envelopeSize {
		return e, false
	}
	if e = decodeEnvelope(datagram); e.kind.greets() {
		return e, le.Uint64(datagram) == c.secrets.greetingTag(c.config.Rank, datagram)
	}
	return e, le.Uint64(datagram) == c.tag
}

// authenticate returns the sender and body of a datagram that is whole, making the sender's state only then.
func (c *endpoint) authenticate(sender int, datagram []byte) (*peer, []byte) {
	if sender >= len(c.peers) || sender == c.config.Rank || len(datagram)%8 != 0 {
		return nil, nil
	}
	if p := c.peers[sender].Load(); p != nil {
		if body, ok := p.in.open(datagram); ok {
			return p, body
		}
		return nil, nil
	}
	trial := c.guard(sender, c.config.Rank)
	if body, ok := trial.open(datagram); ok {
		return c.peer(sender), body
	}
	return nil, nil
}

const (
	// chokeAt is the bytes of deferred requests at which their sender is told to stop.
	chokeAt = 128 << 10
	// maxDeferredBytes is more than a sender can have had under way when it was told.
	maxDeferredBytes = chokeAt + 2*reliable.MaxSpan + 2*replyBacklog
)

var errBadStream = errors.New("it sent a malformed stream")

// consume takes the next bytes of a peer's stream, which are whole words.
func (c *endpoint) consume(sink conduit.Sink, p *peer, data []byte, now time.Duration) {
	for len(data) > 0 {
		if p.partial.Limit() == 0 {
			p.word, data = frameWord(le.Uint64(data)), data[8:]
			if p.word.length() > conduit.MaxMessage || p.word>>32 > frameWord(conduit.Reply) {
				sink.Fail(p.rank, errBadStream)
				return
			}
			if p.word.padded() <= len(data) {
				c.deliver(sink, p, data[:p.word.padded()], now)
				data = data[p.word.padded():]
				continue
			}
			p.partial = reassembly.Pooled(p.word.padded())
		}
		n := min(len(data), p.partial.Room())
		p.partial.Add(data[:n])
		if data = data[n:]; p.partial.Room() == 0 {
			c.deliver(sink, p, p.partial.Bytes(), now)
			p.partial.Release()
		}
	}
}

// deliver passes on the message of the frame p.word, or defers it.
func (c *endpoint) deliver(sink conduit.Sink, p *peer, padded []byte, now time.Duration) {
	lane, message := p.word.lane(), padded[:p.word.length()]
	if (lane == conduit.Reply || p.deferred == nil && c.CanReply(p.rank) && c.inTime(now)) && sink.Deliver(p.rank, lane, message) {
		return
	}
	if 8*(len(p.deferred)-p.resumeAt) > maxDeferredBytes {
		sink.Fail(p.rank, errBadStream)
		return
	}
	if p.deferred == nil {
		c.parked = append(c.parked, p)
	}
	if p.resumeAt > len(p.deferred)/2 {
		p.deferred, p.resumeAt = p.deferred[:copy(p.deferred, p.deferred[p.resumeAt:])], 0
	}
	p.deferred = append(append(p.deferred, uint64(p.word)), raw.Words(padded)...)
}

// resume delivers requests that were deferred, where there is now room to reply. It delivers one even if reads have
// taken the poll's time, and a peer whose turn is cut short goes last.
func (c *endpoint) resume(sink conduit.Sink) (worked bool) {
	var cut *peer
	now, late := clock(), false
	c.parked = slices.DeleteFunc(c.parked, func(p *peer) bool {
		if late || !c.CanReply(p.rank) {
			return false
		}
		worked, c.delivering = true, p
		for more := true; more && p.resumeAt < len(p.deferred); more = !late && c.CanReply(p.rank) {
			word := frameWord(p.deferred[p.resumeAt])
			if !sink.Deliver(p.rank, conduit.Request, raw.Bytes(p.deferred[p.resumeAt+1:])[:word.length()]) {
				break
			}
			p.resumeAt, late = p.resumeAt+1+word.padded()/8, !c.inTime(now)
		}
		if p.resumeAt == len(p.deferred) {
			p.deferred, p.resumeAt = nil, 0
		}
		c.answer(p, nil, clock())
		if late && p.deferred != nil {
			cut = p
		}
		return late || p.deferred == nil
	})
	if cut != nil {
		c.parked = append(c.parked, cut)
	}
	if late {
		c.postponed = maxPostponed // the timers have waited long enough
		c.Wake()                   // the caller may poll no more, and nothing need arrive to end a Sleep
	}
	return worked
}
