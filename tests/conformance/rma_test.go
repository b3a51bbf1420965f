package conformance

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
)

var rmaCases = []testCase{
	{"rma-every-form-and-size", everyFormAndSize, anyJob},
	{"rma-large", largeTransfers, anyJob},
	{"rma-values", values, anyJob},
	{"rma-copy-between-other-ranks", thirdPartyCopy, anyJob},
	{"rma-overlapping-copy", overlappingCopy, anyJob},
	{"rma-strided-transpose", stridedTranspose, anyJob},
	{"rma-buffers-on-moving-stacks", movingStacks, anyJob},
	{"rma-from-many-goroutines", rmaFromManyGoroutines, anyJob},
}

// A form is one of the three ways to start a transfer, made to block.
type form struct {
	name string
	put  func(dst gex.Ptr[byte], src []byte) error
	get  func(dst []byte, src gex.Ptr[byte]) error
	copy func(dst, src gex.Ptr[byte], n int) error
}

func (r *rank) forms() []form {
	type ptr = gex.Ptr[byte]
	return []form{{
		"blocking",
		func(dst ptr, src []byte) error { return gex.Put(r.c, dst, src) },
		func(dst []byte, src ptr) error { return gex.Get(r.c, dst, src) },
		func(dst, src ptr, n int) error { return gex.Copy(r.c, dst, src, n) },
	}, {
		"NB",
		func(dst ptr, src []byte) error { return r.wait(gex.PutNB(r.c, dst, src)) },
		func(dst []byte, src ptr) error { return r.wait(gex.GetNB(r.c, dst, src)) },
		func(dst, src ptr, n int) error { return r.wait(gex.CopyNB(r.c, dst, src, n)) },
	}, {
		"NBI",
		func(dst ptr, src []byte) error { return r.batch(func(b *gex.Batch) { gex.PutNBI(b, dst, src) }) },
		func(dst []byte, src ptr) error { return r.batch(func(b *gex.Batch) { gex.GetNBI(b, dst, src) }) },
		func(dst, src ptr, n int) error { return r.batch(func(b *gex.Batch) { gex.CopyNBI(b, dst, src, n) }) },
	}}
}

// awkwardSizes lie on both sides of the lengths at which a transfer is likely to change its path.
var awkwardSizes = []int{0, 1, 7, 8, 9, 63, 64, 65, 255, 257, 1023, 1025, 4096, am.MaxMedium - 1, am.MaxMedium, am.MaxMedium + 1}

func everyFormAndSize(r *rank) {
	const gap = 3 // bytes between pieces, which must stay zero
	var offsets []int
	total := gap
	for _, size := range awkwardSizes {
		offsets = append(offsets, total)
		total += size + gap
	}
	onBothMemories(r, total, func(g region[byte]) {
		for k, f := range r.forms() {
			want := make([]byte, total)
			for i, size := range awkwardSizes {
				src := pattern(size, r.me, k)
				ok(f.put(g.at(r.next, offsets[i]), src))
				clear(src) // the buffer is the caller's again
				copy(want[offsets[i]:], pattern(size, r.prev, k))
			}
			r.barrier()
			same(f.name+" put", g.load(), want)
			got := make([]byte, total)
			for i, size := range awkwardSizes {
				ok(f.get(got[offsets[i]:][:size], g.at(r.next, offsets[i])))
				copy(want[offsets[i]:], pattern(size, r.me, k))
			}
			same(f.name+" get", got, want)
			r.barrier()
		}
	})
}

func largeTransfers(r *rank) {
	const size = 2<<20 + 13
	first, second := 1%r.n, 2%r.n
	holds := r.me == first || r.me == second
	a := allocOn[byte](r, r.kind(0), either(holds, 2*size+1, 0))
	if r.me == 0 {
		data, got := pattern(size), make([]byte, size)
		ok(gex.Put(r.c, a.At(first, 1), data))
		ok(gex.Copy(r.c, a.At(second, 1+size), a.At(first, 1), size))
		ok(gex.Get(r.c, got, a.At(second, 1+size)))
		same("put, copied and got", got, data)
	}
	r.barrier()
	if r.me == second {
		same("put and copied", contents(a.Buf())[1+size:], pattern(size))
	}
}

func values(r *rank) {
	valuesOf(r, func(i int) uint8 { return uint8(i) })
	valuesOf(r, func(i int) [3]byte { return [3]byte{1, byte(i), 2} })
	valuesOf(r, func(i int) float64 { return float64(i) / 3 })
	valuesOf(r, func(i int) complex128 { return complex(float64(i), -1) })
	valuesOf(r, func(i int) particle { return particle{1, [3]float64{2, float64(i), 3}, 4} })
	valuesOf(r, func(i int) (v [9000]int) { v[0], v[8999] = i, -i; return v }) // longer than any message
}

func valuesOf[T comparable](r *rank, value func(i int) T) {
	var zero T
	a := allocOn[T](r, r.kind(0), 4)
	ok(gex.PutVal(r.c, a.At(r.next, 1), value(r.me+1)))
	ok(r.batch(func(b *gex.Batch) { gex.PutValNBI(b, a.At(r.next, 2), value(r.me+50)) }))
	assert(must(gex.GetVal(r.c, a.At(r.next, 2))) == value(r.me+50), "GetVal of a %T differs", zero)
	r.barrier()
	assert(slices.Equal(contents(a.Buf()), []T{zero, value(r.prev + 1), value(r.prev + 50), zero}), "PutVal of a %T differs", zero)
}

