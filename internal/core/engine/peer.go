package engine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
)

// peer is what a rank keeps about another that it has contacted, itself included.
type peer struct {
	rank          int
	conduit       conduit.Conduit
	rdma          conduit.RDMA          // nil unless the conduit has it
	failure       atomic.Pointer[error] // set once, under mu; publishes the error
	heard         atomic.Uint64         // 1 if there has been a sign of life since the last look
	silence       time.Duration         // the watchdog's own
	ping          Event                 // likewise
	timedOut      bool                  // likewise
	overdue       atomic.Bool           // it has been silent for a whole tick
	beats         beats
	expelled      atomic.Bool   // may be set just before failure, so Expelled reads both
	failedAt      atomic.Int64  // on the clock
	toldAt        atomic.Int64  // likewise: when the program first heard of that
	awaited       atomic.Int32  // see Expect
	stagedReplies atomic.Int32  // that have not ended. The peer's answers may be waiting behind one
	staged        *stagedReply  // under the progress lock
	turn          sync.Mutex    // held by the goroutine that waits in Throttle
	flushed       atomic.Uint64 // the count of sent, while the last thing sent is a ping of Flush that has been answered

	dropping sync.Mutex // held from before failure is set until the conduit has dropped the peer

	mu        sync.Mutex // over the request lane and all below
	head      [1 + wire.MaxArgs]uint64
	sends     uint
	queue     fifo // requests that the lane has not yet taken
	queued    atomic.Int32
	room      WaitQueue                  // opened when the queue shortens
	listed    bool                       // in Engine.stalled
	expected  pending.Table[expectation] // by token. The lanes' buffers bound how many there are
	transfers int                        // the tokens that RDMA has
	ahead     int                        // of those, how many the oldest unanswered message may be behind

	traffic Traffic
	tap     *tap // nil unless the job is traced
}

func (e *Engine) peer(rank int) *peer {
	if p := e.peers[rank].Load(); p != nil {
		return p
	}
	return e.contact(rank)
}

func (e *Engine) contact(rank int) *peer {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peers[rank].Load()
	if p == nil {
		p = &peer{rank: rank, conduit: e.Route(rank)}
		if e.RDMA != nil {
			p.rdma = e.RDMA(rank)
		}
		if e.traced() {
			p.addTap(e.Meter.Trace)
		}
		if e.stopped.Load() {
			p.failure.Store(&ErrClientClosed)
		}
		e.contacted = append(e.contacted, p)
		e.peers[rank].Store(p)
	}
	return p
}

func (e *Engine) contactedPeers() []*peer {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clip(e.contacted) // only ever appended to
}

// sent counts the requests and transfers that have gone to the peer, and reports whether more wait to go.
func (p *peer) sent() (count uint64, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.traffic.Requests.count.Load() + p.traffic.Transfers.count.Load(), p.queue.len > 0
}

// Err returns why a rank cannot be reached, or nil.
func (e *Engine) Err(rank int) error {
	if e.stopped.Load() {
		return ErrClientClosed
	}
	if p := e.peers[rank].Load(); p != nil {
		return p.err()
	}
	return nil
}

