package fabric_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk"
)

// liveHeap returns the bytes in use, without those that pools keep for the whole process.
func liveHeap() int {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// settledHeap returns liveHeap once it has stopped falling, as it does while the greetings of a job's start end.
func settledHeap() int {
	least := liveHeap()
	for steady := 0; steady < 5; steady++ {
		time.Sleep(50 * time.Millisecond)
		now := liveHeap()
		if now < least-4<<10 {
			steady = -1
		}
		least = min(least, now)
	}
	return least
}

func onEach(t *testing.T, clients []*gex.Client, run func(context.Context, *gex.Client) error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var running sync.WaitGroup
	for _, c := range clients {
		running.Go(func() {
			if err := run(ctx, c); err != nil {
				t.Errorf("rank %d: %v", c.Rank(), err)
			}
		})
	}
	running.Wait()
}

func withUDPJob(t *testing.T, size int, encrypt bool, use func([]*gex.Client)) {
	clients, err := gex.InitAll(t.Context(), size, gex.Config{Conduit: "udp", UDPInterface: "127.0.0.1", UDPNoEncrypt: !encrypt})
	if err != nil {
		t.Fatal(err)
	}
	defer onEach(t, clients, func(ctx context.Context, c *gex.Client) error { return c.Close(ctx) })
	if got := clients[0].Nbrhd().Size(); got != 1 {
		t.Fatalf("%d ranks share memory", got)
	}
	use(clients)
}

// costOfAPeer returns by how much a rank's heap grows with each further rank in the job, once use has run.
func costOfAPeer(t *testing.T, small, large int, encrypt bool, use func([]*gex.Client)) int {
	perRank := func(size int) (bytes int) {
		before := settledHeap()
		withUDPJob(t, size, encrypt, func(clients []*gex.Client) {
			use(clients)
			bytes = (settledHeap() - before) / size
		})
		return bytes
	}
	perRank(large) // pays for what a process makes once and keeps, such as goroutines
	inSmall, inLarge := perRank(small), perRank(large)
	cost := (inLarge - inSmall) / (large - small)
	t.Logf("a rank takes %d bytes of heap among %d and %d among %d: %d bytes a peer", inSmall, small, inLarge, large, cost)
	return cost
}

func TestCostOfAPeerNeverContacted(t *testing.T) {
	const limit = 256
	if costOfAPeer(t, 16, 64, true, func([]*gex.Client) {}) >= limit {
		t.Errorf("want under %d", limit)
	}
}

func TestCostOfAnIdlePeer(t *testing.T) {
	const limit = 16 << 10
	bulk := make([]byte, 4<<20)
	if race.Enabled {
		bulk = bulk[:512<<10]
	}
	for name, encrypt := range map[string]bool{"plain": false, "encrypted": true} {
		t.Run(name, func(t *testing.T) {
			putToAll := func(ctx context.Context, c *gex.Client) error {
				array, err := gex.Alloc[byte](ctx, c.World(), mk.Host, len(bulk))
				for step := 1; step < c.Size() && err == nil; step++ {
					err = gex.Put(c, array.At((c.Rank()+step)%c.Size(), 0), bulk)
				}
				return err
			}
			if costOfAPeer(t, 3, 9, encrypt, func(clients []*gex.Client) { onEach(t, clients, putToAll) }) >= limit {
				t.Errorf("want under %d", limit)
			}
		})
	}
}
