package rma

import (
	"cmp"
	"sync"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

// A proxy operation is work on a device that one rank asks of another. The other does it on a goroutine, as a driver
// may block, and then sends the outcome as a request of its own. So a slow device delays no other message.
type verb uint8

const (
	proxyPut        verb = iota // the payload, in pieces, is the data
	proxyGet                    // the outcome is the data
	proxyMove                   // a copy within the rank
	proxyAtomic                 // the source's two arguments are its value and wanted value, and its code is beside the segment. The outcome is the old value
	proxyRevoke                 // give up one of the asker's segments
	proxyAccumulate             // a put of described pieces, whose code is beside the segment
)

// The arguments of wire.Proxy, after those of any bulk request.
const (
	argTicket = putArgs + iota // and the verb, in the low byte
	argBytes
	argDescribed // 0 for contiguous bytes; else the length of an encoded pieces.Set, which is sent before any data
	argSourceSegment
	argSourceOffset
	proxyArgs
)

// The arguments of wire.ProxyResult, after those of any bulk request.
const (
	argResultTicket = engine.BulkArgs + iota
	argFault        // 1 if the payload is an error
	resultArgs
)

const (
	// proxyWindow is the weight of proxy operations from which a rank starts no more for one peer. It bounds that
	// peer's memory.
	proxyWindow = 3 * staging.StageBytes
	// leastWeight is what a proxy operation counts for, however little data it has.
	leastWeight = 64 << 10
)

func (v verb) hasData() bool { return v == proxyPut || v == proxyAccumulate }

// weight returns what a proxy operation for some bytes takes of the window.
func (v verb) weight(bytes int) int {
	switch v {
	case proxyPut, proxyGet, proxyAccumulate:
		return max(bytes, leastWeight)
	case proxyMove, proxyAtomic:
		return leastWeight
	}
	return 0 // others may be waiting for it, and there is only one for each segment
}

// tickets is the proxy operations that this rank has asked for.
type tickets struct {
	mu      sync.Mutex
	open    pending.Table[ticket]
	weights map[int]int      // by rank
	room    engine.WaitQueue // opened when a weight falls
}

type ticket struct {
	rank, weight int
	op           *engine.Op
	into         reassembly.Buffer
}

// proxyRequest describes a proxy operation for the bytes at a.
func proxyRequest(v verb, a Addr, bytes int) engine.Request {
	r := bulkRequest(wire.Proxy, a)
	r.Unanswered = true
	r.SetArgs(argTicket, uint64(v), uint64(bytes), 0, 0, 0)
	return r
}

// startProxyOp asks a rank for a proxy operation, once the window has room. A get's data goes to into.
func (st *SegmentTable) startProxyOp(rank int, r *engine.Request, into []byte) engine.Event {
	return st.startDescribed(rank, r, nil, into)
}

// startProxyPieces is startProxyOp for pieces, whose offsets count from the request's addresses. They are within the
// limits of an encoding, and packed in a put's or a get's data.
func (st *SegmentTable) startProxyPieces(rank int, r *engine.Request, set pieces.Set, into []byte) engine.Event {
	description := raw.Borrow(set.EncodedLen())
	set.Encode(description.Bytes())
	r.Args[argDescribed] = uint64(set.EncodedLen())
	return st.startDescribed(rank, r, description, into)
}

func (st *SegmentTable) startDescribed(rank int, r *engine.Request, description *raw.Loan, into []byte) engine.Event {
	t := ticket{rank: rank, op: st.Engine.NewOp()}
	t.weight = verb(r.Args[argTicket]).weight(int(r.Args[argBytes])) + int(r.Args[argDescribed])
	t.into = reassembly.Into(into)
	t.op.Add() // for the outcome
	var id pending.ID
	st.Engine.Await(&st.tickets.room, func() bool {
		id = st.tickets.issue(t)
		return id != 0
	})
	st.Engine.Expect(rank, 1)
	r.Op, r.Args[argTicket] = t.op, r.Args[argTicket]|uint64(id)<<8
	if description != nil {
		t.op.Then(func(error) { description.Return(nil) })
		head := *r
		head.Payload = description.Bytes()
		st.Engine.Post(rank, &head)
	}
	if description == nil || len(r.Payload) > 0 {
		st.Engine.Post(rank, r)
	}
	if err := st.Engine.Err(rank); err != nil { // it may have failed before the ticket could be seen
		st.failProxyOps(rank, err)
	}
	return st.Engine.Launch(r.Op)
}

// issue returns a ticket's ID, or 0 if the window is full.
func (ts *tickets) issue(t ticket) pending.ID {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t.weight > 0 && ts.weights[t.rank] >= proxyWindow {
		return 0
	}
	ts.weights[t.rank] += t.weight
	return ts.open.Add(t.rank, t)
}

// endProxyOp ends a ticket that has left the table. The caller holds st.tickets.mu.
func (st *SegmentTable) endProxyOp(t ticket, err error) {
	st.tickets.weights[t.rank] -= t.weight
	st.Engine.Expect(t.rank, -1)
	st.tickets.room.Open()
	t.op.Done(err)
}

// failProxyOps ends those that a rank, or engine.Everyone, has been asked for.
func (st *SegmentTable) failProxyOps(rank int, err error) {
	st.tickets.mu.Lock()
	defer st.tickets.mu.Unlock()
	for _, t := range st.tickets.open.TakeAll(rank) {
		st.endProxyOp(t, err)
	}
}

// serveProxyResult serves wire.ProxyResult.
func (st *SegmentTable) serveProxyResult(c *engine.Call) {
	if c.Has(resultArgs) && !st.takeProxyResult(c) {
		c.Reject()
	}
}

func (st *SegmentTable) takeProxyResult(c *engine.Call) (wellFormed bool) {
	st.tickets.mu.Lock()
	defer st.tickets.mu.Unlock()
	id := pending.ID(c.Args[argResultTicket])
	switch t := st.tickets.open.Find(c.Peer, id); {
	case t == nil:
		return false
	case c.Args[argFault] != 0:
		st.endProxyOp(st.tickets.open.Take(c.Peer, id), cmp.Or(wire.DecodeError(c.Payload), wire.ErrMalformed))
	case c.Args[engine.ArgRemaining] != uint64(t.into.Room()) || !t.into.AddWith(c.Payload, Move):
		return false
	case t.into.Room() == 0:
		st.endProxyOp(st.tickets.open.Take(c.Peer, id), nil)
	}
	return true
}
