package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

const (
	lateStreams = 16   // more than a GPU has hardware queues
	floodCalls  = 5000 // enough to fill those
	floodMix    = 10   // one in so many is a collective, which may take a time slice of a shared GPU

	// lateness is enough for the early rank to be inside its blocking call.
	lateness = 100 * time.Millisecond
)

// A backlog is calls of one element each, dealt out to many streams.
type backlog struct {
	*member
	streams  []*mk.Stream
	src, dst mk.Buf[int32]
	round    int32
	want     []int32 // of dst, as far as this round has used it
}

// late makes each call that a driver may block, while collectives on many streams wait for a peer.
func late(ctx context.Context, w *worker) {
	const room = lateStreams + floodCalls
	b := &backlog{member: w.join(ctx, w.World()), src: must(mk.Alloc[int32](w.kind, room)), dst: must(mk.Alloc[int32](w.kind, room))}
	for range lateStreams {
		b.streams = append(b.streams, must(w.kind.NewStream()))
	}
	b.behind(ctx, "Free", must(mk.Alloc[byte](w.kind, 1<<20)).Free)
	b.behind(ctx, "Free of pinned memory", must(mk.AllocPinned[byte](w.kind, 1<<20)).Free)

	segment, get := w.newSegment(ctx)
	b.behind(ctx, "Get from a new segment", get)
	check(errors.Join(w.World().Barrier(ctx), segment.Close(), w.World().Barrier(ctx))) // closing has a case of its own

	b.behind(ctx, "a flood of calls", func() error {
		for i := range floodCalls {
			b.add(i%floodMix == 0)
		}
		return nil
	})
	check(b.close(ctx))
	for _, s := range b.streams {
		check(s.Close())
	}
	check(errors.Join(b.src.Free(), b.dst.Free(), w.kind.Close()))
}

// closing has a rank close a segment that its peer has mapped, while that peer's stream already waits for its next call.
func closing(ctx context.Context, w *worker) {
	m, b := w.warm(ctx)
	segment, get := w.newSegment(ctx)
	check(get())
	call := eagerly(ctx, m, b)
	if w.Rank() == 0 {
		check(call())
	}
	check(w.World().Barrier(ctx))
	if w.Rank() == 1 {
		w.step("Close of a segment that the waiting peer has mapped")
		check(segment.Close())
		check(call())
	}
	check(m.stream.Sync(ctx))
	if w.Rank() == 0 {
		check(segment.Close())
	}
	check(errors.Join(m.close(ctx), b.Free()))
}

// newSegment makes a segment on both ranks. get reads the other's, and so opens it.
func (w *worker) newSegment(ctx context.Context) (segment *gex.Segment[int32], get func() error) {
	segment, starts, want := must(gex.NewSegment[int32](w.Client, w.kind, 1)), make([]gex.Ptr[int32], 2), []int32{42}
	check(mk.Copy(segment.Buf(), mk.Of(want)))
	check(coll.AllGather(ctx, w.World(), starts, []gex.Ptr[int32]{segment.At(0)}))
	return segment, func() error {
		got := make([]int32, 1)
		check(gex.Get(w.Client, got, starts[1-w.Rank()]))
		return sameBits(got, want)
	}
}

// add enqueues a sum over the ranks, or else a copy.
func (b *backlog) add(sum bool) {
	i := len(b.want)
	s, dst, src := b.streams[i%lateStreams], b.dst.Slice(i, i+1), b.src.Slice(i, i+1)
	if sum {
		b.want = append(b.want, b.round*int32(b.Size()))
		check(ccl.AllReduce(b.comm, dst, src, gex.Sum, s))
	} else {
		b.want = append(b.want, b.round)
		check(mk.CopyAsync(s, dst, src))
	}
}

// behind has each rank enqueue a collective on every stream and then make a call. Rank 1 starts a moment after rank 0 has
// reached that call, and needs nothing more of it, so the program itself has no deadlock.
func (b *backlog) behind(ctx context.Context, what string, call func() error) {
	b.step("%s while a peer is late", what)
	b.round, b.want = b.round+100, nil
	during(what, func() {
		check(mk.Copy(b.src, mk.Of(slices.Repeat([]int32{b.round}, b.src.Len()))))
		if b.Rank() == 1 {
			check(b.team.Barrier(ctx))
			time.Sleep(lateness)
		}
		for range lateStreams {
			b.add(true)
		}
		if b.Rank() == 0 {
			check(b.team.Barrier(ctx))
		}
		check(call())
		for _, s := range b.streams {
			check(s.Sync(ctx))
		}
		check(holds(b.dst, b.want))
	})
}
