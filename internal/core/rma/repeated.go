package rma

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/pieces"
)

// RepeatCopy is CopyStrided, with its metering, for a shape that is used again and again. Within mapped memory it takes no
// pins, whose locked instructions would each wait for the stores to a neighbour's cache lines.
func (b *Batch) RepeatCopy(dst, src Addr, s *Shape) {
	to := b.Table.Mapped(Addr{dst.Segment, dst.Offset + int64(s.dst.low)}, uintptr(s.dst.high-s.dst.low))
	from := b.Table.Mapped(Addr{src.Segment, src.Offset + int64(s.src.low)}, uintptr(s.src.high-s.src.low))
	if to != nil && from != nil {
		pieces.Copy(to.all(), from.all(), s.set().Shift(int(dst.Offset), int(src.Offset)))
		if !to.Closed() && !from.Closed() {
			return
		}
	}
	b.Table.Engine.Meter.Count(engine.Copies, s.Bytes())
	b.CopyStrided(dst, src, s)
}
