package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// Signal is a change to a word that follows some data.
type Signal struct {
	At    Addr
	Op    simd.Op
	Value uint64
}

// signalArgs is the words of a signal in a message: the segment's number and the operation, the offset, the value.
const signalArgs = 3

func (s Signal) atomic() Atomic { return Atomic{Type: simd.Uint64, Op: s.Op, Value: s.Value} }

// checkSignal returns the descriptor of a signal that follows data at dst, or no data if dst is nil.
func (st *SegmentTable) checkSignal(s Signal, dst Addr) (*SegmentDesc, error) {
	desc, err := st.resolveWord(s.At, 8)
	switch {
	case err != nil:
	case s.Op != simd.Set && s.Op != simd.Sum:
		err = fmt.Errorf("%w: a signal's Op is Set or Sum, not %v", errors.ErrUnsupported, s.Op)
	case dst.Segment != 0 && dst.Segment.Rank() != s.At.Segment.Rank():
		err = fmt.Errorf("a signal must be on its data's target, rank %d", dst.Segment.Rank())
	default:
		return desc, nil
	}
	return nil, fmt.Errorf("signal at %w", wordError(s.At, 8, err))
}

// Range is the values from Least to Most, or all the others if Outside is set.
type Range struct {
	Least, Most uint64
	Outside     bool
}

func (r Range) has(v uint64) bool { return (v-r.Least <= r.Most-r.Least) != r.Outside }

func (st *SegmentTable) raiseOnDevice(s Signal) error {
	desc, err := st.desc(s.At.Segment)
	if err == nil {
		_, err = st.deviceAtomic(desc, s.At, s.atomic())
	}
	if err != nil {
		return fmt.Errorf("gex: signal at %w", wordError(s.At, 8, err))
	}
	return nil
}

// WaitUntil returns the value of this rank's word at a, once it is in the range.
func (st *SegmentTable) WaitUntil(ctx context.Context, a Addr, r Range) (value uint64, err error) {
	desc, err := st.ownWord(a)
	switch {
	case err != nil:
	case desc.device != nil:
		value, err = st.waitOnDevice(ctx, desc, a.Offset, r)
	default:
		value, err = st.waitOnHost(ctx, desc, a.Offset, r)
	}
	if err != nil {
		return value, fmt.Errorf("gex: %w", waitError(a, err))
	}
	st.acquire(a)
	return value, nil
}

func waitError(a Addr, cause error) error {
	return fmt.Errorf("waiting on the word at %w", wordError(a, 8, cause))
}

func (st *SegmentTable) ownWord(a Addr) (*SegmentDesc, error) {
	if a.Segment != 0 && a.Segment.Rank() != st.Engine.Rank {
		return nil, fmt.Errorf("it is not this rank's own (rank %d)", st.Engine.Rank)
	}
	return st.resolveWord(a, 8)
}

func (desc *SegmentDesc) loadOwn(offset int64) (uint64, error) {
	if !desc.enter() {
		return 0, errSegmentClosed
	}
	value := desc.Load(offset)
	if !desc.leave() {
		return 0, errSegmentClosed
	}
	return value, nil
}

func (st *SegmentTable) waitOnHost(ctx context.Context, desc *SegmentDesc, offset int64, r Range) (value uint64, err error) {
	w := st.Engine.MemoryWaiter(ctx, desc.topics(offset))
	defer w.End()
	for hopeless := error(nil); err == nil; hopeless, err = st.pauseForSignal(&w) {
		latest, closed := desc.loadOwn(offset)
		if closed != nil {
			return value, closed
		}
		if value = latest; r.has(value) {
			return value, nil
		}
		if hopeless != nil {
			return value, hopeless
		}
	}
	return value, err
}

// pauseForSignal is a pause in a wait that cannot know who would end it. After hopeless the caller has one last look.
func (st *SegmentTable) pauseForSignal(w *engine.Waiter) (hopeless, err error) {
	if hopeless = st.Engine.Deserted(); hopeless != nil {
		return hopeless, nil
	}
	if err = w.Pause(); err == nil && w.Listed() != nil {
		hopeless = st.Engine.Orphaned(w.Waited())
	}
	return hopeless, err
}

func (st *SegmentTable) waitOnDevice(ctx context.Context, desc *SegmentDesc, offset int64, r Range) (value uint64, err error) {
	err = st.watchWord(ctx, desc, offset, nil, st.deviceLook(desc, offset, r, &value))
	return value, err
}

// A look reports whether a wait is over. It may set the waiter's alarm. last says that no other look will follow.
type look func(w *engine.Waiter, last bool) (done bool, err error)

// watchWord is the wait of a stream's operation or, if that is nil, the program's own for a word on a device.
func (st *SegmentTable) watchWord(ctx context.Context, desc *SegmentDesc, offset int64, x *streamOp, look look) (err error) {
	w := st.Engine.MemoryWaiter(ctx, desc.topics(offset))
	defer w.End()
	var hopeless error
	var asked time.Duration
	_, bounded := ctx.Deadline()
	left := desertion{st: st}
	defer left.end()
	for err == nil {
		if desc.Closed() {
			return st.whyClosed(desc)
		}
		if done, err := look(&w, hopeless != nil); done || err != nil {
			return err
		}
		if hopeless != nil {
			return hopeless
		}
		if hopeless, err = st.pauseForSignal(&w); w.Listed() == nil || w.Waited() < asked+desertionEvery {
			continue
		}
		if asked = w.Waited(); x != nil {
			w.Listed().Describe(engine.About{Call: x.name})
		}
		hopeless = cmp.Or(hopeless, left.check(asked, x == nil && !bounded || x != nil && x.awaited()))
	}
	return err
}
