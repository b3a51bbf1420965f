package ofi

import (
	"errors"
	"slices"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

// maxHeld is the bytes that a lane may hold back before it counts as full.
const maxHeld = 64 << 10

// outLane is the sending end of a lane.
type outLane struct {
	sent, handled uint16
	held          []held
	heldBytes     int
}

// held is a message that waits for room, or for transfers.
type held struct {
	message *raw.Loan
	after   uint64 // the count of the peer's transfers that must be done
}

func (l *outLane) open() bool { return l.sent-l.handled < window }

func (l *outLane) full() bool { return l.heldBytes >= maxHeld || len(l.held) >= window }

// sender is whom a buffer is going to.
type sender struct {
	peer *peer
	kind kind
}

// Send implements conduit.Conduit.
func (c *endpoint) Send(rank int, lane conduit.Lane, head []uint64, payload []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, front := c.peer(rank), raw.Bytes(head)
	l, after := &p.out[lane], p.remote.fence(lane)
	switch {
	case p.dropped:
		return true
	case len(l.held) == 0 && after <= p.remote.done && c.postNext(p, lane, front, payload):
		return true
	case lane == conduit.Request && (l.full() || !l.open()):
		return false
	}
	l.held = append(l.held, held{joined(front, payload), after})
	l.heldBytes += len(front) + len(payload)
	c.enlist(p)
	return true
}

func joined(front, rest []byte) *raw.Loan {
	loan := raw.Borrow(len(front) + len(rest))
	copy(loan.Bytes()[copy(loan.Bytes(), front):], rest)
	return loan
}

// CanReply implements conduit.Conduit.
func (c *endpoint) CanReply(rank int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.peer(rank).out[conduit.Reply].full()
}

// enlist has polls post what a peer has waiting.
func (c *endpoint) enlist(p *peer) {
	if !p.listed {
		p.listed, c.waiting = true, append(c.waiting, p)
		c.disturb()
	}
}

// tell sends one of the conduit's own messages, now or later.
func (c *endpoint) tell(p *peer, k kind, n note, rest []byte) {
	n.epoch = c.rma.epoch
	if len(p.notes) > 0 || !c.post(p, k, 0, raw.BytesOf(&n), rest) {
		c.tellLater(p, k, n, rest)
	}
}

func (c *endpoint) tellLater(p *peer, k kind, n note, rest []byte) {
	n.epoch = c.rma.epoch
	p.notes = append(p.notes, joined(append([]byte{byte(k)}, raw.BytesOf(&n)...), rest))
	c.enlist(p)
}

func (c *endpoint) postNext(p *peer, lane conduit.Lane, front, rest []byte) bool {
	l := &p.out[lane]
	if !l.open() || !c.post(p, kind(lane), l.sent, front, rest) {
		return false
	}
	l.sent++
	return true
}

// post gives a message to the provider, or reports that there is no room.
func (c *endpoint) post(p *peer, k kind, number uint16, front, rest []byte) bool {
	if !c.reach(p) {
		return false
	}
	message, bytes, slot := c.scratch, headerSize+len(front)+len(rest), -1
	var err error
	if bytes > len(message) {
		if p.sending >= maxSending || !c.outbound.allows(p.sending) {
			return false
		}
		if slot, err = c.outbound.take(); err != nil {
			c.refused = true // those that it has will do
			return false
		}
		message = c.outbound.bytes(slot)
	}
	handled := [2]uint16{p.in[0].handled, p.in[1].handled}
	*headerOf(message) = header{token: c.token, from: uint32(c.job.Rank), kind: k, number: number, handled: handled}
	copy(message[headerSize+copy(message[headerSize:], front):], rest)
	if slot < 0 {
		err = c.port.Inject(p.address, message[:bytes])
	} else if err = c.port.Send(maxReceives+slot, p.address, c.outbound.local(slot, bytes)); err != nil {
		c.outbound.give(slot)
	} else {
		if slot >= len(c.senders) {
			c.senders = append(c.senders, make([]sender, slot+1-len(c.senders))...)
		}
		c.senders[slot] = sender{p, k}
		p.sending++
	}
	if !c.posted(p, err) {
		return false
	}
	p.in[0].told, p.in[1].told = handled[0], handled[1]
	return true
}

// posted reports whether the provider has taken an operation.
func (c *endpoint) posted(p *peer, err error) bool {
	if c.disturb(); errors.Is(err, libfabric.ErrAgain) {
		c.refused = true
	} else if err != nil {
		c.fail(p, err)
	}
	return err == nil
}

// reach reports whether a peer may be sent to. Its address is given to the provider only now, which saves memory.
func (c *endpoint) reach(p *peer) bool {
	if c.broken != nil {
		c.fail(p, c.broken)
	} else if !p.inserted && p.failure == nil {
		var err error
		_, name := splitCard(c.cards[p.rank])
		if p.address, err = c.port.Insert(name); err != nil {
			c.fail(p, err)
		}
		p.inserted = true
	}
	return p.failure == nil
}

// sent takes back a buffer.
func (c *endpoint) sent(slot int, err error) {
	s := c.senders[slot]
	c.outbound.give(slot)
	if s.peer.sending--; s.peer.dropped {
		c.outbound.lost--
	}
	if err != nil && s.kind != kindCredit && s.kind != kindEpoch { // which go unasked, to a peer that may have closed
		c.fail(s.peer, err)
	}
}

// postWaiting posts all that there is now room for.
func (c *endpoint) postWaiting() (worked bool) {
	c.refused = false
	kept := 0
	for i := 0; i < len(c.waiting); i++ { // it may grow meanwhile
		p := c.waiting[i]
		worked = len(p.remote.asks) > 0 && c.postGrants(p) || worked
		worked = c.postNotes(p) || worked
		worked = c.postTransfers(p) || worked
		worked = c.postHeld(p, conduit.Reply) || worked
		worked = c.postHeld(p, conduit.Request) || worked
		if p.owed() && c.post(p, kindCredit, 0, nil, nil) {
			worked = true
		}
		if p.listed = len(p.notes)+len(p.out[0].held)+len(p.out[1].held)+len(p.remote.asks)+p.remote.unposted() > 0 || p.owed(); p.listed {
			c.waiting[kept] = p
			kept++
		}
	}
	c.waiting = c.waiting[:kept]
	return worked
}

// owed reports whether a peer should be told of the room in its lanes, without waiting for a message to do so.
func (p *peer) owed() bool {
	return !p.dropped && max(p.in[0].handled-p.in[0].told, p.in[1].handled-p.in[1].told) >= window/2
}

func (c *endpoint) postNotes(p *peer) bool {
	n := 0
	for ; n < len(p.notes) && c.post(p, kind(p.notes[n].Bytes()[0]), 0, nil, p.notes[n].Bytes()[1:]); n++ {
		p.notes[n].Return(nil)
	}
	p.notes = slices.Delete(p.notes, 0, n)
	return n > 0
}

func (c *endpoint) postHeld(p *peer, lane conduit.Lane) bool {
	l, n := &p.out[lane], 0
	for ; n < len(l.held) && l.held[n].after <= p.remote.done && c.postNext(p, lane, nil, l.held[n].message.Bytes()); n++ {
		l.heldBytes -= len(l.held[n].message.Bytes())
		l.held[n].message.Return(nil)
	}
	l.held = slices.Delete(l.held, 0, n)
	return n > 0
}
