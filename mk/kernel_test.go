package mk_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

var oneThread = mk.Cover(1, 1)

func (r *streamRig) kernel(function any) *mk.Kernel {
	r.Helper()
	k, err := r.kind.LoadKernel(mk.KernelSource{Name: "test", Go: function})
	r.ok(err)
	return k
}

func (r *streamRig) contains(b mk.Buf[int32], want ...int32) {
	r.Helper()
	got := make([]int32, b.Len())
	if r.ok(mk.Copy(mk.Of(got), b)); !slices.Equal(got, want) {
		r.Errorf("the buffer has %v, want %v", got, want)
	}
}

func addKernel(_ mk.Grid, data []int32, by int32) {
	for i := range data {
		data[i] += by
	}
}

func TestBadKernelSources(t *testing.T) {
	for _, c := range []struct {
		name     string
		function any
		want     string
	}{
		{"", addKernel, "not an identifier"},
		{"a b", addKernel, "not an identifier"},
		{"k", nil, "class host takes the form KernelSource.Go, which is empty"},
		{"k", 3, "KernelSource.Go is a int"},
		{"k", func([]int) {}, "a function of an mk.Grid"},
		{"k", func(mk.Grid, ...int) {}, "a function of an mk.Grid"},
		{"k", func(mk.Grid) int { return 0 }, "returns nothing or an error"},
		{"k", (func(mk.Grid))(nil), "nil function"},
		{"k", func(mk.Grid, int, string) {}, "parameter 1 must be"},
		{"k", func(mk.Grid, []*int) {}, "parameter 0 must be"},
	} {
		fails(t, errOf(mk.Host.LoadKernel(mk.KernelSource{Name: c.name, Go: c.function, PTX: "other"})), c.want)
	}
	fails(t, errOf((*mk.Kind)(nil).LoadKernel(mk.KernelSource{})), "nil kind")
}

func TestBadLaunchesEnqueueNothing(t *testing.T) {
	r := newEmuRig(t)
	s, closedStream, b, freed := r.stream(), r.stream(), r.buffer(1), r.buffer(1)
	k, closed := r.kernel(addKernel), r.kernel(addKernel)
	r.ok(errors.Join(freed.Free(), closed.Close(), closed.Close(), closedStream.Close(), (*mk.Kernel)(nil).Close()))
	floats, err := mk.Cast[float32](b)
	r.ok(err)
	grid := func(blocks, threads [3]int) error {
		return k.Launch(s, mk.Grid{Blocks: blocks, Threads: threads}, b, int32(1))
	}
	for want, err := range map[string]error{
		"2 parameter(s), and was given 1":                                             k.Launch(s, oneThread, b),
		"argument 1: it is a value of type int (8 bytes), and the parameter is int32": k.Launch(s, oneThread, b, 1),
		"argument 0: it is a Buf of float32, and the parameter is []int32":            k.Launch(s, oneThread, floats, int32(1)),
		"cannot take a []int32":                                                       k.Launch(s, oneThread, []int32{1}, int32(1)),
		"cannot take a *mk.Buf[int32]":                                                k.Launch(s, oneThread, (*mk.Buf[int32])(nil), int32(1)),
		"holds Go pointers":                                                           k.Launch(s, oneThread, b, "1"),
		"argument 0: the buffer is on another kind, host":                             k.Launch(s, oneThread, mk.Of([]int32{1}), int32(1)),
		"argument 0: the buffer is closed":                                            k.Launch(s, oneThread, freed, int32(1)),
		"the kernel is closed":                                                        closed.Launch(s, oneThread, b, int32(1)),
		"the stream is closed":                                                        k.Launch(closedStream, mk.Cover(0, 1), b, int32(1)),
		"nil stream":                                                                  k.Launch(nil, oneThread, b, int32(1)),
		"nil kernel":                                                                  new(mk.Kernel).Launch(s, oneThread),
		"0 blocks in y":                                                               grid([3]int{1}, [3]int{1, 1, 1}),
		"65536 blocks in z":                                                           grid([3]int{1, 1, 65536}, [3]int{1, 1, 1}),
		"65 threads to a block in z":                                                  grid([3]int{1, 1, 1}, [3]int{1, 1, 65}),
		"2048 threads to a block, and the kernel can have 1024":                       grid([3]int{1, 1, 1}, [3]int{64, 32, 1}),
		"4294967296 threads in x":                                                     grid([3]int{1 << 22, 1, 1}, [3]int{1024, 1, 1}),
	} {
		fails(t, err, want)
	}
	r.ok(errors.Join(k.Launch(s, oneThread, b, int32(10)), s.Sync(t.Context())))
	r.contains(b, 11)
	r.ok(errors.Join(b.Free(), k.Close())) // these would wait for good if a refused launch had kept them
}

