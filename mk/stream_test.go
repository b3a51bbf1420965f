package mk_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// A streamRig is a kind on a changed copy of the emulated class.
type streamRig struct {
	*testing.T
	kind *mk.Kind
	// Calls of hooks.
	copies, asyncCopies, asyncAllocs, asyncFrees, records, waits, holds, reduces atomic.Int64
}

var (
	streamClasses  atomic.Int64
	errStreamFirst = errors.New("first failure")
	errStreamLater = errors.New("later failure")
)

func newStreamRig(t *testing.T, changes ...func(*mk.Class)) *streamRig {
	classes := mk.Classes()
	base := classes[slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == "emu" })]
	r, c := &streamRig{T: t}, base
	c.Name = fmt.Sprint("stream_rig_", streamClasses.Add(1))
	c.Copy = func(d mk.Device, dst, src mk.Span) error {
		r.copies.Add(1)
		return base.Copy(d, dst, src)
	}
	c.CopyAsync = func(d mk.Device, s any, dst, src mk.Span) error {
		r.asyncCopies.Add(1)
		return base.CopyAsync(d, s, dst, src)
	}
	c.AllocAsync = func(d mk.Device, s any, n int) (mk.Memory, error) {
		r.asyncAllocs.Add(1)
		return base.AllocAsync(d, s, n)
	}
	c.FreeAsync = func(d mk.Device, s any, m mk.Memory) error { r.asyncFrees.Add(1); return base.FreeAsync(d, s, m) }
	c.EventRecord = func(d mk.Device, s any) (any, error) { r.records.Add(1); return base.EventRecord(d, s) }
	c.StreamWaitEvent = func(d mk.Device, s, e any) error { r.waits.Add(1); return base.StreamWaitEvent(d, s, e) }
	c.Hold = func(d mk.Device, s any) (any, error) { r.holds.Add(1); return base.Hold(d, s) }
	c.Reduce = func(args mk.ReduceArgs) error { r.reduces.Add(1); return base.Reduce(args) }
	for _, change := range changes {
		change(&c)
	}
	mk.Register(&c)
	r.open(mk.Open(c.Name))
	return r
}

// newEmuRig counts nothing, but package emu knows its kind.
func newEmuRig(t *testing.T) *streamRig {
	r := &streamRig{T: t}
	r.open(mk.Open("emu"))
	return r
}

// open relies on the device to fail Close if anything was not given back.
func (r *streamRig) open(k *mk.Kind, err error) {
	r.ok(err)
	r.kind = k
	r.Cleanup(func() { r.ok(k.Close()) })
}

func withoutHolds(c *mk.Class)   { c.Hold = nil }
func withoutStreams(c *mk.Class) { c.StreamCreate = nil }

// eachStreamPath covers the three ways in which the host works in a stream's order.
func eachStreamPath(t *testing.T, test func(*streamRig)) {
	t.Run("holds", func(t *testing.T) { test(newStreamRig(t)) })
	t.Run("barriers", func(t *testing.T) { test(newStreamRig(t, withoutHolds)) })
	t.Run("goroutine", func(t *testing.T) { test(newStreamRig(t, withoutStreams)) })
}

func (r *streamRig) ok(err error) {
	r.Helper()
	r.is("a call", err, nil)
}

func (r *streamRig) is(what string, err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("%s gave %v, want %v", what, err, want)
	}
}

func (r *streamRig) count(what string, calls *atomic.Int64, want int64) {
	r.Helper()
	if got := calls.Load(); got != want {
		r.Errorf("%s was called %d times, want %d", what, got, want)
	}
}

func (r *streamRig) stream() *mk.Stream {
	s, err := r.kind.NewStream()
	r.ok(err)
	return s
}

func (r *streamRig) record(s *mk.Stream) *mk.Event {
	e, err := s.Record()
	r.ok(err)
	return e
}

func (r *streamRig) buffer(values ...int32) mk.Buf[int32] {
	b, err := mk.Alloc[int32](r.kind, len(values))
	r.ok(err)
	r.ok(mk.Copy(b, mk.Of(values)))
	r.copies.Store(0)
	return b
}

