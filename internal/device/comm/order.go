package comm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/mk"
)

// An order is a sequence of calls that run one at a time: the collectives, or the Sends to one member, or the Recvs
// from one. Comm.mu guards it.
type order struct {
	peer     int     // or everyone
	issued   uint64  // tickets
	passed   uint64  // one more than the ticket of the last call that ended well
	calls    []*call // that have not been seen to end, oldest first
	limit    uint64  // the first ticket that can have no match, since a member has closed
	closer   int     // that member
	vacancy  *vacancy
	gathered *lane               // has calls of it that are yet to take their tickets
	refusals map[uint64]*refusal // by ticket
	monitor  *monitor            // nil unless its calls launch kernels
}

const everyone = -1

// A job is what a call does, if that takes a turn of its own.
type job interface {
	fmt.Stringer
	// enter is the call's last check, and refuse keeps its place if the stream refuses it.
	enter(*call) error
	refuse(*Comm)
	plan(*call) memkind.Plan
}

// A call is a job with its place in an order and in a stream.
type call struct {
	*Comm
	job    fmt.Stringer
	order  *order
	stream *mk.Stream

	ticket, number uint64
	tag            uint64 // see fused.Signature
	previous       *call  // the one before it, if that has not ended. It is dropped once the call is planned
	cutBy          error  // its monitor's, as it took its ticket
	oneKernel      bool   // its monitor tells when it has ended

	enqueued atomic.Bool // nothing is left for a driver to be given
	begun    bool        // its stream has reached a step of the host
	ended    bool
	err      error // its script's failure, for the stream's goroutine
}

// unmatched is the failure of a Send or Recv whose peer closed without its half. It alone leaves the Comm whole.
type unmatched struct{ peer string }

func (u unmatched) Error() string {
	return fmt.Sprintf("the communicator is %v on %s, which made no call to match", errs.ErrClosed, u.peer)
}

// Unwrap has ErrDeadlock too, as the call would have waited for ever.
func (unmatched) Unwrap() []error { return []error{errs.ErrClosed, errs.ErrDeadlock} }

func isUnmatched(err error) bool {
	_, alone := err.(unmatched) //nolint:errorlint // not one that an earlier call had
	return alone
}

var errClosed = fmt.Errorf("the communicator is %w", errs.ErrClosed)

// enqueue gives the call its ticket and its turn together, so that no stream holds tickets out of order.
func (k *call) enqueue(j job, bufs [2]memkind.Buf, workspaces []memkind.Buf) error {
	var offered, admitted bool
	var unfilled, gone error
	admit := func(at memkind.Place) (p memkind.Plan, err error) {
		if k.number = at.Number; at.Capturing {
			p, err = k.capture(j, gone)
			admitted = err == nil
			return p, err
		}
		offered = true
		if unfilled, err = k.takeTicket(j, bufs); err != nil {
			return p, err
		}
		admitted = true
		return k.plan(j, gone), nil
	}
	uses := append(append(make([]memkind.Buf, 0, len(bufs)+len(workspaces)), bufs[:]...), workspaces...)
	err := memkind.TakeTurn(k.stream, uses, admit)
	if err != nil && !offered && !admitted {
		for _, w := range workspaces { // a member that has failed or closed may have freed its own
			if _, gone = memkind.Span(w); gone != nil {
				err = memkind.TakeTurn(k.stream, bufs[:], admit)
				break
			}
		}
	}
	switch {
	case err == nil:
	case admitted:
		k.end(false)
		return k.report(fmt.Errorf("%s could not enqueue %s: %w", k.team.Self(), k.job, err))
	case unfilled != nil:
		return k.report(unfilled)
	case !offered:
		j.refuse(k.Comm)
	}
	return err
}

// admissible returns why the Comm takes no calls. The caller holds c.mu.
func (c *Comm) admissible() error {
	if c.closed.Load() {
		return errClosed
	}
	c.told = c.told || c.failure != nil
	return c.failure
}

