package udp

import (
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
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
		hasData := false
		for rest, first := c.inbox[:n], true; len(rest) > 0 || first; first = false {
			sender, k, used := c.accept(sink, rest, stride, now)
			if rest = rest[used:]; sender != nil {
				if p != nil && p != sender {
					c.answer(p, nil, now)
				}
				p, hasData = sender, hasData || k == kindStream
			}
		}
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
