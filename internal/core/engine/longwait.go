package engine

import (
	"context"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
)

// These bound how long the line ahead of a wait explains it.
const patienceForEach, maxPatience = 100 * time.Microsecond, 2 * time.Second

// StandInLine comes before a wait that so many others of this rank's are ahead of. It sleeps until done is closed, ctx ends
// or the line no longer explains the wait. Spinning would keep those ahead from running, and listing costs more than a round
// trip, so each turn in a long line would otherwise be slower than one in a short line.
func (e *Engine) StandInLine(ctx context.Context, done <-chan struct{}, ahead int) {
	patience := time.NewTimer(min(followFor+time.Duration(ahead)*patienceForEach, maxPatience))
	defer patience.Stop()
	select {
	case <-done:
	case <-ctx.Done():
	case <-patience.C:
	}
}

// WaitLong is Wait for an event that another rank's program may hold up. If it is behind other waits, it first stands in line.
// If it lasts, listed is given its entry, to describe from any goroutine. From then on it never wakes for nothing.
func (v Event) WaitLong(ctx context.Context, ahead int, listed func(*Wait)) error {
	w := v.waiter(ctx)
	defer w.End()
	if ahead > 0 && v.Pending() {
		w.begin(clock())
		v.follow(ctx, ahead)
	}
	for v.Pending() {
		if err := w.Pause(); err != nil {
			return err
		}
		if wait := w.Listed(); wait != nil {
			wait.OnOthers = true
			listed(wait)
			w.Unlisted = true // which now only stops the refreshing, as the entry has been made
		}
	}
	return v.outcome()
}

// follow stands in line while the background goroutine polls.
func (v Event) follow(ctx context.Context, ahead int) {
	e := v.engine
	e.followers.Add(1)
	defer e.followers.Add(-1)
	if done := v.op.waiters.channel(); v.Pending() {
		doorbell.BeginRest()
		defer doorbell.EndRest()
		e.callServer()
		e.StandInLine(ctx, done, ahead)
	}
}
