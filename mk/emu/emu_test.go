package emu_test

import (
	"bytes"
	"errors"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// Package mktest's own tests run the conformance check on this class.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func succeeds(t testing.TB, failures ...error) {
	t.Helper()
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, code int, text string) {
	t.Helper()
	failure, ok := errors.AsType[*mk.DriverError](err)
	if !ok || failure.Code != code || !strings.Contains(failure.Text, text) {
		t.Errorf("got error %v, want code %d and %q", err, code, text)
	}
	if is := errors.Is(err, errs.ErrNoMemory); is != (code == emu.CodeOutOfMemory) {
		t.Errorf("%v is ErrNoMemory: %v", err, is)
	}
}

func open(t testing.TB, index int, options emu.Options) *mk.Kind {
	k := must(emu.Open(index, options))
	t.Cleanup(func() { succeeds(t, k.Close()) })
	return k
}

func upload[T any](k *mk.Kind, values ...T) mk.Buf[T] {
	b := must(mk.Alloc[T](k, len(values)))
	return must(b, mk.Copy(b, mk.Of(values)))
}

func download[T any](b mk.Buf[T]) []T {
	values := make([]T, b.Len())
	return must(values, mk.Copy(mk.Of(values), b))
}

// block stops a stream until resume.
func block(t *testing.T, s *mk.Stream) (resume func()) {
	gate := make(chan struct{})
	succeeds(t, emu.Launch(s, func(*emu.Kernel) error {
		select {
		case <-gate:
		case <-t.Context().Done():
		}
		return nil
	}))
	return func() { close(gate) }
}

func TestBadOptions(t *testing.T) {
	for _, options := range []emu.Options{{MemoryLimit: -1}, {PinnedLimit: -1}, {Delay: -1}} {
		fails(t, errOf(emu.Open(0, options)), emu.CodeMisuse, "negative")
	}
	fails(t, errOf(mk.WrapDevice("emu", 0, 5)), emu.CodeMisuse, "cannot wrap a int")
	k, closed := open(t, 0, emu.Options{}), open(t, 0, emu.Options{})
	succeeds(t, closed.Close())
	for i, err := range []error{
		errOf(emu.Open(4, emu.Options{})),
		errOf(emu.UsageOf(mk.Host)),
		errOf(emu.UsageOf(nil)),
		errOf(emu.Inject(mk.Host, emu.Fault{On: emu.Copies})),
		errOf(emu.Inject(k, emu.Fault{})),
		errOf(emu.Inject(k, emu.Fault{On: 1 << 30})),
		errOf(emu.Inject(k, emu.Fault{On: emu.Copies, Times: -1})),
		emu.Launch(must(k.NewStream()), nil),
		emu.Launch(nil, func(*emu.Kernel) error { return nil }),
	} {
		if err == nil {
			t.Errorf("call %d succeeded", i)
		}
	}
	if _, err := emu.UsageOf(closed); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("UsageOf a closed kind gave %v", err)
	}
}

func TestHostCannotTouchDeviceMemory(t *testing.T) {
	b := must(mk.Alloc[byte](open(t, 0, emu.Options{}), 10000))
	if b.Local() != nil || bytes.IndexByte(download(b), 0) >= 0 {
		t.Error("new memory is on the host, or has a zero")
	}
	addr := b.Slice(9999, 10000).Addr()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault, ok := recover().(interface{ Addr() uintptr }); !ok || fault.Addr() != addr {
			t.Errorf("a load from %#x gave the fault %v", addr, fault)
		}
	}()
	t.Errorf("loaded %d", **(**byte)(unsafe.Pointer(&addr)))
}

