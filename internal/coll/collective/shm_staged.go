package collective

import (
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// directFrom is the length from which it pays to spend a step on learning whether the buffers can be reached
	// in place.
	directFrom = 8 << 10
	// oneShotBytes is the most that a member reads in a one-shot reduction, in which each does all the work.
	oneShotBytes = 16 << 10
)

// run picks the algorithm. The choice depends only on what members agree on.
func (b *shmTeam) run(kind Kind, root int, dst, src []byte) error {
	b.root = root
	if kind == Barrier {
		return b.runQuick(kind, nil, nil)
	}
	bytes := len(src)
	if kind == Broadcast {
		bytes = len(dst)
	}
	if bytes <= quickBytes && (kind == AllGather || kind == AllReduce) {
		return b.runQuick(kind, dst, src)
	}
	if bytes <= inlineBytes {
		return b.runInline(kind, dst, src)
	}
	if kind == AllGather {
		return b.allToAllV(&allToAllV{out: parts{buf: src, common: true}, in: evenParts(dst, bytes), longest: bytes})
	}
	if bytes >= directFrom {
		if done, err := b.runDirect(kind, dst, src); done || err != nil {
			return err
		}
	}
	switch {
	case kind == Broadcast:
		return b.broadcastStaged(dst, b.root)
	case bytes <= b.stageSize && bytes*len(b.slots) <= oneShotBytes:
		return b.reduceOneShot(dst, src)
	}
	return b.reduceTwoShot(dst, src)
}

// runPart is run for a part of a call. It wakes those who sleep in a quick step, as the call's end would.
func (b *shmTeam) runPart(kind Kind, root int, dst, src []byte) error {
	err := b.run(kind, root, dst, src)
	raw.Fence(&b.fence)
	b.wakeSleepers(b.step, b.synced)
	return err
}

// runInline carries the data in the entries, in one step. A member that needs nothing does not wait. None reads
// its own entry back: on some processors a reader takes the cache line away, so that would be a miss.
func (b *shmTeam) runInline(kind Kind, dst, src []byte) error {
	t := b.team
	isRoot := b.rank == b.root
	switch {
	case kind == Broadcast && isRoot:
		copy(b.outbox(), dst)
		return b.takeStep(nobody)
	case kind == Broadcast:
		if err := b.takeStep(b.root); err != nil {
			return err
		}
		copy(dst, b.inbox(b.root))
		return nil
	}
	copy(b.outbox(), src)
	if kind == Reduce && !isRoot {
		return b.takeStep(nobody)
	}
	if err := b.takeStep(everyone); err != nil {
		return err
	}
	if kind == AllGather {
		for member := range b.slots {
			from := src
			if member != b.rank {
				from = b.inbox(member)
			}
			copy(dst[member*len(src):][:len(src)], from)
		}
		return nil
	}
	for member := range b.leaves {
		b.leaves[member] = raw.Data(b.inbox(member))
	}
	b.leaves[b.rank] = raw.Data(src)
	t.reducer.Fold(dst, b.leaves, 0)
	return nil
}

// broadcastStaged has the root fill one stage while the others empty the other.
func (b *shmTeam) broadcastStaged(buf []byte, root int) error {
	size := min(b.stageSize, commonPiece)
	for done := 0; done < len(buf); done += size {
		chunk := piece(buf, done, size)
		if b.rank == root {
			rma.Move(b.outStage()[:len(chunk)], chunk)
		}
		if err := b.stagedStep(); err != nil {
			return err
		}
		if b.rank != root {
			rma.Move(chunk, b.inStage(root)[:len(chunk)])
		}
	}
	return nil
}

// reduceOneShot has each member that wants the result compute all of it. dst is empty on the others.
func (b *shmTeam) reduceOneShot(dst, src []byte) error {
	copy(b.outStage(), src)
	if err := b.stagedStep(); err != nil {
		return err
	}
	for member := range b.leaves {
		b.leaves[member] = raw.Data(b.inStage(member))
	}
	b.leaves[b.rank] = raw.Data(src)
	b.team.reducer.Fold(dst, b.leaves, 0)
	return nil
}

// reduceTwoShot is a reduce-scatter and an all-gather of each chunk, overlapped so that a chunk costs one step. A
// member's stage holds, in its own block, its share of the last chunk's result, and in every other block its part
// of the next chunk. dst is empty on members that do not want the result.
func (b *shmTeam) reduceTwoShot(dst, src []byte) error {
	me, n := b.rank, len(b.slots)
	share := b.stageSize / n &^ (raw.CacheLine - 1)
	// part returns a member's block of the chunk of buf at an offset, and the place for it in a stage.
	part := func(buf []byte, offset, member int, stage []byte) (inBuf, inStage []byte) {
		if offset < 0 || offset >= len(buf) {
			return nil, nil
		}
		from, to := block(min(n*share, len(buf)-offset), member, n)
		return buf[offset+from : offset+to], stage[member*share:][:to-from]
	}
	for offset := 0; offset < len(src)+n*share; offset += n * share {
		for i := 1; i < n; i++ {
			inBuf, inStage := part(src, offset, (me+i)%n, b.outStage())
			rma.Move(inStage, inBuf)
		}
		if err := b.stagedStep(); err != nil {
			return err
		}
		if own, result := part(src, offset, me, b.outStage()); len(own) > 0 {
			for member := range b.leaves {
				b.leaves[member] = raw.Data(b.inStage(member)[me*share:])
			}
			b.leaves[me] = raw.Data(own)
			b.team.reducer.Fold(result, b.leaves, 0)
			inBuf, inStage := part(dst, offset, me, b.outStage())
			rma.Move(inBuf, inStage)
		}
		for i := 1; i < n; i++ {
			member := (me + i) % n
			rma.Move(part(dst, offset-n*share, member, b.inStage(member)))
		}
	}
	return nil
}
