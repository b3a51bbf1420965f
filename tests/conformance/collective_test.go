package conformance

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

var collectiveCases = []testCase{
	{"coll-broadcast", broadcast, anyJob},
	{"coll-all-gather", allGather, anyJob},
	{"coll-on-stack-arrays", collectivesOnStacks, anyJob},
	{"coll-back-to-back", backToBack, anyJob},
	{"coll-many-outstanding", manyOutstanding, anyJob},
	{"coll-advance-in-the-background", advanceInBackground, peers},
	{"coll-values", singleValues, anyJob},
	{"coll-values-allocate-nothing", valuesAllocateNothing, withoutRace},
	{"coll-agree", agreeOnFailures, anyJob},
	{"coll-agree-keeps-an-error-that-it-cannot-share", agreeWithoutATeam, peers},
	{"coll-complex", complexReductions, anyJob},
	{"coll-uneven", unevenCollectives, anyJob},
	{"coll-uneven-refused", unevenRefusals, anyJob},
	{"coll-uneven-mismatches", unevenMismatches, peers},
	{"coll-exchange", exchanges, anyJob},
	{"coll-exchange-past-the-limit", exchangePastTheLimit, anyJob},
}

const guardByte = 0xa5

func guardsHold(what string, guarded []byte) {
	assert(guarded[0] == guardByte && guarded[len(guarded)-1] == guardByte, "%s wrote outside its buffer", what)
}

// eachLengthAndPlacement covers short lengths in every placement, and the longest in three.
func eachLengthAndPlacement(r *rank, most int, fn func(n int, where placement, turn int)) {
	turn := 0
	for where := range placements {
		for _, n := range []int{0, 1, r.n - 1, 1 + r.common.IntN(300), 1 + r.common.IntN(most/30)} {
			turn++
			fn(n, where, turn)
		}
	}
	for _, where := range []placement{inSlices, inSegments, placement(2 + r.common.IntN(int(placements)-2))} {
		turn++
		fn(most, where, turn)
	}
}

func broadcast(r *rank) {
	const most = 2<<20 + 5
	b, data := newBuffers[byte](r, most), pattern(most+100)
	eachLengthAndPlacement(r, most, func(n int, where placement, turn int) {
		guarded, _ := b.get(where, n, 0)
		repeatInto(guarded, []byte{guardByte})
		buf, root, want := guarded[1:n+1], turn%r.n, data[turn:][:n]
		if r.me == root {
			copy(buf, want)
		}
		if r.common.IntN(3) == 0 {
			ok(r.wait(coll.BroadcastNB(r.world, buf, root)))
		} else {
			ok(coll.Broadcast(r.ctx, r.world, buf, root))
		}
		what := fmt.Sprintf("broadcast of %d bytes from %d in placement %d", n, root, where)
		same(what, buf, want)
		guardsHold(what, guarded)
	})
	ok(coll.Broadcast[particle](r.ctx, r.world, nil, 0))
}

func allGather(r *rank) {
	most := 2<<20/r.n + 5
	b, data := newBuffers[byte](r, r.n*most), pattern(r.n*most+100)
	eachLengthAndPlacement(r, most, func(n int, where placement, turn int) {
		guarded, src := b.get(where, r.n*n, n)
		repeatInto(guarded, []byte{guardByte})
		dst, want := guarded[1:r.n*n+1], data[turn:][:r.n*n]
		if r.rng.IntN(3) == 0 {
			src = dst[r.me*n:][:n]
		}
		copy(src, want[r.me*n:])
		if r.common.IntN(3) == 0 {
			ok(r.wait(coll.AllGatherNB(r.world, dst, src)))
		} else {
			ok(coll.AllGather(r.ctx, r.world, dst, src))
		}
		what := fmt.Sprintf("all-gather of %d bytes each in placement %d", n, where)
		same(what, dst, want)
		same(what+": src", src, want[r.me*n:][:n])
		guardsHold(what, guarded)
	})
	for i, got := range gather(r, particle{Tag: 1, Hits: uint32(r.me)}) {
		equal("gathered struct", got, particle{Tag: 1, Hits: uint32(i)})
	}
}

