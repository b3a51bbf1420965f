package conformance

import (
	"fmt"
	"slices"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

var (
	rmaModelCases = []testCase{
		{"model-rma-bytes", rmaModelOf[uint8], anyJob},
		{"model-rma-words", rmaModelOf[uint64], anyJob},
	}
	modelCases = append(slices.Clip(rmaModelCases), testCase{"model-heap", heapModel, anyJob})
)

// rapidRank lets rapid report through a rank. Its log is held back unless the property fails.
type rapidRank struct{ *rank }

func (t rapidRank) Helper()           {}
func (t rapidRank) Name() string      { return t.tc.name }
func (t rapidRank) Log(args ...any)   { t.Logf("%s", fmt.Sprint(args...)) }
func (t rapidRank) Error(args ...any) { t.Errorf("%s", fmt.Sprint(args...)) }
func (t rapidRank) Fail()             { t.Errorf("failed") }
func (t rapidRank) Fatal(args ...any) { t.Fatalf("%s", fmt.Sprint(args...)) }
func (t rapidRank) Skip(args ...any)  { t.Fatal(args...) }
func (t rapidRank) SkipNow()          { t.FailNow() }

func (t rapidRank) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t rapidRank) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	t.FailNow()
}

func (t rapidRank) Logf(format string, args ...any) {
	if t.Failed() {
		t.rank.Logf(format, args...)
	}
}

// A stripe is a piece of some rank's segment that only this rank uses, and what it should hold.
type stripe[T any] struct {
	base gex.Ptr[T]
	want []T
}

// An extent is the part of a stripe that an operation reads or writes.
type extent[T any] struct {
	*stripe[T]
	at, n int
}

func (e extent[T]) ptr() gex.Ptr[T] { return e.base.Add(e.at) }
func (e extent[T]) data() []T       { return e.want[e.at:][:e.n] }

func (e extent[T]) overlaps(other extent[T]) bool {
	return e.stripe == other.stripe && e.at < other.at+other.n && other.at < e.at+e.n
}

// rmaModel mirrors random transfers in plain slices. It leaves operations incomplete for as long as they do not conflict.
type rmaModel[T uint8 | uint64] struct {
	r       *rank
	stripes []*stripe[T]
	length  int // of each stripe
	fills   int // makes each written pattern new

	batch            *gex.Batch
	events           []gex.Event
	reading, writing []extent[T]
	gets             [][2][]T // got and want
}

func rmaModelOf[T uint8 | uint64](r *rank) {
	length := (am.MaxMedium + 8000) / int(unsafe.Sizeof(T(0)))
	owners := slices.Compact(slices.Sorted(slices.Values([]int{r.me, r.next, r.prev})))
	var stripes []*stripe[T]
	onBothMemories(r, r.n*length, func(g region[T]) {
		for _, owner := range owners {
			stripes = append(stripes, &stripe[T]{g.at(owner, r.me*length), make([]T, length)})
		}
	})
	intact := true
	rapid.Check(rapidRank{r}, func(t *rapid.T) {
		m := &rmaModel[T]{r: r, stripes: stripes, length: length, batch: r.c.NewBatch()}
		if !intact { // the last program failed, and rapid is now shrinking it
			for _, s := range stripes {
				ok(gex.Put(r.c, s.base, s.want))
			}
		}
		intact = false
		t.Repeat(map[string]func(*rapid.T){
			"put": m.put, "get": m.get, "copy": m.copy, "value": m.value,
			"putStrided": m.putStrided, "getStrided": m.getStrided, "copyStrided": m.copyStrided,
			"flush": func(*rapid.T) { m.batch.Flush() },
			"event": func(*rapid.T) { m.events = append(m.events, m.batch.Event()) },
		})
		m.complete()
		for _, s := range stripes {
			got := make([]T, length)
			ok(gex.Get(r.c, got, s.base))
			same(s.base.String(), got, s.want)
		}
		intact = true
	})
}

func (m *rmaModel[T]) complete() {
	ok(gex.WaitAll(m.r.ctx, append(m.events, m.batch.Event())...))
	for _, get := range m.gets {
		same("get", get[0], get[1])
	}
	m.events, m.reading, m.writing, m.gets = nil, nil, nil, nil
}

// claim completes earlier operations if the next one conflicts with them. Either extent may be zero.
func (m *rmaModel[T]) claim(write, read extent[T]) {
	if slices.ContainsFunc(m.writing, write.overlaps) || slices.ContainsFunc(m.writing, read.overlaps) ||
		slices.ContainsFunc(m.reading, write.overlaps) {
		m.complete()
	}
	m.writing, m.reading = append(m.writing, write), append(m.reading, read)
}

