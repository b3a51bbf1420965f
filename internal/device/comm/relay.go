package comm

import (
	"cmp"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// The lanes of a group that is streamed move a piece at a time, and copy it when their peers are ready. The number of those
// copies is known in advance, though not their order. So a stream can be given that many relays, each behind a step in which
// the host says what it is to copy. Without relays, or on the stream's goroutine, the copies are blocking ones.

const (
	errandBytes = raw.CacheLine // at the start of the ring. A slot for each lane follows
	mostSlot    = 8 << 20
)

const _ = uint(errandBytes - unsafe.Sizeof(fused.Errand{}))

// A copier returns once it has copied.
type copier func(dst, src memkind.Buf) error

// pieces returns those of a message that is streamed.
func (m *message) pieces(slot int) (_ staging.Ring, bounced bool) {
	if bounces, bounced := m.bounces(); bounced {
		return bounces, true
	}
	return staging.Ring{Total: m.buf.Len(), Piece: slot, Width: 1}, false
}

func (t *traffic) streamed(lead *call) memkind.Plan {
	slot := min(raw.RoundUp(stageBytes/len(t.hosted)+1, eagerBytes), mostSlot)
	slots, copies := []int{errandBytes}, 0 // where each lane's starts
	for i, l := range t.hosted {
		longest := 0
		for _, m := range l.halves {
			pieces, bounced := m.pieces(slot)
			if copies += pieces.Pieces(); !bounced {
				longest = max(longest, min(m.buf.Len(), slot))
			}
		}
		slots = append(slots, slots[i]+raw.RoundUp(longest, raw.CacheLine))
	}
	p := lead.script(3*copies+2, slots[len(t.hosted)], func(x script) {
		run := func(copy copier) error {
			return t.run(x, func(lane int, m *message) error {
				return m.streamPieces(x, slot, x.Ring().Slice(slots[lane], slots[lane+1]), copy)
			})
		}
		if x.Ahead() {
			x.relay(copies, run)
		} else {
			x.Start(func() error { return run(memkind.Copy) })()
		}
		t.markEnqueued()
	})
	if t.route.relay == nil {
		p.Holding, p.Shy = private.AllSteps, true
	}
	return p
}

// streamPieces is the message's script, with each step done before the next begins.
func (m *message) streamPieces(x script, slot int, room memkind.Buf, copy copier) (err error) {
	pieces, bounced := m.pieces(slot)
	move := func(p staging.Piece) error {
		own := part(m.buf, p.At, p.Bytes)
		switch {
		case bounced && m.sends:
			if err := m.team.Broken(); err != nil { // the peer may still be reading what a Send that failed has left
				return err
			}
			if err := copy(x.box(m.rank, fused.PairAt(m.peer)+p.Slot, p.Bytes), own); err != nil {
				return err
			}
			return m.offerBounce(p.Bytes, p.Last)
		case bounced:
			if err := m.takeBounce(p.Bytes); err != nil {
				return err
			}
			return copy(own, x.box(m.peer, fused.PairAt(m.rank)+p.Slot, p.Bytes))
		case m.sends:
			if err := copy(part(room, 0, p.Bytes), own); err != nil {
				return err
			}
			return m.transfer(room.Local()[:p.Bytes], p.At)
		}
		if err := m.transfer(room.Local()[:p.Bytes], p.At); err != nil {
			return err
		}
		return copy(own, part(room, 0, p.Bytes))
	}
	pieces.Run(func(p staging.Piece) func() {
		if err == nil {
			err = move(p)
		}
		return func() {}
	}, func(staging.Piece) {})
	if err == nil && bounced && !m.sends {
		return m.takeBounce(0)
	}
	return err
}

// A favour is a copy that a lane is waiting for.
type favour struct {
	errand fused.Errand
	done   chan error
}

// relay enqueues at least as many relays as run asks for, and has that run meanwhile.
func (x script) relay(copies int, run func(copier) error) {
	favours, ended, abandoned := make(chan favour), make(chan struct{}), make(chan struct{})
	var running sync.Mutex
	var result error
	start := sync.OnceFunc(func() {
		go func() {
			running.Lock()
			defer running.Unlock()
			defer close(ended)
			result = run(func(dst, src memkind.Buf) error { return x.ask(favours, abandoned, dst, src) })
		}()
	})
	var last favour
	passed := func() {
		if start(); last.done != nil {
			last.done <- x.Failure()
		}
		last = favour{}
	}
	errand := part(x.Ring(), 0, errandBytes)
	for range copies {
		x.Start(func() error {
			passed()
			select {
			case last = <-favours:
			case <-ended:
			}
			*(*fused.Errand)(raw.Data(errand.Local())) = last.errand
			return nil
		})()
		x.Launch(func(queue any, _ mk.Span, _ uint64) error {
			span, err := memkind.Reach(x.kind, errand)
			if err != nil {
				return err
			}
			return x.route.relay.Relay(queue, span)
		})
	}
	x.Start(func() error {
		passed()
		<-ended
		return result
	})()
	if err := x.Err(); err != nil { // some steps are missing, and the lanes must let go of the ring without them
		_ = x.fail(err)
		close(abandoned)
		running.Lock()
		defer running.Unlock()
	}
}

// ask is a copier that waits for a relay.
func (x script) ask(favours chan<- favour, abandoned <-chan struct{}, dst, src memkind.Buf) error {
	if dst.Len() == 0 {
		return nil
	}
	to, toErr := x.spanOf(dst)
	from, fromErr := x.spanOf(src)
	if err := cmp.Or(toErr, fromErr); err != nil {
		return err
	}
	f := favour{x.route.relay.Errand(to, from), make(chan error, 1)}
	select {
	case favours <- f:
	case <-abandoned:
	}
	select {
	case err := <-f.done:
		return err
	case <-abandoned:
		return errClosed // the Comm has the first failure
	}
}

// spanOf is memkind.Reach without a call to the driver, which that could make for another member's workspace.
func (c *Comm) spanOf(b memkind.Buf) (mk.Span, error) {
	for place, workspace := range c.route.workspaces {
		if at, within := memkind.StartIn(b, workspace); within {
			span := c.route.spans[place]
			span.Offset, span.Bytes = span.Offset+at, b.Len()
			return span, nil
		}
	}
	return memkind.Reach(c.kind, b)
}