// collectivesOnStacks runs on a new goroutine each time, whose stack is small enough to move during the call.
func collectivesOnStacks(r *rank) {
	const most = 9000
	for _, n := range []int{1, 40, most} {
		r.together(1, func(int) {
			var src, sum, atRoot, cast, later [most]int32
			var ranks [64]int32
			for i := range n {
				src[i], cast[i] = int32(i), int32(i*r.me)
			}
			ok(coll.AllReduce(r.ctx, r.world, sum[:n], src[:n], gex.Sum))
			ok(coll.Reduce(r.ctx, r.world, atRoot[:n], src[:n], gex.Sum, 0))
			ok(coll.Broadcast(r.ctx, r.world, cast[:n], r.n-1))
			ok(coll.AllGather(r.ctx, r.world, ranks[:r.n], []int32{int32(r.me)}))
			e := coll.AllReduceNB(r.world, later[:n], src[:n], gex.Sum)
			growStack(600)
			ok(r.wait(e))
			for i := range n {
				equal("AllReduce", sum[i], int32(i*r.n))
				equal("Broadcast", cast[i], int32(i*(r.n-1)))
			}
			assert(later == sum && (r.me != 0 || atRoot == sum), "the reductions of %d elements differ", n)
			equal("AllGather", ranks[r.n-1], int32(r.n-1))
		})
	}
}

// A step is a collective with data of its own, and the check of its result.
type step struct {
	block  func() error
	start  func() gex.Event
	verify func()
}

// randomStep picks the same collective on every rank.
func randomStep(r *rank, id int) step {
	t, root := r.world, r.common.IntN(r.n)
	n := []int{1, 1, 1, 3, 3, 50, 900, 9000}[r.common.IntN(8)]
	src, dst := filled(n, id+r.me), make([]int, n)
	sum := r.n*id + r.n*(r.n-1)/2
	switch r.common.IntN(6) {
	case 0:
		return step{func() error { return t.Barrier(r.ctx) }, t.BarrierNB, func() {}}
	case 1:
		return step{
			func() error { return coll.AllReduce(r.ctx, t, dst, src, gex.Sum) },
			func() gex.Event { return coll.AllReduceNB(t, dst, src, gex.Sum) },
			func() { allEqual("AllReduce", dst, sum) },
		}
	case 2:
		if r.me != root {
			sum = 0
		}
		return step{
			func() error { return coll.Reduce(r.ctx, t, dst, src, gex.Sum, root) },
			func() gex.Event { return coll.ReduceNB(t, dst, src, gex.Sum, root) },
			func() { allEqual("Reduce", dst, sum) },
		}
	case 3:
		dst = make([]int, r.n*n)
		return step{
			func() error { return coll.AllGather(r.ctx, t, dst, src) },
			func() gex.Event { return coll.AllGatherNB(t, dst, src) },
			func() {
				for from := range r.n {
					allEqual("AllGather", dst[from*n:][:n], id+from)
				}
			},
		}
	default:
		return step{
			func() error { return coll.Broadcast(r.ctx, t, src, root) },
			func() gex.Event { return coll.BroadcastNB(t, src, root) },
			func() { allEqual("Broadcast", src, id+root) },
		}
	}
}

// backToBack lets ranks run ahead of one another, as far as the runtime allows.
func backToBack(r *rank) {
	for id := range 200 {
		s := randomStep(r, id)
		ok(s.block())
		s.verify()
	}
	for id := range 300 {
		buf := []int{id * (r.me + 1)}
		ok(coll.Broadcast(r.ctx, r.world, buf, 0))
		equal("one of a run of broadcasts", buf[0], id)
	}
	for id := range 300 {
		buf := []int{id}
		ok(coll.Reduce(r.ctx, r.world, buf, buf, gex.Sum, 0))
		assert(r.me != 0 || buf[0] == id*r.n, "reduction %d of a run gave %d", id, buf[0])
	}
}

// manyOutstanding mixes the two forms, differently on each rank, and waits in reverse order.
func manyOutstanding(r *rank) {
	steps, events := make([]step, 150), make([]gex.Event, 150)
	for id := range steps {
		steps[id] = randomStep(r, id)
		if id > 100 && r.rng.IntN(10) == 0 {
			ok(steps[id].block())
		} else {
			events[id] = steps[id].start()
		}
	}
	for id, e := range slices.Backward(events) {
		ok(r.wait(e))
		steps[id].verify()
	}
}

// advanceInBackground has rank 0 start a long reduction, then stay out of the runtime until the others have finished it.
func advanceInBackground(r *rank) {
	finished := make(chan struct{}, r.n)
	h := r.register("finished", func(*gex.Handler, *am.Message) { finished <- struct{}{} })
	buf := filled(100000, 1)
	e := coll.AllReduceNB(r.world, buf, buf, gex.Sum)
	for i := 1; r.me == 0 && i < r.n; i++ {
		<-finished
	}
	ok(r.wait(e))
	if r.me != 0 {
		ok(h.Request(0, nil))
	}
	allEqual("sum", buf, r.n)
}
