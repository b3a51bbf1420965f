package ze

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// alignment is a cache line, which is more than any Go type needs.
const alignment = 64

// relaxedLimits is chained to the description of a large allocation. As a global, it needs no pinning.
var relaxedLimits = flagsDesc{stype: stypeRelaxedLimitsDesc, flags: relaxMaxSize}

// limitsFor lifts the limit on one allocation where need be: it is 4 GiB on some devices with far more memory.
func (d *device) limitsFor(bytes int) *flagsDesc {
	if uint64(bytes) <= d.properties.maxMemAllocSize {
		return nil
	}
	return &relaxedLimits
}

func (d *device) alloc(bytes int) (mk.Memory, error) { return d.allocWith(d.limitsFor(bytes), bytes) }

func (d *device) allocWith(extensions *flagsDesc, bytes int) (mk.Memory, error) {
	desc := deviceAllocDesc{stype: stypeDeviceAllocDesc, pNext: extensions}
	var address uintptr
	err := call(api.MemAllocDevice, d.context, uintptr(unsafe.Pointer(&desc)), uintptr(bytes), alignment, d.handle,
		uintptr(unsafe.Pointer(&address)))
	if err != nil {
		return mk.Memory{}, err
	}
	// A driver may overcommit. This reports exhaustion now, and not at the memory's first use.
	m := mk.Memory{Addr: address}
	if err := call(api.ContextMakeMemoryResident, d.context, d.handle, address, uintptr(bytes)); err != nil {
		return mk.Memory{}, errors.Join(err, d.free(m))
	}
	return m, nil
}

func (d *device) allocPinned(bytes int) (mk.Memory, error) {
	desc := flagsDesc{stype: stypeHostAllocDesc, pNext: d.limitsFor(bytes)}
	var address uintptr
	err := call(api.MemAllocHost, d.context, uintptr(unsafe.Pointer(&desc)), uintptr(bytes), alignment,
		uintptr(unsafe.Pointer(&address)))
	return vendorlib.Pinned(address, bytes, err)
}

func (d *device) free(m mk.Memory) error { return call(api.MemFree, d.context, m.Addr) }

// memInfo leaves what is free unknown. Only Sysman tells that, and it must be turned on for the whole process.
func (d *device) memInfo() (free, total int, err error) {
	memories, err := vendorlib.List(memoryProperties{stype: stypeMemoryProperties}, func(count *uint32, into *memoryProperties) error {
		return call(api.DeviceGetMemoryProperties, d.handle, uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(into)))
	})
	for _, m := range memories {
		total += int(m.totalSize)
	}
	if err == nil && total == 0 {
		err = fmt.Errorf("%w: the driver lists no memory for the device", errors.ErrUnsupported)
	}
	return -1, total, err
}

func (d *device) createSegment(bytes int, wrap *mk.Span) (mk.Memory, error) {
	switch {
	case bytes == 0:
		return mk.Memory{}, nil
	case wrap != nil:
		return mk.Memory{}, d.checkOwn(vendorlib.Address(*wrap), bytes)
	}
	m, err := d.allocExportable(bytes)
	if err != nil {
		return mk.Memory{}, err
	}
	if err := d.zero(m.Addr, bytes); err != nil {
		return mk.Memory{}, errors.Join(err, d.free(m))
	}
	return m, nil
}

func (d *device) destroySegment(m mk.Memory) error {
	if m.Addr == 0 { // empty, or wrapped
		return nil
	}
	return d.free(m)
}

func (d *device) wrapMemory(native any, bytes int) (mk.Memory, error) {
	pointer, ok := native.(uintptr)
	if !ok {
		return mk.Memory{}, errNotFromHere(native)
	}
	return mk.Memory{Addr: pointer}, d.checkOwn(pointer, bytes)
}

// checkOwn fails unless the bytes lie in one allocation on this device.
func (d *device) checkOwn(pointer uintptr, bytes int) error {
	if pointer == 0 {
		return errors.New("the pointer is null")
	}
	properties, owner := allocationProperties{stype: stypeAllocationProperties}, uintptr(0)
	err := call(api.MemGetAllocProperties, d.context, pointer,
		uintptr(unsafe.Pointer(&properties)), uintptr(unsafe.Pointer(&owner)))
	switch {
	case err != nil:
		return err
	case properties.typ == memoryHost:
		return fmt.Errorf("%#x is host memory (ZE_MEMORY_TYPE_HOST): use zeMemAllocDevice", pointer)
	case properties.typ == memoryShared:
		return fmt.Errorf("%#x is memory that migrates (ZE_MEMORY_TYPE_SHARED): use zeMemAllocDevice", pointer)
	case properties.typ != memoryDevice:
		return fmt.Errorf("%#x is not device memory of the kind's context (ZE_MEMORY_TYPE_UNKNOWN)", pointer)
	case owner != d.handle:
		return fmt.Errorf("%#x is memory of another device", pointer)
	}
	_, err = d.baseOf(pointer, bytes)
	return err
}

// baseOf returns the start of the allocation that holds all of the bytes.
func (d *device) baseOf(pointer uintptr, bytes int) (base uintptr, err error) {
	var size uintptr
	err = call(api.MemGetAddressRange, d.context, pointer,
		uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)))
	if err != nil {
		return 0, err
	}
	if offset := pointer - base; offset > size || uintptr(bytes) > size-offset {
		return 0, fmt.Errorf("%d bytes at offset %d run past the end of the allocation (%d bytes)", bytes, offset, size)
	}
	return base, nil
}
