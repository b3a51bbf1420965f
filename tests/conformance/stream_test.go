package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

var streamCases = []testCase{
	{"stream-flow-control", streamFlowControl, anyJob},
	{"stream-copies-between-all-places", streamCopies, anyJob},
	{"stream-copies-overlap", streamOverlap, anyJob},
	{"stream-indexed-copies", streamIndexedCopies, anyJob},
	{"stream-comparisons", streamComparisons, anyJob},
	{"stream-and-host-wake-each-other", streamAndHostSignals, anyJob},
	{"stream-signals-and-atomics-add-up", streamSignalsAddUp, anyJob},
	{"atomic-every-type-and-op", everyAtomic, anyJob},
	{"atomic-on-a-misaligned-word", misalignedDeviceWord, anyJob},
	{"stream-refusals", streamRefusals, anyJob},
	{"stream-that-failed-vouches-for-nothing", failedStreamIsSilent, anyJob},
	{"stream-waits-on-while-another-array-closes", closePassesOverLaterWaits, freesAtOnce},
	{"stream-is-drained-by-close", closeDrainsStreams, ownClient},
}

// With two ranks and two GPUs, each has its own. With three, two share one.
var (
	pairOverSMP  = configuration{name: "smp-pair", sizes: []int{2}, flags: []string{"-conduit", "smp"}, mapped: true, nbrhd: oneHost}
	streamPlaces = []struct {
		kinds  []string
		places []configuration
	}{
		{[]string{"ze", "host"}, []configuration{overSMP}},
		{[]string{"emu:0", "host"}, []configuration{inOneProcess, overSMP, betweenHosts}},
		{[]string{"emu:0", "opencl"}, []configuration{overSMP, betweenHosts}},
		{[]string{"cuda:0", "cuda:1"}, []configuration{inOneProcess, pairOverSMP, overSMP, betweenHosts}},
		{[]string{"hip:0", "hip:1"}, []configuration{pairOverSMP, betweenHosts}},
		{[]string{"cuda", "host"}, []configuration{overSMP}},
		{[]string{"cnrt", "xpu"}, []configuration{overSMP}},
	}
)

// TestStreams runs copies, signals and waits on the streams of each kind, and atomics in its memory.
func TestStreams(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, pair := range streamPlaces {
		for _, config := range pair.places {
			t.Run(strings.Join(pair.kinds, "+")+"/"+config.name, func(t *testing.T) {
				if config.inProcess == nil { // the others audit this process's doubles
					t.Parallel()
				}
				config.kinds = pair.kinds
				config.running(streamCases).check(t)
			})
		}
	}
}

// streamOn makes a stream on one of this rank's kinds. It is closed before the memory that was made earlier.
func (r *rank) streamOn(which int) *mk.Stream {
	s := must(r.kind(which).NewStream())
	r.cleanups = append(r.cleanups, s.Close)
	return s
}

// streamFlowControl passes 1,000 blocks round the ring through one slot. The host waits only at the end.
func streamFlowControl(r *rank) {
	const rounds, n = 1000, 64
	const ready, credit = 0, 1
	source, slot, log := allocated[byte](r, rounds*n), allocated[byte](r, n), allocated[byte](r, rounds*n)
	words, s := allocated[uint64](r, 2), r.streamOn(0)
	source.store(pattern(rounds*n, r.me))
	for i := range rounds {
		ok(gex.WaitUntilAsync(r.c, s, words.at(r.me, credit), gex.GE, uint64(i)))
		ok(gex.CopyAsync(r.c, s, slot.at(r.next, 0), source.at(r.me, i*n), n))
		ok(gex.SignalAsync(r.c, s, gex.Signal{At: words.at(r.next, ready), Op: gex.Set, Value: uint64(i + 1)}))

		ok(gex.WaitUntilAsync(r.c, s, words.at(r.me, ready), gex.EQ, uint64(i+1)))
		ok(mk.CopyAsync(s, log.buf.Slice(i*n, (i+1)*n), slot.buf))
		ok(gex.SignalAsync(r.c, s, gex.Signal{At: words.at(r.prev, credit), Op: gex.Sum, Value: 1}))
	}
	ok(s.Sync(r.ctx))
	same("what the rounds saw", log.load(), pattern(rounds*n, r.prev))
}

