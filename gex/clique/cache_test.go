package clique_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/clique"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

const moment = 30 * time.Millisecond

func TestCliquesAreSplitAndCached(t *testing.T) {
	keys := []clique.Key{
		ring(3, 1, 0, 2), ring(2, 3, 1), ring(1, 2), ring(2, 1), {Name: "b", Ranks: []int{1, 2}}, ring(0),
	}
	for _, config := range []gex.Config{{}, {Conduit: "udp"}, {RMAOverMessages: true}} {
		if config.Conduit == "udp" && machine.Portable {
			continue
		}
		onRanks(t, 4, func(r *rank) {
			own := keysOf(r.Rank(), keys)
			first := r.use("first", own...)
			assert(slices.Equal(first, r.use("second", own...)), "the communicators were made again")
			assert(len(slices.Compact(first)) == len(own), "two keys share a communicator")
		}, gextest.WithConfig(config))
	}
}

func TestCacheOnATeamAndADevice(t *testing.T) {
	gextest.Run(t, 4, func(ctx context.Context, c *gex.Client) error {
		team, kind := must(c.World().Split(ctx, c.Rank()%2, -c.Rank())), must(mk.Open("emu:0"))
		cache, me := must(clique.NewCache(ctx, team, kind)), team.Rank()
		check(team.Close(ctx))
		comm := must(must(cache.Acquire(ctx, "r", ring(0, 1))).Comm(ring(0, 1)))
		buf, stream, sum := must(mk.Alloc[int32](kind, 1)), must(kind.NewStream()), []int32{int32(c.Rank())}
		check(mk.Copy(buf, mk.Of(sum)))
		check(errors.Join(ccl.AllReduce(comm, buf, buf, gex.Sum, stream), stream.Sync(ctx), mk.Copy(mk.Of(sum), buf)))
		assert(comm.Rank() == me && int(sum[0]) == 2+2*(c.Rank()%2), "rank %d has sum %d", comm.Rank(), sum[0])
		return errors.Join(cache.Close(ctx), kind.Close()) // the kind closes only if the held clique has
	})
}

func TestKeptSetExcludesOthersUntilAllRelease(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		kept := r.acquire("kept", ring(0, 1))
		r.use("kept", ring(1, 0))
		check(r.sum(kept, ring(0, 1)))
		if r.Rank() == 0 {
			kept.Release()
		}
		refused(errOf(r.tryFor(moment, "other", ring(0, 1))), context.DeadlineExceeded, `run "other"`)
		r.barrier()
		kept.Release()
		r.use("other", ring(0, 1))
	})
}

func TestBadInput(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		me, long := r.Rank(), strings.Repeat("x", 256)
		refused(r.try("r", ring(me, 2)), gex.ErrBounds, "rank 2", "2 ranks")
		refused(r.try("r", ring(me, -1)), gex.ErrBounds, "rank -1")
		refused(r.try("r", ring(0, 1, 1)), nil, "rank 1 is repeated")
		refused(r.try("r", ring(0, 1), ring(1-me)), nil, fmt.Sprint("leaves out the caller, rank ", me))
		refused(r.try("r", clique.Key{}), nil, "leaves out the caller")
		refused(r.try(long+"x", ring(me)), gex.ErrBounds, "257 bytes")
		refused(r.try("r", clique.Key{Name: long + "x", Ranks: []int{me}}), gex.ErrBounds, "257 bytes")
		var many []clique.Key
		for i := range 1025 {
			many = append(many, clique.Key{Name: fmt.Sprintf("%256d", i), Ranks: []int{0, 1}})
		}
		refused(r.try("r", many...), gex.ErrBounds, "1024")
		refused(r.try(long, many[me:][:1024]...), gex.ErrMismatch) // at the limits, in several messages

		key := ring(0, 1)
		set := r.acquire("r", slices.Repeat([]clique.Key{key}, 2000)...)
		key.Ranks[0] = 7 // the cache has its own copy
		refused(errOf(set.Comm(clique.Key{Name: "nope", Ranks: []int{0, 1}})), nil, `unknown ring "nope"`)
		set.Release()
		set.Release()
		refused(errOf(set.Comm(ring(0, 1))), gex.ErrClosed, "released")
		refused(errOf(r.acquire("none").Comm(ring(0, 1))), nil, "unknown ring")

		refused(errOf(clique.NewCache(r.ctx, nil, mk.Host)), nil, "team is nil")
		refused(errOf(clique.NewCache(r.ctx, r.World(), []*mk.Kind{mk.Host, nil}[me])), nil, "kind is nil")
		refused(errOf((*clique.Cache)(nil).Acquire(r.ctx, "r")), nil, "cache is nil")
		refused(errOf((*clique.Set)(nil).Comm(key)), nil, "set is nil")
		(*clique.Set)(nil).Release()
		check((*clique.Cache)(nil).Close(r.ctx))

		set = r.acquire("r", ring(0, 1))
		check(r.cache.Close(r.ctx))
		refused(errOf(set.Comm(ring(0, 1))), gex.ErrClosed)
		refused(r.try("r", ring(me)), gex.ErrClosed)
		set.Release()
	})
}

