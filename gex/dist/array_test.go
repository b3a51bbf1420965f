package dist_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk"
)

func TestBadGridsGiveTheNumbers(t *testing.T) {
	run(t, 6, func(r *rank) {
		grid := func(dims ...int) error { return errOf(dist.NewGrid(r.ctx, r.world, dims...)) }
		refused(grid(4, 0), nil, "[4 0] does not divide a team of 6")
		refused(grid(1, 3), nil, "[1 3] has 3 ranks, and the team has 6")
		refused(grid(math.MaxInt, math.MaxInt), nil, "does not divide")
		refused(grid(-2, -3), nil, "a dimension of -2")
		refused(grid(), nil, "1 to 8 dimensions, not 0")
		refused(grid(make([]int, 9)...), nil, "not 9")
		refused(grid(2+r.me/4*2, 3), gex.ErrMismatch, "rank 0 passed [2 3] and rank 4 passed [4 3]")
		refused(errOf(dist.NewGrid(r.ctx, nil, 0)), nil, "nil")
		ok(grid(0, 3))
	})
}

func TestBadAxesGiveTheNumbers(t *testing.T) {
	run(t, 3, func(r *rank) {
		g := must(dist.NewGrid(r.ctx, r.world, 0))
		made := func(axes ...dist.Axis) error { return errOf(dist.New[float64](r.ctx, g, mk.Host, axes...)) }
		refused(made(dist.Axis{Len: 11, Ghost: 4}), nil, "axis 0 has ghosts of 4", "11 cells on 3 ranks give blocks of 3")
		refused(made(dist.Axis{Ghost: 1}), nil, "axis 0 has Len 0")
		refused(made(dist.Axis{Len: 11, Ghost: 1, Block: 2}), nil, "Ghost 1 and Block 2")
		refused(made(dist.Axis{Len: -1}), gex.ErrBounds, "Len:-1")
		refused(made(dist.Axis{Len: math.MaxInt}), gex.ErrBounds, "cells")
		refused(made(dist.Axis{Len: 1 << 42, Ghost: 1}), mk.ErrNoMemory, "[4398046511104] array of float64")
		refused(made(dist.Axis{Len: 1}, dist.Axis{Len: 1}), nil, "2 axes, and the grid [3] has 1")
		refused(made(dist.Axis{Len: 10 - r.me/2*11}), gex.ErrMismatch, "rank 0 passed float64 and the axes [{Len:10 ", "rank 2 passed", "Len:-1 ")
		refused(errOf(dist.New[*int](r.ctx, g, mk.Host, dist.Axis{Len: 3})), nil, "*int")
		refused(errOf(dist.New[int](r.ctx, g, []*mk.Kind{mk.Host, nil, mk.Host}[r.me], dist.Axis{Len: 3, Ghost: 1})), nil, "rank 1", "kind is nil")
		refused(errOf(dist.New[int](r.ctx, nil, mk.Host)), nil, "nil")
		if r.me == 1 {
			refused(errOf(dist.New[int64](r.ctx, g, mk.Host, dist.Axis{Len: 3})), gex.ErrMismatch, "float64", "rank 1 passed int64")
		} else {
			refused(made(dist.Axis{Len: 3}), gex.ErrMismatch, "float64", "rank 1 passed int64")
		}
		ok(made(dist.Axis{Len: 2, Block: math.MaxInt}))
		ok(g.Close(r.ctx))
		refused(made(dist.Axis{Len: 3}), gex.ErrClosed, "grid")
		refused(g.Row().Barrier(r.ctx), gex.ErrClosed)
	})
}

func box(bounds ...int) dist.Box {
	return dist.Box{Lo: bounds[:len(bounds)/2], Hi: bounds[len(bounds)/2:]}
}

func TestBadPatchesChangeNothing(t *testing.T) {
	run(t, 2, func(r *rank) {
		a, ones := array[int](r, dist.Axis{Len: 4, Ghost: 1, Periodic: true}, dist.Axis{Len: 3}), slices.Repeat([]int{1}, 20)
		for _, c := range []struct {
			box      dist.Box
			elements int
			want     string
		}{
			{box(0, 0, 5, 3), 15, "patch [0:5, 0:3] of the [4 3] array of int made at main_test.go"},
			{box(0, -1, 4, 3), 16, "-1:3 on axis 1, whose Len is 3"},
			{box(3, 0, 2, 3), 0, "3:2 on axis 0"},
			{box(0, 0, 4, 3), 11, "12 cells, and the slice has 11"},
			{box(0, 0, 4, 3), 13, "12 cells, and the slice has 13"},
			{box(0, 4), 4, "Lo has 1 indices and Hi has 1, and the array has 2 axes"},
			{box(0, 4, 3), 4, "Lo has 1 indices and Hi has 2"},
			{dist.Box{}, 0, "Lo has 0"},
			{box(math.MinInt, 0, math.MaxInt, 1), 1, "on axis 0"},
		} {
			b, data := r.c.NewBatch(), ones[:c.elements]
			a.PutNBI(b, c.box, data)
			for _, err := range []error{b.Wait(r.ctx), a.Get(data, c.box), a.AccumulateNB(c.box, data, gex.Sum).Wait(r.ctx)} {
				refused(err, gex.ErrBounds, c.want)
			}
		}
		refused(a.Accumulate(box(0, 0, 1, 1), ones[:1], gex.Avg), errors.ErrUnsupported, "Avg on int")
		refused(gex.PutVal(r.c, a.At(4, 0), 1), gex.ErrBounds)
		refused(gex.PutVal(r.c, a.At(0), 1), gex.ErrBounds)
		ok(a.Put(box(4, 0, 4, 3), nil))
		ok(r.world.Barrier(r.ctx))
		prints(whole(a), fmt.Sprint(make([]int, 12)))
	})
}

