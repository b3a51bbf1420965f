package conformance

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

var atomicCases = []testCase{
	{"atomic-every-type-and-op", everyAtomic, anyJob},
	{"atomic-float-corners", atomicFloatCorners, anyJob},
	{"atomic-no-lost-updates", noLostUpdates, anyJob},
	{"atomic-scattered-updates", scatteredUpdates, anyJob},
	{"atomic-update-outlives-segment", updateOutlivesSegment, anyJob},
	{"atomic-linearizable", linearizable, anyJob},
	{"atomic-store-then-load", storeThenLoad, peers},
	{"atomic-lock-guards-rma", lockGuardsRMA, anyJob},
}

type (
	ticket  int32
	celsius float64
)

func everyAtomic(r *rank) {
	atomicsOf(r, integers[int]())
	atomicsOf(r, integers[int32]())
	atomicsOf(r, integers[uint32]())
	atomicsOf(r, integers[int64]())
	atomicsOf(r, integers[uint64]())
	atomicsOf(r, integers[ticket]())
	atomicsOf(r, floats[float32]())
	atomicsOf(r, floats[float64]())
	atomicsOf(r, floats[celsius]())
}

func atomicsOf[T gex.Word](r *rank, num number[T]) {
	ops := append(slices.DeleteFunc(slices.Clone(num.ops), func(op gex.Op) bool { return op == gex.Avg }), gex.Set)
	onBothMemories(r, 3, func(g region[T]) {
		p, b := g.at(r.next, 1), r.c.NewBatch()
		var want, old T
		expect := func(what any, next T) {
			assert(num.same(old, want), "%v on a %T found %v, want %v", what, old, old, want)
			want = next
		}
		for _, op := range ops {
			apply := func(v T) T {
				if op == gex.Set {
					return v
				}
				return num.reduce(op, []T{want, v})
			}
			want = num.draw(r.rng)
			ok(gex.Store(r.c, p, want))
			v := num.draw(r.rng)
			old = must(gex.FetchOp(r.c, p, op, v))
			expect(op, apply(v))
			v = num.draw(r.rng)
			gex.UpdateNBI(b, p, op, v)
			ok(b.Wait(r.ctx))
			want = apply(v)
			v = num.draw(r.rng)
			gex.FetchOpNBI(b, &old, p, op, v)
			ok(b.Wait(r.ctx))
			expect(op, apply(v))
			old = must(gex.Load(r.c, p))
			expect(op, 5)
		}
		ok(gex.Store(r.c, p, 5))
		old = must(gex.FetchAdd(r.c, p, 2))
		expect("FetchAdd", 7)
		old = must(gex.CompareAndSwap(r.c, p, 6, 100))
		expect("a failing CompareAndSwap", 7)
		old = must(gex.CompareAndSwap(r.c, p, 7, 8))
		expect("CompareAndSwap", 8)
		gex.CompareAndSwapNBI(b, &old, p, 7, 100)
		ok(b.Wait(r.ctx))
		expect("a failing CompareAndSwapNBI", 8)
		gex.CompareAndSwapNBI(b, &old, p, 8, 9)
		ok(b.Wait(r.ctx))
		expect("CompareAndSwapNBI", 9)
		r.barrier()
		same("the word and its neighbours", g.load(), []T{0, 9, 0})
	})
}

func atomicFloatCorners(r *rank) {
	num := floats[float64]()
	corners := []float64{math.NaN(), 0, math.Copysign(0, -1), math.Inf(-1), 1}
	p := alloc[float64](r, 1).At(r.next, 0)
	for _, op := range []gex.Op{gex.Min, gex.Max, gex.Sum} {
		for i := range len(corners) * len(corners) {
			x, y := corners[i/len(corners)], corners[i%len(corners)]
			ok(gex.Store(r.c, p, x))
			must(gex.FetchOp(r.c, p, op, y))
			got, want := must(gex.Load(r.c, p)), num.reduce(op, []float64{x, y})
			assert(num.same(got, want), "%v of %v and %v is %v, want %v", op, x, y, got, want)
		}
	}
}

