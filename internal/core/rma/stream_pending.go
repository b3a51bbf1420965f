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
	"github.com/gogex/gogex/mk"
)

// streams is the operations that streams have not been seen to pass. Its lock is taken after SegmentTable.mu.
type streams struct {
	// blockers counts those whose wait could block a driver. Meanwhile transfers map no new segment.
	blockers atomic.Int64

	mu        sync.Mutex
	pending   map[*mk.Stream]*pendingOps
	listeners map[*streamWait]struct{}
	watches   map[*watch]struct{}
	watching  bool // a goroutine polls the watches
}

// pendingOps is one stream's.
type pendingOps struct {
	ops      int
	oldest   uint64 // at most the number of the first
	segments map[SegmentID]int
}

func (all *streams) init() {
	all.pending, all.listeners, all.watches = map[*mk.Stream]*pendingOps{}, map[*streamWait]struct{}{}, map[*watch]struct{}{}
}

// add counts an operation until forget.
func (all *streams) add(x *streamOp) (forget func()) {
	count := func(change int) {
		if x.waits && x.gpu != nil {
			all.blockers.Add(int64(change))
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		p := all.pending[x.stream]
		if p == nil {
			p = &pendingOps{segments: map[SegmentID]int{}}
			all.pending[x.stream] = p
		}
		if change < 0 {
			p.oldest = x.number + 1
		} else if p.ops == 0 {
			p.oldest = x.number
		}
		for _, desc := range x.descs {
			if p.segments[desc.id] += change; p.segments[desc.id] == 0 {
				delete(p.segments, desc.id)
			}
		}
		if p.ops += change; p.ops == 0 {
			delete(all.pending, x.stream)
		}
	}
	count(1)
	return func() { count(-1) }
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

func (all *streams) hint(a Addr, value uint64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for w := range all.listeners {
		if w.desc.id == a.Segment && w.at.Offset == a.Offset && w.peeked.Load() != 0 {
			w.hinted.Store(w.has(value))
		}
	}
}

// DrainStreams waits for the streams that have operations on some segments or, if none is given, any. They may be waiting
// for one another, so after the peer timeout it gives up and fails them.
func (st *SegmentTable) DrainStreams(ctx context.Context, segments ...SegmentID) (err error) {
	oldest := map[*mk.Stream]uint64{}
	st.streams.mu.Lock()
	for s, p := range st.streams.pending {
		if len(segments) == 0 || slices.ContainsFunc(segments, func(id SegmentID) bool { return p.segments[id] > 0 }) {
			oldest[s] = p.oldest
		}
	}
	st.streams.mu.Unlock()
	if len(oldest) == 0 {
		return nil
	}
	patience, cancel := context.WithCancel(ctx) // with a deadline, the wait could be in no deadlock
	defer cancel()
	defer time.AfterFunc(st.Engine.PeerTimeout, cancel).Stop()
	for s, number := range oldest {
		failure := st.Engine.AwaitClosed(patience, memkind.Passed(s))
		if errors.Is(failure, context.Canceled) && ctx.Err() == nil {
			failure = fmt.Errorf("a stream of %s had not passed its copies, signals and waits after %v (GEX_PEER_TIMEOUT): Sync it first",
				s.Kind(), st.Engine.PeerTimeout)
		}
		if failure != nil {
			memkind.Fail(s, number, fmt.Errorf("gex: a Close gave up waiting for the stream: %s", failure.Error()))
			st.Engine.Ring()
			err = failure
		}
	}
	return err
}
