package ibv

import (
	"slices"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// credits is the fragments of requests that a peer may have sent and not had handled.
	credits = 64
	// maxBacklog is the bytes of replies that may wait for room before requests are deferred.
	maxBacklog = 64 << 10
	// maxFragments is of one message. They are posted together, so no other's come between them.
	maxFragments = (conduit.MaxMessage + fragment - 1) / fragment
)

// A send's immediate data describes its fragment. One with no data only returns credits.
//
//	31        2    1      0
//	| credits | more | lane |
const (
	laneBit      = 1
	moreBit      = 2
	creditsShift = 2
)

func fragments(bytes int) int { return (bytes + fragment - 1) / fragment }

// Send implements conduit.Conduit. Replies go to the adapter together, at the end of their poll.
func (c *rail) Send(rank int, lane conduit.Lane, head []uint64, payload []byte) bool {
	p, front := c.peer(rank), raw.Bytes(head)
	p.mu.Lock()
	defer p.mu.Unlock()
	if lane == conduit.Request {
		cost := fragments(len(front) + len(payload))
		if p.credits < cost || !c.addMessage(p, lane, front, payload) {
			return false
		}
		p.credits -= cost
		c.post(p)
		return true
	}
	if len(p.backlog) > 0 || !c.addMessage(p, lane, front, payload) {
		kept := raw.Borrow(len(front) + len(payload))
		join(kept.Bytes(), front, payload)
		p.backlog, p.backlogBytes = append(p.backlog, kept), p.backlogBytes+len(kept.Bytes())
	}
	c.attend(p)
	return true
}

// CanReply implements conduit.Conduit.
func (c *rail) CanReply(rank int) bool { return c.peer(rank).backlogBytes < maxBacklog }

// join fills dst from front and then from rest, and returns what is left of each.
func join(dst, front, rest []byte) (_, _ []byte) {
	n := copy(dst, front)
	return front[n:], rest[copy(dst[n:], rest):]
}

// addMessage adds all of a message to the chain, or none. Like all below, it is called with p.mu held.
func (c *rail) addMessage(p *peer, lane conduit.Lane, front, rest []byte) bool {
	if !c.hasRoom(p) {
		return false
	}
	bytes := len(front) + len(rest)
	if bytes <= p.queue.Inline {
		c.makeWay(p, 1)
		r, data := p.queue.AddInline(bytes)
		join(data, front, rest)
		c.trackSend(p, r, uint32(lane), work{})
		return true
	}
	var room [maxFragments]int
	buffers := room[:fragments(bytes)]
	if !c.buffers.take(buffers, p.buffers) {
		return false
	}
	c.makeWay(p, len(buffers))
	for _, buffer := range buffers {
		data, flags := c.arena.send(buffer)[:min(bytes, fragment)], uint32(lane)
		front, rest = join(data, front, rest)
		if bytes -= len(data); bytes > 0 {
			flags |= moreBit
		}
		c.trackSend(p, p.queue.Add(c.arena.span(data)), flags, work{buffer: int32(buffer + 1), signaled: bytes == 0})
	}
	return true
}

func (c *rail) trackSend(p *peer, r *verbs.SendRequest, flags uint32, w work) {
	r.Op, r.Immediate, p.owed = verbs.OpSend, flags|uint32(p.owed)<<creditsShift, 0
	w.send = true
	if p.reads > 0 {
		r.Flags |= verbs.Fence // or the message could overtake them, and have their memory changed or closed
	}
	c.track(p, r, w)
}

// sendOwed posts the replies and credits that there is room for, and reports whether any were waiting for it.
func (c *rail) sendOwed(p *peer) (worked bool) {
	sent := 0
	for _, reply := range p.backlog {
		if !p.dropped && !c.addMessage(p, conduit.Reply, nil, reply.Bytes()) {
			break
		}
		p.backlogBytes -= len(reply.Bytes())
		reply.Return(nil)
		sent++
	}
	p.backlog = slices.Delete(p.backlog, 0, sent)
	if p.owed >= credits/2 && !p.dropped {
		worked = c.addMessage(p, conduit.Reply, nil, nil)
	}
	if p.queue != nil && !p.dropped {
		c.post(p)
	}
	return worked || sent > 0
}

