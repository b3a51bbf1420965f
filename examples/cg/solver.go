package main

import (
	"context"
	"math"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// A solver has a run of the matrix's rows, and works on the same run of each vector.
type solver struct {
	team   *gex.Team
	counts []int // of each rank's rows
	rows   []row
	whole  []float64 // all of the vector that is being multiplied
}

func newSolver(team *gex.Team, c class) *solver {
	first := func(rank int) int { return rank * c.rows / team.Size() }
	counts := make([]int, team.Size())
	for rank := range counts {
		counts[rank] = first(rank+1) - first(rank)
	}
	return &solver{team, counts, c.matrix(first(team.Rank()), first(team.Rank()+1)), make([]float64, c.rows)}
}

// multiply sets q to the matrix times p.
func (s *solver) multiply(ctx context.Context, q, p []float64) error {
	err := coll.AllGatherV(ctx, s.team, s.whole, p, s.counts)
	for i, row := range s.rows {
		q[i] = row.times(s.whole)
	}
	return err
}

func (s *solver) dot(ctx context.Context, a, b []float64) (float64, error) {
	sum := 0.0
	for i := range a {
		sum += a[i] * b[i]
	}
	return coll.AllReduceVal(ctx, s.team, sum, gex.Sum)
}

// solve takes 25 steps of conjugate gradients towards the z that the matrix turns into x.
func (s *solver) solve(ctx context.Context, x []float64) (z []float64, err error) {
	z, q, r, p := make([]float64, len(x)), make([]float64, len(x)), slices.Clone(x), make([]float64, len(x))
	before := math.Inf(1) // so that the first direction is r itself
	for range 25 {
		rho, err := s.dot(ctx, r, r)
		if err != nil {
			return nil, err
		}
		for i := range p {
			p[i] = r[i] + rho/before*p[i]
		}
		if err := s.multiply(ctx, q, p); err != nil {
			return nil, err
		}
		pq, err := s.dot(ctx, p, q)
		if err != nil {
			return nil, err
		}
		for i := range z {
			z[i] += rho / pq * p[i]
			r[i] -= rho / pq * q[i]
		}
		before = rho
	}
	return z, nil
}

// iterate is a step of the inverse power method. It improves the eigenvector x, and returns its eigenvalue.
func (s *solver) iterate(ctx context.Context, x []float64) (float64, error) {
	z, err := s.solve(ctx, x)
	if err != nil {
		return 0, err
	}
	xz, err := s.dot(ctx, x, z)
	if err != nil {
		return 0, err
	}
	zz, err := s.dot(ctx, z, z)
	for i := range x {
		x[i] = z[i] / math.Sqrt(zz)
	}
	return 1 / xz, err
}