// noLostUpdates has every rank add to rank 0's words in every way, while rank 0 also uses sync/atomic.
func noLostUpdates(r *rank) {
	const blocking, batched, native = 60, 3000, 20000
	sum := alloc[float64](r, 1)
	onBothMemories(r, 1, func(g region[uint64]) {
		r.together(3, func(id int) {
			switch {
			case id == 0:
				for range blocking {
					must(gex.FetchAdd(r.c, g.at(0, 0), 1))
				}
			case id == 1:
				ok(r.batch(func(b *gex.Batch) {
					for range batched {
						gex.UpdateNBI(b, g.at(0, 0), gex.Sum, 1)
						gex.UpdateNBI(b, sum.At(0, 0), gex.Sum, 0.5)
					}
				}))
			case r.me == 0:
				for range native {
					atomic.AddUint64(&g.local[0], 1)
				}
			}
		})
		r.barrier()
		equal("count", must(gex.Load(r.c, g.at(0, 0))), uint64(r.n*(blocking+batched)+native))
	})
	equal("sum", must(gex.Load(r.c, sum.At(0, 0))), float64(r.n*batched))
}

// scatteredUpdates checks that runs of updates land before the signal that follows them, and that a bad one spoils no other.
func scatteredUpdates(r *rank) {
	const words = 500
	flag, round := alloc[uint64](r, 1), uint64(0)
	onBothMemories(r, words, func(g region[uint64]) {
		b, want := r.c.NewBatch(), make([]uint64, words)
		for _, count := range []int{1, 31, 32, 33, 2000} {
			for i := range count {
				at, op, v := i*211%words, gex.Xor, uint64(i+count)<<20
				if i/100%2 == 1 {
					at, op, v = at/2*2, gex.Sum, 1 // the low bits, which Xor leaves alone, so any order gives one answer
				}
				gex.UpdateNBI(b, g.at(r.next, at), op, v)
				if op == gex.Sum {
					want[at] += v
				} else {
					want[at] ^= v
				}
			}
			round++
			gex.SignalNBI(b, gex.Signal{At: flag.At(r.next, 0), Op: gex.Set, Value: round})
			if must(gex.Load(r.c, flag.At(r.next, 0))) == round { // as on shared memory, with no flush
				got := make([]uint64, words)
				ok(gex.Get(r.c, got, g.at(r.next, 0)))
				same("the words before the flush", got, want)
			}
			b.Flush()
			must(gex.WaitUntil(r.ctx, r.c, flag.At(r.me, 0), gex.GE, round))
			same("the words", g.local, want)
			ok(b.Wait(r.ctx))
			r.barrier()
		}
		gex.UpdateNBI(b, g.at(r.next, 0), gex.Sum, 1)
		gex.UpdateNBI(b, g.at(r.next, words), gex.Sum, 1)
		gex.UpdateNBI(b, g.at(r.next, 0), gex.Sum, 1)
		r.refused(b.Wait(r.ctx), gex.ErrBounds)
		equal("the word beside a bad one", must(gex.Load(r.c, g.at(r.next, 0))), want[0]+2)
	})
}

// updateOutlivesSegment closes a segment while a batch holds an update to it, which may be done or refused but not lost.
func updateOutlivesSegment(r *rank) {
	s, b := must(gex.NewSegment[int](r.c, mk.Host, 1)), r.c.NewBatch()
	gex.UpdateNBI(b, s.At(0), gex.Sum, 1)
	done := must(gex.Load(r.c, s.At(0))) == 1
	ok(s.Close())
	if err := b.Wait(r.ctx); done {
		ok(err)
	} else {
		r.refused(err, gex.ErrClosed)
	}
}

// An access is one atomic operation in a history.
type access struct {
	Kind         int
	Want, V, Old uint64
	Began, Ended int64
}

const (
	accessLoad = iota
	accessStore
	accessAdd
	accessSwap
	accessXor
	accessCompareAndSwap
	accessKinds
)

