package rma

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// An accumulate is described by an Atomic with no values, and by pieces whose destinations count from the segment's start.

// CheckAccumulate returns why a type has no such accumulate, or nil.
func CheckAccumulate(t simd.Type, op mk.Op) error {
	switch {
	case t == simd.Invalid:
		return fmt.Errorf("gex: accumulate of elements that are not numbers: %w", errors.ErrUnsupported)
	case op > mk.Set || simd.Accumulator(t, simd.Op(op)) == nil:
		return fmt.Errorf("gex: accumulate with %v on a %v: %w (it has Sum, Prod, Min, Max and Set, and for integers And, Or and Xor)",
			op, t, errors.ErrUnsupported)
	}
	return nil
}

// Accumulate adds a strided accumulate, whose dimensions are in elements. If any of it is out of bounds, none is done.
func (b *Batch) Accumulate(dst Addr, src []byte, t simd.Type, op mk.Op, dims ...Dim) {
	var s Shape
	b.Elem = uintptr(t.Size())
	err := CheckAccumulate(t, op)
	if err == nil {
		err = s.Init(dims, t.Size())
	}
	if b.Fail(err); err != nil {
		return
	}
	b.Table.Engine.Meter.Count(engine.Atomics, s.Bytes())
	if desc := b.checkStrided("strided accumulate", dst, s.dst, src, s.src); desc != nil {
		b.accumulate(desc, dst, src, s.set(), Atomic{Type: t, Op: simd.Op(op)})
	}
}

// AccumulateAll adds an accumulate of all of src.
func (b *Batch) AccumulateAll(dst Addr, src []byte, t simd.Type, op mk.Op) {
	if b.Table.accumulateShort(dst, src, t, op) {
		return
	}
	b.Elem = uintptr(t.Size())
	if err := CheckAccumulate(t, op); err != nil {
		b.Fail(err)
	} else if desc := b.spans("accumulate", dst, extent{high: len(src)}); desc != nil {
		b.accumulate(desc, dst, src, pieces.One(len(src)), Atomic{Type: t, Op: simd.Op(op)})
	}
}

// accumulateShort does an accumulate that lies within one zone of mapped memory, if that takes no further work. Otherwise the
// caller takes the general path.
func (st *SegmentTable) accumulateShort(dst Addr, src []byte, t simd.Type, op mk.Op) (done bool) {
	desc, kernel := st.Mapped(dst, uintptr(len(src))), simd.Accumulator(t, simd.Op(op))
	if desc == nil || kernel == nil || op > mk.Set || len(src) == 0 || dst.Offset&int64(t.Size()-1) != 0 ||
		int(dst.Offset%maxHold)+len(src) > maxHold || raw.Overlap(desc.bytes(dst.Offset, len(src)), src) || !desc.pin() {
		return false
	}
	defer desc.Unpin()                          // or this rank's Close could take the mapping, and leave the lock held
	held, _ := st.lockZone(desc, dst.Offset, t) // the general path meets any error again
	if held == 0 {
		return false
	}
	p := desc.At(dst.Offset)
	kernel(p, p, raw.Data(raw.Hide(src)), len(src)>>t.Shift())
	unlock(desc.zones.lock(dst.Offset), held)
	return true
}

func (b *Batch) accumulate(desc *SegmentDesc, dst Addr, src []byte, set pieces.Set, x Atomic) {
	if set.Bytes() == 0 {
		return
	}
	set = set.Shift(int(dst.Offset), 0)
	switch err := desc.checkWord(dst.Offset, x.Type.Size()); {
	case err != nil:
		b.Fail(accessError("accumulate", dst, set.Bytes(), err))
	case desc.device != nil:
		b.accumulateOnDevice(desc, src, set.Clone(), x)
	case desc.pin():
		b.Fail(accessError("accumulate", dst, set.Bytes(), b.Table.accumulateHere(desc, src, set, x)))
		desc.meter.Count(engine.Mapped, set.Bytes())
		desc.Unpin()
	default:
		b.packWrite(desc, recordHead(accumulateRecord, x.code(), desc.id.Number()), src, set)
	}
}

// spareBatch is for an operation that needs one to itself. Event readies it for its return to spareBatches.
func (st *SegmentTable) spareBatch() *Batch {
	if b, _ := st.spareBatches.Get().(*Batch); b != nil {
		return b
	}
	return &Batch{Table: st}
}

