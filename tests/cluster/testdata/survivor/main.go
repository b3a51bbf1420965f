// Survivor reduces over a team, which it shrinks after each failure, and obeys the lines of its standard input:
//
//	exhaust   use up the process's descriptors
//	finish    have the whole team close
//
// It prints "team" and the members of each team that works, and "done" and the name of each command.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

var finish atomic.Int64

func obey() {
	for in := bufio.NewScanner(os.Stdin); in.Scan(); fmt.Println("done", in.Text()) {
		if in.Text() == "finish" {
			finish.Store(1)
			continue
		}
		err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 128, Max: 128})
		for err == nil {
			_, err = syscall.Dup(0)
		}
	}
}

func work(ctx context.Context, t *gex.Team) error {
	var members []int
	for rank := range t.Size() {
		members = append(members, t.JobRank(rank))
	}
	for step, sum := 0, []int64{0}; sum[0] == 0; step++ {
		if err := coll.AllReduce(ctx, t, sum, []int64{finish.Load()}, gex.Sum); err != nil {
			return err
		}
		if step == 0 {
			fmt.Println("team", members)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func main() {
	time.AfterFunc(2*time.Minute, func() { os.Exit(99) })
	go obey()
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		for t := c.World(); ; {
			err := work(ctx, t)
			if !errors.As(err, new(*gex.PeerError)) {
				return err
			}
			if t, err = t.Shrink(ctx); err != nil {
				return err
			}
		}
	})
}
