package msg

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A Request stands for a receive that has been started. It may be waited on any number of times, by any goroutine.
type Request struct {
	started startedReceive
	event   gex.Event
}

type startedReceive struct {
	call
	info  *elem.Info
	state match.Receive
}

// RecvNB starts a Recv, which takes its place in the order at once. dst belongs to it until it is complete.
func RecvNB[T any](m *Mailbox, from, tag int, dst []T) *Request {
	return recvNB(call{m, "RecvNB", false, from, tag}, elem.Of[T](), raw.Bytes(dst))
}

func recvNB(c call, info *elem.Info, dst []byte) *Request {
	m, r := c.m, new(Request)
	if err := c.check(info); err != nil {
		r.event = m.refused(err)
		return r
	}
	s := &r.started
	s.call, s.info, s.state = c, info, match.Receive{From: c.rank, Tag: c.tag, Type: info.Word(), Buffer: dst, Owner: s}
	op := m.engine.NewOp()
	r.event = gex.Event(m.engine.Watch(op))
	op.Describe(func() engine.About { return s.aboutReceive(&s.state) })
	m.tagged.StartReceive(&s.state, op)
	return r
}

// Failed implements match.Owner.
func (s *startedReceive) Failed(op *engine.Op, cause error) error {
	err := s.failReceive(&s.state, s.info, cause)
	if errors.Is(cause, match.ErrMisfit) { // the others lose no message
		return s.m.unlessHeard(op, err)
	}
	return err
}

// Wait returns what Recv would, once the receive is complete. If ctx ends first it returns the context's error, and the
// receive goes on.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	err := r.Event().Wait(ctx)
	if done, outcome := engine.Event(r.Event()).Peek(); done && !errors.Is(err, gex.ErrDeadlock) {
		return r.status(), outcome
	}
	return noMessage, r.started.fail(err)
}

// Test reports whether the receive is complete, and if so what Recv would return.
func (r *Request) Test() (_ Status, done bool, _ error) {
	done, err := r.Event().Test()
	if !done {
		return noMessage, false, nil
	}
	return r.status(), true, err
}

// Event returns the receive's, for gex.WaitAll, gex.WaitAny or a select.
func (r *Request) Event() gex.Event {
	if r == nil {
		return gex.Event{}
	}
	return r.event
}

// Cancel completes the receive with [context.Canceled], and reports whether it did. No message is then lost, and nothing more
// is written to dst. If it is too late, Wait gives the outcome.
func (r *Request) Cancel() bool {
	return r.began() && r.started.m.tagged.CancelReceive(&r.started.state, context.Canceled)
}

func (r *Request) began() bool { return r != nil && r.started.m != nil }

func (r *Request) status() Status {
	if !r.began() {
		return noMessage
	}
	return statusOf(&r.started.state.Got)
}

// refused returns the Event of a call that was.
func (m *Mailbox) refused(err error) gex.Event {
	if m == nil || m.team == nil {
		return gex.Event(engine.Failed(err))
	}
	return gex.Event(m.engine.Refused(err))
}

// unlessHeard returns err, with which op is about to end. The client's Close returns it too, unless an Event has by then.
func (m *Mailbox) unlessHeard(op *engine.Op, err error) error {
	if engine.IsNews(err) {
		seen := new(atomic.Bool)
		op.NoteSeen(seen)
		m.engine.ReportUnheard(func() error {
			if seen.Load() {
				return nil
			}
			return fmt.Errorf("gex: a call failed, and was never waited for: %w", err)
		})
	}
	return err
}