// streamCopies takes data through this rank's part of every region on every rank. Each copy reads what the last wrote.
func streamCopies(r *rank) {
	const most = 2<<20 + 13 // more than both slots of a ring
	regions := []region[byte]{allocated[byte](r, r.n*most), wrapped[byte](r, r.n*most)}
	var places []gex.Ptr[byte]
	for _, g := range regions {
		for rank := range r.n {
			places = append(places, g.at(rank, r.me*most))
		}
	}
	streams := []*mk.Stream{r.streamOn(0), r.streamOn(1), must(mk.Host.NewStream())}
	r.cleanups = append(r.cleanups, streams[2].Close)
	for round, n := range []int{0, 1, 1, 1, 5000, 5000, 5000, 5000, 5000, 5000, most} {
		s, own, data := streams[round%3], regions[round%2].buf.Slice(r.me*most, r.me*most+n), pattern(n, r.me, round)
		if n == most {
			s = streams[0]
		}
		start := regions[round%2].at(r.me, r.me*most)
		tour := slices.DeleteFunc(slices.Clone(places), func(p gex.Ptr[byte]) bool { return p == start })
		r.rng.Shuffle(len(tour), func(i, j int) { tour[i], tour[j] = tour[j], tour[i] })
		got, at := make([]byte, n), start
		ok(mk.CopyAsync(s, own, mk.Of(data)))
		for i, p := range tour {
			if ok(gex.CopyAsync(r.c, s, p, at, n)); i == 0 { // the source may be reused at once
				ok(mk.CopyAsync(s, own, mk.Of(make([]byte, n))))
			}
			at = p
		}
		ok(gex.CopyAsync(r.c, s, start, at, n))
		ok(mk.CopyAsync(s, mk.Of(got), own))
		ok(s.Sync(r.ctx))
		same(fmt.Sprint("a tour on ", s.Kind(), " of ", tour), got, data)
	}
}

func streamOverlap(r *rank) {
	const n, shift = 3<<20 + 5, 2<<20 + 1001 // further than a ring reads ahead
	g, s := allocated[byte](r, n+shift), r.streamOn(0)
	for _, owner := range []int{r.me, r.next} {
		want, got := pattern(n+shift, r.me), make([]byte, n+shift)
		ok(gex.Put(r.c, g.at(owner, 0), want))
		ok(gex.CopyAsync(r.c, s, g.at(owner, shift), g.at(owner, 0), n))
		ok(gex.CopyAsync(r.c, s, g.at(owner, 1), g.at(owner, shift-1), n))
		ok(s.Sync(r.ctx))
		copy(want[shift:], want[:n])
		copy(want[1:], want[shift-1:][:n])
		ok(gex.Get(r.c, got, g.at(owner, 0)))
		same("overlapping copies", got, want)
		r.barrier()
	}
}

// streamIndexedCopies scatters pages from both of this rank's regions over those of all ranks, and gathers them back.
func streamIndexedCopies(r *rank) {
	for _, shape := range []struct{ pages, n int }{{0, 8}, {5, 0}, {300, 3}, {70, 17 << 10}, {2, 300 << 10}} {
		pages, n := shape.pages, shape.n
		part := pages * n // each rank has its own in the middle of every region, between its sources and its results
		regions := []region[uint32]{allocated[uint32](r, (r.n+2)*part+1), wrapped[uint32](r, (r.n+2)*part+1)}
		s, data := r.streamOn(0), make([]uint32, part)
		for i := range data {
			data[i] = r.rng.Uint32()
		}
		for _, g := range regions {
			g.store(data)
		}
		var sources, scattered, results []gex.Ptr[uint32]
		for i, page := range r.rng.Perm(pages) {
			sources = append(sources, regions[r.rng.IntN(2)].at(r.me, i*n))
			scattered = append(scattered, regions[r.rng.IntN(2)].at(r.rng.IntN(r.n), (1+r.me)*part+page*n))
			results = append(results, regions[0].at(r.me, (1+r.n)*part+i*n))
		}
		ok(gex.CopyIndexedAsync(r.c, s, scattered, sources, n))
		clear(sources)
		ok(gex.CopyIndexedAsync(r.c, s, results, scattered, n))
		clear(scattered)
		ok(s.Sync(r.ctx))
		same(fmt.Sprint(pages, " pages of ", n), regions[0].load()[(1+r.n)*part:], slices.Concat(data, []uint32{0}))
		r.barrier()
	}
}

