package dist_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

// Members make the same calls in one order, each in forms of its own, and now and then one is late enough to be asked.
func TestSkewIsNoMismatch(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup // they mostly sleep
	for seed := range uint64(6) {
		all.Go(func() {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				run(t, 2+int(seed%3), func(r *rank) { skewed(r, seed) }, gextest.WithConfig(gex.Config{RMAOverMessages: seed%2 == 1}))
			})
		})
	}
	all.Wait()
}

func skewed(r *rank, seed uint64) {
	common, own := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(1+r.me)))
	rows, cols := must(dist.NewGrid(r.ctx, r.world, 0, 1)), must(dist.NewGrid(r.ctx, r.world, 1, 0))
	long := dist.Axis{Len: 5000}
	arrays := []*dist.Array[int]{
		must(dist.New[int](r.ctx, rows, mk.Host, ring, dist.Axis{Len: 1})),                               // mailed
		must(dist.New[int](r.ctx, rows, mk.Host, ring, long)),                                            // pushed
		must(dist.New[int](r.ctx, rows, mk.Host, dist.Axis{Len: 2, Ghost: 1, Periodic: true}, long)),     // some own nothing
		must(dist.New[int](r.ctx, rows, mk.Host, dist.Axis{Len: 8}, ring)),                               // no neighbours
		must(dist.New[int](r.ctx, cols, mk.Host, dist.Axis{Len: 20000, Ghost: 1, Periodic: true}, ring)), // long mail
	}
	pending, versions := make([][]gex.Event, len(arrays)), make([]int, len(arrays))
	settle := func(i int) {
		ok(gex.WaitAll(r.ctx, pending[i]...))
		pending[i] = nil
		if slices.ContainsFunc(arrays[i].Local(), func(v int) bool { return v != versions[i] }) {
			panic(fmt.Sprintf("array %d has ghosts that are not of update %d", i, versions[i]))
		}
	}
	var barriers []gex.Event
	for step := range 40 {
		if late := common.IntN(r.world.Size()); step%14 == 7 && late == r.me {
			time.Sleep(600 * time.Millisecond)
		}
		switch i, nb := common.IntN(len(arrays)+2), own.IntN(3) > 0; {
		case i == len(arrays):
			must(coll.AllReduceVal(r.ctx, r.world, 1, gex.Sum))
		case i > len(arrays):
			barriers = append(barriers, r.world.BarrierNB())
		default:
			a := arrays[i]
			if common.IntN(2) == 0 {
				settle(i)
				versions[i]++
				for _, at := range a.Cells(a.Owned()) {
					a.Local()[at] = versions[i]
				}
			}
			if nb {
				pending[i] = append(pending[i], a.UpdateGhostsNB())
			} else {
				ok(a.UpdateGhosts(r.ctx))
			}
		}
	}
	ok(gex.WaitAll(r.ctx, barriers...))
	for _, i := range own.Perm(len(arrays)) {
		settle(i)
	}
}
