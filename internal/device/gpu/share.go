package gpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/shm"
	"github.com/gogex/gogex/mk"
)

// exported is a handle's Data, in little-endian order: 64 bytes from the vendor, which name a whole allocation, then
// the span's offset in that and its length.
type exported struct {
	Allocation    [8]uint64
	Offset, Bytes uint64
}

// A mappingKey names another process's allocation in one context, and is the State of its imports. They share one
// mapping, as not every release of the vendors' libraries can open a handle twice.
type mappingKey struct {
	context    uintptr
	allocation [8]uint64
}

func export(on mk.Device, s mk.Span) (mk.Handle, error) {
	d, address := device(on), vendorlib.Address(s)
	if mapped, ok := s.Memory.State.(*mappedMemory); ok {
		return mapped.export(d, address, s.Bytes)
	}
	var handle IPCHandle
	base, _, err := d.allocationOf(address)
	if err == nil {
		err = d.call(d.api.IPCGet, uintptr(unsafe.Pointer(&handle)), base)
	}
	if err != nil {
		return mk.Handle{}, err
	}
	e := exported{Allocation: handle.Words, Offset: uint64(address - base), Bytes: uint64(s.Bytes)}
	data, err := binary.Append(nil, binary.LittleEndian, e)
	return mk.Handle{Data: data}, err
}

func importSpan(on mk.Device, h mk.Handle, bytes int) (mk.Span, error) {
	if h.File != nil {
		return device(on).importChunks(h, bytes)
	}
	var e exported
	if n, err := binary.Decode(h.Data, binary.LittleEndian, &e); err != nil || n != len(h.Data) {
		return mk.Span{}, fmt.Errorf("a handle has %d bytes, not %d", binary.Size(e), len(h.Data))
	}
	if uint64(bytes) > e.Bytes {
		return mk.Span{}, fmt.Errorf("%w: the handle is for %d bytes, not %d", errs.ErrBounds, e.Bytes, bytes)
	}
	d := device(on)
	key := mappingKey{d.Context, e.Allocation}
	base, err := d.runtime.mappings.Acquire(key, func(base *uintptr) error {
		var open func(base *uintptr, handle IPCHandle, flags uint32) int32
		d.api.IPCOpen.Bind(&open)
		return d.Do(func() error {
			return d.api.check(d.api.IPCOpen, open(base, IPCHandle{Words: e.Allocation}, d.api.IPCLazyPeerAccess))
		})
	})
	if vendorlib.HasCode(err, ErrorPeerUnsupported) {
		err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return mk.Span{Memory: mk.Memory{Addr: base + uintptr(e.Offset), State: key}, Bytes: bytes}, err
}

func unimport(on mk.Device, m mk.Memory) error {
	d := device(on)
	if chunks, ok := m.State.(*importedChunks); ok {
		return chunks.close(d)
	}
	return d.runtime.mappings.Release(m.State.(mappingKey), func(base uintptr) error { return d.call(d.api.IPCClose, base) })
}

// expose always gives the address: the host and all devices share one address space, so it is no other memory's.
func expose(on mk.Device, s mk.Span) (mk.Exposure, error) {
	d := device(on)
	x := mk.Exposure{Addr: vendorlib.Address(s)}
	// Otherwise an adapter could read the memory before a "synchronous" copy of the program's had landed.
	if err := d.syncMemops(x.Addr); err != nil {
		return mk.Exposure{}, fmt.Errorf("%w: RDMA needs SYNC_MEMOPS, which memory from a pool or a mapping lacks: %w",
			errors.ErrUnsupported, err)
	}
	err := d.Do(func() error {
		descriptor, offset, ok := d.vendor.DMABuf(d.handle, x.Addr, s.Bytes)
		if !ok {
			return nil
		}
		defer shm.CloseFD(descriptor) // a child would inherit it, and keep the memory from being freed
		if kept, err := shm.Dup(descriptor); err == nil {
			x.DMABuf, x.Offset = os.NewFile(uintptr(kept), d.runtime.Name+" dma-buf"), offset
		}
		return nil
	})
	if err != nil {
		if x.DMABuf != nil {
			err = errors.Join(err, x.DMABuf.Close())
		}
		return mk.Exposure{}, err
	}
	return x, nil
}
