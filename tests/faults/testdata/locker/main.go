// Locker is a job of three ranks in which rank 1 waits for a lock, and rank 2 fails:
//
//	locker kill|stop holder|home|waiter|poster
//
// As the waiter, rank 2 is ahead of rank 1, and the lock is given up just after it has failed. As the poster's victim it fails
// in a posted call, and the others wait in Quiesce instead.
package main

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/tests/internal/must"
)

const (
	victim = 2
	moment = 300 * time.Millisecond
)

func fail() {
	must.Do(syscall.Kill(os.Getpid(), map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGSTOP}[os.Args[1]]))
	time.Sleep(time.Minute)
}

func main() {
	time.AfterFunc(90*time.Second, func() { os.Exit(99) })
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		run := lock
		if os.Args[2] == "poster" {
			run = post
		}
		fmt.Println("rank", c.Rank(), "got", run(ctx, c))
		_, err := c.World().Shrink(ctx)
		return err
	})
}

func lock(ctx context.Context, c *gex.Client) error {
	locks, home, holder := must.Get(gex.NewLocks(ctx, c.World(), 1)), 0, 0
	switch os.Args[2] {
	case "holder":
		holder = victim
	case "home":
		home = victim
	}
	if c.Rank() == holder {
		must.Do(locks.Lock(ctx, home, 0))
	}
	must.Do(c.World().Barrier(ctx))
	switch {
	case c.Rank() == victim && os.Args[2] == "waiter":
		time.AfterFunc(moment/2, fail)
		return locks.Lock(ctx, home, 0)
	case c.Rank() == victim:
		time.Sleep(2 * moment)
		fail()
	case c.Rank() == 1:
		time.Sleep(moment)
		return locks.Lock(ctx, home, 0)
	case os.Args[2] == "waiter":
		time.Sleep(2 * moment)
		return locks.Unlock(home, 0)
	}
	return nil
}

func post(ctx context.Context, c *gex.Client) error {
	f := must.Get(rpc.Register(ctx, c.World(), "fail", func(context.Context, int, int) (int, error) {
		time.Sleep(moment)
		fail()
		return 0, nil
	}))
	if c.Rank() == 1 {
		must.Do(f.Post(ctx, victim, 0))
	}
	return f.Quiesce(ctx)
}
