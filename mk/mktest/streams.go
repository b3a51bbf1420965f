package mktest

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/mk"
)

// streamOrder makes random copies, long and short, each of which may depend on any before it.
func (c *check) streamOrder() {
	n := c.scaled(1<<17, 1<<12)
	s := c.stream(c.kind)
	buffers := []buffer{c.device(c.kind, n), c.device(c.kind, n), c.pinned(c.kind, n), c.device(c.twin, n)}
	// First what the class does by itself, then that mixed with work that it leaves to the host.
	for _, mixed := range []bool{false, true} {
		var want [][]byte
		for _, b := range buffers {
			want = append(want, bytes.Clone(c.fill(b)))
		}
		for range c.scaled(150, 20) {
			to, from := c.random.IntN(len(buffers)), c.random.IntN(len(buffers))
			if !mixed {
				to = c.random.IntN(3)
				from = (to + 1 + c.random.IntN(2)) % 3
			}
			size := n >> (1 + 3*c.random.IntN(3))
			at, offset := c.random.IntN(n-size), c.random.IntN(n-size)
			c.copyOn(s, buffers[to].Slice(at, at+size), buffers[from].Slice(offset, offset+size))
			copy(want[to][at:], want[from][offset:offset+size])
		}
		c.sync(s)
		for i, b := range buffers {
			c.expect(b, want[i], "a stream did not keep its copies in order")
		}
	}
}

// sharedStream uses the one stream that all goroutines do, and waits for it in each way.
func (c *check) sharedStream() {
	const n = 1001
	in, device, out := c.pinned(c.kind, n), c.device(c.kind, n), c.pinned(c.kind, n)
	for name, wait := range map[string]func() error{
		"Stream.Sync": func() error { return c.shared.Sync(context.Background()) },
		"Event.Wait":  func() error { return c.record(c.shared).Wait(c.deadline()) },
		"Event.Test":  func() error { return c.poll(c.record(c.shared)) },
		"Kind.Sync":   c.kind.Sync,
	} {
		want := c.fill(in)
		c.copyOn(c.shared, device, in)
		c.copyOn(c.shared, out, device)
		c.must(wait())
		c.expect(out, want, "%s returned before the stream's work had ended", name)
	}
}

func (c *check) poll(e *mk.Event) error {
	for ctx := c.deadline(); ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
		if done, err := e.Test(); done {
			return err
		}
	}
	return errors.New("an event that is only tested never passes")
}

func (c *check) events() {
	const n = 5003
	s, device, out := c.stream(c.kind), c.device(c.kind, n), c.pinned(c.kind, n)
	c.must(c.poll(c.record(s)))
	want, old := c.fill(device), c.fill(out)

	before := c.record(s)
	c.must(before.Wait(c.deadline()))
	release := c.hold(s)
	c.copyOn(s, out, device)
	after := c.record(s)
	c.pending(after, "an event behind a hold")
	c.must(c.poll(before))

	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	c.refused("Wait with a cancelled context", after.Wait(cancelled), context.Canceled)
	brief, cancel := context.WithTimeout(context.Background(), 2*time.Millisecond)
	defer cancel()
	c.refused("Sync of a held stream", s.Sync(brief), context.DeadlineExceeded)
	c.expect(out, old, "a copy went past a hold")

	release()
	c.must(after.Wait(c.deadline()))
	c.expect(out, want, "Wait returned before the work ahead of its event had ended")
	c.must(s.Close())
	if done, err := after.Test(); !done || err != nil {
		c.Errorf("Test of a closed stream's event gave %v, %v", done, err)
	}
}

func (c *check) streamWaits() {
	const n = 3001
	in, device, out := c.pinned(c.kind, n), c.device(c.kind, n), c.pinned(c.kind, n)
	own := c.stream(c.kind)
	for _, other := range []*mk.Stream{c.stream(c.kind), c.stream(c.twin), c.stream(mk.Host)} {
		for _, pair := range [][2]*mk.Stream{{own, other}, {other, own}} {
			first, second := pair[0], pair[1]
			want := c.fill(in)
			release := c.hold(first)
			c.copyOn(first, device, in)
			written := c.record(first)
			c.must(second.WaitEvent(written))
			c.must(written.Close())
			c.copyOn(second, out, device)
			c.pending(c.record(second), "an event behind a wait for a held stream")
			release()
			c.sync(second)
			c.expect(out, want, "a stream of %s did not wait for an event of %s", second.Kind(), first.Kind())
		}
	}
	passed := c.record(own)
	c.sync(own)
	c.must(own.WaitEvent(passed))
	c.must(own.WaitEvent(c.record(own)))
	c.sync(own)
}

