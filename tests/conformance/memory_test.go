package conformance

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

var memoryCases = []testCase{
	{"memory-ptr", ptrBasics, anyJob},
	{"memory-ptr-travels", ptrTravels, anyJob},
	{"memory-cast-and-field", castAndField, anyJob},
	{"memory-direct", direct, anyJob},
	{"memory-segment-by-one-rank", segmentByOneRank, anyJob},
	{"memory-wrapped-segment", wrappedSegment, anyJob},
	{"memory-array-of-uneven-lengths", unevenArray, anyJob},
	{"memory-array-of-mixed-kinds", mixedKinds, anyJob},
	{"memory-segments-come-and-go", segmentsComeAndGo, anyJob},
	{"memory-close-races-transfers", closeRacesTransfers, anyJob},
	{"memory-heap-list-across-ranks", heapList, anyJob},
	{"memory-heap-from-many-goroutines", heapFromManyGoroutines, anyJob},
}

type particle struct {
	Tag      uint8
	Position [3]float64
	Hits     uint32
}

func ptrBasics(r *rank) {
	var null gex.Ptr[int32]
	a := alloc[int32](r, 10)
	assert(null.IsNil(), "the zero Ptr is not nil")
	names := map[string]bool{null.String(): true}
	for owner := range r.n {
		p := a.At(owner, 3)
		assert(!p.IsNil() && !a.At(owner, 0).IsNil(), "%v is nil", p)
		equal("Rank", p.Rank(), owner)
		equal("Add", p.Add(4), a.At(owner, 7))
		equal("Add backwards", p.Add(-3), a.At(owner, 0))
		equal("Add out of range and back", p.Add(1000).Add(-1000), p)
		assert(p != p.Add(1), "neighbouring elements have equal Ptrs")
		names[p.String()], names[p.Add(1).String()] = true, true
		allEqual("the same Ptr on every rank", gather(r, p), p)
	}
	equal("distinct Strings", len(names), 1+2*r.n)

	for _, p := range []gex.Ptr[int32]{null, a.At(r.next, 0), a.At(r.prev, 9)} {
		back := a.At(0, 5)
		ok(back.UnmarshalBinary(must(p.MarshalBinary())))
		equal("unmarshalled", back, p)
		w, fits := p.Pack()
		assert(fits && (w == 0) == p.IsNil(), "%v packs to %#x, %v", p, w, fits)
		equal("unpacked", must(gex.Unpack[int32](w)), p)
	}
	// A Ptr that does not fit must say so, not pack to some other place.
	for shift := range 60 {
		far := a.At(r.next, 0).Add(1 << shift)
		if w, fits := far.Pack(); fits {
			equal("unpacked", must(gex.Unpack[int32](w)), far)
		}
	}
}

// ptrTravels hands a Ptr to the next rank in a segment, in a payload and in an argument.
func ptrTravels(r *rank) {
	s := must(gex.NewSegment[int](r.c, mk.Host, 3))
	r.cleanups = append(r.cleanups, s.Close)
	mailbox := alloc[gex.Ptr[int]](r, 1)
	arrived := make(chan gex.Ptr[int], 2)
	h := r.register("ptr", func(_ *gex.Handler, m *am.Message) {
		var p gex.Ptr[int]
		q, err := gex.Unpack[int](m.Args()[0])
		if err == nil {
			err = p.UnmarshalBinary(m.Payload())
		}
		if err != nil {
			r.Errorf("%v", err)
		}
		arrived <- p
		arrived <- q
	})
	ok(gex.PutVal(r.c, mailbox.At(r.next, 0), s.At(0)))
	packed, _ := s.At(2).Pack()
	ok(h.Request(r.next, must(s.At(1).MarshalBinary()), packed))
	for i, p := range []gex.Ptr[int]{<-arrived, <-arrived} {
		ok(gex.PutVal(r.c, p, 101+i))
	}
	ok(gex.PutVal(r.c, mailbox.Local()[0], 100))
	r.barrier()
	same("segment", s.Local(), []int{100, 101, 102})
}

