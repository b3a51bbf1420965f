package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

const pieceRoom = 2048 * 320 // elements: more than one chunk of the pipeline through the host

// A pieceTest sends parts of one segment to another, on the next rank, and does the same to slices on the host.
type pieceTest struct {
	*worker
	src, dst      *gex.Array[float32]
	batch         *gex.Batch
	own, previous []float32 // what src holds on this rank, and on the one that sends here
}

// pieces checks all of each destination, so a byte that is written between two pieces shows.
func pieces(ctx context.Context, w *worker) {
	p := pieceTest{
		worker: w, batch: w.NewBatch(),
		src: must(gex.Alloc[float32](ctx, w.World(), w.kind, pieceRoom)), dst: must(gex.Alloc[float32](ctx, w.World(), w.kind, pieceRoom)),
		own: numbers(to[float32], pieceRoom, w.Rank(), 0), previous: numbers(to[float32], pieceRoom, w.peer(-1), 0),
	}
	check(mk.Copy(p.src.Buf(), mk.Of(p.own)))
	dim := func(count, dst, src int) gex.Dim { return gex.Dim{Count: count, DstStride: dst, SrcStride: src} }
	p.strided(ctx, "a column", dim(2048, 64, 64))
	p.strided(ctx, "a transpose", dim(61, 67, 1), dim(67, 1, 61))
	p.strided(ctx, "long rows", dim(300, 1, 1), dim(2048, 320, 301))
	p.strided(ctx, "six dimensions", dim(2, 2, 3), dim(3, 5, 7), dim(2, 17, 29), dim(3, 41, 61), dim(2, 131, 199), dim(3, 271, 401))
	p.indexed(ctx, "single elements", 1, 3000)
	p.indexed(ctx, "pages", 8191, 70)
	check(errors.Join(p.src.Close(ctx), p.dst.Close(ctx), w.kind.Close()))
}

func (p pieceTest) strided(ctx context.Context, name string, dims ...gex.Dim) {
	dsts, srcs := []int{0}, []int{0}
	for _, d := range dims {
		for i := range len(dsts) * (d.Count - 1) {
			dsts, srcs = append(dsts, dsts[i]+d.DstStride), append(srcs, srcs[i]+d.SrcStride)
		}
	}
	want := p.expect(dsts, srcs, 1)
	there, from := p.dst.At(p.peer(1), 0), p.src.At(p.peer(-1), 0)
	p.verify(ctx, "PutStridedNBI of "+name, want, func() { gex.PutStridedNBI(p.batch, there, p.own, dims...) })
	p.verify(ctx, "CopyStridedNBI of "+name, want, func() { gex.CopyStridedNBI(p.batch, there, p.src.At(p.Rank(), 0), dims...) })
	during("GetStridedNBI of "+name, func() {
		got := blank(pieceRoom)
		gex.GetStridedNBI(p.batch, got, from, dims...)
		check(errors.Join(p.batch.Wait(ctx), sameBits(got, want)))
	})
}

func (p pieceTest) indexed(ctx context.Context, name string, n, count int) {
	random := rand.New(rand.NewPCG(uint64(n), 0))
	dsts, srcs := scattered(random, pieceRoom, n)[:count], scattered(random, pieceRoom, n)[:count]
	packed := func(all []float32) (list []float32) {
		for _, at := range srcs {
			list = append(list, all[at:at+n]...)
		}
		return list
	}
	want := p.expect(dsts, srcs, n)
	there, here, from := pointers(p.dst.At(p.peer(1), 0), dsts), pointers(p.src.At(p.Rank(), 0), srcs), pointers(p.src.At(p.peer(-1), 0), srcs)
	p.verify(ctx, "PutIndexedNBI of "+name, want, func() { gex.PutIndexedNBI(p.batch, there, packed(p.own), n) })
	p.verify(ctx, "CopyIndexedNBI of "+name, want, func() { gex.CopyIndexedNBI(p.batch, there, here, n) })
	during("GetIndexedNBI of "+name, func() {
		got := blank(count * n)
		gex.GetIndexedNBI(p.batch, got, from, n)
		check(errors.Join(p.batch.Wait(ctx), sameBits(got, packed(p.previous))))
	})
}

// scattered returns the start of each piece of n elements that there is room for, in a random order.
func scattered(random *rand.Rand, room, n int) []int {
	starts := random.Perm(room / n)
	for i := range starts {
		starts[i] *= n
	}
	return starts
}

func pointers[T any](base gex.Ptr[T], offsets []int) (list []gex.Ptr[T]) {
	for _, offset := range offsets {
		list = append(list, base.Add(offset))
	}
	return list
}

// blank is not zero, which a buffer for packing may well hold.
func blank(n int) []float32 { return slices.Repeat([]float32{-1000}, n) }

func (p pieceTest) expect(dsts, srcs []int, n int) []float32 {
	want := blank(pieceRoom)
	for i, at := range dsts {
		copy(want[at:at+n], p.previous[srcs[i]:])
	}
	return want
}

func (p pieceTest) verify(ctx context.Context, what string, want []float32, send func()) {
	p.step("%s", what)
	during(what, func() {
		check(errors.Join(mk.Copy(p.dst.Buf(), mk.Of(blank(pieceRoom))), p.World().Barrier(ctx)))
		send()
		check(errors.Join(p.batch.Wait(ctx), p.World().Barrier(ctx)))
		check(holds(p.dst.Buf(), want))
	})
}