// heldStream matters because a stream that waits for another rank must not stop the transfers that this one serves.
func (c *check) heldStream() {
	const n = 70001
	held, free := c.stream(c.kind), c.stream(c.kind)
	in, device, out := c.pinned(c.kind, n), c.device(c.kind, n), c.pinned(c.kind, n)
	a, b, peer, seen := c.device(c.kind, n), c.device(c.kind, n), c.device(c.twin, n), c.pinned(c.kind, n)
	c.fill(in)
	old := c.fill(device)

	release := c.hold(held)
	c.copyOn(held, device, in)
	c.copyOn(held, out, device)
	end := c.record(held)
	c.pending(end, "an event behind a hold")

	data := c.fill(a)
	c.copyOn(nil, peer, a)
	c.copyOn(nil, b, peer)
	c.copyOn(nil, a, b)
	c.expect(a, data, "blocking copies while a stream is held")
	c.must(mk.ReduceAsync(free, b, mk.Or, a, a))
	c.copyOn(free, seen, b)
	c.sync(free)
	c.expect(seen, data, "another stream's work while a stream is held")
	c.expect(device, old, "a copy went past a hold")

	want := c.fill(in)
	release()
	c.must(end.Wait(c.deadline()))
	c.expect(out, want, "a copy read its source before the stream had got to it")
}

// guardedCopies has the host fill pinned memory in the stream's order, and then fail the stream or not.
func (c *check) guardedCopies() {
	const n = 70001
	if !memkind.CopiesAhead(&c.class) {
		return
	}
	for _, failure := range []error{nil, errors.New("mktest fails the stream")} {
		s, device := c.stream(c.kind), c.device(c.kind, n+3)
		want, data, at := c.fill(device), c.data(n), c.random.IntN(4)
		want = bytes.Clone(want)
		err := memkind.TakeTurn(s, []buffer{device}, func(memkind.Place) (memkind.Plan, error) {
			return memkind.Plan{Holding: private.EachStep, Ring: n + 1, Run: func(t memkind.Turn) {
				room := t.Ring().Slice(1, n+1)
				t.Start(func() error {
					copy(room.Local(), data)
					return failure
				})()
				t.Deliver(device.Slice(at, at+n), room)
			}}, nil
		})
		if outcome := s.Sync(c.deadline()); errors.Is(err, errors.ErrUnsupported) {
			c.Logf("GuardedCopy declined: %v", err)
			return
		} else if c.must(err); !errors.Is(outcome, failure) {
			c.Fatalf("Sync gave %v, want %v", outcome, failure)
		}
		if failure == nil {
			copy(want[at:], data)
		}
		c.expect(device, want, "a guarded copy, with the stream's failure %v", failure)
	}
}

func (c *check) streamAllocation() {
	const n = 9001
	s, other := c.stream(c.kind), c.stream(c.kind)
	if c.class.Alloc == nil && c.class.AllocAsync == nil {
		_, err := mk.AllocAsync[byte](s, 1)
		c.refused("AllocAsync with no hook", err, errors.ErrUnsupported)
		return
	}
	frees := []func(buffer) error{
		func(b buffer) error { return mk.FreeAsync(s, b) },
		func(b buffer) error { return mk.FreeAsync(s, b) },
		func(b buffer) error { return mk.FreeAsync(other, b) },
		buffer.Free,
	}
	in, out := c.pinned(c.kind, n*len(frees)), c.pinned(c.kind, n*len(frees))
	want := c.fill(in)
	for i, free := range frees {
		b, err := mk.AllocAsync[byte](s, n)
		c.must(err)
		c.aligned(b, "a stream-ordered buffer")
		c.copyOn(s, b, in.Slice(i*n, (i+1)*n))
		c.copyOn(s, out.Slice(i*n, (i+1)*n), b)
		c.must(free(b))
		c.refused("a second FreeAsync", mk.FreeAsync(s, b), nil)
	}
	empty, err := mk.AllocAsync[byte](s, 0)
	c.must(err)
	c.must(mk.FreeAsync(s, empty))
	c.sync(s)
	c.expect(out, want, "copies through stream-ordered buffers")
}
