package rma

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
	"github.com/gogex/gogex/mk"
)

// A SegmentDesc is a segment descriptor: what this rank knows of a segment. A mapping stays safe to touch for as long
// as its descriptor is reachable, but Close may put blank pages in its place. So a brief access counts no users, and
// asks afterwards whether it has lost to Close. One whose effects cannot be taken back pins the memory instead, as does
// any access to wrapped memory.
type SegmentDesc struct {
	mappedID SegmentID // id if the memory is mapped and needs no pin; else notMapped(id)
	size     uint64
	base     unsafe.Pointer     // nil if this process cannot reach the memory
	doorbell *doorbell.Doorbell // the owner's, where base is not nil or a neighbour's device is
	handling *atomic.Uint64     // the engine's Mark
	zones    zones              // zero unless the memory is shared
	closed   atomic.Bool        // set before pins is read or the memory goes, and read after pins is raised

	meter        *engine.Meter // may be nil
	id           SegmentID
	skew         uint64               // the first byte's address, modulo 8
	region       *shm.Region          // of a neighbour's
	lease        *shm.Lease           // on the owner
	device       *device              // nil for host memory
	window       *conduit.Window      // nil unless this rank reaches the segment by RDMA
	registration conduit.Registration // on the owner, if others can
	memory       *memkind.Segment     // on the owner
	knowers      map[int]struct{}     // on the owner, under SegmentTable.mu: the ranks that have a descriptor
	lent         atomic.Bool          // on the owner: a slice of it has been the buffer of a non-blocking transfer
	pins         atomic.Int32         // lowering it publishes an access to the closer
}

// notMapped returns a mappedID that no address can match, as it belongs in another slot than id.
func notMapped(id SegmentID) SegmentID { return id ^ 1 }

// slot spreads a rank's segments, and keeps the ranks of one array apart.
func slot(id SegmentID) uint32 { return (uint32(id>>32)*2531 + uint32(id)) % recentDescs }

// Mapped returns the descriptor through which the bytes at a can be loaded and stored, if that takes no further work.
// On nil, or if the descriptor is Closed after the access, the caller takes the general path, which explains why.
func (st *SegmentTable) Mapped(a Addr, bytes uintptr) *SegmentDesc {
	desc := st.recent[slot(a.Segment)].Load()
	if desc == nil || desc.mappedID != a.Segment || uint64(a.Offset) > desc.size || uint64(bytes) > desc.size-uint64(a.Offset) ||
		desc.handling.Load() != 0 {
		return nil
	}
	return desc
}

// At returns the address of an offset. The caller keeps desc alive until it has done with the memory, as Closed does.
func (desc *SegmentDesc) At(offset int64) unsafe.Pointer { return unsafe.Add(desc.base, offset) }

func (desc *SegmentDesc) bytes(offset int64, n int) []byte {
	if n == 0 {
		return nil
	}
	return raw.At(desc.At(offset), n)
}

func (desc *SegmentDesc) check(offset int64, bytes int) error {
	if uint64(offset) > desc.size || uint64(bytes) > desc.size-uint64(offset) {
		return overrun(desc.size)
	}
	return nil
}

func (desc *SegmentDesc) checkWord(offset int64, size int) error {
	if err := desc.check(offset, size); err != nil {
		return err
	}
	if past := (uint64(offset) + desc.skew) & uint64(size-1); past != 0 {
		return fmt.Errorf("misaligned: the address is %d past a multiple of %d", past, size)
	}
	return nil
}

// Closed reports whether the segment has been closed, so that an access just made may have met blank pages.
func (desc *SegmentDesc) Closed() bool { return desc.closed.Load() }

// whyClosed is for a descriptor that is.
func (st *SegmentTable) whyClosed(desc *SegmentDesc) error {
	return cmp.Or(st.Engine.Err(desc.id.Rank()), errSegmentClosed)
}

// pin reports whether this process can touch the memory, and if so keeps it there until Unpin. An access to a
// segment that has just closed goes on as a message, which is refused.
func (desc *SegmentDesc) pin() bool {
	if desc.base == nil {
		return false
	}
	if desc.pins.Add(1); desc.Closed() {
		desc.Unpin()
		return false
	}
	return true
}

// Unpin lets Close have the memory.
func (desc *SegmentDesc) Unpin() { desc.pins.Add(-1) }

// enter is pin for a brief access, which leave ends.
func (desc *SegmentDesc) enter() bool {
	if desc.mappedID == desc.id {
		return !desc.Closed()
	}
	return desc.pin()
}

// leave reports whether the access was to the segment's memory.
func (desc *SegmentDesc) leave() bool {
	if desc.mappedID == desc.id {
		return !desc.Closed()
	}
	desc.Unpin()
	return true
}

// release gives up the memory of a descriptor that has been removed.
func (desc *SegmentDesc) release() error {
	for desc.pins.Load() != 0 {
		time.Sleep(50 * time.Microsecond)
	}
	switch {
	case desc.memory != nil:
		if desc.device != nil {
			processSegments.Delete(desc.device.offer.Key)
		}
		return errors.Join(deregister(desc.registration), desc.memory.Destroy())
	case desc.device != nil:
		return desc.device.release()
	case desc.region != nil:
		desc.region.Close()
	}
	return nil
}

// known returns the descriptor of a segment if this rank has one.
func (st *SegmentTable) known(id SegmentID) *SegmentDesc {
	if desc := st.recent[slot(id)].Load(); desc != nil && desc.id == id {
		return desc
	}
	st.mu.RLock()
	defer st.mu.RUnlock()
	desc := st.descs[id]
	if desc != nil && desc.meter == nil {
		st.recent[slot(id)].Store(desc)
	}
	return desc
}

