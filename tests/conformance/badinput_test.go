package conformance

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// The collectives that follow each case show that the job goes on.
var badInputCases = []testCase{
	{"bad-range", badRanges, anyJob},
	{"bad-range-that-overflows", overflowingRanges, anyJob},
	{"bad-strides", badStrides, anyJob},
	{"bad-ptr-nil", nilPtr, anyJob},
	{"bad-ptr-stale", stalePtrs, anyJob},
	{"bad-ptr-made-up", madeUpPtrs, anyJob},
	{"bad-alignment", badAlignment, anyJob},
	{"bad-element-type", badElementTypes, anyJob},
	{"bad-op", badOps, anyJob},
	{"bad-signal", badSignals, anyJob},
	{"bad-message", badMessages, anyJob},
	{"bad-reply", badReplies, anyJob},
	{"bad-reply-to-unseen-segment", badReplyToUnseenSegment, ownClient},
	{"bad-size", badSizes, anyJob},
	{"bad-size-on-one-rank", oneRankAsksTooMuch, anyJob},
	{"bad-free", badFrees, anyJob},
	{"bad-collective-arguments", badCollectiveArguments, anyJob},
	{"bad-blocks-and-counts", badBlocks, anyJob},
}

// everyUse tries each operation that takes a Ptr on the word at bad. Where one takes a second Ptr, it gets good.
func everyUse(r *rank, h *gex.Handler, bad, good gex.Ptr[uint64], outcome func(err error)) {
	buf, old := []uint64{5}, uint64(5)
	one := gex.Dim{Count: 1, DstStride: 1, SrcStride: 1}
	signalAt := func(p gex.Ptr[uint64]) gex.Signal { return gex.Signal{At: p, Op: gex.Set, Value: 5} }
	outcome(gex.Put(r.c, bad, buf))
	outcome(gex.Get(r.c, buf, bad))
	outcome(gex.Copy(r.c, bad, good, 1))
	outcome(gex.Copy(r.c, good, bad, 1))
	outcome(gex.PutVal(r.c, bad, 5))
	outcome(errOf(gex.GetVal(r.c, bad)))
	outcome(r.wait(gex.PutNB(r.c, bad, buf)))
	outcome(r.wait(gex.GetNB(r.c, buf, bad)))
	outcome(r.wait(gex.CopyNB(r.c, bad, good, 1)))
	outcome(r.wait(gex.CopyNB(r.c, good, bad, 1)))
	outcome(errOf(gex.Load(r.c, bad)))
	outcome(gex.Store(r.c, bad, 5))
	outcome(errOf(gex.FetchAdd(r.c, bad, 5)))
	outcome(errOf(gex.FetchOp(r.c, bad, gex.Or, 5)))
	outcome(errOf(gex.CompareAndSwap(r.c, bad, 0, 5)))
	outcome(gex.PutSignal(r.c, bad, buf, signalAt(good)))
	outcome(gex.PutSignal(r.c, good, buf, signalAt(bad)))
	outcome(r.wait(gex.PutSignalNB(r.c, bad, buf, signalAt(good))))
	outcome(gex.CopySignal(r.c, bad, good, 1, signalAt(good)))
	outcome(gex.CopySignal(r.c, good, bad, 1, signalAt(good)))
	outcome(r.wait(gex.CopySignalNB(r.c, good, good, 1, signalAt(bad))))
	outcome(r.batch(func(b *gex.Batch) { gex.PutNBI(b, bad, buf) }))
	outcome(r.batch(func(b *gex.Batch) { gex.GetNBI(b, buf, bad) }))
	outcome(r.batch(func(b *gex.Batch) { gex.CopyNBI(b, bad, good, 1) }))
	outcome(r.batch(func(b *gex.Batch) { gex.CopyNBI(b, good, bad, 1) }))
	outcome(r.batch(func(b *gex.Batch) { gex.PutValNBI(b, bad, 5) }))
	outcome(r.batch(func(b *gex.Batch) { gex.PutStridedNBI(b, bad, buf, one) }))
	outcome(r.batch(func(b *gex.Batch) { gex.GetStridedNBI(b, buf, bad, one) }))
	outcome(r.batch(func(b *gex.Batch) { gex.CopyStridedNBI(b, bad, good, one) }))
	outcome(r.batch(func(b *gex.Batch) { gex.CopyStridedNBI(b, good, bad, one) }))
	outcome(r.batch(func(b *gex.Batch) { gex.UpdateNBI(b, bad, gex.Sum, 5) }))
	outcome(r.batch(func(b *gex.Batch) { gex.FetchOpNBI(b, &old, bad, gex.Sum, 5) }))
	outcome(r.batch(func(b *gex.Batch) { gex.CompareAndSwapNBI(b, &old, bad, 0, 5) }))
	outcome(r.batch(func(b *gex.Batch) { gex.SignalNBI(b, signalAt(bad)) }))
	if raw, err := gex.Cast[byte](bad); err == nil {
		outcome(h.RequestLong(raw, []byte{5, 5, 5, 5, 5, 5, 5, 5}))
	}
	assert(buf[0] == 5 && old == 5, "a failed operation changed its caller's memory")
	_, has := gex.Direct(r.c, bad, 1)
	_, hasBuf := gex.BufOf(r.c, bad, 1)
	assert(!has && !hasBuf, "load/store access to %v", bad)
}

