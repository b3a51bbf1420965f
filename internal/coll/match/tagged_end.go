package match

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/pending"
)

// A member that leaves ends its receives at once, and says that it is deaf. Its sends go on until they are received or their
// receiver is deaf too. It tells a member that it is mute once its backlog for that one is empty. A dead member is both.

// ending is what a Tagged knows of closing and of deaths.
type ending struct {
	closing error // why this member makes no more calls
	shut    bool  // nor does it serve any more

	mutes  int   // members
	dead   []int // members, in the order of their deaths
	told   int   // how many of those have ended a receive from Any
	broken error // why no member can be heard any more
}

// What a member's note says.
const (
	noteDeaf = iota
	noteDeafAndMute
)

func (t *Tagged) listen() {
	e := t.p.Engine
	t.stopListening = e.OnFailure(t.failed)
	for member := range t.p.Members.Size() {
		if rank := t.p.Members.JobRank(member); e.Err(rank) != nil {
			t.failed(rank, e.Err(rank))
		}
	}
}

func (t *Tagged) failed(jobRank int, err error) {
	if jobRank == engine.Everyone || jobRank == t.p.Engine.Rank {
		t.abandon(err)
		return
	}
	rank, isMember := t.p.Members.RankOf(jobRank)
	if !isMember {
		return
	}
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	x := t.member(rank)
	if t.shut || x.dead {
		return
	}
	x.dead, t.dead = true, append(t.dead, rank)
	t.endJam(x)
	t.stopWrites(x, err)
	t.deafen(x, err)
	for _, l := range t.long {
		if l.Source == rank {
			if r := t.drop(l); r != nil {
				r.Got = Envelope{Source: rank, Tag: Any}
				r.end(err)
			}
		}
	}
	if t.endReceives(Any, rank, err) { // so none of the earlier deaths was left to tell
		t.told = len(t.dead)
	}
	t.silence(x, err)
}

// deafen ends the sends that a member has not taken.
func (t *Tagged) deafen(x *member, err error) {
	x.disallow()
	x.deaf = err
	for x.backlogged > 0 {
		s := t.backlog.first(pattern{x.rank, Any})
		t.recall(x, s)
		t.failSend(s, err)
	}
	for _, s := range t.sends.TakeAll(x.rank) {
		if t.shut { // else the member reports it as unreceived
			t.recall(x, s)
		}
		t.failSend(s, err)
	}
	t.tellIfMute(x)
}

// stopWrites ends the Puts by RDMA to a member.
func (t *Tagged) stopWrites(x *member, err error) {
	for _, w := range t.p.writes[:t.p.writing] {
		if w.to == x.rank && !w.over.Load() && !w.window.Revoked.Swap(true) {
			t.tell(x, retracted, w.send, nil, 0)
			w.stop(err)
		}
	}
}

// silence ends the receives that only a member could have matched.
func (t *Tagged) silence(x *member, err error) {
	if x.mute == nil {
		t.mutes++
	}
	x.mute = err
	t.endReceives(x.rank, x.rank, err)
	if member, err := t.deserted(); err != nil {
		t.endReceives(Any, member, err)
	}
	t.p.arrived()
}

// endReceives ends the unmatched receives from a member, or those from Any, and reports whether there were some.
func (t *Tagged) endReceives(from, cause int, err error) (some bool) {
	t.eachReceive(func(r *Receive) {
		if r.From == from {
			t.dequeueReceive(r)
			some, r.Got.Source = true, cause
			r.end(err)
		}
	})
	return some
}

// hopeless returns why a receive that finds no message is not to wait for one, and the member that is the cause. A receive
// from Any cannot know whom it needs, so each death ends one.
func (t *Tagged) hopeless(from int) (member int, err error) {
	switch {
	case t.mutes == 0:
		return Any, nil
	case from != Any && t.member(from).mute == nil:
		return Any, nil
	case from != Any:
		return from, t.member(from).mute
	case t.told < len(t.dead):
		member = t.dead[t.told]
		t.told++
		return member, t.member(member).mute
	}
	return t.deserted()
}

