package gex

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/diag/trace"
)

// begin counts a transfer and starts its span. With a meter every call leaves its fast path, and so comes here.
func (c *Client) begin(what engine.Measure, name string, a rma.Addr, bytes int, signal *rma.Signal) trace.Span {
	if signal != nil {
		c.meter.Count(engine.Signals, 8)
	}
	if signal == nil || bytes > 0 {
		c.meter.Count(what, bytes)
	} else {
		name, a = "Signal", signal.At
	}
	rank := a.Segment.Rank()
	if a.Segment == 0 || rank < 0 || rank >= c.engine.Size {
		rank = trace.NoPeer
	}
	return c.meter.Begin(trace.Transfer, name, rank, bytes)
}

func (c *Client) meteredAtomic(a rma.Addr, x rma.Atomic) (uint64, error) {
	defer c.meter.End(c.begin(engine.Atomics, "Atomic", a, x.Type.Size(), nil))
	defer c.table.CountAtomic(a, x)
	return c.table.Atomic(a, x)
}

// meteredAtomic has no span, like all that is added to a batch: the time goes into its messages.
func (b *Batch) meteredAtomic(old []byte, a rma.Addr, x rma.Atomic) {
	b.batch.Atomic(old, a, x)
	b.meter.Count(engine.Atomics, x.Type.Size())
	b.batch.Table.CountAtomic(a, x)
}
