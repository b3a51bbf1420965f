package dist

import (
	"math"
	"slices"
	"testing"
)

func TestChosenDimensionsAreBalanced(t *testing.T) {
	for _, c := range []struct {
		size       int
		dims, want []int
	}{
		{1, []int{0, 0}, []int{1, 1}},
		{6, []int{0, 0}, []int{3, 2}},
		{7, []int{0, 0}, []int{7, 1}},
		{6, []int{0, 3, 0}, []int{2, 3, 1}},
		{72, []int{0, 0}, []int{9, 8}},
		{72, []int{0, 0, 0}, []int{6, 4, 3}},
		{4096, make([]int, 5), []int{8, 8, 4, 4, 4}},
		{720720, make([]int, 8), []int{13, 11, 7, 5, 4, 4, 3, 3}},
	} {
		if got, err := chooseDims(c.size, c.dims); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%v for %d ranks: got %v, %v; want %v", c.dims, c.size, got, err, c.want)
		}
	}
}

func TestPiecesDoNotGrowWithBlocks(t *testing.T) {
	l, err := newLayout([]int{2, 3}, []Axis{{Len: 1 << 20, Block: 3}, {Len: 1 << 20, Block: 5}})
	if err != nil {
		t.Fatal(err)
	}
	c, pieces, cells := cutter{layout: l, box: Box{[]int{1, 2}, []int{1<<20 - 2, 1<<20 - 3}}}, 0, 0
	c.cut(0, func(p piece) {
		n := 1
		for _, d := range p.dims[:p.used] {
			n *= d.Count
		}
		pieces, cells = pieces+1, cells+n
	})
	if pieces > 4*5 || cells != c.box.Len() {
		t.Errorf("%d pieces have %d cells; want at most 20 with %d", pieces, cells, c.box.Len())
	}
}

func TestLenOfAHugeBoxDoesNotWrap(t *testing.T) {
	if n := (Box{[]int{0, math.MinInt}, []int{1 << 32, math.MaxInt}}).Len(); n != math.MaxInt {
		t.Errorf("got %d", n)
	}
}
