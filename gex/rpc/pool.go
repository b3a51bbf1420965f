package rpc

import (
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	maxWorkers  = 1024
	reviewEvery = time.Millisecond
	// quickCall is the time below which calls gain nothing from more workers, who would only contend.
	quickCall = 5 * time.Microsecond
	// stuckAfter is how long a pool waits for a call to return before it grows though no CPU is free.
	stuckAfter = 100 * time.Millisecond
	// Workers are taken to block if there are blockedShare of them for each goroutine that waits for a CPU.
	blockedShare = 8
	// maxShare bounds the workers that a pool has only because other goroutines crowd the CPUs.
	maxShare = 64
)

// A pool is the goroutines that run an inbox's calls, since one for each call would cost more than a short call does.
// While calls wait it is reviewed. It doubles if they are slow and a CPU is free, which is so when they block, and it
// halves if they are quick or crowd the CPUs. If other goroutines do that, no CPU is free however its calls block, so it
// keeps a share of workers for each of those.
type pool struct {
	workers  int
	surplus  atomic.Int32 // how many of them are to end
	taken    atomic.Int64 // calls, since the last review
	timer    *time.Timer
	reviewed time.Time     // zero unless a review is due
	stuck    time.Duration // since a call was taken
}

func (in *inbox) hire(count int) {
	for range min(count, maxWorkers-in.workers) {
		in.workers++
		go in.work()
	}
}

// planReview leaves no timer pending for a pool that is full and stuck, since that would hide a deadlock.
func (in *inbox) planReview() {
	if !in.reviewed.IsZero() || !in.hasCalls() || in.workers == maxWorkers && in.taken.Load() == 0 {
		return
	}
	in.taken.Store(0)
	if in.reviewed = time.Now(); in.timer == nil {
		in.timer = time.AfterFunc(reviewEvery, in.review)
	} else {
		in.timer.Reset(reviewEvery)
	}
}

func (in *inbox) review() {
	load := []metrics.Sample{{Name: "/sched/gomaxprocs:threads"}, {Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(load)
	processors, runnable := int(load[0].Value.Uint64()), int(load[1].Value.Uint64())

	in.books.Lock()
	defer in.books.Unlock()
	elapsed, taken, surplus := time.Since(in.reviewed), in.taken.Load(), 0
	if in.reviewed, in.stuck = (time.Time{}), in.stuck+elapsed; taken > 0 {
		in.stuck = 0
	}
	share := 0
	if runnable > 0 { // so every processor is in use, one of them by this review
		share = min(blockedShare*max(runnable+processors-1-in.workers, 0), maxShare)
	}
	switch {
	case !in.hasCalls():
	case time.Duration(taken)*quickCall >= elapsed*time.Duration(in.workers):
		surplus = in.workers / 2
	case in.workers < share:
		in.hire(share - in.workers)
	case in.workers < processors || runnable <= in.workers/blockedShare:
		in.hire(in.workers)
	case in.stuck >= stuckAfter:
		in.hire(1)
		in.stuck = 0
	case in.workers > 2*processors && runnable > in.workers/2:
		surplus = min(in.workers/2, in.workers-share)
	}
	in.surplus.Store(int32(surplus))
	in.planReview()
}

// work is a worker. A call that panics or ends its goroutine takes the worker with it, and another is hired.
func (in *inbox) work() {
	var t *task
	self, now := raw.Goroutine(), new(within)
	goroutines.Store(self, now)
	defer func() {
		if goroutines.Delete(self); t != nil {
			err := exitError(recover())
			in.books.Lock()
			defer in.books.Unlock()
			in.leave(t, err)
			in.workers--
			in.hire(1)
		}
	}()
	var err error
	for t = in.change(nil, nil); t != nil; t = in.change(t, err) {
		*now, err = t.within, nil
		for request, ok := t.take(); ok; request, ok = t.take() {
			in.taken.Add(1)
			if err = in.run(t.ctx, t.from, request, t.single); err != nil || in.surplus.Load() > 0 {
				break
			}
		}
	}
}

// change has a worker leave one task, and returns its next. If there is none, it is to end.
func (in *inbox) change(old *task, err error) (next *task) {
	in.books.Lock()
	defer in.books.Unlock()
	if old != nil {
		in.leave(old, err)
	}
	if in.hasCalls() && (in.surplus.Load() == 0 || in.workers == 1) {
		next = in.queue[0]
		next.workers++
	} else if in.workers--; in.workers == 0 && in.stopped != nil {
		close(in.idle)
	}
	in.surplus.Store(max(in.surplus.Load()-1, 0))
	in.planReview()
	return next
}
