//go:build linux && !gex_portable

package gpu_test

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/mk"
)

func TestWrappedPointersAndStreams(t *testing.T) {
	eachVendorAndHIP(t, "5", func(b *bench) {
		k := b.open(b.devices - 1)
		if index := must(b.device(k)); index != b.devices-1 {
			b.Errorf("the device is %d", index)
		}
		var pointer, own uintptr
		b.call(k, b.alloc, uintptr(unsafe.Pointer(&pointer)), 8)
		b.call(k, b.createStream, uintptr(unsafe.Pointer(&own)), 0, 0)
		whole, tail := must(b.wrapPointer(k, pointer, 8)), must(b.wrapPointer(k, pointer+6, 2))
		for _, handle := range []uintptr{own, 0} {
			s := must(b.wrapStream(k, handle))
			if got := must(b.stream(s)); got != handle || tail.Addr() != pointer+6 {
				b.Errorf("stream %#x became %#x, and pointer %#x became %#x", handle, got, pointer+6, tail.Addr())
			}
			// The host's work on pageable memory comes between the program's two calls.
			b.call(k, b.fill, pointer, 1, 8, handle)
			b.check(mk.CopyAsync(s, tail, mk.Of([]byte{2, 3})))
			b.call(k, b.fill, pointer+7, 4, 1, handle)
			b.check(s.Close())
			b.wantBytes(whole, 1, 1, 1, 1, 1, 1, 2, 4)
		}
		b.call(k, b.destroyStream, own)
		b.call(k, b.free, pointer)
	})
}

func TestPointersThatAreRefused(t *testing.T) {
	eachVendorAndHIP(t, "5", func(b *bench) {
		k := b.open(0)
		wrap := func(pointer uintptr, n int) error { return failure(b.wrapPointer(k, pointer, n)) }
		const invalidValue, invalidDevicePointer, notFound = 1, 17, 500
		host := make([]byte, 1<<20)
		for _, pointer := range []uintptr{0, uintptr(unsafe.Pointer(&host[0]))} {
			b.wantText(wrap(pointer, 1), "not a device pointer")
			b.wantCode(wrap(pointer, 1), invalidValue, invalidDevicePointer, notFound)
		}
		pinned := must(mk.AllocPinned[byte](k, 8))
		b.wantText(wrap(uintptr(unsafe.Pointer(&pinned.Local()[0])), 8), "it is host memory")

		var managed uintptr
		const attachGlobal = 1
		b.call(k, b.allocManaged, uintptr(unsafe.Pointer(&managed)), 8, attachGlobal)
		b.wantText(wrap(managed, 8), "managed memory")
		b.call(k, b.free, managed)

		const size = 2 << 20 // which no driver rounds up
		base := must(mk.Alloc[byte](k, size)).Addr()
		b.check(wrap(base+1, size-1), wrap(base, 0))
		b.wantIs(wrap(base+1, size), errs.ErrBounds)
		b.wantText(failure(mk.WrapMemory[byte](k, "pointer", 1)), "cannot wrap a string")
		if b.devices > 1 {
			b.wantText(failure(b.wrapPointer(b.open(1), base, 1)), "is on device 0")
		}
	})
}

func TestStreamsThatAreRefused(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		b.wantIs(failure(b.wrapStream(k, gpu.StreamPerThread)), errors.ErrUnsupported)
		s := must(k.NewStream())
		handle := must(b.stream(s))
		if b.devices > 1 {
			b.wantText(failure(b.wrapStream(b.open(1), handle)), "another device or context")
		}
		b.check(s.Close())
		b.wantIs(failure(b.stream(s)), errs.ErrClosed)
		other := b.open(0)
		b.check(k.Close())                                           // which destroys its spare streams
		if b.double && failure(b.wrapStream(other, handle)) == nil { // a real driver may follow the pointer
			b.Error("a destroyed stream was wrapped")
		}
	})
}

func TestKindsThatAreRefused(t *testing.T) {
	eachVendor(t, func(b *bench) {
		closed := b.open(0)
		b.check(closed.Close())
		for k, want := range map[*mk.Kind]string{closed: "closed", mk.Host: "not of class " + b.class, nil: "nil"} {
			b.wantText(failure(b.device(k)), want)
			b.wantText(failure(b.wrapStream(k, 0)), want)
			b.wantText(failure(b.wrapPointer(k, 1, 1)), want)
			b.wantText(b.do(k, func() error { return errors.New("it ran") }), want)
		}
		b.wantText(b.do(b.open(0), nil), "nil function")
	})
}

func TestDoGivesTheThreadItsContextBack(t *testing.T) {
	eachVendor(t, func(b *bench) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		first, last := b.open(0), b.open(b.devices-1)
		current := func() (context uintptr) {
			b.library.Find(b.current).Call(uintptr(unsafe.Pointer(&context)))
			return context
		}
		before, own := current(), errors.New("the program's own")
		b.wantIs(b.do(last, func() error {
			outer := current()
			b.upload(first, 1)
			func() {
				defer func() { _ = recover() }()
				_ = b.do(first, func() error { panic(own) })
			}()
			if now := current(); now != outer || b.devices > 1 && outer == before {
				b.Errorf("the context went from %#x to %#x, and then to %#x", before, outer, now)
			}
			return own
		}), own)
		if now := current(); now != before {
			b.Errorf("the context was %#x and is now %#x", before, now)
		}
	})
}
