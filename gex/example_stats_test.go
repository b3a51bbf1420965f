package gex_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

func ExampleClient_Stats() {
	ctx := context.Background()
	c := must(gex.Init(ctx, gex.Config{CountCalls: true}))
	segment := must(gex.NewSegment[int32](c, mk.Host, 3))
	check(gex.Put(c, segment.At(0), []int32{1, 2, 3}))
	check(c.Close(ctx))

	if calls := c.Stats().Calls; calls != nil {
		fmt.Printf("puts %+v, mapped %+v\n", calls.Puts, calls.Mapped)
	}
	// Output: puts {N:1 Bytes:12}, mapped {N:1 Bytes:12}
}

func ExampleClient_Route() {
	ctx := context.Background()
	c := must(gex.Init(ctx, gex.Config{}))
	for rank := range c.Size() {
		route := must(c.Route(rank))
		fmt.Println("to rank", rank, "by", route.Conduit, route.Link)
	}
	check(c.Close(ctx))
	// Output: to rank 0 by smp
}

func ExampleClient_Logger() {
	noTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	ctx, handler := context.Background(), slog.NewJSONHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: noTime})
	c := must(gex.Init(ctx, gex.Config{Logger: slog.New(handler)}))
	c.Logger().Info("converged", "steps", 12)
	check(c.Close(ctx))
	// Output: {"level":"INFO","msg":"converged","rank":0,"steps":12}
}
