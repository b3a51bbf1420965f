package main

import (
	"context"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// collective is one of gex/coll's.
type collective[T element] struct {
	shaped[T]
	call      func(ctx context.Context, c *collective[T]) error
	counts    []int // a block for each rank
	iteration int
}

type (
	moving  = *collective[byte]
	summing = *collective[float32]
)

var collectives = []benchmark{
	{name: "barrier", doc: "Barrier of all ranks", open: openBarrier},
	onHost("broadcast", "Broadcast from rank 0", broadcasting,
		func(ctx context.Context, c moving) error { return broadcastFrom(ctx, c, root) }),
	onHost("broadcast-rotate", "Broadcast from each rank in turn, so that no root runs ahead", broadcastingInTurn,
		func(ctx context.Context, c moving) error { return broadcastFrom(ctx, c, c.iteration%c.team.Size()) }),
	onHost("allgather", "AllGather; the size is that of the result", allGathering,
		func(ctx context.Context, c moving) error { return coll.AllGather(ctx, c.team, c.dst, c.src) }),
	onHost("allgatherv", "AllGatherV, with equal counts", allGathering,
		func(ctx context.Context, c moving) error { return coll.AllGatherV(ctx, c.team, c.dst, c.src, c.counts) }),
	onHost("gather", "Gather to rank 0; the size is that of the result", gathering,
		func(ctx context.Context, c moving) error { return coll.Gather(ctx, c.team, c.dst, c.src, root) }),
	onHost("scatter", "Scatter from rank 0; the size is that of the source", scattering,
		func(ctx context.Context, c moving) error { return coll.Scatter(ctx, c.team, c.dst, c.src, root) }),
	onHost("alltoall", "AllToAll; the size is all that a rank sends", transposing,
		func(ctx context.Context, c moving) error { return coll.AllToAll(ctx, c.team, c.dst, c.src) }),
	onHost("alltoallv", "AllToAllV, with equal counts", transposing, func(ctx context.Context, c moving) error {
		return coll.AllToAllV(ctx, c.team, c.dst, c.counts, c.src, c.counts)
	}),
	onHost("reduce", "Reduce to rank 0, float32 sum", reducing,
		func(ctx context.Context, c summing) error {
			return coll.Reduce(ctx, c.team, c.dst, c.src, gex.Sum, root)
		}),
	onHost("allreduce", "AllReduce, float32 sum", allReducing,
		func(ctx context.Context, c summing) error { return coll.AllReduce(ctx, c.team, c.dst, c.src, gex.Sum) }),
	onHost("allreduce-func", "AllReduceFunc, float32 sum in a Go loop", allReducing,
		func(ctx context.Context, c summing) error { return coll.AllReduceFunc(ctx, c.team, c.dst, c.src, add) }),
	onHost("reducescatter", "ReduceScatter, float32 sum; the size is that of the source", reduceScattering,
		func(ctx context.Context, c summing) error {
			return coll.ReduceScatter(ctx, c.team, c.dst, c.src, gex.Sum)
		}),
	onHost("scan", "Scan, float32 sum", scanning,
		func(ctx context.Context, c summing) error { return coll.Scan(ctx, c.team, c.dst, c.src, gex.Sum) }),
	onHost("exscan", "ExScan, float32 sum", exScanning,
		func(ctx context.Context, c summing) error { return coll.ExScan(ctx, c.team, c.dst, c.src, gex.Sum) }),
}

func onHost[T element](name, doc string, s shape, call func(context.Context, *collective[T]) error) benchmark {
	open := func(ctx context.Context, j *job) (operation, error) {
		b, err := newBuffers[T](ctx, j, false)
		return &collective[T]{shaped: shaped[T]{buffers: b, shape: s}, call: call}, err
	}
	return benchmark{name: name, doc: doc, sizes: s.sizes, bus: s.bus, open: open}
}

func broadcastFrom(ctx context.Context, c moving, root int) error {
	if c.team.Rank() == root {
		return coll.Broadcast(ctx, c.team, c.src, root)
	}
	return coll.Broadcast(ctx, c.team, c.dst, root)
}

func add(left, right []float32) {
	for i, v := range right {
		left[i] += v
	}
}

func (c *collective[T]) prepare(bytes int, seed uint32) {
	c.shaped.prepare(bytes, seed)
	c.counts = slices.Repeat([]int{c.block}, c.team.Size())
}

func (c *collective[T]) loop(ctx context.Context, n int) error {
	for c.iteration = range n {
		if err := c.call(ctx, c); err != nil {
			return err
		}
	}
	return nil
}
