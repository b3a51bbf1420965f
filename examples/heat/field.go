package main

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/mk"
)

// A field is the plate's temperatures, shared out among the ranks: as they are now, and as they were a step before.
type field struct{ now, old *dist.Array[float64] }

func newField(ctx context.Context, t *gex.Team, p plate) (*field, error) {
	grid, err := dist.NewGrid(ctx, t, t.Size(), 1) // whole rows
	if err != nil {
		return nil, err
	}
	var copies [2]*dist.Array[float64]
	for i := range copies {
		a, err := dist.New[float64](ctx, grid, mk.Host, dist.Axis{Len: p.rows, Ghost: 1}, dist.Axis{Len: p.cols, Ghost: 1})
		if err != nil {
			return nil, err
		}
		for index, at := range a.Cells(a.Bounds().Grow(1)) { // the ghosts beyond the plate's edge are its border
			a.Local()[at] = p.start(index[0], index[1])
		}
		copies[i] = a
	}
	return &field{copies[0], copies[1]}, nil
}

// run takes some time steps, and returns the largest change that the last made anywhere. All ranks call it.
func (f *field) run(ctx context.Context, steps int) (residual float64, err error) {
	edges, interior, width := f.now.Edges(), f.now.Interior(), f.now.Strides()[0]
	sweep := func(boxes ...dist.Box) {
		now, old := f.now.Local(), f.old.Local()
		for _, box := range boxes {
			for from, to := range f.now.Rows(box) {
				advance(now, old, from, to, width)
			}
		}
	}
	for err = f.now.UpdateGhosts(ctx); err == nil && steps > 0; steps-- {
		f.now, f.old = f.old, f.now
		sweep(edges...) // first, so that they travel while this rank works on the rest
		update := f.now.UpdateGhostsNB()
		sweep(interior)
		err = update.Wait(ctx)
	}
	if err != nil {
		return 0, err
	}
	for from, to := range f.now.Rows(f.now.Owned()) {
		residual = max(residual, largestChange(f.now.Local()[from:to], f.old.Local()[from:to]))
	}
	return coll.AllReduceVal(ctx, f.now.Grid().Team(), residual, gex.Max)
}

// gather returns the whole field on the first rank, which reads it out of the others' memory. All ranks call it.
func (f *field) gather(ctx context.Context) (cells []float64, err error) {
	t := f.now.Grid().Team()
	if err = t.Barrier(ctx); err == nil && t.Rank() == 0 {
		cells = make([]float64, f.now.Bounds().Len())
		err = f.now.Get(cells, f.now.Bounds())
	}
	return cells, coll.Agree(ctx, t, err) // nobody goes on while it reads
}
