// Command job meets at barriers, and then does as its argument says.
package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
)

//go:noinline
func burn() {
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
	}
}

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		h, err := c.World().Register(ctx, `say "hi"`, func(*gex.Handler, *am.Message) {})
		if err != nil {
			return err
		}
		for range 50 {
			if err := errors.Join(h.Request((c.Rank()+1)%c.Size(), nil), c.World().Barrier(ctx)); err != nil {
				return err
			}
		}
		if os.Args[1] == "burn" || os.Args[1] == "burn and fail" {
			burn()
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
