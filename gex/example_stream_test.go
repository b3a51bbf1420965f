package gex_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/emu"
)

// Each rank's stream sends to the next rank, and waits for the one before. The host waits only at the end.
func ExampleWaitUntilAsync() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		kind, err := mk.Open("emu")
		if err != nil {
			return err
		}
		s, err := kind.NewStream()
		if err != nil {
			return err
		}
		const outbox, inbox, ready = 0, 1, 2
		a, err := gex.Alloc[uint64](ctx, c.World(), kind, 3)
		if err != nil {
			return err
		}
		me, next, got := c.Rank(), (c.Rank()+1)%c.Size(), make([]uint64, 1)
		err = errors.Join(
			mk.FillAsync(s, a.Buf().Slice(outbox, outbox+1), 42),
			gex.CopyAsync(c, s, a.At(next, inbox), a.At(me, outbox), 1),
			gex.SignalAsync(c, s, gex.Signal{At: a.At(next, ready), Op: gex.Set, Value: 1}),
			gex.WaitUntilAsync(c, s, a.At(me, ready), gex.EQ, 1),
			mk.CopyAsync(s, mk.Of(got), a.Buf().Slice(inbox, inbox+1)),
			s.Sync(ctx),
		)
		fmt.Println(got)
		return errors.Join(err, a.Close(ctx), kind.Close())
	})
	// Output: [42]
}

func ExampleCopyIndexedAsync() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		s, err := mk.Host.NewStream()
		if err != nil {
			return err
		}
		pages, err := gex.NewSegment[byte](c, mk.Host, 8)
		if err != nil {
			return err
		}
		copy(pages.Local(), "aabb....")
		dst, src := []gex.Ptr[byte]{pages.At(6), pages.At(4)}, []gex.Ptr[byte]{pages.At(0), pages.At(2)}
		err = errors.Join(gex.CopyIndexedAsync(c, s, dst, src, 2), s.Close())
		fmt.Printf("%s\n", pages.Local())
		return err
	})
	// Output: aabbbbaa
}
