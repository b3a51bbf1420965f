package engine

import (
	"context"
	"runtime"
	"time"

	"github.com/gogex/gogex/internal/diag/trace"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Waiter paces one wait: it polls, spins, yields and at last parks. It lives on the caller's stack:
//
//	w := e.MemoryWaiter(ctx, topics)
//	defer w.End()
//	for !condition() {
//		if err := w.Pause(); err != nil { ... }
//	}
//
// Parking takes two pauses, so that the caller looks at its condition between entering the wait queue and blocking.
//
// The caller returns an error of Pause without looking again. Pause has left it a last look after the context ended, and
// none may follow a deadlock: a rank that has gone on could end the wait, and all ranks must agree.
type Waiter struct {
	// Alarm, if not zero, is a value of Waited past which the next Pause does not stay parked. Like a deadline, it
	// keeps the wait out of a deadlock.
	Alarm time.Duration
	// Unlisted is for the runtime's own wait for work, which is no stall however long it lasts.
	Unlisted bool

	engine    *Engine
	delegated bool // it parks at once
	certain   bool // it is for the runtime's own work, which ends by itself
	ctx       context.Context
	waiters   *WaitQueue
	topics    doorbell.Topics

	spins     uint
	began     time.Duration // on the clock; zero until the first look
	idleSince time.Duration // zero after progress
	counted   bool          // in spinners
	joined    bool          // in Engine.waiting
	following bool          // in Engine.followers
	overdue   bool          // the context has ended, and the caller has had its last look
	sleeper   *sleeper      // set between the two pauses that park
	listed    *Wait         // once it has lasted
	span      trace.Span
}

// Await makes progress until a condition holds. Whoever may bring that about opens the wait queue.
func (e *Engine) Await(waiters *WaitQueue, condition func() bool) {
	w := Waiter{engine: e, ctx: context.Background(), waiters: waiters, certain: true}
	defer w.End()
	for !condition() {
		_ = w.Pause() // it has no context, and is in no deadlock
	}
}

// MemoryWaiter paces a wait for a word that a neighbour may change, or a handler. A neighbour rings this rank's
// doorbell with one of the topics; code in this process calls Ring. It is woken too when a peer fails or the engine
// stops.
func (e *Engine) MemoryWaiter(ctx context.Context, topics doorbell.Topics) Waiter {
	return Waiter{engine: e, ctx: ctx, waiters: &e.memory, topics: topics}
}

// Ring wakes the goroutines that wait on memory, to look at their conditions again.
func (e *Engine) Ring() { e.memory.Open() }

func (w *Waiter) park() {
	w.uncount()
	if w.listed == nil && w.Waited() >= w.engine.listAfter() {
		w.listed = w.engine.prepare(w.ctx, &Wait{
			Idle: w.Unlisted, OnOthers: w.waiters == &w.engine.memory, began: w.began, certain: w.certain, poke: make(chan struct{}),
		})
	}
	w.sleeper, _ = sleepers.Get().(*sleeper)
	w.sleeper.enter(w.waiters)
	if e := w.engine; w.following {
		e.callServer()
	} else if !w.delegated {
		w.leaveCrowd()
		if w.topics != 0 {
			e.watcher.Do(e.startWatcher)
			e.Doorbell.Want(w.topics)
		}
		e.handOver()
	}
}

func (w *Waiter) block() (err error) {
	s := w.sleeper
	nap := refreshEvery
	var poke, failed chan struct{}
	switch {
	case w.following:
		nap = followFor
	case w.listed == nil:
		nap = w.engine.listAfter()
	default:
		poke, failed = w.listed.poke, w.listed.failed
		if w.listed.alarmed.Store(w.Alarm != 0); w.Unlisted {
			nap = time.Hour
		}
		w.listed.list() // only now that the caller has described it
	}
	if w.Alarm != 0 {
		nap, w.Alarm = min(nap, w.Alarm-w.Waited()), 0
	}
	s.alarm.Reset(nap)
	select {
	case <-s.wake:
		w.idleSince = 0
	case <-s.alarm.C: // nothing has happened, so it parks again without spinning
	case <-poke:
	case <-failed:
	case <-w.ctx.Done():
		err = w.cancelled()
	}
	s.leave()
	w.sleeper = nil
	w.unfollow()
	if err == nil && w.listed != nil {
		return w.listed.outcome(w.ctx)
	}
	return err
}

// cancelled is for a context that has ended. It returns nil the first time, as what came before that end is no failure.
func (w *Waiter) cancelled() error {
	if !w.overdue {
		w.overdue = true
		return nil
	}
	return w.ctx.Err()
}

// Listed returns the wait's entry if it is parking and has lasted long enough to have one. It is the moment to
// describe it.
func (w *Waiter) Listed() *Wait {
	if w.sleeper == nil || w.Unlisted {
		return nil
	}
	return w.listed
}

// Parking reports whether the next Pause will block. It is the moment to tell others how to wake this goroutine.
func (w *Waiter) Parking() bool { return w.sleeper != nil }

// Waited returns about how long the wait has lasted.
func (w *Waiter) Waited() time.Duration {
	if w.began == 0 {
		return 0
	}
	return clock() - w.began
}

// End finishes the wait.
func (w *Waiter) End() {
	if w.spins != 0 || w.began != 0 {
		w.release()
	}
}

func (w *Waiter) release() {
	w.uncount()
	w.leaveCrowd()
	if w.spins != 0 {
		w.engine.leave()
	}
	if w.span != 0 {
		w.engine.Meter.End(w.span)
		w.span = 0
	}
	if w.listed != nil {
		w.listed.End()
		w.listed = nil
	}
	if w.sleeper != nil {
		w.sleeper.leave()
		w.sleeper = nil
	}
}

func (w *Waiter) uncount() {
	if w.counted {
		w.counted = false
		spinners.Add(-1)
	}
}

// startWatcher starts the goroutine that passes neighbours' rings on to the wait queue of memory.
func (e *Engine) startWatcher() {
	seen := e.Doorbell.Rings()
	e.running.Go(func() {
		for !e.stopped.Load() {
			e.Doorbell.Sleep(seen)
			seen = e.Doorbell.Rings()
			e.memory.Open()
			runtime.Gosched() // lets those just woken have this thread, which is already running
		}
	})
}

// spinsPerLook is how many pauses pass between looks at the clock and the context.
const spinsPerLook = 128

// Idle is a poll by a program that spins in a loop of its own. Where ranks outnumber CPUs, a run of fruitless ones
// yields, or the rank that it waits for might not run for a whole time slice.
func (e *Engine) Idle() {
	if e.Poll() || e.pacer.RanksPerCPU == 1 {
		return
	}
	if e.fruitless.Add(1)%16 == 0 {
		e.pacer.pass(clock(), 0)
	}
}

// Pause passes a little time, or a long time if nothing is happening. It returns the context's error.
func (w *Waiter) Pause() error {
	e := w.engine
	if w.sleeper != nil {
		return w.rest()
	}
	if w.delegated || (w.spins == e.followAt || w.spins == 0 && e.followers.Load() > throng) && w.follows() {
		if w.began == 0 {
			w.begin(clock())
		}
		w.park()
		return nil
	}
	w.spins++
	if e.Poll() {
		w.idleSince = 0
		if w.spins%spinsPerLook != 0 || w.ctx.Err() == nil {
			return nil
		}
		return w.cancelled()
	}
	if e.pacer.RanksPerCPU <= 1 && w.spins%spinsPerLook != 0 {
		raw.Relax()
		return nil
	}
	return w.look()
}

// look decides whether to go on spinning, to yield or to park.
func (w *Waiter) look() error {
	if w.ctx.Err() != nil {
		return w.cancelled()
	}
	now := clock()
	if w.began == 0 {
		w.begin(now)
	}
	if w.idleSince == 0 {
		w.idleSince = now
	}
	if !w.counted {
		w.counted = true
		spinners.Add(1)
	}
	if !w.engine.pacer.pass(now, now-w.idleSince) {
		w.park()
	}
	return nil
}

// rest blocks, and leaves the background goroutine free to spin in the program's place.
func (w *Waiter) rest() error {
	if !w.Unlisted {
		doorbell.BeginRest()
		defer doorbell.EndRest()
	}
	return w.block()
}