func (m *rmaModel[T]) drawLength(t *rapid.T) int {
	return rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(0, 3000), rapid.IntRange(m.length-1500, m.length)).Draw(t, "n")
}

func (m *rmaModel[T]) drawExtent(t *rapid.T, n int) extent[T] {
	return extent[T]{m.stripes[rapid.IntRange(0, len(m.stripes)-1).Draw(t, "stripe")], rapid.IntRange(0, m.length-n).Draw(t, "at"), n}
}

func (m *rmaModel[T]) fresh(n int) []T {
	m.fills++
	data := make([]T, n)
	copy(bytesOf(data), pattern(len(bytesOf(data)), m.fills))
	return data
}

// inSomeForm starts an operation in one of its three forms.
func (m *rmaModel[T]) inSomeForm(t *rapid.T, blocking func() error, nb func() gex.Event, nbi func()) {
	switch rapid.SampledFrom([]string{"NBI", "NB", "blocking"}).Draw(t, "form") {
	case "NBI":
		nbi()
	case "NB":
		m.events = append(m.events, nb())
	default:
		ok(blocking())
	}
}

func (m *rmaModel[T]) put(t *rapid.T) {
	dst := m.drawExtent(t, m.drawLength(t))
	src := m.fresh(dst.n)
	m.claim(dst, extent[T]{})
	copy(dst.data(), src)
	m.inSomeForm(t,
		func() error { return gex.Put(m.r.c, dst.ptr(), src) },
		func() gex.Event { return gex.PutNB(m.r.c, dst.ptr(), src) },
		func() { gex.PutNBI(m.batch, dst.ptr(), src) })
}

func (m *rmaModel[T]) get(t *rapid.T) {
	src := m.drawExtent(t, m.drawLength(t))
	dst := m.fresh(src.n)
	m.claim(extent[T]{}, src)
	m.gets = append(m.gets, [2][]T{dst, slices.Clone(src.data())})
	m.inSomeForm(t,
		func() error { return gex.Get(m.r.c, dst, src.ptr()) },
		func() gex.Event { return gex.GetNB(m.r.c, dst, src.ptr()) },
		func() { gex.GetNBI(m.batch, dst, src.ptr()) })
}

func (m *rmaModel[T]) copy(t *rapid.T) {
	n := m.drawLength(t)
	dst, src := m.drawExtent(t, n), m.drawExtent(t, n)
	m.claim(dst, src)
	copy(dst.data(), src.data())
	m.inSomeForm(t,
		func() error { return gex.Copy(m.r.c, dst.ptr(), src.ptr(), n) },
		func() gex.Event { return gex.CopyNB(m.r.c, dst.ptr(), src.ptr(), n) },
		func() { gex.CopyNBI(m.batch, dst.ptr(), src.ptr(), n) })
}

func (m *rmaModel[T]) value(t *rapid.T) {
	dst, src := m.drawExtent(t, 1), m.drawExtent(t, 1)
	m.claim(dst, src)
	v := must(gex.GetVal(m.r.c, src.ptr()))
	equal("GetVal", v, src.data()[0])
	dst.data()[0] = v + 1
	if rapid.Bool().Draw(t, "batched") {
		gex.PutValNBI(m.batch, dst.ptr(), v+1)
	} else {
		ok(gex.PutVal(m.r.c, dst.ptr(), v+1))
	}
}

// A layout places a block's elements in memory, no two in one place.
type layout struct {
	strides      []int
	origin, span int // the first element's place within the span
}

func drawLayout(t *rapid.T, counts []int, mayReverse bool) layout {
	l := layout{strides: make([]int, len(counts)), span: 1}
	for _, d := range rapid.Permutation([]int{0, 1, 2}[:len(counts)]).Draw(t, "nesting") {
		stride := l.span + rapid.IntRange(0, 2).Draw(t, "padding")
		l.strides[d] = stride
		l.span += (counts[d] - 1) * stride
		if mayReverse && rapid.IntRange(0, 3).Draw(t, "reversed") == 3 {
			l.strides[d] = -stride
			l.origin += (counts[d] - 1) * stride
		}
	}
	return l
}

// drawBlock picks a block that fits in any stripe, padding and all.
func drawBlock(t *rapid.T, dstIsPtr, srcIsPtr bool) (dst, src layout, dims []gex.Dim) {
	counts := rapid.SliceOfN(rapid.IntRange(1, 14), 1, 3).Draw(t, "counts")
	dst, src = drawLayout(t, counts, dstIsPtr), drawLayout(t, counts, srcIsPtr)
	for d, count := range counts {
		dims = append(dims, gex.Dim{Count: count, DstStride: dst.strides[d], SrcStride: src.strides[d]})
	}
	return dst, src, dims
}

