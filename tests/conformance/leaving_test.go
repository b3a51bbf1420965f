package conformance

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"
	"weak"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/mk"
)

var leavingCases = []testCase{
	{"close-waits-after-a-timeout", closeWaitsAfterTimeout, peers | ownClient},
	{"close-waits-after-a-refusal", closeWaitsAfterRefusal, peers | ownClient},
	{"close-reports-a-dropped-refusal", droppedRefusal, ownClient},
	{"close-waits-after-a-shrink", closeWaitsAfterShrink, peers | ownClient | oneProcess},
	{"close-does-not-wait-for-a-closed-client", closeSkipsClosedClient, peers | ownClient},
	{"close-gives-way-to-a-shrink", closeGivesWayToShrink, peers | ownClient},
	{"func-leaves-nothing-on-a-broken-team", funcLeavesNothing, peers | ownClient},
	{"close-finds-a-mismatch-after-a-shrink", closeFindsMismatchAfterShrink, peers | ownClient},
	{"close-reports-an-unwaited-collective", unwaitedCollective, peers | ownClient},
	{"close-reports-ccl-calls-that-differ", unwaitedCCL(false, false), peers | ownClient},
	{"close-reports-them-after-their-comm", unwaitedCCL(false, true), peers | ownClient},
	{"close-reports-a-ccl-call-with-no-match", unwaitedCCL(true, false), peers | ownClient},
	{"close-reports-unmatched-messages", unwaitedMessages, peers | ownClient},
	{"close-finishes-ccl-calls-that-match", unwaitedMatches, ownClient},
	{"close-ends-a-recv-and-a-subteam", closeEndsRecvAndSubteam, peers | ownClient},
}

// timeOutWorld breaks the world by one barrier, at which rank 0 gives up.
func timeOutWorld(r *rank) {
	gate := r.readyToBreak()
	if r.me == 0 {
		r.refused(r.briefly(r.world.Barrier), context.DeadlineExceeded)
	}
	gate.meet()
	r.refused(errors.Join(r.world.Barrier(r.ctx), r.world.Barrier(r.ctx)), nil) // the first may find that rank 0 was there
}

// slowUse makes an array, a handler and a function. What it returns closes each, while rank 1 is still using it.
func slowUse(r *rank) func() {
	var handled atomic.Int32
	a := must(gex.Alloc[int](r.ctx, r.world, mk.Host, 1))
	a.Local()[0] = 7
	h := must(r.world.Register(r.ctx, "count", func(*gex.Handler, *am.Message) { handled.Add(1) }))
	f := must(rpc.Register(r.ctx, r.world, "echo", echo))
	return func() {
		late := func(use func()) {
			if r.me == 1 {
				time.Sleep(2 * moment)
				use()
			}
		}
		late(func() { equal("a late Get", must(gex.GetVal(r.c, a.At(0, 0))), 7) })
		ok(a.Close(r.ctx))
		late(func() { ok(h.Request(0, nil)) })
		ok(h.Close(r.ctx))
		equal("requests", handled.Load(), either[int32](r.me == 0, 1, 0))
		late(func() { equal("a late call", must(f.Call(r.ctx, 0, 5)), 5) })
		ok(f.Close(r.ctx))
	}
}

func closeWaitsAfterTimeout(r *rank) {
	closeAll := slowUse(r)
	timeOutWorld(r)
	closeAll()
}

func closeWaitsAfterRefusal(r *rank) {
	a := must(gex.Alloc[int](r.ctx, r.world, mk.Host, 1))
	a.Local()[0] = 7
	r.readyToBreak()
	r.refused(errOf(steps["AllReduce"](r, 1, r.me == 0)), nil)
	if r.me == 1 {
		time.Sleep(2 * moment)
		equal("a late Get", must(gex.GetVal(r.c, a.At(0, 0))), 7)
	}
	if err := a.Close(r.ctx); r.me == 0 { // which has heard only of its own mistake
		r.refused(err, gex.ErrMismatch)
	}
}

func droppedRefusal(r *rank) {
	word := must(gex.NewSegment[int](r.c, mk.Host, 1)).At(0)
	r.refused(r.wait(gex.PutNB(r.c, word, make([]int, 3))), gex.ErrBounds)
	if r.me == 0 {
		gex.PutNB(r.c, word, make([]int, 17))
	}
	if event := coll.BroadcastNB(r.world, []int{0}, 17); r.me != 1 {
		r.refused(r.wait(event), gex.ErrBounds)
	}
	if r.me < 2 {
		r.refused(r.c.Close(r.ctx), gex.ErrBounds, "never waited for", 17)
	}
}

func closeWaitsAfterShrink(r *rank) {
	closeAll, word := slowUse(r), must(gex.NewSegment[uint64](r.c, mk.Host, 1)).At(0)
	r.readyToBreak()
	if r.me == r.n-1 {
		time.Sleep(moment)
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		r.refused(r.c.Close(ctx), context.Canceled)
		return
	}
	gex.UpdateNBI(r.c.NewBatch(), word, gex.Sum, 1) // which the death makes it abandon, so Client.Close does not report it
	r.refused(r.world.Barrier(r.ctx), nil)
	must(r.world.Shrink(r.ctx))
	ok(r.world.Close(r.ctx))
	closeAll()
}

