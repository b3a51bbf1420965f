// Package fused is the protocol by which one kernel does a whole collective, Send or Recv between devices that map one
// another. It has the kernel's parameters, the layout of its memory, and [Run], which is the kernel in Go. Package
// kernels has the same for GPUs.
//
// Each block of a launch is a channel. It moves its own part of the data, and waits only for the same channel of other
// members. Flags are pushed and data is pulled. Epochs are kept on the device, so a graph can replay a launch.
//
// Invariants:
//   - A kernel takes no data before it has found the sender's signature equal to its own.
//   - A kernel that cannot finish says so in its [Control], and stays until the host releases it. So the host fails the
//     stream before later work can use the result.
//   - Once a block has given up, no later kernel of its order touches another member's memory, or its own boxes.
package fused

import (
	"structs"

	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A Shape is what a launch does. Src and Dst are one block long, unless they are said to have one for each member.
type Shape uint64

// The shapes. Where Dst is absent, the member only contributes.
const (
	Gate          Shape = iota // waits for the launch with the same Serial, which is on another stream
	Barrier                    // only compares signatures
	OneShot                    // reduces all of every member's Src
	TwoShot                    // reduces one share, and then fetches the other members' shares
	ReduceScatter              // Src has a block for each member
	AllGather                  // Dst has a block for each member
	AllToAll                   // both have
	Broadcast                  // fetches Peer's Src
	Spread                     // a Broadcast in two shots, which spares the root's link
	Send                       // to Peer
	Recv                       // from Peer

	// These have a kernel of their own. Their buffers are divided by a Call's offsets. Src has Block bytes, and Dst To.
	AllToAllV  // compares the two ends of every part
	Scatter    // an AllToAllV in which every Dst has one length
	AllGatherV // all of Src is for every member
)

// A Signature is what members must agree on: three words for the call, and a tag for its place in its order.
type Signature [4]uint64

// Scalars is the kernel's parameters, apart from addresses.
type Scalars struct {
	_ structs.HostLayout

	Signature        Signature
	Shape            Shape
	Channels         uint64 // the launch's blocks
	Rank, Size, Peer uint64
	Type, Op         uint64 // mk's
	Partial          uint64 // 1 if a ReduceScatter of 16-bit floats is to give float32s, unrounded
	Block            uint64 // bytes
	// Of a buffer with a block for each member, only the bytes from From up to To are there, and its address is that of
	// byte From. Only an AllGather has a From, and an AllToAll lacks nothing. They also bound the Dst of two shots.
	From, To uint64
	Order    uint64 // see Collectives
	Serial   uint64 // counts the order's launches from 1; 0 in a graph
	Number   uint64 // the stream has failed before the launch if its word FailedAt is at most this
}

// A Call is one launch. Dst and Src may be empty, and may be pinned host memory.
type Call struct {
	Scalars
	Workspaces        []mk.Span // by member
	Dst, Src          mk.Span
	Control, FailedAt mk.Span // pinned
	Host              Host
	DstAt, SrcAt      []int // from AllToAllV on: where each member's part starts, and the end. They never change
}

// A Device is the state of an open device that has the kernel.
type Device interface {
	// Fused describes the kernel, or says why it cannot be had. It is called after a stream has been made.
	Fused() (Traits, error)
	// Launch enqueues the kernel, as a hook of mk.Class would. It does not keep the Call.
	Launch(stream any, c *Call) error
	// LaunchGroup is Launch for lanes of Sends or Recvs, which run side by side. Each lane is of an order of its own, and
	// runs as its Calls would on a stream of their own. The first may be a Gate.
	LaunchGroup(stream any, lanes [][]Call) error
	// Fault returns the device's failure, if that is known. It never waits, so it may first learn of one in a later call.
	Fault() error
}

// A Relay is a Device with a copy that learns its ends only when its stream gets there.
type Relay interface {
	// Relay enqueues the copy that a pinned Errand will then describe.
	Relay(stream any, errand mk.Span) error
	// Errand describes a copy, and does not call the driver.
	Errand(dst, src mk.Span) Errand
}

// An Errand is a copy between addresses. The zero value is none.
type Errand struct {
	_               structs.HostLayout
	Dst, Src, Bytes uint64
}

// Traits is what members must know of one another's devices.
type Traits struct {
	// GPU is equal for members whose kernels take turns on one device, and so must not wait for one another. It is zero
	// if kernels always run side by side.
	GPU      [16]byte
	Channels int  // the most that pay, up to MaxChannels
	InGo     bool // the kernel is Run, which calls the Host, so nobody need poll its Control
}

// Host is what a kernel in Go calls where one on a GPU spins.
type Host interface {
	// Attend returns once ready. Meanwhile it acts on what the kernel has put in its Control. late is the member that the
	// kernel waits for, or -1 for a gate.
	Attend(late int, ready func() bool)
	// Fail takes the place of a launch that has failed, or whose stream had.
	Fail(cause error, earlier bool)
	// Wake follows a store that a member, or this member's host, may be waiting for.
	Wake(member int)
}

// Collectives is the order of a team's collectives. The launches of one order never overlap.
const Collectives = 0

// SendsTo returns the order of the Sends to a member.
func SendsTo(peer int) int { return 1 + peer }

// RecvsFrom returns the order of the Recvs from a member.
func RecvsFrom(peer int) int { return 1 + MaxMembers + peer }

// channelBytes is the least that repays a channel of its own: one 128-bit access by each of 512 threads.
const channelBytes = 8 << 10

// SetChannels chooses how many channels share the Block.
func (s *Scalars) SetChannels(most int) {
	bytes, each := s.Block, uint64(channelBytes)
	switch s.Shape {
	case Send, Recv:
		most, each = min(most, pairChannels), PieceBytes
	case AllToAllV: // members must choose alike, and know no length in common
		bytes = MaxChannels * each
	case Scatter, AllGatherV:
		bytes = s.To
	default:
	}
	s.Channels = max(min((bytes+each-1)/each, uint64(most)), 1)
}

// share returns part i of n bytes that are cut into so many parts, at multiples of 16. Later ones may be empty.
func share(n, parts, i int) (at, bytes int) {
	each := raw.RoundUp((n+parts-1)/parts, 16)
	at = min(i*each, n)
	return at, min(each, n-at)
}
