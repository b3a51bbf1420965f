package rpc

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

var errFuncClosed = fmt.Errorf("the Func is %w", gex.ErrClosed)

// A function is the program's, with the decoding of its request and the encoding of its response. A request that is not
// whole shares its memory with others.
type function struct {
	serve func(ctx context.Context, from int, request []byte) ([]byte, error)
	run   func(ctx context.Context, from int, request []byte, whole bool) error
}

// endpoint is one member's part of a Func, without its types. Its locks are taken in the order sending, mu, books.
type endpoint struct {
	function
	service collective.Service
	team    *collective.Team
	engine  *engine.Engine
	members *group.Group
	rank    int
	name    string
	maxSize int
	closing atomic.Bool

	sending sync.RWMutex // held to read while sending for a call, so that Close can know that all has been sent
	silent  bool         // under sending: nothing more is sent

	mu      sync.Mutex // the handler takes it, so no holder waits or polls
	opened  bool       // before any member may send
	closed  error
	calls   pending.Table[*call] // waiting for room, or in flight
	windows map[route]*window
	served  map[callName]context.CancelCauseFunc
	partial reassembly.BySource
	running int           // goroutines that serve
	idle    chan struct{} // closed once the endpoint is, and running is zero

	books    *books // its lock is over the rest
	id       funcID
	tally    tally
	observed uint64 // tally.made, at the last round of a Quiesce
	outbox   outbox
	inbox    inbox
}

func newEndpoint(team *collective.Team, name string, maxSize int, fn function) *endpoint {
	n := &endpoint{
		function: fn, team: team, engine: team.Engine(), members: team.Members(), rank: team.Rank(), name: name,
		maxSize: maxSize, windows: map[route]*window{},
		served: map[callName]context.CancelCauseFunc{}, partial: reassembly.BySource{}, idle: make(chan struct{}),
	}
	n.outbox = outbox{endpoint: n, lanes: map[int]*lane{}}
	n.inbox = inbox{endpoint: n, unanswered: map[*task]struct{}{}, idle: make(chan struct{})}
	return n
}

// open is collective. It returns once every member knows the others' handlers. failure is this member's, if any.
func (n *endpoint) open(ctx context.Context, summary, outline string, failure error) error {
	if failure != nil {
		failure = fmt.Errorf("%q: %w", n.name, failure)
	}
	types := summary + " " + outline
	summary = strings.ToValidUTF8(summary[:min(len(summary), 172)], "") // so that all of shown fits the 256 bytes that travel
	shown := fmt.Sprintf("rpc.Register(%s, hashed to %08x, up to %d bytes)", summary, crc32.ChecksumIEEE([]byte(types)), n.maxSize)
	server := collective.Server{Identity: types + shown, Shown: shown, Receive: n.receive, Opened: n.begin, Lost: n.lost, Retire: n.retire}
	return n.service.Open(ctx, n.team, collective.RegisterFunc, server, failure)
}

func (n *endpoint) begin() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opened, n.books = true, openBooks(n.engine)
	n.books.Lock()
	defer n.books.Unlock()
	n.id = funcID(n.members.JobRank(0))<<32 | funcID(n.service.Handlers[0])
	n.books.tallies[n.id] = &n.tally
	n.inbox.ctx, n.inbox.cancel = context.WithCancelCause(context.Background())
}

func (n *endpoint) close(ctx context.Context) error {
	if err := n.engine.OutsideHandler(); err != nil {
		return fmt.Errorf("gex: Func.Close of %q: %w", n.name, err)
	}
	if n.closing.Swap(true) {
		return nil
	}
	n.outbox.flushAll()
	err := n.service.Close(ctx, collective.CloseFunc)
	n.losePosts(engine.Everyone, errFuncClosed) // none is left unless a member has not closed in step
	if !onServingGoroutine() {
		if running := n.awaitFunctions(ctx); err == nil {
			err = running
		}
	}
	return errors.Join(err, collective.CloseFunc.Wrap(n.unheard()))
}

func (n *endpoint) awaitFunctions(ctx context.Context) error {
	cause := n.engine.AwaitClosed(ctx, n.idle)
	if cause == nil {
		cause = n.engine.AwaitClosed(ctx, n.inbox.idle)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.books.Lock()
	defer n.books.Unlock()
	if running := n.running + n.inbox.workers; running > 0 {
		return fmt.Errorf("gex: Func.Close of %q: %d calls still run on this rank: %w", n.name, running, cause)
	}
	return nil
}

// retire ends every call to or from this member, and tells the other end. Nothing is sent after it.
func (n *endpoint) retire() {
	n.sending.Lock()
	defer n.sending.Unlock()
	n.silent = true
	made, served := n.end(engine.Everyone, errFuncClosed)
	for _, name := range made {
		n.transmit(name.member, header{kind: kindCancel, id: name.id}, nil)
	}
	for _, name := range served {
		n.transmit(name.member, header{kind: kindClosed, id: name.id}, nil)
	}
}

func (n *endpoint) lost(member int, cause error) {
	if member == n.rank {
		member = engine.Everyone
	}
	n.end(member, cause)
	if n.losePosts(member, cause); n.engine.Stopped() {
		if err := n.unheard(); err != nil {
			n.engine.ReportUnheard(func() error { return collective.CloseClient.Wrap(err) })
		}
	}
}

func (n *endpoint) losePosts(member int, cause error) {
	n.books.Lock()
	defer n.books.Unlock()
	n.outbox.lose(member, cause)
}

// end ends the calls to and from a member, and returns those that it knows of. Ending everyone's closes the endpoint.
func (n *endpoint) end(member int, cause error) (made, served []callName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := member == engine.Everyone
	if all && n.closed == nil {
		if n.closed = cause; n.running == 0 {
			close(n.idle)
		}
		n.books.Lock()
		n.outbox.stop(cause)
		n.inbox.stop(cause)
		n.books.Unlock()
		n.books.close(n.id)
	}
	for _, c := range n.calls.TakeAll(member) {
		if c.place == nil {
			made = append(made, callName{c.member, c.id})
		}
		delete(n.windows, c.route)
		n.finish(c, outcome{err: cause})
	}
	for name, cancel := range n.served {
		if all || name.member == member {
			served = append(served, name)
			cancel(cause)
		}
	}
	if delete(n.partial, member); all {
		clear(n.partial)
	}
	return made, served
}

// unreachable returns why no call to or from a member may start, or nil. Under mu, a nil means that end is yet to come.
func (n *endpoint) unreachable(member int) error {
	if n.closed != nil {
		return n.closed
	}
	return n.engine.Err(n.members.JobRank(member))
}

func (n *endpoint) failure(operation string, member int, cause error) error {
	return fmt.Errorf("gex: rpc %s of %q on %s: %w", operation, n.name, n.members.Name(member), cause)
}
