package main

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/rpc"
)

// putsThenGets starts n puts before it waits for any, and then n gets.
func putsThenGets(r *rank, n int, wait func([]gex.Event)) {
	a, out, back, events := r.target(n), ramp(n), make([]int, n), make([]gex.Event, n)
	r.timedOnFirst(func() {
		for i := range events {
			events[i] = gex.PutNB(r.c, a.At(1, i), out[i:i+1])
		}
		wait(events)
		for i := range events {
			events[i] = gex.GetNB(r.c, back[i:i+1], a.At(1, i))
		}
		wait(events)
		expectRamp(back, 1)
	})
}

func eventsByWaitAll(r *rank, n int) {
	putsThenGets(r, n, func(events []gex.Event) { ok(gex.WaitAll(r.ctx, events...)) })
}

func eventsByWaitAny(r *rank, n int) {
	putsThenGets(r, n, func(events []gex.Event) {
		for ; len(events) > 0; events = events[1:] {
			events[must(gex.WaitAny(r.ctx, events...))] = events[0]
		}
	})
}

func oneBatch(r *rank, n int) {
	a, back, b := r.target(n), ramp(n), r.c.NewBatch()
	clear(back)
	r.timedOnFirst(func() {
		for i := range n {
			gex.PutValNBI(b, a.At(1, i), i+1)
		}
		ok(b.Wait(r.ctx))
		for i := range n {
			gex.GetNBI(b, back[i:i+1], a.At(1, i))
		}
		ok(b.Wait(r.ctx))
		expectRamp(back, 1)
	})
}

func manyCollectives(r *rank, n int) {
	words, events := ramp(n), make([]gex.Event, n)
	r.timed(func() {
		for i := range events {
			events[i] = coll.AllReduceNB(r.world, words[i:i+1], words[i:i+1], gex.Sum)
		}
		ok(gex.WaitAll(r.ctx, events...))
	})
	expectRamp(words, r.n)
}

// together runs fn on n goroutines, none of which starts before all exist.
func together(n int, fn func(i int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			fn(i)
		})
	}
	close(start)
	wg.Wait()
}

// manyGoroutines offers far more than the conduit takes at once, so most of them wait for room.
func manyGoroutines(r *rank, n int) {
	const words = 1024
	a, out := r.target(n*words), ramp((1-r.me)*n*words)
	r.timedOnFirst(func() {
		together(n, func(i int) {
			ok(gex.PutNB(r.c, a.At(1, i*words), out[i*words:][:words]).Wait(r.ctx))
			expect(must(gex.GetVal(r.c, a.At(1, i*words))), i*words+1)
		})
	})
	expectRamp(a.Local(), 1)
}

func manyCalls(r *rank, n int) {
	double := must(rpc.Register(r.ctx, r.world, "double", func(_ context.Context, _, v int) (int, error) { return 2 * v, nil }))
	r.timedOnFirst(func() {
		together(n, func(i int) { expect(must(double.Call(r.ctx, 1, i)), 2*i) })
	})
}

// manyPosts has one call post all the others, which a function does without waiting for room.
func manyPosts(r *rank, n int) {
	var sum atomic.Int64
	var add *rpc.Func[int, struct{}]
	add = must(rpc.Register(r.ctx, r.world, "add", func(ctx context.Context, _, v int) (none struct{}, err error) {
		sum.Add(int64(v))
		for i := 1; v == 0 && i <= n && err == nil; i++ {
			err = add.Post(ctx, 1, i)
		}
		return none, err
	}))
	r.timed(func() {
		if r.me == 0 {
			ok(add.Post(r.ctx, 0, 0))
		}
		ok(add.Quiesce(r.ctx))
	})
	expect(int(sum.Load()), r.me*n*(n+1)/2)
}
