package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/pieces/piecestest"
)

var piecesCases = []testCase{
	{"pieces-model", piecesModel, anyJob},
	{"pieces-that-overlap-themselves", piecesOverlapThemselves, anyJob},
	{"indexed-bad-input", indexedBadInput, anyJob},
}

var longPiecesCases = []testCase{{"pieces-long", longPieces, anyJob}}

// TestPieces gives each rank a segment of every kind, so that every pair of kinds meets within a rank and between any two.
func TestPieces(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, config := range []configuration{inOneProcess, overSMP, betweenHosts} {
		t.Run(config.name, func(t *testing.T) {
			if config.inProcess == nil {
				t.Parallel()
			}
			config.kinds = []string{"ze", "host", "emu", "opencl", "cuda", "hip", "cnrt", "xpu"} // ze is first as in kindPairs
			config.running(piecesCases, longPiecesCases).check(t)
		})
	}
}

// A window is the part of a segment that is this rank's to use: a source that never changes, and a destination.
type window struct {
	name         string
	src, dst     gex.Ptr[byte]
	source, want []byte
}

// windows makes a segment of each kind on each rank, and returns this rank's window in every one.
func (r *rank) windows(size int) (all []*window) {
	for which := range max(len(r.brief.Kinds), 1) {
		g := regionOf(r, allocOn[byte](r, r.kind(which), (r.n+1)*size))
		g.store(pattern(size, r.me, which))
		for owner := range r.n {
			all = append(all, &window{
				name: fmt.Sprint(r.specOf(owner, which), " on rank ", owner),
				src:  g.at(owner, 0), dst: g.at(owner, (1+r.me)*size), source: pattern(size, owner, which), want: make([]byte, size),
			})
		}
	}
	r.barrier()
	return all
}

func (w *window) check(r *rank, what string) {
	got := make([]byte, len(w.want))
	ok(gex.Get(r.c, got, w.dst))
	same(what+" to "+w.name, got, w.want)
}

// A drawn transfer is a case with the size of the elements in which the calls count.
type drawn struct {
	piecestest.Case
	unit int
}

func (d drawn) String() string {
	return fmt.Sprintf("%d pieces of %d bytes, listed %v, in %+v", len(d.Pairs), d.Run, d.Listed, d.Dims)
}

func (r *rank) draw(o piecestest.Options) drawn {
	o.Unit = []int{1, 1, 2, 8}[r.rng.IntN(4)]
	for {
		// A piece that is longer than an element takes one of the dimensions.
		if c := piecestest.Draw(r.rng, o); len(c.Dims) < pieces.MaxDims || c.Run == o.Unit {
			return drawn{c, o.Unit}
		}
	}
}

// add adds a put from local if src is nil, a get to it if dst is, and else a copy.
func (d drawn) add(b *gex.Batch, dst, src gex.Ptr[byte], local []byte) {
	switch d.unit {
	case 1:
		addAs[uint8](d, b, dst, src, local)
	case 2:
		addAs[uint16](d, b, dst, src, local)
	default:
		addAs[uint64](d, b, dst, src, local)
	}
}

