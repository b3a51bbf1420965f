package collective

import (
	"fmt"
	"math"
	"slices"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// In the collectives here no member knows every length, so no signature can hold them. Each first tells the receivers what
// is coming, and they check it before they accept any data.

// MaxExchangeBytes is the most that one member receives in an ExchangeParts.
const MaxExchangeBytes = 4 << 30

func (t *Team) gatherV(dst, src []byte) error {
	c := &t.call
	lengths, err := t.allLengths(len(src))
	if err != nil {
		return err
	}
	in := parts{buf: dst, offsets: c.Extra.DstOffsets}
	for member, bytes := range lengths {
		if expected := len(in.of(member)); t.rank == c.Root && bytes != expected {
			return t.wrongLengthForRoot(member, "src", bytes, expected)
		}
	}
	return t.allToAllV(&allToAllV{out: wholeFor(c.Root, src), in: in, longest: slices.Max(lengths)})
}

func (t *Team) scatterV(dst, src []byte) error {
	c, offsets := &t.call, make([]int, t.members.Size()+1)
	copy(offsets, c.Extra.SrcOffsets)
	if err := t.runRooted(Broadcast, c.Root, raw.Bytes(offsets), nil); err != nil {
		return err
	}
	if bytes := offsets[t.rank+1] - offsets[t.rank]; bytes != len(dst) {
		return t.wrongLengthForRoot(t.rank, "dst", len(dst), bytes)
	}
	return t.allToAllV(&allToAllV{
		out: parts{buf: src, offsets: offsets}, in: wholeFor(c.Root, dst), longest: LongestOf(offsets), start: offsets[t.rank],
	})
}

// wrongLengthForRoot is the mismatch of a member's buffer and the root's count for it, both in bytes.
func (t *Team) wrongLengthForRoot(member int, buffer string, bytes, counted int) error {
	c := &t.call
	return t.Mismatch(member, fmt.Sprintf("%v(%s of %d, root %d)", c.Kind, buffer, bytes/c.Elem.Size, c.Root),
		c.Root, fmt.Sprintf("%v(counts[%d] = %d, root %d)", c.Kind, member, counted/c.Elem.Size, c.Root))
}

// A notice tells a member of its part of another's buffer.
type notice struct {
	start, bytes int
	longest      int // of all the sender's parts
}

// checkedAllToAllV is the one in which both ends of a part know its length.
func (t *Team) checkedAllToAllV(dst, src []byte) error {
	n, extra := t.members.Size(), t.call.Extra
	out, in := extra.PieceOffsets(extra.SrcOffsets), extra.PieceOffsets(extra.DstOffsets)
	s := allToAllV{out: parts{buf: src, offsets: out}, in: parts{buf: dst, offsets: in}, starts: make([]int, n)}
	if s.inPlace() && !slices.Equal(out, in) {
		s.out.buf = slices.Clone(src) // no order of pieces is safe
	}
	notices, longest := make([]notice, n), LongestOf(extra.SrcOffsets)
	for member := range notices {
		notices[member] = notice{out[member], extra.SrcOffsets[member+1] - extra.SrcOffsets[member], longest}
	}
	if err := t.allToAll(raw.Bytes(notices), raw.Bytes(notices)); err != nil {
		return err
	}
	for member, notice := range notices {
		if size, expected := t.call.Elem.Size, extra.DstOffsets[member+1]-extra.DstOffsets[member]; notice.bytes != expected {
			return t.WrongPart(member, notice.bytes/size, t.rank, expected/size)
		}
		s.starts[member], extra.Longest = notice.start, max(extra.Longest, notice.longest)
	}
	s.longest = extra.pieceOf(extra.Longest)
	return t.allToAllV(&s)
}

// exchangeParts sends each part from where it lies, and receives into memory that it asks for once it knows how much.
func (t *Team) exchangeParts() error {
	extra := t.call.Extra
	defer func() { extra.Parts, extra.Room = nil, nil }() // or the team would keep them alive until its next call
	notices, longest := make([]notice, len(extra.Parts)), 0
	for _, part := range extra.Parts {
		longest = max(longest, len(part))
	}
	for member, part := range extra.Parts {
		notices[member] = notice{bytes: len(part), longest: longest}
	}
	if err := t.allToAll(raw.Bytes(notices), raw.Bytes(notices)); err != nil {
		return err
	}
	offsets := make([]int, len(notices)+1)
	for member, notice := range notices {
		if notice.bytes < 0 || notice.bytes > notice.longest || notice.bytes%t.call.Elem.Size != 0 {
			return fmt.Errorf("%s: %w", t.members.Name(member), wire.ErrMalformed)
		}
		offsets[member+1] = offsets[member] + min(notice.bytes, math.MaxInt-offsets[member])
		longest = max(longest, notice.longest)
	}
	if longest > MaxExchangeBytes/len(notices) {
		if err := t.declineIfTooLong(offsets[len(notices)]); err != nil || extra.declined != nil {
			return err
		}
	}
	if t.msg != nil && longest > msgChunk {
		t.job.engine.BeginBulk()
		defer t.job.engine.EndBulk()
	}
	return t.allToAllV(&allToAllV{out: parts{apart: extra.Parts}, in: parts{buf: extra.Room(offsets), offsets: offsets}, longest: longest})
}

// declineIfTooLong has all members decline the call if any would receive too much.
func (t *Team) declineIfTooLong(own int) error {
	totals, err := t.allLengths(own)
	if member := slices.IndexFunc(totals, func(bytes int) bool { return bytes > MaxExchangeBytes }); err == nil && member >= 0 {
		t.call.Extra.declined = fmt.Errorf("%w: the parts for %s have %d bytes, and the limit is %d: send less at a time, or use AllToAllV",
			errs.ErrBounds, t.members.Name(member), totals[member], MaxExchangeBytes)
	}
	return err
}

func (t *Team) allLengths(own int) ([]int, error) {
	lengths := make([]int, t.members.Size())
	return lengths, t.runPrimitive(AllGather, raw.Bytes(lengths), raw.BytesOf(&own))
}
