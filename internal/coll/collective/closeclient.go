package collective

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
)

// idleEvery is how often a closing rank looks for teams whose calls have ended, which spares the calls a check.
const idleEvery = 50 * time.Millisecond

// Leave is the collective part of closing a client that has drained. Until stop is called, the rank tells those that
// wait for it that it will make no more calls. It says nothing once ctx has ended, since they then hear that it has left
// the job.
func (j *Job) Leave(ctx context.Context, world *Team) (stop func(), err error) {
	j.closing.Store(true)
	teams := j.teamsInOrder()
	for _, t := range teams {
		t.shrinks.abstain()
		if l := t.layer.Load(); l != nil && ctx.Err() == nil {
			l.Leave()
		}
	}
	telling, cancel := context.WithCancel(ctx)
	var teller sync.WaitGroup
	teller.Go(func() {
		tick := time.NewTicker(idleEvery)
		defer tick.Stop()
		for {
			select {
			case <-telling.Done():
			case <-tick.C:
			}
			if telling.Err() != nil {
				return
			}
			j.tellIdle(world)
		}
	})

	met, err := j.jobBarrier(ctx, world)
	if met {
		for _, t := range teams {
			if l := t.layer.Load(); l != nil {
				err = errors.Join(err, l.Settle(ctx))
			}
		}
		err = errors.Join(err, j.verify(ctx, world))
	}
	return func() { cancel(); teller.Wait() }, err
}

// staying is rma.SegmentTable.Staying.
func (j *Job) staying() []int {
	staying := j.client.staying(gone, j.client.everyone())
	j.client.watch(gone, staying)
	return staying
}

// jobBarrier reports whether every live rank has come, and returns an error of the world's that no call has. A vote stands in
// for the barrier if the world is broken or closed.
func (j *Job) jobBarrier(ctx context.Context, world *Team) (met bool, err error) {
	defer j.closers.begin()()
	if !world.silent() {
		err = world.closingBarrier(ctx, CloseClient)
		if err == nil || gaveUp(err) || ctx.Err() != nil {
			return err == nil, err
		}
	}
	_, failure := j.closers.vote(ctx, nil) // leaving the bootstrap runs into the same failure, and reports it
	return failure == nil, err
}

// tellIdle leaves all that this rank has finished with. Another goroutine may still be making a team, so it is repeated.
func (j *Job) tellIdle(world *Team) {
	for _, p := range values(j, j.presences) {
		switch t := lookup(j, j.teams, p.id.team); {
		case p.id.number != 0 || t == nil:
			p.reach(gone)
		case t != world && t.idle(): // on the world, a member in another call meets this one and finds the mismatch
			p.reach(noCalls)
		}
	}
}

func (t *Team) idle() bool {
	l := t.layer.Load()
	return (l == nil || l.Idle()) && t.calls.Load() == 0
}

func (j *Job) teamsInOrder() []*Team {
	return slices.SortedFunc(slices.Values(values(j, j.teams)), func(a, b *Team) int { return cmp.Compare(a.key, b.key) })
}

// verify follows a barrier of all ranks. It runs one on every other team, and returns a mismatch that no call has reported.
func (j *Job) verify(ctx context.Context, world *Team) error {
	teams := slices.DeleteFunc(j.teamsInOrder(), func(t *Team) bool { return t == world })
	// A call that is still pending is ended. All hear first of that, and of one that has just failed, or it would pass
	// for a mismatch.
	for _, t := range teams {
		if t.calls.Load() != 0 {
			t.breakAll(t.leftPending(engine.ErrClientClosed)) // shut would not, if the call has just succeeded
			t.shut(engine.ErrClientClosed)
		}
		if t.broken.Load() != nil {
			_ = j.engine.Flush(ctx) // it fails only if ctx has ended, which the barrier reports
		}
	}
	met, err := j.jobBarrier(ctx, world)
	if !met {
		return err
	}
	var mismatch error
	for _, t := range teams {
		err := t.closingBarrier(ctx, CloseClient)
		theirs := errors.Is(err, errs.ErrSkipped) && !t.failedQueued.Load() // the member that waited in vain reports it
		if mismatch == nil && errors.Is(err, errs.ErrMismatch) && !theirs {
			mismatch = err
		}
	}
	return errors.Join(err, mismatch)
}

// Close ends every team's collectives with the error of a closed client, and waits until they have let go of
// their buffers.
func (j *Job) Close() {
	for _, t := range values(j, j.teams) {
		l := t.layer.Load()
		abandoned := l != nil && t.Broken() == nil && !l.Idle()
		t.shut(engine.ErrClientClosed)
		if abandoned { // the others' kernels must let go of the layer's memory before this rank can free that, and leave
			t.announce(0, &errs.PeerError{Rank: j.engine.Rank, Err: errors.New("it closed its client without the others")})
		}
	}
}
