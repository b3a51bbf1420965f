package match

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A Send is a message that cannot leave at once. It belongs to the Tagged from Start until its operation ends.
type Send struct {
	To, Tag int
	Type    uint64
	Data    []byte
	Owner   Owner // may be nil

	op      *engine.Op // nil once it has gone, or its Put has begun
	links   [2]link[Send]
	id      pending.ID // while its receiver has the envelope
	offered bool       // at some time, so that its receiver may remember the envelope
}

// An Owner is the maker of a send or a receive that nobody may be waiting for.
type Owner interface {
	// Failed returns the error with which the operation is about to end. It runs under the Tagged's lock.
	Failed(op *engine.Op, cause error) error
}

// TrySend is SendEager at its quickest, and may fail where that would not.
func (t *Tagged) TrySend(to, tag int, typ uint64, data []byte) bool {
	x := t.addressee.Load()
	if x == nil || x.rank != to || len(data) > t.eagerBytes || !x.outlet.TrySend(cost(len(data)), uint64(tag), typ, data) {
		return false
	}
	raw.StoreRelease(&t.justSent, 1) // only a hint
	return true
}

// SendEager sends a short message if the window has room, and reports whether it has. It does not keep data. If the lane was
// full it returns an operation that ends when the message leaves, of which the caller holds a part.
func (t *Tagged) SendEager(to, tag int, typ uint64, data []byte) (sent bool, queued *engine.Op) {
	if len(data) > t.eagerBytes {
		return false, nil
	}
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	again := t.latest != nil && t.latest.rank == to
	x := t.member(to)
	if x.disallow(); t.closing != nil || x.deaf != nil || x.backlogged > 0 || !x.hasRoom(cost(len(data)), t.p.Window) {
		return false, nil
	}
	x.sent += cost(len(data))
	if queued = t.post(x, Eager, 0, data, uint64(tag), typ); again {
		t.allow(x)
	}
	return true, queued
}

// allow gives all the room in a member's window to TrySend.
func (t *Tagged) allow(x *member) {
	if x.outlet == nil {
		x.outlet = t.p.Engine.NewOutlet(x.jobRank, t.p.Handler, t.p.Key, uint64(Eager))
	}
	x.outlet.Allow(x.credited + t.p.Window - x.sent)
	x.sent, x.allowed = x.credited+t.p.Window, true
	t.addressee.Store(x)
}

// disallow comes before any other send to a member, and before the last.
func (x *member) disallow() {
	if x.allowed {
		x.sent, x.allowed = x.sent-x.outlet.Allow(0), false
	}
}

// StartSend takes over the caller's part of op, which ends when s.Data may be reused.
func (t *Tagged) StartSend(s *Send, op *engine.Op) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	x := t.member(s.To)
	x.disallow()
	switch s.op = op; {
	case t.closing != nil:
		t.failSend(s, t.closing)
	case x.deaf != nil:
		t.failSend(s, x.deaf)
	case x.backlogged == 0 && x.hasRoom(t.costOf(s), t.p.Window):
		t.launch(x, s)
	default:
		serial := t.nextSerial()
		t.backlog.add(pattern{s.To, s.Tag}, &s.links[0], s, serial)
		t.backlog.add(pattern{s.To, Any}, &s.links[1], s, serial)
		x.backlogged++
		t.offer(x, s.Tag)
	}
}

func (t *Tagged) costOf(s *Send) uint64 {
	if len(s.Data) > t.eagerBytes {
		return cost(0)
	}
	return cost(len(s.Data))
}

// launch sends a message, or its envelope, in its turn.
func (t *Tagged) launch(x *member, s *Send) {
	if x.sent += t.costOf(s); len(s.Data) > t.eagerBytes {
		t.sendEnvelope(x, RequestToSend, s)
		return
	}
	t.tell(x, Eager, 0, s.Data, uint64(s.Tag), s.Type)
	s.release().Done(nil)
}

