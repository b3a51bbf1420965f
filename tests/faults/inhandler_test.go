package faults

import (
	"context"
	"errors"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/clique"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

// forbiddenCalls is collective, for a world of two. It returns every call that a handler may not make. Each returns its
// error, or a function that does outside the handler.
func forbiddenCalls(ctx context.Context, c *gex.Client) map[string]func() any {
	world, peer := c.World(), 1-c.Rank()
	team := must(world.Split(ctx, 0, 0))
	words, bytes := must(gex.Alloc[uint64](ctx, world, mk.Host, 4)), must(gex.Alloc[byte](ctx, world, mk.Host, 8))
	h := must(world.Register(ctx, "nothing", func(*gex.Handler, *am.Message) {}))
	f := must(rpc.Register(ctx, world, "zero", func(context.Context, int, int) (int, error) { return 0, nil }))
	comm, stream := must(ccl.NewComm(ctx, world, mk.Host)), must(mk.Host.NewStream())
	cache := must(clique.NewCache(ctx, world, mk.Host))
	segment, heap := must(gex.NewSegment[byte](c, mk.Host, 8)), c.NewHeap(mk.Host)
	must(gex.New[byte](heap, 1))
	far, own, one, two := words.At(peer, 0), words.At(c.Rank(), 0), make([]uint64, 1), make([]uint64, 2)
	must(gex.GetVal(c, far)) // so that the shortest paths are open
	signal, dim, counts := gex.Signal{At: far.Add(1), Op: gex.Set}, gex.Dim{Count: 1}, []int{1, 1}
	combine := func(_, _ []uint64) {}
	batch := func(add func(*gex.Batch)) any {
		b := c.NewBatch()
		add(b)
		return b.Wait
	}
	return map[string]func() any{
		"Put":               func() any { return gex.Put(c, far, one) },
		"Put to itself":     func() any { return gex.Put(c, own, one) },
		"PutVal":            func() any { return gex.PutVal(c, far, 1) },
		"PutSignal":         func() any { return gex.PutSignal(c, far, one, signal) },
		"Get":               func() any { return gex.Get(c, one, far) },
		"GetVal":            func() any { return second(gex.GetVal(c, far)) },
		"Copy":              func() any { return gex.Copy(c, far, own, 1) },
		"CopySignal":        func() any { return gex.CopySignal(c, far, own, 1, signal) },
		"Load":              func() any { return second(gex.Load(c, far)) },
		"Store":             func() any { return gex.Store(c, far, 1) },
		"FetchAdd":          func() any { return second(gex.FetchAdd(c, far, 1)) },
		"FetchOp":           func() any { return second(gex.FetchOp(c, far, gex.Max, 1)) },
		"CompareAndSwap":    func() any { return second(gex.CompareAndSwap(c, far, 0, 1)) },
		"WaitUntil":         func() any { return second(gex.WaitUntil(ctx, c, own, gex.EQ, 7)) },
		"PutNB":             func() any { return gex.PutNB(c, far, one).Wait },
		"PutSignalNB":       func() any { return gex.PutSignalNB(c, far, one, signal).Wait },
		"GetNB":             func() any { return gex.GetNB(c, one, far).Wait },
		"CopyNB":            func() any { return gex.CopyNB(c, far, own, 1).Wait },
		"CopySignalNB":      func() any { return gex.CopySignalNB(c, far, own, 1, signal).Wait },
		"PutNBI":            func() any { return batch(func(b *gex.Batch) { gex.PutNBI(b, far, one) }) },
		"PutValNBI":         func() any { return batch(func(b *gex.Batch) { gex.PutValNBI(b, far, 1) }) },
		"PutStridedNBI":     func() any { return batch(func(b *gex.Batch) { gex.PutStridedNBI(b, far, one, dim) }) },
		"GetNBI":            func() any { return batch(func(b *gex.Batch) { gex.GetNBI(b, one, far) }) },
		"GetStridedNBI":     func() any { return batch(func(b *gex.Batch) { gex.GetStridedNBI(b, one, far, dim) }) },
		"CopyNBI":           func() any { return batch(func(b *gex.Batch) { gex.CopyNBI(b, far, own, 1) }) },
		"CopyStridedNBI":    func() any { return batch(func(b *gex.Batch) { gex.CopyStridedNBI(b, far, own, dim) }) },
		"SignalNBI":         func() any { return batch(func(b *gex.Batch) { gex.SignalNBI(b, signal) }) },
		"UpdateNBI":         func() any { return batch(func(b *gex.Batch) { gex.UpdateNBI(b, far, gex.Sum, 1) }) },
		"FetchOpNBI":        func() any { return batch(func(b *gex.Batch) { gex.FetchOpNBI(b, &one[0], far, gex.Sum, 1) }) },
		"CompareAndSwapNBI": func() any { return batch(func(b *gex.Batch) { gex.CompareAndSwapNBI(b, &one[0], far, 0, 1) }) },
		"RequestNBI":        func() any { return batch(func(b *gex.Batch) { h.RequestNBI(b, peer, nil) }) },
		"Request":           func() any { return h.Request(peer, nil) },
		"TryRequest":        func() any { return h.TryRequest(peer, nil) },
		"RequestLong":       func() any { return h.RequestLong(bytes.At(peer, 0), []byte{1}) },

		"Barrier":   func() any { return team.Barrier(ctx) },
		"BarrierNB": func() any { return team.BarrierNB().Wait },
		"Split":     func() any { return second(team.Split(ctx, 0, 0)) },
		"Subteam":   func() any { return second(team.Subteam(ctx, "both", []int{0, 1})) },
		"Shrink":    func() any { return second(team.Shrink(ctx)) },
		"Alloc":     func() any { return second(gex.Alloc[byte](ctx, team, mk.Host, 1)) },
		"Register":  func() any { return second(team.Register(ctx, "more", func(*gex.Handler, *am.Message) {})) },

		"Array.Close":   func() any { return bytes.Close(ctx) },
		"Segment.Close": func() any { return segment.Close() },
		"Heap.Close":    func() any { return heap.Close() },
		"Handler.Close": func() any { return h.Close(ctx) },
		"Team.Close":    func() any { return team.Close(ctx) },
		"Client.Close":  func() any { return c.Close(ctx) },

		"AllGather":     func() any { return coll.AllGather(ctx, team, two, one) },
		"AllGatherV":    func() any { return coll.AllGatherV(ctx, team, two, one, counts) },
		"AllReduce":     func() any { return coll.AllReduce(ctx, team, one, one, gex.Sum) },
		"AllReduceNB":   func() any { return coll.AllReduceNB(team, one, one, gex.Sum).Wait },
		"AllReduceFunc": func() any { return coll.AllReduceFunc(ctx, team, one, one, combine) },
		"AllToAll":      func() any { return coll.AllToAll(ctx, team, two, make([]uint64, 2)) },
		"AllToAllV":     func() any { return coll.AllToAllV(ctx, team, two, counts, make([]uint64, 2), counts) },
		"AllToAllVNB":   func() any { return coll.AllToAllVNB(team, two, counts, make([]uint64, 2), counts).Wait },
		"Broadcast":     func() any { return coll.Broadcast(ctx, team, one, c.Rank()) },
		"Gather":        func() any { return coll.Gather(ctx, team, nil, one, peer) },
		"Scatter":       func() any { return coll.Scatter(ctx, team, one, two, c.Rank()) },
		"Reduce":        func() any { return coll.Reduce(ctx, team, nil, one, gex.Sum, peer) },
		"ReduceScatter": func() any { return coll.ReduceScatter(ctx, team, one, two, gex.Sum) },
		"Scan":          func() any { return coll.Scan(ctx, team, one, one, gex.Sum) },
		"ExScan":        func() any { return coll.ExScan(ctx, team, one, one, gex.Sum) },

		"Agree":          func() any { return coll.Agree(ctx, team, gex.ErrBounds) },
		"AllReduceVal":   func() any { return second(coll.AllReduceVal(ctx, team, 1, gex.Sum)) },
		"BroadcastVal":   func() any { return second(coll.BroadcastVal(ctx, team, 1, c.Rank())) },
		"AllGatherVal":   func() any { return second(coll.AllGatherVal(ctx, team, 1)) },
		"Exchange":       func() any { return second(coll.Exchange(ctx, team, [][]uint64{one, two})) },
		"ExchangeNB":     func() any { return coll.ExchangeNB(team, make([][]uint64, 2), [][]uint64{one, two}).Wait },
		"GatherV":        func() any { return coll.GatherV(ctx, team, nil, one, nil, peer) },
		"ScatterV":       func() any { return coll.ScatterV(ctx, team, one, two, counts, c.Rank()) },
		"ReduceScatterV": func() any { return coll.ReduceScatterV(ctx, team, one, two, counts, gex.Sum) },
		"ReduceFunc":     func() any { return coll.ReduceFunc(ctx, team, nil, one, combine, peer) },

		"ccl.NewComm":   func() any { return second(ccl.NewComm(ctx, team, mk.Host)) },
		"ccl.AllReduce": func() any { return ccl.AllReduce(comm, mk.Of(one), mk.Of(one), gex.Sum, stream) },
		"ccl.Broadcast": func() any { return ccl.Broadcast(comm, mk.Of(one), 0, stream) },
		"ccl.Send":      func() any { return ccl.Send(comm, mk.Of(one), peer, stream) },
		"ccl.Recv":      func() any { return ccl.Recv(comm, mk.Of(one), peer, stream) },
		"Comm.Barrier":  func() any { return comm.Barrier(ctx, stream) },
		"Comm.Close":    func() any { return comm.Close(ctx) },

		"rpc.Register": func() any {
			return second(rpc.Register(ctx, team, "more", func(context.Context, int, int) (int, error) { return 0, nil }))
		},
		"Func.Call":       func() any { return second(f.Call(ctx, peer, 0)) },
		"Func.Close":      func() any { return f.Close(ctx) },
		"clique.NewCache": func() any { return second(clique.NewCache(ctx, team, mk.Host)) },
		"Cache.Acquire":   func() any { return second(cache.Acquire(ctx, "run", clique.Key{Ranks: []int{0, 1}})) },
		"Cache.Close":     func() any { return cache.Close(ctx) },

		"": func() any { // no refused call has left a trace
			return errors.Join(team.Barrier(ctx), comm.Barrier(ctx, stream), second(f.Call(ctx, peer, 0)), h.Request(peer, nil),
				cache.Close(ctx), comm.Close(ctx), stream.Close(), f.Close(ctx), h.Close(ctx), bytes.Close(ctx), team.Close(ctx))
		},
	}
}

func TestHandlersAreRefusedEveryCallThatCommunicatesOrWaits(t *testing.T) {
	t.Parallel()
	for _, conduit := range testenv.Conduits() {
		gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
			calls, outcome := forbiddenCalls(ctx, c), make(chan any, 1)
			var names []string
			for name := range calls {
				names = append(names, name)
			}
			caller := must(c.World().Register(ctx, "caller", func(_ *gex.Handler, m *am.Message) { outcome <- calls[names[m.Args()[0]]]() }))
			for i, name := range names {
				if c.Rank() != 0 || name == "" {
					continue
				}
				must(0, caller.Request(0, nil, uint64(i)))
				result := <-outcome
				if wait, ok := result.(func(context.Context) error); ok {
					result = wait(ctx)
				}
				if err, _ := result.(error); !errors.Is(err, engine.ErrInHandler) {
					t.Errorf("%s over %s gave %v", name, conduit, err)
				}
			}
			err, _ := calls[""]().(error)
			return err
		}, gextest.WithConfig(gex.Config{Conduit: conduit}))
	}
}

