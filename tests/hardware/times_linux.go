package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// measure reports a median as a figure.
func measure(f figure, call func() error, finish ...func() error) (nsPerOp float64) {
	f.NsPerOp = median(call, finish...)
	message{Figure: &f}.send()
	return f.NsPerOp
}

// median returns that of three loops of at least 10 ms. After its calls, each loop waits once with finish.
func median(call func() error, finish ...func() error) (nsPerOp float64) {
	var times []float64
	for n, warm := 1, false; len(times) < 3; warm = true {
		began := time.Now()
		for range n {
			check(call())
		}
		for _, wait := range finish {
			check(wait())
		}
		if took := time.Since(began); took < 10*time.Millisecond {
			n *= 2
		} else if warm {
			times = append(times, float64(took.Nanoseconds())/float64(n))
		}
	}
	slices.Sort(times)
	return times[1]
}

// timeCopies times mk.Copy, between pinned memory and the device and within the device, beside the driver's own calls.
func timeCopies(_ context.Context, w *worker) {
	const most = 16 << 20
	pinned := must(mk.AllocPinned[byte](w.kind, 2*most))
	device := must(mk.Alloc[byte](w.kind, 2*most))
	s := must(w.kind.NewStream())
	data := numbers(func(f float32) byte { return byte(int(f)) }, most, 0, 0)
	copy(pinned.Local(), data)
	d, err := w.driver()
	if errors.As(err, new(skip)) {
		message{Note: "there are no times for the bare driver: " + err.Error()}.send()
	} else {
		check(err)
	}
	for _, n := range []int{8, 64 << 10, most} {
		// The data goes all the way round.
		stops := []mk.Buf[byte]{pinned.Slice(0, n), device.Slice(0, n), device.Slice(most, most+n), pinned.Slice(most, most+n)}
		for i, what := range []string{"host to device", "device to device", "device to host"} {
			dst, src := stops[i+1], stops[i]
			measure(figure{What: what, By: "gogex", Bytes: n}, func() error { return mk.Copy(dst, src) })
			check(holds(dst, data[:n]))
			if d != nil {
				bare := d.copyAndWait(dst, src, must(d.stream(s)))
				d.within(func() { measure(figure{What: what, By: "driver", Bytes: n}, bare) })
			}
		}
	}
	check(errors.Join(s.Close(), device.Free(), pinned.Free(), w.kind.Close()))
}

// timeKernel times a float32 sum of two buffers beside a copy that reads and writes as many bytes. They are more than
// a GPU's cache holds.
func timeKernel(ctx context.Context, w *worker) {
	if w.class().Reduce == nil {
		check(skip("the class has no kernels"))
	}
	const n = 8 << 20
	block := numbers(to[float32], 1024, 0, 0)
	b := upload(w.kind, slices.Repeat(block, 3*n/len(block)))
	s := must(w.kind.NewStream())
	for i := range block {
		block[i] *= 2
	}
	const what, bytes = "read and written", 3 * n * 4
	sync := func() error { return s.Sync(ctx) }
	add := func() error { return mk.ReduceAsync(s, b.Slice(0, n), gex.Sum, b.Slice(n, 2*n), b.Slice(2*n, 3*n)) }
	move := func() error { return mk.CopyAsync(s, b.Slice(0, 3*n/2), b.Slice(3*n/2, 3*n)) }
	kernel := measure(figure{What: what, By: "kernel", Bytes: bytes}, add, sync)
	check(holds(b, slices.Repeat(block, n/len(block))))
	copied := measure(figure{What: what, By: "copy", Bytes: bytes}, move, sync)
	message{Note: fmt.Sprintf("the kernel reaches %.2f of the copy's bytes a second", copied/kernel)}.send()
	check(errors.Join(s.Close(), b.Free(), w.kind.Close()))
}

// timePieces times a column and scattered pages from rank 0's device to rank 1's, each beside one copy.
func timePieces(ctx context.Context, w *worker) {
	const rows, columns, pages, pageLen = 2048, 64, 2048, 32 << 10 / 4
	array := must(gex.Alloc[float32](ctx, w.World(), w.kind, pages*pageLen))
	if w.Rank() == 0 {
		b, dst, src := w.NewBatch(), array.At(1, 0), array.At(0, 0)
		beside := func(what, by string, n int, add func()) {
			ns := measure(figure{What: what, By: by, Bytes: 4 * n}, func() error { add(); return b.Wait(ctx) })
			whole := measure(figure{What: what, By: "copy", Bytes: 4 * n}, func() error { return gex.Copy(w.Client, dst, src, n) })
			message{Note: fmt.Sprintf("the time of the %s is %.2f of the copy's", by, ns/whole)}.send()
		}
		beside("matrix", "column", rows*columns, func() {
			gex.CopyStridedNBI(b, dst, src, gex.Dim{Count: rows, DstStride: columns, SrcStride: columns})
		})
		random := rand.New(rand.NewPCG(0, 0))
		dsts, srcs := pointers(dst, scattered(random, pages*pageLen, pageLen)), pointers(src, scattered(random, pages*pageLen, pageLen))
		beside("cache", "pages", pages*pageLen, func() { gex.CopyIndexedNBI(b, dsts, srcs, pageLen) })
	}
	check(errors.Join(w.World().Barrier(ctx), array.Close(ctx), w.kind.Close()))
}

// timeSignal times a signal and its answer: between two streams on device words, and between the hosts on their own.
func timeSignal(ctx context.Context, w *worker) {
	c, s := w.Client, must(w.kind.NewStream())
	device, host := must(gex.Alloc[uint64](ctx, w.World(), w.kind, 1)), must(gex.Alloc[uint64](ctx, w.World(), mk.Host, 1))
	w.pingPong(ctx, "stream", s,
		func(n uint64) {
			check(gex.SignalAsync(c, s, gex.Signal{At: device.At(w.peer(1), 0), Op: gex.Set, Value: n}))
		},
		func(n uint64) { check(gex.WaitUntilAsync(c, s, device.At(w.Rank(), 0), gex.EQ, n)) })
	w.pingPong(ctx, "host", s,
		func(n uint64) { check(gex.Store(c, host.At(w.peer(1), 0), n)) },
		func(n uint64) { must(gex.WaitUntil(ctx, c, host.At(w.Rank(), 0), gex.EQ, n)) })
	check(errors.Join(s.Close(), device.Close(ctx), host.Close(ctx), w.kind.Close()))
}

// pingPong has rank 0 only count the calls of a loop, and then tell rank 1 how many trips both are to have made.
func (w *worker) pingPong(ctx context.Context, by string, s *mk.Stream, signal, wait func(n uint64)) {
	due, made := []uint64{0}, uint64(0)
	catchUp := func() (moved bool) {
		check(coll.Broadcast(ctx, w.World(), due, 0))
		for moved = made < due[0]; made < due[0]; {
			if made++; w.Rank() == 0 {
				signal(made)
				wait(made)
			} else {
				wait(made)
				signal(made)
			}
		}
		check(s.Sync(ctx))
		return moved
	}
	if w.Rank() == 0 {
		measure(figure{What: "round trip", By: by, Bytes: 8}, func() error { due[0]++; return nil }, func() error { catchUp(); return nil })
	}
	for catchUp() { // on rank 0, this says that there are no more
	}
}
