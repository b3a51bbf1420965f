package udp

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// A stream is streakLength full batches, each within streakGap of the last. A slower one needs no second CPU.
	streakLength, streakGap = 4, 50 * time.Microsecond
	// A transmitter ends when it has been idle for idleLimit. It also ends after turnLimit, before Go would preempt it with
	// batches in its queue.
	idleLimit, turnLimit = 100 * time.Microsecond, 5 * time.Millisecond
)

// A transmitter makes the system calls for a stream on a second CPU, while the first seals the next batch and receives.
// It takes batches only while it is running, so a program that keeps every P busy delays nothing.
type transmitter struct {
	sockets *sockets
	alive   sync.WaitGroup
	closed  atomic.Bool
	length  atomic.Int32 // of the queue

	mu             sync.Mutex
	queue          [8]handover // a ring
	head           int
	started, ready bool
	streak         int
	latest         time.Duration // the last full batch
}

type handover struct {
	batch  *batch
	route  route
	queued *atomic.Int32 // its peer's count
}

// offer reports whether the transmitter has taken a batch. If not, and others for that peer are queued, the batch must wait.
func (t *transmitter) offer(h handover) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ready && h.batch.length >= batchWorth {
		t.consider()
	}
	n := int(t.length.Load())
	if !t.ready || n == len(t.queue) {
		return false
	}
	h.batch.users.Add(1)
	h.queued.Add(1)
	t.queue[(t.head+n)%len(t.queue)] = h
	t.length.Add(1)
	return true
}

// consider starts the goroutine if this batch makes a stream.
func (t *transmitter) consider() {
	now := clock()
	if t.streak++; now-t.latest > streakGap && t.length.Load() == 0 {
		t.streak = 1
	}
	if t.latest = now; t.streak >= streakLength && !t.started {
		t.started = true
		t.alive.Add(1)
		conduit.Go(t.run)
	}
}

func (t *transmitter) run() {
	defer t.alive.Done()
	t.mu.Lock()
	t.ready = true
	t.mu.Unlock()
	for now, began, busy := clock(), clock(), clock(); now < began+turnLimit && now < busy+idleLimit; now = clock() {
		if t.sendOne() {
			busy = clock()
		} else {
			raw.Relax()
		}
	}
	t.mu.Lock()
	t.ready = false
	t.mu.Unlock()
	for t.sendOne() {
	}
	t.mu.Lock()
	t.started, t.latest = false, clock()
	t.mu.Unlock()
}

func (t *transmitter) sendOne() bool {
	if t.length.Load() == 0 {
		return false
	}
	h := t.queue[t.head] // nobody else changes either
	for errors.Is(t.sockets.send(h.batch, &h.route), errFull) && !t.closed.Load() {
		t.sockets.awaitRoom(h.route.binding)
	}
	h.batch.release()
	t.mu.Lock()
	t.queue[t.head], t.head = handover{}, (t.head+1)%len(t.queue)
	t.length.Add(-1)
	t.mu.Unlock()
	h.queued.Add(-1)
	return true
}

// close returns once no batch will be sent any more. t may be nil.
func (t *transmitter) close() {
	if t != nil {
		t.closed.Store(true)
		t.alive.Wait()
	}
}
