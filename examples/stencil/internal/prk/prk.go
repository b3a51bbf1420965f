// Package prk is the part of the Parallel Research Kernels' Stencil that needs no communication.
package prk

import (
	"flag"
	"fmt"
	"math"
)

const (
	maxSide       = 1 << 20 // 8 TiB a grid
	maxIterations = 1 << 30
	tolerance     = 1e-8
)

// A Problem is a star of some radius, applied to a square grid once to warm up and then so many times.
type Problem struct{ Side, Radius, Iterations int }

// Flags returns the problem that the command line will describe.
func Flags() *Problem {
	p := new(Problem)
	flag.IntVar(&p.Side, "side", 2000, "rows and columns of the grid")
	flag.IntVar(&p.Radius, "radius", 2, "how far the star reaches")
	flag.IntVar(&p.Iterations, "iterations", 50, "timed sweeps")
	return p
}

// Validate says which flag is out of range, if any.
func (p Problem) Validate() error {
	switch {
	case p.Side < 3 || p.Side > maxSide:
		return fmt.Errorf("-side is %d: want 3 to %d", p.Side, maxSide)
	case p.Radius < 1 || p.Radius > (p.Side-1)/2:
		return fmt.Errorf("-radius is %d: want 1 to %d, for the star to fit a side of %d", p.Radius, (p.Side-1)/2, p.Side)
	case p.Iterations < 1 || p.Iterations > maxIterations:
		return fmt.Errorf("-iterations is %d: want 1 to %d", p.Iterations, maxIterations)
	}
	return nil
}

// A Strip is rows [First, End) of both grids. In also has a halo of Radius rows at each end.
type Strip struct {
	Problem
	First, End int
	In, Out    []float64
}

// InLen returns the length of In.
func (s *Strip) InLen() int { return s.OutLen() + 2*s.Radius*s.Side }

// OutLen returns the length of Out.
func (s *Strip) OutLen() int { return (s.End - s.First) * s.Side }

// Row returns row i of the input grid, which may lie in a halo.
func (s *Strip) Row(i int) []float64 { return s.In[(i-s.First+s.Radius)*s.Side:][:s.Side] }

// Interior returns the strip's rows in which the star fits.
func (s *Strip) Interior() (first, end int) {
	return max(s.First, s.Radius), min(s.End, s.Side-s.Radius)
}

// interiorOf returns the points of an output row at which the star fits.
func (s *Strip) interiorOf(i int) []float64 {
	return s.Out[(i-s.First)*s.Side:][s.Radius : s.Side-s.Radius]
}

// Fill gives the strip's own rows their first values.
func (s *Strip) Fill() {
	for i := s.First; i < s.End; i++ {
		row := s.Row(i)
		for j := range row {
			row[j] = float64(i + j)
		}
	}
}

// Apply adds the star of every interior point into Out.
func (s *Strip) Apply() {
	// A star is summed apart and added to Out once, or rounding errors would grow with the iterations.
	n := s.Side - 2*s.Radius
	outer := make([]float64, n)
	first, end := s.Interior()
	for i := first; i < end; i++ {
		for k := s.Radius; k >= 1; k-- {
			// Slices of one known length need no bounds checks.
			left, right := s.Row(i)[s.Radius-k:][:n], s.Row(i)[s.Radius+k:][:n]
			above, below := s.Row(i - k)[s.Radius:][:n], s.Row(i + k)[s.Radius:][:n]
			weight := 1 / float64(2*k*s.Radius)
			if k > 1 {
				for j := range outer {
					outer[j] += weight * ((right[j] - left[j]) + (below[j] - above[j]))
				}
				continue
			}
			out := s.interiorOf(i)[:n]
			for j := range out {
				out[j] += outer[j] + weight*((right[j]-left[j])+(below[j]-above[j]))
			}
			clear(outer)
		}
	}
}

// Raise adds 1 to the strip's own rows of In.
func (s *Strip) Raise() {
	for i := s.First; i < s.End; i++ {
		row := s.Row(i)
		for j := range row {
			row[j]++
		}
	}
}

// Answer returns what every interior point of Out must be in the end.
func (p Problem) Answer() float64 { return 2 * float64(p.Iterations+1) }

// Check names the first interior point that differs from the answer. PRK checks no more, but the answer is the same if
// In never rises, and then a halo that is never fetched again would pass too. So In is checked as well.
func (s *Strip) Check() error {
	first, end := s.Interior()
	for i := first; i < end; i++ {
		for j, got := range s.interiorOf(i) {
			if !(math.Abs(got-s.Answer()) <= tolerance) { // a NaN fails too
				return fmt.Errorf("row %d, column %d is %v, but should be %.0f", i, j+s.Radius, got, s.Answer())
			}
		}
	}
	for i := s.First; i < s.End; i++ {
		for j, got := range s.Row(i) {
			if want := float64(i + j + s.Iterations + 1); got != want {
				return fmt.Errorf("row %d, column %d of the input is %v, but should be %.0f", i, j, got, want)
			}
		}
	}
	return nil
}
