package comm

import (
	"cmp"
	"sync"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/mk"
)

// launch returns the parameters that are a collective's own.
func (r *request) launch(c *Comm) fused.Scalars {
	words := r.Signature().Words()
	s := fused.Scalars{
		Signature: fused.Signature{words[0], words[1], words[2]},
		Peer:      uint64(r.Root), Op: uint64(r.Op), Block: uint64(r.block),
	}
	if r.Kind.Reduces() {
		s.Type = uint64(r.Elem.Number)
	}
	// Between two members a second shot saves no reading, only arithmetic, of which a GPU has plenty.
	short := r.block*c.size < oneShotBytes || c.size == 1 || c.size == 2 && (!c.route.inGo || !r.Kind.Reduces())
	switch {
	case r.Kind == collective.AllToAllV:
		s.Shape, s.Block, s.To = fused.AllToAllV, uint64(r.src.Len()), uint64(r.dst.Len())
	case r.Kind == collective.AllGatherV:
		s.Shape, s.Block, s.To = fused.AllGatherV, uint64(r.src.Len()), uint64(r.dst.Len())
	case r.block == 0:
		s.Shape = fused.Barrier
	case r.Kind == collective.Scatter:
		s.Shape, s.Block, s.To = fused.Scatter, uint64(r.src.Len()), uint64(r.dst.Len())
	case r.Kind == collective.ReduceScatterV: // even shares spread the work, however uneven the counts
		s.Shape, s.From, s.To = fused.TwoShot, uint64(r.wanted), uint64(r.wanted+r.dst.Len())
	case r.Kind == collective.ReduceScatter:
		s.Shape, s.To = fused.ReduceScatter, uint64(r.src.Len())
	case r.Kind == collective.AllGather || r.Kind == collective.Gather:
		s.Shape, s.To = fused.AllGather, uint64(r.dst.Len())
	case r.Kind == collective.AllToAll:
		s.Shape, s.To = fused.AllToAll, uint64(r.src.Len())
	case r.Kind == collective.Broadcast && short:
		s.Shape = fused.Broadcast
	case r.Kind == collective.Broadcast:
		s.Shape, s.To = fused.Spread, s.Block
	case short:
		s.Shape = fused.OneShot
	default:
		s.Shape, s.To = fused.TwoShot, s.Block
	}
	if c.route.protocol == byRails {
		s.Peer, s.From, s.To = 0, 0, 0 // its group has neither the root nor every block
	}
	return s
}

// offsets returns those of a collective whose kernel divides its buffers.
func (r *request) offsets(size int) (dst, src []int) {
	switch r.Kind {
	case collective.AllToAllV:
		return r.Extra.DstOffsets, r.Extra.SrcOffsets
	case collective.AllGatherV:
		return r.Extra.DstOffsets, []int{0, r.src.Len()}
	}
	dst, src = make([]int, size+1), make([]int, size+1)
	for member := range size {
		if src[member+1] = min((member+1)*r.block, r.src.Len()); member >= r.Root {
			dst[member+1] = r.block
		}
	}
	return dst, src
}

func (k *call) byKernel(r *request) memkind.Plan {
	p := k.launchOnly(r.launch(k.Comm), r.dst, r.src)
	if r.needsCopy() {
		p.Entries, p.Ring = p.Entries+1, r.src.Len()
	}
	return p
}

// launchesOnly reports whether an order's calls are one kernel each.
func (c *Comm) launchesOnly(o *order) bool {
	_, near := c.route.inGroup(o.peer)
	return c.route.device != nil && (near || c.route.protocol == byKernel)
}

// launchOnly plans a call that is one kernel. If the call before it is on another stream, a gate goes first.
func (k *call) launchOnly(s fused.Scalars, dst, src memkind.Buf) memkind.Plan {
	var gate uint64
	if before := k.previous; before != nil && before.stream != k.stream {
		gate = before.tag
	}
	return memkind.Plan{Holding: private.NoSteps, Entries: 2, Run: func(t memkind.Turn) {
		if gate != 0 {
			k.launch(t, fused.Scalars{Shape: fused.Gate, Serial: gate}, memkind.Buf{}, memkind.Buf{})
		}
		from := src
		if r, ok := k.job.(*request); ok && r.needsCopy() {
			from = part(t.Ring(), 0, src.Len())
			t.Copy(from, src)
		}
		if k.launch(t, s, dst, from); t.Err() != nil && !t.Ahead() && k.tag < inGraph {
			_ = k.fail(t.Err()) // which the call has returned too soon to do
		}
		if r, ok := k.job.(*request); ok && k.tag >= inGraph && r.CommonOffsets() != nil {
			k.keepCounts(t, r)
		}
		k.markEnqueued()
	}}
}

var launches = sync.Pool{New: func() any { return new(fused.Call) }}

// launch enqueues one of a call's kernels.
func (k *call) launch(t memkind.Turn, s fused.Scalars, dst, src memkind.Buf) {
	t.Launch(func(queue any, failedAt mk.Span, number uint64) error {
		c, _ := launches.Get().(*fused.Call)
		defer func() {
			*c = fused.Call{}
			launches.Put(c)
		}()
		c.Scalars, c.FailedAt = s, failedAt
		c.Number = number
		if err := k.complete(c, dst, src); err != nil {
			return err
		}
		return k.route.device.Launch(queue, c)
	})
}

// complete adds what all of a call's kernels have in common, and the buffers.
func (k *call) complete(c *fused.Call, dst, src memkind.Buf) error {
	r, m := &k.route, k.order.monitor
	c.Signature[3], c.Rank, c.Size, c.Order = k.tag, uint64(k.rank-r.first), uint64(len(r.spans)), uint64(m.index)
	if c.Shape != fused.Gate && k.tag < inGraph {
		c.Serial = k.tag
	}
	c.SetChannels(r.channels)
	c.Workspaces, c.Control, c.Host = m.spans, m.span, m
	if own, ok := k.job.(*request); ok && c.Shape >= fused.AllToAllV {
		c.DstAt, c.SrcAt = own.offsets(k.size)
	}
	var dstErr, srcErr error
	if dst.Len() > 0 {
		c.Dst, dstErr = memkind.Reach(k.kind, dst)
	}
	if src.Len() > 0 {
		c.Src, srcErr = memkind.Reach(k.kind, src)
	}
	return cmp.Or(dstErr, srcErr)
}