// deserted returns the latest death if no other member can send any more, and this one has never sent to itself.
func (t *Tagged) deserted() (member int, err error) {
	self, _ := t.p.Members.RankOf(t.p.Engine.Rank)
	if len(t.dead) == 0 || t.mutes < t.p.Members.Size()-1 || t.member(self).sent != 0 {
		return Any, nil
	}
	member = t.dead[len(t.dead)-1]
	return member, t.member(member).mute
}

// Leave makes later calls, and the receives that have no match, end with err. It may be repeated.
func (t *Tagged) Leave(err error) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if !t.leave(err) {
		return
	}
	for rank := range t.p.Members.Size() {
		x := t.member(rank)
		if x.disallow(); x.backlogged > 0 {
			t.note(rank, noteDeaf)
		} else {
			t.tellIfMute(x)
		}
	}
}

func (t *Tagged) leave(err error) (first bool) {
	if t.closing != nil {
		return false
	}
	t.closing = err
	t.eachReceive(func(r *Receive) {
		t.dequeueReceive(r)
		r.end(err)
	})
	t.p.arrived()
	return true
}

func (t *Tagged) tellIfMute(x *member) {
	if t.closing != nil && x.backlogged == 0 && !x.told {
		x.told = true
		t.note(x.rank, noteDeafAndMute)
	}
}

// Hear takes a member's note.
func (t *Tagged) Hear(rank int, note []uint64) (wellFormed bool) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	x := t.member(rank)
	if t.shut || x.dead {
		return true
	}
	if x.deaf == nil {
		t.deafen(x, fmt.Errorf("%s has %w", t.p.Members.Name(rank), errs.ErrMailboxClosed))
	}
	if note[0] == noteDeafAndMute {
		t.endJam(x)
		t.silence(x, x.deaf)
	}
	return note[0] <= noteDeafAndMute
}

// Arrivals changes after anything that may change the answer of Unsettled. The engine is then rung.
func (t *Tagged) Arrivals() uint64 { return t.p.Arrivals() }

// Unsettled is for a member that has left. It returns those that it has yet to hear the last of, or that it has data to write
// for. If there are none because this member is cut off, it says why.
func (t *Tagged) Unsettled() (late []int, err error) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if t.shut {
		return nil, t.broken
	}
	for rank := range t.p.Members.Size() {
		if t.member(rank).mute == nil {
			late = append(late, rank)
		}
	}
	for _, l := range t.long {
		if l.posted != 0 {
			late = append(late, l.Source)
		}
	}
	for _, w := range t.p.writes[:t.p.writing] {
		if !w.over.Load() {
			late = append(late, w.to)
		}
	}
	slices.Sort(late)
	return slices.Compact(late), nil
}

// Close ends all that is pending with err, and returns once no data can reach a receive's buffer. It returns how many messages
// were never received, and the oldest. It may be repeated.
func (t *Tagged) Close(err error) (unreceived int, oldest Envelope) {
	t.stopListening()
	t.abandon(err)
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	unreceived, oldest = t.unreceived()
	t.unexpected = index[letter]{}
	return unreceived, oldest
}

func (t *Tagged) abandon(err error) {
	t.p.mu.Lock()
	t.leave(err)
	if !t.shut {
		t.shut, t.broken = true, err
	}
	for _, x := range t.members {
		t.stopWrites(x, err)
		t.deafen(x, err)
	}
	posted := t.p.posted.TakeAll(pending.Everyone)
	for _, l := range t.long {
		if r := l.into; r != nil {
			r.Got = Envelope{Source: Any, Tag: Any}
			r.end(err)
		}
	}
	t.long = nil
	t.p.mu.Unlock()
	t.p.revoke(posted)
	t.p.arrived()
}
