package conformance

import (
	"context"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

// cclCallOrder chains calls through one buffer on streams that each rank picks for itself. Rank 0 enqueues all of its
// calls before any other rank starts, and frees their buffer before they have run.
func cclCallOrder(r *rank) {
	const calls = 6
	m, gate := r.newMember(), r.newGate()
	streams := []*mk.Stream{m.s, m.newStream(), m.newStream()}
	value, sum := holding(m, []int{r.me}), holding(m, []int{0})
	freed := must(mk.Alloc[int](m.on, 1))
	ok(mk.Copy(freed, mk.Of([]int{7})))
	if r.me != 0 {
		gate.await(0)
		time.Sleep(moment)
	}
	want := r.n - 1
	ok(ccl.AllReduce(m.comm, value, value, gex.Max, m.s))
	for range calls {
		ok(ccl.AllReduce(m.comm, value, value, gex.Sum, streams[r.rng.IntN(len(streams))]))
		want *= r.n
	}
	ok(ccl.AllReduce(m.comm, sum, freed, gex.Sum, m.s))
	if r.me == 0 {
		gate.release()
	}
	ok(freed.Free())
	r.barrier() // the team's order is its own
	ok(m.comm.Close(r.ctx))
	equal("the chain's result", contents(value)[0], want)
	equal("the sum of a buffer that was being freed", contents(sum)[0], 7*r.n)
}

// cclPipeline passes batches up the ranks and back down, each way on a stream of its own, with nothing waiting until
// the end. Each rank's buffers lie in a segment or not, at random.
func cclPipeline(r *rank) {
	lengths := []int{0, 1, 64 << 10, 64<<10 + 1, r.common.IntN(5000), 1<<20 + 1 + r.common.IntN(300<<10), 9}
	total := 0
	for _, n := range lengths {
		total += n
	}
	m := r.newMember()
	memories := []mk.Buf[byte]{allocOn[byte](r, m.on, 2*total).Buf(), holding(m, make([]byte, 2*total))}
	streams := []*mk.Stream{m.s, m.newStream()}
	var checks []func()
	at := 0
	for batch, n := range lengths {
		for way, s := range streams {
			buf, want := memories[r.rng.IntN(2)].Slice(at, at+n), pattern(n, batch, way)
			at += n
			from, to := r.me-1+2*way, r.me+1-2*way
			if from < 0 || from == r.n {
				ok(mk.CopyAsync(s, buf, mk.Of(want)))
			} else {
				ok(ccl.Recv(m.comm, buf, from, s))
			}
			if to >= 0 && to < r.n {
				ok(ccl.Send(m.comm, buf, to, s))
			}
			checks = append(checks, func() { same("a batch", contents(buf), want) })
		}
	}
	for _, s := range streams {
		ok(s.Sync(r.ctx))
	}
	for _, check := range checks {
		check()
	}

	// Short messages let every member send before it receives, to itself too.
	out, in := holding(m, pattern(64<<10, r.me)), holding(m, make([]byte, 64<<10))
	for _, ends := range [][2]int{{r.next, r.prev}, {r.me, r.me}} {
		for range 7 {
			ok(ccl.Send(m.comm, out, ends[0], m.s))
		}
		for range 7 {
			ok(ccl.Recv(m.comm, in, ends[1], m.s))
		}
		m.sync()
		same("a short message", contents(in), pattern(64<<10, ends[1]))
	}
}

// cclPairsAreIndependent has rank 0 fill its window to rank 1, and leave a long Send and a collective waiting, while it
// sends to the last rank.
func cclPairsAreIndependent(r *rank) {
	const flood, long = 40, 2 << 20
	m, gate, last := r.newMember(), r.newGate(), r.n-1
	data, word := holding(m, pattern(long, r.me)), holding(m, []int{1})
	short, others := data.Slice(0, 60<<10), []*mk.Stream{m.newStream(), m.newStream()}
	switch r.me {
	case 0:
		for range flood {
			ok(ccl.Send(m.comm, short, 1, others[0]))
		}
		ok(ccl.Send(m.comm, data, 1, others[0]))
		ok(ccl.AllReduce(m.comm, word, word, gex.Sum, others[1]))
		ok(m.outcome(ccl.Send(m.comm, data, last, m.s)))
		done, _ := must(others[0].Record()).Test()
		assert(!done, "%d messages were buffered for a member that had asked for none", flood)
		gate.notify(1)
	case 1:
		gate.await(0)
		for range flood {
			ok(ccl.Recv(m.comm, short, 0, m.s))
		}
		fallthrough
	case last:
		ok(m.outcome(ccl.Recv(m.comm, data, 0, m.s)))
	}
	if r.me != 0 {
		ok(ccl.AllReduce(m.comm, word, word, gex.Sum, m.s))
	}
	ok(m.comm.Close(r.ctx))
	same("the long message", contents(data), pattern(long, either(r.me == 1 || r.me == last, 0, r.me)))
	equal("the sum", contents(word)[0], r.n)
}

// cclBarrier stops rank 0's stream behind a Recv. No member passes the barrier until that has been sent.
func cclBarrier(r *rank) {
	m := r.newMember()
	word, sent := holding(m, []int{r.me}), alloc[uint64](r, 1)
	switch r.me {
	case 0:
		ok(ccl.Recv(m.comm, word, 1, m.s))
	case 1:
		late := m.newStream()
		defer time.AfterFunc(3*moment, func() {
			if err := gex.Store(r.c, sent.At(0, 0), 1); err != nil {
				r.Errorf("%v", err)
			}
			_ = ccl.Send(m.comm, word, 0, late) // a failure shows in the barrier
		}).Stop()
	}
	ok(m.comm.Barrier(r.ctx, m.s))
	equal("sent before the barrier was passed", must(gex.Load(r.c, sent.At(0, 0))), 1)
	r.barrier()

	if r.me == 0 {
		ctx, cancel := context.WithTimeout(r.ctx, moment)
		defer cancel()
		r.refused(m.comm.Barrier(ctx, m.s), context.DeadlineExceeded)
		r.refused(m.s.Sync(r.ctx), nil, "gave up Barrier")
	} else {
		r.refused(m.outcome(ccl.Recv(m.comm, word, 0, m.s)), nil, "rank 0 gave up Barrier")
	}
}
