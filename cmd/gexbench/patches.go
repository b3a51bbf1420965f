package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gogex/gogex/gex"
)

var patchBenchmarks = slices.Concat(
	[]benchmark{{name: "accumulate", doc: "AccumulateNBI of float64s with Sum, and a wait", sizes: sizeRule{unit: 8}, open: openAccumulate}},
	patchesOf("strided", "StridedNBI of every fourth float64", 1, false),
	patchesOf("rows-2", "StridedNBI of every fourth row of 2 float64s", 2, false),
	patchesOf("rows-64", "StridedNBI of every fourth row of 64 float64s", 64, false),
	patchesOf("indexed", "IndexedNBI of every fourth float64, shuffled", 1, true),
)

func patchesOf(name, doc string, run int, listed bool) []benchmark {
	const also, byHand = ", and a wait; the size is that of the data", "the same by packing, one put with a signal, and unpacking"
	open := func(get, byHand bool) func(context.Context, *job) (operation, error) {
		return func(ctx context.Context, j *job) (operation, error) {
			p := &patch{job: j, run: run, listed: listed, get: get, byHand: byHand}
			return p, p.open(ctx)
		}
	}
	sizes := sizeRule{unit: 8 * run, most: maxPatch}
	return []benchmark{
		{name: "put-" + name, doc: "Put" + doc + also, sizes: sizes, open: open(false, false)},
		{name: "put-" + name + "-by-hand", doc: byHand, sizes: sizes, open: open(false, true)},
		{name: "get-" + name, doc: "Get" + doc + also, sizes: sizes, open: open(true, false)},
		{name: "get-" + name + "-by-hand", doc: byHand, sizes: sizes, open: open(true, true)},
	}
}

type accumulate struct {
	*buffers[float64]
	batch *gex.Batch
}

func openAccumulate(ctx context.Context, j *job) (operation, error) {
	b, err := newBuffers[float64](ctx, j, j.isTarget())
	return &accumulate{b, j.client.NewBatch()}, err
}

func (a *accumulate) prepare(bytes int, seed uint32) {
	a.reset(bytes, seed)
	for i := range a.src {
		a.src[i] = float64(pattern(seed, origin, i))
	}
}

func (a *accumulate) loop(ctx context.Context, n int) (err error) {
	dst := a.array.At(a.target(), a.dstOffset)
	for ; n > 0 && err == nil && a.isOrigin(); n-- {
		gex.AccumulateNBI(a.batch, dst, a.src, gex.Sum)
		err = a.batch.Wait(ctx)
	}
	return err
}

func (a *accumulate) check(n int) error {
	for i, got := range a.dst {
		want := 0.0
		if a.isTarget() {
			want = float64(n) * float64(pattern(a.dataSeed, origin, i))
		}
		if got != want {
			return fmt.Errorf("element %d is %v after %d accumulates, want %v", i, got, n, want)
		}
	}
	return nil
}

const (
	// spread is how many runs of a patch's field there are for each that moves.
	spread = 4
	// maxPatch bounds the size, since a rank needs about ten times as much memory.
	maxPatch = 64 << 20
)

// A patch moves runs between the fields of two ranks. Either way, an iteration ends when the origin knows that all are in place.
// A strided one has the same places in both fields. For a listed one the origin's runs lie end to end, and only it knows the list.
type patch struct {
	*job
	run                 int
	listed, get, byHand bool

	fields, inboxes *gex.Array[float64]
	turns           *gex.Array[uint64]
	batch           *gex.Batch

	count    int // of runs
	dataSeed uint32
	places   []int // of a listed patch's runs
	list     []gex.Ptr[float64]
	dense    []float64 // the origin's end of a listed patch
	packed   []float64
}

func (p *patch) open(ctx context.Context) (err error) {
	p.batch, p.packed = p.client.NewBatch(), make([]float64, 2*p.capacity/8)
	if p.fields, err = allocate[float64](ctx, p.job, spread*p.capacity/8); err != nil {
		return err
	}
	if p.inboxes, err = allocate[float64](ctx, p.job, len(p.packed)); err != nil {
		return err
	}
	p.turns, err = allocate[uint64](ctx, p.job, 1)
	return err
}

func (p *patch) field() []float64 { return p.fields.Local()[:spread*p.count*p.run] }

func (p *patch) prepare(bytes int, seed uint32) {
	p.count, p.dataSeed, p.list = bytes/8/p.run, seed, p.list[:0]
	clear(p.turns.Local())
	for i := range p.field() {
		p.field()[i] = p.value(p.team.Rank(), i)
	}
	if p.listed {
		p.places = rand.New(rand.NewPCG(uint64(seed), 0)).Perm(p.count)
		p.dense = slices.Clone(p.field()[:p.count])
		for i := range p.places {
			p.places[i] *= spread
			p.list = append(p.list, p.fields.At(p.target(), p.places[i]))
		}
	}
}

func (p *patch) value(rank, i int) float64 { return float64(i<<8 | int(pattern(p.dataSeed, rank, i))) }

func (p *patch) loop(ctx context.Context, n int) (err error) {
	for turn := uint64(1); turn <= uint64(n) && err == nil; turn++ {
		switch {
		case p.isOrigin() && !p.byHand:
			p.add()
			err = p.batch.Wait(ctx)
		case p.isOrigin():
			err = p.ask(ctx, turn)
		case p.isTarget() && p.byHand:
			err = p.answer(ctx, turn)
		}
	}
	return err
}

func (p *patch) add() {
	there, here := p.fields.At(p.target(), 0), p.field()
	run := gex.Dim{Count: p.run, DstStride: 1, SrcStride: 1}
	runs := gex.Dim{Count: p.count, DstStride: spread * p.run, SrcStride: spread * p.run}
	switch {
	case p.listed && p.get:
		gex.GetIndexedNBI(p.batch, p.dense, p.list, 1)
	case p.listed:
		gex.PutIndexedNBI(p.batch, p.list, p.dense, 1)
	case p.get:
		gex.GetStridedNBI(p.batch, here, there, run, runs)
	default:
		gex.PutStridedNBI(p.batch, there, here, run, runs)
	}
}

func (p *patch) check(int) error {
	me, from := p.team.Rank(), p.target()-p.team.Rank()
	receives := p.get && p.isOrigin() || !p.get && p.isTarget()
	want := make([]float64, len(p.field()))
	for i := range want {
		if want[i] = p.value(me, i); receives && !p.listed && i/p.run%spread == 0 {
			want[i] = p.value(from, i)
		}
	}
	for i, place := range p.places {
		switch {
		case !receives:
		case !p.get:
			want[place] = p.value(from, i)
		case p.dense[i] != p.value(from, place):
			return fmt.Errorf("entry %d is %v, want %v", i, p.dense[i], p.value(from, place))
		}
	}
	for i, got := range p.field() {
		if got != want[i] {
			return fmt.Errorf("element %d of %d is %v, want %v", i, len(want), got, want[i])
		}
	}
	return nil
}
