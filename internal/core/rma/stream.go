package rma

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A streamOp is a copy, signal or wait in a stream's order. The device does what it reaches. The rest is steps of the host,
// which touch only the stream's ring and the network, and for which the stream waits.
//
// Invariants:
//   - Once the stream has passed a copy, its data has landed. So a signal needs only its place in the stream.
//   - After a failure the stream writes no data and raises no signal, and its waits end at once.
//   - Wherever a GPU's stream waits, a kernel serves the inbox, so other ranks' transfers land even if the driver is blocked.
type streamOp struct {
	memkind.Turn // once it runs

	st     *SegmentTable
	name   string
	stream *mk.Stream
	kind   *mk.Kind
	gpu    *gpuUse // nil unless the kind has the kernel of package words
	shared bool    // another rank uses that GPU

	descs []*SegmentDesc
	uses  []memkind.Buf
	done  []func() // called once it has been enqueued
	plan  memkind.Plan
	// hostPart is nil, or says why it cannot be in a graph. Only a capture asks, and formatting costs a fifth of a call.
	hostPart func() string
	waits    bool // its stream may wait for another rank

	number   uint64
	captured bool

	// Once it is pending, streams.mu guards these.
	bars    bool          // it is a wait that the stream has not passed, unless its kernel says so
	kernel  *words.Slot   // of the kernel that waits, if one does
	retired chan struct{} // once a Close waits for that
}

// inStream has describe check the arguments and fill in the plan, and enqueues that.
func (st *SegmentTable) inStream(name string, s *mk.Stream, describe func(*streamOp) error) (err error) {
	x := &streamOp{st: st, name: name, stream: s, kind: s.Kind()}
	defer func() {
		for _, done := range x.done {
			done()
		}
	}()
	if err := x.prepare(); err != nil {
		return x.explain(err)
	}
	if err := describe(x); err != nil {
		return err
	}
	admitted := false
	err = memkind.TakeTurn(s, x.uses, func(at memkind.Place) (memkind.Plan, error) {
		if x.number, x.captured = at.Number, at.Capturing; x.captured && x.hostPart != nil {
			return memkind.Plan{}, fmt.Errorf("%w: the stream is capturing a graph, which could not replay the host's part: %s",
				errors.ErrUnsupported, x.hostPart())
		}
		admitted = true
		return x.admit(), nil
	})
	if err = x.explain(err); admitted && !x.captured {
		memkind.Fail(s, x.number, err) // or a later signal would vouch for data that is missing
	}
	return err
}

func (x *streamOp) explain(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("gex: %s on rank %d: %w", x.name, x.st.Engine.Rank, cause)
}

// prepare does what may wait for the device, the first time.
func (x *streamOp) prepare() error {
	st := x.st
	if x.kind == nil {
		return errors.New("the stream is nil: use the result of NewStream")
	}
	if err := st.Engine.OutsideHandler(); err != nil {
		return err
	}
	leave, err := memkind.Enter(x.kind)
	if err != nil {
		return err
	}
	x.done = append(x.done, leave)
	class := memkind.ClassOf(x.kind)
	if _, isGPU := memkind.DeviceOf(x.kind).State.(words.GPU); isGPU {
		if err := st.useKind(x.kind, true); err != nil {
			return err
		}
		if gpu := st.gpus.of(x.kind); gpu != nil && gpu.Prepare() == nil { // the class has warned of kernels that did not load
			x.gpu, x.shared = gpu, st.gpus.shared(gpu.id)
		}
	}
	// Between ranks in one process, a stream that waits may stop the other's, in a hardware queue that they share.
	x.plan.Shy = class.Notify == nil || x.shared && st.sharedProcess
	switch {
	case class.QueueDepth != 0 && x.gpu == nil:
		x.plan.Holding = private.Never
	case !memkind.CopiesAhead(class):
		x.plan.Holding = private.AllSteps
	}
	if x.gpu == nil {
		x.hostPart = func() string { return fmt.Sprintf("%s lacks the kernels", x.kind) }
	}
	return nil
}

// needHost notes that the operation has so many steps of the host.
func (x *streamOp) needHost(steps int, why func() string) {
	if x.plan.Holding == private.NoSteps {
		x.plan.Holding = private.EachStep
	}
	x.plan.Entries += 3 * steps
	x.hostPart, x.waits = why, true
}