// streamComparisons has each comparison hold a stream while it is false, and let go when another rank makes it true.
func streamComparisons(r *rank) {
	const v = 1 << 63 // a signed comparison would get its neighbours wrong
	steps := []struct {
		cmp           gex.Cmp
		before, after uint64
	}{{gex.EQ, v + 1, v}, {gex.NE, v, v - 1}, {gex.LT, v, v - 1}, {gex.LE, v + 1, v}, {gex.GT, v, v + 1}, {gex.GE, v - 1, v}}
	onBothMemories(r, 1, func(word region[uint64]) {
		s := r.streamOn(0)
		for _, step := range steps {
			ok(gex.Store(r.c, word.at(r.me, 0), step.before))
			ok(gex.WaitUntilAsync(r.c, s, word.at(r.me, 0), step.cmp, v))
			r.refused(r.briefly(s.Sync), context.DeadlineExceeded)
			r.barrier()
			ok(gex.Store(r.c, word.at(r.next, 0), step.after))
			ok(s.Sync(r.ctx))
			r.barrier()
		}
	})
}

// streamAndHostSignals has every form of signal announce data to a waiting stream, and a stream's to a waiting goroutine.
func streamAndHostSignals(r *rank) {
	const n, ready, seen = 3000, 0, 1
	source, inbox, log := allocated[byte](r, n), allocated[byte](r, n), allocated[byte](r, n)
	onBothMemories(r, 2, func(words region[uint64]) {
		s, dst, src := r.streamOn(0), inbox.at(r.next, 0), source.at(r.me, 0)
		for form, send := range []func(data []byte, s gex.Signal) error{
			func(data []byte, s gex.Signal) error { return gex.PutSignal(r.c, dst, data, s) },
			func(data []byte, s gex.Signal) error { return r.wait(gex.PutSignalNB(r.c, dst, data, s)) },
			func(_ []byte, s gex.Signal) error { return gex.CopySignal(r.c, dst, src, n, s) },
			func(_ []byte, s gex.Signal) error { return r.wait(gex.CopySignalNB(r.c, dst, src, n, s)) },
			func(data []byte, s gex.Signal) error {
				ok(gex.Put(r.c, dst, data))
				return r.wait(gex.PutSignalNB(r.c, gex.Ptr[byte]{}, nil, s))
			},
			func(data []byte, s gex.Signal) error {
				return r.batch(func(b *gex.Batch) { gex.PutNBI(b, dst, data); gex.SignalNBI(b, s) })
			},
		} {
			round, data := uint64(form+1), pattern(n, r.me, form)
			source.store(data)
			ok(gex.WaitUntilAsync(r.c, s, words.at(r.me, ready), gex.GE, round))
			ok(mk.CopyAsync(s, log.buf, inbox.buf))
			ok(gex.SignalAsync(r.c, s, gex.Signal{At: words.at(r.prev, seen), Op: gex.Set, Value: round}))
			time.Sleep(moment)
			ok(send(data, gex.Signal{At: words.at(r.next, ready), Op: gex.Sum, Value: 1}))
			equal("the answer", must(gex.WaitUntil(r.ctx, r.c, words.at(r.me, seen), gex.GE, round)), round)
			ok(s.Sync(r.ctx))
			same(fmt.Sprint("data of form ", form), log.load(), pattern(n, r.prev, form))
		}
	})
}

// streamSignalsAddUp has kernels, hosts and batches of every rank add to one word at once.
func streamSignalsAddUp(r *rank) {
	const each = 40
	onBothMemories(r, 1, func(word region[uint64]) {
		s, p := r.streamOn(0), word.at(0, 0)
		r.together(3, func(g int) {
			for range each {
				switch g {
				case 0:
					ok(gex.SignalAsync(r.c, s, gex.Signal{At: p, Op: gex.Sum, Value: 1}))
				case 1:
					must(gex.FetchAdd(r.c, p, 1<<20))
				default:
					ok(r.batch(func(b *gex.Batch) { gex.UpdateNBI(b, p, gex.Sum, 1<<40) }))
				}
			}
		})
		want := uint64(r.n*each) * (1 + 1<<20 + 1<<40)
		if r.me == 0 {
			ok(gex.WaitUntilAsync(r.c, s, p, gex.EQ, want))
		}
		ok(s.Sync(r.ctx))
		r.barrier()
		equal("the sum", must(gex.Load(r.c, p)), want)
	})
}