func (r *rank) neverRuns() *gex.Handler {
	return r.register("never", func(*gex.Handler, *am.Message) { r.Errorf("a refused message was delivered") })
}

func badRanges(r *rank) {
	const words = 1001 // 8008 bytes, which is no page's end
	h := r.neverRuns()
	onBothMemories(r, words, func(g region[uint64]) {
		good := g.at(r.next, 0)
		everyUse(r, h, g.at(r.next, words), good, func(err error) { r.refused(err, gex.ErrBounds, 8008) })
		everyUse(r, h, g.at(r.next, -1), good, func(err error) { r.refused(err, gex.ErrBounds) })
		r.refused(errOf(gex.WaitUntil(r.ctx, r.c, g.at(r.me, words), gex.EQ, 0)), gex.ErrBounds)
		r.barrier()
		allEqual("memory", g.local, 0)
	})

	// A long transfer that overruns by one byte moves nothing, and its error gives all the numbers.
	const size, at = 3 * am.MaxMedium, 77
	onBothMemories(r, size, func(g region[byte]) {
		for _, f := range r.forms() {
			buf := filled[byte](size-at+1, 1)
			r.refused(f.put(g.at(r.next, at), buf), gex.ErrBounds, "put", len(buf), at, size, "rank")
			r.refused(f.get(buf, g.at(r.next, at)), gex.ErrBounds, "get", len(buf), at, size, "rank")
			r.refused(f.copy(g.at(r.next, at), g.at(r.prev, 0), len(buf)), gex.ErrBounds, "copy", len(buf), at, size)
			r.refused(h.RequestLong(g.at(r.next, at), buf), gex.ErrBounds, len(buf), at, size)
			allEqual("buffer", buf, 1)
		}
		r.barrier()
		allEqual("memory", g.local, 0)
	})
}

// overflowingRanges uses indices and counts whose size in bytes wraps round to something small.
func overflowingRanges(r *rank) {
	h := r.neverRuns()
	g := allocated[uint64](r, 4)
	good := g.at(r.next, 0)
	for _, i := range []int{1 << 29, 1 << 32, 1 << 45, 1 << 61, 1<<61 + 1, math.MaxInt, math.MinInt, -(1 << 61)} {
		everyUse(r, h, good.Add(i), good, func(err error) { r.refused(err, gex.ErrBounds) })
		r.refused(gex.Copy(r.c, good, good.Add(1), i), nil)
		r.refused(r.wait(gex.CopyNB(r.c, good, good.Add(1), i)), nil)
		r.refused(r.batch(func(b *gex.Batch) { gex.CopyNBI(b, good, good.Add(1), i) }), nil)
		r.refused(gex.CopySignal(r.c, good, good.Add(1), i, gex.Signal{At: good, Op: gex.Set, Value: 1}), nil)
	}
	r.refused(gex.PutVal(r.c, good.Add(1<<60).Add(1<<60), 1), gex.ErrBounds)
	r.refused(gex.PutVal(r.c, alloc[uint64](r, 1).At(r.next, 1<<61), 1), gex.ErrBounds)
	r.refused(gex.Copy(r.c, good, good, -1), nil, -1)
	r.barrier()
	allEqual("memory", g.local, 0)
}

