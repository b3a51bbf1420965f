package gex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/core/pending"
)

// withdrawalTime is how long a Lock that has given up waits for the lock's home to hear of that.
const withdrawalTime = 100 * time.Millisecond

// lockCrowd is how many requests a member must have waiting for one to stand in line even if it is for another lock.
// For an unlock, only unlocks count.
const lockCrowd = 64

var (
	errLocksClosed = fmt.Errorf("the Locks are %w", ErrClosed)
	errNoLocks     = errors.New("gex: the Locks are nil, or NewLocks did not make them")
)

// Locks is n fair locks on each member of a team. That member is a lock's home, and serves it whatever its program is doing.
// Any number of goroutines may use the locks at once. As with a sync.Mutex, one may unlock what another of its rank has
// locked, and a goroutine that locks twice waits for itself.
//
// A lock whose holder dies, or closes the Locks or its client, is lost for good, as what it guards may be half changed.
type Locks struct {
	service collective.Service
	engine  *engine.Engine
	members *group.Group
	rank, n int
	closing atomic.Bool

	mu        sync.Mutex // the handler takes it, so no holder waits or polls
	closed    error      // why this member asks for no more
	requests  pending.Table[lockRequest]
	held      map[lockName]pending.ID // by the request that got it
	asking    map[lockName]int        // how many requests are for it
	unlocking int                     // how many requests give up a lock
	home      lockHome
}

type lockName struct{ home, index int }

// lockRequest is one that its home has yet to answer.
type lockRequest struct {
	lockName
	id      pending.ID
	op      *engine.Op
	unlocks bool
	holder  int          // as the home last told it, or nobody
	wait    *engine.Wait // once it has lasted
}

const nobody = -1

// LocksOption is an option of NewLocks. There are none at present.
type LocksOption func(*locksOptions)

type locksOptions struct{}

// NewLocks is collective: every member passes the same n, or all get ErrMismatch. A lock that is free takes no memory.
func NewLocks(ctx context.Context, t *Team, n int, _ ...LocksOption) (*Locks, error) {
	if t == nil {
		return nil, errNilTeam
	}
	l := &Locks{
		engine: t.Client().engine, members: t.state().Members(), rank: t.Rank(), n: n,
		held: map[lockName]pending.ID{}, asking: map[lockName]int{},
	}
	var failure error
	if n < 0 {
		failure = fmt.Errorf("a count of %d locks is %w", n, ErrBounds)
	}
	shown := fmt.Sprintf("NewLocks(%d)", n)
	server := collective.Server{Identity: shown, Shown: shown, Receive: l.receive, Opened: l.opened, Lost: l.lost, Retire: l.retire}
	if err := l.service.Open(ctx, t.state(), collective.NewLocks, server, failure); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Locks) opened() {
	l.service.OnLeaving(l.leave)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.home.open(l)
}

// Lock waits for lock i on a member. Callers get it in the order in which their requests reach that member. The caller then
// sees all that earlier holders had stored or completed. After an error the caller neither holds the lock nor waits for it.
//
// The death of the lock's home or holder gives a *PeerError. A holder that closes the Locks or its client gives ErrClosed.
func (l *Locks) Lock(ctx context.Context, rank, i int) error {
	return l.failure("Lock", rank, i, l.request(ctx, lockAcquire, lockName{rank, i}))
}

// TryLock takes lock i on a member if it is free, and reports whether it did. It waits only for the network.
func (l *Locks) TryLock(rank, i int) (bool, error) {
	err := l.request(context.Background(), lockTry, lockName{rank, i})
	if errors.Is(err, ErrWouldBlock) {
		return false, nil
	}
	return err == nil, l.failure("TryLock", rank, i, err)
}

// Unlock gives up a lock that this rank holds, and returns once it is free or has passed on. It completes no operation, so
// wait for batches and events first.
func (l *Locks) Unlock(rank, i int) error {
	return l.failure("Unlock", rank, i, l.request(context.Background(), lockRelease, lockName{rank, i}))
}

// Close is collective, and waits for every live member, even on a broken team. This member's calls that still wait end with
// ErrClosed, as do others' calls for the locks that it still holds.
func (l *Locks) Close(ctx context.Context) error {
	if l == nil || l.engine == nil {
		return nil
	}
	if err := collective.CloseLocks.Wrap(l.engine.OutsideHandler()); err != nil || l.closing.Swap(true) {
		return err
	}
	l.leave()
	return l.service.Close(ctx, collective.CloseLocks)
}

func (l *Locks) failure(call string, rank, i int, cause error) error {
	if cause == nil || l == nil || l.engine == nil {
		return cause
	}
	return fmt.Errorf("gex: %s of %s: %w", call, l.describe(lockName{rank, i}, nobody), cause)
}

func (l *Locks) describe(name lockName, holder int) string {
	text := fmt.Sprintf("lock %d on %s", name.index, l.members.Name(name.home))
	if holder != nobody {
		text += ", held by " + l.members.Name(holder)
	}
	return text
}

