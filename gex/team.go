package gex

import (
	"context"
	"errors"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/diag/trace"
)

// Team is an ordered set of ranks that run collectives together. A rank passed to or from a team, or anything made
// on a team, is a rank in that team.
type Team collective.Team

var barrier = collective.Call{Kind: collective.Barrier}

var errNilTeam = errors.New("gex: the team is nil")

func (t *Team) state() *collective.Team { return (*collective.Team)(t) }

// Rank returns this rank's number in the team.
func (t *Team) Rank() int { return t.state().Rank() }

// Size returns the number of members.
func (t *Team) Size() int { return t.state().Members().Size() }

// Client returns the client on which the team was made.
func (t *Team) Client() *Client {
	c, _ := t.state().Owner().(*Client)
	return c
}

// JobRank returns a member's rank in the job. It panics if there is no such member.
func (t *Team) JobRank(rank int) int { return t.state().Members().JobRank(rank) }

// RankOf returns the member that has the given rank in the job, if there is one.
func (t *Team) RankOf(jobRank int) (rank int, ok bool) { return t.state().Members().RankOf(jobRank) }

// Barrier returns once every member has called it. It does not complete anyone's pending operations.
func (t *Team) Barrier(ctx context.Context) error {
	if t == nil {
		return errNilTeam
	}
	return t.state().Run(ctx, &barrier, nil, nil)
}

// BarrierNB starts a Barrier.
func (t *Team) BarrierNB() Event {
	if t == nil {
		return Event(engine.Failed(errNilTeam))
	}
	return Event(t.state().Start(barrier, nil, nil))
}

// Split is collective. It returns the team of the members that pass the same color, ordered by key and then by rank.
// A member that passes a negative color gets nil. The new team is independent of t, and lasts until its own Close.
func (t *Team) Split(ctx context.Context, color, key int) (*Team, error) {
	if t == nil {
		return nil, errNilTeam
	}
	part, err := t.state().Split(ctx, collective.Split, color, key)
	return (*Team)(part), err
}

// Subteam returns the team whose member i is ranks[i] of t. Only those members call it, with the same name and ranks,
// at any point among t's collectives, even if t is broken. Calls that differ in name or in the set of ranks are for
// different teams, and wait for their own members. A call that was cancelled may be tried again.
func (t *Team) Subteam(ctx context.Context, name string, ranks []int) (*Team, error) {
	if t == nil {
		return nil, errNilTeam
	}
	sub, err := t.state().Subteam(ctx, name, ranks)
	return (*Team)(sub), err
}

// Shrink returns the team of the members that are alive, in their order here. They all call it, even if t is broken,
// and all that survive get the same team, whoever dies meanwhile. A member that has closed t or its client is left out
// too. One that dies at the very end may be in the new team, which is then broken and can be shrunk in turn.
//
// Those that were left out as dead can no longer write to this rank. If a member's ctx ends first, all get an error,
// and may try again. The job needs gexrun's -keep-going, or GEX_KEEP_GOING=1, to outlive a rank.
func (t *Team) Shrink(ctx context.Context) (*Team, error) {
	if t == nil {
		return nil, errNilTeam
	}
	c := t.Client()
	if c.meter != nil {
		defer c.meter.End(c.meter.Begin(trace.Collective, "Shrink", trace.NoPeer, 0))
	}
	live, err := t.state().Shrink(ctx)
	if err == nil {
		c.observer.Log.InfoContext(ctx, "team shrunk", "from", t.Size(), "to", live.Members().Size())
	}
	return (*Team)(live), err
}

// Close is collective. The team's later collectives give ErrClosed. Arrays and handlers made on it last until they
// or the client are closed.
func (t *Team) Close(ctx context.Context) error {
	if t == nil {
		return nil
	}
	return t.state().Close(ctx)
}
