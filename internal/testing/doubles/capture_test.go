//go:build linux && !gex_portable

package doubles_test

import (
	"math"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu/gputest"
)

const (
	captureUnsupported = 900 + iota
	captureInvalidated
	captureMerge
	captureUnmatched
	captureUnjoined
	captureIsolation
	captureImplicit
	capturedEvent
	captureWrongThread
)

func (r *rig) begin(stream uintptr, mode gputest.CaptureMode) {
	r.call("cuStreamBeginCapture_v2", stream, uintptr(mode))
}

// end returns the executable graph, if the capture is to succeed.
func (r *rig) end(stream uintptr, want int32) uintptr {
	r.Helper()
	var graph uintptr
	if r.want(want, "cuStreamEndCapture", stream, uintptr(unsafe.Pointer(&graph))); graph == 0 {
		return 0
	}
	defer r.call("cuGraphDestroy", graph)
	return r.create("cuGraphInstantiateWithFlags", graph, 0)
}

func (r *rig) wantCaptureStatus(stream uintptr, want int32) {
	r.Helper()
	var got int32
	if r.call("cuStreamIsCapturing", stream, uintptr(unsafe.Pointer(&got))); got != want {
		r.Errorf("the status of the capture is %d, want %d", got, want)
	}
}

// follow makes one stream wait for another.
func (r *rig) follow(later, earlier uintptr) {
	event := r.event()
	r.call("cuEventRecord", event, earlier)
	r.call("cuStreamWaitEvent", later, event, 0)
}

func TestAGraphRunsOnlyWhenLaunched(t *testing.T) {
	eachGPU(t, func(r *rig) {
		stream, fork := r.stream(), r.stream()
		in, a, b, out, unordered := r.word(), r.word(), r.word(), r.word(), r.word()
		in.value().Store(7)
		r.begin(stream, gputest.Global)
		r.copy(stream, a, in)
		r.follow(fork, stream)
		r.wantCaptureStatus(fork, 1)
		r.copy(fork, b, a)
		r.copy(stream, unordered, b)
		r.follow(stream, fork)
		r.copy(stream, out, b)
		graph := r.end(stream, 0)
		r.wantCaptureStatus(fork, 0)
		if r.call("cuCtxSynchronize"); a.value().Load() != 0 {
			r.Error("captured work has run")
		}
		for value := uint64(1); value <= 3; value++ {
			in.value().Store(value)
			r.call("cuGraphLaunch", graph, fork)
			r.call("cuStreamSynchronize", fork)
			if got, early := out.value().Load(), unordered.value().Load(); got != value || early != value-1 {
				r.Errorf("replay %d gives %d, and %d where an edge is missing", value, got, early)
			}
		}
		// A launch follows the one before it, on whatever stream.
		release := r.hold(fork)
		r.call("cuGraphLaunch", graph, fork)
		r.call("cuGraphLaunch", graph, stream)
		r.call("cuGraphExecDestroy", graph)
		sync := r.startBlocked("cuStreamSynchronize", func() { r.call("cuStreamSynchronize", stream) })
		release()
		<-sync
	})
}

func TestOnlyCUDACapturesWaitsAndWrites(t *testing.T) {
	eachGPU(t, func(r *rig) {
		stream, out := r.stream(), r.word()
		if r.class == "hip" {
			for _, name := range []string{"cuStreamWaitValue64", "cuStreamWriteValue64"} {
				r.begin(stream, gputest.Relaxed)
				r.refused(captureUnsupported, name, stream, uintptr(out), 1, 0, math.MaxUint)
				r.end(stream, captureInvalidated)
			}
			return
		}
		r.begin(stream, gputest.Relaxed)
		release := r.hold(stream)
		r.write(stream, out, 5)
		r.call("cuGraphLaunch", r.end(stream, 0), stream)
		sync := r.startBlocked("cuStreamSynchronize", func() { r.call("cuStreamSynchronize", stream) })
		release()
		<-sync
		out.await(5)
	})
}

func TestCallsThatSpoilAnyCapture(t *testing.T) {
	eachGPU(t, func(r *rig) {
		stream, other, w := r.create("cuStreamCreateWithPriority", 0, 0), r.stream(), r.create("cuMemAlloc_v2", 8)
		inside, outside := r.event(), r.event()
		r.call("cuEventRecord", outside, other)
		graph := uintptr(unsafe.Pointer(r.word().value()))
		for _, illegal := range []func(){
			func() { r.refused(captureUnsupported, "cuStreamSynchronize", stream) },
			func() { r.refused(captureUnsupported, "cuStreamQuery", stream) },
			func() { r.refused(captureUnsupported, "cuCtxSynchronize") },
			func() { r.refused(capturedEvent, "cuEventQuery", inside) },
			func() { r.refused(captureImplicit, "cuMemsetD8Async", w, 0, 8, 0) },
			func() { r.refused(captureIsolation, "cuStreamWaitEvent", stream, outside, 0) },
			func() {
				r.call("cuStreamWaitEvent", other, inside, 0)
				r.refused(captureUnmatched, "cuStreamEndCapture", other, graph)
			},
			func() {
				r.begin(other, gputest.Relaxed)
				r.refused(captureMerge, "cuStreamWaitEvent", other, inside, 0)
				r.end(other, captureInvalidated)
			},
		} {
			r.begin(stream, gputest.Relaxed)
			r.call("cuEventRecord", inside, stream)
			illegal()
			r.wantCaptureStatus(stream, 2)
			r.want(captureInvalidated, "cuMemsetD8Async", w, 0, 8, stream)
			r.end(stream, captureInvalidated)
		}

		r.begin(stream, gputest.Relaxed)
		r.follow(other, stream)
		r.call("cuMemsetD8Async", w, 0, 8, other)
		r.refused(captureUnjoined, "cuStreamEndCapture", stream, graph)

		r.begin(stream, gputest.ThreadLocal)
		<-r.start(func() { r.refused(captureWrongThread, "cuStreamEndCapture", stream, graph) })
		r.end(stream, captureInvalidated)
	})
}

func TestModesDecideWhoMayMakeUnsafeCalls(t *testing.T) {
	const global, local, relaxed = gputest.Global, gputest.ThreadLocal, gputest.Relaxed
	eachGPU(t, func(r *rig) {
		stream, other, event, result := r.stream(), r.stream(), r.event(), uintptr(r.word())
		for _, c := range []struct {
			capture, thread     gputest.CaptureMode
			sameThread, allowed bool
		}{
			{global, global, true, false}, {global, global, false, false},
			{global, local, true, false}, {global, local, false, true},
			{global, relaxed, true, true}, {global, relaxed, false, true},
			{local, global, true, false}, {local, global, false, true},
			{relaxed, global, true, true}, {relaxed, global, false, true},
		} {
			for name, args := range map[string][]uintptr{
				"cuMemAlloc_v2": {result, 8}, "cuMemFree_v2": {r.create("cuMemAlloc_v2", 8)},
				"cuEventQuery": {event}, "cuStreamSynchronize": {other},
			} {
				try := func() {
					mode := int32(c.thread)
					r.call("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode)))
					if c.allowed {
						r.call(name, args...)
					} else {
						r.refused(captureUnsupported, name, args...)
					}
					r.call("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode)))
				}
				if r.begin(stream, c.capture); c.sameThread {
					try()
				} else {
					<-r.start(try)
				}
				if r.end(stream, map[bool]int32{false: captureInvalidated}[c.allowed]); r.Failed() {
					r.Fatalf("the case is %+v", c)
				}
			}
		}
	})
}
