package smp

import (
	"math/bits"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A ring carries one lane from one rank to another. Positions count bytes and never wrap.
//
//	| consumed (8 bytes, padded to 128) | record | record | ... |
//
// A record starts on a cache line, so a small message and the news of it cross between cores together:
//
//	63            32  31   30   29   28       0
//	| line number   | 1 | more | skip | length | message bytes ...
//
// The line number tells a new record from one of the previous lap.
const (
	ringControl = 128
	recordWord  = 8
	line        = raw.CacheLine

	flagMore   = 1 << 30 // the message goes on in the next record
	flagSkip   = 1 << 29 // no message: the next record is at the ring's start
	lengthMask = flagSkip - 1
)

func stamp(position uint64) uint64 { return position/line<<32 | 1<<31 }

type ring struct {
	consumed *atomic.Uint64 // publishes that the reader has done with every byte before it
	data     unsafe.Pointer
	size     uint64 // a power of two
}

func ringAt(p unsafe.Pointer, size int) ring {
	return ring{consumed: (*atomic.Uint64)(p), data: unsafe.Add(p, ringControl), size: uint64(size)}
}

func (r *ring) at(position uint64) unsafe.Pointer { return unsafe.Add(r.data, position&(r.size-1)) }

func (r *ring) word(position uint64) *atomic.Uint64 { return (*atomic.Uint64)(r.at(position)) }

// maxRecord returns the longest message that a ring takes in one record. A record, a skip before it and the quarter
// that the reader may not have reported fit together, so a writer never waits on an empty ring.
func maxRecord(ringSize int) int { return ringSize/4 + 2*line - recordWord }

func recordSize(length int) uint64 { return uint64(raw.RoundUp(recordWord+length, line)) }

// writer is the sending end of a ring.
type writer struct {
	ring
	tail  uint64
	limit uint64 // a stale copy of consumed+size
	// Lines before this position may start with old message bytes, which could pass for a record.
	dirtyUntil uint64
}

// reserve returns room for a record of length bytes, or nil.
func (w *writer) reserve(length int) unsafe.Pointer {
	size, skip := recordSize(length), uint64(0)
	if left := w.size - w.tail&(w.size-1); size > left {
		skip = left
	}
	// One line more, so that commit may clear the next record's word.
	if end := w.tail + skip + size + line; end > w.limit {
		if w.limit = w.consumed.Load() + w.size; end > w.limit {
			return nil
		}
	}
	if skip != 0 {
		raw.StoreRelease(w.word(w.tail), stamp(w.tail)|flagSkip)
		w.tail += skip
		w.dirtyUntil = w.tail + w.size
	}
	return unsafe.Add(w.at(w.tail), recordWord)
}

// commit publishes the record that reserve made room for.
func (w *writer) commit(length int, flags uint64) {
	start, size := w.tail, recordSize(length)
	w.tail += size
	if w.tail < w.dirtyUntil {
		raw.StoreRelease(w.word(w.tail), 0)
	}
	if size > line {
		w.dirtyUntil = w.tail + w.size
	}
	raw.StoreRelease(w.word(start), stamp(start)|flags|uint64(length)) // publishes the message bytes
}

// reader is the receiving end of a ring.
type reader struct {
	ring
	head     uint64
	reported uint64 // the last value stored in consumed
}

// peek returns the next record's word, and whether it has been published.
func (r *reader) peek() (uint64, bool) {
	word := r.word(r.head).Load()
	return word, (word^stamp(r.head))>>31 == 0
}

func (r *reader) body(word uint64) []byte {
	return raw.At(unsafe.Add(r.at(r.head), recordWord), int(word&lengthMask))
}

// advance passes the record, and reports whether it told the writer of new room. It does so only every quarter
// lap, to keep that line out of the common path.
func (r *reader) advance(word uint64) bool {
	if word&flagSkip != 0 {
		r.head += r.size - r.head&(r.size-1)
	} else {
		r.head += recordSize(int(word & lengthMask))
	}
	if r.head-r.reported < r.size/4 {
		return false
	}
	r.reported = r.head
	r.consumed.Store(r.head)
	return true
}

// layout places the parts of the memory that a host's ranks share. It is sparse: a ring costs nothing until its
// first message.
//
//	| mailbox of each rank | rings, by receiver, sender and lane | commons |
type layout struct {
	base     unsafe.Pointer
	ranks    int
	ringSize int
}

// mailbox is how a rank is woken and told of new senders. A bitmap of the rings to watch follows it, with a bit for
// each sender and lane.
type mailbox struct {
	asleep   atomic.Uint32 // a futex; 1 while the rank wants to be woken
	refusal  atomic.Uint32 // the errno with which the rank fails to accept hand-overs, or 0
	_        [120]byte
	contacts atomic.Uint64 // counts the times that a sender has set its bit, and publishes the bits
}

// defaultRingSize keeps a rank's rings to 4 MiB until each is down to 16 KiB.
func defaultRingSize(ranks int) int {
	share := max(4<<20/(2*ranks), 1)
	return min(max(1<<(bits.Len(uint(share))-1), 16<<10), 256<<10)
}

func (l layout) bitmapWords() int { return (2*l.ranks + 63) / 64 }

func (l layout) mailboxSize() int {
	return raw.RoundUp(int(unsafe.Sizeof(mailbox{}))+8*l.bitmapWords(), 128)
}

func (l layout) ringOffset(index int) int {
	return l.ranks*l.mailboxSize() + index*(ringControl+l.ringSize)
}

func (l layout) commonsOffset() int {
	return raw.RoundUp(l.ringOffset(2*l.ranks*l.ranks), os.Getpagesize())
}

func (l layout) mailbox(slot int) *mailbox {
	return (*mailbox)(unsafe.Add(l.base, slot*l.mailboxSize()))
}

func (l layout) bitmap(slot int) []atomic.Uint64 {
	first := unsafe.Add(unsafe.Pointer(l.mailbox(slot)), unsafe.Sizeof(mailbox{}))
	return unsafe.Slice((*atomic.Uint64)(first), l.bitmapWords())
}

func (l layout) ring(from, to int, lane conduit.Lane) ring {
	return ringAt(unsafe.Add(l.base, l.ringOffset(2*(to*l.ranks+from)+int(lane))), l.ringSize)
}

// wake ends the rank's sleep. The caller has published its news and fenced.
func (m *mailbox) wake() {
	if m.asleep.Load() != 0 {
		m.wakeSleeper()
	}
}

func (m *mailbox) wakeSleeper() {
	if m.asleep.Swap(0) != 0 {
		doorbell.FutexWake(&m.asleep)
	}
}
