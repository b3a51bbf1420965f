package collective

import (
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/wire"
)

// voteID is the arguments of wire.TeamBallot: a team's key, the count of its Shrinks, and that of the Shrink's votes.
type voteID struct{ team, call, round uint64 }

// A ballot is the payload.
type ballot struct {
	Sort     int
	Decision decision
}

// The sorts of ballot. The first two want an answer, and a later one replaces an earlier from the same member.
const (
	asking   = iota + 1 // from a chair
	cast                // to a chair, with the member's failure
	withdrew            // the member's Shrink has ended without this vote
	absent              // it has closed the team or its client
	decided
)

// maxDecisions is how many a rank keeps. A member could miss one only by staying in a vote for that many others.
const maxDecisions = 1024

// decisions is those of this rank's latest votes, which outlive their teams.
type decisions struct {
	mu    sync.Mutex
	byID  map[voteID]decision
	order []voteID
}

func (all *decisions) add(id voteID, d decision) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID == nil {
		all.byID = map[voteID]decision{}
	}
	if all.byID[id], all.order = d, append(all.order, id); len(all.order) > maxDecisions {
		delete(all.byID, all.order[0])
		all.order = all.order[1:]
	}
}

func (all *decisions) find(id voteID) (decision, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	d, ok := all.byID[id]
	return d, ok
}

// shrinks is a member's progress through its team's Shrinks, and the ballots of votes that it has yet to finish.
type shrinks struct {
	turn sync.Mutex // held throughout a Shrink

	mu          sync.Mutex
	call, round uint64 // the latest to begin
	ended       uint64 // the latest call to end
	settled     uint64 // the latest round of call to be decided
	ballots     map[voteID]map[int]ballot
	awaited     time.Time // since when there have been any
}

func (s *shrinks) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.call, s.round, s.settled = s.call+1, 0, 0
}

func (s *shrinks) next(team uint64) voteID {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.round++
	return voteID{team, s.call, s.round}
}

func (s *shrinks) ballotOf(id voteID, member int) ballot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ballots[id][member]
}

// settle drops a vote's ballots, and returns the members that want an answer.
func (s *shrinks) settle(id voteID) (asked []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for member, b := range s.ballots[id] {
		if b.Sort <= cast {
			asked = append(asked, member)
		}
	}
	s.settled = id.round
	delete(s.ballots, id)
	return asked
}

// excuse returns the sort with which this member answers a vote that it will take no further part in, or else 0. The
// caller holds t.shrinks.mu.
func (t *Team) excuse(id voteID) int {
	switch s := &t.shrinks; {
	case id.call <= s.ended || id.call == s.call && id.round <= s.settled:
		return withdrew
	case id.call > s.call && (t.closed.Load() != nil || t.retired.Load() || t.job.closing.Load()):
		return absent
	}
	return 0
}

func (t *Team) endShrink() {
	t.shrinks.mu.Lock()
	t.shrinks.ended = t.shrinks.call
	t.shrinks.mu.Unlock()
	t.abstain()
}

// abstain answers the votes that this member will take no further part in.
func (t *Team) abstain() {
	s := &t.shrinks
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, ballots := range s.ballots {
		if sort := t.excuse(id); sort != 0 {
			for member, b := range ballots {
				t.job.answerBallot(t.members.JobRank(member), id, b, sort)
			}
			delete(s.ballots, id)
		}
	}
}

func (j *Job) sendBallot(to int, id voteID, b ballot) {
	r := engine.Request{Handler: wire.TeamBallot}
	r.Payload, _ = msgpack.Marshal(&b) // it cannot fail for this type
	r.SetArgs(0, id.team, id.call, id.round)
	j.engine.Post(to, &r)
}

// answerBallot answers with the vote's decision if this rank has it, and otherwise with an excuse.
func (j *Job) answerBallot(to int, id voteID, b ballot, excuse int) {
	if b.Sort > cast {
		return
	}
	if d, ok := j.decisions.find(id); ok {
		j.sendBallot(to, id, ballot{Sort: decided, Decision: d})
	} else {
		j.sendBallot(to, id, ballot{Sort: excuse})
	}
}

func (j *Job) serveBallot(c *engine.Call) {
	var b ballot
	if !c.Has(3) {
		return
	}
	if msgpack.Unmarshal(c.Payload, &b) != nil {
		c.Reject()
		return
	}
	id := voteID{c.Args[0], c.Args[1], c.Args[2]}
	t, from := j.addressee(c, 0)
	if t == nil {
		j.answerBallot(c.Peer, id, b, absent)
		return
	}
	s := &t.shrinks
	s.mu.Lock()
	defer s.mu.Unlock()
	if sort := t.excuse(id); sort != 0 {
		j.answerBallot(c.Peer, id, b, sort)
		return
	}
	if len(s.ballots) == 0 {
		s.ballots, s.awaited = map[voteID]map[int]ballot{}, time.Now()
	}
	if s.ballots[id] == nil {
		s.ballots[id] = map[int]ballot{}
	}
	if b.Sort > s.ballots[id][from].Sort {
		s.ballots[id][from] = b
	}
	j.engine.Ring()
}
