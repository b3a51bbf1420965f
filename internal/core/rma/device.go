package rma

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/mk"
)

// device is a SegmentDesc's part for a segment on a device.
type device struct {
	// own is the segment, if it is this process's. Neither changes.
	own *memkind.Segment
	// offer is what the owner tells its neighbours.
	offer deviceOffer

	unimporting sync.Mutex // so that nobody returns while another is still at it

	mu       sync.Mutex
	handle   *mk.Handle // nil if this process cannot import the segment, or no longer may
	triedOn  *[]*mk.Kind
	imported *importedMemory
}

// importedMemory is another process's segment, mapped on one of this rank's kinds.
type importedMemory struct {
	buf       memkind.Buf
	transfers sync.WaitGroup
}

// A deviceOffer follows a description to a neighbour. The handle's file, if any, travels beside it.
type deviceOffer struct {
	Process  string // a driver cannot import what its own process has exported
	Key      string // in processSegments
	Class    string
	Wrapped  bool // it may share memory with another segment
	Exported bool
	Handle   []byte
}

var (
	thisProcess = sync.OnceValue(rand.Text)
	// processSegments holds the device segments of every rank in this process.
	processSegments sync.Map
)

// ownDevice makes one of this rank's segments ready for its neighbours.
func (st *SegmentTable) ownDevice(memory *memkind.Segment) *device {
	d := &device{own: memory, offer: deviceOffer{Process: thisProcess(), Key: rand.Text(), Class: memkind.ClassOf(memory.Buf.Kind()).Name}}
	d.offer.Wrapped = memory.Wrapped
	if st.hasNeighbour() {
		if d.handle = memory.Export(); d.handle != nil {
			d.offer.Exported, d.offer.Handle = true, d.handle.Data
		}
	}
	return d
}

func (st *SegmentTable) hasNeighbour() bool {
	for rank := range st.Engine.Size {
		if rank != st.Engine.Rank && st.neighbours.Doorbell(rank) != nil {
			return true
		}
	}
	return false
}

// share tells a neighbour how to reach one of this rank's segments.
func (d *device) share(sendFile func(fd int)) []byte {
	if d.handle != nil && d.handle.File != nil {
		sendFile(int(d.handle.File.Fd()))
	}
	note, _ := msgpack.Marshal(&d.offer) // cannot fail for this type
	return note
}

// othersDevice reads what share wrote, and takes over fd. A rank that is not a neighbour has neither.
func othersDevice(note []byte, fd int) (*device, error) {
	d := &device{handle: new(mk.Handle)}
	if fd >= 0 {
		d.handle.File = os.NewFile(uintptr(fd), "device memory")
	}
	if len(note) > 0 && msgpack.Unmarshal(note, &d.offer) != nil {
		return nil, errors.Join(wire.ErrMalformed, d.release())
	}
	d.handle.Data = d.offer.Handle
	if d.offer.Process == thisProcess() {
		found, _ := processSegments.Load(d.offer.Key)
		d.own, _ = found.(*memkind.Segment)
	} else if d.offer.Exported {
		return d, nil
	}
	return d, d.release()
}

// reachDevice returns a device segment's memory if this process has it or can map it. The caller calls done, if that
// is not nil, when it has finished.
func (st *SegmentTable) reachDevice(desc *SegmentDesc) (buf memkind.Buf, done func(), ok bool) {
	d := desc.device
	if d.own != nil {
		return d.own.Buf, nil, true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if used := st.kinds.used.Load(); d.imported == nil && d.handle != nil && d.triedOn != used {
		d.triedOn = used
		if err := d.importOn(*used, int(desc.size)); err != nil && st.Engine.Err(desc.id.Rank()) == nil {
			warn.Once("a segment of rank %d could not be mapped, so transfers to and from it are staged through the host: %v",
				desc.id.Rank(), err)
		}
	}
	if d.imported == nil {
		return memkind.Buf{}, nil, false
	}
	d.imported.transfers.Add(1)
	return d.imported.buf, d.imported.transfers.Done, true
}

// importOn maps the segment on the first kind that can. If none does, it returns a failure that was more than a refusal,
// as between devices with no path between them. The caller holds d.mu.
func (d *device) importOn(kinds []*mk.Kind, bytes int) (failure error) {
	for _, k := range kinds {
		if memkind.ClassOf(k).Name != d.offer.Class {
			continue
		}
		switch buf, err := memkind.Import(k, *d.handle, bytes); {
		case err == nil:
			d.imported = &importedMemory{buf: buf}
			return nil
		case !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, errs.ErrClosed):
			failure = fmt.Errorf("on %s: %w", k, err)
		}
	}
	return failure
}

// unimport ends the mapping, after the transfers that use it, if it is on kind k or k is nil.
func (d *device) unimport(k *mk.Kind) error {
	d.unimporting.Lock()
	defer d.unimporting.Unlock()
	d.mu.Lock()
	imported := d.imported
	if imported == nil || k != nil && imported.buf.Kind() != k {
		d.mu.Unlock()
		return nil
	}
	d.imported = nil
	d.mu.Unlock()
	imported.transfers.Wait()
	return memkind.Unimport(imported.buf)
}

// release gives up another rank's segment for good. It may be repeated, and blocks if that has been imported.
func (d *device) release() (err error) {
	d.mu.Lock()
	if d.handle != nil && d.handle.File != nil {
		err = d.handle.File.Close()
	}
	d.handle = nil
	d.mu.Unlock()
	return errors.Join(err, d.unimport(nil))
}

func (st *SegmentTable) othersDevices() (devices []*device) {
	st.mu.RLock()
	defer st.mu.RUnlock()
	for _, desc := range st.descs {
		if desc.device != nil && desc.memory == nil {
			devices = append(devices, desc.device)
		}
	}
	return devices
}

// Unimport gives up every mapping of another process's device memory. Drivers want that done before its owner frees it.
func (st *SegmentTable) Unimport() (err error) {
	for _, d := range st.othersDevices() {
		err = errors.Join(err, d.release())
	}
	return err
}
