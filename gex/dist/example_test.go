package dist_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/mk"
)

// onRanks runs a job in this process. Only rank 0's say prints. ok and must panic at an error.
func onRanks(n int, fn func(ctx context.Context, world *gex.Team, say func(...any))) {
	ctx := context.Background()
	var ranks sync.WaitGroup
	for _, c := range must(gex.InitAll(ctx, n, gex.Config{})) {
		ranks.Go(func() {
			fn(ctx, c.World(), func(values ...any) {
				if c.Rank() == 0 {
					fmt.Println(values...)
				}
			})
			if err := c.Close(ctx); err != nil {
				log.Panic(err)
			}
		})
	}
	ranks.Wait()
}

// numbered makes an array whose cell (i, j) holds 10i + j.
func numbered(ctx context.Context, t *gex.Team, rows, cols dist.Axis) *dist.Array[int] {
	a := must(dist.New[int](ctx, must(dist.NewGrid(ctx, t, 0, 0)), mk.Host, rows, cols))
	for index, at := range a.Cells(a.Bounds()) {
		a.Local()[at] = 10*index[0] + index[1]
	}
	ok(t.Barrier(ctx))
	return a
}

func ExampleNewGrid() {
	onRanks(6, func(ctx context.Context, world *gex.Team, say func(...any)) {
		g := must(dist.NewGrid(ctx, world, 0, 0))
		say(g.Dims(), g.Team().Size(), g.Coords(), g.CoordsOf(3))
		say(g.RankAt(2, 1))
		ok(g.Close(ctx))
	})
	// Output:
	// [3 2] 6 [0 0] [1 1]
	// 5 true
}

func ExampleGrid_Neighbour() {
	onRanks(6, func(ctx context.Context, world *gex.Team, say func(...any)) {
		g := must(dist.NewGrid(ctx, world, 2, 3))
		say(g.Neighbour(0, 1, false))
		say(g.Neighbour(1, -1, false))
		say(g.Neighbour(1, -1, true))
	})
	// Output:
	// 3 true
	// -1 false
	// 2 true
}

func ExampleGrid_Along() {
	onRanks(6, func(ctx context.Context, world *gex.Team, say func(...any)) {
		g := must(dist.NewGrid(ctx, world, 2, 3))
		for _, line := range []*gex.Team{g.Row(), g.Col(), g.Along(1)} {
			say(must(coll.AllGatherVal(ctx, line, world.Rank())))
		}
	})
	// Output:
	// [0 1 2]
	// [0 3]
	// [0 1 2]
}

func ExampleBox() {
	b := dist.Box{Lo: []int{0, 2}, Hi: []int{4, 8}}
	fmt.Println(b, b.Len())
	fmt.Println(b.Grow(-1), b.Intersect(dist.Box{Lo: []int{3, 0}, Hi: []int{9, 5}}))
	// Output:
	// [0:4, 2:8] 24
	// [1:3, 3:7] [3:4, 2:5]
}

func ExampleNew() {
	onRanks(4, func(ctx context.Context, world *gex.Team, say func(...any)) {
		g := must(dist.NewGrid(ctx, world, 2, 2))
		a := must(dist.New[float64](ctx, g, mk.Host, dist.Axis{Len: 5, Ghost: 1}, dist.Axis{Len: 8}))
		say(a.Shape(), a.Bounds(), a.Grid().Dims())
		say(a.Owned(), a.Strides(), a.Buf().Len())
		ok(a.Close(ctx))
	})
	// Output:
	// [5 8] [0:5, 0:8] [2 2]
	// [0:3, 0:4] [4 1] 20
}

func ExampleArray_At() {
	onRanks(4, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a := numbered(ctx, world, dist.Axis{Len: 4}, dist.Axis{Len: 4})
		say(must(gex.GetVal(world.Client(), a.At(3, 1))))
		say(a.Owner(3, 1))
	})
	// Output:
	// 31
	// 2 true
}

func ExampleArray_Get() {
	onRanks(4, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, patch := numbered(ctx, world, dist.Axis{Len: 4}, dist.Axis{Len: 4}), make([]int, 6)
		ok(a.Get(patch, dist.Box{Lo: []int{1, 1}, Hi: []int{3, 4}}))
		say(patch)
	})
	// Output: [11 12 13 21 22 23]
}

func ExampleArray_Put() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, me := numbered(ctx, world, dist.Axis{Len: 2}, dist.Axis{Len: 3}), world.Rank()
		ok(a.Put(dist.Box{Lo: []int{0, me}, Hi: []int{2, me + 1}}, []int{-1, -2})) // a column each
		ok(world.Barrier(ctx))
		all := make([]int, 6)
		ok(a.GetNB(all, a.Bounds()).Wait(ctx))
		say(all)
	})
	// Output: [-1 -1 2 -2 -2 12]
}

func ExampleArray_PutNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, other := numbered(ctx, world, dist.Axis{Len: 2}, dist.Axis{Len: 3}), 1-world.Rank()
		put := a.PutNB(dist.Box{Lo: []int{other, 1}, Hi: []int{other + 1, 3}}, []int{-1, -2}) // into the other's row
		ok(put.Wait(ctx))
		ok(world.Barrier(ctx))
		say(a.Local())
	})
	// Output: [0 -1 -2]
}

func ExampleArray_PutNBI() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, b := numbered(ctx, world, dist.Axis{Len: 2}, dist.Axis{Len: 3}), world.Client().NewBatch()
		if world.Rank() == 1 {
			a.PutNBI(b, dist.Box{Lo: []int{0, 0}, Hi: []int{2, 1}}, []int{-1, -2})
			a.PutNBI(b, dist.Box{Lo: []int{0, 2}, Hi: []int{2, 3}}, []int{-3, -4})
		}
		ok(b.Wait(ctx))
		ok(world.Barrier(ctx))
		say(a.Local())
	})
	// Output: [-1 1 -3]
}

