package gex_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/testing/testenv"
)

// withLocks runs a job on each conduit. Every rank has four locks, and a minute.
func withLocks(t *testing.T, ranks int, program func() func(ctx context.Context, c *gex.Client, l *gex.Locks)) {
	t.Helper()
	for _, conduit := range []string{"smp", "udp"} {
		t.Run(conduit, func(t *testing.T) {
			if conduit == "udp" {
				testenv.Linux(t)
			}
			run := program()
			gextest.Run(t, ranks, func(ctx context.Context, c *gex.Client) error {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				run(ctx, c, must(gex.NewLocks(ctx, c.World(), 4)))
				return nil
			}, gextest.WithConfig(gex.Config{Conduit: conduit}))
		})
	}
}

// onLocks is withLocks for a program whose ranks share no variable.
func onLocks(t *testing.T, ranks int, run func(ctx context.Context, c *gex.Client, l *gex.Locks)) {
	t.Helper()
	withLocks(t, ranks, func() func(context.Context, *gex.Client, *gex.Locks) { return run })
}

func wantLockError(t *testing.T, err, want error, text string) {
	t.Helper()
	if err == nil || want != nil && !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, want, text)
	}
}

func awaitWaiters(ctx context.Context, l *gex.Locks, n int) {
	for l.Waiting() != n {
		check(ctx.Err())
		time.Sleep(100 * time.Microsecond)
	}
}

// The counters are plain memory, so under -race this also checks that one holder is ordered before the next.
func TestLocksExcludeThroughCancellations(t *testing.T) {
	const ranks, goroutines, rounds = 3, 4, 300
	withLocks(t, ranks, func() func(context.Context, *gex.Client, *gex.Locks) {
		var counters [ranks][2]int
		var entered atomic.Int64
		return func(ctx context.Context, c *gex.Client, l *gex.Locks) {
			var all sync.WaitGroup
			for g := range goroutines {
				all.Go(func() {
					random, got := rand.New(rand.NewPCG(uint64(c.Rank()), uint64(g))), 0
					for range rounds {
						if home, i := random.IntN(ranks), random.IntN(2); lockSomehow(ctx, l, home, i, random) {
							before := counters[home][i]
							if random.IntN(16) == 0 {
								time.Sleep(50 * time.Microsecond)
							}
							counters[home][i], got = before+1, got+1
							check(l.Unlock(home, i))
						}
					}
					entered.Add(int64(got))
				})
			}
			all.Wait()
			check(c.World().Barrier(ctx))
			sum := 0
			for home := range ranks {
				for i := range 2 {
					check(l.Lock(ctx, home, i))
					sum += counters[home][i]
					check(l.Unlock(home, i))
				}
			}
			check(c.World().Barrier(ctx))
			if sum != int(entered.Load()) || sum < ranks*goroutines*rounds/4 || l.Entries() != 0 {
				t.Errorf("the counters add up to %d after %d entries, and %d records are left", sum, entered.Load(), l.Entries())
			}
			check(l.Close(ctx))
		}
	})
}

func lockSomehow(ctx context.Context, l *gex.Locks, home, i int, random *rand.Rand) bool {
	switch random.IntN(3) {
	case 0:
		return must(l.TryLock(home, i))
	case 1:
		ctx, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(200))*time.Microsecond)
		defer cancel()
		err := l.Lock(ctx, home, i)
		if !errors.Is(err, context.DeadlineExceeded) {
			check(err)
		}
		return err == nil
	}
	check(l.Lock(ctx, home, i))
	return true
}

