package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// A nativeBuffer is a cl_mem. It is the State of all memory, pinned too.
type nativeBuffer uintptr

func bufferOf(m mk.Memory) uintptr {
	b, _ := m.State.(nativeBuffer)
	return uintptr(b)
}

var errOverlap = errors.New("the destination overlaps the source, in another wrapping of the same buffer")

// distance returns how far apart two spans begin, and whether they are of one buffer. Package mk cannot tell that of two wrappings.
func distance(a, b mk.Span) (bytes int, same bool) {
	return max(a.Offset-b.Offset, b.Offset-a.Offset), bufferOf(a.Memory) == bufferOf(b.Memory)
}

// newBuffer makes a buffer and uses it, because drivers find memory for one only then. When NVIDIA's finds none, it also
// fails the other commands in that queue, so there are none.
func (k *kind) newBuffer(flags uintptr, bytes int, use func(q queue, buffer uintptr) error) (nativeBuffer, error) {
	buffer, err := cl.createBuffer.create(k.handle, flags, uintptr(bytes), 0)
	if err != nil {
		return 0, allocationFailure(err)
	}
	k.allocating.Lock()
	defer k.allocating.Unlock()
	if err := use(k.firstUses, buffer); err != nil {
		return 0, errors.Join(allocationFailure(err), cl.releaseMemObject.call(buffer))
	}
	return nativeBuffer(buffer), nil
}

func alloc(d mk.Device, bytes int) (mk.Memory, error) {
	buffer, err := kindOf(d).newBuffer(clMemReadWrite, bytes, func(q queue, buffer uintptr) error { return q.zero(buffer, bytes) })
	return mk.Memory{State: buffer}, err
}

func free(_ mk.Device, m mk.Memory) error { return cl.releaseMemObject.call(bufferOf(m)) }

// memInfo leaves what is free unknown, as OpenCL has no query for it.
func memInfo(d mk.Device) (free, total int, err error) {
	bytes, err := info[uint64](&cl.getDeviceInfo, kindOf(d).id, clDeviceGlobalMemSize)
	return -1, int(bytes), err
}

// allocPinned keeps a host-side buffer mapped, which is how OpenCL's drivers hand out page-locked memory. Copies use
// the pointer and never the buffer.
func allocPinned(d mk.Device, bytes int) (mk.Memory, error) {
	var address uintptr
	buffer, err := kindOf(d).newBuffer(clMemReadWrite|clMemAllocHostPtr, bytes, func(q queue, buffer uintptr) (err error) {
		address, err = cl.enqueueMapBuffer.create(uintptr(q), buffer, clTrue, clMapRead|clMapWrite, 0, uintptr(bytes), 0, 0, 0)
		return err
	})
	if err != nil {
		return mk.Memory{}, err
	}
	return mk.Memory{Host: dl.Bytes(address, bytes), State: buffer}, nil
}

func freePinned(d mk.Device, m mk.Memory) error {
	err := complete(func(done *event) error {
		return cl.enqueueUnmapMemObject.call(uintptr(kindOf(d).within), bufferOf(m), uintptr(unsafe.Pointer(&m.Host[0])), 0, 0,
			uintptr(unsafe.Pointer(done)))
	})
	return errors.Join(err, free(d, m))
}

func wrapMemory(d mk.Device, native any, bytes int) (mk.Memory, error) {
	buffer, err := unwrap[nativeBuffer](native)
	if err == nil {
		err = kindOf(d).checkBuffer(uintptr(buffer), bytes)
	}
	return mk.Memory{State: buffer}, err
}

func (k *kind) checkBuffer(handle uintptr, bytes int) error {
	if err := k.checkHandle(handle, "cl_mem"); err != nil {
		return err
	}
	const limits = clMemReadOnly | clMemWriteOnly | clMemHostReadOnly | clMemHostWriteOnly | clMemHostNoAccess
	shape, shapeErr := info[uint32](&cl.getMemObjectInfo, handle, clMemType)
	context, contextErr := info[uintptr](&cl.getMemObjectInfo, handle, clMemContext)
	flags, flagsErr := info[uint64](&cl.getMemObjectInfo, handle, clMemFlags)
	size, err := info[uintptr](&cl.getMemObjectInfo, handle, clMemSize)
	switch err = cmp.Or(shapeErr, contextErr, flagsErr, err); {
	case err != nil:
		return err
	case shape != clMemObjectBuffer:
		return fmt.Errorf("memory object %#x is not a buffer", handle)
	case context != k.handle:
		return fmt.Errorf("buffer %#x is of another context: open the kind with WrapContext", handle)
	case flags&limits != 0:
		return fmt.Errorf("buffer %#x has flags %#x, which limit reading or writing", handle, flags&limits)
	case size < uintptr(bytes):
		return fmt.Errorf("buffer %#x has %d bytes, not %d", handle, size, bytes)
	}
	return nil
}

func peerAccess(d, peer mk.Device, m mk.Memory) (mk.Memory, error) {
	if kindOf(d).deviceContext != kindOf(peer).deviceContext {
		return mk.Memory{}, errors.ErrUnsupported
	}
	return m, nil
}
