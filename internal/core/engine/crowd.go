package engine

import "time"

// Goroutines that each spin for their own operation take turns, so many are no faster than one. Once a few wait at the same
// time, the next ones follow: they park at once, which lets the rest send too, and the background goroutine polls for all.

const (
	// maxSpinners is how many goroutines may poll for operations before the next follows, if each has a CPU.
	maxSpinners = 2
	// followFor is how long a follower stays parked before it waits as any other goroutine does.
	followFor = 10 * time.Millisecond
	// trialPolls take about as long as parking. A neighbour may answer within them, so they come first where all ranks are
	// neighbours. Elsewhere a poll would send the request in a datagram of its own.
	trialPolls = 32
	// throng is how many followers show that those polls are in vain.
	throng = 64
	// longTurn is nearly Go's time slice. A yield that takes so long stops all following for soloFactor times as long.
	longTurn, soloFactor = 8 * time.Millisecond, 8
)

// follows is called after Engine.followAt polls, or in a throng before any, and reports whether the wait should park instead of the next.
func (w *Waiter) follows() bool {
	e := w.engine
	if w.waiters == &e.memory || w.joined || w.began != 0 || w.Unlisted {
		return false
	}
	w.joined = true
	if n := e.waiting.Add(1); n == 1 || n <= min(processors.before.Load(), maxSpinners) || clock() < time.Duration(e.soloUntil.Load()) {
		return false
	}
	w.following = true
	e.followers.Add(1)
	return true
}

// yieldToFollowers times a yield. Among goroutines that compute, each may take a time slice, and then a goroutine gets more
// done by polling through its own.
func (e *Engine) yieldToFollowers(yield func()) {
	before := clock()
	yield()
	if after := clock(); after-before > longTurn {
		e.soloUntil.Store(int64(after + min(soloFactor*(after-before), time.Second)))
	}
}

func (w *Waiter) unfollow() {
	if w.following {
		w.following = false
		w.engine.followers.Add(-1)
	}
}

func (w *Waiter) leaveCrowd() {
	if w.joined {
		w.joined = false
		w.unfollow()
		w.engine.waiting.Add(-1)
	}
}
