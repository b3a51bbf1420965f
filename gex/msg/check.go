package msg

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/numeric/elem"
)

// maxElement bounds the size of an element, which travels in 24 bits.
const maxElement = 16<<20 - 1

// A call is what errors and stall reports say of one.
type call struct {
	m         *Mailbox
	name      string
	sends     bool
	rank, tag int
}

func (c *call) String() string {
	preposition, rank, tag := "from", "any rank", "any tag"
	if c.sends {
		preposition = "to"
	}
	switch {
	case c.m.Size() > 0 && c.m.members.Has(c.rank):
		rank = c.m.members.Name(c.rank)
	case c.sends || c.rank != AnySource:
		rank = fmt.Sprint("rank ", c.rank)
	}
	if c.sends || c.tag != AnyTag {
		tag = fmt.Sprint("tag ", c.tag)
	}
	return fmt.Sprintf("%s(%s %s, %s)", c.name, preposition, rank, tag)
}

// check returns why a call is refused, if it is. info is nil for a probe.
func (c *call) check(info *elem.Info) error {
	least := AnySource
	if c.sends {
		least = 0
	}
	var err error
	switch m := c.m; {
	case m == nil || m.team == nil:
		err = errors.New("the mailbox is nil, or not from Open")
	case c.rank < least || c.rank >= m.members.Size():
		err = fmt.Errorf("%w: the team has %d members", gex.ErrBounds, m.members.Size())
	case c.tag < least:
		err = errors.New("a message's tag is never negative")
	case info != nil && info.Err != nil:
		err = info.Err
	case info != nil && info.Size > maxElement:
		err = fmt.Errorf("element type %s has %d bytes, and the most is %d: send a slice of a smaller type", info.Name, info.Size, maxElement)
	default:
		if err = m.engine.OutsideHandler(); err == nil {
			return nil
		}
	}
	return c.wrap(err)
}

// takes is the part of check that a quick send needs, whose rank has been checked before.
func (m *Mailbox) takes(tag int, info *elem.Info) bool {
	return m != nil && m.team != nil && tag >= 0 && info.Err == nil && info.Size <= maxElement
}

func (c *call) wrap(cause error) error { return fmt.Errorf("msg: %s: %w", c.String(), cause) }

// fail returns the error of a call that was not refused, and notes that the program has heard of any death in it.
func (c *call) fail(cause error) error {
	if cause == nil {
		return nil
	}
	if dead, ok := errors.AsType[*gex.PeerError](cause); ok && dead.Rank < c.m.engine.Size {
		c.m.toldOfDeath.Store(true)
		c.m.engine.Acknowledge(dead.Rank)
	}
	return c.wrap(cause)
}

// about describes a wait for a member, or for AnySource.
func (c *call) about(member int, remark string) engine.About {
	about := engine.About{Call: c.m.team.Label(c.String()) + remark}
	if member != AnySource {
		about.Late = []int{c.m.members.JobRank(member)}
	}
	return about
}

// aboutReceive also shows the messages that are here, since a wrong tag or source is the likeliest cause of a long wait.
func (c *call) aboutReceive(r *match.Receive) engine.About {
	remark := ""
	if n, e := c.m.tagged.Unreceived(); n > 0 {
		remark = fmt.Sprintf(", beside %d unmatched, the oldest from %s with tag %d", n, c.m.members.Name(e.Source), e.Tag)
	}
	return c.about(c.m.tagged.Sender(r), remark)
}

func contents(typ uint64, bytes int) string {
	return fmt.Sprintf("%d of %s", count(typ, bytes), elem.NameOf(typ, false))
}

func count(typ uint64, bytes int) int { return bytes / max(elem.SizeOf(typ), 1) }

// misfit is the error of a receive that cannot hold the message which it has taken.
func (c *call) misfit(r *match.Receive, info *elem.Info) error {
	e := &r.Got
	what := fmt.Sprintf("the message from %s with tag %d has %s", c.m.members.Name(e.Source), e.Tag, contents(e.Type, e.Bytes))
	if e.Type != r.Type {
		return fmt.Errorf("%w: %s, and the receive is of another type, %s. The message is dropped", gex.ErrMismatch, what, info.Name)
	}
	return fmt.Errorf("%w: %s, and dst has room for %d. The message is dropped: use RecvNew or Probe for one of unknown length",
		gex.ErrMismatch, what, len(r.Buffer)/info.Size)
}
