package coll_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

func ExampleExchange() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		keys := [][]int{{3, 8, 5, 7}, {4, 9}}[world.Rank()]
		parts := make([][]int, world.Size())
		for _, key := range keys {
			owner := key % world.Size()
			parts[owner] = append(parts[owner], key)
		}
		received, err := coll.Exchange(ctx, world, parts)
		fmt.Printf("rank %d: %v\n", world.Rank(), received)
		return err
	})
	// Unordered output:
	// rank 0: [[8] [4]]
	// rank 1: [[3 5 7] [9]]
}

func ExampleExchangeNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		parts := [][]int{nil, slices.Repeat([]int{7}, 1+world.Rank())}
		err := coll.ExchangeNB(world, parts, parts).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), parts)
		return err
	})
	// Unordered output:
	// rank 0: [[] []]
	// rank 1: [[7] [7 7]]
}

func ExampleGatherV() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		word := []byte([]string{"un", "", "even"}[world.Rank()])
		if world.Rank() != 0 {
			return coll.GatherV(ctx, world, nil, word, nil, 0)
		}
		all := make([]byte, 6)
		err := coll.GatherV(ctx, world, all, word, []int{2, 0, 4}, 0)
		fmt.Printf("%s\n", all)
		return err
	})
	// Output: uneven
}

func ExampleGatherVNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		all, own := make([]int, 3), slices.Repeat([]int{world.Rank() + 1}, world.Rank()+1)
		err := coll.GatherVNB(world, all, own, []int{1, 2}, 1).Wait(ctx)
		if world.Rank() == 1 {
			fmt.Println(all)
		}
		return err
	})
	// Output: [1 2 2]
}

func ExampleScatterV() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		counts := []int{2, 4}
		own := make([]byte, counts[world.Rank()])
		err := coll.ScatterV(ctx, world, own, []byte("uneven"), counts, 0)
		fmt.Printf("rank %d: %s\n", world.Rank(), own)
		return err
	})
	// Unordered output:
	// rank 0: un
	// rank 1: even
}

func ExampleScatterVNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		own := make([]int, 1+world.Rank())
		err := coll.ScatterVNB(world, own, []int{10, 20, 30}, []int{1, 2}, 1).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), own)
		return err
	})
	// Unordered output:
	// rank 0: [10]
	// rank 1: [20 30]
}

func ExampleReduceScatterV() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		counts := []int{1, 2}
		own := make([]int, counts[world.Rank()])
		err := coll.ReduceScatterV(ctx, world, own, []int{1, 2, 3}, counts, gex.Sum)
		fmt.Printf("rank %d: %v\n", world.Rank(), own)
		return err
	})
	// Unordered output:
	// rank 0: [2]
	// rank 1: [4 6]
}

func ExampleReduceScatterVNB() {
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		counts := []int{2, 0}
		own := make([]complex128, counts[world.Rank()])
		err := coll.ReduceScatterVNB(world, own, []complex128{1 + 1i, 2i}, counts, gex.Prod).Wait(ctx)
		fmt.Printf("rank %d: %v\n", world.Rank(), own)
		return err
	})
	// Unordered output:
	// rank 0: [(0+2i) (-4+0i)]
	// rank 1: []
}

func ExampleReduceFunc() {
	type located struct{ Value, Rank int }
	least := func(left, right []located) {
		for i := range left {
			if right[i].Value < left[i].Value {
				left[i] = right[i]
			}
		}
	}
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		buf := []located{{[]int{9, 4, 4}[world.Rank()], world.Rank()}}
		err := coll.ReduceFunc(ctx, world, buf, buf, least, 0)
		if world.Rank() == 0 {
			fmt.Printf("%+v\n", buf[0])
		}
		return err
	})
	// Output: {Value:4 Rank:1}
}

func ExampleReduceFuncNB() {
	last := func(left, right []int) { copy(left, right) }
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		buf := []int{10 * world.Rank()}
		err := coll.ReduceFuncNB(world, buf, buf, last, 1).Wait(ctx)
		if world.Rank() == 1 {
			fmt.Println(buf)
		}
		return err
	})
	// Output: [20]
}
