package gpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/shm"
	"github.com/gogex/gogex/mk"
)

// exportedChunks is the Data of a handle for mapped memory, in little-endian order: the span's offset in its first
// chunk, its length, and that of all its chunks. The handle's File leads to a dispenser of their descriptors.
type exportedChunks struct{ Offset, Bytes, Total uint64 }

// A sharedChunk is a chunk's descriptor and size.
type sharedChunk struct {
	descriptor int
	bytes      uint64
}

func closeChunks(chunks []sharedChunk) {
	for _, c := range chunks {
		shm.CloseFD(c.descriptor)
	}
}

// export takes every descriptor now, so that an importer never waits for this process's driver.
func (m *mappedMemory) export(d *Device, address uintptr, bytes int) (h mk.Handle, err error) {
	var shared []sharedChunk
	e := exportedChunks{Bytes: uint64(bytes)}
	err = d.Do(func() error {
		for _, c := range m.chunks {
			if c.end <= address || c.start >= address+uintptr(bytes) {
				continue
			}
			if len(shared) == 0 {
				e.Offset = uint64(address - c.start)
			}
			size := uint64(c.end - c.start)
			e.Total += size
			err := d.withChunk(c.start, func(handle uintptr) error {
				descriptor, err := d.exportChunk(handle)
				if err == nil {
					shared = append(shared, sharedChunk{descriptor, size})
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	var giver *dispenser
	if err == nil {
		giver, h.File, err = newDispenser(shared)
	}
	if err != nil {
		closeChunks(shared)
		return mk.Handle{}, err
	}
	d.runtime.dispensers.Store(h.File, giver)
	h.Data, _ = binary.Append(nil, binary.LittleEndian, e) // its size is fixed
	return h, nil
}

func (d *Device) exportChunk(handle uintptr) (int, error) {
	var made int32
	err := d.api.Call(d.api.ExportChunk, uintptr(unsafe.Pointer(&made)), handle, HandleDescriptor, 0)
	if vendorlib.HasCode(err, ErrorInvalidValue, ErrorNotSupported) {
		return 0, fmt.Errorf("mapped memory can be shared only if it was created with the handle type of POSIX file descriptors: %w", err)
	} else if err != nil {
		return 0, err
	}
	defer shm.CloseFD(int(made)) // a child would inherit it, and keep the memory from being freed
	return shm.Dup(int(made))
}

func unexport(on mk.Device, h mk.Handle) error {
	if giver, found := device(on).runtime.dispensers.LoadAndDelete(h.File); found {
		return giver.(*dispenser).close()
	}
	return nil
}

// importedChunks is the State of another process's mapped memory: a range of this one's, and what is mapped to it.
type importedChunks struct {
	base, bytes uintptr
	chunks      []chunk
}

func (d *Device) importChunks(h mk.Handle, bytes int) (mk.Span, error) {
	var e exportedChunks
	switch n, err := binary.Decode(h.Data, binary.LittleEndian, &e); {
	case err != nil || n != len(h.Data):
		return mk.Span{}, fmt.Errorf("a handle of mapped memory has %d bytes, not %d", binary.Size(e), len(h.Data))
	case uint64(bytes) > e.Bytes || e.Bytes > e.Total || e.Offset > e.Total-e.Bytes:
		return mk.Span{}, fmt.Errorf("%w: the handle is for %d bytes at %d of %d, not %d", errs.ErrBounds, e.Bytes, e.Offset, e.Total, bytes)
	case d.api.NoMappings:
		return mk.Span{}, fmt.Errorf("%w: the library is too old to map memory", errors.ErrUnsupported)
	}
	m := &importedChunks{bytes: uintptr(e.Total)}
	if err := d.call(d.api.ReserveAddresses, uintptr(unsafe.Pointer(&m.base)), m.bytes, 0, 0, 0); err != nil {
		return mk.Span{}, err
	}
	next := m.base
	err := collectChunks(h.File, e.Total, func(c sharedChunk) error {
		at := chunk{next, next + uintptr(c.bytes)}
		next = at.end
		return d.Do(func() error { return m.add(d, at, c.descriptor) })
	})
	if err != nil {
		return mk.Span{}, errors.Join(err, m.close(d))
	}
	return mk.Span{Memory: mk.Memory{Addr: m.base + uintptr(e.Offset), State: m}, Bytes: bytes}, nil
}

// add maps a chunk, and grants access at once: some releases of HIP need the descriptor until then.
func (m *importedChunks) add(d *Device, c chunk, descriptor int) (err error) {
	api, number := d.api, int32(descriptor)
	var handle uintptr
	if api.ImportByPointer {
		err = api.Call(api.ImportChunk, uintptr(unsafe.Pointer(&handle)), uintptr(unsafe.Pointer(&number)), HandleDescriptor)
	} else {
		err = api.Call(api.ImportChunk, uintptr(unsafe.Pointer(&handle)), uintptr(number), HandleDescriptor)
	}
	if err != nil {
		return err
	}
	if err = api.Call(api.Map, c.start, c.end-c.start, 0, handle, 0); err == nil {
		m.chunks = append(m.chunks, c)
		err = api.Call(api.SetAccess, c.start, c.end-c.start, uintptr(unsafe.Pointer(d.fullAccess())), 1)
		if vendorlib.HasCode(err, ErrorInvalidDevice, ErrorPeerUnsupported) { // there is no path to the chunk's device
			err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		}
	}
	return errors.Join(err, api.Call(api.ReleaseChunk, handle)) // the mapping keeps the memory
}

// close unmaps one chunk at a time, as HIP takes no more.
func (m *importedChunks) close(d *Device) error {
	return d.Do(func() (err error) {
		for _, c := range m.chunks {
			err = errors.Join(err, d.api.Call(d.api.Unmap, c.start, c.end-c.start))
		}
		return errors.Join(err, d.api.Call(d.api.FreeAddresses, m.base, m.bytes))
	})
}
