package fused

import (
	"structs"

	"github.com/gogex/gogex/internal/sys/raw"
)

// Where parts differ in length, each is cut into one slice for each channel and round. A box has a notice, and then a
// round's slices end to end. So the rounds follow the most that one member sends in all, however that is divided.
type notice struct {
	_      structs.HostLayout
	rounds uint64 // that this member needs
	_      uint64
	parts  [MaxMembers]struct{ sends, expects, at uint64 } // the bytes of whole parts, and the place of a slice in the box
}

const (
	noticeBytes = 512
	partRoom    = boxBytes - noticeBytes - 16*MaxMembers // less what rounding can add to the slices
)

func noticeIn(box []byte) *notice { return (*notice)(raw.Data(box)) }

func (b *block) slice(offsets []int, member, rounds, round int) (at, bytes int) {
	at, bytes = share(offsets[member+1]-offsets[member], int(b.Channels)*rounds, b.channel*rounds+round)
	return offsets[member] + at, bytes
}

// parts takes one barrier if no member needs a second round. Otherwise the first only settles their number.
func (b *block) parts() bool {
	rounds := max((int(b.Block)+int(b.Channels)*partRoom-1)/(int(b.Channels)*partRoom), 1)
	if !b.offerParts(rounds, 0, rounds == 1) || b.Shape == AllToAllV && !b.partsAgree() {
		return false
	}
	for member := range b.size {
		rounds = max(rounds, int(noticeIn(b.offered(member)).rounds))
	}
	own := b.rank
	if b.Shape == AllGatherV {
		own = 0
	}
	for round := range rounds {
		if rounds > 1 && !b.offerParts(rounds, round, true) {
			return false
		}
		for member := range b.size {
			if at, bytes := b.slice(b.DstAt, member, rounds, round); bytes > 0 {
				box := b.offered(member)
				copy(b.Memory.Dst[at:][:bytes], box[noticeIn(box).parts[own].at:])
			}
		}
	}
	return true
}

func (b *block) offerParts(rounds, round int, withData bool) bool {
	box, end := b.next(), noticeBytes
	n := noticeIn(box)
	n.rounds = uint64(rounds)
	for member := range len(b.SrcAt) - 1 {
		p := &n.parts[member]
		p.sends, p.expects, p.at = uint64(b.SrcAt[member+1]-b.SrcAt[member]), uint64(b.DstAt[member+1]-b.DstAt[member]), uint64(end)
		at, bytes := b.slice(b.SrcAt, member, rounds, round)
		if withData {
			copy(box[end:][:bytes], b.Memory.Src[at:])
		}
		end += raw.RoundUp(bytes, 16)
	}
	return b.barrier()
}

// partsAgree compares every pair of members, so that none takes data if any two differ.
func (b *block) partsAgree() bool {
	for from := range b.size {
		for to := range b.size {
			sent, expected := noticeIn(b.offered(from)).parts[to].sends, noticeIn(b.offered(to)).parts[from].expects
			if sent != expected {
				return b.giveUp(Counts, from, Signature{uint64(from), sent, uint64(to), expected})
			}
		}
	}
	return true
}
