package gex

import (
	"context"
	"fmt"
	"math"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Signal is a change to a word of any kind on the data's target, made after the data is visible there. Op is Set
// or Sum.
type Signal struct {
	At    Ptr[uint64]
	Op    Op
	Value uint64
}

func (s Signal) untyped() *rma.Signal {
	return &rma.Signal{At: s.At.addr, Op: simd.Op(s.Op), Value: s.Value}
}

// PutSignal is a Put followed by a signal. With no data, dst may be nil.
func PutSignal[T any](c *Client, dst Ptr[T], src []T, s Signal) error {
	return c.put(dst.addr, raw.Bytes(src), s.untyped(), sizeOf[T]())
}

// PutSignalNB starts a PutSignal.
func PutSignalNB[T any](c *Client, dst Ptr[T], src []T, s Signal) Event {
	return c.putNB(dst.addr, raw.Bytes(src), s.untyped(), sizeOf[T]())
}

// CopySignal is a Copy followed by a signal.
func CopySignal[T any](c *Client, dst, src Ptr[T], n int, s Signal) error {
	return c.copy(dst.addr, src.addr, n, s.untyped(), sizeOf[T]())
}

// CopySignalNB starts a CopySignal.
func CopySignalNB[T any](c *Client, dst, src Ptr[T], n int, s Signal) Event {
	return c.copyNB(dst.addr, src.addr, n, s.untyped(), sizeOf[T]())
}

// SignalNBI adds to a batch a signal that follows the batch's earlier writes to the signal's rank. If the batch
// has already failed, the signal is not raised: its data may be missing. It does not wait for writes to or from a device:
// the signal is raised once they have succeeded.
func SignalNBI(b *Batch, s Signal) {
	b.meter.Count(engine.Signals, 8)
	b.batch.Signal(*s.untyped())
}

// Cmp is how WaitUntil compares a word with a value.
type Cmp uint8

// The comparisons, with the word on the left.
const (
	EQ Cmp = iota + 1
	NE
	LT
	LE
	GT
	GE
)

// String returns the comparison's name.
func (c Cmp) String() string {
	if c < EQ || c > GE {
		return fmt.Sprintf("Cmp(%d)", uint8(c))
	}
	return [...]string{EQ: "EQ", NE: "NE", LT: "LT", LE: "LE", GT: "GT", GE: "GE"}[c]
}

// WaitUntil returns the word at p, which is this rank's own, once it compares with v as asked. Signals and gex
// atomics wake the wait; puts and plain stores may not. It cannot know who would signal, so a death ends it, with a
// *PeerError, only once it has waited GEX_PEER_TIMEOUT beyond it, or when no other rank is left. A death that a
// collective, Shrink or WaitUntil has reported does not end waits that begin later.
//
// A word on a device is also looked at now and then, so a kernel's store ends the wait. A wait for such a word gives
// ErrDeadlock once every other rank has been in Client.Close for GEX_PEER_TIMEOUT.
func WaitUntil(ctx context.Context, c *Client, p Ptr[uint64], cmp Cmp, v uint64) (uint64, error) {
	r, err := cmp.with(v, "WaitUntil")
	if err != nil {
		return 0, err
	}
	return c.table.WaitUntil(ctx, p.addr, r)
}

// with returns the values that compare so with v.
func (c Cmp) with(v uint64, call string) (rma.Range, error) {
	switch c {
	case EQ, NE:
		return rma.Range{Least: v, Most: v, Outside: c == NE}, nil
	case LE, GT:
		return rma.Range{Most: v, Outside: c == GT}, nil
	case GE, LT:
		return rma.Range{Least: v, Most: math.MaxUint64, Outside: c == LT}, nil
	}
	return rma.Range{}, fmt.Errorf("gex: %s with %v: want EQ, NE, LT, LE, GT or GE", call, c)
}
