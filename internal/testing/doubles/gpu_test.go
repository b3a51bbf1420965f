//go:build linux && !gex_portable

package doubles_test

import (
	"math"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/doubles"
)

// A rig is the double of CUDA or HIP, in a process of its own. Its calls go by CUDA's names.
type rig struct {
	*testing.T
	class   string
	library *dl.Library
	context uintptr
	queues  int
}

// hipNames has those that are not CUDA's with another prefix and no version.
var hipNames = map[string]string{
	"cuMemAlloc_v2": "hipMalloc", "cuMemFree_v2": "hipFree", "cuMemHostAlloc": "hipHostMalloc",
	"cuMemFreeHost": "hipHostFree", "cuCtxSetCurrent": "hipSetDevice", "cuCtxSynchronize": "hipDeviceSynchronize",
	"cuEventCreate": "hipEventCreateWithFlags", "cuLaunchKernel": "hipModuleLaunchKernel",
}

const notReady, illegalAddress = 600, 700

func eachGPU(t *testing.T, f func(*rig), environ ...string) {
	t.Setenv("GOGEX_TEST_HARDWARE", "")
	for class, queues := range map[string]int{"cuda": 8, "hip": 4} {
		t.Run(class, func(t *testing.T) {
			if doubles.Use(t, class); !gputest.InChild(t, environ...) {
				return
			}
			library, err := doubles.Loaded(class)
			if library == nil {
				t.Fatalf("the double is not loaded: %v", err)
			}
			defer time.AfterFunc(time.Minute, func() { panic("the test hangs") }).Stop()
			r := &rig{T: t, class: class, library: library, queues: queues}
			r.call("cuInit", 0)
			r.context = r.contextOf(0)
			r.enter()
			f(r)
			if err := doubles.Audit(class); err != nil && strings.Contains(err.Error(), "broken rules") {
				t.Error(err)
			}
		})
	}
}

func (r *rig) name(cuda string) string {
	if r.class == "cuda" || !strings.HasPrefix(cuda, "cu") {
		return cuda
	}
	if name, ok := hipNames[cuda]; ok {
		return name
	}
	return "hip" + strings.TrimSuffix(strings.TrimPrefix(cuda, "cu"), "_v2")
}

//go:uintptrescapes
func (r *rig) status(name string, args ...uintptr) int32 {
	return int32(r.library.Find(r.name(name)).Call(args...))
}

//go:uintptrescapes
func (r *rig) want(want int32, name string, args ...uintptr) {
	r.Helper()
	if got := r.status(name, args...); got != want {
		r.Errorf("%s gives %d, want %d", r.name(name), got, want)
	}
}

//go:uintptrescapes
func (r *rig) call(name string, args ...uintptr) {
	r.Helper()
	r.want(0, name, args...)
}

// refused makes a call that breaks a rule.
//
//go:uintptrescapes
func (r *rig) refused(want int32, name string, args ...uintptr) {
	r.Helper()
	r.want(want, name, args...)
	if err := doubles.Audit(r.class); err == nil || !strings.Contains(err.Error(), r.name(name)+": ") {
		r.Errorf("the audit does not name %s: %v", r.name(name), err)
	}
}

// create calls a function whose first parameter is its result.
//
//go:uintptrescapes
func (r *rig) create(name string, args ...uintptr) uintptr {
	r.Helper()
	made := new(uintptr)
	var pinner runtime.Pinner
	pinner.Pin(made)
	defer pinner.Unpin()
	r.call(name, append([]uintptr{uintptr(unsafe.Pointer(made))}, args...)...)
	return *made
}

func (r *rig) contextOf(device uintptr) uintptr {
	if r.class == "hip" {
		return device
	}
	return r.create("cuDevicePrimaryCtxRetain", r.create("cuDeviceGet", device))
}

// enter keeps the thread for good, so that no other goroutine gets its context or mode.
func (r *rig) enter() {
	runtime.LockOSThread()
	r.call("cuCtxSetCurrent", r.context)
}

func (r *rig) stream() uintptr {
	return r.create("cuStreamCreateWithPriority", gpu.StreamNonBlocking, 0)
}

func (r *rig) event() uintptr { return r.create("cuEventCreate", 0) }

// A word is in pinned memory.
type word uintptr

func (r *rig) word() word {
	w := word(r.create("cuMemHostAlloc", 8, gpu.HostPortable|gpu.HostMapped))
	w.value().Store(0)
	return w
}

func (w word) value() *atomic.Uint64 { return (*atomic.Uint64)(raw.Pointer(uintptr(w))) }

// hold stops a stream until release is called.
func (r *rig) hold(stream uintptr) (release func()) {
	w := r.word()
	r.call("cuStreamWaitValue64_v2", stream, uintptr(w), 1, 0, math.MaxUint)
	return func() { w.value().Store(1) }
}

