package main

import (
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
)

// unexpected has rank 0 send n messages, each with its tag as its word, before rank 1 receives any.
func unexpected(r *rank, n int, ask func(i, tag int) (int, int)) {
	box := must(msg.Open(r.ctx, r.world))
	r.timed(func() {
		for tag := 1; tag <= n && r.me == 0; tag++ {
			ok(msg.Send(r.ctx, box, 1, tag, []int{tag}))
		}
		r.barrier()
		receiveAll(r, box, n, ask)
	})
}

// receiveAll has rank 1 take tags n down to 1, unless ask names a wildcard for the tag, which takes the first that is left.
func receiveAll(r *rank, box *msg.Mailbox, n int, ask func(i, tag int) (int, int)) {
	first, last, word := 1, n, []int{0}
	for i := range r.me * n {
		from, tag := ask(i, last)
		must(msg.Recv(r.ctx, box, from, tag, word))
		if tag == msg.AnyTag {
			expect(word[0], first)
			first++
		} else {
			expect(word[0], last)
			last--
		}
	}
}

func exactly(_, tag int) (int, int) { return 0, tag }

func inReverse(r *rank, n int) { unexpected(r, n, exactly) }

// backlog is inReverse for messages that wait at their sender, since others have filled the receiver's room.
func backlog(r *rank, n int) {
	const fillers = 128 // of 64 KiB each
	box, words, filler := must(msg.Open(r.ctx, r.world)), ramp(n), make([]byte, 64<<10)
	var sends []gex.Event
	for range (1 - r.me) * fillers {
		sends = append(sends, msg.SendNB(box, 1, 0, filler))
	}
	r.timed(func() {
		for i := range (1 - r.me) * n {
			sends = append(sends, msg.SendNB(box, 1, words[i], words[i:i+1]))
		}
		r.barrier()
		receiveAll(r, box, n, exactly)
	})
	for range r.me * fillers {
		must(msg.Recv(r.ctx, box, 0, 0, filler))
	}
	ok(gex.WaitAll(r.ctx, sends...))
}

func byWildcards(r *rank, n int) {
	unexpected(r, n, func(i, tag int) (int, int) {
		return [...]int{msg.AnySource, 0, msg.AnySource}[i%3], [...]int{tag, msg.AnyTag, msg.AnyTag}[i%3]
	})
}

// postedReceives takes every other message from any source.
func postedReceives(r *rank, n int) {
	box, words, receives := must(msg.Open(r.ctx, r.world)), make([]int, r.me*n), make([]gex.Event, r.me*n)
	r.timed(func() {
		for i := range receives {
			receives[i] = msg.RecvNB(box, [...]int{0, msg.AnySource}[i%2], i, words[i:i+1]).Event()
		}
		r.barrier()
		for tag := n - 1; tag >= 0 && r.me == 0; tag-- {
			ok(msg.Send(r.ctx, box, 1, tag, []int{tag + 1}))
		}
		ok(gex.WaitAll(r.ctx, receives...))
	})
	expectRamp(words, 1)
}

// probers has a goroutine wait for each tag, in Probe and then in Recv. It answers before the next message is sent.
func probers(r *rank, n int) {
	box, words := must(msg.Open(r.ctx, r.world)), make([]int, r.me*n)
	r.timed(func() {
		together(len(words), func(i int) {
			expect(must(msg.Probe(r.ctx, box, 0, i)).Len, 1)
			must(msg.Recv(r.ctx, box, 0, i, words[i:i+1]))
			ok(msg.Send(r.ctx, box, 0, i, words[:0]))
		})
		for tag := n - 1; tag >= 0 && r.me == 0; tag-- {
			must(msg.SendRecv(r.ctx, box, 1, []int{tag + 1}, 1, nil, tag))
		}
	})
	expectRamp(words, 1)
}