// request asks a lock's home, and returns the answer.
func (l *Locks) request(ctx context.Context, kind lockKind, name lockName) error {
	switch {
	case l == nil || l.engine == nil:
		return errNoLocks
	case !l.members.Has(name.home):
		return fmt.Errorf("%w (the team has %d ranks)", ErrBounds, l.members.Size())
	case name.index < 0 || name.index >= l.n:
		return fmt.Errorf("%w (each member has %d locks)", ErrBounds, l.n)
	}
	if err := cmp.Or(l.engine.OutsideHandler(), ctx.Err()); err != nil {
		return err
	}
	id, answer, ahead, err := l.ask(kind, name)
	if err != nil {
		return err
	}
	if kind == lockRelease && ahead == 0 {
		return answer.WaitFor(ctx, l.members.JobRank(name.home))
	}
	err = answer.WaitLong(ctx, ahead, func(w *engine.Wait) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if r := l.requests.Find(name.home, id); r != nil {
			r.wait = w
			l.show(r)
		}
	})
	if err == nil {
		return nil
	}
	if _, refusal := answer.Peek(); errors.Is(err, refusal) {
		return err
	}
	return l.withdraw(name, id, err)
}

// ask also reports how many of this member's requests the new one may be behind.
func (l *Locks) ask(kind lockKind, name lockName) (id pending.ID, answer engine.Event, ahead int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := lockMessage{kind: kind, index: name.index}
	if kind == lockRelease {
		m.value = uint64(l.held[name])
		delete(l.held, name)
	}
	if err = l.unreachable(name.home); err != nil {
		return 0, answer, 0, err
	}
	if kind == lockRelease && m.value == 0 {
		return 0, answer, 0, fmt.Errorf("%s does not hold it", l.members.Name(l.rank))
	}
	waits := l.requests.Len()
	behind := waits >= lockCrowd || l.asking[name] > 0 || l.held[name] != 0
	if kind == lockRelease { // it is answered at once, so those that wait for locks do not hold it up
		behind = l.unlocking >= lockCrowd
	}
	if behind {
		ahead = waits + 1
	}
	id, answer = l.start(name, m)
	return id, answer, ahead, nil
}

// unreachable runs under mu. A nil means that lost is yet to come.
func (l *Locks) unreachable(home int) error {
	return cmp.Or(l.closed, l.engine.Err(l.members.JobRank(home)))
}

// start sends a request that has an answer. It runs under mu.
func (l *Locks) start(name lockName, m lockMessage) (pending.ID, engine.Event) {
	op := l.engine.NewOp()
	answer := l.engine.Watch(op)
	m.id = l.requests.Add(name.home, lockRequest{lockName: name, op: op, unlocks: m.kind == lockRelease, holder: nobody})
	l.requests.Find(name.home, m.id).id = m.id
	if l.asking[name]++; m.kind == lockRelease {
		l.unlocking++
	}
	l.engine.Expect(l.members.JobRank(name.home), 1)
	l.send(name.home, m)
	return m.id, answer
}

// finish ends a request that has left the table. It runs under mu.
func (l *Locks) finish(r lockRequest, err error) {
	if r.op == nil { // it was withdrawn, and the home will find that out
		return
	}
	if l.asking[r.lockName]--; l.asking[r.lockName] == 0 {
		delete(l.asking, r.lockName)
	}
	if r.unlocks {
		l.unlocking--
	} else if err == nil {
		l.held[r.lockName] = r.id
	}
	l.engine.Expect(l.members.JobRank(r.home), -1)
	r.op.Done(err)
}

// withdraw undoes a request whose wait has failed, whether or not it has got the lock by now.
func (l *Locks) withdraw(name lockName, id pending.ID, cause error) error {
	l.mu.Lock()
	r := l.requests.Take(name.home, id)
	if l.finish(r, cause); l.held[name] == id {
		delete(l.held, name)
	}
	var heard engine.Event
	if l.unreachable(name.home) == nil {
		_, heard = l.start(name, lockMessage{kind: lockRelease, index: name.index, value: uint64(id)})
	}
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), withdrawalTime)
	defer cancel()
	_ = heard.Wait(ctx) // so that no later TryLock finds the request; a home that is slow still gets to it
	if r.op != nil && r.holder != nobody && !errors.Is(cause, ErrDeadlock) {
		return fmt.Errorf("%w while %s holds it", cause, l.members.Name(r.holder))
	}
	return cause
}

// show describes a request for stall reports, and has the rank that holds it up pinged. It runs under mu.
func (l *Locks) show(r *lockRequest) {
	late := r.holder
	if late == nobody {
		late = r.home
	}
	if r.wait != nil {
		r.wait.Describe(engine.About{Call: l.describe(r.lockName, r.holder), Late: []int{l.members.JobRank(late)}})
	}
}

// leave ends this member's use of the locks. It goes on serving its own.
func (l *Locks) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed != nil {
		return
	}
	l.closed = errLocksClosed
	for _, r := range l.requests.TakeAll(pending.Everyone) {
		if l.finish(r, l.closed); !r.unlocks {
			l.send(r.home, lockMessage{kind: lockRelease, index: r.index, value: uint64(r.id)})
		}
	}
	for name, id := range l.held {
		l.send(name.home, lockMessage{kind: lockAbandon, index: name.index, value: uint64(id)})
	}
	clear(l.held)
}

func (l *Locks) retire() {
	l.leave()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.home.retire(fmt.Errorf("its home has %w the Locks", ErrClosed))
}

func (l *Locks) lost(member int, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if member == l.rank {
		member, l.closed = pending.Everyone, cmp.Or(l.closed, cause)
		l.home.retire(cause)
	} else {
		l.home.lost(member, cause)
	}
	for _, r := range l.requests.TakeAll(member) {
		l.finish(r, cause)
	}
}
