package gex_test

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// This writes two elements at each of three places, on two ranks.
func ExamplePutIndexedNBI() {
	onRanks(2, func(ctx context.Context, c *gex.Client) {
		a := must(gex.Alloc[int](ctx, c.World(), mk.Host, 6))
		if c.Rank() != 0 {
			return
		}
		b := c.NewBatch()
		gex.PutIndexedNBI(b, []gex.Ptr[int]{a.At(0, 4), a.At(1, 0), a.At(0, 1)}, []int{1, 2, 3, 4, 5, 6}, 2)
		check(b.Wait(ctx))
		fmt.Println(a.Local(), must(gex.GetVal(c, a.At(1, 1))))
	})
	// Output: [0 5 6 0 1 2] 4
}

// This looks up three rows of a table that has two columns.
func ExampleGetIndexedNBI() {
	onRanks(1, func(ctx context.Context, c *gex.Client) {
		table := must(gex.NewSegment[int](c, mk.Host, 6))
		copy(table.Local(), []int{10, 11, 20, 21, 30, 31})
		rows := make([]int, 6)
		b := c.NewBatch()
		gex.GetIndexedNBI(b, rows, []gex.Ptr[int]{table.At(4), table.At(0), table.At(4)}, 2)
		check(b.Wait(ctx))
		fmt.Println(rows)
	})
	// Output: [30 31 10 11 30 31]
}

// This moves pages 2 and 0 of one pool to pages 0 and 1 of another.
func ExampleCopyIndexedNBI() {
	onRanks(1, func(ctx context.Context, c *gex.Client) {
		const page = 2
		from, to := must(gex.NewSegment[int](c, mk.Host, 3*page)), must(gex.NewSegment[int](c, mk.Host, 3*page))
		copy(from.Local(), []int{1, 2, 3, 4, 5, 6})
		b := c.NewBatch()
		gex.CopyIndexedNBI(b, []gex.Ptr[int]{to.At(0), to.At(page)}, []gex.Ptr[int]{from.At(2 * page), from.At(0)}, page)
		check(b.Wait(ctx))
		fmt.Println(to.Local())
	})
	// Output: [5 6 1 2 0 0]
}
