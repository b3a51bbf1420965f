package main

import (
	"context"

	"github.com/gogex/gogex/gex/msg"
)

var taggedBenchmarks = []benchmark{
	{name: "msg", doc: "round trip of msg.Send and msg.Recv; the target returns what it has received",
		sizes: sizeRule{unit: 1, empty: true}, open: openPingPong, bothWays: true},
}

type pingPong struct {
	byteBuffers
	mailbox *msg.Mailbox
}

func openPingPong(ctx context.Context, j *job) (operation, error) {
	b, err := newByteBuffers(ctx, j, false)
	if err != nil {
		return nil, err
	}
	m, err := msg.Open(ctx, j.team)
	j.closers = append(j.closers, m.Close)
	return &pingPong{b, m}, err
}

func (p *pingPong) loop(ctx context.Context, n int) error {
	const tag = 1
	m, first, last, target := p.mailbox, p.isOrigin(), p.isTarget(), p.target()
	for range n {
		if first && last { // alone, so a long Send would never return
			if _, err := msg.SendRecv(ctx, m, origin, p.src, origin, p.dst, tag); err != nil {
				return err
			}
		} else if first {
			if err := msg.Send(ctx, m, target, tag, p.src); err != nil {
				return err
			}
			if _, err := msg.Recv(ctx, m, target, tag, p.dst); err != nil {
				return err
			}
		} else if last {
			if _, err := msg.Recv(ctx, m, origin, tag, p.dst); err != nil {
				return err
			}
			if err := msg.Send(ctx, m, origin, tag, p.dst); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pingPong) check(int) error {
	if !p.isOrigin() && !p.isTarget() {
		return nil
	}
	return p.holds(p.dst, origin)
}