func badStrides(r *rank) {
	const n = 100
	dim := func(count, dst, src int) gex.Dim { return gex.Dim{Count: count, DstStride: dst, SrcStride: src} }
	onBothMemories(r, n, func(g region[int]) {
		p, buf := g.at(r.next, 0), filled(n, 1)
		for _, dims := range [][]gex.Dim{
			{dim(11, 10, 1)},                 // the last element overruns the destination
			{dim(11, 1, 10)},                 // or the source
			{dim(10, 1, 1), dim(10, 11, 10)}, // only in the outer dimension
			{dim(2, -1, 1)},                  // before the start
			{dim(2, 1, -1)},
			{dim(-1, 1, 1)},
			{dim(2, 1<<61, 1)},     // the byte offset wraps to 0
			{dim(5, 1<<62, 1<<62)}, // the element offset wraps to 0
			{dim(2, math.MinInt, 1)},
			{dim(1<<32, 1, 1), dim(1<<32, 1, 1)}, // the count wraps to 0
		} {
			for _, start := range []func(b *gex.Batch){
				func(b *gex.Batch) { gex.PutStridedNBI(b, p, buf, dims...) },
				func(b *gex.Batch) { gex.GetStridedNBI(b, buf, p, dims...) },
				func(b *gex.Batch) { gex.CopyStridedNBI(b, p, g.at(r.prev, 0), dims...) },
			} {
				assert(r.batch(start) != nil, "no error for %v on %d elements", dims, n)
			}
		}
		allEqual("buffer", buf, 1)
		r.barrier()
		allEqual("memory", g.local, 0)
	})
}

func nilPtr(r *rank) {
	var null gex.Ptr[uint64]
	h, g := r.neverRuns(), allocated[uint64](r, 1)
	everyUse(r, h, null, g.at(r.next, 0), func(err error) { r.refused(err, gex.ErrBounds, "nil") })
	everyUse(r, h, null.Add(1), g.at(r.next, 0), func(err error) { r.refused(err, gex.ErrBounds) })
	r.refused(errOf(gex.WaitUntil(r.ctx, r.c, null, gex.EQ, 0)), gex.ErrBounds, "nil")
	r.refused(r.batch(func(b *gex.Batch) { gex.FetchOpNBI(b, nil, g.at(r.next, 0), gex.Sum, 1) }), nil, "nil")
	r.refused(r.batch(func(b *gex.Batch) { gex.CompareAndSwapNBI(b, nil, g.at(r.next, 0), 0, 1) }), nil, "nil")
	r.barrier()
	allEqual("memory", g.local, 0)
}

func stalePtrs(r *rank) {
	h, g := r.neverRuns(), allocated[uint64](r, 1)
	kept := make([]uint64, 1)
	used, unused := must(gex.NewSegment[uint64](r.c, mk.Host, 1)), must(gex.NewSegment[uint64](r.c, mk.Host, 1))
	wrap := must(gex.WrapSegment(r.c, mk.Of(kept)))
	array := must(gex.Alloc[uint64](r.ctx, r.world, mk.Host, 1))
	heap := r.c.NewHeap(mk.Host)
	mine := [...]gex.Ptr[uint64]{unused.At(0), used.At(0), wrap.At(0), array.At(r.me, 0), must(gex.New[uint64](heap, 1))}
	theirs := gather(r, mine)[r.next]
	for _, p := range theirs[1:] {
		equal("before Close", must(gex.GetVal(r.c, p)), 0)
	}
	r.barrier()
	for range 2 { // Close may be repeated
		ok(errors.Join(used.Close(), unused.Close(), wrap.Close(), heap.Close(), array.Close(r.ctx)))
	}
	r.barrier()
	for i, p := range theirs {
		everyUse(r, h, p, g.at(r.next, 0), func(err error) { r.refused(err, gex.ErrClosed, "segment") })
		r.refused(gex.PutVal(r.c, mine[i], 1), gex.ErrClosed)
		r.refused(errOf(gex.WaitUntil(r.ctx, r.c, mine[i], gex.EQ, 1)), gex.ErrClosed)
	}
	r.refused(gex.PutVal(r.c, used.At(0), 1), gex.ErrClosed)
	r.refused(gex.PutVal(r.c, array.At(r.next, 0), 1), gex.ErrClosed)
	r.refused(errOf(gex.New[int](heap, 1)), gex.ErrClosed)
	r.refused(gex.Free(heap, mine[4]), gex.ErrClosed)
	r.barrier()
	allEqual("memory", slices.Concat(g.local, kept), 0)

	// Closing a segment ends a wait on it.
	s := must(gex.NewSegment[uint64](r.c, mk.Host, 1))
	word := s.At(0)
	r.together(2, func(id int) {
		if id == 0 {
			r.refused(errOf(gex.WaitUntil(r.ctx, r.c, word, gex.EQ, 1)), gex.ErrClosed)
		} else {
			time.Sleep(moment)
			ok(s.Close())
		}
	})
}

