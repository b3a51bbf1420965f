package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/errs"
	"github.com/gogex/gogex/internal/wire"
)

var errTeamClosed = fmt.Errorf("the team is %w", errs.ErrClosed)

// breakage is why a team is broken, and from which call on. The member that broke it has done its part in all
// earlier calls, so slower members still finish those.
type breakage struct {
	from uint64
	err  error
}

// Err returns why the team can run no more collectives, or nil.
func (t *Team) Err() error {
	if err := t.closed.Load(); err != nil {
		return *err
	}
	if b := t.broken.Load(); b != nil && b.from <= t.number.Load() {
		return b.err
	}
	return nil
}

// Reported reports whether a call has returned the error that broke the team.
func (t *Team) Reported() bool { return t.reported.Load() }

// markBroken breaks the team on this member from a call on, and reports whether that is news.
func (t *Team) markBroken(from uint64, cause error) bool {
	b := &breakage{from, fmt.Errorf("the team is broken: %w", cause)}
	for {
		old := t.broken.Load()
		if old != nil && old.from <= max(from, t.number.Load()) {
			return false
		}
		if t.broken.CompareAndSwap(old, b) {
			t.job.engine.Ring()
			return true
		}
	}
}

// breakAll breaks the team on every member, from this one's latest call on or from the first that differed.
func (t *Team) breakAll(cause error) {
	from := t.number.Load()
	var differing *disagreement
	if errors.As(cause, &differing) && differing.call != 0 {
		from = differing.call
	}
	if t.markBroken(from, cause) {
		t.announce(from, cause)
	}
}

// announce tells the other members why the team is broken. It never waits, so handlers may call it.
func (t *Team) announce(from uint64, cause error) {
	code, text := wire.EncodeError(cause)
	var dead *errs.PeerError
	deadRank := uint64(0)
	if errors.As(cause, &dead) {
		_, text = wire.EncodeError(dead.Err)
		deadRank = uint64(dead.Rank) + 1
	}
	for member := range t.members.Size() {
		if member != t.rank {
			r := engine.Request{Handler: wire.TeamBroken, Payload: []byte(text)}
			r.SetArgs(0, t.key, code, deadRank, from)
			t.job.engine.Post(t.members.JobRank(member), &r)
		}
	}
}

// serveBroken serves wire.TeamBroken: the team's key, the cause's code, one more than the job rank that died or
// else zero, and the first call to fail. The payload is the cause's text.
func (j *Job) serveBroken(c *engine.Call) {
	if !c.Has(4) {
		return
	}
	if t, _ := j.addressee(c, 0); t != nil {
		cause := wire.DecodeError(c.Args[1], string(c.Payload))
		if c.Args[2] != 0 {
			cause = &errs.PeerError{Rank: int(c.Args[2] - 1), Err: cause}
		}
		t.markBroken(c.Args[3], cause)
	}
}

// abandoned is the error of the call whose context ended. Later calls, and other members, get only its text: their
// own contexts are fine.
type abandoned struct{ error }

func (a abandoned) Unwrap() error { return a.error }

func (t *Team) cancelled(kind Kind, cause error) error {
	reason := fmt.Errorf("rank %d gave up %v: %s", t.rank, kind, cause.Error())
	if kind == CloseClient { // it is about to leave the job
		reason = &errs.PeerError{Rank: t.job.engine.Rank, Err: reason}
	}
	t.breakAll(reason)
	t.reported.Store(true)
	return abandoned{cause}
}

// Refuse returns a call's error, and makes sure that no member goes on waiting for this one.
func (t *Team) Refuse(call Call, err error) error {
	if !errors.As(err, new(abandoned)) && t.closed.Load() == nil {
		var dead *errs.PeerError
		t.breakAll(err)
		broken := t.Err()
		// The others may not have heard of a death that this member found by its own timeout.
		if errors.As(broken, &dead) && !t.reported.Load() {
			t.announce(0, dead)
		}
		if dead != nil && dead.Rank < t.job.engine.Size {
			t.job.engine.Acknowledge(dead.Rank)
		}
		err = broken
		t.reported.Store(true)
	}
	if call.Elem != nil && errors.Is(err, errs.ErrMismatch) { // only a hash of the name travels
		return fmt.Errorf("gex: %v of %s: %w", call.Kind, call.Elem.Name, err)
	}
	return fmt.Errorf("gex: %v: %w", call.Kind, err)
}

// pause is one step of a collective's wait. late lists the members that it waits for.
func (t *Team) pause(w *engine.Waiter, late func() []int) error {
	if err := cmp.Or(t.Err(), t.deserted()); err != nil {
		return err
	}
	if err := w.Pause(); err != nil {
		return t.cancelled(t.call.Kind, fmt.Errorf("%w while rank %d %s", err, t.rank, waitsFor(late())))
	}
	if wait := w.Listed(); wait != nil {
		t.describe(wait, late())
		if err := t.job.summons(w.Waited()); err != nil {
			return err
		}
	}
	if w.Parking() && t.link != nil {
		t.link.probe(w)
	}
	return nil
}

// describe says what the running call waits for.
func (t *Team) describe(wait *engine.Wait, late []int) {
	for i, member := range late {
		late[i] = t.members.JobRank(member)
	}
	wait.Describe(engine.About{Call: t.doing(), Late: late, Team: t.key, Number: t.number.Load()})
}

func waitsFor(ranks []int) string {
	const most = 8
	names := make([]string, 0, most+1)
	for _, rank := range ranks[:min(len(ranks), most)] {
		names = append(names, fmt.Sprintf("rank %d", rank))
	}
	if len(ranks) > most {
		names = append(names, fmt.Sprintf("and %d more", len(ranks)-most))
	}
	if len(names) == 0 {
		return "waits"
	}
	return "waits for " + strings.Join(names, ", ")
}

// Meet is the barrier in a Close. On a team that is broken or closed it waits for nobody, and returns only an
// error that no call has yet.
func (t *Team) Meet(ctx context.Context, kind Kind, number int) error {
	if t.closed.Load() != nil || t.reported.Load() {
		return nil
	}
	return t.run(ctx, Call{Kind: kind, Count: number}, nil, nil)
}

// Close is collective. It ends pending calls, and may be repeated.
func (t *Team) Close(ctx context.Context) error {
	if t.retired.Load() {
		return nil
	}
	err := t.Meet(ctx, CloseTeam, 0)
	t.retired.Store(true)
	if t.holds.Load() == 0 || t.Err() != nil {
		t.shut(errTeamClosed)
	}
	return err
}

// Hold keeps the team able to Meet after Close, for something made on it whose own Close is collective.
func (t *Team) Hold() { t.holds.Add(1) }

// Release undoes a Hold.
func (t *Team) Release() {
	if t.holds.Add(-1) == 0 && t.retired.Load() {
		t.shut(errTeamClosed)
	}
}

func (t *Team) shut(reason error) {
	if !t.closed.CompareAndSwap(nil, &reason) {
		return
	}
	t.job.engine.Ring()
	if t.calls.Load() != 0 {
		t.breakAll(fmt.Errorf("rank %d left with a collective pending: %w", t.rank, reason))
		_ = t.enqueue(context.Background(), Call{}, nil, nil).Wait(context.Background()) // fails, after all before it
	}
	if t.region != nil {
		t.region.Close()
	}
	t.job.mu.Lock()
	delete(t.job.teams, t.key)
	t.job.mu.Unlock()
	t.abstain()
}
