package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
)

// A Handle is a member's part in an array, a handler or a communicator: something that a team's members make together
// and close together. It keeps the team able to run barriers after Team.Close.
type Handle struct {
	*presence
	team     *Team
	barriers stage
	met      bool // every live member was at the latest
	released atomic.Bool
}

// Open returns the handle of the next thing that the members make. It is released, whether or not the making succeeds.
func (t *Team) Open(kind Kind) (*Handle, error) {
	if err := t.job.engine.OutsideHandler(); err != nil {
		return nil, kind.Wrap(err)
	}
	t.holds.Add(1)
	return &Handle{presence: t.job.add(&presence{id: presenceID{t.key, t.made.Add(1)}, members: t.members}), team: t}, nil
}

// Release tells the members that wait for this one that it has gone. It may be repeated.
func (h *Handle) Release() { h.ReleaseThen(nil) }

// ReleaseThen is Release for something that must answer the members until they too have left. If the latest barrier did
// not show that, free runs on a goroutine once they have.
func (h *Handle) ReleaseThen(free func()) {
	if h.released.Swap(true) {
		return
	}
	h.reach(gone) // before it is forgotten, for a question that has found it already
	if free != nil && !h.met {
		h.linger(free)
	} else if h.forget(); free != nil {
		free()
	}
	if t := h.team; t.holds.Add(-1) == 0 && t.retired.Load() {
		t.shut(errTeamClosed)
	}
}

// Barrier is a barrier of a Close. It returns once every live member has made it too, or has left, even if the team is
// broken. It returns only an error that no call has yet.
func (h *Handle) Barrier(ctx context.Context, kind Kind) error {
	t := h.team
	h.barriers, h.met = h.barriers+1, false
	h.reach(h.barriers)
	if !t.silent() {
		err := t.run(ctx, Call{Kind: kind, Count: int(h.id.number)}, nil, nil)
		h.met = err == nil
		// A member that is in another call in place of this one may never come.
		if b := t.broken.Load(); errors.Is(err, errs.ErrMismatch) && b != nil && b.from >= t.number.Load() {
			return err
		}
		if err == nil || gaveUp(err) {
			return err
		}
		return errors.Join(err, h.awaitLive(ctx, kind))
	}
	return h.awaitLive(ctx, kind)
}

// Met reports whether every live member was at the latest barrier, or had left.
func (h *Handle) Met() bool { return h.met }

// awaitLive stands in for a barrier that the team cannot run.
func (h *Handle) awaitLive(ctx context.Context, kind Kind) error {
	late := h.everyone()
	h.ask(h.barriers, late)
	err := h.job.await(ctx, kind.String(), h.members, func(w *engine.Waiter) ([]int, error) {
		if late = h.staying(h.barriers, late); len(late) > 0 && w.Parking() && !slices.ContainsFunc(late, h.mayCome) {
			// With the cause, which sends a program that recovers from deaths to Shrink too.
			return nil, fmt.Errorf("%w: %s called Shrink first, after: %w", errs.ErrMismatch, h.members.Name(late...), h.team.Broken())
		}
		return late, nil
	})
	h.met = err == nil
	return kind.Wrap(err)
}

// OnCounts sets who is given the counts that members Announce, before any does. It runs under the progress lock.
func (h *Handle) OnCounts(take func(member int, counts []uint64) (wellFormed bool)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onCounts = take
}

// Announce tells a member, unasked, that this one is closing and how many calls it has made. It never waits.
func (h *Handle) Announce(member int, counts ...uint64) {
	h.job.sendLeave(h.members.JobRank(member), h.id, noCalls, 0, voteID{}, counts...)
}

// Tell is Announce for counts of a member that is not closing.
func (h *Handle) Tell(member int, counts ...uint64) {
	h.job.sendLeave(h.members.JobRank(member), h.id, 0, 0, voteID{}, counts...)
}
