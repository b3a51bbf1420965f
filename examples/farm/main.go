// Farm counts the primes below a limit with a task farm. Rank 0 cuts the range into tasks, and gives the next one to whichever
// worker has just answered, so workers of any speed stay busy. If a worker dies, its task goes to another.
//
//	gexrun -n 4 ./examples/farm -below 1000000000
//	gexrun -n 4 -keep-going ./examples/farm -lose 2
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
)

// The tags.
const (
	work = iota
	result
	stop
)

const master, taskLength, maxLimit = 0, 1 << 18, 1e12

// A task is to count the primes from Lo up to Hi.
type task struct{ Lo, Hi int }

var (
	below = flag.Int("below", 1e8, "count the primes below this `number`")
	lose  = flag.Int("lose", 0, "a worker's `rank`, which kills itself in its first task")
)

func main() { spmd.Main("farm", run) }

func run(ctx context.Context, c *gex.Client) error {
	if *below < 0 || *below > maxLimit {
		return spmd.Refuse("-below is %d: want 0 to %d", *below, int(maxLimit))
	} else if *lose < 0 || *lose >= c.Size() {
		return spmd.Refuse("-lose is %d, and the last rank is %d", *lose, c.Size()-1)
	}
	m, err := msg.Open(ctx, c.World())
	if err != nil {
		return err
	}
	if c.Rank() == master {
		err = lead(ctx, m)
	} else {
		err = serve(ctx, m)
	}
	if err != nil {
		return err
	}
	if err := m.Close(ctx); err != nil && !isDeath(err) {
		return err
	}
	// The master has dealt with any death. Without this, closing the client would report it again.
	_, err = c.World().Shrink(ctx)
	return err
}

func isDeath(err error) bool { return errors.As(err, new(*gex.PeerError)) }

func lead(ctx context.Context, m *msg.Mailbox) error {
	var tasks []task
	for lo := 0; lo < *below; lo += taskLength {
		tasks = append(tasks, task{lo, min(lo+taskLength, *below)})
	}
	var idle []int
	for worker := 1; worker < m.Size(); worker++ {
		idle = append(idle, worker)
	}
	busy, primes, lost, start := map[int]task{}, 0, 0, time.Now()
	for len(tasks)+len(busy) > 0 {
		switch {
		case len(tasks) > 0 && len(idle) > 0:
			if err := msg.Send(ctx, m, idle[0], work, tasks[:1]); err == nil {
				busy[idle[0]], tasks = tasks[0], tasks[1:]
			} else if !isDeath(err) {
				return err
			}
			idle = idle[1:]
		case len(busy) == 0: // there is no worker, or none is left
			primes, tasks = primes+tasks[0].count(), tasks[1:]
		default:
			var count [1]int
			status, err := msg.Recv(ctx, m, msg.AnySource, result, count[:])
			if err == nil {
				primes, idle = primes+count[0], append(idle, status.Source)
			} else if !isDeath(err) {
				return err
			} else if t, had := busy[status.Source]; had {
				tasks, lost = append(tasks, t), lost+1
			}
			delete(busy, status.Source)
		}
	}
	fmt.Printf("primes  %d\nredone  %d\ntime    %v\n", primes, lost, time.Since(start).Round(time.Millisecond))
	for _, worker := range idle {
		if err := msg.Send[task](ctx, m, worker, stop, nil); err != nil && !isDeath(err) {
			return err
		}
	}
	return nil
}

func serve(ctx context.Context, m *msg.Mailbox) error {
	for {
		var t [1]task
		if status, err := msg.Recv(ctx, m, master, msg.AnyTag, t[:]); err != nil || status.Tag == stop {
			return err
		}
		if m.Rank() == *lose {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
		}
		if err := msg.Send(ctx, m, master, result, []int{t[0].count()}); err != nil {
			return err
		}
	}
}

// count sieves the task's numbers with 2 and the odd divisors, so later tasks take longer.
func (t task) count() (primes int) {
	composite := make([]bool, t.Hi-t.Lo)
	for d := 2; d*d < t.Hi; d += 1 + d%2 {
		for n := max(d, (t.Lo+d-1)/d) * d; n < t.Hi; n += d {
			composite[n-t.Lo] = true
		}
	}
	for n := max(t.Lo, 2); n < t.Hi; n++ {
		if !composite[n-t.Lo] {
			primes++
		}
	}
	return primes
}
