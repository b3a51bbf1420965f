package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/gogex/gogex/gex"
)

// eightBytes is the rule of a benchmark that only moves 8 bytes.
var eightBytes = sizeRule{most: 8}

var idiomBenchmarks = []benchmark{
	{name: "am-channel", doc: "round trip of 8 bytes whose reply's handler sends on a channel that the caller receives from",
		sizes: eightBytes, open: openMessages(channelTrip)},
	{name: "am-await-poll", doc: "the same, awaited with Poll", sizes: eightBytes, open: openMessages(roundTrip)},
	{name: "am-busy", doc: "median round trip of requests 1 to 2 ms apart, to a rank that keeps GOMAXPROCS goroutines busy",
		sizes: eightBytes, open: openBusy},
	{name: "get-goroutines", doc: "blocking Gets of 8 bytes, shared among 64 goroutines", sizes: eightBytes, open: openSharedGets},
}

// busy times requests to a rank whose workers compute until the last has been handled.
type busy struct {
	*messages
	trips []time.Duration
}

func openBusy(ctx context.Context, j *job) (operation, error) {
	op, err := openMessages(roundTrip)(ctx, j)
	m, _ := op.(*messages)
	return &busy{messages: m}, err
}

func (b *busy) times() []time.Duration { return b.trips }

func (b *busy) loop(ctx context.Context, n int) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if b.isTarget() {
		for range runtime.GOMAXPROCS(0) {
			workers.Go(func() {
				for b.handled.Load() == 0 && ctx.Err() == nil {
				}
			})
		}
	}
	if b.isOrigin() {
		return b.sendSpaced(ctx, n)
	}
	workers.Wait()
	return ctx.Err()
}

func (b *busy) sendSpaced(ctx context.Context, n int) error {
	b.trips = b.trips[:0]
	for i := 1; i <= n; i++ {
		time.Sleep(time.Millisecond + rand.N(time.Millisecond)) // at random, so as not to fall in step with the target
		var args []uint64
		if i == n {
			args = append(args, 1)
		}
		start := time.Now()
		if err := b.request.Request(b.target(), b.src, args...); err != nil {
			return err
		}
		if err := b.awaitReply(ctx, int64(i)); err != nil {
			return err
		}
		b.trips = append(b.trips, time.Since(start))
	}
	return nil
}

// sharedGets is get, with its iterations dealt out to goroutines that each have a destination.
type sharedGets struct {
	byteBuffers
	got [64]struct {
		bytes [8]byte
		_     [120]byte // or they would share cache lines
	}
}

func openSharedGets(ctx context.Context, j *job) (operation, error) {
	b, err := newByteBuffers(ctx, j, j.isTarget())
	return &sharedGets{byteBuffers: b}, err
}

func (g *sharedGets) prepare(bytes int, seed uint32) {
	g.byteBuffers.prepare(bytes, seed)
	clear(g.got[:])
}

func (g *sharedGets) loop(_ context.Context, n int) error {
	if !g.isOrigin() {
		return nil
	}
	var all sync.WaitGroup
	failures := make([]error, min(n, len(g.got)))
	for i := range failures {
		all.Go(func() {
			c, dst, src := g.client, g.got[i].bytes[:], g.array.At(g.target(), 0)
			for range (n + len(g.got) - 1 - i) / len(g.got) {
				if err := gex.Get(c, dst, src); err != nil {
					failures[i] = err
					return
				}
			}
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

func (g *sharedGets) check(n int) error {
	for i := 0; g.isOrigin() && i < min(n, len(g.got)); i++ {
		if err := g.holds(g.got[i].bytes[:], g.target()); err != nil {
			return err
		}
	}
	return g.holds(g.src, g.team.Rank())
}
