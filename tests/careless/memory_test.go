//go:build linux

package careless

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// A part is one member's share of some global memory. It has a counter for each rank's signals, one for atomics, and
// then some blocks, which are read and written whole.
type part struct {
	name string
	at   gex.Ptr[uint64]
}

const (
	counters = maxRanks + 1
	blocks   = 3

	free = "Free"
)

var memoryOps = []*op{
	{name: "Alloc", weight: 2, on: team, makes: memory, twists: anyTwist, run: (*rank).alloc},
	{name: "NewSegment", weight: 3, on: team, makes: memory, twists: impatient, run: (*rank).newSegment},
	{name: "NewHeap", weight: 1, on: team, makes: heap, run: (*rank).newHeap},
	{name: "New", weight: 3, on: heap, makes: memory, run: (*rank).newPiece},
	{name: "put", weight: 4, on: memory, twists: []twist{refuse}, starts: true, run: (*rank).put},
	{name: "accumulate", weight: 4, on: memory, twists: []twist{refuse}, starts: true, run: (*rank).accumulate, check: &op{name: "get the sum", run: (*rank).getSum}},
	{name: "get", weight: 7, on: memory, twists: []twist{refuse}, starts: true, run: (*rank).get},
	{name: "close under readers", weight: 1, on: memory, rude: true, run: (*rank).closeUnderReaders},
	{name: "copy", weight: 2, on: memory, twists: []twist{refuse}, starts: true, run: (*rank).copy},
	{name: "atomic", weight: 3, on: memory, twists: []twist{refuse}, starts: true, hostOnly: true, run: (*rank).atomic},
	{name: "signal", weight: 3, on: memory, twists: []twist{differ, cancel, hurry}, hostOnly: true, run: (*rank).signal},
}

func (r *rank) partLen() int { return counters + blocks*r.words }

// locate returns a cell of a member's part, or for a bad call a pointer beyond it.
func (r *rank) locate(a act, member, index int) (cell, gex.Ptr[uint64]) {
	p, offset := a.parts[member], index
	if index > counters {
		offset = counters + (index-counters)*r.words
	}
	if a.bad {
		offset += 1 << 28
	}
	return cell{p.name, index}, p.at.Add(offset)
}

func (r *rank) block(a act, member, i int) (cell, gex.Ptr[uint64]) {
	return r.locate(a, member, counters+i%blocks)
}

// keepMemory fills all blocks but one, so that stray zeros show.
func (r *rank) keepMemory(o *object) {
	r.keep(o)
	for i := range blocks - 1 {
		r.put(act{object: o, step: step{b: i}})
	}
}

func (r *rank) alloc(a act) {
	n := r.partLen() + a.n%2
	if a.bad {
		n = -1
	}
	c := r.beginMaking(a, args{Kind: "Alloc"})
	array, err := gex.Alloc[uint64](a.ctx, a.team, r.kind(a.device), n)
	if r.end(err, c) {
		o := a.child(c.Makes, "Array.Close", array.Close)
		for member, rank := range a.members {
			o.parts = append(o.parts, part{fmt.Sprint(o.id, "@", rank), array.At(member, 0)})
		}
		r.keepMemory(o)
	}
}

func (r *rank) newSegment(a act) {
	c := r.begin(call{Name: "NewSegment"})
	var s *gex.Segment[uint64]
	var err error
	if !a.device && a.form%2 == 0 {
		s, err = gex.WrapSegment(r.client, mk.Of(make([]uint64, r.partLen())))
	} else {
		s, err = gex.NewSegment[uint64](r.client, r.kind(a.device), r.partLen())
	}
	if r.end(err, c) {
		r.share(a, card{c.ID, s.At(0)}, "Segment.Close", s.Close)
	}
}

func (r *rank) newHeap(a act) {
	h := r.client.NewHeap(r.kind(a.device))
	o := a.child(a.id, "Heap.Close", func(context.Context) error { return h.Close() })
	o.team, o.heap = a.team, h
	r.keep(o)
}

func (r *rank) newPiece(a act) {
	if r.tidy && a.parent.closed {
		return // the heap has outlived the team that would share the piece
	}
	c := r.begin(call{Name: "New"})
	p, err := gex.New[uint64](a.heap, r.partLen())
	if r.end(err, c) {
		r.share(a, card{c.ID, p}, free, func() error { return gex.Free(a.heap, p) })
	}
}

// A card tells of memory that one rank has made.
type card struct {
	ID uint64
	At gex.Ptr[uint64]
}

func (r *rank) share(a act, own card, closer string, release func() error) {
	cards := make([]card, len(a.members))
	c := r.beginMaking(a, args{Kind: "AllGather of cards"})
	if r.end(coll.AllGather(a.ctx, a.team, cards, []card{own}), c) {
		o := a.child(c.Makes, closer, func(context.Context) error { return release() })
		for _, card := range cards {
			o.parts = append(o.parts, part{fmt.Sprint("#", card.ID), card.At})
		}
		r.keepMemory(o)
	}
}

