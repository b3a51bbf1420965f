package collective

import (
	"slices"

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
	case Scan, ExScan:
		return t.scan(dst, src)
	case AllReduceFunc:
		return t.allReduceFunc(dst, src)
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
func (t *Team) runPrimitive(kind Kind, dst, src []byte) error {
	if t.shm != nil {
		return t.shm.runPart(kind, 0, dst, src)
	}
	return t.msg.runPrimitive(kind, 0, dst, src)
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
	// Combining within a host first spares the network more than sending all of the result costs it.
	hierarchical := t.hierarchy != nil && t.hierarchy.suits(AllReduce) && 2*len(t.hierarchy.leaders) <= t.members.Size()
	if !hierarchical && !t.fewerMessages(len(src)) {
		return t.allToAllV(&allToAllV{out: evenParts(src, len(dst)), in: parts{buf: dst, common: true}, longest: len(dst), fold: true})
	}
	own := t.rank * len(dst)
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

// checkedAllToAllV first tells each member what is coming, since only the two ends of a part know its length.
func (t *Team) checkedAllToAllV(dst, src []byte) error {
	n, extra := t.members.Size(), t.call.Extra
	out, in := extra.PieceOffsets(extra.SrcOffsets), extra.PieceOffsets(extra.DstOffsets)
	s := allToAllV{out: parts{buf: src, offsets: out}, in: parts{buf: dst, offsets: in}, starts: make([]int, n)}
	if s.inPlace() && !slices.Equal(out, in) {
		s.out.buf = slices.Clone(src) // no order of pieces is safe
	}
	notices, longest := make([]struct{ start, bytes, longest int }, n), LongestOf(extra.SrcOffsets)
	for member := range notices {
		notice := &notices[member]
		notice.start, notice.bytes, notice.longest = out[member], extra.SrcOffsets[member+1]-extra.SrcOffsets[member], longest
	}
	if err := t.allToAll(raw.Bytes(notices), raw.Bytes(notices)); err != nil {
		return err
	}
	for member, notice := range notices {
		if size, expected := t.call.Elem.Size, extra.DstOffsets[member+1]-extra.DstOffsets[member]; notice.bytes != expected {
			return t.WrongPart(member, notice.bytes/size, t.rank, expected/size)
		}
		s.starts[member], extra.Longest = notice.start, max(extra.Longest, notice.longest)
	}
	s.longest = extra.pieceOf(extra.Longest)
	return t.allToAllV(&s)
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

// allReduceFunc is a binomial-tree reduce of each chunk in the fixed order, followed by a broadcast.
func (t *Team) allReduceFunc(dst, src []byte) error {
	me, n, size := t.rank, t.members.Size(), max(t.call.Elem.Size, 1)
	chunk := max(msgChunk/size, 1) * size
	for done := 0; done == 0 || done < len(src); done += chunk {
		own := piece(dst, done, chunk)
		copy(own, piece(src, done, chunk))
		other := grow(&t.scratch, len(own))
		for d := 1; d < n; d *= 2 {
			to, from := -1, -1
			if me%(2*d) == d {
				to = me - d
			} else if me%(2*d) == 0 && me+d < n {
				from = me + d
			}
			if err := t.allToAllV(&allToAllV{out: wholeFor(to, own), in: wholeFor(from, other), longest: len(own)}); err != nil {
				return err
			}
			if from >= 0 && len(own) > 0 {
				t.call.Extra.Combine(own, other)
			}
		}
		if err := t.runPrimitive(Broadcast, own, nil); err != nil {
			return err
		}
	}
	return nil
}
