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
	x.DstOffsets, x.Err = divide(t, info, counts, "dst", dst, "src", src)
	return &collective.Call{Kind: collective.AllGatherV, Elem: info, Count: dst, Extra: x}
}

func reduceScatterV(t *gex.Team, info *elem.Info, dst, src int, counts []int, op gex.Op) *collective.Call {
	x := &collective.Extra{Scatters: true}
	x.SrcOffsets, x.Err = divide(t, info, counts, "src", src, "dst", dst)
	return &collective.Call{Kind: collective.ReduceScatterV, Elem: info, Count: src, Op: simd.Op(op), Extra: x}
}

func gatherV(t *gex.Team, info *elem.Info, dst, src int, counts []int, root int) *collective.Call {
	x := new(collective.Extra)
	if t != nil && t.Rank() == root {
		x.DstOffsets, x.Err = divide(t, info, counts, "dst", dst, "src", src)
	}
	return &collective.Call{Kind: collective.GatherV, Elem: info, Root: root, Extra: x}
}

func scatterV(t *gex.Team, info *elem.Info, dst, src int, counts []int, root int) *collective.Call {
	x := new(collective.Extra)
	if t != nil && t.Rank() == root {
		x.SrcOffsets, x.Err = divide(t, info, counts, "src", src, "dst", dst)
	}
	return &collective.Call{Kind: collective.ScatterV, Elem: info, Root: root, Extra: x}
}

// divide returns the offsets at which counts divide one buffer, of which the other is as long as this member's part.
func divide(t *gex.Team, info *elem.Info, counts []int, wholeName string, whole int, partName string, part int) ([]int, error) {
	starts, err := offsets(t, info, "counts", counts, wholeName, whole)
	if err == nil && part != counts[t.Rank()] {
		err = fmt.Errorf("%w: %s has %d elements, and counts[%d] is %d", gex.ErrBounds, partName, part, t.Rank(), counts[t.Rank()])
	}
	return starts, err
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
	case call.Kind.Reduces() && !call.Elem.Supports(call.Op):
		return nil, nil, unsupported(call)
	}
	if call.Kind == collective.AllReduce { // the commonest, in which every nanosecond shows
		return dst, src, checkBlocks(call.Elem, "dst", dst, "src", src, 1, 0)
	}
	dst, src, all := needed(call, t.Rank(), dst, src)
	if all {
		err = checkBuffers(call, t.Rank(), t.Size(), dst, src)
	}
	return dst, src, err
}

func unsupported(call *collective.Call) error {
	err := fmt.Errorf("%v on %s: %w", call.Op, call.Elem.Name, errors.ErrUnsupported)
	if call.Elem.Part != simd.Invalid {
		return fmt.Errorf("%w: complex numbers have only Sum, Prod and Avg, so use AllReduceFunc or ReduceFunc", err)
	}
	return err
}

// needed returns the buffers that a member needs, and whether that is both.
func needed(call *collective.Call, me int, dst, src []byte) (_, _ []byte, both bool) {
	switch call.Kind {
	case collective.Broadcast:
		return dst, nil, false
	case collective.Reduce, collective.ReduceFunc, collective.Gather, collective.GatherV:
		if me != call.Root {
			return nil, src, false
		}
	case collective.Scatter, collective.ScatterV:
		if me != call.Root {
			return dst, nil, false
		}
	case collective.ExScan:
		if me == 0 {
			return nil, src, false
		}
	}
	return dst, src, true
}

// checkBuffers checks their lengths and places.
func checkBuffers(call *collective.Call, me, n int, dst, src []byte) error {
	info := call.Elem
	switch call.Kind {
	case collective.AllGather, collective.Gather:
		return checkBlocks(info, "dst", dst, "src", src, n, me)
	case collective.ReduceScatter, collective.Scatter:
		return checkBlocks(info, "src", src, "dst", dst, n, me)
	case collective.AllGatherV, collective.GatherV:
		return checkOverlap(info, "dst", dst, "src", src, call.Extra.DstOffsets[me])
	case collective.ReduceScatterV, collective.ScatterV:
		return checkOverlap(info, "src", src, "dst", dst, call.Extra.SrcOffsets[me])
	case collective.AllToAllV:
		if raw.Overlap(dst, src) && (raw.Data(dst) != raw.Data(src) || len(dst) != len(src)) {
			return errors.New("dst and src overlap: in place they must be the same slice")
		}
		return nil
	case collective.AllToAll:
		if call.Count%n != 0 {
			return fmt.Errorf("%w: src has %d elements, which is no multiple of the team's %d ranks", gex.ErrBounds, call.Count, n)
		}
	}
	return checkBlocks(info, "dst", dst, "src", src, 1, 0)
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
