package gex

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/mk"
)

// Array is one segment on each member of a team.
type Array[T any] struct {
	team   *Team
	handle *collective.Handle
	own    *Segment[T]
	parts  []arrayPart // by member
	closed atomic.Bool
}

// arrayPart is what members tell one another.
type arrayPart struct {
	segment rma.SegmentID
	length  int
}

// Alloc is collective. It makes a segment of n zeroed elements on each member; kind and n may differ by member. If
// it fails on one it fails on all, and the team stays whole. A lack of memory is mk.ErrNoMemory to errors.Is. Every
// member has given its part back by then, so a smaller Alloc can follow at once.
func Alloc[T any](ctx context.Context, t *Team, kind *mk.Kind, n int, _ ...SegmentOption) (*Array[T], error) {
	if t == nil {
		return nil, errNilTeam
	}
	handle, err := t.state().Open(collective.Alloc)
	if err != nil {
		return nil, err
	}
	own, failure := newSegment[T](t.Client(), kind, n)
	var part arrayPart
	if failure == nil {
		part = arrayPart{own.id, n}
	} else {
		failure = fmt.Errorf("%d elements of %d bytes: %w", n, sizeOf[T](), failure)
	}
	var freed error
	call := collective.Call{Kind: collective.Alloc, Elem: elem.Of[T]()}
	parts, err := collective.Exchange(ctx, t.state(), call, part, failure, func() { freed = own.Close() })
	if err == nil {
		a := &Array[T]{team: t, handle: handle, own: own, parts: parts}
		if own.memory.Host == nil {
			t.Client().table.NoteSiblings(own.id, a.segments())
		}
		return a, nil
	}
	handle.Release()
	return nil, errors.Join(err, freed)
}

func (a *Array[T]) segments() []rma.SegmentID {
	ids := make([]rma.SegmentID, len(a.parts))
	for member, part := range a.parts {
		ids[member] = part.segment
	}
	return ids
}

// At returns a pointer to element i on a member. It panics if there is no such member; a transfer reports an i that
// is out of bounds.
func (a *Array[T]) At(rank, i int) Ptr[T] {
	return Ptr[T]{addr: rma.Addr{Segment: a.parts[rank].segment}.Add(i, sizeOf[T]())}
}

// Len returns the number of elements on a member. It panics if there is no such member.
func (a *Array[T]) Len(rank int) int { return a.parts[rank].length }

// Local returns this member's elements, or nil for device memory or after Close.
func (a *Array[T]) Local() []T { return a.own.Local() }

// Buf returns this member's memory.
func (a *Array[T]) Buf() mk.Buf[T] { return a.own.Buf() }

// Close is collective. It waits until every live member has called it and its operations are complete, even on a broken
// team, then closes the segments. A stream that has copies, signals or waits on the array gets GEX_PEER_TIMEOUT to pass them.
func (a *Array[T]) Close(ctx context.Context) error {
	if a == nil {
		return nil
	}
	if err := a.team.mayClose(collective.CloseArray); err != nil || a.closed.Swap(true) {
		return err
	}
	defer a.handle.Release()
	abandoned := a.team.Client().table.DrainStreams(ctx, a.segments()...)
	err := errors.Join(collective.CloseArray.Wrap(abandoned), a.team.settle(ctx, a.handle, collective.CloseArray), a.own.Close())
	if !a.handle.Met() {
		return err
	}
	// Once more, so that no member returns while another's segment is still open.
	return errors.Join(err, a.handle.Barrier(ctx, collective.CloseArray))
}

// mayClose refuses a handler, before its Close has changed anything.
func (t *Team) mayClose(kind collective.Kind) error {
	return kind.Wrap(t.Client().engine.OutsideHandler())
}

// settle is collective. It returns once all that the members started before it is complete.
func (t *Team) settle(ctx context.Context, handle *collective.Handle, kind collective.Kind) error {
	// Draining fails only if ctx has ended or the client is closed, and Barrier deals with both.
	_ = t.Client().table.Drain(ctx)
	return handle.Barrier(ctx, kind)
}
