package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// The longest transfer is 2^maxBits words.
const maxBits = 17

type rank struct {
	ctx         context.Context
	c           *gex.Client
	common, own *rand.Rand // every rank draws the same from common
	device      *mk.Kind
	lanes       *gex.Array[uint64] // a lane for each rank to write, for the whole run
	counts      *gex.Array[uint64] // a word for each rank to add to, likewise
	added       [ranks]uint64
	rounds      int
	checked     atomic.Int64 // bytes
}

func newRank(ctx context.Context, c *gex.Client, seed uint64) *rank {
	return &rank{
		ctx: ctx, c: c, common: rand.New(rand.NewPCG(seed, ranks)), own: rand.New(rand.NewPCG(seed, uint64(c.Rank()))),
		device: must(emu.Open(0, emu.Options{})),
		lanes:  must(gex.Alloc[uint64](ctx, c.World(), mk.Host, ranks<<maxBits)),
		counts: must(gex.Alloc[uint64](ctx, c.World(), mk.Host, ranks)),
	}
}

func (r *rank) close() {
	ok(errors.Join(r.lanes.Close(r.ctx), r.counts.Close(r.ctx), r.device.Close()))
}

// fillCaches brings to their limits the lists of the last 1024 closed regions and of the last 1024 votes, and touches
// every neighbour's lane.
func (r *rank) fillCaches() {
	for range 1100 {
		ok(must(gex.NewSegment[byte](r.c, mk.Host, 1)).Close())
	}
	for range 400 {
		ok(must(r.c.Nbrhd().Shrink(r.ctx)).Close(r.ctx))
	}
	for to := range ranks {
		ok(gex.Put(r.c, r.lanes.At(to, r.c.Rank()<<maxBits), make([]uint64, 1<<maxBits)))
	}
}

func (r *rank) firstSays(yes bool) bool {
	word := []bool{yes}
	ok(coll.Broadcast(r.ctx, r.c.World(), word, 0))
	return word[0]
}

// words draws a length of any magnitude up to 2^bits.
func words(rng *rand.Rand, bits int) int { return 1 + rng.IntN(1<<rng.IntN(bits+1)) }

// pattern returns words that differ by salt and by place. The sum of two patterns' words is easy to state.
func pattern(salt uint64, n int) []uint64 {
	data := make([]uint64, n)
	for i := range data {
		data[i] = salt * uint64(2*i+1)
	}
	return data
}

func (r *rank) check(what string, got, want []uint64) {
	if !slices.Equal(got, want) {
		panic(fmt.Sprintf("wrong data in round %d of rank %d: %s of %d words", r.rounds, r.c.Rank(), what, len(want)))
	}
	r.checked.Add(int64(8 * len(want)))
}

// round makes a team, and runs everything on it, while another goroutine uses the memory that lasts.
func (r *rank) round() {
	var beside sync.WaitGroup
	beside.Go(r.transfers)
	t := r.newTeam()
	for _, part := range []func(*gex.Team, *rand.Rand){r.collectives, r.signals, r.segments, r.messages, r.calls, r.streams} {
		part(t, rand.New(rand.NewPCG(r.common.Uint64(), 0)))
	}
	ok(t.Close(r.ctx))
	beside.Wait()
	r.rounds++
}

func (r *rank) newTeam() *gex.Team {
	world, order, colors := r.c.World(), r.common.Perm(ranks), 1+r.common.IntN(2)
	switch r.rounds % 3 {
	case 0:
		return must(world.Split(r.ctx, order[world.Rank()]%colors, order[world.Rank()]))
	case 1:
		return must(world.Subteam(r.ctx, fmt.Sprint("round ", r.rounds), order))
	}
	t := must(world.Shrink(r.ctx))
	r.check("Shrink", []uint64{uint64(t.Size())}, []uint64{ranks})
	return t
}

