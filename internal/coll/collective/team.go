package collective

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/diag/trace"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
)

// maxLead is how many steps a member may take without hearing from all the others. It bounds what is buffered for
// a slow member, and how far back a disagreement can lie.
const maxLead = 32

// Team is one member's state. Its fields are unexported because gex.Team is defined over it.
type Team struct {
	job     *Job
	owner   any
	key     uint64 // the same on every member, and unique in the job
	members *group.Group
	rank    int
	region  *shm.Region   // of its shared-memory teams, unless the job has set that aside
	made    atomic.Uint64 // handles

	presence         *presence
	shrinks, makings *agreement

	number         atomic.Uint64 // of the latest call to start running, from one
	broken         atomic.Pointer[breakage]
	reported       atomic.Bool // a call has returned broken to the program
	failedQueued   atomic.Bool // a queued call has ended with it, which the program may never wait for
	deathAnnounced atomic.Bool // this member has told the others of a death
	closed         atomic.Pointer[error]
	retired        atomic.Bool // Close has been called, but there may be holds
	holds          atomic.Int64
	layer          atomic.Pointer[Layer]

	calls atomic.Int32 // running or queued; whoever raises it from zero runs them
	mu    sync.Mutex
	queue []queuedCall

	// These belong to the running call.
	ctx       context.Context
	call      Call
	signature Signature
	reducer   simd.Reducer
	scratch   []byte   // of composed collectives
	shm       *shmTeam // one of these two is nil
	msg       *msgTeam
	quick     bool       // it has a shared-memory team, and no meter that a quick call would pass by
	hierarchy *hierarchy // with a message team, where some members share memory
}

type queuedCall struct {
	ctx      context.Context
	call     Call
	dst, src []byte
	op       *engine.Op
}

// NewTeam adds a team, before any member sends on it. owner is for the layer above.
func (j *Job) NewTeam(owner any, key uint64, members *group.Group, place Placement) *Team {
	t := &Team{job: j, owner: owner, key: key, members: members, region: place.region}
	t.rank, _ = members.RankOf(j.engine.Rank)
	t.presence = j.add(&presence{id: presenceID{team: key}, members: members, preface: t.RepeatBreakage})
	t.shrinks, t.makings = j.newAgreement(key|shrinkScope, "Shrink", members), j.newAgreement(key|makingScope, "", members)
	t.arrange(place)
	t.quick = t.shm != nil && j.engine.Meter == nil
	j.mu.Lock()
	defer j.mu.Unlock()
	j.teams[key] = t
	return t
}

// Owner returns what NewTeam was given.
func (t *Team) Owner() any { return t.owner }

// Engine returns this member's engine.
func (t *Team) Engine() *engine.Engine { return t.job.engine }

// Members returns the team's ranks in the job.
func (t *Team) Members() *group.Group { return t.members }

// Rank returns this member's rank.
func (t *Team) Rank() int { return t.rank }

// Self names this member for a message.
func (t *Team) Self() string { return t.members.Name(t.rank) }

// Run does a collective whose arguments have been checked. Neither buffer escapes.
func (t *Team) Run(ctx context.Context, call *Call, dst, src []byte) error {
	if (call.Kind == Barrier || call.Kind == AllReduce && len(src) <= quickBytes) && t.claimQuick(ctx) {
		return t.shm.runAlone(ctx, call, dst, src)
	}
	return t.run(ctx, *call, dst, src)
}

// claimQuick takes the team if it has a shared-memory team and nothing stands in the way of a call.
func (t *Team) claimQuick(ctx context.Context) bool {
	return t.quick && ctx.Err() == nil && t.broken.Load() == nil && t.closed.Load() == nil && !t.retired.Load() &&
		t.job.engine.OutsideHandler() == nil && t.calls.CompareAndSwap(0, 1)
}

func (t *Team) run(ctx context.Context, call Call, dst, src []byte) error {
	if err := t.job.engine.OutsideHandler(); err != nil {
		return call.Kind.Wrap(err)
	}
	out, outLoan := raw.Detach(dst)
	in, inLoan := raw.Detach(src)
	var err error
	if t.calls.CompareAndSwap(0, 1) {
		err = t.runHere(ctx, call, out, in)
	} else {
		err = t.runQueued(ctx, call, out, in)
	}
	inLoan.Return(nil)
	outLoan.Return(dst)
	if t.tellsOfBreakage(err) {
		t.reported.Store(true)
	}
	return err
}

