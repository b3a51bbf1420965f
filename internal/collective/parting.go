package collective

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/errs"
	"github.com/gogex/gogex/internal/wire"
)

// A rank that closes its client waits on the world first. A member that waits for it on another team would never get
// there, so once the closing has lasted a while, word of it goes round each team's ring.

// partAfter spares a job that ends in step any messages.
const partAfter = 50 * time.Millisecond

// Part tells the other teams' members, unless stop comes soon, that this rank will make no more calls. It says nothing
// once ctx has ended, since they then hear that the rank has left the job.
func (j *Job) Part(ctx context.Context, world *Team) (stop func()) {
	j.closing.Store(true)
	for _, t := range j.leavingTeams() {
		t.abstain()
	}
	ctx, cancel := context.WithCancel(ctx)
	var telling sync.WaitGroup
	telling.Go(func() {
		tick := time.NewTicker(partAfter)
		defer tick.Stop()
		for {
			select {
			case <-ctx.Done():
			case <-tick.C:
			}
			if ctx.Err() != nil {
				return
			}
			for _, t := range j.leavingTeams() {
				if t != world && t.formed.Load() {
					t.part()
				}
			}
		}
	})
	return func() { cancel(); telling.Wait() }
}

// leavingTeams returns every team that has been seen open since Part. Another goroutine may still be making one.
func (j *Job) leavingTeams() []*Team {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.Copy(j.leaving, j.teams)
	return slices.Collect(maps.Values(j.leaving))
}

// A parting is a member's word that it will not make a call, nor any later one.
type parting uint64

const (
	beforeMeeting  parting = iota // it will still meet the team in Verify
	withoutMeeting                // it will not do that either
	partings
)

// part tells the members the first call that this one will not make. A running call counts twice, so that number is too
// high until the call has ended, and part must be repeated.
func (t *Team) part() {
	// In this order, since a call that is starting counts as pending before it has its number.
	pending := uint64(t.calls.Load())
	from := t.number.Load() + pending + 1
	switch {
	case t.job.unverified.Load():
		t.markParted(withoutMeeting, from, t.rank)
	case t.closed.Load() == nil:
		t.markParted(beforeMeeting, from, t.rank)
	}
}

// markParted records the first call that a member will not make, and passes that on if it is the earliest yet. It does
// not break the team, as a guest's traffic between other members may go on.
func (t *Team) markParted(how parting, from uint64, member int) {
	parted := &t.parted[how]
	for old := parted.Load(); old == nil || old.from > from; old = parted.Load() {
		cause := fmt.Errorf("rank %d has %w", member, errs.ErrSkipped)
		if how == beforeMeeting {
			cause = fmt.Errorf("%w: %w", errs.ErrMismatch, cause)
		}
		if !parted.CompareAndSwap(old, &breakage{from, cause}) {
			continue
		}
		t.job.engine.Ring()
		for _, step := range [...]int{1, t.members.Size() - 1} {
			r := engine.Request{Handler: wire.TeamParted}
			r.SetArgs(0, t.key, from, uint64(member), uint64(how))
			t.job.engine.Post(t.members.JobRank((t.rank+step)%t.members.Size()), &r)
		}
	}
}

// serveParted serves wire.TeamParted: the team's key, the number of a call, the member that will not make it, and the
// parting.
func (j *Job) serveParted(c *engine.Call) {
	if !c.Has(4) {
		return
	}
	how := parting(c.Args[3])
	if how >= partings {
		c.Reject()
		return
	}
	j.mu.RLock()
	t := cmp.Or(j.teams[c.Args[0]], j.leaving[c.Args[0]])
	j.mu.RUnlock()
	if t, _ = admit(c, t); t != nil {
		t.markParted(how, c.Args[1], int(c.Args[2]))
	}
}

// skipped returns an error if a member has closed its client without making the running call.
func (t *Team) skipped() error {
	for how := range partings {
		b := t.parted[how].Load()
		if b != nil && b.from <= t.number.Load() && (how == withoutMeeting || t.call.Kind != CloseClient) {
			return b.err
		}
	}
	return nil
}
