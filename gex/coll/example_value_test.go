package coll_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

func ExampleAllReduceVal() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		residual := 0.25 * float64(world.Rank())
		worst, err := coll.AllReduceVal(ctx, world, residual, gex.Max)
		fmt.Println(worst)
		return err
	})
	// Output:
	// 0.5
	// 0.5
	// 0.5
}

func ExampleBroadcastVal() {
	type options struct{ Steps, Cells int }
	onRanks(2, func(ctx context.Context, world *gex.Team) error {
		var read options
		if world.Rank() == 0 {
			read = options{Steps: 100, Cells: 64}
		}
		all, err := coll.BroadcastVal(ctx, world, read, 0)
		fmt.Printf("%+v\n", all)
		return err
	})
	// Output:
	// {Steps:100 Cells:64}
	// {Steps:100 Cells:64}
}

func ExampleAllGatherVal() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		loads, err := coll.AllGatherVal(ctx, world, 10*world.Rank())
		fmt.Println(loads)
		return err
	})
	// Output:
	// [0 10 20]
	// [0 10 20]
	// [0 10 20]
}

func ExampleAgree() {
	onRanks(3, func(ctx context.Context, world *gex.Team) error {
		var err error
		if world.Rank() > 0 {
			err = errors.New("the input is missing")
		}
		fmt.Println(coll.Agree(ctx, world, err))
		return coll.Agree(ctx, world, nil)
	})
	// Output:
	// gex: Agree: failed on rank 1: the input is missing
	// gex: Agree: failed on rank 1: the input is missing
	// gex: Agree: failed on rank 1: the input is missing
}
