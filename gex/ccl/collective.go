package ccl

import (
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/comm"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

func enqueue[T any](c *Comm, kind collective.Kind, dst, src mk.Buf[T], op gex.Op, root int, s *mk.Stream) error {
	return enqueueV(c, collective.Call{Kind: kind, Op: simd.Op(op), Root: root}, dst, nil, src, nil, s)
}

func enqueueV[T any](c *Comm, call collective.Call, dst mk.Buf[T], dstCounts []int, src mk.Buf[T], srcCounts []int, s *mk.Stream) error {
	call.Elem = elem.Of[T]()
	return c.do(call.Kind, func(state *comm.Comm) error {
		return state.Collective(s, call, memkind.Untyped(dst), memkind.Untyped(src), dstCounts, srcCounts)
	})
}

// AllReduce sets each element of dst to the reduction of that element of every member's src.
func AllReduce[T mk.Number](c *Comm, dst, src mk.Buf[T], op gex.Op, s *mk.Stream) error {
	return enqueue(c, collective.AllReduce, dst, src, op, 0, s)
}

// Reduce is AllReduce with the result only on the root. Any other member's dst is untouched, and may be the zero Buf.
func Reduce[T mk.Number](c *Comm, dst, src mk.Buf[T], op gex.Op, root int, s *mk.Stream) error {
	return enqueue(c, collective.Reduce, dst, src, op, root, s)
}

// ReduceScatter is AllReduce in which each member gets only its own block of the result. src has a block as long as
// dst for each member.
func ReduceScatter[T mk.Number](c *Comm, dst, src mk.Buf[T], op gex.Op, s *mk.Stream) error {
	return enqueue(c, collective.ReduceScatter, dst, src, op, 0, s)
}

// Broadcast copies the root's buf to every other member's.
func Broadcast[T any](c *Comm, buf mk.Buf[T], root int, s *mk.Stream) error {
	return enqueue(c, collective.Broadcast, buf, buf, 0, root, s)
}

// AllGather fills dst with every member's src, in rank order.
func AllGather[T any](c *Comm, dst, src mk.Buf[T], s *mk.Stream) error {
	return enqueue(c, collective.AllGather, dst, src, 0, 0, s)
}

// AllToAll sends block i of src to rank i, and fills block i of dst from rank i. Each has one block for each member.
func AllToAll[T any](c *Comm, dst, src mk.Buf[T], s *mk.Stream) error {
	return enqueue(c, collective.AllToAll, dst, src, 0, 0, s)
}

// Gather fills the root's dst with every member's src, in rank order. Any other member's dst is untouched, and may be the
// zero Buf.
func Gather[T any](c *Comm, dst, src mk.Buf[T], root int, s *mk.Stream) error {
	return enqueue(c, collective.Gather, dst, src, 0, root, s)
}

// Scatter fills each member's dst with its block of the root's src. Any other member's src may be the zero Buf.
func Scatter[T any](c *Comm, dst, src mk.Buf[T], root int, s *mk.Stream) error {
	return enqueue(c, collective.Scatter, dst, src, 0, root, s)
}

// AllGatherV is AllGather in which rank i gives counts[i] elements. Every member passes the same counts, and dst is as
// long as their sum. The call does not keep counts.
func AllGatherV[T any](c *Comm, dst, src mk.Buf[T], counts []int, s *mk.Stream) error {
	return enqueueV(c, collective.Call{Kind: collective.AllGatherV}, dst, counts, src, nil, s)
}

// ReduceScatterV is ReduceScatter in which rank i gets counts[i] elements. Every member passes the same counts, and src is
// as long as their sum. The call does not keep counts. It has the bits of an AllReduce of src, and about its cost.
func ReduceScatterV[T mk.Number](c *Comm, dst, src mk.Buf[T], counts []int, op gex.Op, s *mk.Stream) error {
	return enqueueV(c, collective.Call{Kind: collective.ReduceScatterV, Op: simd.Op(op)}, dst, nil, src, counts, s)
}

// AllToAllV is AllToAll with srcCounts[i] elements for rank i, and dstCounts[i] from it. Each buffer is as long as the
// sum of its counts, which the call does not keep. If dst is src and the counts differ, src is first copied whole to the
// host, and the call cannot be captured.
func AllToAllV[T any](c *Comm, dst mk.Buf[T], dstCounts []int, src mk.Buf[T], srcCounts []int, s *mk.Stream) error {
	return enqueueV(c, collective.Call{Kind: collective.AllToAllV}, dst, dstCounts, src, srcCounts, s)
}