func (r *rig) write(stream uintptr, w word, value uintptr) {
	r.call("cuStreamWriteValue64_v2", stream, uintptr(w), value, 0)
}

func (r *rig) copy(stream uintptr, dst, src word) {
	const hipMemcpyDefault = 4
	if r.class == "hip" {
		r.call("cuMemcpyAsync", uintptr(dst), uintptr(src), 8, hipMemcpyDefault, stream)
	} else {
		r.call("cuMemcpyAsync", uintptr(dst), uintptr(src), 8, stream)
	}
}

// start runs f on another thread.
func (r *rig) start(f func()) (done chan struct{}) {
	done = make(chan struct{})
	go func() {
		defer close(done)
		r.enter()
		f()
	}()
	return done
}

// moment is long enough for what is not blocked to end, on an idle machine. On a busy one a test may pass wrongly.
const moment = 30 * time.Millisecond

func (r *rig) wantBlocked(what string, done chan struct{}) {
	r.Helper()
	select {
	case <-done:
		r.Errorf("%s does not block", what)
	case <-time.After(moment):
	}
}

// startBlocked returns once f is inside the named call, and checks that it stays there.
func (r *rig) startBlocked(name string, f func()) (done chan struct{}) {
	r.Helper()
	doubles.Calls(r.class)
	done = r.start(f)
	for doubles.Calls(r.class)[r.name(name)] == 0 {
		time.Sleep(time.Millisecond)
	}
	r.wantBlocked(r.name(name), done)
	return done
}

func (w word) await(value uint64) {
	for w.value().Load() < value {
		time.Sleep(time.Millisecond)
	}
}

func (r *rig) loadModule() uintptr {
	image := ".target sm_70\n.entry nothing()\n{\nret;\n}\n.entry other()\n{\nret;\n}\n"
	if r.class == "hip" {
		image = "compiled for device 0 void nothing() {}"
	}
	return r.create("cuModuleLoadData", uintptr(unsafe.Pointer(dl.CString(image))))
}

func (r *rig) function(module uintptr) uintptr {
	return r.create("cuModuleGetFunction", module, uintptr(unsafe.Pointer(dl.CString("nothing"))))
}

func (r *rig) launch(function, stream uintptr) {
	r.call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, stream, uintptr(unsafe.Pointer(new(uintptr))), 0)
}

// wantLock checks that a call waits for a stream, that other calls wait for it, and that the device goes on meanwhile.
func (r *rig) wantLock(name string, f func()) {
	r.Helper()
	held, other, event, w := r.stream(), r.stream(), r.event(), r.word()
	release, releaseOther := r.hold(held), r.hold(other)
	r.write(other, w, 1)
	blocked := []chan struct{}{
		r.startBlocked(name, f),
		r.startBlocked("cuEventQuery", func() { r.call("cuEventQuery", event) }),
		r.startBlocked("cuStreamWriteValue64_v2", func() { r.write(other, w, 2) }),
	}
	<-r.start(func() {
		r.call("cuCtxSetCurrent", r.contextOf(1))
		r.call("cuMemFree_v2", r.create("cuMemAlloc_v2", 8))
	})
	releaseOther()
	w.await(1)
	release()
	for _, done := range blocked {
		<-done
	}
}

func TestCallsThatTakeTheContextsLock(t *testing.T) {
	eachGPU(t, func(r *rig) {
		memory, pinned := r.create("cuMemAlloc_v2", 8), r.word()
		r.wantLock("cuMemFree_v2", func() { r.call("cuMemFree_v2", memory) })
		r.wantLock("cuMemFreeHost", func() { r.call("cuMemFreeHost", uintptr(pinned)) })
		var module uintptr
		r.wantLock("cuModuleLoadData", func() { module = r.loadModule() })
		if r.class == "cuda" {
			r.wantLock("cuModuleGetFunction", func() { r.function(module) })
			lazy, stream := r.create("cuModuleEnumerateFunctions", 1, r.loadModule()), r.stream()
			r.wantLock("cuLaunchKernel", func() { r.launch(lazy, stream) })
		}
		r.wantLock("cuModuleUnload", func() { r.call("cuModuleUnload", module) })
	})
}

func TestCallsThatDoNotWaitForTheDevice(t *testing.T) {
	eachGPU(t, func(r *rig) {
		module := r.loadModule()
		function := r.function(module)
		defer r.hold(r.stream())()
		r.create("cuMemAlloc_v2", 8)
		r.word()
		r.function(module)
		stream := r.stream()
		r.launch(function, stream)
		r.call("cuStreamSynchronize", stream)
	})
}

