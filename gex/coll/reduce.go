package coll

import (
	"context"
	"errors"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// Number is the element types of reductions. Complex ones have only Sum, Prod and Avg.
type Number interface {
	mk.Number | ~complex64 | ~complex128
}

// Reduce sets each element of the root's dst to the reduction of that element of every member's src.
func Reduce[T Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op, root int) error {
	return run(ctx, t, reduction(collective.Reduce, elem.Of[T](), len(src), op, root), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceNB starts a Reduce.
func ReduceNB[T Number](t *gex.Team, dst, src []T, op gex.Op, root int) gex.Event {
	return start(t, reduction(collective.Reduce, elem.Of[T](), len(src), op, root), raw.Bytes(dst), raw.Bytes(src))
}

// AllReduce is Reduce with the result on every member.
func AllReduce[T Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op) error {
	return run(ctx, t, reduction(collective.AllReduce, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllReduceNB starts an AllReduce.
func AllReduceNB[T Number](t *gex.Team, dst, src []T, op gex.Op) gex.Event {
	return start(t, reduction(collective.AllReduce, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceScatter is AllReduce in which each member gets only its own block of the result. src has a block as long as
// dst for each member.
func ReduceScatter[T Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op) error {
	return run(ctx, t, reduction(collective.ReduceScatter, elem.Of[T](), len(dst), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceScatterNB starts a ReduceScatter.
func ReduceScatterNB[T Number](t *gex.Team, dst, src []T, op gex.Op) gex.Event {
	return start(t, reduction(collective.ReduceScatter, elem.Of[T](), len(dst), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceScatterV is ReduceScatter in which rank i gets counts[i] elements. Every member passes the same counts, and src is
// as long as their sum. The call does not keep counts.
func ReduceScatterV[T Number](ctx context.Context, t *gex.Team, dst, src []T, counts []int, op gex.Op) error {
	return run(ctx, t, reduceScatterV(t, elem.Of[T](), len(dst), len(src), counts, op), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceScatterVNB starts a ReduceScatterV.
func ReduceScatterVNB[T Number](t *gex.Team, dst, src []T, counts []int, op gex.Op) gex.Event {
	return start(t, reduceScatterV(t, elem.Of[T](), len(dst), len(src), counts, op), raw.Bytes(dst), raw.Bytes(src))
}

// Scan sets dst on rank r to the reduction over ranks 0 to r. Avg divides by r+1.
func Scan[T Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op) error {
	return run(ctx, t, reduction(collective.Scan, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ScanNB starts a Scan.
func ScanNB[T Number](t *gex.Team, dst, src []T, op gex.Op) gex.Event {
	return start(t, reduction(collective.Scan, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ExScan sets dst on rank r to the reduction over the ranks before r. Rank 0 needs no dst.
func ExScan[T Number](ctx context.Context, t *gex.Team, dst, src []T, op gex.Op) error {
	return run(ctx, t, reduction(collective.ExScan, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ExScanNB starts an ExScan.
func ExScanNB[T Number](t *gex.Team, dst, src []T, op gex.Op) gex.Event {
	return start(t, reduction(collective.ExScan, elem.Of[T](), len(src), op, 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllReduceFunc is AllReduce with an operation of the program's own, in the same fixed order, so it need not commute.
// fn sets each element of left to left op right. It is given any pieces of the buffers, on any member and goroutine,
// keeps neither, and starts no collective on t. Members are not checked to pass the same fn.
func AllReduceFunc[T any](ctx context.Context, t *gex.Team, dst, src []T, fn func(left, right []T)) error {
	return run(ctx, t, withFunc(collective.AllReduceFunc, len(src), fn, 0), raw.Bytes(dst), raw.Bytes(src))
}

// AllReduceFuncNB starts an AllReduceFunc.
func AllReduceFuncNB[T any](t *gex.Team, dst, src []T, fn func(left, right []T)) gex.Event {
	return start(t, withFunc(collective.AllReduceFunc, len(src), fn, 0), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceFunc is AllReduceFunc with the result only on the root.
func ReduceFunc[T any](ctx context.Context, t *gex.Team, dst, src []T, fn func(left, right []T), root int) error {
	return run(ctx, t, withFunc(collective.ReduceFunc, len(src), fn, root), raw.Bytes(dst), raw.Bytes(src))
}

// ReduceFuncNB starts a ReduceFunc.
func ReduceFuncNB[T any](t *gex.Team, dst, src []T, fn func(left, right []T), root int) gex.Event {
	return start(t, withFunc(collective.ReduceFunc, len(src), fn, root), raw.Bytes(dst), raw.Bytes(src))
}

func withFunc[T any](kind collective.Kind, count int, fn func(left, right []T), root int) *collective.Call {
	info, extra := elem.Of[T](), new(collective.Extra)
	if fn == nil {
		extra.Err = errors.New("the function is nil")
	} else {
		extra.Combine = func(left, right []byte) {
			n := len(left) / info.Size
			fn(unsafe.Slice((*T)(raw.Data(left)), n), unsafe.Slice((*T)(raw.Data(right)), n))
		}
	}
	return &collective.Call{Kind: kind, Elem: info, Count: count, Root: root, Extra: extra}
}
