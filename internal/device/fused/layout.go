package fused

import (
	"structs"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// Limits.
const (
	MaxMembers  = mk.MaxSources
	MaxChannels = 32
	Orders      = 1 + 2*MaxMembers
	// PieceBytes is the longest record in a FIFO, and the longest Send that does not wait for its Recv.
	PieceBytes = 64 << 10

	// MaxHalves is the most Sends or Recvs in one lane of a group.
	MaxHalves = 1024
	// InlineHalves is the most that a group's launch has in its parameters. More are first stored in a table for each order,
	// which no earlier group must still be reading.
	InlineHalves = 40

	pairChannels = 4
)

// A workspace is device memory that every member maps:
//
//	| header | two boxes for each channel | pairChannels FIFOs for each member |
//
// A barrier with an even epoch offers a channel's first box, and the next its second. Passing one shows that everybody
// has finished with the box before.
//
// A FIFO holds this member's Sends. A record is a Signature and a piece, each padded to recordAlign. It starts at its
// position modulo fifoBytes, and may run on past that. Beyond its reach, a member's first two FIFOs have the tables of the
// Sends to that member and of the Recvs from it.
const (
	HeaderBytes = 128 << 10
	boxBytes    = 128 << 10
	fifosAt     = HeaderBytes + MaxChannels*2*boxBytes
	fifoBytes   = 640 << 10
	fifoStride  = 768 << 10
	recordAlign = 64
)

// WorkspaceBytes returns the size of the workspace in a team of so many members.
func WorkspaceBytes(members int) int { return PairAt(members) }

// PairBytes is the room that a workspace has for the Sends to one member.
const PairBytes = pairChannels * fifoStride

// PairAt returns where that starts.
func PairAt(member int) int { return fifosAt + member*PairBytes }

type header struct {
	_            structs.HostLayout
	orders       [64]orderState
	channels     [MaxChannels]channelState
	sends, recvs [MaxMembers][pairChannels]channelState // by peer
	flags        [MaxChannels][MaxMembers]flag          // by the member that writes it
}

const _ = uint(HeaderBytes - unsafe.Sizeof(header{}))

type orderState struct {
	_       structs.HostLayout
	broken  atomic.Uint64 // 1 once a block has given up. The first to set it may report a Cause
	serial  atomic.Uint64 // as in Control
	runs    atomic.Uint64 // as in Control
	arrived atomic.Uint64 // blocks of the running launch that have ended
	met     atomic.Uint64 // where the blocks of a lane meet between its messages, on a GPU
	cleared atomic.Uint64 // on a GPU, runs+1 once the first block has found that the host lets the launch go on
	_       [2]uint64
}

type channelState struct {
	_        structs.HostLayout
	busy     atomic.Uint64 // 1 while a block has the channel
	position uint64        // the epoch of the last barrier, or the bytes that have passed this end of the FIFO
	_        [6]uint64
	other    atomic.Uint64 // the position of the FIFO's other end, which the peer writes
	_        [7]uint64
}

type flag struct {
	_          structs.HostLayout
	epoch      atomic.Uint64
	_          [7]uint64
	signatures [2]Signature // by the epoch's parity, for a launch's first barrier
}

// A Cause is why a kernel has given up by itself.
type Cause = uint64

// The causes.
const (
	Mismatch Cause = 1 + iota // the member Control.Peer has the signature Control.Theirs
	Earlier                   // the stream had failed
	Overlap                   // another launch of the order is running, which takes a graph
	Counts                    // Theirs has the ends of a part that differ: the sender, its bytes, the receiver and its bytes
)

// A Control is pinned host memory, through which one order's kernels and the host talk. Gates only read it.
type Control struct {
	_ structs.HostLayout

	// Release is the host's. Once it is not 0, kernels give up and leave. One from a graph leaves only if it is more than
	// Runs, as the host must learn of each.
	Release atomic.Uint64
	_       [7]uint64

	Runs    atomic.Uint64 // launches that have ended, in any way. It is stored after Serial
	Serial  atomic.Uint64 // of the last launch that ended well, outside a graph
	Waiting atomic.Uint64 // Runs+1 once the running launch has waited for long, or given up. It publishes Late and Own
	Late    atomic.Uint64 // the member that it waited for
	Cause   atomic.Uint64 // publishes Peer, Own and Theirs
	Peer    atomic.Uint64
	_       [2]uint64

	Own, Theirs [4]atomic.Uint64 // Signatures
}

// ControlBytes is the size of a Control.
const ControlBytes = int(unsafe.Sizeof(Control{}))

// Reset readies the orders' Controls, and returns what the workspace is to start with. Runs start at 1, so that a Release of
// 1 lets no graph's kernel leave.
func Reset(controls []Control) []byte {
	h := new(header)
	clear(controls)
	for order := range controls {
		h.orders[order].runs.Store(1)
		controls[order].Runs.Store(1)
	}
	return raw.BytesOf(h)
}

// Load reads one of a Control's signatures.
func Load(words *[4]atomic.Uint64) (s Signature) {
	for i := range s {
		s[i] = words[i].Load()
	}
	return s
}

func store(words *[4]atomic.Uint64, s Signature) {
	for i := range s {
		words[i].Store(s[i])
	}
}
