package udp

import (
	"errors"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// A lane is full when this many bytes have yet to be sent. Replies get more, so that a stream of requests cannot
	// keep the peer's from being handled.
	requestBacklog, replyBacklog = 128 << 10, 256 << 10
	// batchWorth is how much is worth a system call at once.
	batchWorth = 32 << 10
	// A short message gets a datagram of its own if that keeps to this rate, with bursts of this many. Beyond that,
	// messages share datagrams, which go at the next poll.
	aloneEvery, aloneBurst = 20 * time.Microsecond, 16
)

// frameWord precedes each message in the stream, which is padded to whole words.
//
//	63     32 31       0
//	|  lane  |  length  |
type frameWord uint64

func (w frameWord) length() int        { return int(uint32(w)) }
func (w frameWord) padded() int        { return raw.RoundUp(w.length(), 8) }
func (w frameWord) lane() conduit.Lane { return conduit.Lane(w >> 32) }

var padding [8]byte

// Send adds a message to the peer's stream, or returns false if the lane is full.
func (c *endpoint) Send(rank int, lane conduit.Lane, head []uint64, payload []byte) bool {
	p := c.peer(rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped {
		return true
	}
	word := frameWord(8*len(head)+len(payload)) | frameWord(lane)<<32
	long := len(payload) >= batchWorth
	if lane == conduit.Request && (p.conn.Unsent() >= requestBacklog || p.conn.PeerChoked() || long && c.worthWaiting(p, 8+word.padded())) {
		if p.path.race != nil {
			p.path.race.noteBacklog(true, clock())
		}
		return false
	}
	p.frame[0] = uint64(word)
	frame, pad := raw.Bytes(p.frame[:1+copy(p.frame[1:], head)]), padding[:-len(payload)&7]
	if long {
		l, now := lend(&p.conn, frame, payload, pad), clock()
		c.transmitWith(p, &l, now, now)
		l.store(&p.conn, l.end)
		return true
	}
	p.conn.Write(frame)
	p.conn.Write(payload)
	p.conn.Write(pad)

	bulk := p.conn.Unsent() >= batchWorth
	if lane == conduit.Reply && c.delivering == p && !bulk {
		return true // it goes with the other replies to what has just arrived
	}
	now := clock()
	if bulk || p.conn.InFlight() == 0 || p.maySendAlone(now) {
		c.transmit(p, now, now)
	} else if now < p.deadline {
		c.schedule(p, now)
	}
	return true
}

// worthWaiting reports whether a long message is best left with its sender for now, which spares it a copy.
func (c *endpoint) worthWaiting(p *peer, bytes int) bool {
	if p.blocked != nil {
		now := clock()
		c.transmit(p, now, now)
	}
	return p.blocked != nil || p.conn.WorthWaiting(bytes)
}

// maySendAlone is a token bucket. burstEnd is when it would be full again.
func (p *peer) maySendAlone(now time.Duration) bool {
	if p.burstEnd-now > aloneBurst*aloneEvery {
		return false
	}
	p.burstEnd = max(p.burstEnd, now) + aloneEvery
	return true
}

// CanReply reports whether the stream to a peer has room for any reply.
func (c *endpoint) CanReply(rank int) bool {
	p := c.peer(rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conn.Unsent() < replyBacklog
}

// blockedRetry is how soon a batch is offered again to a socket that was full.
const blockedRetry = 50 * time.Microsecond

// transmit sends all that may go, with any acknowledgement that is due by the given time, and sets the peer's
// deadline. The caller holds p.mu.
func (c *endpoint) transmit(p *peer, now, ackBy time.Duration) { c.transmitWith(p, nil, now, ackBy) }

// transmitWith is transmit, where the stream may end with a loan.
func (c *endpoint) transmitWith(p *peer, l *loan, now, ackBy time.Duration) {
	if now >= p.path.retryAt {
		c.greet(p, now)
	}
	if p.path.several {
		c.review(p, now)
	}
	p.kept.dropBefore(p.conn.Acked())
	if p.blocked != nil {
		c.emit(p, p.blocked)
	}
	for p.blocked == nil && p.conn.Ready() {
		before := p.conn.Retransmitted()
		n := p.conn.NextData(now, &p.header, min(perBatch(p.path.size), int(epochLength-p.conn.NextNumber()%epochLength)))
		if n == 0 {
			break
		}
		if again := p.conn.Retransmitted() - before; again != 0 {
			c.retransmitted.Add(again)
		}
		c.emit(p, c.pack(p, l, n))
	}
	if p.path.race != nil {
		p.path.race.noteBacklog(p.conn.Unsent() > 0, now)
	}
	if p.blocked == nil && p.conn.NextAck(now, ackBy, &p.header) {
		p.header.Ranges = p.header.Ranges[:min(len(p.header.Ranges), p.mss()/rangeSize)]
		b := newBatch()
		envelope{sender: c.config.Rank, kind: kindAck, number: p.header.Number}.encode(b.data(), p.tag)
		b.add(p.out.finish(b.data(), envelopeSize+encodeHeader(b.data()[envelopeSize:], &p.header)))
		c.emit(p, b)
	}
	deadline := min(p.conn.Deadline(), p.path.retryAt)
	if p.blocked != nil {
		deadline = now + blockedRetry
	}
	c.schedule(p, deadline)
}

// leaves sends a batch or hands it over, unless there is no room. Any other failure is as a loss on the way.
func (c *endpoint) leaves(p *peer, b *batch) bool {
	// No datagram may overtake those in the queue, or they would seem lost. One that is alone is best sent from here.
	if c.transmitter != nil && (p.queued.Load() > 0 || b.length >= batchWorth && p.conn.InFlight() > b.count) {
		if c.transmitter.offer(handover{b, p.path.route, &p.queued}) {
			return true
		}
		if p.queued.Load() > 0 {
			return false
		}
	}
	err := c.sockets.send(b, &p.path.route)
	return err == nil || !errors.Is(err, errFull)
}

// emit sends a batch, or holds it back as p.blocked.
func (c *endpoint) emit(p *peer, b *batch) {
	if !c.leaves(p, b) {
		p.blocked = b
		return
	}
	c.sent.Add(uint64(b.count))
	if p.blocked = nil; b.holds.End != 0 {
		p.kept.add(b)
	} else {
		b.release()
	}
}
