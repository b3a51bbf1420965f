package main

import (
	"math"
	"strings"
	"testing"
)

// A product of half sine waves is an eigenvector of the method, so its decay in one step is known exactly.
func TestSineWaveDecaysAtTheKnownRate(t *testing.T) {
	p := plate{rows: 9, cols: 14}
	ky, kx := math.Pi/float64(p.rows+1), math.Pi/float64(p.cols+1)
	now, next := make([]float64, (p.rows+2)*p.width()), make([]float64, (p.rows+2)*p.width())
	for i := range now {
		now[i] = math.Sin(ky*float64(i/p.width())) * math.Sin(kx*float64(i%p.width()))
	}
	for i := 1; i <= p.rows; i++ {
		p.advance(next, now, i)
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
	grid, _ := plate{rows: 40, cols: 50}.solve(200)
	if got, want := digest(grid), "cfc3ed8da7676e9c93f0aabcbf47b93a"; got != want {
		t.Errorf("digest is %s, want %s", got, want)
	}
}

func TestOneWrongBitIsNoticed(t *testing.T) {
	p := plate{rows: 10, cols: 12}
	grid, residual := p.solve(5)
	if err := p.verify(5, grid, residual); err != nil {
		t.Fatal(err)
	}
	if p.verify(5, grid, math.Nextafter(residual, 0)) == nil {
		t.Error("a wrong residual passed")
	}
	before := digest(grid)
	p.row(grid, 3)[7] = math.Nextafter(p.row(grid, 3)[7], 0)
	if err := p.verify(5, grid, residual); err == nil || !strings.Contains(err.Error(), "row 3, column 7") {
		t.Errorf("a wrong cell gave %v", err)
	}
	if digest(grid) == before {
		t.Error("a wrong cell left the digest as it was")
	}
}
