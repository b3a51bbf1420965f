package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// measure reports the median of three loops of at least 10 ms. After its calls, each loop waits once with finish.
func measure(f figure, call func() error, finish ...func() error) (nsPerOp float64) {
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
	f.NsPerOp = times[1]
	message{Figure: &f}.send()
	return f.NsPerOp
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
