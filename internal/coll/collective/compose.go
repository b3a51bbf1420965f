package collective

import (
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// The collectives here are written once, over the five primitives and the all-to-all-v that both sorts of team have.

// perform does the running call.
func (t *Team) perform(dst, src []byte) error {
	c := &t.call
	switch {
	case c.Step == Meet:
		return t.runWhole(dst, src)
	case c.Step == Compare:
		return t.compareCounts()
	case c.Step != Whole:
		return t.hierarchy.alongRail(int(c.Step), dst, src)
	}
	switch c.Kind {
	case ReduceScatter:
		return t.reduceScatter(dst, src)
	case ReduceScatterV:
		if c.Extra.Scatters {
			return t.reduceScatterV(dst, src)
		}
	case Scan, ExScan:
		return t.scan(dst, src)
	case AllReduceFunc, ReduceFunc:
		return t.reduceFunc(dst, src)
	case AllToAll:
		return t.allToAll(dst, src)
	case Gather:
		return t.allToAllV(&allToAllV{out: wholeFor(c.Root, src), in: evenParts(dst, len(src)), longest: len(src)})
	case Scatter:
		return t.allToAllV(&allToAllV{out: evenParts(src, len(dst)), in: wholeFor(c.Root, dst), longest: len(dst)})
	case AllGatherV:
		return t.allGatherV(dst, src)
	case AllToAllV:
		return t.checkedAllToAllV(dst, src)
	case GatherV:
		return t.gatherV(dst, src)
	case ScatterV:
		return t.scatterV(dst, src)
	case ExchangeParts:
		return t.exchangeParts()
	}
	return t.runWhole(dst, src)
}

// runWhole runs the primitive that is all of the call.
func (t *Team) runWhole(dst, src []byte) error {
	c := &t.call
	if t.shm != nil {
		return t.shm.run(c.primitive(), c.Root, dst, src)
	}
	return t.msg.runPrimitive(c.primitive(), c.Root, dst, src)
}

// runPrimitive runs a primitive as a part of a call, with member 0 as any root.
func (t *Team) runPrimitive(kind Kind, dst, src []byte) error { return t.runRooted(kind, 0, dst, src) }

func (t *Team) runRooted(kind Kind, root int, dst, src []byte) error {
	if t.shm != nil {
		return t.shm.runPart(kind, root, dst, src)
	}
	return t.msg.runPrimitive(kind, root, dst, src)
}

// fewerMessages reports whether it pays to move this much more data than need be, in log N messages in place of N.
func (t *Team) fewerMessages(bytes int) bool {
	const fewMembers = 4
	return t.msg != nil && t.members.Size() > fewMembers && bytes <= shortBytes
}

func (t *Team) reduceScatter(dst, src []byte) error {
	if r := &t.reducer; t.hierarchy.isGrid() && len(dst) > shortBytes && r.Size == r.Wide && t.call.Op != simd.Avg {
		return t.hierarchy.reduceScatter(dst, src)
	}
	return t.reduceParts(dst, evenParts(src, len(dst)), len(dst))
}

func (t *Team) reduceScatterV(dst, src []byte) error {
	offsets := t.call.Extra.SrcOffsets
	return t.reduceParts(dst, parts{buf: src, offsets: offsets}, LongestOf(offsets))
}

// reduceParts sets dst to the reduction of every member's part for this one. All divide their buffers alike.
func (t *Team) reduceParts(dst []byte, out parts, longest int) error {
	src, start := out.buf, 0
	if out.offsets != nil {
		start = out.offsets[t.rank]
	}
	// Combining within a host first spares the network more than sending all of the result costs it.
	hierarchical := t.hierarchy != nil && t.hierarchy.suits(AllReduce) && 2*len(t.hierarchy.leaders) <= t.members.Size()
	if !hierarchical && !t.fewerMessages(len(src)) {
		return t.allToAllV(&allToAllV{out: out, in: parts{buf: dst, common: true}, longest: longest, fold: true, start: start})
	}
	own := start + t.rank*out.stride
	for done := 0; done < len(src); done += hierarchyChunk {
		in := piece(src, done, hierarchyChunk)
		sum := grow(&t.scratch, len(in))
		if err := t.runPrimitive(AllReduce, sum, in); err != nil {
			return err
		}
		copy(dst[min(max(done-own, 0), len(dst)):], sum[min(max(own-done, 0), len(sum)):])
	}
	return nil
}

func (t *Team) allToAll(dst, src []byte) error {
	n := t.members.Size()
	size := len(src) / n
	if !t.fewerMessages(n * len(src)) {
		if t.hierarchy.isGrid() && len(src) <= hierarchyChunk/2 && size <= 2*shortBytes {
			return t.hierarchy.allToAll(dst, src)
		}
		return t.allToAllV(&allToAllV{out: evenParts(src, size), in: evenParts(dst, size), longest: size})
	}
	all := grow(&t.scratch, n*len(src))
	if err := t.runPrimitive(AllGather, all, src); err != nil {
		return err
	}
	for member := range n {
		copy(dst[member*size:][:size], all[member*len(src)+t.rank*size:])
	}
	return nil
}

func (t *Team) allGatherV(dst, src []byte) error {
	n, in := t.members.Size(), parts{buf: dst, offsets: t.call.Extra.PieceOffsets(t.call.Extra.DstOffsets)}
	longest := LongestOf(in.offsets)
	if !t.fewerMessages(longest) || n*longest > msgChunk {
		return t.allToAllV(&allToAllV{out: parts{buf: src, common: true}, in: in, longest: longest})
	}
	padded := grow(&t.scratch, n*longest)
	own := padded[t.rank*longest:][:longest]
	copy(own, src)
	if err := t.runPrimitive(AllGather, padded, own); err != nil {
		return err
	}
	for member := range n {
		copy(in.of(member), padded[member*longest:])
	}
	return nil
}

// scan is by recursive doubling. At each step a member exchanges its subtree's total with the sibling's, and
// puts a left sibling's before its own result. That is the fixed order, in which a prefix is its largest subtree followed
// by the rest.
func (t *Team) scan(dst, src []byte) error {
	me, n, r := t.rank, t.members.Size(), &t.reducer
	for done := 0; done == 0 || done < len(src); done += msgChunk {
		in := piece(src, done, msgChunk)
		bytes := len(in) / r.Size * r.Wide
		space := grow(&t.scratch, 3*bytes)
		total, other, result := space[:bytes], space[bytes:2*bytes], space[2*bytes:]
		r.Widen(total, in)
		terms := 0 // in result
		if t.call.Kind == Scan {
			copy(result, total)
			terms = 1
		}
		for d := 1; d < n; d *= 2 {
			sibling := me ^ d
			if sibling >= n {
				sibling = -1
			}
			if err := t.allToAllV(&allToAllV{out: wholeFor(sibling, total), in: wholeFor(sibling, other), longest: bytes}); err != nil {
				return err
			}
			switch {
			case sibling > me:
				r.Merge(total, total, other)
			case sibling >= 0:
				r.Merge(total, other, total)
				if terms += d; terms == d {
					copy(result, other)
				} else {
					r.Merge(result, other, result)
				}
			}
		}
		if terms > 0 && len(in) > 0 {
			r.FinishPrefix(piece(dst, done, msgChunk), raw.Data(result), len(in)/r.Size, terms)
		}
	}
	return nil
}

// reduceFunc passes each chunk up the tree of the fixed order. An AllReduceFunc then broadcasts it from member 0.
func (t *Team) reduceFunc(dst, src []byte) error {
	size := max(t.call.Elem.Size, 1)
	chunk := max(msgChunk/size, 1) * size
	for done := 0; done == 0 || done < len(src); done += chunk {
		in := piece(src, done, chunk)
		space := grow(&t.scratch, 2*len(in))
		own, other := piece(dst, done, chunk), space[:len(in)]
		if len(own) == 0 {
			own = space[len(in):]
		}
		copy(own, in)
		err := t.combineTowardsRoot(own, other)
		if err == nil && t.call.Kind == AllReduceFunc {
			err = t.runPrimitive(Broadcast, own, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// combineTowardsRoot leaves the reduction of every member's own in the root's. other is scratch of the same length.
func (t *Team) combineTowardsRoot(own, other []byte) error {
	me, n, root := t.rank, t.members.Size(), t.call.Root
	for d := 1; d < n; d *= 2 {
		to, from := -1, -1
		switch sibling := holder(me^d, d, root); {
		case holder(me, d, root) != me || sibling >= n:
		case holder(me, 2*d, root) == me:
			from = sibling
		default:
			to = sibling
		}
		if err := t.allToAllV(&allToAllV{out: wholeFor(to, own), in: wholeFor(from, other), longest: len(own)}); err != nil {
			return err
		}
		switch {
		case from < 0 || len(own) == 0:
		case from > me:
			t.call.Extra.Combine(own, other)
		default:
			t.call.Extra.Combine(other, own)
			copy(own, other)
		}
	}
	return nil
}
