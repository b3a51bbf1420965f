package gex_test

import (
	"context"
	"errors"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestRouteNamesTheConduit(t *testing.T) {
	for _, name := range testenv.Conduits() {
		var first *gex.Client
		wantRoutes := func(c *gex.Client) {
			own, other := must(c.Route(c.Rank())), must(c.Route(1-c.Rank()))
			if own != (gex.Route{Conduit: "smp"}) || other.Conduit != name {
				t.Errorf("on %s, rank %d reaches itself by %+v and the other by %+v", name, c.Rank(), own, other)
			}
		}
		gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
			if wantRoutes(c); c.Rank() == 0 {
				first = c
			}
			for _, rank := range []int{-1, 2} {
				if _, err := c.Route(rank); !errors.Is(err, gex.ErrBounds) {
					t.Errorf("rank %d: got %v", rank, err)
				}
			}
			h := must(c.World().Register(ctx, "route", func(*gex.Handler, *am.Message) { wantRoutes(c) }))
			return errors.Join(h.Request(1-c.Rank(), nil), h.Close(ctx))
		}, gextest.WithConfig(gex.Config{Conduit: name}))
		wantRoutes(first) // which is closed
	}
}
