// Stencil is the Parallel Research Kernels' Stencil: it applies a star to a grid whose rows the ranks share out.
//
//	go run ./cmd/gexrun -n 4 ./examples/stencil -side 2000 -radius 2
//
// The problem and its loops are in internal/prk.
package main

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/examples/internal/progress"
	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/examples/stencil/internal/prk"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/mk"
)

// sweepsPerRound is how many sweeps pass between two looks at the progress.
const sweepsPerRound = 10

var problem = prk.Flags()

func main() { spmd.Main("stencil", run) }

// A strip is one rank's rows.
type strip struct {
	prk.Strip
	in *dist.Array[float64]
}

func newStrip(ctx context.Context, t *gex.Team, p prk.Problem) (*strip, error) {
	grid, err := dist.NewGrid(ctx, t, t.Size(), 1)
	if err != nil {
		return nil, err
	}
	in, err := dist.New[float64](ctx, grid, mk.Host, dist.Axis{Len: p.Side, Ghost: p.Radius}, dist.Axis{Len: p.Side})
	if err != nil {
		return nil, err
	}
	out, err := dist.New[float64](ctx, grid, mk.Host, dist.Axis{Len: p.Side}, dist.Axis{Len: p.Side})
	if err != nil {
		return nil, err
	}
	s := &strip{prk.Strip{Problem: p, First: in.Owned().Lo[0], End: in.Owned().Hi[0], In: in.Local(), Out: out.Local()}, in}
	s.Fill()
	return s, nil
}

// sweep makes n sweeps. All ranks call it.
func (s *strip) sweep(ctx context.Context, n int) error {
	for range n {
		if err := s.in.UpdateGhosts(ctx); err != nil {
			return err
		}
		s.Apply()
		s.Raise()
	}
	return nil
}

func run(ctx context.Context, c *gex.Client) error {
	p := *problem
	if err := p.Validate(); err != nil {
		return spmd.Refuse("%v", err)
	}
	if p.Radius > max(1, p.Side/c.Size()) {
		return spmd.Refuse("-radius is %d, but some of %d ranks would have fewer rows: use at most %d", p.Radius, c.Size(), p.Side/p.Radius)
	}
	s, err := newStrip(ctx, c.World(), p)
	if err != nil {
		return spmd.Remedy(err, "lower -side or -radius, or use more hosts")
	}
	bar := progress.New(c.Rank() == 0)
	defer bar.Erase()

	if err := s.sweep(ctx, 1); err != nil { // the warm-up
		return err
	}
	var clock spmd.Clock
	for done := 0; done < p.Iterations; done += sweepsPerRound {
		bar.Draw(done, p.Iterations, "sweep %d of %d", done, p.Iterations)
		if err := clock.Time(ctx, c, func() error { return s.sweep(ctx, min(sweepsPerRound, p.Iterations-done)) }); err != nil {
			return err
		}
	}
	bar.Erase()

	// A rank that finds a wrong point ends the job, so nobody passes the barrier.
	if err := s.Check(); err != nil {
		return err
	}
	if err := c.World().Barrier(ctx); err != nil || c.Rank() != 0 {
		return err
	}
	inner := float64(p.Side - 2*p.Radius)
	fmt.Printf("grid      %d x %d, radius %d\n", p.Side, p.Side, p.Radius)
	fmt.Printf("sweeps    %d, after 1 to warm up\n", p.Iterations)
	fmt.Printf("ranks     %d\n", c.Size())
	fmt.Printf("time      %.6f s\n", clock.Seconds())
	fmt.Printf("rate      %.4g million points a second\n", inner*inner*float64(p.Iterations)/clock.Seconds()/1e6)
	fmt.Printf("check     every interior point is %.0f\n", p.Answer())
	return nil
}