// form returns one of a call's forms. Those that move a word at a time come last, and are only for small blocks.
func (r *rank) form(a act, forms []string, byWord int) string {
	if r.words > 40 {
		forms = forms[:len(forms)-byWord]
	}
	return forms[a.form%len(forms)]
}

// inHalves moves a block by two strided calls, each of every other run.
func (r *rank) inHalves(move func(offset int, dims ...gex.Dim)) {
	run := max(r.words/10, 1)
	for _, offset := range []int{0, run} {
		move(offset, gex.Dim{Count: run, DstStride: 1, SrcStride: 1}, gex.Dim{Count: r.words / run / 2, DstStride: 2 * run, SrcStride: 2 * run})
	}
}

func (r *rank) put(a act) {
	to, p := r.block(a, a.peer(a.a), a.b)
	c := r.begin(call{Name: r.form(a, []string{"Put", "PutNB", "PutNBI", "PutStridedNBI", "PutVal", "PutValNBI"}, 2), Writes: to, Bad: a.bad})
	src := pattern(c.ID, r.words)
	switch c.Name {
	case "Put":
		r.end(gex.Put(r.client, p, src), c)
	case "PutNB":
		r.started(gex.PutNB(r.client, p, src), c)
	case "PutNBI":
		r.inBatch(c, func(b *gex.Batch) { gex.PutNBI(b, p, src) })
	case "PutStridedNBI":
		r.inBatch(c, func(b *gex.Batch) {
			r.inHalves(func(i int, dims ...gex.Dim) { gex.PutStridedNBI(b, p.Add(i), src[i:], dims...) })
		})
	case "PutVal":
		var err error
		for i, word := range src {
			err = cmp.Or(err, gex.PutVal(r.client, p.Add(i), word))
		}
		r.end(err, c)
	case "PutValNBI":
		r.inBatch(c, func(b *gex.Batch) {
			for i, word := range src {
				gex.PutValNBI(b, p.Add(i), word)
			}
		})
	}
}

func (r *rank) get(a act) {
	from, p := r.block(a, a.peer(a.a), a.b)
	c := r.begin(call{Name: r.form(a, []string{"Get", "GetNB", "GetNBI", "GetStridedNBI", "GetVal"}, 1), Reads: from, Bad: a.bad})
	dst := blank(r.words)
	c.result = func() { c.Got = identify(dst) }
	switch c.Name {
	case "Get":
		r.end(gex.Get(r.client, dst, p), c)
	case "GetNB":
		r.started(gex.GetNB(r.client, dst, p), c)
	case "GetNBI":
		r.inBatch(c, func(b *gex.Batch) { gex.GetNBI(b, dst, p) })
	case "GetStridedNBI":
		r.inBatch(c, func(b *gex.Batch) {
			r.inHalves(func(i int, dims ...gex.Dim) { gex.GetStridedNBI(b, dst[i:], p.Add(i), dims...) })
		})
	case "GetVal":
		var err error
		for i := 0; i < len(dst) && err == nil; i++ {
			dst[i], err = gex.GetVal(r.client, p.Add(i))
		}
		r.end(err, c)
	}
}

// closeUnderReaders has one member close its part without waiting, while the others read that over and over.
func (r *rank) closeUnderReaders(a act) {
	owner := a.a % len(a.members)
	if a.me == owner {
		time.Sleep(2 * time.Millisecond)
		ctx, stop := context.WithCancel(a.ctx)
		stop()
		r.closeObject(act{object: a.object, ctx: ctx})
		return
	}
	from, p := r.block(a, owner, 0)
	c, first, next := r.begin(call{Name: "Get in a loop", Reads: from}), blank(r.words), blank(r.words)
	err := gex.Get(r.client, first, p)
	c.Got = identify(first)
	for end := time.Now().Add(10 * time.Millisecond); err == nil && time.Now().Before(end) && gex.Get(r.client, next, p) == nil; {
		if last := r.words - 1; next[0] != first[0] || next[last] != first[last] {
			c.Got = identify(next)
			break
		}
	}
	r.end(err, c)
}

func (r *rank) copy(a act) {
	to, dst := r.block(a, a.peer(a.a), a.b)
	from, src := r.block(a, a.peer(a.n), a.b+1)
	c := r.begin(call{Name: r.form(a, []string{"Copy", "CopyNB", "CopyNBI", "CopyStridedNBI"}, 0), Reads: from, Writes: to, Bad: a.bad})
	switch c.Name {
	case "Copy":
		r.end(gex.Copy(r.client, dst, src, r.words), c)
	case "CopyNB":
		r.started(gex.CopyNB(r.client, dst, src, r.words), c)
	case "CopyNBI":
		r.inBatch(c, func(b *gex.Batch) { gex.CopyNBI(b, dst, src, r.words) })
	case "CopyStridedNBI":
		r.inBatch(c, func(b *gex.Batch) {
			r.inHalves(func(i int, dims ...gex.Dim) { gex.CopyStridedNBI(b, dst.Add(i), src.Add(i), dims...) })
		})
	}
}
