//go:build linux && !gex_portable

package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/mktest"
)

func TestConformance(t *testing.T) {
	s := newSpy(t)
	t.Run("mktest", func(t *testing.T) { mktest.Run(t, spec) })
	for _, name := range []string{
		"clEnqueueMapBuffer", "clEnqueueCopyBuffer", "clEnqueueNDRangeKernel", "clSetUserEventStatus",
	} {
		if s.count(name) == 0 {
			t.Errorf("%s was never called", name)
		}
	}
}

// As in NVIDIA's driver, a buffer of any size can be made, and its first use fails whatever else is in that queue.
func TestAFailedAllocationFailsNothingElse(t *testing.T) {
	const absurd = 1 << 50
	s, k := newSpy(t), open(t, spec)
	a, b := upload(k, 1, 2), upload(k, 0, 0)
	var poisoned atomic.Uintptr
	var others sync.WaitGroup
	s.alter = func(name string, _ int, args []uintptr, call func() uintptr) uintptr {
		switch {
		case name == "clCreateBuffer" && args[2] == absurd:
			args[2] = 16
		case name == "clEnqueueFillBuffer" && args[5] == absurd:
			poisoned.Store(args[0])
			defer poisoned.Store(0)
			others.Go(func() {
				if _, err := mk.Alloc[byte](k, 1); err != nil {
					t.Errorf("another allocation gave %v", err)
				}
			})
			if err := mk.Copy(b, a); err != nil {
				t.Errorf("a copy gave %v", err)
			}
			time.Sleep(20 * time.Millisecond)
			fallthrough
		case strings.HasPrefix(name, "clEnqueue") && args[0] == poisoned.Load():
			return refuse(name, args, clMemObjectAllocationFailure)
		}
		return call()
	}
	if _, err := mk.Alloc[byte](k, absurd); !errors.Is(err, mk.ErrNoMemory) {
		t.Errorf("got %v, want a lack of memory", err)
	}
	others.Wait()
}

func TestOnlyAStreamCompiles(t *testing.T) {
	s := newSpy(t)
	first, second := open(t, spec), open(t, spec)
	check(t, must(memkind.NewSegment(first, 100)).Destroy())
	if n := s.count("clBuildProgram"); n != 0 {
		t.Fatalf("%d builds before any stream", n)
	}
	for _, k := range []*mk.Kind{first, first, second} {
		must(k.NewStream())
	}
	if n := s.count("clBuildProgram"); n != 1 {
		t.Errorf("%d builds for three streams of one device", n)
	}
}

func TestKindsOfOneDeviceReachEachOther(t *testing.T) {
	s := newSpy(t)
	first, second := open(t, spec), open(t, spec)
	wrapped := must(WrapContext(must(Context(first)), must(Device(first))))
	defer func() { check(t, wrapped.Close()) }()
	a, b, c := upload(first, 1, 2), upload(second, 0, 0), upload(wrapped, 0, 0)
	check(t, mk.Copy(b, a))
	check(t, first.Close()) // the context must outlive the kind that made it
	check(t, mk.Copy(c, b))
	if n := s.count("clEnqueueReadBuffer"); n != 0 {
		t.Errorf("%d copies passed through the host", n)
	}
	if got := download(c); !slices.Equal(got, []int{1, 2}) {
		t.Errorf("got %v", got)
	}
}

func TestTwoDevices(t *testing.T) {
	if !isChild() {
		needFile(t, onlyPoCL, "pocl-opencl-icd")
		inChild(t, onlyPoCL, "POCL_DEVICES=pthread pthread")
		return
	}
	first, second := open(t, "opencl:0"), open(t, "opencl:1")
	a, b, sum := upload[int32](first, 1, 2), upload[int32](second, 10, 20), upload[int32](second, 0, 0)
	s := must(second.NewStream())
	check(t, mk.ReduceAsync(s, sum, mk.Sum, a, b))
	check(t, mk.CopyAsync(s, a, sum))
	check(t, s.Sync(t.Context()))
	if got := download(a); !slices.Equal(got, []int32{11, 22}) {
		t.Errorf("got %v", got)
	}
	wantText(t, errorOf(WrapContext(must(Context(first)), must(Device(second)))), "does not include the device")
}

func TestNoDevice(t *testing.T) {
	if !isChild() {
		needFile(t, onlyPoCL, "pocl-opencl-icd")
		inChild(t, childEnv+"=platform", "OCL_ICD_VENDORS="+t.TempDir(), "OCL_ICD_FILENAMES=")
		inChild(t, childEnv+"=device", onlyPoCL, "POCL_DEVICES=none")
		return
	}
	for _, err := range []error{errorOf(mk.Count(className)), errorOf(mk.Open(spec)), errorOf(WrapContext(1, 1))} {
		if os.Getenv(childEnv) == "platform" {
			wantText(t, err, "no OpenCL platform is installed")
			wantDriverError(t, err, "clGetPlatformIDs", -1001, "CL_PLATFORM_NOT_FOUND_KHR")
		} else {
			wantText(t, err, "no OpenCL platform has a device")
			wantDriverError(t, err, "clGetDeviceIDs", -1, "CL_DEVICE_NOT_FOUND")
		}
	}
}

