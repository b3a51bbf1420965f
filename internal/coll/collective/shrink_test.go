package collective

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
)

// A scenario is a Shrink in which a seed picks every message's arrival, every death and every hearing of one.
type scenario struct {
	*simulation
	random    *rand.Rand
	dead      []int
	expelOnly bool  // the dead are only expelled, and go on without knowing it
	waiting   []int // ranks that have yet to call
	cancel    []func()

	mu       sync.Mutex
	outcomes map[int]string
	teams    map[int]*Team
}

// call starts a rank's Shrink. Like a program, it then closes the old team, whose votes others may still be in.
func (o *scenario) call(ctx context.Context, rank int) {
	ctx, o.cancel[rank] = context.WithCancel(ctx)
	go func() {
		live, err := o.worlds[rank].Shrink(ctx)
		outcome := "failed"
		if err == nil {
			outcome = fmt.Sprint(live.key, live.members)
			o.worlds[rank].shut(errTeamClosed)
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.outcomes[rank], o.teams[rank] = outcome, live
	}()
}

// moves returns all that may happen next.
func (o *scenario) moves(ctx context.Context) (moves []func()) {
	for rank, p := range o.network {
		dead := slices.Contains(o.dead, rank)
		if dead && !o.expelOnly {
			continue
		}
		p.mu.Lock()
		for i, m := range p.inFlight {
			if slices.IndexFunc(p.inFlight, func(first message) bool { return first.from == m.from }) == i {
				moves = append(moves, func() {
					p.mu.Lock()
					p.arrived, p.inFlight = append(p.arrived, m), slices.Delete(p.inFlight, i, i+1)
					p.mu.Unlock()
					p.Wake()
				})
			}
		}
		p.mu.Unlock()
		for _, other := range o.dead {
			if e := o.worlds[rank].job.engine; !dead && !e.Expelled(other) {
				moves = append(moves, func() { e.Expel(other, errors.New("it was killed")) })
			}
		}
		if at := slices.Index(o.waiting, rank); at >= 0 {
			moves = append(moves, func() { o.waiting = slices.Delete(o.waiting, at, at+1); o.call(ctx, rank) })
		}
	}
	return moves
}

// kill loses what a rank has sent, from some point on, unless it becomes a zombie.
func (o *scenario) kill(rank int) {
	o.dead = append(o.dead, rank)
	if o.expelOnly {
		return
	}
	for _, p := range o.network {
		cut := false
		p.mu.Lock()
		p.inFlight = slices.DeleteFunc(p.inFlight, func(m message) bool {
			cut = cut || m.from == rank && o.random.IntN(2) == 0
			return cut && m.from == rank
		})
		p.mu.Unlock()
	}
}

func runScenario(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	size := 2 + random.IntN(5)
	o := &scenario{
		simulation: simulate(size), random: random, expelOnly: seed%2 == 1, waiting: random.Perm(size),
		cancel: make([]func(), size), outcomes: map[int]string{}, teams: map[int]*Team{},
	}
	defer o.close(t)
	closed, cancelled := -1, false
	if seed%5 == 0 {
		closed, o.waiting = o.waiting[0], o.waiting[1:]
		o.worlds[closed].shut(errTeamClosed)
	}
	for odds := size * (2 + random.IntN(12)); ; {
		time.Sleep(200 * time.Microsecond) // outlasts a sleep for the progress lock
		synctest.Wait()
		if len(o.moves(t.Context())) == 0 {
			time.Sleep(100 * time.Millisecond) // a rank whose call has just ended answers only when its lease runs out
			synctest.Wait()
		}
		moves, victim := o.moves(t.Context()), random.IntN(size)
		if len(moves) == 0 {
			break
		}
		for rank := 0; random.IntN(3) > 0 && rank < size; rank++ { // a coordinator's death matters most
			if victim = rank; !slices.Contains(o.dead, rank) {
				break
			}
		}
		switch {
		case random.IntN(odds) != 0 || slices.Contains(o.dead, victim):
			moves[random.IntN(len(moves))]()
		case seed%7 == 0 && o.cancel[victim] != nil:
			o.cancel[victim]()
			cancelled = true
		default:
			o.kill(victim)
		}
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	agreed := ""
	for rank := range size {
		if slices.Contains(o.dead, rank) || rank == closed {
			continue
		}
		outcome, live := o.outcomes[rank], o.teams[rank]
		if agreed == "" {
			agreed = outcome
		}
		if outcome == "" || outcome != agreed || live == nil && !cancelled {
			t.Fatalf("seed %d: rank %d of %d hangs, fails or disagrees, after the deaths of %v: %v", seed, rank, size, o.dead, o.outcomes)
		}
		for other := 0; live != nil && other < size; other++ {
			_, member := live.members.RankOf(other)
			if dead := slices.Contains(o.dead, other); !dead && member == (other == closed) || dead && member && live.Broken() == nil {
				t.Fatalf("seed %d: rank %d is wrongly in or out of %v, after the deaths of %v", seed, other, live.members, o.dead)
			}
		}
	}
}

func TestShrinkAgreesWhateverHappens(t *testing.T) {
	seeds := uint64(3000)
	if race.Enabled {
		seeds = 300
	}
	liveBytes() // empties the pools, whose channels belong to one bubble
	defer liveBytes()
	synctest.Test(t, func(t *testing.T) {
		for seed := range seeds {
			runScenario(t, seed)
		}
	})
}