var register = porcupine.Model{
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		word, _ := state.(uint64)
		a, _ := input.(access)
		next := word
		switch {
		case a.Kind == accessAdd:
			next += a.V
		case a.Kind == accessXor:
			next ^= a.V
		case a.Kind == accessStore, a.Kind == accessSwap, a.Kind == accessCompareAndSwap && word == a.Want:
			next = a.V
		}
		return a.Kind == accessStore || a.Old == word, next
	},
}

func (a *access) throughGex(c *gex.Client, p gex.Ptr[uint64]) {
	switch a.Kind {
	case accessLoad:
		a.Old = must(gex.Load(c, p))
	case accessStore:
		ok(gex.Store(c, p, a.V))
	case accessAdd:
		a.Old = must(gex.FetchAdd(c, p, a.V))
	case accessSwap:
		a.Old = must(gex.FetchOp(c, p, gex.Set, a.V))
	case accessXor:
		a.Old = must(gex.FetchOp(c, p, gex.Xor, a.V))
	default:
		a.Old = must(gex.CompareAndSwap(c, p, a.Want, a.V))
	}
}

func (a *access) natively(word *uint64) {
	switch a.Kind {
	case accessLoad:
		a.Old = atomic.LoadUint64(word)
	case accessStore:
		atomic.StoreUint64(word, a.V)
	case accessAdd:
		a.Old = atomic.AddUint64(word, a.V) - a.V
	default:
		a.Kind, a.Old = accessSwap, atomic.SwapUint64(word, a.V)
	}
}

func linearizable(r *rank) {
	const rounds, each = 8, 25
	onBothMemories(r, 1, func(g region[uint64]) {
		mine := make([]access, rounds*each)
		var last uint64
		for i := range mine {
			if i%each == 0 {
				r.barrier() // keeps the ranks in step, so that their operations overlap
			}
			a := access{Kind: r.rng.IntN(accessKinds), Want: last, V: r.rng.Uint64(), Began: machineTime()}
			if r.me == 0 && r.rng.IntN(2) == 0 {
				a.natively(&g.local[0])
			} else {
				a.throughGex(r.c, g.at(0, 0))
			}
			a.Ended = machineTime()
			mine[i], last = a, a.V
		}
		all := make([]access, r.n*len(mine))
		ok(coll.AllGather(r.ctx, r.world, all, mine))
		if r.me == 0 {
			history := make([]porcupine.Operation, len(all))
			for i, a := range all {
				history[i] = porcupine.Operation{ClientId: i / len(mine), Input: a, Call: a.Began, Return: a.Ended}
			}
			equal(fmt.Sprintf("a history of %d operations", len(all)),
				porcupine.CheckOperationsTimeout(register, history, opts.Deadline/2), porcupine.Ok)
		}
	})
}

// storeThenLoad is Dekker's test: of two ranks that each store a flag and load the other's, one sees a flag.
func storeThenLoad(r *rank) {
	const trials = 256
	flags := alloc[int32](r, trials)
	saw := make([]int32, trials)
	for i := range trials {
		if i%32 == 0 {
			r.barrier()
		}
		if r.me < 2 {
			ok(gex.Store(r.c, flags.At(1-r.me, i), 1))
			saw[i] = must(gex.Load(r.c, flags.At(r.me, i)))
		}
	}
	ok(coll.AllReduce(r.ctx, r.world, saw, saw, gex.Or))
	allEqual("flags seen", saw, 1)
}

// lockGuardsRMA increments a counter on one rank, by get and put, under a lock on another.
func lockGuardsRMA(r *rank) {
	const each = 10
	lock := alloc[uint32](r, 1).At(0, 0)
	counter := alloc[int](r, 1).At(r.n-1, 0)
	for range each {
		for must(gex.CompareAndSwap(r.c, lock, 0, 1)) != 0 {
			time.Sleep(20 * time.Microsecond)
		}
		ok(gex.PutVal(r.c, counter, must(gex.GetVal(r.c, counter))+1))
		ok(gex.Store(r.c, lock, 0))
	}
	r.barrier()
	equal("counter", must(gex.GetVal(r.c, counter)), r.n*each)
}
