package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

var messageCases = []testCase{
	{"am-short-and-medium", shortAndMedium, anyJob},
	{"am-long", longMessages, anyJob},
	{"am-in-order-exactly-once", inOrderExactlyOnce, anyJob},
	{"am-batch-completes-after-reply", batchedRequests, anyJob},
	{"am-flood-with-replies", floodWithReplies, anyJob},
	{"am-try-request", tryRequest, peers},
	{"am-sent-as-soon-as-registered", sentAsSoonAsRegistered, anyJob},
}

// A received is a copy of a message.
type received struct {
	source  int
	args    []uint64
	payload []byte
	addr    uintptr // of the payload
}

func record(m *am.Message) received {
	return received{m.Source(), slices.Clone(m.Args()), bytes.Clone(m.Payload()), mk.Of(m.Payload()).Addr()}
}

func (got received) is(source int, payload []byte, args []uint64) {
	equal("Source", got.source, source)
	same("Args", got.args, args)
	same("Payload", got.payload, payload)
}

func argsOf(count, key int) []uint64 {
	args := make([]uint64, count)
	for i := range args {
		args[i] = binary.LittleEndian.Uint64(pattern(8, key, i))
	}
	return args
}

func shortAndMedium(r *rank) {
	sizes := append([]int{-1, -1, -1, -1, -1, -1, -1, -1, -1}, awkwardSizes[:len(awkwardSizes)-1]...)
	payloadOf := func(size, key int) []byte {
		if size < 0 {
			return nil
		}
		return pattern(size, key)
	}
	requests, replies := make(chan received, len(sizes)), make(chan received, len(sizes))
	answer := r.register("answer", func(_ *gex.Handler, m *am.Message) { replies <- record(m) })
	echo := r.register("echo", func(_ *gex.Handler, m *am.Message) {
		got := record(m)
		if err := answer.Reply(m, m.Payload(), m.Args()...); err != nil {
			r.Errorf("%v", err)
		}
		got.payload = bytes.Clone(m.Payload()) // still valid after the reply
		requests <- got
	})
	for i, size := range sizes {
		count := i % (am.MaxArgs + 1)
		payload, args := payloadOf(size, r.me), argsOf(count, r.me)
		ok(echo.Request(r.next, payload, args...))
		clear(payload) // both are free for reuse at once
		clear(args)
		request, reply := <-requests, <-replies
		request.is(r.prev, payloadOf(size, r.prev), argsOf(count, r.prev))
		reply.is(r.next, payloadOf(size, r.me), argsOf(count, r.me))
		assert(size <= 0 || (request.addr|reply.addr)%8 == 0, "payloads at %#x and %#x", request.addr, reply.addr)
	}
}

func longMessages(r *rank) {
	sizes := []int{0, 1, 1000, am.MaxMedium, am.MaxMedium + 1, 5*am.MaxMedium + 7}
	most := slices.Max(sizes)
	onBothMemories(r, 1+most+am.MaxMedium, func(g region[byte]) {
		const requestAt = 1
		replyAt := requestAt + most
		requests, replies := make(chan received, 1), make(chan received, 1)
		answer := r.register("long-answer", func(_ *gex.Handler, m *am.Message) { replies <- record(m) })
		echo := r.register("long-echo", func(_ *gex.Handler, m *am.Message) {
			reply := bytes.Clone(m.Payload()[:min(len(m.Payload()), am.MaxMedium)])
			if err := answer.ReplyLong(m, g.at(m.Source(), replyAt), reply, m.Args()...); err != nil {
				r.Errorf("%v", err)
			}
			clear(reply)
			requests <- record(m)
		})
		for i, size := range sizes {
			payload, count := pattern(size, r.me), am.MaxArgs-i
			ok(echo.RequestLong(g.at(r.next, requestAt), payload, argsOf(count, r.me)...))
			clear(payload)
			request, reply := <-requests, <-replies
			request.is(r.prev, pattern(size, r.prev), argsOf(count, r.prev))
			reply.is(r.next, pattern(min(size, am.MaxMedium), r.me), argsOf(count, r.me))
			if size > 0 {
				equal("a long request's address", request.addr, mk.Of(g.local[requestAt:]).Addr())
				equal("a long reply's address", reply.addr, mk.Of(g.local[replyAt:]).Addr())
			}
			same("the request's destination", g.local[requestAt:][:size], request.payload)
			r.barrier()
		}
	})
}

// inOrderExactlyOnce numbers each goroutine's requests to each rank, in every mix of sizes.
func inOrderExactlyOnce(r *rank) {
	const senders, each, slot = 3, 120, 700 // the last sender uses a Batch
	landing := alloc[byte](r, r.n*senders*each*slot)
	expected := make([]uint64, r.n*senders) // unguarded, as handlers run one at a time
	var running atomic.Int32
	remaining, done := r.n*senders*each, make(chan struct{})
	h := r.register("ordered", func(_ *gex.Handler, m *am.Message) {
		if running.Add(1) != 1 {
			r.Errorf("two handlers ran at once")
		}
		defer running.Add(-1)
		sender, number, size := m.Args()[0], m.Args()[1], m.Args()[2]
		if number != expected[sender] || int(sender)/senders != m.Source() {
			r.Errorf("request %d of sender %d came from rank %d in place of %d", number, sender, m.Source(), expected[sender])
		}
		if !bytes.Equal(m.Payload(), pattern(int(size), int(number))) {
			r.Errorf("request %d of sender %d has the wrong payload", number, sender)
		}
		expected[sender]++
		if remaining--; remaining == 0 {
			close(done)
		}
	})
	r.together(senders, func(g int) {
		sender := r.me*senders + g
		rng, b := r.stream(sender), r.c.NewBatch()
		for i := range each * r.n {
			to, number := i%r.n, i/r.n
			size := []int{0, 0, 8, 100, slot, 5000}[rng.IntN(6)]
			payload, args := pattern(size, number), []uint64{uint64(sender), uint64(number), uint64(size)}
			switch way := rng.IntN(3); {
			case g == senders-1:
				h.RequestNBI(b, to, payload, args...)
			case way == 0 && size <= slot:
				ok(h.RequestLong(landing.At(to, (sender*each+number)*slot), payload, args...))
			case way == 1:
				if err := h.TryRequest(to, payload, args...); !errors.Is(err, gex.ErrWouldBlock) {
					ok(err)
					break
				}
				fallthrough
			default:
				ok(h.Request(to, payload, args...))
			}
			clear(payload)
		}
		ok(b.Wait(r.ctx))
	})
	<-done
	ok(h.Close(r.ctx))
	allEqual("requests handled", expected, each)
}

