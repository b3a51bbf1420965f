package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

func cclBadInput(r *rank) {
	m := r.newMember()
	c, s, n := m.comm, m.s, r.n
	all := holding(m, make([]float32, 4*n))
	two, next, blocks := all.Slice(0, 2), all.Slice(2, 4), all.Slice(2*n, 4*n)
	elsewhere := must(mk.Open("emu:3"))
	r.cleanups = append(r.cleanups, elsewhere.Close)
	foreign, freed, closedStream := must(mk.Alloc[float32](elsewhere, 2)), must(mk.Alloc[float32](m.on, 2)), m.newStream()
	ok(errors.Join(freed.Free(), closedStream.Close()))

	r.refused(ccl.AllReduce(nil, two, two, gex.Sum, s), nil, "AllReduce", "communicator is nil")
	r.refused(ccl.Send(new(ccl.Comm), two, 0, s), nil, "Send", "communicator is nil")
	r.refused((*ccl.Comm)(nil).Barrier(r.ctx, s), nil, "communicator is nil")
	r.refused((*ccl.Comm)(nil).Err(), nil, "communicator is nil")
	(*ccl.Comm)(nil).Abort()
	ok((*ccl.Comm)(nil).Close(r.ctx))
	r.refused(ccl.AllReduce(c, two, two, gex.Sum, nil), nil, "stream is nil")
	r.refused(ccl.AllReduce(c, two, two, gex.Sum, closedStream), gex.ErrClosed, "stream")
	r.refused(c.Barrier(r.ctx, must(elsewhere.NewStream())), nil, "stream", "wrong kind", "emu:3")
	r.refused(ccl.AllReduce(c, foreign, two, gex.Sum, s), nil, "dst", "wrong kind", "emu:3", m.on)
	r.refused(ccl.Send(c, foreign, 0, s), nil, "src", "wrong kind")
	r.refused(ccl.Broadcast(c, foreign, 0, s), nil, "buf", "wrong kind")
	r.refused(ccl.AllReduce(c, two, freed, gex.Sum, s), gex.ErrClosed, "src", "freed")
	r.refused(ccl.Recv(c, freed, 0, s), gex.ErrClosed, "dst", "freed")
	for _, op := range []gex.Op{0, gex.Xor, gex.Set, 99} {
		r.refused(ccl.AllReduce(c, two, two, op, s), errors.ErrUnsupported, op, "float32")
	}
	for _, rank := range []int{-1, n} {
		r.refused(ccl.Broadcast(c, two, rank, s), gex.ErrBounds, "root", rank)
		r.refused(ccl.Reduce(c, two, two, gex.Sum, rank, s), gex.ErrBounds, "root", rank)
		r.refused(ccl.Send(c, two, rank, s), gex.ErrBounds, "peer", rank)
		r.refused(ccl.Recv(c, two, rank, s), gex.ErrBounds, "peer", rank)
	}
	r.refused(ccl.AllReduce(c, blocks, two, gex.Sum, s), gex.ErrBounds, "dst has", 2*n)
	r.refused(ccl.Reduce(c, mk.Buf[float32]{}, two, gex.Sum, r.me, s), gex.ErrBounds, "dst has 0")
	r.refused(ccl.AllGather(c, next, two, s), gex.ErrBounds, "needs", 2*n)
	r.refused(ccl.ReduceScatter(c, next, two, gex.Sum, s), gex.ErrBounds, "needs", 2*n)
	r.refused(ccl.AllToAll(c, all.Slice(0, n+1), all.Slice(0, n+1), s), gex.ErrBounds, "no multiple")
	r.refused(ccl.AllReduce(c, two, all.Slice(1, 3), gex.Sum, s), nil, "overlap")
	r.refused(ccl.AllToAll(c, all.Slice(1, n+1), all.Slice(0, n), s), nil, "overlap")
	r.refused(ccl.AllGather(c, blocks, blocks.Slice(2*r.next, 2*r.next+2), s), nil, "overlap")
	r.refused(ccl.ReduceScatter(c, blocks.Slice(2*r.next, 2*r.next+2), blocks, gex.Sum, s), nil, "overlap")
	r.refused(ccl.Broadcast(c, mk.Of([]string{""}), 0, s), nil, "Go pointers")
	r.refused(ccl.Send(c, mk.Of([]struct{}{{}}), 0, s), nil, "size 0")

	// All were refused alike, so the communicator is whole. Any type moves, and the zero Buf serves where none is needed.
	type odd struct{ a, b, c byte }
	const several = 800 << 10 // a round ends within an element
	odds := holding(m, filled(several, odd{1, 2, byte(r.me)}))
	ok(ccl.Broadcast(c, odds, 1, s))
	ok(ccl.Reduce(c, either(r.me == 0, next, mk.Buf[float32]{}), two, gex.Sum, 0, s))
	ok(m.outcome(ccl.AllGather(c, mk.Buf[int]{}, mk.Buf[int]{}, s)))
	allEqual("structs", contents(odds), odd{1, 2, 1})
	ok(c.Err())

	ok(errors.Join(c.Close(r.ctx), c.Close(r.ctx)))
	c.Abort()
	for _, err := range []error{ccl.AllGather(c, blocks, two, s), ccl.Recv(c, two, 0, s), c.Barrier(r.ctx, s), c.Err()} {
		r.refused(err, gex.ErrClosed, "communicator is closed")
	}
	r.refused(errOf(ccl.NewComm(r.ctx, nil, m.on)), nil, "team is nil")
	r.refused(errOf(ccl.NewComm(r.ctx, r.world, either(r.me == 1, nil, m.on))), nil, "rank 1", "nil kind")
}

