package rma

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// streams is the operations that streams have not been seen to pass. Its lock is taken after SegmentTable.mu.
type streams struct {
	// blockers counts those whose wait could block a driver. Meanwhile transfers map no new segment.
	blockers atomic.Int64
	copying  atomic.Int64 // the copies that the host is doing for streams that are not a GPU's

	mu        sync.Mutex
	pending   map[*mk.Stream][]*streamOp // in order
	listeners map[*streamWait]struct{}
	watches   map[*watch]struct{}
	watching  bool // a goroutine polls the watches
}

func (all *streams) init() {
	all.pending, all.listeners, all.watches = map[*mk.Stream][]*streamOp{}, map[*streamWait]struct{}{}, map[*watch]struct{}{}
}

// add counts an operation until forget.
func (all *streams) add(x *streamOp) (forget func()) {
	var blocks int64
	if x.waits && x.gpu != nil {
		blocks = 1
	}
	all.blockers.Add(blocks)
	all.mu.Lock()
	defer all.mu.Unlock()
	all.pending[x.stream] = append(all.pending[x.stream], x)
	return func() {
		all.blockers.Add(-blocks)
		all.mu.Lock()
		defer all.mu.Unlock()
		if x.retired != nil {
			close(x.retired)
		}
		switch ops := all.pending[x.stream]; {
		case len(ops) == 1:
			delete(all.pending, x.stream)
		case ops[0] == x:
			ops[0], all.pending[x.stream] = nil, ops[1:]
		default:
			all.pending[x.stream] = slices.DeleteFunc(ops, func(other *streamOp) bool { return other == x })
		}
	}
}

// endsWith notes that a kernel in the slot does x's waiting.
func (all *streams) endsWith(x *streamOp, slot *words.Slot) {
	x.AtRetirement(func() { // the slot is another's after that
		all.mu.Lock()
		defer all.mu.Unlock()
		x.bars, x.kernel = false, nil
	})
	all.mu.Lock()
	defer all.mu.Unlock()
	x.kernel = slot
}

// failStreams fails the streams that may yet use another rank's device segment, which has gone unnoticed by any device.
// An owner that lives may have closed it because the work was done, so then only work behind a wait is known to be late.
func (st *SegmentTable) failStreams(desc *SegmentDesc) {
	type failure struct{ at, of *streamOp }
	var failures []failure
	dead := st.Engine.Err(desc.id.Rank()) != nil
	st.streams.mu.Lock()
	for _, ops := range st.streams.pending {
		barred := slices.IndexFunc(ops, func(x *streamOp) bool { return x.bars && (x.kernel == nil || x.kernel.Ended.Load() == 0) })
		for i, x := range ops {
			if late := 0 <= barred && barred < i; (late || dead) && slices.Contains(x.descs, desc) {
				if failures = append(failures, failure{x, x}); late {
					failures[len(failures)-1].at = ops[barred]
				}
				break
			}
		}
	}
	st.streams.mu.Unlock()
	for _, f := range failures {
		f.at.failWith(f.of.explain(fmt.Errorf("%v: %w", desc.id, st.whyClosed(desc))))
		st.Engine.Ring()
	}
}

// listen gives a wait the news of its word, until stop.
func (all *streams) listen(w *streamWait) (stop func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.listeners[w] = struct{}{}
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.listeners, w)
	}
}

// hint passes on news of a word. A wait's peek has seen what its own stream did, however late the news of that comes.
func (all *streams) hint(a Addr, value uint64, by *mk.Stream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for w := range all.listeners {
		if w.desc.id == a.Segment && w.at.Offset == a.Offset && w.stream != by && w.peeked.Load() != 0 {
			w.hinted.Store(w.has(value))
		}
	}
}

// A drain is how far a stream must get before some segments can close.
type drain struct {
	oldest  uint64          // the number of its first pending operation
	retired <-chan struct{} // of its last one on the segments. The signal for a later wait may come only after the Close
}

// drains returns those of the streams that have operations on some segments or, if none is given, any.
func (all *streams) drains(segments []SegmentID) map[*mk.Stream]drain {
	all.mu.Lock()
	defer all.mu.Unlock()
	among := func(desc *SegmentDesc) bool { return slices.Contains(segments, desc.id) }
	drains := map[*mk.Stream]drain{}
	for s, ops := range all.pending {
		for _, x := range slices.Backward(ops) {
			if len(segments) == 0 || slices.ContainsFunc(x.descs, among) {
				if x.retired == nil {
					x.retired = make(chan struct{})
				}
				drains[s] = drain{ops[0].number, x.retired}
				break
			}
		}
	}
	return drains
}

// DrainStreams waits for streams to pass their operations on some segments or, if none is given, any. They may be waiting
// for one another, so after the peer timeout it gives up and fails them.
func (st *SegmentTable) DrainStreams(ctx context.Context, segments ...SegmentID) (err error) {
	drains := st.streams.drains(segments)
	if len(drains) == 0 {
		return nil
	}
	patience, cancel := context.WithCancel(ctx) // with a deadline, the wait could be in no deadlock
	defer cancel()
	defer time.AfterFunc(st.Engine.PeerTimeout, cancel).Stop()
	for s, d := range drains {
		stop, unreachable := memkind.Hurry(s)
		if unreachable != nil {
			continue
		}
		failure := st.Engine.AwaitClosed(patience, d.retired)
		stop()
		if errors.Is(failure, context.Canceled) && ctx.Err() == nil {
			failure = fmt.Errorf("a stream of %s had not passed its copies, signals and waits after %v (GEX_PEER_TIMEOUT): Sync it first",
				s.Kind(), st.Engine.PeerTimeout)
		}
		if failure != nil {
			memkind.Fail(s, d.oldest, fmt.Errorf("gex: a Close gave up waiting for the stream: %s", failure.Error()))
			st.Engine.Ring()
			err = failure
		}
	}
	return err
}
