// Package coll has collectives on slices. Each has an NB form, which advances in the background.
//
// Buffers. dst may be src, or where their lengths differ the shorter may be this rank's block of the longer; any
// other overlap is an error. A buffer that a rank does not need is untouched and may be nil. Length 0 is allowed.
// Slices that lie in a segment on every member move without staging. A call with bad arguments returns an error
// without taking part.
//
// One answer. A reduction over ranks [lo, hi) is reduce(lo, mid) op reduce(mid, hi), where mid-lo is the largest
// power of two strictly below hi-lo. So teams of equal size give the same bits, NaN payloads aside, on every rank
// and for every length, algorithm and conduit. 16-bit floats are combined as float32 and rounded once, to nearest
// even. Avg divides the sum once, as Go's / does. Min and Max treat NaN and signed zero as Go's min and max do.
// Integers wrap.
//
// No silent mismatch. No member accepts data from a call that differs in collective, type, length, operation or
// root. It gets gex.ErrMismatch, which shows both calls, and the team is broken. A member that had already
// finished, such as a broadcast's root, gets the error from a later collective: at the latest Barrier or Close.
// Any collective may synchronise its members.
package coll

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/collective"
	"github.com/gogex/gogex/internal/elem"
	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/mk"
)

// Broadcast copies the root's buf to every other member's.
func Broadcast[T any](ctx context.Context, t *gex.Team, buf []T, root int) error {
	return run(ctx, t, broadcast(elem.Of[T](), len(buf), root), raw.Bytes(buf), nil)
}

// BroadcastNB starts a Broadcast.
func BroadcastNB[T any](t *gex.Team, buf []T, root int) gex.Event {
	return start(t, broadcast(elem.Of[T](), len(buf), root), raw.Bytes(buf), nil)
}

// AllGather fills dst with every member's src, in rank order.
func AllGather[T any](ctx context.Context, t *gex.Team, dst, src []T) error {
	return run(ctx, t, allGather(elem.Of[T](), len(src)), raw.Bytes(dst), raw.Bytes(src))
}

// AllGatherNB starts an AllGather.
func AllGatherNB[T any](t *gex.Team, dst, src []T) gex.Event {
	return start(t, allGather(elem.Of[T](), len(src)), raw.Bytes(dst), raw.Bytes(src))
}

// Reduce sets each element of the root's dst to the reduction of that element of every member's src.
func Reduce[T mk.Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op, root int) error {
	return run(ctx, t, reduction(collective.Reduce, elem.Of[T](), len(src), op, root), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceNB starts a Reduce.
func ReduceNB[T mk.Number](t *gex.Team, dst, src []T, op gex.Op, root int) gex.Event {
	return start(t, reduction(collective.Reduce, elem.Of[T](), len(src), op, root), raw.Bytes(dst), raw.Bytes(src))
}

// AllReduce is Reduce with the result on every member.
func AllReduce[T mk.Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op) error {
	return run(ctx, t, reduction(collective.AllReduce, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllReduceNB starts an AllReduce.
func AllReduceNB[T mk.Number](t *gex.Team, dst, src []T, op gex.Op) gex.Event {
	return start(t, reduction(collective.AllReduce, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}
