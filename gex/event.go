package gex

import (
	"context"
	"errors"
	"runtime"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
)

// Event stands for an operation that has been started. It is a small value that may be copied, and waited on any
// number of times or never. The zero Event is complete.
type Event engine.Event

// Wait returns the operation's error once it is complete. If ctx ends first it returns the context's error, and
// the operation goes on.
func (e Event) Wait(ctx context.Context) error { return engine.Event(e).Wait(ctx) }

// Test reports whether the operation is complete, and if so its error.
func (e Event) Test() (done bool, err error) { return engine.Event(e).Test() }

// Done returns a channel that is closed once the operation is complete.
func (e Event) Done() <-chan struct{} { return engine.Event(e).Done() }

// WaitAll waits for every event, even after one has failed, and returns the first error in their order. If ctx
// ends first it returns the context's error.
func WaitAll(ctx context.Context, events ...Event) error {
	var first error
	for _, e := range events {
		err := e.Wait(ctx)
		if err != nil {
			done, outcome := e.Test()
			if !done {
				return err
			}
			err = outcome
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// WaitAny returns the index and error of an event that is complete. If ctx ends first it returns -1 and the
// context's error.
func WaitAny(ctx context.Context, events ...Event) (int, error) {
	if len(events) == 0 {
		return -1, errors.New("gex: WaitAny of no events would never return")
	}
	return engine.WaitAny(ctx, len(events), func(i int) engine.Event { return engine.Event(events[i]) })
}

// Batch gathers NBI operations. It packs small ones by target, as bufio.Writer packs writes, and keeps its first
// error; the other operations still take place. It has one user at a time. Client.Close fails if a batch was never
// flushed, or has an error that neither Wait nor Event has passed on. It overlooks a batch that was left unflushed
// before a Shrink that dropped a member.
type Batch struct {
	batch rma.Batch     // first, for rma.BatchOf
	meter *engine.Meter // may be nil
}

// NewBatch returns an empty Batch.
func (c *Client) NewBatch() *Batch { return &Batch{c.newBatch(), c.engine.Meter} }

// newBatch is apart so that NewBatch is inlined, and its result can stay on the stack.
func (c *Client) newBatch() rma.Batch {
	var caller [1]uintptr
	runtime.Callers(3, caller[:])
	return rma.Batch{Table: &c.table, MadeAt: caller[0]}
}

// Flush sends what is packed.
func (b *Batch) Flush() { b.batch.Flush() }

// Event flushes b, returns an Event that stands for all its operations so far, and leaves it as new.
func (b *Batch) Event() Event { return Event(b.batch.Event()) }

// Wait flushes b, waits for all its operations so far, returns their first error and leaves it as new. If ctx ends
// first it returns the context's error. The operations then go on, and a later Wait or Event still stands for them.
func (b *Batch) Wait(ctx context.Context) error { return b.batch.Wait(ctx) }
