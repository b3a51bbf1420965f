package gex

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// Accumulate sets each element from dst on to its value op that of src, and returns once all have been. op is Sum, Prod,
// Min, Max or Set, or for integers And, Or or Xor. dst is aligned, and may be of any kind.
//
// Each element is updated atomically with respect to other accumulates and gex atomics of that type and operation. The
// accumulate as a whole is not atomic, and it orders nothing. Unlike an atomic it is not coherent with sync/atomic or a
// kernel's atomics, and it need not wake a [WaitUntil].
func Accumulate[T mk.Number](c *Client, dst Ptr[T], src []T, op Op) error {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Atomics, "Accumulate", dst.addr, len(raw.Bytes(src)), nil))
	}
	return c.table.Accumulate(dst.addr, raw.Bytes(src), elem.Of[T]().Number, op)
}

// AccumulateNB starts an Accumulate.
func AccumulateNB[T mk.Number](c *Client, dst Ptr[T], src []T, op Op) Event {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Atomics, "AccumulateNB", dst.addr, len(raw.Bytes(src)), nil))
	}
	return Event(c.table.Started(c.table.AccumulateNB(dst.addr, raw.Bytes(src), elem.Of[T]().Number, op), sizeOf[T]()))
}

// AccumulateNBI adds an Accumulate to a batch.
func AccumulateNBI[T mk.Number](b *Batch, dst Ptr[T], src []T, op Op) {
	b.meter.Count(engine.Atomics, len(raw.Bytes(src)))
	b.batch.AccumulateAll(dst.addr, raw.Bytes(src), elem.Of[T]().Number, op)
}

// AccumulateStridedNBI adds a strided Accumulate to a batch. If any of it is out of bounds, none is done. Where several
// elements have one destination, all are combined with it.
func AccumulateStridedNBI[T mk.Number](b *Batch, dst Ptr[T], src []T, op Op, dims ...Dim) {
	var room [4]rma.Dim
	b.batch.Accumulate(dst.addr, raw.Bytes(src), elem.Of[T]().Number, op, appendDims(room[:0], dims)...)
}
