package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/diag/stall"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/mk"
)

// An Array is one n-dimensional array whose cells are shared out over a grid.
type Array[T any] struct {
	grid   *Grid
	id     uint64 // among the team's grids and arrays
	name   arrayName
	layout layout
	own    part
	first  vector        // the first index that this member owns on each axis
	cells  *gex.Array[T] // each member's part, and after that its inboxes
	ghosts *ghosts[T]    // nil if no axis has any
	closed atomic.Bool

	batches sync.Pool // of *gex.Batch
}

// An arrayName is how errors and stall reports name an array.
type arrayName string

var (
	errNilGrid  = errors.New("the grid is nil, or not from NewGrid")
	errNilArray = errors.New("the array is nil, or not from New")
)

// New is collective. It makes an array of zeros, with an axis for each of the grid's. Members pass the same axes and element
// type, and each may pass a kind of its own. If it fails on one it fails on all, and the team stays whole.
func New[T any](ctx context.Context, g *Grid, kind *mk.Kind, axes ...Axis) (*Array[T], error) {
	const call = collective.NewArray
	if g == nil || g.team == nil {
		return nil, call.Wrap(errNilGrid)
	}
	info, closed := elem.Of[T](), g.closed.Load()
	shown := fmt.Sprintf("%s and the axes %+v on %s", info.Name, axes, g.name())
	if err := compare(ctx, g.team, call, fmt.Sprint(info.Hash, closed, shown), shown); err != nil {
		return nil, err
	}
	l, err := newLayout(g.dims, axes)
	if closed {
		err = fmt.Errorf("the grid is %w", gex.ErrClosed)
	}
	if err = cmp.Or(info.Err, err); err != nil {
		return nil, call.Wrap(err)
	}
	a := &Array[T]{grid: g, id: core(g.team).Calls(), layout: l, own: l.partAt(g.Coords())}
	a.name = arrayName(fmt.Sprintf("the %v array of %s", l.shape(), info.Name))
	if site := stall.Caller(); site != "" {
		a.name += arrayName(" made at " + site)
	}
	for k := range l {
		a.first[k] = l[k].start(a.own.coords[k])
	}
	if err := a.allocate(ctx, kind); err != nil {
		return nil, call.Wrap(fmt.Errorf("%s: %w", a.name, err))
	}
	return a, nil
}

func (g *Grid) name() string { return fmt.Sprintf("the grid %v (number %d)", g.dims, g.id) }

func (a *Array[T]) allocate(ctx context.Context, kind *mk.Kind) (err error) {
	t := a.grid.team
	if !slices.ContainsFunc(a.layout, func(x axis) bool { return x.Ghost > 0 }) {
		a.cells, err = gex.Alloc[T](ctx, t, kind, a.own.volume)
		return err
	}
	var onDevice int
	if kind != mk.Host {
		onDevice = 1
	}
	if onDevice, err = coll.AllReduceVal(ctx, t, onDevice, gex.Max); err != nil {
		return err
	}
	plan := newPlan(a.layout, a.own, elem.Of[T]().Size, post{closed: onDevice != 0, far: farIn(t)})
	if a.cells, err = gex.Alloc[T](ctx, t, kind, plan.segment); err != nil {
		return err
	}
	if a.ghosts, err = newGhosts(ctx, a, plan); err != nil {
		_ = a.cells.Close(ctx) // it can only repeat the failure
	}
	return err
}

// farIn returns a test for a member on another host, or nil if the team has none.
func farIn(t *gex.Team) func(rank int) bool {
	far := func(rank int) bool {
		_, near := t.Client().Nbrhd().RankOf(t.JobRank(rank))
		return !near
	}
	for rank := range t.Size() {
		if far(rank) {
			return far
		}
	}
	return nil
}

// Close is collective. It waits for the updates of ghosts that this member has started, and is otherwise [gex.Array.Close].
func (a *Array[T]) Close(ctx context.Context) error {
	if a == nil || a.grid == nil {
		return nil
	}
	if err := core(a.grid.team).Engine().OutsideHandler(); err != nil || a.closed.Swap(true) {
		return collective.CloseArray.Wrap(err)
	}
	var err error
	if a.ghosts != nil {
		defer a.ghosts.rounds.Release()
		err = errors.Join(a.ghosts.rounds.Close(ctx), a.ghosts.flags.Close(ctx))
	}
	return errors.Join(err, a.cells.Close(ctx))
}

// usable returns why the array cannot be used, if it cannot.
func (a *Array[T]) usable() error {
	switch {
	case a == nil || a.grid == nil:
		return errNilArray
	case a.closed.Load():
		return fmt.Errorf("%s is %w", a.name, gex.ErrClosed)
	}
	return nil
}

// Grid returns the grid that the array was made on.
func (a *Array[T]) Grid() *Grid { return a.grid }

// Shape returns the length of each axis.
func (a *Array[T]) Shape() []int { return a.layout.shape() }

// Bounds returns the box of the whole array.
func (a *Array[T]) Bounds() Box { return Box{make([]int, len(a.layout)), a.layout.shape()} }

// At returns a pointer to a cell, in its owner's memory. If the array has no such cell the pointer is nil, which a transfer
// reports as gex.ErrBounds.
func (a *Array[T]) At(index ...int) gex.Ptr[T] {
	rank, offset, ok := a.layout.locate(index)
	if !ok {
		return gex.Ptr[T]{}
	}
	return a.cells.At(rank, offset)
}

// Owner returns the member that owns a cell, if the array has it.
func (a *Array[T]) Owner(index ...int) (rank int, ok bool) {
	rank, _, ok = a.layout.locate(index)
	return rank, ok
}
