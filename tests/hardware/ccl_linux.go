package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/mk"
)

// A member has a communicator, and the streams for it.
type member struct {
	*worker
	team            *gex.Team
	comm            *ccl.Comm
	stream, inbound *mk.Stream     // a ring of Sends that each held the stream of a later Recv would never move
	graph           *gputest.Graph // if it has captured one
	// around makes a call. It may do more while that is in the stream.
	around func(call func() error)
}

func (w *worker) join(ctx context.Context, team *gex.Team) *member {
	m := &member{worker: w, team: team, around: func(call func() error) { check(call()) }}
	m.stream, m.inbound = must(w.kind.NewStream()), must(w.kind.NewStream())
	m.comm = must(ccl.NewComm(ctx, team, w.kind))
	message{Note: pathNote(team.Size(), string(m.comm.Path()))}.send()
	return m
}

func pathNote(members int, path string) string {
	return fmt.Sprintf("a communicator of %d took the path %s", members, path)
}

func (m *member) close(ctx context.Context) error {
	if m.graph != nil {
		check(m.graph.Close())
	}
	return errors.Join(m.comm.Close(ctx), m.stream.Close(), m.inbound.Close())
}

func quiet(ctx context.Context, w *worker) { w.join(ctx, w.World()).compareAll(ctx) }

// compareAll has lengths for one shot, two shots, and more than a workspace holds. It closes the kind.
func (m *member) compareAll(ctx context.Context) {
	compare(ctx, m, to[float32], gex.Sum, inSegment, 1, 1001, 150_001, 2_200_001)
	compare(ctx, m, to[float32], gex.Avg, outside, 1001, 150_001)
	compare(ctx, m, to[float64], gex.Prod, inSegment, 1001)
	compare(ctx, m, to[int32], gex.Min, outside, 1001)
	compare(ctx, m, mk.NewBFloat16, gex.Sum, inSegment, 1001)
	compare(ctx, m, mk.NewFloat16, gex.Avg, outside, 1001)
	check(m.comm.Barrier(ctx, m.stream))
	check(m.close(ctx))
	check(m.kind.Close())
}

// A place is where a call's source lies.
type place string

const inSegment, outside place = "in a segment", "outside any segment"

// compare holds each collective against the same one on the host.
func compare[T mk.Number](ctx context.Context, m *member, convert func(float32) T, op gex.Op, p place, lengths ...int) {
	compareCalls(ctx, m, collectives[T], convert, op, p, lengths...)
}

// calls lists collectives in which no buffer has more than a block for each member.
type calls[T any] func(ctx context.Context, m *member, op gex.Op, block int) []collective[T]

func compareCalls[T mk.Number](ctx context.Context, m *member, list calls[T], convert func(float32) T, op gex.Op, p place, lengths ...int) {
	size := m.team.Size()
	room := slices.Max(lengths) + size
	array := must(gex.Alloc[T](ctx, m.team, m.kind, room))
	memory := must(mk.Alloc[T](m.kind, 2*room))
	sources := array.Buf()
	if p == outside {
		sources = memory.Slice(room, 2*room)
	}
	for _, length := range lengths {
		block := (length + size - 1) / size
		input, stale := numbers(convert, block*size, m.Rank(), length), numbers(convert, block*size, m.Rank(), -length)
		for _, c := range list(ctx, m, op, block) {
			what := fmt.Sprintf("%s of %d %T (%v) %s", c.name, c.src, input[0], op, p)
			m.step("%s", what)
			dst, src, want := memory.Slice(0, c.dst), sources.Slice(0, c.src), slices.Clone(stale[:c.dst])
			during(what, func() {
				check(errors.Join(mk.Copy(dst, mk.Of(want)), mk.Copy(src, mk.Of(input[:c.src]))))
				check(c.onHost(want, input[:c.src]))
				m.around(func() error { return c.onDevice(dst, src) })
				check(errors.Join(m.stream.Sync(ctx), m.inbound.Sync(ctx)))
				check(holds(dst, want))
			})
		}
	}
	check(errors.Join(memory.Free(), array.Close(ctx)))
}

type collective[T any] struct {
	name     string
	dst, src int // elements
	onDevice func(dst, src mk.Buf[T]) error
	onHost   func(dst, src []T) error
}

func collectives[T mk.Number](ctx context.Context, m *member, op gex.Op, block int) []collective[T] {
	c, s, t := m.comm, m.stream, m.team
	all, root := block*t.Size(), t.Size()-1
	next, previous := (t.Rank()+1)%t.Size(), (t.Rank()+t.Size()-1)%t.Size()
	return []collective[T]{
		{
			"AllReduce", all, all,
			func(dst, src mk.Buf[T]) error { return ccl.AllReduce(c, dst, src, op, s) },
			func(dst, src []T) error { return coll.AllReduce(ctx, t, dst, src, op) },
		}, {
			"Reduce", all, all,
			func(dst, src mk.Buf[T]) error { return ccl.Reduce(c, dst, src, op, root, s) },
			func(dst, src []T) error { return coll.Reduce(ctx, t, dst, src, op, root) },
		}, {
			"ReduceScatter", block, all,
			func(dst, src mk.Buf[T]) error { return ccl.ReduceScatter(c, dst, src, op, s) },
			func(dst, src []T) error { return coll.ReduceScatter(ctx, t, dst, src, op) },
		}, {
			"Broadcast", all, all,
			func(dst, _ mk.Buf[T]) error { return ccl.Broadcast(c, dst, root, s) },
			func(dst, _ []T) error { return coll.Broadcast(ctx, t, dst, root) },
		}, {
			"AllGather", all, block,
			func(dst, src mk.Buf[T]) error { return ccl.AllGather(c, dst, src, s) },
			func(dst, src []T) error { return coll.AllGather(ctx, t, dst, src) },
		}, {
			"AllToAll", all, all,
			func(dst, src mk.Buf[T]) error { return ccl.AllToAll(c, dst, src, s) },
			func(dst, src []T) error { return coll.AllToAll(ctx, t, dst, src) },
		}, {
			"Send and Recv", block, block,
			func(dst, src mk.Buf[T]) error {
				return errors.Join(ccl.Send(c, src, next, s), ccl.Recv(c, dst, previous, m.inbound))
			},
			func(dst, src []T) error { return ringOnHost(ctx, t, dst, src) },
		},
	}
}

// ringOnHost gives each member the src of the one before it.
func ringOnHost[T any](ctx context.Context, t *gex.Team, dst, src []T) error {
	everyones := make([]T, t.Size()*len(src))
	err := coll.AllGather(ctx, t, everyones, src)
	copy(dst, everyones[(t.Rank()+t.Size()-1)%t.Size()*len(src):])
	return err
}
