// Collector is a job whose ranks die amid the collectives that take several steps:
//
//	collector CALL
//
// It needs GEX_KEEP_GOING. Member 1 is killed while all repeat the call, and then member 0 of the team to which the
// others have shrunk. Each survivor prints whom it lost, and at the end the size of a team on which the call works.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/tests/internal/must"
)

// lengths take turns, so that a death may fall in any algorithm.
var lengths = []int{1, 600, 40_000}

// Each call has member 0 as any root, and reports whether its result is right.
var calls = map[string]func(ctx context.Context, t *gex.Team, n int) (right bool, err error){
	"Agree": func(ctx context.Context, t *gex.Team, _ int) (bool, error) {
		err := coll.Agree(ctx, t, fmt.Errorf("member %d: %w", t.Rank(), syscall.ENOENT))
		if errors.As(err, new(*gex.PeerError)) {
			return false, err
		}
		return errors.Is(err, syscall.ENOENT) && strings.Contains(err.Error(), "member 0"), nil
	},
	"Exchange": func(ctx context.Context, t *gex.Team, n int) (bool, error) {
		got, err := coll.Exchange(ctx, t, slices.Repeat([][]int{times(n, t.Rank())}, t.Size()))
		return slices.Equal(slices.Concat(got...), ranks(t, n)), err
	},
	"GatherV": func(ctx context.Context, t *gex.Team, n int) (bool, error) {
		got := times(n*t.Size(), -1)
		err := coll.GatherV(ctx, t, got, times(n, t.Rank()), times(t.Size(), n), 0)
		return t.Rank() != 0 || slices.Equal(got, ranks(t, n)), err
	},
	"ScatterV": func(ctx context.Context, t *gex.Team, n int) (bool, error) {
		got := times(n, -1)
		err := coll.ScatterV(ctx, t, got, ranks(t, n), times(t.Size(), n), 0)
		return slices.Equal(got, times(n, t.Rank())), err
	},
	"ReduceScatterV": func(ctx context.Context, t *gex.Team, n int) (bool, error) {
		got := times(n, -1)
		err := coll.ReduceScatterV(ctx, t, got, ranks(t, n), times(t.Size(), n), gex.Sum)
		return slices.Equal(got, times(n, t.Rank()*t.Size())), err
	},
	"ReduceFunc": func(ctx context.Context, t *gex.Team, n int) (bool, error) {
		got := times(n, 1)
		err := coll.ReduceFunc(ctx, t, got, got, add, 0)
		return t.Rank() != 0 || slices.Equal(got, times(n, t.Size())), err
	},
}

func times(n, value int) []int { return slices.Repeat([]int{value}, n) }

// ranks returns each member's n times.
func ranks(t *gex.Team, n int) (all []int) {
	for rank := range t.Size() {
		all = append(all, times(n, rank)...)
	}
	return all
}

func add(left, right []int) {
	for i := range left {
		left[i] += right[i]
	}
}

// once makes the call at each length.
func once(ctx context.Context, t *gex.Team) error {
	for _, n := range lengths {
		if right, err := calls[os.Args[1]](ctx, t, n); err != nil {
			return err
		} else if !right {
			panic(fmt.Sprint("wrong: the result of length ", n))
		}
	}
	return nil
}

func main() {
	time.AfterFunc(90*time.Second, func() { os.Exit(99) })
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		t := c.World()
		for _, victim := range []int{1, 0} {
			err := t.Barrier(ctx) // after which none is still shrinking
			if t.Rank() == victim {
				time.AfterFunc(20*time.Millisecond, func() { must.Do(syscall.Kill(os.Getpid(), syscall.SIGKILL)) })
			}
			for err == nil {
				err = once(ctx, t)
			}
			dead, ok := errors.AsType[*gex.PeerError](err)
			if !ok {
				panic(fmt.Sprint("wrong: want a *PeerError, got ", err))
			}
			fmt.Printf("lost %d: %v\n", dead.Rank, err)
			t = must.Get(t.Shrink(ctx))
		}
		must.Do(once(ctx, t))
		fmt.Println("works on", t.Size())
		return t.Barrier(ctx)
	})
}
