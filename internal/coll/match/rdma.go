package match

import (
	"context"
	"sync/atomic"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Where a route has RDMA, a clear-to-send carries a grant of registered memory, and a Put is writes there that are each
// followed by a signal. The memory is a stage, whose two halves take pieces in turn: the receiver's handler copies one out
// and says so, and the sender's writes the next. Only a buffer from Borrow is granted itself.
//
// An adapter writes without asking the receiver. So a grant ends only with its last signal, with the sender's answer to a
// withdrawal, or with the sender's death. That is why the program's memory is never granted, even in a registered segment:
// a call that fails would have to wait for a stopped sender.

// A grant is the payload of a clear-to-send.
type grant struct {
	rma.Landing
	bytes, piece int64
}

// A write is a Put by RDMA.
type write struct {
	grant
	window  conduit.Window
	to      int
	receive pending.ID
	data    []byte
	sent    int
	op      *engine.Op // nil once nothing more is to be sent

	// A Tagged's write has an op to itself, of which it holds a part.
	send pending.ID
	over atomic.Bool // that op has ended
}

// offer finds registered memory for a receive, or leaves it to messages.
func (p *Endpoint) offer(r *receive, buf []byte) (g grant, ok bool) {
	if len(buf) == 0 || !p.Engine.Transfers(p.Members.JobRank(r.from)) {
		return g, false
	}
	if g.Landing, ok = p.borrowed.Locate(buf); ok {
		r.piece = len(buf)
	} else if r.stage = p.Table.TakeStage(len(buf)); len(r.stage.Bytes) >= len(buf) {
		r.piece, g.Landing = len(buf), r.stage.Landing
	} else {
		r.piece, g.Landing = len(r.stage.Bytes)/2, r.stage.Landing
	}
	g.bytes, g.piece = int64(len(buf)), int64(r.piece)
	return g, r.piece > 0
}

// Borrow returns registered space in which a receive needs no copy, or nil. It lasts until the next Borrow, GiveBack or
// Withdraw.
func (p *Endpoint) Borrow(bytes int) []byte {
	if len(p.borrowed.Bytes) < bytes {
		p.borrowed.Release()
		if p.borrowed = p.Table.TakeWholeStage(bytes); p.borrowed.Bytes == nil {
			return nil
		}
	}
	return p.borrowed.Bytes[:bytes]
}

// GiveBack ends any Borrow.
func (p *Endpoint) GiveBack() { p.borrowed.Release() }

// grantIn returns the grant in a member's clear-to-send. It reports false if that is to be answered with messages.
func (p *Endpoint) grantIn(payload []byte, member int) (g grant, granted bool) {
	copy(raw.BytesOf(&g), payload)
	return g, len(payload) == len(raw.BytesOf(&g)) && p.Engine.Transfers(p.Members.JobRank(member))
}

func (g *grant) fits(data []byte) bool {
	return g.bytes == int64(len(data)) && g.piece > 0 && g.piece <= g.bytes
}

// newWrite is called with p.mu held, as startWrite is.
func (p *Endpoint) newWrite(g grant, to int, receive pending.ID, data []byte) *write {
	if p.writing == len(p.writes) {
		p.writes = append(p.writes, new(write))
	}
	w := p.writes[p.writing]
	p.writing++
	*w = write{grant: g, window: conduit.Window{Addr: g.Addr, Key: g.Key}, to: to, receive: receive, data: data}
	return w
}

func (p *Endpoint) startWrite(w *write, op *engine.Op) {
	w.op = op
	p.writePiece(w)
	p.writePiece(w)
}

// stop sends no more of a write.
func (w *write) stop(err error) {
	op := w.op
	if w.op = nil; op != nil && w.send != 0 {
		w.data = nil
		op.Done(err)
	}
}

// writePiece sends the next piece, if there is one. The caller holds p.mu.
func (p *Endpoint) writePiece(w *write) {
	if w.op == nil {
		return
	}
	piece, rank := int(w.piece), p.Members.JobRank(w.to)
	data := w.data[w.sent:min(w.sent+piece, len(w.data))]
	p.Engine.Post(rank, &engine.Request{Op: w.op, Transfer: conduit.Transfer{
		Window: &w.window, Offset: w.Offset + int64(w.sent%(2*piece)), Bytes: len(data), Write: true, Host: data,
	}})
	p.tell(w.to, written, w.receive, engine.Request{Op: w.op, Unanswered: true, Dependent: true})
	if w.sent += len(data); w.sent == len(w.data) {
		w.stop(nil)
	}
}

func (p *Endpoint) tell(member int, news Sort, receive pending.ID, r engine.Request) {
	if r.Handler = wire.TeamWrite; p.tagged != nil {
		r.Handler = p.Handler
	}
	r.SetArgs(0, p.Key, uint64(news), uint64(receive))
	p.Engine.Post(p.Members.JobRank(member), &r)
}

// Unsent returns a member that has yet to make room for all of a Put, if there is one. One that has withdrawn never does.
func (p *Endpoint) Unsent() (member int, found bool) {
	if p.writing == 0 {
		return 0, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.writes[:p.writing] {
		if w.sent < len(w.data) {
			return w.to, true
		}
	}
	return 0, false
}

// FinishPuts sends no more of the Puts that were given op, ends the caller's part in that, and waits for it. Its error is
// conduit.ErrRevoked if a receiver has withdrawn.
func (p *Endpoint) FinishPuts(op *engine.Op) error {
	if p.writing == 0 {
		return p.Engine.Launch(op).Wait(context.Background())
	}
	p.mu.Lock()
	for _, w := range p.writes[:p.writing] {
		w.op, w.data = nil, nil
	}
	p.mu.Unlock()
	err := p.Engine.Launch(op).Wait(context.Background())
	p.mu.Lock()
	p.writing = 0 // only now, since a withdrawal must find the windows of the writes that are queued
	p.mu.Unlock()
	return err
}

// revoke ends the grants of receives that have left the table. It does not wait for their senders: the scratch is kept
// from other use for as long as one has not answered.
func (p *Endpoint) revoke(receives []receive) {
	op := p.Engine.NewOp()
	for _, r := range receives {
		if r.piece != 0 {
			p.tell(r.from, withdrawn, 0, engine.Request{Op: op})
			p.Engine.AwaitDrop(p.Members.JobRank(r.from))
		}
	}
	borrowed := p.borrowed
	p.borrowed = rma.Stage{}
	op.Then(func(error) {
		borrowed.Release()
		for i := range receives {
			receives[i].stage.Release()
		}
	})
	p.Engine.Launch(op)
}

// ServeWrite handles a member's news of a Put by RDMA.
func (p *Endpoint) ServeWrite(c *engine.Call, from int) {
	if !c.Has(3) {
		return
	}
	id, x, wellFormed := pending.ID(c.Args[2]), p.lock(from), true
	switch Sort(c.Args[1]) {
	case written:
		wellFormed = p.takePiece(from, id)
	case emptied:
		for _, w := range p.writes[:p.writing] {
			if w.to == from && w.receive == id {
				p.writePiece(w)
			}
		}
	case withdrawn:
		x.withdrawn = true
		for _, w := range p.writes[:p.writing] {
			if w.to == from {
				w.window.Revoked.Store(true)
				w.stop(conduit.ErrRevoked)
			}
		}
	default:
		wellFormed = false
	}
	if p.mu.Unlock(); !wellFormed {
		c.Reject()
	}
	p.arrived()
}

// takePiece reports false for a receive that has no grant. The caller holds p.mu.
func (p *Endpoint) takePiece(from int, id pending.ID) bool {
	r := p.posted.Find(from, id)
	if r == nil || r.piece == 0 {
		return r == nil
	}
	if r.stage.Bytes != nil {
		r.AddWith(r.stage.Bytes[len(r.Bytes())%(2*r.piece):][:min(r.piece, r.Room())], rma.Move)
	}
	switch {
	case r.stage.Bytes == nil || r.Room() == 0:
		p.fulfil(from, id)
	case r.Room() > r.piece: // which is in the other half
		p.tell(from, emptied, id, engine.Request{})
	}
	return true
}
