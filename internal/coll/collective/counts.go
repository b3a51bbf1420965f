package collective

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Offsets checks that counts divide a buffer of some elements among the members, and returns where each one's bytes start,
// and the end.
func (t *Team) Offsets(info *elem.Info, name string, counts []int, buffer string, length int) ([]int, error) {
	if len(counts) != t.members.Size() {
		return nil, fmt.Errorf("%w: %s has %d entries, and the team %d ranks", errs.ErrBounds, name, len(counts), t.members.Size())
	}
	starts, sum := make([]int, 1, len(counts)+1), 0
	for i, count := range counts {
		if count < 0 || count > length-sum {
			return nil, fmt.Errorf("%w: %s[%d] is %d, and %s has %d of its %d elements left",
				errs.ErrBounds, name, i, count, buffer, length-sum, length)
		}
		sum += count
		starts = append(starts, sum*info.Size)
	}
	if sum != length {
		return nil, fmt.Errorf("%w: %s has %d elements, and %s add up to %d", errs.ErrBounds, buffer, length, name, sum)
	}
	return starts, nil
}

// CommonOffsets returns the offsets that all members must have alike, or nil.
func (c *Call) CommonOffsets() []int {
	switch c.Kind {
	case AllGatherV:
		return c.Extra.DstOffsets
	case ReduceScatterV:
		return c.Extra.SrcOffsets
	}
	return nil
}

// PieceOffsets returns the offsets of what each part has of Piece bytes from At on, laid end to end.
func (x *Extra) PieceOffsets(offsets []int) []int {
	if x.Piece == 0 {
		return offsets
	}
	packed := make([]int, len(offsets))
	for i := 1; i < len(offsets); i++ {
		packed[i] = packed[i-1] + x.pieceOf(offsets[i]-offsets[i-1])
	}
	return packed
}

func (x *Extra) pieceOf(bytes int) int {
	if x.Piece == 0 {
		return bytes
	}
	return min(max(bytes-x.At, 0), x.Piece)
}

// LongestOf returns the bytes of the longest part.
func LongestOf(offsets []int) (longest int) {
	for i := 1; i < len(offsets); i++ {
		longest = max(longest, offsets[i]-offsets[i-1])
	}
	return longest
}

// DifferInCounts reports whether two signatures are of one call, but for its common offsets.
func (s Signature) DifferInCounts(other Signature) bool {
	kind := Kind(s.what)
	return (kind == AllGatherV || kind == ReduceScatterV) && uint32(s.what) == uint32(other.what) && s.elem == other.elem && s != other
}

// WrongCount is the mismatch of two members' entries of the counts that they must have alike.
func (t *Team) WrongCount(kind Kind, entry, memberA, countA, memberB, countB int) error {
	const call = "%v(counts[%d] = %d)"
	return t.Mismatch(memberA, fmt.Sprintf(call, kind, entry, countA), memberB, fmt.Sprintf(call, kind, entry, countB))
}

// WrongPart is the mismatch of the two ends of a part of an AllToAllV.
func (t *Team) WrongPart(from, sent, to, expected int) error {
	return t.Mismatch(from, fmt.Sprintf("%v(sending %d to rank %d) with srcCounts[%[3]d]", AllToAllV, sent, to),
		to, fmt.Sprintf("%v(expecting %d from rank %d) with dstCounts[%[3]d]", AllToAllV, expected, from))
}

// compareCounts names the first entry that differs from the first member's, where a signature could show only a hash.
func (t *Team) compareCounts() error {
	own, size := t.call.CommonOffsets(), t.call.Elem.Size
	first := slices.Clone(own)
	if err := t.runPrimitive(Broadcast, raw.Bytes(first), nil); err != nil {
		return err
	}
	for i := 1; i < len(own); i++ {
		if own[i] != first[i] {
			return t.WrongCount(t.call.Kind, i-1, 0, (first[i]-first[i-1])/size, t.rank, (own[i]-own[i-1])/size)
		}
	}
	return nil
}