// stride is the most writes or reads for one completion. It leaves room in the chain for a flush.
const stride = 4

// Transfer implements conduit.RDMA. Memory that is not registered passes through the send buffers.
func (c *rail) Transfer(rank int, t conduit.Transfer, token uint32) (bytes int, err error) {
	p := c.peer(rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.Window.Revoked.Load() {
		return 0, conduit.ErrRevoked
	}
	if p.ahead >= maxAhead || !c.hasRoom(p) {
		return 0, nil
	}
	c.makeWay(p, stride+1)
	last, whole := work{token: token, signaled: true}, t.Bytes
	flush := t.Write && (t.Window.Device || p.flush)
	if flush {
		last = work{}
	}
	switch region, _ := t.Device.(*registration); {
	case region != nil:
		if !region.use() {
			return 0, conduit.ErrRevoked
		}
		c.addInPlace(p, &t, region, region.addr+uintptr(t.At), last)
	case t.Write && t.Bytes <= p.queue.Inline:
		r, data := p.queue.AddInline(t.Bytes)
		c.trackTransfer(p, r, &t, copy(data, t.Host), last)
	default:
		if region = c.registry.locate(t.Host); region != nil && region.use() {
			c.addInPlace(p, &t, region, uintptr(raw.Data(t.Host)), last)
		} else if !c.addBounced(p, &t, last) {
			return 0, nil
		}
	}
	if flush {
		// The adapter acknowledges a write that may still be on its way to memory. A read cannot overtake it.
		back := conduit.Transfer{Window: t.Window, Offset: t.Offset - 1, Bytes: 1, Host: c.arena.memory[c.arena.scratchAt():][:1]}
		c.trackTransfer(p, p.queue.Add(c.arena.span(back.Host)), &back, 1, work{token: token, signaled: true})
	}
	c.post(p)
	return whole - t.Bytes, nil
}

// addInPlace adds requests on registered memory, whose one use the last of them takes over.
func (c *rail) addInPlace(p *peer, t *conduit.Transfer, region *registration, addr uintptr, last work) {
	last.region = region
	for i := 0; i < stride && t.Bytes > 0; i++ {
		n, w := min(t.Bytes, c.chunk), work{}
		if rest := t.Bytes - n; rest > 0 && rest < conduit.MinDeviceTransfer {
			n -= conduit.MinDeviceTransfer
		}
		if i == stride-1 || n == t.Bytes {
			w = last
		}
		c.trackTransfer(p, p.queue.Add(verbs.Span{Addr: addr, Length: uint32(n), Key: region.region.LocalKey}), t, n, w)
		addr += uintptr(n)
	}
}

func (c *rail) addBounced(p *peer, t *conduit.Transfer, last work) bool {
	var room [stride]int
	buffers := room[:min((t.Bytes+piece-1)/piece, stride)]
	if !c.buffers.take(buffers, p.buffers) {
		return false
	}
	for i, buffer := range buffers {
		data, w := c.arena.send(buffer)[:min(t.Bytes, piece)], work{}
		if i == len(buffers)-1 {
			w = last
		}
		if w.buffer = int32(buffer + 1); t.Write {
			copy(data, t.Host)
		} else {
			w.into = t.Host[:len(data)]
		}
		c.trackTransfer(p, p.queue.Add(c.arena.span(data)), t, len(data), w)
	}
	return true
}

// trackTransfer makes r move the next n bytes of t.
func (c *rail) trackTransfer(p *peer, r *verbs.SendRequest, t *conduit.Transfer, n int, w work) {
	r.Op, r.Remote, r.RemoteKey = verbs.OpWrite, t.Window.Addr+uint64(t.Offset), uint32(t.Window.Key>>p.keyShift)
	if w.read = !t.Write; w.read {
		r.Op = verbs.OpRead
	}
	w.moved, p.ahead = int32(n), p.ahead+n
	c.track(p, r, w)
	t.Advance(n)
}
