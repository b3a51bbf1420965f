// Package engine drives a rank's conduits: it routes messages, runs handlers, queues what a full lane refuses, and
// completes operations.
//
// A goroutine that waits polls for itself (see [Waiter]). When none does, a background goroutine for each conduit
// takes over. It also polls for a crowd of waiters (crowd.go), learns when the program waits on channels (lease.go), and
// keeps a P from a program that would fill them all (hold.go). Whoever polls holds the progress lock, so handlers run one
// at a time; code that runs under it never waits for another rank.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/timeouts"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/sys/raw"
)

// ErrClientClosed is what every operation gives once the engine has stopped.
var ErrClientClosed = fmt.Errorf("the client is %w", errs.ErrClosed)

// Conduits are promised these limits.
const _, _ uint = conduit.MaxHead - 1 - wire.MaxArgs, conduit.MaxPayload - wire.MaxPayload

// Config describes a rank to its engine.
type Config struct {
	Rank, Size  int
	Conduits    []conduit.Conduit
	Route       func(rank int) conduit.Conduit
	RDMA        func(rank int) conduit.RDMA // may be nil, or return nil
	Doorbell    *doorbell.Doorbell          // this rank's
	Race        race.Domain
	PeerTimeout time.Duration
	Crowding    Crowding
	Meter       *Meter // may be nil
	// Silent, if not nil, is called on a goroutine for a peer that has timed out, which fails when it returns.
	Silent func(rank int, cause error)
	// Guard, if not nil, runs each user's handler.
	Guard func(handler func())
	// Waiting, if not nil, is called at each tick of the watchdog with the listed waits, if there are any. It does not block.
	Waiting func([]*Wait)
	// Stuck, if not nil, is called on a goroutine for a handler that has run for nearly the peer timeout.
	Stuck func(Run)
}

// Engine is one rank's.
type Engine struct {
	Config
	peers    []atomic.Pointer[peer] // made on first contact
	followAt uint                   // how many polls a wait makes before it may follow
	sink     conduit.Sink           // the engine, or its tap

	progress  atomic.Uint64 // the progress lock: 1 while held. Its release publishes all that a poll changed
	polled    atomic.Uint64 // a bit for each server, set if a caller has polled since that last renewed the lease
	handled   atomic.Uint64 // runs of users' handlers
	called    atomic.Uint64 // 1 if a goroutine has left its progress to the background since that last yielded
	credit    atomic.Int32  // while it is above zero, calls give the lease back
	waiting   atomic.Int32  // goroutines that have not been waiting long for an operation
	followers atomic.Int32  // those of them that have parked without polling
	soloUntil atomic.Int64  // on the clock; no wait follows before then
	stalls    atomic.Int32  // len(stalled)
	stopped   atomic.Bool
	hasty     atomic.Bool
	failures  atomic.Int32
	deserted  atomic.Pointer[errs.PeerError]

	// Under the progress lock.
	services [wire.FirstUserHandler]func(*Call)
	handlers handlerTable
	call     Call
	message  wire.Message
	head     [1 + wire.MaxArgs]uint64 // of a reply
	yielding bool
	mark     *atomic.Uint64 // who runs a handler; anyone may read it
	ownMark  atomic.Uint64

	pacer     pacer
	fruitless atomic.Uint32 // calls of Idle that found nothing
	memory    WaitQueue     // holds the goroutines that wait on words of memory
	watcher   sync.Once
	servers   []*server
	latest    atomic.Pointer[server] // the one that has last been woken by its conduit
	stop      chan struct{}
	running   sync.WaitGroup

	unheard unheard

	mu         sync.Mutex
	contacted  []*peer
	stalled    []*peer // those with a queue
	listeners  []*listener
	unreported error
	waits      map[*Wait]struct{}
	names      map[uint16]string // of handlers, by slot
}

// New returns an engine that handles nothing until Start.
func New(config Config) *Engine {
	e := &Engine{
		Config: config, peers: make([]atomic.Pointer[peer], config.Size), pacer: pacer{Crowding: config.Crowding}, stop: make(chan struct{}),
		waits: map[*Wait]struct{}{}, names: map[uint16]string{}, handlers: handlerTable{dropped: map[remoteHandler]error{}},
	}
	if e.sink = e; e.traced() {
		e.sink = tappedSink{e}
	}
	if len(e.Conduits) == 1 {
		if _, shared := e.Conduits[0].(conduit.SharedMemory); shared {
			e.followAt = trialPolls
		}
	}
	e.takeMark()
	e.services[wire.Answer] = e.answered
	e.services[wire.Dropped] = e.serveDropped
	e.services[wire.Ping] = pinged
	return e
}

// Serve sets one of the runtime's own handlers. It is called before Start.
func (e *Engine) Serve(id wire.HandlerID, service func(*Call)) { e.services[id] = service }

