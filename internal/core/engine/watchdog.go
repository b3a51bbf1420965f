package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gogex/gogex/internal/core/timeouts"
	"github.com/gogex/gogex/internal/core/wire"
)

// maxWatched is how many of the ranks that one wait is for are pinged.
const maxWatched = 8

// Expect changes the count of messages, other than answers, that this rank awaits from another. While there are any
// the other is pinged, which tells one that is slow to send them from one that is gone.
func (e *Engine) Expect(rank int, change int32) { e.peer(rank).awaited.Add(change) }

// Ping returns an Event that completes when a rank has handled all that this one has sent it.
func (e *Engine) Ping(rank int) Event {
	op := e.NewOp()
	e.Post(rank, &Request{Handler: wire.Ping, Op: op})
	return e.Launch(op)
}

// watchPeers fails each peer that owes this rank something and has been silent for the timeout.
func (e *Engine) watchPeers() {
	tick := timeouts.Peer(e.PeerTimeout).Tick()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var running time.Duration
	for quiet := time.Duration(0); ; quiet += tick {
		select {
		case <-e.stop:
			return
		case <-ticker.C:
		}
		serving := false
		for _, p := range e.contactedPeers() {
			heard := p.heard.Swap(0) != 0
			serving = serving || heard
			if heard || p.rank == e.Rank || !p.owes() || p.stagedReplies.Load() != 0 {
				p.silence = -tick // a debt may begin just before the next tick
			} else if p.silence += tick; p.silence >= e.PeerTimeout && e.progress.Load() == 0 && !p.timedOut {
				// Not while the progress lock is held: a slow handler here may be what keeps the answer unread.
				p.timedOut = true
				cause := fmt.Errorf("no answer to rank %d for %v (GEX_PEER_TIMEOUT)", e.Rank, e.PeerTimeout)
				e.running.Go(func() { e.timeOut(p.rank, cause) })
			}
			p.overdue.Store(p.silence > 0)
			if p.awaited.Load() > 0 {
				e.check(p)
			}
		}
		e.checkAwaited()
		running = e.watchHandler(running, tick)
		if serving && quiet >= timeouts.Peer(e.PeerTimeout).Heartbeat() && e.progress.Load() != 0 {
			e.reassure()
			quiet = 0
		}
	}
}

// reassure gives peers a sign of life from a rank that is busy with handlers. Their questions may be far down its queues.
func (e *Engine) reassure() {
	for _, p := range e.contactedPeers() {
		if p.rank != e.Rank && p.queued.Load() == 0 {
			e.Post(p.rank, &Request{Handler: wire.Ping, NArgs: 1})
		}
	}
}

// TimedOut is Fail for a conduit that has found a peer silent, which may be this rank's own fault.
func (e *Engine) TimedOut(rank int, cause error) { go e.timeOut(rank, cause) }

func (e *Engine) timeOut(rank int, cause error) {
	if e.Silent != nil {
		e.Silent(rank, cause)
	}
	e.Fail(rank, cause)
}

// check makes a peer owe this rank an answer.
func (e *Engine) check(p *peer) {
	if p.rank == e.Rank || p.failure.Load() != nil || p.ping.Pending() {
		return
	}
	if !p.owes() {
		p.silence = 0 // the debt begins now
	}
	op := e.NewOp()
	e.Post(p.rank, &Request{Handler: wire.Ping, NArgs: 1, Op: op, Receiver: &p.beats})
	p.ping = e.Launch(op)
}

// checkAwaited pings the ranks that long waits are for. Not every wait knows those, so it also pings the next live
// rank. Once all that can run are waiting, any that has stopped is then some rank's next.
func (e *Engine) checkAwaited() {
	waits := e.Waits()
	if len(waits) > 0 && e.Waiting != nil {
		e.Waiting(waits)
	}
	for _, wait := range waits {
		late := wait.About().Late
		for _, rank := range late[:min(len(late), maxWatched)] {
			e.check(e.peer(rank))
		}
	}
	for step := 1; step < e.Size && len(waits) > 0; step++ {
		if p := e.peer((e.Rank + step) % e.Size); p.failure.Load() == nil {
			e.check(p)
			break
		}
	}
}

func (p *peer) owes() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.len > 0 || p.expected.Len() > 0
}

// Owing returns the ranks that have yet to take or answer something of this one's, and have been silent for a while.
func (e *Engine) Owing() (ranks []int) {
	for _, p := range e.contactedPeers() {
		if p.owes() && p.heard.Load() == 0 {
			ranks = append(ranks, p.rank)
		}
	}
	return ranks
}

// AskOutOfBand runs ask, which waits for a neighbour outside the conduits, for at most the peer timeout by the clock. A
// rank never seems dead to that call alone: either it answers, or it fails for good.
func (e *Engine) AskOutOfBand(rank int, ask func() error) error {
	e.Expect(rank, 1)
	defer e.Expect(rank, -1)
	// The first time may have run out while this process was itself stopped.
	for range 2 {
		if err := ask(); err == nil {
			return nil
		} else if gone := e.Err(rank); gone != nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return cmp.Or(gone, err)
		}
	}
	e.timeOut(rank, fmt.Errorf("no answer to rank %d on its socket for %v (GEX_PEER_TIMEOUT)", e.Rank, e.PeerTimeout))
	return e.Err(rank)
}