// madeUpPtrs damages a Ptr's encodings, as a program that read one from the wrong place would.
func madeUpPtrs(r *rank) {
	good := alloc[uint64](r, 1).At(r.next, 0)
	encoded := must(good.MarshalBinary())
	var p gex.Ptr[uint64]
	r.refused(p.UnmarshalBinary(encoded[:len(encoded)-1]), nil, len(encoded)-1)
	r.refused(p.UnmarshalBinary(append(slices.Clone(encoded), 0)), nil, len(encoded)+1)
	r.refused(p.UnmarshalBinary(nil), nil)
	try := func(p gex.Ptr[uint64]) {
		err := errOf(gex.GetVal(r.c, p))
		if p.Rank() < 0 || p.Rank() >= r.n {
			r.refused(err, gex.ErrBounds)
		}
		assert(errors.Is(err, gex.ErrBounds) || errors.Is(err, gex.ErrClosed), "reading %v gave %v", p, err)
	}
	for i := range encoded {
		damaged := slices.Clone(encoded)
		damaged[i] ^= 0x80 // far enough to miss every segment that is open
		if p.UnmarshalBinary(damaged) == nil {
			try(p)
		}
	}
	if p, err := gex.Unpack[uint64](math.MaxUint64); err == nil {
		try(p)
	}
}

func badAlignment(r *rank) {
	// Whichever of Cast and the atomic notices, an atomic never runs on a misaligned word.
	tryWordAt := func(raw gex.Ptr[byte]) {
		p, err := gex.Cast[uint64](raw)
		if err != nil {
			r.refused(err, nil, "align")
			return
		}
		var old uint64
		r.refused(errOf(gex.Load(r.c, p)), nil, "align")
		r.refused(gex.Store(r.c, p, 1), nil, "align")
		r.refused(errOf(gex.FetchAdd(r.c, p, 1)), nil, "align")
		r.refused(errOf(gex.CompareAndSwap(r.c, p, 0, 1)), nil, "align")
		r.refused(r.batch(func(b *gex.Batch) { gex.UpdateNBI(b, p, gex.Sum, 1) }), nil, "align")
		r.refused(r.batch(func(b *gex.Batch) { gex.FetchOpNBI(b, &old, p, gex.Sum, 1) }), nil, "align")
		r.refused(gex.PutSignal(r.c, raw, []byte{1}, gex.Signal{At: p, Op: gex.Set, Value: 1}), nil, "align")
	}
	onBothMemories(r, 4, func(g region[uint64]) {
		raw := must(gex.Cast[byte](g.at(r.next, 1)))
		tryWordAt(raw.Add(1))
		tryWordAt(raw.Add(4))

		// A Ptr's encoding does not say what it points to.
		var p gex.Ptr[uint32]
		if p.UnmarshalBinary(must(raw.Add(2).MarshalBinary())) == nil {
			r.refused(errOf(gex.FetchAdd(r.c, p, 1)), nil, "align")
		}
		r.barrier()
		allEqual("memory", g.local, 0)
	})

	// In a segment that starts at an odd address, an offset of 0 is misaligned.
	backing := make([]uint64, 4)
	s := must(gex.WrapSegment(r.c, mk.Of(bytesOf(backing)[1:])))
	tryWordAt(gather(r, s.At(0))[r.next])
	r.barrier()
	ok(s.Close())
	allEqual("memory", backing, 0)
}

