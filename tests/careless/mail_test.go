//go:build linux

package careless

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
)

const closeMailbox = "Mailbox.Close"

var mailOps = []*op{
	{name: "msg.Open", weight: 1, on: team, makes: mailbox, twists: impatient, run: (*rank).openMailbox},
	{name: "tagged messages", weight: 8, on: mailbox, twists: anyTwist, starts: true, run: (*rank).passMail},
	{name: "SendRecv", weight: 2, on: mailbox, twists: anyTwist, run: (*rank).swapMail},
}

// An envelope is a msg.Status, so its source is a rank of the team.
type envelope = msg.Status

func (r *rank) openMailbox(a act) {
	c := r.beginMaking(a, args{Kind: "msg.Open"})
	if made, err := msg.Open(a.ctx, a.team); r.end(err, c) {
		o := a.child(c.Makes, closeMailbox, made.Close)
		o.box = made
		r.keep(o)
	}
}

// tag is a step's own in a tidy program. In the others, steps take one another's messages.
func (r *rank) tag(a act) int {
	if r.tidy {
		return 2 * r.step
	}
	return a.b % 2
}

// beginSend begins a send round a ring.
func (r *rank) beginSend(a act, name string, tag int) (c *call, to int, src []uint64) {
	to = a.peer(a.a)
	has := envelope{Source: a.me, Tag: tag, Len: a.n}
	c = r.begin(call{Name: name, Object: a.id, Members: a.members, To: a.members[to], Has: has, Bad: a.bad || a.closed})
	if a.bad {
		to = len(a.members)
	}
	return c, to, pattern(c.ID, a.n)
}

// asks returns what a receive on that ring names. With both wildcards it could take the message of another step.
func (r *rank) asks(a act, tag int) envelope {
	e, wild := envelope{Source: a.peer(-a.a), Tag: tag, Len: a.n}, a.form/7%5
	if wild == 0 || wild == 1 && !r.tidy {
		e.Source = msg.AnySource
	}
	if wild == 1 || wild == 2 {
		e.Tag = msg.AnyTag
	}
	if a.bad {
		e.Source = len(a.members)
	}
	return e
}

func (r *rank) beginReceive(a act, name string, asks envelope) *call {
	return r.begin(call{Name: name, Object: a.id, Members: a.members, Asks: asks, Bad: a.bad || a.closed})
}

// expectIn has a receive report the message that its Has describes.
func expectIn(c *call, dst *[]uint64) {
	c.result = func() {
		n := min(c.Has.Len, len(*dst))
		if c.Got = identify((*dst)[:n]); n < c.Has.Len || !slices.Equal((*dst)[n:], blank(len(*dst)-n)) {
			c.Wrong = fmt.Sprintf("it has not put just %d words in its %d", c.Has.Len, len(*dst))
		}
	}
}

// passMail sends two messages round a ring, and may receive them in the other order.
func (r *rank) passMail(a act) {
	tags := []int{r.tag(a), r.tag(a) + 1}
	for _, tag := range tags {
		// Long sends that block on every member are a deadlock.
		if a.form%2 == 0 && (a.n < 12000 || !r.tidy && a.b%4 == 0) {
			c, to, src := r.beginSend(a, "msg.Send", tag)
			r.end(msg.Send(a.ctx, a.box, to, tag, src), c)
		} else {
			c, to, src := r.beginSend(a, "msg.SendNB", tag)
			r.started(msg.SendNB(a.box, to, tag, src), c)
		}
	}
	if a.b%3 == 0 {
		slices.Reverse(tags)
	}
	for _, tag := range tags {
		r.receive(a, r.asks(a, tag))
	}
}

func (r *rank) receive(a act, asks envelope) {
	dst := blank(a.n)
	var c *call
	var err error
	switch name := r.form(a, []string{"Recv", "RecvNB", "RecvNB", "RecvNew", "Probe", "TryProbe", "Cancel"}, 0); name {
	case "RecvNB", "Cancel":
		if r.startReceive(a, asks, name == "Cancel") {
			return
		}
	case "RecvNew":
		c = r.beginReceive(a, "msg.RecvNew", asks)
		dst, c.Has, err = msg.RecvNew[uint64](a.ctx, a.box, asks.Source, asks.Tag)
	case "Probe", "TryProbe":
		probe, found := r.beginReceive(a, name, asks), true
		if name == "Probe" {
			probe.Has, err = msg.Probe(a.ctx, a.box, asks.Source, asks.Tag)
		} else {
			probe.Has, found, err = msg.TryProbe(a.box, asks.Source, asks.Tag)
		}
		if r.end(err, probe) && found {
			asks, dst = probe.Has, blank(probe.Has.Len)
		}
	}
	if c == nil {
		c = r.beginReceive(a, "msg.Recv", asks)
		c.Has, err = msg.Recv(a.ctx, a.box, asks.Source, asks.Tag, dst)
	}
	c.Harmless = !errors.Is(err, gex.ErrMismatch)
	expectIn(c, &dst)
	r.end(err, c)
}

