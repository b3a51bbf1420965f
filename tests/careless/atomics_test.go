//go:build linux

package careless

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// accumulate has all members add to one block.
func (r *rank) accumulate(a act) {
	to, p := r.block(a, a.a%len(a.members), a.b)
	name := r.form(a, []string{"Accumulate", "AccumulateNB", "AccumulateNBI", "AccumulateStridedNBI"}, 0)
	c := r.begin(call{Name: name, Writes: to, Sums: true, Bad: a.bad})
	src := pattern(c.ID, r.words)
	switch name {
	case "Accumulate":
		r.end(gex.Accumulate(r.client, p, src, gex.Sum), c)
	case "AccumulateNB":
		r.started(gex.AccumulateNB(r.client, p, src, gex.Sum), c)
	case "AccumulateNBI":
		r.inBatch(c, func(b *gex.Batch) { gex.AccumulateNBI(b, p, src, gex.Sum) })
	case "AccumulateStridedNBI":
		r.inBatch(c, func(b *gex.Batch) {
			r.inHalves(func(i int, dims ...gex.Dim) { gex.AccumulateStridedNBI(b, p.Add(i), src[i:], gex.Sum, dims...) })
		})
	}
}

// getSum reads the block that accumulate adds to.
func (r *rank) getSum(a act) {
	a.a -= a.me
	r.get(a)
}

func (r *rank) atomic(a act) {
	at, p := r.locate(a, a.a%len(a.members), maxRanks)
	entry := call{Name: r.form(a, []string{"Load", "FetchAdd", "FetchOp", "CompareAndSwap", "FetchOpNBI", "UpdateNBI", "Accumulate"}, 0), Bad: a.bad}
	if entry.Name != "Load" {
		entry.Adds = at
	}
	if entry.Name != "UpdateNBI" && entry.Name != "Accumulate" {
		entry.Counts = at
	}
	c, old := r.begin(entry), uint64(untouched)
	c.result = func() { c.Got = old }
	var err error
	switch c.Name {
	case "Load":
		old, err = gex.Load(r.client, p)
	case "FetchAdd":
		old, err = gex.FetchAdd(r.client, p, 1)
	case "FetchOp":
		old, err = gex.FetchOp(r.client, p, gex.Sum, 1)
	case "CompareAndSwap":
		for want := uint64(0); ; want = old {
			if old, err = gex.CompareAndSwap(r.client, p, want, want+1); err != nil || old == want {
				break
			}
		}
	case "Accumulate":
		err = gex.Accumulate(r.client, p, []uint64{1}, gex.Sum)
	case "FetchOpNBI":
		r.inBatch(c, func(b *gex.Batch) { gex.FetchOpNBI(b, &old, p, gex.Sum, 1) })
		return
	case "UpdateNBI":
		r.inBatch(c, func(b *gex.Batch) { gex.UpdateNBI(b, p, gex.Sum, 1) })
		return
	}
	r.end(err, c)
}

// signal passes a block round a ring. A rank that differs forgets its signal, or to flush it.
func (r *rank) signal(a act) {
	entry := call{Name: r.form(a, []string{"PutSignal", "PutSignalNB", "CopySignal", "SignalNBI"}, 0)}
	var dst, src gex.Ptr[uint64]
	s := gex.Signal{Op: gex.Sum, Value: 1}
	entry.Writes, dst = r.block(a, a.peer(a.a), a.b)
	entry.Adds, s.At = r.locate(a, a.peer(a.a), r.client.Rank())
	if entry.Name == "CopySignal" {
		entry.Reads, src = r.block(a, a.me, a.b+1)
	}
	if !a.differs || entry.Name == "SignalNBI" {
		switch c := r.begin(entry); c.Name {
		case "PutSignal":
			r.end(gex.PutSignal(r.client, dst, pattern(c.ID, r.words), s), c)
		case "PutSignalNB":
			r.started(gex.PutSignalNB(r.client, dst, pattern(c.ID, r.words), s), c)
		case "CopySignal":
			r.end(gex.CopySignal(r.client, dst, src, r.words, s), c)
		case "SignalNBI":
			r.inBatch(c, func(b *gex.Batch) {
				gex.PutNBI(b, dst, pattern(c.ID, r.words))
				gex.SignalNBI(b, s)
				if !a.differs {
					b.Flush()
				}
			})
		}
	}

	at, p := r.locate(a, a.me, a.members[a.peer(-a.a)])
	c, want := r.begin(call{Name: "WaitUntil", Counts: at}), uint64(r.count(fmt.Sprint(at)))
	var err error
	if c.Got, err = gex.WaitUntil(a.ctx, r.client, p, gex.GE, want); err == nil && c.Got < want {
		c.Wrong = fmt.Sprint("it waited for ", want)
	}
	if r.end(err, c) {
		r.readOwn(a)
	}
}

var errUnreachable = errors.New("BufOf gave no buffer")

func (r *rank) readOwn(a act) {
	from, p := r.block(a, a.me, a.b)
	c, dst := r.begin(call{Name: "BufOf", Reads: from}), blank(r.words)
	c.result = func() { c.Got = identify(dst) }
	err := errUnreachable
	if buf, ok := gex.BufOf(r.client, p, r.words); ok {
		err = mk.Copy(mk.Of(dst), buf)
	}
	r.end(err, c)
}
