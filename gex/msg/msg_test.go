package msg_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/internal/sys/race"
)

// long is a number of ints that waits for its receive.
const long = 1 << 15

var none = msg.Status{Source: msg.AnySource, Tag: msg.AnyTag}

func TestAMismatchDropsOneMessage(t *testing.T) {
	type celsius int
	onRanksOf(t, 2, func(r *rank) {
		for _, n := range []int{3, long} {
			if r.me == 0 {
				for range 4 {
					ok(msg.Send(r.ctx, r.m, 1, 5, make([]int, n)))
				}
				r.send(1, 5, 99)
				continue
			}
			dst := slices.Repeat([]int{7}, n-1)
			status, err := msg.Recv(r.ctx, r.m, 0, msg.AnyTag, dst)
			fails(err, gex.ErrMismatch, "Recv(from rank 0, any tag): members disagree: the message from rank 0 with tag 5 has")
			check(status == msg.Status{Source: 0, Tag: 5, Len: n} && !slices.Contains(dst, 0), "got %+v and %v", status, dst[:2])
			fails(errorOf(msg.Recv(r.ctx, r.m, 0, 5, make([]float64, n))), gex.ErrMismatch, "another type, float64")
			fails(errorOf(msg.RecvNB(r.m, 0, 5, make([]celsius, n)).Wait(r.ctx)), gex.ErrMismatch, "celsius")
			_, _, err = msg.RecvNew[byte](r.ctx, r.m, 0, 5)
			fails(err, gex.ErrMismatch, "RecvNew")
			r.expect(0, 5, 99)
		}
	})
}

func TestBadCallsAreRefused(t *testing.T) {
	onRanksOf(t, 1, func(r *rank) {
		one := []int{1}
		fails(msg.Send(r.ctx, r.m, 1, 0, one), gex.ErrBounds, "Send(to rank 1, tag 0): out of bounds: the team has 1 members")
		fails(msg.Send(r.ctx, r.m, msg.AnySource, 0, one), gex.ErrBounds, "to rank -1")
		fails(msg.SendNB(r.m, 0, msg.AnyTag, one).Wait(r.ctx), nil, "tag -1")
		fails(errorOf(msg.Recv(r.ctx, r.m, -2, 0, one)), gex.ErrBounds, "from rank -2")
		fails(errorOf(msg.RecvNB(r.m, 0, -2, one).Wait(r.ctx)), nil, "never negative")
		fails(errorOf(msg.Probe(r.ctx, r.m, 1, 0)), gex.ErrBounds, "Probe")
		fails(errorOf(msg.SendRecv(r.ctx, r.m, 0, one, 1, one, 0)), gex.ErrBounds, "from rank 1") // and sends nothing
		fails(msg.Send(r.ctx, r.m, 0, 0, []string{""}), nil, "pointers")
		fails(msg.Send(r.ctx, r.m, 0, 0, [][16 << 20]byte{}), nil, "the most is")
		fails(errorOf(msg.Open(r.ctx, nil)), nil, "nil")
		for _, m := range []*msg.Mailbox{nil, {}} {
			fails(msg.Send(r.ctx, m, 0, 0, one), nil, "nil")
			fails(msg.SendNB(m, 0, 0, one).Wait(r.ctx), nil, "nil")
			request := msg.RecvNB(m, 0, 0, one)
			fails(errorOf(request.Wait(r.ctx)), nil, "nil")
			check(!request.Cancel() && m.Close(r.ctx) == nil && m.Rank() == -1 && m.Size() == 0, "a nil mailbox does something")
		}
		check(must(new(msg.Request).Wait(r.ctx)) == none, "the zero Request has a message")

		refusals := make(chan error, 1)
		h := must(r.c.World().Register(r.ctx, "sends", func(*gex.Handler, *am.Message) { refusals <- msg.Send(r.ctx, r.m, 0, 0, one) }))
		ok(h.Request(0, nil))
		fails(<-refusals, nil, "a handler may make no call")

		r.send(0, math.MaxInt, 5)
		r.expect(0, math.MaxInt, 5)
	})
}

func TestSendRecvInPlace(t *testing.T) {
	onRanksOf(t, 3, func(r *rank) {
		data, want := slices.Repeat([]int{r.me}, 8*long), (r.me+2)%3
		must(msg.SendRecv(r.ctx, r.m, (r.me+1)%3, data, want, data, 0))
		check(slices.Min(data) == want && slices.Max(data) == want, "got %d to %d, want %d", slices.Min(data), slices.Max(data), want)

		status, err := msg.SendRecv(r.briefly(), r.m, r.me, data, want, data, 1)
		fails(err, context.DeadlineExceeded, "SendRecv(to rank")
		check(status == none, "got %+v", status)
		r.barrier()
	})
}

