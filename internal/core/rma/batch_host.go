package rma

import (
	"context"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A batch's strided and indexed transfers within host memory, which have been checked. Their offsets count from the starts
// of the segments. Short pieces for another host share packets, so that they stay in order with the batch's other messages.

func (desc *SegmentDesc) at(offset int) Addr { return Addr{desc.id, int64(offset)} }

func (desc *SegmentDesc) all() []byte { return desc.bytes(0, int(desc.size)) }

// packs reports whether pieces of some length are worth cutting into records, so that several share a message. Those for
// mapped memory become messages only if it has just closed, and must not keep their source either.
func (desc *SegmentDesc) packs(bytes int) bool {
	return bytes <= maxPacked || desc.base != nil || bytes <= maxPacket/4 && desc.window == nil
}

// leastDescribed is the number of pieces from which one record for all is quicker than one for each.
const leastDescribed = 8

// describes reports whether pieces go in records that stand for many.
func (desc *SegmentDesc) describes(set pieces.Set) bool {
	return desc.packs(set.Run) && (set.Count() >= leastDescribed || set.Run > maxPacked)
}

func (b *Batch) putHostPieces(dst *SegmentDesc, src []byte, set pieces.Set) {
	if dst.pin() {
		pieces.Copy(dst.all(), src, set)
		dst.meter.Count(engine.Mapped, set.Bytes())
		dst.Unpin()
		return
	}
	if dst.describes(set) {
		b.packWrite(dst, recordHead(scatterRecord, 0, dst.id.Number()), src, set)
		return
	}
	for to, from := range set.All {
		b.Put(dst.at(to), src[from:from+set.Run])
	}
}

func (b *Batch) getHostPieces(dst []byte, src *SegmentDesc, set pieces.Set) {
	if src.pin() {
		pieces.Copy(dst, src.all(), set)
		src.meter.Count(engine.Mapped, set.Bytes())
		src.Unpin()
		return
	}
	b.Table.lend(dst)
	if src.describes(set) {
		b.packRead(dst, src, set)
		return
	}
	for to, from := range set.All {
		b.Get(dst[to:to+set.Run], src.at(from))
	}
}

func (b *Batch) copyHostPieces(dst, src *SegmentDesc, set pieces.Set) {
	switch {
	case dst.packs(set.Run) && src.pin():
		b.putHostPieces(dst, src.all(), set) // which keeps nothing of such pieces
		src.Unpin()
	case src.base == nil && src.packs(set.Run) && dst.pin():
		gets := b.Table.spareBatch() // of their own, since a signal must wait for them
		gets.operation().Then(func(error) { dst.Unpin() })
		gets.getHostPieces(dst.all(), src, set)
		b.track(gets.Event())
		b.Table.spareBatches.Put(gets)
	case set.Run <= maxPacked:
		b.getThenPut(dst, src, set)
	default:
		for to, from := range set.All {
			b.Copy(dst.at(to), src.at(from), set.Run)
		}
	}
}

// getThenPut gets short pieces many at a time and then puts them, as a copy of each would cost a round trip.
func (b *Batch) getThenPut(dst, src *SegmentDesc, set pieces.Set) {
	const most, mostBytes = 8 << 10, 512 << 10 // at a time
	n := min(mostBytes/set.Run, most)
	loan := raw.Borrow(n * set.Run)
	defer loan.Return(nil)
	gets := Batch{Table: b.Table, MadeAt: b.MadeAt}
	for i := 0; i < set.Count(); i += n {
		some := set.Slice(i, min(i+n, set.Count()))
		gets.getHostPieces(loan.Bytes(), src, some.Gather())
		if err := gets.Wait(context.Background()); err != nil {
			b.Fail(err)
			return
		}
		b.putHostPieces(dst, loan.Bytes(), some.Scatter())
	}
}
