package dist

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
)

// MaxAxes is the most dimensions of a grid or an array.
const MaxAxes = 8

// A Grid arranges the members of a team in rows, columns and so on. The last coordinate varies fastest with the rank.
type Grid struct {
	team    *gex.Team
	id      uint64 // among the team's grids and arrays
	dims    []int
	lines   []*gex.Team   // by axis
	updates atomic.Uint64 // of ghosts, that this member has begun on the grid's arrays
	closed  atomic.Bool
}

var errNilTeam = errors.New("the team is nil")

// NewGrid is collective. It makes a grid with dims[k] members along axis k. Each 0 is chosen so that the product is the
// team's size, and the chosen ones are as equal as they can be, largest first.
func NewGrid(ctx context.Context, t *gex.Team, dims ...int) (*Grid, error) {
	const call = collective.NewGrid
	if t == nil {
		return nil, call.Wrap(errNilTeam)
	}
	chosen, failure := chooseDims(t.Size(), dims)
	if failure == nil {
		dims = chosen
	}
	arguments := fmt.Sprint(dims)
	if err := compare(ctx, t, call, arguments, arguments); err != nil {
		return nil, err
	}
	if failure != nil {
		return nil, call.Wrap(failure)
	}
	g := &Grid{team: t, id: core(t).Calls(), dims: dims}
	coords := g.Coords()
	for k := range dims {
		first := slices.Clone(coords)
		first[k] = 0
		color, _ := g.RankAt(first...)
		line, err := t.Split(ctx, color, coords[k])
		if err != nil {
			// The team may be broken, and some members may not come. A Close whose context has ended waits for none.
			ended, end := context.WithCancel(ctx)
			end()
			_ = g.Close(ended)
			return nil, call.Wrap(err)
		}
		g.lines = append(g.lines, line)
	}
	return g, nil
}

func chooseDims(size int, dims []int) ([]int, error) {
	if len(dims) < 1 || len(dims) > MaxAxes {
		return nil, fmt.Errorf("a grid has 1 to %d dimensions, not %d; pass a 0 for each that is to be chosen", MaxAxes, len(dims))
	}
	rest, free := size, 0
	for _, n := range dims {
		switch {
		case n < 0:
			return nil, fmt.Errorf("the grid %v has a dimension of %d; pass 0 to have it chosen", dims, n)
		case n == 0:
			free++
		case rest%n != 0:
			return nil, fmt.Errorf("the grid %v does not divide a team of %d ranks; pass 0 for a dimension to have it chosen", dims, size)
		default:
			rest /= n
		}
	}
	if free == 0 && rest != 1 {
		return nil, fmt.Errorf("the grid %v has %d ranks, and the team has %d; pass 0 for a dimension to have it chosen", dims, size/rest, size)
	}
	chosen, factors := slices.Clone(dims), balance(rest, free, rest)
	for k, n := range dims {
		if n == 0 {
			chosen[k], factors = factors[0], factors[1:]
		}
	}
	return chosen, nil
}

// balance returns so many factors of n, none over most, in falling order and each as small as it can be. It returns nil
// if there are none.
func balance(n, count, most int) []int {
	if n == 1 {
		return slices.Repeat([]int{1}, count)
	}
	for first := 2; first <= min(n, most) && count > 0; first++ {
		if n%first != 0 {
			continue
		}
		if rest := balance(n/first, count-1, first); rest != nil {
			return append([]int{first}, rest...)
		}
	}
	return nil
}

// Team returns the team that the grid was made on.
func (g *Grid) Team() *gex.Team { return g.team }

// Dims returns the number of members along each axis.
func (g *Grid) Dims() []int { return slices.Clone(g.dims) }

// Coords returns this member's coordinates.
func (g *Grid) Coords() []int { return g.CoordsOf(g.team.Rank()) }

// CoordsOf returns a member's coordinates. It panics if there is no such member.
func (g *Grid) CoordsOf(rank int) []int {
	if rank < 0 || rank >= g.team.Size() {
		panic(fmt.Sprintf("dist: the grid %v has no rank %d", g.dims, rank))
	}
	coords := make([]int, len(g.dims))
	for k, n := range slices.Backward(g.dims) {
		coords[k], rank = rank%n, rank/n
	}
	return coords
}

// RankAt returns the member at some coordinates, if there is one.
func (g *Grid) RankAt(coords ...int) (rank int, ok bool) {
	if len(coords) != len(g.dims) {
		return -1, false
	}
	for k, n := range g.dims {
		if coords[k] < 0 || coords[k] >= n {
			return -1, false
		}
		rank = rank*n + coords[k]
	}
	return rank, true
}

// Neighbour returns the member that is step places further along an axis, if there is one. With periodic set the axis
// wraps around. It panics if there is no such axis.
func (g *Grid) Neighbour(axis, step int, periodic bool) (rank int, ok bool) {
	coords, n := g.Coords(), g.dims[axis]
	if periodic {
		coords[axis] = (coords[axis] + step%n + n) % n
	} else {
		coords[axis] += step
	}
	return g.RankAt(coords...)
}

// Along returns the team of the members whose coordinates differ from this one's only on an axis. A member's rank in it
// is that coordinate. The team belongs to the grid, which closes it. Along panics if there is no such axis.
func (g *Grid) Along(axis int) *gex.Team { return g.lines[axis] }

// Row returns the team along the last axis.
func (g *Grid) Row() *gex.Team { return g.lines[len(g.lines)-1] }

// Col returns the team along the first axis.
func (g *Grid) Col() *gex.Team { return g.lines[0] }

// Close is collective. It closes the grid's rows and columns. Its arrays last until they or the client are closed.
func (g *Grid) Close(ctx context.Context) (err error) {
	if g == nil || g.team == nil {
		return nil
	}
	if err := core(g.team).Engine().OutsideHandler(); err != nil {
		return fmt.Errorf("gex: closing a grid: %w", err)
	}
	g.closed.Store(true)
	for _, line := range g.lines {
		if failure := line.Close(ctx); err == nil {
			err = failure
		}
	}
	return err
}
