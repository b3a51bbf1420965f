package collective

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A simulation is a job of real engines, segment tables and teams, with each rank on a host of its own. It runs in a synctest
// bubble, which tells when every rank is waiting and keeps a slow machine from setting off any timer. The bubble's clock
// is before the engine's epoch, so waiters park at once and do not spin.
type simulation struct {
	network network
	worlds  []*Team
}

func simulate(size int) *simulation { return simulateWith(size, noRDMA) }

// simulateWith gives each rank an adapter that registers up to so many bytes.
func simulateWith(size, memlock int) *simulation {
	s := &simulation{network: newNetwork(size)}
	for rank, p := range s.network {
		var rdma conduit.RDMA
		if p.memlock = memlock; memlock != noRDMA {
			rdma = p
		}
		e := engine.New(engine.Config{
			RDMA: func(int) conduit.RDMA { return rdma },
			Rank: rank, Size: size, Conduits: []conduit.Conduit{p}, Route: func(int) conduit.Conduit { return p },
			Doorbell: new(doorbell.Doorbell), Race: race.NewDomain(true, 1), PeerTimeout: time.Minute,
			Crowding: engine.Crowding{RanksPerCPU: size},
		})
		table := new(rma.SegmentTable)
		table.Init(e, apart{})
		table.RDMA = rdma
		job := NewJob(table, apart{})
		s.worlds = append(s.worlds, job.NewTeam(nil, 1, group.First(size), Placement{}))
		e.Start()
	}
	return s
}

func (s *simulation) close(t *testing.T) {
	for rank, world := range s.worlds {
		world.job.Close()
		if err := errors.Join(world.job.engine.Stop(), world.job.table.Close()); err != nil {
			t.Errorf("closing rank %d: %v", rank, err)
		}
	}
}

// cost is that of one collective. All ranks start together and every message takes one step, so steps is the length
// of the longest chain of messages in which each waits for the one before.
type cost struct{ steps, total, busiest int }

func (s *simulation) measure(t *testing.T, call func(ctx context.Context, world *Team) error) (c cost) {
	var finished atomic.Int64
	var failure atomic.Pointer[error]
	for _, world := range s.worlds {
		go func() {
			if err := call(t.Context(), world); err != nil {
				failure.CompareAndSwap(nil, new(fmt.Errorf("rank %d: %w", world.Rank(), err)))
			}
			finished.Add(1)
		}()
	}
	for lastStep := time.Now(); ; {
		time.Sleep(200 * time.Microsecond) // outlasts a sleep for the progress lock
		synctest.Wait()
		if s.network.step() {
			c.steps, lastStep = c.steps+1, time.Now()
		} else if int(finished.Load()) == len(s.worlds) {
			break
		} else if time.Since(lastStep) > probeAfter/2 {
			t.Fatalf("after %d steps, %d ranks have finished and no message is in flight", c.steps, finished.Load())
		}
	}
	if err := failure.Load(); err != nil {
		t.Fatal(*err)
	}
	c.total, c.busiest = s.network.takeCounts()
	return c
}

func barrier(ctx context.Context, world *Team) error {
	return world.Run(ctx, &Call{Kind: Barrier}, nil, nil)
}

func broadcastWord(ctx context.Context, world *Team) error {
	root, word := world.Members().Size()/3, int64(world.Rank())
	err := world.Run(ctx, &Call{Kind: Broadcast, Root: root, Count: 1, Elem: elem.Of[int64]()}, raw.BytesOf(&word), nil)
	if err == nil && word != int64(root) {
		err = fmt.Errorf("got %d from rank %d", word, root)
	}
	return err
}

func sumRanks(ctx context.Context, world *Team) error {
	n, own, sum := world.Members().Size(), float64(world.Rank()+1), 0.0
	call := Call{Kind: AllReduce, Op: simd.Sum, Count: 1, Elem: elem.Of[float64]()}
	err := world.Run(ctx, &call, raw.BytesOf(&sum), raw.BytesOf(&own))
	if want := float64(n * (n + 1) / 2); err == nil && sum != want {
		err = fmt.Errorf("the sum is %v, want %v", sum, want)
	}
	return err
}

// liveBytes returns the heap and stacks in use. It also empties the pools, whose channels belong to one bubble.
func liveBytes() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc + m.StackInuse)
}

func TestCostsGrowAsLogN(t *testing.T) {
	sizes := []int{64, 1000, 1024, 1025, 4096}
	if race.Enabled {
		sizes = []int{64, 100, 129, 256}
	}
	defer liveBytes()
	for _, n := range sizes {
		t.Run(fmt.Sprint("n=", n), func(t *testing.T) {
			before := liveBytes()
			synctest.Test(t, func(t *testing.T) {
				s := simulate(n)
				defer s.close(t)
				checkCosts(t, s, n)
				// The engine's table of peers has a word for each rank. All else grows with the peers contacted.
				each, limit := (liveBytes()-before)/n, 128<<10+bits.Len(uint(n))*(10<<10)+8*n
				t.Logf("memory: %.0f KiB for each rank, without a conduit's buffers", float64(each)/1024)
				if each > limit && !race.Enabled {
					t.Errorf("each rank holds %d bytes; want at most %d", each, limit)
				}
			})
		})
	}
}

func checkCosts(t *testing.T, s *simulation, n int) {
	log := bits.Len(uint(n - 1)) // rounded up
	// Where the size is no power of two, an allreduce may go up a tree and down again.
	allReduce := cost{2 * log, n * log, 2 * log}
	if n == 1<<log {
		allReduce = cost{log, n * log, log}
	}
	for _, c := range []struct {
		name string
		call func(ctx context.Context, world *Team) error
		most cost
	}{
		{"barrier", barrier, cost{log, n * log, log}},
		{"broadcast", broadcastWord, cost{log, n - 1, log}},
		{"allreduce", sumRanks, allReduce},
	} {
		got := s.measure(t, c.call)
		t.Logf("%-9s %2d steps; a rank sends %5.2f messages on average, and at most %d",
			c.name, got.steps, float64(got.total)/float64(n), got.busiest)
		if got.steps > c.most.steps || got.total > c.most.total || got.busiest > c.most.busiest {
			t.Errorf("%s costs %+v; want at most %+v", c.name, got, c.most)
		}
		// With so few messages from each rank, less than this cannot reach them all: the counting would be wrong.
		if got.steps < 2 || got.total < n-1 {
			t.Errorf("%s costs only %+v", c.name, got)
		}
	}
}
