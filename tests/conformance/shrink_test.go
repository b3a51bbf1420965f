package conformance

import (
	"context"
	"errors"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

func shrinkCases() []testCase {
	return []testCase{
		{"shrink-mends-a-broken-team", shrinkAfterMismatch, peers | ownClient},
		{"shrink-again-after-cancelling", shrinkAfterCancelling, peers | ownClient},
		// Between processes, gexrun would end the job first.
		{"shrink-without-rank-0", shrinkWithoutTheFirst, peers | ownClient | oneProcess},
	}
}

// holdsRanksFrom checks that a team works, and is the job's ranks from first on.
func holdsRanksFrom(r *rank, t *gex.Team, first int) {
	got := make([]int, t.Size())
	ok(coll.AllGather(r.ctx, t, got, []int{r.me}))
	equal("the team's size", t.Size(), r.n-first)
	for member, rank := range got {
		equal("a member's rank in the job", rank, first+member)
	}
	ok(t.Close(r.ctx))
}

func shrinkAfterMismatch(r *rank) {
	t := must(r.world.Split(r.ctx, 0, r.me))
	r.refused(allReduceOn(r, t, either(r.me == 0, gex.Min, gex.Max)), gex.ErrMismatch)
	holdsRanksFrom(r, must(t.Shrink(r.ctx)), 0)
	ok(t.Close(r.ctx))
	r.refused(errOf(t.Shrink(r.ctx)), gex.ErrClosed)
}

func allReduceOn(r *rank, t *gex.Team, op gex.Op) error {
	return coll.AllReduce(r.ctx, t, []int{0}, []int{1}, op)
}

func shrinkAfterCancelling(r *rank) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	if r.me == r.n-1 {
		cancel()
		r.refused(errOf(r.world.Shrink(ctx)), context.Canceled)
	} else {
		r.refused(errOf(r.world.Shrink(ctx)), nil, "gave up")
	}
	holdsRanksFrom(r, must(r.world.Shrink(r.ctx)), 0)
}

func shrinkWithoutTheFirst(r *rank) {
	if r.me == 0 {
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		r.refused(r.c.Close(ctx), context.Canceled)
		return
	}
	err := r.world.Barrier(r.ctx)
	dead, is := errors.AsType[*gex.PeerError](err)
	assert(is && dead.Rank == 0, "got %v, want a *PeerError for rank 0", err)
	holdsRanksFrom(r, must(r.world.Shrink(r.ctx)), 1)
}
