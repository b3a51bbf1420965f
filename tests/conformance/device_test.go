package conformance

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

var deviceCases = []testCase{
	{"device-segment-lifetime", deviceSegmentLifetime, anyJob},
	{"device-best-path", deviceBestPath, anyJob},
	{"device-refusals", deviceRefusals, anyJob},
	{"device-overlap-of-two-segments", overlapOfTwoSegments, anyJob},
	{"device-pipelines-blocking", func(r *rank) { devicePipelines(r, 0) }, anyJob},
	{"device-pipelines-nb", func(r *rank) { devicePipelines(r, 1) }, anyJob},
	{"device-pipelines-nbi", func(r *rank) { devicePipelines(r, 2) }, anyJob},
	{"device-long-messages", deviceLongMessages, anyJob},
	{"device-long-replies-keep-their-order", longRepliesKeepTheirOrder, anyJob},
	{"device-heap", deviceHeap, anyJob},
	{"device-close-races-transfers", closeRacesDeviceTransfers, anyJob},
	{"device-kind-closes-under-an-import", kindClosesUnderImport, anyJob},
	{"device-client-closes-its-segments", clientClosesDeviceSegments, ownClient},
}

func (r *rank) onDevice(rank, which int) bool { return r.specOf(rank, which) != "host" }

func deviceSegmentLifetime(r *rank) {
	for _, n := range []int{0, 1, 70000} {
		kind := must(mk.Open(r.specOf(r.me, 0)))
		s := must(gex.NewSegment[uint32](r.c, kind, n))
		equal("a nil Local", s.Local() == nil, r.onDevice(r.me, 0))
		equal("the buffer's kind", s.Buf().Kind(), kind)
		bases, got := gather(r, s.At(0)), filled[uint32](n, 1)
		for _, p := range bases {
			ok(gex.Get(r.c, got, p))
			allEqual("a new segment", got, 0)
		}
		if kind != mk.Host {
			r.refused(kind.Close(), nil, "1 open segment")
		}
		r.barrier()
		ok(s.Close())
		ok(kind.Close())
		r.barrier()
		for _, f := range r.forms() {
			r.refused(f.put(must(gex.Cast[byte](bases[r.next])), []byte{1}), gex.ErrClosed)
			r.refused(f.get([]byte{1}, must(gex.Cast[byte](bases[r.prev]))), gex.ErrClosed)
		}
	}
}

// deviceBestPath checks that a rank has another's device memory exactly where the class and the placement allow.
func deviceBestPath(r *rank) {
	const n = 1000
	regions := []region[byte]{allocated[byte](r, n), wrapped[byte](r, n)}
	for which, g := range regions {
		g.store(pattern(n, r.me))
		r.barrier()
		for owner := range r.n {
			if !r.onDevice(owner, which) {
				continue
			}
			_, direct := gex.Direct(r.c, g.at(owner, 0), n)
			equal("Direct", direct, false)
			shares := slices.Contains([]string{"emu", "cuda", "hip", "ze", "cnrt"}, classOf(r.specOf(owner, which)))
			buf, has := gex.BufOf(r.c, g.at(owner, 7), n-7)
			equal(fmt.Sprint("BufOf on rank ", owner), has, owner == r.me || r.maps(owner) && (shares || r.shared != nil))
			if has {
				same("another rank's buffer", contents(buf), pattern(n, owner)[7:])
				r.refused(buf.Free(), nil, "segment")
			}
		}
	}
}

