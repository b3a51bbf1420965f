package main

import (
	"math"
	"strings"
	"testing"
)

// firstCells returns the plate as it starts.
func (p plate) firstCells() []float64 {
	cells := make([]float64, p.rows*p.cols)
	for i := range cells {
		cells[i] = p.start(i/p.cols, i%p.cols)
	}
	return cells
}

// solution returns the plate after some steps.
func (p plate) solution(steps int) (cells []float64, residual float64) {
	cells = p.firstCells()
	return cells, p.solve(cells, steps)
}

// A product of half sine waves is an eigenvector of the method, so its decay in one step is known exactly.
func TestSineWaveDecaysAtTheKnownRate(t *testing.T) {
	p := plate{rows: 9, cols: 14}
	ky, kx := math.Pi/float64(p.rows+1), math.Pi/float64(p.cols+1)
	width := p.cols + 2
	now, next := make([]float64, (p.rows+2)*width), make([]float64, (p.rows+2)*width)
	for i := range now {
		now[i] = math.Sin(ky*float64(i/width)) * math.Sin(kx*float64(i%width))
	}
	for i := 1; i <= p.rows; i++ {
		advance(next, now, i*width+1, (i+1)*width-1, width)
	}
	decay := 1 - diffusion*(4-2*math.Cos(ky)-2*math.Cos(kx))
	for i := range now {
		if want := decay * now[i]; math.Abs(next[i]-want) > 1e-14 {
			t.Fatalf("cell %d is %v, want %v", i, next[i], want)
		}
	}
}

// The digest was recorded on amd64. The test earns its keep on arm64, where the compiler fuses what it may.
func TestSameBitsOnEveryProcessor(t *testing.T) {
	p := plate{rows: 40, cols: 50}
	cells, _ := p.solution(200)
	var grid []float64 // with the border
	for row := -1; row <= p.rows; row++ {
		for col := -1; col <= p.cols; col++ {
			grid = append(grid, p.start(row, col))
		}
		if 0 <= row && row < p.rows {
			copy(grid[len(grid)-1-p.cols:], cells[row*p.cols:][:p.cols])
		}
	}
	if got, want := digest(grid), "cfc3ed8da7676e9c93f0aabcbf47b93a"; got != want {
		t.Errorf("digest is %s, want %s", got, want)
	}
}

func TestOneWrongBitIsNoticed(t *testing.T) {
	p := plate{rows: 10, cols: 12}
	grid, residual := p.solution(5)
	if err := p.verify(p.firstCells(), 5, grid, residual); err != nil {
		t.Fatal(err)
	}
	if p.verify(p.firstCells(), 5, grid, math.Nextafter(residual, 0)) == nil {
		t.Error("a wrong residual passed")
	}
	before := digest(grid)
	grid[3*p.cols+7] = math.Nextafter(grid[3*p.cols+7], 0)
	if err := p.verify(p.firstCells(), 5, grid, residual); err == nil || !strings.Contains(err.Error(), "row 3, column 7") {
		t.Errorf("a wrong cell gave %v", err)
	}
	if digest(grid) == before {
		t.Error("a wrong cell left the digest as it was")
	}
}
