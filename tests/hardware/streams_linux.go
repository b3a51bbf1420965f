package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// A relay passes blocks round the ranks, through one slot on each, with all its flow control in the stream.
type relay struct {
	*worker
	stream  *mk.Stream
	pageLen int
	data    *gex.Array[float32] // the slot, the blocks to send, and those that have come
	words   *gex.Array[uint64]
	resets  bool   // each wait is followed by a signal that clears its word, so a graph can replay a pass
	due     uint64 // what the words reach in this pass
}

// The words of a relay.
const (
	full  = iota // counts the blocks that have come to this rank's slot
	taken        // counts those that the next rank has taken from its slot
)

const relayPages = 7 // in a block

func (w *worker) newRelay(ctx context.Context, pageLen, blocks int, resets bool) *relay {
	return &relay{
		worker: w, stream: must(w.kind.NewStream()), pageLen: pageLen, resets: resets,
		data:  must(gex.Alloc[float32](ctx, w.World(), w.kind, (1+2*blocks)*relayPages*pageLen)),
		words: must(gex.Alloc[uint64](ctx, w.World(), w.kind, 2)),
	}
}

// halves returns the blocks to send, and those that have come.
func (r *relay) halves() (sent, come mk.Buf[float32]) {
	slot, end := relayPages*r.pageLen, r.data.Buf().Len()
	return r.data.Buf().Slice(slot, (slot+end)/2), r.data.Buf().Slice((slot+end)/2, end)
}

// pass enqueues the sending of one block and the taking of another.
func (r *relay) pass(block int) {
	c, s, me, n := r.Client, r.stream, r.Rank(), relayPages*r.pageLen
	slot, src := r.data.At(r.peer(1), 0), r.data.At(me, (1+block)*n)
	if block%2 == 0 {
		check(gex.CopyAsync(c, s, slot, src, n))
	} else {
		var dsts, srcs []gex.Ptr[float32]
		for page := range relayPages {
			at := page * 3 % relayPages * r.pageLen
			dsts, srcs = append(dsts, slot.Add(at)), append(srcs, src.Add(at))
		}
		check(gex.CopyIndexedAsync(c, s, dsts, srcs, r.pageLen))
	}
	if r.due++; r.resets {
		r.due = 1
	}
	handOver := func(word, to int) {
		check(gex.SignalAsync(c, s, gex.Signal{At: r.words.At(to, word), Op: gex.Sum, Value: 1}))
		check(gex.WaitUntilAsync(c, s, r.words.At(me, word), gex.GE, r.due))
		if r.resets {
			check(gex.SignalAsync(c, s, gex.Signal{At: r.words.At(me, word), Op: gex.Set}))
		}
	}
	handOver(full, r.peer(1))
	_, come := r.halves()
	check(mk.CopyAsync(s, come.Slice(block*n, (block+1)*n), r.data.Buf().Slice(0, n)))
	handOver(taken, r.peer(-1))
}

// verify loads new blocks, has enqueue pass them all, and checks those that came.
func (r *relay) verify(ctx context.Context, what string, seed int, enqueue func()) {
	r.step("%s", what)
	sent, come := r.halves()
	during(what, func() {
		check(mk.Copy(sent, mk.Of(numbers(to[float32], sent.Len(), r.Rank(), seed))))
		enqueue()
		check(r.stream.Sync(ctx))
		check(holds(come, numbers(to[float32], sent.Len(), r.peer(-1), seed)))
	})
}

func (r *relay) close(ctx context.Context) {
	check(errors.Join(r.stream.Close(), r.data.Close(ctx), r.words.Close(ctx)))
}

type relayStyle int

const (
	plain relayStyle = iota
	withFrees
	withResets // and frees
)

// relaying passes many short blocks, and a few that take several chunks of the pipeline through the host. The host waits
// only at the end, or else in a Free, which a driver may hold up until the stream has gone on.
func relaying(style relayStyle) func(context.Context, *worker) {
	return func(ctx context.Context, w *worker) {
		for _, size := range []struct{ pageLen, blocks int }{{143, 100}, {150_001, 2}} {
			r := w.newRelay(ctx, size.pageLen, size.blocks, style == withResets)
			r.verify(ctx, fmt.Sprintf("%d blocks with pages of %d elements", size.blocks, size.pageLen), 0, func() {
				for block := range size.blocks {
					if style == plain || block%9 > 1 {
						r.pass(block)
						continue
					}
					spare := must(mk.Alloc[byte](w.kind, 4<<20))
					w.lag()
					r.pass(block)
					check(spare.Free())
				}
			})
			r.close(ctx)
		}
		check(w.kind.Close())
	}
}

// lostSender has rank 1 send one block, and die while rank 0's stream waits for another.
func lostSender(ctx context.Context, w *worker) {
	r := w.newRelay(ctx, 143, 1, false)
	r.verify(ctx, "a block before the death", 0, func() { r.pass(0) })
	if w.Rank() == 1 {
		check(w.World().Barrier(ctx))
		time.Sleep(lateness)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	w.step("a wait for a signal that never comes")
	own := func(word int) gex.Signal { return gex.Signal{At: r.words.At(0, word), Op: gex.Set, Value: 2} }
	check(gex.WaitUntilAsync(w.Client, r.stream, own(full).At, gex.EQ, 2))
	check(gex.SignalAsync(w.Client, r.stream, own(taken)))
	_ = w.World().Barrier(ctx) // the sender may be dead before this rank has left it
	got := r.stream.Sync(ctx)
	if dead, is := errors.AsType[*gex.PeerError](got); !is || dead.Rank != 1 {
		unexpected("the stream that waited for a killed rank", got, "a *gex.PeerError that names it")
	}
	w.step("a new stream")
	during("a signal on a new stream, and none on the failed one", func() {
		fresh := must(w.kind.NewStream())
		check(gex.SignalAsync(w.Client, fresh, own(full)))
		check(gex.WaitUntilAsync(w.Client, fresh, own(full).At, gex.EQ, 2))
		check(fresh.Sync(ctx))
		check(holds(r.words.Buf(), []uint64{full: 2, taken: 1}))
	})
}