func addAs[T any](d drawn, b *gex.Batch, dst, src gex.Ptr[byte], local []byte) {
	at := func(p gex.Ptr[byte], offset int) gex.Ptr[T] { return must(gex.Cast[T](p.Add(offset))) }
	from := func(offset int) []T { return viewAs[T](local[offset:]) }
	n := d.Run / d.unit
	if d.Listed {
		var to, sources []gex.Ptr[T]
		for _, p := range d.Pairs {
			if !dst.IsNil() {
				to = append(to, at(dst, p.Dst))
			}
			if !src.IsNil() {
				sources = append(sources, at(src, p.Src))
			}
		}
		switch {
		case src.IsNil():
			gex.PutIndexedNBI(b, to, from(0)[:len(to)*n], n)
		case dst.IsNil():
			gex.GetIndexedNBI(b, from(0)[:len(sources)*n], sources, n)
		default:
			gex.CopyIndexedNBI(b, to, sources, n)
		}
		clear(to) // the lists have been read
		clear(sources)
		return
	}
	var dims []gex.Dim
	if n > 1 {
		dims = append(dims, gex.Dim{Count: n, DstStride: 1, SrcStride: 1})
	}
	for _, dim := range d.Dims {
		dims = append(dims, gex.Dim{Count: dim.Count, DstStride: dim.DstStride / d.unit, SrcStride: dim.SrcStride / d.unit})
	}
	switch {
	case src.IsNil():
		gex.PutStridedNBI(b, at(dst, d.Origin.Dst), from(d.Origin.Src), dims...)
	case dst.IsNil():
		gex.GetStridedNBI(b, from(d.Origin.Dst), at(src, d.Origin.Src), dims...)
	default:
		gex.CopyStridedNBI(b, at(dst, d.Origin.Dst), at(src, d.Origin.Src), dims...)
	}
	clear(dims)
}

// packed gives a list the offsets that its pieces have in a slice.
func (d drawn) packed(dst bool) drawn {
	if d.Listed {
		d.Pairs = append([]pieces.Pair(nil), d.Pairs...)
		for i := range d.Pairs {
			if dst {
				d.Pairs[i].Dst = i * d.Run
			} else {
				d.Pairs[i].Src = i * d.Run
			}
		}
	}
	return d
}

func (w *window) put(r *rank, d drawn) {
	d, data := d.packed(false), pattern(len(w.want), r.rng.IntN(1000))
	ok(r.batch(func(b *gex.Batch) { d.add(b, w.dst, gex.Ptr[byte]{}, data) }))
	d.Apply(w.want, data)
	w.check(r, "a put of "+d.String())
}

func (w *window) get(r *rank, d drawn) {
	d, got, want := d.packed(true), make([]byte, len(w.want)), make([]byte, len(w.want))
	ok(r.batch(func(b *gex.Batch) { d.add(b, gex.Ptr[byte]{}, w.src, got) }))
	d.Apply(want, w.source)
	same("a get of "+d.String()+" from "+w.name, got, want)
}

func (w *window) copyFrom(r *rank, from *window, d drawn) {
	ok(r.batch(func(b *gex.Batch) { d.add(b, w.dst, from.src, nil) }))
	d.Apply(w.want, from.source)
	w.check(r, "a copy of "+d.String()+" from "+from.name)
}

func piecesModel(r *rank) {
	const size = 12 << 10
	windows := r.windows(size)
	rounds := max(200/len(windows)/len(windows)/r.n, 1)
	for _, w := range windows {
		for range 6 {
			w.put(r, r.draw(piecestest.Options{Size: size, MaxPieces: 150, ForwardSrc: true}))
			w.get(r, r.draw(piecestest.Options{Size: size, MaxPieces: 150, ForwardDst: true}))
		}
		for _, from := range windows {
			for range rounds {
				w.copyFrom(r, from, r.draw(piecestest.Options{Size: size, MaxPieces: 150}))
			}
		}
	}
	for _, n := range []int{1, 24, 1500} {
		listsAcrossSegments(r, windows, n)
	}
}

