package rma

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
)

// An accumulate wants vector instructions, which are not atomic, and an atomic can afford no lock. So a shared segment is cut
// into zones, each with a lock and a claim for every type. An accumulate works under the zone's lock. The first atomic of a
// type claims the zone for good, after which accumulates of that type use atomics there, and later atomics only read the claim.
//
// The claimer sets its wanted bit and then reads the lock. An accumulate takes the lock and then reads that bit. So at least
// one sees the other. The granted bit follows once no accumulate that missed the first is left, and publishes their stores.
//
// The lock of a rank that has died is broken, since it can write no more. It leaves each element updated or untouched.
//
//	trailer: | a claim for each zone | a lock for each zone |
//	claim:   | wanted, by type (16) | granted, by type (16) |
//	lock:    | holds so far (32) | the holder's rank (24) | its type, or 0 if the lock is free (8) |
type zones struct {
	trailer unsafe.Pointer
	locksAt uint16
	shift   uint16 // turns an offset into its zone
	granted uint32 // the types that this rank has seen granted in every zone; atomic
}

const (
	// leastZoneShift makes a zone long enough that its lock costs next to nothing.
	leastZoneShift = 16
	wantedShift    = 16
	oneHold        = 1 << 32
)

func zonesOf(region *shm.Region) zones {
	trailer := region.Trailer()
	if len(trailer) == 0 {
		return zones{}
	}
	locksAt := len(trailer) / 2 // so that a lock shares no line with a claim
	shift := max(bits.Len(uint((region.Len()-1)/(locksAt/8))), leastZoneShift)
	return zones{raw.Data(trailer), uint16(locksAt), uint16(shift), 0}
}

func (z *zones) of(offset int64) int64 { return offset >> (z.shift & 63) }

func (z *zones) claims(offset int64) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Add(z.trailer, 4*z.of(offset)))
}

func (z *zones) lock(offset int64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Add(z.trailer, int64(z.locksAt)+8*z.of(offset)))
}

// Claimed reports whether an atomic may go ahead on a word of mapped memory. If not, the caller takes the general path, which
// claims it.
func (desc *SegmentDesc) Claimed(offset int64, t simd.Type) bool {
	return desc.zones.claims(offset).Load()&(1<<(t&15)) != 0
}

// AllClaimed reports whether Claimed is known to hold at every offset. It is quicker.
func (desc *SegmentDesc) AllClaimed(t simd.Type) bool {
	return atomic.LoadUint32(&desc.zones.granted)&(1<<(t&15)) != 0
}

// shared returns the shared segment that has a descriptor's memory, and where that starts in it. It returns nil for
// wrapped memory that lies in none.
func (st *SegmentTable) shared(desc *SegmentDesc) (whole *SegmentDesc, start int64) {
	if desc.mappedID == desc.id {
		return desc, 0
	}
	address := uintptr(desc.base)
	if whole = st.byAddress.Load().holding(address); whole == nil {
		whole = st.nearby.Load().holding(address)
	}
	if whole == nil {
		return nil, 0
	}
	return whole, int64(address - uintptr(whole.base))
}

// claim precedes an atomic that changes a word which this process can reach.
func (st *SegmentTable) claim(desc *SegmentDesc, offset int64, t simd.Type) error {
	desc, start := st.shared(desc)
	if offset += start; desc == nil || desc.Claimed(offset, t) {
		return nil
	}
	claims, lock := desc.zones.claims(offset), desc.zones.lock(offset)
	claims.Or(1 << wantedShift << t)
	if held := lock.Load(); simd.Type(held) == t {
		if err := st.awaitRelease(desc, lock, held); err != nil {
			return err
		}
	}
	claims.Or(1 << t)
	desc.noteClaims(t)
	return nil
}

// noteClaims brings AllClaimed up to date.
func (desc *SegmentDesc) noteClaims(t simd.Type) {
	for at := int64(0); at < int64(desc.size); at += 1 << desc.zones.shift {
		if !desc.Claimed(at, t) {
			return
		}
	}
	atomic.OrUint32(&desc.zones.granted, 1<<t)
}

// awaitRelease returns once the hold that a lock was seen to have is over.
func (st *SegmentTable) awaitRelease(desc *SegmentDesc, lock *atomic.Uint64, held uint64) error {
	holder := int(uint32(held) >> 8)
	if holder >= st.Engine.Size {
		return errTrailer
	}
	dead, err := st.Engine.AwaitNeighbour(holder, "an accumulate", func() bool { return lock.Load() != held || desc.Closed() })
	switch {
	case desc.Closed():
		return st.whyClosed(desc)
	case dead:
		unlock(lock, held)
	}
	return err
}

// unlock publishes the holder's stores. It does nothing if the lock has been broken.
func unlock(lock *atomic.Uint64, held uint64) { lock.CompareAndSwap(held, held&^(oneHold-1)) }

// lockZone takes the lock of the zone at an offset, and returns what to give unlock. It returns 0 instead if atomics of the
// type have claimed the zone.
func (st *SegmentTable) lockZone(desc *SegmentDesc, offset int64, t simd.Type) (held uint64, err error) {
	claims, lock := desc.zones.claims(offset), desc.zones.lock(offset)
	wanted := uint32(1) << wantedShift << t
	for claims.Load()&wanted == 0 && err == nil {
		seen := lock.Load()
		if simd.Type(seen) != simd.Invalid {
			err = st.awaitRelease(desc, lock, seen)
		} else if held := seen + oneHold + uint64(st.Engine.Rank)<<8 + uint64(t); lock.CompareAndSwap(seen, held) {
			if claims.Load()&wanted == 0 {
				return held, nil
			}
			unlock(lock, held)
		}
	}
	if err != nil {
		return 0, err
	}
	return 0, st.claim(desc, offset, t)
}
