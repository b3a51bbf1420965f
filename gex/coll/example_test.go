package coll_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// onRanks stands in for `gexrun -n N` and gex.Main: it runs fn on every rank of a job in this process.
func onRanks(n int, fn func(ctx context.Context, world *gex.Team) error) {
	ctx := context.Background()
	clients, err := gex.InitAll(ctx, n, gex.Config{})
	if err != nil {
		log.Panic(err)
	}
	var ranks sync.WaitGroup
	for _, c := range clients {
		ranks.Go(func() {
			err := fn(ctx, c.World())
			if err == nil {
				err = c.Close(ctx)
			}
			if err != nil {
				log.Panic(err)
			}
		})
	}
	ranks.Wait()
}

func ExampleBroadcast() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		word := make([]byte, 5)
		if world.Rank() == 2 {
			copy(word, "hello")
		}
		err := coll.Broadcast(ctx, world, word, 2)
		fmt.Printf("rank %d: %s\n", world.Rank(), word)
		return err
	})
	// Unordered output:
	// rank 0: hello
	// rank 1: hello
	// rank 2: hello
}

func ExampleBroadcastNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		seed := []int{100 + world.Rank()}
		sent := coll.BroadcastNB(world, seed, 0)
		err := sent.Wait(ctx) // until here, seed belongs to the runtime
		fmt.Println(seed)
		return err
	})
	// Output:
	// [100]
	// [100]
}

func ExampleAllGather() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		all := make([]int, 2*world.Size())
		err := coll.AllGather(ctx, world, all, []int{world.Rank(), 10 * world.Rank()})
		fmt.Println(all)
		return err
	})
	// Output:
	// [0 0 1 10 2 20]
	// [0 0 1 10 2 20]
	// [0 0 1 10 2 20]
}

// To gather in place, pass this rank's block of dst as src.
func ExampleAllGatherNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		all := make([]int, world.Size())
		mine := all[world.Rank():][:1]
		mine[0] = 7 + world.Rank()
		err := coll.AllGatherNB(world, all, mine).Wait(ctx)
		fmt.Println(all)
		return err
	})
	// Output:
	// [7 8]
	// [7 8]
}

func ExampleReduce() {
	onRanks(4, func(ctx context.Context, world *gex.Team) error {
		mine := []int{1, world.Rank()}
		if world.Rank() != 0 {
			return coll.Reduce(ctx, world, nil, mine, gex.Sum, 0) // only the root needs a dst
		}
		sums := make([]int, 2)
		err := coll.Reduce(ctx, world, sums, mine, gex.Sum, 0)
		fmt.Println(sums)
		return err
	})
	// Output: [4 6]
}

func ExampleReduceNB() {
	onRanks(4, func(ctx context.Context, world *gex.Team) error {
		mean := make([]float64, 1)
		err := coll.ReduceNB(world, mean, []float64{float64(world.Rank())}, gex.Avg, 3).Wait(ctx)
		if world.Rank() == 3 {
			fmt.Println(mean)
		}
		return err
	})
	// Output: [1.5]
}

func ExampleAllReduce() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		v := []int{world.Rank(), 10 - world.Rank()}
		err := coll.AllReduce(ctx, world, v, v, gex.Max) // in place
		fmt.Println(v)
		return err
	})
	// Output:
	// [2 10]
	// [2 10]
	// [2 10]
}

// Several collectives may be under way at once, if all members start them in the same order.
func ExampleAllReduceNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		mine := []int{3 + world.Rank()}
		sum, product := make([]int, 1), make([]int, 1)
		err := gex.WaitAll(ctx,
			coll.AllReduceNB(world, sum, mine, gex.Sum),
			coll.AllReduceNB(world, product, mine, gex.Prod))
		fmt.Println(sum, product)
		return err
	})
	// Output:
	// [7] [12]
	// [7] [12]
}
