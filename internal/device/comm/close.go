package comm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
)

// Close is collective, unless the Comm has a Family. It waits for the calls that have been made, or leaves that to a
// later Close in the Family. It may be repeated.
func (c *Comm) Close(ctx context.Context) (err error) {
	if err := c.table.Engine.OutsideHandler(); err != nil {
		return err
	}
	c.closer.Lock()
	defer c.closer.Unlock()
	c.mu.Lock()
	again, known := c.freeing, c.failure
	c.freeing = true
	c.mu.Unlock()
	if again {
		return nil
	}
	c.leave()
	if c.family == nil {
		return errors.Join(c.finish(ctx, known), c.lostReplays(), c.free(ctx))
	}
	due := c.family.due(c)
	if len(due) == 0 {
		c.closeLater()
	}
	err = errors.Join(errs.AtOnce(len(due), func(i int) error { return due[i].finish(ctx, known) })...)
	for _, member := range due { // only now, as freeing may wait for a stream that one of them held
		err = errors.Join(err, member.lostReplays(), member.free(ctx))
	}
	return err
}

// finish returns once no call can touch the Comm's memory. known is a failure that the program has been told of.
func (c *Comm) finish(ctx context.Context, known error) (err error) {
	if known == nil {
		err = c.settle(ctx)
	}
	switch {
	case known != nil:
		_ = c.fail(known) // a Family's other members may not have heard yet
	case err == nil:
		err = c.lostSends()
	case errors.Is(err, ctx.Err()):
		_ = c.report(fmt.Errorf("%s gave up its pending calls (%s), so it is %w", c.team.Self(), err.Error(), errs.ErrClosed))
	default:
		fail := c.report
		if c.family == nil { // a deferred Close drops its error, so the client's still reports a failed call
			fail = c.fail
		}
		// An Abort, or the closing of this member's client, is for any pending call to report.
		if err = fail(err); errors.Is(err, errs.ErrClosed) && !errors.Is(err, errs.ErrSkipped) {
			err = nil
		}
	}
	_ = c.awaitReplays(ctx) // after a failure, so that each reports it. If that fails, seal does
	c.seal()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pairs = nil
	c.messages.Close()
	return err
}

func (c *Comm) free(ctx context.Context) error {
	c.handle.Release()
	c.mu.Lock()
	failed := c.failure != nil
	spoilt := failed || c.captured || slices.ContainsFunc(c.monitors, func(m *monitor) bool { return m.cutBy != nil })
	c.mu.Unlock()
	for place := range c.route.workspaces {
		if member := c.route.first + place; member != c.rank {
			c.team.RepeatBreakage(member)
		}
	}
	if c.family == nil {
		_ = c.team.Close(ctx) // settle has done that, unless the team is broken
		return c.space.leave(spoilt)
	}
	return errors.Join(c.space.leave(spoilt), c.family.leave(ctx, failed && c.unreported() == nil))
}

// leave ends the program's calls, and tells every member how many this one has made. It may be repeated.
func (c *Comm) leave() {
	notes := map[int][]uint64{}
	c.mu.Lock()
	again := c.closed.Swap(true)
	for member := 0; member < c.size && !again && c.failure == nil; member++ {
		var sends, recvs uint64
		if p := c.pairs[member]; p != nil {
			sends, recvs = p.sends.issued, p.recvs.issued
		}
		notes[member] = []uint64{noteClosing, c.collectives.issued, sends, recvs}
	}
	c.mu.Unlock()
	for member, note := range notes {
		if c.family != nil { // its next call may come before the message does
			c.family.members[member].hear(c.rank, note)
		}
		c.handle.Announce(member, note...)
	}
}

// hearOfClose takes a member's numbers of collectives, of Sends to this member and of Recvs from it. The caller holds c.mu.
func (c *Comm) hearOfClose(from int, p *pair, collectives, sends, recvs uint64) {
	if collectives < c.collectives.limit {
		c.collectives.limit, c.collectives.closer = collectives, from
	}
	p.recvs.limit, p.sends.limit = sends, recvs
}