func TestLocksGoInTheOrderAskedFor(t *testing.T) {
	askers := []int{1, 1, 0, 2, 0, 1, 2, 2, 0, 1}
	const cancelled = 3
	withLocks(t, 3, func() func(context.Context, *gex.Client, *gex.Locks) {
		var order []int
		return func(ctx context.Context, c *gex.Client, l *gex.Locks) {
			if c.Rank() == 2 {
				check(l.Lock(ctx, 0, 1))
			}
			var all sync.WaitGroup
			doomed, cancel := context.WithCancel(ctx)
			for place, asker := range askers {
				if check(c.World().Barrier(ctx)); c.Rank() == asker && place == cancelled {
					all.Go(func() { wantLockError(t, l.Lock(doomed, 0, 1), context.Canceled, "Lock of lock 1 on rank 0") })
				} else if c.Rank() == asker {
					all.Go(func() {
						check(l.Lock(ctx, 0, 1))
						order = append(order, place)
						check(l.Unlock(0, 1))
					})
				}
				if c.Rank() == 0 {
					awaitWaiters(ctx, l, place+1)
				}
			}
			check(c.World().Barrier(ctx))
			if cancel(); c.Rank() == 0 {
				awaitWaiters(ctx, l, len(askers)-1)
			}
			if check(c.World().Barrier(ctx)); c.Rank() == 2 {
				check(l.Unlock(0, 1))
			}
			all.Wait()
			if check(l.Close(ctx)); !slices.Equal(order, []int{0, 1, 2, 4, 5, 6, 7, 8, 9}) {
				t.Errorf("the order was %v", order)
			}
		}
	})
}

func TestTryLockSeesAnUnlockThatHasReturned(t *testing.T) {
	onLocks(t, 3, func(ctx context.Context, c *gex.Client, l *gex.Locks) {
		for round := range 150 {
			mine := round%3 == c.Rank()
			if mine && !must(l.TryLock(0, 0)) {
				t.Fatalf("round %d: a free lock was refused", round)
			}
			if check(c.World().Barrier(ctx)); must(l.TryLock(0, 0)) {
				t.Fatalf("round %d: a lock was given twice", round)
			}
			if check(c.World().Barrier(ctx)); mine {
				check(l.Unlock(0, 0))
			}
			check(c.World().Barrier(ctx))
		}
	})
}

// The home is held up in a handler until every Unlock has gone, so that most of them stand in line.
func TestACrowdUnlocksAtOnce(t *testing.T) {
	const crowd = 300
	stopped, resume := make(chan bool), make(chan bool)
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		reversed := must(c.World().Split(ctx, 0, -c.Rank()))
		l := must(gex.NewLocks(ctx, reversed, crowd))
		stop := must(reversed.Register(ctx, "stop", func(*gex.Handler, *am.Message) {
			close(stopped)
			<-resume
		}))
		if reversed.Rank() == 0 {
			for i := range crowd {
				check(l.Lock(ctx, 1, i))
			}
			check(stop.Request(1, nil))
			<-stopped
			var unlocks sync.WaitGroup
			for i := range crowd {
				unlocks.Go(func() { check(l.Unlock(1, i)) })
			}
			for l.Unlocking() < crowd {
				time.Sleep(100 * time.Microsecond)
			}
			close(resume)
			if unlocks.Wait(); l.Unlocking() != 0 {
				t.Errorf("%d unlocks are still counted", l.Unlocking())
			}
		}
		check(reversed.Barrier(ctx))
		for i := range crowd * reversed.Rank() {
			if !must(l.TryLock(1, i)) {
				t.Errorf("lock %d is not free", i)
			}
		}
		return errors.Join(stop.Close(ctx), l.Close(ctx))
	})
}

