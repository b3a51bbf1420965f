package conformance

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/pieces/piecestest"
	"github.com/gogex/gogex/mk"
)

var accumulateCases = []testCase{
	{"accumulate-model", accumulateModel, anyJob},
	{"accumulate-contention", accumulateContention, anyJob},
	{"accumulate-bad-input", accumulateBadInput, anyJob},
}

// patchCases are for host memory.
var patchCases = []testCase{
	{"accumulate-under-two-names", accumulateUnderTwoNames, anyJob},
	{"accumulate-on-a-wrapped-neighbour", accumulateOnAWrappedNeighbour, peers},
	{"many-short-pieces", manyShortPieces, anyJob},
	{"no-allocation-in-patches", patchesAllocateNothing, withoutRace},
}

// TestAccumulateOnDevices has a class whose atomics are the host's, one that has none, and two whose atomics are kernels.
func TestAccumulateOnDevices(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, kinds := range [][]string{{"emu", "opencl"}, {"cuda", "hip"}} {
		t.Run(kinds[0]+"+"+kinds[1], func(t *testing.T) {
			t.Parallel()
			config := betweenHosts
			config.kinds = kinds
			config.running(accumulateCases).check(t)
		})
	}
}

func accumulateModel(r *rank) {
	const size = 144 << 10 // of each rank's part: more than a zone or a message
	onBothMemories(r, r.n*size/8, func(g region[uint64]) {
		accumulateIntegers[int](r, g, size)
		accumulateIntegers[int8](r, g, size)
		accumulateIntegers[int16](r, g, size)
		accumulateIntegers[int32](r, g, size)
		accumulateIntegers[uint8](r, g, size)
		accumulateIntegers[uint16](r, g, size)
		accumulateIntegers[uint32](r, g, size)
		accumulateIntegers[uint64](r, g, size)
		accumulateFloats(r, g, size, func(f float32) float32 { return f }, func(f float32) float32 { return f })
		accumulateFloats(r, g, size, func(f float64) float64 { return f }, func(f float64) float64 { return f })
		accumulateFloats(r, g, size, mk.NewFloat16, mk.Float16.Float32)
		accumulateFloats(r, g, size, mk.NewBFloat16, mk.BFloat16.Float32)
	})
}

type accumulatedInteger interface {
	int | int8 | int16 | int32 | uint8 | uint16 | uint32 | uint64
}

func accumulated[T accumulatedInteger | float32 | float64](op gex.Op, a, b T) T {
	switch op {
	case gex.Sum:
		return a + b
	case gex.Prod:
		return a * b
	case gex.Min:
		return min(a, b)
	case gex.Max:
		return max(a, b)
	}
	return b
}

func accumulateIntegers[T accumulatedInteger](r *rank, g region[uint64], size int) {
	ops := []gex.Op{gex.Sum, gex.Prod, gex.Min, gex.Max, gex.Set, gex.And, gex.Or, gex.Xor}
	accumulateEachWay(r, g, size, ops, func() T { return T(r.rng.Uint64()) }, func(op gex.Op, a, b T) T {
		switch op {
		case gex.And:
			return a & b
		case gex.Or:
			return a | b
		case gex.Xor:
			return a ^ b
		}
		return accumulated(op, a, b)
	})
}

func accumulateFloats[T mk.Number, F float32 | float64](r *rank, g region[uint64], size int, narrow func(F) T, widen func(T) F) {
	accumulateEachWay(r, g, size, []gex.Op{gex.Sum, gex.Prod, gex.Min, gex.Max, gex.Set},
		func() T { return narrow(F(2*r.rng.Float64() - 1)) },
		func(op gex.Op, a, b T) T { return narrow(accumulated(op, widen(a), widen(b))) })
}

