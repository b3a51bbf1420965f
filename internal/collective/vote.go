package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/wire"
)

// A vote gives all surviving members one decision, whoever dies during it. It rests on the job's verdicts, which every
// rank hears sooner or later, and which are never wrong because they expel.
//
// The chair is the lowest member that is neither condemned nor absent. Each member sends it a ballot, and takes a
// decision from it alone. A chair first asks every member. One that has decided, under an earlier chair, answers with
// that decision, even after its Shrink has returned, and the chair adopts the latest chair's. Only if all that remain have sent ballots,
// and so can no longer hear from an earlier chair, does it make a new one.
type vote struct {
	team    *Team
	id      voteID
	own     ballot
	chair   int
	reached int // the last chair that has been sent this member's ballot, or -1
}

// A decision names members by their ranks in the team, in order.
type decision struct {
	Key          uint64 // for a new team
	Chair        int    // the last to have made or adopted it
	Dead, Absent []int
	Withdrawn    bool // a member has given up
	Fault
}

// Fault is an error as it travels. It is exported only to be encoded.
type Fault struct {
	Text string // empty if there is none
}

func faultOf(err error) (f Fault) {
	if err != nil {
		f.Text = string(wire.EncodeError(err))
	}
	return f
}

func (f Fault) err() error {
	if f.Text == "" {
		return nil
	}
	return wire.DecodeError([]byte(f.Text))
}

var errLeftOut = errors.New("another member's Shrink has left it out as dead")

// vote returns the next decision of the running Shrink, and the first failure that any member brought to it.
func (t *Team) vote(ctx context.Context, failure error) (decision, error) {
	if failure != nil {
		failure = fmt.Errorf("on rank %d of the job: %w", t.job.engine.Rank, failure)
	}
	v := vote{team: t, id: t.shrinks.next(t.key), reached: -1}
	v.own = ballot{Sort: cast, Decision: decision{Fault: faultOf(failure)}}
	var d decision
	if err := v.await(ctx, func() (late []int) { d, late = v.try(); return late }); err != nil {
		return decision{}, err
	}
	if !v.wellFormed(d) {
		return decision{}, engine.ErrMalformed
	}
	v.publish(d)

	// The verdicts come with their fences, and this rank may not have heard them yet.
	for _, member := range d.Dead {
		t.job.engine.Fail(t.members.JobRank(member), errLeftOut)
	}
	err := v.await(context.Background(), func() []int { return slices.DeleteFunc(slices.Clone(d.Dead), v.condemned) })
	if err != nil {
		return decision{}, err
	}
	return d, d.err()
}

func (v *vote) wellFormed(d decision) bool {
	stranger := func(member int) bool { return !v.team.members.Has(member) }
	return !slices.ContainsFunc(d.Dead, stranger) && !slices.ContainsFunc(d.Absent, stranger)
}

func (v *vote) condemned(member int) bool {
	return v.team.job.engine.Condemned(v.team.members.JobRank(member))
}

// await calls try until it finds nobody late.
func (v *vote) await(ctx context.Context, try func() (late []int)) error {
	t, e := v.team, v.team.job.engine
	w := e.MemoryWaiter(ctx, 0)
	defer w.End()
	for err := ctx.Err(); ; err = w.Pause() {
		// An expelled rank hears of itself first, and must not take its loss of the others for their deaths.
		late := try()
		switch gone := e.Err(e.Rank); {
		case gone != nil:
			return gone
		case len(late) == 0:
			return nil
		case t.closed.Load() != nil:
			return *t.closed.Load()
		case err != nil:
			return fmt.Errorf("%w while rank %d %s", err, t.rank, waitsFor(late))
		}
		if wait := w.Listed(); wait != nil {
			for i, member := range late {
				late[i] = t.members.JobRank(member)
			}
			wait.Describe(engine.About{Call: "Shrink", Late: late})
		}
	}
}

// try returns the decision, or else the members that it waits for.
func (v *vote) try() (d decision, late []int) {
	t := v.team
	for ; v.chair != t.rank; v.chair++ {
		if v.condemned(v.chair) {
			continue
		}
		switch b := t.shrinks.ballotOf(v.id, v.chair); b.Sort {
		case decided:
			return b.Decision, nil
		case absent, withdrew:
			continue
		}
		if v.reached < v.chair {
			v.reached = v.chair
			t.job.sendBallot(t.members.JobRank(v.chair), v.id, v.own)
		}
		return d, []int{v.chair}
	}
	if v.reached < v.chair {
		v.reached = v.chair
		v.tellAll(ballot{Sort: asking})
	}
	return v.count()
}

// count is try for the chair.
func (v *vote) count() (d decision, late []int) {
	t := v.team
	var earlier *decision
	for member := range t.members.Size() {
		b := t.shrinks.ballotOf(v.id, member)
		if member == t.rank {
			b = v.own
		}
		switch {
		case v.condemned(member):
			d.Dead = append(d.Dead, member)
		case b.Sort == decided:
			if earlier == nil || b.Decision.Chair > earlier.Chair { // an older one is that of a member expelled since
				earlier = &b.Decision
			}
		case b.Sort == absent:
			d.Absent = append(d.Absent, member)
		case b.Sort == withdrew:
			d.Withdrawn, d.Fault = true, faultOf(fmt.Errorf("rank %d gave up", member))
		case b.Sort != cast:
			late = append(late, member)
		case d.Text == "":
			d.Fault = b.Decision.Fault
		}
	}
	if earlier != nil {
		d = *earlier
	} else if late == nil {
		d.Key = t.job.newKey()
	}
	d.Chair = t.rank
	return d, late
}

func (v *vote) tellAll(b ballot) {
	t := v.team
	for member := range t.members.Size() {
		if member != t.rank && !v.condemned(member) {
			t.job.sendBallot(t.members.JobRank(member), v.id, b)
		}
	}
}

// publish gives a decision to those that wait for it from this member, now or later.
func (v *vote) publish(d decision) {
	t, b := v.team, ballot{Sort: decided, Decision: d}
	t.job.decisions.add(v.id, d)
	asked := t.shrinks.settle(v.id)
	if v.chair == t.rank {
		v.tellAll(b)
		return
	}
	for _, member := range asked {
		t.job.sendBallot(t.members.JobRank(member), v.id, b)
	}
}
