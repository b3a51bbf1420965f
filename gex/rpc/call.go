package rpc

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A call waits while its window holds this many calls, or this many bytes of requests.
//
// Calls in flight may all be waiting for calls that their functions make, so those must never wait for them. Each depth
// of nesting therefore has windows of its own, and a call waits only for deeper ones. The context gives the depth. A
// goroutine that runs a function never waits at all, which adds one call for each served.
const (
	windowCalls = 256
	windowBytes = 64 << 20
	maxNesting  = 1024
)

type route struct{ member, nesting int }

// window counts a route's calls in flight. It is dropped when there are none.
type window struct {
	calls, bytes int
	waiting      list.List // of *call, while there is no room
}

func (w *window) hasRoom() bool { return w.calls < windowCalls && w.bytes < windowBytes }

type outcome struct {
	data    []byte
	isFault bool
	err     error
}

// call is in flight until it is answered, even if its caller has given up: the callee is still at work on it.
type call struct {
	route
	id      pending.ID
	size    int
	scope   *scope
	place   *list.Element // while it waits for room
	ahead   int           // the calls that were then waiting already
	turn    chan struct{} // closed when it no longer does
	op      *engine.Op    // publishes outcome
	outcome outcome
}

func (n *endpoint) call(ctx context.Context, member int, request []byte) ([]byte, error) {
	w := n.books.within(ctx)
	nesting := w.nesting
	if nesting >= maxNesting {
		return nil, fmt.Errorf("%w: calls are nested more than %d deep", gex.ErrBounds, maxNesting)
	}
	if err := cmp.Or(n.engine.OutsideHandler(), ctx.Err()); err != nil {
		return nil, err
	}
	c := &call{route: route{member, nesting}, size: len(request), scope: w.scope, op: n.engine.NewOp()}
	answer := n.engine.Watch(c.op)
	if err := n.admit(ctx, c); err != nil {
		return nil, err
	}
	h := header{kind: kindCall, id: c.id, nesting: nesting, hops: w.scope.hops, roots: len(w.scope.roots)}
	deadline, timed := ctx.Deadline()
	if timed {
		h.timeout = max(time.Until(deadline), 1)
	}
	n.send(member, h, append(request, raw.Bytes(w.scope.roots)...))
	if err := answer.WaitFor(ctx, n.members.JobRank(member)); err != nil {
		if !timed || !errors.Is(err, context.DeadlineExceeded) { // which the callee finds for itself
			n.send(member, header{kind: kindCancel, id: c.id}, nil)
		}
		return nil, err
	}
	if c.outcome.isFault {
		return nil, cmp.Or(wire.DecodeError(c.outcome.data), errMalformed)
	}
	return c.outcome.data, c.outcome.err
}

// admit returns nil once c is in flight.
func (n *endpoint) admit(ctx context.Context, c *call) error {
	if err := n.enter(c); err != nil || c.turn == nil {
		return err
	}
	urgent := onServingGoroutine()
	var cause error
	if !urgent {
		if c.ahead > windowCalls {
			n.engine.StandInLine(ctx, c.turn, c.ahead)
		}
		cause = n.engine.AwaitClosed(ctx, c.turn, n.members.JobRank(c.member))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.place == nil {
		return c.outcome.err
	}
	w := n.windows[c.route]
	w.waiting.Remove(c.place)
	if !urgent {
		n.calls.Take(c.member, c.id)
		return fmt.Errorf("waiting behind %d calls in flight: %w", w.calls, cause)
	}
	n.launch(c, w)
	return nil
}

// enter puts c in flight, or in line.
func (n *endpoint) enter(c *call) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.unreachable(c.member); err != nil {
		return err
	}
	c.id = n.calls.Add(c.member, c)
	w := n.windows[c.route]
	if w == nil {
		w = new(window)
		n.windows[c.route] = w
	}
	if w.hasRoom() {
		n.launch(c, w)
	} else {
		c.ahead = w.waiting.Len()
		c.place, c.turn = w.waiting.PushBack(c), make(chan struct{})
	}
	return nil
}

func (n *endpoint) launch(c *call, w *window) {
	w.calls, w.bytes = w.calls+1, w.bytes+c.size
	n.engine.Expect(n.members.JobRank(c.member), 1)
	c.count((*tally).begin)
	c.leaveLine()
}

// count keeps a call that a posted call has made in its roots' tallies, as it may outlast its caller and then post.
func (c *call) count(change func(*tally)) {
	if s := c.scope; len(s.tallies) > 0 {
		s.books.Lock()
		defer s.books.Unlock()
		for _, t := range s.tallies {
			change(t)
		}
	}
}

func (c *call) leaveLine() {
	if c.place != nil {
		c.place = nil
		close(c.turn)
	}
}

// answered ends a call and gives its room to the next. It runs under mu, and reports whether the answer was owed.
func (n *endpoint) answered(member int, id pending.ID, o outcome) bool {
	if c := n.calls.Find(member, id); c == nil || (*c).place != nil {
		return n.unreachable(member) != nil // in which case the call has ended already
	}
	c := n.calls.Take(member, id)
	n.finish(c, o)
	w := n.windows[c.route]
	w.calls, w.bytes = w.calls-1, w.bytes-c.size
	for w.hasRoom() && w.waiting.Len() > 0 {
		next, _ := w.waiting.Remove(w.waiting.Front()).(*call)
		n.launch(next, w)
	}
	if w.calls == 0 {
		delete(n.windows, c.route)
	}
	return true
}

func (n *endpoint) finish(c *call, o outcome) {
	if c.place == nil {
		n.engine.Expect(n.members.JobRank(c.member), -1)
		c.count((*tally).end)
	}
	c.outcome = o
	c.leaveLine()
	c.op.Done(nil)
}
