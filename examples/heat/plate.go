package main

import (
	"fmt"
	"math"
	"slices"
)

const (
	cold, hot = 20.0, 100.0 // degrees
	diffusion = 0.23        // for each step and cell; the method is stable up to 0.25
)

// A plate is the problem to solve: rows x cols cells, within a border of fixed temperature at -1, rows and cols.
type plate struct{ rows, cols int }

// start returns a cell's first temperature: cold, but for the left border and three discs.
func (p plate) start(row, col int) float64 {
	inDisc := func(tenthsDown, tenthsAcross, radii int) bool {
		dy, dx, radius := row+1-p.rows*tenthsDown/10, col+1-p.cols*tenthsAcross/10, min(p.rows, p.cols)/radii
		return dy*dy+dx*dx < radius*radius
	}
	if col < 0 || inDisc(4, 4, 5) || inDisc(7, 7, 7) || inDisc(3, 8, 10) {
		return hot
	}
	return cold
}

// advance computes next[from:to], which is part of a row, from the cells around it in now.
func advance(next, now []float64, from, to, width int) {
	out := next[from:to]
	n := len(out) // slices of one known length need no bounds checks
	left, mid, right := now[from-1:][:n], now[from:][:n], now[from+1:][:n]
	above, below := now[from-width:][:n], now[from+width:][:n]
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

// solve is the serial solution. It advances cells by so many steps, and returns the largest change in the last.
func (p plate) solve(cells []float64, steps int) (residual float64) {
	width := p.cols + 2
	now := make([]float64, (p.rows+2)*width)
	for i := range now {
		now[i] = p.start(i/width-1, i%width-1)
	}
	for row := range p.rows {
		copy(now[(row+1)*width+1:], cells[row*p.cols:][:p.cols])
	}
	next := slices.Clone(now)
	for range steps {
		for from := width + 1; from < len(now)-width; from += width {
			advance(next, now, from, from+p.cols, width)
		}
		now, next = next, now
	}
	for row := range p.rows {
		copy(cells[row*p.cols:][:p.cols], now[(row+1)*width+1:])
	}
	return largestChange(now, next)
}

// verify advances first by the serial solution, and compares a result with that.
func (p plate) verify(first []float64, steps int, cells []float64, residual float64) error {
	wantResidual := p.solve(first, steps)
	for i, want := range first {
		if cells[i] != want {
			return fmt.Errorf("row %d, column %d is %v, but %v in the serial solution", i/p.cols, i%p.cols, cells[i], want)
		}
	}
	if residual != wantResidual {
		return fmt.Errorf("the residual is %v, but %v in the serial solution", residual, wantResidual)
	}
	return nil
}
