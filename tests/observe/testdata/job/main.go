// Command job meets at barriers, and then does as its argument says.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

//go:noinline
func burn() {
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
	}
}

// put has rank 0 write to rank 1, and print its counts.
func put(ctx context.Context, c *gex.Client) error {
	const size = 100_000
	a, err := gex.Alloc[byte](ctx, c.World(), mk.Host, size)
	if err != nil || c.Rank() != 0 {
		return err
	}
	err = gex.Put(c, a.At(1, 0), make([]byte, size))
	s := c.Stats()
	fmt.Printf("RDMA %d, ibv %t, udp %t\n", s.RDMA.Bytes, s.IBV.Sent.N > 0 && s.IBV.Received.N > 0, s.UDP.Sent.N > 0)
	return err
}

// comms meets at a barrier on each of two communicators.
func comms(ctx context.Context, c *gex.Client) error {
	rows, rowsErr := ccl.NewComm(ctx, c.World(), mk.Host)
	columns, columnsErr := ccl.NewComm(ctx, c.World(), mk.Host)
	s, err := mk.Host.NewStream()
	return errors.Join(rowsErr, columnsErr, err, rows.Barrier(ctx, s), columns.Barrier(ctx, s), s.Close())
}

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		h := must.Get(c.World().Register(ctx, `say "hi"`, func(*gex.Handler, *am.Message) {}))
		for range 50 {
			if err := errors.Join(h.Request((c.Rank()+1)%c.Size(), nil), c.World().Barrier(ctx)); err != nil {
				return err
			}
		}
		switch os.Args[1] {
		case "burn", "burn and fail":
			burn()
		case "put":
			return put(ctx, c)
		case "comms":
			return comms(ctx, c)
		}
		if c.Rank() == c.Size()-1 {
			switch os.Args[1] {
			case "fail", "burn and fail":
				return errors.New("on purpose")
			case "panic":
				panic("on purpose")
			case "abort":
				c.Abort(7)
			case "hang":
				time.Sleep(time.Minute)
			}
		}
		return c.World().Barrier(ctx)
	})
}
