// Package cnrt registers the class "cnrt": Cambricon's MLUs, through libcnrt.so, which is loaded at the first Count or
// Open. Import it for that effect, and open a device as "cnrt:0".
//
// Streams are CNRT's queues and events are its notifiers. Peers copy directly, and processes that use one card share
// its memory. Reductions, stream-ordered allocation and waits between streams have the defaults of [mk.Class].
//
// The class follows the header of CNRT 6. It has run only against a test double, and never on hardware.
package cnrt

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

func init() {
	mk.Register(vendorlib.WithSegments(&mk.Class{
		Name:          "cnrt",
		Count:         count,
		Sync:          func(d mk.Device) error { return callOn(d, api.syncDevice) },
		MemInfo:       memInfo,
		Alloc:         alloc,
		Free:          free,
		AllocPinned:   allocPinned,
		FreePinned:    func(d mk.Device, m mk.Memory) error { return callOn(d, api.freeHost, m.Addr) },
		Copy:          copyNow,
		PeerAccess:    peerAccess,
		Export:        export,
		Import:        importSpan,
		Unimport:      unimport,
		StreamCreate:  createQueue,
		StreamDestroy: destroyQueue,
		CopyAsync:     copyAsync,
		EventRecord:   placeNotifier,
		EventWait:     waitNotifier,
		EventQuery:    queryNotifier,
		EventDestroy:  destroyNotifier,
	}, zero, nil))
}

func count() (int, error) {
	if err := load(); err != nil {
		return 0, err
	}
	var n uint32
	err := call(api.getDeviceCount, uintptr(unsafe.Pointer(&n)))
	return int(n), err
}

func memInfo(d mk.Device) (free, total int, err error) {
	err = callOn(d, api.memGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

func alloc(d mk.Device, bytes int) (mk.Memory, error) {
	m := mk.Memory{State: new(allocation)}
	err := callOn(d, api.malloc, uintptr(unsafe.Pointer(&m.Addr)), uintptr(bytes))
	return m, err
}

func free(d mk.Device, m mk.Memory) error { return callOn(d, api.free, m.Addr) }

func allocPinned(d mk.Device, bytes int) (mk.Memory, error) {
	var address uintptr
	err := callOn(d, api.hostMalloc, uintptr(unsafe.Pointer(&address)), uintptr(bytes))
	return vendorlib.Pinned(address, bytes, err)
}

func zero(d mk.Device, m mk.Memory, bytes int) error {
	return write(d, api.memset, m.Addr, 0, uintptr(bytes))
}

// onPeer is the State of memory from peerAccess.
type onPeer struct{}

func peerAccess(d, peer mk.Device, m mk.Memory) (mk.Memory, error) {
	var can uint32
	err := call(api.getPeerAccessibility, uintptr(unsafe.Pointer(&can)), uintptr(d.Index), uintptr(peer.Index))
	if err == nil && can == 0 {
		err = errors.ErrUnsupported
	}
	return mk.Memory{Addr: m.Addr, State: onPeer{}}, err
}

func direction(dst, src mk.Span) uintptr {
	switch {
	case src.Memory.Host != nil:
		return hostToDev
	case dst.Memory.Host != nil:
		return devToHost
	case dst.Memory.State == onPeer{}, src.Memory.State == onPeer{}:
		return peerToPeer
	}
	return devToDev
}

func copyNow(d mk.Device, dst, src mk.Span) error {
	defer runtime.KeepAlive(dst.Memory.Host)
	defer runtime.KeepAlive(src.Memory.Host)
	return write(d, api.memcpy, vendorlib.Address(dst), vendorlib.Address(src), uintptr(dst.Bytes), direction(dst, src))
}

// write makes a "synchronous" call, which may return before its data lands, and then waits for the default queue.
// Each thread has its own, with no order against other queues.
func write(d mk.Device, f dl.Func, args ...uintptr) error {
	return on(d, func() error {
		if err := call(f, args...); err != nil {
			return err
		}
		return call(api.queueSync, defaultQueue)
	})
}
