// Resilient is an iterative job that outlives the loss of ranks. The state is a ring of cells, cut into one block for
// each rank that starts. After every step a block's owner puts a copy in the next rank's memory. When a rank dies the
// others shrink their team, go back to the last step that all have saved, and the holder of the copy takes over.
//
//	gexrun -n 4 -keep-going ./examples/resilient -lose 2@30
//
// Each survivor prints a checksum, which is that of a run with no loss. With -checkpoint FILE, SIGTERM or Ctrl-C has the job
// save itself there and stop, and the same command then goes on from that step.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/gogex/gogex/gex"
)

type loss struct{ rank, step int }

func main() {
	steps, losses := flag.Int("steps", 100, "how many steps to take"), map[loss]bool{}
	flag.Func("lose", "`RANK@STEP`: that rank kills itself in that step; may be repeated", func(text string) error {
		var l loss
		if _, err := fmt.Sscanf(text+"\n", "%d@%d\n", &l.rank, &l.step); err != nil || l.rank < 0 || l.step < 1 {
			return errors.New("want a rank and a step from 1, such as 2@30")
		}
		losses[l] = true
		return nil
	})
	file := flag.String("checkpoint", "", "the `FILE` to save to when asked to stop, and to go on from")
	flag.Parse()
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		if err := validate(c.Size(), *steps, losses); err != nil {
			c.Abortf(2, "resilient: %v", err)
		}
		r, err := newRing(ctx, c)
		if err != nil {
			return err
		}
		if r.file = *file; r.file != "" {
			if err := r.resume(ctx, *steps); err != nil {
				c.Abortf(2, "resilient: %v", err)
			}
		}
		r.midStep = func() {
			if losses[loss{c.Rank(), r.step + 1}] {
				self, _ := os.FindProcess(os.Getpid())
				_ = self.Kill()
			}
		}
		sum, err := r.run(ctx, *steps)
		for errors.As(err, new(*gex.PeerError)) {
			if r.team, err = r.team.Shrink(ctx); err != nil {
				return err // this rank is the one that the job has given up
			}
			if err = r.recover(ctx); err == nil {
				sum, err = r.run(ctx, *steps)
			}
		}
		if errors.Is(err, errStopped) {
			return nil
		} else if err == nil {
			fmt.Printf("rank %d: checksum %016x after %d steps, on %d of %d ranks\n", c.Rank(), sum, r.step, r.team.Size(), c.Size())
		}
		return err
	})
}

// validate refuses a loss that would never happen, since the run would seem to have outlived it.
func validate(ranks, steps int, losses map[loss]bool) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q (-h lists the flags)", flag.Arg(0))
	} else if steps < 1 {
		return fmt.Errorf("-steps is %d: want at least 1", steps)
	}
	for l := range losses {
		if l.rank >= ranks || l.step > steps {
			return fmt.Errorf("-lose is %d@%d: want a rank from 0 to %d and a step from 1 to %d", l.rank, l.step, ranks-1, steps)
		}
	}
	return nil
}