func (t *Tagged) sendEnvelope(x *member, sort Sort, s *Send) {
	s.id = t.sends.Add(x.rank, s)
	t.tell(x, sort, s.id, nil, uint64(s.Tag), s.Type, uint64(len(s.Data)))
}

// release makes a send one that cannot be cancelled.
func (s *Send) release() (op *engine.Op) {
	op, s.op = s.op, nil
	return op
}

// pump sends from the backlog while there is room. It does not pass a send that is on offer.
func (t *Tagged) pump(x *member) {
	for x.backlogged > 0 {
		s := t.backlog.first(pattern{x.rank, Any})
		if s.id != 0 || !x.hasRoom(t.costOf(s), t.p.Window) {
			return
		}
		t.forgetSend(x, s)
		t.launch(x, s)
	}
	t.tellIfMute(x)
}

// forgetSend takes a send out of the backlog and the table.
func (t *Tagged) forgetSend(x *member, s *Send) {
	if s.links[0].list != nil {
		t.backlog.remove(s.links[:]...)
		x.backlogged--
	}
	t.sends.Take(x.rank, s.id)
	s.id = 0
}

// moveOn follows the leaving of a send that others may have waited behind.
func (t *Tagged) moveOn(x *member, tag int) {
	t.offer(x, tag)
	t.pump(x)
}

// answered returns the send whose envelope a receive has taken, or nil if it has been cancelled meanwhile.
func (t *Tagged) answered(x *member, id pending.ID) *Send {
	s := t.sends.Take(x.rank, id)
	if s != nil {
		t.forgetSend(x, s)
	}
	return s
}

// put answers a clear-to-send.
func (t *Tagged) put(x *member, id, receive pending.ID, payload []byte) (wellFormed bool) {
	g, granted := t.p.grantIn(payload, x.rank)
	if s := t.sends.Find(x.rank, id); s != nil && granted && !g.fits((*s).Data) {
		return false
	}
	s := t.answered(x, id)
	if s == nil {
		return true
	}
	tag, op := s.Tag, s.release() // s is its maker's again once op ends
	if granted {
		t.sweepWrites()
		w := t.p.newWrite(g, x.rank, receive, s.Data)
		w.send = id
		op.Then(func(error) {
			w.over.Store(true)
			t.p.arrived()
		})
		t.p.startWrite(w, op)
	} else {
		t.p.putInMessages(x.rank, receive, s.Data, op)
		op.Done(nil)
	}
	t.moveOn(x, tag)
	return true
}

// sweepWrites frees the writes that have ended. There are few others, as each holds a part of its receiver's scratch.
func (t *Tagged) sweepWrites() {
	p := t.p
	for i := p.writing - 1; i >= 0; i-- {
		if p.writes[i].over.Load() {
			p.writing--
			p.writes[i], p.writes[p.writing] = p.writes[p.writing], p.writes[i]
		}
	}
}

// CancelSend ends a send with err, and reports whether it did. No receive then gets
// the message. It is too late once the data has begun to leave.
func (t *Tagged) CancelSend(s *Send, err error) bool {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if s.op == nil {
		return false
	}
	x, tag := t.member(s.To), s.Tag
	t.recall(x, s)
	t.failSend(s, err)
	t.moveOn(x, tag)
	return true
}

// recall has both ends forget a send.
func (t *Tagged) recall(x *member, s *Send) {
	if s.id != 0 || s.offered {
		t.tell(x, retracted, s.id, nil, uint64(s.Tag))
	}
	t.forgetSend(x, s)
}

func (t *Tagged) failSend(s *Send, err error) {
	if s.Owner != nil {
		err = s.Owner.Failed(s.op, err)
	}
	s.release().Done(err)
}

// Backlogged reports whether a send waits for room in the window.
func (t *Tagged) Backlogged(s *Send) bool {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	return s.links[0].list != nil
}
