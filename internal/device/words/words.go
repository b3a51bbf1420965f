// Package words is the protocol of the kernel that signals, waits on and updates words of device memory. It has the kernel's
// parameters and the layout of the pinned memory through which that and the host talk. Package kernels has its source.
//
// A GPU's driver may block every call until a waiting stream has gone on. If that stream waits for another rank, whose put
// or signal this process must first land, the two would wait for ever. So a kernel that waits also serves an [Inbox], in which
// the host leaves such work without calling the driver.
//
// Invariants:
//   - A command is run once, by the kernel that claims its number.
//   - A kernel that gives up has had its stream failed first.
package words

import (
	"structs"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/mk"
)

// An Op is what a command does.
type Op uint64

// The operations. All but Nothing and Copy are atomic, and give the word's old value.
const (
	Nothing Op = iota
	Copy
	Swap // of 8 bytes
	Add  // likewise
	CompareAndSwap
)

// Atomics is the state of an open device that can update its memory atomically while kernels run.
type Atomics interface {
	// Atomic works on an aligned word of 4 or 8 bytes, and waits for no stream. It may give errors.ErrUnsupported, always.
	Atomic(word mk.Span, op Op, value, want uint64) (old uint64, err error)
}

// Mapped is Atomics that the host's own instructions do. They cost little, and work on imported memory too.
type Mapped interface {
	Atomics
	Load(word mk.Span) (uint64, error)
}

// A GPUID is equal for devices whose kernels take turns, and so must not spin for one another.
type GPUID = [16]byte

// A GPU is the state of an open device that has the kernel.
type GPU interface {
	Atomics
	ID() (GPUID, error)
	Inbox() *Inbox
	// Prepare loads the kernel, which may wait for the device the first time.
	Prepare() error
	// LaunchWords enqueues the kernel, as a hook of mk.Class would. It follows a Prepare that has succeeded.
	LaunchWords(stream any, c Call) error
	// CanSignal reports whether a kernel on the owner, which is polling a word, sees what one here does to it.
	CanSignal(owner GPUID, coherent bool, mode Mode) bool
	// Crowded reports whether a stream may share a hardware queue with the blocking copies.
	Crowded() bool
	// Fault returns the device's failure, if that is known. It never waits.
	Fault() error
}

// A Mode is what a launch does.
type Mode uint64

// The modes.
const (
	Serve     Mode = iota // runs the command that is in the inbox, if there is one
	Wait                  // serves the inbox until the word is in range. With no word, until the slot is released
	Peek                  // tells the slot the word's value
	SignalSet             // tells the slot, if there is one, the new value
	SignalSum             // likewise
)

// Scalars is the kernel's parameters, apart from addresses.
type Scalars struct {
	_ structs.HostLayout

	Mode Mode
	// Value is a signal's. A wait is for one from Value to Most or, if Outside is 1, for any other.
	Value, Most, Outside uint64
	// Number is at least the word FailedAt if the stream has failed. A signal is then left out, and a wait for a word ends.
	Number uint64
	// Replayed is 1 in a graph, whose stream the host does not know. A launch that may not go on then waits to be released,
	// and a Wait with no word does only that.
	Replayed uint64
}

// A Call is one launch. Word and Slot may be empty.
type Call struct {
	Scalars
	Word, Slot, FailedAt mk.Span
}

// A Slot is pinned memory through which one launch, or each replay of it, talks to the host. It starts as zeros.
type Slot struct {
	_ structs.HostLayout

	// These are the host's.
	Release atomic.Uint64 // a kernel leaves if this is at least its Waiting
	Refused atomic.Uint64 // 1 once a replay's memory may be gone

	Waiting atomic.Uint64 // is raised as a kernel begins to wait for long, and again as it leaves
	Ended   atomic.Uint64 // 1 once a Wait has
	Known   atomic.Uint64 // 1 once there is a Value, which it publishes. In a graph, once a replay may not go on
	Value   atomic.Uint64
	_       [2]uint64
}

// SlotBytes is the size of a Slot.
const SlotBytes = int(unsafe.Sizeof(Slot{}))