func deviceRefusals(r *rank) {
	const n = 100
	flag := alloc[uint64](r, 1)
	g := allocated[uint64](r, n)
	for owner := range r.n {
		if !r.onDevice(owner, 0) {
			continue
		}
		p, signal := g.at(owner, 0), gex.Signal{At: flag.At(owner, 0), Op: gex.Sum, Value: 1}
		r.refused(errOf(gex.FetchAdd(r.c, p.Add(n), 1)), gex.ErrBounds)
		r.refused(gex.PutSignal(r.c, p, []uint64{1}, gex.Signal{At: p.Add(n), Op: gex.Set, Value: 1}), gex.ErrBounds)
		r.refused(gex.PutSignal(r.c, p.Add(1), filled[uint64](n, 1), gex.Signal{At: p, Op: gex.Set, Value: 1}), gex.ErrBounds)
		r.refused(gex.PutSignal(r.c, p.Add(1), filled[uint64](n, 1), signal), gex.ErrBounds)
		r.refused(gex.Get(r.c, make([]uint64, 1), p.Add(n)), gex.ErrBounds)
		r.refused(gex.Copy(r.c, p.Add(-1), p, 1), gex.ErrBounds)
		r.refused(r.batch(func(b *gex.Batch) { gex.PutValNBI(b, p.Add(n), 1) }), gex.ErrBounds)
	}
	r.barrier()
	allEqual("memory after refused calls", append(g.load(), flag.Local()...), 0)

	_, err := gex.Alloc[byte](r.ctx, r.world, r.kind(0), either(r.me == 0, 1<<50, 1))
	r.refused(err, nil, "rank 0", 1<<50)
}

// devicePipelines moves more chunks than are ever under way, between every pair of memories, on all ranks at once.
// Each form is a case, since through tiny rings all three can outlast the deadline on a busy machine.
func devicePipelines(r *rank, form int) {
	const size = 7*512<<10 + 11
	regions := []region[byte]{allocated[byte](r, 2*size), wrapped[byte](r, 2*size)}
	data, got, f := pattern(size, r.me, form), make([]byte, size), r.forms()[form]
	src, dst := regions[form%2].at(r.next, 0), regions[form/2].at(either(form == 1, r.me, r.prev), size)
	ok(f.put(src, data))
	ok(f.copy(dst, src, size))
	ok(f.get(got, dst))
	same(f.name+" transfers", got, data)
}

func overlapOfTwoSegments(r *rank) {
	const n, shift = 1 << 20, 1000
	g := allocated[byte](r, n+shift)
	if g.local != nil {
		g = region[byte]{} // this rank only copies
	}
	var ends [2]gex.Ptr[byte]
	for i := 0; i < 2 && g.bases != nil; i++ {
		s := must(gex.WrapSegment(r.c, g.buf.Slice(i*shift, i*shift+n)))
		r.cleanups = append(r.cleanups, s.Close)
		ends[i] = s.At(0)
		g.store(pattern(n))
	}
	if theirs := gather(r, ends)[r.next]; !theirs[0].IsNil() {
		ok(gex.Copy(r.c, theirs[1], theirs[0], n))
	}
	r.barrier()
	if g.bases != nil {
		same("an overlapping copy", g.load()[shift:], pattern(n))
	}
}

func deviceLongMessages(r *rank) {
	sizes := []int{0, 1, am.MaxMedium, 9*am.MaxMedium + 7}
	most := slices.Max(sizes)
	onBothMemories(r, most+am.MaxMedium, func(g region[byte]) {
		// Each handler looks at the memory itself, as the data must be there by then.
		requests, replies := make(chan []byte, 1), make(chan []byte, 1)
		look := func(m *am.Message, at int, seen chan<- []byte) {
			if g.local == nil && m.Payload() != nil {
				r.Errorf("a handler was given a payload that is on a device")
			}
			seen <- contents(g.buf.Slice(at, at+int(m.Args()[0])))
		}
		answer := r.register("answer", func(_ *gex.Handler, m *am.Message) { look(m, most, replies) })
		ask := r.register("ask", func(_ *gex.Handler, m *am.Message) {
			size := min(m.Args()[0], am.MaxMedium)
			if err := answer.ReplyLong(m, g.at(m.Source(), most), pattern(int(size), r.me, int(m.Args()[0])), size); err != nil {
				r.Errorf("%v", err)
			}
			look(m, 0, requests)
		})
		for _, size := range sizes {
			ok(ask.RequestLong(g.at(r.next, 0), pattern(size, r.me), uint64(size)))
			same("a long request", <-requests, pattern(size, r.prev))
			same("a long reply", <-replies, pattern(min(size, am.MaxMedium), r.next, size))
			r.barrier()
		}
	})
}

