package rma

import (
	"cmp"
	"context"
	"slices"

	"github.com/gogex/gogex/internal/core/engine"
)

// How a batch ends: its operations become events in its account, which stay there until Wait has seen them all
// complete or Event has handed them on.

// Fail records an error, if it is the first.
func (b *Batch) Fail(err error) {
	if err == nil || b.failed {
		return
	}
	b.failed, err = true, InElements(err, b.Elem)
	if b.op != nil {
		b.op.Fail(err)
		return
	}
	b.record(engine.Failed(err))
}

// failing reports whether any operation is known to have failed.
func (b *Batch) failing() bool {
	return b.failed || b.op != nil && b.op.Failing() || slices.ContainsFunc(b.events(), hasFailed)
}

func hasFailed(event engine.Event) bool {
	_, err := event.Peek()
	return err != nil
}

// operation returns the Op that stands for the messages since the last Flush.
func (b *Batch) operation() *engine.Op {
	if b.op == nil {
		b.op = b.Table.Engine.NewOp()
		b.begin()
	}
	return b.op
}

// begin notes that the batch needs a Flush.
func (b *Batch) begin() {
	if !b.unflushed {
		b.unflushed = true
		b.record(engine.Event{})
	}
}

// record brings the account up to date, and adds an event to it.
func (b *Batch) record(event engine.Event) {
	if b.account == nil {
		b.account = &account{madeAt: b.MadeAt}
	}
	if d := &b.devices; d.following && event != (engine.Event{}) {
		d.before = addEvent(d.before, event)
	}
	if b.account.update(b.unflushed, event) {
		b.Table.accounts.add(b.account)
	}
}

func (b *Batch) events() []engine.Event {
	if b.account == nil {
		return nil
	}
	return b.account.events
}

// Flush sends what is packed.
func (b *Batch) Flush() {
	if !b.refused() {
		b.flush()
	}
}

func (b *Batch) flush() {
	if !b.unflushed {
		return
	}
	b.applyHeld()
	b.startBundles()
	for _, rank := range b.touched {
		b.send(rank)
	}
	var sent engine.Event
	if b.op != nil {
		sent, b.op = b.Table.Engine.Launch(b.op), nil
	}
	b.unflushed = false
	b.record(sent)
}

// Wait flushes, waits for all so far, and leaves b as new. If ctx ends first, b keeps its operations and its error.
func (b *Batch) Wait(ctx context.Context) (first error) {
	if err := b.outsideHandler(); err != nil {
		return err
	}
	b.flush()
	for _, event := range b.events() {
		if err := b.await(ctx, event); err != nil {
			done, outcome := event.Peek()
			if !done {
				return err
			}
			first = cmp.Or(first, outcome)
		}
	}
	b.reset()
	return first
}

func (b *Batch) await(ctx context.Context, event engine.Event) error {
	if b.named {
		_, err := event.WaitAbout(ctx, b.about)
		return err
	}
	return event.Wait(ctx)
}

// Event flushes, returns an Event for all so far, and leaves b as new.
func (b *Batch) Event() engine.Event {
	if err := b.outsideHandler(); err != nil {
		return engine.Failed(err)
	}
	b.flush()
	defer b.reset()
	switch events := b.events(); len(events) {
	case 0:
		return engine.Event{}
	case 1:
		return events[0]
	default:
		return b.Table.join(slices.Clone(events))
	}
}

// join returns an Event that is complete once all are, with the first error in their order.
func (st *SegmentTable) join(events []engine.Event) engine.Event {
	if events = withoutSettled(events); len(events) == 1 {
		return events[0]
	} else if len(events) == 0 {
		return engine.Event{}
	}
	op := st.Engine.NewOp()
	joined := st.Engine.Watch(op)
	go func() {
		var first error
		for _, event := range events {
			first = cmp.Or(first, wait(event))
		}
		op.Done(first)
	}()
	return joined
}

// reset is for a batch that has been flushed.
func (b *Batch) reset() {
	for _, rank := range b.touched {
		t := &b.targets[rank]
		if t.touched = false; t.name != nil {
			t.name.what = nil
		}
	}
	b.touched, b.copies, b.failed, b.named = b.touched[:0], b.copies[:0], false, false
	if b.devices.following {
		b.devices.stopFollowing()
	}
	if len(b.events()) > 0 {
		b.account.clear()
	}
}
