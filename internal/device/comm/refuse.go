package comm

import (
	"fmt"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
)

// A call that is refused keeps its place in its order, or the member's next call would be matched with the one that the
// others are in. It takes a ticket, of which the others are told. Their calls with that ticket must be refused too.

// A refusal is what is known of a ticket that some member's call was refused with.
type refusal struct {
	own    bool
	others int    // members that have told of theirs
	member int    // one of them
	call   string // its call
}

// A vacancy is the place of a call that was refused because its match is ahead of it on its stream. The same call may
// fill it on another stream. Any other is a mismatch.
type vacancy struct {
	name string
	bufs [2]memkind.Buf
}

// The notes that members send one another. Three numbers follow.
const (
	noteClosing = iota // see hearOfClose
	noteRuns           // see hearOfRuns
	noteCount          // see hearOfCount
	noteRefused        // which of the sender's orders, the ticket, and the collective
	noteWords   = 4
)

// The orders in a note.
const (
	ofCollectives = iota
	ofSends
	ofRecvs
)

// hear takes a member's note. It runs under the progress lock.
func (c *Comm) hear(from int, note []uint64) (wellFormed bool) {
	if len(note) != noteWords || note[0] > noteRefused {
		return false
	}
	c.breakIf(func() error {
		p := c.pairWith(from)
		if p == nil { // it has finished, but its Family may not have
			for _, m := range c.monitors {
				if note[0] == noteRuns && m.sends() && m.order.peer == from {
					m.runLimit = note[3]
				}
			}
			return nil
		}
		c.heard.Store(true)
		switch note[0] {
		case noteClosing:
			c.hearOfClose(from, p, note[1], note[2], note[3])
		case noteRuns:
			c.hearOfRuns(from, p, note[1], note[2], note[3])
		case noteCount:
			if err := c.hearOfCount(from, note[1], note[2], note[3]); err != nil {
				return err
			}
		default:
			if err := c.hearOfRefusal(from, p, note[1], note[2], collective.Kind(note[3])); err != nil {
				return err
			}
		}
		if k := c.current; k != nil {
			return c.stranded(k.order, k.ticket, k.job.String)
		}
		return nil
	})
	c.table.Engine.Ring()
	return true
}

// hearOfRefusal fails unless the ticket's own call will find the mismatch, if there is one. The caller holds c.mu.
func (c *Comm) hearOfRefusal(from int, p *pair, which, ticket uint64, kind collective.Kind) error {
	o, theirs, own := &c.collectives, kind.String(), "another collective"
	switch which {
	case ofSends:
		o, theirs, own = &p.recvs, "Send", "Recv"
	case ofRecvs:
		o, theirs, own = &p.sends, "Recv", "Send"
	}
	r := o.refusal(ticket)
	r.others, r.member, r.call = r.others+1, from, collective.DescribeRefused(theirs)
	if c.forgetIfAgreed(o, ticket); r.own || ticket >= o.issued {
		return nil
	}
	for _, k := range o.calls {
		if k.ticket == ticket && o.peer == everyone {
			return nil
		} else if k.ticket == ticket {
			own = k.job.String()
		}
	}
	return c.refusedElsewhere(o, ticket, func() string { return own })
}

func (o *order) refusal(ticket uint64) *refusal {
	if o.refusals[ticket] == nil {
		if o.refusals == nil {
			o.refusals = map[uint64]*refusal{}
		}
		o.refusals[ticket] = new(refusal)
	}
	return o.refusals[ticket]
}

func (c *Comm) forgetIfAgreed(o *order, ticket uint64) {
	if r := o.refusals[ticket]; r.own && (o.peer == everyone && r.others == c.size-1 || o.peer != everyone && r.others == 1) {
		delete(o.refusals, ticket)
	}
}

// agreedBefore reports whether all members were refused the calls before a ticket that this one was.
func (o *order) agreedBefore(ticket uint64) bool {
	for earlier, r := range o.refusals {
		if earlier < ticket && r.own {
			return false
		}
	}
	return true
}

// refusedElsewhere returns the mismatch of a call with another member's that was refused. The caller holds c.mu.
func (c *Comm) refusedElsewhere(o *order, ticket uint64, name func() string) error {
	if r := o.refusals[ticket]; r != nil && !r.own {
		return c.team.Mismatch(r.member, r.call, c.rank, name())
	}
	return nil
}

// refuse gives a refused call its ticket. enter records it in the localMatcher.
func (c *Comm) refuse(o *order, which uint64, kind collective.Kind, enter func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() || c.failure != nil || c.table.Engine.OutsideHandler() != nil {
		return
	}
	enter()
	ticket := o.issued
	o.issued++
	if c.addMonitor(o) != nil {
		o.monitor.captures++ // in case it was meant for a graph
	}
	o.refusal(ticket).own = true
	c.forgetIfAgreed(o, ticket)
	if o.peer != everyone {
		c.handle.Tell(o.peer, noteRefused, which, ticket, 0)
		return
	}
	for member := range c.size {
		if member != c.rank {
			c.handle.Tell(member, noteRefused, which, ticket, uint64(kind))
		}
	}
}

func (c *Comm) refuseCollective(kind collective.Kind) {
	c.refuse(&c.collectives, ofCollectives, kind, func() {
		if c.family != nil {
			_ = c.localMatcher.enterCollective(c.rank, nil) // without a stream it is never refused
		}
	})
}

// refuseMessage does nothing for a peer that does not exist, as the call then has no place.
func (c *Comm) refuseMessage(verb string, peer int) {
	if c.checkRank("peer", peer) != nil {
		return
	}
	if m, err := c.newMessage(verb, label{}, memkind.Buf{}, peer, nil); err == nil {
		which := uint64(ofRecvs)
		if m.sends {
			which = ofSends
		}
		c.refuse(m.order, which, 0, func() { _ = m.enter(m.call) })
	}
}

// unfilled is the failure of a call that would fill another's vacancy.
func (c *Comm) unfilled(v *vacancy, name string) error {
	return fmt.Errorf("%w: the %s of %s was refused, and %s would take its place", errs.ErrMismatch, v.name, c.team.Self(), name)
}
