package engine

import (
	"math"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// While the program polls, it holds a lease: the background goroutine naps without asking peers to wake it, which would
// cost them a system call for each message. The nap doubles between these, and a request that arrives just after the
// polling stops waits at most two of them.
const minLease, maxLease = time.Millisecond, 4 * time.Millisecond

// A program that goes on to wait on a channel would wait for its own lease, and the runtime cannot see it block. So once a
// handler has had to wait for a lease to run out, each send and each wait gives the lease back as it returns. That is
// wasted on a program that polls again, so it is paid for from a credit, in units of about a quarter of a microsecond.
const (
	fullCredit = 4096 // what the delay has cost
	leaseCost  = 1    // giving a lease back
	pollCost   = 16   // a poll by the program that finds work, for which the background goroutine is likely to compete
	kickCost   = 64   // ending a nap, if no handler runs for it
	answerGain = 128  // seeing that a goroutine was blocked until a handler ran
)

// takeLease is called under the progress lock.
func (e *Engine) takeLease() { raw.StoreRelease(&e.polled, math.MaxUint64) }

// leased reports whether the program has polled since the last call, with no goroutine relying on the background.
func (e *Engine) leased(s *server) bool {
	return e.polled.And(^s.bit)&s.bit != 0 && e.followers.Load() == 0
}

// handOver ends the lease, as the caller is about to stop polling.
func (e *Engine) handOver() {
	e.polled.Store(0)
	for _, s := range e.servers {
		doorbell.Notify(s.kick)
	}
}

// leave is for a goroutine that returns to the program, where it may wait for a handler.
func (e *Engine) leave() {
	if e.credit.Load() > 0 {
		e.giveBack()
	}
}

func (e *Engine) giveBack() {
	if e.polled.Load() != 0 {
		e.credit.Add(-leaseCost)
	}
	e.callServer()
}

// grantCredit follows a handler's wait for the lease.
func (e *Engine) grantCredit() {
	if e.credit.Load() <= 0 {
		e.credit.Store(fullCredit)
		e.polled.Store(0) // the program may have blocked again already
	}
}

// earn changes the credit, unless it has run out.
func (e *Engine) earn(amount int32) {
	if credit := e.credit.Load(); credit > 0 && (amount < 0 || credit < fullCredit) {
		e.credit.Add(amount)
	}
}

// callServer is handOver for a caller that expects a message very soon. It wakes one server, which polls every conduit, and
// which wakes the others before it sleeps.
func (e *Engine) callServer() {
	raw.StoreRelease(&e.called, 1)
	if e.polled.Load() != 0 {
		e.polled.Store(0)
	}
	if s := e.latest.Load(); s != nil && s.napping.Load() && s.napping.Swap(false) {
		s.calledAt.Store(int64(clock()))
		doorbell.Notify(s.kick)
	}
}

// endNaps passes on to the other servers that a lease has been given back.
func (e *Engine) endNaps() {
	if e.credit.Load() <= 0 && e.followers.Load() == 0 {
		return
	}
	for _, s := range e.servers {
		if s.napping.Load() {
			doorbell.Notify(s.kick)
		}
	}
}

// answerKick follows a nap that has been cut short. Go runs a woken goroutine at once if its waker blocks, and otherwise
// only after 50 µs or more. So a prompt answer to callServer shows that the CPU is free to spin on.
func (e *Engine) answerKick(s *server) {
	s.napping.Store(false)
	at := time.Duration(s.calledAt.Swap(0))
	if at == 0 {
		e.polled.And(^s.bit)
		return
	}
	handled := e.handled.Load()
	if clock()-at < linger {
		e.serveBurst(s)
	}
	if e.handled.Load() == handled {
		e.earn(-kickCost)
	}
}

// programAnswers yields, and reports whether the program has used that to ask for more.
func (e *Engine) programAnswers(yield func()) bool {
	raw.StoreRelease(&e.called, 0)
	if e.followers.Load() == 0 {
		yield()
	} else {
		e.yieldToFollowers(yield)
	}
	return e.called.Load() != 0
}