func TestMismatchReachesALateMember(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		keys := []clique.Key{ring(0, 1, 2), ring(0, 1)}
		if r.Rank() == 2 {
			r.barrier()
		}
		refused(r.try("r", keys[:1+r.Rank()%2]...), gex.ErrMismatch,
			`rank 1 asks for ring "" over [0 1], and rank 0 does not`)
		if r.Rank() != 2 {
			r.barrier()
		}
		r.use("r", keys[0])
	})
}

// Cancellations cross grants here. If one member could return without the other, their sums would be out of step.
func TestCancelledAcquireMayBeTriedAgain(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		if r.Rank() == 1 {
			refused(errOf(r.tryFor(moment, "r", ring(1, 2))), context.DeadlineExceeded, "waits for rank 2")
		}
		r.barrier()
		for round := range 40 {
			key := clique.Key{Name: fmt.Sprint(round / 8), Ranks: []int{0, 1, 2}}
			set, err := r.tryFor(rand.N(time.Millisecond), "r", key)
			for ; err != nil; set, err = r.tryFor(rand.N(2*time.Millisecond), "r", key) {
				refused(err, context.DeadlineExceeded)
				check(r.ctx.Err())
			}
			check(r.sum(set, key))
			set.Release()
		}
	})
}

func TestBrokenCliqueIsMadeAnew(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		all := ring(0, 1, 2)
		for _, whileHeld := range []bool{true, false} {
			set := r.acquire("r", all)
			old := must(set.Comm(all))
			if !whileHeld {
				set.Release()
			}
			if r.barrier(); r.Rank() == 1 {
				old.Abort()
			}
			set.Release()
			assert(r.use("r", all)[0] != old, "the broken communicator was reused")
			r.barrier()
		}
		r.use("child", keysOf(r.Rank(), []clique.Key{ring(2, 0)})...)
	})
}

func TestFailureToMakeReachesAllAndHoldsNothing(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		kind := must(emu.Open(0, emu.Options{}))
		cache := must(clique.NewCache(r.ctx, r.World(), kind))
		if r.Rank() == 2 {
			check(kind.Close())
		}
		keys := []clique.Key{ring(0, 1), ring(1, 2)}
		refused(errOf(cache.Acquire(r.ctx, "r", keysOf(r.Rank(), keys)...)), nil, "could not make", "[1 2]", "closed")
		must(cache.Acquire(r.ctx, "r", keysOf(r.Rank(), keys[:1])...))
		check(errors.Join(cache.Close(r.ctx), kind.Close()))
	})
}

// die leaves the job without the others.
func (r *rank) die() {
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	_ = r.Close(ctx)
	_ = r.cache.Close(ctx)
}