// accumulateEachWay works in this rank's part of one rank's region, with operations and forms that it draws.
func accumulateEachWay[T mk.Number](r *rank, g region[uint64], size int, ops []gex.Op, value func() T, combine func(gex.Op, T, T) T) {
	unit := int(unsafe.Sizeof(value()))
	n, dst := size/unit, must(gex.Cast[T](g.at(r.rng.IntN(r.n), r.me*size/8)))
	values := make([]T, 1009)
	for i := range values {
		values[i] = value()
	}
	values = slices.Repeat(values, n/len(values)+2)
	want, got := slices.Clone(values[:n]), make([]T, n)
	ok(gex.Put(r.c, dst, want))
	for _, which := range r.rng.Perm(len(ops))[:3] {
		op := ops[which]
		src := values[1+r.rng.IntN(1000):][:n]
		c := piecestest.Case{Run: unit * (1 + r.rng.IntN(n>>r.rng.IntN(12)))}
		c.Pairs = []pieces.Pair{{Dst: unit * r.rng.IntN(n-c.Run/unit+1)}}
		switch at, some := dst.Add(c.Pairs[0].Dst/unit), src[:c.Run/unit]; r.rng.IntN(6) {
		case 0:
			ok(gex.Accumulate(r.c, at, some, op))
		case 1:
			ok(r.wait(gex.AccumulateNB(r.c, at, some, op)))
		case 2:
			ok(r.batch(func(b *gex.Batch) { gex.AccumulateNBI(b, at, some, op) }))
		default:
			c = r.drawStrided(size, unit, op)
			dims := []gex.Dim{{Count: c.Run / unit, DstStride: 1, SrcStride: 1}}
			for _, d := range c.Dims {
				dims = append(dims, gex.Dim{Count: d.Count, DstStride: d.DstStride / unit, SrcStride: d.SrcStride / unit})
			}
			ok(r.batch(func(b *gex.Batch) {
				gex.AccumulateStridedNBI(b, dst.Add(c.Origin.Dst/unit), src[c.Origin.Src/unit:], op, dims...)
				clear(dims)
			}))
		}
		for _, p := range c.Pairs {
			for i := range c.Run / unit {
				want[p.Dst/unit+i] = combine(op, want[p.Dst/unit+i], src[p.Src/unit+i])
			}
		}
		ok(gex.Get(r.c, got, dst))
		same(fmt.Sprintf("%v of %T to %v, in runs of %d bytes and %+v", op, src, dst, c.Run, c.Dims), got, want)
	}
}

// drawStrided now and then gives runs that overlap, unless the last to land would win.
func (r *rank) drawStrided(size, unit int, op gex.Op) piecestest.Case {
	if op != gex.Set && r.rng.IntN(4) == 0 {
		d := pieces.Dim{Count: 5, DstStride: r.rng.IntN(3) * unit, SrcStride: 4 * unit}
		c := piecestest.Case{Run: 3 * unit, Dims: []pieces.Dim{d}}
		for i := range d.Count {
			c.Pairs = append(c.Pairs, pieces.Pair{Dst: i * d.DstStride, Src: i * d.SrcStride})
		}
		return c
	}
	for {
		c := piecestest.Draw(r.rng, piecestest.Options{Size: size, MaxPieces: 300, Unit: unit, ForwardSrc: true})
		if !c.Listed && len(c.Dims) < pieces.MaxDims {
			return c
		}
	}
}

// accumulateContention has every rank accumulate on the same elements of rank 0, while atomics begin on one stretch after another.
func accumulateContention(r *rank) {
	contend(r, int64(1))
	contend(r, float32(1))
	const n, rounds = 5000, 15
	onBothMemories(r, n, func(g region[uint8]) {
		r.together(2, func(int) {
			for range rounds {
				ok(gex.Accumulate(r.c, g.at(0, 0), filled[uint8](n, 1), gex.Sum))
			}
		})
		if r.barrier(); r.me == 0 {
			allEqual("bytes", g.load(), uint8(2*rounds*r.n))
		}
	})
}

func contend[T int64 | float32](r *rank, one T) {
	stretch, stretches, rounds := 8<<10, 4, 8
	if !r.onHost() {
		stretch, stretches, rounds = 256, 1, 6
	}
	ones := filled(stretch, one)
	onBothMemories(r, stretch*stretches, func(g region[T]) {
		for at := 0; at < stretch*stretches; at += stretch {
			r.barrier()
			r.together(2, func(which int) {
				b := r.c.NewBatch()
				for round := range rounds {
					if gex.AccumulateNBI(b, g.at(0, at), ones, gex.Sum); which == 1 && round >= rounds/2 {
						for i := 0; i < stretch; i += 64 {
							gex.UpdateNBI(b, g.at(0, at+i), gex.Sum, one)
						}
						must(gex.FetchAdd(r.c, g.at(0, at+1), one))
					}
					ok(b.Wait(r.ctx))
				}
			})
		}
		if r.barrier(); r.me != 0 {
			return
		}
		for i, got := range g.load() {
			want := 2 * rounds * r.n
			if i%64 == 0 || i%stretch == 1 {
				want += rounds / 2 * r.n
			}
			if got != T(want) {
				panic(fmt.Sprintf("element %d is %v, want %d", i, got, want))
			}
		}
	})
}

