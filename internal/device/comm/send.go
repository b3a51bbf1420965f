package comm

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/mk"
)

// A message is one end of a Send and its Recv. Within a group that has the kernel, it is one launch. Otherwise it is a
// script, which passes its data through the ring or, if the two ends map each other, through the sender's workspace.
type message struct {
	*call
	sends bool
	peer  int
	label label
	buf   memkind.Buf
	group *group // or nil
	entry int    // its place in that
	reader
}

// eagerBytes is the longest message whose Send does not wait for its Recv.
const eagerBytes = min(wire.MaxPayload, fused.PieceBytes)

// mostBounces bounds the pieces of a message that goes through a workspace. More could fill the stream's queue, and so
// block a Send whose caller has yet to make the Recv that the peer waits for.
const mostBounces = 64

// Send enqueues the sending of a buffer.
func (c *Comm) Send(s *mk.Stream, info *elem.Info, src memkind.Buf, peer int) error {
	return c.startMessage("Send", s, info, "src", src, peer)
}

// Recv enqueues the receiving of a buffer.
func (c *Comm) Recv(s *mk.Stream, info *elem.Info, dst memkind.Buf, peer int) error {
	return c.startMessage("Recv", s, info, "dst", dst, peer)
}

func (c *Comm) startMessage(verb string, s *mk.Stream, info *elem.Info, name string, buf memkind.Buf, peer int) error {
	if err := cmp.Or(c.checkStream(s), c.checkOtherGroup(s, verb), info.Err, c.checkRank("peer", peer), c.checkBuffer(name, buf)); err != nil {
		c.refuseMessage(verb, peer)
		return c.failGroup(s, verb, err)
	}
	m, err := c.newMessage(verb, label{uint64(buf.Len() / info.Size), info.Word()}, buf, peer, s)
	if err != nil {
		return c.failGroup(s, verb, err)
	}
	if c.grouped.Load() {
		if joined, err := m.join(); err != nil {
			c.refuseMessage(verb, peer)
			return err
		} else if joined {
			return nil
		}
	}
	var workspaces []memkind.Buf
	if place, near := c.route.inGroup(peer); near {
		workspaces = []memkind.Buf{c.route.workspaces[c.rank-c.route.first], c.route.workspaces[place]}
	}
	return m.enqueue(m, [2]memkind.Buf{m.buf}, workspaces)
}

func (c *Comm) newMessage(verb string, l label, buf memkind.Buf, peer int, s *mk.Stream) (*message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return nil, errClosed
	}
	m := &message{sends: verb == "Send", peer: peer, label: l, buf: memkind.Kept(buf)}
	if m.call = (&call{Comm: c, job: m, order: &c.pairWith(peer).recvs, stream: s}); m.sends {
		m.order = &c.pairWith(peer).sends
	}
	return m, nil
}

func (m *message) verb() string {
	if m.sends {
		return "Send"
	}
	return "Recv"
}

func (m *message) String() string { return m.label.describe(m.verb(), m.peer, false) + m.place() }

// place follows the description of a group's message.
func (m *message) place() string {
	if m.group == nil {
		return ""
	}
	return fmt.Sprintf(" as entry %d of a Group", m.entry)
}

func (m *message) refuse(c *Comm) { c.refuseMessage(m.verb(), m.peer) }

// enter records the message in the localMatcher, if its other half is in sight.
func (m *message) enter(*call) error {
	if m.family == nil && m.peer != m.rank {
		return nil
	}
	return m.localMatcher.enterMessages(m)
}

func (m *message) link() link {
	if m.sends {
		return link{m.rank, m.peer}
	}
	return link{m.peer, m.rank}
}

// bounces returns the message's pieces, if it is a script that passes them through the sender's workspace.
func (m *message) bounces() (_ staging.Ring, ok bool) {
	_, near := m.route.inGroup(m.peer)
	pieces := staging.Ring{Total: m.buf.Len(), Piece: fused.PairBytes / 2, Width: 1}
	return pieces, near && m.route.direct && m.buf.Len() > eagerBytes && pieces.Pieces() <= mostBounces
}

// launch returns the parameters that are its kernel's own, and that one's buffers.
func (m *message) launch() (s fused.Scalars, dst, src memkind.Buf) {
	s = fused.Scalars{Signature: m.label.signature(), Shape: fused.Send, Peer: uint64(m.peer - m.route.first), Block: uint64(m.buf.Len())}
	if m.sends {
		return s, memkind.Buf{}, m.buf
	}
	s.Shape = fused.Recv
	return s, m.buf, memkind.Buf{}
}

func (m *message) plan(*call) memkind.Plan {
	switch bounces, bounced := m.bounces(); {
	case m.launchesOnly(m.order):
		return m.launchOnly(m.launch())
	case m.kind == mk.Host:
		return m.script(0, 0, func(x script) { x.start(func() error { return m.transfer(m.buf.Local(), 0) })() })
	case bounced:
		return m.script(3*bounces.Pieces()+4, 0, func(x script) { m.bounce(x, bounces) })
	}
	ring := staging.NewRing(m.buf.Len(), 1)
	return m.script(3*ring.Pieces(), ring.Bytes(), func(x script) {
		ring.Run(func(p staging.Piece) func() {
			room := part(x.Ring(), p.Slot, p.Bytes)
			if m.sends {
				x.Copy(room, part(m.buf, p.At, p.Bytes))
			}
			return x.start(func() error { return m.transfer(room.Local(), p.At) })
		}, func(p staging.Piece) {
			if !m.sends {
				x.Deliver(part(m.buf, p.At, p.Bytes), part(x.Ring(), p.Slot, p.Bytes))
			}
		})
	})
}

// bounce has the sender fill one half of its workspace's room for the peer, while the peer empties the other.
func (m *message) bounce(x script, bounces staging.Ring) {
	if m.sends {
		bounces.Run(func(p staging.Piece) func() {
			// Not a plain copy, as after a failure the peer may still be reading.
			x.Deliver(x.box(m.rank, fused.PairAt(m.peer)+p.Slot, p.Bytes), part(m.buf, p.At, p.Bytes))
			return x.start(func() error { return m.offerBounce(p.Bytes, p.Last) })
		}, func(staging.Piece) {})
		return
	}
	bounces.Run(func(p staging.Piece) func() {
		x.start(func() error { return m.takeBounce(p.Bytes) })()
		x.Deliver(part(m.buf, p.At, p.Bytes), x.box(m.peer, fused.PairAt(m.rank)+p.Slot, p.Bytes))
		return func() {}
	}, func(staging.Piece) {})
	x.start(func() error { return m.takeBounce(0) })()
}

// A pair is the orders of the Sends and Recvs between this member and another. Comm.mu guards it.
type pair struct{ sends, recvs order }

// pairWith is called with c.mu held. It returns nil once the Comm has closed.
func (c *Comm) pairWith(member int) *pair {
	if c.pairs != nil && c.pairs[member] == nil {
		open := order{peer: member, limit: math.MaxUint64}
		c.pairs[member] = &pair{sends: open, recvs: open}
	}
	return c.pairs[member]
}

// A label is what the two ends of a message must agree on.
type label struct{ count, elem uint64 }

func (l label) signature() fused.Signature { return fused.Signature{l.count, l.elem} }

func labelIn(s fused.Signature) label { return label{s[0], s[1]} }

func (l label) describe(verb string, peer int, withHash bool) string {
	return fmt.Sprintf("%s(%d of %s, peer %d)", verb, l.count, elem.NameOf(l.elem, withHash), peer)
}
