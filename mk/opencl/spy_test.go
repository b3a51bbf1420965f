//go:build linux && !gex_portable

package opencl

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A spy stands between this package and the real library. It counts calls and live objects, and may alter calls.
type spy struct {
	mu    sync.Mutex
	calls map[string]int
	live  map[string]int
	alter func(name string, nth int, args []uintptr, call func() uintptr) uintptr // may be nil
}

// makers gives what each function makes, and the index of its status parameter.
var makers = map[string]struct {
	object string
	status int
}{
	"clCreateContext": {"Context", 5}, "clCreateCommandQueue": {"CommandQueue", 3}, "clCreateBuffer": {"MemObject", 4},
	"clCreateUserEvent": {"Event", 1}, "clCreateProgramWithSource": {"Program", 4}, "clCreateKernel": {"Kernel", 2},
	"clEnqueueMapBuffer": {"mapping", 9},
}

// eventParameters gives the index of the parameter through which a function may make an event.
var eventParameters = map[string]int{
	"clEnqueueReadBuffer": 8, "clEnqueueWriteBuffer": 8, "clEnqueueCopyBuffer": 8, "clEnqueueFillBuffer": 8,
	"clEnqueueNDRangeKernel": 8, "clEnqueueMapBuffer": 8, "clEnqueueUnmapMemObject": 5,
	"clEnqueueMarkerWithWaitList": 3, "clEnqueueBarrierWithWaitList": 3,
}

var functions, _ = vendorlib.Functions(&cl, "cl")

var currentSpy atomic.Pointer[spy]

// spyFunctions are made once, as callbacks are never freed.
var spyFunctions = sync.OnceValue(func() map[string]dl.Func {
	made := map[string]dl.Func{}
	for name, f := range functions {
		original := *f
		made[name] = dl.FuncAt(name, purego.NewCallback(func(a, b, c, d, e, f, g, h, i, j uintptr) uintptr {
			return currentSpy.Load().intercept(original, []uintptr{a, b, c, d, e, f, g, h, i, j})
		}))
	}
	return made
})

// newSpy watches until the test ends, and then requires that every object has been released. No other test may run.
func newSpy(t *testing.T) *spy {
	needDevice(t)
	s := &spy{calls: map[string]int{}, live: map[string]int{}}
	currentSpy.Store(s)
	for name, replacement := range spyFunctions() {
		original := *functions[name]
		*functions[name] = replacement
		t.Cleanup(func() { *functions[name] = original })
	}
	t.Cleanup(func() {
		for object, n := range s.live {
			if n != 0 {
				t.Errorf("live objects of type %s: %d", object, n)
			}
		}
	})
	return s
}

func (s *spy) count(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[name]
}

func (s *spy) intercept(f dl.Func, args []uintptr) uintptr {
	s.mu.Lock()
	s.calls[f.Name]++
	nth := s.calls[f.Name]
	s.mu.Unlock()
	call := func() uintptr {
		result := f.Call(args...)
		s.account(f.Name, args, result)
		return result
	}
	if s.alter != nil {
		return s.alter(f.Name, nth, args, call)
	}
	return call()
}

func (s *spy) account(name string, args []uintptr, result uintptr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maker, makes := makers[name]
	if makes && result == 0 || !makes && int32(result) != 0 {
		return
	}
	if i, ok := eventParameters[name]; ok && args[i] != 0 {
		s.live["Event"]++
	}
	switch {
	case makes:
		s.live[maker.object]++
	case name == "clEnqueueUnmapMemObject":
		s.live["mapping"]--
	case strings.HasPrefix(name, "clRetain"):
		s.live[strings.TrimPrefix(name, "clRetain")]++
	case strings.HasPrefix(name, "clRelease"):
		s.live[strings.TrimPrefix(name, "clRelease")]--
	}
}

// refuse returns a status as the function would.
func refuse(name string, args []uintptr, status int32) uintptr {
	if maker, ok := makers[name]; ok {
		*(*int32)(raw.Pointer(args[maker.status])) = status
		return 0
	}
	return uintptr(status)
}
