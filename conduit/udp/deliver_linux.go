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
