package deadlock

import (
	"slices"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/diag/stall"
	"github.com/gogex/gogex/internal/diag/survey"
	"github.com/gogex/gogex/internal/sys/machine"
)

// restAfter returns the rest that a process takes after it has used so much CPU time to find itself busy. A long look is
// that of a large heap or of many goroutines, which would otherwise keep a waiting rank at work. A shorter look's rest grows
// with how long the rank has been silent, but leaves time to find a deadlock in a Close within 5 s.
func restAfter(look, silent time.Duration) time.Duration {
	if look > 50*time.Millisecond {
		return min(100*look, time.Minute)
	}
	return max(10*look, min(100*look, silent/4, 2*time.Second))
}

// A probe asks whether a rank is passive.
type probe struct {
	Wave    uint64
	Confirm bool // it is of the second wave
}

// An answer says no more than its Wave unless the rank is Passive.
type answer struct {
	Wave     uint64
	Passive  bool
	Ledger   engine.Ledger
	Mark     uint64        // changes with the process's waits and traffic
	Youngest time.Duration // of the rank's waits, or zero

	Closing   bool // a goroutine is in a Close
	Unwinding bool // and the program may have deferred that, with an error or a panic to show afterwards
	Left      bool // it is Client.Close
	Shrinking bool
	Waiting   bool // a goroutine is in some other call
	Untold    bool // which a death may explain that the program has not heard of

	State  []byte         // a survey.State, in the second wave
	Shared []survey.Place // likewise: of the goroutines of a process that has several ranks
}

func same(a, b engine.Ledger) bool {
	return a.Sent == b.Sent && a.Received == b.Received && a.Transfers == b.Transfers && slices.Equal(a.Dead, b.Dead)
}

// answer tries the cheap signs of life first. Of ranks in one process, the coordinator looks at the goroutines.
func (d *Detector) answer(p probe, coordinator int) answer {
	d.answering.Lock()
	defer d.answering.Unlock()
	busy := answer{Wave: p.Wave}
	before := d.ledger
	ledger, idle := d.engine.Ledger()
	d.ledger = ledger
	if d.silentSince.IsZero() || !same(ledger, before) {
		d.silentSince = time.Now()
	}
	waits := d.engine.Waits()
	if !idle || !same(ledger, before) || slices.ContainsFunc(waits, (*engine.Wait).Ends) {
		return busy
	}
	a := answer{Wave: p.Wave, Passive: true, Ledger: ledger}
	var others []stall.Goroutine
	if !d.identity.SharedProcess || coordinator == d.engine.Rank {
		if time.Now().Before(d.restUntil) || !p.Confirm && computing() {
			return busy
		}
		began := machine.CPUTime()
		var passive bool
		if others, a.Mark, passive = d.look(p.Confirm); !passive {
			d.restUntil = time.Now().Add(restAfter(machine.CPUTime()-began, time.Since(d.silentSince)))
			return busy
		}
		waits = d.engine.Waits()
	}
	for _, w := range waits {
		a.add(w)
	}
	for _, g := range others {
		a.Closing = a.Closing || g.Closing
		a.Unwinding = a.Unwinding || g.Closing && !g.Finished && d.identity.OwnsProcess()
	}
	if p.Confirm {
		d.confirmed, d.unwinding = waits, a.Unwinding
		d.describe(&a, others)
	}
	return a
}

func (a *answer) add(w *engine.Wait) {
	if age := w.Waited(); a.Youngest == 0 || age < a.Youngest {
		a.Youngest = age
	}
	switch g := stall.GoroutineAt(w.Stack); {
	case g.Closing:
		a.Closing, a.Unwinding = true, a.Unwinding || !g.Finished
		a.Left = a.Left || g.Place.Call == "gex.Client.Close"
	case shrinks(g):
		a.Shrinking = true
	default:
		a.Waiting, a.Untold = true, a.Untold || w.Untold(false) != nil
	}
}

func shrinks(g stall.Goroutine) bool { return g.Place.Call == "gex.Team.Shrink" }

// describe adds what the declaration's text needs. others is the goroutines that are in no listed wait.
func (d *Detector) describe(a *answer, others []stall.Goroutine) {
	var places []survey.Place
	for _, g := range others {
		if g.Place.Site != "" && len(places) < survey.MaxPlaces && !slices.Contains(places, g.Place) {
			places = append(places, g.Place)
		}
	}
	s := d.monitor.Waits()
	if d.identity.OwnsProcess() {
		s.Places = places
	} else {
		a.Shared = places
	}
	a.State = s.Encode()
}
