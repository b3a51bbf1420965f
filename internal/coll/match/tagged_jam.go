package match

import (
	"slices"

	"github.com/gogex/gogex/internal/core/pending"
)

// Messages that nobody receives fill their sender's window, and the one that a receive waits for may be behind them. So while
// a member's window is jammed, its receiver tells it which tags are wanted. The member offers the envelope of its oldest send
// with such a tag, which a receive takes at once or else is declined. Nothing is kept for an offer, so memory stays bounded.
//
// A sender is held up for good only when over half of its window is unmatched: no message costs more than a quarter, and less
// than a quarter goes uncredited. So that is a jam, and the receiver sees it without being told.
//
// The order holds. Older messages with the offer's tag have come before it. A receive for any tag takes no offer, and needs
// none: while it waits, nothing of that member's is unmatched.

// A jam is the state of that protocol with one member.
type jam struct {
	wanted map[int]struct{} // the tags that it has asked for, each until it declines an offer

	asked map[int]glimpse // by tag. It is nil unless the member is in Tagged.jammed
	asks  int             // since the last review
}

// A glimpse is what is known of a jammed member's oldest send with some tag.
type glimpse struct {
	wanted   bool // mirrors the member's set
	seen     bool // an offer has been declined, whose envelope a probe may report
	envelope Envelope
}

// want takes a tag that a member asks for.
func (t *Tagged) want(x *member, tag int) {
	if x.wanted == nil {
		x.wanted = map[int]struct{}{}
	}
	x.wanted[tag] = struct{}{}
	t.offer(x, tag)
}

// offer offers the oldest send in the backlog that has a tag, if that is wanted.
func (t *Tagged) offer(x *member, tag int) {
	if _, wanted := x.wanted[tag]; wanted {
		if s := t.backlog.first(pattern{x.rank, tag}); s != nil && s.id == 0 {
			s.offered = true
			t.sendEnvelope(x, offered, s)
		}
	}
}

// takeBack leaves a send that was declined to wait for its turn.
func (t *Tagged) takeBack(x *member, id pending.ID, tag int) {
	delete(x.wanted, tag)
	if s := t.sends.Take(x.rank, id); s != nil {
		s.id = 0
	}
	t.pump(x)
}

// consider answers an offer.
func (t *Tagged) consider(x *member, e Envelope, send pending.ID) (wellFormed bool) {
	if !e.wellFormed() {
		return false
	}
	r := t.receiveFor(x.rank, e.Tag)
	if r != nil && r.Tag != Any {
		x.unsee(e.Tag)
		l := t.newLetter(e, send)
		l.early = true
		t.place(l, r)
		return true
	}
	t.tell(x, declined, send, nil, uint64(e.Tag))
	if x.asked == nil {
		return true
	}
	if x.asked[e.Tag] = (glimpse{seen: r == nil, envelope: e}); r != nil { // a younger receive may be for the tag
		t.askOf(x, e.Tag)
	} else {
		t.answerProbes(pattern{x.rank, e.Tag}, &e)
		t.answerProbes(pattern{Any, e.Tag}, &e)
	}
	return true
}

// unsee forgets the envelope of a send that has left the member's backlog.
func (x *member) unsee(tag int) {
	if x.asked != nil {
		if g := x.asked[tag]; g.seen {
			x.asked[tag] = glimpse{wanted: g.wanted}
		}
	}
}

// seen returns the envelope of a send that waits behind a jam, if one is known and no receive is about to take it.
func (t *Tagged) seen(from, tag int) (_ Envelope, found bool) {
	for _, x := range t.jammedAmong(from, tag) {
		if g := x.asked[tag]; g.seen && t.receiveFor(x.rank, tag) == nil {
			return g.envelope, true
		}
	}
	return Envelope{}, false
}

// jammedAmong returns the members of whom a receive needs an offer.
func (t *Tagged) jammedAmong(from, tag int) []*member {
	switch {
	case len(t.jammed) == 0 || tag == Any:
		return nil
	case from == Any:
		return t.jammed
	}
	if x := t.member(from); x.asked != nil {
		return x.alone[:]
	}
	return nil
}

func (t *Tagged) beginJam(x *member) {
	t.jammed, x.asked = append(t.jammed, x), map[int]glimpse{}
	t.eachReceive(func(r *Receive) {
		if r.Tag != Any && (r.From == Any || r.From == x.rank) {
			t.askOf(x, r.Tag)
		}
	})
}

func (t *Tagged) endJam(x *member) {
	t.jammed, x.asked = slices.DeleteFunc(t.jammed, func(other *member) bool { return other == x }), nil
}

// ask tells jammed members of a tag that a receive or a probe waits for.
func (t *Tagged) ask(from, tag int) {
	jammed := t.jammedAmong(from, tag)
	for i := len(jammed) - 1; i >= 0; i-- { // backwards, as a review takes its member out
		x := jammed[i]
		t.review(x)
		if x.asked != nil {
			t.askOf(x, tag)
		}
	}
}

func (t *Tagged) askOf(x *member, tag int) {
	if g := x.asked[tag]; !g.wanted {
		g.wanted = true
		x.asked[tag] = g
		t.tell(x, wanted, 0, nil, uint64(tag))
	}
}

// review ends a jam that has cleared, and begins one afresh whose tags are mostly stale. Beginning costs a step for each
// receive, so there are more asks than that between two reviews.
func (t *Tagged) review(x *member) {
	plenty := 2*(t.unmatched+len(t.probes.lists)) + 1024
	if x.asks++; x.asks < plenty {
		return
	}
	x.asks = 0
	if jammed := x.held > t.p.Window/2; !jammed || len(x.asked) > plenty {
		t.tell(x, unwanted, 0, nil)
		if t.endJam(x); jammed {
			t.beginJam(x)
		}
	}
}
