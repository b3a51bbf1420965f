package comm

import (
	"context"
	"fmt"

	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/mk"
)

// These are the host's steps of a message, which travels in pieces.
//
// A short one is a single eager piece, and its Send does not wait. A longer one begins with a request-to-send. If it lies
// in a segment on the host, the receiver gets it from there, and otherwise eager pieces follow. Between workspaces, a
// request-to-send stands for each bounce. A last, empty piece vouches for what the receiver has fetched.

// window bounds the cost of the pieces that one member has sent another, and that one has not been heard to take.
const window = 1 << 20

// The header of a piece.
const (
	headerCount = iota // with headerElem, the message's label
	headerElem
	headerTicket  // twice that, and 1 more if no piece follows
	headerSegment // with headerOffset, where to get the message
	headerOffset
	headerBytes // of a bounce
)

// A reader is a Recv's place in its pieces.
type reader struct {
	in         match.Message
	unfinished bool // the sender is to hear when in has been finished with
}

// awaitPeer is await, but gives up if the peer has closed without the other end of the message.
func (m *message) awaitPeer(done func() bool) error {
	abandoned := false
	err := m.await(context.Background(), m.String, m.peer, func() bool {
		abandoned = m.ticket >= m.order.limit
		return abandoned || done()
	})
	if abandoned {
		return unmatched{m.team.Members().Name(m.peer)}
	}
	return err
}

// post sends a piece once the window has room. It waits until a request-to-send has been finished with.
func (m *message) post(sort match.Sort, payload []byte, last bool, source rma.Addr, bytes int) error {
	if err := m.awaitPeer(func() bool { return m.messages.HasRoom(m.peer, len(payload)) }); err != nil {
		return err
	}
	ticket := 2 * m.ticket
	if last {
		ticket++
	}
	mark, err := m.messages.Send(m.peer, sort, payload,
		m.label.count, m.label.elem, ticket, uint64(source.Segment), uint64(source.Offset), uint64(bytes))
	if err != nil || sort == match.Eager {
		return err
	}
	return m.awaitPeer(func() bool { return m.messages.Finished(m.peer, mark) })
}

// transfer sends or receives the bytes of the message from an offset on, which is a multiple of eagerBytes.
func (m *message) transfer(data []byte, at int) error {
	last := at+len(data) == m.buf.Len()
	if !m.sends {
		return m.read(data, at, last)
	}
	if err := m.team.Broken(); err != nil { // as a short one would not notice
		return err
	}
	if at == 0 && m.buf.Len() > eagerBytes {
		var source rma.Addr
		if m.kind == mk.Host {
			source = m.table.LocateBuf(m.buf)
		}
		if err := m.post(match.RequestToSend, nil, false, source, 0); err != nil {
			return err
		}
		if source.Segment != 0 {
			data = nil
		}
	}
	for ; len(data) > eagerBytes; data = data[eagerBytes:] {
		if err := m.post(match.Eager, data[:eagerBytes], false, rma.Addr{}, 0); err != nil {
			return err
		}
	}
	return m.post(match.Eager, data, last, rma.Addr{}, 0)
}

// offerBounce returns once the peer has emptied a bounce.
func (m *message) offerBounce(bytes int, last bool) error {
	if err := m.post(match.RequestToSend, nil, false, rma.Addr{}, bytes); err != nil || !last {
		return err
	}
	return m.post(match.Eager, nil, true, rma.Addr{}, 0)
}

// finish is done with the piece in hand, if there is one.
func (m *message) finish() error {
	if !m.unfinished {
		return nil
	}
	m.unfinished = false
	m.in.Data.Return(nil)
	return m.messages.Finish(&m.in)
}

// next takes a piece, which is to have so many bytes in its payload and in a bounce.
func (m *message) next(payload, bounce int, last bool) error {
	if err := m.finish(); err != nil {
		return err
	}
	if err := m.awaitPeer(func() bool { return m.messages.Take(m.peer, &m.in) }); err != nil {
		return err
	}
	m.unfinished = true
	h := &m.in.Header
	switch theirs := (label{h[headerCount], h[headerElem]}); {
	case h[headerTicket]/2 != m.ticket: // one of the two was refused a call, for which the other breaks the team
		return m.await(context.Background(), m.String, m.peer, func() bool { return false })
	case theirs != m.label:
		alike := theirs.describe("", 0, false) == m.label.describe("", 0, false)
		return m.team.Mismatch(m.peer, theirs.describe("Send", m.rank, alike), m.rank, m.label.describe("Recv", m.peer, alike)+m.place())
	case len(m.in.Payload()) != payload || h[headerBytes] != uint64(bounce) || (h[headerTicket]%2 == 1) != last:
		return fmt.Errorf("%w: %s sent a piece that is not the next of its message", errs.ErrMismatch, m.team.Members().Name(m.peer))
	}
	return nil
}

// takeBounce gives back the last bounce and waits for the next, or with no bytes for the end.
func (m *message) takeBounce(bytes int) error {
	if err := m.next(0, bytes, bytes == 0); err != nil || bytes > 0 {
		return err
	}
	return m.finish()
}

func (m *message) read(data []byte, at int, last bool) error {
	if at == 0 && m.buf.Len() > eagerBytes {
		if err := m.next(0, 0, false); err != nil {
			return err
		}
	}
	if source := (rma.Addr{Segment: rma.SegmentID(m.in.Header[headerSegment]), Offset: int64(m.in.Header[headerOffset])}); source.Segment != 0 {
		if err := m.table.GetBuf(mk.Of(data), source.Add(at, 1)); err != nil || !last {
			return err
		}
		data = nil
	}
	for more := true; more; more = len(data) > 0 {
		n := min(len(data), eagerBytes)
		if err := m.next(n, 0, last && n == len(data)); err != nil {
			return err
		}
		data = data[copy(data, m.in.Payload()):]
	}
	return m.finish()
}
