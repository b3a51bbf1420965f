package shm

import (
	"runtime"
	"sync"
)

const (
	quarantineRegions = 1024
	quarantineBytes   = 1 << 40
)

// A quarantine keeps the regions closed last reachable, and so mapped, for the sake of code that has an address in
// one but not the *Region. A region is unmapped when it has left the quarantine and nothing else refers to it.
type quarantine struct {
	mu      sync.Mutex
	regions []*Region // oldest first
	bytes   int

	// What has left since the collector last found a region unreachable.
	leftRegions, leftBytes int
}

var closedRegions quarantine

func (q *quarantine) add(r *Region) {
	runtime.AddCleanup(r, q.release, r.pages)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.regions = append(q.regions, r)
	q.bytes += r.length
	for len(q.regions) > quarantineRegions || q.bytes > quarantineBytes && len(q.regions) > 1 {
		length := q.regions[0].length
		q.regions[0] = nil
		q.regions = q.regions[1:]
		q.bytes -= length
		q.leftRegions++
		q.leftBytes += length
	}
	// The collector paces itself by the Go heap, in which a region weighs next to nothing.
	if q.leftRegions > 4*quarantineRegions || q.leftBytes > quarantineBytes {
		q.leftRegions, q.leftBytes = 0, 0
		go runtime.GC()
	}
}

func (q *quarantine) release(p pages) {
	p.unmap()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.leftRegions, q.leftBytes = 0, 0
}
