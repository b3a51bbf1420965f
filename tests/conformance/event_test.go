package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

var eventCases = []testCase{
	{"event-zero-is-complete", zeroEvent, anyJob},
	{"event-pending-then-complete", pendingEvent, peers},
	{"event-outlives-later-operations", oldEvents, anyJob},
	{"event-never-waited-for", unwaitedEvents, anyJob},
	{"event-wait-all-and-any", waitAllAndAny, anyJob},
	{"event-batch-flush-sends", flushSends, anyJob},
	{"event-batch-keeps-first-error", batchKeepsFirstError, anyJob},
	{"event-batch-of-many", batchOfMany, anyJob},
}

// moment is how long a test waits to see that something does not happen.
const moment = 3 * time.Millisecond

func (r *rank) briefly(fn func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.ctx, moment)
	defer cancel()
	return fn(ctx)
}

func zeroEvent(r *rank) {
	var e gex.Event
	ok(r.wait(e))
	assert(must(e.Test()), "the zero Event is not done")
	<-e.Done()
	ok(gex.WaitAll(r.ctx))
	ok(r.c.NewBatch().Wait(r.ctx))
}

// pendingEvent holds the other ranks back, so that rank 0's reduction cannot complete.
func pendingEvent(r *rank) {
	gate := r.newGate()
	buf := []int{1}
	if r.me != 0 {
		gate.await(0)
		ok(coll.AllReduce(r.ctx, r.world, buf, buf, gex.Sum))
		return
	}
	e := coll.AllReduceNB(r.world, buf, buf, gex.Sum)
	assert(!must(e.Test()), "done before the others began")
	select {
	case <-e.Done():
		panic("Done before the others began")
	default:
	}
	// Giving up a wait leaves the operation and its team as they were.
	r.refused(r.briefly(e.Wait), context.DeadlineExceeded)
	r.refused(r.briefly(func(ctx context.Context) error { return gex.WaitAll(ctx, gex.Event{}, e) }), context.DeadlineExceeded)
	r.refused(r.briefly(func(ctx context.Context) error { return errOf(gex.WaitAny(ctx, e, e)) }), context.DeadlineExceeded)
	equal("WaitAny", must(gex.WaitAny(r.ctx, e, gex.Event{}, e)), 1)

	r.together(5, func(g int) {
		switch g {
		case 0:
			time.Sleep(moment)
			gate.release()
			return
		case 1:
			<-e.Done()
		case 2:
			equal("WaitAny", must(gex.WaitAny(r.ctx, e)), 0)
		default:
			ok(r.wait(e))
		}
		equal("sum", buf[0], r.n)
	})
	assert(must(e.Test()), "not done after Wait")
}

// oldEvents checks that an Event keeps its outcome while later operations come and go.
func oldEvents(r *rank) {
	onBothMemories(r, 1, func(g region[int]) {
		good, bad := gex.PutNB(r.c, g.at(r.next, 0), []int{1}), gex.PutNB(r.c, g.at(r.next, 1), []int{1})
		for i := range 40 {
			ok(r.wait(good))
			r.refused(r.wait(bad), gex.ErrBounds)
			later := gex.PutNB(r.c, g.at(r.next, i%2), []int{i})
			assert(must(good.Test()), "a complete Event is pending again")
			done, err := bad.Test()
			assert(done && err != nil, "a failed Event tests as %v, %v", done, err)
			<-good.Done()
			<-bad.Done()
			equal("a later put failed", r.wait(later) != nil, i%2 == 1)
		}
	})
}