// locate reports whether the stream's device reaches some bytes of a place. If so the place has them until the stream has passed.
// If not, a step of the host must transfer them.
func (x *streamOp) locate(p *place, bytes int) (near bool) {
	if x.descs = append(x.descs, p.desc); !p.onDevice() {
		return false
	}
	found := *p
	if memkind.Capturing(x.stream) {
		x.st.mapDevice(p.desc)
	}
	if x.st.reach(&found, bytes); !found.here {
		p.afar = true // as mapping it later, while the stream waits, would block the driver
		return false
	}
	x.done = append(x.done, found.leave)
	if _, err := memkind.Reach(x.kind, found.buf); err != nil {
		x.avoidDriver(found.buf.Kind())
		return false
	}
	x.uses = append(x.uses, found.buf)
	p.buf = memkind.Kept(found.buf)
	return true
}

// avoidDriver keeps the stream from waiting for a step that calls a kind's driver, if the wait could block that.
func (x *streamOp) avoidDriver(k *mk.Kind) {
	if class := memkind.ClassOf(k); class == memkind.ClassOf(x.kind) && class.QueueDepth != 0 {
		x.plan.Holding = private.Never
	}
}

// admit is called in the stream's order.
func (x *streamOp) admit() memkind.Plan {
	p, run := x.plan, x.plan.Run
	p.Run = func(t memkind.Turn) {
		x.Turn = t
		run(t)
	}
	if x.captured {
		return p
	}
	forget, served := x.st.streams.add(x), func() {}
	if x.gpu != nil && x.waits {
		served = x.gpu.Inbox().Expect()
	}
	p.Retire = func() error {
		defer forget()
		defer served()
		for _, desc := range x.descs { // a device writes to a dead rank's memory without noticing
			if err := x.st.Engine.Err(desc.id.Rank()); err != nil && desc.memory == nil && desc.device != nil {
				return x.explain(err)
			}
		}
		return nil
	}
	return p
}

// fail fails the stream. The program may never ask that, so Client.Close then returns the failure.
func (x *streamOp) fail(cause error) { x.failWith(x.explain(cause)) }

func (x *streamOp) failWith(err error) {
	s := x.stream
	if x.captured {
		memkind.FailExposed(x.kind, err)
		return
	}
	if memkind.Failure(s) == nil && engine.IsNews(err) {
		x.st.Engine.ReportUnheard(func() error {
			if memkind.Reported(s) {
				return nil
			}
			return fmt.Errorf("gex: Client.Close: nobody waited for a stream that failed: %w", err)
		})
	}
	memkind.Fail(s, x.number, err)
}

// awaited reports whether the program waits for the stream with no deadline. A replay is taken to be on the one that captured it.
func (x *streamOp) awaited() bool { return memkind.Awaited(x.stream) }

// attempt calls fn unless the stream has failed.
func (x *streamOp) attempt(fn func() error) {
	if x.Failure() == nil {
		if err := fn(); err != nil {
			x.fail(err)
		}
	}
}

// step is Turn.Start for a step that may wait for another rank.
func (x *streamOp) step(fn func() error) (await func()) {
	if x.gpu == nil || !x.Ahead() {
		return x.Start(func() error { x.attempt(fn); return nil })
	}
	slot, span := x.slot()
	hold := x.StartHeld(func(open func()) error {
		defer slot.Release.Store(1)
		defer x.gpu.Inbox().Held(open)()
		x.attempt(fn)
		return nil
	})
	return func() {
		if x.shared {
			hold()
		}
		x.launch(words.Call{Scalars: words.Scalars{Mode: words.Wait}, Slot: span})
	}
}

// slot returns a new one. If there is no memory the turn has failed, and the slot is of no use.
func (x *streamOp) slot() (*words.Slot, mk.Span) {
	span := x.Pinned(words.SlotBytes)
	if span.Bytes == 0 {
		return new(words.Slot), span
	}
	clear(span.Host())
	return (*words.Slot)(raw.Data(span.Host())), span
}

func (x *streamOp) launch(c words.Call) {
	x.Launch(func(queue any, failedAt mk.Span, number uint64) error {
		if c.FailedAt, c.Number = failedAt, number; x.captured {
			c.Replayed = 1
		}
		return x.gpu.LaunchWords(queue, c)
	})
}
