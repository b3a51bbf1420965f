package fabric_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/testenv"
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
	clients, err := gex.InitAll(t.Context(), size, gex.Config{Conduit: "udp", UDPInterface: "127.0.0.1", UDPEncrypt: encrypt})
	if err != nil {
		t.Fatal(err)
	}
	defer onEach(t, clients, func(ctx context.Context, c *gex.Client) error { return c.Close(ctx) })
	if got := clients[0].Nbrhd().Size(); got != 1 {
		t.Fatalf("%d ranks share memory", got)
	}
	use(clients)
}

func TestCostOfAPeerNeverContacted(t *testing.T) {
	const small, large, limit = 16, 64, 256
	perRank := func(size int) (bytes int) {
		before := liveHeap()
		withUDPJob(t, size, false, func([]*gex.Client) { bytes = (settledHeap() - before) / size })
		return bytes
	}
	perRank(large) // pays for what a process makes once and keeps, such as goroutines
	inSmall, inLarge := perRank(small), perRank(large)
	cost := (inLarge - inSmall) / (large - small)
	t.Logf("a rank takes %d bytes of heap among %d and %d among %d: %d bytes a peer", inSmall, small, inLarge, large, cost)
	if cost >= limit {
		t.Errorf("want under %d", limit)
	}
}

func TestCostOfAnIdlePeer(t *testing.T) {
	const size, limit = 9, 16 << 10
	bulk := make([]byte, 4<<20)
	if testenv.Race() {
		bulk = bulk[:512<<10]
	}
	for _, encrypt := range []bool{false, true} {
		withUDPJob(t, size, encrypt, func(clients []*gex.Client) {
			before := liveHeap()
			arrays := make([]*gex.Array[byte], size)
			onEach(t, clients, func(ctx context.Context, c *gex.Client) (err error) {
				arrays[c.Rank()], err = gex.Alloc[byte](ctx, c.World(), mk.Host, len(bulk))
				return err
			})
			for _, length := range []int{8, len(bulk)} {
				onEach(t, clients, func(_ context.Context, c *gex.Client) error {
					for step := 1; step < size && !t.Failed(); step++ {
						if err := gex.Put(c, arrays[c.Rank()].At((c.Rank()+step)%size, 0), bulk[:length]); err != nil {
							return err
						}
					}
					return nil
				})
				// The last acknowledgements may be on their way. What a rank pays once is charged to its peers too.
				cost := limit
				for try := 0; try < 100 && cost >= limit; try++ {
					time.Sleep(20 * time.Millisecond)
					cost = (liveHeap() - before) / (size * (size - 1))
				}
				t.Logf("encryption %v, after %d bytes each way: %d bytes a peer", encrypt, length, cost)
				if cost >= limit {
					t.Errorf("want under %d", limit)
				}
			}
		})
	}
	runtime.KeepAlive(bulk)
}