func (r *rank) transfers() {
	me := r.c.Rank()
	for to := range ranks {
		n := words(r.own, maxBits)
		lane := r.lanes.At(to, me<<maxBits+r.own.IntN(1<<maxBits-n+1))
		want, got := pattern(r.own.Uint64(), n), make([]uint64, n)
		ok(gex.Put(r.c, lane, want))
		ok(gex.GetNB(r.c, got, lane).Wait(r.ctx))
		r.check("Put and Get", got, want)

		third := r.lanes.At((to+1)%ranks, me<<maxBits)
		ok(gex.Copy(r.c, third, lane, n))
		clear(got)
		ok(gex.Get(r.c, got, third))
		r.check("Copy", got, want)

		n = min(n, 300)
		want, got = pattern(r.own.Uint64(), n), got[:n]
		b := r.c.NewBatch()
		for i, v := range want {
			gex.PutValNBI(b, lane.Add(i), v)
			gex.UpdateNBI(b, r.counts.At(to, me), gex.Sum, 1)
		}
		ok(b.Wait(r.ctx))
		gex.GetStridedNBI(b, got, lane.Add(n-1), gex.Dim{Count: n, DstStride: 1, SrcStride: -1})
		ok(b.Wait(r.ctx))
		slices.Reverse(got)
		r.check("a batch", got, want)

		r.added[to] += uint64(n) + 1 // a message that is delivered twice, or never, shows here
		r.check("FetchAdd", []uint64{must(gex.FetchAdd(r.c, r.counts.At(to, me), 1)) + 1}, r.added[to:to+1])
	}
}

func around(t *gex.Team) (prev, next int) {
	return (t.Rank() + t.Size() - 1) % t.Size(), (t.Rank() + 1) % t.Size()
}

// sumOf returns the sum of salt+rank over a team.
func sumOf(salt uint64, t *gex.Team) uint64 {
	n := uint64(t.Size())
	return n*salt + n*(n-1)/2
}

func (r *rank) collectives(t *gex.Team, rng *rand.Rand) {
	salt, n, root := rng.Uint64(), words(rng, 15), rng.IntN(t.Size())
	own, got := pattern(salt+uint64(t.Rank()), n), make([]uint64, n*t.Size())
	ok(coll.AllReduceNB(t, got[:n], own, gex.Sum).Wait(r.ctx))
	r.check("AllReduce", got[:n], pattern(sumOf(salt, t), n))
	ok(coll.AllGather(r.ctx, t, got, own))
	for member := range t.Size() {
		r.check("AllGather", got[member*n:][:n], pattern(salt+uint64(member), n))
	}
	swapped := make([]uint64, len(got))
	ok(coll.AllToAll(r.ctx, t, swapped, got))
	r.check("AllToAll", swapped, slices.Repeat(own, t.Size()))
	ok(coll.Broadcast(r.ctx, t, own, root))
	r.check("Broadcast", own, pattern(salt+uint64(root), n))
}

func (r *rank) signals(t *gex.Team, rng *rand.Rand) {
	salt, n := rng.Uint64(), words(rng, 15)
	prev, next := around(t)
	a := must(gex.Alloc[uint64](r.ctx, t, mk.Host, 1+n))
	ok(gex.PutSignal(r.c, a.At(next, 1), pattern(salt+uint64(t.Rank()), n), gex.Signal{At: a.At(next, 0), Op: gex.Sum, Value: 1}))
	must(gex.WaitUntil(r.ctx, r.c, a.At(t.Rank(), 0), gex.EQ, 1))
	r.check("PutSignal", a.Local()[1:], pattern(salt+uint64(prev), n))
	ok(a.Close(r.ctx))
}

