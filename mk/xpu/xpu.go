// Package xpu registers the class "xpu": Kunlun's XPUs, through libxpurt.so, which is loaded at the first Count or
// Open. Import it for that effect, and open a device as "xpu:0". Devices are numbered from 0 in the order of
// xpu_device_list, whatever the runtime's own ids are.
//
// It has the runtime's streams, events and pinned memory, and its asynchronous copies in releases that have
// xpu_memcpy_async. Without that, a blocking copy to the device also waits for the default stream. Event queries,
// reductions, stream-ordered allocation, and copies between devices or processes have the defaults of [mk.Class]. So
// has MemInfo, as the runtime documents no query for a device's memory.
//
// The class has run only against a test double, and never on hardware.
package xpu

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

func init() {
	mk.Register(vendorlib.WithSegments(&mk.Class{
		Name:    "xpu",
		Count:   count,
		Create:  create,
		Destroy: func(a mk.DestroyArgs) error { return destroyStream(a.Device, device(a.Device).copier) },
		// The runtime cannot wait for a whole device. This adds the default stream to the kind's own.
		Sync:          func(d mk.Device) error { return callOn(d, api.wait, defaultStream) },
		Alloc:         alloc,
		Free:          free,
		AllocPinned:   allocPinned,
		FreePinned:    func(d mk.Device, m mk.Memory) error { return callOn(d, api.hostFree, m.Addr) },
		Copy:          copyNow,
		StreamCreate:  func(a mk.StreamCreateArgs) (any, error) { return createStream(a.Device, a.Wrap) },
		StreamDestroy: destroyStream,
		CopyAsync:     copyAsync,
		EventRecord:   recordEvent,
		EventWait:     func(d mk.Device, event any) error { return callOn(d, api.eventWait, event.(uintptr)) },
		EventDestroy:  destroyEvent,
		StreamWaitEvent: func(d mk.Device, stream, event any) error {
			return callOn(d, api.streamWaitEvent, stream.(uintptr), event.(uintptr))
		},
	}, zero, nil))
}

func count() (int, error) {
	if err := load(); err != nil {
		return 0, err
	}
	var n int32
	err := call(api.deviceCount, uintptr(unsafe.Pointer(&n)))
	return int(n), err
}

// A state is an open device.
type state struct {
	id     uintptr // the runtime's, which need not be the index
	copier uintptr // a stream for blocking copies, which keeps them from waiting behind the program's work
}

func device(d mk.Device) *state { return d.State.(*state) }

func create(a mk.CreateArgs) (any, error) {
	n, err := count()
	if err != nil {
		return nil, err
	}
	if a.Index >= n {
		return nil, fmt.Errorf("device %d has gone", a.Index)
	}
	ids := make([]int32, n)
	if err := call(api.deviceList, uintptr(unsafe.Pointer(&ids[0]))); err != nil {
		return nil, err
	}
	s := &state{id: uintptr(ids[a.Index])}
	s.copier, err = createStream(mk.Device{Index: a.Index, State: s}, a.Wrap)
	return s, err
}

func alloc(d mk.Device, bytes int) (m mk.Memory, err error) {
	err = callOn(d, api.malloc, uintptr(unsafe.Pointer(&m.Addr)), uintptr(bytes), memMain)
	return m, err
}

func free(d mk.Device, m mk.Memory) error { return callOn(d, api.free, m.Addr) }

func allocPinned(d mk.Device, bytes int) (mk.Memory, error) {
	var address uintptr
	err := callOn(d, api.hostAlloc, uintptr(unsafe.Pointer(&address)), uintptr(bytes), 0)
	return vendorlib.Pinned(address, bytes, err)
}

// zerosBytes is how much of a new segment one copy clears. The runtime has no memset.
const zerosBytes = 4 << 20

func zero(d mk.Device, m mk.Memory, bytes int) (err error) {
	zeros := mk.Memory{Host: make([]byte, min(bytes, zerosBytes))}
	for at := 0; at < bytes && err == nil; at += zerosBytes {
		n := min(bytes-at, zerosBytes)
		err = copyNow(d, mk.Span{Memory: m, Offset: at, Bytes: n}, mk.Span{Memory: zeros, Bytes: n})
	}
	return err
}

func direction(dst, src mk.Span) uintptr {
	switch {
	case src.Memory.Host != nil:
		return hostToDevice
	case dst.Memory.Host != nil:
		return deviceToHost
	}
	return deviceToDevice
}

func copyNow(d mk.Device, dst, src mk.Span) error {
	defer runtime.KeepAlive(dst.Memory.Host)
	defer runtime.KeepAlive(src.Memory.Host)
	if stream := device(d).copier; api.memcpyAsync.Found() {
		if err := enqueueCopy(d, stream, dst, src); err != nil {
			return err
		}
		return callOn(d, api.wait, stream)
	}
	err := callOn(d, api.memcpy, vendorlib.Address(dst), vendorlib.Address(src), uintptr(dst.Bytes), direction(dst, src))
	if err != nil || dst.Memory.Host != nil {
		return err
	}
	return callOn(d, api.wait, defaultStream) // the data may not have landed
}

func enqueueCopy(d mk.Device, stream uintptr, dst, src mk.Span) error {
	return callOn(d, api.memcpyAsync, vendorlib.Address(dst), vendorlib.Address(src), uintptr(dst.Bytes), direction(dst, src), stream)
}

func copyAsync(d mk.Device, stream any, dst, src mk.Span) error {
	// Only pinned memory is sure to be read in the stream's order.
	if !api.memcpyAsync.Found() || dst.Memory.Addr == 0 || src.Memory.Addr == 0 {
		return errors.ErrUnsupported
	}
	return enqueueCopy(d, stream.(uintptr), dst, src)
}

func createStream(d mk.Device, wrap any) (uintptr, error) {
	if wrap != nil {
		return 0, errors.ErrUnsupported
	}
	var stream uintptr
	err := callOn(d, api.streamCreate, uintptr(unsafe.Pointer(&stream)))
	return stream, err
}

func destroyStream(d mk.Device, stream any) error {
	return callOn(d, api.streamDestroy, stream.(uintptr))
}

func recordEvent(d mk.Device, stream any) (any, error) {
	var event uintptr
	if err := callOn(d, api.eventCreate, uintptr(unsafe.Pointer(&event))); err != nil {
		return nil, err
	}
	if err := callOn(d, api.eventRecord, event, stream.(uintptr)); err != nil {
		return nil, errors.Join(err, destroyEvent(d, event))
	}
	return event, nil
}

func destroyEvent(d mk.Device, event any) error { return callOn(d, api.eventDestroy, event.(uintptr)) }
