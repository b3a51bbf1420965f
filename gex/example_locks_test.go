package gex_test

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// Each rank doubles a number that lies on rank 0.
func ExampleNewLocks() {
	onRanks(4, func(ctx context.Context, c *gex.Client) {
		number := must(gex.Alloc[int](ctx, c.World(), mk.Host, 1))
		number.Local()[0] = 1
		locks, err := gex.NewLocks(ctx, c.World(), 1)
		check(err)

		check(locks.Lock(ctx, 0, 0))
		check(gex.PutVal(c, number.At(0, 0), 2*must(gex.GetVal(c, number.At(0, 0)))))
		check(locks.Unlock(0, 0))

		if check(locks.Close(ctx)); c.Rank() == 0 {
			fmt.Println(number.Local()[0])
		}
	})
	// Output: 16
}

func ExampleLocks_TryLock() {
	onRanks(1, func(ctx context.Context, c *gex.Client) {
		locks := must(gex.NewLocks(ctx, c.World(), 8))
		fmt.Println(locks.TryLock(0, 5))
		fmt.Println(locks.TryLock(0, 5))
		fmt.Println(locks.Unlock(0, 5))
		fmt.Println(locks.Unlock(0, 5))
		check(locks.Close(ctx))
	})
	// Output:
	// true <nil>
	// false <nil>
	// <nil>
	// gex: Unlock of lock 5 on rank 0: rank 0 does not hold it
}