func ExampleArray_Accumulate() {
	onRanks(3, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a := numbered(ctx, world, dist.Axis{Len: 3}, dist.Axis{Len: 2})
		ok(a.Accumulate(dist.Box{Lo: []int{0, 0}, Hi: []int{1, 2}}, []int{100, 200}, gex.Sum)) // once from each rank
		ok(world.Barrier(ctx))
		say(a.Local())
	})
	// Output: [300 601]
}

func ExampleArray_AccumulateNB() {
	onRanks(3, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, me := numbered(ctx, world, dist.Axis{Len: 3}, dist.Axis{Len: 2}), world.Rank()
		largest := a.AccumulateNB(dist.Box{Lo: []int{0, 0}, Hi: []int{1, 2}}, []int{me, -me}, gex.Max)
		ok(largest.Wait(ctx))
		ok(world.Barrier(ctx))
		say(a.Local())
	})
	// Output: [2 1]
}

func ExampleArray_AccumulateNBI() {
	onRanks(3, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, b := numbered(ctx, world, dist.Axis{Len: 3}, dist.Axis{Len: 2}), world.Client().NewBatch()
		a.AccumulateNBI(b, dist.Box{Lo: []int{1, 0}, Hi: []int{3, 1}}, []int{100, 200}, gex.Sum)
		ok(b.Wait(ctx))
		ok(world.Barrier(ctx))
		all := make([]int, 6)
		a.GetNBI(b, all, a.Bounds())
		ok(b.Wait(ctx))
		say(all)
	})
	// Output: [0 1 310 11 620 21]
}

func ExampleArray_Blocks() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a := numbered(ctx, world, dist.Axis{Len: 7, Block: 2}, dist.Axis{Len: 2})
		for block := range a.Blocks(1) {
			say(block)
		}
		say(a.Local(), a.Offset(4, 1), a.Offset(2, 1))
	})
	// Output:
	// [2:4, 0:2]
	// [6:7, 0:2]
	// [0 1 10 11 40 41 50 51] 5 -1
}

func ExampleArray_UpdateGhosts() {
	onRanks(4, func(ctx context.Context, world *gex.Team, say func(...any)) {
		ring := dist.Axis{Len: 4, Ghost: 1, Periodic: true}
		a := numbered(ctx, world, ring, ring)
		ok(a.UpdateGhosts(ctx))
		for from, to := range a.Rows(a.Owned().Grow(1)) {
			say(a.Local()[from:to])
		}
	})
	// Output:
	// [33 30 31 32]
	// [3 0 1 2]
	// [13 10 11 12]
	// [23 20 21 22]
}

func ExampleArray_UpdateGhostsNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a := numbered(ctx, world, dist.Axis{Len: 8, Ghost: 1, Periodic: true}, dist.Axis{Len: 1})
		sumNeighbours := func(box dist.Box) {
			for index, at := range a.Cells(box) {
				say(index, a.Local()[at-1]+a.Local()[at+1])
			}
		}
		update := a.UpdateGhostsNB()
		sumNeighbours(a.Interior())
		ok(update.Wait(ctx))
		for _, edge := range a.Edges() {
			sumNeighbours(edge)
		}
	})
	// Output:
	// [1 0] 20
	// [2 0] 40
	// [0 0] 80
	// [3 0] 60
}

func ExampleArray_Save() {
	dir := must(os.MkdirTemp("", "example"))
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "a.npy")
	onRanks(4, func(ctx context.Context, world *gex.Team, _ func(...any)) {
		ok(numbered(ctx, world, dist.Axis{Len: 3}, dist.Axis{Len: 4}).Save(ctx, path))
	})
	onRanks(3, func(ctx context.Context, world *gex.Team, say func(...any)) {
		shape := must(dist.Shape(ctx, world, path))
		g := must(dist.NewGrid(ctx, world, 1, 0))
		a := must(dist.New[int](ctx, g, mk.Host, dist.Axis{Len: shape[0]}, dist.Axis{Len: shape[1]}))
		ok(a.Load(ctx, path))
		say(shape, a.Local())
	})
	// Output: [3 4] [0 1 10 11 20 21]
}

func ExampleArray_SaveWith() {
	dir := must(os.MkdirTemp("", "example"))
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "a.npy")
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a := numbered(ctx, world, dist.Axis{Len: 2}, dist.Axis{Len: 2})
		ok(a.SaveWith(ctx, path, 300, 1.5))
		step, seconds := 0, 0.0
		ok(a.LoadWith(ctx, path, &step, &seconds))
		say(step, seconds)
	})
	// Output: 300 1.5
}

func ExampleArray_LoadWith() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a, step := numbered(ctx, world, dist.Axis{Len: 2}, dist.Axis{Len: 2}), 0
		if err := a.LoadWith(ctx, "no-such-checkpoint.npy", &step); errors.Is(err, fs.ErrNotExist) {
			say("starting afresh at step", step)
		}
	})
	// Output: starting afresh at step 0
}

func ExampleArray_Load() {
	onRanks(2, func(ctx context.Context, world *gex.Team, say func(...any)) {
		a := numbered(ctx, world, dist.Axis{Len: 2}, dist.Axis{Len: 2})
		if err := a.Load(ctx, "no-such-checkpoint.npy"); errors.Is(err, fs.ErrNotExist) {
			say("starting afresh from", a.Local())
		}
	})
	// Output: starting afresh from [0 1]
}