// awaitCalls waits for this member's calls to end, also those that graphs have been launched for.
func (c *Comm) awaitCalls(ctx context.Context, name func() string) error {
	if err := c.await(ctx, name, c.rank, c.quiet); err != nil {
		return err
	}
	err := c.awaitReplays(ctx)
	if err == nil {
		c.tellOfRuns()
	}
	return err
}

// settle waits for this member's calls to end and, outside a Family, for the others to close.
func (c *Comm) settle(ctx context.Context) error {
	if err := c.awaitCalls(ctx, nil); err != nil {
		return err
	}
	if err := c.team.Broken(); err != nil || c.family != nil {
		return err
	}
	// A member that made a call in place of one that was refused here is not to find only a Close.
	o := &c.collectives
	if err := c.await(ctx, c.doing, c.rank, func() bool { return o.limit < o.issued || o.agreedBefore(o.issued) }); err != nil {
		return err
	}
	if err := c.team.Close(ctx); err != nil {
		return err
	}
	return c.awaitCounts(ctx)
}

// awaitCounts waits to hear how many Recvs were made by the members to which Sends have passed.
func (c *Comm) awaitCounts(ctx context.Context) error {
	for member := range c.size {
		if err := c.await(ctx, c.doing, member, func() bool {
			p := c.pairs[member]
			if p != nil && p.sends.monitor != nil && p.sends.monitor.capturedOn != nil {
				return p.sends.monitor.runLimit != math.MaxUint64 // which follows the counts
			}
			return p == nil || p.sends.passed == 0 || p.sends.limit != math.MaxUint64
		}); err != nil {
			return err
		}
	}
	return nil
}

// lostSends reports Sends that their streams have passed, and whose peer closed without their Recvs.
func (c *Comm) lostSends() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for member := range c.size {
		p := c.pairs[member]
		if p == nil {
			continue
		}
		matched := p.sends.limit
		if c.family != nil {
			matched = p.sends.issued - c.localMatcher.unmatchedSends(link{c.rank, member})
		}
		if p.sends.passed > matched {
			return c.unreceived(p.sends.passed-matched, member)
		}
	}
	return nil
}

func (c *Comm) unreceived(sends uint64, peer int) error {
	return fmt.Errorf("%d of %s's Sends went unreceived: %w", sends, c.team.Self(), unmatched{c.team.Members().Name(peer)})
}

// A Family is all the members of a Comm, where one program drives them. No Close waits for a call yet to be made.
type Family struct {
	localMatcher *localMatcher
	open         atomic.Int64 // members that have not been freed
	failed       atomic.Bool  // some member has reported a failure; the decrement of open publishes it
	captured     atomic.Bool  // some member has had a call captured
	members      []*Comm
	end          func(context.Context) error

	mu       sync.Mutex
	closed   []bool
	deferred []*Comm // closed, and left for a later Close to free
}

// NewFamily returns a Family whose last member to close calls end.
func NewFamily(members int, end func(context.Context) error) *Family {
	f := &Family{localMatcher: newLocalMatcher(members), end: end, members: make([]*Comm, members), closed: make([]bool, members)}
	f.open.Store(int64(members))
	return f
}

// due notes that c has closed, and returns the members to wait for and free now. That is none while an open member owes
// a call, since the goroutine that would make it, or close that member, may be the caller. Nobody knows what graphs owe.
func (f *Family) due(c *Comm) (members []*Comm) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed[c.rank] = true
	f.deferred = append(f.deferred, c)
	if f.captured.Load() && slices.Contains(f.closed, false) {
		return nil
	}
	if c.team.Broken() != nil || !f.localMatcher.owed(f.closed) {
		members, f.deferred = f.deferred, nil
	}
	return members
}

func (f *Family) leave(ctx context.Context, failed bool) error {
	if failed {
		f.failed.Store(true)
	}
	if f.open.Add(-1) != 0 {
		return nil
	}
	// Members that closed first now find any mismatch for themselves.
	if err := f.end(ctx); !f.failed.Load() || !errors.Is(err, errs.ErrMismatch) {
		return err
	}
	return nil
}