func (r *streamRig) holding(b mk.Buf[int32], want ...int32) {
	r.Helper()
	got := make([]int32, b.Len())
	r.ok(mk.Copy(mk.Of(got), b))
	if !slices.Equal(got, want) {
		r.Errorf("the buffer holds %v, want %v", got, want)
	}
}

func (r *streamRig) inject(on emu.Operations, err error) {
	_, injectErr := emu.Inject(r.kind, emu.Fault{On: on, Times: 1, Err: err})
	r.ok(injectErr)
}

// stop gives a stream work for the host that lasts until resume, and then ends with the given error.
func (r *streamRig) stop(s *mk.Stream) (resume func(error)) {
	outcome := make(chan error, 1)
	gate := newStreamRig(r.T, func(c *mk.Class) {
		c.Copy = func(mk.Device, mk.Span, mk.Span) error { return <-outcome }
	})
	var once sync.Once
	resume = func(err error) { once.Do(func() { outcome <- err }) }
	r.Cleanup(func() { resume(nil) })
	b, err := mk.Alloc[byte](gate.kind, 1)
	r.ok(err)
	r.ok(mk.CopyAsync(s, b, mk.Of([]byte{0})))
	return resume
}

// waitsFor checks that a call does not return before resume.
func (r *streamRig) waitsFor(resume func(error), call func() error) {
	r.Helper()
	returned := make(chan error, 1)
	go func() { returned <- call() }()
	select {
	case err := <-returned:
		r.Fatalf("the call returned %v while the stream was stopped", err)
	case <-time.After(10 * time.Millisecond):
	}
	resume(nil)
	r.ok(<-returned)
}

func (r *streamRig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(10 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("it never came about that %s", what)
		}
	}
}

func TestStreamKeepsItsFirstFailure(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		s, b, ctx := r.stream(), r.buffer(0), r.Context()
		before := r.record(s)
		r.stop(s)(errStreamFirst)
		after := r.record(s)
		r.stop(s)(errStreamLater)
		r.ok(mk.CopyAsync(s, b, mk.Of([]int32{7})))
		r.is("Sync", s.Sync(ctx), errStreamFirst)
		r.is("a second Sync", s.Sync(ctx), errStreamFirst)
		r.is("the kind's Sync", r.kind.Sync(), errStreamFirst)
		r.is("an earlier event", before.Wait(ctx), nil)
		done, err := after.Test()
		if r.is("a later event", err, errStreamFirst); !done {
			r.Error("the later event has not passed")
		}
		r.holding(b, 7)
		r.is("another stream", r.stream().Sync(ctx), nil)
		r.is("Close after the failure was reported", s.Close(), nil)
	})
}

func TestStreamCloseReportsAFailureThatNobodySaw(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		s := r.stream()
		r.stop(s)(errStreamFirst)
		r.is("Close", s.Close(), errStreamFirst)
		r.is("a second Close", s.Close(), nil)
		r.stop(r.stream())(errStreamLater)
		r.is("the kind's Close", r.kind.Close(), errStreamLater)
	})
}

func TestEventReportsADeviceFailureAfterALaterEventDid(t *testing.T) {
	r, other := newEmuRig(t), newEmuRig(t)
	s, b := r.stream(), r.buffer(0)
	before := r.record(s)
	r.inject(emu.Copies, errStreamFirst)
	r.ok(mk.CopyAsync(s, b, mk.Of([]int32{7})))
	after := r.record(s)
	r.is("Sync", s.Sync(t.Context()), errStreamFirst)
	r.is("the event before the failure", before.Wait(t.Context()), nil)
	r.is("the event after it", after.Wait(t.Context()), errStreamFirst)
	waiter := other.stream()
	r.ok(waiter.WaitEvent(after))
	r.is("a stream that waits for that", waiter.Sync(t.Context()), errStreamFirst)
}

