package gpu

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// A Runtime is one vendor's state in this process.
type Runtime struct {
	Name string                 // of the class
	Form mk.KernelForm          // in which it takes kernels
	Load func() (Vendor, error) // called at each use until it succeeds

	loading sync.Mutex
	vendor  Vendor

	mappings   vendorlib.Shared[mappingKey]
	dispensers sync.Map // of *dispenser, by the File of an exported handle

	mu    sync.Mutex
	peers map[[2]*Device]error // whether the first reaches the second
}

// Vendor loads the library, if that has not been done.
func (r *Runtime) Vendor() (Vendor, error) {
	r.loading.Lock()
	defer r.loading.Unlock()
	if r.vendor == nil {
		vendor, err := r.Load()
		if err != nil {
			return nil, err
		}
		r.vendor, r.peers = vendor, map[[2]*Device]error{}
	}
	return r.vendor, nil
}

// Count returns the number of devices.
func (r *Runtime) Count() (int, error) {
	vendor, err := r.Vendor()
	if err != nil {
		return 0, err
	}
	api := vendor.Functions()
	var n int32
	err = api.Call(api.DeviceCount, uintptr(unsafe.Pointer(&n)))
	return int(n), err
}

func device(d mk.Device) *Device { return d.State.(*Device) }

// Class returns the dispatch table.
func (r *Runtime) Class() *mk.Class {
	return withCoherentSegments(vendorlib.WithSegments(&mk.Class{
		Name:    r.Name,
		Count:   r.Count,
		Create:  r.create,
		Destroy: func(a mk.DestroyArgs) error { return device(a.Device).destroy() },
		Format:  func(d mk.Device) string { return fmt.Sprintf("%s:%d (%s)", r.Name, d.Index, device(d).model) },
		Sync:    func(d mk.Device) error { return device(d).call(device(d).api.Synchronize) },

		Alloc: alloc, Free: free, AllocPinned: allocPinned, FreePinned: freePinned, WrapMemory: wrapMemory, MemInfo: memInfo,
		Copy: copyNow, PeerAccess: peerAccess,
		Export: export, Unexport: unexport, Import: importSpan, Unimport: unimport, Expose: expose,

		StreamCreate: createStream, StreamDestroy: destroyStream, StreamCapturing: isCapturing,
		CopyAsync: copyAsync, AllocAsync: allocAsync, FreeAsync: freeAsync, Reduce: reduce, Mean: reduce,
		GuardedCopy: guardedCopy, CopyPieces: copyPieces,
		Fill: fill, KernelForm: r.Form, KernelLoad: loadKernel, KernelUnload: unloadKernel, KernelLaunch: launchKernel,
		EventRecord: recordEvent, EventWait: waitEvent, EventQuery: queryEvent, EventDestroy: destroyEvent,
		StreamWaitEvent: streamWaitEvent,
		Hold:            holdStream, Release: release, Notify: notify, NotifyWait: awaitNote,
		QueueDepth: queueDepth,
	}, zeroSegment, adoptSegment))
}

// Index returns the number of a kind's device, if that is open and of this class.
func (r *Runtime) Index(k *mk.Kind) (int, error) {
	return vendorlib.OfKind(k, r.Name, func(d *Device) int { return d.Index })
}

// Do is [Device.Do] for a program, whose thread keeps its capture mode.
func (r *Runtime) Do(k *mk.Kind, f func() error) error {
	d, err := mk.DeviceOf(k, r.Name)
	switch {
	case err != nil:
		return err
	case f == nil:
		return errors.New(r.Name + ": Do of a nil function")
	}
	return device(d).api.WithContext(device(d).Context, f)
}

// Stream returns the vendor's handle of a stream, if that is open and of this class.
func (r *Runtime) Stream(s *mk.Stream) (uintptr, error) {
	return vendorlib.OfStream(s, r.Name, func(s *stream) uintptr { return s.handle })
}

// nativeHandle checks what mk's Wrap functions, which anyone may call, have passed on.
func nativeHandle(native any) (uintptr, error) {
	handle, ok := native.(uintptr)
	if !ok {
		return 0, fmt.Errorf("cannot wrap a %T: a native handle is a uintptr", native)
	}
	return handle, nil
}
