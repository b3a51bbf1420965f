// Package ze registers the class "ze": Intel GPUs, through Level Zero's libze_loader.so.1, which is loaded at the first
// [mk.Open] or [mk.Count]. It needs no C compiler and no oneAPI toolkit.
//
//	import _ "github.com/gogex/gogex/ze"
//
// Devices are numbered across the loader's drivers, and the kinds that [mk.Open] gives for one driver share a context.
// The functions here let a program's own Level Zero code share contexts, command lists and memory with a kind. Handles
// are uintptrs, and [mk.Buf.Addr] is a device pointer.
//
// Streams are spread over a device's compute engines, of which there may be only one. While a stream waits, for an
// event or for work that the host does in its order, it may delay what others on its engine enqueue later. Blocking
// copies use the copy engine if there is one, and so do not wait for streams.
package ze

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// WrapContext is [mk.Open] of a device or sub-device in the program's own ze_context_handle_t, which must outlast the
// kind. Closing that leaves it alone. Copies to and from kinds of other contexts go through the host.
func WrapContext(context, device uintptr) (*mk.Kind, error) {
	gpus, err := findGPUs()
	found, index := findGPU(gpus, func(g *gpu) bool { return g.handle == device })
	switch {
	case err != nil:
	case context == 0:
		err = errors.New("it is null")
	case found == nil:
		err = errors.New("no GPU has that handle")
	default:
		return mk.WrapDevice(className, index, ownDevice{found, context})
	}
	return nil, fmt.Errorf("ze: wrap context %#x of device %#x: %w", context, device, err)
}

// WrapStream is [mk.Kind.NewStream] over the program's own ze_command_list_handle_t, which must outlast the result.
// Closing that leaves it alone. The list must be immediate and asynchronous, on a compute engine of k's device, and in
// k's context. Only newer drivers let that be checked. It need not be in order. See [Stream] for appending to it.
func WrapStream(k *mk.Kind, list uintptr) (*mk.Stream, error) {
	return vendorlib.WrapStream(k, className, list)
}

// WrapPointer returns n elements of the program's own device memory, which must lie within one allocation on k's device
// and in its context. Host and shared memory are refused. The result needs no Free, and is valid while that memory and
// k are.
func WrapPointer[T any](k *mk.Kind, pointer uintptr, n int) (mk.Buf[T], error) {
	return vendorlib.WrapMemory[T](k, className, pointer, n)
}

// Context returns a kind's ze_context_handle_t, which is valid until the kind closes.
func Context(k *mk.Kind) (uintptr, error) {
	return vendorlib.OfKind(k, className, func(d *device) uintptr { return d.context })
}

// Device returns a kind's ze_device_handle_t.
func Device(k *mk.Kind) (uintptr, error) {
	return vendorlib.OfKind(k, className, func(d *device) uintptr { return d.handle })
}

// Stream returns a stream's immediate ze_command_list_handle_t, which is valid until the stream closes. What the
// program appends to it is in order with the stream's other work. Two of the program's own commands in a row need a
// barrier between them, unless the list was made in order, as [mk.Kind.NewStream] does from Level Zero 1.7 on.
//
// A command list is not thread-safe. Do not append during a call that uses the stream: one that is given it,
// [mk.Kind.Sync], or the freeing of memory that it has used.
//
// A device with no copy engine cannot hold a stream while the host works, as for a copy of memory that is not pinned.
// There, the call that enqueues such work waits for it.
func Stream(s *mk.Stream) (uintptr, error) {
	return vendorlib.OfStream(s, className, func(s *stream) uintptr { return s.list })
}

const className = "ze"

func deviceOf(d mk.Device) *device { return d.State.(*device) }

func errNotFromHere(native any) error {
	return fmt.Errorf("cannot wrap a %T: use the functions of package ze", native)
}

