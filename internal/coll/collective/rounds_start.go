package collective

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/diag/trace"
)

// A started round has begun, and its operation ends when it has finished.
type started struct {
	round uint64
	op    *engine.Op
	event engine.Event
}

// unfinished holds a started round until someone takes it, which is mostly the goroutine that waits for it. Other members
// may need it finished before that, so a timer takes it otherwise. Setting a timer wakes a thread, so many rounds share one.
type unfinished struct {
	helper engine.Helper

	mu      sync.Mutex
	waiting started
	timed   bool
}

const finishWithin = 10 * time.Millisecond

// Start begins a round. What needs no other member is done at once, unless it would wait.
func (r *Rounds) Start() engine.Event {
	e, ctx := r.job.engine, context.Background()
	round, err := r.enter()
	if err != nil {
		return e.Refused(err)
	}
	defer r.mu.Unlock()
	before, op := r.last, e.NewOp()
	op.SetHelper(&r.unfinished.helper)
	if m := e.Meter; m != nil && m.Trace != nil {
		span := m.Begin(trace.Collective, r.x.Kind.String(), trace.NoPeer, 0)
		op.Then(func(error) { m.End(span) })
	}
	r.last = e.Delegated(op)
	if before.Pending() || r.x.BeginWaits {
		go func() {
			<-before.Done() // Wait would count as a report of its failure, which has broken the team
			r.end(op, r.whole(ctx, round))
		}()
	} else if err := r.begin(ctx, round); err != nil || r.x.Alone {
		r.end(op, err)
	} else {
		r.leaveUnfinished(started{round, op, r.last})
	}
	return r.last
}

func (r *Rounds) leaveUnfinished(s started) {
	u := &r.unfinished
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.waiting = s; u.timed || !r.x.FinishSends {
		return
	}
	u.timed = true
	time.AfterFunc(finishWithin, func() {
		u.mu.Lock()
		event := u.waiting.event
		u.timed = false
		u.mu.Unlock()
		r.help(context.Background(), event)
	})
}

func (u *unfinished) take(event engine.Event) (s started, ok bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.waiting.op == nil || u.waiting.event != event {
		return s, false
	}
	s, u.waiting = u.waiting, s
	return s, true
}

func (r *Rounds) help(ctx context.Context, event engine.Event) {
	if s, ok := r.unfinished.take(event); ok {
		r.finish(ctx, s)
	}
}

func (r *Rounds) detach(event engine.Event) {
	if s, ok := r.unfinished.take(event); ok {
		go r.finish(context.Background(), s)
	}
}

// finish leaves the round to a goroutine if ctx ends, as giving up a wait does not end an operation.
func (r *Rounds) finish(ctx context.Context, s started) {
	err := r.job.engine.Err(r.job.engine.Rank) // the memory of a closed client is gone
	if err == nil {
		err = r.x.Finish(ctx, s.round)
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		go r.finish(context.Background(), s)
		return
	}
	r.end(s.op, err)
}

func (r *Rounds) end(op *engine.Op, err error) {
	if err = r.fail(context.Background(), err); err != nil {
		r.x.Abandon()
		r.team.failedQueued.Store(true)
		op.NoteSeen(&r.team.reported) // or else Close reports it
	}
	op.Done(err)
}