func castAndField(r *rank) {
	a := alloc[particle](r, 3)
	p := a.At(r.next, 1)
	y := must(gex.Field(p, func(p *particle) *float64 { return &p.Position[1] }))
	hits := must(gex.Field(p, func(p *particle) *uint32 { return &p.Hits }))
	raw := must(gex.Cast[byte](p))
	ok(gex.PutVal(r.c, y, 2.5))
	ok(gex.PutVal(r.c, y.Add(1), 3.5))
	must(gex.FetchAdd(r.c, hits, 9))
	ok(gex.PutVal(r.c, raw, 4))
	equal("cast back", must(gex.Cast[particle](raw.Add(int(unsafe.Sizeof(particle{}))))), p.Add(1))
	r.barrier()
	same("array", a.Local(), []particle{{}, {4, [3]float64{0, 2.5, 3.5}, 9}, {}})
}

func direct(r *rank) {
	a, w := alloc[int](r, r.n), wrapped[int](r, 4)
	for owner := range r.n {
		view, has := gex.Direct(r.c, a.At(owner, r.me), 1)
		buf, hasBuf := gex.BufOf(r.c, a.At(owner, r.me), 1)
		equal(fmt.Sprint("Direct to rank ", owner), has, r.maps(owner))
		equal(fmt.Sprint("BufOf rank ", owner), hasBuf, has)
		if has {
			assert(len(view) == 1 && cap(view) == 1, "Direct gave length %d, capacity %d", len(view), cap(view))
			assert(buf.Len() == 1 && &buf.Local()[0] == &view[0], "BufOf and Direct differ")
			view[0] = r.me + 1
		} else {
			ok(gex.PutVal(r.c, a.At(owner, r.me), r.me+1))
		}
		view, has = gex.Direct(r.c, w.at(owner, 1), 3)
		equal("Direct to wrapped memory", has, owner == r.me)
		assert(!has || &view[0] == &w.local[1], "Direct gave other memory than was wrapped")

		for _, bad := range [][2]int{{0, r.n + 1}, {-1, 1}, {r.n, 1}, {0, -1}, {0, 1 << 61}} {
			_, has = gex.Direct(r.c, a.At(owner, bad[0]), bad[1])
			_, hasBuf = gex.BufOf(r.c, a.At(owner, bad[0]), bad[1])
			assert(!has && !hasBuf, "access to %d elements at %d of %d", bad[1], bad[0], r.n)
		}
	}
	_, has := gex.Direct(r.c, gex.Ptr[int]{}, 1)
	assert(!has, "access through a nil Ptr")
	r.barrier()
	for i, got := range a.Local() {
		equal("stored", got, i+1)
	}
}

func segmentByOneRank(r *rank) {
	const n = 5000
	owner := r.common.IntN(r.n)
	var s *gex.Segment[uint16]
	var base gex.Ptr[uint16]
	if r.me == owner {
		s = must(gex.NewSegment[uint16](r.c, mk.Host, n))
		same("new segment", s.Local(), make([]uint16, n))
		assert(s.Buf().Len() == n && &s.Buf().Local()[0] == &s.Local()[0], "Buf and Local differ")
		assert(s.Buf().Kind() == mk.Host, "Buf has kind %v", s.Buf().Kind())
		base = s.At(0)
		empty := must(gex.NewSegment[uint16](r.c, mk.Host, 0))
		equal("empty segment", len(empty.Local()), 0)
		ok(empty.Close())
	}
	base = gather(r, base)[owner]
	ok(gex.PutVal(r.c, base.Add(n-1-r.me), uint16(r.me+1)))
	r.barrier()
	if r.me == owner {
		for i := range r.n {
			equal("stored", s.Local()[n-1-i], uint16(i+1))
		}
		ok(s.Close())
		ok(s.Close())
	}
}

