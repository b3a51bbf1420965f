package main

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// byHand is the baseline for ccl's AllReduce: what a program would do without that package.
type byHand struct {
	deviceBuffers[float32]
	pinned mk.Buf[float32]
}

func openByHand(ctx context.Context, j *job) (operation, error) {
	kind, err := j.openKind()
	if err != nil {
		return nil, err
	}
	h := new(byHand)
	if err := h.allocate(ctx, j, kind, allReducing); err != nil {
		return nil, err
	}
	h.pinned, err = mk.AllocPinned[float32](kind, j.capacity/sizeOf[float32]())
	j.closeFirst(func(context.Context) error { return h.pinned.Free() })
	return h, err
}

func (h *byHand) loop(ctx context.Context, n int) error {
	if h.err != nil {
		return h.err
	}
	staged := h.pinned.Slice(0, len(h.src))
	sums := staged.Local()
	for i := range n {
		h.turnTo(i)
		if err := mk.Copy(staged, h.deviceSrc); err != nil {
			return err
		}
		if err := coll.AllReduce(ctx, h.team, sums, sums, gex.Sum); err != nil {
			return err
		}
		if err := mk.Copy(h.deviceDst, staged); err != nil {
			return err
		}
	}
	return nil
}
