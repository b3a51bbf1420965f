package rma

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// SignalAsync enqueues a signal.
func (st *SegmentTable) SignalAsync(s *mk.Stream, signal Signal) error {
	return st.inStream("SignalAsync", s, func(x *streamOp) error {
		desc, err := st.checkSignal(signal, Addr{})
		if err != nil {
			return x.explain(err)
		}
		c := words.Call{Scalars: words.Scalars{Mode: words.SignalSet, Value: signal.Value}}
		if signal.Op == simd.Sum {
			c.Mode = words.SignalSum
		}
		if x.locateWord(&c, desc, signal.At, c.Mode) {
			x.plan.Entries, x.plan.Run = 2, func(memkind.Turn) { x.signalByKernel(c, desc, signal.At) }
			return nil
		}
		x.needHost(1, func() string { return fmt.Sprintf("a kernel on %s cannot do a %v to %v", x.kind, signal.Op, signal.At) })
		x.plan.Run = func(memkind.Turn) { x.step(func() error { return st.Put(Addr{}, nil, &signal) })() }
		return nil
	})
}

// locateWord gives c the word at a, if a kernel on the stream's GPU can do that to it.
func (x *streamOp) locateWord(c *words.Call, desc *SegmentDesc, a Addr, mode words.Mode) bool {
	p := place{addr: a, desc: desc}
	if x.gpu == nil || desc.device == nil {
		x.descs = append(x.descs, desc)
		return false
	}
	if x.locate(&p, 8) && x.gpu.CanSignal(desc.device.offer.GPU, desc.device.offer.Coherent, mode) {
		var err error
		if c.Word, err = memkind.Reach(x.kind, p.buf); err == nil {
			return true
		}
	}
	if desc.memory != nil {
		x.avoidDriver(desc.memory.Buf.Kind())
	}
	return false
}

func (x *streamOp) signalByKernel(c words.Call, desc *SegmentDesc, a Addr) {
	x.st.release(a)
	switch {
	case x.captured:
		x.launchWatched(c, nil)
	case !x.st.gpus.shared(desc.device.offer.GPU):
		x.launch(c)
	default: // no kernel is watching the word, so the host passes the news on
		slot, span := x.slot()
		c.Slot = span
		x.launch(c)
		x.Start(func() error {
			switch {
			case slot.Known.Load() == 0:
			case a.Segment.Rank() == x.st.Engine.Rank:
				x.st.deviceWordChanged(desc, a.Offset, slot.Value.Load(), x.stream)
			default:
				r := engine.Request{Handler: wire.Word}
				r.SetArgs(0, uint64(a.Segment.Number()), uint64(a.Offset), slot.Value.Load())
				x.st.Engine.Post(a.Segment.Rank(), &r)
			}
			return nil
		})
	}
}

// serveWord serves wire.Word: a segment's number, the offset of a word that the sender's kernel has changed, and its value.
func (st *SegmentTable) serveWord(c *engine.Call) {
	if c.Has(3) {
		a := st.ownAddr(c.Args[0], c.Args[1])
		if desc := st.known(a.Segment); desc != nil && desc.device != nil {
			st.deviceWordChanged(desc, a.Offset, c.Args[2], nil)
		}
	}
}

// A streamWait is an operation that waits for one of this rank's words.
type streamWait struct {
	*streamOp
	desc *SegmentDesc
	at   Addr
	Range

	// These are for a wait that is held.
	peeked *atomic.Uint64 // not 0 once the stream has got here, and read the word
	hinted atomic.Bool    // the latest news of the word since then is that it is in range
}

// WaitUntilAsync enqueues a wait for this rank's word at a to be in a range.
func (st *SegmentTable) WaitUntilAsync(s *mk.Stream, a Addr, r Range) error {
	return st.inStream("WaitUntilAsync", s, func(x *streamOp) error {
		desc, err := st.ownWord(a)
		if err != nil {
			return x.explain(waitError(a, err))
		}
		if x.gpu != nil {
			st.mapSiblings()
		}
		w := &streamWait{streamOp: x, desc: desc, at: a, Range: r}
		c := words.Call{Scalars: words.Scalars{Mode: words.Wait, Value: r.Least, Most: r.Most}}
		if r.Outside {
			c.Outside = 1
		}
		switch x.waits, x.bars, x.plan.AwaitsSignal = true, true, true; {
		case !x.locateWord(&c, desc, a, words.SignalSet):
			x.needHost(1, func() string { return fmt.Sprintf("a kernel on %s cannot watch %v", x.kind, a) })
			x.plan.Run = func(memkind.Turn) { x.step(w.onHost)() }
		case x.shared:
			x.needHost(2, func() string { return fmt.Sprintf("another rank uses %s, so no kernel may spin there", x.kind) })
			x.plan.Run = func(memkind.Turn) { w.held(c) }
		default:
			x.plan.Entries, x.plan.Run = 1, func(memkind.Turn) { x.launchWatched(c, w) }
		}
		if x.plan.Holding == private.EachStep && desc.device != nil && x.gpu == nil {
			x.avoidDriver(desc.memory.Buf.Kind())
		}
		return nil
	})
}

