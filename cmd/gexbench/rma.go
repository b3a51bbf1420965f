package main

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
)

// Each loop is written out, with its operands in local variables: an indirect call would cost as much as a small put.

type put struct {
	byteBuffers
	batch *gex.Batch // nil for the blocking form
}

func openPut(flood bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (operation, error) {
		b, err := newByteBuffers(ctx, j, j.isTarget())
		return &put{b, j.batchIf(flood)}, err
	}
}

func (j *job) batchIf(wanted bool) *gex.Batch {
	if !wanted {
		return nil
	}
	return j.client.NewBatch()
}

func (p *put) loop(ctx context.Context, n int) error {
	if !p.isOrigin() {
		return nil
	}
	c, batch, dst, src := p.client, p.batch, p.array.At(p.target(), p.dstOffset), p.src
	if batch != nil {
		for range n {
			gex.PutNBI(batch, dst, src)
		}
		return batch.Wait(ctx)
	}
	for range n {
		if err := gex.Put(c, dst, src); err != nil {
			return err
		}
	}
	return nil
}

func (p *put) check(int) error {
	if !p.isTarget() {
		return nil
	}
	return p.holds(p.dst, origin)
}

type get struct {
	byteBuffers
	batch *gex.Batch // nil for the blocking form
}

func openGet(flood bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (operation, error) {
		b, err := newByteBuffers(ctx, j, j.isTarget())
		return &get{b, j.batchIf(flood)}, err
	}
}

func (g *get) loop(ctx context.Context, n int) error {
	if !g.isOrigin() {
		return nil
	}
	c, batch, dst, src := g.client, g.batch, g.dst, g.array.At(g.target(), 0)
	if batch != nil {
		for range n {
			gex.GetNBI(batch, dst, src)
		}
		return batch.Wait(ctx)
	}
	for range n {
		if err := gex.Get(c, dst, src); err != nil {
			return err
		}
	}
	return nil
}

func (g *get) check(int) error {
	if !g.isOrigin() {
		return nil
	}
	return g.holds(g.dst, g.target())
}

type putSignal struct {
	byteBuffers
	arrived *gex.Array[uint64] // the number of the last put to reach each rank
}

func openPutSignal(ctx context.Context, j *job) (operation, error) {
	b, err := newByteBuffers(ctx, j, true)
	if err != nil {
		return nil, err
	}
	arrived, err := allocate[uint64](ctx, j, 1)
	return &putSignal{b, arrived}, err
}

func (p *putSignal) prepare(bytes int, seed uint32) {
	p.byteBuffers.prepare(bytes, seed)
	clear(p.arrived.Local())
}

// peer returns the other end, on either end.
func (p *putSignal) peer() int { return p.target() - p.team.Rank() }

func (p *putSignal) loop(ctx context.Context, n int) error {
	if !p.isOrigin() && !p.isTarget() {
		return nil
	}
	c, first, dst, src := p.client, p.isOrigin(), p.array.At(p.peer(), p.dstOffset), p.src
	mine, signal := p.arrived.At(p.team.Rank(), 0), gex.Signal{At: p.arrived.At(p.peer(), 0), Op: gex.Set}
	for signal.Value = 1; signal.Value <= uint64(n); signal.Value++ {
		if first {
			if err := gex.PutSignal(c, dst, src, signal); err != nil {
				return err
			}
		}
		if _, err := gex.WaitUntil(ctx, c, mine, gex.GE, signal.Value); err != nil {
			return err
		}
		if !first {
			if err := gex.PutSignal(c, dst, src, signal); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *putSignal) check(int) error {
	if !p.isOrigin() && !p.isTarget() {
		return nil
	}
	return p.holds(p.dst, p.peer())
}

type fetchAdd struct {
	*job
	counter *gex.Array[uint64]
	last    uint64 // what the last operation fetched
}

func openFetchAdd(ctx context.Context, j *job) (operation, error) {
	counter, err := allocate[uint64](ctx, j, 1)
	return &fetchAdd{job: j, counter: counter}, err
}

func (f *fetchAdd) prepare(int, uint32) { clear(f.counter.Local()) }

func (f *fetchAdd) loop(_ context.Context, n int) (err error) {
	if !f.isOrigin() {
		return nil
	}
	c, counter, old := f.client, f.counter.At(f.target(), 0), uint64(0)
	for range n {
		if old, err = gex.FetchAdd(c, counter, 1); err != nil {
			return err
		}
	}
	f.last = old
	return nil
}

func (f *fetchAdd) check(n int) error {
	if f.isOrigin() && f.last != uint64(n-1) {
		return fmt.Errorf("the last of %d increments fetched %d", n, f.last)
	}
	if got := f.counter.Local()[0]; f.isTarget() && got != uint64(n) {
		return fmt.Errorf("the counter is %d after %d increments", got, n)
	}
	return nil
}