// Accumulate combines src with the elements at dst. src does not escape.
func (st *SegmentTable) Accumulate(dst Addr, src []byte, t simd.Type, op mk.Op) error {
	if st.accumulateShort(dst, src, t, op) {
		return nil
	}
	data, loan := raw.Detach(src)
	defer loan.Return(nil)
	return st.AccumulateNB(dst, data, t, op).Wait(context.Background())
}

// AccumulateNB starts an Accumulate.
func (st *SegmentTable) AccumulateNB(dst Addr, src []byte, t simd.Type, op mk.Op) engine.Event {
	if err := st.Engine.OutsideHandler(); err != nil {
		return engine.Failed(accessError("accumulate", dst, len(src), err))
	}
	b := st.spareBatch()
	defer st.spareBatches.Put(b)
	b.AccumulateAll(dst, src, t, op)
	return b.Event()
}

// maxHold is the most bytes that are combined under one hold of a lock. A short piece counts as a cache line.
const maxHold = 1 << leastZoneShift

// accumulateHere does an accumulate that is within bounds, on host memory that the caller has pinned.
func (st *SegmentTable) accumulateHere(desc *SegmentDesc, src []byte, set pieces.Set, x Atomic) (err error) {
	if raw.Overlap(desc.all(), src) {
		if low, high := set.Extent(); raw.Overlap(desc.all()[low.Dst:high.Dst], src[low.Src:high.Src]) {
			loan := raw.Borrow(high.Src - low.Src)
			defer loan.Return(nil)
			copy(loan.Bytes(), src[low.Src:])
			src, set = loan.Bytes(), set.Shift(0, -low.Src)
		}
	}
	whole, start := st.shared(desc)
	if whole == nil {
		accumulateWrapped(desc, src, set, x)
		return nil
	}
	if whole != desc { // whose pin would not keep the lock mapped
		if !whole.pin() {
			return st.whyClosed(whole)
		}
		defer whole.Unpin()
	}
	return st.accumulateInZones(whole, src, set.Shift(int(start), 0), x)
}

func (st *SegmentTable) accumulateInZones(desc *SegmentDesc, src []byte, set pieces.Set, x Atomic) (err error) {
	kernel, shift := simd.Accumulator(x.Type, x.Op), x.Type.Shift()
	var held uint64    // 0 in a zone that is claimed
	var start, end int // of the zone in hand
	budget := 0        // what is left of maxHold
	release := func() {
		if held != 0 {
			unlock(desc.zones.lock(int64(start)), held)
		}
	}
	for to, from := range set.All {
		for last := to + set.Run; to < last; {
			if to < start || to >= end || budget <= 0 {
				release()
				if held, err = st.lockZone(desc, int64(to), x.Type); err != nil {
					return err
				}
				start = to >> desc.zones.shift << desc.zones.shift
				end, budget = start+1<<desc.zones.shift, maxHold
			}
			n := min(last-to, end-to, maxHold)
			if p := desc.At(int64(to)); held != 0 {
				kernel(p, p, raw.Data(src[from:]), n>>shift)
			} else {
				x.applyEach(p, src[from:from+n])
			}
			to, from, budget = to+n, from+n, budget-max(n, raw.CacheLine)
		}
	}
	release()
	return nil
}

// shortWrapped is held for an accumulate of 8 or 16 bits, which have no atomics, on wrapped memory. Several segments may
// wrap the same.
var shortWrapped sync.Mutex

func accumulateWrapped(desc *SegmentDesc, src []byte, set pieces.Set, x Atomic) {
	kernel := simd.Accumulator(x.Type, x.Op)
	for to, from := range set.All {
		for at := 0; at < set.Run; at += maxHold {
			p, some := desc.At(int64(to+at)), src[from+at:from+min(at+maxHold, set.Run)]
			if x.Type.Size() >= 4 {
				x.applyEach(p, some)
				continue
			}
			shortWrapped.Lock()
			kernel(p, p, raw.Data(some), len(some)>>x.Type.Shift())
			shortWrapped.Unlock()
		}
	}
}

// applyEach does the operation on each word from p on, with its value from src.
func (x Atomic) applyEach(p unsafe.Pointer, src []byte) {
	for at, size := 0, x.Type.Size(); at < len(src); at += size {
		x.Value = wordAt(src[at:], size)
		x.apply(unsafe.Add(p, at))
	}
}

func wordAt(b []byte, size int) uint64 {
	if size == 4 {
		return uint64(binary.LittleEndian.Uint32(b))
	}
	return binary.LittleEndian.Uint64(b)
}
