package comm

import (
	"context"
	"slices"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
)

// A script is a call that is giving its steps to its stream.
type script struct {
	*call
	memkind.Turn
}

// script plans a call of steps. They call about so many hooks, and need a ring of so many bytes.
func (k *call) script(entries, ring int, steps func(script)) memkind.Plan {
	before := k.previous
	holding := k.route.holding
	// One goroutine may make all of a Family's calls, so one that would fill the queue must not be enqueued ahead.
	if depth := memkind.ClassOf(k.kind).QueueDepth; k.family != nil && depth != 0 && entries > 3*depth {
		holding = private.AllSteps
	}
	return memkind.Plan{Holding: holding, Shy: k.route.shy, Entries: entries + 3, Ring: ring, Run: func(t memkind.Turn) {
		x := script{k, t}
		if before != nil && before.stream != k.stream {
			t.Start(func() error { return x.follow(before) })()
		}
		steps(x)
		t.Finish(x.finish)
		k.markEnqueued()
	}}
}

// follow waits for the call before, which is on another stream.
func (x script) follow(before *call) error {
	err := x.step(func() error {
		return x.await(context.Background(), nil, x.rank, func() bool { return x.quiet() || before.ended })
	})
	// The stream goes on to write to the workspace even so, where an earlier call may still have its result.
	x.mu.Lock()
	defer x.mu.Unlock()
	for err != nil && slices.ContainsFunc(x.order.calls, func(k *call) bool { return k.begun && k.ticket < x.ticket }) {
		x.idle.Wait()
	}
	return err
}

// start is Turn.Start for a step.
func (x script) start(fn func() error) (await func()) {
	return x.Start(func() error { return x.step(fn) })
}

// step calls fn, unless the call or the Comm has failed.
func (x script) step(fn func() error) error {
	if x.err != nil {
		return x.err
	}
	x.mu.Lock()
	err := x.failure
	x.begun = true
	x.running++
	x.mu.Unlock()
	defer x.rest()
	if earlier := x.Failure(); err == nil && earlier != nil {
		err = x.earlierFailure(earlier)
	}
	if err == nil {
		err = fn()
	}
	return x.failWith(err)
}

// doomed plans a call that is to fail in its turn.
func (k *call) doomed(cause error) memkind.Plan {
	k.mu.Lock()
	k.oneKernel = false
	k.mu.Unlock()
	return k.script(2, 0, func(x script) {
		x.start(func() error { return k.firstCause(k.order, k.ticket, k.job.String, cause) })()
	})
}

// rest follows a goroutine's work for a call.
func (c *Comm) rest() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running--; c.running == 0 {
		c.idle.Broadcast()
	}
}

func (x script) failWith(err error) error {
	if err == nil {
		return nil
	}
	if !isUnmatched(err) {
		err = x.fail(err)
	}
	x.err = x.blame(x.stream, x.job.String(), err)
	return x.err
}

// finish runs when the stream has passed every other step.
func (x script) finish() error {
	if x.err == nil {
		_ = x.failWith(x.Failure())
	}
	x.end(x.err == nil)
	return x.err
}

// onTeam starts a step of a collective in the team.
func (x script) onTeam(r *request, step collective.Step, dst, src []byte) (await func()) {
	return x.start(func() error { return x.runOnTeam(r, step, dst, src) })
}

// runOnTeam compares the whole call too. It needs no context, as breaking the team ends it.
func (x script) runOnTeam(r *request, step collective.Step, dst, src []byte) error {
	if err := x.setCurrent(x.call); err != nil {
		return err
	}
	defer x.setCurrent(nil) //nolint:errcheck // it fails only for a call
	call := r.Call
	if !r.compared && call.CommonOffsets() != nil {
		call.Step, r.compared = collective.Compare, true
		if err := x.team.Run(context.Background(), &call, nil, nil); err != nil {
			return err
		}
	}
	if call.Step = step; call.Kind == collective.Broadcast && src != nil {
		dst, src = src, nil
	}
	return x.team.Run(context.Background(), &call, dst, src)
}

// meet holds the stream until every member's has got as far.
func (x script) meet(r *request) { x.onTeam(r, collective.Meet, nil, nil)() }

// setCurrent notes which collective the team is running, or that none is, and fails if that can have no match. The team
// does not see refused calls, so those before it must first be known to have been everybody's.
func (c *Comm) setCurrent(k *call) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current = k; k == nil {
		return nil
	}
	if err = c.stranded(k.order, k.ticket, k.job.String); err == nil && len(k.order.refusals) > 0 {
		c.mu.Unlock()
		err = c.await(context.Background(), k.job.String, c.rank, func() bool { return k.order.agreedBefore(k.ticket) })
		c.mu.Lock()
	}
	if err != nil {
		c.current = nil
	}
	return err
}

// eachPiece pairs n bytes at an offset in each block of whole with their place in packed, where they lie end to end.
func eachPiece(packed, whole memkind.Buf, block, at, n int, fn func(packed, piece memkind.Buf)) {
	if n == block {
		fn(packed.Slice(0, whole.Len()), whole)
		return
	}
	for i := range whole.Len() / block {
		fn(part(packed, i*n, n), part(whole, i*block+at, n))
	}
}

// pack copies the same piece of each block of src to room.
func (x script) pack(room memkind.Buf, r *request, at, n int) {
	eachPiece(room, r.src, r.block, at, n, x.Copy)
}

// unpack delivers the same piece of each block of dst from room.
func (x script) unpack(room memkind.Buf, r *request, at, n int) {
	if r.Kind != collective.ReduceScatterV {
		eachPiece(room, r.dst, r.block, at, n, func(packed, piece memkind.Buf) { x.Deliver(piece, packed) })
	} else if from, to := max(at, r.wanted), min(at+n, r.wanted+r.dst.Len()); from < to {
		x.Deliver(r.dst.Slice(from-r.wanted, to-r.wanted), room.Slice(from-at, to-at))
	}
}

func part(b memkind.Buf, at, bytes int) memkind.Buf { return b.Slice(at, at+bytes) }
