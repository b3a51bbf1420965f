package am_test

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
)

func ExampleMessage() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		show, err := c.World().Register(ctx, "show", func(_ *gex.Handler, m *am.Message) {
			fmt.Printf("from rank %d: arguments %v, payload %q\n", m.Source(), m.Args(), m.Payload())
		})
		if err != nil {
			return err
		}
		return show.Request(c.Rank(), []byte("hello"), 7, 8)
	})
	// Output: from rank 0: arguments [7 8], payload "hello"
}

// A payload is valid only until its handler returns, so a handler that keeps one copies it.
func ExampleMessage_Payload() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		var kept []string
		keep, err := c.World().Register(ctx, "keep", func(_ *gex.Handler, m *am.Message) {
			kept = append(kept, string(m.Payload()))
		})
		if err != nil {
			return err
		}
		b := c.NewBatch()
		keep.RequestNBI(b, c.Rank(), []byte("one"))
		keep.RequestNBI(b, c.Rank(), []byte("two"))
		if err := b.Wait(ctx); err != nil {
			return err
		}
		fmt.Println(kept)
		return nil
	})
	// Output: [one two]
}