func closeSkipsClosedClient(r *rank) {
	a := must(gex.Alloc[int](r.ctx, r.world, mk.Host, 1))
	if timeOutWorld(r); r.me != 1 {
		ok(a.Close(r.ctx))
	}
}

// closeGivesWayToShrink has each rank in turn close an array before a Shrink, and the others after it.
func closeGivesWayToShrink(r *rank) {
	var arrays []*gex.Array[int]
	for range r.n {
		arrays = append(arrays, must(gex.Alloc[int](r.ctx, r.world, mk.Host, 1)))
	}
	timeOutWorld(r)
	for first, a := range arrays {
		if (r.me == first) == (first%2 == 0) {
			time.Sleep(moment)
		}
		if r.me == first {
			r.refused(a.Close(r.ctx), gex.ErrMismatch, "called Shrink first")
		}
		equal("the survivors", must(r.world.Shrink(r.ctx)).Size(), r.n)
		ok(a.Close(r.ctx))
	}
}

func funcLeavesNothing(r *rank) {
	register := func() (*rpc.Func[int, int], weak.Pointer[[1024]int]) {
		table := new([1024]int)
		fn := func(_ context.Context, _, i int) (int, error) { return table[i], nil }
		return must(rpc.Register(r.ctx, r.world, "look up", fn)), weak.Make(table)
	}
	patient, patientTable := register()
	hasty, hastyTable := register()
	gate := r.newGate()
	timeOutWorld(r)
	ok(patient.Close(r.ctx))
	if r.me == 0 {
		_ = r.briefly(hasty.Close) // the others have not come
		gate.release()
	} else {
		gate.await(0)
		r.refused(errOf(hasty.Call(r.ctx, 0, 1)), gex.ErrClosed)
		ok(hasty.Close(r.ctx))
	}
	for deadline := time.Now().Add(20 * time.Second); patientTable.Value() != nil || hastyTable.Value() != nil; time.Sleep(moment) {
		assert(time.Now().Before(deadline), "a closed function is still held")
		runtime.GC()
	}
}

func closeFindsMismatchAfterShrink(r *rank) {
	timeOutWorld(r)
	err := coll.Broadcast(r.ctx, must(r.world.Shrink(r.ctx)), []int{r.me}, r.me)
	r.refused(errors.Join(err, r.c.Close(r.ctx)), gex.ErrMismatch)
}

func unwaitedCollective(r *rank) {
	team := must(r.world.Split(r.ctx, 0, 0))
	for _, t := range []*gex.Team{team, r.world} {
		<-coll.AllReduceNB(t, []int{0}, []int{1}, either(r.me == 0, gex.Min, gex.Max)).Done()
	}
	r.refused(team.Close(r.ctx), gex.ErrMismatch, "Min", "Max")
	r.refused(r.c.Close(r.ctx), gex.ErrMismatch, "Min", "Max")
}

// unwaitedCCL has rank 0 make another collective than the others, or none.
func unwaitedCCL(skip, closeComm bool) func(*rank) {
	return func(r *rank) {
		m := r.newMember()
		buf := holding(m, []int{1})
		if r.me != 0 || !skip {
			ok(ccl.AllReduce(m.comm, buf, buf, either(r.me == 0, gex.Min, gex.Max), m.s))
		}
		if closeComm {
			_ = m.comm.Close(r.ctx) // as defer does
		}
		if err := r.c.Close(r.ctx); r.me != 0 || !skip {
			r.refused(err, gex.ErrMismatch, "Max")
		}
	}
}

func unwaitedMessages(r *rank) {
	m := r.newMember()
	buf := holding(m, []int{1})
	switch r.me {
	case 0:
		ok(ccl.Send(m.comm, buf, 2, m.s))
	case 1:
		ok(ccl.Recv(m.comm, buf, 2, m.s))
	default:
		return
	}
	r.refused(r.c.Close(r.ctx), gex.ErrClosed, "rank 2, which made no call to match")
}

func unwaitedMatches(r *rank) {
	m := r.newMember()
	sum, in := holding(m, []int{1}), holding(m, []int{-1})
	ok(errors.Join(ccl.AllReduce(m.comm, sum, sum, gex.Sum, m.s), ccl.Send(m.comm, sum, r.next, m.s), ccl.Recv(m.comm, in, r.prev, m.s)))
	ok(errors.Join(r.c.Close(r.ctx), m.s.Sync(r.ctx)))
	equal("the message", contents(in)[0], r.n)
}

func closeEndsRecvAndSubteam(r *rank) {
	m := r.newMember()
	if r.me == 1 {
		return
	}
	r.refused(m.outcome(ccl.Recv(m.comm, holding(m, []int{0}), 1, m.s)), gex.ErrDeadlock, "rank 1")
	r.refused(errOf(r.world.Subteam(r.ctx, "all", upTo(r.n))), gex.ErrDeadlock, "has closed its client")
	r.refused(errOf(r.world.Subteam(r.ctx, "pair", []int{r.me, 1})), gex.ErrDeadlock, "rank 1 has closed its client")
}