// Level Zero has no stream-ordered allocation, and no wait for a whole device.
func init() {
	mk.Register(&mk.Class{
		Name:    className,
		Count:   count,
		Create:  create,
		Destroy: func(a mk.DestroyArgs) error { return deviceOf(a.Device).destroy() },
		Format:  func(d mk.Device) string { return fmt.Sprintf("%s:%d (%s)", className, d.Index, deviceOf(d)) },
		MemInfo: func(d mk.Device) (int, int, error) { return deviceOf(d).memInfo() },

		SegmentCreate: func(a mk.SegmentCreateArgs) (mk.Memory, error) {
			return deviceOf(a.Device).createSegment(a.Bytes, a.Wrap)
		},
		SegmentDestroy: func(a mk.SegmentDestroyArgs) error { return deviceOf(a.Device).destroySegment(a.Memory) },

		Alloc:       func(d mk.Device, bytes int) (mk.Memory, error) { return deviceOf(d).alloc(bytes) },
		Free:        func(d mk.Device, m mk.Memory) error { return deviceOf(d).free(m) },
		AllocPinned: func(d mk.Device, bytes int) (mk.Memory, error) { return deviceOf(d).allocPinned(bytes) },
		FreePinned:  func(d mk.Device, m mk.Memory) error { return deviceOf(d).free(m) },
		WrapMemory: func(d mk.Device, native any, bytes int) (mk.Memory, error) {
			return deviceOf(d).wrapMemory(native, bytes)
		},

		Copy: func(d mk.Device, dst, src mk.Span) error { return deviceOf(d).copyNow(dst, src) },
		PeerAccess: func(d, peer mk.Device, m mk.Memory) (mk.Memory, error) {
			return deviceOf(d).peerAccess(deviceOf(peer), m)
		},

		Export:   func(d mk.Device, s mk.Span) (mk.Handle, error) { return deviceOf(d).export(s) },
		Unexport: func(d mk.Device, h mk.Handle) error { return deviceOf(d).unexport(h) },
		Import: func(d mk.Device, h mk.Handle, bytes int) (mk.Span, error) {
			return deviceOf(d).importSpan(h, bytes)
		},
		Unimport: func(d mk.Device, m mk.Memory) error { return deviceOf(d).unimport(m.State.(mapping)) },
		Expose:   func(d mk.Device, s mk.Span) (mk.Exposure, error) { return deviceOf(d).expose(s) },

		StreamCreate:  streamCreate,
		StreamDestroy: func(_ mk.Device, s any) error { return s.(*stream).close() },
		CopyAsync:     func(_ mk.Device, s any, dst, src mk.Span) error { return s.(*stream).copyAsync(dst, src) },
		CopyPieces:    copyPieces,
		GuardedCopy:   func(a mk.GuardedCopyArgs) error { return a.Stream.(*stream).guardedCopy(a) },
		Fill:          func(a mk.FillArgs) error { return a.Stream.(*stream).fill(a.Dst, a.Pattern) },
		Reduce:        func(a mk.ReduceArgs) error { return a.Stream.(*stream).reduce(a) },
		Mean:          func(a mk.ReduceArgs) error { return a.Stream.(*stream).reduce(a) },

		KernelForm:   mk.FormSPIRV,
		KernelLoad:   loadKernel,
		KernelUnload: func(_ mk.Device, k any) error { return k.(*ownKernel).unload() },
		KernelLaunch: launchKernel,

		EventRecord:     func(_ mk.Device, s any) (any, error) { return s.(*stream).record() },
		EventWait:       func(_ mk.Device, e any) error { return e.(event).wait() },
		EventQuery:      func(_ mk.Device, e any) (bool, error) { return e.(event).query() },
		EventDestroy:    func(d mk.Device, e any) error { return deviceOf(d).events.put(e.(event)) },
		StreamWaitEvent: func(_ mk.Device, s, e any) error { return s.(*stream).waitFor(e.(event)) },

		Hold:        func(_ mk.Device, s any) (any, error) { return s.(*stream).hold() },
		Release:     func(_ mk.Device, e any) error { return e.(event).signal() },
		HoldDestroy: func(d mk.Device, e any) error { return deviceOf(d).events.put(e.(event)) },
	})
}
