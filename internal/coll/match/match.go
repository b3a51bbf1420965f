// Package match pairs the sends between a team's members with their receives.
//
// Short data travels at once, in an eager message that waits in the receiver's unexpected queue until it is taken. Long
// data moves only once its receiver is ready, by a rendezvous that either end may begin:
//
//   - A receiver that knows the length posts its buffer, which sends a clear-to-send. The sender takes that and puts the
//     data, by RDMA where it can (rdma.go). One goroutine at a time posts and puts.
//   - A sender sends a request-to-send, whose header says where the data lies. The receiver takes that, gets the data and
//     finishes with the message, which the sender then hears of.
//
// Messages from one member are taken in the order in which they were sent. Their headers mean nothing to an Endpoint, so
// each user brings its own checks. With a window, credits bound what a member has to keep for another.
//
// A Tagged (tagged.go) is an Endpoint that matches by source and tag as messages arrive, for any number of goroutines.
//
// Nothing here waits for a match. Every arrival rings the engine, and a user's own wait decides when a death, a close or
// a context ends it.
package match

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

// A Sort says what a message is for. On the wire it shares a word with the message's operand.
//
//	| team's key | operand (56), sort (8) | header ... | payload |
type Sort uint8

// The sorts.
const (
	Eager         Sort = iota
	RequestToSend      // its sender waits until the receiver has finished with it
	clearToSend        // the operand is the posted receive
	credit             // the operand is the cost of the messages that its sender has finished with since its last

	// News of a Put by RDMA, whose header is the receive.
	written   // the next piece is there
	emptied   // a half of the stage is free
	withdrawn // nothing more is to be written, for any receive. The answer follows what has been

	// Those of a Tagged alone. The operand of the first four is the send.
	offered   // a request-to-send from behind a full window
	declined  // no receive has taken the offer
	discarded // a receive has taken the message, and cannot hold its data
	retracted // the send has been cancelled
	wanted    // the header is a tag, whose messages are to be offered
	unwanted  // no tag is wanted any more
)

// Where the team's key lies in a message, and in the data of a Put. The word with the operand follows it.
const (
	MessageKey = 0
	DataKey    = engine.BulkArgs
)

const (
	maxHeader = 6 // words
	// fragmentArgs is more than any message has, which tells the data of a Put from one where both have one handler.
	fragmentArgs = 2 + maxHeader + 1
	// overhead is what a message costs of a window beside its payload.
	overhead = 256
)

// KeyIndex returns where the team's key lies in a call for a layer's endpoint.
func KeyIndex(c *engine.Call) int {
	if len(c.Args) == fragmentArgs {
		return DataKey
	}
	return MessageKey
}

// A Message is one that has arrived.
type Message struct {
	Header [maxHeader]uint64 // padded with zeros
	Data   *raw.Loan         // nil if there is no payload. Whoever takes the message returns it

	sort    Sort
	source  int
	cost    uint64
	receive pending.ID
}

// Payload returns what Data holds.
func (m *Message) Payload() []byte {
	if m.Data == nil {
		return nil
	}
	return m.Data.Bytes()
}

// An Endpoint is one member's part in a stream of messages, which match only within it.
type Endpoint struct {
	Engine  *engine.Engine
	Table   *rma.SegmentTable
	Members *group.Group
	Handler wire.HandlerID // whose service finds the Endpoint by Key, and calls Serve
	Key     uint64
	Window  uint64 // bounds the cost of what one member has sent another and that one has not finished with; or 0

	arrivals atomic.Uint64
	tagged   *Tagged // of which this is a part, if any. All its traffic goes to Handler

	borrowed rma.Stage // belongs to the goroutine that posts

	mu      sync.Mutex // the handlers take it
	closed  bool
	peers   map[int]*peer
	posted  pending.Table[receive]
	writes  []*write // kept for reuse
	writing int      // how many of those are in use. Only the goroutine that puts changes it, or else a Tagged
}

// A receive is a posted buffer.
type receive struct {
	reassembly.Buffer
	from  int
	piece int       // the bytes for each signal, or 0 if it has no grant
	stage rma.Stage // empty if the grant is of the buffer itself

	letter *letter // for a Tagged
}