// wrappedSegment wraps the middle of a buffer, which stays the program's after Close.
func wrappedSegment(r *rank) {
	for _, allocate := range []func(*mk.Kind, int) (mk.Buf[byte], error){mk.Alloc[byte], mk.AllocPinned[byte]} {
		buf := must(allocate(mk.Host, 100))
		ok(mk.Copy(buf, mk.Of(filled[byte](100, 1))))
		s := must(gex.WrapSegment(r.c, buf.Slice(3, 13)))
		equal("address", s.Buf().Addr(), buf.Addr()+3)
		equal("length", len(s.Local()), 10)
		theirs := gather(r, s.At(0))[r.next]
		equal("earlier contents", must(gex.GetVal(r.c, theirs)), 1)
		ok(gex.Put(r.c, theirs, filled[byte](10, 2)))
		r.refused(gex.Put(r.c, theirs, filled[byte](11, 3)), gex.ErrBounds)
		r.refused(gex.PutVal(r.c, theirs.Add(-1), 3), gex.ErrBounds)
		r.barrier()
		ok(s.Close())
		same("buffer", buf.Local(), slices.Concat(filled[byte](3, 1), filled[byte](10, 2), filled[byte](87, 1)))
		r.panics("Slice past the end", func() { buf.Slice(0, 101) })
		r.panics("Slice backwards", func() { buf.Slice(5, 4) })
		ok(buf.Free())
	}
}

func unevenArray(r *rank) {
	length := func(rank int) int { return (rank + 1) % 3 * 1001 } // some are empty
	a := alloc[float32](r, length(r.me))
	same("new array", a.Local(), make([]float32, length(r.me)))
	equal("Buf's length", a.Buf().Len(), length(r.me))
	r.barrier()
	for owner := range r.n {
		equal("Len", a.Len(owner), length(owner))
		r.refused(gex.PutVal(r.c, a.At(owner, length(owner)), 1), gex.ErrBounds)
	}
	ok(gex.Put(r.c, a.At(r.next, 0), filled(a.Len(r.next), float32(r.me+1))))
	r.barrier()
	allEqual("array", a.Buf().Local(), float32(r.prev+1))
	for _, bad := range []int{-1, r.n} {
		r.panics("At with a bad rank", func() { a.At(bad, 0) })
		r.panics("Len with a bad rank", func() { a.Len(bad) })
	}
}

// plainClass is the least that a class needs to hold segments: host memory that no other process can map.
var plainClass = sync.OnceValue(func() string {
	mk.Register(&mk.Class{Name: "plainhost", SegmentCreate: func(args mk.SegmentCreateArgs) (mk.Memory, error) {
		return mk.Memory{Host: bytesOf(make([]uint64, args.Bytes/8+1))[:args.Bytes]}, nil
	}})
	return "plainhost"
})

// mixedKinds gives even ranks a kind of the program's own.
func mixedKinds(r *rank) {
	equal("devices", must(mk.Count(plainClass())), 1)
	kind := must(mk.Open(either(r.me%2 == 0, "plainhost:0", "host")))
	a := must(gex.Alloc[int](r.ctx, r.world, kind, 2))
	assert(a.Buf().Kind() == kind, "the array has kind %v, want %v", a.Buf().Kind(), kind)
	if kind != mk.Host {
		r.refused(kind.Close(), nil, "segment")
	}
	ok(gex.PutVal(r.c, a.At(r.next, 0), r.me+1))
	r.barrier()
	ok(gex.Copy(r.c, a.At(r.prev, 1), a.At(r.next, 0), 1))
	r.barrier()
	ok(kind.Sync())
	same("array", a.Local(), []int{r.prev + 1, r.next + 1})
	ok(a.Close(r.ctx))
	ok(kind.Close())
	if kind != mk.Host {
		r.refused(errOf(gex.NewSegment[int](r.c, kind, 1)), gex.ErrClosed)
	}
}

