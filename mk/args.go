package mk

import "os"

// A Device tells a hook which open device it is called for.
type Device struct {
	_     struct{}
	Index int // within the class
	State any // from [Class.Create]
}

// CreateArgs is the argument of [Class.Create].
type CreateArgs struct {
	_     struct{}
	Index int // of the device: at least 0, and less than [Class.Count] gave
	Wrap  any // from [WrapDevice], such as the program's own context; else nil
}

// DestroyArgs is the argument of [Class.Destroy].
type DestroyArgs struct {
	_      struct{}
	Device Device
}

// SegmentCreateArgs is the argument of [Class.SegmentCreate].
type SegmentCreateArgs struct {
	_      struct{}
	Device Device
	Bytes  int // may be 0

	// Wrap is nil to ask for new, zeroed memory. Otherwise it is the program's own memory, to be left as it is.
	// The segment is then that span, and the hook's result serves only to be given to [Class.SegmentDestroy].
	Wrap *Span
	// Coherent asks for new memory in which a running kernel sees what other devices' kernels store.
	Coherent bool
}

// SegmentDestroyArgs is the argument of [Class.SegmentDestroy].
type SegmentDestroyArgs struct {
	_       struct{}
	Device  Device
	Memory  Memory // from [Class.SegmentCreate]
	Wrapped bool   // the memory is the program's own, and must not be freed
}

// StreamCreateArgs is the argument of [Class.StreamCreate].
type StreamCreateArgs struct {
	_      struct{}
	Device Device
	Wrap   any // from [WrapStream]: the program's own stream, which must not be destroyed; else nil
}

// MaxSources is the most sources that [Class.Reduce] is given.
const MaxSources = 16

// ReduceArgs is the argument of [Class.Reduce] and [Class.Mean]. The spans are on the device, are aligned for the type,
// and have one length, which is not 0. Dst may be one of the sources, and does not otherwise overlap them.
type ReduceArgs struct {
	_       struct{}
	Device  Device
	Stream  any
	Dst     Span
	Sources []Span // at least one
	Type    NumberType
	Op      Op // valid for the type, and not Set
}

// GuardedCopyArgs is the argument of [Class.GuardedCopy]. The spans have any alignment, and do not overlap.
type GuardedCopyArgs struct {
	_      struct{}
	Device Device
	Stream any
	Dst    Span // on the device, and not empty
	Src    Span // as long, on the device or from AllocPinned
	// Guard is an aligned uint64 from AllocPinned. The stream reads it when it gets to the copy, and leaves Dst alone if it
	// is at most Number.
	Guard  Span
	Number uint64
}

// MaxHandleBytes is the longest [Handle.Data].
const MaxHandleBytes = 512

// A Handle names device memory to another process on the same host.
type Handle struct {
	_    struct{}
	Data []byte
	// File is nil, or a descriptor that travels with Data. The runtime closes it in both processes.
	File *os.File
}

// An Exposure is the ways in which a network adapter may reach a span of device memory. They are tried in order.
type Exposure struct {
	_ struct{}
	// DMABuf is nil, or a dma-buf in which the span starts at Offset. The runtime closes it.
	DMABuf *os.File
	Offset int
	// Addr is 0, or the span's address in this process, for a kernel that has the vendor's peer-memory module. It must
	// not also be the address of other memory.
	Addr uintptr
}

// Memory is one allocation, as a class describes it.
type Memory struct {
	_     struct{}
	Host  []byte  // all of the memory, if the host can load and store it; else nil
	Addr  uintptr // its address on the device, if the device has addresses
	State any     // for the class's own use, such as a handle
}

// A Span is Bytes bytes of a [Memory], from Offset on. It lies within that memory.
type Span struct {
	_             struct{}
	Memory        Memory
	Offset, Bytes int
}

// Host returns the span's bytes, or nil if they are on a device.
func (s Span) Host() []byte {
	if s.Memory.Host == nil {
		return nil
	}
	return s.Memory.Host[s.Offset : s.Offset+s.Bytes : s.Offset+s.Bytes]
}