func TestLimitsAndUsage(t *testing.T) {
	k := open(t, 0, emu.Options{MemoryLimit: 1000, PinnedLimit: 100})
	s := must(k.NewStream())
	a, segment := must(mk.Alloc[byte](k, 500)), must(memkind.NewSegment(k, 300))
	ordered, pinned := must(mk.AllocAsync[byte](s, 200)), must(mk.AllocPinned[byte](k, 100))
	fails(t, errOf(mk.Alloc[byte](k, 1)), emu.CodeOutOfMemory, "1000 of 1000")
	fails(t, errOf(mk.AllocAsync[byte](s, 1)), emu.CodeOutOfMemory, "1000 of 1000")
	fails(t, errOf(memkind.NewSegment(k, 1)), emu.CodeOutOfMemory, "1000 of 1000")
	fails(t, errOf(mk.AllocPinned[byte](k, 1)), emu.CodeOutOfMemory, "100 of 100")
	segment.Export()
	succeeds(t, mk.CopyAsync(s, pinned, pinned), errOf(s.Record()))
	want := emu.Usage{DeviceBytes: 1000, PeakDeviceBytes: 1000, PinnedBytes: 100, PeakPinnedBytes: 100}
	if want.Streams, want.Holds = 1, 2; !machine.Portable { // one hold is a trial, and only Linux shares memory between processes
		want.Exports = 1
	}
	got := must(emu.UsageOf(k))
	if want.Events = max(got.Events, 1); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	succeeds(t, a.Free(), mk.FreeAsync(s, ordered), pinned.Free(), segment.Destroy(), s.Close())
	must(mk.Alloc[byte](k, 10))
	want = emu.Usage{DeviceBytes: 10, PeakDeviceBytes: 1000, PeakPinnedBytes: 100}
	if got := must(emu.UsageOf(k)); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}

	unlimited := open(t, 0, emu.Options{})
	fails(t, errOf(mk.Alloc[byte](unlimited, 1<<45)), emu.CodeOutOfMemory, "out of memory")
	if got := must(emu.UsageOf(unlimited)); got != (emu.Usage{}) {
		t.Errorf("a failed allocation left %+v", got)
	}
}

func TestStreamsStartLateButByThemselves(t *testing.T) {
	s := must(open(t, 0, emu.Options{}).NewStream())
	ran, start := make(chan time.Duration), time.Now()
	succeeds(t, emu.Launch(s, func(*emu.Kernel) error { ran <- time.Since(start); return nil }))
	if after := <-ran; after < time.Millisecond {
		t.Errorf("work that nothing waited for began after %v", after)
	}
}

func TestDelay(t *testing.T) {
	const delay = 20 * time.Millisecond
	k := open(t, 0, emu.Options{Delay: delay})
	s, start := must(k.NewStream()), time.Now()
	b := upload(k, 1)
	succeeds(t, mk.CopyAsync(s, b, mk.Of([]int{2})), mk.ReduceAsync(s, b, mk.Sum, b),
		emu.Launch(s, func(*emu.Kernel) error { return nil }), s.Sync(t.Context()))
	if took := time.Since(start); took < 4*delay {
		t.Errorf("four operations took %v", took)
	}
}

func TestOrderedMemoryDoesNotExistEarly(t *testing.T) {
	s := must(open(t, 0, emu.Options{}).NewStream())
	resume := block(t, s)
	b := must(mk.AllocAsync[int](s, 1))
	fails(t, mk.Copy(b, mk.Of([]int{1})), emu.CodeMisuse, "has not got there")
	resume()
	succeeds(t, s.Sync(t.Context()), mk.Copy(b, mk.Of([]int{1})))
}