func TestClosedAndZeroArrays(t *testing.T) {
	run(t, 2, func(r *rank) {
		closed := array[int](r, dist.Axis{Len: 4, Ghost: 1})
		ok(closed.Close(r.ctx))
		prints(closed.Local() == nil, "true")
		for a, want := range map[*dist.Array[int]]error{closed: gex.ErrClosed, nil: nil, {}: nil} {
			refused(a.Get(make([]int, 4), box(0, 4)), want, "array")
			refused(a.PutNB(box(0, 4), make([]int, 4)).Wait(r.ctx), want, "array")
			refused(a.UpdateGhosts(r.ctx), want, "array")
			refused(a.UpdateGhostsNB().Wait(r.ctx), want, "array")
			refused(a.Load(r.ctx, "none.npy"), want, "array")
			ok(a.Close(r.ctx))
		}
	})
}

func TestHandlersAreRefused(t *testing.T) {
	run(t, 1, func(r *rank) {
		a, failures := array[int](r, dist.Axis{Len: 4, Ghost: 1}), make(chan []error, 1)
		h := must(r.world.Register(r.ctx, "h", func(*gex.Handler, *am.Message) {
			failures <- []error{a.UpdateGhosts(r.ctx), a.Put(box(0, 1), []int{1}), a.Save(r.ctx, "none.npy"), a.Close(r.ctx), a.Grid().Close(r.ctx)}
		}))
		ok(h.Request(0, nil))
		ok(h.Close(r.ctx))
		for _, err := range <-failures {
			refused(err, nil, "handler")
		}
		ok(a.UpdateGhosts(r.ctx))
		ok(a.Put(box(0, 1), []int{1}))
	})
}

func TestComplexCellsAccumulate(t *testing.T) {
	run(t, 3, func(r *rank) {
		a := array[complex64](r, dist.Axis{Len: 4, Block: 1}, dist.Axis{Len: 3})
		ok(a.Accumulate(box(0, 1, 4, 3), []complex64{1, 2i, 3, 4i, 5, 6i, 7 + 1i, 8i}, gex.Sum))
		refused(a.Accumulate(box(0, 0, 1, 1), []complex64{1}, gex.Max), errors.ErrUnsupported, "Max on complex64")
		ok(r.world.Barrier(r.ctx))
		prints(whole(a), fmt.Sprint([]complex64{0, 3, 6i, 0, 9, 12i, 0, 15, 18i, 0, 21 + 3i, 24i}))
	})
}

func TestInteriorAndEdgesTileTheBlock(t *testing.T) {
	run(t, 4, func(r *rank) {
		for _, length := range []int{1, 4, 7, 20} {
			a := array[int](r, dist.Axis{Len: length, Ghost: min(length, 2), Periodic: true}, dist.Axis{Len: 9, Ghost: 1}, dist.Axis{Len: 2})
			for _, part := range append(a.Edges(), a.Interior()) {
				for _, at := range a.Cells(part) {
					a.Local()[at]++
				}
			}
			own := a.Owned()
			prints(a.Interior().Len(), fmt.Sprint(max(own.Hi[0]-own.Lo[0]-4, 0)*(own.Hi[1]-own.Lo[1]-1)*2))
			prints(len(slices.DeleteFunc(slices.Clone(a.Local()), func(n int) bool { return n == 0 })), fmt.Sprint(own.Len()))
			ok(r.world.Barrier(r.ctx))
			prints(whole(a), fmt.Sprint(slices.Repeat([]int{1}, 18*length)))
		}
	})
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector allocates")
	}
	ring := dist.Axis{Len: 40, Ghost: 1, Periodic: true}
	run(t, 2, func(r *rank) {
		const runs = 50
		a, b, data := array[float64](r, ring, ring, ring), r.c.NewBatch(), make([]float64, 8)
		own := a.Owned()
		step := func() {
			ok(a.UpdateGhosts(context.Background()))
			a.GetNBI(b, data, dist.Box{Lo: []int{19, 0, 0}, Hi: []int{21, 2, 2}})
			ok(b.Wait(r.ctx))
			ok(a.Accumulate(dist.Box{Lo: []int{5, 5, 5}, Hi: []int{7, 7, 7}}, data, gex.Sum))
			for from := range a.Rows(own) {
				data[0] += float64(from + a.Offset(1, 2, 3))
			}
		}
		if r.me == 0 {
			prints(testing.AllocsPerRun(runs-1, step), "0")
			return
		}
		for range runs {
			step()
		}
	})
}
