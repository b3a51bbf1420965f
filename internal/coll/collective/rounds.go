package collective

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/diag/trace"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/race"
)

// Calls returns how many collectives this member has begun. After a blocking one, all members have the same number.
func (t *Team) Calls() uint64 { return t.number.Load() }

// An Exchanger moves the data of a collective that is repeated, and in which a member deals only with a few others.
type Exchanger struct {
	Kind  Kind
	Of    string         // what it is called on
	Begun *atomic.Uint64 // counts its rounds and those of the others that members begin in one order

	// Begin waits for no other member, and Finish does the rest. If its context ends, Finish may be called again to go on.
	// Rounds are numbered from 1.
	Begin, Finish func(ctx context.Context, round uint64) error
	Abandon       func() // follows a round that has failed
	BeginWaits    bool   // for a device
	FinishSends   bool   // what other members wait for
	Alone         bool   // this member has nobody to deal with
}

// Rounds runs such a collective, one round at a time. Its data does not pass through the team, but it fails as the team's
// own calls do: it ends when the team breaks, and breaks the team when it fails.
//
// Calls carry no signature. Instead a member that has waited long for another tells it how far it has come. The other
// breaks the team if it has gone past that place without making the call.
type Rounds struct {
	*Handle
	x     Exchanger
	begun atomic.Uint64 // raised before x.Begun, and read after it

	mu     sync.Mutex   // held through a blocking round
	last   engine.Event // of the latest that was started
	closed bool

	unfinished unfinished
}

// A member first tells another after askAfter, and then ever more seldom, as package deadlock needs spells with no traffic.
const askAfter, askGrowth = 400 * time.Millisecond, 4

// OpenRounds is Open for a collective of that sort. A collective of the team's follows it, before any round.
func (t *Team) OpenRounds(x Exchanger) (*Rounds, error) {
	h, err := t.Open(x.Kind)
	if err != nil {
		return nil, err
	}
	r := &Rounds{Handle: h, x: x}
	r.unfinished.helper = engine.Helper{Do: r.help, Detach: r.detach}
	h.OnCounts(r.judge)
	return r, nil
}

// Run does a round.
func (r *Rounds) Run(ctx context.Context) error {
	round, err := r.enter()
	if err != nil {
		return err
	}
	defer r.mu.Unlock()
	if m := r.job.engine.Meter; m != nil {
		defer m.End(m.Begin(trace.Collective, r.x.Kind.String(), trace.NoPeer, 0))
	}
	if err = r.awaitLast(ctx); err == nil {
		if err = r.whole(ctx, round); err != nil {
			r.x.Abandon()
		}
	}
	if err != nil {
		defer r.team.reported.Store(true)
	}
	return r.fail(ctx, err)
}

// enter takes the next round, and the lock unless it fails.
func (r *Rounds) enter() (round uint64, err error) {
	if err := r.job.engine.OutsideHandler(); err != nil {
		return 0, r.x.Kind.Wrap(err)
	}
	if r.mu.Lock(); r.closed {
		r.mu.Unlock()
		return 0, r.x.Kind.Wrap(fmt.Errorf("%s is %w", r.x.Of, errs.ErrClosed))
	}
	r.job.engine.Meter.Count(engine.Collectives, 0)
	round = r.begun.Add(1)
	r.x.Begun.Add(1)
	return round, nil
}

// awaitLast returns an error only if it gives up. The round's own is its Event's.
func (r *Rounds) awaitLast(ctx context.Context) error {
	err := r.last.Wait(ctx)
	if done, _ := r.last.Peek(); done {
		return nil
	}
	return err
}

