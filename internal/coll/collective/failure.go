package collective

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
)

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
	encoded := wire.EncodeError(cause)
	for member := range t.members.Size() {
		if member != t.rank {
			t.sendBroken(member, from, encoded)
		}
	}
}

func (t *Team) sendBroken(member int, from uint64, cause []byte) {
	t.job.post(t.members.JobRank(member), wire.TeamBroken, cause, t.key, from)
}

// RepeatBreakage goes ahead of word that this member has left or freed its memory, which would otherwise be taken for
// the cause. The member that broke the team may not yet have told all.
func (t *Team) RepeatBreakage(member int) {
	if b := t.broken.Load(); b != nil {
		t.sendBroken(member, b.from, wire.EncodeError(errors.Unwrap(b.err)))
	}
}

// tellsOfBreakage reports whether a call's error is the one that broke the team.
func (t *Team) tellsOfBreakage(err error) bool {
	return err != nil && t.broken.Load() != nil && !errors.Is(err, errTeamClosed)
}

// serveBroken serves wire.TeamBroken: the team's key and the first call to fail. The payload is the cause.
func (j *Job) serveBroken(c *engine.Call) {
	if t, _ := j.addressee(c, 0); t != nil && c.Has(2) {
		t.markBroken(c.Args[1], cmp.Or(wire.DecodeError(c.Payload), wire.ErrMalformed))
	}
}

// abandoned is the error of the call whose context ended, or that was in a deadlock. Later calls, and other members, get
// only the text of a context's error: their own contexts are fine.
type abandoned struct{ error }

func (a abandoned) Unwrap() error { return a.error }

// gaveUp tells the call that was abandoned from a later one, which may repeat its deadlock.
func gaveUp(err error) bool { return err != nil && errors.As(err, new(abandoned)) }

func (t *Team) cancelled(kind Kind, cause error) error {
	reason := fmt.Errorf("%s gave up %v: %s", t.Self(), kind, cause.Error())
	if errors.Is(cause, errs.ErrDeadlock) { // which is everyone's
		reason = cause
	} else if kind == CloseClient { // it is about to leave the job
		reason = &errs.PeerError{Rank: t.job.engine.Rank, Err: reason}
	}
	t.breakAll(reason)
	return abandoned{cause}
}

// Fail breaks the team, and returns the error of a call for the program.
func (t *Team) Fail(call Call, err error) error {
	if err = t.fail(call, err); t.tellsOfBreakage(err) {
		t.reported.Store(true)
	}
	return err
}

// fail returns a call's error, and makes sure that no member goes on waiting for this one.
func (t *Team) fail(call Call, err error) error {
	if !gaveUp(err) && t.closed.Load() == nil {
		var dead *errs.PeerError
		t.breakAll(err)
		broken := t.Err()
		// The others may not have heard of a death that this member found by its own timeout.
		if errors.As(broken, &dead) && !t.deathAnnounced.Swap(true) {
			t.announce(0, dead)
		}
		if dead != nil && dead.Rank < t.job.engine.Size {
			t.job.engine.Acknowledge(dead.Rank)
		}
		err = broken
	}
	if call.Kind == Refused {
		call.Kind = Kind(call.Count)
	}
	if call.Elem != nil && errors.Is(err, errs.ErrMismatch) { // only a hash of the name travels
		return fmt.Errorf("gex: %v of %s: %w", call.Kind, call.Elem.Name, err)
	}
	return call.Kind.Wrap(err)
}
