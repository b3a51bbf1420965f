// Cg is the CG kernel of the NAS Parallel Benchmarks: it finds an eigenvalue of a sparse matrix by conjugate gradients.
//
//	go run ./cmd/gexrun -n 4 ./examples/cg -class A
//
// The communication is in solver.go, and the problem is in matrix.go. Unlike NPB, it makes no untimed first iteration and
// does not compute each solve's residual, so its time is not NPB's figure.
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gogex/gogex/examples/internal/progress"
	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/gex"
)

const iterations, tolerance = 15, 1e-10

var className = flag.String("class", "A", "the size of the problem: S, W or A")

func main() { spmd.Main("cg", run) }

func run(ctx context.Context, c *gex.Client) error {
	class, ok := classes[strings.ToUpper(*className)]
	if !ok {
		return spmd.Refuse("-class is %q: want S, W or A", *className)
	}
	s := newSolver(c.World(), class)
	bar := progress.New(c.Rank() == 0)
	defer bar.Erase()

	x, eigenvalue := slices.Repeat([]float64{1}, len(s.rows)), 0.0
	var clock spmd.Clock
	err := clock.Time(ctx, c, func() (err error) {
		for i := 0; i < iterations && err == nil; i++ {
			bar.Draw(i, iterations, "iteration %d of %d", i+1, iterations)
			eigenvalue, err = s.iterate(ctx, x)
		}
		return err
	})
	if err != nil || c.Rank() != 0 {
		return err
	}
	bar.Erase()

	zeta := class.shift + eigenvalue
	fmt.Printf("class     %s: %d rows\n", strings.ToUpper(*className), class.rows)
	fmt.Printf("ranks     %d\n", c.Size())
	fmt.Printf("time      %.6f s\n", clock.Seconds())
	fmt.Printf("zeta      %.13f\n", zeta)
	if near := math.Abs(zeta/class.zeta-1) <= tolerance; !near { // which a NaN is not
		return fmt.Errorf("zeta is %.13f, but NPB has %v", zeta, class.zeta)
	}
	fmt.Println("check     zeta is NPB's")
	return nil
}
