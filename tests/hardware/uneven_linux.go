package main

import (
	"context"
	"errors"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// only returns the case that compares some calls, at lengths below and above what a Send buffers and a workspace holds.
func only(list calls[float32]) func(context.Context, *worker) {
	return func(ctx context.Context, w *worker) {
		m := w.join(ctx, w.World())
		compareCalls(ctx, m, list, to[float32], gex.Sum, outside, 1, 1001, 150_001, 2_200_001)
		check(errors.Join(m.close(ctx), w.kind.Close()))
	}
}

// ring passes a block to the next member, on one stream.
func (m *member) ring(dst, src mk.Buf[float32]) error {
	rank, size := m.team.Rank(), m.team.Size()
	return m.comm.Group(m.stream, func() error {
		return errors.Join(ccl.Send(m.comm, src, (rank+1)%size, m.stream), ccl.Recv(m.comm, dst, (rank+size-1)%size, m.stream))
	})
}

func groups(ctx context.Context, m *member, _ gex.Op, block int) []collective[float32] {
	all := block * m.team.Size()
	return []collective[float32]{
		{"a Group's ring", block, block, m.ring, func(dst, src []float32) error { return ringOnHost(ctx, m.team, dst, src) }},
		{
			"a Group's all-to-all", all, all,
			func(dst, src mk.Buf[float32]) error {
				return m.comm.Group(m.stream, func() (err error) {
					for peer := range m.team.Size() {
						err = errors.Join(err, ccl.Recv(m.comm, dst.Slice(peer*block, (peer+1)*block), peer, m.stream),
							ccl.Send(m.comm, src.Slice(peer*block, (peer+1)*block), peer, m.stream))
					}
					return err
				})
			},
			func(dst, src []float32) error { return coll.AllToAll(ctx, m.team, dst, src) },
		},
	}
}

// uneven has the V collectives, whose counts are a block, half of one or nothing, and those with a root.
func uneven(ctx context.Context, m *member, op gex.Op, block int) []collective[float32] {
	c, s, t := m.comm, m.stream, m.team
	me, all, root := t.Rank(), block*t.Size(), t.Size()-1
	counts := func(halvesLess func(peer int) int) (list []int, sum int) {
		for peer := range t.Size() {
			list = append(list, block*(2-halvesLess(peer)%3)/2)
			sum += list[peer]
		}
		return list, sum
	}
	shares, total := counts(func(peer int) int { return peer })
	out, sent := counts(func(peer int) int { return 2*me + peer })
	in, received := counts(func(peer int) int { return 2*peer + me })
	return []collective[float32]{
		{
			"AllToAllV", received, sent,
			func(dst, src mk.Buf[float32]) error { return ccl.AllToAllV(c, dst, in, src, out, s) },
			func(dst, src []float32) error { return coll.AllToAllV(ctx, t, dst, in, src, out) },
		}, {
			"AllGatherV", total, shares[me],
			func(dst, src mk.Buf[float32]) error { return ccl.AllGatherV(c, dst, src, shares, s) },
			func(dst, src []float32) error { return coll.AllGatherV(ctx, t, dst, src, shares) },
		}, {
			"ReduceScatterV", shares[me], total,
			func(dst, src mk.Buf[float32]) error { return ccl.ReduceScatterV(c, dst, src, shares, op, s) },
			func(dst, src []float32) error {
				whole, start := make([]float32, total), 0
				for _, n := range shares[:me] {
					start += n
				}
				err := coll.AllReduce(ctx, t, whole, src, op)
				copy(dst, whole[start:])
				return err
			},
		}, {
			"Gather", all, block,
			func(dst, src mk.Buf[float32]) error { return ccl.Gather(c, dst, src, root, s) },
			func(dst, src []float32) error { return coll.Gather(ctx, t, dst, src, root) },
		}, {
			"Scatter", block, all,
			func(dst, src mk.Buf[float32]) error { return ccl.Scatter(c, dst, src, root, s) },
			func(dst, src []float32) error { return coll.Scatter(ctx, t, dst, src, root) },
		},
	}
}
