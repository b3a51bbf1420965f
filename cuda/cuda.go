// Package cuda registers the class "cuda": NVIDIA GPUs, through the driver's libcuda.so.1, which is loaded at the first
// [mk.Open] or [mk.Count]. It needs no C compiler and no CUDA toolkit.
//
//	import _ "github.com/gogex/gogex/cuda"
//
// mk.Open("cuda:0") uses the device's primary context, as the CUDA runtime does. The functions here let a program's own
// CUDA code share contexts, streams and memory with a kind. Handles are uintptrs, and [mk.Buf.Addr] is a CUdeviceptr.
//
// The driver may make a call that frees memory wait for all work on the device, also for streams that are waiting.
package cuda

import (
	"fmt"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

var class = &gpu.Runtime{Name: "cuda", Form: mk.FormPTX, Load: func() (gpu.Vendor, error) { return load("libcuda.so.1") }}

func init() { mk.Register(class.Class()) }

// WrapContext is [mk.Open] of the program's own CUcontext, which must outlast the kind. Closing that leaves it alone.
func WrapContext(context uintptr) (*mk.Kind, error) {
	index, err := indexOf(context)
	if err != nil {
		return nil, fmt.Errorf("cuda: wrap the context %#x: %w", context, err)
	}
	return mk.WrapDevice(class.Name, index, context)
}

// WrapStream is [mk.Kind.NewStream] over the program's own CUstream, which must be of k's context and outlast the
// result. Closing that leaves it alone. It may be 0, the default stream, but not CU_STREAM_PER_THREAD.
func WrapStream(k *mk.Kind, stream uintptr) (*mk.Stream, error) {
	return vendorlib.WrapStream(k, class.Name, stream)
}

// WrapPointer returns n elements of the program's own device memory, which must lie within one allocation in k's
// context, or in adjacent chunks from cuMemMap that k's device may read and write. Host and managed memory are refused.
// The result needs no Free, and is valid while that memory, its access rights and k are.
func WrapPointer[T any](k *mk.Kind, pointer uintptr, n int) (mk.Buf[T], error) {
	return vendorlib.WrapMemory[T](k, class.Name, pointer, n)
}

// Context returns a kind's CUcontext, which is valid until the kind closes.
func Context(k *mk.Kind) (uintptr, error) {
	return vendorlib.OfKind(k, class.Name, func(d *gpu.Device) uintptr { return d.Context })
}

// Device returns the number of a kind's device, as cuDeviceGet and cudaSetDevice take it.
func Device(k *mk.Kind) (int, error) { return class.Index(k) }

// Stream returns a stream's CUstream, which is valid until the stream closes. What the program enqueues on it is in
// order with the stream's other work. A driver older than CUDA 11.7 cannot hold a stream while the host works, as for
// a copy of memory that is not pinned: with one, the call that enqueues such work waits for it.
func Stream(s *mk.Stream) (uintptr, error) { return class.Stream(s) }

// Do calls f on a locked thread on which k's context is current, and returns f's error. The thread then gets its
// earlier context back. Make the program's own CUDA calls within f, on its goroutine, and do not close k meanwhile.
func Do(k *mk.Kind, f func() error) error { return class.Do(k, f) }
