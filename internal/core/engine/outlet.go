package engine

import (
	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// An Outlet sends requests that have no answer to one handler of one rank, for as long as an allowance lasts. That is kept
// under the lane's lock, so a protocol with credits need take no lock of its own.
type Outlet struct {
	engine    *Engine
	to        *peer
	head      [5]uint64
	allowance uint64
}

// NewOutlet returns one with no allowance, whose requests have these two arguments and two more.
func (e *Engine) NewOutlet(rank int, handler wire.HandlerID, first, second uint64) *Outlet {
	return &Outlet{engine: e, to: e.peer(rank), head: [5]uint64{uint64(wire.NewHeader(handler, 4, 0)), first, second}}
}

// Allow replaces the allowance, and returns what was left of it.
func (o *Outlet) Allow(allowance uint64) (left uint64) {
	o.to.mu.Lock()
	defer o.to.mu.Unlock()
	left, o.allowance = o.allowance, allowance
	return left
}

// TrySend sends a request if the allowance covers its cost and the lane takes it at once. It does not keep payload.
func (o *Outlet) TrySend(cost, third, fourth uint64, payload []byte) (sent bool) {
	e, p := o.engine, o.to
	e.Race.Release(uint64(e.Rank), uint64(p.rank))
	p.mu.Lock()
	o.head[3], o.head[4] = third, fourth
	if cost > o.allowance || p.queue.len != 0 || p.failure.Load() != nil || !p.conduit.Send(p.rank, conduit.Request, o.head[:], raw.Hide(payload)) {
		p.mu.Unlock()
		return false
	}
	o.allowance -= cost
	p.traffic.Requests.addAlone(len(payload))
	p.mu.Unlock()
	e.leave()
	return true
}
