package engine

import "context"

// WaitLong is Wait for an event that another rank's program may hold up, and that many goroutines may be waiting for the
// like of. If it lasts, listed is given its entry, to describe from any goroutine. From then on it never wakes for nothing.
func (v Event) WaitLong(ctx context.Context, listed func(*Wait)) error {
	w := v.waiter(ctx)
	defer w.End()
	for v.pending() {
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
