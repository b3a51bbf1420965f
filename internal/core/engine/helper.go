package engine

import "context"

// A Helper has work that will end a delegated operation, and that no goroutine has taken yet. Left to whoever waits, it
// spares two threads a wake-up. Both functions do nothing if the Event's work has been taken.
type Helper struct {
	Do     func(context.Context, Event) // does the work, or hands it to a goroutine once the context ends
	Detach func(Event)                  // hands it to a goroutine
}

// SetHelper is called before the operation has an Event.
func (op *Op) SetHelper(h *Helper) { op.helper.Store(h) }

func (v Event) help(ctx context.Context) {
	if h := v.helper(); h != nil {
		h.Do(ctx, v)
	}
}

func (v Event) detach() {
	if h := v.helper(); h != nil {
		h.Detach(v)
	}
}

func (v Event) helper() *Helper {
	if !v.delegated {
		return nil
	}
	return v.op.helper.Load()
}