// startReceive reports whether the receive goes on.
func (r *rank) startReceive(a act, asks envelope, cancel bool) bool {
	c, dst := r.beginReceive(a, "msg.RecvNB", asks), blank(a.n)
	expectIn(c, &dst)
	request := msg.RecvNB(a.box, asks.Source, asks.Tag, dst)
	if cancel && request.Cancel() {
		c.Harmless, c.GaveUp = true, true
		_, err := request.Wait(context.Background())
		r.end(err, c)
		return false
	}
	r.pending = append(r.pending, &pending{"receive", []*call{c}, func(ctx context.Context, _ int) (err error) {
		c.Has, err = request.Wait(ctx)
		return err
	}})
	return true
}

func (r *rank) swapMail(a act) {
	tag := r.tag(a)
	asks := r.asks(a, tag)
	asks.Tag = tag
	out, to, buf := r.beginSend(a, "msg.Send in SendRecv", tag)
	in := r.beginReceive(a, "msg.Recv in SendRecv", asks)
	dst := blank(a.n)
	if a.b%2 == 0 && r.tidy { // in place, where the lengths are sure to be equal
		dst = buf
	}
	expectIn(in, &dst)
	var err error
	in.Has, err = msg.SendRecv(a.ctx, a.box, to, buf, asks.Source, dst, tag)
	r.end(err, out, in)
}

func isSend(c *call) bool    { return strings.HasPrefix(c.Name, "msg.Send") }
func isReceive(c *call) bool { return strings.HasPrefix(c.Name, "msg.Recv") }

// matches reports whether a receive or a probe could be given a send's message.
func matches(c, send *call) bool {
	return isSend(send) && !send.Bad && send.Object == c.Object && send.To == c.Rank &&
		(c.Asks.Source == msg.AnySource || c.Asks.Source == send.Has.Source) && (c.Asks.Tag == msg.AnyTag || c.Asks.Tag == send.Has.Tag)
}

// mayBeTaken reports whether a receive that began before some time has taken a message, or might have unseen.
func (m *model) mayBeTaken(send *call, by int64) bool {
	return m.any(func(o *call) bool {
		return isReceive(o) && o.Begin < by && matches(o, send) && (o.ok() && o.Got == send.ID || !o.ok() && !o.Harmless)
	})
}

// checkMail is the model of tagged messages.
func (m *model) checkMail(c *call) {
	switch {
	case isReceive(c):
		m.checkReceive(c)
	case strings.HasSuffix(c.Name, "Probe") && c.Has.Tag != msg.AnyTag:
		if !m.any(func(send *call) bool {
			taken := m.any(func(o *call) bool { return isReceive(o) && o.Got == send.ID && o.Begin < c.Begin && o.ok() })
			return matches(c, send) && send.Has == c.Has && send.Begin < c.End && !taken
		}) {
			m.wrong(c, "no message like %+v was waiting", c.Has)
		}
	case c.Name == closeMailbox && !m.began(c.Rank, c.Name, c.Object, c.Begin) && !m.gone(c.Rank, c.Begin):
		for _, send := range m.all(func(o *call) bool { return isSend(o) && o.ok() && o.Object == c.Object && o.To == c.Rank }) {
			if !m.gone(send.Rank, c.End) && !m.mayBeTaken(send, math.MaxInt64) {
				m.wrong(c, "%v was never received", send)
			}
		}
	}
}

func (m *model) checkReceive(c *call) {
	m.checked++
	sends := m.all(func(o *call) bool { return matches(c, o) && o.Begin < c.End })
	i := slices.IndexFunc(sends, func(o *call) bool { return o.ID == c.Got })
	if i < 0 || sends[i].Has != c.Has {
		m.wrong(c, "no send that it matches had the data of #%d and %+v", c.Got, c.Has)
		return
	}
	if sends[i].Name == "msg.Send" && sends[i].Err != "" {
		m.wrong(c, "%v failed", sends[i])
	}
	for _, o := range m.all(func(o *call) bool { return o != c && isReceive(o) && o.ok() && o.Got == c.Got }) {
		m.wrong(c, "%v got the same message", o)
	}
	for _, earlier := range sends[:i] {
		if earlier.Rank == sends[i].Rank && earlier.ok() && !m.mayBeTaken(earlier, c.Begin) {
			m.wrong(c, "its message overtook %v", earlier)
		}
	}
}