// accumulateUnderTwoNames wraps part of a segment in another, and uses a source that overlaps its destination.
func accumulateUnderTwoNames(r *rank) {
	const n, skipped, rounds = 8000, 9000, 60
	a, ones := alloc[int64](r, skipped+n), filled[int64](n, 1)
	part := must(gex.WrapSegment(r.c, a.Buf().Slice(skipped, skipped+n)))
	r.together(3, func(which int) {
		for round := range rounds {
			switch {
			case which == 0:
				ok(gex.Accumulate(r.c, a.At(r.me, skipped), ones, gex.Sum))
			case which == 1:
				ok(gex.Accumulate(r.c, part.At(0), ones, gex.Sum))
			case round == rounds/2:
				for i := range n {
					must(gex.FetchAdd(r.c, part.At(i), 1))
				}
			}
		}
	})
	ok(part.Close())
	allEqual("sums under two names", a.Local()[skipped:], 2*rounds+1)

	own := a.Local()[:1000]
	for i := range own {
		own[i] = int64(i)
	}
	ok(gex.Accumulate(r.c, a.At(r.me, 1), own[:999], gex.Sum))
	for i, got := range own {
		equal("a sum with the element before", got, int64(max(2*i-1, 0)))
	}
}

// accumulateOnAWrappedNeighbour has rank 1 wrap rank 0's memory, and use atomics there while the owner accumulates.
func accumulateOnAWrappedNeighbour(r *rank) {
	const n, rounds = 1000, 100
	a, stop, ones := alloc[int64](r, n), alloc[uint64](r, 1), filled[int64](n, 1)
	if theirs, mapped := gex.Direct(r.c, a.At(0, 0), n); r.me == 1 && mapped {
		alias := must(gex.WrapSegment(r.c, mk.Of(theirs)))
		for must(gex.Load(r.c, a.At(0, 0))) == 0 {
			runtime.Gosched()
		}
		for range rounds {
			ok(gex.Accumulate(r.c, alias.At(0), ones, gex.Sum))
			for i := range n {
				must(gex.FetchAdd(r.c, alias.At(i), -1))
			}
		}
		ok(alias.Close())
	}
	if r.me == 1 {
		ok(gex.Store(r.c, stop.At(0, 0), 1))
	}
	var added int64
	for ; r.me == 0 && must(gex.Load(r.c, stop.At(0, 0))) == 0; added++ {
		ok(gex.Accumulate(r.c, a.At(0, 0), ones, gex.Sum))
	}
	r.barrier()
	allEqual("the owner's sums", a.Local(), added)
}

func accumulateBadInput(r *rank) {
	const size = 64
	g, ones := allocated[float64](r, size), filled(4, 1.0)
	closed := must(gex.NewSegment[float64](r.c, r.kind(0), 4))
	ok(closed.Close())
	for _, bad := range []struct {
		dst     gex.Ptr[float64]
		op      gex.Op
		target  error
		mention string
	}{
		{g.at(r.next, size-3), gex.Sum, gex.ErrBounds, "4 elements at index 61"}, {g.at(r.next, -1), gex.Sum, gex.ErrBounds, "index -1"},
		{gex.Ptr[float64]{}, gex.Sum, nil, "nil pointer"}, {closed.At(0), gex.Sum, gex.ErrClosed, "closed"},
		{g.at(r.next, 0), gex.Avg, errors.ErrUnsupported, "Avg"}, {g.at(r.next, 0), gex.Xor, errors.ErrUnsupported, "float64"},
		{g.at(r.next, 0), 0, errors.ErrUnsupported, "Op(0)"}, {g.at(r.next, 0), 200, errors.ErrUnsupported, "200"},
	} {
		for _, err := range []error{
			gex.Accumulate(r.c, bad.dst, ones, bad.op),
			r.wait(gex.AccumulateNB(r.c, bad.dst, ones, bad.op)),
			r.batch(func(b *gex.Batch) { gex.AccumulateNBI(b, bad.dst, ones, bad.op) }),
			r.batch(func(b *gex.Batch) {
				gex.AccumulateStridedNBI(b, bad.dst, ones, bad.op, gex.Dim{Count: 4, DstStride: 1, SrcStride: 1})
			}),
		} {
			r.refused(err, bad.target, "accumulate", bad.mention)
		}
	}
	r.refused(r.batch(func(b *gex.Batch) {
		gex.AccumulateStridedNBI(b, g.at(r.next, 0), ones, gex.Sum, gex.Dim{Count: 3, DstStride: 1, SrcStride: 2})
	}), gex.ErrBounds, "elements 0 to 4")
	ok(gex.Accumulate(r.c, g.at(r.next, size), nil, gex.Sum))
	r.barrier()
	allEqual("the segment after refusals", g.load(), 0)
}