// segmentsComeAndGo checks that a new segment is zeroed and that no old Ptr reaches it.
func segmentsComeAndGo(r *rank) {
	var stale []gex.Ptr[int]
	for round := range 12 {
		s := must(gex.NewSegment[int](r.c, mk.Host, 600))
		theirs := gather(r, s.At(599))[r.next]
		for _, p := range stale {
			r.refused(gex.PutVal(r.c, p, -1), gex.ErrClosed)
		}
		equal("new memory", must(gex.GetVal(r.c, theirs)), 0)
		ok(gex.PutVal(r.c, theirs, round+1))
		r.barrier()
		equal("stored", s.Local()[599], round+1)
		ok(s.Close())
		stale = append(stale, theirs)
	}
}

// closeRacesTransfers closes rank 0's segment under fire. Each transfer succeeds or gets ErrClosed.
func closeRacesTransfers(r *rank) {
	const share = 20000
	for _, wrap := range []bool{false, true} {
		var s *gex.Segment[byte]
		own := make([]byte, r.n*share)
		if wrap {
			s = must(gex.WrapSegment(r.c, mk.Of(own)))
		} else {
			s = must(gex.NewSegment[byte](r.c, mk.Host, len(own)))
		}
		target := gather(r, s.At(0))[0].Add(r.me * share)
		started := r.newGate()
		r.together(2, func(g int) {
			if g == 1 {
				if r.me == 0 {
					for from := range r.n {
						started.await(from)
					}
					ok(s.Close())
					clear(own) // nothing may write here any more
				}
				return
			}
			data := filled[byte](share, 1)
			err := gex.Put(r.c, target, data)
			started.notify(0)
			for ; err == nil; runtime.Gosched() {
				if err = gex.Put(r.c, target, data); err == nil {
					err = gex.Get(r.c, data[:100], target)
				}
			}
			r.refused(err, gex.ErrClosed)
		})
		r.barrier()
		allEqual("wrapped memory after Close", own, 0)
		ok(s.Close())
	}
}

type listNode struct {
	Next  gex.Ptr[listNode]
	Value int
}

// heapList has every rank push nodes from its heap on one lock-free stack, then walk it.
func heapList(r *rank) {
	const each = 15
	heap := r.c.NewHeap(mk.Host)
	r.cleanups = append(r.cleanups, heap.Close)
	head := alloc[uint64](r, 1).At(0, 0)
	for i := range each {
		node := must(gex.New[listNode](heap, 1))
		equal("a heap's rank", node.Rank(), r.me)
		packed, fits := node.Pack()
		assert(fits, "%v does not pack", node)
		for seen := uint64(0); ; {
			ok(gex.PutVal(r.c, node, listNode{must(gex.Unpack[listNode](seen)), r.me*each + i}))
			old := must(gex.CompareAndSwap(r.c, head, seen, packed))
			if old == seen {
				break
			}
			seen = old
		}
	}
	r.barrier()
	visits := make([]int, r.n*each)
	for p := must(gex.Unpack[listNode](must(gex.Load(r.c, head)))); !p.IsNil(); {
		node := must(gex.GetVal(r.c, p))
		visits[node.Value]++
		p = node.Next
	}
	allEqual("visits", visits, 1)
}

func heapFromManyGoroutines(r *rank) {
	heap := r.c.NewHeap(mk.Host)
	r.together(4, func(g int) {
		for i := range 100 {
			n := 1 + i*i%300
			p := must(gex.New[int](heap, n))
			view, _ := gex.Direct(r.c, p, n)
			same("new piece", view, make([]int, n))
			copy(view, filled(n, g+1))
			runtime.Gosched()
			allEqual("piece", view, g+1)
			ok(gex.Free(heap, p))
		}
	})
	ok(heap.Close())
}
