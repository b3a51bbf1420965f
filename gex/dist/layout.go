package dist

import (
	"fmt"

	"github.com/gogex/gogex/gex"
)

// An Axis is one dimension of an array, which is shared out along the same dimension of the grid.
type Axis struct {
	Len int
	// Block is the length of the blocks that are dealt to the ranks in turn. If it is 0, each rank has one block, and the
	// first Len%ranks of them are one cell longer than the rest. Either way the last ranks may own nothing.
	Block int
	// Ghost is the number of cells on each side of a block that mirror the neighbours'. Block must be 0, and no block
	// that has cells may be shorter.
	Ghost int
	// Periodic has the ghosts beyond each end mirror the other end. Otherwise they are the program's own.
	Periodic bool
}

// maxCells is far more than any job can hold, and keeps all arithmetic on indices and offsets from overflowing.
const maxCells = 1 << 52

// An axis is an Axis on a grid. Its blocks are numbered from 0, and block b belongs to coordinate b % owners. A local index
// counts a coordinate's own cells, with its blocks end to end.
type axis struct {
	Axis
	ranks  int // along the grid
	owners int // those that have cells, which come first; at least 1
	blocks int
	length int // of a block; the last of an axis with Block set may be shorter
	longer int // how many of the first blocks have one more cell
}

// A layout says where each cell of an array is. It is the same on all members.
type layout []axis

// A vector has a number for each axis.
type vector = [MaxAxes]int

func newLayout(dims []int, axes []Axis) (layout, error) {
	if len(axes) != len(dims) {
		return nil, fmt.Errorf("the array has %d axes, and the grid %v has %d; give the grid a 1 for an axis that is not shared out",
			len(axes), dims, len(dims))
	}
	l, cells := make(layout, len(axes)), 1
	for k, given := range axes {
		switch {
		case given.Len < 0 || given.Block < 0 || given.Ghost < 0:
			return nil, fmt.Errorf("axis %d is %+v: %w (none of its numbers may be negative)", k, given, gex.ErrBounds)
		case given.Block > 0 && given.Ghost > 0:
			return nil, fmt.Errorf("axis %d has Ghost %d and Block %d, but ghosts need a Block of 0", k, given.Ghost, given.Block)
		case given.Len == 0 && given.Ghost > 0:
			return nil, fmt.Errorf("axis %d has Len 0, so its ghosts of %d cells have nothing to mirror; set its Len", k, given.Ghost)
		case given.Len > maxCells || given.Len+2*min(given.Ghost, given.Len) > maxCells/cells:
			return nil, fmt.Errorf("axis %d has Len %d, which gives the array over %d cells and ghosts: %w", k, given.Len, maxCells, gex.ErrBounds)
		}
		cells *= max(given.Len+2*min(given.Ghost, given.Len), 1)
		if l[k] = newAxis(given, dims[k]); given.Ghost > l[k].length {
			return nil, fmt.Errorf("axis %d has ghosts of %d cells, which is wider than a block: %d cells on %d ranks give blocks of %d; "+
				"use fewer ranks along it", k, given.Ghost, given.Len, dims[k], l[k].length)
		}
	}
	return l, nil
}

func newAxis(given Axis, ranks int) axis {
	x := axis{Axis: given, ranks: ranks, owners: 1, length: 1}
	switch {
	case x.Len == 0:
	case x.Block == 0:
		x.owners = min(ranks, x.Len)
		x.blocks, x.length, x.longer = x.owners, x.Len/x.owners, x.Len%x.owners
	default:
		x.length = min(x.Block, x.Len)
		x.blocks = (x.Len + x.length - 1) / x.length
		x.owners = min(ranks, x.blocks)
	}
	return x
}

// start returns the first index of a block, or Len if there is no such block.
func (x *axis) start(block int) int {
	if block >= x.blocks {
		return x.Len
	}
	return block*x.length + min(block, x.longer)
}

// blockOf returns the block that has an index.
func (x *axis) blockOf(index int) int {
	if index < x.longer*(x.length+1) {
		return index / (x.length + 1)
	}
	return (index - x.longer) / x.length
}

// locate returns the coordinate that owns an index, and its local index there.
func (x *axis) locate(index int) (coord, local int) {
	block := x.blockOf(index)
	return block % x.owners, block/x.owners*x.length + index - x.start(block)
}

// global undoes locate. Where a coordinate has one block, it also takes the local index of a ghost.
func (x *axis) global(coord, local int) int {
	if x.blocks <= x.owners {
		return x.start(coord) + local
	}
	return x.start(local/x.length*x.owners+coord) + local%x.length
}

// below returns how many of a coordinate's cells lie before an index from 0 to Len.
func (x *axis) below(coord, index int) int {
	switch {
	case coord >= x.owners:
		return 0
	case x.blocks <= x.owners:
		return min(max(index, x.start(coord)), x.start(coord+1)) - x.start(coord)
	}
	period := x.owners * x.length
	return index/period*x.length + min(max(index%period-coord*x.length, 0), x.length)
}

// count returns how many cells a coordinate owns.
func (x *axis) count(coord int) int { return x.below(coord, x.Len) }

// A part is the shape of a member's memory: a dense box of its own cells and their ghosts.
type part struct {
	rank    int
	coords  vector
	counts  vector // of its own cells
	strides vector
	origin  int // the offset of its first own cell
	volume  int // with the ghosts; 0 if it owns nothing
}

// partAt returns that of the member at some coordinates.
func (l layout) partAt(coords []int) (p part) {
	p.volume = 1
	empty := false
	for k := len(l) - 1; k >= 0; k-- {
		x := &l[k]
		p.coords[k], p.counts[k], p.strides[k] = coords[k], x.count(coords[k]), p.volume
		p.origin += x.Ghost * p.volume
		p.volume *= p.counts[k] + 2*x.Ghost
		empty = empty || p.counts[k] == 0
	}
	for k := range l {
		p.rank = p.rank*l[k].ranks + coords[k]
	}
	if empty {
		p.volume = 0
	}
	return p
}

// offset returns that of the cell with some local indices.
func (p *part) offset(local []int) int {
	offset := p.origin
	for k, i := range local {
		offset += i * p.strides[k]
	}
	return offset
}

// locate returns the member that owns a cell, and its offset there.
func (l layout) locate(index []int) (rank, offset int, ok bool) {
	if len(index) != len(l) {
		return -1, 0, false
	}
	for k, i := range index {
		x := &l[k]
		if i < 0 || i >= x.Len {
			return -1, 0, false
		}
		coord, local := x.locate(i)
		rank, offset = rank*x.ranks+coord, offset*(x.count(coord)+2*x.Ghost)+x.Ghost+local
	}
	return rank, offset, true
}

func (l layout) shape() []int {
	shape := make([]int, len(l))
	for k := range l {
		shape[k] = l[k].Len
	}
	return shape
}