type peer struct {
	unexpected, cleared queue
	sent, credited      uint64 // the costs so far of messages to the peer
	held, owed          uint64 // the costs of those from it: not yet finished with, and finished with but not yet credited
	withdrawn           bool   // it has taken back its grants, and makes no more
}

func cost(payload int) uint64 { return overhead + uint64(payload) }

func (x *peer) hasRoom(cost, window uint64) bool { return x.sent+cost-x.credited <= window }

// finish frees a cost, and returns the credit to send for it now, if any.
func (x *peer) finish(cost, window uint64, awaited bool) (freed uint64) {
	x.held -= cost
	if x.owed += cost; awaited || x.owed >= window/4 {
		freed, x.owed = x.owed, 0
	}
	return freed
}

// queue is first in, first out, and allocates only to grow.
type queue struct {
	messages []Message
	head     int
}

func (q *queue) pop(m *Message) bool {
	if q.head == len(q.messages) {
		return false
	}
	*m = q.messages[q.head]
	if q.head++; 2*q.head >= len(q.messages) {
		q.messages, q.head = slices.Delete(q.messages, 0, q.head), 0
	}
	return true
}

// lock takes p.mu, and returns what is kept about a member.
func (p *Endpoint) lock(member int) *peer {
	p.mu.Lock()
	return p.peer(member)
}

// peer is called with p.mu held.
func (p *Endpoint) peer(member int) *peer {
	x := p.peers[member]
	if x == nil {
		if x = new(peer); p.peers == nil {
			p.peers = map[int]*peer{}
		}
		p.peers[member] = x
	}
	return x
}

func (p *Endpoint) send(to int, sort Sort, operand uint64, payload []byte, header []uint64) error {
	args := [2 + maxHeader]uint64{p.Key, operand<<8 | uint64(sort)}
	return p.Engine.Send(p.Members.JobRank(to), p.Handler, args[:2+copy(args[2:], header)], payload)
}

// Send sends a message, for which any window has room. It keeps neither slice. It returns a mark for Finished.
func (p *Endpoint) Send(to int, sort Sort, payload []byte, header ...uint64) (mark uint64, err error) {
	if p.Window != 0 {
		x := p.lock(to)
		x.sent += cost(len(payload))
		mark = x.sent
		p.mu.Unlock()
	}
	return mark, p.send(to, sort, 0, payload, header)
}

// HasRoom reports whether the window lets a member be sent a payload of so many bytes.
func (p *Endpoint) HasRoom(to, bytes int) bool {
	x := p.lock(to)
	defer p.mu.Unlock()
	return x.hasRoom(cost(bytes), p.Window)
}

// Finished reports whether a member has finished with the request-to-send that has a mark, and with all before it.
func (p *Endpoint) Finished(to int, mark uint64) bool {
	x := p.lock(to)
	defer p.mu.Unlock()
	return x.credited >= mark
}

// Take sets m to a member's oldest eager message or request-to-send, and reports whether there is one.
func (p *Endpoint) Take(from int, m *Message) bool {
	x := p.lock(from)
	defer p.mu.Unlock()
	return x.unexpected.pop(m)
}

// Finish frees a message's share of the window. It tells the sender if that waits to hear, or is running out of room.
func (p *Endpoint) Finish(m *Message) error {
	freed := p.lock(m.source).finish(m.cost, p.Window, m.sort != Eager)
	if p.mu.Unlock(); freed == 0 {
		return nil
	}
	return p.send(m.source, credit, freed, nil, nil)
}

// Post sends a member a clear-to-send for buf, which is not empty. buf is in use until it is Received or withdrawn.
func (p *Endpoint) Post(from int, buf []byte, header ...uint64) (pending.ID, error) {
	r := receive{Buffer: reassembly.Into(buf), from: from}
	var payload []byte
	if g, ok := p.offer(&r, buf); ok {
		payload = raw.BytesOf(&g)
	}
	p.mu.Lock()
	id := p.posted.Add(from, r)
	p.mu.Unlock()
	return id, p.send(from, clearToSend, uint64(id), payload, header)
}

// fulfil ends a receive that is full. The caller holds p.mu.
func (p *Endpoint) fulfil(from int, id pending.ID) {
	r := p.posted.Take(from, id)
	if r.stage.Release(); r.letter != nil {
		p.tagged.landed(r.letter)
	}
}

