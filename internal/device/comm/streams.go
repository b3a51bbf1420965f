package comm

import (
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Without the kernel, a workspace has three boxes in place of its channels': what others read, what this member has
// fetched for a reduction that may not read theirs, and the result.
const (
	boxBytes = 2 << 20
	outboxAt = fused.HeaderBytes
	inboxAt  = outboxAt + boxBytes
	resultAt = inboxAt + boxBytes
)

// oneShotBytes bounds what one member reads in all. Past it, the reading costs more than meeting once more.
const oneShotBytes = 512 << 10

// An exchanger is a collective in which no kernel waits, so members may take turns on one device.
//
// In each round a member offers a piece of its src in its outbox. The members meet, read what they need, and meet again.
// Only then is the result delivered.
type exchanger struct {
	script
	*request
	result memkind.Buf
}

// proxyBytes is the longest collective that a GPU does sooner through the host, where its members meet once and not two or
// three times. Each meeting makes processes that share the GPU take turns.
const proxyBytes = 256 << 10

func (k *call) repaysStreams(r *request) bool {
	oneWay := r.Kind == collective.Broadcast || r.Kind == collective.Reduce // on the host, a sender would miss a mismatch
	short := memkind.ClassOf(k.kind).QueueDepth != 0 && r.block*r.blocks <= proxyBytes && !oneWay && k.tried
	return r.block > 0 && !short && (k.route.kernels || !r.Kind.Reduces())
}

func (k *call) inStreams(r *request) memkind.Plan {
	slot := boxBytes / k.size &^ 255 // which suits a device's wide loads
	round, step := exchanger.gather, slot
	switch {
	case r.Kind == collective.Broadcast:
		step = boxBytes
	case r.Kind == collective.ReduceScatter || r.Kind.Reduces() && r.block*k.size < oneShotBytes:
		round = exchanger.reduceOnce
	case r.Kind.Reduces():
		round, step = exchanger.reduceInShares, slot*k.size
	}
	return k.script((r.block+step-1)/step*(2*k.size+8), 0, func(s script) {
		x := exchanger{script: s, request: r}
		x.result = x.box(k.rank, resultAt, boxBytes)
		for at := 0; at < r.block; at += step {
			n := min(step, r.block-at)
			x.pack(x.box(k.rank, outboxAt, boxBytes), r, at, n)
			x.meet(r)
			round(x, n)
			x.meet(r)
			x.unpack(x.result, r, at, n)
		}
	})
}

func (x script) box(member, at, bytes int) memkind.Buf {
	return memkind.Kept(part(x.route.workspaces[member], at, bytes))
}

// own returns where this member's piece lies in an outbox.
func (x exchanger) own(n int) int {
	if x.src.Len() > x.block || x.Kind == collective.Scatter {
		return outboxAt + x.rank*n
	}
	return outboxAt
}

func (x exchanger) gather(n int) {
	if x.dst.Len() == 0 {
		return
	}
	if x.Kind == collective.Broadcast || x.Kind == collective.Scatter {
		x.Copy(part(x.result, 0, n), x.box(x.Root, x.own(n), n))
		return
	}
	for i := range x.size {
		member := (x.rank + i) % x.size // so that each starts with a different one
		x.Copy(part(x.result, member*n, n), x.box(member, x.own(n), n))
	}
}

func (x exchanger) reduceOnce(n int) {
	if x.dst.Len() > 0 {
		x.reduce(part(x.result, 0, n), x.own(n))
	}
}

// reduceInShares has each member reduce one share of the piece, in the part of its outbox that no other is reading.
func (x exchanger) reduceInShares(n int) {
	share := raw.RoundUp((n+x.size-1)/x.size, 256)
	shareOf := func(member int) (start, bytes int) {
		start = min(member*share, n)
		return start, min(share, n-start)
	}
	if start, bytes := shareOf(x.rank); bytes > 0 {
		x.reduce(x.box(x.rank, outboxAt+start, bytes), outboxAt+start)
	}
	x.meet(x.request)
	for i := 0; i < x.size && x.dst.Len() > 0; i++ {
		member := (x.rank + i) % x.size
		start, bytes := shareOf(member)
		x.Copy(part(x.result, start, bytes), x.box(member, outboxAt+start, bytes))
	}
}

// reduce combines the same bytes of every member's workspace.
func (x exchanger) reduce(dst memkind.Buf, at int) {
	sources := make([]memkind.Buf, x.size)
	for member := range sources {
		if sources[member] = x.box(member, at, dst.Len()); member != x.rank && !x.route.direct {
			fetched := x.box(x.rank, inboxAt+member*raw.RoundUp(dst.Len(), 256), dst.Len())
			x.Copy(fetched, sources[member])
			sources[member] = fetched
		}
	}
	x.Reduce(dst, sources, x.Elem.Number, x.Op)
}