func TestDeadMember(t *testing.T) {
	for _, victim := range []int{0, 2} {
		onRanks(t, 3, func(r *rank) {
			pair := ring(1, 2-victim)
			var held *clique.Set
			if r.Rank() != victim {
				held = r.acquire("held", pair)
			}
			all := r.acquire("all", ring(0, 1, 2))
			r.barrier()
			if r.Rank() == victim {
				time.Sleep(moment)
				r.die()
				return
			}
			all.Release()
			for range 2 {
				err := r.try("r", ring(0, 1, 2))
				dead, ok := errors.AsType[*gex.PeerError](err)
				assert(ok && dead.Rank == victim, "got %v", err)
			}
			check(r.sum(held, pair))
			if held.Release(); victim != 0 {
				r.use("r", pair, clique.Key{Name: "new", Ranks: pair.Ranks})
			}
			check(r.cache.Close(r.ctx)) // the death has been reported
			_ = r.Close(r.ctx)          // but not on the world
		})
	}
}

func TestCloseEndsOnlyWhatNeedsThatRank(t *testing.T) {
	for _, closer := range []int{0, 2} {
		onRanks(t, 3, func(r *rank) {
			held := r.acquire("held", ring(0, 1, 2))
			if r.Rank() == closer {
				pending := make(chan error)
				go func() { pending <- r.try("own", ring(0, 1, 2)) }()
				time.Sleep(moment)
				check(r.cache.Close(r.ctx))
				refused(<-pending, gex.ErrClosed)
				return
			}
			refused(r.try("r", ring(0, 1, 2)), gex.ErrClosed, fmt.Sprint("cache of rank ", closer))
			held.Release()
			r.use("r", ring(1, 2-closer))
		})
	}
}

func TestCloseReleasesAPeersCollective(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		set := r.acquire("r", ring(0, 1), ring(1, 0))
		if r.barrier(); r.Rank() == 1 {
			refused(r.sum(set, ring(1, 0)), nil)
			check(r.ctx.Err())
		}
		_ = r.cache.Close(r.ctx) // it may report the collective that was left out
	})
}

func TestCancelledCloseEndsOthersWaits(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		if r.Rank() == 0 {
			ctx, cancel := context.WithTimeout(r.ctx, moment)
			defer cancel()
			refused(r.cache.Close(ctx), context.DeadlineExceeded)
		}
		if r.barrier(); r.Rank() == 1 {
			refused(r.try("r", ring(1)), gex.ErrClosed, "arbiter")
			refused(r.cache.Close(r.ctx), nil, "rank 0 gave up")
		}
	})
}

func TestClosingTheClientEndsAnAcquireAndLeavesNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		cache, pending := must(clique.NewCache(ctx, c.World(), mk.Host)), make(chan error)
		must(cache.Acquire(ctx, "held", ring(0, 1)))
		go func() { pending <- errOf(cache.Acquire(ctx, "r", ring(0, 1))) }()
		time.Sleep(moment)
		check(c.Close(ctx))
		refused(<-pending, gex.ErrClosed)
		return nil
	})
	for deadline := time.Now().Add(5 * time.Second); runtime.NumGoroutine() > before; time.Sleep(moment) {
		if time.Now().After(deadline) {
			t.Fatalf("%d goroutines became %d", before, runtime.NumGoroutine())
		}
	}
}

func TestStallIsReported(t *testing.T) {
	log, stderr := must(os.Create(filepath.Join(t.TempDir(), "stderr"))), os.Stderr
	os.Stderr = log
	defer func() { os.Stderr = stderr; _ = log.Close() }()
	const want = `[run "slow": it waits for rank 0 to ask for ring "" over [0 1]]`
	onRanks(t, 2, func(r *rank) {
		for r.Rank() == 0 && !strings.Contains(string(must(os.ReadFile(log.Name()))), want) {
			check(r.ctx.Err())
			time.Sleep(moment)
		}
		r.use("slow", ring(0, 1))
	}, gextest.WithConfig(gex.Config{StallWarn: moment}))
}
