package clique_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/clique"
	"github.com/gogex/gogex/mk"
)

// job runs fn on every rank of a job inside this process.
func job(ranks int, fn func(ctx context.Context, c *gex.Client) error) {
	ctx := context.Background()
	clients, err := gex.InitAll(ctx, ranks, gex.Config{})
	if err != nil {
		log.Fatal(err)
	}
	var running sync.WaitGroup
	for _, c := range clients {
		running.Go(func() {
			if err := errors.Join(fn(ctx, c), c.Close(ctx)); err != nil {
				log.Fatal(err)
			}
		})
	}
	running.Wait()
}

// Four ranks in a grid sum along their rows, and then along their columns.
func ExampleCache_Acquire() {
	job(4, func(ctx context.Context, c *gex.Client) error {
		cache, err := clique.NewCache(ctx, c.World(), mk.Host)
		if err != nil {
			return err
		}
		stream, err := mk.Host.NewStream()
		if err != nil {
			return err
		}
		row := clique.Key{Ranks: []int{c.Rank() &^ 1, c.Rank() | 1}}
		column := clique.Key{Ranks: []int{c.Rank() &^ 2, c.Rank() | 2}}
		set, err := cache.Acquire(ctx, "step", column, row)
		if err != nil {
			return err
		}
		sum := []int32{int32(c.Rank() + 1)}
		for _, key := range []clique.Key{row, column} {
			comm, err := set.Comm(key)
			if err != nil {
				return err
			}
			if err := ccl.AllReduce(comm, mk.Of(sum), mk.Of(sum), gex.Sum, stream); err != nil {
				return err
			}
		}
		set.Release()
		if err := stream.Sync(ctx); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(sum[0])
		}
		return errors.Join(stream.Close(), cache.Close(ctx))
	})
	// Output: 10
}

func ExampleNewCache() {
	job(1, func(ctx context.Context, c *gex.Client) error {
		cache, err := clique.NewCache(ctx, c.World(), mk.Host)
		if err != nil {
			return err
		}
		_, err = cache.Acquire(ctx, "step", clique.Key{Name: "gradients", Ranks: []int{0, 0}})
		fmt.Println(err)
		return cache.Close(ctx)
	})
	// Output: clique: Acquire for run "step": rank 0 is repeated in ring "gradients"
}

// The order of a key's ranks numbers the members of its communicator.
func ExampleSet_Comm() {
	job(3, func(ctx context.Context, c *gex.Client) error {
		cache, err := clique.NewCache(ctx, c.World(), mk.Host)
		if err != nil {
			return err
		}
		key := clique.Key{Name: "backwards", Ranks: []int{2, 1, 0}}
		set, err := cache.Acquire(ctx, "step", key)
		if err != nil {
			return err
		}
		comm, err := set.Comm(key)
		if err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println("rank", comm.Rank(), "of", comm.Size())
		}
		set.Release()
		return cache.Close(ctx)
	})
	// Output: rank 2 of 3
}