// add and remove are called with st.mu held.
func (st *SegmentTable) add(desc *SegmentDesc) {
	st.descs[desc.id], desc.handling = desc, st.Engine.Mark()
	if desc.region != nil {
		st.nearby.Store(st.nearby.Load().with(desc))
	}
	if desc.meter = st.Engine.Meter; desc.meter == nil {
		st.recent[slot(desc.id)].Store(desc)
	}
}

func (st *SegmentTable) remove(desc *SegmentDesc) {
	desc.closed.Store(true)
	if desc.device != nil {
		st.streams.refuseGraphs(desc)
	}
	if desc.device != nil && desc.memory == nil {
		st.failStreams(desc)
	}
	if desc.window != nil {
		desc.window.Revoked.Store(true)
	}
	if desc.region != nil {
		st.nearby.Store(st.nearby.Load().without(desc))
	}
	delete(st.descs, desc.id)
	st.recent[slot(desc.id)].CompareAndSwap(desc, nil)
}

// resolve returns the descriptor of the bytes at a, or why they cannot be accessed. It may wait for the owner.
func (st *SegmentTable) resolve(a Addr, bytes int) (*SegmentDesc, error) {
	desc, err := st.desc(a.Segment)
	if err != nil {
		return nil, err
	}
	return desc, desc.check(a.Offset, bytes)
}

// desc is the way of every transfer and atomic, which a handler may not make.
func (st *SegmentTable) desc(id SegmentID) (*SegmentDesc, error) {
	if err := st.Engine.OutsideHandler(); err != nil {
		return nil, err
	}
	if desc := st.known(id); desc != nil {
		return desc, nil
	}
	return st.learn(id)
}

// resolveHere is resolve for the bytes' address, which a handler may have too. It gives no descriptor if that would
// wait for a distant rank, whose memory is not here anyway.
func (st *SegmentTable) resolveHere(a Addr, bytes int) (desc *SegmentDesc, err error) {
	if desc = st.known(a.Segment); desc == nil {
		rank := a.Segment.Rank()
		if a.Segment.Number() != 0 && st.tag.owns(a.Segment) && rank != st.Engine.Rank && st.neighbours.Doorbell(rank) == nil {
			return nil, nil
		}
		if desc, err = st.learn(a.Segment); err != nil {
			return nil, err
		}
	}
	return desc, desc.check(a.Offset, bytes)
}

// Reach returns the bytes at a if this process can load and store them, with the descriptor that keeps them mapped.
func (st *SegmentTable) Reach(a Addr, bytes int) (unsafe.Pointer, *SegmentDesc, error) {
	desc, err := st.resolveHere(a, bytes)
	if err != nil || desc == nil || desc.base == nil {
		return nil, nil, accessError("access", a, bytes, err)
	}
	if bytes == 0 {
		return desc.base, desc, nil // not one past the end, which could be another object
	}
	return desc.At(a.Offset), desc, nil
}

// Pin is Reach for a caller that calls Unpin on the descriptor, if it gets one. Until then Close leaves the memory in
// place.
func (st *SegmentTable) Pin(a Addr, bytes int) (unsafe.Pointer, *SegmentDesc, error) {
	p, desc, err := st.Reach(a, bytes)
	if desc != nil && !desc.pin() {
		return nil, nil, accessError("access", a, bytes, st.whyClosed(desc))
	}
	return p, desc, err
}

// Buf returns the bytes at a as a buffer of their kind, if this process has them.
func (st *SegmentTable) Buf(a Addr, bytes int) (memkind.Buf, bool) {
	desc, err := st.resolveHere(a, bytes)
	switch {
	case err != nil || desc == nil:
		return memkind.Buf{}, false
	case desc.device != nil:
		p := place{addr: a, desc: desc}
		st.mapDevice(desc)
		st.reach(&p, bytes)
		p.leave()
		return p.buf, p.here
	case desc.base == nil:
		return memkind.Buf{}, false
	case desc.memory != nil:
		return desc.memory.Buf.Slice(int(a.Offset), int(a.Offset)+bytes), true
	}
	return mk.Of(raw.At(desc.At(a.Offset), bytes)), true
}

// owned resolves and pins bytes of this rank's own for a handler.
func (st *SegmentTable) owned(a Addr, bytes uint64) (*SegmentDesc, error) {
	desc := st.known(a.Segment)
	if desc == nil {
		return nil, errSegmentClosed
	}
	if err := desc.check(a.Offset, int(bytes)); err != nil {
		return nil, err
	}
	if !desc.pin() {
		return nil, errSegmentClosed
	}
	return desc, nil
}

func (st *SegmentTable) ownID(number uint32) SegmentID { return st.own | SegmentID(number)<<32 }

// ownAddr builds an address on this rank from a message's words.
func (st *SegmentTable) ownAddr(number, offset uint64) Addr {
	return Addr{st.ownID(uint32(number)), int64(offset)}
}

// mappedEvenIfMetered is Mapped for a choice between ways of moving data, which being counted must not change.
func (st *SegmentTable) mappedEvenIfMetered(a Addr, bytes int) *SegmentDesc {
	if desc := st.Mapped(a, uintptr(bytes)); desc != nil || st.Engine.Meter == nil {
		return desc
	}
	if desc := st.known(a.Segment); desc != nil && desc.mappedID == desc.id && desc.check(a.Offset, bytes) == nil {
		return desc
	}
	return nil
}