var errPanicked = errors.New("a collective panicked")

func (t *Team) runHere(ctx context.Context, call Call, dst, src []byte) error {
	returned := false
	defer t.leave(&returned)
	err := t.execute(ctx, call, dst, src)
	returned = true
	return err
}

// leave ends a call that ran on its caller's goroutine. If that is panicking the program may recover, and must then
// get errors and not a hang.
func (t *Team) leave(returned *bool) {
	if !*returned {
		t.breakAll(errPanicked)
	}
	if t.endCall() {
		go t.work()
	}
}

// endCall gives up the team, and reports whether calls are queued. Its atomic is also the fence of a quick step.
func (t *Team) endCall() (more bool) {
	if t.shm == nil {
		return t.calls.Add(-1) != 0
	}
	step, synced := t.shm.step, t.shm.synced
	more = t.calls.Add(-1) != 0
	t.shm.wakeSleepers(step, synced)
	return more
}

func (t *Team) runQueued(ctx context.Context, call Call, dst, src []byte) error {
	whole := t.broken.Load() == nil
	event := t.enqueue(ctx, call, dst, src)
	err := event.Wait(ctx)
	if done, outcome := event.Test(); done {
		if whole && errors.Is(outcome, errs.ErrDeadlock) { // it was in that deadlock, behind the call that broke the team
			return abandoned{outcome}
		}
		return outcome
	}
	err = t.cancelled(call.Kind, err)
	if event.Wait(context.Background()) == nil {
		return nil
	}
	return call.Kind.Wrap(err)
}

// Start begins a collective whose arguments have been checked.
func (t *Team) Start(call Call, dst, src []byte) engine.Event {
	if err := t.job.engine.OutsideHandler(); err != nil {
		return engine.Failed(call.Kind.Wrap(err))
	}
	return t.enqueue(context.Background(), call, dst, src)
}

// Refuse takes the place of a call whose arguments are bad, and does not wait. Otherwise this member's next call would
// be matched with the one that the others are in. The team stays whole only if every member's call was refused.
func (t *Team) Refuse(kind Kind) { t.Start(Refusal(kind), nil, nil) }

func (t *Team) enqueue(ctx context.Context, call Call, dst, src []byte) engine.Event {
	op := t.job.engine.NewOp()
	event := t.job.engine.Delegated(op)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue = append(t.queue, queuedCall{ctx, call, dst, src, op})
	if t.calls.Add(1) == 1 {
		go t.work()
	}
	return event
}

// work runs queued calls until there are none.
func (t *Team) work() {
	for more := true; more; {
		t.mu.Lock()
		q := t.queue[0]
		t.queue[0] = queuedCall{}
		t.queue = t.queue[1:]
		t.mu.Unlock()
		err := t.execute(q.ctx, q.call, q.dst, q.src)
		if t.tellsOfBreakage(err) {
			t.failedQueued.Store(true)
			q.op.NoteSeen(&t.reported) // or else Close reports it
		}
		more = t.endCall()
		q.op.Done(err)
	}
}

func (t *Team) execute(ctx context.Context, call Call, dst, src []byte) error {
	if t.retired.Load() && call.Kind < CloseArray {
		return call.Kind.Wrap(errTeamClosed)
	}
	if m := t.job.engine.Meter; m != nil {
		bytes := call.bytes(dst, src)
		m.Count(engine.Collectives, bytes)
		defer m.End(m.Begin(trace.Collective, t.label(call.Kind.String()), trace.NoPeer, bytes))
	}
	raw.StoreRelease(&t.number, t.number.Load()+1)
	err := t.Err()
	if err == nil {
		if err = ctx.Err(); err != nil {
			err = t.cancelled(call.Kind, err)
		}
	}
	if err == nil {
		t.ctx, t.call, t.signature = ctx, call, call.Signature()
		if call.Op != 0 {
			t.call.setReducer(&t.reducer, t.members.Size())
		}
		if t.shm != nil {
			err = t.perform(dst, src)
		} else {
			err = t.msg.run(dst, src)
		}
	}
	if err != nil {
		return t.fail(call, err)
	}
	if call.Extra != nil {
		return call.Kind.Wrap(call.Extra.declined)
	}
	return nil
}