func misalignedDeviceWord(r *rank) {
	g := wrapped[uint32](r, 4) // on a device it starts 12 bytes into its allocation
	if r.onDevice(r.next, 1) {
		p := must(gex.Cast[uint64](g.at(r.next, 0)))
		r.refused(errOf(gex.FetchAdd(r.c, p, 1)), nil, "misaligned")
		r.refused(gex.SignalAsync(r.c, r.streamOn(0), gex.Signal{At: p, Op: gex.Set, Value: 1}), nil, "misaligned")
	}
	r.barrier()
	allEqual("the memory", g.load(), 0)
}

func streamRefusals(r *rank) {
	const n = 10
	g, s, closed := allocated[uint64](r, n), r.streamOn(0), r.streamOn(0)
	own, next := g.at(r.me, 0), g.at(r.next, 0)
	ok(closed.Close())
	ones := allocated[uint64](r, n)
	ones.store(filled[uint64](n, 1))
	src, signal := ones.at(r.me, 0), gex.Signal{At: next, Op: gex.Set, Value: 1}

	for _, bad := range []*mk.Stream{nil, closed} {
		for _, err := range []error{
			gex.CopyAsync(r.c, bad, next, src, 1), gex.CopyIndexedAsync(r.c, bad, []gex.Ptr[uint64]{next}, []gex.Ptr[uint64]{src}, 1),
			gex.SignalAsync(r.c, bad, signal), gex.WaitUntilAsync(r.c, bad, own, gex.EQ, 1),
		} {
			r.refused(err, either(bad == nil, nil, gex.ErrClosed), "stream", "Async")
		}
	}
	r.refused(gex.CopyAsync(r.c, s, next.Add(1), src, n), gex.ErrBounds, "index 1", "10 elements")
	r.refused(gex.CopyAsync(r.c, s, next, src.Add(-1), 1), gex.ErrBounds, "read")
	r.refused(gex.CopyAsync(r.c, s, next, src, -1), gex.ErrBounds)
	r.refused(gex.CopyAsync(r.c, s, gex.Ptr[uint64]{}, src, 1), gex.ErrBounds, "nil")
	list := func(p ...gex.Ptr[uint64]) []gex.Ptr[uint64] { return p }
	r.refused(gex.CopyIndexedAsync(r.c, s, list(next, next.Add(2)), list(src), 2), nil, "entry 1")
	r.refused(gex.CopyIndexedAsync(r.c, s, list(next, next.Add(2), next.Add(n-1)), list(src, src, src), 2), gex.ErrBounds, "entry 2 of dst")
	r.refused(gex.CopyIndexedAsync(r.c, s, list(next, next.Add(2)), list(src, gex.Ptr[uint64]{}), 2), gex.ErrBounds, "entry 1 of src")
	r.refused(gex.SignalAsync(r.c, s, gex.Signal{At: next, Op: gex.Max, Value: 1}), nil, "Set or Sum")
	r.refused(gex.SignalAsync(r.c, s, gex.Signal{At: next.Add(n), Op: gex.Set}), gex.ErrBounds)
	r.refused(gex.WaitUntilAsync(r.c, s, own.Add(n), gex.EQ, 1), gex.ErrBounds)
	r.refused(gex.WaitUntilAsync(r.c, s, own, 0, 1), nil, "Cmp(0)")
	if r.n > 1 {
		r.refused(gex.WaitUntilAsync(r.c, s, next, gex.EQ, 1), nil, "not this rank's own")
	}
	ok(s.Sync(r.ctx))
	r.barrier()
	allEqual("memory after refused calls", g.load(), 0)
	r.barrier()
	ok(gex.CopyAsync(r.c, s, next, src, n))
	ok(s.Sync(r.ctx))
	r.barrier()
	allEqual("a copy after them", g.load(), 1)
}