// Work that the device cannot do goes through the host, by blocking copies that no fault on kernels strikes.
func TestFeaturesCanBeTurnedOff(t *testing.T) {
	for _, test := range []struct {
		own, peer emu.Options
		kernel    bool
		holds     int // with the trial of one
	}{
		{kernel: true},
		{own: emu.Options{NoKernels: true}, holds: 2},
		{own: emu.Options{NoPeerAccess: true}, holds: 2},
		{peer: emu.Options{NoPeerAccess: true}, holds: 2},
		{own: emu.Options{NoKernels: true, NoHolds: true}},
	} {
		k := open(t, 0, test.own)
		s, a, b := must(k.NewStream()), upload(k, 1), upload(open(t, 1, test.peer), 2)
		must(emu.Inject(k, emu.Fault{On: emu.Kernels}))
		succeeds(t, mk.ReduceAsync(s, a, mk.Sum, a, b))
		holds, err := must(emu.UsageOf(k)).Holds, s.Sync(t.Context())
		if kernel := err != nil; kernel != test.kernel || holds != test.holds || !kernel && download(a)[0] != 3 {
			t.Errorf("%+v: got %v, with %d holds and error %v", test, download(a), holds, err)
		}
	}
}

func TestFaults(t *testing.T) {
	k := open(t, 0, emu.Options{})
	b, host := upload(k, 1), mk.Of([]int{2})
	onStream := func(enqueue func(*mk.Stream) error) error {
		s := must(k.NewStream())
		succeeds(t, enqueue(s))
		return s.Close()
	}
	nothing := func(*emu.Kernel) error { return nil }
	for _, test := range []struct {
		on emu.Operations
		do func() error
	}{
		{emu.Allocs, func() error { return errOf(mk.Alloc[int](k, 1)) }},
		{emu.Allocs, func() error { return errOf(mk.AllocAsync[int](must(k.NewStream()), 1)) }},
		{emu.PinnedAllocs, func() error { return errOf(mk.AllocPinned[int](k, 1)) }},
		{emu.Frees, func() error { return upload(k, 1).Free() }},
		{emu.Copies, func() error { return mk.Copy(b, host) }},
		{emu.Copies, func() error { return onStream(func(s *mk.Stream) error { return mk.CopyAsync(s, b, host) }) }},
		{emu.Kernels, func() error { return onStream(func(s *mk.Stream) error { return mk.ReduceAsync(s, b, mk.Or, b) }) }},
		{emu.Kernels, func() error { return onStream(func(s *mk.Stream) error { return emu.Launch(s, nothing) }) }},
		{emu.NewStreams, func() error { return errOf(k.NewStream()) }},
		{emu.Enqueues, func() error { return emu.Launch(must(k.NewStream()), nothing) }},
		{emu.Records, func() error { return onStream(func(*mk.Stream) error { return nil }) }},
	} {
		remove := must(emu.Inject(k, emu.Fault{On: test.on}))
		fails(t, test.do(), emu.CodeInjected, "injected")
		fails(t, test.do(), emu.CodeInjected, "injected")
		remove()
		succeeds(t, test.do())
	}
}

func TestFaultsCountIndependently(t *testing.T) {
	k := open(t, 0, emu.Options{})
	b, older, newer := upload(k, 0), errors.New("older"), errors.New("newer")
	must(emu.Inject(k, emu.Fault{On: emu.Copies | emu.Allocs, After: 1, Times: 2, Err: older}))
	must(emu.Inject(k, emu.Fault{On: emu.Copies, After: 2, Times: 2, Err: newer}))
	for i, want := range []error{nil, older, older, newer, nil} {
		if err := mk.Copy(b, mk.Of([]int{i})); !errors.Is(err, want) {
			t.Errorf("copy %d gave %v, want %v", i, err, want)
		}
	}
}

func TestKernelsReachWhatAGPUWould(t *testing.T) {
	k := open(t, 0, emu.Options{})
	s, own, peer := must(k.NewStream()), upload[int16](k, 1, 2, 3), upload(open(t, 1, emu.Options{}), 0.5)
	pinned := must(mk.AllocPinned[float64](k, 1))
	succeeds(t, emu.Launch(s, func(k *emu.Kernel) error {
		tail := emu.View(k, own.Slice(1, 3))
		emu.View(k, pinned)[0] = float64(tail[1]) * emu.View(k, peer)[0]
		tail[0] = int16(len(tail) + len(emu.View(k, own.Slice(3, 3))) + 10)
		return nil
	}), s.Sync(t.Context()))
	if got := download(own); pinned.Local()[0] != 1.5 || !slices.Equal(got, []int16{1, 12, 3}) {
		t.Errorf("got %v and %v", pinned.Local(), got)
	}
}

