package rpc

import (
	"fmt"
	"math"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
)

type kind uint64

const (
	kindCall   kind = iota // with the request and its roots
	kindPost               // likewise
	kindPosts              // with requests, each after its length as a uvarint, and then their roots
	kindCancel             // the caller's context has ended; it is still owed an answer
	kindResult             // an answer, with the response
	kindFault              // an answer, with the error
	kindClosed             // an answer: the callee has closed the Func
)

// header is what a message says of its payload. The engine cuts the payload into pieces, and sends all of one message
// to a member before any of the next. Each piece has these arguments:
//
//	| offset | bytes from here on | bytes here | kind | id | roots (16), hops (16), nesting (32) | timeout |
//
// Two messages are of one piece, whose arguments are the id of what they answer. A call's refusal has it once. A batch's
// answer has it twice, and the payload is its error. A member that has closed sends them as replies, so that the other's
// Flush waits for them.
type header struct {
	kind    kind
	id      pending.ID    // of the call or batch, among its sender's
	nesting int           // how many calls it is made within
	timeout time.Duration // zero if there is none
	hops    int           // of its scope
	roots   int           // how many words at the end of the payload are its scope's roots
}

const (
	argKind = engine.BulkArgs + iota
	argID
	argScope
	argTimeout
	argCount
)

// send sends a message for a call, unless the endpoint has retired.
func (n *endpoint) send(member int, h header, payload []byte) {
	n.sending.RLock()
	defer n.sending.RUnlock()
	if !n.silent {
		n.transmit(member, h, payload)
	}
}

// transmit never waits, so a stalled member cannot keep a caller from its context. The windows bound what is queued.
func (n *endpoint) transmit(member int, h header, payload []byte) {
	r := engine.Request{Handler: n.service.Handlers[member], Payload: payload, Bulk: true}
	r.SetArgs(argKind, uint64(h.kind), uint64(h.id), uint64(h.roots)<<48|uint64(h.hops)<<32|uint64(h.nesting), uint64(h.timeout))
	n.engine.Post(n.members.JobRank(member), &r)
}

// transmitReturn answers a batch.
func (n *endpoint) transmitReturn(member int, id pending.ID, err error) {
	r := engine.Request{Handler: n.service.Handlers[member], Payload: wire.EncodeError(err)}
	r.SetArgs(0, uint64(id), uint64(id))
	n.engine.Post(n.members.JobRank(member), &r)
}

// receive is the handler.
func (n *endpoint) receive(m *wire.Message) {
	n.mu.Lock()
	wellFormed := n.accept(m)
	n.mu.Unlock()
	if !wellFormed {
		n.engine.Fail(m.Peer(), wire.ErrMalformed)
	}
}

func (n *endpoint) accept(m *wire.Message) (wellFormed bool) {
	from, args := m.Source(), m.Args()
	switch {
	case !n.opened:
		return false
	case len(args) == 2:
		n.outbox.returned(from, pending.ID(args[0]), wire.DecodeError(m.Payload()))
		return true
	case m.State() == wire.IsReply:
		return len(args) == 1 && n.answered(from, pending.ID(args[0]), outcome{err: errFuncClosed})
	case len(args) != argCount:
		return false
	}
	h := header{
		kind: kind(args[argKind]), id: pending.ID(args[argID]), timeout: time.Duration(args[argTimeout]),
		nesting: int(min(uint32(args[argScope]), maxNesting)), hops: int(uint16(args[argScope] >> 32)), roots: int(args[argScope] >> 48),
	}
	if h.nesting == maxNesting || h.hops > maxHops || h.roots > maxRoots {
		return false
	}
	remaining := args[engine.ArgRemaining]
	if n.unreachable(from) != nil {
		if remaining == uint64(len(m.Payload())) {
			n.refuse(m, h)
		}
		return true
	}
	limit := max(n.maxSize, wire.MaxError, 3*batchBytes)
	limit += min(8*h.roots, math.MaxInt-limit)
	data, whole, ok := n.partial.Add(from, args[engine.ArgOffset], remaining, m.Payload(), limit)
	end := len(data) - 8*h.roots
	if !whole || end < 0 {
		return ok && !whole
	}
	data, roots := data[:end:end], data[end:]
	switch h.kind {
	case kindCall:
		return n.startServing(from, h, data, roots)
	case kindPost, kindPosts:
		return n.inbox.arrive(from, h, data, roots)
	case kindCancel:
		if cancel := n.served[callName{from, h.id}]; cancel != nil {
			cancel(nil)
		}
		return true
	case kindResult, kindFault:
		return n.answered(from, h.id, outcome{data: data, isFault: h.kind == kindFault})
	case kindClosed:
		n.answered(from, h.id, outcome{err: errFuncClosed}) // the function's own answer may have come just before
		return true
	}
	return false
}

var errPostsTooLate = fmt.Errorf("%w, and posted calls came too late to run: call Quiesce first", errFuncClosed)

func (n *endpoint) refuse(m *wire.Message, h header) {
	switch handler, id := n.service.Handlers[m.Source()], uint64(h.id); h.kind {
	case kindCall:
		n.engine.Reply(m, handler, []uint64{id}, nil)
	case kindPost, kindPosts:
		n.engine.Reply(m, handler, []uint64{id, id}, wire.EncodeError(errPostsTooLate))
	}
}