func TestTooMuchMemory(t *testing.T) {
	newSpy(t)
	k := open(t, spec)
	const bytes = 1 << 46
	for _, err := range []error{
		errorOf(mk.Alloc[byte](k, bytes)), errorOf(mk.AllocPinned[byte](k, bytes)),
		errorOf(memkind.NewSegment(k, bytes)),
	} {
		wantDriverError(t, err, "clCreateBuffer", -61, "CL_INVALID_BUFFER_SIZE")
		if !errors.Is(err, errs.ErrNoMemory) {
			t.Errorf("%v is not ErrNoMemory", err)
		}
	}
}

func TestOldDeviceIsRefused(t *testing.T) {
	newSpy(t).alter = func(name string, _ int, args []uintptr, call func() uintptr) uintptr {
		status := call()
		if name == "clGetDeviceInfo" && args[1] == clDeviceVersion && args[3] != 0 {
			copy(dl.Bytes(args[3], int(args[2])), "OpenCL 1.1 ")
		}
		return status
	}
	if _, err := mk.Open(spec); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

// useEverything reaches every call that can fail, and returns the first failure.
func useEverything(t *testing.T) (err error) {
	k, err := mk.Open(spec)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, k.Close()) }()
	a, aErr := mk.Alloc[int32](k, 5)
	b, bErr := mk.Alloc[int32](k, 5)
	pinned, pinnedErr := mk.AllocPinned[int32](k, 5)
	s, err := k.NewStream()
	if err := cmp.Or(aErr, bErr, pinnedErr, err); err != nil {
		return err
	}
	host := mk.Of(make([]int32, 5))
	return cmp.Or(mk.Copy(a, pinned), mk.Copy(b, a), mk.Copy(host, b),
		mk.CopyAsync(s, a, pinned), mk.CopyAsync(s, b, a), mk.CopyAsync(s, pinned, b),
		mk.ReduceAsync(s, a, mk.Sum, a, b), mk.CopyAsync(s, host, pinned), s.Sync(t.Context()), k.Sync())
}

func TestEachFailureIsReportedAndLeaksNothing(t *testing.T) {
	fail := func(call string, nth int) {
		t.Run(fmt.Sprint(call, "#", nth), func(t *testing.T) {
			newSpy(t).alter = func(name string, n int, args []uintptr, proceed func() uintptr) uintptr {
				if name != call || n != nth {
					return proceed()
				}
				if name == "clWaitForEvents" {
					proceed()
				}
				return refuse(name, args, -4)
			}
			wantDriverError(t, useEverything(t), call, -4, "CL_MEM_OBJECT_ALLOCATION_FAILURE")
		})
	}
	fail("clCreateContext", 1)
	must(open(t, spec).NewStream()) // so that the rest share one build
	for call, times := range map[string]int{
		"clCreateCommandQueue": 4, "clCreateBuffer": 3, "clEnqueueFillBuffer": 2, "clEnqueueMapBuffer": 1,
		"clEnqueueWriteBuffer": 2, "clEnqueueReadBuffer": 2, "clEnqueueCopyBuffer": 2, "clWaitForEvents": 8,
		"clCreateKernel": 1, "clGetKernelWorkGroupInfo": 1, "clSetKernelArg": 2, "clEnqueueNDRangeKernel": 1,
		"clEnqueueMarkerWithWaitList": 1, "clCreateUserEvent": 1, "clEnqueueBarrierWithWaitList": 1, "clFinish": 1,
	} {
		for nth := 1; nth <= times; nth++ {
			fail(call, nth)
		}
	}
}

func TestFailedCommandGivesItsOwnStatus(t *testing.T) {
	k := open(t, spec)
	e := must(cl.createUserEvent.create(must(Context(k))))
	defer func() { check(t, event(e).release()) }()
	if done, err := event(e).query(); done || err != nil {
		t.Errorf("a pending event gives %v, %v", done, err)
	}
	status := int32(-5)
	check(t, cl.setUserEventStatus.call(e, uintptr(status)))
	wantDriverError(t, event(e).wait(), "an enqueued OpenCL command", -5, "CL_OUT_OF_RESOURCES")
	if err := event(e).wait(); errors.Is(err, errs.ErrNoMemory) {
		t.Errorf("a command's failure is ErrNoMemory: %v", err)
	}
}
