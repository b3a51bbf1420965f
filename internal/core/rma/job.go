package rma

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/sys/shm"
)

// Two things keep a pointer from working in another job. A process never gives two segments of a rank one number,
// and a SegmentID carries a tag. A job of several processes draws its own tag. Those that lie within one process share
// that process's, so that a packed pointer, which has no room for a tag, can be given the right one again.

// A tag is from 1 to maxTag. Zero stands for whichever job uses the pointer.
type tag uint32

const maxTag = 1<<tagBits - 1

// process is what the jobs in this process share.
var process = struct {
	tag      tag
	unpacked atomic.Uint32 // the tag for a packed pointer: that of the live jobs, or of the last; 0 if they differ

	mu      sync.Mutex
	live    map[tag]int
	numbers map[int]uint32 // the last, by rank
}{tag: 1 + rand.N[tag](maxTag), live: map[tag]int{}, numbers: map[int]uint32{}}

// Join gives the table its job. It precedes Init.
func (st *SegmentTable) Join(id bootstrap.Identity) {
	st.tag, st.sharedProcess = process.tag, id.SharedProcess
	if !id.SharedProcess && id.Size > 1 {
		sum := sha256.Sum256(append(id.Secret[:], "pointers"...))
		st.tag = 1 + tag(binary.LittleEndian.Uint32(sum[:])%maxTag)
		shm.ShareHost(id.LocalSize)
	}
	countLive(st.tag, 1)
}

func countLive(t tag, change int) {
	process.mu.Lock()
	defer process.mu.Unlock()
	if process.live[t] += change; process.live[t] <= 0 {
		delete(process.live, t)
	}
	for only := range process.live {
		if len(process.live) > 1 {
			only = 0
		}
		process.unpacked.Store(uint32(only))
	}
}

// nextNumber returns one for a new segment of a rank, or false if they are used up.
func nextNumber(rank int) (uint32, bool) {
	process.mu.Lock()
	defer process.mu.Unlock()
	if process.numbers[rank] == math.MaxUint32-1 {
		return process.numbers[rank], false
	}
	process.numbers[rank]++
	return process.numbers[rank], true
}

func lastNumber(rank int) uint32 {
	process.mu.Lock()
	defer process.mu.Unlock()
	return process.numbers[rank]
}

// UnpackedID returns the id of a segment of this process's job.
func UnpackedID(rank int, number uint32) SegmentID {
	return tag(process.unpacked.Load()).segmentID(rank, number)
}

// Packable reports whether UnpackedID would not turn id into a segment of another job's.
func (id SegmentID) Packable() bool {
	t := tag(process.unpacked.Load())
	if t != 0 {
		return t.owns(id)
	}
	process.mu.Lock()
	defer process.mu.Unlock()
	for t := range process.live {
		if t.owns(id) {
			return true
		}
	}
	return !id.tagged()
}

// owns reports whether a job with the tag may use id.
func (t tag) owns(id SegmentID) bool {
	return id == t.segmentID(id.Rank(), id.Number()) || !id.tagged()
}

// Is reports whether other, which may lack a tag, names the same segment.
func (id SegmentID) Is(other SegmentID) bool {
	return other == id || other == tag(0).segmentID(id.Rank(), id.Number())
}