func TestMailboxesAreApartAndUseTheirTeamsRanks(t *testing.T) {
	onRanksOf(t, 3, func(r *rank) {
		team := must(r.c.World().Split(r.ctx, 0, -r.me))
		reversed := r.on(team)
		ok(team.Close(r.ctx))
		r.send(2-r.me, 0, 1)
		reversed.send(r.me, 0, 2) // to the same rank
		reversed.expect(r.me, 0, 2)
		r.expect(2-r.me, 0, 1)
		if r.me == 0 {
			fails(errorOf(msg.Probe(r.briefly(), reversed.m, 2, 0)), context.DeadlineExceeded, "from rank 0 (team rank 2)")
		}
		ok(reversed.m.Close(r.ctx))
	})
}

func TestManyGoroutinesShareWildcards(t *testing.T) {
	const goroutines, each = 200, 10
	onRanksOf(t, 2, func(r *rank) {
		var all sync.WaitGroup
		got := make([]int, goroutines*each)
		for g := range goroutines {
			all.Go(func() {
				for i := range each {
					r.send(1-r.me, g, g*each+i)
				}
			})
			all.Go(func() {
				for i := range each {
					must(msg.Recv(r.ctx, r.m, msg.AnySource, msg.AnyTag, got[g*each+i:][:1]))
				}
			})
		}
		all.Wait()
		slices.Sort(got)
		for i, number := range got {
			check(number == i, "message %d is missing or repeated", i)
		}
	}, msg.WithRoom(msg.LeastRoom))
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAFloodSlowsItsSendersAndHoldsUpNoOtherTag(t *testing.T) {
	const ranks, payload, flood, last = 8, 4 << 10, 0, 1
	const fits = 32 << 20 / ranks / (payload + 256)
	onRanksOf(t, ranks, func(r *rank) {
		data := make([]byte, payload)
		if r.me == 0 {
			before := liveHeap()
			r.barrier()
			for from := 1; from < ranks; from++ {
				r.expect(from, last, from)
			}
			grown := liveHeap() - before
			check(grown < 40<<20, "the flood takes %d bytes", grown)
			r.barrier()
			for range (ranks - 1) * 3 * fits {
				must(msg.Recv(r.ctx, r.m, msg.AnySource, flood, data))
			}
			return
		}
		r.barrier()
		for range fits {
			ok(msg.Send(r.ctx, r.m, 0, flood, data))
		}
		fails(msg.Send(r.briefly(), r.m, 0, flood, data), context.DeadlineExceeded, "Send(to rank 0, tag 0)")
		var events []gex.Event
		for range 2 * fits {
			events = append(events, msg.SendNB(r.m, 0, flood, data))
		}
		r.send(0, last, r.me)
		done, _ := events[0].Test()
		check(!done, "a send has passed the bound")
		r.barrier()
		ok(gex.WaitAll(r.ctx, events...))
	})
}

// Each receive is for the newest message, which is far behind the window. Their tags are enough for the jam to be reviewed.
func TestMessagesAreReceivedInReverse(t *testing.T) {
	const n = 3000
	onRanksOf(t, 2, func(r *rank) {
		for range 2 {
			var events []gex.Event
			for i := range n {
				if r.me == 0 {
					events = append(events, msg.SendNB(r.m, 1, i, []int{i}))
				} else {
					r.expect(-(i % 2), n-1-i, n-1-i)
				}
			}
			ok(gex.WaitAll(r.ctx, events...))
		}
	}, msg.WithRoom(msg.LeastRoom))
}

func TestCloseEndsWhatWaits(t *testing.T) {
	onRanksOf(t, 2, func(r *rank) {
		if r.me == 0 {
			waiting := msg.RecvNB(r.m, msg.AnySource, 9, []int{0})
			var events []gex.Event
			for i := range 100 {
				events = append(events, msg.SendNB(r.m, 1, 0, []int{i}))
			}
			unwanted := msg.SendNB(r.m, 1, 1, make([]int, long))
			ok(r.m.Close(r.ctx))
			ok(gex.WaitAll(r.ctx, events...))
			fails(unwanted.Wait(r.ctx), gex.ErrClosed, "SendNB(to rank 1, tag 1): rank 1 has closed its mailbox")
			fails(errorOf(waiting.Wait(r.ctx)), gex.ErrClosed, "RecvNB(from any rank, tag 9): the mailbox is closed")
			fails(msg.Send(r.ctx, r.m, 0, 0, []int{}), gex.ErrClosed, "the mailbox is closed")
			fails(errorOf(msg.Probe(r.ctx, r.m, 1, 0)), gex.ErrClosed, "the mailbox is closed")
			return
		}
		for i := range 100 {
			r.expect(0, 0, i)
		}
		status, err := msg.Recv(r.ctx, r.m, 0, 0, []int{0})
		fails(err, gex.ErrClosed, "rank 0 has closed its mailbox")
		check(status == msg.Status{Source: 0, Tag: msg.AnyTag}, "got %+v", status)
		fails(msg.Send(r.ctx, r.m, 0, 0, []int{}), gex.ErrClosed, "rank 0 has closed its mailbox")
		fails(r.m.Close(r.ctx), gex.ErrClosed, "with 1 of its messages unreceived. The oldest is from rank 0, with tag 1 and 32768 of int64")
	}, msg.WithRoom(msg.LeastRoom))
}

func TestACloseThatGivesUpEndsItsSends(t *testing.T) {
	onRanksOf(t, 2, func(r *rank) {
		if r.me == 0 {
			sent := msg.SendNB(r.m, 1, 0, make([]int, long))
			fails(r.m.Close(r.briefly()), context.DeadlineExceeded, "rank 0 waits for rank 1")
			fails(sent.Wait(r.ctx), gex.ErrClosed, "the mailbox is closed")
		}
		if r.barrier(); r.me == 1 {
			fails(errorOf(msg.Recv(r.ctx, r.m, 0, 0, make([]int, long))), gex.ErrClosed, "rank 0 has closed its mailbox")
			fails(r.m.Close(r.ctx), nil, "rank 0 gave up Mailbox.Close")
		}
	})
}

func TestTheClientsCloseReportsWhatWasLost(t *testing.T) {
	for want, run := range map[string]func(*rank){
		"a mailbox was still open: rank 0 has closed its mailbox with 1 of": func(r *rank) { r.send(0, 0, 1) },
		"never waited for: msg: SendNB(to rank 0, tag 0)": func(r *rank) {
			msg.SendNB(r.m, 0, 0, make([]int, long))
			fails(r.m.Close(r.ctx), gex.ErrClosed, "unreceived")
		},
		"never waited for: msg: RecvNB(from rank 0, tag 0): members disagree": func(r *rank) {
			request := msg.RecvNB(r.m, 0, 0, []int{})
			r.send(0, 0, 1)
			<-request.Event().Done()
		},
	} {
		gextest.Run(t, 1, program(func(r *rank) {
			run(r)
			fails(r.c.Close(r.ctx), nil, want)
		}))
	}
}

func TestAMailboxMayBeLeftToTheClient(t *testing.T) {
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		m, data := must(msg.Open(ctx, c.World())), slices.Repeat([]int{c.Rank()}, long)
		waiting := msg.RecvNB(m, msg.AnySource, 1, []int{})
		if c.Rank() == 1 {
			sent := msg.SendNB(m, 0, 0, data)
			return errors.Join(c.Close(ctx), sent.Wait(ctx))
		}
		fails(errorOf(msg.Probe(ctx, m, 1, 2)), gex.ErrClosed, "rank 1 has closed")
		must(msg.Recv(ctx, m, 1, 0, data))
		check(slices.Min(data) == 1, "wrong data")
		ok(c.Close(ctx))
		fails(errorOf(waiting.Wait(ctx)), gex.ErrClosed, "RecvNB")
		return m.Close(ctx)
	})
}

func TestShortMessagesAllocateNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties pools")
	}
	onRanksOf(t, 1, func(r *rank) {
		allocations := testing.AllocsPerRun(1000, func() {
			var src, dst [4]int
			ok(msg.Send(r.ctx, r.m, 0, 1, src[:]))
			ok(msg.Send(r.ctx, r.m, 0, 2, src[:]))
			must(msg.Recv(r.ctx, r.m, 0, 2, dst[:]))
			must(msg.Recv(r.ctx, r.m, msg.AnySource, msg.AnyTag, dst[:]))
		})
		check(allocations == 0, "%v allocations", allocations)
	})
}
