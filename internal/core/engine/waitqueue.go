package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
)

// WaitQueue holds goroutines that are parked until something changes. A goroutine enters, looks at its condition once
// more, and only then blocks; whoever changes the condition opens the wait queue afterwards.
type WaitQueue struct {
	occupied atomic.Bool // lets Open skip the lock: set before a sleeper looks again, read after the change
	mu       sync.Mutex
	sleepers []*sleeper
	opened   chan struct{} // for select; made only when asked for
}

// sleeper is what a parked goroutine blocks on. It may be in several wait queues.
type sleeper struct {
	wake       chan struct{}
	waitQueues []*WaitQueue
	alarm      *time.Timer // stopped while it is in the pool
}

var sleepers = sync.Pool{New: func() any {
	s := &sleeper{wake: make(chan struct{}, 1), alarm: time.NewTimer(time.Hour)}
	s.alarm.Stop()
	return s
}}

// Open wakes everything that has entered.
func (q *WaitQueue) Open() {
	if q.occupied.Load() {
		q.wakeAll()
	}
}

func (q *WaitQueue) wakeAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.occupied.Store(false)
	for _, s := range q.sleepers {
		doorbell.Notify(s.wake)
	}
	clear(q.sleepers)
	q.sleepers = q.sleepers[:0]
	if q.opened != nil {
		close(q.opened)
		q.opened = nil
	}
}

// channel returns a channel that the next Open closes.
func (q *WaitQueue) channel() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.opened == nil {
		q.opened = make(chan struct{})
	}
	q.occupied.Store(true)
	return q.opened
}

func (s *sleeper) enter(q *WaitQueue) {
	s.waitQueues = append(s.waitQueues, q)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sleepers = append(q.sleepers, s)
	q.occupied.Store(true)
}

// leave takes the sleeper out of every wait queue and gives it back.
func (s *sleeper) leave() {
	for _, q := range s.waitQueues {
		q.mu.Lock()
		if i := slices.Index(q.sleepers, s); i >= 0 {
			q.sleepers = slices.Delete(q.sleepers, i, i+1)
		}
		q.mu.Unlock()
	}
	s.alarm.Stop()
	clear(s.waitQueues)
	s.waitQueues = s.waitQueues[:0]
	select {
	case <-s.wake:
	default:
	}
	sleepers.Put(s)
}
