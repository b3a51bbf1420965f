package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
)

var signalCases = []testCase{
	{"signal-follows-data", signalFollowsData, anyJob},
	{"signal-sums-from-all", signalSums, anyJob},
	{"signal-comparisons", comparisons, anyJob},
	{"signal-and-atomics-wake-sleepers", wakeSleepers, anyJob},
}

// signalFollowsData sends data round the ring in every signalling form, ordered by nothing but signals.
func signalFollowsData(r *rank) {
	const most = 2*am.MaxMedium + 3
	const ready, consumed = 0, 1
	source := allocated[byte](r, most)
	onBothMemories(r, most, func(inbox region[byte]) {
		words := regionOf(r, alloc[uint64](r, 2))
		dst := inbox.at(r.next, 0)
		// The copies read another rank's memory, which this rank alone writes.
		staged := func(data []byte) gex.Ptr[byte] {
			ok(gex.Put(r.c, source.at(r.prev, 0), data))
			return source.at(r.prev, 0)
		}
		senders := []func(data []byte, s gex.Signal) gex.Event{
			func(data []byte, s gex.Signal) gex.Event { ok(gex.PutSignal(r.c, dst, data, s)); return gex.Event{} },
			func(data []byte, s gex.Signal) gex.Event { return gex.PutSignalNB(r.c, dst, data, s) },
			func(data []byte, s gex.Signal) gex.Event {
				ok(gex.CopySignal(r.c, dst, staged(data), len(data), s))
				return gex.Event{}
			},
			func(data []byte, s gex.Signal) gex.Event {
				return gex.CopySignalNB(r.c, dst, staged(data), len(data), s)
			},
			func(data []byte, s gex.Signal) gex.Event {
				b, third := r.c.NewBatch(), len(data)/3
				gex.CopyNBI(b, dst, staged(data[:third]), third)
				gex.PutStridedNBI(b, dst.Add(third), data[third:], gex.Dim{Count: third, DstStride: 1, SrcStride: 1})
				gex.PutNBI(b, dst.Add(2*third), data[2*third:])
				gex.SignalNBI(b, s)
				return b.Event()
			},
		}
		var round uint64
		for _, size := range []int{0, 8, 3000, most} {
			for k, send := range senders {
				round++
				e := send(pattern(size, r.me, k), gex.Signal{At: words.at(r.next, ready), Op: gex.Set, Value: round})
				must(gex.WaitUntil(r.ctx, r.c, words.at(r.me, ready), gex.EQ, round))
				same(fmt.Sprint("data of form ", k), inbox.load()[:size], pattern(size, r.prev, k))
				ok(gex.Store(r.c, words.at(r.prev, consumed), round))
				ok(r.wait(e))
				must(gex.WaitUntil(r.ctx, r.c, words.at(r.me, consumed), gex.EQ, round))
			}
		}
	})
}

func signalSums(r *rank) {
	const each = 500
	data := alloc[int](r, r.n*each)
	onBothMemories(r, 1, func(count region[uint64]) {
		for to := range r.n {
			ok(gex.PutSignal(r.c, data.At(to, r.me*each), filled(each, 7), gex.Signal{At: count.at(to, 0), Op: gex.Sum, Value: 3}))
		}
		equal("signal", must(gex.WaitUntil(r.ctx, r.c, count.at(r.me, 0), gex.GE, uint64(3*r.n))), uint64(3*r.n))
		allEqual("data", data.Local(), 7)
		clear(data.Local())
	})
}

func comparisons(r *rank) {
	const word = 1 << 63 // a signed comparison would get the neighbours wrong
	a := alloc[uint64](r, 1)
	a.Local()[0] = word
	holds := map[gex.Cmp][3]bool{ // against word-1, word and word+1
		gex.EQ: {false, true, false}, gex.NE: {true, false, true},
		gex.LT: {false, false, true}, gex.LE: {false, true, true},
		gex.GT: {true, false, false}, gex.GE: {true, true, false},
	}
	r.together(3*len(holds), func(g int) {
		cmp, v := []gex.Cmp{gex.EQ, gex.NE, gex.LT, gex.LE, gex.GT, gex.GE}[g/3], word-1+uint64(g%3)
		if holds[cmp][g%3] {
			equal("WaitUntil", must(gex.WaitUntil(r.ctx, r.c, a.At(r.me, 0), cmp, v)), word)
			return
		}
		err := r.briefly(func(ctx context.Context) error { return errOf(gex.WaitUntil(ctx, r.c, a.At(r.me, 0), cmp, v)) })
		r.refused(err, context.DeadlineExceeded)
	})
}

// wakeSleepers lets waiters fall asleep, then changes their words in every way that must wake them.
func wakeSleepers(r *rank) {
	type ptr = gex.Ptr[uint64]
	var old uint64
	wakers := []func(p ptr) error{
		func(p ptr) error { return gex.Store(r.c, p, 1) },
		func(p ptr) error { return errOf(gex.FetchAdd(r.c, p, 1)) },
		func(p ptr) error { return errOf(gex.FetchOp(r.c, p, gex.Max, 1)) },
		func(p ptr) error { return errOf(gex.CompareAndSwap(r.c, p, 0, 1)) },
		func(p ptr) error { return gex.PutSignal(r.c, p, nil, gex.Signal{At: p, Op: gex.Sum, Value: 1}) },
		func(p ptr) error { return gex.CopySignal(r.c, p, p, 0, gex.Signal{At: p, Op: gex.Set, Value: 1}) },
		func(p ptr) error { return r.batch(func(b *gex.Batch) { gex.UpdateNBI(b, p, gex.Or, 1) }) },
		func(p ptr) error { return r.batch(func(b *gex.Batch) { gex.FetchOpNBI(b, &old, p, gex.Xor, 1) }) },
		func(p ptr) error { return r.batch(func(b *gex.Batch) { gex.CompareAndSwapNBI(b, &old, p, 0, 1) }) },
		func(p ptr) error {
			return r.batch(func(b *gex.Batch) { gex.SignalNBI(b, gex.Signal{At: p, Op: gex.Set, Value: 1}) })
		},
	}
	a := alloc[uint64](r, len(wakers))
	// Rank 0 answers before the next waker runs, so a lost wake-up hangs.
	gate := r.newGate()
	for i, wake := range wakers {
		r.together(2, func(g int) {
			switch {
			case g == 0 && r.me == 0:
				equal("WaitUntil", must(gex.WaitUntil(r.ctx, r.c, a.At(0, i), gex.NE, 0)), 1)
				gate.notify(r.n - 1)
			case g == 1 && r.me == r.n-1:
				time.Sleep(moment)
				ok(wake(a.At(0, i)))
				gate.await(0)
			}
		})
	}
}