func TestStreamFailureReachesThoseThatWait(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		source, near, far, early := r.stream(), r.stream(), newStreamRig(r.T).stream(), r.stream()
		r.ok(early.WaitEvent(r.record(source)))
		resume := r.stop(source)
		failed, ahead := r.record(source), r.record(near)
		r.ok(near.WaitEvent(failed))
		r.ok(far.WaitEvent(r.record(near)))
		resume(errStreamFirst)
		r.is("a stream two waits away", far.Sync(r.Context()), errStreamFirst)
		r.is("the stream that waited", near.Sync(r.Context()), errStreamFirst)
		r.is("its event before the wait", ahead.Wait(r.Context()), nil)
		r.is("a stream that waited for an earlier event", early.Sync(r.Context()), nil)
		r.is("the source", source.Close(), errStreamFirst)
		r.ok(early.WaitEvent(failed))
		r.is("a stream that waits after the fact", early.Sync(r.Context()), errStreamFirst)
	})
}

func TestStreamSurvivesRefusals(t *testing.T) {
	r := newEmuRig(t)
	s, b, host := r.stream(), r.buffer(1, 2), mk.Of([]int32{3, 4})
	for _, enqueue := range []func() error{
		func() error { return mk.CopyAsync(s, b, host) },
		func() error { return mk.ReduceAsync(s, b, mk.Sum, b, b) },
		func() error { return mk.ReduceAsync(s, b, mk.Sum, b, host) }, // needs a hold
		func() error { return s.WaitEvent(r.record(s)) },
	} {
		r.inject(emu.Enqueues, errStreamFirst)
		r.is("refused work", enqueue(), errStreamFirst)
	}
	r.inject(emu.Records, errStreamFirst)
	r.is("Sync when one event is refused", s.Sync(t.Context()), nil)
	r.holding(b, 1, 2)
	r.ok(b.Free())

	r.inject(emu.NewStreams, errStreamFirst)
	_, err := r.kind.NewStream()
	r.is("NewStream", err, errStreamFirst)
}

func TestStreamThatCannotRecordStillWaitsForItsWork(t *testing.T) {
	kind := must(emu.Open(0, emu.Options{Delay: 50 * time.Millisecond}))
	s, b, got := must(kind.NewStream()), must(mk.Alloc[int32](kind, 1)), []int32{0}
	succeeds(t, mk.Copy(b, mk.Of([]int32{7})), mk.CopyAsync(s, mk.Of(got), b))
	must(emu.Inject(kind, emu.Fault{On: emu.Records}))
	if err := s.Sync(t.Context()); err == nil || got[0] != 7 {
		t.Errorf("Sync gave %v with %d copied; want the refusal, after the copy", err, got[0])
	}
	succeeds(t, s.Close(), kind.Close())
}

func TestHoldLetsLaterWorkGoToTheClass(t *testing.T) {
	for _, holds := range []bool{true, false} {
		r := newStreamRig(t, func(c *mk.Class) {
			if !holds {
				withoutHolds(c)
			}
		})
		s, b := r.stream(), r.buffer(0)
		resume := r.stop(s)
		r.ok(mk.CopyAsync(s, b, mk.Of([]int32{7})))
		time.Sleep(5 * time.Millisecond)
		if enqueued := r.asyncCopies.Load() == 1; enqueued != holds {
			t.Errorf("with holds %v, the class has the later copy: %v", holds, enqueued)
		}
		r.holding(b, 0)
		resume(nil)
		r.ok(s.Sync(t.Context()))
		r.count("CopyAsync", &r.asyncCopies, 1)
		r.holding(b, 7)
	}
}

func TestHoldOrdersAProgramsOwnKernel(t *testing.T) {
	r := newEmuRig(t)
	s, b := r.stream(), r.buffer(1)
	resume := r.stop(s)
	r.ok(mk.ReduceAsync(s, b, mk.Sum, b, mk.Of([]int32{2})))
	r.ok(emu.Launch(s, func(k *emu.Kernel) error { emu.View(k, b)[0] *= 10; return nil }))
	r.ok(mk.ReduceAsync(s, b, mk.Sum, b, mk.Of([]int32{4})))
	r.waitsFor(resume, r.kind.Sync)
	r.holding(b, 34)
}

