package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/mk"
)

const replays = 100

func (w *worker) needGraphs() {
	if w.class().StreamCapturing == nil {
		check(skip("the class has no graphs"))
	}
}

// record captures what f enqueues, in the strictest mode: an unsafe call on any thread spoils the capture.
func (m *member) record(f func()) {
	m.graph = must(must(m.driver()).Capture(m.stream, gputest.Global, f))
}

// joinForGraphs gives ranks that cannot capture together, as on one GPU, a communicator each.
func (w *worker) joinForGraphs(ctx context.Context) *member {
	w.needGraphs()
	m := w.join(ctx, w.World())
	if m.comm.Path() != ccl.PathKernel {
		check(m.close(ctx))
		m = w.join(ctx, must(w.World().Split(ctx, w.Rank(), 0)))
	}
	return m
}

// capture replays a graph of two allreduces.
func capture(ctx context.Context, w *worker) {
	m := w.joinForGraphs(ctx)
	// The second call starts with the first one's result, so their order shows.
	const short, long = 1001, 70_001
	first, second, result := must(mk.Alloc[float32](w.kind, short)), must(mk.Alloc[float32](w.kind, long)), must(mk.Alloc[float32](w.kind, long))
	w.step("capture")
	m.record(func() {
		check(ccl.AllReduce(m.comm, second.Slice(0, short), first, gex.Sum, m.stream))
		check(ccl.AllReduce(m.comm, result, second, gex.Sum, m.stream))
	})
	for replay := range replays {
		w.step("replay %d", replay)
		input, want := numbers(to[float32], short, w.Rank(), replay), numbers(to[float32], long, w.Rank(), replays+replay)
		during(fmt.Sprint("replay ", replay), func() {
			check(errors.Join(mk.Copy(first, mk.Of(input)), mk.Copy(second, mk.Of(want))))
			check(coll.AllReduce(ctx, m.team, want[:short], input, gex.Sum))
			check(coll.AllReduce(ctx, m.team, want, want, gex.Sum))
			check(m.graph.Launch(m.stream))
			check(m.stream.Sync(ctx))
			check(holds(result, want))
		})
	}
	m.sample(ctx)
	check(errors.Join(m.close(ctx), first.Free(), second.Free(), result.Free()))
}

// captureGroup replays a ring that is too long for its Send to pass at once.
func captureGroup(ctx context.Context, w *worker) {
	const n = 70_001
	m := w.joinForGraphs(ctx)
	dst, src := must(mk.Alloc[float32](w.kind, n)), must(mk.Alloc[float32](w.kind, n))
	w.step("capture")
	m.record(func() { check(m.ring(dst, src)) })
	for replay := range replays {
		w.step("replay %d", replay)
		input, want := numbers(to[float32], n, w.Rank(), replay), make([]float32, n)
		during(fmt.Sprint("replay ", replay), func() {
			check(errors.Join(mk.Copy(src, mk.Of(input)), ringOnHost(ctx, m.team, want, input)))
			check(m.graph.Launch(m.stream))
			check(m.stream.Sync(ctx))
			check(holds(dst, want))
		})
	}
	check(errors.Join(m.close(ctx), dst.Free(), src.Free()))
}

// captureRelay replays copies, signals and waits. A wait in a graph is a kernel that spins, so no two ranks may share a GPU.
func captureRelay(ctx context.Context, w *worker) {
	w.needGraphs()
	if w.Size() > 1 {
		m := w.join(ctx, w.World())
		path := m.comm.Path()
		check(m.close(ctx))
		needOwnGPUs(path)
	}
	r := w.newRelay(ctx, 143, 2, true)
	w.step("capture")
	graph := must(must(w.driver()).Capture(r.stream, gputest.Global, func() {
		r.pass(0)
		r.pass(1)
	}))
	for replay := range replays {
		r.verify(ctx, fmt.Sprint("replay ", replay), replay, func() { check(graph.Launch(r.stream)) })
	}
	check(graph.Close())
	r.close(ctx)
}

func needOwnGPUs(path ccl.Path) {
	if path != ccl.PathKernel {
		check(skip("it needs two GPUs that map one another, and the ranks took the path " + path))
	}
}

// refusal checks that a call which cannot be captured harms neither the capture nor the communicator.
func refusal(ctx context.Context, w *worker) {
	w.needGraphs()
	d := must(w.driver())
	m, b := w.warm(ctx)
	if m.comm.Path() == ccl.PathKernel {
		check(errors.New("members that share a GPU took the path whose kernels wait for one another"))
	}
	relay, stream := upload(w.kind, []byte{7, 0, 0}), must(d.stream(m.stream))
	passOn := func(from int) {
		d.within(func() {
			check(d.call(d.copy, d.copyArguments(relay.Slice(from+1, from+2), relay.Slice(from, from+1), stream)...))
		})
	}
	w.step("AllReduce during a capture")
	m.record(func() {
		passOn(0)
		if err := ccl.AllReduce(m.comm, b, b, gex.Sum, m.stream); !errors.Is(err, errors.ErrUnsupported) {
			unexpected("AllReduce on a capturing stream", err, "errors.ErrUnsupported")
		}
		passOn(1)
	})
	during("the copies on either side of the refused call", func() {
		check(holds(relay, []byte{7, 0, 0}))
		check(m.graph.Launch(m.stream))
		check(m.stream.Sync(ctx))
		check(holds(relay, []byte{7, 7, 7}))
	})
	m.sample(ctx)
	check(errors.Join(m.close(ctx), b.Free(), relay.Free()))
}

// inReplay is the way of a graph that has run once already.
func inReplay(ctx context.Context, m *member, b mk.Buf[float32]) func() error {
	m.needGraphs()
	needOwnGPUs(m.comm.Path())
	m.record(func() { check(ccl.AllReduce(m.comm, b, b, gex.Sum, m.stream)) })
	check(m.graph.Launch(m.stream))
	check(m.stream.Sync(ctx))
	return func() error { return m.graph.Launch(m.stream) }
}