func TestLocksRefuseMisuse(t *testing.T) {
	onLocks(t, 2, func(ctx context.Context, c *gex.Client, l *gex.Locks) {
		wantLockError(t, l.Lock(ctx, 2, 0), gex.ErrBounds, "the team has 2 ranks")
		wantLockError(t, l.Lock(ctx, 0, 4), gex.ErrBounds, "each member has 4 locks")
		wantLockError(t, l.Unlock(0, -1), gex.ErrBounds, "lock -1 on rank 0")
		for _, none := range []*gex.Locks{nil, {}} {
			wantLockError(t, none.Lock(ctx, 0, 0), nil, "NewLocks did not make them")
			check(none.Close(ctx))
		}
		_, err := gex.NewLocks(ctx, c.World(), -c.Rank())
		wantLockError(t, err, gex.ErrBounds, "-1 locks")

		check(l.Lock(ctx, 0, c.Rank()))
		check(c.World().Barrier(ctx))
		wantLockError(t, l.Unlock(0, 1-c.Rank()), nil, fmt.Sprintf("rank %d does not hold it", c.Rank()))
		var inHandler []error
		h := must(c.World().Register(ctx, "locks", func(*gex.Handler, *am.Message) {
			inHandler = append(inHandler, l.Lock(ctx, 0, 3), l.Unlock(0, c.Rank()), l.Close(ctx))
		}))
		check(h.Request(1-c.Rank(), nil))
		check(h.Close(ctx))
		for i := range 3 {
			wantLockError(t, inHandler[i], nil, "a handler may make no call")
		}
		check(l.Unlock(0, c.Rank()))

		check(l.Close(ctx))
		check(l.Close(ctx))
		wantLockError(t, l.Lock(ctx, 0, 0), gex.ErrClosed, "the Locks are closed")
		_, err = gex.NewLocks(ctx, c.World(), 1+c.Rank())
		wantLockError(t, err, gex.ErrMismatch, "rank 0 called NewLocks(1) and rank 1 called NewLocks(2)")
	})
}

func TestAHolderThatLeavesFailsItsWaiters(t *testing.T) {
	for name, how := range map[string]struct {
		holder int
		closes bool
		tries  bool // the others never wait
	}{"closes": {1, true, false}, "returns": {1, false, false}, "the home returns": {0, false, false}, "tried": {1, false, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onLocks(t, 3, func(ctx context.Context, c *gex.Client, l *gex.Locks) {
				if c.Rank() == how.holder {
					check(l.Lock(ctx, 0, 2))
				}
				if check(c.World().Barrier(ctx)); c.Rank() != how.holder {
					text := fmt.Sprintf("its holder, rank %d, has closed", how.holder)
					for err := error(nil); how.tries && err == nil; time.Sleep(time.Millisecond) {
						_, err = l.TryLock(0, 2)
						check(ctx.Err())
					}
					wantLockError(t, l.Lock(ctx, 0, 2), gex.ErrClosed, text)
					_, err := l.TryLock(0, 2)
					wantLockError(t, err, gex.ErrClosed, text)
					check(l.Lock(ctx, how.holder, 3)) // it still serves
					check(l.Unlock(how.holder, 3))
				}
				if how.closes {
					check(l.Close(ctx))
				}
			})
		})
	}
}

func TestClosingEndsAMembersOwnWaits(t *testing.T) {
	onLocks(t, 2, func(ctx context.Context, c *gex.Client, l *gex.Locks) {
		pair := must(c.World().Split(ctx, 0, 0))
		if c.Rank() == 0 {
			check(l.Lock(ctx, 0, 0))
			check(pair.Barrier(ctx))
			awaitWaiters(ctx, l, 1)
			check(pair.Barrier(ctx))
			awaitWaiters(ctx, l, 0)
			check(l.Unlock(0, 0))
			check(l.Lock(ctx, 0, 0))
		} else {
			var waiter sync.WaitGroup
			defer waiter.Wait()
			check(pair.Barrier(ctx))
			waiter.Go(func() { wantLockError(t, l.Lock(ctx, 0, 0), gex.ErrClosed, "the Locks are closed") })
			check(pair.Barrier(ctx))
		}
		check(l.Close(ctx))
	})
}