// unwaitedEvents drops its events, and sees the operations complete all the same.
func unwaitedEvents(r *rank) {
	const count = 2000
	onBothMemories(r, 1+count, func(g region[uint64]) {
		for i := range count {
			gex.PutSignalNB(r.c, g.at(r.next, 1+i), []uint64{7}, gex.Signal{At: g.at(r.next, 0), Op: gex.Sum, Value: 1})
		}
		must(gex.WaitUntil(r.ctx, r.c, g.at(r.me, 0), gex.EQ, count))
		allEqual("data", g.local[1:], 7)

		// Neither Done nor Test needs a Wait beside it.
		r.barrier()
		got := make([]uint64, 2)
		<-gex.GetNB(r.c, got[:1], g.at(r.next, 1)).Done()
		for e := gex.GetNB(r.c, got[1:], g.at(r.next, 2)); !must(e.Test()); {
			time.Sleep(50 * time.Microsecond)
		}
		allEqual("got", got, 7)
	})
}

func waitAllAndAny(r *rank) {
	const count, size = 12, 9000
	onBothMemories(r, size, func(g region[byte]) {
		copy(g.local, pattern(size, r.me))
		r.barrier()
		var events []gex.Event
		var bufs [][]byte
		start := func() {
			events, bufs = nil, nil
			for i := range count {
				bufs = append(bufs, make([]byte, size))
				events = append(events, gex.GetNB(r.c, bufs[i], g.at(r.next, 0)))
			}
		}
		want := pattern(size, r.next)
		for start(); len(events) > 0; {
			i := must(gex.WaitAny(r.ctx, events...))
			same("after WaitAny", bufs[i], want)
			events, bufs = slices.Delete(events, i, i+1), slices.Delete(bufs, i, i+1)
		}

		// A failure does not let WaitAll return while the runtime holds other buffers.
		start()
		failed := gex.PutNB(r.c, g.at(r.next, size), []byte{1})
		r.refused(gex.WaitAll(r.ctx, append([]gex.Event{failed}, events...)...), gex.ErrBounds)
		for _, buf := range bufs {
			same("after WaitAll", buf, want)
		}
		i, err := gex.WaitAny(r.ctx, failed)
		equal("the failed event's index", i, 0)
		r.refused(err, gex.ErrBounds)
	})
	r.refused(errOf(gex.WaitAny(r.ctx)), nil)
}

func flushSends(r *rank) {
	onBothMemories(r, 1, func(g region[uint64]) {
		b := r.c.NewBatch()
		gex.UpdateNBI(b, g.at(r.next, 0), gex.Sum, 1)
		b.Flush()
		must(gex.WaitUntil(r.ctx, r.c, g.at(r.me, 0), gex.GE, 1))
		gex.UpdateNBI(b, g.at(r.next, 0), gex.Sum, 1)
		e := b.Event()
		must(gex.WaitUntil(r.ctx, r.c, g.at(r.me, 0), gex.EQ, 2))
		ok(r.wait(e))
	})
}

func batchKeepsFirstError(r *rank) {
	onBothMemories(r, 2, func(g region[float64]) {
		b := r.c.NewBatch()
		gex.PutValNBI(b, g.at(r.next, 0), 1)
		gex.UpdateNBI(b, g.at(r.next, 0), gex.Xor, 1)
		gex.PutValNBI(b, g.at(r.next, 2), 1)
		failed := b.Event()
		gex.PutValNBI(b, g.at(r.next, 1), 2)
		ok(b.Wait(r.ctx)) // Event left b as new
		r.refused(r.wait(failed), errors.ErrUnsupported)
		r.barrier()
		same("memory", g.local, []float64{1, 2})
	})
}

// batchOfMany packs far more than any buffer holds, for all targets at once.
func batchOfMany(r *rank) {
	const each = 1500
	onBothMemories(r, r.n*each, func(g region[int32]) {
		b := r.c.NewBatch()
		for i := range r.n * each {
			at := r.me*each + i/r.n
			gex.PutValNBI(b, g.at(i%r.n, at), int32(at+1))
		}
		ok(b.Wait(r.ctx))
		r.barrier()
		got := make([]int32, len(g.local))
		for i := range got {
			gex.GetNBI(b, got[i:i+1], g.at(i%r.n, i))
		}
		ok(b.Wait(r.ctx))
		for i := range got {
			equal("put", g.local[i], int32(i+1))
			equal("got", got[i], int32(i+1))
		}
	})
}
