package coll

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

var errNilTeam = errors.New("the team is nil")

func movement(kind collective.Kind, info *elem.Info, count, root int) *collective.Call {
	return &collective.Call{Kind: kind, Elem: info, Count: count, Root: root}
}

func reduction(kind collective.Kind, info *elem.Info, count int, op gex.Op, root int) *collective.Call {
	return &collective.Call{Kind: kind, Elem: info, Count: count, Op: simd.Op(op), Root: root}
}

func allGatherV(t *gex.Team, info *elem.Info, dst, src int, counts []int) *collective.Call {
	x := new(collective.Extra)
	if x.DstOffsets, x.Err = offsets(t, info, "counts", counts, "dst", dst); x.Err == nil && src != counts[t.Rank()] {
		x.Err = fmt.Errorf("%w: src has %d elements, and counts[%d] is %d", gex.ErrBounds, src, t.Rank(), counts[t.Rank()])
	}
	return &collective.Call{Kind: collective.AllGatherV, Elem: info, Count: dst, Extra: x}
}

func allToAllV(t *gex.Team, info *elem.Info, dst int, dstCounts []int, src int, srcCounts []int) *collective.Call {
	x := new(collective.Extra)
	if x.DstOffsets, x.Err = offsets(t, info, "dstCounts", dstCounts, "dst", dst); x.Err == nil {
		x.SrcOffsets, x.Err = offsets(t, info, "srcCounts", srcCounts, "src", src)
	}
	return &collective.Call{Kind: collective.AllToAllV, Elem: info, Extra: x}
}

func offsets(t *gex.Team, info *elem.Info, name string, counts []int, buffer string, length int) ([]int, error) {
	if t == nil {
		return nil, errNilTeam
	}
	return (*collective.Team)(t).Offsets(info, name, counts, buffer, length)
}

// refusal keeps the call's place in the team's order.
func refusal(t *gex.Team, call *collective.Call, cause error) error {
	if t != nil {
		(*collective.Team)(t).Refuse(call.Kind)
	}
	return call.Kind.Wrap(cause)
}

func run(ctx context.Context, t *gex.Team, call *collective.Call, dst, src []byte) error {
	dst, src, err := check(t, call, dst, src)
	if err != nil {
		return refusal(t, call, err)
	}
	return (*collective.Team)(t).Run(ctx, call, dst, src)
}

func start(t *gex.Team, call *collective.Call, dst, src []byte) gex.Event {
	dst, src, err := check(t, call, dst, src)
	switch team := (*collective.Team)(t); {
	case err == nil:
		return gex.Event(team.Start(*call, dst, src))
	case t != nil:
		return gex.Event(team.Engine().Refused(refusal(t, call, err)))
	}
	return gex.Event(engine.Failed(refusal(t, call, err)))
}

// check returns why the arguments are bad, or else the buffers, with nil for one that this member does not need.
func check(t *gex.Team, call *collective.Call, dst, src []byte) (_, _ []byte, err error) {
	switch {
	case t == nil:
		return nil, nil, errNilTeam
	case call.Extra != nil && call.Extra.Err != nil:
		return nil, nil, call.Extra.Err
	case call.Elem.Err != nil:
		return nil, nil, call.Elem.Err
	case uint(call.Root) >= uint(t.Size()):
		return nil, nil, fmt.Errorf("root %d is %w (the team has %d ranks)", call.Root, gex.ErrBounds, t.Size())
	case call.Kind.Reduces() && !simd.Supports(call.Elem.Number, call.Op):
		return nil, nil, fmt.Errorf("%v on %s: %w", call.Op, call.Elem.Name, errors.ErrUnsupported)
	}
	me, n, info := t.Rank(), t.Size(), call.Elem
	switch kind := call.Kind; {
	case kind == collective.AllReduce, kind == collective.Scan:
	case kind == collective.Broadcast:
		return dst, nil, nil
	case (kind == collective.Reduce || kind == collective.Gather) && me != call.Root, kind == collective.ExScan && me == 0:
		return nil, src, nil
	case kind == collective.Scatter && me != call.Root:
		return dst, nil, nil
	case kind == collective.AllGather, kind == collective.Gather:
		return dst, src, checkBlocks(info, "dst", dst, "src", src, n, me)
	case kind == collective.ReduceScatter, kind == collective.Scatter:
		return dst, src, checkBlocks(info, "src", src, "dst", dst, n, me)
	case kind == collective.AllGatherV:
		return dst, src, checkOverlap(info, "dst", dst, "src", src, call.Extra.DstOffsets[me])
	case kind == collective.AllToAllV:
		if raw.Overlap(dst, src) && (raw.Data(dst) != raw.Data(src) || len(dst) != len(src)) {
			err = errors.New("dst and src overlap: in place they must be the same slice")
		}
		return dst, src, err
	case kind == collective.AllToAll && call.Count%n != 0:
		return nil, nil, fmt.Errorf("%w: src has %d elements, which is no multiple of the team's %d ranks", gex.ErrBounds, call.Count, n)
	case kind == collective.AllReduceFunc && call.Extra.Combine == nil:
		return nil, nil, errors.New("the function is nil")
	}
	return dst, src, checkBlocks(info, "dst", dst, "src", src, 1, 0)
}

// checkBlocks checks that whole is some blocks as long as part, and that part is the one named or lies apart.
func checkBlocks(info *elem.Info, wholeName string, whole []byte, partName string, part []byte, blocks, own int) error {
	if len(whole) != blocks*len(part) {
		return collective.WrongLength(info, wholeName, len(whole), partName, len(part), blocks)
	}
	if !raw.Overlap(whole, part) {
		return nil
	}
	return checkOverlap(info, wholeName, whole, partName, part, own*len(part))
}

// checkOverlap checks that part starts at an offset in whole, or lies apart.
func checkOverlap(info *elem.Info, wholeName string, whole []byte, partName string, part []byte, offset int) error {
	if at := int(uintptr(raw.Data(part)) - uintptr(raw.Data(whole))); raw.Overlap(whole, part) && at != offset {
		return collective.WrongPlace(info, wholeName, partName, at, offset)
	}
	return nil
}