func TestOnlyTheHandlersGoroutineIsRefused(t *testing.T) {
	t.Parallel()
	clients := make([]*gex.Client, 2)
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		clients[c.Rank()] = c
		words := must(gex.Alloc[uint64](ctx, c.World(), mk.Host, 1))
		own, pending, outcomes := words.At(c.Rank(), 0), gex.Event{}, make(chan map[string]error, 1)
		h := must(c.World().Register(ctx, "h", func(*gex.Handler, *am.Message) {
			other := make(chan error)
			go func() { other <- gex.PutVal(c, own, 1) }()
			outcomes <- map[string]error{
				"": <-other, "Wait": pending.Wait(ctx), "WaitAll": gex.WaitAll(ctx, pending), "WaitAny": second(gex.WaitAny(ctx, pending)),
				"another client's Barrier": clients[1-c.Rank()].Nbrhd().Barrier(ctx),
			}
		}))
		for turn := range 2 { // the process's first client is marked in another way than the rest
			if c.Rank() == turn {
				pending = c.World().BarrierNB()
				must(0, h.Request(turn, nil))
				for name, err := range <-outcomes {
					if (name == "") != (err == nil) || err != nil && !errors.Is(err, engine.ErrInHandler) {
						t.Errorf("%q gave %v", name, err)
					}
				}
				must(0, errors.Join(gex.Store(c, words.At(1-turn, 0), 2), pending.Wait(ctx)))
			} else {
				must(gex.WaitUntil(ctx, c, own, gex.EQ, 2))
				must(0, c.World().Barrier(ctx))
			}
		}
		return nil
	})
}
