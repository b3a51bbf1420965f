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
	var c call
	c.m, c.name, c.rank, c.tag = m, "Recv", from, tag // a literal's copy would stall on its own stores
	info := elem.Of[T]()
	if err := c.check(info); err != nil {
		return noMessage, err
	}
	if err := ctx.Err(); err != nil {
		return noMessage, c.fail(err)
	}
	r := c.start(info, raw.Bytes(dst), false)
	if s := &r.state; m.tagged.Spin(s) && s.Err == nil && r.loan == nil {
		source, tag, n := s.Got.Source, s.Got.Tag, s.Got.Bytes/max(int(unsafe.Sizeof(dst[0])), 1)
		r.free()
		return Status{source, tag, n}, nil
	}
	_, status, err := c.complete(ctx, r, info, raw.Bytes(dst))
	return status, err
}

// RecvNew is Recv into a new slice of the message's length.
func RecvNew[T any](ctx context.Context, m *Mailbox, from, tag int) ([]T, Status, error) {
	c := call{m, "RecvNew", false, from, tag}
	info := elem.Of[T]()
	if err := c.check(info); err != nil {
		return nil, noMessage, err
	}
	if err := ctx.Err(); err != nil {
		return nil, noMessage, c.fail(err)
	}
	data, status, err := c.complete(ctx, c.start(info, nil, true), info, nil)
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
	state  match.Receive
	loan   *raw.Loan
	listed bool // so the detector of deadlocks may cancel it even after its end, and it is not reused
}

var receivings = sync.Pool{New: func() any { return new(receiving) }}

func (c *call) start(info *elem.Info, dst []byte, allocate bool) *receiving {
	m := c.m
	r, _ := receivings.Get().(*receiving)
	s := &r.state
	s.From, s.Tag, s.Type, s.Allocate, s.Probe = c.rank, c.tag, info.Word(), allocate, false
	s.Buffer, r.loan = raw.Detach(dst)
	m.tagged.StartReceive(s, nil)
	return r
}

// complete waits for a receive, if it has to, and frees it.
func (c *call) complete(ctx context.Context, r *receiving, info *elem.Info, dst []byte) (allocated []byte, _ Status, _ error) {
	s := &r.state
	c.await(ctx, r)
	status, allocated, err := statusOf(&s.Got), s.Buffer, s.Err
	if err == nil {
		r.loan.Return(dst[:min(s.Got.Bytes, len(dst))])
	} else {
		err = c.failReceive(s, info, err)
		r.loan.Return(nil)
	}
	r.free()
	return allocated, status, err
}

func (r *receiving) free() {
	if !r.listed {
		r.state.Buffer, r.loan = nil, nil
		receivings.Put(r)
	}
}

// await returns once a receive has ended, or been cancelled.
func (c *call) await(ctx context.Context, receiving *receiving) {
	m, r := c.m, &receiving.state
	if m.tagged.Spin(r) {
		return
	}
	op := m.engine.NewOp()
	event := m.engine.Watch(op)
	m.tagged.Attach(r, op)
	done, err := event.WaitAbout(ctx, func() engine.About {
		receiving.listed = true
		about := c.aboutReceive(r)
		about.Cancel = func(err error) { m.tagged.CancelReceive(r, err) }
		return about
	})
	if !done && !m.tagged.CancelReceive(r, err) {
		_ = c.finish(event, m.tagged.Sender(r)) // r has the outcome
	}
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
	if err := c.check(nil); err != nil {
		return noMessage, err
	}
	r, _ := receivings.Get().(*receiving)
	defer r.free()
	s := &r.state
	s.From, s.Tag, s.Probe = from, tag, true
	m.tagged.StartReceive(s, nil)
	c.await(ctx, r)
	return statusOf(&s.Got), c.fail(s.Err)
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