func TestProgramsOwnKernelIsOrderedWithoutHoldsToo(t *testing.T) {
	kind := must(emu.Open(0, emu.Options{NoHolds: true, Delay: 5 * time.Millisecond}))
	s, b, got := must(kind.NewStream()), must(mk.Alloc[int32](kind, 1)), []int32{0}
	succeeds(t, mk.Copy(b, mk.Of(got)))
	for range 2 { // before the program has the native stream, and after
		succeeds(t, mk.ReduceAsync(s, b, mk.Sum, b, mk.Of([]int32{2})),
			emu.Launch(s, func(k *emu.Kernel) error { emu.View(k, b)[0] *= 10; return nil }))
	}
	succeeds(t, kind.Sync(), mk.Copy(mk.Of(got), b), kind.Close())
	if got[0] != 220 {
		t.Errorf("got %d, want ((0+2)*10+2)*10", got[0])
	}
}

func TestStreamUsesTheHooksThatThereAre(t *testing.T) {
	unsupported := errors.ErrUnsupported
	type calls struct{ copies, asyncCopies, asyncAllocs, asyncFrees, waits, holds, reduces int64 } // a first hold is a trial
	for name, test := range map[string]struct {
		change func(*mk.Class)
		want   calls
	}{
		"all":                      {func(*mk.Class) {}, calls{0, 2, 1, 1, 1, 0, 1}},
		"no streams":               {withoutStreams, calls{5, 0, 0, 0, 0, 0, 0}},
		"no CopyAsync":             {func(c *mk.Class) { c.CopyAsync = nil }, calls{2, 0, 1, 1, 1, 3, 1}},
		"no AllocAsync":            {func(c *mk.Class) { c.AllocAsync = nil }, calls{0, 2, 0, 0, 1, 0, 1}},
		"no FreeAsync":             {func(c *mk.Class) { c.FreeAsync = nil }, calls{0, 2, 1, 0, 1, 0, 1}},
		"no Reduce":                {func(c *mk.Class) { c.Reduce = nil }, calls{0, 5, 1, 1, 1, 2, 0}},
		"no Reduce or GuardedCopy": {func(c *mk.Class) { c.Reduce, c.GuardedCopy = nil, nil }, calls{3, 2, 1, 1, 1, 2, 0}},
		"no StreamWaitEvent":       {func(c *mk.Class) { c.StreamWaitEvent = nil }, calls{0, 2, 1, 1, 0, 2, 1}},
		"no EventQuery":            {func(c *mk.Class) { c.EventQuery = nil }, calls{0, 2, 1, 1, 1, 0, 1}},
		"all declined": {func(c *mk.Class) {
			c.CopyAsync = func(mk.Device, any, mk.Span, mk.Span) error { return unsupported }
			c.AllocAsync = func(mk.Device, any, int) (mk.Memory, error) { return mk.Memory{}, unsupported }
			c.Reduce = func(mk.ReduceArgs) error { return unsupported }
			c.StreamWaitEvent = func(mk.Device, any, any) error { return unsupported }
			c.Hold = func(mk.Device, any) (any, error) { return nil, unsupported }
		}, calls{5, 0, 0, 0, 0, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, test.change)
			s, values := r.stream(), []int32{3, 4}
			r.ok(s.WaitEvent(r.record(r.stream())))
			b, err := mk.AllocAsync[int32](s, 2)
			r.ok(err)
			r.ok(mk.CopyAsync(s, b, mk.Of(values)))
			r.ok(mk.ReduceAsync(s, b, mk.Prod, b, b))
			r.ok(mk.CopyAsync(s, mk.Of(values), b))
			end := r.record(s)
			r.eventually("the event passed", func() bool {
				done, err := end.Test()
				r.ok(err)
				return done
			})
			r.ok(mk.FreeAsync(s, b))
			got := calls{
				r.copies.Load(), r.asyncCopies.Load(), r.asyncAllocs.Load(), r.asyncFrees.Load(),
				r.waits.Load(), r.holds.Load(), r.reduces.Load(),
			}
			if got != test.want || !slices.Equal(values, []int32{9, 16}) {
				t.Errorf("got %v from the calls %+v, want [9 16] from %+v", values, got, test.want)
			}
		})
	}
}