func copyBlock[T any](dst []T, to int, src []T, from int, dims []gex.Dim) {
	if len(dims) == 0 {
		dst[to] = src[from]
		return
	}
	for i := range dims[0].Count {
		copyBlock(dst, to+i*dims[0].DstStride, src, from+i*dims[0].SrcStride, dims[1:])
	}
}

func (m *rmaModel[T]) putStrided(t *rapid.T) {
	to, from, dims := drawBlock(t, true, false)
	dst, src := m.drawExtent(t, to.span), m.fresh(from.span)
	m.claim(dst, extent[T]{})
	copyBlock(dst.data(), to.origin, src, 0, dims)
	gex.PutStridedNBI(m.batch, dst.ptr().Add(to.origin), src, dims...)
}

func (m *rmaModel[T]) getStrided(t *rapid.T) {
	to, from, dims := drawBlock(t, false, true)
	dst, src := m.fresh(to.span), m.drawExtent(t, from.span)
	m.claim(extent[T]{}, src)
	want := slices.Clone(dst)
	copyBlock(want, 0, src.data(), from.origin, dims)
	m.gets = append(m.gets, [2][]T{dst, want})
	gex.GetStridedNBI(m.batch, dst, src.ptr().Add(from.origin), dims...)
}

func (m *rmaModel[T]) copyStrided(t *rapid.T) {
	to, from, dims := drawBlock(t, true, true)
	dst, src := m.drawExtent(t, to.span), m.drawExtent(t, from.span)
	if dst.overlaps(src) {
		return
	}
	m.claim(dst, src)
	copyBlock(dst.data(), to.origin, src.data(), from.origin, dims)
	gex.CopyStridedNBI(m.batch, dst.ptr().Add(to.origin), src.ptr().Add(from.origin), dims...)
}

// A piece is a live allocation, filled with a tag that no other live piece has.
type piece struct {
	bytes []byte
	tag   byte
	free  func() error
}

func newPiece[T any](r *rank, heap *gex.Heap, n int, tag byte) piece {
	var zero T
	p := must(gex.New[T](heap, n))
	size := n * int(unsafe.Sizeof(zero))
	bytes, has := gex.Direct(r.c, must(gex.Cast[byte](p)), size)
	assert(has, "no access to the %d bytes at %v", size, p)
	equal("misalignment", mk.Of(bytes).Addr()%unsafe.Alignof(zero), 0)
	allEqual("new piece", bytes, 0)
	copy(bytes, filled(size, tag))
	return piece{bytes, tag, func() error { return gex.Free(heap, p) }}
}

func heapModel(r *rank) {
	rapid.Check(rapidRank{r}, func(t *rapid.T) {
		heap := r.c.NewHeap(mk.Host)
		var live []piece
		var tag byte
		allocate := func(t *rapid.T) {
			tag = tag%255 + 1
			n := rapid.OneOf(rapid.IntRange(1, 20), rapid.IntRange(1, 600), rapid.IntRange(1, 20000)).Draw(t, "n")
			kinds := []func(*rank, *gex.Heap, int, byte) piece{newPiece[byte], newPiece[[3]uint16], newPiece[uint64], newPiece[particle]}
			live = append(live, kinds[rapid.IntRange(0, len(kinds)-1).Draw(t, "type")](r, heap, n, tag))
		}
		t.Repeat(map[string]func(*rapid.T){
			"new": allocate, "newTwo": func(t *rapid.T) { allocate(t); allocate(t) },
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					return
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "piece")
				allEqual("piece", live[i].bytes, live[i].tag)
				ok(live[i].free())
				assert(live[i].free() != nil, "a piece was freed twice")
				live = slices.Delete(live, i, i+1)
			},
		})
		for _, p := range live {
			allEqual("piece", p.bytes, p.tag)
		}
		ok(heap.Close())
	})

	// A heap uses freed room again in the end, and grows for a large piece.
	heap := r.c.NewHeap(mk.Host)
	small := newPiece[byte](r, heap, 10, 1)
	places := map[gex.Ptr[byte]]bool{}
	for range 6000 {
		p := must(gex.New[byte](heap, 500))
		places[p] = true
		ok(gex.Free(heap, p))
	}
	assert(len(places) < 3000, "6000 pieces, each freed before the next, took %d places", len(places))
	if r.me == 0 {
		ok(newPiece[byte](r, heap, 9<<20, 2).free())
	}
	allEqual("first piece", small.bytes, 1)
	ok(heap.Close())
}
