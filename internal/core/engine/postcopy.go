package engine

import (
	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// PostCopy is Post for a request that has no answer, and keeps neither slice: what a full lane refuses is queued as a copy.
// Unlike TrySend it never polls, so its caller may hold a lock that handlers take. It returns nil if the request has gone, and
// else an operation that ends when it does, of which the caller holds a part.
func (e *Engine) PostCopy(rank int, handler wire.HandlerID, args []uint64, payload []byte) *Op {
	p := e.peer(rank)
	e.Race.Release(uint64(e.Rank), uint64(rank))
	p.mu.Lock()
	if p.queue.len == 0 && p.failure.Load() == nil &&
		p.conduit.Send(rank, conduit.Request, fillHead(&p.head, handler, 0, args), raw.Hide(payload)) {
		p.traffic.Requests.addAlone(len(payload))
		p.mu.Unlock()
		return nil
	}
	p.mu.Unlock()
	loan := raw.Borrow(len(payload))
	copy(loan.Bytes(), payload)
	r := Request{Handler: handler, Payload: loan.Bytes(), Op: e.NewOp(), Unanswered: true}
	r.SetArgs(0, args...)
	r.Op.Then(func(error) { loan.Return(nil) })
	e.Post(rank, &r)
	return r.Op
}
