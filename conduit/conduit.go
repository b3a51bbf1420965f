// Package conduit is how a transport plugs in to gogex. A program that only chooses one, with gexrun's -conduit flag,
// does not need it.
//
// To add a transport, call [Register] with a [Provider]. When a job starts, the provider opens an [Endpoint] on each
// rank, and the runtime passes the endpoints' address cards around. Each pair of ranks then uses the most preferred
// conduit that reaches from one to the other. Package conduittest checks a conduit, and docs/conduits.md walks through one.
//
// A conduit delivers messages between two ranks exactly once, on two lanes that are each in order and have buffers
// of their own. It delivers a request only while it has room for a reply to that peer, and always delivers replies.
// So a flood slows its sender and cannot deadlock. Everything else, RMA included, is written once over these
// messages. An endpoint that can do more also implements [RDMA], [KindHooks], [SharedMemory], [Starter], [Negotiator],
// [Linker] or [DatagramCounter].
package conduit

import "github.com/gogex/gogex/internal/core/errs"

// Limits on a message, which has a head of at least one word and then a payload.
const (
	MaxHead    = 14       // words
	MaxPayload = 64 << 10 // bytes
	MaxMessage = 8*MaxHead + MaxPayload
)

// Lane is one of the two ordered streams from one rank to another.
type Lane uint8

// The lanes.
const (
	Request Lane = iota
	Reply
)

// Conduit moves messages. Peers are named by their ranks in the job. Methods may be called from any goroutine and at
// the same time, except as noted.
type Conduit interface {
	// Send copies the message made of head and payload, or returns false if the lane is full. It never blocks
	// and keeps neither slice. Calls for one peer and lane do not overlap. Replies are sent only within Poll.
	Send(peer int, lane Lane, head []uint64, payload []byte) bool
	// CanReply reports whether Send would take any reply to peer now. It is called only within Poll.
	CanReply(peer int) bool
	// Piece returns the payload size into which bulk data is best cut, from 4 KiB to MaxPayload.
	Piece() int
	// Poll delivers what has arrived, moves on what is pending, and reports whether there was any. It never blocks.
	// Calls do not overlap.
	Poll(sink Sink) bool

	// Drop gives up on a peer that has failed, whose messages need no longer be sent or delivered. It may be repeated,
	// and may be called from within the sink.
	Drop(peer int)

	// Arm makes the next Sleep end at anything that gives Poll work or frees room in a lane. One goroutine calls
	// Arm, then Poll, then Sleep if Poll found nothing, then Disarm.
	Arm()
	// Sleep blocks without using the CPU. It may return early.
	Sleep()
	// Disarm spares peers the cost of waking this rank.
	Disarm()
	// Wake ends the Sleep that follows the latest Arm, whether or not that has begun.
	Wake()
}

// Sink is the runtime, as Poll sees it. A conduit calls it only within Poll, and holds no lock that Send or Drop needs.
type Sink interface {
	// Deliver handles a message: the head's words as they lie in memory, then the payload. The message is 8-byte
	// aligned, and valid until Deliver returns. It returns false for a request that it could not finish; the conduit
	// then delivers that request again, before any later one from the peer.
	Deliver(peer int, lane Lane, message []byte) bool
	// Fail reports a peer that has broken the protocol. A peer that has hung up needs no report: it may just have
	// closed its client first, and the runtime finds out about deaths by itself.
	Fail(peer int, cause error)
	// TimedOut reports a peer that is silent. The runtime first finds out which of the two ranks is cut off.
	TimedOut(peer int, cause error)
	// Transferred reports that a transfer of [RDMA] is done.
	Transferred(peer int, token uint32)
	// Yield has the polling goroutine yield to others once the poll is over.
	Yield()
}

// PeerError returns the error that programs see as a *gex.PeerError. Connect and Fetch give it for a peer that seems dead.
func PeerError(peer int, cause error) error { return &errs.PeerError{Rank: peer, Err: cause} }

// Go starts a goroutine that only carries messages, and runs none of the program's code. Any other goroutine that waits
// for the network might yet act for the program, so the runtime reports no deadlock while there is one.
func Go(f func()) { go carry(f) }

// carry is the frame by which package stall knows such a goroutine.
func carry(f func()) { f() }
