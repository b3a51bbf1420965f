package ze

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/mk"
)

// exportable is the State of memory that was allocated for export as a dma-buf. Other memory may be part of one of the
// driver's pools, at an offset that it does not tell.
type exportable struct{}

// allocExportable gives ordinary memory if the device has no other.
func (d *device) allocExportable(bytes int) (mk.Memory, error) {
	if len(d.tiles) > 1 { // a dma-buf would have only the first tile's part
		return d.alloc(bytes)
	}
	export := &flagsDesc{stype: stypeExportDesc, pNext: d.limitsFor(bytes), flags: externalDMABuf}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(export)
	m, err := d.allocWith(export, bytes)
	if err != nil {
		return d.alloc(bytes)
	}
	m.State = exportable{}
	return m, nil
}

// expose gives no address, as Level Zero does not promise that the host has nothing else there.
func (d *device) expose(s mk.Span) (mk.Exposure, error) {
	if _, ok := s.Memory.State.(exportable); !ok {
		return mk.Exposure{}, fmt.Errorf("%w: a dma-buf needs a new segment, on one tile of a device that exports them",
			errors.ErrUnsupported)
	}
	export := &exportFD{stype: stypeExportFD, flags: externalDMABuf, fd: -1}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(export)
	properties := allocationProperties{stype: stypeAllocationProperties, pNext: export}
	err := call(api.MemGetAllocProperties, d.context, s.Memory.Addr, uintptr(unsafe.Pointer(&properties)), 0)
	if err == nil && export.fd < 0 {
		err = errors.New("the driver gave no dma-buf")
	}
	if err != nil {
		return mk.Exposure{}, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	descriptor, err := duplicate(int(export.fd), -1) // the driver closes its own, with the allocation
	if err != nil {
		return mk.Exposure{}, err
	}
	return mk.Exposure{DMABuf: os.NewFile(uintptr(descriptor), "ze dma-buf"), Offset: s.Offset}, nil
}
