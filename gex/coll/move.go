package coll

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Broadcast copies the root's buf to every other member's.
func Broadcast[T any](ctx context.Context, t *gex.Team, buf []T, root int) error {
	return run(ctx, t, movement(collective.Broadcast, elem.Of[T](), len(buf), root), raw.Bytes(buf), nil)
}

// BroadcastNB starts a Broadcast.
func BroadcastNB[T any](t *gex.Team, buf []T, root int) gex.Event {
	return start(t, movement(collective.Broadcast, elem.Of[T](), len(buf), root), raw.Bytes(buf), nil)
}

// AllGather fills dst with every member's src, in rank order.
func AllGather[T any](ctx context.Context, t *gex.Team, dst, src []T) error {
	return run(ctx, t, movement(collective.AllGather, elem.Of[T](), len(src), 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllGatherNB starts an AllGather.
func AllGatherNB[T any](t *gex.Team, dst, src []T) gex.Event {
	return start(t, movement(collective.AllGather, elem.Of[T](), len(src), 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllToAll sends block i of src to rank i, and fills block i of dst from rank i. Each has one block for each member.
func AllToAll[T any](ctx context.Context, t *gex.Team, dst, src []T) error {
	return run(ctx, t, movement(collective.AllToAll, elem.Of[T](), len(src), 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllToAllNB starts an AllToAll.
func AllToAllNB[T any](t *gex.Team, dst, src []T) gex.Event {
	return start(t, movement(collective.AllToAll, elem.Of[T](), len(src), 0), raw.Bytes(dst), raw.Bytes(src))
}

// Gather fills the root's dst with every member's src, in rank order.
func Gather[T any](ctx context.Context, t *gex.Team, dst, src []T, root int) error {
	return run(ctx, t, movement(collective.Gather, elem.Of[T](), len(src), root), raw.Bytes(dst), raw.Bytes(src))
}

// GatherNB starts a Gather.
func GatherNB[T any](t *gex.Team, dst, src []T, root int) gex.Event {
	return start(t, movement(collective.Gather, elem.Of[T](), len(src), root), raw.Bytes(dst), raw.Bytes(src))
}

// Scatter fills each member's dst with its block of the root's src.
func Scatter[T any](ctx context.Context, t *gex.Team, dst, src []T, root int) error {
	return run(ctx, t, movement(collective.Scatter, elem.Of[T](), len(dst), root), raw.Bytes(dst), raw.Bytes(src))
}

// ScatterNB starts a Scatter.
func ScatterNB[T any](t *gex.Team, dst, src []T, root int) gex.Event {
	return start(t, movement(collective.Scatter, elem.Of[T](), len(dst), root), raw.Bytes(dst), raw.Bytes(src))
}

// AllGatherV is AllGather in which rank i gives counts[i] elements. Every member passes the same counts, and dst is as
// long as their sum. The call does not keep counts.
func AllGatherV[T any](ctx context.Context, t *gex.Team, dst, src []T, counts []int) error {
	return run(ctx, t, allGatherV(t, elem.Of[T](), len(dst), len(src), counts), raw.Bytes(dst), raw.Bytes(src))
}

// AllGatherVNB starts an AllGatherV.
func AllGatherVNB[T any](t *gex.Team, dst, src []T, counts []int) gex.Event {
	return start(t, allGatherV(t, elem.Of[T](), len(dst), len(src), counts), raw.Bytes(dst), raw.Bytes(src))
}

// GatherV is Gather in which rank i gives counts[i] elements, and dst is as long as their sum. Only the root needs counts,
// which the call does not keep. A src of another length is a mismatch.
func GatherV[T any](ctx context.Context, t *gex.Team, dst, src []T, counts []int, root int) error {
	return run(ctx, t, gatherV(t, elem.Of[T](), len(dst), len(src), counts, root), raw.Bytes(dst), raw.Bytes(src))
}

// GatherVNB starts a GatherV.
func GatherVNB[T any](t *gex.Team, dst, src []T, counts []int, root int) gex.Event {
	return start(t, gatherV(t, elem.Of[T](), len(dst), len(src), counts, root), raw.Bytes(dst), raw.Bytes(src))
}

// ScatterV is Scatter in which rank i gets counts[i] elements, and src is as long as their sum. Only the root needs counts,
// which the call does not keep. A dst of another length is a mismatch.
func ScatterV[T any](ctx context.Context, t *gex.Team, dst, src []T, counts []int, root int) error {
	return run(ctx, t, scatterV(t, elem.Of[T](), len(dst), len(src), counts, root), raw.Bytes(dst), raw.Bytes(src))
}

// ScatterVNB starts a ScatterV.
func ScatterVNB[T any](t *gex.Team, dst, src []T, counts []int, root int) gex.Event {
	return start(t, scatterV(t, elem.Of[T](), len(dst), len(src), counts, root), raw.Bytes(dst), raw.Bytes(src))
}

// AllToAllV is AllToAll with srcCounts[i] elements for rank i, and dstCounts[i] from it. Each buffer is as long as the
// sum of its counts, which the call does not keep. If dst is src and the counts differ, src is first copied whole.
func AllToAllV[T any](ctx context.Context, t *gex.Team, dst []T, dstCounts []int, src []T, srcCounts []int) error {
	return run(ctx, t, allToAllV(t, elem.Of[T](), len(dst), dstCounts, len(src), srcCounts), raw.Bytes(dst), raw.Bytes(src))
}

// AllToAllVNB starts an AllToAllV.
func AllToAllVNB[T any](t *gex.Team, dst []T, dstCounts []int, src []T, srcCounts []int) gex.Event {
	return start(t, allToAllV(t, elem.Of[T](), len(dst), dstCounts, len(src), srcCounts), raw.Bytes(dst), raw.Bytes(src))
}
