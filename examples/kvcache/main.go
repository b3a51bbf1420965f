// Kvcache hands a language model's KV cache from a prefill rank to decode ranks, a layer at a time. Rank 0 computes each
// layer for every request, and copies its scattered pages into the pool of the rank that decodes it. That rank's stream
// waits for each layer and uses it while the next is on its way. No host waits until the end.
//
//	gexrun -n 3 ./examples/kvcache -kind emu
//
// Sums and products of whole numbers stand in for the model's kernels.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
)

func main() { spmd.MainOnKind("kvcache", run) }

// A cache is one rank's view of every rank's pool, in which each layer has the same slots.
type cache struct {
	*gex.Client
	stream *mk.Stream
	pool   *gex.Array[uint32]
	landed *gex.Array[uint64] // how many layers a rank has been sent
}

func (k cache) at(rank, layer, slot int) gex.Ptr[uint32] {
	return k.pool.At(rank, layer*k.pool.Len(rank)/layers+slot*pageLen)
}

func (k cache) layer(l int) mk.Buf[uint32] {
	n := k.pool.Buf().Len() / layers
	return k.pool.Buf().Slice(l*n, (l+1)*n)
}

func run(ctx context.Context, c *gex.Client, kind *mk.Kind) (err error) {
	if c.Size() < 2 {
		return spmd.Refuse("it takes one rank to prefill and at least one to decode: use gexrun -n 2 or more")
	}
	k, slots := cache{Client: c}, 2*pages
	if c.Rank() == 0 {
		slots *= c.Size() - 1
	}
	if k.pool, err = gex.Alloc[uint32](ctx, c.World(), kind, layers*slots*pageLen); err != nil {
		return err
	}
	if k.landed, err = gex.Alloc[uint64](ctx, c.World(), kind, 1); err != nil {
		return err
	}
	if k.stream, err = kind.NewStream(); err != nil {
		return err
	}
	// A pool that has been in use has its free slots in no order. Each decoder says which it has taken.
	free, tables := rand.New(rand.NewPCG(0, uint64(c.Rank()))).Perm(slots), make([]int, c.Size()*pages)
	if err := coll.Gather(ctx, c.World(), tables, free[:pages], 0); err != nil {
		return err
	}
	if c.Rank() == 0 {
		err = k.prefill(ctx, free, tables[pages:])
	} else {
		err = k.decode(ctx, free[:pages])
	}
	if err != nil {
		return err
	}
	return errors.Join(k.pool.Close(ctx), k.landed.Close(ctx))
}

// prefill takes, for each page of each request in turn, its slot here and its slot on the decoder.
func (k cache) prefill(ctx context.Context, here, there []int) error {
	prompts := make([]uint32, k.layer(0).Len())
	for i := range there {
		copy(prompts[here[i]*pageLen:], prompt(1+i/pages, i%pages))
	}
	if err := mk.CopyAsync(k.stream, k.layer(0), mk.Of(prompts)); err != nil {
		return err
	}
	dst, src := make([]gex.Ptr[uint32], pages), make([]gex.Ptr[uint32], pages)
	for l := range layers {
		if l > 0 {
			if err := errors.Join(mk.FillAsync(k.stream, k.layer(l), weight(l)),
				mk.ReduceAsync(k.stream, k.layer(l), gex.Prod, k.layer(l), k.layer(l-1))); err != nil {
				return err
			}
		}
		for decoder := 1; decoder < k.Size(); decoder++ {
			for page := range pages {
				i := (decoder-1)*pages + page
				dst[page], src[page] = k.at(decoder, l, there[i]), k.at(0, l, here[i])
			}
			if err := gex.CopyIndexedAsync(k.Client, k.stream, dst, src, pageLen); err != nil {
				return err
			}
			if err := gex.SignalAsync(k.Client, k.stream, gex.Signal{At: k.landed.At(decoder, 0), Op: gex.Sum, Value: 1}); err != nil {
				return err
			}
		}
	}
	return k.stream.Sync(ctx)
}

func (k cache) decode(ctx context.Context, table []int) error {
	state, err := mk.Alloc[uint32](k.stream.Kind(), pageLen)
	if err != nil {
		return err
	}
	if err := mk.FillAsync(k.stream, state, 0); err != nil {
		return err
	}
	for l := range layers {
		if err := gex.WaitUntilAsync(k.Client, k.stream, k.landed.At(k.Rank(), 0), gex.GT, uint64(l)); err != nil {
			return err
		}
		for _, slot := range table {
			page := k.layer(l).Slice(slot*pageLen, (slot+1)*pageLen)
			if err := mk.ReduceAsync(k.stream, state, gex.Sum, state, state, state, page); err != nil {
				return err
			}
		}
	}
	if err := k.stream.Sync(ctx); err != nil {
		return err
	}
	if err := spmd.Compare(state, serial(k.Rank())); err != nil {
		return err
	}
	fmt.Printf("rank %d: %d layers of %d pages match the serial run, on %v\n", k.Rank(), layers, pages, state.Kind())
	return nil
}
