package coll

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// AllReduceVal returns the reduction of every member's v. It is an AllReduce of one element, and does not allocate.
func AllReduceVal[T Number](ctx context.Context, t *gex.Team, v T, op gex.Op) (T, error) {
	buf := raw.BytesOf(&v)
	if err := run(ctx, t, reduction(collective.AllReduce, elem.Of[T](), 1, op, 0), buf, buf); err != nil {
		return *new(T), err
	}
	return v, nil
}

// BroadcastVal returns the root's v. It is a Broadcast of one element, and does not allocate.
func BroadcastVal[T any](ctx context.Context, t *gex.Team, v T, root int) (T, error) {
	if err := run(ctx, t, movement(collective.Broadcast, elem.Of[T](), 1, root), raw.BytesOf(&v), nil); err != nil {
		return *new(T), err
	}
	return v, nil
}

// AllGatherVal returns every member's v, in rank order. It is an AllGather of one element into a new slice.
func AllGatherVal[T any](ctx context.Context, t *gex.Team, v T) ([]T, error) {
	var all []T
	if t != nil {
		all = make([]T, t.Size())
	}
	if err := run(ctx, t, movement(collective.AllGather, elem.Of[T](), 1, 0), raw.Bytes(all), raw.BytesOf(&v)); err != nil {
		return nil, err
	}
	return all, nil
}
