package emu

import (
	"math"
	"sync"
	"time"
)

// lag is how long work lies in a queue if nothing waits for it. A program that forgets to wait sees old data.
const lag = time.Millisecond

// A queue runs tasks in order: on the goroutine of whoever waits for them, or else on one that exists only meanwhile.
type queue struct {
	mu       sync.Mutex
	progress sync.Cond
	tasks    []task // the first may be running
	running  bool
	since    time.Time // when it last had tasks and stood still
	timer    *time.Timer
	armed    bool
	asked    uint64 // the furthest point that has been queried
	passed   uint64 // tasks that have ended
	failure  error  // of the first task to fail
	failedAt uint64 // its number, counting from 1
}

// A task is work for a queue. try is run for a caller that must not wait, and reports false if it has left it undone.
type task interface {
	run() error
	try() bool
}

// A function is a task that may take any time.
type function func() error

func (f function) run() error { return f() }
func (function) try() bool    { return false }

// A point is the place in a queue after some number of tasks.
type point struct {
	queue *queue
	tasks uint64
}

func newQueue() *queue {
	q := new(queue)
	q.progress.L = &q.mu
	return q
}

// push adds a task, and returns the point after it.
func (q *queue) push(f function) point { return q.pushTask(f) }

func (q *queue) pushTask(t task) point {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tasks = append(q.tasks, t); len(q.tasks) == 1 {
		q.startLater()
	}
	return point{q, q.passed + uint64(len(q.tasks))}
}

func (q *queue) end() point {
	q.mu.Lock()
	defer q.mu.Unlock()
	return point{q, q.passed + uint64(len(q.tasks))}
}

// failed returns the first failure so far.
func (q *queue) failed() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.failure
}

// startLater is called with q.mu held. It leaves a timer that is armed alone, as setting one may wake a thread.
func (q *queue) startLater() {
	switch q.since = time.Now(); {
	case q.armed:
	case q.timer == nil:
		q.timer = time.AfterFunc(lag, q.startIfDue)
	default:
		q.timer.Reset(lag)
	}
	q.armed = true
}

func (q *queue) startIfDue() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.armed = false
	switch left := lag - time.Since(q.since); {
	case q.running || len(q.tasks) == 0:
	case left > 0:
		q.armed = true
		q.timer.Reset(left)
	default:
		q.advance(math.MaxUint64, false)
	}
}

// advance runs the tasks up to a point, or with hasty as many of them as it can at once. The caller holds q.mu, and the
// queue is not running.
func (q *queue) advance(to uint64, hasty bool) {
	for q.running = true; len(q.tasks) > 0 && q.passed < to; {
		var err error
		t, done := q.tasks[0], true
		if q.mu.Unlock(); hasty {
			done = t.try()
		} else {
			err = t.run()
		}
		if q.mu.Lock(); !done {
			break
		}
		if q.tasks[0] = nil; len(q.tasks) == 1 {
			q.tasks = q.tasks[:0]
		} else {
			q.tasks = q.tasks[1:]
		}
		if q.passed++; err != nil && q.failure == nil {
			q.failure, q.failedAt = err, q.passed
		}
		q.progress.Broadcast()
	}
	if q.running = false; len(q.tasks) > 0 {
		q.startLater()
		q.progress.Broadcast()
	}
}

// query reports whether the queue has passed the point, and if so the first failure before it. To be asked twice starts
// the queue: one who asks once is about to wait.
func (p point) query() (bool, error) {
	q := p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.running || q.passed >= p.tasks:
	case q.asked < p.tasks:
		q.asked = p.tasks
		q.advance(p.tasks, true)
	default:
		q.running = true
		go func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.advance(math.MaxUint64, false)
		}()
	}
	if q.passed < p.tasks {
		return false, nil
	}
	return true, p.failure()
}

func (p point) wait() error {
	q := p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.passed < p.tasks {
		if q.running {
			q.progress.Wait()
		} else {
			q.advance(p.tasks, false)
		}
	}
	return p.failure()
}

func (p point) passed() bool {
	p.queue.mu.Lock()
	defer p.queue.mu.Unlock()
	return p.queue.passed >= p.tasks
}

// failure is called with the queue's lock held.
func (p point) failure() error {
	if p.queue.failedAt > p.tasks {
		return nil
	}
	return p.queue.failure
}
