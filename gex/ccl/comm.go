// Package ccl is collectives on device memory, in the order of streams.
//
// A call checks its arguments, enqueues, and returns without waiting for another member. Its buffers and its stream
// are of the Comm's kind, and the buffers belong to the stream until it has passed the call. A Comm has an order of its
// own, apart from its team's: all members make the same collectives, which run in call order whatever their streams.
// Comms that share a device must be used in one order on all ranks, as a call that waits may hold up other streams.
//
// Results have the bits that package coll gives. dst may be src or, where their lengths differ, the shorter may be this
// rank's block of the longer. Members that differ in collective, type, length, operation, root or counts get
// gex.ErrMismatch. A call that is refused keeps its place in its order, where it matches only another that was refused.
//
// A failure after a call has returned breaks the Comm on every member. It releases their streams, and shows in
// [mk.Stream.Sync] and [Comm.Err]. Those streams stay failed, so go on with new ones.
//
// On [PathKernel], calls other than Barrier can be captured in a CUDA or HIP graph. Members capture the same calls in the
// same order, and keep their buffers and the Comm for as long as the graph. Any other call on a stream that is capturing
// gives [errors.ErrUnsupported], and leaves the capture whole.
package ccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/comm"
	"github.com/gogex/gogex/internal/diag/stall"
	"github.com/gogex/gogex/mk"
)

// A Comm is one member's part in a communicator: a team, and a kind on each member.
type Comm comm.Comm

func (c *Comm) state() *comm.Comm { return (*comm.Comm)(c) }

// Option is an option of NewComm. There are none at present.
type Option func(*options)

type options struct{}

// failure adds the operation to the cause of a failure, if there is one.
func failure(operation any, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("ccl: %v: %w", operation, cause)
}

// NewComm is collective. The kind may differ by member, and cannot close before the Comm. If it fails on one member it
// fails on all. The Comm is independent of t, and lasts until its own Close or the client's.
func NewComm(ctx context.Context, t *gex.Team, kind *mk.Kind, _ ...Option) (*Comm, error) {
	if t == nil {
		return nil, failure("NewComm", errors.New("the team is nil"))
	}
	c, err := comm.New(ctx, (*collective.Team)(t), kind, nil, stall.Caller())
	return (*Comm)(c), failure("NewComm", err)
}

// InitAll makes a communicator inside this process, whose rank i is on kinds[i]. One goroutine may make every member's
// calls, except Barrier, and close them in any order: the last Close frees what they share. Members need their own
// streams: a call behind one that would wait for it is refused.
func InitAll(ctx context.Context, kinds ...*mk.Kind) ([]*Comm, error) {
	if len(kinds) == 0 {
		return nil, failure("InitAll", errors.New("there are no kinds: give one for each rank"))
	}
	if rank := slices.Index(kinds, nil); rank >= 0 {
		return nil, failure("InitAll", fmt.Errorf("rank %d has a nil kind: use mk.Host or the result of mk.Open", rank))
	}
	clients, err := gex.InitAll(ctx, len(kinds), gex.Config{})
	if err != nil {
		return nil, failure("InitAll", err)
	}
	closeAll := func(ctx context.Context) error {
		return cmp.Or(errs.AtOnce(len(clients), func(rank int) error { return clients[rank].Close(ctx) })...)
	}
	site := stall.Caller()
	comms, family := make([]*Comm, len(kinds)), comm.NewFamily(len(kinds), closeAll)
	err = cmp.Or(errs.AtOnce(len(kinds), func(rank int) error {
		c, err := comm.New(ctx, (*collective.Team)(clients[rank].World()), kinds[rank], family, site)
		comms[rank] = (*Comm)(c)
		return err
	})...)
	if err != nil {
		_ = closeAll(ctx) // the failure to start is the one to report
		return nil, failure("InitAll", cmp.Or(ctx.Err(), err))
	}
	return comms, nil
}

// Rank returns this member's rank, which is its rank in the team, or -1 for a nil Comm.
func (c *Comm) Rank() int {
	if c == nil {
		return -1
	}
	return c.state().Rank()
}

// Size returns the number of members, or 0 for a nil Comm.
func (c *Comm) Size() int {
	if c == nil {
		return 0
	}
	return c.state().Size()
}

// A Path is the way in which a member's collectives run. All give the same bits.
type Path string

// The paths, from the quickest.
const (
	PathKernel       Path = Path(comm.PathKernel)       // one kernel for a call, between devices that map one another
	PathHierarchical Path = Path(comm.PathHierarchical) // such kernels within each host, and the proxy between hosts
	PathStreams      Path = Path(comm.PathStreams)      // copies, reductions and waits in the stream, on mapped memory
	PathProxy        Path = Path(comm.PathProxy)        // copies and waits in the stream, on pinned memory that the host sends
	PathGoroutine    Path = Path(comm.PathGoroutine)    // the stream's goroutine makes each step when its time comes
	PathHost         Path = Path(comm.PathHost)         // the member's kind is the host
)

// Path returns the path that NewComm chose for this member, or "" for a nil Comm.
func (c *Comm) Path() Path {
	if c.state().Check() != nil {
		return ""
	}
	return Path(c.state().Path())
}

// Barrier returns once every member's stream has reached it. It is one of the Comm's collectives, and if ctx ends first
// the Comm is broken.
func (c *Comm) Barrier(ctx context.Context, s *mk.Stream) error {
	return c.do("Barrier", func(state *comm.Comm) error { return state.Barrier(ctx, s) })
}

// Err returns why the Comm is broken or closed, or nil. It does not wait.
func (c *Comm) Err() error { return c.do("Err", (*comm.Comm).Err) }

// Abort breaks the Comm on every member, without waiting. Their pending and later calls give gex.ErrClosed, and release
// their streams. The Comm must still be closed.
func (c *Comm) Abort() {
	if c.state().Check() == nil {
		c.state().Abort()
	}
}

// Close is collective, except after InitAll. It waits for the calls that this member has made; a Send or Recv whose
// peer closes without its match ends with gex.ErrClosed. If ctx ends first, or the Comm is broken, all of them end, and
// what is local is freed all the same. It also gives gex.ErrClosed for a short Send that was never received. It may be
// repeated.
//
// After InitAll, while some call lacks a match that an open member may still make, Close returns at once. The member's
// calls stay enqueued, and a later member's Close waits for them, reports on them and frees this one.
func (c *Comm) Close(ctx context.Context) error {
	if c.state().Check() != nil {
		return nil
	}
	return failure("Close", c.state().Close(ctx))
}

// do runs an operation on a Comm that may be nil.
func (c *Comm) do(operation any, fn func(*comm.Comm) error) error {
	err := c.state().Check()
	if err == nil {
		err = fn(c.state())
	}
	return failure(operation, err)
}
