package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
)

type messageStyle int

const (
	roundTrip   messageStyle = iota // every request is answered before the next is sent, by a rank in a barrier
	polledTrip                      // as roundTrip, by a rank that calls Poll
	channelTrip                     // as roundTrip, but the reply's handler sends on a channel that the caller receives from
	flood                           // only the last request is answered
	batched                         // as flood, through a Batch
)

func (s messageStyle) answered() bool { return s < flood }

// messages times active messages. Only the last of a pass has an argument. Its handlers keep its payload for check,
// and the others' do nothing but count.
type messages struct {
	byteBuffers
	style          messageStyle
	request, reply *gex.Handler
	batch          *gex.Batch
	replied        chan struct{} // nil unless the style is channelTrip

	requests int                   // so far in this pass; only handlers touch it
	handled  atomic.Int64          // stored at the last request; publishes the target's dst
	replies  atomic.Int64          // each increment publishes the origin's dst
	failure  atomic.Pointer[error] // of a reply
}

func openMessages(style messageStyle) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (_ operation, err error) {
		m := &messages{style: style, batch: j.batchIf(style == batched)}
		if style == channelTrip {
			m.replied = make(chan struct{}, 1)
		}
		if m.byteBuffers, err = newByteBuffers(ctx, j, false); err != nil {
			return nil, err
		}
		if m.reply, err = j.team.Register(ctx, "gexbench reply", m.onReply); err != nil {
			return nil, err
		}
		if m.request, err = j.team.Register(ctx, "gexbench request", m.onRequest); err != nil {
			return nil, err
		}
		j.closers = append(j.closers, m.request.Close, m.reply.Close)
		return m, nil
	}
}

func (m *messages) onRequest(_ *gex.Handler, msg *am.Message) {
	m.requests++
	if args := msg.Args(); len(args) > 0 {
		copy(m.dst, msg.Payload())
		m.handled.Store(int64(m.requests)) // before the reply, which lets the pass end while this handler still runs
		m.requests = 0
		m.record(m.reply.Reply(msg, msg.Payload(), args...))
	} else if m.style.answered() {
		m.record(m.reply.Reply(msg, msg.Payload()))
	}
}

func (m *messages) record(err error) {
	if err != nil {
		m.failure.Store(new(err))
	}
}

func (m *messages) onReply(_ *gex.Handler, msg *am.Message) {
	if len(msg.Args()) > 0 {
		copy(m.dst, msg.Payload())
	}
	if m.replies.Add(1); m.replied != nil {
		m.replied <- struct{}{}
	}
}

func (m *messages) prepare(bytes int, seed uint32) {
	m.byteBuffers.prepare(bytes, seed)
	m.handled.Store(0)
	m.replies.Store(0)
}

func (m *messages) loop(ctx context.Context, n int) error {
	switch {
	case m.isOrigin():
		return m.send(ctx, n)
	case m.isTarget() && m.style != roundTrip && m.style != channelTrip:
		return m.pollUntil(ctx, &m.handled, 1)
	}
	return nil // to the barrier that ends the pass
}

func (m *messages) send(ctx context.Context, n int) error {
	request, batch, target, payload := m.request, m.batch, m.target(), m.src
	if len(payload) == 0 {
		payload = nil // a short message
	}
	const last = 1
	if batch != nil {
		for range n - 1 {
			request.RequestNBI(batch, target, payload)
		}
		request.RequestNBI(batch, target, payload, last)
		return batch.Wait(ctx)
	}
	answered, replies := m.style.answered(), int64(0)
	for range n - 1 {
		if err := request.Request(target, payload); err != nil {
			return err
		}
		if answered {
			replies++
			if err := m.awaitReply(ctx, replies); err != nil {
				return err
			}
		}
	}
	if err := request.Request(target, payload, last); err != nil {
		return err
	}
	return m.awaitReply(ctx, replies+1)
}

// awaitReply returns once so many replies have come, of which all but one had before.
func (m *messages) awaitReply(ctx context.Context, replies int64) error {
	if m.replied == nil {
		return m.pollUntil(ctx, &m.replies, replies)
	}
	select {
	case <-m.replied:
		return m.failed()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *messages) pollUntil(ctx context.Context, counter *atomic.Int64, want int64) error {
	c := m.client
	for polls := uint16(1); counter.Load() < want; polls++ {
		c.Poll()
		if polls == 0 {
			if err := cmp.Or(m.failed(), ctx.Err()); err != nil {
				return err
			}
		}
	}
	return m.failed()
}

func (m *messages) failed() error {
	if err := m.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (m *messages) check(n int) error {
	if got := m.handled.Load(); m.isTarget() && got != int64(n) {
		return fmt.Errorf("%d requests were handled, of %d sent", got, n)
	}
	want := int64(1)
	if m.style.answered() {
		want = int64(n)
	}
	if got := m.replies.Load(); m.isOrigin() && got != want {
		return fmt.Errorf("%d replies came, want %d", got, want)
	}
	if !m.isOrigin() && !m.isTarget() {
		return nil
	}
	return m.holds(m.dst, origin)
}
