package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// maxHandlers is the most user handlers that a rank has at once.
const maxHandlers = 1 << 16

// handlerTable holds users' handlers. An id is a slot in its low half and the slot's generation, never zero, in
// its high half, so a message for a closed handler does not run the slot's next tenant.
type handlerTable struct {
	slots  []userHandler
	vacant []uint16
	// dropped holds, for a peer's handler, why the first of this rank's requests that it dropped did not run.
	dropped map[remoteHandler]error
}

type remoteHandler struct {
	rank int
	id   wire.HandlerID
}

type userHandler struct {
	id      wire.HandlerID
	members *group.Group
	run     func(*wire.Message) // nil while the slot is vacant
}

// AddHandler installs a user's handler for messages from the given ranks.
func (e *Engine) AddHandler(members *group.Group, run func(*wire.Message)) (wire.HandlerID, error) {
	if handle := run; e.Guard != nil {
		run = func(m *wire.Message) { e.Guard(func() { handle(m) }) }
	}
	e.lock()
	defer e.unlock()
	t := &e.handlers
	if len(t.vacant) == 0 {
		if len(t.slots) == maxHandlers {
			return 0, fmt.Errorf("rank %d already has %d handlers; close some", e.Rank, maxHandlers)
		}
		t.vacant = append(t.vacant, uint16(len(t.slots)))
		t.slots = append(t.slots, userHandler{})
	}
	slot := t.vacant[0]
	t.vacant = t.vacant[1:]
	h := &t.slots[slot]
	generation := h.id>>16%(1<<16-1) + 1
	*h = userHandler{id: generation<<16 | wire.HandlerID(slot), members: members, run: run}
	return h.id, nil
}

// NameHandler says what to call a handler that is stuck.
func (e *Engine) NameHandler(id wire.HandlerID, name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.names[uint16(id)] = name
}

// RemoveHandler returns once the handler will never run again.
func (e *Engine) RemoveHandler(id wire.HandlerID) {
	e.lock()
	defer e.unlock()
	e.handlers.slots[uint16(id)] = userHandler{id: id}
	e.handlers.vacant = append(e.handlers.vacant, uint16(id))
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.names, uint16(id))
}

// RunHandler runs a user's handler. The caller holds the progress lock and, for a request, room for a reply.
func (e *Engine) RunHandler(rank int, lane conduit.Lane, id wire.HandlerID, args []uint64, payload []byte) error {
	h := e.handlers.open(id)
	if h == nil {
		return e.CheckHandler(rank, id)
	}
	source, _ := h.members.RankOf(rank)
	e.message.Open(rank, source, wire.IsRequest+wire.State(lane), args, payload)
	raw.StoreRelease(&e.handled, e.handled.Load()+1)
	e.runMarked(h)
	e.message.SetState(wire.Over)
	return nil
}

// CheckHandler returns why a rank's message for a user's handler would not run, or nil. The caller holds the progress lock.
func (e *Engine) CheckHandler(rank int, id wire.HandlerID) error {
	if e.handlers.open(id) != nil {
		return nil
	}
	return fmt.Errorf("a message from rank %d reached rank %d after its handler was %w", rank, e.Rank, errs.ErrClosed)
}

func (t *handlerTable) open(id wire.HandlerID) *userHandler {
	if slot := int(uint16(id)); slot < len(t.slots) {
		if h := &t.slots[slot]; h.id == id && h.run != nil {
			return h
		}
	}
	return nil
}

// Drop reports a message whose handler could not run, and tells a request's sender in place of the handler's reply.
func (e *Engine) Drop(rank int, lane conduit.Lane, id wire.HandlerID, cause error) {
	e.Report(cause)
	if lane == conduit.Request {
		e.sendReply(e.peer(rank), wire.Dropped, 0, []uint64{uint64(id)}, wire.EncodeError(cause))
	}
}

// serveDropped serves wire.Dropped: the handler's id on the sender. The payload is the cause.
func (e *Engine) serveDropped(c *Call) {
	if !c.Has(1) {
		return
	}
	t, h := &e.handlers, remoteHandler{c.Peer, wire.HandlerID(c.Args[0])}
	if t.dropped[h] == nil {
		t.dropped[h] = wire.DecodeError(c.Payload)
	}
}

// TakeDropped returns why a request for a handler did not run, if one did not. ids has the handler's id on each member.
func (e *Engine) TakeDropped(members *group.Group, ids []wire.HandlerID) (first error) {
	e.lock()
	defer e.unlock()
	for member, id := range ids {
		h := remoteHandler{members.JobRank(member), id}
		first = cmp.Or(first, e.handlers.dropped[h])
		delete(e.handlers.dropped, h)
	}
	return first
}

// CheckReply returns why m cannot be replied to, or nil.
func (e *Engine) CheckReply(m *wire.Message) error {
	switch {
	case m != &e.message:
		return errors.New("the message is not one that this client is handling")
	case m.State() == wire.IsRequest:
		return nil
	case m.State() == wire.Replied:
		return fmt.Errorf("the request from rank %d already has its one reply", m.Peer())
	case m.State() == wire.IsReply:
		return fmt.Errorf("the message from rank %d is itself a reply", m.Peer())
	}
	return errors.New("the message's handler has returned")
}

// Reply sends the one reply to m, which has passed CheckReply. It keeps neither slice.
func (e *Engine) Reply(m *wire.Message, handler wire.HandlerID, args []uint64, payload []byte) {
	m.SetState(wire.Replied)
	e.sendReply(e.peer(m.Peer()), handler, 0, args, payload)
}
