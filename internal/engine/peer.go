package engine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/errs"
	"github.com/gogex/gogex/internal/wire"
)

// peer is what a rank keeps about another that it has contacted, itself included.
type peer struct {
	rank    int
	conduit conduit.Conduit
	rdma    conduit.RDMA // nil unless the conduit has it
	failure atomic.Pointer[error]
	heard   atomic.Uint64 // 1 if there has been a sign of life since the last look
	silence time.Duration // the watchdog's own
	awaited atomic.Int32  // see Expect
	detours atomic.Int32  // that have not ended. The peer's answers may be waiting behind one
	detour  *detour       // under the progress lock

	mu        sync.Mutex // over the request lane and all below
	head      [1 + wire.MaxArgs]uint64
	sends     uint
	queue     fifo // requests that the lane has not yet taken
	queued    atomic.Int32
	room      Gate          // opened when the queue shortens
	listed    bool          // in Engine.stalled
	expected  []expectation // by token, less one
	vacant    []uint32      // tokens not in use
	transfers int           // the tokens that RDMA has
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
		p.rdma, _ = p.conduit.(conduit.RDMA)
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

// Piece returns the payload size into which bulk data for a rank is best cut.
func (e *Engine) Piece(rank int) int { return e.peer(rank).conduit.Piece() }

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
	if rank != e.Rank && int(e.failures.Add(1)) == e.Size-1 {
		e.deserted.Store(err)
	}
	for _, notify := range e.onFailure {
		notify(rank, err)
	}
	e.tellListeners(rank, err)
	e.memory.Open()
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
	p.mu.Lock()
	if !p.failure.CompareAndSwap(nil, &err) {
		p.mu.Unlock()
		return false
	}
	queue, expected := p.queue, p.expected
	p.queue, p.expected, p.vacant = fifo{}, nil, nil
	p.queued.Store(0)
	p.mu.Unlock()

	p.conduit.Drop(p.rank) // first, as an adapter may still be using the operations' buffers
	for _, x := range expected {
		if x.op != nil {
			x.fulfil(nil, err)
		}
	}
	for ; queue.len > 0; queue.pop() {
		queue.front().abandon(err)
	}
	p.room.Open()
	return true
}

// Expect changes the count of messages, other than answers, that this rank awaits from another. While there are any
// the other is pinged, which tells one that is slow to send them from one that is gone.
func (e *Engine) Expect(rank int, change int32) { e.peer(rank).awaited.Add(change) }

func (e *Engine) ping(rank int) Event {
	op := e.NewOp()
	e.Post(rank, &Request{Handler: wire.Ping, Op: op})
	return e.Launch(op)
}

// watchPeers fails each peer that owes this rank something and has been silent for the timeout. It counts ticks
// and not the clock, so that time for which this process was itself stopped is held against nobody.
func (e *Engine) watchPeers() {
	tick := min(e.PeerTimeout/4, 400*time.Millisecond)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-e.stop:
			return
		case <-ticker.C:
		}
		for _, p := range e.contactedPeers() {
			if p.heard.Swap(0) != 0 || p.rank == e.Rank || !p.owes() || p.detours.Load() != 0 {
				p.silence = -tick // a debt may begin just before the next tick
			} else if p.silence += tick; p.silence >= e.PeerTimeout && e.progress.Load() == 0 {
				// Not while the progress lock is held: a slow handler here may be what keeps the answer unread.
				e.Fail(p.rank, fmt.Errorf("no answer to rank %d for %v (GEX_PEER_TIMEOUT)", e.Rank, e.PeerTimeout))
			}
			if p.awaited.Load() > 0 && !p.owes() {
				e.ping(p.rank)
			}
		}
	}
}

func (p *peer) owes() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.len > 0 || len(p.expected) > len(p.vacant)
}
