package msg

import (
	"context"
	"fmt"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Send sends src to a member, which may be this one, and returns when src may be reused. That may not be until the member
// receives it, so two members that exchange long messages use [SendRecv] or [SendNB].
//
// If Send returns an error, no receive gets the message. Once the data has begun to leave, which waits for no other
// program, it goes on past the end of ctx.
func Send[T any](ctx context.Context, m *Mailbox, to, tag int, src []T) error {
	info := elem.Of[T]()
	if m.takes(tag, info) && m.engine.OutsideHandler() == nil && ctx.Err() == nil && m.tagged.TrySend(to, tag, info.Word(), raw.Bytes(src)) {
		return nil
	}
	c := call{m, "Send", true, to, tag}
	if err := c.check(info); err != nil {
		return err
	}
	return c.send(ctx, info.Word(), raw.Bytes(src))
}

var sends = sync.Pool{New: func() any { return new(match.Send) }}

func (c *call) send(ctx context.Context, typ uint64, src []byte) error {
	if err := ctx.Err(); err != nil {
		return c.fail(err)
	}
	m := c.m
	if m.tagged.TrySend(c.rank, c.tag, typ, src) {
		return nil
	}
	sent, queued := m.tagged.SendEager(c.rank, c.tag, typ, src)
	if !sent {
		return c.sendInTurn(ctx, typ, src)
	}
	if queued != nil {
		// A copy is queued, which leaves sooner if this goroutine polls. It leaves even if the wait is cut short.
		if done, err := m.engine.Launch(queued).WaitAbout(ctx, func() engine.About { return c.about(c.rank, "") }); done {
			return c.fail(err)
		}
	}
	return nil
}

func (c *call) sendInTurn(ctx context.Context, typ uint64, src []byte) error {
	m := c.m
	data, loan := raw.Detach(src)
	s, _ := sends.Get().(*match.Send)
	*s = match.Send{To: c.rank, Tag: c.tag, Type: typ, Data: data}
	op := m.engine.NewOp()
	event := m.engine.Watch(op)
	m.tagged.StartSend(s, op)
	listed := false
	done, err := event.WaitAbout(ctx, func() engine.About {
		listed = true
		about := c.aboutSend(s)
		about.Cancel = func(err error) { m.tagged.CancelSend(s, err) }
		return about
	})
	if !done && !m.tagged.CancelSend(s, err) {
		err = c.finish(event, c.rank)
	}
	if !listed { // else the detector of deadlocks may yet cancel it
		s.Data = nil
		sends.Put(s)
	}
	loan.Return(nil)
	return c.fail(err)
}

// finish waits for data that is under way, which needs only the member's runtime.
func (c *call) finish(event engine.Event, member int) error {
	for {
		if done, err := event.WaitAbout(context.Background(), func() engine.About { return c.about(member, "") }); done {
			return err
		}
	}
}

func (c *call) aboutSend(s *match.Send) engine.About {
	if c.m.tagged.Backlogged(s) {
		return c.about(c.rank, fmt.Sprintf(" behind %d KiB of unreceived messages", c.m.room>>10))
	}
	return c.about(c.rank, "")
}

// SendNB starts a Send, which takes its place in the order at once, and never waits. src belongs to it until the Event is
// complete.
func SendNB[T any](m *Mailbox, to, tag int, src []T) gex.Event {
	c := call{m, "SendNB", true, to, tag}
	info := elem.Of[T]()
	if err := c.check(info); err != nil {
		return m.refused(err)
	}
	return c.sendNB(info.Word(), raw.Bytes(src))
}

func (c *call) sendNB(typ uint64, src []byte) gex.Event {
	m := c.m
	if m.tagged.TrySend(c.rank, c.tag, typ, src) {
		return gex.Event{}
	}
	if sent, queued := m.tagged.SendEager(c.rank, c.tag, typ, src); queued != nil {
		return gex.Event(m.engine.Launch(queued))
	} else if sent {
		return gex.Event{}
	}
	s := &startedSend{call: *c}
	s.state = match.Send{To: c.rank, Tag: c.tag, Type: typ, Data: src, Owner: s}
	op := m.engine.NewOp()
	event := m.engine.Watch(op)
	op.Describe(func() engine.About { return s.aboutSend(&s.state) })
	m.tagged.StartSend(&s.state, op)
	return gex.Event(event)
}

// A startedSend is a SendNB that could not leave at once.
type startedSend struct {
	call
	state match.Send
}

// Failed implements match.Owner.
func (s *startedSend) Failed(op *engine.Op, cause error) error {
	return s.m.unlessHeard(op, s.fail(cause))
}
