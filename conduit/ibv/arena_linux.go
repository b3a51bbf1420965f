package ibv

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
	"github.com/gogex/gogex/internal/sys/raw"
)

// arena is the conduit's own registered memory:
//
//	| buffers to receive in | buffers to send from | hellos | a line to read into |
type arena struct {
	receives, sends int
	pinned          int64 // with what the adapter's library will pin for the queues
	memory          []byte
	region          verbs.Region
}

const (
	// Where memlock is tight, most of it is left to segments.
	fewestReceives, fewestSends = 64, 48
	mostReceives, mostSends     = 2048, 512
	// tight is the memlock limit below which the conduit takes the fewest buffers.
	tight = 128 << 20
)

func (a *arena) open(d *verbs.Device, peers int) (err error) {
	a.receives, a.sends = fewestReceives, fewestSends
	if pinningLimit() >= tight {
		a.receives, a.sends = min(max(peers*credits, 256), mostReceives), min(max(peers*8, 128), mostSends)
	}
	a.receives = min(a.receives, d.SharedDepth)
	size := a.scratchAt() + raw.CacheLine
	queues := int64(peers)*pinnedForPeer + pinnedForQueues
	if err := reservePinning(int64(size) + queues); err != nil {
		return fmt.Errorf("its buffers and %d connections need %d KiB: %w", peers, (int64(size)+queues)>>10, err)
	}
	a.pinned = int64(size) + queues
	a.memory, a.region, err = newBuffers(d, size)
	return err
}

// newBuffers returns registered memory. It is read only after a completion here, so the adapter may fill it in any order.
func newBuffers(d *verbs.Device, size int) ([]byte, verbs.Region, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, verbs.Region{}, fmt.Errorf("mapping %d bytes for its buffers: %w", size, err)
	}
	_ = unix.Madvise(memory, unix.MADV_DONTFORK) // whatever the library does: no child needs them
	region, err := d.Register(uintptr(raw.Data(memory)), size, verbs.LocalWrite|verbs.Relaxed)
	if err != nil {
		return nil, region, errors.Join(fmt.Errorf("registering %d KiB for its buffers: %w", size>>10, explainPinning(err)), unix.Munmap(memory))
	}
	return memory, region, nil
}

func (a *arena) close() error {
	if pinned.Add(-a.pinned); a.memory == nil {
		return nil
	}
	return errors.Join(a.region.Close(), unix.Munmap(a.memory))
}

func (a *arena) receive(i int) []byte { return a.memory[i*fragment:][:fragment] }
func (a *arena) send(i int) []byte    { return a.receive(a.receives + i) }
func (a *arena) hellos() []byte       { return a.memory[(a.receives+a.sends)*fragment:][:mailboxBytes] }
func (a *arena) scratchAt() int       { return (a.receives+a.sends)*fragment + mailboxBytes }

func (a *arena) span(b []byte) verbs.Span {
	return verbs.Span{Addr: uintptr(raw.Data(b)), Length: uint32(len(b)), Key: a.region.LocalKey}
}

// pool is the send buffers that are free.
type pool struct {
	mu   sync.Mutex
	free []int
}

// take fills into with buffers and reports true, or takes none. It leaves thrice as many as the taker already holds, so
// that a few peers which have stopped cannot keep them from the others.
func (p *pool) take(into []int, held int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	left := len(p.free) - len(into)
	if left < 3*held {
		return false
	}
	copy(into, p.free[left:])
	p.free = p.free[:left]
	return true
}

func (p *pool) give(buffer int) {
	p.mu.Lock()
	p.free = append(p.free, buffer)
	p.mu.Unlock()
}

// pinned is the bytes that this process's conduits have registered or set aside.
var pinned atomic.Int64

// raisePinningLimit takes all that the hard limit allows, which needs no privilege.
func raisePinningLimit() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur < limit.Max {
		limit.Cur = limit.Max
		_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit) // the old limit is named if it gets in the way
	}
}

// pinningLimit returns how many bytes the kernel lets this process pin.
func pinningLimit() int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur > math.MaxInt64 || exempt() {
		return math.MaxInt64
	}
	return int64(limit.Cur)
}

// exempt reports whether the process has the capability that lifts the limit. In a user namespace it does not count.
func exempt() bool {
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil {
		return false
	}
	users, err := os.ReadFile("/proc/self/uid_map")
	return sets[0].Effective>>unix.CAP_IPC_LOCK&1 != 0 && (err != nil || strings.Contains(string(users), "4294967295"))
}

const raiseMemlock = "raise the hard limit (ulimit -l) in limits.conf or with LimitMEMLOCK for the daemon that starts the ranks, " +
	"or give a container the capability IPC_LOCK"

// explainPinning adds the way out to an error that the memlock limit may have caused.
func explainPinning(err error) error {
	limit := pinningLimit()
	if limit == math.MaxInt64 || !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) {
		return err
	}
	return fmt.Errorf("%w: the memlock limit is %d KiB; %s", err, limit>>10, raiseMemlock)
}

// What mlx5's library pins for one connection, with its share of the completion queue, and for the other queues. It is
// set aside at the start, as a connection that cannot be made later fails its peer. Each queue takes whole pages.
var pinnedForPeer, pinnedForQueues = int64(raw.RoundUp(80<<10, os.Getpagesize())), int64(max(256<<10, 8*os.Getpagesize()))

// reservePinning counts bytes that are about to be pinned, if they fit.
func reservePinning(bytes int64) error {
	limit := pinningLimit()
	if pinned.Add(bytes) <= limit {
		return nil
	}
	return fmt.Errorf("the memlock limit is %d KiB, of which %d are taken; %s", limit>>10, pinned.Add(-bytes)>>10, raiseMemlock)
}