func (r *Rounds) begin(ctx context.Context, round uint64) error {
	if err := r.team.Broken(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return r.x.Begin(ctx, round)
}

func (r *Rounds) whole(ctx context.Context, round uint64) error {
	if err := r.begin(ctx, round); err != nil {
		return err
	}
	return r.x.Finish(ctx, round)
}

// Close waits for the rounds that were started, and refuses later ones. It returns their failure if no call has yet.
// Release follows it.
func (r *Rounds) Close(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	reported := r.team.reported.Load() // first, since a look at a failed round sets it
	err := r.fail(ctx, r.awaitLast(ctx))
	if failure := r.last.Wait(context.Background()); err == nil && !reported { // on a team that is now broken, it ends soon
		return failure
	}
	return err
}

// fail returns a round's error, and makes sure that no member goes on waiting for this one.
func (r *Rounds) fail(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	t, reason := r.team, err
	switch known := t.Broken(); {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()): // the others' contexts are fine
		reason = fmt.Errorf("%s gave up %v of %s: %s", t.Self(), r.x.Kind, r.x.Of, err.Error())
	case errors.Is(err, errs.ErrDeadlock):
	case t.closed.Load() != nil && t.broken.Load() == nil:
		err = known
	case known != nil: // which also explains a segment that has been closed
		reason, err = known, fmt.Errorf("the team is broken: %w", known)
	}
	if t.closed.Load() == nil {
		r.breakFrom(t.number.Load()+1, reason)
	}
	if dead, ok := errors.AsType[*errs.PeerError](err); ok && dead.Rank < r.job.engine.Size {
		r.job.engine.Acknowledge(dead.Rank)
		if t.closed.Load() == nil && !t.deathAnnounced.Swap(true) { // the others may not have heard
			t.announce(0, dead)
		}
	}
	return fmt.Errorf("gex: %v of %s: %w", r.x.Kind, r.x.Of, err)
}

func (r *Rounds) breakFrom(call uint64, cause error) {
	if r.team.markBroken(call, cause) {
		r.team.announce(call, cause)
	}
}

// Await returns once a member's signal has set a word of this one's to the round or a later one. at is its address.
func (r *Rounds) Await(ctx context.Context, member int, round uint64, word *uint64, at rma.Addr) error {
	if atomic.LoadUint64(word) < round {
		if err := r.await(ctx, member, round, word, doorbell.Word(at.Segment.Number(), at.Offset)); err != nil {
			return err
		}
	}
	if !race.Enabled {
		return nil
	}
	_, err := r.job.table.WaitUntil(ctx, at, rma.Range{Outside: true}) // which tells the detector of the order
	return err
}

func (r *Rounds) await(ctx context.Context, member int, round uint64, word *uint64, topics doorbell.Topics) error {
	t, next := r.team, askAfter
	w := r.job.engine.MemoryWaiter(ctx, topics)
	defer w.End()
	for {
		// A member may have done its part just before it left or broke the team, so the word is read last.
		err := t.Broken()
		if err == nil && r.heard.Load() && r.reached(member, gone) {
			err = fmt.Errorf("%w: %s has %w", errs.ErrMismatch, t.members.Name(member), errs.ErrSkipped)
		}
		if atomic.LoadUint64(word) >= round {
			return nil
		}
		if err != nil {
			return err
		}
		if err := w.Pause(); errors.Is(err, errs.ErrDeadlock) { // which says who waits for whom
			return err
		} else if err != nil {
			return whileWaiting(err, t.members, t.rank, []int{member})
		}
		wait := w.Listed()
		if wait == nil {
			continue
		}
		wait.Describe(engine.About{Call: r.name(round), Late: []int{t.members.JobRank(member)}})
		r.watch(gone, []int{member})
		if waited := w.Waited(); waited >= next {
			next = askGrowth * waited
			queued := uint64(t.calls.Load()) // first, so that a call which starts meanwhile is not missed
			r.Tell(member, round, t.number.Load()+queued, r.x.Begun.Load())
		}
		if err := r.job.overdueShrink(w.Waited()); err != nil {
			return err
		}
	}
}

func (r *Rounds) name(round uint64) string {
	return fmt.Sprintf("%v number %d of %s", r.x.Kind, round, r.x.Of)
}

// judge is told a round in which a member waits for this one, and how many of the team's calls and of all rounds it has begun.
func (r *Rounds) judge(member int, counts []uint64) (wellFormed bool) {
	if len(counts) != 3 {
		return false
	}
	t, round, theirCalls, theirRounds := r.team, counts[0], counts[1], counts[2]
	calls, rounds := t.number.Load(), r.x.Begun.Load()
	begun := r.begun.Load()
	skipped := func(instead string) error {
		return fmt.Errorf("%w: %s called %s, but %s called %s after only %d",
			errs.ErrMismatch, t.members.Name(member), r.name(round), t.Self(), instead, begun)
	}
	switch {
	case begun >= round:
	case rounds >= theirRounds:
		r.breakFrom(min(calls, theirCalls)+1, skipped(r.x.Kind.String()+" of another array"))
	case calls > theirCalls:
		r.breakFrom(theirCalls+1, skipped("another collective"))
	}
	return true
}