// takeTicket also returns a failure that is to break the Comm.
func (k *call) takeTicket(j job, bufs [2]memkind.Buf) (unfilled, err error) {
	c, o := k.Comm, k.order
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admissible(); err != nil {
		return nil, err
	}
	if v := o.vacancy; v != nil && (v.name != k.job.String() || v.bufs != bufs) {
		unfilled = c.unfilled(v, k.job.String())
		return unfilled, unfilled
	}
	if err := j.enter(k); err != nil {
		if o.vacancy != nil { // it is the program's next step, and no second try
			unfilled = c.unfilled(o.vacancy, k.job.String())
		}
		o.vacancy = &vacancy{k.job.String(), bufs}
		return unfilled, err
	}
	k.issue()
	return nil, nil
}

// issue gives the call the next ticket. The caller holds c.mu.
func (k *call) issue() {
	c, o := k.Comm, k.order
	if c.addMonitor(o) != nil {
		k.cutBy = o.monitor.cutBy
		o.monitor.prune()
		c.watch()
	}
	if len(o.calls) > 0 {
		k.previous = o.calls[len(o.calls)-1]
	}
	k.ticket, k.tag, k.oneKernel = o.issued, o.issued+1, c.launchesOnly(o)
	o.issued, o.vacancy, o.calls = o.issued+1, nil, append(o.calls, k)
	c.pending++
}

// plan is the job's, unless its order's kernels have been released or a member's workspace has gone.
func (k *call) plan(j job, gone error) (p memkind.Plan) {
	if cause := k.doom(gone); cause != nil {
		p = k.doomed(cause)
	} else {
		p = j.plan(k)
	}
	p.Wait, k.previous = k.waitBefore(p.Holding, k.previous, nil), nil
	return p
}

// doom returns why a call that has its ticket cannot run, or nil.
func (k *call) doom(gone error) error {
	if k.heard.Load() && k.order.peer != everyone {
		k.breakIf(func() error { return k.refusedElsewhere(k.order, k.ticket, k.job.String) })
	}
	if m, ok := k.job.(*message); ok && k.oneKernel && m.sends { // a short one's kernel would not notice
		return cmp.Or(k.cutBy, gone, k.team.Broken())
	}
	return cmp.Or(k.cutBy, gone)
}

// waitBefore adds to a Plan's Wait, which may be nil. In a hardware queue that streams share, a call that waits must not get
// ahead of the one that it waits for.
func (c *Comm) waitBefore(holding private.Holding, before *call, wait func()) func() {
	if before == nil || before.enqueued.Load() || holding == private.AllSteps || c.route.shy || memkind.ClassOf(c.kind).QueueDepth == 0 {
		return wait
	}
	return func() {
		if wait != nil {
			wait()
		}
		_ = c.team.Await(context.Background(), nil, c.rank, before.enqueued.Load) // the call finds any failure
	}
}

func (k *call) markEnqueued() {
	k.enqueued.Store(true)
	k.table.Engine.Ring()
}

// end takes the call out of its order. It may be repeated.
func (k *call) end(well bool) {
	k.mu.Lock()
	k.order.remove(k, well)
	k.idle.Broadcast()
	k.mu.Unlock()
	k.markEnqueued()
}

// remove is called with Comm.mu held.
func (o *order) remove(k *call, well bool) {
	at := slices.Index(o.calls, k)
	if at < 0 {
		return
	}
	if k.ended = true; well {
		o.passed = k.ticket + 1
	}
	if k.pending--; at == 0 && len(o.calls) > 1 {
		o.calls[0], o.calls = nil, o.calls[1:]
	} else {
		o.calls = slices.Delete(o.calls, at, at+1)
	}
}

// quiet reports whether every call has ended. The caller holds c.mu.
func (c *Comm) quiet() bool {
	for _, m := range c.monitors {
		m.prune()
	}
	return c.pending == 0
}

// await waits for a condition that is looked at with c.mu held.
func (c *Comm) await(ctx context.Context, name func() string, member int, done func() bool) error {
	return c.team.Await(ctx, name, member, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return done()
	})
}

// doing names the program's call that the team is working for.
func (c *Comm) doing() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.current != nil:
		return c.current.job.String()
	case c.closed.Load():
		return "Comm.Close"
	}
	return "NewComm"
}