func badElementTypes(r *rank) {
	type nested struct {
		Count int
		Inner [2]struct{ Name string }
	}
	refusesType[*int](r)
	refusesType[string](r)
	refusesType[[]byte](r)
	refusesType[map[int]int](r)
	refusesType[chan int](r)
	refusesType[func()](r)
	refusesType[any](r)
	refusesType[unsafe.Pointer](r)
	refusesType[nested](r)

	var outside int
	p := alloc[particle](r, 1).At(r.me, 0)
	r.refused(errOf(gex.Field(p, func(*particle) *int { return &outside })), nil)
	r.refused(errOf(gex.Field(p, func(*particle) *int { return nil })), nil)
	r.refused(errOf(gex.Field(gex.Ptr[particle]{}, func(p *particle) *uint32 { return &p.Hits })), gex.ErrBounds, "nil")
}

func refusesType[T any](r *rank) {
	name := reflect.TypeFor[T]().String()
	s, heap := must(gex.NewSegment[uint64](r.c, mk.Host, 8)), r.c.NewHeap(mk.Host)
	packed, _ := s.At(0).Pack()
	var p gex.Ptr[T]
	for _, err := range []error{
		errOf(gex.NewSegment[T](r.c, mk.Host, 1)),
		errOf(gex.WrapSegment(r.c, mk.Of(make([]T, 1)))),
		errOf(gex.Alloc[T](r.ctx, r.world, mk.Host, 1)),
		errOf(gex.New[T](heap, 1)),
		errOf(mk.Alloc[T](mk.Host, 1)),
		errOf(gex.Cast[T](s.At(0))),
		errOf(gex.Unpack[T](packed)),
		p.UnmarshalBinary(must(s.At(0).MarshalBinary())),
		coll.Broadcast(r.ctx, r.world, make([]T, 1), 0),
		r.wait(coll.BroadcastNB(r.world, make([]T, 1), 0)),
		coll.AllGather(r.ctx, r.world, make([]T, r.n), make([]T, 1)),
		r.wait(coll.AllGatherNB(r.world, make([]T, r.n), make([]T, 1))),
		coll.AllToAll(r.ctx, r.world, make([]T, r.n), make([]T, r.n)),
		coll.Gather(r.ctx, r.world, make([]T, r.n), make([]T, 1), 0),
		coll.Scatter(r.ctx, r.world, make([]T, 1), make([]T, r.n), 0),
		coll.AllGatherV(r.ctx, r.world, make([]T, r.n), make([]T, 1), filled(r.n, 1)),
		r.wait(coll.AllToAllVNB(r.world, make([]T, r.n), filled(r.n, 1), make([]T, r.n), filled(r.n, 1))),
		coll.AllReduceFunc(r.ctx, r.world, make([]T, 1), make([]T, 1), func(_, _ []T) {}),
	} {
		r.refused(err, nil, name, "pointer")
	}
	ok(errors.Join(s.Close(), heap.Close()))
}

func badOps(r *rank) {
	const noSuchOp = gex.Op(99)
	for _, op := range []gex.Op{gex.And, gex.Or, gex.Xor} {
		lacksAtomic[float32](r, op)
		lacksAtomic[celsius](r, op)
		lacksReduction[float64](r, op)
		lacksReduction[mk.Float16](r, op)
	}
	lacksAtomic[int64](r, gex.Avg)
	lacksAtomic[float64](r, gex.Avg)
	lacksAtomic[uint32](r, noSuchOp)
	lacksReduction[int32](r, gex.Set)
	lacksReduction[int32](r, noSuchOp)
}