// segments has each member use another's segment and heap, which are then closed without it.
func (r *rank) segments(t *gex.Team, rng *rand.Rand) {
	salt, n := rng.Uint64(), words(rng, 14)
	kind := []*mk.Kind{mk.Host, r.device}[rng.IntN(2)]
	segment, heap := must(gex.NewSegment[uint64](r.c, kind, n)), r.c.NewHeap(mk.Host)
	piece := must(gex.New[uint64](heap, n))
	all := make([]gex.Ptr[uint64], 2*t.Size())
	ok(coll.AllGather(r.ctx, t, all, []gex.Ptr[uint64]{segment.At(0), piece}))
	prev, next := around(t)
	ok(gex.Put(r.c, all[2*next], pattern(salt+uint64(t.Rank()), n)))
	ok(gex.Copy(r.c, all[2*next+1], all[2*next], n))
	ok(t.Barrier(r.ctx))
	got, _ := gex.Direct(r.c, piece, n)
	r.check("a heap's piece", got, pattern(salt+uint64(prev), n))
	ok(errors.Join(gex.Free(heap, piece), heap.Close(), segment.Close(), t.Barrier(r.ctx)))
	if _, err := gex.GetVal(r.c, all[2*next]); !errors.Is(err, gex.ErrClosed) {
		panic(fmt.Sprintf("a closed segment gave %v", err))
	}
}

func (r *rank) messages(t *gex.Team, rng *rand.Rand) {
	const request, reply = 0, 1
	var echoed, sent atomic.Uint64
	digest := func(payload []byte) (sum uint64) {
		for _, b := range payload {
			sum = sum*31 + uint64(b) + 1
		}
		return sum
	}
	h := must(t.Register(r.ctx, "echo", func(h *gex.Handler, m *am.Message) {
		if m.Args()[0] == request {
			ok(h.Reply(m, m.Payload(), reply))
		} else {
			echoed.Add(digest(m.Payload()))
		}
	}))
	for range 40 {
		payload := make([]byte, min(words(rng, 16)-1, am.MaxMedium))
		for i := range payload {
			payload[i] = byte(rng.Uint32())
		}
		sent.Add(digest(payload))
		ok(h.Request((t.Rank()+rng.IntN(t.Size()))%t.Size(), payload, request))
	}
	ok(h.Close(r.ctx))
	r.check("replies", []uint64{echoed.Load()}, []uint64{sent.Load()})
}

func (r *rank) calls(t *gex.Team, rng *rand.Rand) {
	f := must(rpc.Register(r.ctx, t, "reverse", func(_ context.Context, _ int, data []uint64) ([]uint64, error) {
		slices.Reverse(data)
		return data, nil
	}))
	for to := range t.Size() {
		want := pattern(rng.Uint64(), words(rng, 14))
		got := must(f.Call(r.ctx, to, want))
		slices.Reverse(got)
		r.check("a call", got, want)
	}
	ok(f.Close(r.ctx))
}

func (r *rank) streams(t *gex.Team, rng *rand.Rand) {
	salt, n := rng.Uint64(), words(rng, 15)
	comm, s := must(ccl.NewComm(r.ctx, t, r.device)), must(r.device.NewStream())
	buf, got := must(mk.Alloc[uint64](r.device, 2*n)), make([]uint64, 2*n)
	own, passed := buf.Slice(0, n), buf.Slice(n, 2*n)
	prev, next := around(t)
	ok(mk.Copy(own, mk.Of(pattern(salt+uint64(t.Rank()), n))))
	ok(ccl.Send(comm, own, next, s))
	other := must(r.device.NewStream())
	ok(ccl.Recv(comm, passed, prev, other))
	ok(ccl.AllReduce(comm, own, own, gex.Sum, s))
	ok(errors.Join(other.Sync(r.ctx), s.Sync(r.ctx), mk.Copy(mk.Of(got), buf)))
	r.check("ccl.AllReduce", got[:n], pattern(sumOf(salt, t), n))
	r.check("ccl.Recv", got[n:], pattern(salt+uint64(prev), n))
	ok(errors.Join(comm.Close(r.ctx), s.Close(), other.Close(), buf.Free()))
}
