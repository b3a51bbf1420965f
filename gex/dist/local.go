package dist

import (
	"fmt"
	"iter"
	"slices"

	"github.com/gogex/gogex/mk"
)

// Local returns this member's memory, or nil on a device or after Close. It is one dense box with the last axis fastest: the
// member's own cells in the order of their indices, and Ghost more on each side. A member that owns nothing has no ghosts.
func (a *Array[T]) Local() []T {
	if all := a.cells.Local(); all != nil {
		return all[:a.own.volume:a.own.volume]
	}
	return nil
}

// Buf is Local for memory of any kind: it returns what a kernel is given.
func (a *Array[T]) Buf() mk.Buf[T] { return a.cells.Buf().Slice(0, a.own.volume) }

// Strides returns how far apart in Local two cells are that follow one another along each axis. The last is 1.
func (a *Array[T]) Strides() []int { return slices.Clone(a.own.strides[:len(a.layout)]) }

// Offset returns where a cell is in Local, or -1 if it is not there. A ghost's index continues its block's, so it may be
// negative, or Len or more.
func (a *Array[T]) Offset(index ...int) int {
	if len(index) != len(a.layout) || a.own.volume == 0 {
		return -1
	}
	offset := a.own.origin
	for k, i := range index {
		x, local := &a.layout[k], i-a.first[k]
		if x.blocks > x.owners {
			var coord int
			if coord, local = x.locate(i); i < 0 || i >= x.Len || coord != a.own.coords[k] {
				return -1
			}
		}
		if local < -x.Ghost || local >= a.own.counts[k]+x.Ghost {
			return -1
		}
		offset += local * a.own.strides[k]
	}
	return offset
}

// Blocks yields the boxes that a member owns, in the order of their indices. It panics if there is no such member.
func (a *Array[T]) Blocks(rank int) iter.Seq[Box] {
	coords := a.grid.CoordsOf(rank)
	return func(yield func(Box) bool) {
		turns := newBox(len(coords)) // at which the member is dealt its blocks
		for k, x := range a.layout {
			turns.Hi[k] = (x.blocks - coords[k] + x.ranks - 1) / x.ranks
		}
		turn := slices.Clone(turns.Lo)
		for more := turns.Len() > 0; more; more = advance(turn, turns.Lo, turns.Hi) {
			box := newBox(len(coords))
			for k, x := range a.layout {
				block := turn[k]*x.ranks + coords[k]
				box.Lo[k], box.Hi[k] = x.start(block), x.start(block+1)
			}
			if !yield(box) {
				return
			}
		}
	}
}

// Owned returns the box that this member owns, which may be empty. It panics if an axis has Block set, since a member may
// then own several: use [Array.Blocks], or [Array.Cells] of the Bounds.
func (a *Array[T]) Owned() Box {
	box := newBox(len(a.layout))
	for k := range a.layout {
		if block := a.layout[k].Block; block != 0 {
			panic(fmt.Sprintf("dist: Owned of %s, whose axis %d has a Block of %d: use Blocks", a.name, k, block))
		}
		box.Lo[k], box.Hi[k] = a.first[k], a.first[k]+a.own.counts[k]
	}
	return box
}

// Interior returns the cells of Owned that no ghost mirrors, and for which a stencil needs no update. Those are the ones more
// than Ghost from each face, other than a face at the end of an axis that is not periodic.
func (a *Array[T]) Interior() Box {
	box := a.Owned()
	for k, x := range a.layout {
		if x.Periodic || box.Lo[k] > 0 {
			box.Lo[k] = min(box.Lo[k]+x.Ghost, box.Hi[k])
		}
		if x.Periodic || box.Hi[k] < x.Len {
			box.Hi[k] = max(box.Hi[k]-x.Ghost, box.Lo[k])
		}
	}
	return box
}

// Edges returns the cells of Owned that are not in the Interior, as boxes that do not overlap.
func (a *Array[T]) Edges() (edges []Box) {
	rest, interior := a.Owned(), a.Interior()
	for k := range a.layout {
		low, high := rest.Grow(0), rest.Grow(0)
		low.Hi[k], high.Lo[k] = interior.Lo[k], interior.Hi[k]
		edges = append(edges, low, high)
		rest.Lo[k], rest.Hi[k] = interior.Lo[k], interior.Hi[k]
	}
	return slices.DeleteFunc(edges, func(b Box) bool { return b.Len() == 0 })
}

// clip returns the local indices of the cells of a box that are in Local, and whether there are any.
func (a *Array[T]) clip(box Box) (lo, hi vector, some bool) {
	box.mustHave(len(a.layout))
	some = a.own.volume > 0
	for k := range a.layout {
		x := &a.layout[k]
		if x.blocks > x.owners {
			lo[k], hi[k] = x.below(a.own.coords[k], min(max(box.Lo[k], 0), x.Len)), x.below(a.own.coords[k], min(max(box.Hi[k], 0), x.Len))
		} else {
			least, most := a.first[k]-x.Ghost, a.first[k]+a.own.counts[k]+x.Ghost
			lo[k], hi[k] = min(max(box.Lo[k], least), most)-a.first[k], min(max(box.Hi[k], least), most)-a.first[k]
		}
		some = some && lo[k] < hi[k]
	}
	return lo, hi, some
}

// Rows yields the cells of a box that are in Local, ghosts included, a row along the last axis at a time. A row is
// Local()[from:to]. Rows panics if the box has another number of axes.
func (a *Array[T]) Rows(box Box) iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		lo, hi, more := a.clip(box)
		last := len(a.layout) - 1
		for local := lo; more; more = advance(local[:last], lo[:], hi[:]) {
			if from := a.own.offset(local[:last+1]); !yield(from, from+hi[last]-lo[last]) {
				return
			}
		}
	}
}

// Cells yields the index of each cell of a box that is in Local, ghosts included, and its offset there. The index is
// overwritten for the next cell. Cells panics if the box has another number of axes.
func (a *Array[T]) Cells(box Box) iter.Seq2[[]int, int] {
	return func(yield func(index []int, offset int) bool) {
		lo, hi, more := a.clip(box)
		index := make([]int, len(a.layout))
		for local := lo; more; more = advance(local[:len(index)], lo[:], hi[:]) {
			for k := range index {
				index[k] = a.layout[k].global(a.own.coords[k], local[k])
			}
			if !yield(index, a.own.offset(local[:len(index)])) {
				return
			}
		}
	}
}