// Received reports whether a posted buffer is full.
func (p *Endpoint) Received(from int, receive pending.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.posted.Find(from, receive) == nil
}

// Withdraw takes back every posted buffer, and returns once no data can reach one. It follows FinishPuts, and no Post
// follows it. Data that still comes in messages is dropped.
func (p *Endpoint) Withdraw() {
	p.mu.Lock()
	receives := p.posted.TakeAll(pending.Everyone)
	p.mu.Unlock()
	p.revoke(receives)
}

// TakeClearToSend is Take for a member's oldest clear-to-send.
func (p *Endpoint) TakeClearToSend(from int, m *Message) bool {
	x := p.lock(from)
	defer p.mu.Unlock()
	return x.cleared.pop(m)
}

// Put answers a clear-to-send with the data, which must not change until FinishPuts has returned.
func (p *Endpoint) Put(cleared *Message, data []byte, op *engine.Op) {
	g, granted := p.grantIn(cleared.Payload(), cleared.source)
	switch cleared.Data.Return(nil); {
	case !granted:
		p.putInMessages(cleared.source, cleared.receive, data, op)
	case !g.fits(data):
		p.Engine.Fail(p.Members.JobRank(cleared.source), wire.ErrMalformed)
		p.putInMessages(cleared.source, cleared.receive, data, op) // which gives op the failure
	default:
		x := p.lock(cleared.source)
		defer p.mu.Unlock()
		if w := p.newWrite(g, cleared.source, cleared.receive, data); !x.withdrawn {
			p.startWrite(w, op)
		}
	}
}

func (p *Endpoint) putInMessages(to int, receive pending.ID, data []byte, op *engine.Op) {
	r := engine.Request{Handler: wire.TeamData, Payload: data, Bulk: true, Op: op, Unanswered: true}
	if r.SetArgs(DataKey, p.Key, uint64(receive)); p.tagged != nil {
		r.Handler, r.NArgs = p.Handler, fragmentArgs
	}
	p.Engine.Post(p.Members.JobRank(to), &r)
}

// Close drops the messages that have not been taken, and any that still come.
func (p *Endpoint) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.peers = true, nil
}

// Arrivals changes after anything arrives, so that a waiter takes the lock only then.
func (p *Endpoint) Arrivals() uint64 { return p.arrivals.Load() }

func (p *Endpoint) arrived() {
	p.arrivals.Add(1)
	p.Engine.Ring()
}

// Serve handles a member's message.
func (p *Endpoint) Serve(c *engine.Call, from int) {
	if !c.Has(2) {
		return
	}
	operand := c.Args[1] >> 8
	m := Message{sort: Sort(c.Args[1]), source: from, cost: cost(len(c.Payload)), receive: pending.ID(operand)}
	if copy(m.Header[:], c.Args[2:]); len(c.Payload) > 0 {
		m.Data = raw.Borrow(len(c.Payload))
		copy(m.Data.Bytes(), c.Payload)
	}
	x, wellFormed := p.lock(from), true
	switch {
	case p.closed:
	case m.sort == credit:
		x.credited += operand
	case m.sort == clearToSend && p.Window == 0: // no credit would bound these
		x.cleared.messages = append(x.cleared.messages, m)
	case m.sort <= RequestToSend && (p.Window == 0 || x.held+m.cost <= p.Window):
		x.held += m.cost
		x.unexpected.messages = append(x.unexpected.messages, m)
	default:
		wellFormed = false
	}
	if p.mu.Unlock(); !wellFormed {
		c.Reject()
	}
	p.arrived()
}

// ServeData handles a fragment of a member's Put.
func (p *Endpoint) ServeData(c *engine.Call, from int) {
	if !c.Has(DataKey + 2) {
		return
	}
	receive := pending.ID(c.Args[DataKey+1])
	p.mu.Lock()
	buf := p.posted.Find(from, receive)
	full := buf != nil && buf.AddWith(c.Payload, rma.Move) && buf.Room() == 0
	if full {
		p.fulfil(from, receive)
	}
	if p.mu.Unlock(); full {
		p.arrived()
	}
}
