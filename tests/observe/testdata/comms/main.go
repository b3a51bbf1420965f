// Command comms meets at a barrier on each of two communicators.
package main

import (
	"context"
	"errors"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		rows, rowsErr := ccl.NewComm(ctx, c.World(), mk.Host)
		columns, columnsErr := ccl.NewComm(ctx, c.World(), mk.Host)
		s, err := mk.Host.NewStream()
		return errors.Join(rowsErr, columnsErr, err, rows.Barrier(ctx, s), columns.Barrier(ctx, s), s.Close())
	})
}
