// Kernel launches a program's own kernel on a segment, with no cgo. Each rank puts numbers into the next one's device
// memory, scales those that it was sent, and gets the results of its own back.
//
//	gexrun -n 2 ./examples/kernel -kind emu
//
// It has the kernel's source for emu, host, opencl, cuda and hip.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
)

const elements, factor = 1000, 10_000

func main() {
	spec := flag.String("kind", "emu", "a device such as cuda:1, or a class, whose devices a host's ranks share out")
	flag.Parse()
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		if flag.NArg() > 0 {
			c.Abortf(2, "kernel: unexpected argument %q (-h lists the flags)", flag.Arg(0))
		}
		kind, err := open(*spec, c.LocalRank())
		if err != nil {
			return err
		}
		array, err := gex.Alloc[uint32](ctx, c.World(), kind, elements)
		if err != nil {
			return err
		}
		if err := exchange(ctx, c, array); err != nil {
			return err
		}
		return errors.Join(array.Close(ctx), kind.Close())
	})
}

func open(spec string, localRank int) (*mk.Kind, error) {
	if strings.Contains(spec, ":") {
		return mk.Open(spec)
	}
	count, err := mk.Count(spec)
	if err != nil {
		return nil, err
	}
	return mk.Open(fmt.Sprintf("%s:%d", spec, localRank%max(count, 1)))
}

func exchange(ctx context.Context, c *gex.Client, array *gex.Array[uint32]) error {
	next, own := (c.Rank()+1)%c.Size(), uint32(c.Rank()+1)
	numbers := slices.Repeat([]uint32{own}, elements)
	if err := gex.Put(c, array.At(next, 0), numbers); err != nil {
		return err
	}
	if err := c.World().Barrier(ctx); err != nil {
		return err
	}
	if err := run(ctx, array.Buf()); err != nil {
		return err
	}
	if err := c.World().Barrier(ctx); err != nil {
		return err
	}
	if err := gex.Get(c, numbers, array.At(next, 0)); err != nil {
		return err
	}
	for i, got := range numbers {
		if want := own*factor + uint32(i); got != want {
			return fmt.Errorf("element %d is %d, and should be %d", i, got, want)
		}
	}
	fmt.Printf("rank %d: rank %d's kernel gave %d to %d\n", c.Rank(), next, numbers[0], numbers[elements-1])
	return nil
}

// run scales a buffer. Closing its kind closes the kernel and the stream, which a longer program would use again.
func run(ctx context.Context, data mk.Buf[uint32]) error {
	kernel, err := data.Kind().LoadKernel(scale)
	if err != nil {
		return err
	}
	stream, err := data.Kind().NewStream()
	if err != nil {
		return err
	}
	if err := kernel.Launch(stream, mk.Cover(data.Len(), 128), data, uint32(data.Len()), uint32(factor)); err != nil {
		return err
	}
	return stream.Sync(ctx)
}