func TestPinnedAndZeroBuffersAreTheHosts(t *testing.T) {
	r := newEmuRig(t)
	pinned, err := mk.AllocPinned[int32](r.kind, 1)
	r.ok(err)
	host, err := mk.Host.NewStream()
	r.ok(err)
	onHost, err := mk.Host.LoadKernel(mk.KernelSource{Name: "test", Go: addKernel})
	r.ok(err)
	for _, b := range []mk.Buf[int32]{pinned, {}} {
		fails(t, r.kernel(addKernel).Launch(r.stream(), oneThread, b, int32(1)), "the buffer is on another kind, host")
		r.ok(onHost.Launch(host, oneThread, b, int32(1)))
	}
	r.ok(errors.Join(host.Sync(t.Context()), host.Close(), onHost.Close(), pinned.Free()))
}

func TestALaunchKeepsItsBuffersAndItsKernel(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		for _, what := range []string{"Free", "Close"} {
			var ended atomic.Bool
			s, b := r.stream(), r.buffer(1, 2)
			k := r.kernel(func(mk.Grid, []int32) {
				time.Sleep(20 * time.Millisecond)
				ended.Store(true)
			})
			r.ok(k.Launch(s, oneThread, b.Slice(1, 2)))
			if r.ok(map[string]func() error{"Free": b.Free, "Close": k.Close}[what]()); !ended.Load() {
				r.Errorf("%s returned before the kernel had ended", what)
			}
			r.ok(s.Close())
		}
	})
}

// An exposed stream's calls would wait for the host's work, which here waits for the test.
func TestALaunchBehindTheHostDoesNotWait(t *testing.T) {
	r := newStreamRig(t, withoutHolds)
	host, err := mk.Host.NewStream()
	r.ok(err)
	opened := make(chan struct{})
	gate, err := mk.Host.LoadKernel(mk.KernelSource{Name: "gate", Go: func(mk.Grid) error {
		select {
		case <-opened:
			return nil
		case <-time.After(10 * time.Second):
			return errors.New("a call waited for the stream")
		}
	}})
	r.ok(err)
	s, b, k := r.stream(), r.buffer(1), r.kernel(addKernel)
	r.ok(errors.Join(k.Launch(s, oneThread, b, int32(1)), gate.Launch(host, oneThread), s.WaitEvent(r.record(host))))
	args := []any{b, int32(10)}
	r.ok(errors.Join(mk.FillAsync(s, b, 5), k.Launch(s, oneThread, args...)))
	args[1] = int32(1000)
	close(opened)
	r.ok(errors.Join(s.Sync(t.Context()), host.Close(), gate.Close()))
	r.contains(b, 15)
}

func TestAFailedKernelFailsItsStream(t *testing.T) {
	for want, function := range map[string]any{
		`kernel "test": first failure`: func(mk.Grid) error { return errStreamFirst },
		"it panicked: oops":            func(mk.Grid) { panic("oops") },
		"it ended its goroutine":       func(mk.Grid) { runtime.Goexit() },
	} {
		for _, r := range []*streamRig{newEmuRig(t), {T: t, kind: mk.Host}} {
			s, b, bad, add := r.stream(), r.buffer(1), r.kernel(function), r.kernel(addKernel)
			r.ok(errors.Join(bad.Launch(s, oneThread), add.Launch(s, oneThread, b, int32(1))))
			fails(t, s.Sync(t.Context()), want)
			r.contains(b, 2)
			r.ok(errors.Join(bad.Close(), add.Close(), b.Free(), s.Close()))
		}
	}
}