// failedStreamIsSilent closes a word under a wait. What the wait stood in front of must not reach the next rank.
func failedStreamIsSilent(r *rank) {
	const n = 100
	src, dst := allocated[uint64](r, n), allocated[uint64](r, n+1)
	src.store(filled[uint64](n, 1))
	for which := range 2 {
		word, s := must(gex.NewSegment[uint64](r.c, r.kind(which), 1)), r.streamOn(0)
		ok(gex.WaitUntilAsync(r.c, s, word.At(0), gex.EQ, 1))
		ok(gex.CopyAsync(r.c, s, dst.at(r.next, 0), src.at(r.me, 0), n/2))
		ok(gex.CopyIndexedAsync(r.c, s, []gex.Ptr[uint64]{dst.at(r.next, n/2), dst.at(r.next, n-1)}, []gex.Ptr[uint64]{src.at(r.me, 0), src.at(r.me, 2)}, 1))
		ok(gex.WaitUntilAsync(r.c, s, dst.at(r.me, n), gex.EQ, 7))
		ok(gex.SignalAsync(r.c, s, gex.Signal{At: dst.at(r.next, n), Op: gex.Set, Value: 1}))
		time.Sleep(moment)
		ok(word.Close())
		r.refused(s.Sync(r.ctx), gex.ErrClosed, "WaitUntilAsync")
		r.barrier()
		allEqual("what a failed stream wrote", dst.load(), 0)
	}
}

// closePassesOverLaterWaits signals only once an array has closed, which the stream has used before its wait.
func closePassesOverLaterWaits(r *rank) {
	const n = 1000
	log, words := allocated[byte](r, n), allocated[uint64](r, 2)
	s, other := r.streamOn(0), r.streamOn(0)
	for round := range uint64(4) {
		data, from := must(gex.Alloc[byte](r.ctx, r.world, r.kind(0), n)), r.prev
		ok(gex.Put(r.c, data.At(r.me, 0), pattern(n, r.me, int(round))))
		ok(gex.WaitUntilAsync(r.c, s, words.at(r.me, 0), gex.GT, round))
		if round%2 == 0 {
			ok(gex.CopyAsync(r.c, s, log.at(r.next, 0), data.At(r.me, 0), n))
		} else {
			from = r.me
			ok(mk.CopyAsync(s, log.buf, data.Buf()))
		}
		if ok(gex.WaitUntilAsync(r.c, either(round < 2, s, other), words.at(r.me, 1), gex.GT, round)); round >= 2 {
			ok(s.WaitEvent(must(other.Record())))
		}
		r.together(2, func(i int) {
			if i == 0 {
				time.Sleep(moment)
				ok(gex.Store(r.c, words.at(r.next, 0), round+1))
				return
			}
			ok(data.Close(r.ctx))
		})
		same("the copy that Close has waited for", log.load(), pattern(n, from, int(round)))
		ok(gex.Store(r.c, words.at(r.next, 1), round+1))
		ok(s.Sync(r.ctx))
	}
}

// closeDrainsStreams never waits for its stream, and leaves that to the Close of an array and then of the client.
func closeDrainsStreams(r *rank) {
	const n = 1000
	kind := must(mk.Open(r.specOf(r.me, 0)))
	s := must(kind.NewStream())
	slow := must(mk.Host.NewStream())
	sleeper := must(mk.Host.LoadKernel(mk.KernelSource{Name: "sleep", Go: func(mk.Grid) { time.Sleep(10 * moment) }}))
	results := [2][]byte{make([]byte, n), make([]byte, n)}
	for round, result := range results {
		data, words := must(gex.Alloc[byte](r.ctx, r.world, kind, 2*n)), must(gex.Alloc[uint64](r.ctx, r.world, kind, 1))
		ok(gex.Put(r.c, data.At(r.me, 0), pattern(n, r.me, round)))
		ok(sleeper.Launch(slow, mk.Cover(1, 1)))
		ok(s.WaitEvent(must(slow.Record())))
		ok(gex.CopyAsync(r.c, s, data.At(r.next, n), data.At(r.me, 0), n))
		ok(gex.SignalAsync(r.c, s, gex.Signal{At: words.At(r.next, 0), Op: gex.Set, Value: 1}))
		ok(gex.WaitUntilAsync(r.c, s, words.At(r.me, 0), gex.EQ, 1))
		ok(mk.CopyAsync(s, mk.Of(result), data.Buf().Slice(n, 2*n)))
		if round == 0 {
			ok(words.Close(r.ctx))
			ok(data.Close(r.ctx))
		}
	}
	ok(r.c.Close(r.ctx))
	ok(errors.Join(s.Close(), slow.Close(), sleeper.Close()))
	for round, result := range results {
		same("the data", result, pattern(n, r.prev, round))
	}
	ok(kind.Close())
}