// listsAcrossSegments does each indexed transfer with entries from all windows, and then the same one entry at a time.
func listsAcrossSegments(r *rank, windows []*window, n int) {
	var dst, src []gex.Ptr[byte]
	var places [][]byte
	var sources []byte
	slots := min(len(windows[0].want)/n, 8)
	for _, i := range r.rng.Perm(slots * len(windows)) {
		w, at := windows[i/slots], i%slots*n
		from, offset := windows[r.rng.IntN(len(windows))], r.rng.IntN(len(w.want)-n)
		dst, places = append(dst, w.dst.Add(at)), append(places, w.want[at:at+n])
		src, sources = append(src, from.src.Add(offset)), append(sources, from.source[offset:offset+n]...)
	}
	check := func(what string, data []byte) {
		for i, place := range places {
			copy(place, data[i*n:])
		}
		for _, w := range windows {
			w.check(r, fmt.Sprintf("%s of %d bytes across segments", what, n))
		}
	}
	data, got := pattern(len(sources), n), make([]byte, len(sources))
	ok(r.batch(func(b *gex.Batch) {
		gex.PutIndexedNBI(b, dst, data, n)
		gex.GetIndexedNBI(b, got, src, n)
	}))
	same("an indexed get across segments", got, sources)
	check("an indexed put", data)
	ok(r.batch(func(b *gex.Batch) { gex.CopyIndexedNBI(b, dst, src, n) }))
	check("an indexed copy", sources)

	clear(got)
	ok(r.batch(func(b *gex.Batch) {
		for i := range dst {
			gex.PutNBI(b, dst[i], data[i*n:][:n])
			gex.GetNBI(b, got[i*n:][:n], src[i])
		}
	}))
	same("gets across segments", got, sources)
	check("puts", data)
	ok(r.batch(func(b *gex.Batch) {
		for i := range dst {
			gex.CopyNBI(b, dst[i], src[i], n)
		}
	}))
	check("copies", sources)
}

// longPieces has the last rank make transfers of several chunks, lists that take several messages, and pieces that are
// longer than a stage.
func longPieces(r *rank) {
	const size = 5 << 20
	var windows []*window
	for which := range max(len(r.brief.Kinds), 1) {
		g := regionOf(r, allocOn[byte](r, r.kind(which), 2*size))
		g.store(pattern(size, 0))
		for owner := range r.n {
			windows = append(windows, &window{name: fmt.Sprint(r.specOf(owner, which), " on rank ", owner), src: g.at(owner, 0), dst: g.at(owner, size)})
		}
	}
	if r.barrier(); r.me != r.n-1 {
		return
	}
	reversed := func(run, count, gap int) drawn {
		d := drawn{piecestest.Case{Run: run, Listed: true}, 1}
		for i := range count {
			d.Pairs = append(d.Pairs, pieces.Pair{Dst: (count - 1 - i) * (run + gap), Src: i * (run + 8)})
		}
		return d
	}
	rows := drawn{piecestest.Case{Run: 3000, Dims: []pieces.Dim{{Count: 1500, DstStride: 3100, SrcStride: 3008}}}, 1}
	for i := range 1500 {
		rows.Pairs = append(rows.Pairs, pieces.Pair{Dst: i * 3100, Src: i * 3008})
	}
	shapes := []drawn{rows, reversed(32<<10, 150, 16), reversed(3, 70_000, 0), reversed(2<<20+5, 2, 3)}
	source, first := pattern(size, 0), r.rng.IntN(len(shapes))
	for i, at := range r.rng.Perm(len(windows))[:min(len(windows), 12)] {
		w, from := windows[at], windows[r.rng.IntN(len(windows))]
		if i%3 == 0 { // on the same rank
			from = windows[(at+r.n)%len(windows)]
		}
		w.source, w.want, from.source = source, make([]byte, size), source
		d := shapes[(first+i)%len(shapes)]
		w.put(r, d)
		w.copyFrom(r, from, d)
		w.get(r, d)
	}
}

func piecesOverlapThemselves(r *rank) {
	const rows, width, n = 20, 1000, 900
	for _, w := range r.windows(rows * width) {
		ok(gex.Copy(r.c, w.dst, w.src, len(w.want)))
		copy(w.want, w.source)
		for _, shift := range [][2]int{{3, 0}, {0, 16}} {
			ok(r.batch(func(b *gex.Batch) {
				gex.CopyStridedNBI(b, w.dst.Add(shift[0]), w.dst.Add(shift[1]), gex.Dim{Count: n, DstStride: 1, SrcStride: 1},
					gex.Dim{Count: rows, DstStride: width, SrcStride: width})
			}))
			for row := range rows {
				copy(w.want[row*width+shift[0]:][:n], w.want[row*width+shift[1]:])
			}
			w.check(r, "rows that move within themselves")
		}
	}
}

