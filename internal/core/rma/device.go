package rma

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/mk"
)

// device is a SegmentDesc's part for a segment on a device.
type device struct {
	// own is the segment, if it is this process's. Neither changes.
	own *memkind.Segment
	// offer is what the owner tells its neighbours.
	offer deviceOffer

	// These are the owner's.
	skew     uint64        // see SegmentDesc
	changes  atomic.Uint64 // counts those to its words that the host knows of
	siblings []SegmentID   // see NoteSiblings; under SegmentTable.mu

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

	Mapped   bool // its device is a words.Mapped
	GPU      words.GPUID
	Coherent bool
}

var (
	thisProcess = sync.OnceValue(rand.Text)
	// processSegments holds the device segments of every rank in this process.
	processSegments sync.Map
)

// ownDevice makes one of this rank's segments ready for its neighbours.
func (st *SegmentTable) ownDevice(memory *memkind.Segment) *device {
	d := &device{own: memory, offer: deviceOffer{Process: thisProcess(), Key: rand.Text(), Class: memkind.ClassOf(memory.Buf.Kind()).Name}}
	d.offer.Wrapped, d.offer.Coherent = memory.Wrapped, memory.Coherent
	_, d.offer.Mapped = memkind.DeviceOf(memory.Buf.Kind()).State.(words.Mapped)
	span, _ := memkind.Span(memory.Buf) // it is new
	d.skew = uint64(span.Memory.Addr+uintptr(span.Offset)) % 8
	if gpu := st.gpus.of(memory.Buf.Kind()); gpu != nil {
		if d.offer.GPU = gpu.id; memory.Signals {
			_ = gpu.Prepare() // before the program's own kernel can wait on a word. If it fails, so will its next use
		}
	}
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
	if st.streams.blockers.Load() == 0 {
		st.mapDevice(desc)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.imported == nil {
		return memkind.Buf{}, nil, false
	}
	d.imported.transfers.Add(1)
	return d.imported.buf, d.imported.transfers.Done, true
}

// mapDevice imports a device segment, unless that has been tried on this rank's kinds. A GPU's driver waits for its streams first.
func (st *SegmentTable) mapDevice(desc *SegmentDesc) {
	d := desc.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if used := st.kinds.used.Load(); d.own == nil && d.imported == nil && d.handle != nil && d.triedOn != used {
		d.triedOn = used
		if err := d.importOn(*used, int(desc.size)); err != nil && st.Engine.Err(desc.id.Rank()) == nil {
			warn.Once("a segment of rank %d could not be mapped, so transfers to and from it are staged through the host: %v",
				desc.id.Rank(), err)
		}
	}
}

// NoteSiblings says that one of this rank's segments is part of an array with others, which its streams may come to use.
func (st *SegmentTable) NoteSiblings(own SegmentID, all []SegmentID) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if desc := st.descs[own]; desc != nil && desc.device != nil {
		for _, id := range all {
			if id != own && st.neighbours.Doorbell(id.Rank()) != nil {
				desc.device.siblings = append(desc.device.siblings, id)
				st.unmapped.Store(true)
			}
		}
	}
}

// mapSiblings precedes a wait on a GPU's stream, after which nothing can be mapped until that has ended.
func (st *SegmentTable) mapSiblings() {
	if st.streams.blockers.Load() != 0 || !st.unmapped.Swap(false) {
		return
	}
	var siblings []SegmentID
	st.mu.Lock()
	for _, desc := range st.descs {
		if d := desc.device; d != nil {
			siblings, d.siblings = append(siblings, d.siblings...), nil
		}
	}
	st.mu.Unlock()
	for _, id := range siblings {
		if desc, err := st.desc(id); err == nil && desc.device != nil && desc.device.offer.GPU != (words.GPUID{}) {
			st.mapDevice(desc)
		}
	}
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
