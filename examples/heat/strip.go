package main

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// A strip is one rank's share of the plate:
//
//	row 0           halo: the last row of the rank above, or the plate's border
//	rows 1..height  this rank's own
//	row height+1    halo: the first row of the rank below, or the border
//
// There are two copies. A step reads one and writes the other, the neighbours' halos included. A rank cannot start a
// step before its neighbours have read their halos in the one before, so no halo is overwritten while it is in use.
type strip struct {
	plate
	c          *gex.Client
	height     int
	copies     [2]*gex.Array[float64] // copies[steps%2] holds the present
	arrived    *gex.Array[uint64]     // for each halo, the latest step whose row has arrived
	neighbours []neighbour
	steps      int // taken so far
}

// The two halos, as indexes into strip.arrived.
const (
	top = iota
	bottom
)

// A neighbour is a rank whose strip touches this one.
type neighbour struct {
	rank           int
	edge           int // our row, which it needs
	halo           int // its row, where that goes
	ourEnd, itsEnd int // top or bottom
}

// share returns the first of a rank's rows in the plate, and their number.
func (s *strip) share(rank int) (first, height int) {
	before := s.rows * rank / s.c.Size()
	return before + 1, s.rows*(rank+1)/s.c.Size() - before
}

func newStrip(ctx context.Context, c *gex.Client, p plate) (*strip, error) {
	s := &strip{plate: p, c: c}
	first, height := s.share(c.Rank())
	s.height = height
	if above := c.Rank() - 1; above >= 0 {
		_, itsHeight := s.share(above)
		s.neighbours = append(s.neighbours, neighbour{rank: above, edge: 1, halo: itsHeight + 1, ourEnd: top, itsEnd: bottom})
	}
	if below := c.Rank() + 1; below < c.Size() {
		s.neighbours = append(s.neighbours, neighbour{rank: below, edge: height, halo: 0, ourEnd: bottom, itsEnd: top})
	}

	var err error
	if s.arrived, err = gex.Alloc[uint64](ctx, c.World(), mk.Host, 2); err != nil {
		return nil, err
	}
	for i := range s.copies {
		if s.copies[i], err = gex.Alloc[float64](ctx, c.World(), mk.Host, (height+2)*p.width()); err != nil {
			return nil, err
		}
		p.fill(s.copies[i].Local(), first-1)
	}
	return s, c.World().Barrier(ctx) // nobody writes to a halo that is still being filled
}

// step advances the strip by one time step.
func (s *strip) step(ctx context.Context) error {
	for _, n := range s.neighbours {
		if _, err := gex.WaitUntil(ctx, s.c, s.arrived.At(s.c.Rank(), n.ourEnd), gex.GE, uint64(s.steps)); err != nil {
			return err
		}
	}
	now, next := s.copies[s.steps%2], s.copies[(s.steps+1)%2]
	s.steps++

	// The edges go first, so that the neighbours have them while this rank works on the rest.
	s.advance(next.Local(), now.Local(), 1)
	s.advance(next.Local(), now.Local(), s.height)
	for _, n := range s.neighbours {
		signal := gex.Signal{At: s.arrived.At(n.rank, n.itsEnd), Op: gex.Set, Value: uint64(s.steps)}
		if err := gex.PutSignal(s.c, next.At(n.rank, n.halo*s.width()), s.row(next.Local(), n.edge), signal); err != nil {
			return err
		}
	}
	for i := 2; i < s.height; i++ {
		s.advance(next.Local(), now.Local(), i)
	}
	return nil
}

// residual returns the largest change that the last step made anywhere on the plate. All ranks call it.
func (s *strip) residual(ctx context.Context) (float64, error) {
	from, to := s.width(), (s.height+1)*s.width() // not the halos: neighbours may be writing them
	most := []float64{largestChange(s.copies[0].Local()[from:to], s.copies[1].Local()[from:to])}
	err := coll.AllReduce(ctx, s.c.World(), most, most, gex.Max)
	return most[0], err
}

// gather reads the whole grid out of the ranks' memory, with no help from them. It follows a call of residual,
// after which all have finished their step.
func (s *strip) gather() ([]float64, error) {
	grid := make([]float64, (s.rows+2)*s.width())
	s.fill(grid, 0) // for the border
	for rank := range s.c.Size() {
		first, height := s.share(rank)
		rows := grid[first*s.width() : (first+height)*s.width()]
		if err := gex.Get(s.c, rows, s.copies[s.steps%2].At(rank, s.width())); err != nil {
			return nil, err
		}
	}
	return grid, nil
}
