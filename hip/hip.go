// Package hip registers the class "hip": AMD GPUs, through libamdhip64 of ROCm 5.2 to 7, which is loaded at the first
// [mk.Open] or [mk.Count]. It needs no C compiler.
//
//	import _ "github.com/gogex/gogex/hip"
//
// The functions here let a program's own HIP code share streams and memory with a kind. Handles are uintptrs, and
// [mk.Buf.Addr] is a device pointer. HIP has no contexts to wrap: mk.Open("hip:1") is the program's device 1.
//
// The first stream on a device takes a moment, as hiprtc compiles the kernels. Without hiprtc, reductions go
// through the host, with a warning. HIP makes a call that frees memory wait for all work on the device, also for streams
// that are waiting.
//
// A program built with -race ends by C's exit, which can crash in ROCm 6.3 on a thread that has called HIP.
package hip

import (
	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// libraries ends with ROCm's own folder, which its packages do not always tell the dynamic linker of.
var libraries = []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"}

var class = &gpu.Runtime{Name: "hip", Form: mk.FormHIP, Load: func() (gpu.Vendor, error) { return load(libraries...) }}

func init() { mk.Register(class.Class()) }

// WrapStream is [mk.Kind.NewStream] over the program's own hipStream_t, which must be on k's device and outlast the
// result. Closing that leaves it alone. It may be 0, the null stream, but not hipStreamPerThread.
func WrapStream(k *mk.Kind, stream uintptr) (*mk.Stream, error) {
	return vendorlib.WrapStream(k, class.Name, stream)
}

// WrapPointer returns n elements of the program's own device memory, which must lie within one allocation on k's
// device or, from ROCm 6.1 on, in adjacent chunks from hipMemMap that the device may read and write. Host and managed
// memory are refused. The result needs no Free, and is valid while that memory, its access rights and k are.
func WrapPointer[T any](k *mk.Kind, pointer uintptr, n int) (mk.Buf[T], error) {
	return vendorlib.WrapMemory[T](k, class.Name, pointer, n)
}

// Device returns the number of a kind's device, as hipSetDevice takes it.
func Device(k *mk.Kind) (int, error) { return class.Index(k) }

// Stream returns a stream's hipStream_t, which is valid until the stream closes. What the program enqueues on it is in
// order with the stream's other work. A device without hipStreamWaitValue64 cannot hold a stream while the host works,
// as for a copy of memory that is not pinned: with one, the call that enqueues such work waits for it.
func Stream(s *mk.Stream) (uintptr, error) { return class.Stream(s) }

// Do calls f on a locked thread on which k's device is current, and returns f's error. The thread then gets its
// earlier device back. Make the program's own HIP calls within f, on its goroutine, and do not close k meanwhile.
func Do(k *mk.Kind, f func() error) error { return class.Do(k, f) }
