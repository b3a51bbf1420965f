package engine

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// server makes progress on behalf of one conduit while the program does not.
type server struct {
	conduit  conduit.Conduit
	kick     chan struct{} // ends a nap
	napping  atomic.Bool   // set before the look at the lease that precedes a nap; whoever clears it may kick
	bit      uint64        // its own in Engine.polled
	calledAt atomic.Int64  // when callServer last kicked, on the clock
	seen     time.Duration // when it last called holdIfStarved
	burst    burst
	load     load
}

func (e *Engine) serve(s *server) {
	nap := time.NewTimer(time.Hour)
	defer nap.Stop()
	defer doorbell.OnHandOver(e.handOver)()
	shortest := max(minLease, e.pacer.round()/2) // or a waiter could lose its lease between two turns
	lease, longest := shortest, max(maxLease*time.Duration(min(e.pacer.RanksPerCPU, 4)), 4*shortest)
	var lapsed time.Duration // when a nap last ran out
	for s.seen = clock(); !e.stopped.Load(); {
		e.holdIfStarved(s)
		if s.napping.Store(true); e.leased(s) {
			nap.Reset(lease)
			select {
			case <-nap.C:
				lease, lapsed = min(2*lease, longest), clock()
			case <-s.kick:
				lapsed = 0
				e.answerKick(s)
			case <-e.stop:
			}
			continue
		}
		s.napping.Store(false)
		lease = shortest
		handled := e.handled.Load()
		e.sleep(s)
		e.holdIfStarved(s)
		delayed := lapsed != 0 && s.seen-lapsed < minLease/2 // a request may itself have waited for that poll to send it
		if e.serveBurst(s); delayed && e.handled.Load() != handled {
			e.grantCredit()
		}
	}
}

// sleep returns once there may be work.
func (e *Engine) sleep(s *server) {
	e.endNaps()
	s.conduit.Arm()
	e.lock()
	if !e.pollAndUnlock() && !e.stopped.Load() {
		s.conduit.Sleep()
		e.latest.Store(s)
	}
	s.conduit.Disarm()
}

const (
	// linger is how long the background goroutine polls after its last work, in case more follows.
	linger = 30 * time.Microsecond
	// promptYields is how many pauses in the traffic begin with a yield, once work has been seen to wait for one.
	promptYields = 64
	// trustedYields is how many yields may go unanswered before the program no longer counts as answering them.
	trustedYields = 2
	// quickPolls is how many fruitless polls pass between looks at the clock.
	quickPolls = 16
)

// A burst is what the background goroutine remembers of the traffic that it has been serving.
type burst struct {
	pauses    int           // in the present run of traffic
	lastPause time.Duration // on the clock
	yields    int           // the pauses that are yet to begin with a yield
	trust     int           // what is left of trustedYields
}

// serveBurst polls until the traffic stops or the program polls for itself.
//
// Work may have woken a goroutine, which gets this thread at once if it is yielded. But a yield takes longer than a round
// trip, so it is put off for as long as the traffic goes on without one.
func (e *Engine) serveBurst(s *server) {
	b, crowded := &s.burst, e.pacer.RanksPerCPU > 1
	var idleSince time.Duration
	polls, yielded := 0, false
	for e.tryLock() {
		worked := e.pollAndUnlock()
		if e.polled.Load()&s.bit != 0 {
			return
		}
		if worked {
			polls, idleSince, yielded = 0, 0, false
			continue
		}
		if polls++; polls == 1 && b.yields > 0 {
			b.yields--
			e.yieldToWoken(s)
			yielded = true
		}
		if polls%quickPolls != 0 && !crowded {
			raw.Relax()
			continue
		}
		now := clock()
		if idleSince == 0 {
			idleSince = now
			b.pause(now, 2*parkAfter+e.pacer.round())
		}
		idle := now - idleSince
		if idle < linger && !crowded {
			continue
		}
		stay := doorbell.Resting() && idle < b.patience()
		if !yielded && (!stay || idle >= linger) {
			if b.yields, yielded = promptYields, true; e.yieldToWoken(s) {
				idleSince = 0
				continue
			}
		}
		if !stay || !e.pacer.pass(now, idle) {
			return
		}
	}
}

// yieldToWoken lets a goroutine that a handler has woken run, and reports whether it has asked for more.
//
// If it did so lately and has not now, it has probably yet to run, and spinning would keep it waiting. Either Go has passed
// it over, as it does at every 61st switch, or a second thread has taken up this goroutine and with it the first one's CPU.
func (e *Engine) yieldToWoken(s *server) (answered bool) {
	b := &s.burst
	if answered = e.programAnswers(runtime.Gosched); answered {
		e.earn(answerGain)
	} else if b.trust > 0 {
		b.trust--
		if runtime.Gosched(); e.called.Load() == 0 {
			e.pacer.yield(clock())
		}
		answered = e.called.Load() != 0
	}
	if answered {
		b.yields, b.trust = promptYields, trustedYields
	}
	e.holdIfStarved(s)
	return answered
}

// pause counts a pause in the traffic. One that follows the last by more than apart begins a new run.
func (b *burst) pause(now, apart time.Duration) {
	if b.pauses++; now-b.lastPause > apart {
		b.pauses = 0
	}
	b.lastPause = now
}

// patience is how long to wait for more on behalf of a program that waits too. It has to be earned, so that the pings of
// an idle job cost next to nothing.
func (b *burst) patience() time.Duration { return time.Duration(b.pauses) * linger }
