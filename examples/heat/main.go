// Heat lets heat spread through a plate, with the plate's rows shared out among the ranks.
//
//	go run ./cmd/gexrun -n 4 ./examples/heat -save heat.npy
//	go run ./cmd/gexrun -n 3 ./examples/heat -load heat.npy -png heat.png
//
// The result is the same, bit for bit, on any number of ranks, and with or without a restart. All the communication
// is in field.go.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gogex/gogex/examples/internal/progress"
	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/gex"
)

// stepsPerRound is how many steps pass between two looks at the residual.
const stepsPerRound = 100

func main() {
	opts := flags()
	spmd.Main("heat", func(ctx context.Context, c *gex.Client) error { return run(ctx, c, *opts) })
}

func run(ctx context.Context, c *gex.Client, opts options) error {
	if err := opts.validate(); err != nil {
		return err
	}
	f, err := newField(ctx, c.World(), opts.plate)
	if err == nil && opts.load != "" {
		err = f.now.Load(ctx, opts.load)
	}
	if err != nil {
		return spmd.Refuse("%v", err) // every rank has the same error
	}
	first, err := f.gather(ctx)
	if err != nil {
		return err
	}
	bar := progress.New(c.Rank() == 0)
	defer bar.Erase()

	start := time.Now()
	var residual float64
	for done := 0; done < opts.steps; {
		steps := min(stepsPerRound, opts.steps-done)
		if residual, err = f.run(ctx, steps); err != nil {
			return err
		}
		done += steps
		bar.Draw(done, opts.steps, "step %d of %d, residual %.2e", done, opts.steps, residual)
	}
	elapsed := time.Since(start)
	bar.Erase()

	if opts.save != "" {
		if err := f.now.Save(ctx, opts.save); err != nil {
			return spmd.Refuse("%v", err)
		}
	}
	grid, err := f.gather(ctx)
	if err != nil || c.Rank() != 0 {
		return err
	}
	return report(opts, c.Size(), elapsed, first, grid, residual)
}

// report prints the results, checks them, and writes the picture.
func report(opts options, ranks int, elapsed time.Duration, first, grid []float64, residual float64) error {
	updates := float64(opts.rows*opts.cols) * float64(opts.steps)
	fmt.Printf("grid      %d x %d\n", opts.rows, opts.cols)
	fmt.Printf("steps     %d\n", opts.steps)
	fmt.Printf("ranks     %d\n", ranks)
	fmt.Printf("rate      %.1f million cell updates a second (%.3g s)\n", updates/elapsed.Seconds()/1e6, elapsed.Seconds())
	fmt.Printf("residual  %v\n", residual)
	fmt.Printf("digest    %s\n", digest(grid))
	if opts.check {
		if err := opts.verify(first, opts.steps, grid, residual); err != nil {
			return err
		}
		fmt.Println("check     equal to the serial solution, bit for bit")
	}
	if opts.png != "" {
		if err := writePNG(opts.png, opts.plate, grid); err != nil {
			return fmt.Errorf("writing the picture: %w", err)
		}
		fmt.Printf("picture   %s\n", opts.png)
	}
	return nil
}
