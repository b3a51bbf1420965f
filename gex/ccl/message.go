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
// peer, each message counting 256 bytes more than its length. Two members that send each other more need their Recvs
// on other streams, or one of them to receive first. A longer Send to oneself needs its Recv on another stream: on the
// same one the second call is refused.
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