// Start begins background progress.
func (e *Engine) Start() {
	for i, c := range e.Conduits {
		e.servers = append(e.servers, &server{conduit: c, kick: make(chan struct{}, 1), bit: 1 << i})
		e.latest.Store(e.servers[i])
	}
	for _, s := range e.servers {
		e.running.Go(func() { e.serve(s) })
	}
	e.running.Go(e.watchPeers)
}

// Poll makes what progress it can without waiting, and reports whether there was any.
func (e *Engine) Poll() bool {
	if !e.tryLock() {
		return false
	}
	e.takeLease()
	if !e.pollAndUnlock() {
		return false
	}
	if e.earn(-pollCost); e.followers.Load() != 0 { // the poll may have woken some
		yield()
	}
	return true
}

// CatchUp handles the messages that have come. It gives up if more keep coming, or if another goroutine's poll goes on
// for a tick, as its handler may be waiting for the caller.
func (e *Engine) CatchUp() {
	const mostPolls = 8
	for polls, end := 0, clock()+timeouts.Peer(e.PeerTimeout).Tick(); polls < mostPolls && clock() < end; {
		if !e.tryLock() {
			doorbell.Yield()
			runtime.Gosched()
		} else if polls++; !e.pollAndUnlock() {
			return
		}
	}
}

func (e *Engine) pollAndUnlock() (worked bool) {
	defer e.endPoll() // a handler's panic must not leave the rank silently stuck
	if e.stopped.Load() {
		return false
	}
	for _, c := range e.Conduits {
		if c.Poll(e.sink) {
			worked = true
		}
	}
	return e.stalls.Load() != 0 && e.pumpStalled() || worked
}

func (e *Engine) endPoll() {
	if !e.yielding {
		e.unlock()
		return
	}
	e.yielding = false
	e.unlock()
	yield()
}

// Yield implements conduit.Sink: the poll in progress leaves its thread to other goroutines when it ends. A handler that
// has started one calls it too, as another thread would take about 50 µs to steal that.
func (e *Engine) Yield() { e.yielding = true }

func (e *Engine) tryLock() bool { return e.progress.Load() == 0 && e.progress.CompareAndSwap(0, 1) }

func (e *Engine) unlock() { raw.StoreRelease(&e.progress, 0) }

// lock takes the progress lock off the fast path. It is not a sync.Mutex, whose unlock would cost every poll.
func (e *Engine) lock() {
	for tries := 0; !e.tryLock(); tries++ {
		switch {
		case tries < 200:
			raw.Relax()
		case tries < 220:
			doorbell.Yield()
			runtime.Gosched()
		default:
			time.Sleep(50 * time.Microsecond)
		}
	}
}

// Flush returns once every live peer has handled all that this rank sent before, and its replies have been handled.
// It leaves out the peers that have been sent nothing since the last Flush, or after one all-to-all it would cost the
// job n² messages for good.
func (e *Engine) Flush(ctx context.Context) error {
	type ping struct {
		Event
		to   *peer
		sent uint64 // with the ping, if nothing else goes meanwhile
	}
	var pings []ping
	for _, p := range e.contactedPeers() {
		if sent, more := p.sent(); more || sent != p.flushed.Load() || e.stopped.Load() {
			pings = append(pings, ping{e.Ping(p.rank), p, sent + 1})
		}
	}
	for _, ping := range pings {
		if err := ping.Wait(ctx); err == nil {
			ping.to.flushed.Store(ping.sent)
		} else if !errors.As(err, new(*errs.PeerError)) {
			return err
		}
	}
	return nil
}

// Report keeps an error that no call is in a position to return, for Stop.
func (e *Engine) Report(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unreported = cmp.Or(e.unreported, err)
}

// Stopped reports whether Stop has begun.
func (e *Engine) Stopped() bool { return e.stopped.Load() }

// Stop ends every pending operation with ErrClientClosed, and returns the first errors given to Report and
// ReportUnheard. No handler runs after it. The conduits are the caller's to close.
func (e *Engine) Stop() error {
	e.lock()
	e.mu.Lock()
	e.stopped.Store(true) // under mu, so that a peer is either in the list below or made failed
	unreported := e.unreported
	e.mu.Unlock()
	e.unlock()

	for _, p := range e.contactedPeers() {
		p.fail(ErrClientClosed)
	}
	e.tellListeners(Everyone, ErrClientClosed)
	close(e.stop)
	e.watcher.Do(func() {})
	e.Doorbell.Interrupt()
	for _, s := range e.servers {
		s.conduit.Wake()
	}
	e.running.Wait()
	e.dropMark()
	e.memory.Open()
	return errors.Join(unreported, e.unheard.first())
}
