package clique_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/clique"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

var grid = []clique.Key{ring(0, 1), ring(2, 3), ring(4, 5), ring(6, 7), ring(0, 4), ring(1, 5), ring(2, 6), ring(3, 7)}

// A contest is three concurrent runs on each of eight ranks. Two want the grid, and the third random cliques.
type contest struct {
	seed    uint64
	pool    []clique.Key   // the grid, and then the random ones
	holders []atomic.Int32 // by clique and run: members that hold it
	acquire func(ctx context.Context, r *rank, run string, keys []clique.Key) ([]*clique.Set, error)
}

const contestRanks, contestRuns, contestRounds = 8, 3, 1000

func newContest(t *testing.T) *contest {
	seed, err := strconv.ParseUint(os.Getenv("GOGEX_TEST_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Logf("GOGEX_TEST_SEED=%d", seed)
	random, pool := rand.New(rand.NewPCG(seed, 0)), slices.Clone(grid)
	for i := range 12 {
		ranks := random.Perm(contestRanks)[:1+random.IntN(contestRanks)]
		pool = append(pool, clique.Key{Name: fmt.Sprint(i), Ranks: ranks})
	}
	return &contest{seed: seed, pool: pool, holders: make([]atomic.Int32, len(pool)*contestRuns), acquire: together}
}

// together asks for the keys in a random order, with repeats.
func together(ctx context.Context, r *rank, run string, keys []clique.Key) ([]*clique.Set, error) {
	keys = slices.Concat(keys, keys[:rand.IntN(len(keys)+1)])
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	set, err := r.cache.Acquire(ctx, run, keys...)
	return slices.Repeat([]*clique.Set{set}, len(keys)), err
}

// oneByOne has each key granted alone, in an order that all ranks share.
func oneByOne(ctx context.Context, r *rank, run string, keys []clique.Key) (sets []*clique.Set, err error) {
	for _, k := range keys {
		set, err := r.cache.Acquire(ctx, run, k)
		if err != nil {
			return sets, err
		}
		sets = append(sets, set)
	}
	return sets, nil
}

// wanted returns the places in the pool of a rank's cliques.
func (c *contest) wanted(rank, run, round int) []int {
	places := []int{0, 1, 2, 3, 4, 5, 6, 7}
	if run == contestRuns-1 {
		random := rand.New(rand.NewPCG(c.seed, uint64(1+round)))
		places = slices.Sorted(slices.Values(random.Perm(len(c.pool))[:1+random.IntN(4)]))
	}
	return slices.DeleteFunc(places, func(i int) bool { return !slices.Contains(c.pool[i].Ranks, rank) })
}

// A user is called on each clique that is held.
type user func(run, round int, set *clique.Set, k clique.Key) error

// play runs the rounds, each with a time limit. use may be nil.
func (c *contest) play(r *rank, limit time.Duration, use user) error {
	failures := make([]error, contestRuns)
	var running sync.WaitGroup
	for run := range contestRuns {
		running.Go(func() {
			for round := 0; round < contestRounds && failures[run] == nil; round++ {
				ctx, cancel := context.WithTimeout(r.ctx, limit)
				failures[run] = c.round(ctx, r, run, round, use)
				cancel()
			}
		})
	}
	running.Wait()
	return errors.Join(failures...)
}

func (c *contest) round(ctx context.Context, r *rank, run, round int, use user) error {
	places := c.wanted(r.Rank(), run, round)
	var keys []clique.Key
	for _, i := range places {
		keys = append(keys, c.pool[i])
	}
	sets, err := c.acquire(ctx, r, fmt.Sprint("run ", run), keys)
	for _, set := range sets {
		defer set.Release()
	}
	if err != nil {
		return fmt.Errorf("round %d: %w", round, err)
	}
	for n, i := range places {
		holders := c.holders[i*contestRuns:][:contestRuns]
		holders[run].Add(1)
		defer holders[run].Add(-1)
		if use != nil {
			err = errors.Join(err, use(run, round, sets[n], keys[n]))
		}
		for other := range holders {
			if other != run && holders[other].Load() != 0 {
				return fmt.Errorf("runs %d and %d both hold %v", run, other, keys[n])
			}
		}
	}
	return err
}

// In every tenth round each clique is used, and released with that work still enqueued. A sum would be wrong if one
// run's work met another's.
func TestConcurrentRunsNeverDeadlock(t *testing.T) {
	c := newContest(t)
	onRanks(t, contestRanks, func(r *rank) {
		var streams [contestRuns]*mk.Stream
		var checks [contestRuns][]func() error
		for run := range streams {
			streams[run] = must(mk.Host.NewStream())
		}
		check(c.play(r, time.Minute, func(run, round int, set *clique.Set, k clique.Key) error {
			if round%10 != 0 {
				return nil
			}
			verify, err := r.enqueueSum(set, k, streams[run], round*contestRuns+run)
			checks[run] = append(checks[run], verify)
			return err
		}))
		for run, stream := range streams {
			check(errors.Join(stream.Sync(r.ctx), stream.Close()))
			for _, verify := range checks[run] {
				check(verify())
			}
		}
	})
}

// TestOneByOneIsStuckForGood shows, with no clock, that this is a deadlock and not a delay.
func TestGrantingOneByOneTimesOut(t *testing.T) {
	c := newContest(t)
	c.acquire = oneByOne
	onRanks(t, contestRanks, func(r *rank) {
		r.acquire("warm", keysOf(r.Rank(), c.pool)...).Release() // so that no time goes on making them
		check(r.World().Barrier(r.ctx))
		err := c.play(r, 500*time.Millisecond, nil)
		blocked := []int{0}
		if err != nil {
			refused(err, context.DeadlineExceeded)
			blocked[0] = 1
		}
		check(coll.AllReduce(r.ctx, r.World(), blocked, blocked, gex.Sum))
		assert(blocked[0] > 0, "no run timed out")
		r.use("afterwards", keysOf(r.Rank(), c.pool)...) // nothing is left held
	})
}
