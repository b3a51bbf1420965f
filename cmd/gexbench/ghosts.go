package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/mk"
)

var ghostBenchmarks = []benchmark{
	{name: "ghosts", doc: "UpdateGhosts of a periodic 3-D array of float64; the size is that of a rank's block",
		sizes: sizeRule{unit: 8}, open: openGhosts(false)},
	{name: "ghosts-by-hand", doc: "the same with strided puts and signals, an axis at a time",
		sizes: sizeRule{unit: 8}, open: openGhosts(true)},
}

// ghostUpdate fills a layer of ghosts, corners included, around blocks that are as near to cubes as their size allows.
type ghostUpdate struct {
	*job
	byHand bool
	grid   *dist.Grid
	array  *dist.Array[float64]
	block  [3]int
	err    error

	batch *gex.Batch
	flags *gex.Array[uint64]
	faces [3][2]face
	round uint64
}

// A face is what the update by hand sends one way along an axis.
type face struct {
	rank int
	dst  gex.Ptr[float64]
	src  []float64
	dims []gex.Dim
}

// Each face has a cache line with two flags, which its neighbour raises.
const readyFlag, arrivedFlag, flagsPerFace = 0, 1, 8

func openGhosts(byHand bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (_ operation, err error) {
		g := &ghostUpdate{job: j, byHand: byHand, batch: j.client.NewBatch()}
		if g.grid, err = dist.NewGrid(ctx, j.team, 0, 0, 0); err != nil {
			return nil, err
		}
		j.closers = append(j.closers, g.grid.Close, func(ctx context.Context) error { return g.array.Close(ctx) })
		g.flags, err = allocate[uint64](ctx, j, 6*flagsPerFace)
		return g, err
	}
}

func (g *ghostUpdate) prepare(bytes int, _ uint32) {
	cells := bytes / 8
	side := int(math.Cbrt(float64(cells)) + 1e-6)
	rows := int(math.Sqrt(float64(cells / side)))
	if block := [3]int{cells / side / rows, rows, side}; block != g.block {
		g.block, g.err = block, g.allocate(block)
	}
	if g.err != nil {
		return
	}
	local := g.array.Local()
	clear(local)
	for index, at := range g.array.Cells(g.array.Owned()) {
		local[at] = g.value(index)
	}
}

func (g *ghostUpdate) allocate(block [3]int) error {
	ctx, axes := context.Background(), make([]dist.Axis, 3)
	for k, ranks := range g.grid.Dims() {
		axes[k] = dist.Axis{Len: ranks * block[k], Ghost: 1, Periodic: true}
	}
	closing := g.array.Close(ctx)
	a, err := dist.New[float64](ctx, g.grid, mk.Host, axes...)
	if g.array = a; err != nil || closing != nil {
		return errors.Join(closing, err)
	}
	// The axes go from last to first, and each takes in the ghosts of those before it.
	strides, counts, first := a.Strides(), block, a.Offset(a.Owned().Lo...)
	for k := 2; k >= 0; k-- {
		var dims []gex.Dim
		for other := 2; other >= 0; other-- {
			if other != k {
				dims = append(dims, gex.Dim{Count: counts[other], DstStride: strides[other], SrcStride: strides[other]})
			}
		}
		for side, place := range [2]struct{ step, dst, src int }{{-1, block[k], 0}, {1, -1, block[k] - 1}} {
			rank, _ := g.grid.Neighbour(k, place.step, true)
			for theirs := range a.Blocks(rank) {
				start := a.At(theirs.Lo...).Add(-strides[0] - strides[1] - 1)
				g.faces[k][side] = face{rank, start.Add(first + place.dst*strides[k]), a.Local()[first+place.src*strides[k]:], dims}
			}
		}
		counts[k], first = counts[k]+2, first-strides[k]
	}
	return nil
}

// value returns what a cell or its ghost holds, which is never 0.
func (g *ghostUpdate) value(index []int) float64 {
	n := int(g.seed)
	for k, i := range index {
		length := g.block[k] * g.grid.Along(k).Size()
		n = n*length + (i+length)%length
	}
	return float64(n + 1)
}

func (g *ghostUpdate) loop(ctx context.Context, n int) error {
	err := g.err
	for ; n > 0 && err == nil; n-- {
		if g.byHand {
			err = g.update(ctx)
		} else {
			err = g.array.UpdateGhosts(ctx)
		}
	}
	return err
}

// update writes to a neighbour only once that has said that it no longer reads its ghosts.
func (g *ghostUpdate) update(ctx context.Context) error {
	g.round++
	me := g.team.Rank()
	raise := func(k, side, flag int) {
		at := g.flags.At(g.faces[k][side].rank, (2*k+1-side)*flagsPerFace+flag)
		gex.SignalNBI(g.batch, gex.Signal{At: at, Op: gex.Set, Value: g.round})
	}
	await := func(k, side, flag int) error {
		_, err := gex.WaitUntil(ctx, g.client, g.flags.At(me, (2*k+side)*flagsPerFace+flag), gex.GE, g.round)
		return err
	}
	for k := range g.faces {
		if g.faces[k][0].rank != me {
			raise(k, 0, readyFlag)
			raise(k, 1, readyFlag)
		}
	}
	g.batch.Flush()
	for k := 2; k >= 0; k-- {
		alone := g.faces[k][0].rank == me
		for side := range 2 {
			if !alone {
				if err := await(k, side, readyFlag); err != nil {
					return err
				}
			}
			f := &g.faces[k][side]
			if gex.PutStridedNBI(g.batch, f.dst, f.src, f.dims...); !alone {
				raise(k, side, arrivedFlag)
			}
		}
		g.batch.Flush()
		if !alone {
			if err := errors.Join(await(k, 0, arrivedFlag), await(k, 1, arrivedFlag)); err != nil {
				return err
			}
		}
	}
	return g.batch.Wait(ctx)
}

func (g *ghostUpdate) check(int) error {
	local := g.array.Local()
	for index, at := range g.array.Cells(g.array.Owned().Grow(1)) {
		if want := g.value(index); local[at] != want {
			return fmt.Errorf("the cell or ghost at %v is %v, and should be %v", index, local[at], want)
		}
	}
	return nil
}