func TestAHomeThatGivesUpItsCloseRefuses(t *testing.T) {
	onLocks(t, 2, func(ctx context.Context, c *gex.Client, l *gex.Locks) {
		if c.Rank() == 1 {
			check(l.Lock(ctx, 0, 0))
		}
		if check(c.World().Barrier(ctx)); c.Rank() == 0 {
			awaitWaiters(ctx, l, 1)
			ended, cancel := context.WithCancel(ctx)
			cancel()
			wantLockError(t, l.Close(ended), context.Canceled, "Locks.Close")
			return
		}
		for i := range 2 {
			wantLockError(t, l.Lock(ctx, 0, i), gex.ErrClosed, "its home has closed the Locks")
		}
		wantLockError(t, l.Close(ctx), nil, "rank 0 gave up")
	})
}

func TestLocksOutliveADeath(t *testing.T) {
	const victim = 2
	onLocks(t, 3, func(ctx context.Context, c *gex.Client, l *gex.Locks) {
		wantDeath := func(err error) {
			if dead, ok := errors.AsType[*gex.PeerError](err); !ok || dead.Rank != victim {
				t.Errorf("got %v, want the death of rank %d", err, victim)
			}
		}
		// The victim holds lock 0 and waits for lock 1, ahead of rank 1. Rank 1 also waits for one of the victim's own.
		var waiters sync.WaitGroup
		switch c.Rank() {
		case 0:
			check(l.Lock(ctx, 0, 1))
			check(l.Lock(ctx, victim, 0))
		case victim:
			check(l.Lock(ctx, 0, 0))
		}
		if check(c.World().Barrier(ctx)); c.Rank() == victim {
			waiters.Go(func() { wantLockError(t, l.Lock(ctx, 0, 1), gex.ErrClosed, "") })
		} else if c.Rank() == 0 {
			awaitWaiters(ctx, l, 1)
		}
		switch check(c.World().Barrier(ctx)); c.Rank() {
		case 0:
			awaitWaiters(ctx, l, 3)
		case 1:
			waiters.Go(func() { wantDeath(l.Lock(ctx, 0, 0)) })
			waiters.Go(func() { wantDeath(l.Lock(ctx, victim, 0)) })
			waiters.Go(func() { check(errors.Join(l.Lock(ctx, 0, 1), l.Unlock(0, 1))) })
		case victim:
			awaitWaiters(ctx, l, 1)
		}
		if err := c.World().Barrier(ctx); c.Rank() == victim {
			check(err)
			ended, cancel := context.WithCancel(ctx)
			cancel()
			_ = c.Close(ended) // it reports that it left alone
			waiters.Wait()
			return
		}
		if c.Rank() == 0 {
			wantDeath(l.Lock(ctx, 0, 0))
			wantDeath(l.Lock(ctx, victim, 0))
			wantDeath(l.Unlock(victim, 0))
			check(l.Unlock(0, 1))
		}
		waiters.Wait()
		live := must(c.World().Shrink(ctx))
		_ = l.Close(ctx) // it may report the death
		l = must(gex.NewLocks(ctx, live, 1))
		check(errors.Join(l.Lock(ctx, 0, 0), l.Unlock(0, 0), l.Close(ctx)))
	})
}

// It is not parallel: any goroutine of another test could act, for all that the ranks can tell.
func TestLocksTakenInOppositeOrdersAreADeadlock(t *testing.T) {
	testenv.Linux(t)
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		l, own, other := must(gex.NewLocks(ctx, c.World(), 2)), c.Rank(), 1-c.Rank()
		check(l.Lock(ctx, 1, own))
		check(c.World().Barrier(ctx))
		err := l.Lock(ctx, 1, other)
		wantLockError(t, err, gex.ErrDeadlock, "[lock 0 on rank 1, held by rank 0]")
		wantLockError(t, err, gex.ErrDeadlock, "[lock 1 on rank 1, held by rank 1]")
		check(l.Unlock(1, own))
		return errors.Join(l.Lock(ctx, 1, other), l.Unlock(1, other), l.Close(ctx))
	}, gextest.WithConfig(gex.Config{PeerTimeout: 2 * time.Second}))
}