func lacksAtomic[T gex.Word](r *rank, op gex.Op) {
	a := alloc[T](r, 1)
	p, old := a.At(r.next, 0), T(1)
	r.refused(errOf(gex.FetchOp(r.c, p, op, 3)), errors.ErrUnsupported, op)
	r.refused(r.batch(func(b *gex.Batch) { gex.UpdateNBI(b, p, op, 3) }), errors.ErrUnsupported, op)
	r.refused(r.batch(func(b *gex.Batch) { gex.FetchOpNBI(b, &old, p, op, 3) }), errors.ErrUnsupported, op)
	r.barrier()
	assert(a.Local()[0] == 0 && old == 1, "%v changed memory", op)
}

func lacksReduction[T mk.Number](r *rank, op gex.Op) {
	dst, src := make([]T, 3), make([]T, 3)
	repeatInto(bytesOf(src), []byte{1})
	r.refused(coll.AllReduce(r.ctx, r.world, dst, src, op), errors.ErrUnsupported, op)
	r.refused(coll.Reduce(r.ctx, r.world, dst, src, op, 0), errors.ErrUnsupported, op)
	r.refused(r.wait(coll.AllReduceNB(r.world, dst, src, op)), errors.ErrUnsupported, op)
	r.refused(r.wait(coll.ReduceNB(r.world, dst, src, op, 0)), errors.ErrUnsupported, op)
	r.refused(coll.Scan(r.ctx, r.world, dst, src, op), errors.ErrUnsupported, op)
	r.refused(r.wait(coll.ExScanNB(r.world, dst, src, op)), errors.ErrUnsupported, op)
	r.refused(coll.ReduceScatter(r.ctx, r.world, dst, slices.Repeat(src, r.n), op), errors.ErrUnsupported, op)
	allEqual("dst", bytesOf(dst), 0)
}

func badSignals(r *rank) {
	onBothMemories(r, 2, func(g region[uint64]) {
		data, word, one := g.at(r.next, 0), g.at(r.next, 1), []uint64{1}
		for _, op := range []gex.Op{gex.Prod, gex.Max, gex.Xor, gex.Avg} {
			s := gex.Signal{At: word, Op: op, Value: 1}
			r.refused(gex.PutSignal(r.c, data, one, s), nil, op)
			r.refused(gex.CopySignal(r.c, data, word, 1, s), nil, op)
			r.refused(r.batch(func(b *gex.Batch) { gex.SignalNBI(b, s) }), nil, op)
		}
		// A signal vouches for the writes before it, so it is not sent after one that failed.
		r.refused(r.batch(func(b *gex.Batch) {
			gex.PutNBI(b, data.Add(2), one)
			gex.SignalNBI(b, gex.Signal{At: word, Op: gex.Set, Value: 1})
		}), gex.ErrBounds)
		r.refused(errOf(gex.WaitUntil(r.ctx, r.c, g.at(r.me, 1), gex.Cmp(99), 0)), nil, 99)
		if r.n > 1 {
			elsewhere := gex.Signal{At: g.at(r.me, 1), Op: gex.Set, Value: 1}
			r.refused(gex.PutSignal(r.c, data, one, elsewhere), nil, "rank", r.me, r.next)
			r.refused(gex.CopySignal(r.c, data, word, 1, elsewhere), nil, "rank", r.me, r.next)
			r.refused(errOf(gex.WaitUntil(r.ctx, r.c, word, gex.EQ, 0)), nil, "rank", r.next)
		}
		r.barrier()
		allEqual("memory", g.local, 0)
	})
}

func badMessages(r *rank) {
	h, landing := r.neverRuns(), alloc[byte](r, 1)
	long, many := make([]byte, am.MaxMedium+1), make([]uint64, am.MaxArgs+1)
	senders := []func(to int, payload []byte, args ...uint64) error{
		h.Request,
		h.TryRequest,
		func(to int, payload []byte, args ...uint64) error {
			return r.batch(func(b *gex.Batch) { h.RequestNBI(b, to, payload, args...) })
		},
	}
	for _, send := range senders {
		r.refused(send(r.next, long), nil, len(long), am.MaxMedium)
		r.refused(send(r.next, nil, many...), nil, len(many), am.MaxArgs)
		r.refused(send(-1, nil), nil, "rank", -1)
		r.refused(send(r.n, nil), nil, "rank", r.n)
	}
	r.refused(h.RequestLong(landing.At(r.next, 0), []byte{1}, many...), nil, len(many), am.MaxArgs)
	r.refused(errOf(r.world.Register(r.ctx, "no function", nil)), nil)

	ok(h.Close(r.ctx))
	for _, send := range senders {
		r.refused(send(r.next, nil), gex.ErrClosed, "never")
	}
	r.refused(h.RequestLong(landing.At(r.next, 0), []byte{1}), gex.ErrClosed)
	r.barrier()
	allEqual("memory", landing.Local(), 0)
}

