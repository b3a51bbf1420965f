package udp

import (
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// accept takes the first of some datagrams that are stride apart, with the rest of its run, and returns how many bytes
// those were. p is their sender, unless all were dropped.
func (c *endpoint) accept(sink conduit.Sink, datagrams []byte, stride int, now time.Duration) (p *peer, k kind, used int) {
	first := datagrams[:min(stride, len(datagrams))]
	e, ours := c.recognise(first)
	if !ours {
		c.foreign.Add(1)
		return nil, 0, len(first)
	}
	sender, texts, data, used := c.authenticate(e, datagrams, len(first))
	if sender == nil {
		c.corrupt.Add(uint64(max(len(texts), 1)))
		return nil, 0, used
	}
	filter := &sender.filter
	if e.kind.greets() {
		filter = &sender.greetings
	}
	// Each stretch of genuine and new datagrams is taken as one.
	for from, to, n := 0, 0, 0; from < len(texts); from, to, n = to+1, to+1, 0 {
		for ; to < len(texts) && c.admit(filter, e.number+uint64(to), texts[to].Genuine); to++ {
			n += len(texts[to].Dst)
		}
		if to > from {
			p = sender
			c.take(sink, p, datagrams[from*stride:], to-from, data[:n], now)
		}
		if to < len(texts) {
			data = data[n+len(texts[to].Dst):]
		}
	}
	return p, e.kind, used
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

// authenticate verifies the run that e begins, and returns its data end to end. It returns the sender if some of the run is
// genuine, and makes the sender's state only then.
func (c *endpoint) authenticate(e envelope, datagrams []byte, stride int) (p *peer, texts []simd.Text, data []byte, used int) {
	if e.sender >= len(c.peers) || e.sender == c.config.Rank {
		return nil, nil, nil, stride
	}
	stranger := c.guard(e.sender, c.config.Rank)
	g := &stranger
	if p = c.peers[e.sender].Load(); p != nil {
		g = &p.in
	}
	overhead := g.overhead()
	sound := func(datagram []byte) bool { return len(datagram) >= dataAt+overhead && len(datagram)%8 == 0 }
	if !sound(datagrams[:stride]) || !wellFormed(e.kind, datagrams[:stride-overhead]) {
		return nil, nil, nil, stride
	}
	key, ok := g.key(e.number)
	if !ok {
		return nil, nil, nil, stride
	}
	n, count := 0, 0
	for datagram, more := datagrams[:stride], true; more; {
		t := &c.texts[count]
		t.Src = describe(t, datagram)
		t.Dst = c.plain[n:][:len(t.Src)-overhead]
		n, count, used = n+len(t.Dst), count+1, used+len(datagram)
		next := datagrams[used:min(used+stride, len(datagrams))]
		datagram, more = next, e.kind == kindStream && count < len(c.texts) && sound(next) && follows(datagram, next, len(t.Dst))
	}
	texts = c.texts[:count]
	verify(key, texts)
	for i := range texts {
		if texts[i].Genuine {
			p = c.peer(e.sender)
			p.in.keep(e.number, key)
			return p, texts, c.plain[:n], used
		}
	}
	return nil, texts, nil, used
}

// admit reports whether to take a datagram, and counts it if not.
func (c *endpoint) admit(filter *reliable.Filter, number uint64, genuine bool) bool {
	switch {
	case !genuine:
		c.corrupt.Add(1)
	case !filter.Admit(number):
		c.replayed.Add(1)
	default:
		return true
	}
	return false
}

// take acts on a run of count datagrams that begins with first.
func (c *endpoint) take(sink conduit.Sink, p *peer, first []byte, count int, data []byte, now time.Duration) {
	c.received.Add(uint64(count))
	var early []byte
	p.mu.Lock()
	switch e := decodeEnvelope(first); {
	case p.dropped:
		data = nil
	case e.kind.greets():
		c.greeted(p, e.kind, decodeGreeting(first[envelopeSize:]), c.sockets.source, now)
		data = nil
	default:
		data = decodeHeader(&c.header, e, first[envelopeSize:], data)
		c.header.More = count - 1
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
}
