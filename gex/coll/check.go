package coll

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/collective"
	"github.com/gogex/gogex/internal/elem"
	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/internal/simd"
)

func broadcast(info *elem.Info, count, root int) *collective.Call {
	return &collective.Call{Kind: collective.Broadcast, Elem: info, Count: count, Root: root}
}

func allGather(info *elem.Info, count int) *collective.Call {
	return &collective.Call{Kind: collective.AllGather, Elem: info, Count: count}
}

func reduction(kind collective.Kind, info *elem.Info, count int, op gex.Op, root int) *collective.Call {
	return &collective.Call{Kind: kind, Elem: info, Count: count, Op: simd.Op(op), Root: root}
}

func run(ctx context.Context, t *gex.Team, call *collective.Call, dst, src []byte) error {
	dst, err := check(t, call, dst, src)
	if err != nil {
		return fmt.Errorf("gex: %v: %w", call.Kind, err)
	}
	return (*collective.Team)(t).Run(ctx, call, dst, src)
}

func start(t *gex.Team, call *collective.Call, dst, src []byte) gex.Event {
	dst, err := check(t, call, dst, src)
	if err != nil {
		return gex.Event(engine.Failed(fmt.Errorf("gex: %v: %w", call.Kind, err)))
	}
	return gex.Event((*collective.Team)(t).Start(*call, dst, src))
}

// check returns why the arguments are bad, or else dst, which is nil on a member that does not need it.
func check(t *gex.Team, call *collective.Call, dst, src []byte) ([]byte, error) {
	switch {
	case t == nil:
		return nil, errors.New("the team is nil")
	case call.Elem.Err != nil:
		return nil, call.Elem.Err
	case uint(call.Root) >= uint(t.Size()):
		return nil, fmt.Errorf("root %d is %w (the team has %d ranks)", call.Root, gex.ErrBounds, t.Size())
	case call.Kind == collective.Broadcast:
		return dst, nil
	case call.Kind == collective.AllGather:
		return dst, checkBuffers(call.Elem, dst, src, t.Size(), t.Rank())
	case !simd.Supports(call.Elem.Number, call.Op):
		return nil, fmt.Errorf("%v on %s: %w", call.Op, call.Elem.Name, errors.ErrUnsupported)
	case call.Kind == collective.Reduce && t.Rank() != call.Root:
		return nil, nil
	}
	return dst, checkBuffers(call.Elem, dst, src, 1, 0)
}

// checkBuffers checks that dst is some blocks as long as src, and that src is the one named or lies apart.
func checkBuffers(info *elem.Info, dst, src []byte, blocks, own int) error {
	if len(dst) != blocks*len(src) {
		return fmt.Errorf("%w: dst has %d elements, and a src of %d needs %d",
			gex.ErrBounds, len(dst)/info.Size, len(src)/info.Size, blocks*len(src)/info.Size)
	}
	if raw.Overlap(dst, src) && raw.Data(src) != raw.Data(dst[own*len(src):]) {
		offset := int(uintptr(raw.Data(src))-uintptr(raw.Data(dst))) / info.Size
		return fmt.Errorf("dst and src overlap: src starts at element %d of dst, and in place it must start at %d",
			offset, own*len(src)/info.Size)
	}
	return nil
}
