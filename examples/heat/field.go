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
	owned, width := f.now.Owned(), f.now.Strides()[0]
	for range steps {
		if err := f.now.UpdateGhosts(ctx); err != nil {
			return 0, err
		}
		for from, to := range f.now.Rows(owned) {
			advance(f.old.Local(), f.now.Local(), from, to, width)
		}
		f.now, f.old = f.old, f.now
	}
	for from, to := range f.now.Rows(owned) {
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
