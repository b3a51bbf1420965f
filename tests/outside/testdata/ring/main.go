// Ring keeps a vector on each rank's disk device, and moves it from device to device: by a put to the next rank, by a
// get from it, and by a copy between two other ranks.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"

	_ "example.com/outside/disk"
)

const n = 300_007

// The parts of each rank's segment.
const (
	own = iota * n
	put
	got
	relayed
	end
)

func vector(rank int) []int64 {
	v := make([]int64, n)
	for i := range v {
		v[i] = int64(rank+1)<<32 | int64(i)
	}
	return v
}

func main() { gex.Main(run) }

func run(ctx context.Context, c *gex.Client) error {
	kind, err := mk.Open("disk")
	if err != nil {
		return err
	}
	array, err := gex.Alloc[int64](ctx, c.World(), kind, end)
	if err != nil {
		return err
	}
	rank := func(ahead int) int { return (c.Rank() + ahead + c.Size()) % c.Size() }
	if err := mk.Copy(array.Buf().Slice(own, own+n), mk.Of(vector(rank(0)))); err != nil {
		return err
	}
	if err := c.World().Barrier(ctx); err != nil {
		return err
	}
	for _, ends := range [][2]gex.Ptr[int64]{
		{array.At(rank(1), put), array.At(rank(0), own)},
		{array.At(rank(0), got), array.At(rank(1), own)},
		{array.At(rank(1), relayed), array.At(rank(2), own)},
	} {
		if err := gex.Copy(c, ends[0], ends[1], n); err != nil {
			return err
		}
	}
	if err := c.World().Barrier(ctx); err != nil {
		return err
	}
	all := make([]int64, end)
	if err := mk.Copy(mk.Of(all), array.Buf()); err != nil {
		return err
	}
	for part, from := range map[int]int{own: rank(0), put: rank(-1), got: rank(1), relayed: rank(1)} {
		if !slices.Equal(all[part:part+n], vector(from)) {
			return fmt.Errorf("part %d does not hold the vector of rank %d", part/n, from)
		}
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	fmt.Printf("rank %d on %s has its vectors on %v\n", c.Rank(), host, array.Buf().Kind())
	if err := array.Close(ctx); err != nil {
		return err
	}
	return kind.Close()
}