func cclBadCounts(r *rank) {
	m := r.newMember()
	c, s, n := m.comm, m.s, r.n
	all, twos := holding(m, make([]float32, 5*n)), filled(n, 2)
	two, whole, other := all.Slice(4*n, 4*n+2), all.Slice(0, 2*n), all.Slice(2*n, 4*n)
	with := func(count int) []int { return slices.Concat(twos[:1], []int{count}, twos[2:]) }

	r.refused(ccl.AllToAllV(c, whole, nil, other, twos, s), gex.ErrBounds, "AllToAllV", "dstCounts has 0 entries")
	r.refused(ccl.AllToAllV(c, whole, twos, other, with(-1), s), gex.ErrBounds, "srcCounts[1] is -1")
	r.refused(ccl.AllToAllV(c, whole, with(math.MaxInt), other, twos, s), gex.ErrBounds, "dstCounts[1]")
	r.refused(ccl.AllToAllV(c, whole, twos, other, with(1), s), gex.ErrBounds, "srcCounts add up to", 2*n-1)
	r.refused(ccl.AllToAllV(c, whole, twos, all.Slice(1, 2*n+1), twos, s), nil, "overlap")
	r.refused(ccl.AllGatherV(c, whole, two, with(2*n), s), gex.ErrBounds, "counts[1] is", 2*n)
	r.refused(ccl.AllGatherV(c, whole, two.Slice(0, 1), twos, s), gex.ErrBounds, fmt.Sprintf("src has 1 elements, and counts[%d] is 2", r.me))
	r.refused(ccl.AllGatherV(c, whole, whole.Slice(2*r.next, 2*r.next+2), twos, s), nil, "overlap")
	r.refused(ccl.ReduceScatterV(c, two, whole, append(twos, 0), gex.Sum, s), gex.ErrBounds, "counts has", n+1)
	r.refused(ccl.ReduceScatterV(c, other, whole, twos, gex.Sum, s), gex.ErrBounds, fmt.Sprintf("counts[%d] is 2", r.me))
	r.refused(ccl.ReduceScatterV(c, two, whole, twos, gex.Xor, s), errors.ErrUnsupported, "float32")
	r.refused(ccl.Gather(c, whole, two, n, s), gex.ErrBounds, "root", n)
	r.refused(ccl.Gather(c, two, two, r.me, s), gex.ErrBounds, "needs", 2*n)
	r.refused(ccl.Scatter(c, whole.Slice(2*r.next, 2*r.next+2), whole, r.me, s), nil, "overlap")

	// All were refused alike, so the communicator is whole. Every count may be 0.
	none, zeros, ranks := mk.Buf[int]{}, make([]int, n), holding(m, filled(n, r.me))
	ok(errors.Join(ccl.AllToAllV(c, none, zeros, none, zeros, s), ccl.AllGatherV(c, none, none, zeros, s),
		ccl.ReduceScatterV(c, none, none, zeros, gex.Sum, s), ccl.Gather(c, none, none, 0, s), ccl.Scatter(c, none, none, 0, s)))
	ok(m.outcome(ccl.Gather(c, either(r.me == 1, ranks, none), ranks.Slice(r.me, r.me+1), 1, s)))
	equal("the last rank's block", contents(ranks)[n-1], either(r.me == 1, n-1, r.me))
}