func indexedBadInput(r *rank) {
	const size = 64
	g, data := allocated[uint32](r, size), filled[uint32](6, 7)
	g.store(filled[uint32](size, 1))
	closed := must(gex.NewSegment[uint32](r.c, r.kind(0), 2))
	ok(closed.Close())
	r.barrier()
	list := func(last gex.Ptr[uint32]) []gex.Ptr[uint32] {
		return []gex.Ptr[uint32]{g.at(r.me, 0), g.at(r.next, 2), last}
	}
	good, got := list(g.at(r.next, size-2)), make([]uint32, 6)
	refused := func(add func(b *gex.Batch), target error, mentions ...any) {
		r.refused(r.batch(add), target, append(mentions, "indexed")...)
	}
	for _, bad := range []struct {
		entry   gex.Ptr[uint32]
		target  error
		mention string
	}{
		{g.at(r.next, size-1), gex.ErrBounds, "index 63"}, {g.at(r.next, -1), gex.ErrBounds, "index -1"},
		{gex.Ptr[uint32]{}, nil, "nil pointer"}, {closed.At(0), gex.ErrClosed, "closed"},
	} {
		refused(func(b *gex.Batch) { gex.PutIndexedNBI(b, list(bad.entry), data, 2) }, bad.target, "entry 2 of dst", bad.mention)
		refused(func(b *gex.Batch) { gex.GetIndexedNBI(b, got, list(bad.entry), 2) }, bad.target, "entry 2 of src", bad.mention)
		from := []gex.Ptr[uint32]{g.at(r.me, 10), g.at(r.me, 12), g.at(r.me, 14)}
		refused(func(b *gex.Batch) { gex.CopyIndexedNBI(b, list(bad.entry), from, 2) }, bad.target, "entry 2 of dst", bad.mention)
		refused(func(b *gex.Batch) { gex.CopyIndexedNBI(b, from, list(bad.entry), 2) }, bad.target, "entry 2 of src", bad.mention)
	}
	refused(func(b *gex.Batch) { gex.PutIndexedNBI(b, good, data[:3], 2) }, gex.ErrBounds, "entry 1", "3 elements")
	refused(func(b *gex.Batch) { gex.PutIndexedNBI(b, good[:2], data, 2) }, gex.ErrBounds, "entry 2", "6 elements")
	refused(func(b *gex.Batch) { gex.GetIndexedNBI(b, got, good, 0) }, gex.ErrBounds, "entry 3")
	refused(func(b *gex.Batch) { gex.CopyIndexedNBI(b, good, good[:1], 2) }, nil, "entry 1", "3 entries")
	for _, n := range []int{-1, math.MaxInt, math.MaxInt/4 + 2} {
		refused(func(b *gex.Batch) { gex.PutIndexedNBI(b, good, data, n) }, gex.ErrBounds, n, "each entry")
		refused(func(b *gex.Batch) { gex.CopyIndexedNBI(b, good, good, n) }, gex.ErrBounds, n, "each entry")
	}
	ok(r.batch(func(b *gex.Batch) {
		gex.PutIndexedNBI[uint32](b, nil, nil, 5)
		gex.GetIndexedNBI(b, nil, good, 0)
		gex.CopyIndexedNBI[uint32](b, nil, nil, 5)
	}))
	r.barrier()
	allEqual("the slice of refused gets", got, 0)
	allEqual("the segment after refusals", g.load(), 1)
	r.barrier()

	b := r.c.NewBatch() // its other operations still take place, and it can be used again
	gex.PutIndexedNBI(b, good, data, 3)
	gex.GetIndexedNBI(b, got, good, 2)
	r.refused(b.Wait(r.ctx), gex.ErrBounds)
	allEqual("a get after a refusal", got, 1)
	ok(b.Wait(r.ctx))
}
