package gex

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/mk"
)

// CopyAsync enqueues a Copy on a stream, which may be of any kind. The copy starts when s reaches it, and s goes on when the
// data has landed. Both ends belong to the stream until then.
//
// Like the other Async calls, it checks its arguments, enqueues and returns. A later failure, such as a dead peer, releases the
// stream and shows in [mk.Stream.Sync]. A stream that has failed skips these calls, so it raises no signal for data that may be
// wrong. They can be captured in a CUDA or HIP graph if the stream's GPU reaches all the memory that they name. Otherwise a
// capturing stream gives [errors.ErrUnsupported] with the reason, and the capture stays whole.
func CopyAsync[T any](c *Client, s *mk.Stream, dst, src Ptr[T], n int) error {
	bytes, err := copyLength(n, sizeOf[T]())
	if err != nil {
		return err
	}
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Copies, "CopyAsync", dst.addr, bytes, nil))
	}
	return c.table.CopyAsync(s, dst.addr, src.addr, bytes, sizeOf[T]())
}

// CopyIndexedAsync is CopyAsync of n elements from each src[i] to dst[i]. The lists are read before it returns. No destination
// may overlap another, or another entry's source. If an entry is bad, the error names it and nothing is enqueued.
func CopyIndexedAsync[T any](c *Client, s *mk.Stream, dst, src []Ptr[T], n int) error {
	if m := c.meter; m != nil && len(dst) > 0 {
		defer m.End(c.begin(engine.Copies, "CopyIndexedAsync", dst[0].addr, len(dst)*max(n, 0)*int(sizeOf[T]()), nil))
	}
	return c.table.CopyIndexedAsync(s, addrsOf(dst), addrsOf(src), n, int(sizeOf[T]()))
}

// SignalAsync enqueues a signal, which is raised after all that s has done before it is visible. Its word may be on any rank.
func SignalAsync(c *Client, s *mk.Stream, sig Signal) error {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Signals, "SignalAsync", rma.Addr{}, 0, sig.untyped()))
	}
	return c.table.SignalAsync(s, *sig.untyped())
}

// WaitUntilAsync makes later work on s wait until the word at p, which is this rank's own, compares with v as asked. That work
// sees what the signaller wrote before it signalled. A signal that can never come fails the stream and releases it: after a death
// as in [WaitUntil], and with ErrDeadlock once a rank has been in Client.Close for GEX_PEER_TIMEOUT while all the rest, if any, sync
// such waits. Other deadlocks are found only where no device driver is loaded.
func WaitUntilAsync(c *Client, s *mk.Stream, p Ptr[uint64], cmp Cmp, v uint64) error {
	r, err := cmp.with(v, "WaitUntilAsync")
	if err != nil {
		return err
	}
	return c.table.WaitUntilAsync(s, p.addr, r)
}