// wantQueues checks that a wait stops exactly the streams that are a multiple of n later.
func (r *rig) wantQueues(n int) {
	release := r.hold(r.stream())
	for i := 1; i <= 2*n; i++ {
		stream, event := r.stream(), r.event()
		r.call("cuEventRecord", event, stream)
		r.status("cuEventQuery", event) // the first never says yes
		r.want(map[bool]int32{true: notReady}[i%n == 0], "cuEventQuery", event)
	}
	const greatest = math.MaxUint // -1
	stopped := 0
	for range n {
		stream := r.create("cuStreamCreateWithPriority", gpu.StreamNonBlocking, greatest)
		r.write(stream, r.word(), 1)
		if r.status("cuStreamQuery", stream); r.status("cuStreamQuery", stream) == notReady {
			stopped++
		}
	}
	if want := map[string]int{"cuda": 1, "hip": 0}[r.class]; stopped != want {
		r.Errorf("%d streams of the greatest priority are stopped, want %d", stopped, want)
	}
	release()
	r.call("cuCtxSynchronize")
}

func TestStreamsShareHardwareQueues(t *testing.T) {
	eachGPU(t, func(r *rig) { r.wantQueues(r.queues) })
}

func TestTheNumberOfQueuesIsASetting(t *testing.T) {
	eachGPU(t, func(r *rig) { r.wantQueues(map[string]int{"cuda": 3, "hip": 5}[r.class]) },
		"CUDA_DEVICE_MAX_CONNECTIONS=3", "GPU_MAX_HW_QUEUES=5")
}

func TestAFullQueueBlocksTheContext(t *testing.T) {
	eachGPU(t, func(r *rig) {
		const depth = 512
		stream, other, w := r.stream(), r.stream(), r.word()
		release := r.hold(stream)
		for range depth - 1 {
			r.write(stream, w, 1)
		}
		last := r.startBlocked("cuStreamWriteValue64_v2", func() { r.write(stream, w, 2) })
		query := r.startBlocked("cuStreamQuery", func() { r.call("cuStreamQuery", other) })
		release()
		<-last
		<-query
		w.await(2)
	})
}

func TestCallsAreCounted(t *testing.T) {
	eachGPU(t, func(r *rig) {
		stream, w := r.stream(), r.word()
		doubles.Calls(r.class)
		r.write(stream, w, 1)
		r.write(stream, w, 2)
		w.await(2)
		if calls := doubles.Calls(r.class); len(calls) != 1 || calls[r.name("cuStreamWriteValue64_v2")] != 2 {
			r.Errorf("the calls are %v", calls)
		}
		if calls := doubles.Calls(r.class); len(calls) != 0 {
			r.Errorf("the calls are still %v", calls)
		}
	})
}

func TestAFailedContextRunsNothing(t *testing.T) {
	eachGPU(t, func(r *rig) {
		stream, w, memory := r.stream(), r.word(), r.create("cuMemAlloc_v2", 8)
		release := r.hold(stream)
		r.write(stream, w, 1)
		sync := r.startBlocked("cuStreamSynchronize", func() { r.want(illegalAddress, "cuStreamSynchronize", stream) })
		if err := doubles.Fail(r.class, 0); err != nil {
			r.Fatal(err)
		}
		<-sync
		release()
		r.want(illegalAddress, "cuStreamQuery", stream)
		r.want(illegalAddress, "cuStreamWriteValue64_v2", stream, uintptr(w), 1, 0)
		r.want(illegalAddress, "cuMemFree_v2", memory)
		if err := doubles.Audit(r.class); strings.Contains(err.Error(), "device allocation") {
			r.Errorf("the memory is not given back: %v", err)
		}
		<-r.start(func() {
			r.call("cuCtxSetCurrent", r.contextOf(1))
			r.call("cuCtxSynchronize")
		})
		if err := doubles.Mend(r.class, 0); err != nil {
			r.Fatal(err)
		}
		if r.call("cuStreamSynchronize", stream); w.value().Load() != 0 {
			r.Error("the work has run")
		}
		if doubles.Fail(r.class, 9) == nil {
			r.Error("a device that does not exist fails")
		}
	})
}

func TestAStreamsQueryReportsAFault(t *testing.T) {
	eachGPU(t, func(r *rig) { r.want(illegalAddress, "cuStreamQuery", r.stream()) }, "GOGEX_DOUBLE_QUIRKS=faults")
}

func TestHIPMayWaitOnlyOnSignals(t *testing.T) {
	eachGPU(t, func(r *rig) {
		const invalidValue = 1
		r.want(map[string]int32{"hip": invalidValue}[r.class], "cuStreamWaitValue64_v2",
			r.stream(), uintptr(r.word()), 0, 0, math.MaxUint)
	}, "GOGEX_DOUBLE_QUIRKS=signals-only")
}
