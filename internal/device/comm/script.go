package comm

import (
	"context"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/memkind"
)

// A script is a call that is giving its steps to its stream.
type script struct {
	*call
	memkind.Turn
}

// script plans a call of steps. They call about so many hooks, and need a ring of so many bytes.
func (k *call) script(entries, ring int, steps func(script)) memkind.Plan {
	before := k.previous
	return memkind.Plan{Holding: k.route.holding, Shy: k.route.shy, Entries: entries + 3, Ring: ring, Run: func(t memkind.Turn) {
		x := script{k, t}
		if before != nil && before.stream != k.stream {
			x.start(func() error {
				return k.await(context.Background(), nil, k.rank, func() bool { return k.quiet() || before.ended })
			})()
		}
		steps(x)
		t.Finish(x.finish)
		k.markEnqueued()
	}}
}

// start is Turn.Start for a step that is skipped once the call or the Comm has failed.
func (x script) start(step func() error) (await func()) {
	return x.Start(func() error {
		if x.err != nil {
			return x.err
		}
		x.mu.Lock()
		err := x.failure
		x.running++
		x.mu.Unlock()
		defer x.rest()
		if earlier := x.Failure(); err == nil && earlier != nil {
			err = x.earlierFailure(earlier)
		}
		if err == nil {
			err = step()
		}
		return x.failWith(err)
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

// onTeam starts a step of a collective in the team, which compares the whole call. It needs no context, as breaking the
// team ends it.
func (x script) onTeam(r *request, step collective.Step, dst, src []byte) (await func()) {
	return x.start(func() error {
		if err := x.setCurrent(x.call); err != nil {
			return err
		}
		defer x.setCurrent(nil) //nolint:errcheck // it fails only for a call
		call := r.Call
		if call.Step = step; call.Kind == collective.Broadcast && src != nil {
			dst, src = src, nil
		}
		return x.team.Run(context.Background(), &call, dst, src)
	})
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
	eachPiece(room, r.dst, r.block, at, n, func(packed, piece memkind.Buf) { x.Deliver(piece, packed) })
}

// blocks returns how many the longer buffer has.
func (r *request) blocks() int { return max(r.src.Len(), r.dst.Len()) / r.block }

func part(b memkind.Buf, at, bytes int) memkind.Buf { return b.Slice(at, at+bytes) }
