package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
)

// A vote gives all surviving members of an agreement one decision, whoever dies during it. It is consensus with a rotating
// coordinator and a perfect failure detector. The detector is the job's death notices, which every rank hears sooner or
// later, and which are never wrong because they expel.
//
// The coordinator is the lowest member that is neither expelled nor absent. Each member sends it a proposal, and takes a
// decision from it alone. A coordinator first asks every member. One that has decided, under an earlier coordinator,
// answers with that decision, even after its call has returned, and the coordinator adopts the latest one's. Only if all
// that remain have sent proposals, and so can no longer hear from an earlier coordinator, does it make a new one.
type vote struct {
	*agreement
	id          voteID
	own         voteMessage
	coordinator int
	reached     int // the last coordinator that has been sent this member's proposal, or -1
}

// A decision names members by their ranks among the voters, in order.
type decision struct {
	Key                     uint64 // for a new team
	Coordinator             int    // the last to have made or adopted it
	Dead, Absent, Withdrawn []int
	Failed                  int    // the lowest member that brought a failure
	Failure                 []byte // that failure, if there is one
}

var errLeftOut = errors.New("the other members have left it out as dead")

// vote returns the next decision of the running call. failure is what this member brings to it, if anything.
func (a *agreement) vote(ctx context.Context, failure error) (decision, error) {
	v := vote{agreement: a, id: a.next(), reached: -1}
	v.own = voteMessage{Sort: proposal, Decision: decision{Failure: wire.EncodeError(failure)}}
	var d decision
	if err := v.await(ctx, func() (late []int) { d, late = v.try(); return late }); err != nil {
		return decision{}, err
	}
	stranger := func(member int) bool { return !a.members.Has(member) }
	if slices.ContainsFunc(slices.Concat(d.Dead, d.Absent, d.Withdrawn, []int{d.Failed}), stranger) {
		return decision{}, wire.ErrMalformed
	}
	v.publish(d)
	// The death notices come with their fences, and this rank may not have heard them yet.
	for _, member := range d.Dead {
		a.job.engine.Fail(a.members.JobRank(member), errLeftOut)
	}
	return d, v.await(context.Background(), func() []int { return slices.DeleteFunc(slices.Clone(d.Dead), v.expelled) })
}

// failure returns the error of a decision at which a member gave up or failed. own is what this one brought.
func (a *agreement) failure(d decision, own error) error {
	switch {
	case len(d.Withdrawn) > 0:
		return fmt.Errorf("%s gave up", a.members.Name(d.Withdrawn...))
	case len(d.Failure) == 0:
		return nil
	case d.Failed != a.rank || own == nil:
		own = wire.DecodeError(d.Failure)
	}
	return &SharedFailure{fmt.Errorf("failed on %s: %w", a.members.Name(d.Failed), own), a.members.JobRank(d.Failed)}
}

// A SharedFailure is one that a member brought to a vote, and all were given.
type SharedFailure struct {
	error
	Rank int // that member's, in the job
}

func (f *SharedFailure) Unwrap() error { return f.error }

var errWithdrawn = errors.New("gave up")

// unanimous is a vote that needs every member, all of which have arrived. It waits only for the network.
func (a *agreement) unanimous(failure error) error {
	d, err := a.vote(context.Background(), failure)
	switch gone := slices.Concat(d.Withdrawn, d.Absent); {
	case err != nil:
		return err
	case len(d.Dead) > 0:
		return a.job.engine.Err(a.members.JobRank(d.Dead[0]))
	case len(gone) > 0:
		return fmt.Errorf("%s %w", a.members.Name(gone...), errWithdrawn)
	}
	return a.failure(d, failure)
}

func (v *vote) expelled(member int) bool { return v.job.engine.Expelled(v.members.JobRank(member)) }

// await calls try, after each change, until it finds nobody late.
func (v *vote) await(ctx context.Context, try func() (late []int)) error {
	var late []int
	e, ended, seen := v.job.engine, ctx.Err(), v.changes.Load()-1
	return v.job.await(ctx, v.name, v.members, func(w *engine.Waiter) ([]int, error) {
		if now := v.changes.Load(); now != seen || w.Parking() { // a death notice is no change, but it wakes the wait
			seen, late = now, try()
		}
		// An expelled rank hears of itself first, and must not take its loss of the others for their deaths.
		switch gone := e.Err(e.Rank); {
		case gone != nil || len(late) == 0:
			return nil, gone
		case v.closed.Load() != nil:
			return nil, *v.closed.Load()
		case ended != nil:
			return nil, whileWaiting(ended, v.members, v.rank, late)
		}
		return late, nil
	})
}

// try returns the decision, or else the members that it waits for.
func (v *vote) try() (d decision, late []int) {
	for ; v.coordinator != v.rank; v.coordinator++ {
		if v.expelled(v.coordinator) {
			continue
		}
		switch b := v.messageFrom(v.id, v.coordinator); b.Sort {
		case decided:
			return b.Decision, nil
		case absent, withdrew:
			continue
		}
		if v.reached < v.coordinator {
			v.reached = v.coordinator
			v.job.sendVote(v.members.JobRank(v.coordinator), v.id, v.own)
		}
		return d, []int{v.coordinator}
	}
	if v.reached < v.coordinator {
		v.reached = v.coordinator
		v.tellAll(voteMessage{Sort: asking})
	}
	return v.count()
}

// count is try for the coordinator.
func (v *vote) count() (d decision, late []int) {
	var earlier *decision
	for member := range v.members.Size() {
		b := v.messageFrom(v.id, member)
		if member == v.rank {
			b = v.own
		}
		switch {
		case v.expelled(member):
			d.Dead = append(d.Dead, member)
		case b.Sort == decided:
			if earlier == nil || b.Decision.Coordinator > earlier.Coordinator { // an older one is that of a member expelled since
				earlier = new(b.Decision)
			}
		case b.Sort == absent:
			d.Absent = append(d.Absent, member)
		case b.Sort == withdrew:
			d.Withdrawn = append(d.Withdrawn, member)
		case b.Sort != proposal:
			late = append(late, member)
		case len(d.Failure) == 0:
			d.Failed, d.Failure = member, b.Decision.Failure
		}
	}
	if earlier != nil {
		d = *earlier
	} else if late == nil {
		d.Key = v.job.newKey()
	}
	d.Coordinator = v.rank
	return d, late
}

func (v *vote) tellAll(b voteMessage) {
	for member := range v.members.Size() {
		if member != v.rank && !v.expelled(member) {
			v.job.sendVote(v.members.JobRank(member), v.id, b)
		}
	}
}

// publish gives a decision to those that wait for it from this member, now or later.
func (v *vote) publish(d decision) {
	b := voteMessage{Sort: decided, Decision: d}
	if v.scope < makingScope { // in the others, a coordinator's death ends what was being made
		v.job.decisions.add(v.id, d)
	}
	asked := v.settle(v.id)
	if v.coordinator == v.rank {
		v.tellAll(b)
		return
	}
	for _, member := range asked {
		v.job.sendVote(v.members.JobRank(member), v.id, b)
	}
}