func TestWaitForAPassedEventDoesNotStopTheStream(t *testing.T) {
	r := newStreamRig(t)
	s, e := r.stream(), r.record(r.stream())
	r.ok(e.Wait(t.Context()))
	r.ok(s.WaitEvent(e))
	r.count("Hold", &r.holds, 0)
}

// Drivers may make an allocation of pinned memory wait for every stream, which a held one would then never allow.
func TestStagingIsAllocatedBeforeTheHold(t *testing.T) {
	var r *streamRig
	var early, late atomic.Int64
	r = newStreamRig(t, func(c *mk.Class) {
		alloc := c.AllocPinned
		c.AllocPinned = func(d mk.Device, bytes int) (mk.Memory, error) {
			if r.holds.Load() == 0 {
				early.Add(1)
			} else {
				late.Add(1)
			}
			return alloc(d, bytes)
		}
	})
	s := r.stream()
	b, err := mk.Alloc[byte](r.kind, 2*staging.StageBytes)
	r.ok(err)
	r.ok(mk.CopyAsync(s, b.Slice(1, b.Len()), b.Slice(0, b.Len()-1)))
	r.ok(s.Sync(t.Context()))
	r.count("AllocPinned before the hold", &early, 1)
	r.count("AllocPinned after it", &late, 0)
}

func TestGivingBackWaitsForStreams(t *testing.T) {
	for name, giveBack := range map[string]func(r *streamRig, s *mk.Stream, b mk.Buf[int32]) error{
		"Free":                func(_ *streamRig, _ *mk.Stream, b mk.Buf[int32]) error { return b.Free() },
		"FreeAsync":           func(_ *streamRig, s *mk.Stream, b mk.Buf[int32]) error { return mk.FreeAsync(s, b) },
		"FreeAsync elsewhere": func(r *streamRig, _ *mk.Stream, b mk.Buf[int32]) error { return mk.FreeAsync(r.stream(), b) },
		"the stream's Close":  func(_ *streamRig, s *mk.Stream, _ mk.Buf[int32]) error { return s.Close() },
		"the kind's Close":    func(r *streamRig, _ *mk.Stream, _ mk.Buf[int32]) error { return r.kind.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			eachStreamPath(t, func(r *streamRig) {
				for _, owner := range []*streamRig{newStreamRig(r.T), r} {
					s, b, got := r.stream(), owner.buffer(7), []int32{0}
					resume := r.stop(s)
					r.ok(mk.CopyAsync(s, mk.Of(got), b))
					r.waitsFor(resume, func() error { return giveBack(owner, s, b) })
					if got[0] != 7 {
						r.Errorf("the copy gave %d, want 7", got[0])
					}
				}
			})
		})
	}
}

func TestFreeAsyncDoesNotWaitForItsOwnStream(t *testing.T) {
	r := newStreamRig(t)
	s, other := r.stream(), r.stream()
	resume := r.stop(s)
	own, err := mk.AllocAsync[int32](s, 1)
	r.ok(err)
	shared, err := mk.AllocAsync[int32](s, 1)
	r.ok(err)
	r.ok(mk.CopyAsync(s, own, shared))
	r.ok(mk.FreeAsync(s, own))
	r.is("a copy after FreeAsync", mk.CopyAsync(s, own, shared), errs.ErrClosed)
	r.waitsFor(resume, func() error { return mk.FreeAsync(other, shared) })
	r.count("FreeAsync", &r.asyncFrees, 1)
}

