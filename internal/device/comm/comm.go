// Package comm holds the state of package ccl's communicators, and runs their calls.
//
// A call takes a ticket in one of its Comm's orders, and a turn in its stream. It is then one kernel of package fused, or
// a script of steps for the device and for the host. The host's steps use only pinned memory and a team that the Comm has
// to itself, so a stream never waits for a call to its driver. The messages of a group take a ticket each, and share a turn.
//
// Invariants:
//   - A call that fails has failed its stream before that goes on, and writes nothing from a call that differed.
//   - What a script has read from another member counts only once that one has been heard from again.
//   - Every wait for another member, or for a ticket, ends when the team breaks, and any failure breaks it.
package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

// Comm is one member's state. Its fields are unexported because ccl.Comm is defined over it.
type Comm struct {
	team         *collective.Team
	handle       *collective.Handle
	messages     *match.Endpoint // of Send and Recv
	table        *rma.SegmentTable
	kind         *mk.Kind
	rank, size   int
	space        *workspace // nil on the host
	family       *Family    // nil unless one program drives all members
	localMatcher *localMatcher
	route        route
	tried        bool // the route has passed its trial, which takes no shortcut

	closer  sync.Mutex  // held throughout Close
	cutting sync.Mutex  // held while kernels are released, and taken before mu
	closed  atomic.Bool // it takes no more calls. Stored under mu
	grouped atomic.Bool // some group is open. Stored under mu
	heard   atomic.Bool // some member has closed or been refused a call. Stored under mu

	mu          sync.Mutex           // handlers take it, so no holder polls or calls a driver
	idle        sync.Cond            // signalled when running falls to 0, or a script or a group ends
	freeing     bool                 // Close has been called
	failure     error                // set once the program has been told, or a call has failed with it
	told        bool                 // a call has returned failure itself, and not through a stream
	failedOn    map[*mk.Stream]error // the first failure of a call on each, and under nil that of none
	pending     int                  // calls that have a ticket and have not been seen to end
	running     int                  // goroutines that are at work for them
	collectives order
	current     *call // the collective for which the team is running
	pairs       map[int]*pair
	groups      map[*mk.Stream]*group // that are open, or being enqueued

	monitors     []*monitor
	watching     bool                // a goroutine polls the monitors
	sealed       bool                // the monitors have been released for good, and their memory may be gone
	captured     bool                // a graph may launch kernels at any time
	countsByTag  map[uint64]*request // the captured collectives whose counts all members have alike
	replayed     bool                // the device has been waited for since the program closed the Comm
	stopWaiting  func()              // see closeLater
	selfCaptures *localMatcher
	keeps        []func() // end the uses of other members' workspaces for which graphs cannot be counted
}

// Rank returns this member's rank.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of members.
func (c *Comm) Size() int { return c.size }

// A request is a collective with its buffers. Those that this member does not need are empty.
type request struct {
	collective.Call
	dst, src memkind.Buf
	block    int  // bytes: of the shorter buffer, or for AllToAll of one member's part. A ReduceScatterV's is all of src
	blocks   int  // how many the longer buffer has, on any member
	wanted   int  // where dst starts in the result of a reduction
	compared bool // the team has seen its counts
}

func (r *request) String() string { return r.Signature().String() }

// Collective enqueues a collective, given its kind, type, operation and root. A Broadcast's buffer is both dst and src.
// A buffer has counts if its parts differ in length.
func (c *Comm) Collective(s *mk.Stream, call collective.Call, dst, src memkind.Buf, dstCounts, srcCounts []int) error {
	r := &request{Call: call, dst: dst, src: src}
	if err := cmp.Or(c.checkStream(s), c.checkNoGroup(s, r.Kind), c.checkCollective(r, dstCounts, srcCounts)); err != nil {
		c.refuseCollective(r.Kind)
		return err
	}
	return c.enqueueCollective(s, r)
}

func (c *Comm) enqueueCollective(s *mk.Stream, r *request) error {
	k := &call{Comm: c, job: r, order: &c.collectives, stream: s}
	bufs := [2]memkind.Buf{r.dst, r.src}
	r.dst, r.src = memkind.Kept(r.dst), memkind.Kept(r.src)
	switch {
	case r.Kind != collective.Broadcast:
	case c.rank == r.Root:
		r.dst = memkind.Buf{}
	default:
		r.src = memkind.Buf{}
	}
	enqueue := func() error { return k.enqueue(r, bufs, c.route.workspaces) }
	if c.route.protocol == byKernel {
		return c.team.Measure(r.Kind, max(r.dst.Len(), r.src.Len()), enqueue)
	}
	return enqueue()
}

func (r *request) enter(k *call) error {
	if k.family == nil {
		return nil
	}
	return k.localMatcher.enterCollective(k.rank, k.stream)
}

func (r *request) refuse(c *Comm) { c.refuseCollective(r.Kind) }

func (r *request) plan(k *call) memkind.Plan {
	switch route := &k.route; {
	case route.protocol == byKernel:
		return k.byKernel(r)
	case route.protocol == byRails:
		return k.hierarchical(r)
	case route.protocol == onHosts && r.Kind != collective.ReduceScatterV: // whose whole result needs room
		return k.script(0, 0, func(x script) {
			x.onTeam(r, collective.Whole, r.dst.Local(), r.src.Local())()
		})
	case route.protocol == byStreams && k.repaysStreams(r):
		return k.inStreams(r)
	}
	return k.script(k.throughProxy(r))
}

// Barrier returns once every member's stream has reached it.
func (c *Comm) Barrier(ctx context.Context, s *mk.Stream) error {
	err := cmp.Or(c.checkStream(s), c.checkNoGroup(s, collective.Barrier))
	if err == nil && memkind.Capturing(s) {
		err = fmt.Errorf("%w, and a Barrier waits for its stream", errCapturing)
	}
	if err != nil {
		c.refuseCollective(collective.Barrier)
		return err
	}
	if err := c.enqueueCollective(s, &request{Call: collective.Call{Kind: collective.Barrier}}); err != nil {
		return err
	}
	err = errors.Unwrap(s.Sync(ctx)) // without mk's prefix
	if err != nil && errors.Is(err, ctx.Err()) {
		_ = c.report(fmt.Errorf("%s gave up Barrier: %s", c.team.Self(), err.Error())) // the others' contexts are fine
	}
	return err
}
