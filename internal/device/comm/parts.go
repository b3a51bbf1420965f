package comm

import (
	"slices"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/sys/raw"
)

// These are for collectives whose parts differ in length.

const (
	// roundBytes is about the most that a member sends in one round through the proxy, unless that would cut its parts into
	// pieces of under leastPiece. Those would make one long part pay for many rounds.
	roundBytes = 16 << 20
	leastPiece = 256 << 10
)

// needsCopy reports whether parts that come could replace others that are yet to be sent, in any order of pieces.
func (r *request) needsCopy() bool {
	if r.Kind != collective.AllToAllV {
		return false
	}
	_, inPlace := memkind.StartIn(r.dst, r.src)
	return inPlace && !slices.Equal(r.Extra.DstOffsets, r.Extra.SrcOffsets)
}

// eachPart pairs a round's piece of each part of whole with its place in packed.
func eachPart(packed, whole memkind.Buf, offsets []int, round *collective.Extra, fn func(packed, piece memkind.Buf)) {
	if packed.Len() == whole.Len() {
		fn(packed, whole)
		return
	}
	places := round.PieceOffsets(offsets)
	for member, at := range places[:len(places)-1] {
		if n := places[member+1] - at; n > 0 {
			fn(part(packed, at, n), part(whole, offsets[member]+round.At, n))
		}
	}
}

// partsThroughProxy is throughProxy for an AllToAllV or AllGatherV. A round moves a piece of each part that is long
// enough to have one. A member enqueues the rounds that its own parts need, and sits through any others in its last step.
func (k *call) partsThroughProxy(r *request) (entries, bytes int, steps func(script)) {
	dstAt, srcAt := r.offsets(k.size)
	ring := staging.Ring{
		Total: max(collective.LongestOf(dstAt), collective.LongestOf(srcAt)), Piece: raw.RoundUp(roundBytes/k.size+1, leastPiece), Width: 1,
	}
	lengths := func(at int) (round *collective.Extra, in, out int) {
		round = &collective.Extra{At: at, Piece: ring.Piece}
		return round, round.PieceOffsets(dstAt)[len(dstAt)-1], round.PieceOffsets(srcAt)[len(srcAt)-1]
	}
	_, mostIn, mostOut := lengths(0)
	slot, saved := mostIn+mostOut, 0
	if entries = 4; ring.Pieces() > 1 {
		entries = 2*ring.Pieces() + 2*k.size + (r.dst.Len()+r.src.Len())/ring.Piece
		if r.needsCopy() {
			saved = r.src.Len()
		}
	}
	return entries, saved + min(ring.Pieces(), 2)*slot, func(x script) {
		rooms := func(p staging.Piece) (round *collective.Extra, in, out memkind.Buf) {
			round, inBytes, outBytes := lengths(p.At)
			at := saved + p.Slot/ring.Piece*slot
			return round, part(x.Ring(), at, inBytes), part(x.Ring(), at+mostIn, outBytes)
		}
		whole := part(x.Ring(), 0, saved)
		x.Copy(whole, r.src.Slice(0, saved))
		ring.Run(func(p staging.Piece) func() {
			round, in, out := rooms(p)
			if saved == 0 {
				eachPart(out, r.src, srcAt, round, x.Copy)
			}
			return x.start(func() error {
				if saved > 0 {
					eachPart(out, whole, srcAt, round, func(packed, piece memkind.Buf) { copy(packed.Local(), piece.Local()) })
				}
				r.Extra.At, r.Extra.Piece = p.At, ring.Piece
				err := x.runOnTeam(r, collective.Whole, in.Local(), out.Local())
				for r.Extra.At += ring.Piece; err == nil && p.Last && r.Extra.At < r.Extra.Longest; r.Extra.At += ring.Piece {
					err = x.runOnTeam(r, collective.Whole, nil, nil)
				}
				return err
			})
		}, func(p staging.Piece) {
			round, in, _ := rooms(p)
			eachPart(in, r.dst, dstAt, round, func(packed, piece memkind.Buf) { x.Deliver(piece, packed) })
		})
	}
}

// Kernels compare only a hash of the counts that all members must have alike. A member whose kernel has found another
// hash tells the other member its counts, and that one names the entry.

// keepCounts keeps a captured collective known for as long as its graph.
func (k *call) keepCounts(t memkind.Turn, r *request) {
	k.mu.Lock()
	k.countsByTag[k.tag] = r
	k.mu.Unlock()
	t.AtRetirement(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.countsByTag, k.tag)
	})
}

// countedBy returns the collective with a tag, if it is still known and has such counts. The caller holds c.mu.
func (c *Comm) countedBy(tag uint64) *request {
	for _, k := range c.collectives.calls {
		if r, ok := k.job.(*request); ok && k.tag == tag && r.CommonOffsets() != nil {
			return r
		}
	}
	return c.countsByTag[tag]
}

// tellCounts reports whether two kernels differ only in such counts. The caller holds c.mu.
func (m *monitor) tellCounts(peer int, own, theirs fused.Signature) bool {
	r := m.countedBy(own[3])
	if r == nil || m.order.peer != everyone || own[3] != theirs[3] || !r.Signature().DifferInCounts(collective.SignatureOf([3]uint64(theirs[:3]))) {
		return false
	}
	for i, offsets := 0, r.CommonOffsets(); i < m.size && !m.toldCounts; i++ {
		m.handle.Tell(peer, noteCount, own[3], uint64(i), uint64((offsets[i+1]-offsets[i])/r.Elem.Size))
	}
	m.toldCounts = true
	return true
}

// hearOfCount takes an entry of a member's counts. The caller holds c.mu.
func (c *Comm) hearOfCount(from int, tag, entry, theirs uint64) error {
	r := c.countedBy(tag)
	if r == nil || entry >= uint64(c.size) { // the call has failed already
		return nil
	}
	offsets := r.CommonOffsets()
	if own := (offsets[entry+1] - offsets[entry]) / r.Elem.Size; own != int(theirs) {
		return c.team.WrongCount(r.Kind, int(entry), c.rank, own, from, int(theirs))
	}
	return nil
}