func TestARefusedLaunchIsNotLeftToTheHost(t *testing.T) {
	r := newStreamRig(t, func(c *mk.Class) {
		c.KernelLaunch = func(mk.KernelLaunchArgs) error { return fmt.Errorf("too grand: %w", errors.ErrUnsupported) }
	})
	s, b := r.stream(), r.buffer(1)
	fails(t, r.kernel(addKernel).Launch(s, oneThread, b, int32(1)), "too grand")
	r.ok(errors.Join(s.Sync(t.Context()), b.Free()))
}

func TestKernelsAreUnloadedOnce(t *testing.T) {
	var unloads atomic.Int64
	r := newStreamRig(t, func(c *mk.Class) {
		c.KernelLoad = func(mk.KernelLoadArgs) (mk.LoadedKernel, error) { return mk.LoadedKernel{MaxThreads: 8}, nil }
		c.KernelUnload = func(mk.Device, any) error { unloads.Add(1); return nil }
	})
	s, first, second := r.stream(), r.kernel(func(mk.Grid) {}), r.kernel(func(mk.Grid) {})
	fails(t, first.Launch(s, mk.Cover(9, 9)), "the kernel can have 8")
	r.ok(errors.Join(first.Close(), first.Close()))
	r.count("KernelUnload", &unloads, 1)
	r.ok(errors.Join(second.Launch(s, oneThread), r.kind.Close(), second.Close()))
	r.count("KernelUnload", &unloads, 2)
	r.is("a launch on a closed kind", second.Launch(s, oneThread), errs.ErrClosed)
	r.is("loading on a closed kind", errOf(r.kind.LoadKernel(mk.KernelSource{Name: "k", Go: addKernel})), errs.ErrClosed)
}

func TestAKernelSpinsUntilAnotherRankWrites(t *testing.T) {
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		kind, err := emu.Open(c.Rank(), emu.Options{})
		if err != nil {
			return err
		}
		words, err := gex.Alloc[uint64](ctx, c.World(), kind, 2)
		if err != nil {
			return err
		}
		r, started := &streamRig{T: t, kind: kind}, make(chan struct{})
		s, k := r.stream(), r.kernel(func(_ mk.Grid, w []uint64) {
			close(started)
			for start := time.Now(); w[1] == 0 && time.Since(start) < 10*time.Second; runtime.Gosched() {
				w[1] = atomic.LoadUint64(&w[0])
			}
		})
		r.ok(k.Launch(s, oneThread, words.Buf()))
		<-started
		got := []uint64{0}
		r.ok(errors.Join(c.World().Barrier(ctx), gex.Put(c, words.At(1-c.Rank(), 0), []uint64{7}), s.Sync(ctx)))
		if r.ok(gex.Get(c, got, words.At(c.Rank(), 1))); got[0] != 7 {
			t.Errorf("the kernel saw %d, want 7", got[0])
		}
		return errors.Join(words.Close(ctx), kind.Close())
	})
}

func TestKernelHooksNeedEachOther(t *testing.T) {
	launch := func(mk.KernelLaunchArgs) error { return nil }
	for _, class := range []*mk.Class{{KernelForm: mk.FormGo}, {KernelLaunch: launch}, {KernelForm: mk.FormPTX, KernelLaunch: launch}} {
		if class.Name = "half_of_kernels"; !panics(func() { mk.Register(class) }) {
			t.Errorf("a class with the form %q was registered", class.KernelForm)
		}
	}
}

// A load may block the driver until the queues are empty, and other ranks may first need what a stream has kept back.
func TestLoadingWaitsForWorkThatIsKeptBack(t *testing.T) {
	var enqueued atomic.Bool
	r := newStreamRig(t, func(c *mk.Class) {
		c.QueueDepth = 100
		c.KernelLoad = func(mk.KernelLoadArgs) (loaded mk.LoadedKernel, err error) {
			if !enqueued.Load() {
				err = errors.New("the driver was called first")
			}
			return loaded, err
		}
	})
	s := r.stream()
	for _, plan := range []memkind.Plan{
		{Run: func(memkind.Turn) {}},
		{Wait: func() { time.Sleep(20 * time.Millisecond) }, Run: func(memkind.Turn) { enqueued.Store(true) }},
	} {
		r.ok(memkind.TakeTurn(s, nil, func(memkind.Place) (memkind.Plan, error) { return plan, nil }))
	}
	r.kernel(addKernel)
}