func (w *streamWait) onHost() error {
	defer func() {
		w.st.streams.mu.Lock()
		defer w.st.streams.mu.Unlock()
		w.bars = false
	}()
	var value uint64
	if w.desc.device != nil {
		return w.await(w.st.deviceLook(w.desc, w.at.Offset, w.Range, &value))
	}
	return w.await(func(*engine.Waiter, bool) (done bool, err error) {
		value, err = w.desc.loadOwn(w.at.Offset)
		return err == nil && w.has(value), err
	})
}

// await returns once look is done, the stream has failed, or the signal can never come.
func (w *streamWait) await(look look) error {
	err := w.st.watchWord(context.Background(), w.desc, w.at.Offset, w.streamOp, func(waiter *engine.Waiter, last bool) (bool, error) {
		if !w.captured && w.Failure() != nil {
			return true, nil
		}
		return look(waiter, last)
	})
	if err != nil {
		return waitError(w.at, err)
	}
	w.st.acquire(w.at)
	return nil
}

// lookPatience is how long a look at a word may take before the news of it is trusted instead.
const lookPatience = 50 * time.Millisecond

// held holds the stream until the word seems to be in range, and only then lets a kernel wait for it. The host catches up
// before the stream goes on, as news that it read after a later wait's peek would pass for fresh.
func (w *streamWait) held(c words.Call) {
	if !w.Ahead() {
		w.step(func() error {
			defer w.st.Engine.CatchUp()
			return w.onHost()
		})()
		return
	}
	slot, span := w.slot()
	c.Slot, w.peeked = span, &slot.Known
	w.st.streams.endsWith(w.streamOp, slot)
	peek := c
	peek.Mode = words.Peek
	w.AtRetirement(w.st.streams.listen(w))
	w.launch(peek)
	w.StartHeld(func(release func()) error {
		defer w.gpu.Inbox().Held(release)()
		open := sync.OnceFunc(func() {
			w.st.Engine.CatchUp()
			release()
		})
		if slot.Known.Load() != 0 && w.has(slot.Value.Load()) {
			open()
		}
		poll := devicePoll{desc: w.desc}
		w.attempt(func() error {
			return w.await(func(waiter *engine.Waiter, last bool) (bool, error) {
				w.lookAside(&poll, open, last)
				return w.kernelEnded(waiter, last, func() bool { return slot.Ended.Load() != 0 })
			})
		})
		return nil
	})()
	w.launch(c)
}

// lookAside has another goroutine look at the word, as the driver may be blocked. Then it goes by the news.
func (w *streamWait) lookAside(poll *devicePoll, open func(), last bool) {
	if blocked := w.gpu.looks.Lasted(lookPatience); blocked > words.SpinAfter || (blocked > 0 || last) && w.hinted.Load() {
		open()
	}
	if (poll.due() || last) && w.gpu.looks.Begin() {
		go func() {
			value, err := readWord(w.desc.memory.Buf.Slice(int(w.at.Offset), int(w.at.Offset)+8))
			if w.gpu.looks.End(); err == nil && w.has(value) { // the wait finds any failure for itself
				open()
			}
			w.st.Engine.Ring()
		}()
	}
}

// lastChance is how long a kernel has to see a signal that came just before its sender was lost.
const lastChance = 200 * time.Millisecond

// kernelEnded is a look at a kernel that waits.
func (w *streamWait) kernelEnded(waiter *engine.Waiter, last bool, ended func() bool) (bool, error) {
	for began := time.Now(); last && !ended() && time.Since(began) < lastChance; {
		words.Pause(time.Since(began))
	}
	if ended() {
		return true, nil
	}
	waited := waiter.Waited()
	waiter.Alarm = waited + pollPause(waited)
	return false, w.gpu.Fault()
}
