package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
)

// segmentAccess is not verbs.Relaxed, under which a put could reach memory before an earlier one that has completed.
const segmentAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead

// registry is the segments that the adapter knows.
type registry struct {
	mu     sync.Mutex
	onHost atomic.Pointer[[]*registration] // by address; replaced, never changed
}

// registration implements conduit.Registration.
type registration struct {
	registry *registry
	region   verbs.Region
	addr     uintptr // as requests name its first byte
	bytes    int
	pinned   int64
	users    atomic.Int32 // this rank's requests that are under way
	closed   atomic.Bool  // set before Close reads users, as use counts before it reads this; so one sees the other
}

// Register implements conduit.RDMA.
func (c *rail) Register(memory conduit.Memory) (_ conduit.Registration, err error) {
	r := &registration{registry: &c.registry, bytes: memory.Bytes}
	switch limit := c.port.device.RegionBytes; {
	case uint64(r.bytes) > limit:
		err = fmt.Errorf("%s registers at most %d bytes at a time", c.port.device.Name, limit)
	case memory.Host != nil && memory.Wrapped && verbs.HidesFromFork() && !wholePages(memory.Host):
		// Go's os/exec really forks for a new user namespace, and that child reads its arguments from the heap.
		err = errors.New("on this kernel the child of a fork would lose all that shares a page with it; wrap whole pages, or use NewSegment")
	case memory.Host != nil:
		err = c.registerHost(r, uintptr(raw.Data(memory.Host)))
	default:
		err = c.registerDevice(r, memory)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func wholePages(b []byte) bool { return (int(uintptr(raw.Data(b)))|len(b))%os.Getpagesize() == 0 }

// pin registers by address, and counts some bytes against the memlock limit. explain adds to the adapter's refusal.
func (c *rail) pin(r *registration, addr uintptr, bytes int, explain func(error) error) (err error) {
	if err := reservePinning(int64(bytes)); err != nil {
		return err
	}
	if r.region, err = c.port.device.Register(addr, r.bytes, segmentAccess); err != nil {
		pinned.Add(-int64(bytes))
		return explain(err)
	}
	r.addr, r.pinned = addr, int64(bytes)
	return nil
}

func (c *rail) registerHost(r *registration, addr uintptr) error {
	page := os.Getpagesize()
	if err := c.pin(r, addr, raw.RoundUp(int(addr)%page+r.bytes, page), explainPinning); err != nil {
		return err
	}
	c.registry.change(func(sorted []*registration) []*registration {
		at, _ := slices.BinarySearchFunc(sorted, addr, compareAddr)
		return slices.Insert(sorted, at, r)
	})
	return nil
}

// registerDevice tries a dma-buf, and then the address, which works where the kernel has a peer-memory module.
func (c *rail) registerDevice(r *registration, memory conduit.Memory) error {
	x, err := memory.Expose()
	if err != nil {
		return err
	}
	refusal := errors.New("its class gave neither a dma-buf nor an address")
	if x.DMABuf != nil {
		defer func() { _ = x.DMABuf.Close() }() // the adapter has its own reference
		r.addr = uintptr(x.Offset)
		if r.region, refusal = c.port.device.RegisterDMABuf(x.DMABuf, x.Offset, r.bytes, segmentAccess); refusal == nil {
			return nil
		}
	}
	if x.Addr == 0 {
		return refusal
	}
	// A peer-memory module may count against the limit too.
	return c.pin(r, x.Addr, r.bytes, func(err error) error {
		return fmt.Errorf("%w; the adapter needs dma-buf or a peer-memory module to reach a device", err)
	})
}

func compareAddr(r *registration, addr uintptr) int { return cmp.Compare(r.addr, addr) }

func (all *registry) change(edit func([]*registration) []*registration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	var sorted []*registration
	if old := all.onHost.Load(); old != nil {
		sorted = slices.Clone(*old)
	}
	all.onHost.Store(new(edit(sorted)))
}

// locate returns a registration that holds b, or nil.
func (all *registry) locate(b []byte) *registration {
	sorted, addr := all.onHost.Load(), uintptr(raw.Data(b))
	if sorted == nil {
		return nil
	}
	after, _ := slices.BinarySearchFunc(*sorted, addr+1, compareAddr)
	if after == 0 {
		return nil
	}
	if r := (*sorted)[after-1]; addr+uintptr(len(b)) <= r.addr+uintptr(r.bytes) {
		return r
	}
	return nil
}

// use counts a request, unless the registration is closing. Without it, the adapter would break the connection.
func (r *registration) use() bool {
	if r.users.Add(1); r.closed.Load() {
		r.users.Add(-1)
		return false
	}
	return true
}

func (r *registration) Remote() (addr, key uint64) { return uint64(r.addr), uint64(r.region.RemoteKey) }

func (r *registration) Close() error {
	if r.closed.Swap(true) {
		return nil
	}
	r.registry.change(func(sorted []*registration) []*registration {
		return slices.DeleteFunc(sorted, func(other *registration) bool { return other == r })
	})
	for r.users.Load() != 0 {
		time.Sleep(50 * time.Microsecond)
	}
	defer pinned.Add(-r.pinned)
	return r.region.Close()
}