func (p *peer) err() error {
	if failure := p.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Fail declares a rank dead. Every pending and later operation that needs it gives a *errs.PeerError, and whatever
// it still sends is dropped.
func (e *Engine) Fail(rank int, cause error) {
	err := &errs.PeerError{Rank: rank, Err: cause}
	p := e.peer(rank)
	if !p.fail(err) {
		return
	}
	p.failedAt.CompareAndSwap(0, int64(clock()))
	if rank != e.Rank && int(e.failures.Add(1)) == e.Size-1 {
		e.deserted.Store(err)
	}
	e.tellListeners(rank, err)
	e.memory.Open()
}

// Expel is Fail for a death on which the whole job agrees.
func (e *Engine) Expel(rank int, cause error) {
	p := e.peer(rank)
	if rank == e.Rank {
		cause = fmt.Errorf("the job has taken it for dead: %w", cause)
	}
	p.expelled.Store(true)
	e.Fail(rank, cause)
	e.memory.Open()
}

// Expelled reports whether a rank has failed, and the whole job agrees.
func (e *Engine) Expelled(rank int) bool {
	p := e.peers[rank].Load()
	return p != nil && p.expelled.Load() && p.failure.Load() != nil
}

// Acknowledge records that the program has been told of a rank's failure.
func (e *Engine) Acknowledge(rank int) { e.peer(rank).toldAt.CompareAndSwap(0, int64(clock())) }

// Orphaned is for a wait that cannot know whom it is for, and has lasted so long. It returns the error of a rank that the
// program did not know to be dead when the wait began, once both have been so for the peer timeout.
func (e *Engine) Orphaned(waited time.Duration) error {
	return e.untold(waited, e.PeerTimeout, true)
}

// Untold is Orphaned with no regard to time. The program counts as told only if tell is set.
func (w *Wait) Untold(tell bool) error { return w.engine.untold(w.Waited(), 0, tell) }

func (e *Engine) untold(waited, patience time.Duration, tell bool) error {
	if waited < patience || e.failures.Load() == 0 {
		return nil
	}
	for _, p := range e.contactedPeers() {
		failed, told, now := time.Duration(p.failedAt.Load()), time.Duration(p.toldAt.Load()), clock()
		if failed != 0 && now-failed >= patience && (told == 0 || told >= now-waited) {
			if tell {
				e.Acknowledge(p.rank)
			}
			return p.err()
		}
	}
	return nil
}

// Deserted returns a *errs.PeerError once every other rank has failed, and until then nil.
func (e *Engine) Deserted() error {
	if err := e.deserted.Load(); err != nil {
		return err
	}
	return nil
}

// fail ends all that is pending, and reports whether this was the peer's first failure.
func (p *peer) fail(err error) bool {
	if p.failure.Load() != nil {
		return false
	}
	p.dropping.Lock()
	p.mu.Lock()
	if !p.failure.CompareAndSwap(nil, &err) {
		p.mu.Unlock()
		p.dropping.Unlock()
		return false
	}
	queue, expected := p.queue, p.expected.TakeAll(p.rank)
	p.queue = fifo{}
	p.queued.Store(0)
	p.mu.Unlock()

	p.conduit.Drop(p.rank) // first, as an adapter may still be using the operations' buffers
	p.dropping.Unlock()
	for _, x := range expected {
		x.fulfil(nil, err)
	}
	for ; queue.len > 0; queue.pop() {
		queue.front().abandon(err)
	}
	p.room.Open()
	return true
}

// AwaitDrop returns at once, unless a rank has failed and its adapter can still reach memory here. A request that is
// posted in that moment fails at once, where an earlier one does so only afterwards.
func (e *Engine) AwaitDrop(rank int) {
	p := e.peer(rank)
	p.dropping.Lock()
	defer p.dropping.Unlock()
}

// Everyone stands for all ranks. It is the one that fails when the engine stops.
const Everyone = pending.Everyone

type listener struct{ failed func(rank int, err error) }

// OnFailure has failed called for each later failure, once Err gives err for the rank. That is on any goroutine, perhaps
// under the progress lock, and after the functions that were given earlier. A call may be under way when stop returns.
func (e *Engine) OnFailure(failed func(rank int, err error)) (stop func()) {
	l := &listener{failed}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listeners = append(e.listeners, l)
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.listeners = slices.DeleteFunc(e.listeners, func(other *listener) bool { return other == l })
	}
}

func (e *Engine) tellListeners(rank int, err error) {
	e.mu.Lock()
	listeners := slices.Clone(e.listeners)
	e.mu.Unlock()
	for _, l := range listeners {
		l.failed(rank, err)
	}
}