// longRepliesKeepTheirOrder floods a rank with more replies than may wait behind one that is on its way to a device.
func longRepliesKeepTheirOrder(r *rank) {
	const requests = 200
	g := allocated[byte](r, am.MaxMedium)
	var replied uint64
	answer := r.register("answer", func(_ *gex.Handler, m *am.Message) {
		if m.Args()[0] != replied {
			r.Errorf("reply %d came in place of %d", m.Args()[0], replied)
		}
		replied++
	})
	ask := r.register("ask", func(_ *gex.Handler, m *am.Message) {
		var err error
		if number := m.Args()[0]; number%4 == 0 {
			err = answer.Reply(m, nil, number)
		} else {
			err = answer.ReplyLong(m, g.at(m.Source(), 0), filled(am.MaxMedium, byte(number)), number)
		}
		if err != nil {
			r.Errorf("%v", err)
		}
	})
	ok(r.batch(func(b *gex.Batch) {
		for i := range uint64(requests) {
			ask.RequestNBI(b, r.next, nil, i)
		}
	}))
	equal("replies handled when the batch completed", replied, requests)
	allEqual("the last reply's data", g.load(), requests-1)
}

func deviceHeap(r *rank) {
	const n = 600 << 10
	heap := r.c.NewHeap(r.kind(0))
	r.cleanups = append(r.cleanups, heap.Close)
	var first gex.Ptr[byte]
	for round := range 2 {
		p := must(gex.New[byte](heap, n))
		if round == 0 {
			first = p
		}
		for tries := 0; p != first && tries < 100; tries++ {
			ok(gex.Free(heap, p))
			p = must(gex.New[byte](heap, n))
		}
		equal("the piece that is used again", p, first)
		theirs, got := gather(r, p)[r.next], filled[byte](n, 1)
		ok(gex.Get(r.c, got, theirs))
		allEqual("a new piece", got, 0)
		ok(gex.Put(r.c, theirs, pattern(n)))
		r.barrier()
		ok(gex.Free(heap, p))
	}
}

func closeRacesDeviceTransfers(r *rank) {
	const size = 600 << 10
	own := allocated[byte](r, size)
	for which := range 2 {
		s := must(gex.NewSegment[byte](r.c, r.kind(which), size))
		theirs, started := gather(r, s.At(0))[r.next], r.newGate()
		transfers := []func() error{
			func() error { return gex.Put(r.c, theirs, make([]byte, size)) },
			func() error { return r.wait(gex.GetNB(r.c, make([]byte, 100), theirs)) },
			func() error { return gex.Copy(r.c, own.at(r.me, 0), theirs, size) },
		}
		r.together(1+len(transfers), func(g int) {
			if g == len(transfers) {
				started.await(r.prev)
				ok(s.Close())
				return
			}
			err := transfers[g]()
			if g == 0 {
				started.notify(r.next)
			}
			for err == nil {
				err = transfers[g]()
			}
			r.refused(err, gex.ErrClosed)
		})
		r.barrier()
	}
}

// kindClosesUnderImport has the other ranks map rank 0's memory on kinds that they close while transfers go on.
func kindClosesUnderImport(r *rank) {
	const n = 5000
	spec := r.specOf(0, 0)
	kind := must(mk.Open(spec))
	s := must(gex.NewSegment[byte](r.c, kind, n))
	ok(gex.Put(r.c, s.At(0), pattern(n)))
	p := gather(r, s.At(0))[0]
	if r.me != 0 {
		ok(s.Close())
		buf, had := gex.BufOf(r.c, p, n)
		r.together(2, func(g int) {
			if g == 1 {
				ok(kind.Close())
			}
			for got := make([]byte, n); g < 40; g += 2 {
				ok(gex.Get(r.c, got, p))
				same("data", got, pattern(n))
			}
		})
		if had && r.shared == nil {
			r.refused(mk.Copy(mk.Of(make([]byte, n)), buf), gex.ErrClosed)
		}
	}
	r.barrier()
	ok(s.Close())
	ok(kind.Close())
}

func clientClosesDeviceSegments(r *rank) {
	const n = 700 << 10
	kind := must(mk.Open(r.specOf(0, 0)))
	a := must(gex.Alloc[byte](r.ctx, r.world, kind, n))
	put := gex.PutNB(r.c, a.At(r.next, 0), pattern(n))
	ok(r.c.Close(r.ctx))
	ok(r.wait(put))
	ok(kind.Close())
}