// manyShortPieces makes transfers that take several messages. The signal behind a put says that all have landed.
func manyShortPieces(r *rank) {
	const size = 1 << 20
	w, landed := r.windows(size)[r.next], alloc[uint64](r, 1)
	for _, run := range []int{8, 24, 512} {
		count := min(size/(2*run), 20_000) / 10 * 10
		rows := drawn{piecestest.Case{Run: run, Dims: []pieces.Dim{
			{Count: 10, DstStride: count / 10 * 2 * run, SrcStride: 2 * run}, {Count: count / 10, DstStride: 2 * run, SrcStride: 20 * run},
		}}, 8}
		for i := range count {
			rows.Pairs = append(rows.Pairs, pieces.Pair{Dst: (i%10*count/10 + i/10) * 2 * run, Src: i * 2 * run})
		}
		list := drawn{piecestest.Case{Run: run, Pairs: rows.Pairs, Listed: true}, 8}
		for _, d := range []drawn{rows, list} {
			w.put(r, d)
			w.get(r, d)
			w.copyFrom(r, w, d)
		}
	}

	const n = 30_000
	a := alloc[int](r, 4*n)
	for i := range n {
		a.Local()[2*i] = i + r.me
	}
	r.barrier()
	every, b := gex.Dim{Count: n, DstStride: 2, SrcStride: 2}, r.c.NewBatch()
	gex.CopyStridedNBI(b, a.At(r.next, 2*n), a.At(r.prev, 0), every)
	gex.AccumulateStridedNBI(b, a.At(r.next, 2*n+1), a.Local(), gex.Sum, every)
	gex.SignalNBI(b, gex.Signal{At: landed.At(r.next, 0), Op: gex.Set, Value: 1})
	b.Flush()
	must(gex.WaitUntil(r.ctx, r.c, landed.At(r.me, 0), gex.EQ, 1))
	for i := n - 1; i >= 0; i-- {
		equal("behind the signal", [2]int(a.Local()[2*n+2*i:]), [2]int{i + (r.prev+r.n-1)%r.n, i + r.prev})
	}
	ok(b.Wait(r.ctx))
}

func patchesAllocateNothing(r *rank) {
	const n = 100
	a, b, buf := alloc[float64](r, 2*n), r.c.NewBatch(), make([]float64, 2*n)
	p, every := a.At(r.next, 0), gex.Dim{Count: n, DstStride: 2, SrcStride: 2}
	list := make([]gex.Ptr[float64], n)
	for i := range list {
		list[i] = p.Add(2 * i)
	}
	r.allocatesNothing("Accumulate", func() {
		var small [4]float64
		ok(gex.Accumulate(r.c, p, small[:], gex.Sum))
	})
	for what, add := range []func(){
		func() { gex.AccumulateNBI(b, p, buf, gex.Sum) },
		func() { gex.AccumulateStridedNBI(b, p, buf, gex.Sum, every) },
		func() { gex.PutStridedNBI(b, p, buf, every) },
		func() { gex.GetStridedNBI(b, buf, p, every) },
		func() { gex.PutIndexedNBI(b, list, buf[:n], 1) },
		func() { gex.GetIndexedNBI(b, buf[:n], list, 1) },
	} {
		r.allocatesNothing(fmt.Sprint("form ", what), func() {
			add()
			ok(b.Wait(r.ctx))
		})
	}
}
