package rma

import (
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A locked instruction waits for its cache line before the next can start, so scattered atomics would each pay a whole
// trip to memory. An update, which is an atomic whose result is not wanted, instead has its line fetched ahead.

// updatesAhead is about how many lines a core can be fetching at once. It is a power of two.
const updatesAhead = 32

// heldUpdates is a batch's updates to mapped memory whose lines are on their way, oldest first.
type heldUpdates struct {
	ring           [updatesAhead]update
	applied, added uint
}

type update struct {
	desc   *SegmentDesc
	offset int64
	x      Atomic
}

// Update adds a supported atomic whose result is not wanted, and that is no compare-and-swap.
func (b *Batch) Update(a Addr, x Atomic) {
	size := int64(x.Type.Size())
	desc := b.Table.MappedWord(a, size)
	if desc == nil || race.Enabled || a.Offset&(size-1) != 0 || !desc.AllClaimed(x.Type) && !b.claimed(desc, a.Offset, x.Type) {
		if !b.packWord(atomicRecord, x.code(), a, x.Value) {
			b.Atomic(nil, a, x)
		}
		return
	}
	raw.PrefetchForWrite(uint64(uintptr(desc.At(a.Offset))))
	if b.begin(); b.held == nil {
		b.held = new(heldUpdates)
	}
	h := b.held
	u := &h.ring[h.added%updatesAhead]
	if h.added-h.applied == updatesAhead {
		h.applied++
		b.apply(u)
	}
	*u = update{desc, a.Offset, x}
	h.added++
}

// claimed makes sure of a word's claim, and now and then looks whether other ranks have claimed the rest.
func (b *Batch) claimed(desc *SegmentDesc, offset int64, t simd.Type) bool {
	if b.held != nil && b.held.added%(1<<14) == 1<<13 {
		desc.noteClaims(t)
	}
	return desc.Claimed(offset, t) || b.Table.claim(desc, offset, t) == nil
}

// applyHeld does the updates that are held, so that whatever comes next follows them.
func (b *Batch) applyHeld() {
	for h := b.held; h != nil && h.applied != h.added; h.applied++ {
		u := &h.ring[h.applied%updatesAhead]
		b.apply(u)
		u.desc = nil
	}
}

func (b *Batch) apply(u *update) {
	u.x.apply(u.desc.At(u.offset))
	if u.desc.Closed() {
		b.Fail(atomicError(Addr{u.desc.id, u.offset}, u.x, b.Table.whyClosed(u.desc)))
		return
	}
	u.desc.Changed(u.offset)
}

// serveUpdates does the updates of one kind, to one segment, with which a packet's words begin. It returns their length.
func (st *SegmentTable) serveUpdates(words []uint64) (length int) {
	const record = 3
	head := words[0]
	if head&0xff != atomicRecord || race.Enabled {
		return 0
	}
	x := decodeAtomic(head>>8&(1<<24-1), 0, 0)
	if x.Fetch || x.recordLength() != record || !Supported(x.Type, x.Op) {
		return 0
	}
	size := uint64(x.Type.Size())
	desc := st.Mapped(st.ownAddr(head>>32, 0), uintptr(size))
	if desc == nil {
		return 0
	}
	base, fetched := uint64(uintptr(desc.base)), 0
	for ; length+record <= len(words) && words[length] == head; length += record {
		for ; fetched < length+record*updatesAhead && fetched+record <= len(words) && words[fetched] == head; fetched += record {
			raw.PrefetchForWrite(base + words[fetched+1])
		}
		offset := words[length+1]
		if offset > desc.size-size || offset&(size-1) != 0 || !desc.Claimed(int64(offset), x.Type) {
			break
		}
		x.Value = words[length+2]
		x.apply(desc.At(int64(offset)))
		desc.Changed(int64(offset))
	}
	if desc.Closed() {
		return 0 // so that they are refused one by one
	}
	return length
}
