// Package collective holds the state of teams and runs their collectives.
//
// A team whose members all share memory meets on a board (board.go): each member publishes into its own part and
// reads the others'. Any other team uses a link (link.go), which puts data straight into the receiver's buffer, and
// boards too where some members share memory (tiers.go). Those do five patterns and a general swap, of which the other
// collectives are composed (compose.go).
//
// Algorithms are plain blocking code. A blocking call runs on its caller's goroutine, and a non-blocking one on a
// goroutine that the team starts; either way a team runs one at a time.
//
// Invariants: no member uses data before it has seen that its sender made the same call; a call returns only when
// no other rank can touch its buffers; reductions follow the one order of simd.Reducer.
package collective

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/errs"
	"github.com/gogex/gogex/internal/rma"
	"github.com/gogex/gogex/internal/wire"
)

// Job is what one rank's teams share.
type Job struct {
	NoDirect bool // see Team.NoDirect

	node       *rma.Node
	engine     *engine.Engine
	neighbours Neighbours
	keys       atomic.Uint64
	huddles    huddles
	decisions  decisions
	closing    atomic.Bool // this rank will call Shrink no more
	unverified atomic.Bool // it is closing without the meetings of Verify

	mu      sync.RWMutex
	teams   map[uint64]*Team // by key
	leaving map[uint64]*Team // those open since Part: closed or not, they are links in their rings
}

// NewJob makes node's engine serve teams. It is called before the engine starts.
func NewJob(node *rma.Node, neighbours Neighbours) *Job {
	j := &Job{node: node, engine: node.Engine, neighbours: neighbours, teams: map[uint64]*Team{}, leaving: map[uint64]*Team{}}
	j.huddles.joins, j.huddles.attempts = map[uint64][]note{}, map[uint64][]note{}
	j.engine.Serve(wire.TeamHuddle, j.serveHuddle)
	j.engine.Serve(wire.TeamBallot, j.serveBallot)
	j.engine.Serve(wire.TeamParted, j.serveParted)
	j.engine.Serve(wire.TeamParcel, j.serveParcel)
	j.engine.Serve(wire.TeamData, j.serveData)
	j.engine.Serve(wire.TeamAudit, j.serveAudit)
	j.engine.Serve(wire.TeamBroken, j.serveBroken)
	j.engine.Serve(wire.TeamNote, j.serveNote)
	j.engine.OnFailure(j.peerFailed)
	return j
}

// addressee returns the team whose key is the call's argument at index, and the sender's rank in it. It returns
// nil for a team that has closed.
func (j *Job) addressee(c *engine.Call, index int) (t *Team, from int) {
	j.mu.RLock()
	t = j.teams[c.Args[index]]
	j.mu.RUnlock()
	return admit(c, t)
}

// admit returns t and the sender's rank in it, or nil if there is no team or the sender is no member.
func admit(c *engine.Call, t *Team) (_ *Team, from int) {
	if t == nil {
		return nil, 0
	}
	from, ok := t.members.RankOf(c.Peer)
	if !ok {
		c.Reject()
		return nil, 0
	}
	return t, from
}

func (j *Job) openTeams() []*Team {
	j.mu.RLock()
	defer j.mu.RUnlock()
	teams := make([]*Team, 0, len(j.teams))
	for _, t := range j.teams {
		teams = append(teams, t)
	}
	return teams
}

func (j *Job) peerFailed(jobRank int, err error) {
	j.stirHuddles()
	for _, t := range j.openTeams() {
		if _, member := t.members.RankOf(jobRank); member {
			t.markBroken(0, err)
		}
	}
}

// Verify is collective, and follows a meeting of the world. It meets on every other team, and returns a mismatch that
// no call has reported.
func (j *Job) Verify(ctx context.Context, world *Team) (mismatch error) {
	teams := slices.DeleteFunc(j.openTeams(), func(t *Team) bool { return t == world })
	slices.SortFunc(teams, func(a, b *Team) int { return cmp.Compare(a.key, b.key) })
	// A call that is still pending is ended. All hear first of that, and of one that has just failed, or it would pass
	// for a mismatch.
	for _, t := range teams {
		if t.calls.Load() != 0 {
			t.breakAll(t.leftPending(engine.ErrClientClosed)) // shut would not, if the call has just succeeded
			t.shut(engine.ErrClientClosed)
		}
		if t.broken.Load() != nil {
			_ = j.engine.Flush(ctx) // it fails only if ctx has ended, which the meeting reports
		}
	}
	if err := world.Meet(ctx, CloseClient, 0); err != nil || world.broken.Load() != nil {
		j.unverified.Store(true)
		return err
	}
	for _, t := range teams {
		if err := t.Meet(ctx, CloseClient, 0); mismatch == nil && errors.Is(err, errs.ErrMismatch) {
			mismatch = err
		}
	}
	return mismatch
}

// Close ends every team's collectives with the error of a closed client, and waits until they have let go of
// their buffers.
func (j *Job) Close() {
	for _, t := range j.openTeams() {
		t.shut(engine.ErrClientClosed)
	}
}