// cclMismatch has rank 0 differ from the others. Each member hears of it by the next barrier, and none takes data.
func cclMismatch(r *rank) {
	const long = 100 << 10 // which takes another path
	odd := r.me == 0
	for _, tc := range []struct {
		call     func(m *member, dst, src mk.Buf[int32]) error
		mentions []any
	}{
		{func(m *member, dst, src mk.Buf[int32]) error {
			n := either(odd, long, 5)
			return ccl.AllReduce(m.comm, dst.Slice(0, n), src.Slice(0, n), gex.Sum, m.s)
		}, []any{"AllReduce(102400 of int32, Sum)", "AllReduce(5 of int32, Sum)"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			return ccl.AllReduce(m.comm, dst, src, either(odd, gex.Min, gex.Max), m.s)
		}, []any{"Min", "Max"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			if floats := holding(m, make([]float32, long)); odd {
				return ccl.AllReduce(m.comm, floats, floats, gex.Sum, m.s)
			}
			return ccl.AllReduce(m.comm, dst, src, gex.Sum, m.s)
		}, []any{"float32", "int32"}},
		{func(m *member, _, src mk.Buf[int32]) error {
			return ccl.Broadcast(m.comm, src.Slice(0, 1), either(odd, 0, 1), m.s)
		}, []any{"root 0", "root 1"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			if odd {
				return ccl.AllToAll(m.comm, dst.Slice(0, r.n), src.Slice(0, r.n), m.s)
			}
			return ccl.AllGather(m.comm, dst.Slice(0, r.n), src.Slice(0, 1), m.s)
		}, []any{"AllToAll", "AllGather"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			counts := append([]int{either(odd, 3, 2), either(odd, 1, 2)}, make([]int, r.n-2)...)
			return ccl.AllGatherV(m.comm, dst.Slice(0, 4), src.Slice(0, counts[r.me]), counts, m.s)
		}, []any{"rank 0 called AllGatherV(counts[0] = 3)", "AllGatherV(counts[0] = 2)"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			counts := append([]int{5, either(odd, long-5, 0)}, make([]int, r.n-2)...)
			return ccl.ReduceScatterV(m.comm, dst.Slice(0, counts[r.me]), src.Slice(0, totalOf(counts)), counts, gex.Sum, m.s)
		}, []any{"rank 0 called ReduceScatterV(counts[1] = 102395)", "ReduceScatterV(counts[1] = 0)"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			sends, expects := make([]int, r.n), make([]int, r.n)
			sends[0], expects[1] = either(r.me == 1, long, 0), either(odd, 4, 0)
			return ccl.AllToAllV(m.comm, dst.Slice(0, expects[1]), expects, src.Slice(0, sends[0]), sends, m.s)
		}, []any{"(sending 102400 to rank 0) with srcCounts[0]", "(expecting 4 from rank 1) with dstCounts[1]"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			if odd {
				return ccl.Scatter(m.comm, dst.Slice(0, 1), src.Slice(0, r.n), 0, m.s)
			}
			return ccl.AllGatherV(m.comm, dst.Slice(0, r.n), src.Slice(0, 1), filled(r.n, 1), m.s)
		}, []any{"Scatter(1 of int32, root 0)", "AllGatherV("}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			if odd {
				return m.comm.Close(r.ctx)
			}
			return ccl.AllReduce(m.comm, dst, src, gex.Sum, m.s)
		}, []any{"Close", "AllReduce"}},
		{func(m *member, dst, src mk.Buf[int32]) error {
			if odd {
				return ccl.Recv(m.comm, dst.Slice(0, 4), 1, m.s)
			}
			return ccl.Send(m.comm, src, 0, m.s)
		}, []any{"Send(102400 of int32, peer 0)", "Recv(4 of int32, peer 1)"}},
		{func(m *member, dst, _ mk.Buf[int32]) error {
			if odd {
				return ccl.Recv(m.comm, dst.Slice(0, 1), 1, m.s)
			}
			return ccl.Send(m.comm, holding(m, []uint32{1}), 0, m.s)
		}, []any{"Send(1 of uint32", "Recv(1 of int32"}},
	} {
		m := r.newMember()
		dst, src := holding(m, make([]int32, long)), holding(m, filled(long, either[int32](odd, 1, 2)))
		r.barrier()
		err := m.outcome(tc.call(m, dst, src))
		if err == nil {
			err = m.comm.Barrier(r.ctx, m.s)
		}
		r.refused(err, gex.ErrMismatch, tc.mentions...)
		r.refused(m.comm.Err(), gex.ErrMismatch)
		others := func(v int32) bool { return either(odd, v > 1, v%2 == 1) }
		assert(!slices.ContainsFunc(contents(dst), others), "dst has data from a call that differed")
		ok(m.comm.Close(r.ctx))
	}
}

