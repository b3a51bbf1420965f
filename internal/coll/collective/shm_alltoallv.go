package collective

import (
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

// allToAllV goes through the entries, through the members' own buffers, or through the stages, by length.
func (b *shmTeam) allToAllV(s *allToAllV) error {
	blocks := len(b.slots)
	if s.out.common {
		blocks = 1
	}
	if blocks*s.longest <= inlineBytes {
		b.offer(s, b.outbox(), 0, s.longest)
		if err := b.takeStep(everyone); err != nil {
			return err
		}
		b.accept(s, false, 0, s.longest)
		return nil
	}
	if blocks*s.longest >= directFrom && s.out.apart == nil {
		if done, err := b.allToAllVDirect(s); done || err != nil {
			return err
		}
	}
	share := b.stageSize / blocks &^ (raw.CacheLine - 1)
	if s.out.common {
		share = min(share, commonPiece)
	}
	for done := 0; done < s.longest; done += share {
		bytes := min(share, raw.RoundUp(s.longest-done, raw.CacheLine))
		b.offer(s, b.outStage(), done, bytes)
		if err := b.stagedStep(); err != nil {
			return err
		}
		b.accept(s, true, done, bytes)
	}
	return nil
}

// offer lays a piece of each part in a block of its length.
func (b *shmTeam) offer(s *allToAllV, space []byte, offset, bytes int) {
	if s.out.common {
		out := piece(s.out.buf, offset, bytes)
		rma.Move(space[:len(out)], out)
		return
	}
	for member := range b.slots {
		if out := piece(s.out.of(member), offset, bytes); member != b.rank {
			rma.Move(space[member*bytes:][:len(out)], out)
		}
	}
}

// accept takes what the others have offered, in their stages or else in their entries.
func (b *shmTeam) accept(s *allToAllV, staged bool, offset, bytes int) {
	at := b.rank * bytes
	if s.out.common {
		at = 0
	}
	if s.fold {
		if dst := piece(s.in.buf, offset, bytes); len(dst) > 0 {
			for member := range b.leaves {
				b.leaves[member] = raw.Data(b.offered(member, staged)[at:])
			}
			b.leaves[b.rank] = raw.Data(s.out.of(b.rank)[offset:])
			b.team.reducer.Fold(dst, b.leaves, 0)
		}
		return
	}
	s.keepOwn(b.rank, offset, bytes)
	for i := 1; i < len(b.slots); i++ {
		member := (b.rank + i) % len(b.slots)
		in := piece(s.in.of(member), offset, bytes)
		rma.Move(in, b.offered(member, staged)[at:][:len(in)])
	}
}

func (b *shmTeam) offered(member int, staged bool) []byte {
	if staged {
		return b.inStage(member)
	}
	return b.inbox(member)
}

// allToAllVDirect reports whether each member could read its parts from the others' buffers.
func (b *shmTeam) allToAllVDirect(s *allToAllV) (done bool, err error) {
	return b.direct(nil, s.out.buf, s.inPlace(), func() error { return b.readParts(s) })
}

func (b *shmTeam) readParts(s *allToAllV) (err error) {
	for member := range b.slots {
		start := s.start + b.rank*s.out.stride
		if s.starts != nil {
			start = s.starts[member]
		}
		if bytes := len(s.in.of(member)); bytes > 0 {
			if b.leaves[member], err = b.reachOne(b.placesOf(member).src.Add(start, 1), bytes); err != nil {
				return err
			}
		}
	}
	b.slots[b.rank].touching.Store(1)
	for i := 0; i < len(b.slots) && !s.fold; i++ {
		member := (b.rank + i) % len(b.slots)
		b.pull(s.in.of(member), b.leaves[member])
	}
	for done := 0; s.fold && done < len(s.in.buf) && !b.halted(); done += directPiece {
		b.team.reducer.Fold(piece(s.in.buf, done, directPiece), b.leaves, done)
	}
	return nil
}
