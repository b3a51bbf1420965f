package engine

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Call is a message for one of the runtime's own handlers, valid until that returns. A request that is owed an
// answer gets an empty one unless the handler gives its own.
type Call struct {
	Peer    int
	Args    []uint64
	Payload []byte
	Lane    conduit.Lane

	engine    *Engine
	from      *peer
	token     uint32 // zero once answered
	postponed bool
}

// Deliver implements conduit.Sink.
func (e *Engine) Deliver(rank int, lane conduit.Lane, message []byte) bool {
	p := e.peer(rank)
	if p.failure.Load() != nil {
		return true
	}
	raw.StoreRelease(&p.heard, 1)
	e.Race.Acquire(uint64(rank), uint64(e.Rank))
	if p.staged != nil && lane == conduit.Reply && e.holdBack(p, message) {
		return true
	}
	words := raw.Words(message)
	if len(words) == 0 || wire.Header(words[0]).Args() >= len(words) {
		e.Fail(rank, wire.ErrMalformed)
		return true
	}
	header := wire.Header(words[0])
	end := 1 + header.Args()
	args, payload := words[1:end:end], []byte(nil)
	if len(message) > 8*end {
		payload = message[8*end : len(message) : len(message)]
	}
	if header.Handler() >= wire.FirstUserHandler {
		if err := e.RunHandler(rank, lane, header.Handler(), args, payload); err != nil {
			e.Drop(rank, lane, header.Handler(), err)
		}
		p.traffic.Received.addAlone(len(payload))
		return true
	}
	call := &e.call
	call.Peer, call.Args, call.Payload, call.Lane = rank, args, payload, lane // a literal's copy would stall on its own stores
	call.engine, call.from, call.token, call.postponed = e, p, header.Token(), false
	e.services[header.Handler()](call)
	if call.postponed {
		return false
	}
	call.Answer(nil, nil)
	p.traffic.Received.addAlone(len(payload))
	return true
}

// Has reports whether the call has at least n arguments, and fails the peer if not.
func (c *Call) Has(n int) bool {
	if len(c.Args) < n {
		c.Reject()
	}
	return len(c.Args) >= n
}

// Reject fails the peer for a malformed message.
func (c *Call) Reject() {
	c.token = 0
	c.engine.Fail(c.Peer, wire.ErrMalformed)
}

// Answer sends the request's answer, if one is still owed: a payload, an error, or both if they fit one message.
func (c *Call) Answer(payload []byte, err error) {
	if c.token == 0 || c.Lane != conduit.Request {
		return
	}
	token := c.token
	c.token = 0
	if err == nil {
		c.engine.sendReply(c.from, wire.Answer, token, nil, payload)
		return
	}
	c.engine.sendReply(c.from, wire.Answer, token, []uint64{uint64(len(payload))}, slices.Concat(payload, wire.EncodeError(err)))
}

// Postpone reports whether there is no room for another reply. If so the handler returns, and is given the same
// message again later. Only a handler that causes several replies needs it.
func (c *Call) Postpone() bool {
	c.postponed = !c.from.conduit.CanReply(c.Peer)
	return c.postponed
}

func (e *Engine) sendReply(p *peer, handler wire.HandlerID, token uint32, args []uint64, payload []byte) {
	e.Race.Release(uint64(e.Rank), uint64(p.rank))
	if !p.conduit.Send(p.rank, conduit.Reply, fillHead(&e.head, handler, token, args), raw.Hide(payload)) {
		panic(fmt.Sprintf("gex: the conduit to rank %d delivered a request with no room for its reply", p.rank))
	}
	p.traffic.Replies.addAlone(len(payload))
}

// answered serves wire.Answer. It has no arguments, or the offset of an error that ends the payload.
func (e *Engine) answered(c *Call) {
	p, token, payload := c.from, c.token, c.Payload
	var err error
	if len(c.Args) == 1 && c.Args[0] < uint64(len(payload)) {
		payload, err = payload[:c.Args[0]], wire.DecodeError(payload[c.Args[0]:])
	}
	p.mu.Lock()
	x := p.expected.TakeToken(token)
	p.ahead = p.transfers
	p.mu.Unlock()
	if x.op == nil {
		c.Reject()
		return
	}
	x.fulfil(payload, err)
}

// maxHeldBack is the bytes of replies that may wait behind a staged reply before progress waits for it too. A conduit
// always delivers replies, so nothing else would slow their sender.
const maxHeldBack = 4 << 20

// A stagedReply is one on the staged path, whose handling has left the progress lock for a while. Its fields are under
// that lock.
type stagedReply struct {
	worked   chan struct{}
	then     func()
	heldBack [][]byte // the peer's later replies
	bytes    int
}

// Stage finishes handling a reply in two steps: work, which may block, on a goroutine, and then under the progress
// lock. The peer's later replies wait for both. Neither may use the Call.
func (c *Call) Stage(work, then func()) {
	e, p, d := c.engine, c.from, &stagedReply{worked: make(chan struct{}), then: then}
	p.staged = d
	p.stagedReplies.Add(1)
	e.Yield()
	e.running.Go(func() {
		work()
		close(d.worked)
		e.lock()
		defer e.unlock()
		if p.staged == d && !e.stopped.Load() {
			e.endStaged(p)
		}
	})
}

// holdBack keeps a copy of a reply behind the peer's staged reply. It reports false if there is no longer one.
func (e *Engine) holdBack(p *peer, message []byte) bool {
	for p.staged != nil && p.staged.bytes > maxHeldBack {
		<-p.staged.worked
		e.endStaged(p)
	}
	d := p.staged
	if d == nil {
		return false
	}
	kept := raw.Aligned(len(message))
	d.heldBack, d.bytes = append(d.heldBack, kept), d.bytes+copy(kept, message)
	return true
}

func (e *Engine) endStaged(p *peer) {
	d := p.staged
	p.staged = nil
	defer p.stagedReplies.Add(-1)
	d.then()
	for i, message := range d.heldBack {
		d.heldBack[i], d.bytes = nil, d.bytes-len(message)
		if e.Deliver(p.rank, conduit.Reply, message); p.staged != nil {
			p.staged.heldBack, p.staged.bytes = d.heldBack[i+1:], d.bytes
			return
		}
	}
}
