package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// plainMemory is the State of memory from [API.Alloc]. Peer access and SYNC_MEMOPS cover no other.
type plainMemory struct{}

func alloc(on mk.Device, bytes int) (mk.Memory, error) {
	d, m := device(on), mk.Memory{State: plainMemory{}}
	err := d.call(d.api.Alloc, uintptr(unsafe.Pointer(&m.Addr)), uintptr(bytes))
	return m, err
}

func free(on mk.Device, m mk.Memory) error { return device(on).call(device(on).api.Free, m.Addr) }

func memInfo(on mk.Device) (free, total int, err error) {
	err = device(on).call(device(on).api.MemInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

// allocPinned maps the memory, as kernels poll it and HIP makes it coherent only then.
func allocPinned(on mk.Device, bytes int) (mk.Memory, error) {
	d := device(on)
	var address uintptr
	err := d.call(d.api.AllocHost, uintptr(unsafe.Pointer(&address)), uintptr(bytes), HostPortable|HostMapped)
	return vendorlib.Pinned(address, bytes, err)
}

func freePinned(on mk.Device, m mk.Memory) error {
	return device(on).call(device(on).api.FreeHost, m.Addr)
}

// withCoherentSegments has a class meet [mk.SegmentCreateArgs.Coherent].
func withCoherentSegments(c *mk.Class) *mk.Class {
	ordinary := c.SegmentCreate
	coherent := vendorlib.WithSegments(&mk.Class{Alloc: allocCoherent, Free: free}, zeroSegment, adoptSegment).SegmentCreate
	c.SegmentCreate = func(a mk.SegmentCreateArgs) (mk.Memory, error) {
		if a.Coherent {
			return coherent(a)
		}
		return ordinary(a)
	}
	return c
}

func allocCoherent(on mk.Device, bytes int) (mk.Memory, error) {
	d, m := device(on), mk.Memory{State: plainMemory{}}
	err := d.Do(func() (err error) {
		m.Addr, err = d.vendor.AllocCoherent(bytes)
		return err
	})
	return m, err
}

func zeroSegment(on mk.Device, m mk.Memory, bytes int) error {
	d := device(on)
	if err := d.syncMemops(m.Addr); err != nil {
		return err
	}
	return d.onCopier(func(copier uintptr) error { return d.api.Call(d.api.SetBytes, m.Addr, 0, uintptr(bytes), copier) })
}

func adoptSegment(on mk.Device, m mk.Memory) error {
	if m.Host != nil {
		return errors.New("host memory cannot be a device's segment")
	}
	err := device(on).syncMemops(m.Addr)
	if _, plain := m.State.(plainMemory); !plain {
		return nil
	}
	return err
}

// syncMemops makes the program's own "synchronous" copies land before they return, so that it can then tell a peer.
func (d *Device) syncMemops(address uintptr) error {
	if !d.api.SetPointerAttribute.Found() {
		return nil
	}
	on := uint32(1)
	return d.call(d.api.SetPointerAttribute, uintptr(unsafe.Pointer(&on)), PointerSyncMemops, address)
}

func wrapMemory(on mk.Device, native any, bytes int) (m mk.Memory, err error) {
	address, err := nativeHandle(native)
	if err == nil {
		err = device(on).Do(func() (err error) {
			m, err = device(on).wrap(address, bytes)
			return err
		})
	}
	return m, err
}

// locateOwn fails unless an address is in this device's memory. The caller is within Do.
func (d *Device) locateOwn(address uintptr) (Location, error) {
	at, err := d.vendor.Locate(address)
	switch {
	case err != nil:
		err = fmt.Errorf("%#x is not a device pointer: %w", address, err)
	case at.Managed:
		err = fmt.Errorf("%w: %#x is managed memory, whose pages move", errors.ErrUnsupported, address)
	case !at.OnDevice:
		err = fmt.Errorf("%#x is not a device pointer: it is host memory", address)
	case at.Index != d.Index:
		err = fmt.Errorf("%#x is on device %d", address, at.Index)
	case at.Context != 0 && at.Context != d.Context:
		err = fmt.Errorf("%#x belongs to another context, %#x: wrap that", address, at.Context)
	}
	return at, err
}

// wrap is called within Do.
func (d *Device) wrap(address uintptr, bytes int) (mk.Memory, error) {
	at, err := d.locateOwn(address)
	if err != nil {
		return mk.Memory{}, err
	}
	if d.isMapped(address) {
		return d.wrapMapped(address, bytes)
	}
	base, size, err := d.allocationOf(address)
	if err != nil {
		return mk.Memory{}, err
	}
	if left := base + size - address; uintptr(bytes) > left {
		return mk.Memory{}, fmt.Errorf("%w: the allocation has %d bytes from %#x on, not %d",
			errs.ErrBounds, left, address, bytes)
	}
	if at.Context == 0 {
		return mk.Memory{Addr: address}, nil
	}
	return mk.Memory{Addr: address, State: plainMemory{}}, nil
}

func (d *Device) allocationOf(address uintptr) (base, size uintptr, err error) {
	err = d.call(d.api.AddressRange, uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), address)
	return base, size, err
}

// pageable reports whether a span is host memory that is not known to be pinned.
func pageable(s mk.Span) bool { return s.Memory.Host != nil && s.Memory.Addr == 0 }

func copyNow(on mk.Device, dst, src mk.Span) error {
	d := device(on)
	if !d.Crowded() {
		return d.copyByDriver(dst, src)
	}
	return d.inbox.Route(
		func() error { return d.copyByDriver(dst, src) },
		func(move words.Copier) error { return move(dst, src, pieces.One(dst.Bytes)) })
}

func (d *Device) copyByDriver(dst, src mk.Span) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for _, s := range [...]mk.Span{dst, src} {
		if pageable(s) {
			pinner.Pin(&s.Host()[0])
		}
	}
	return d.onCopier(func(copier uintptr) error {
		return d.vendor.Copy(vendorlib.Address(dst), vendorlib.Address(src), dst.Bytes, copier)
	})
}

// onCopier enqueues work on a stream that has no other, and waits for it.
func (d *Device) onCopier(enqueue func(copier uintptr) error) error {
	copier := <-d.copiers
	defer func() { d.copiers <- copier }()
	return d.Do(func() error {
		// Even work that was refused may have begun, and its memory is about to be given back.
		return cmp.Or(enqueue(copier), d.api.Call(d.api.StreamSync, copier))
	})
}
