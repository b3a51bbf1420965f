//go:build linux

package careless

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/rpc"
)

// ran is the name under which a handler logs a request. Got is the request's ID.
const ran = "handler"

var messageOps = []*op{
	{name: "Register", weight: 1, on: team, makes: handler, twists: anyTwist, run: (*rank).register},
	{name: "request", weight: 5, on: handler, twists: []twist{refuse}, starts: true, run: (*rank).request},
	{name: "RequestLong", weight: 2, on: handler, twists: []twist{refuse}, run: (*rank).requestLong},
	{name: "rpc.Register", weight: 1, on: team, makes: function, twists: anyTwist, run: (*rank).registerFunc},
	{name: "rpc call", weight: 2, on: function, twists: []twist{refuse, cancel, hurry}, run: (*rank).callFunc},
	{name: "post", weight: 4, on: function, twists: anyTwist, run: (*rank).post},
}

func payload(id uint64, n int) []byte { return bytes.Repeat([]byte{byte(id)}, n) }

func (r *rank) register(a act) {
	name := fmt.Sprint(a.differs)
	c := r.beginMaking(a, args{Kind: "Register " + name})
	id := c.Makes
	serve := func(h *gex.Handler, m *am.Message) {
		if len(m.Args()) == 0 {
			return // a reply
		}
		request, n := m.Args()[0], int(m.Args()[1])
		note := r.stamp(call{Name: ran, Object: id, Got: request})
		if note.End = note.Begin; n > 0 && !bytes.Equal(m.Payload(), payload(request, n)) {
			note.Wrong = "the payload differs"
		}
		r.write(note)
		if request%2 == 0 {
			_ = h.Reply(m, nil) // it only adds to the traffic that a Close must settle
		}
	}
	if a.bad {
		serve = nil
	}
	if h, err := a.team.Register(a.ctx, name, serve); r.end(err, c) {
		o := a.child(id, "Handler.Close", h.Close)
		o.handler = h
		r.keep(o)
	}
}

func (r *rank) request(a act) {
	to := a.peer(a.a)
	name := r.form(a, []string{"Request", "TryRequest", "RequestNBI"}, 0)
	c := r.begin(call{Name: name, Object: a.id, Members: a.members, To: a.members[to], Bad: a.bad})
	if a.bad {
		to = len(a.members)
	}
	data, n := payload(c.ID, a.n), uint64(a.n)
	switch name {
	case "Request":
		r.end(a.handler.Request(to, data, c.ID, n), c)
	case "TryRequest":
		err := a.handler.TryRequest(to, data, c.ID, n)
		if errors.Is(err, gex.ErrWouldBlock) {
			err = a.handler.Request(to, data, c.ID, n)
		}
		r.end(err, c)
	case "RequestNBI":
		r.inBatch(c, func(b *gex.Batch) { a.handler.RequestNBI(b, to, data, c.ID, n) })
	}
}

// requestLong writes to the latest array of the handler's team.
func (r *rank) requestLong(a act) {
	for _, o := range slices.Backward(r.made) {
		if o.closer != "Array.Close" || o.parent != a.parent || o.closed && r.tidy {
			continue
		}
		to, p := r.block(act{object: o, bad: a.bad}, a.peer(a.a), a.b)
		c := r.begin(call{Name: "RequestLong", Object: a.id, Members: a.members, To: p.Rank(), Writes: to, Bad: a.bad})
		data := must(binary.Append(nil, binary.LittleEndian, pattern(c.ID, r.words)))
		r.end(a.handler.RequestLong(must(gex.Cast[byte](p)), data, c.ID, 0), c)
		return
	}
}

type question struct {
	Data  []uint64
	Sleep time.Duration
	Post  uint64 // the ID of the call that posted it, or 0
	Hops  int    // so many more posts follow from it
	Fails bool   // the last of them
}

type answer struct {
	Func     string
	From, By int
	Data     []uint64
}

func (r *rank) registerFunc(a act) {
	name := fmt.Sprint(a.differs)
	c := r.beginMaking(a, args{Kind: "rpc.Register " + name})
	id := c.Makes
	o, registered := a.child(id, "Func.Close", nil), make(chan struct{})
	defer close(registered)
	serve := func(ctx context.Context, from int, q question) (answer, error) {
		if time.Sleep(q.Sleep); q.Post != 0 {
			<-registered
			return answer{}, r.servePost(ctx, o, q)
		}
		return answer{id, from, a.me, q.Data}, nil
	}
	if a.bad {
		serve = nil
	}
	if f, err := rpc.Register(a.ctx, a.team, name, serve); r.end(err, c) {
		o.fn, o.close = f, f.Close
		r.keep(o)
	}
}

func (r *rank) callFunc(a act) {
	to := a.peer(a.a)
	if a.bad {
		to = -1
	}
	c := r.begin(call{Name: "Func.Call", Object: a.id, Bad: a.bad})
	q := question{Data: pattern(c.ID, a.n), Sleep: time.Duration(a.b%3) * time.Millisecond}
	got, err := a.fn.Call(a.ctx, to, q)
	if err == nil && (got.Func != a.id || got.From != a.me || got.By != to || !slices.Equal(got.Data, q.Data)) {
		c.Wrong = fmt.Sprintf("member %d of %s answered member %d with %d words", got.By, got.Func, got.From, len(got.Data))
	}
	r.end(err, c)
}
