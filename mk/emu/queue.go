package emu

import (
	"sync"
	"time"
)

// lag is how long work lies in a queue if nothing waits for it. A program that forgets to wait sees old data.
const lag = time.Millisecond

// A queue runs tasks in order, on a goroutine that exists only while there are some.
type queue struct {
	mu       sync.Mutex
	progress sync.Cond
	tasks    []func() error // the first may be running
	running  bool
	timer    *time.Timer
	passed   uint64 // tasks that have ended
	failure  error  // of the first task to fail
	failedAt uint64 // its number, counting from 1
}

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
func (q *queue) push(task func() error) point {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tasks = append(q.tasks, task); !q.running && q.timer == nil {
		q.timer = time.AfterFunc(lag, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.start()
		})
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

// start is called with q.mu held.
func (q *queue) start() {
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
	if !q.running && len(q.tasks) > 0 {
		q.running = true
		go q.run()
	}
}

func (q *queue) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.tasks) > 0 {
		task := q.tasks[0]
		q.mu.Unlock()
		err := task()
		q.mu.Lock()
		q.tasks[0], q.tasks = nil, q.tasks[1:]
		if q.passed++; err != nil && q.failure == nil {
			q.failure, q.failedAt = err, q.passed
		}
		q.progress.Broadcast()
	}
	q.running = false
}

// query reports whether the queue has passed the point, and if so the first failure before it.
func (p point) query() (bool, error) {
	q := p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.passed < p.tasks {
		q.start()
		return false, nil
	}
	return true, p.failure()
}

func (p point) wait() error {
	q := p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.passed < p.tasks {
		q.start()
		q.progress.Wait()
	}
	return p.failure()
}

func (p point) passed() bool {
	done, _ := p.query()
	return done
}

// failure is called with the queue's lock held.
func (p point) failure() error {
	if p.queue.failedAt > p.tasks {
		return nil
	}
	return p.queue.failure
}
