package gpu

import (
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// queueDepth lets several streams share a hardware queue, which takes some hundreds of entries.
const queueDepth = 100

type stream struct {
	handle  uintptr
	wrapped bool
	latch   *latch // nil if the stream cannot be held
}

func streamOf(state any) *stream { return state.(*stream) }

func createStream(a mk.StreamCreateArgs) (any, error) {
	d, s := device(a.Device), &stream{wrapped: a.Wrap != nil}
	err := d.Do(func() (err error) {
		if s.wrapped {
			s.handle, err = d.checkStream(a.Wrap)
		} else {
			s.handle, err = d.takeStream()
		}
		if err == nil {
			// Both may wait for the device, so they are not left until some stream is held.
			d.module.once.Do(d.loadKernels)
			s.latch = d.takeLatch()
		}
		return err
	})
	if err == nil {
		d.countStream(1)
	}
	return s, err
}

// spares is the streams that have been closed. A driver deals its streams out to a few hardware queues in turn, so using
// them again keeps those that are open apart, and apart from the copiers.
type spares struct {
	mu      sync.Mutex
	handles []uintptr
}

// takeStream is called within Do.
func (d *Device) takeStream() (uintptr, error) {
	s := &d.spares
	s.mu.Lock()
	if last := len(s.handles) - 1; last >= 0 {
		defer s.mu.Unlock()
		handle := s.handles[last]
		s.handles = s.handles[:last]
		return handle, nil
	}
	s.mu.Unlock()
	return d.newStream(0)
}

func (d *Device) newStream(priority int32) (handle uintptr, err error) {
	d.streamsMade.Add(1)
	err = d.api.Call(d.api.StreamCreate, uintptr(unsafe.Pointer(&handle)), StreamNonBlocking, uintptr(priority))
	return handle, err
}

func (d *Device) checkStream(native any) (uintptr, error) {
	handle, err := nativeHandle(native)
	if err != nil {
		return 0, err
	}
	if handle == StreamPerThread {
		return 0, fmt.Errorf("%w: goroutines change threads, so the per-thread stream is not one stream",
			errors.ErrUnsupported)
	}
	context, err := d.vendor.StreamContext(handle)
	if err == nil && context != d.Context {
		err = fmt.Errorf("the stream %#x belongs to another device or context", handle)
	}
	return handle, err
}

func destroyStream(on mk.Device, state any) error {
	d, s := device(on), streamOf(state)
	d.countStream(-1)
	d.returnLatch(s.latch)
	if s.wrapped {
		return nil
	}
	if capturing, err := isCapturing(on, s); capturing || err != nil {
		return d.call(d.api.StreamDestroy, s.handle)
	}
	d.spares.mu.Lock()
	defer d.spares.mu.Unlock()
	d.spares.handles = append(d.spares.handles, s.handle)
	return nil
}

func isCapturing(on mk.Device, state any) (bool, error) {
	d := device(on)
	if !d.api.IsCapturing.Found() {
		return false, nil
	}
	var status int32 // 0 for none; a capture that has been invalidated still lasts until its end
	err := d.enqueue(d.api.IsCapturing, streamOf(state).handle, uintptr(unsafe.Pointer(&status)))
	return status != 0, err
}

var errPageable = fmt.Errorf("%w: the host memory is not pinned", errors.ErrUnsupported)

// copyAsync leaves pageable memory to the default. A driver may read that at the call, out of the stream's order, or
// wait for the stream.
func copyAsync(on mk.Device, state any, dst, src mk.Span) error {
	if pageable(dst) || pageable(src) {
		return errPageable
	}
	d, s := device(on), streamOf(state)
	return d.enqueuing(func() error {
		return d.vendor.Copy(vendorlib.Address(dst), vendorlib.Address(src), dst.Bytes, s.handle)
	})
}

func allocAsync(on mk.Device, state any, bytes int) (m mk.Memory, err error) {
	d := device(on)
	if !d.hasPools {
		return m, errors.ErrUnsupported
	}
	err = d.call(d.api.AllocAsync, uintptr(unsafe.Pointer(&m.Addr)), uintptr(bytes), streamOf(state).handle)
	return m, err
}

func freeAsync(on mk.Device, state any, m mk.Memory) error {
	return device(on).call(device(on).api.FreeAsync, m.Addr, streamOf(state).handle)
}

func recordEvent(on mk.Device, state any) (any, error) {
	d := device(on)
	var event uintptr
	err := d.Do(func() error {
		err := d.api.Call(d.api.EventCreate, uintptr(unsafe.Pointer(&event)), EventBlockingSync|EventDisableTiming)
		if err != nil {
			return err
		}
		if err := d.api.Call(d.api.EventRecord, event, streamOf(state).handle); err != nil {
			return errors.Join(err, d.api.Call(d.api.EventDestroy, event))
		}
		return nil
	})
	return event, err
}

func queryEvent(on mk.Device, event any) (done bool, err error) {
	err = device(on).call(device(on).api.EventQuery, event.(uintptr))
	if vendorlib.HasCode(err, ErrorNotReady) {
		return false, nil
	}
	return true, err
}

func poll(look func() (done bool, err error)) error {
	for start := time.Now(); ; words.Pause(time.Since(start)) {
		if done, err := look(); done {
			return err
		}
	}
}

// wakeTime is about how long a thread that sleeps in the driver takes to wake, and so how long it is worth polling first.
const wakeTime = 100 * time.Microsecond

func waitEvent(on mk.Device, event any) error {
	d, began := device(on), time.Now()
	return poll(func() (bool, error) {
		if d.api.EventSync.Found() && time.Since(began) > wakeTime {
			return true, d.call(d.api.EventSync, event.(uintptr))
		}
		return queryEvent(on, event)
	})
}

func destroyEvent(on mk.Device, event any) error {
	return device(on).call(device(on).api.EventDestroy, event.(uintptr))
}

func streamWaitEvent(on mk.Device, state, event any) error {
	return device(on).enqueue(device(on).api.StreamWaitEvent, streamOf(state).handle, event.(uintptr), 0)
}
