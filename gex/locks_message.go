package gex

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
)

type lockKind uint64

const (
	// To a lock's home.
	lockAcquire lockKind = iota
	lockTry
	lockAccept  // answers lockOffer
	lockRelease // value is the request that holds the lock or waits for it. It has an answer unless id is 0
	lockAbandon // value is the request that holds the lock, whose member is leaving

	// From it.
	lockAnswer // the payload is the error, if there is one
	lockBusy   // the answer to a lockTry that fails
	lockOffer  // it is the request's turn, if its member is alive to accept
	lockHolder // value is the member that the request waits for
	lockKinds
)

// lockMessage is about one request, which id names among its member's. The arguments are:
//
//	| kind | index | id | value |
type lockMessage struct {
	kind  lockKind
	index int
	id    pending.ID
	value uint64
	err   error
}

func (m lockMessage) args() [4]uint64 {
	return [4]uint64{uint64(m.kind), uint64(m.index), uint64(m.id), m.value}
}

// send runs under mu, and never waits. A message to this member itself is handled at once.
func (l *Locks) send(member int, m lockMessage) {
	if member == l.rank {
		if answer, owed := l.handle(member, m); owed {
			l.handle(member, answer)
		}
		return
	}
	r, args := engine.Request{Handler: l.service.Handlers[member], Payload: wire.EncodeError(m.err)}, m.args()
	r.SetArgs(0, args[:]...)
	l.engine.Post(l.members.JobRank(member), &r)
}

// receive is the handler.
func (l *Locks) receive(m *wire.Message) {
	if !l.accept(m) {
		l.engine.Fail(m.Peer(), wire.ErrMalformed)
	}
}

func (l *Locks) accept(m *wire.Message) (wellFormed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	from, args := m.Source(), m.Args()
	if l.home.Locks == nil || len(args) != len(lockMessage{}.args()) {
		return false
	}
	got := lockMessage{lockKind(args[0]), int(args[1]), pending.ID(args[2]), args[3], wire.DecodeError(m.Payload())}
	if got.kind >= lockKinds || got.kind < lockAnswer && m.State() == wire.IsReply || args[1] >= uint64(l.n) ||
		got.kind == lockHolder && got.value >= uint64(l.members.Size()) {
		return false
	}
	if l.engine.Err(m.Peer()) != nil { // lost may have run already
		return true
	}
	if answer, owed := l.handle(from, got); owed {
		args := answer.args()
		l.engine.Reply(m, l.service.Handlers[from], args[:], wire.EncodeError(answer.err))
	}
	return true
}

// handle returns the answer, if there is one to give at once.
func (l *Locks) handle(from int, m lockMessage) (answer lockMessage, owed bool) {
	switch m.kind {
	case lockAnswer:
		l.finish(l.requests.Take(from, m.id), m.err)
	case lockBusy:
		l.finish(l.requests.Take(from, m.id), ErrWouldBlock)
	case lockOffer:
		if l.requests.Find(from, m.id) != nil {
			l.send(from, lockMessage{kind: lockAccept, index: m.index, id: m.id})
		}
	case lockHolder:
		if r := l.requests.Find(from, m.id); r != nil {
			r.holder = int(m.value)
			l.show(r)
		}
	default:
		return l.home.serve(from, m)
	}
	return answer, false
}
