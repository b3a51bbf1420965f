package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// fanIn has every other rank flood the last with puts. A signal after each put counts it, so that a sender that
// finishes can see how far the others have come.
type fanIn struct {
	byteBuffers
	batch   *gex.Batch
	inbox   *gex.Array[byte]   // on the target, a block for each sender
	arrived *gex.Array[uint64] // on the target, each sender's puts so far
	least   float64            // GB/s of the slowest sender, up to when this rank finished
}

// senders counts the ranks that flood. They are the first ones; a lone rank sends to itself.
func (j *job) senders() int { return max(1, j.team.Size()-1) }

func openFanIn(ctx context.Context, j *job) (_ operation, err error) {
	f := &fanIn{batch: j.client.NewBatch()}
	if f.byteBuffers, err = newByteBuffers(ctx, j, false); err != nil {
		return nil, err
	}
	blocks := 0
	if j.isTarget() {
		blocks = j.senders()
	}
	if f.inbox, err = allocate[byte](ctx, j, blocks*j.capacity); err != nil {
		return nil, err
	}
	f.arrived, err = allocate[uint64](ctx, j, blocks)
	return f, err
}

func (f *fanIn) prepare(bytes int, seed uint32) {
	f.byteBuffers.prepare(bytes, seed)
	f.least = math.Inf(1)
	if f.isTarget() {
		f.dst = f.inbox.Local()[:f.senders()*bytes]
		clear(f.dst)
		clear(f.arrived.Local())
	}
}

func (f *fanIn) loop(ctx context.Context, n int) error {
	rank, start := f.team.Rank(), time.Now()
	if rank >= f.senders() {
		return nil
	}
	batch, dst, src := f.batch, f.inbox.At(f.target(), rank*len(f.src)), f.src
	count := gex.Signal{At: f.arrived.At(f.target(), rank), Op: gex.Sum, Value: 1}
	for range n {
		gex.PutNBI(batch, dst, src)
		gex.SignalNBI(batch, count)
	}
	counts := make([]uint64, f.senders())
	if err := batch.Wait(ctx); err != nil {
		return err
	}
	for sender := range counts {
		gex.FetchOpNBI(batch, &counts[sender], f.arrived.At(f.target(), sender), gex.Sum, 0)
	}
	err := batch.Wait(ctx)
	f.least = float64(slices.Min(counts)) * float64(len(src)) / float64(max(1, time.Since(start)))
	return err
}

func (f *fanIn) check(n int) error {
	if !f.isTarget() {
		return nil
	}
	for sender, count := range f.arrived.Local() {
		if count != uint64(n) {
			return fmt.Errorf("%d puts came from rank %d, of %d sent", count, sender, n)
		}
		if err := f.holds(f.dst[sender*len(f.src):][:len(f.src)], sender); err != nil {
			return err
		}
	}
	return nil
}

// leastRate is collective. It returns the lowest rate that any sender saw in the last pass.
func (f *fanIn) leastRate(ctx context.Context) (*float64, error) {
	least := []float64{f.least}
	err := coll.AllReduce(ctx, f.team, least, least, gex.Min)
	return &least[0], err
}
