package ccl

import (
	"github.com/gogex/gogex/internal/device/comm"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/mk"
)

// Send sends src to a member, which may be this one. Sends and Recvs match in order for each pair and direction, and
// must agree in type and length. They are outside the Comm's order: only their own streams wait.
//
// The stream passes a Send of up to 64 KiB without waiting for its Recv, while less than 512 KiB is waiting for that
// peer, each message counting 256 bytes more than its length. Two members that send each other more need a [Comm.Group],
// their Recvs on other streams, or one of them to receive first. A longer Send to oneself needs its Recv in the same Group
// or on another stream: otherwise the second call is refused.
func Send[T any](c *Comm, src mk.Buf[T], peer int, s *mk.Stream) error {
	return c.do("Send", func(state *comm.Comm) error {
		return state.Send(s, elem.Of[T](), memkind.Untyped(src), peer)
	})
}

// Recv fills dst from a member's next Send to this one.
func Recv[T any](c *Comm, dst mk.Buf[T], peer int, s *mk.Stream) error {
	return c.do("Recv", func(state *comm.Comm) error {
		return state.Recv(s, elem.Of[T](), memkind.Untyped(dst), peer)
	})
}

// Group calls fn, and then enqueues the Sends and Recvs of the same Comm on s that it has made. They run together, so a
// ring or a halo exchange needs one stream, and s goes on when all have ended. Their peers may use Groups or plain calls.
// Those with one peer and direction, of which there may be 1,024, keep their order. Errors number them all from 0, as entries.
//
// Another goroutine's Sends, Recvs and Groups on s become part of this one, and are enqueued when the last Group returns. If
// that fails with another goroutine's messages in it, s fails too. From the first message until they are enqueued, Sync and
// Record on s are refused on any goroutine.
//
// If fn fails or panics, or one of its calls on s is refused, none of them is enqueued, and all keep their places as
// refused calls do. A Send that fn did not reach has no place, so the peer's Recv takes the next message instead: Abort
// the Comm, unless the peer skips it too. A Group within another of the same Comm on s is part of that one. These fail a
// Group too:
//
//   - a collective on s within fn;
//   - a call or a Group of another Comm on s, which is refused;
//   - any other work on s after the first Send or Recv, such as a copy or a launch, since that runs first. NCCL accepts
//     such work. A call through the native handle cannot be seen;
//   - a Send or Recv on another stream after one of the Group's with the same peer and direction;
//   - a Recv whose buffer overlaps that of a Send, or of a Recv from another peer;
//   - a half that differs from its match, if that is in sight: in a message to oneself, or after InitAll.
//
// A Group with peers both on and off the host stages its messages between hosts whole. Their pinned memory is rounded up
// to a power of two, and kept for later calls.
func (c *Comm) Group(s *mk.Stream, fn func() error) error {
	return c.do("Group", func(state *comm.Comm) error { return state.Group(s, fn) })
}
