package conformance

import (
	"errors"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

// shift is a group that sends to the next member and receives from the one before, on a stream.
func shift[T any](c *ccl.Comm, dst, src mk.Buf[T], s *mk.Stream) error {
	return c.Group(s, func() error {
		return errors.Join(ccl.Send(c, src, (c.Rank()+1)%c.Size(), s), ccl.Recv(c, dst, (c.Rank()+c.Size()-1)%c.Size(), s))
	})
}

// cclGroupInAnyOrder has random messages, which some members make as plain calls on one stream, in an order that a group
// cannot know. The others make all their Sends and then all their Recvs, in nested groups.
func cclGroupInAnyOrder(r *rank) {
	const most = 1600 << 10 // which is two bounces
	m := r.newMember()
	memories := []mk.Buf[byte]{holding(m, make([]byte, 4*most)), allocOn[byte](r, m.on, 4*most).Buf()}
	for round, lengths := range [][]int{{0, 1, 5000, 64 << 10}, {0, 9, 64<<10 + 1, 200 << 10}, {most, 70 << 10}, {3}} {
		plain := r.common.Perm(r.n)[:r.common.IntN(r.n)]
		var calls, recvs, checks []func() error
		used := 0
		take := func(n int) mk.Buf[byte] {
			used += n
			return memories[r.rng.IntN(2)].Slice(used-n, used)
		}
		for i := range []int{20, 12, 2, 120 * r.n}[round] {
			from, to, n := r.common.IntN(r.n), r.common.IntN(r.n), lengths[r.common.IntN(len(lengths))]
			if from == to && slices.Contains(plain, from) {
				continue
			}
			if from == r.me {
				src := take(n)
				ok(mk.CopyAsync(m.s, src, mk.Of(pattern(n, round, i))))
				calls = append(calls, func() error { return ccl.Send(m.comm, src, to, m.s) })
			}
			if to == r.me {
				dst, got, list := take(n), make([]byte, n), either(slices.Contains(plain, to), &calls, &recvs)
				*list = append(*list, func() error { return ccl.Recv(m.comm, dst, from, m.s) })
				checks = append(checks, func() error {
					err := m.outcome(mk.CopyAsync(m.s, mk.Of(got), dst))
					if err == nil {
						same("a message", got, pattern(n, round, i))
					}
					return err
				})
			}
		}
		each := func(list []func() error) (err error) {
			for _, fn := range list {
				err = errors.Join(err, fn())
			}
			return err
		}
		if slices.Contains(plain, r.me) {
			ok(each(calls))
		} else {
			ok(m.comm.Group(m.s, func() error {
				return errors.Join(m.comm.Group(m.s, func() error { return each(calls) }), each(recvs))
			}))
		}
		ok(each(checks))
		m.sync()
	}
}

// cclGroupAbort leaves groups waiting for a half that never comes, while their other halves have matches.
func cclGroupAbort(r *rank) {
	for _, n := range []int{10, 100 << 10} {
		m := r.newMember()
		src, dst, never := holding(m, filled(n, r.me+1)), holding(m, make([]int, n)), holding(m, []int{-1})
		ok(m.comm.Group(m.s, func() error {
			return errors.Join(shift(m.comm, dst, src, m.s), ccl.Recv(m.comm, never, r.prev, m.s))
		}))
		if r.barrier(); r.me == 0 {
			time.Sleep(moment)
			m.comm.Abort()
		}
		r.refused(m.s.Sync(r.ctx), gex.ErrClosed, "Group", "rank 0 aborted")
		assert(!slices.ContainsFunc(contents(dst), func(v int) bool { return v != 0 && v != r.prev+1 }), "dst has data that nobody sent")
		equal("the buffer that had no message", contents(never)[0], -1)
		r.refused(shift(m.comm, dst, src, m.s), gex.ErrClosed, "rank 0 aborted")
		ok(m.comm.Close(r.ctx))
	}
}

// cclGroupRefusals fails the same groups on every member. They move nothing, and leave the communicator whole.
func cclGroupRefusals(r *rank) {
	m, errOwn := r.newMember(), errors.New("the program's own")
	c, s, other, closed := m.comm, m.s, m.newStream(), m.newStream()
	src, dst, spare := holding(m, []int{r.me + 1}), holding(m, []int{0}), holding(m, []int{0, 0})
	after := func(fn func() error) error {
		return c.Group(s, func() error {
			ok(shift(c, dst, src, s))
			return fn()
		})
	}
	ignoring := func(fn func() error) error {
		return after(func() error {
			assert(fn() != nil, "a call in the group was not refused")
			return nil
		})
	}
	ok(closed.Close())
	r.refused((*ccl.Comm)(nil).Group(s, func() error { return nil }), nil, "Group", "communicator is nil")
	r.refused(c.Group(s, nil), nil, "function is nil")
	r.refused(shift(c, dst, src, nil), nil, "stream is nil")
	r.refused(shift(c, dst, src, closed), gex.ErrClosed, "stream")
	r.refused(after(func() error { return errOwn }), errOwn)
	r.panics("a group whose function does", func() { _ = after(func() error { panic(errOwn) }) })
	r.refused(ignoring(func() error { return c.Group(s, func() error { return errOwn }) }), errOwn)
	r.refused(ignoring(func() error { return ccl.Send(c, src, r.n, s) }), gex.ErrBounds, "entry 2", "peer")
	r.refused(after(func() error { return ccl.Recv(c, spare, -1, s) }), gex.ErrBounds, "entry 2", "peer")
	r.refused(ignoring(func() error { return ccl.AllReduce(c, spare, spare, gex.Sum, s) }), errors.ErrUnsupported, "entry 2 of a Group, AllReduce")
	r.refused(ignoring(func() error { return c.Barrier(r.ctx, s) }), errors.ErrUnsupported, "entry 2 of a Group, Barrier")
	r.refused(ignoring(func() error { return shift(c, spare.Slice(0, 1), src, other) }), nil, "overtaken")
	r.refused(after(func() error { return mk.CopyAsync(s, spare.Slice(0, 1), dst) }), errors.ErrUnsupported, "another call on the stream")
	r.refused(after(func() error { return s.Sync(r.ctx) }), errors.ErrUnsupported, "another call on the stream")
	r.refused(shift(c, src, src, s), nil, "entry 1", "entry 0", "overlap")
	r.refused(after(func() error { return shift(c, spare.Slice(1, 2), spare, s) }), nil, "entry 2", "entry 3", "overlap")
	r.refused(after(func() error {
		return errors.Join(ccl.Send(c, src, r.me, s), ccl.Recv(c, spare, r.me, s))
	}), gex.ErrMismatch, "Send(1 of int64", "entry 2", "Recv(2 of int64", "entry 3")
	r.refused(after(func() (err error) {
		for i := 0; i < 1024 && err == nil; i++ {
			err = shift(c, dst, src, s)
		}
		return err
	}), gex.ErrBounds, "1024 Sends")
	m.sync()
	equal("what the refused groups received", contents(dst)[0], 0)

	ok(c.Group(s, func() error { return nil }))
	ok(m.outcome(c.Group(s, func() error { // work before the first message is in its order
		return errors.Join(mk.CopyAsync(s, src, mk.Of([]int{10 + r.me})), shift(c, dst, src, s))
	})))
	equal("the next group's message", contents(dst)[0], 10+r.prev)
}

// cclGroupMismatch has rank 0's group fail or differ. Nobody takes its next group's data for that one's.
func cclGroupMismatch(r *rank) {
	for _, n := range []int{4, 20 << 10} {
		for _, fails := range []bool{true, false} {
			m := r.newMember()
			src, dst, word := holding(m, filled(n, r.me+1)), holding(m, make([]int, n)), holding(m, []int{0, 0})
			r.barrier()
			err := m.comm.Group(m.s, func() error {
				err := errors.Join(shift(m.comm, word.Slice(0, 1), word.Slice(1, 2), m.s),
					shift(m.comm, dst, src.Slice(0, either(r.me == 0 && !fails, n-1, n)), m.s))
				return either(r.me == 0 && fails, errors.New("the program's own"), err)
			})
			if r.me == 0 && fails {
				r.refused(err, nil, "the program's own")
				err = shift(m.comm, dst, src, m.s)
			}
			if err = m.outcome(err); err == nil {
				err = m.comm.Barrier(r.ctx, m.s)
			}
			r.refused(err, gex.ErrMismatch, either(fails, "refused", "peer 0) as entry 3 of a Group"))
			assert(!slices.Contains(contents(dst), 1), "dst has data from a group that differed")
			ok(m.comm.Close(r.ctx))
		}
	}
}

// cclGroupBesideOtherStreams has rank 0's group lie between two Sends to rank 1 on other streams. Its Recv is needed before the
// first of those can end, and another only after the last has. Another goroutine makes a collective while the group is open.
func cclGroupBesideOtherStreams(r *rank) {
	const n = 70 << 10
	m := r.newMember()
	streams, sum := []*mk.Stream{m.s, m.newStream(), m.newStream()}, holding(m, []int{1})
	var bufs []mk.Buf[byte]
	for i := range 5 {
		bufs = append(bufs, holding(m, pattern(n, r.me, i)))
	}
	allReduce := func(int) {
		ok(errors.Join(ccl.AllReduce(m.comm, sum, sum, gex.Sum, streams[2]), streams[2].Sync(r.ctx)))
	}
	if r.me != 0 {
		allReduce(0)
	}
	switch r.me {
	case 0:
		ok(ccl.Send(m.comm, bufs[1], 1, streams[1]))
		ok(m.comm.Group(m.s, func() error {
			defer r.together(1, allReduce)
			return errors.Join(ccl.Send(m.comm, bufs[2], 1, m.s), ccl.Recv(m.comm, bufs[0], 1, m.s), ccl.Recv(m.comm, bufs[4], 1, m.s))
		}))
		ok(ccl.Send(m.comm, bufs[3], 1, streams[2]))
	case 1:
		ok(errors.Join(ccl.Send(m.comm, bufs[0], 0, m.s), ccl.Recv(m.comm, bufs[1], 0, m.s), ccl.Recv(m.comm, bufs[2], 0, m.s),
			ccl.Recv(m.comm, bufs[3], 0, m.s), ccl.Send(m.comm, bufs[4], 0, m.s)))
	}
	for _, s := range streams {
		ok(s.Sync(r.ctx))
	}
	for i := 0; i < len(bufs) && r.me < 2; i++ {
		same("a message", contents(bufs[i]), pattern(n, either(i%4 == 0, 1, 0), i))
	}
	equal("the sum", contents(sum)[0], r.n)
}

// cclGroupUnmatched has rank 1 close without one half of rank 0's groups. Their other halves still reach it.
func cclGroupUnmatched(r *rank) {
	m := r.newMember()
	streams, long, word := []*mk.Stream{m.s, m.newStream()}, holding(m, pattern(70<<10, r.me)), holding(m, []int{0})
	for _, s := range streams {
		switch r.me {
		case 0:
			ok(m.comm.Group(s, func() error { return errors.Join(ccl.Send(m.comm, long, 1, s), ccl.Recv(m.comm, word, 1, s)) }))
		case 1:
			ok(ccl.Recv(m.comm, long, 0, s))
		}
	}
	ok(m.comm.Close(r.ctx))
	for _, s := range streams {
		if err := s.Sync(r.ctx); r.me == 0 {
			r.refused(err, gex.ErrDeadlock, "entry 1 of a Group", "no call to match")
		} else {
			ok(err)
		}
	}
	same("the message that had a match", contents(long), pattern(70<<10, either(r.me == 1, 0, r.me)))
}
