//go:build linux && !gex_portable

package opencl

import (
	"errors"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/mk"
)

// BenchmarkCopy alternates mk.Copy of 1 MiB with the bare blocking call, on the same memory. It compares medians, so
// that a pause of the machine counts against neither.
func BenchmarkCopy(b *testing.B) {
	const bytes = 1 << 20
	k := open(b, spec)
	host, onDevice := make([]byte, bytes), must(mk.Alloc[byte](k, bytes))
	buffer, _, err := Buffer(onDevice)
	check(b, err)
	q := must(cl.createCommandQueue.create(must(Context(k)), must(Device(k)), 0))
	defer func() { check(b, cl.releaseCommandQueue.call(q)) }()

	for _, direction := range []struct {
		name     string
		dst, src mk.Buf[byte]
		bare     *function
	}{{"ToDevice", onDevice, mk.Of(host), &cl.enqueueWriteBuffer}, {"ToHost", mk.Of(host), onDevice, &cl.enqueueReadBuffer}} {
		b.Run(direction.name, func(b *testing.B) {
			ways := [2]func() error{
				func() error { return mk.Copy(direction.dst, direction.src) },
				func() error {
					return direction.bare.call(q, buffer, clTrue, 0, bytes, uintptr(unsafe.Pointer(&host[0])), 0, 0, 0)
				},
			}
			var times [2][]time.Duration
			for b.Loop() {
				for i, way := range ways {
					start := time.Now()
					err := way()
					times[i] = append(times[i], time.Since(start))
					check(b, err)
				}
			}
			median := func(i int) float64 { return float64(slices.Sorted(slices.Values(times[i]))[len(times[i])/2]) }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(0), "mk-ns")
			b.ReportMetric(median(1), "bare-ns")
			b.ReportMetric(median(0)/median(1), "ratio")
		})
	}
}

func TestFreeAsyncDoesNotWaitForAHeldStream(t *testing.T) {
	spy := newSpy(t)
	k := open(t, spec)
	s, b, pinned, got := must(k.NewStream()), upload(k, 7), must(mk.AllocPinned[int](k, 1)), []int{0}
	d := must(mk.DeviceOf(k, className))
	held := must(hold(d, must(mk.StreamOf(s, className))))
	check(t, errors.Join(mk.CopyAsync(s, pinned, b), mk.CopyAsync(s, mk.Of(got), b), mk.FreeAsync(s, b), mk.FreeAsync(s, pinned)))
	check(t, errors.Join(release(d, held), s.Sync(t.Context()), eventDestroy(d, held)))
	if freed := spy.count("clReleaseMemObject"); got[0] != 7 || freed != 2 {
		t.Errorf("the copy gave %d, and %d buffers were freed", got[0], freed)
	}
}
