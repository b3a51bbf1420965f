package comm

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// Check returns an error for a Comm that is nil or was not made by New.
func (c *Comm) Check() error {
	if c == nil || c.team == nil {
		return errors.New("the communicator is nil: use the result of NewComm or InitAll")
	}
	return nil
}

func (c *Comm) checkStream(s *mk.Stream) error {
	if err := c.table.Engine.OutsideHandler(); err != nil {
		return err
	}
	switch {
	case c.closed.Load():
		return errClosed
	case s.Kind() == nil:
		return errors.New("the stream is nil: use the result of NewStream")
	case errors.Is(c.team.Broken(), engine.ErrClientClosed):
		return engine.ErrClientClosed
	}
	return c.checkKind("the stream", s.Kind())
}

func (c *Comm) checkKind(name string, k *mk.Kind) error {
	switch {
	case k == c.kind:
		return nil
	case k.String() == c.kind.String():
		return fmt.Errorf("%s is of the wrong kind: %s was opened twice, and the communicator is on the other", name, k)
	}
	return fmt.Errorf("%s is of the wrong kind: it is on %s, and the communicator on %s", name, k, c.kind)
}

// checkBuffer accepts an empty buffer of any kind, as the zero Buf is the host's.
func (c *Comm) checkBuffer(name string, b memkind.Buf) error {
	if _, err := memkind.Span(b); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if b.Len() == 0 {
		return nil
	}
	return c.checkKind(name, b.Kind())
}

func (c *Comm) checkRank(name string, rank int) error {
	if uint(rank) >= uint(c.size) {
		return fmt.Errorf("%s %d is %w (the communicator has %d ranks)", name, rank, errs.ErrBounds, c.size)
	}
	return nil
}

// checkCollective also fills in the request's lengths.
func (c *Comm) checkCollective(r *request, dstCounts, srcCounts []int) error {
	if err := cmp.Or(r.Elem.Err, c.checkRank("root", r.Root)); err != nil {
		return err
	}
	if r.Kind.Reduces() && !simd.Supports(r.Elem.Number, r.Op) {
		return fmt.Errorf("%v on %s: %w", r.Op, r.Elem.Name, errors.ErrUnsupported)
	}
	r.block, r.blocks, r.Count = r.src.Len(), 1, r.src.Len()/r.Elem.Size
	switch {
	case r.Kind == collective.Broadcast:
		return c.checkBuffer("buf", r.dst)
	case r.Kind == collective.Reduce && c.rank != r.Root:
		r.dst = memkind.Buf{}
		return c.checkBuffer("src", r.src)
	case r.Kind == collective.Gather && c.rank != r.Root:
		r.dst, r.blocks = memkind.Buf{}, c.size
		return c.checkBuffer("src", r.src)
	case r.Kind == collective.Scatter && c.rank != r.Root:
		r.src, r.block, r.blocks, r.Count = memkind.Buf{}, r.dst.Len(), c.size, r.dst.Len()/r.Elem.Size
		return c.checkBuffer("dst", r.dst)
	}
	if err := cmp.Or(c.checkBuffer("dst", r.dst), c.checkBuffer("src", r.src)); err != nil {
		return err
	}
	switch r.Kind {
	case collective.AllToAllV, collective.AllGatherV, collective.ReduceScatterV:
		return c.checkCounts(r, dstCounts, srcCounts)
	case collective.AllGather, collective.Gather:
		r.blocks = c.size
		return checkBlocks(r.Elem, "dst", r.dst, "src", r.src, c.size, c.rank)
	case collective.ReduceScatter, collective.Scatter:
		r.block, r.blocks, r.wanted, r.Count = r.dst.Len(), c.size, c.rank*r.dst.Len(), r.dst.Len()/r.Elem.Size
		return checkBlocks(r.Elem, "src", r.src, "dst", r.dst, c.size, c.rank)
	case collective.AllToAll:
		if r.block, r.blocks = r.block/c.size, c.size; r.Count%c.size != 0 {
			return fmt.Errorf("%w: src has %d elements, which is no multiple of the communicator's %d ranks",
				errs.ErrBounds, r.Count, c.size)
		}
	default:
	}
	return checkBlocks(r.Elem, "dst", r.dst, "src", r.src, 1, 0)
}

// checkBlocks checks that whole is some blocks as long as one, and that one is the block numbered own or lies apart.
func checkBlocks(info *elem.Info, wholeName string, whole memkind.Buf, oneName string, one memkind.Buf,
	blocks, own int,
) error {
	if whole.Len() != blocks*one.Len() {
		return collective.WrongLength(info, wholeName, whole.Len(), oneName, one.Len(), blocks)
	}
	if at, overlaps := memkind.StartIn(one, whole); overlaps && at != own*one.Len() {
		return collective.WrongPlace(info, wholeName, oneName, at, own*one.Len())
	}
	return nil
}

// checkCounts turns the counts into the request's offsets. Only a reduction has a block.
func (c *Comm) checkCounts(r *request, dstCounts, srcCounts []int) (err error) {
	x, dst, src := new(collective.Extra), r.dst.Len()/r.Elem.Size, r.src.Len()/r.Elem.Size
	switch r.Extra = x; r.Kind {
	case collective.AllGatherV:
		r.block, r.Count = 0, dst
		x.DstOffsets, err = c.checkOwnPart(r.Elem, dstCounts, "dst", r.dst, "src", r.src)
		return err
	case collective.ReduceScatterV:
		if x.SrcOffsets, err = c.checkOwnPart(r.Elem, srcCounts, "src", r.src, "dst", r.dst); err == nil {
			r.wanted = x.SrcOffsets[c.rank]
		}
		return err
	}
	r.block, r.Count = 0, 0
	if x.DstOffsets, err = c.team.Offsets(r.Elem, "dstCounts", dstCounts, "dst", dst); err == nil {
		x.SrcOffsets, err = c.team.Offsets(r.Elem, "srcCounts", srcCounts, "src", src)
	}
	if at, overlaps := memkind.StartIn(r.dst, r.src); err == nil && overlaps && (at != 0 || dst != src) {
		return errors.New("dst and src overlap: in place they must be the same buffer")
	}
	return err
}

// checkOwnPart checks that counts divide whole, and that own is this member's part of it or lies apart.
func (c *Comm) checkOwnPart(info *elem.Info, counts []int, wholeName string, whole memkind.Buf, ownName string, own memkind.Buf,
) ([]int, error) {
	offsets, err := c.team.Offsets(info, "counts", counts, wholeName, whole.Len()/info.Size)
	if err != nil {
		return nil, err
	}
	if n := own.Len() / info.Size; n != counts[c.rank] {
		return nil, fmt.Errorf("%w: %s has %d elements, and counts[%d] is %d", errs.ErrBounds, ownName, n, c.rank, counts[c.rank])
	}
	if at, overlaps := memkind.StartIn(own, whole); overlaps && at != offsets[c.rank] {
		return nil, collective.WrongPlace(info, wholeName, ownName, at, offsets[c.rank])
	}
	return offsets, nil
}
