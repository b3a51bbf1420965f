package dist

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// A Box is the cells from Lo up to Hi on each axis. Hi is excluded.
type Box struct{ Lo, Hi []int }

func newBox(axes int) Box {
	both := make([]int, 2*axes)
	return Box{both[:axes:axes], both[axes:]}
}

// Len returns the number of cells, or math.MaxInt if there are more. It is 0 if Lo and Hi differ in length.
func (b Box) Len() int {
	if len(b.Lo) != len(b.Hi) || len(b.Lo) == 0 {
		return 0
	}
	cells := uint64(1)
	for k, lo := range b.Lo {
		if b.Hi[k] <= lo {
			return 0
		}
		high, low := bits.Mul64(cells, uint64(b.Hi[k])-uint64(lo))
		if cells = min(low, math.MaxInt); high != 0 {
			cells = math.MaxInt
		}
	}
	return int(cells)
}

// Grow returns the box with n more cells on every side, or fewer if n is negative. An empty box stays empty.
// It panics if Lo and Hi differ in length.
func (b Box) Grow(n int) Box {
	b.mustHave(len(b.Lo))
	if b.Len() == 0 {
		n = 0
	}
	grown := newBox(len(b.Lo))
	for k := range b.Lo {
		grown.Lo[k] = b.Lo[k] - n
		grown.Hi[k] = max(b.Hi[k]+n, grown.Lo[k])
	}
	return grown
}

// Intersect returns the cells that are in both boxes. It panics unless they have the same number of axes.
func (b Box) Intersect(other Box) Box {
	b.mustHave(len(b.Lo))
	other.mustHave(len(b.Lo))
	both := newBox(len(b.Lo))
	for k := range b.Lo {
		both.Lo[k] = max(b.Lo[k], other.Lo[k])
		both.Hi[k] = max(min(b.Hi[k], other.Hi[k]), both.Lo[k])
	}
	return both
}

// String gives the box as a slice expression would, such as [0:4, 2:8].
func (b Box) String() string {
	if len(b.Lo) != len(b.Hi) {
		return fmt.Sprintf("{Lo: %v, Hi: %v}", slices.Clone(b.Lo), slices.Clone(b.Hi)) // so that b's own can stay on a stack
	}
	text := []byte{'['}
	for k := range b.Lo {
		if k > 0 {
			text = append(text, ", "...)
		}
		text = fmt.Appendf(text, "%d:%d", b.Lo[k], b.Hi[k])
	}
	return string(append(text, ']'))
}

func (b Box) mustHave(axes int) {
	if len(b.Lo) != axes || len(b.Hi) != axes {
		panic(fmt.Sprintf("dist: the box %s does not have %d axes", b.String(), axes))
	}
}

// advance steps index through the box from lo up to hi, the last axis fastest. It reports false once it is back at lo.
func advance(index, lo, hi []int) bool {
	for k := len(index) - 1; k >= 0; k-- {
		if index[k]++; index[k] < hi[k] {
			return true
		}
		index[k] = lo[k]
	}
	return false
}
