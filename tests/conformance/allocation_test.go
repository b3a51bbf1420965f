package conformance

import (
	"runtime"
	"slices"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// The buffers below are local variables, so one that escapes to the heap counts as an allocation.
var allocationCases = []testCase{
	{"no-allocation-in-rma", rmaAllocatesNothing, withoutRace},
	{"no-allocation-in-atomics", atomicsAllocateNothing, withoutRace},
	{"no-allocation-in-messages", messagesAllocateNothing, withoutRace},
	{"no-allocation-in-collectives", collectivesAllocateNothing, withoutRace},
}

// allocatesNothing runs op on every rank at once, so that the count includes the target's side. It does not use
// testing.AllocsPerRun, which takes away all Ps but one. Go's scheduler allocates until each P's cache of waiters is
// full, which takes many rounds on a busy machine. So one round with fewer allocations than a tenth of its runs, on every
// rank, is enough: an operation that allocates fails them all.
func (r *rank) allocatesNothing(what string, op func()) {
	const runs, rounds = 50, 200
	var before, after runtime.MemStats
	var most uint64
	op()
	for range rounds {
		r.barrier()
		runtime.ReadMemStats(&before)
		for range runs {
			op()
		}
		runtime.ReadMemStats(&after)
		r.barrier()
		if most = slices.Max(gather(r, after.Mallocs-before.Mallocs)); most < runs/10 {
			return
		}
	}
	if r.me == 0 {
		r.Errorf("%s: %d allocations in %d runs", what, most, runs)
	}
}

func rmaAllocatesNothing(r *rank) {
	a := alloc[uint64](r, 513)
	p, word := a.At(r.next, 0), a.At(r.next, 512)
	r.allocatesNothing("Put and Get", func() {
		var small [1]uint64
		var large [512]uint64
		ok(gex.Put(r.c, p, small[:]))
		ok(gex.Get(r.c, small[:], p))
		ok(gex.Put(r.c, p, large[:]))
		ok(gex.Get(r.c, large[:], p))
	})
	r.allocatesNothing("PutVal and GetVal", func() { ok(gex.PutVal(r.c, p, must(gex.GetVal(r.c, p))+1000)) })
	r.allocatesNothing("PutSignal and WaitUntil", func() {
		var data [4]uint64
		ok(gex.PutSignal(r.c, p, data[:], gex.Signal{At: word, Op: gex.Sum, Value: 1}))
		must(gex.WaitUntil(r.ctx, r.c, a.At(r.me, 512), gex.GE, 1))
	})
	buf, b := make([]uint64, 8), r.c.NewBatch()
	r.allocatesNothing("PutNB and GetNB", func() {
		ok(r.wait(gex.PutNB(r.c, p, buf)))
		ok(r.wait(gex.GetNB(r.c, buf, p)))
	})
	r.allocatesNothing("a Batch", func() {
		gex.PutNBI(b, p, buf[:4])
		gex.GetNBI(b, buf[4:], p.Add(4))
		gex.PutValNBI(b, p.Add(8), 1000)
		gex.UpdateNBI(b, word, gex.Sum, 1000)
		ok(b.Wait(r.ctx))
	})
}

func atomicsAllocateNothing(r *rank) {
	p, x := alloc[int64](r, 1).At(r.next, 0), alloc[float32](r, 1).At(r.next, 0)
	r.allocatesNothing("atomics", func() {
		ok(gex.Store(r.c, p, must(gex.Load(r.c, p))+1000))
		must(gex.CompareAndSwap(r.c, p, must(gex.FetchAdd(r.c, p, 1000))+1000, 7000))
		must(gex.FetchOp(r.c, x, gex.Max, 1.5))
	})
}

func messagesAllocateNothing(r *rank) {
	replied := make(chan uint64, 1)
	answer := r.register("pong", func(_ *gex.Handler, m *am.Message) { replied <- m.Args()[1] })
	ask := r.register("ping", func(_ *gex.Handler, m *am.Message) {
		var payload [16]byte
		if err := answer.Reply(m, payload[:copy(payload[:], m.Payload())], m.Args()[0], m.Args()[1]+1); err != nil {
			r.Errorf("%v", err)
		}
	})
	var count uint64
	r.allocatesNothing("a round trip", func() {
		var payload [16]byte
		ok(ask.Request(r.next, nil, 1000, count))
		count = <-replied
		ok(ask.Request(r.next, payload[:], 1000, count))
		count = <-replied
	})
	b := r.c.NewBatch()
	r.allocatesNothing("a round trip in a Batch", func() {
		var payload [16]byte
		ask.RequestNBI(b, r.next, payload[:], 1000, count)
		ok(b.Wait(r.ctx))
		count = <-replied
	})
}

func collectivesAllocateNothing(r *rank) {
	r.allocatesNothing("Barrier", r.barrier)
	r.allocatesNothing("AllReduce", func() {
		var dst, src [4]float64
		ok(coll.AllReduce(r.ctx, r.world, dst[:], src[:], gex.Sum))
	})
	t := must(r.world.Split(r.ctx, 0, -r.me))
	r.allocatesNothing("collectives in blocks, on a team from Split", func() {
		var dst, src [64]float64
		ok(coll.ReduceScatter(r.ctx, t, dst[:1], src[:r.n], gex.Sum))
		ok(coll.AllToAll(r.ctx, t, dst[:r.n], src[:r.n]))
		ok(coll.Gather(r.ctx, t, dst[:r.n], src[:1], 0))
		ok(coll.Scatter(r.ctx, t, dst[:1], src[:r.n], 0))
	})
	r.allocatesNothing("Scan and ExScan", func() {
		var dst, src [4]float64
		ok(coll.Scan(r.ctx, t, dst[:], src[:], gex.Sum))
		ok(coll.ExScan(r.ctx, t, dst[:], src[:], gex.Sum))
	})
	ok(t.Close(r.ctx))
}
