package fused

import (
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// barrier offers the box that has been filled. A launch's first also compares signatures.
func (b *block) barrier() bool {
	b.state.position++
	epoch, first := b.state.position, !b.signed
	b.signed = true
	for member := range b.size {
		if f := &b.header(member).flags[b.channel][b.rank]; member != b.rank {
			if first {
				f.signatures[epoch&1] = b.Signature
			}
			f.epoch.Store(epoch)
			b.Host.Wake(member)
		}
	}
	for member := range b.size {
		f := &b.header(b.rank).flags[b.channel][member]
		if member != b.rank && (!b.await(member, &f.epoch, epoch) || first && !b.agrees(member, f.signatures[epoch&1])) {
			return false
		}
	}
	return true
}

func (b *block) box(member int, epoch uint64) []byte {
	return b.Memory.Workspaces[member][HeaderBytes+(2*b.channel+int(epoch&1))*boxBytes:][:boxBytes]
}

// offered returns a member's box for the last barrier.
func (b *block) offered(member int) []byte { return b.box(member, b.state.position) }

// next returns this member's box for the next one.
func (b *block) next() []byte { return b.box(b.rank, b.state.position+1) }

// slot is the part of a box that is for one member.
func (b *block) slot() int { return boxBytes / b.size &^ 15 }

// collective moves some bytes of each block, in rounds that fit a box.
func (b *block) collective(at, bytes int) bool {
	round, step := b.oneShot, boxBytes
	switch b.Shape {
	case Barrier:
		return b.barrier()
	case AllToAllV, Scatter, AllGatherV:
		return b.parts()
	case TwoShot, Spread:
		round, step = b.twoShot, b.slot()*b.size
	case ReduceScatter, AllToAll:
		round, step = b.scatter, b.slot()
	default:
	}
	for end := at + bytes; at < end; at += step {
		if !round(at, min(step, end-at)) {
			return false
		}
	}
	return true
}

// offer is a barrier with a piece of Src, which only the root of a broadcast has.
func (b *block) offer(at, n int) bool {
	if b.Shape != Broadcast && b.Shape != Spread || b.rank == b.peer {
		copy(b.next(), b.Memory.Src[at:at+n])
	}
	return b.barrier()
}

func (b *block) oneShot(at, n int) bool {
	if !b.offer(at, n) {
		return false
	}
	switch dst := b.Memory.Dst; {
	case len(dst) == 0:
	case b.Shape == AllGather:
		for member := range b.size {
			b.deliver(member*int(b.Block)+at, b.offered(member)[:n])
		}
	default:
		b.combine(dst[at:], 0, n)
	}
	return true
}

// deliver copies what Dst has of the bytes that start at an offset in the whole result.
func (b *block) deliver(start int, data []byte) {
	if from, to := max(start, int(b.From)), min(start+len(data), int(b.To)); from < to {
		copy(b.Memory.Dst[from-int(b.From):], data[from-start:to-start])
	}
}

func (b *block) twoShot(at, n int) bool {
	if !b.offer(at, n) {
		return false
	}
	start, bytes := share(n, b.size, b.rank)
	if b.combine(b.next(), start, bytes); !b.barrier() {
		return false
	}
	for member := 0; member < b.size && len(b.Memory.Dst) > 0; member++ {
		start, bytes := share(n, b.size, member)
		b.deliver(at+start, b.offered(member)[:bytes])
	}
	return true
}

func (b *block) scatter(at, n int) bool {
	there := func(member int) int { return min(n, int(b.To)-member*int(b.Block)-at) }
	for member := 0; member < b.size && there(member) > 0; member++ {
		copy(b.next()[member*b.slot():], b.Memory.Src[member*int(b.Block)+at:][:there(member)])
	}
	if !b.barrier() {
		return false
	}
	own := b.rank * b.slot()
	if b.Shape == AllToAll {
		for member := range b.size {
			copy(b.Memory.Dst[member*int(b.Block)+at:], b.offered(member)[own:own+n])
		}
	} else if there(b.rank) > 0 {
		b.combine(b.Memory.Dst[at<<b.Partial:], own, there(b.rank))
	}
	return true
}

// combine reduces n bytes at an offset in the offered boxes, or for a broadcast copies the root's.
func (b *block) combine(dst []byte, offset, n int) {
	if b.Shape == Broadcast || b.Shape == Spread {
		copy(dst, b.offered(b.peer)[offset:offset+n])
		return
	}
	leaves := b.leaves[:b.size]
	for member := range leaves {
		leaves[member] = raw.Data(b.offered(member))
	}
	b.reducer.Set(simd.Type(b.Type), simd.Op(b.Op), b.size)
	if b.Partial != 0 {
		b.reducer.FoldPartials(dst[:2*n], leaves, offset)
	} else {
		b.reducer.Fold(dst[:n], leaves, offset)
	}
}
