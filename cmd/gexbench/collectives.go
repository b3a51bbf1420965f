package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

const root = 0

// barrier moves no data, so it checks order: before the last barrier each rank tells the next that it has got there.
type barrier struct {
	*job
	told *gex.Array[uint64]
	seen uint64 // this rank's word of told, straight after the last barrier
}

func openBarrier(ctx context.Context, j *job) (operation, error) {
	told, err := allocate[uint64](ctx, j, 1)
	return &barrier{job: j, told: told}, err
}

func (b *barrier) prepare(int, uint32) { b.told.Local()[0], b.seen = 0, 0 }

func (b *barrier) loop(ctx context.Context, n int) error {
	team := b.team
	for range n - 1 {
		if err := team.Barrier(ctx); err != nil {
			return err
		}
	}
	if err := gex.PutVal(b.client, b.told.At((team.Rank()+1)%team.Size(), 0), uint64(n)); err != nil {
		return err
	}
	if err := team.Barrier(ctx); err != nil {
		return err
	}
	b.seen = b.told.Local()[0]
	return nil
}

func (b *barrier) check(n int) error {
	if b.seen != uint64(n) {
		return fmt.Errorf("after barrier %d, the word that the previous rank put before it is %d", n, b.seen)
	}
	return nil
}

// idle is one barrier to which rank 0 comes late.
type idle struct{ *barrier }

func openIdle(ctx context.Context, j *job) (operation, error) {
	told, err := allocate[uint64](ctx, j, 1)
	return idle{&barrier{job: j, told: told}}, err
}

func (i idle) loop(ctx context.Context, n int) error {
	if i.isOrigin() {
		select {
		case <-time.After(i.opts.idle):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return i.barrier.loop(ctx, n)
}

type broadcast struct{ byteBuffers }

func openBroadcast(ctx context.Context, j *job) (operation, error) {
	b, err := newByteBuffers(ctx, j, false)
	return broadcast{b}, err
}

func (b broadcast) buffer() []byte {
	if b.team.Rank() == root {
		return b.src
	}
	return b.dst
}

func (b broadcast) loop(ctx context.Context, n int) error {
	team, buf := b.team, b.buffer()
	for range n {
		if err := coll.Broadcast(ctx, team, buf, root); err != nil {
			return err
		}
	}
	return nil
}

func (b broadcast) check(int) error { return b.holds(b.buffer(), root) }

type allGather struct{ byteBuffers }

func openAllGather(ctx context.Context, j *job) (operation, error) {
	b, err := newByteBuffers(ctx, j, false)
	return allGather{b}, err
}

func (a allGather) block() int { return len(a.dst) / a.team.Size() }

func (a allGather) loop(ctx context.Context, n int) error {
	team, dst, src := a.team, a.dst, a.src[:a.block()]
	for range n {
		if err := coll.AllGather(ctx, team, dst, src); err != nil {
			return err
		}
	}
	return nil
}

func (a allGather) check(int) error {
	for rank := range a.team.Size() {
		if err := a.holds(a.dst[rank*a.block():][:a.block()], rank); err != nil {
			return err
		}
	}
	return nil
}

// reduction sums small whole numbers, whose float32 sum is exact in any order on up to 32768 ranks. Each is a term for
// the index plus a term for the rank, so that checking takes no longer on more ranks.
type reduction struct {
	*buffers[float32]
	everywhere bool
}

func openReduction(everywhere bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (operation, error) {
		b, err := newBuffers[float32](ctx, j, false)
		return reduction{b, everywhere}, err
	}
}

func (r reduction) indexTerm(i int) int   { return int(pattern(r.dataSeed, 0, i)) }
func (r reduction) rankTerm(rank int) int { return int(pattern(r.dataSeed, 1, rank)) }

func (r reduction) prepare(bytes int, seed uint32) {
	r.reset(bytes, seed)
	mine := r.rankTerm(r.team.Rank())
	for i := range r.src {
		r.src[i] = float32(r.indexTerm(i) + mine)
	}
}

func (r reduction) loop(ctx context.Context, n int) error {
	team, dst, src := r.team, r.dst, r.src
	if r.everywhere {
		for range n {
			if err := coll.AllReduce(ctx, team, dst, src, gex.Sum); err != nil {
				return err
			}
		}
		return nil
	}
	for range n {
		if err := coll.Reduce(ctx, team, dst, src, gex.Sum, root); err != nil {
			return err
		}
	}
	return nil
}

func (r reduction) check(int) error {
	if !r.everywhere && r.team.Rank() != root {
		return nil
	}
	ranks, rankTerms := r.team.Size(), 0
	for rank := range ranks {
		rankTerms += r.rankTerm(rank)
	}
	for i, got := range r.dst {
		if want := float32(ranks*r.indexTerm(i) + rankTerms); got != want {
			return fmt.Errorf("sum %d of %d is %v, want %v", i, len(r.dst), got, want)
		}
	}
	return nil
}