func TestClosedAndNilStreamsAndEvents(t *testing.T) {
	r := newStreamRig(t)
	s, b := r.stream(), r.buffer(0)
	e := r.record(s)
	r.ok(e.Close())
	_, err := e.Test()
	r.is("Test of a closed event", err, errs.ErrClosed)
	r.is("Wait for a closed event", e.Wait(t.Context()), errs.ErrClosed)
	r.is("WaitEvent of a closed event", s.WaitEvent(e), errs.ErrClosed)
	open := r.record(s)
	r.ok(s.Close())
	_, err = mk.AllocAsync[int32](s, 1)
	r.is("AllocAsync on a closed stream", err, errs.ErrClosed)
	r.is("FreeAsync on a closed stream", mk.FreeAsync(s, b), errs.ErrClosed)
	r.is("ReduceAsync on a closed stream", mk.ReduceAsync(s, b, mk.Sum, b), errs.ErrClosed)
	r.is("WaitEvent on a closed stream", s.WaitEvent(open), errs.ErrClosed)
	r.holding(b, 0)

	var noStream *mk.Stream
	var noEvent *mk.Event
	_, recordErr := noStream.Record()
	_, allocErr := mk.AllocAsync[byte](new(mk.Stream), 1)
	for i, err := range []error{
		recordErr, allocErr, noStream.Sync(t.Context()), noStream.WaitEvent(open), mk.CopyAsync(noStream, b, b),
		mk.FreeAsync(noStream, b), noEvent.Wait(t.Context()), new(mk.Event).Wait(t.Context()), r.stream().WaitEvent(nil),
	} {
		if err == nil {
			t.Errorf("call %d on nil succeeded", i)
		}
	}
	r.ok(errors.Join(noStream.Close(), noEvent.Close()))
}

// sourceCounter makes sources for copies, and counts those that something still refers to.
type sourceCounter struct{ live atomic.Int64 }

func (c *sourceCounter) next() mk.Buf[int32] {
	values := new([8]int32) // too large to share an allocation
	c.live.Add(1)
	runtime.AddCleanup(values, func(live *atomic.Int64) { live.Add(-1) }, &c.live)
	return mk.Of(values[:1])
}

func (c *sourceCounter) few() bool {
	runtime.GC()
	return c.live.Load() <= 600
}

func TestStreamForgetsWorkThatNobodyWaitsFor(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		var sources sourceCounter
		s, b := r.stream(), r.buffer(0)
		for range 3000 {
			r.ok(mk.CopyAsync(s, b, sources.next()))
		}
		r.eventually("the stream let go of its sources", sources.few)
		if records := r.records.Load(); records > 100 {
			r.Errorf("that took %d events", records)
		}
	})
}

func TestStreamForgetsABacklogBehindABarrier(t *testing.T) {
	r := newStreamRig(t, withoutHolds)
	var sources sourceCounter
	s, b := r.stream(), r.buffer(0)
	resume := r.stop(s)
	for range 3000 {
		r.ok(mk.CopyAsync(s, b, sources.next()))
	}
	resume(nil)
	r.eventually("the stream let go of its sources", sources.few)
}

func TestStreamGivesBackEventsAndHoldsThatNobodyWaitsFor(t *testing.T) {
	r := newEmuRig(t)
	s, other, host := r.stream(), r.stream(), mk.Of([]int32{0})
	for range 2000 {
		r.ok(mk.CopyAsync(s, host, host))
		r.ok(other.WaitEvent(r.record(s)))
	}
	r.eventually("few events and holds remained", func() bool {
		usage, err := emu.UsageOf(r.kind)
		r.ok(err)
		return usage.Events <= 600 && usage.Holds <= 600
	})
}

func TestSyncLeavesWorkRunningWhenItsContextEnds(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		s, b := r.stream(), r.buffer(0)
		resume := r.stop(s)
		r.ok(mk.CopyAsync(s, b, mk.Of([]int32{7})))
		ctx, cancel := context.WithCancel(r.Context())
		time.AfterFunc(time.Millisecond, cancel)
		r.is("Sync", s.Sync(ctx), context.Canceled)
		resume(nil)
		r.ok(s.Sync(r.Context()))
		r.holding(b, 7)
	})
}
