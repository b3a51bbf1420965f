// Package opencl is the memory kind of OpenCL devices, of version 1.2 or later. Import it, then open "opencl:0".
// Devices are numbered across all platforms, in the order in which libOpenCL.so.1 lists them. That library is loaded by
// the first [mk.Open] or [mk.Count] of the class.
//
// Device memory is a cl_mem and an offset, so [mk.Buf.Addr] is 0: see [Buffer]. A stream is an in-order command queue.
// Kinds that are open on one device share a context, and reach each other's memory directly. Transfers between devices
// and between processes pass through the host.
//
// A context's first stream compiles the reduction kernels. The host reduces instead, in the stream's order, where the
// device has no compiler, lacks the type, or flushes its denormals to zero. It does so with a warning if the build fails.
//
// Some runtimes, such as PoCL, replace the process's signal handlers as they start. This package puts Go's back. A
// program that also calls OpenCL itself should therefore call [mk.Count] first.
package opencl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

const className = "opencl"

// Segments need no clearing, since alloc does that.
func init() {
	mk.Register(vendorlib.WithSegments(&mk.Class{
		Name:    className,
		Count:   count,
		Create:  create,
		Destroy: func(a mk.DestroyArgs) error { return kindOf(a.Device).destroy() },
		Format:  func(d mk.Device) string { return fmt.Sprintf("%s:%d (%s)", className, d.Index, kindOf(d).model()) },
		Sync:    syncCopies,
		MemInfo: memInfo,

		Alloc:       alloc,
		Free:        free,
		AllocPinned: allocPinned,
		FreePinned:  freePinned,
		WrapMemory:  wrapMemory,
		PeerAccess:  peerAccess,
		Copy:        copyNow,

		FreeNeverWaits: true,

		StreamCreate:  streamCreate,
		StreamDestroy: func(_ mk.Device, s any) error { return streamOf(s).destroy() },
		CopyAsync:     copyAsync,
		CopyPieces:    copyPieces,
		GuardedCopy:   guardedCopy,
		Fill:          fill,
		Reduce:        reduce,
		Mean:          reduce,

		KernelForm:   mk.FormOpenCL,
		KernelLoad:   loadKernel,
		KernelUnload: func(_ mk.Device, k any) error { return k.(*ownKernel).unload() },
		KernelLaunch: launchKernel,

		EventRecord:     eventRecord,
		EventWait:       func(_ mk.Device, e any) error { return e.(event).wait() },
		EventQuery:      func(_ mk.Device, e any) (bool, error) { return e.(event).query() },
		EventDestroy:    eventDestroy,
		StreamWaitEvent: func(_ mk.Device, s, e any) error { return streamOf(s).await(e.(event)) },

		Hold:        hold,
		Release:     release,
		HoldDestroy: eventDestroy,
	}, nil, nil))
}

// A nativeContext is a cl_context of the program's.
type nativeContext uintptr

// unwrap returns the handle that a function below has passed through package mk, or 0 if there is none.
func unwrap[T ~uintptr](native any) (T, error) {
	handle, ok := native.(T)
	switch {
	case native == nil:
	case !ok:
		return 0, fmt.Errorf("cannot wrap a %T: use the functions of package opencl", native)
	case handle == 0:
		return 0, errors.New("the handle is null")
	}
	return handle, nil
}

// Context returns a kind's cl_context, which is valid until the kind closes.
func Context(k *mk.Kind) (uintptr, error) {
	return vendorlib.OfKind(k, className, func(d *kind) uintptr { return d.handle })
}

// Device returns a kind's cl_device_id.
func Device(k *mk.Kind) (uintptr, error) {
	return vendorlib.OfKind(k, className, func(d *kind) uintptr { return d.id })
}

// Stream returns a stream's cl_command_queue, which is valid until the stream closes. Commands that the program puts on
// it run in the stream's order.
func Stream(s *mk.Stream) (uintptr, error) {
	return vendorlib.OfStream(s, className, func(s *stream) uintptr { return uintptr(s.queue) })
}

// Buffer returns the cl_mem that holds b, and b's offset within it in bytes. It is valid for as long as b is. Freeing b
// does not wait for the program's own commands.
func Buffer[T any](b mk.Buf[T]) (buffer uintptr, offset int, err error) {
	span, err := mk.SpanOf(b, className)
	if err != nil {
		return 0, 0, err
	}
	return bufferOf(span.Memory), span.Offset, nil
}

// WrapContext opens a device, which may not be a sub-device, in the program's own cl_context. The kind retains the
// context until it closes.
func WrapContext(context, device uintptr) (*mk.Kind, error) {
	index, err := indexOf(device)
	if err != nil {
		return nil, fmt.Errorf("opencl: wrap context %#x: %w", context, err)
	}
	return mk.WrapDevice(className, index, nativeContext(context))
}

func indexOf(id uintptr) (int, error) {
	found, err := devices()
	index := slices.IndexFunc(found, func(d device) bool { return d.id == id })
	if err == nil && index < 0 {
		err = fmt.Errorf("no platform lists device %#x", id)
	}
	return index, err
}

// WrapStream makes a stream of the program's own cl_command_queue, which must be in-order, and of the kind's context
// and device. The stream retains the queue until it closes.
func WrapStream(k *mk.Kind, commandQueue uintptr) (*mk.Stream, error) {
	return vendorlib.WrapStream(k, className, queue(commandQueue))
}

// WrapBuffer returns the first n elements of the program's own cl_mem, which must be of the kind's context, with no
// flag that limits reading or writing. The program keeps the buffer alive while the result is in use, and does not free
// the result. A copy between overlapping parts of two wrappings is an error.
func WrapBuffer[T any](k *mk.Kind, buffer uintptr, n int) (mk.Buf[T], error) {
	return vendorlib.WrapMemory[T](k, className, nativeBuffer(buffer), n)
}
