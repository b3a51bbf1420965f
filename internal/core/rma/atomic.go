package rma

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/raw"
)

// The atomic operations that are not also reductions.
const (
	Load simd.Op = 254 + iota
	CompareAndSwap
)

// Atomic is an operation on one word. Values are the word's bits.
type Atomic struct {
	Type        simd.Type
	Op          simd.Op
	Fetch       bool // the caller wants the old value
	Value, Want uint64
}

// Supported reports whether a word of type t has the operation.
func Supported(t simd.Type, op simd.Op) bool {
	integer := t == simd.Int32 || t == simd.Uint32 || t == simd.Int64 || t == simd.Uint64
	switch op {
	case simd.And, simd.Or, simd.Xor:
		return integer
	case simd.Sum, simd.Prod, simd.Min, simd.Max, simd.Set, Load, CompareAndSwap:
		return integer || t == simd.Float32 || t == simd.Float64
	}
	return false
}

// code packs all but the values into 24 bits.
func (x Atomic) code() uint64 {
	code := uint64(x.Type) | uint64(x.Op)<<8
	if x.Fetch {
		code |= 1 << 16
	}
	return code
}

func decodeAtomic(code, value, want uint64) Atomic {
	return Atomic{Type: simd.Type(code), Op: simd.Op(code >> 8), Fetch: code>>16&1 != 0, Value: value, Want: want}
}

// apply does the operation at p and returns the old value.
func (x Atomic) apply(p unsafe.Pointer) uint64 {
	if x.Type.Size() == 4 {
		word := (*atomic.Uint32)(p)
		for {
			old := word.Load()
			if next, change := x.next(uint64(old)); !change || word.CompareAndSwap(old, uint32(next)) {
				return uint64(old)
			}
		}
	}
	word := (*atomic.Uint64)(p)
	switch {
	case x.Op == simd.Set:
		return word.Swap(x.Value)
	case x.Op == simd.Sum && x.Type != simd.Float64:
		return word.Add(x.Value) - x.Value
	case x.Op == simd.Xor:
		if old := word.Load(); word.CompareAndSwap(old, old^x.Value) {
			return old
		}
	}
	for {
		old := word.Load()
		if next, change := x.next(old); !change || word.CompareAndSwap(old, next) {
			return old
		}
	}
}

// next returns what follows old, and whether to store it.
func (x Atomic) next(old uint64) (uint64, bool) {
	switch x.Op {
	case Load:
		return 0, false
	case CompareAndSwap:
		return x.Value, old == x.Want
	case simd.Set:
		return x.Value, true
	case simd.And:
		return old & x.Value, true
	case simd.Or:
		return old | x.Value, true
	case simd.Xor:
		return old ^ x.Value, true
	}
	switch x.Type {
	case simd.Int32:
		return uint64(arithmetic(x.Op, int32(old), int32(x.Value))), true
	case simd.Int64:
		return uint64(arithmetic(x.Op, int64(old), int64(x.Value))), true
	case simd.Float32:
		result := arithmetic(x.Op, math.Float32frombits(uint32(old)), math.Float32frombits(uint32(x.Value)))
		return uint64(math.Float32bits(result)), true
	case simd.Float64:
		return math.Float64bits(arithmetic(x.Op, math.Float64frombits(old), math.Float64frombits(x.Value))), true
	}
	return arithmetic(x.Op, old, x.Value), true
}

func arithmetic[T int32 | int64 | uint64 | float32 | float64](op simd.Op, a, b T) T {
	switch op {
	case simd.Sum:
		return a + b
	case simd.Prod:
		return a * b
	case simd.Min:
		return min(a, b)
	}
	return max(a, b)
}

// MappedWord is Mapped for an atomic that changes a word of 4 or 8 bytes, in fewer instructions. It also wants the word aligned.
func (st *SegmentTable) MappedWord(a Addr, size int64) *SegmentDesc {
	desc := st.recent[slot(a.Segment)].Load()
	if desc == nil || desc.mappedID != a.Segment || uint64(a.Offset|(size-1)) >= desc.size || desc.handling.Load() != 0 {
		return nil
	}
	return desc
}

// Load returns the aligned 8-byte word at an offset of a descriptor from Mapped.
func (desc *SegmentDesc) Load(offset int64) uint64 { return (*atomic.Uint64)(desc.At(offset)).Load() }

// Changed wakes the owner if it waits on the word at an offset, which the caller has just changed atomically.
func (desc *SegmentDesc) Changed(offset int64) {
	if desc.doorbell.WordWanted() {
		desc.ring(offset)
	}
}

