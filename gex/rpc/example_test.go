package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/mk"
)

// onRanks stands in for `gexrun -n N` and gex.Main: it runs fn on every rank of a job in this process.
func onRanks(n int, fn func(ctx context.Context, c *gex.Client) error) {
	ctx := context.Background()
	clients, err := gex.InitAll(ctx, n, gex.Config{})
	if err != nil {
		log.Panic(err)
	}
	var ranks sync.WaitGroup
	for _, c := range clients {
		ranks.Go(func() {
			if err := errors.Join(fn(ctx, c), c.Close(ctx)); err != nil {
				log.Panic(err)
			}
		})
	}
	ranks.Wait()
}

func ExampleRegister() {
	onRanks(2, func(ctx context.Context, c *gex.Client) error {
		count, err := rpc.Register(ctx, c.World(), "count",
			func(_ context.Context, _ int, text string) (map[string]int, error) {
				counts := map[string]int{}
				for word := range strings.FieldsSeq(text) {
					counts[word]++
				}
				return counts, nil
			})
		if err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(count.Call(ctx, 1, "to be or not to be"))
		}
		return count.Close(ctx) // rank 1 serves until rank 0 is here too
	})
	// Output: map[be:2 not:1 or:1 to:2] <nil>
}

// A call can allocate on another rank, and return a pointer for RMA.
func ExampleFunc_Call() {
	onRanks(2, func(ctx context.Context, c *gex.Client) error {
		heap := c.NewHeap(mk.Host)
		alloc, err := rpc.Register(ctx, c.World(), "alloc", func(_ context.Context, _, n int) (gex.Ptr[int64], error) {
			return gex.New[int64](heap, n)
		})
		if err != nil {
			return err
		}
		if c.Rank() == 0 {
			p, err := alloc.Call(ctx, 1, 3)
			if err != nil {
				return err
			}
			fmt.Println(p.Rank(), gex.Put(c, p, []int64{1, 2, 3}))
		}
		return alloc.Close(ctx)
	})
	// Output: 1 <nil>
}

func ExampleWithMaxSize() {
	onRanks(1, func(ctx context.Context, c *gex.Client) error {
		length, err := rpc.Register(ctx, c.World(), "length",
			func(_ context.Context, _ int, data []byte) (int, error) { return len(data), nil }, rpc.WithMaxSize(1024))
		if err != nil {
			return err
		}
		_, err = length.Call(ctx, 0, make([]byte, 2000))
		fmt.Println(errors.Is(err, gex.ErrBounds))
		return length.Close(ctx)
	})
	// Output: true
}

// The Collatz steps from 27 down to 1, each taken by the rank that the number picks.
func ExampleFunc_Post() {
	var steps atomic.Int64
	onRanks(3, func(ctx context.Context, c *gex.Client) (err error) {
		var step *rpc.Func[int, struct{}]
		step, err = rpc.Register(ctx, c.World(), "step", func(ctx context.Context, _, n int) (struct{}, error) {
			if n == 1 {
				return struct{}{}, nil
			}
			if steps.Add(1); n%2 == 0 {
				n /= 2
			} else {
				n = 3*n + 1
			}
			return struct{}{}, step.Post(ctx, n%c.Size(), n)
		})
		if err == nil {
			err = c.World().Barrier(ctx) // every rank has set step
		}
		if err == nil && c.Rank() == 0 {
			err = step.Post(ctx, 0, 27)
		}
		return errors.Join(err, step.Quiesce(ctx), step.Close(ctx))
	})
	fmt.Println(steps.Load())
	// Output: 111
}

func ExampleFunc_Quiesce() {
	onRanks(2, func(ctx context.Context, c *gex.Client) error {
		store, err := rpc.Register(ctx, c.World(), "store", func(_ context.Context, _ int, key string) (struct{}, error) {
			return struct{}{}, fmt.Errorf("no room for %q", key)
		})
		if err == nil && c.Rank() == 0 {
			err = store.Post(ctx, 1, "pear")
		}
		fmt.Println(store.Quiesce(ctx))
		return errors.Join(err, store.Close(ctx))
	})
	// Output:
	// gex: Func.Quiesce: failed on rank 0: gex: rpc post of "store" on rank 1: no room for "pear"
	// gex: Func.Quiesce: failed on rank 0: gex: rpc post of "store" on rank 1: no room for "pear"
}
