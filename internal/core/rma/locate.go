package rma

import (
	"math/rand/v2"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// An addressTree is a treap of descriptors, ordered by base. A change copies only the path to it and returns a new
// root, so it costs the logarithm of the size, and readers need no lock. nil is the empty tree.
type addressTree struct {
	desc         *SegmentDesc
	below, above *addressTree
	priority     uint64 // random, and no less than its children's
}

func (t *addressTree) with(desc *SegmentDesc) *addressTree {
	below, above := t.split(uintptr(desc.base))
	return below.join(&addressTree{desc: desc, priority: rand.Uint64()}).join(above)
}

func (t *addressTree) without(desc *SegmentDesc) *addressTree {
	if t == nil {
		return nil
	}
	if t.desc == desc {
		return t.below.join(t.above)
	}
	root := *t
	if uintptr(desc.base) < uintptr(t.desc.base) {
		root.below = t.below.without(desc)
	} else {
		root.above = t.above.without(desc)
	}
	return &root
}

// split returns the descriptors that start below an address, and the rest.
func (t *addressTree) split(address uintptr) (below, rest *addressTree) {
	if t == nil {
		return nil, nil
	}
	root := *t
	if uintptr(t.desc.base) < address {
		root.above, rest = t.above.split(address)
		return &root, rest
	}
	below, root.below = t.below.split(address)
	return below, &root
}

// join is for a tree whose descriptors all lie above t's.
func (t *addressTree) join(above *addressTree) *addressTree {
	switch {
	case t == nil:
		return above
	case above == nil:
		return t
	case t.priority > above.priority:
		return &addressTree{t.desc, t.below, t.above.join(above), t.priority}
	}
	return &addressTree{above.desc, t.join(above.below), above.above, above.priority}
}

// floor returns the last descriptor that starts at or below an address, or nil.
func (t *addressTree) floor(address uintptr) (desc *SegmentDesc) {
	for t != nil {
		if uintptr(t.desc.base) <= address {
			desc, t = t.desc, t.above
		} else {
			t = t.below
		}
	}
	return desc
}

// holding returns the descriptor whose memory has an address, or nil.
func (t *addressTree) holding(address uintptr) *SegmentDesc {
	if desc := t.floor(address); desc != nil && uint64(address-uintptr(desc.base)) < desc.size {
		return desc
	}
	return nil
}

// Locate returns the address of b if it lies in one of this rank's segments that neighbours can map, or else nil.
func (st *SegmentTable) Locate(b []byte) Addr {
	address := uintptr(raw.Data(b))
	desc := st.byAddress.Load().floor(address)
	if desc == nil {
		return Addr{}
	}
	offset := uint64(address - uintptr(desc.base))
	if offset+uint64(len(b)) > desc.size || desc.Closed() {
		return Addr{}
	}
	return Addr{desc.id, int64(offset)}
}

// lend notes that b will be used after its call has returned. If it lies in a segment, CloseSegment then waits for that.
func (st *SegmentTable) lend(b []byte) {
	if desc := st.byAddress.Load().holding(uintptr(raw.Data(b))); desc != nil && !desc.lent.Load() {
		desc.lent.Store(true)
	}
}

// LocateBuf returns the address of b, which is not empty, if it is part of one of this rank's segments, or else nil.
func (st *SegmentTable) LocateBuf(b memkind.Buf) Addr {
	if memory, offset := memkind.InSegment(b); memory != nil {
		if desc := st.known(SegmentID(memory.ID)); desc != nil && desc.memory == memory {
			return Addr{desc.id, int64(offset)}
		}
	}
	if b.Kind() == mk.Host {
		return st.Locate(b.Local())
	}
	return Addr{}
}
