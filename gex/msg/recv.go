package msg

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Status describes a message. Len is in elements of the sender's type.
//
// With an error, Tag is AnyTag unless a message was taken. Source is then the member whose death or Close is the cause, or
// AnySource.
type Status struct{ Source, Tag, Len int }

var noMessage = Status{Source: AnySource, Tag: AnyTag}

func statusOf(e *match.Envelope) Status { return Status{e.Source, e.Tag, count(e.Type, e.Bytes)} }

// Recv waits for a message, and puts it at the start of dst, which may be longer. from may be AnySource, and tag AnyTag.
//
// A message of another type, or one that is longer than dst, is dropped and gives gex.ErrMismatch with its Status. If ctx ends
// first, no message is lost: one that had begun to arrive is kept for the next receive, though part of it may be in dst.
//
// Once a member has died, and its messages that had arrived whole have been received, receives from it give a *gex.PeerError.
// So do those from AnySource that are waiting when it dies, or else the next that would wait. Later ones wait for the
// survivors, if there are any.
func Recv[T any](ctx context.Context, m *Mailbox, from, tag int, dst []T) (Status, error) {
	c := call{m, "Recv", false, from, tag}
	info := elem.Of[T]()
	if err := c.check(info); err != nil {
		return noMessage, err
	}
	_, status, err := c.recv(ctx, info, raw.Bytes(dst), false)
	return status, err
}

// RecvNew is Recv into a new slice of the message's length.
func RecvNew[T any](ctx context.Context, m *Mailbox, from, tag int) ([]T, Status, error) {
	c := call{m, "RecvNew", false, from, tag}
	info := elem.Of[T]()
	if err := c.check(info); err != nil {
		return nil, noMessage, err
	}
	data, status, err := c.recv(ctx, info, nil, true)
	if err != nil {
		return nil, status, err
	}
	if status.Len == 0 {
		return []T{}, status, nil
	}
	return unsafe.Slice((*T)(raw.Data(data)), status.Len), status, nil
}

// SendRecv is a Send and a Recv that run together, with one tag, so that members may exchange messages of any length in
// any pattern. src and dst may overlap. If the send fails the receive is cancelled, and the Status says whether it had
// already taken a message.
func SendRecv[T any](ctx context.Context, m *Mailbox, to int, src []T, from int, dst []T, tag int) (Status, error) {
	out, in := call{m, "SendRecv", true, to, tag}, call{m, "SendRecv", false, from, tag}
	info := elem.Of[T]()
	if err := cmp.Or(out.check(info), in.check(info)); err != nil {
		return noMessage, err
	}
	if err := ctx.Err(); err != nil {
		return noMessage, out.fail(err)
	}
	data := raw.Bytes(src)
	if raw.Overlap(data, raw.Bytes(dst)) {
		data = slices.Clone(data)
	}
	r := in.start(info, raw.Bytes(dst), false)
	failure := out.send(ctx, info.Word(), data)
	if failure != nil {
		m.tagged.CancelReceive(&r.state, errSendFailed)
	}
	_, status, err := in.complete(ctx, r, info, raw.Bytes(dst))
	if errors.Is(err, errSendFailed) {
		err = nil
	}
	return status, errors.Join(failure, err)
}

var errSendFailed = errors.New("the send has failed")

// A receiving is the state of a blocking receive.
type receiving struct {
	state match.Receive
	event engine.Event
	loan  *raw.Loan
}

var receivings = sync.Pool{New: func() any { return new(receiving) }}

func (c *call) recv(ctx context.Context, info *elem.Info, dst []byte, allocate bool) (allocated []byte, _ Status, _ error) {
	if err := ctx.Err(); err != nil {
		return nil, noMessage, c.fail(err)
	}
	return c.complete(ctx, c.start(info, dst, allocate), info, dst)
}

func (c *call) start(info *elem.Info, dst []byte, allocate bool) *receiving {
	m := c.m
	r, _ := receivings.Get().(*receiving)
	s := &r.state
	s.From, s.Tag, s.Type, s.Allocate = c.rank, c.tag, info.Word(), allocate
	s.Buffer, r.loan = raw.Detach(dst)
	op := m.engine.NewOp()
	r.event = m.engine.Watch(op)
	m.tagged.StartReceive(s, op)
	return r
}

func (c *call) complete(ctx context.Context, r *receiving, info *elem.Info, dst []byte) (allocated []byte, _ Status, _ error) {
	m, s := c.m, &r.state
	done, err := r.event.WaitAbout(ctx, func() engine.About { return c.about(m.tagged.Sender(s), "") })
	if !done && !m.tagged.CancelReceive(s, err) {
		err = c.finish(r.event, m.tagged.Sender(s))
	}
	status, allocated := statusOf(&s.Got), s.Buffer
	if err == nil {
		r.loan.Return(dst[:min(s.Got.Bytes, len(dst))])
	} else {
		err = c.failReceive(s, info, err)
		r.loan.Return(nil)
	}
	s.Buffer, r.loan, r.event = nil, nil, engine.Event{}
	receivings.Put(r)
	return allocated, status, err
}

func (c *call) failReceive(r *match.Receive, info *elem.Info, cause error) error {
	if errors.Is(cause, match.ErrMisfit) {
		cause = c.misfit(r, info)
	}
	return c.fail(cause)
}

// Probe waits for a message as Recv does, and describes it without taking it. The next receive that names its source and tag
// gets that message, unless its sender cancels it.
func Probe(ctx context.Context, m *Mailbox, from, tag int) (Status, error) {
	c := call{m, "Probe", false, from, tag}
	err := c.check(nil)
	if err != nil {
		return noMessage, err
	}
	var e match.Envelope
	if err := m.await(ctx, func() (found bool) {
		e, found, err = m.tagged.Probe(from, tag)
		return found || err != nil
	}, func() engine.About { return c.about(from, "") }); err != nil {
		return noMessage, c.fail(err)
	}
	return statusOf(&e), c.fail(err)
}

// TryProbe is a Probe that does not wait, and reports whether there is such a message. One that has been sent shows after
// enough calls.
func TryProbe(m *Mailbox, from, tag int) (_ Status, found bool, _ error) {
	c := call{m, "TryProbe", false, from, tag}
	if err := c.check(nil); err != nil {
		return noMessage, false, err
	}
	m.engine.Idle()
	e, found, err := m.tagged.Probe(from, tag)
	return statusOf(&e), found, c.fail(err)
}
