package engine

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A goroutine that sleeps loses its P. If the program has work for all of them, it gets one again only when Go preempts a
// worker, after 10 ms or more. So a background goroutine that finds itself in such a process holds its spare P: it sleeps in
// system calls of which Go's scheduler is not told, and so takes for computing.

const (
	// starvedAfter is how long the background goroutine must have been away before it asks whether a P was lacking.
	starvedAfter = 2 * time.Millisecond
	// renewEvery is half of the time slice after which Go would preempt it.
	renewEvery = 5 * time.Millisecond
	// holdFor is how long it keeps the P after the program was last seen to want it.
	holdFor = 25 * time.Millisecond
	// pollHeldEvery is how often it polls a conduit that is no holder. Each time takes some 15 µs from the program.
	pollHeldEvery = 700 * time.Microsecond
)

// A holder is a conduit that can sleep without giving up its P.
type holder interface {
	// Hold is Sleep as doorbell.Hold does it, for at most limit.
	Hold(limit time.Duration)
}

// holdIfStarved serves from a spare P for as long as the program would take that, if it would now. Ranks that share a process
// have no P each to hold.
func (e *Engine) holdIfStarved(s *server) {
	last := s.seen
	if s.seen = clock(); s.seen-last < starvedAfter || !doorbell.CanHold || e.pacer.SharedProcess || !s.load.saturated() {
		return
	}
	// A goroutine that a handler has just woken looks the same, but soon blocks again.
	_ = e.tryLock() && e.pollAndUnlock()
	if stepAside(); !s.load.saturated() {
		return
	}
	defer processors.held.Add(-1)
	if processors.held.Add(1) <= processors.count.Load()-processors.before.Load() {
		s.napping.Store(false)
		e.serveHeld(s)
		s.seen = clock()
	}
}

func (e *Engine) serveHeld(s *server) {
	now := clock()
	worked, wanted, renewed := now-linger, now, now
	dense := false // the last work soon followed that before, so more is worth spinning for
	owesYield, prompt := false, false
	for ; !e.stopped.Load(); now = clock() {
		lingering := dense && now-worked < linger
		switch {
		case now-renewed >= renewEvery:
			stepAside()
			if renewed = clock(); s.load.saturated() {
				wanted = renewed
			} else if renewed-wanted >= holdFor {
				return
			}
		case e.tryLock() && e.pollAndUnlock():
			dense, worked, owesYield = now-worked < 4*linger, now, true
		case owesYield && (prompt || !lingering): // a handler may have woken a goroutine
			if owesYield, prompt = false, e.programAnswers(stepAside); prompt {
				dense, worked = true, clock()
			}
		case lingering:
			raw.Relax()
		case e.sleepHeld(s, renewed+renewEvery-now):
			owesYield = true
		}
	}
}

// sleepHeld sleeps for at most limit, and reports whether it has found work instead.
func (e *Engine) sleepHeld(s *server, limit time.Duration) (worked bool) {
	h, can := s.conduit.(holder)
	if !can || e.leased(s) {
		doorbell.Hold(min(limit, time.Duration(e.pacer.RanksPerCPU)*pollHeldEvery))
		return false
	}
	s.conduit.Arm()
	defer s.conduit.Disarm()
	e.lock()
	if worked = e.pollAndUnlock(); !worked && !e.stopped.Load() {
		h.Hold(limit)
	}
	return worked
}

// yield leaves the thread to a goroutine that the caller has woken.
func yield() {
	if processors.held.Load() != 0 {
		stepAside()
	} else {
		runtime.Gosched()
	}
}

// stepAside lets the goroutines that wait for this P run, and begins a new time slice. Gosched would put the caller behind
// all that wait for any P. Go runs the newest goroutine first, within the present slice, and moves the one that it displaces
// to the end of the P's own queue.
func stepAside() {
	var last sync.WaitGroup
	last.Add(1)
	go last.Done()
	go func() {}()
	last.Wait()
}

// load reads the scheduler's counts.
type load [2]metrics.Sample

// saturated reports whether every P is in use and goroutines wait for one, while the spare ones are still there.
func (l *load) saturated() bool {
	count := runtime.GOMAXPROCS(0)
	if count < int(processors.count.Load()) {
		return false
	}
	l[0].Name, l[1].Name = "/sched/goroutines/running:goroutines", "/sched/goroutines/runnable:goroutines"
	if metrics.Read(l[:]); l[0].Value.Kind() != metrics.KindUint64 || l[1].Value.Kind() != metrics.KindUint64 {
		return false // a later Go may drop a metric, and reading that would panic
	}
	return l[0].Value.Uint64() >= uint64(count) && l[1].Value.Uint64() > 0
}