func badReplies(r *rank) {
	long, many := filled[byte](am.MaxMedium+1, 1), make([]uint64, am.MaxArgs+1)
	landing := alloc[byte](r, len(long))
	must(gex.GetVal(r.c, landing.At(r.prev, 0))) // so that this rank knows the segment's size
	var replies atomic.Int32
	answer := r.register("answer", func(h *gex.Handler, m *am.Message) {
		replies.Add(1)
		r.refused(h.Reply(m, nil), nil, "reply") // to a reply
	})
	ask := r.register("ask", func(_ *gex.Handler, m *am.Message) {
		home := landing.At(m.Source(), 0)
		r.refused(answer.Reply(m, long), nil, len(long), am.MaxMedium)
		r.refused(answer.Reply(m, nil, many...), nil, len(many), am.MaxArgs)
		r.refused(answer.ReplyLong(m, home, long), nil, len(long), am.MaxMedium)
		r.refused(answer.ReplyLong(m, home.Add(len(long)), long[:1]), gex.ErrBounds, len(long))
		r.refused(answer.ReplyLong(m, gex.Ptr[byte]{}, long[:1]), gex.ErrBounds)
		if r.n > 1 {
			r.refused(answer.ReplyLong(m, landing.At(r.me, 0), long[:1]), nil, "rank", r.me, m.Source())
		}
		if err := answer.Reply(m, nil); err != nil {
			r.Errorf("refused replies used up the one reply: %v", err)
		}
		r.refused(answer.Reply(m, nil), nil, "repl")
		r.refused(answer.ReplyLong(m, home, long[:1]), nil, "repl")
	})
	ok(ask.Request(r.next, nil))
	ok(r.batch(func(b *gex.Batch) { ask.RequestNBI(b, r.next, nil) }))
	ok(ask.Close(r.ctx))
	ok(answer.Close(r.ctx))
	equal("replies", replies.Load(), 2)
	allEqual("memory", landing.Local(), 0)
}

// badReplyToUnseenSegment overruns a segment that the replier has never used. A handler cannot wait to learn its size,
// so the error comes either from ReplyLong or from the owner's Close.
func badReplyToUnseenSegment(r *rank) {
	landing, never := wrapped[byte](r, 10), r.neverRuns()
	outcome := make(chan error, 1)
	ask := r.register("ask", func(_ *gex.Handler, m *am.Message) {
		outcome <- never.ReplyLong(m, landing.at(m.Source(), 0), filled[byte](11, 1))
	})
	ok(r.batch(func(b *gex.Batch) { ask.RequestNBI(b, r.next, nil) }))
	err := <-outcome
	if err != nil {
		r.refused(err, gex.ErrBounds, 11, 10)
	}
	if refusedAtOnce := gather(r, err != nil)[r.next]; !refusedAtOnce {
		r.refused(r.c.Close(r.ctx), gex.ErrBounds, 11, 10)
	}
	allEqual("memory", landing.local, 0)
}

// tooMuch is a count of 8-byte words, 32 TiB, that fits the address space but no machine's memory.
const tooMuch = 1 << 42

func badSizes(r *rank) {
	heap := r.c.NewHeap(mk.Host)
	for n, mention := range map[int]any{-1: -1, 1 << 61: 1 << 61, math.MaxInt: math.MaxInt, tooMuch: 8 * tooMuch} {
		r.refused(errOf(gex.NewSegment[uint64](r.c, mk.Host, n)), nil, mention)
		r.refused(errOf(gex.New[uint64](heap, n)), nil, mention)
		r.refused(errOf(mk.Alloc[uint64](mk.Host, n)), nil, mention)
	}
	r.refused(errOf(gex.NewSegment[byte](r.c, mk.Host, math.MaxInt)), nil, math.MaxInt)
	r.refused(errOf(gex.New[byte](heap, math.MaxInt)), nil, math.MaxInt)
	r.refused(errOf(gex.NewSegment[int](r.c, nil, 1)), nil, "kind")
	r.refused(errOf(gex.New[int](r.c.NewHeap(nil), 1)), nil, "kind")
	ok(gex.PutVal(r.c, must(gex.New[int](heap, 1)), 1))
	ok(heap.Close())
}

