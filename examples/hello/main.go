// Hello has each rank write into the memory of the next.
package main

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		inbox, err := gex.Alloc[int](ctx, c.World(), mk.Host, 1) // one int on every rank
		if err != nil {
			return err
		}
		next := (c.Rank() + 1) % c.Size()
		if err := gex.PutVal(c, inbox.At(next, 0), c.Rank()); err != nil {
			return err
		}
		if err := c.World().Barrier(ctx); err != nil {
			return err
		}
		fmt.Printf("rank %d of %d: hello from rank %d\n", c.Rank(), c.Size(), inbox.Local()[0])
		return nil
	})
}
