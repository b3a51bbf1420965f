// Package deadlock finds that no rank of a job can go on, and ends its waits with errs.ErrDeadlock. It also names a
// handler that is stuck.
//
// A rank that has waited a while alerts the coordinator, which is the lowest live rank. The coordinator asks every rank, in
// two waves, whether it is passive: whether each of its goroutines waits, with no deadline, in gogex or for another goroutine.
// If all are passive in both waves, in the same waits and with the same counts of messages, then nothing happened between
// the waves. If the counts also balance, nothing was in flight then, and the coordinator declares a deadlock. This is
// Mattern's four-counter method. A store to mapped memory sends no message, so in the second wave each wait looks at its
// condition once more.
//
// While some rank is busy, the coordinator asks only that one. All of this goes through the bootstrap server.
//
// Invariant: whatever is in doubt counts as able to act.
package deadlock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/diag/stall"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

const (
	// alertAfter is how long a wait lasts before its rank alerts the coordinator.
	alertAfter = 400 * time.Millisecond
	// A rank repeats its alert at intervals that double between these, as the first may come before the coordinator listens.
	minAlertEvery, maxAlertEvery = time.Second, 8 * time.Second
	// alertFor is how long the coordinator goes on looking after an alert.
	alertFor = maxAlertEvery + 2*time.Second
)

// The messages of the protocol, with [probe], [answer] and [declaration].
type (
	alert   struct{} // to the coordinator: a wait has lasted
	proceed struct{} // from it: every rank has the declaration
)

var codec = frame.NewCodec(alert{}, probe{}, answer{}, declaration{}, proceed{})

// Detector is one rank's.
type Detector struct {
	engine   *engine.Engine
	boot     bootstrap.Client
	identity bootstrap.Identity
	monitor  *stall.Monitor
	stop     chan struct{} // closed as the engine stops
	proceed  chan struct{} // holds a token once every rank has the declaration
	stuck    atomic.Bool   // in a handler

	// The watchdog's own.
	alerted    time.Time
	alertEvery time.Duration
	deaths     int // at the latest alert

	answerTimeout time.Duration // the coordinator's own

	answering   sync.Mutex     // held throughout an answer, and over these
	ledger      engine.Ledger  // at the latest probe
	silentSince time.Time      // when that last differed from the one before
	restUntil   time.Time      // after a costly look
	confirmed   []*engine.Wait // in the latest second wave
	unwinding   bool           // likewise

	mu              sync.Mutex
	dead            []error
	death           chan struct{} // holds a token once there is another
	coordinateUntil time.Time     // zero unless this rank's goroutine is coordinating
	wave            *wave
	latest          *declaration
}

// Start hooks into an engine that has not started. The detector ends with it.
func Start(e *engine.Engine, r bootstrap.Client, m *stall.Monitor) *Detector {
	d := &Detector{
		engine: e, boot: r, identity: r.Identity(), monitor: m,
		stop: make(chan struct{}), proceed: make(chan struct{}, 1), death: make(chan struct{}, 1), alertEvery: minAlertEvery,
	}
	e.Waiting, e.Stuck = d.waiting, d.handlerStuck
	e.OnFailure(d.failed)
	r.Hear(bootstrap.Deadlock, d.hear)
	detectors.Store(d, nil)
	return d
}

func (d *Detector) failed(rank int, err error) {
	if rank == engine.Everyone {
		detectors.Delete(d)
		close(d.stop)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dead = append(d.dead, err)
	doorbell.Notify(d.death)
}

// waiting alerts the coordinator, if that is due.
func (d *Detector) waiting(waits []*engine.Wait) {
	if !slices.ContainsFunc(waits, func(w *engine.Wait) bool { return w.Waited() >= alertAfter && !w.Ends() }) {
		return
	}
	d.mu.Lock()
	deaths := len(d.dead)
	d.mu.Unlock()
	if deaths == d.deaths && time.Since(d.alerted) < d.alertEvery { // a death may have been the coordinator's
		return
	}
	if !d.alerted.IsZero() {
		d.alertEvery = min(2*d.alertEvery, maxAlertEvery)
	}
	d.alerted, d.deaths = time.Now(), deaths
	if coordinator := d.coordinator(); coordinator < d.engine.Size {
		go d.tell(coordinator, alert{})
	}
}

func (d *Detector) coordinator() (rank int) {
	for rank < d.engine.Size && d.engine.Err(rank) != nil {
		rank++
	}
	return rank
}

func (d *Detector) tell(rank int, message any) {
	d.boot.Tell(rank, bootstrap.Deadlock, codec.Encode(frame.Envelope{Message: message}))
}

// hear runs on a goroutine of its own for each note, and ignores one that is malformed.
func (d *Detector) hear(from int, data []byte) {
	if d.engine.Stopped() {
		return
	}
	e, _, _ := codec.Cut(data)
	switch m := e.Message.(type) {
	case alert:
		d.coordinate()
	case probe:
		d.tell(from, d.answer(m, from))
	case answer:
		d.collect(from, &m)
	case declaration:
		d.failWaits(&m, func() { d.tell(from, answer{Wave: m.Wave, Passive: true}) })
	case proceed:
		doorbell.Notify(d.proceed)
	}
}

// sleep reports whether the engine still runs.
func (d *Detector) sleep(length time.Duration) bool { return !doorbell.Await(d.stop, length) }
