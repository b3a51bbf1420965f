package shm

import (
	"runtime"
	"slices"
	"sync"
	"weak"

	"golang.org/x/sys/unix"
)

const (
	quarantineRegions = 1024
	quarantineBytes   = 1 << 40
	// limitShare is the fraction of ulimit -v that closed regions may take, in quarantine and again after it.
	limitShare = 32
)

// A Lease keeps a region's addresses mapped for as long as it is reachable.
type Lease struct{ pages }

// A quarantine keeps the regions closed last mapped, for the sake of code that has an address in one but no Lease. A
// region is unmapped when it has left the quarantine and the collector has found its Lease unreachable.
type quarantine struct {
	collecting sync.Mutex

	mu    sync.Mutex
	held  []*Lease // oldest first
	bytes int      // in those
	left  []leaver

	// What has left since the last collection.
	leftRegions, leftBytes int
}

type leaver struct {
	pages
	lease weak.Pointer[Lease]
}

var closedRegions quarantine

// limitOn returns a resource's limit in bytes, if it has one.
func limitOn(resource int) (bytes int, limited bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil || limit.Cur > MaxSize {
		return MaxSize, false
	}
	return int(limit.Cur), true
}

// allowance returns how many bytes of addresses closed regions may take, and whether a ulimit sets that.
func allowance() (bytes int, limited bool) {
	total, limited := limitOn(unix.RLIMIT_AS)
	return min(total/limitShare, quarantineBytes), limited
}

func (q *quarantine) add(lease *Lease) {
	bytes, _ := allowance()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held = append(q.held, lease)
	q.bytes += lease.length
	wasDue := q.due(bytes)
	if q.shrink(bytes); !wasDue && q.due(bytes) {
		go q.collect(bytes)
	}
}

// shrink lets the oldest regions leave, until the rest have no more than so many bytes. The caller holds q.mu.
func (q *quarantine) shrink(bytes int) {
	for len(q.held) > quarantineRegions || q.bytes > bytes {
		lease := q.held[0]
		q.held[0], q.held = nil, q.held[1:]
		q.bytes -= lease.length
		q.left = append(q.left, leaver{lease.pages, weak.Make(lease)})
		q.leftRegions++
		q.leftBytes += lease.length
	}
	if len(q.left) > 0 && q.left[0].gone() { // the program's own collections have got that far
		q.sweep()
	}
}

func (l leaver) gone() bool { return l.lease.Value() == nil }

// sweep unmaps what nobody holds. The caller holds q.mu.
func (q *quarantine) sweep() {
	q.left = slices.DeleteFunc(q.left, func(l leaver) bool {
		gone := l.gone()
		if gone {
			l.unmap()
		}
		return gone
	})
	q.leftRegions = min(q.leftRegions, len(q.left))
}

// due reports whether to run the collector, which paces itself by the Go heap, where a region weighs next to nothing.
// The caller holds q.mu.
func (q *quarantine) due(bytes int) bool {
	return q.leftRegions > 4*quarantineRegions || q.leftBytes > bytes
}

// collect unmaps what it can, if more than so many bytes have left.
func (q *quarantine) collect(bytes int) {
	q.collecting.Lock()
	defer q.collecting.Unlock()
	q.mu.Lock()
	due := q.due(bytes)
	if due {
		q.leftRegions, q.leftBytes = 0, 0
	}
	q.mu.Unlock()
	if due {
		runtime.GC()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.sweep()
	}
}

// makeRoom precedes a mapping. Under a limit it waits for any collection that is due, since Go dies if its heap
// cannot grow.
func (q *quarantine) makeRoom() {
	if bytes, limited := allowance(); limited {
		q.collect(bytes)
	}
}

// empty unmaps all that it can, and reports whether there was anything to try.
func (q *quarantine) empty() bool {
	q.mu.Lock()
	q.shrink(0)
	some := len(q.left) > 0
	q.mu.Unlock()
	if some {
		q.collect(-1)
	}
	return some
}