func oneRankAsksTooMuch(r *rank) {
	for _, bad := range [][2]int{{tooMuch, 8 * tooMuch}, {-3, -3}, {1 << 61, 1 << 61}} {
		culprit, n := r.common.IntN(r.n), 1000
		if r.me == culprit {
			n = bad[0]
		}
		err := errOf(gex.Alloc[uint64](r.ctx, r.world, mk.Host, n))
		r.refused(err, nil, fmt.Sprint("rank ", culprit), bad[1])
		assert(bad[0] != tooMuch || errors.Is(err, syscall.ENOMEM), "%v is not ENOMEM", err)
	}
	a := alloc[uint64](r, 1000)
	ok(gex.Put(r.c, a.At(r.next, 0), filled[uint64](1000, 1)))
	r.barrier()
	allEqual("the next array", a.Local(), 1)
}

func badFrees(r *rank) {
	heap, other := r.c.NewHeap(mk.Host), r.c.NewHeap(mk.Host)
	p := must(gex.New[int](heap, 100))
	must(gex.New[int](other, 100))
	ok(gex.Put(r.c, p, filled(100, 1)))
	r.refused(gex.Free(heap, p.Add(8)), nil)
	r.refused(gex.Free(other, p), nil)
	r.refused(gex.Free(heap, alloc[int](r, 1).At(r.me, 0)), nil)
	if theirs := gather(r, p)[r.next]; r.n > 1 {
		r.refused(gex.Free(heap, theirs), nil, "rank", r.next)
	}
	r.barrier()
	got := make([]int, 100)
	ok(gex.Get(r.c, got, p))
	allEqual("the piece", got, 1)
	ok(gex.Free(heap, p))
	r.refused(gex.Free(heap, p), nil)
	ok(errors.Join(heap.Close(), other.Close()))
}

// badCollectiveArguments has every rank make the same mistakes, which leaves the team whole.
func badCollectiveArguments(r *rank) {
	buf := filled(20*r.n+20, 1)
	for _, root := range []int{-1, r.n} {
		r.refused(coll.Broadcast(r.ctx, r.world, buf, root), nil, "root", root)
		r.refused(coll.Reduce(r.ctx, r.world, buf, buf, gex.Sum, root), nil, "root", root)
		r.refused(r.wait(coll.BroadcastNB(r.world, buf, root)), nil, "root", root)
	}
	r.refused(coll.AllReduce(r.ctx, r.world, buf[:13], buf[20:37], gex.Sum), nil, 13, 17)
	r.refused(r.wait(coll.AllReduceNB(r.world, buf[:17], buf[20:33], gex.Sum)), nil, 13, 17)
	r.refused(coll.Reduce(r.ctx, r.world, nil, buf[:17], gex.Sum, r.me), nil, 17)
	r.refused(coll.AllGather(r.ctx, r.world, buf[:13*r.n+1], filled(13, 2)), nil, 13*r.n+1, 13)
	r.refused(coll.AllReduce(r.ctx, r.world, buf[:10], buf[1:11], gex.Sum), nil, "overlap")
	r.refused(coll.Reduce(r.ctx, r.world, buf[9:19], buf[:10], gex.Sum, r.me), nil, "overlap")
	r.refused(coll.AllGather(r.ctx, r.world, buf[:10*r.n], buf[1:11]), nil, "overlap")
	if r.n > 1 {
		r.refused(coll.AllGather(r.ctx, r.world, buf[:10*r.n], buf[10*r.next:][:10]), nil, "overlap") // another rank's block
	}
	allEqual("buffer", buf, 1)
	sum := []int{1}
	ok(coll.AllReduce(r.ctx, r.world, sum, sum, gex.Sum))
	equal("the next reduction", sum[0], r.n)
}