func batchedRequests(r *rank) {
	const each = 200
	var handled, answered atomic.Int64
	answer := r.register("count-answer", func(_ *gex.Handler, m *am.Message) { answered.Add(int64(m.Args()[0])) })
	ask := r.register("count", func(_ *gex.Handler, m *am.Message) {
		if m.Args()[0]%2 == 1 { // a batch completes whether or not its handlers reply
			if err := answer.Reply(m, m.Payload(), 1); err != nil {
				r.Errorf("%v", err)
			}
		}
		handled.Add(1)
	})
	b := r.c.NewBatch()
	for round := range 2 {
		for i := range each * r.n {
			size := i % 50
			if i/r.n == 1 {
				size = am.MaxMedium
			}
			ask.RequestNBI(b, i%r.n, make([]byte, size), uint64(i/r.n))
		}
		ok(b.Wait(r.ctx))
		equal("replies handled when the batch completed", answered.Load(), int64((round+1)*r.n*each/2))
	}
	for _, size := range []int{0, 1000, 20000, am.MaxMedium} {
		before := answered.Load()
		ask.RequestNBI(b, r.next, make([]byte, size), 1)
		ok(b.Wait(r.ctx))
		equal("replies to a batch of one", answered.Load()-before, 1)
	}
	r.barrier()
	equal("requests handled when every batch had completed", handled.Load(), int64(2*r.n*each+4))
}

// floodWithReplies has all ranks flood all, with replies that are far longer than the requests.
func floodWithReplies(r *rank) {
	const senders, each = 2, 250
	long := make([]byte, am.MaxMedium)
	remaining, done := senders*each*r.n, make(chan struct{})
	const isReply = 1 << 63
	h := r.register("flood", func(h *gex.Handler, m *am.Message) {
		size := m.Args()[0]
		if size&isReply == 0 {
			if err := h.Reply(m, long[:size], size|isReply); err != nil {
				r.Errorf("%v", err)
			}
			return
		}
		if uint64(len(m.Payload())) != size&^isReply {
			r.Errorf("a reply of %d bytes, want %d", len(m.Payload()), size&^isReply)
		}
		if remaining--; remaining == 0 {
			close(done)
		}
	})
	r.together(senders, func(int) {
		for i := range each * r.n {
			size := uint64(i % 600)
			if i/r.n%100 == 99 {
				size = am.MaxMedium
			}
			ok(h.Request((r.me+i)%r.n, long[:i%90], size))
		}
	})
	<-done
}

// tryRequest sends to a slow handler until there is no room. A refused request must not be delivered.
func tryRequest(r *rank) {
	var handled atomic.Uint64
	h := r.register("slow", func(_ *gex.Handler, m *am.Message) {
		if want := handled.Add(1) - 1; m.Args()[0] != want {
			r.Errorf("request %d came in place of %d", m.Args()[0], want)
		}
		for began := time.Now(); m.Args()[1] == 1 && time.Since(began) < 20*time.Microsecond; {
			continue
		}
	})
	var sent uint64
	if r.me == 0 {
		payload := make([]byte, 200)
		for refusals := 0; refusals < 3; {
			if err := h.TryRequest(1, payload, sent, 1); err != nil {
				r.refused(err, gex.ErrWouldBlock)
				refusals++
			} else {
				sent++
			}
		}
		// Room comes back, even for the longest message.
		for payload = make([]byte, am.MaxMedium); ; runtime.Gosched() {
			if err := h.TryRequest(1, payload, sent, 0); !errors.Is(err, gex.ErrWouldBlock) {
				ok(err)
				break
			}
		}
		ok(r.batch(func(b *gex.Batch) { h.RequestNBI(b, 1, nil, sent+1, 0) }))
		sent += 2
	}
	if sent = gather(r, sent)[0]; r.me == 1 {
		equal("requests handled", handled.Load(), sent)
	}
}

// sentAsSoonAsRegistered sends to ranks that may still be inside Register, and closes without waiting for delivery.
func sentAsSoonAsRegistered(r *rank) {
	for range 15 {
		var replies atomic.Int32
		h := must(r.world.Register(r.ctx, "early", func(h *gex.Handler, m *am.Message) {
			if len(m.Args()) == 1 {
				replies.Add(1)
			} else if err := h.Reply(m, nil, 1); err != nil {
				r.Errorf("%v", err)
			}
		}))
		for to := range r.n {
			ok(h.Request(to, nil))
		}
		ok(h.Close(r.ctx))
		equal("replies handled when Close returned", int(replies.Load()), r.n)
	}
}
