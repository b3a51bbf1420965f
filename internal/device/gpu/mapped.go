package gpu

import (
	"errors"
	"fmt"
	"structs"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// Mapped memory is a reserved range of addresses, to which the program has mapped chunks that it created one by one.
// The driver describes, shares and grants access to each chunk by itself, while a buffer may span many.

// Values that are the same for both vendors. Each vendor's tests compare them with its header.
const (
	HandleDescriptor   = 1
	LocationDevice     = 1
	AccessReadWrite    = 3
	ErrorInvalidValue  = 1
	ErrorInvalidDevice = 101
	ErrorNotSupported  = 801
)

// An Access is CUmemAccessDesc or hipMemAccessDesc. Its first two fields are CUmemLocation or hipMemLocation.
type Access struct {
	_                   structs.HostLayout
	Type, Device, Flags int32
}

// A MappingAPI is the part of an [API] that is for mapped memory.
type MappingAPI struct {
	ReserveAddresses dl.Func `cu:"cuMemAddressReserve" hip:"hipMemAddressReserve?"`
	FreeAddresses    dl.Func `cu:"cuMemAddressFree" hip:"hipMemAddressFree?"`
	Map              dl.Func `cu:"cuMemMap" hip:"hipMemMap?"`
	Unmap            dl.Func `cu:"cuMemUnmap" hip:"hipMemUnmap?"`
	GetAccess        dl.Func `cu:"cuMemGetAccess" hip:"hipMemGetAccess?"`
	SetAccess        dl.Func `cu:"cuMemSetAccess" hip:"hipMemSetAccess?"`
	RetainChunk      dl.Func `cu:"cuMemRetainAllocationHandle" hip:"hipMemRetainAllocationHandle?"`
	ReleaseChunk     dl.Func `cu:"cuMemRelease" hip:"hipMemRelease?"`
	ExportChunk      dl.Func `cu:"cuMemExportToShareableHandle" hip:"hipMemExportToShareableHandle?"`
	ImportChunk      dl.Func `cu:"cuMemImportFromShareableHandle" hip:"hipMemImportFromShareableHandle?"`

	// How a library departs from CUDA's.
	NoMappings        bool // the functions are missing, or are stubs
	RetainMayCrash    bool // on memory that is not mapped
	RetainIsUncounted bool // so ReleaseChunk would take away the program's own reference
	ImportByPointer   bool // ImportChunk takes the address of a descriptor
}

// A chunk is the addresses of one mapping.
type chunk struct{ start, end uintptr }

// mappedMemory is the State of the program's mapped memory.
type mappedMemory struct {
	chunks  []chunk  // in order, with no gaps
	granted sync.Map // has the numbers of other devices that are known to reach them all
}

// isMapped reports whether an address is in a chunk. The caller is within Do.
func (d *Device) isMapped(address uintptr) bool {
	if d.api.NoMappings {
		return false
	}
	if d.api.RetainMayCrash {
		_, err := d.mayUse(address)
		return err == nil
	}
	return d.withChunk(address, func(uintptr) error { return nil }) == nil
}

// withChunk calls f with the handle of the chunk that is mapped at an address. The caller is within Do.
func (d *Device) withChunk(address uintptr, f func(handle uintptr) error) error {
	var handle uintptr
	if err := d.api.Call(d.api.RetainChunk, uintptr(unsafe.Pointer(&handle)), address); err != nil {
		return err
	}
	if d.api.RetainIsUncounted {
		return f(handle)
	}
	return errors.Join(f(handle), d.api.Call(d.api.ReleaseChunk, handle))
}

func (d *Device) fullAccess() *Access {
	return &Access{Type: LocationDevice, Device: int32(d.Index), Flags: AccessReadWrite}
}

// mayUse reports whether the device may read and write the chunk at an address. The caller is within Do.
func (d *Device) mayUse(address uintptr) (bool, error) {
	var flags uint64
	err := d.api.Call(d.api.GetAccess, uintptr(unsafe.Pointer(&flags)), uintptr(unsafe.Pointer(d.fullAccess())), address)
	return flags == AccessReadWrite, err
}

// wrapMapped finds the chunks under some bytes, of which the first is mapped. The caller is within Do.
func (d *Device) wrapMapped(address uintptr, bytes int) (mk.Memory, error) {
	m := new(mappedMemory)
	for at := address; ; {
		c, err := d.chunkAt(at)
		if err != nil {
			return mk.Memory{}, err
		}
		m.chunks, at = append(m.chunks, c), c.end
		if at-address >= uintptr(bytes) {
			return mk.Memory{Addr: address, State: m}, nil
		}
		if !d.isMapped(at) {
			return mk.Memory{}, fmt.Errorf("%w: %d bytes are mapped from %#x on, not %d: nothing is mapped at %#x",
				errs.ErrBounds, at-address, address, bytes, at)
		}
	}
}

// chunkAt checks each chunk, since those of one range may be on different devices, or on the host.
func (d *Device) chunkAt(address uintptr) (chunk, error) {
	if _, err := d.locateOwn(address); err != nil {
		return chunk{}, err
	}
	switch may, err := d.mayUse(address); {
	case err != nil:
		return chunk{}, err
	case !may:
		return chunk{}, fmt.Errorf("device %d may not read and write the mapping at %#x: grant that with %s",
			d.Index, address, d.api.SetAccess.Name)
	}
	base, size, err := d.allocationOf(address)
	if err == nil && address-base >= size {
		err = fmt.Errorf("the driver puts %#x in a mapping of %d bytes at %#x", address, size, base)
	}
	return chunk{base, base + size}, err
}

// checkPeer fails unless the program has granted another device access. Enabling peer access does not do that.
func (m *mappedMemory) checkPeer(d *Device) error {
	if _, known := m.granted.Load(d.Index); known {
		return nil
	}
	may := true
	err := d.Do(func() (err error) {
		for i := 0; i < len(m.chunks) && may && err == nil; i++ {
			may, err = d.mayUse(m.chunks[i].start)
		}
		return err
	})
	if err != nil {
		warn.Once("%s: the access of device %d to a mapping is not known, so transfers go through the host: %v", d.runtime.Name, d.Index, err)
	}
	if err != nil || !may {
		return fmt.Errorf("%w: device %d has not been granted access to the mapping", errors.ErrUnsupported, d.Index)
	}
	m.granted.Store(d.Index, nil)
	return nil
}