// cclAbort leaves every sort of wait pending on the other ranks, and one on rank 0, which then aborts.
func cclAbort(r *rank) {
	m := r.newMember()
	streams := []*mk.Stream{m.s, m.newStream(), m.newStream(), m.newStream()}
	long, after := holding(m, make([]int, 20<<10)), holding(m, []int{0})
	if r.me == 0 {
		streams = streams[:1]
	} else {
		ok(ccl.Broadcast(m.comm, long.Slice(0, 1), 0, streams[1]))
		ok(ccl.Broadcast(m.comm, long.Slice(1, 2), 0, streams[2]))
		ok(ccl.Send(m.comm, long.Slice(3, long.Len()), 0, streams[3]))
	}
	ok(ccl.Recv(m.comm, long.Slice(2, 3), max(r.me-1, 0), m.s))
	ok(mk.CopyAsync(m.s, after, mk.Of([]int{1})))
	r.barrier()
	if r.me == 0 {
		time.Sleep(moment)
		m.comm.Abort()
	}
	for _, s := range streams {
		r.refused(s.Sync(r.ctx), gex.ErrClosed, "rank 0 aborted")
	}
	equal("work after the failure", contents(after)[0], 1)
	r.refused(m.comm.Err(), gex.ErrClosed, "rank 0 aborted")
	r.refused(ccl.Broadcast(m.comm, after, 0, m.s), gex.ErrClosed, "rank 0 aborted")

	ok(m.comm.Close(r.ctx))
	m = r.newMember()
	ok(m.outcome(ccl.AllReduce(m.comm, after, after, gex.Sum, m.s)))
	equal("a sum on the next communicator", contents(after)[0], r.n)
}

func cclCloseUnmatched(r *rank) {
	m := r.newMember()
	second, third := m.newStream(), m.newStream()
	out, in := holding(m, pattern(100<<10, r.me)), holding(m, make([]byte, 100<<10))
	ok(ccl.Send(m.comm, out, r.next, second))
	ok(ccl.Recv(m.comm, in, r.prev, third))
	ok(ccl.Recv(m.comm, in, r.next, m.s))
	ok(ccl.Send(m.comm, out, r.next, second))
	ok(m.comm.Close(r.ctx))
	ok(third.Sync(r.ctx))
	same("the message that had a match", contents(in), pattern(100<<10, r.prev))
	r.refused(m.s.Sync(r.ctx), gex.ErrClosed, "Recv", "no call to match")
	r.refused(second.Sync(r.ctx), gex.ErrClosed, "Send", "no call to match")

	// A Close that gives up releases the stream, and breaks the others' communicators.
	m = r.newMember()
	ok(ccl.Recv(m.comm, in, r.me, second))
	r.refused(second.Sync(r.ctx), gex.ErrClosed, "no call to match")
	r.refused(m.comm.Barrier(r.ctx, m.s), nil, "earlier work")
	m = r.newMember()
	ok(ccl.Recv(m.comm, in, max(r.me, 1), m.s))
	r.barrier()
	if r.me == 0 {
		ctx, cancel := context.WithTimeout(r.ctx, moment)
		defer cancel()
		r.refused(m.comm.Close(ctx), context.DeadlineExceeded)
	}
	r.refused(m.s.Sync(r.ctx), gex.ErrClosed, "rank 0 gave up")
}

// cclMemberLeaves has rank 0 leave the job, which to the others is its death, with calls pending on every rank.
func cclMemberLeaves(r *rank) {
	m := r.newMember()
	words, second := holding(m, []int{1, 2}), m.newStream()
	long, third := holding(m, make([]int, 20<<10)), m.newStream()
	ok(ccl.Recv(m.comm, words.Slice(0, 1), r.prev, second))
	ok(m.comm.Group(third, func() error {
		return errors.Join(ccl.Send(m.comm, long.Slice(1, long.Len()), r.me, third), ccl.Recv(m.comm, long.Slice(0, 1), r.next, third))
	}))
	if r.me != 0 {
		ok(ccl.AllReduce(m.comm, words.Slice(1, 2), words.Slice(1, 2), gex.Sum, m.s))
	}
	gate := r.newGate()
	gate.meet()
	if r.me == 0 {
		time.Sleep(moment)
		gone, cancel := context.WithCancel(r.ctx)
		cancel()
		r.refused(r.c.Close(gone), context.Canceled)
		r.refused(second.Sync(r.ctx), gex.ErrClosed)
		r.refused(third.Sync(r.ctx), gex.ErrClosed)
		r.refused(ccl.Send(m.comm, words, 1, m.s), gex.ErrClosed)
	} else {
		for _, s := range []*mk.Stream{m.s, second, third} {
			err := s.Sync(r.ctx)
			dead, is := errors.AsType[*gex.PeerError](err)
			assert(is && dead.Rank == 0 || errors.Is(err, gex.ErrClosed), "got %v; want rank 0's end", err)
		}
	}
	ok(m.comm.Close(r.ctx))
	_ = r.c.Close(r.ctx) // it may report rank 0
	ok(errors.Join(m.s.Close(), second.Close(), third.Close(), m.on.Close()))
}