func TestFailingKernels(t *testing.T) {
	k := open(t, 0, emu.Options{})
	hidden, freed := upload(open(t, 1, emu.Options{NoPeerAccess: true}), 1), upload(k, 1)
	succeeds(t, freed.Free())
	for _, test := range []struct {
		kernel func(*emu.Kernel)
		code   int
		text   string
	}{
		{func(k *emu.Kernel) { emu.View(k, mk.Of([]int{1})) }, emu.CodeMisuse, "it is on host"},
		{func(k *emu.Kernel) { emu.View(k, hidden) }, emu.CodeMisuse, "it is on emu:1"},
		{func(k *emu.Kernel) { emu.View(k, freed) }, emu.CodeMisuse, "freed"},
		{func(*emu.Kernel) { panic("oops") }, emu.CodePanic, "oops"},
		{func(*emu.Kernel) { runtime.Goexit() }, emu.CodePanic, "ended its goroutine"},
	} {
		s, later := must(k.NewStream()), false
		succeeds(t, emu.Launch(s, func(k *emu.Kernel) error { test.kernel(k); return nil }))
		succeeds(t, emu.Launch(s, func(*emu.Kernel) error { later = true; return errors.New("a later failure") }))
		if fails(t, s.Sync(t.Context()), test.code, test.text); !later {
			t.Error("the stream stopped at the failure")
		}
	}
}

func TestWrapping(t *testing.T) {
	owner, k := open(t, 2, emu.Options{}), open(t, 2, emu.Options{})
	b := upload[int32](owner, 1, 2, 3)
	wrapped := must(mk.WrapMemory[int32](k, b.Addr()+4, 2))
	s := must(k.NewStream())
	alias := must(mk.WrapStream(k, must(mk.StreamOf(s, "emu"))))
	resume := block(t, s)
	succeeds(t, mk.ReduceAsync(alias, wrapped, mk.Sum, wrapped, wrapped))
	if done, _ := must(alias.Record()).Test(); done {
		t.Error("a wrapped stream overtook its original")
	}
	resume()
	succeeds(t, alias.Close(), s.Sync(t.Context()))
	if got := download(b); !slices.Equal(got, []int32{1, 4, 6}) {
		t.Errorf("got %v", got)
	}
	for _, err := range []error{
		errOf(mk.WrapMemory[int32](k, b.Addr()+4, 3)),
		errOf(mk.WrapMemory[int32](k, uintptr(8), 1)),
		errOf(mk.WrapMemory[int32](k, must(mk.AllocPinned[int32](k, 1)).Addr(), 1)),
		errOf(mk.WrapMemory[int32](open(t, 3, emu.Options{}), b.Addr(), 1)),
	} {
		fails(t, err, emu.CodeMisuse, "not within one allocation")
	}
	fails(t, errOf(mk.WrapMemory[int32](k, "address", 1)), emu.CodeMisuse, "only a uintptr")
	fails(t, errOf(mk.WrapStream(owner, must(mk.StreamOf(s, "emu")))), emu.CodeMisuse, "not an open one")
	succeeds(t, b.Free())
	fails(t, mk.Copy(mk.Of(make([]int32, 2)), wrapped), emu.CodeMisuse, "has been freed")
}

func BenchmarkCopy(b *testing.B) {
	const size = 1 << 20
	src := bytes.Repeat([]byte{1}, size)
	for name, dst := range map[string]mk.Buf[byte]{
		"host": mk.Of(make([]byte, size)), "emu": must(mk.Alloc[byte](open(b, 0, emu.Options{}), size)),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			for b.Loop() {
				succeeds(b, mk.Copy(dst, mk.Of(src)))
			}
		})
	}
}
