package main

import (
	"fmt"
	"math"
)

const (
	cold, hot = 20.0, 100.0 // degrees
	diffusion = 0.23        // for each step and cell; the method is stable up to 0.25
)

// A plate is the problem to solve: rows x cols cells, numbered from 1, within a border of fixed temperature.
// A grid holds a plate's temperatures row by row, border included.
type plate struct{ rows, cols int }

func (p plate) width() int { return p.cols + 2 }

// row returns the ith of the rows that cells holds.
func (p plate) row(cells []float64, i int) []float64 { return cells[i*p.width() : (i+1)*p.width()] }

// fill gives cells the starting temperatures of the rows from first on: cold, but for the left border and three discs.
func (p plate) fill(cells []float64, first int) {
	side := min(p.rows, p.cols)
	discs := []struct{ row, col, radius int }{
		{p.rows * 4 / 10, p.cols * 4 / 10, side / 5},
		{p.rows * 7 / 10, p.cols * 7 / 10, side / 7},
		{p.rows * 3 / 10, p.cols * 8 / 10, side / 10},
	}
	for i := range cells {
		row, col := first+i/p.width(), i%p.width()
		cells[i] = cold
		if col == 0 {
			cells[i] = hot
		}
		for _, d := range discs {
			if dy, dx := row-d.row, col-d.col; dy*dy+dx*dx < d.radius*d.radius {
				cells[i] = hot
			}
		}
	}
}

// advance computes row i of next from the rows around it in now.
func (p plate) advance(next, now []float64, i int) {
	out := p.row(next, i)[1 : p.cols+1]
	n := len(out) // slices of one known length need no bounds checks
	left, mid, right := p.row(now, i)[:n], p.row(now, i)[1:][:n], p.row(now, i)[2:][:n]
	above, below := p.row(now, i-1)[1:][:n], p.row(now, i+1)[1:][:n]
	for j := range out {
		// Each float64() forces a rounding. Without them arm64 would fuse multiply and add, and get other bits.
		flow := (above[j] + below[j]) + (left[j] + right[j]) - float64(4*mid[j])
		out[j] = mid[j] + float64(diffusion*flow)
	}
}

// largestChange returns the most by which two runs of cells differ.
func largestChange(a, b []float64) float64 {
	var most float64
	for i := range a {
		most = max(most, math.Abs(a[i]-b[i]))
	}
	return most
}

// solve is the serial solution: the grid after so many steps, and the largest change in the last of them.
func (p plate) solve(steps int) (grid []float64, residual float64) {
	now, next := make([]float64, (p.rows+2)*p.width()), make([]float64, (p.rows+2)*p.width())
	p.fill(now, 0)
	p.fill(next, 0)
	for range steps {
		for i := 1; i <= p.rows; i++ {
			p.advance(next, now, i)
		}
		now, next = next, now
	}
	return now, largestChange(now, next)
}

// verify compares a result with the serial solution.
func (p plate) verify(steps int, grid []float64, residual float64) error {
	wantGrid, wantResidual := p.solve(steps)
	for i, want := range wantGrid {
		if grid[i] != want {
			return fmt.Errorf("row %d, column %d is %v, but %v in the serial solution", i/p.width(), i%p.width(), grid[i], want)
		}
	}
	if residual != wantResidual {
		return fmt.Errorf("the residual is %v, but %v in the serial solution", residual, wantResidual)
	}
	return nil
}
