package mk_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/mk"
)

// eachQuickFree runs a test on a class that has room for one buffer, and whose Free never waits.
func eachQuickFree(t *testing.T, test func(r *streamRig, live *atomic.Int64)) {
	for name, path := range map[string]func(*mk.Class){"holds": func(*mk.Class) {}, "barriers": withoutHolds, "goroutine": withoutStreams} {
		t.Run(name, func(t *testing.T) {
			live := new(atomic.Int64)
			test(newStreamRig(t, path, func(c *mk.Class) {
				alloc, free := c.Alloc, c.Free
				c.FreeNeverWaits, c.AllocAsync, c.FreeAsync = true, nil, nil
				c.Alloc = func(d mk.Device, bytes int) (mk.Memory, error) {
					if !live.CompareAndSwap(0, 1) {
						return mk.Memory{}, mk.ErrNoMemory
					}
					return alloc(d, bytes)
				}
				c.Free = func(d mk.Device, m mk.Memory) error { defer live.Store(0); return free(d, m) }
			}), live)
		})
	}
}

func TestFreeAsyncLeavesAQuickFreeToTheStream(t *testing.T) {
	eachQuickFree(t, func(r *streamRig, live *atomic.Int64) {
		s, b, got := r.stream(), r.buffer(7), []int32{0}
		resume := r.stop(s)
		r.ok(mk.CopyAsync(s, mk.Of(got), b))
		r.ok(mk.FreeAsync(s, b))
		r.is("a second FreeAsync", mk.FreeAsync(s, b), errs.ErrClosed)
		r.ok(mk.FreeAsync(s, must(mk.Alloc[byte](mk.Host, 1))))
		r.count("Alloc, less Free,", live, 1)
		resume(nil)
		r.eventually("the memory was freed with no further call", func() bool { return live.Load() == 0 })
		if r.ok(s.Sync(r.Context())); got[0] != 7 {
			r.Errorf("the copy gave %d, want 7", got[0])
		}
	})
}

func TestWhatWaitsForAQuickFree(t *testing.T) {
	for name, wait := range map[string]func(*streamRig, *mk.Stream) error{
		"the kind's Close":        func(r *streamRig, _ *mk.Stream) error { return r.kind.Close() },
		"AllocAsync without room": func(_ *streamRig, s *mk.Stream) error { return errOf(mk.AllocAsync[byte](s, 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			eachQuickFree(t, func(r *streamRig, _ *atomic.Int64) {
				s, b := r.stream(), r.buffer(7)
				resume := r.stop(s)
				r.ok(mk.FreeAsync(s, b))
				r.waitsFor(resume, func() error { return wait(r, s) })
			})
		})
	}
}

func TestAQuickFreeWaitsForOtherStreams(t *testing.T) {
	eachQuickFree(t, func(r *streamRig, _ *atomic.Int64) {
		other, b := r.stream(), r.buffer(7)
		resume := r.stop(other)
		r.ok(mk.CopyAsync(other, mk.Of([]int32{0}), b))
		r.waitsFor(resume, func() error { return mk.FreeAsync(r.stream(), b) })
	})
}

func TestFreeWaitsForAllOfAStreamThatWasGivenTheBuffer(t *testing.T) {
	k := must(mk.Open("emu:0"))
	s, b := must(k.NewStream()), must(mk.Alloc[byte](k, 8))
	var ended atomic.Bool
	slow := must(k.LoadKernel(mk.KernelSource{Name: "slow", Go: func(mk.Grid) { time.Sleep(50 * time.Millisecond); ended.Store(true) }}))
	err := mk.FillAsync(s, b, 1)
	must(s.Record())
	if err = errors.Join(err, slow.Launch(s, mk.Cover(1, 1)), b.Free()); err != nil || !ended.Load() {
		t.Errorf("Free gave %v, and the later kernel had ended: %v", err, ended.Load())
	}
	if err := k.Close(); err != nil {
		t.Error(err)
	}
}
