package gex_test

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// Every rank adds its counts to rank 0's histogram, at the same time and with no lock.
func ExampleAccumulate() {
	onRanks(3, func(ctx context.Context, c *gex.Client) {
		histogram := must(gex.Alloc[int32](ctx, c.World(), mk.Host, 3))
		check(gex.Accumulate(c, histogram.At(0, 0), []int32{1, 10, int32(c.Rank())}, gex.Sum))
		if check(c.World().Barrier(ctx)); c.Rank() == 0 {
			fmt.Println(histogram.Local())
		}
	})
	// Output: [3 30 3]
}

func ExampleAccumulateNB() {
	onRanks(1, func(ctx context.Context, c *gex.Client) {
		peaks := must(gex.NewSegment[float64](c, mk.Host, 3))
		copy(peaks.Local(), []float64{1, 5, 2})
		event := gex.AccumulateNB(c, peaks.At(0), []float64{3, 3, 3}, gex.Max)
		check(event.Wait(ctx))
		fmt.Println(peaks.Local())
	})
	// Output: [3 5 3]
}

// This adds two patches that overlap.
func ExampleAccumulateNBI() {
	onRanks(1, func(ctx context.Context, c *gex.Client) {
		forces := must(gex.NewSegment[float64](c, mk.Host, 4))
		b := c.NewBatch()
		gex.AccumulateNBI(b, forces.At(0), []float64{1, 1, 1}, gex.Sum)
		gex.AccumulateNBI(b, forces.At(2), []float64{0.5, 0.5}, gex.Sum)
		check(b.Wait(ctx))
		fmt.Println(forces.Local())
	})
	// Output: [1 1 1.5 0.5]
}

// This scales the second column of a matrix that has two.
func ExampleAccumulateStridedNBI() {
	onRanks(1, func(ctx context.Context, c *gex.Client) {
		matrix := must(gex.NewSegment[int](c, mk.Host, 6))
		copy(matrix.Local(), []int{1, 2, 3, 4, 5, 6})
		b := c.NewBatch()
		gex.AccumulateStridedNBI(b, matrix.At(1), []int{10, 100, 1000}, gex.Prod, gex.Dim{Count: 3, DstStride: 2, SrcStride: 1})
		check(b.Wait(ctx))
		fmt.Println(matrix.Local())
	})
	// Output: [1 20 3 400 5 6000]
}
