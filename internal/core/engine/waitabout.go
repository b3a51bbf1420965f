package engine

import "context"

// WaitAbout is Wait outside a handler, for an operation that about describes in a stall report. It tells the operation's
// outcome from the error that ends the wait alone.
func (v Event) WaitAbout(ctx context.Context, about func() About) (done bool, err error) {
	if v.Pending() {
		w := v.waiter(ctx)
		defer w.End()
		for v.Pending() {
			if err := w.Pause(); err != nil {
				return false, err
			}
			if wait := w.Listed(); wait != nil {
				wait.Describe(about())
			}
		}
	}
	return true, v.outcome()
}