// thirdPartyCopy has rank 0 copy between every pair of ranks and of memories.
func thirdPartyCopy(r *rank) {
	const size = 777
	forms := r.forms()
	onBothMemories(r, size, func(src region[byte]) {
		src.store(pattern(size, r.me))
		onBothMemories(r, r.n*size, func(dst region[byte]) {
			for pair := 0; r.me == 0 && pair < r.n*r.n; pair++ {
				from, to := pair/r.n, pair%r.n
				ok(forms[pair%len(forms)].copy(dst.at(to, from*size), src.at(from, 0), size))
			}
			r.barrier()
			for from := range r.n {
				same(fmt.Sprint("copy from rank ", from), dst.load()[from*size:][:size], pattern(size, from))
			}
		})
	})
}

func overlappingCopy(r *rank) {
	const size = 3*am.MaxMedium + 5
	onBothMemories(r, size, func(g region[byte]) {
		want := pattern(size)
		g.store(want)
		r.barrier()
		for i, move := range [][2]int{{1, 0}, {0, 9}, {am.MaxMedium + 1, 0}, {2, am.MaxMedium}, {5, 5}, {4097, 1}} {
			to, from := move[0], move[1]
			n := size - max(to, from)
			ok(r.forms()[i%3].copy(g.at(r.next, to), g.at(r.next, from), n))
			copy(want[to:], want[from:][:n])
		}
		r.barrier()
		same("after overlapping copies", g.load(), want)
		if g.local == nil {
			return
		}

		// A slice of this rank's own segment may overlap the other end too.
		ok(gex.Put(r.c, g.at(r.me, 3), g.local[:size-3]))
		ok(gex.Get(r.c, g.local[1:100], g.at(r.me, 0)))
		copy(want[3:], want)
		copy(want[1:100], want)
		same("after an overlapping put and get", g.local, want)
	})
}

func stridedTranspose(r *rank) {
	const rows, cols = 23, 41
	const n = rows * cols
	matrix, transposed := make([]int, n), make([]int, n)
	for i := range matrix {
		matrix[i], transposed[i%cols*rows+i/cols] = i+1, i+1
	}
	reversed := slices.Clone(transposed)
	slices.Reverse(reversed)
	onBothMemories(r, 2*n, func(g region[int]) {
		b := r.c.NewBatch()
		dims := []gex.Dim{{Count: cols, DstStride: rows, SrcStride: 1}, {Count: rows, DstStride: 1, SrcStride: cols}}
		gex.PutStridedNBI(b, g.at(r.next, 0), matrix, dims...)
		gex.PutStridedNBI(b, g.at(r.next, 0), []int{-1}, gex.Dim{Count: 1}, gex.Dim{Count: 0, DstStride: 1, SrcStride: 1})
		ok(b.Wait(r.ctx))
		r.barrier()
		same("put", contents(g.buf.Slice(0, n)), transposed) // the rest is being written

		got := make([]int, n)
		gex.GetStridedNBI(b, got, g.at(r.next, 0),
			gex.Dim{Count: cols, DstStride: 1, SrcStride: rows}, gex.Dim{Count: rows, DstStride: cols, SrcStride: 1})
		gex.CopyStridedNBI(b, g.at(r.next, 2*n-1), g.at(r.prev, 0), gex.Dim{Count: n, DstStride: -1, SrcStride: 1})
		ok(b.Wait(r.ctx))
		same("get", got, matrix)
		r.barrier()
		same("copy", g.load()[n:], reversed)
	})
}

// growStack makes a young goroutine's stack move.
//
//go:noinline
func growStack(frames int) byte {
	var frame [1024]byte
	frame[frames] = 1
	if frames > 0 {
		frame[0] = growStack(frames - 1)
	}
	return frame[frames/2]
}

// movingStacks gives the runtime local arrays, and moves the stack while it holds them.
func movingStacks(r *rank) {
	const goroutines, n = 8, 300
	onBothMemories(r, goroutines*n, func(g region[int]) {
		r.together(goroutines, func(id int) {
			var src, blocking, nb, nbi [n]int
			var old int
			for i := range src {
				src[i] = id*n + i + 1
			}
			p := g.at(r.next, id*n)
			e := gex.PutNB(r.c, p, src[:])
			growStack(20)
			ok(r.wait(e))
			ok(gex.Get(r.c, blocking[:], p))
			b := r.c.NewBatch()
			e = gex.GetNB(r.c, nb[:], p)
			gex.GetNBI(b, nbi[:], p)
			growStack(100)
			ok(gex.WaitAll(r.ctx, e, b.Event()))
			if r.onHost() {
				gex.FetchOpNBI(b, &old, p, gex.Sum, 1)
			} else {
				old = must(gex.GetVal(r.c, p))
			}
			growStack(400)
			ok(b.Wait(r.ctx))
			assert(blocking == src && nb == src && nbi == src && old == src[0], "data went astray")
		})
	})
}

func rmaFromManyGoroutines(r *rank) {
	const goroutines, share = 6, 3000
	onBothMemories(r, r.n*goroutines*share, func(g region[byte]) {
		r.together(goroutines, func(id int) {
			rng, forms := r.stream(r.me*goroutines+id), r.forms()
			for round := range 12 {
				p := g.at(rng.IntN(r.n), (r.me*goroutines+id)*share)
				data := pattern(rng.IntN(share), r.me, id, round)
				got := make([]byte, len(data))
				ok(forms[rng.IntN(3)].put(p, data))
				r.c.Poll()
				ok(forms[rng.IntN(3)].get(got, p))
				same("read back", got, data)
			}
		})
	})
}
