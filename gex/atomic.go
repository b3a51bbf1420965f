package gex

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// Word is the types that have atomics. Atomics work on aligned memory of any kind. On the host they are coherent with
// sync/atomic on the owner's side, and on CUDA, HIP and emu with the atomics of the owner's kernels. On other devices they are
// atomic only with respect to one another and to signals. The blocking ones are sequentially consistent.
type Word interface {
	~int | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// Op is an operation of an atomic, a signal or a reduction.
type Op = mk.Op

// The operations. And, Or and Xor are for integers, Avg is for reductions, and Set is for atomics and signals.
const (
	Sum  = mk.Sum
	Prod = mk.Prod
	Min  = mk.Min
	Max  = mk.Max
	Avg  = mk.Avg
	And  = mk.And
	Or   = mk.Or
	Xor  = mk.Xor
	Set  = mk.Set
)

// The compiler folds these tests, as it makes one body for each underlying type.

func isFloat[T Word]() bool { return T(1)/2 != 0 }

func wordType[T Word]() simd.Type {
	var zero T
	t := simd.Uint32
	if isFloat[T]() {
		t = simd.Float32
	} else if zero-1 < 0 {
		t = simd.Int32
	}
	if unsafe.Sizeof(zero) == 8 {
		t++ // each 64-bit type follows its 32-bit one
	}
	return t
}

// bitsOf and fromBits rely on a little-endian machine.

func bitsOf[T Word](v T) (bits uint64) {
	*(*T)(unsafe.Pointer(&bits)) = v
	return bits
}

func fromBits[T Word](bits uint64) T { return *(*T)(unsafe.Pointer(&bits)) }

func blocking[T Word](c *Client, p Ptr[T], op simd.Op, want, v T) (T, error) {
	if c.meter != nil {
		old, err := c.meteredAtomic(p.addr, rma.Atomic{Type: wordType[T](), Op: op, Value: bitsOf(v), Want: bitsOf(want)})
		return fromBits[T](old), err
	}
	old, err := c.table.Atomic(p.addr, rma.Atomic{Type: wordType[T](), Op: op, Value: bitsOf(v), Want: bitsOf(want)})
	return fromBits[T](old), err
}

// fast reports whether an atomic may skip the general path, which tells the race detector of it.
func fast(a rma.Addr, size uintptr) bool { return !race.Enabled && size == 8 && a.Offset%8 == 0 }

// Load returns the word at p.
func Load[T Word](c *Client, p Ptr[T]) (T, error) {
	var zero T
	if desc := c.table.Mapped(p.addr, 8); desc != nil && fast(p.addr, unsafe.Sizeof(zero)) {
		if word := desc.Load(p.addr.Offset); !desc.Closed() {
			return fromBits[T](word), nil
		}
	}
	return blocking(c, p, rma.Load, zero, zero)
}

// Store sets the word at p.
func Store[T Word](c *Client, p Ptr[T], v T) error {
	_, err := blocking(c, p, simd.Set, 0, v)
	return err
}

// FetchAdd adds v to the word at p, and returns what it held.
func FetchAdd[T Word](c *Client, p Ptr[T], v T) (old T, err error) {
	t, a := simd.Uint64, p.addr
	if T(0)-1 < 0 { // as wordType would, but without loading its dictionary
		t = simd.Int64
	}
	desc := c.table.MappedWord(a, 8)
	if desc == nil || !fast(a, unsafe.Sizeof(v)) || isFloat[T]() {
		goto general
	}
	if desc.AllClaimed(t) { // the compiler would spend jumps on an || of inlined calls
		goto add
	}
	if !desc.Claimed(a.Offset, t) {
		goto general
	}
add:
	old = T((*atomic.Uint64)(desc.At(a.Offset)).Add(uint64(v))) - v
	if !desc.Closed() {
		desc.Changed(a.Offset)
		return old, nil
	}
general:
	return blocking(c, p, simd.Sum, 0, v)
}

// FetchOp sets the word at p to its value op v, and returns what it held.
func FetchOp[T Word](c *Client, p Ptr[T], op Op, v T) (old T, err error) {
	if err := checkOp(wordType[T](), op); err != nil {
		return 0, err
	}
	return blocking(c, p, simd.Op(op), 0, v)
}

// CompareAndSwap sets the word at p to v if it has the bits of want, and returns what it held.
func CompareAndSwap[T Word](c *Client, p Ptr[T], want, v T) (old T, err error) {
	return blocking(c, p, rma.CompareAndSwap, want, v)
}

// UpdateNBI adds to a batch a FetchOp whose result is not wanted. It is the quickest way to change scattered words.
func UpdateNBI[T Word](b *Batch, p Ptr[T], op Op, v T) {
	if t := wordType[T](); b.meter == nil && op <= Set && rma.Supported(t, simd.Op(op)) {
		b.batch.Update(p.addr, rma.Atomic{Type: t, Op: simd.Op(op), Value: bitsOf(v)})
		return
	}
	batched(b, nil, p, op, v)
}

// FetchOpNBI adds a FetchOp to a batch. *old belongs to the batch until that completes.
func FetchOpNBI[T Word](b *Batch, old *T, p Ptr[T], op Op, v T) {
	if old == nil {
		b.batch.Fail(errNilOld)
		return
	}
	batched(b, raw.BytesOf(old), p, op, v)
}

// CompareAndSwapNBI adds a CompareAndSwap to a batch. *old belongs to the batch until that completes.
func CompareAndSwapNBI[T Word](b *Batch, old *T, p Ptr[T], want, v T) {
	if old == nil {
		b.batch.Fail(errNilOld)
		return
	}
	x := rma.Atomic{Type: wordType[T](), Op: rma.CompareAndSwap, Value: bitsOf(v), Want: bitsOf(want)}
	if b.meter != nil {
		b.meteredAtomic(raw.BytesOf(old), p.addr, x)
		return
	}
	b.batch.Atomic(raw.BytesOf(old), p.addr, x)
}

var errNilOld = errors.New("gex: a fetching atomic needs somewhere to put the old value, not nil")

func batched[T Word](b *Batch, old []byte, p Ptr[T], op Op, v T) {
	if err := checkOp(wordType[T](), op); err != nil {
		b.batch.Fail(err)
		return
	}
	x := rma.Atomic{Type: wordType[T](), Op: simd.Op(op), Value: bitsOf(v)}
	if b.meter != nil {
		b.meteredAtomic(old, p.addr, x)
		return
	}
	b.batch.Atomic(old, p.addr, x)
}

func checkOp(t simd.Type, op Op) error {
	if op <= Set && rma.Supported(t, simd.Op(op)) {
		return nil
	}
	return fmt.Errorf("gex: atomic %v on a %v: %w", op, t, errors.ErrUnsupported)
}