//go:noinline
func (desc *SegmentDesc) ring(offset int64) { desc.doorbell.Ring(desc.topics(offset)) }

func (desc *SegmentDesc) topics(offset int64) doorbell.Topics {
	if desc.mappedID != desc.id {
		return doorbell.AnyWord // wrapped memory may also be another segment's
	}
	return doorbell.Word(desc.id.Number(), offset)
}

// release and acquire show the race detector the ordering that passes through the word at a.
func (st *SegmentTable) release(a Addr) {
	if race.Enabled {
		st.race.Release(uint64(a.Segment), uint64(a.Offset)/8)
	}
}

func (st *SegmentTable) acquire(a Addr) {
	if race.Enabled {
		st.race.Acquire(uint64(a.Segment), uint64(a.Offset)/8)
	}
}

// applyHere does a checked operation itself if this process can reach the word.
func (st *SegmentTable) applyHere(desc *SegmentDesc, a Addr, x Atomic) (old uint64, done bool) {
	if x.Op != Load {
		st.release(a)
	}
	if !desc.enter() {
		return 0, false
	}
	if x.Op != Load && st.claim(desc, a.Offset, x.Type) != nil {
		desc.leave()
		return 0, false // the segment has closed or this rank has failed, as the caller's message then finds
	}
	old = x.apply(desc.At(a.Offset))
	if x.Op != Load {
		desc.Changed(a.Offset)
	}
	if !desc.leave() {
		return 0, false
	}
	if x.Fetch {
		st.acquire(a)
	}
	return old, true
}

// applyOwn does an operation that arrived in a message.
func (st *SegmentTable) applyOwn(a Addr, x Atomic) (old uint64, err error) {
	desc := st.known(a.Segment)
	switch {
	case !Supported(x.Type, x.Op):
		return 0, errors.ErrUnsupported
	case desc == nil:
		return 0, errSegmentClosed
	}
	if err := desc.checkWord(a.Offset, x.Type.Size()); err != nil {
		return 0, err
	}
	old, done := st.applyHere(desc, a, x)
	if !done {
		return 0, errSegmentClosed
	}
	return old, nil
}

func (st *SegmentTable) resolveWord(a Addr, size int) (*SegmentDesc, error) {
	desc, err := st.desc(a.Segment)
	if err != nil {
		return nil, err
	}
	return desc, desc.checkWord(a.Offset, size)
}

func atomicRequest(a Addr, x Atomic) engine.Request {
	r := engine.Request{Handler: wire.Atomic}
	r.SetArgs(0, uint64(a.Segment.Number())|x.code()<<32, uint64(a.Offset), x.Value, x.Want)
	return r
}

// Atomic does a supported operation on the word at a, and returns the old value.
func (st *SegmentTable) Atomic(a Addr, x Atomic) (uint64, error) {
	x.Fetch = true
	desc, err := st.resolveWord(a, x.Type.Size())
	if err != nil {
		return 0, atomicError(a, x, err)
	}
	old, done := st.applyHere(desc, a, x)
	if done {
		return old, nil
	}
	if desc.device != nil {
		if old, err = st.deviceAtomic(desc, a, x); err != nil {
			return 0, atomicError(a, x, err)
		}
		return old, nil
	}
	r := atomicRequest(a, x)
	if err := st.Engine.Do(a.Segment.Rank(), &r, nil, raw.BytesOf(&old)); err != nil {
		return 0, atomicError(a, x, err)
	}
	return old, nil
}

func atomicError(a Addr, x Atomic, cause error) error {
	return fmt.Errorf("gex: atomic operation on the %v (%d bytes) at %w", x.Type, x.Type.Size(), wordError(a, x.Type.Size(), cause))
}

// serveAtomic serves wire.Atomic: the segment's number and the operation's code, the offset, the value and the
// wanted value. The answer is the old value, if it was asked for.
func (st *SegmentTable) serveAtomic(c *engine.Call) {
	if !c.Has(4) {
		return
	}
	x := decodeAtomic(c.Args[0]>>32, c.Args[2], c.Args[3])
	old, err := st.applyOwn(st.ownAddr(c.Args[0], c.Args[1]), x)
	if err != nil || !x.Fetch {
		c.Answer(nil, err)
		return
	}
	c.Answer(raw.BytesOf(&old), nil)
}

// CountAtomic tells the meter of an atomic that this rank has asked for, if it could do that itself.
func (st *SegmentTable) CountAtomic(a Addr, x Atomic) {
	if desc := st.known(a.Segment); desc != nil && desc.base != nil && desc.checkWord(a.Offset, x.Type.Size()) == nil {
		desc.meter.Count(engine.Mapped, x.Type.Size())
	}
}
