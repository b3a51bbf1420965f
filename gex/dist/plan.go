package dist

import (
	"slices"

	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

// maxMailed is the longest face, in bytes, that goes through an inbox for being short.
const maxMailed = 4 << 10

// A plan is the copies that fill ghosts, as one member sees them.
//
// An axis with ghosts is crossed if several members share it, and wrapped if it is periodic and one has it all. A member first
// wraps its own block. Then it sends to the neighbour in each direction, which is a step of -1, 0 or 1 on every crossed axis.
// What it sends takes in the wrapped ghosts. So corners need no second round.
//
// A face is either pushed straight to the neighbour's ghosts, once that has entered the update, or mailed to its inbox at once.
// Mail costs a copy, and saves a wait, which pays for a short face or another host. It also keeps two cores from fighting over
// the cache lines of a face whose rows are short. The inboxes follow a member's cells. There are two, for odd and even rounds,
// each with a slot for every direction that may be mailed.
type plan struct {
	wraps      []move // one for each axis, which reads what the earlier ones have written
	peers      []peer
	size       int // of an element
	directions int
	inbox      int // the length of one
	segment    int // the length of this member's cells and inboxes
}

// A move is a strided copy from this member's memory.
type move struct {
	dst, src int
	shape    *rma.Shape
}

// A peer is a neighbour in one direction or more. Each of the two has as many of every sort of move as the other.
type peer struct {
	rank            int
	ours, theirs    int // the flags that it raises here and that this member raises there, named by the first direction to the other
	pushed          []move
	mailed, fetched []move // to its first inbox, and from this member's
}

// A region is a box of local indices.
type region struct{ first, counts vector }

// A post says which faces are mailed. Members agree on it.
type post struct {
	closed bool                // none is, as some member's kind would pay for each copy with a call of its driver
	far    func(rank int) bool // whether a member is on another host; nil if none is
}

// A slot is the place in an inbox of the face from one direction.
type slot struct {
	at     int
	always bool // it is also used within a host
}

// newPlan is given the size of an element.
func newPlan(l layout, own part, size int, mail post) *plan {
	if own.volume == 0 {
		return &plan{}
	}
	p := &plan{size: size, directions: 1}
	var crossed []int
	whole := region{counts: own.counts} // what is up to date
	for k, x := range slices.Backward(l) {
		switch {
		case x.Ghost > 0 && x.owners > 1:
			crossed, p.directions = append(crossed, k), 3*p.directions
		case x.Ghost > 0 && x.Periodic:
			p.wraps = append(p.wraps, p.wrap(l, &own, whole, k))
			whole.first[k], whole.counts[k] = -x.Ghost, x.Len+2*x.Ghost
		}
	}
	slots := p.arrangeInbox(l, crossed, mail)
	p.segment = own.volume + 2*p.inbox
	for direction := range p.directions {
		if direction != p.directions/2 {
			p.link(l, own, whole, stepsOf(direction, crossed), direction, slots, mail)
		}
	}
	return p
}

// stepsOf returns a direction's step on each axis. The opposite direction is as far from the last as this is from the first.
func stepsOf(direction int, crossed []int) (steps vector) {
	for _, k := range crossed {
		steps[k], direction = direction%3-1, direction/3
	}
	return steps
}

// arrangeInbox returns the slot of each direction. It goes by the first member's part, which is the largest, so that all
// members get the same answer.
func (p *plan) arrangeInbox(l layout, crossed []int, mail post) []slot {
	slots := make([]slot, p.directions)
	for direction := range slots {
		steps, cells := stepsOf(direction, crossed), 1
		for k, x := range l {
			switch {
			case steps[k] != 0:
				cells *= x.Ghost
			case x.owners == 1 && x.Periodic:
				cells *= x.Len + 2*x.Ghost
			default:
				cells *= x.count(0)
			}
		}
		last := len(l) - 1
		thin := steps[last] != 0 && l[last].Ghost*p.size < raw.CacheLine
		always := cells <= maxMailed/p.size || thin
		if !mail.closed && direction != p.directions/2 && (always || mail.far != nil) {
			slots[direction], p.inbox = slot{p.inbox, always}, p.inbox+cells
		}
	}
	return slots
}

// link adds the moves to and from the neighbour in a direction, if there is one.
func (p *plan) link(l layout, own part, whole region, steps vector, direction int, slots []slot, mail post) {
	coords := own.coords
	for k, x := range l {
		if coords[k] += steps[k]; x.Periodic {
			coords[k] = (coords[k] + x.owners) % x.owners
		} else if coords[k] < 0 || coords[k] == x.owners {
			return
		}
	}
	other, opposite := l.partAt(coords[:]), p.directions-1-direction
	sent, theirs, ours := whole, whole, whole
	for k, x := range l {
		if step := steps[k]; step != 0 {
			sent = sent.edge(k, step, x.Ghost)
			theirs, ours = theirs.beyond(k, -step, x.Ghost, other.counts[k]), ours.beyond(k, step, x.Ghost, own.counts[k])
		}
	}
	i := slices.IndexFunc(p.peers, func(n peer) bool { return n.rank == other.rank })
	if i < 0 {
		i, p.peers = len(p.peers), append(p.peers, peer{rank: other.rank, ours: direction})
	}
	n := &p.peers[i]
	far := !mail.closed && mail.far != nil && mail.far(other.rank)
	if n.theirs = opposite; !far && !slots[direction].always {
		n.pushed = append(n.pushed, p.move(l, &other, theirs, &own, sent))
		return
	}
	packed := region{counts: sent.counts}
	inbox := part{origin: other.volume + slots[opposite].at, strides: denseStrides(Box{packed.first[:len(l)], packed.counts[:len(l)]}, false)}
	n.mailed = append(n.mailed, p.move(l, &inbox, packed, &own, sent))
	inbox.origin = own.volume + slots[direction].at
	n.fetched = append(n.fetched, p.move(l, &own, ours, &inbox, packed))
}

// edge narrows r to its first cells along an axis if step is negative, and else to its last.
func (r region) edge(k, step, width int) region {
	if step > 0 {
		r.first[k] += r.counts[k] - width
	}
	r.counts[k] = width
	return r
}

// beyond moves r to the ghosts before a block of some length if step is negative, and else to those after it.
func (r region) beyond(k, step, width, length int) region {
	if r.first[k], r.counts[k] = -width, width; step > 0 {
		r.first[k] = length
	}
	return r
}

func (p *plan) move(l layout, to *part, dst region, from *part, src region) move {
	return move{to.offset(dst.first[:len(l)]), from.offset(src.first[:len(l)]), p.shape(dimsOf(l, src, to, from))}
}

// wrap returns one move for both sides of an axis. On the last axis the two share cache lines, so they take turns.
func (p *plan) wrap(l layout, own *part, whole region, k int) move {
	x := &l[k]
	dst, src := whole.beyond(k, -1, x.Ghost, x.Len), whole.edge(k, 1, x.Ghost)
	dims := dimsOf(l, src, own, own)
	at := len(dims)
	if k == len(l)-1 {
		at = min(2, at)
	}
	sides := rma.Dim{Count: 2, DstStride: (x.Len + x.Ghost) * own.strides[k], SrcStride: (x.Ghost - x.Len) * own.strides[k]}
	return move{own.offset(dst.first[:len(l)]), own.offset(src.first[:len(l)]), p.shape(slices.Insert(dims, at, sides))}
}

func dimsOf(l layout, r region, to, from *part) (dims []rma.Dim) {
	for k := range slices.Backward(l) {
		dims = append(dims, rma.Dim{Count: r.counts[k], DstStride: to.strides[k], SrcStride: from.strides[k]})
	}
	return dims
}

func (p *plan) shape(dims []rma.Dim) *rma.Shape {
	s := new(rma.Shape)
	_ = s.Init(dims, p.size) // it fails only for a block that no memory could hold
	return s
}
