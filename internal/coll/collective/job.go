// Package collective holds the state of teams and runs their collectives.
//
// A team whose members all share memory is a shared-memory team (shm.go): each member writes to its own slot and reads
// the others'. Any other is a message team (msg.go), which sends and receives. If some of its members share a host, its
// collectives are hierarchical and use both (hierarchy.go). Each sort of team implements five primitives (barrier,
// broadcast, all-gather, reduce and allreduce) and an all-to-all-v. The other collectives are composed of those
// (compose.go).
//
// Algorithms are plain blocking code. A blocking call runs on its caller's goroutine, and a non-blocking one on a
// goroutine that the team starts. Either way a team runs one call at a time.
//
// Two protocols must work on a broken team, or without one, and so have messages of their own. One is an agreement that
// survives deaths (agreement.go). The other tells members that one of them has left (leave.go).
//
// The package keeps three invariants. No member uses data before it has seen that its sender made the same call. A call
// returns only when no other rank can touch its buffers. Every reduction follows the fixed order of simd.Reducer, which
// is a binary tree over the ranks, so its result does not depend on the algorithm.
package collective

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/core/wire"
)

// Job is what one rank's teams share.
type Job struct {
	NoDirect bool // see Team.NoDirect

	table        *rma.SegmentTable
	engine       *engine.Engine
	neighbours   Neighbours
	keys         atomic.Uint64
	layers       atomic.Int64 // that have been made
	createGroups createGroups
	decisions    decisions
	closing      atomic.Bool // this rank will make no more calls
	client       *presence   // this rank's, in the job
	closers      *agreement  // of all ranks, in Leave

	latestLayer *Team // to be sent a message. It belongs to the handlers

	mu         sync.RWMutex
	teams      map[uint64]*Team      // by key
	agreements map[uint64]*agreement // by scope
	presences  map[presenceID]*presence
	sites      map[string]int // how many layers each line of the program has made
}

// NewJob makes the table's engine serve teams. It is called before the engine starts.
func NewJob(table *rma.SegmentTable, neighbours Neighbours) *Job {
	j := &Job{
		table: table, engine: table.Engine, neighbours: neighbours,
		teams: map[uint64]*Team{}, agreements: map[uint64]*agreement{}, presences: map[presenceID]*presence{}, sites: map[string]int{},
	}
	j.createGroups.joins = map[uint64][]join{}
	j.client = j.add(&presence{members: group.First(j.engine.Size)})
	j.closers = j.newAgreement(closingScope, CloseClient.String(), j.client.members)
	j.engine.Serve(wire.TeamCreateGroup, j.serveCreateGroup)
	j.engine.Serve(wire.TeamAgreement, j.serveVote)
	j.engine.Serve(wire.TeamLeave, j.serveLeave)
	j.engine.Serve(wire.TeamEager, j.serveEager)
	j.engine.Serve(wire.TeamData, j.serveData)
	j.engine.Serve(wire.TeamWrite, j.serveWrite)
	j.engine.Serve(wire.TeamAudit, j.serveAudit)
	j.engine.Serve(wire.TeamBroken, j.serveBroken)
	j.engine.Serve(wire.TeamNote, j.serveLayer)
	j.engine.OnFailure(j.peerFailed)
	table.Staying = j.staying
	return j
}

// lookup returns an entry of one of the job's tables, or nil.
func lookup[K comparable, V any](j *Job, table map[K]*V, key K) *V {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return table[key]
}

// values returns all the entries of one.
func values[K comparable, V any](j *Job, table map[K]*V) []*V {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return slices.Collect(maps.Values(table))
}

// post sends one of the teams' own messages. It never waits, so handlers may call it.
func (j *Job) post(jobRank int, handler wire.HandlerID, payload []byte, args ...uint64) {
	r := engine.Request{Handler: handler, Payload: payload}
	r.SetArgs(0, args...)
	j.engine.Post(jobRank, &r)
}

// sender returns the member that a call is from. It rejects a call from any other rank.
func sender(c *engine.Call, members *group.Group) (member int, ok bool) {
	if member, ok = members.RankOf(c.Peer); !ok {
		c.Reject()
	}
	return member, ok
}

// addressee returns the team whose key is the call's argument at index, and the sender's rank in it. It returns
// nil for a team that has closed, or a call that it has rejected.
func (j *Job) addressee(c *engine.Call, index int) (_ *Team, from int) {
	if !c.Has(index + 1) {
		return nil, 0
	}
	if t := lookup(j, j.teams, c.Args[index]); t != nil {
		if from, ok := sender(c, t.members); ok {
			return t, from
		}
	}
	return nil, 0
}

// EachTeam gives a survey every open team, by key: its first member's rank in the job, and the number of the latest
// call that this rank has begun on it.
func (j *Job) EachTeam(visit func(key uint64, first int, number uint64)) {
	for _, t := range j.teamsInOrder() {
		visit(t.key, t.members.JobRank(0), t.reached())
	}
}

func (j *Job) peerFailed(jobRank int, err error) {
	j.wakeCreateGroups()
	for _, p := range values(j, j.presences) {
		p.endIfLast()
	}
	for _, t := range values(j, j.teams) {
		if _, member := t.members.RankOf(jobRank); member {
			t.markBroken(0, err)
		}
	}
}
