package comm

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/internal/collective"
	"github.com/gogex/gogex/internal/errs"
)

// Close is collective, unless the Comm has a Family. It waits for the calls that have been made, and may be repeated.
func (c *Comm) Close(ctx context.Context) error {
	c.closer.Lock()
	defer c.closer.Unlock()
	c.mu.Lock()
	again, known := c.closed, c.failure != nil
	c.closed = true
	c.mu.Unlock()
	if again {
		return nil
	}
	var err error
	if !known {
		err = c.settle(ctx)
	}
	switch {
	case err == nil:
	case errors.Is(err, ctx.Err()):
		_ = c.fail(fmt.Errorf("rank %d gave up its pending calls (%s), so it is %w", c.rank, err.Error(), errs.ErrClosed))
	case errors.Is(c.fail(err), errs.ErrClosed): // by an Abort or with the client, which any pending call reports
		err = nil
	default:
		err = c.fail(err)
	}
	c.mu.Lock()
	for c.running > 0 { // a call whose turn is still to come will see the failure, and touch nothing
		c.idle.Wait()
	}
	c.pairs = nil
	failed := c.failure != nil
	c.mu.Unlock()
	if c.family != nil {
		return errors.Join(err, c.space.leave(), c.family.leave(ctx, failed))
	}
	_ = c.team.Close(ctx) // settle has done that, unless the team is broken
	return errors.Join(err, c.space.leave())
}

// settle tells every member how many calls this one has made, and waits for them to end.
func (c *Comm) settle(ctx context.Context) error {
	for member := range c.size {
		var sends, recvs uint64
		c.mu.Lock()
		if p := c.pairs[member]; p != nil {
			sends, recvs = p.sends.issued, p.recvs.issued
		}
		collectives := c.collectives.issued
		c.mu.Unlock()
		if err := c.team.Tell(member, nil, noteClosing, collectives, sends, recvs); err != nil {
			return err
		}
	}
	if err := c.await(ctx, nil, c.rank, func() bool { return c.pending == 0 }); err != nil {
		return err
	}
	if err := c.team.Broken(); err != nil || c.family != nil {
		return err
	}
	if !c.onHost {
		if _, err := c.compare(ctx, card{call: closing.Signature()}); err != nil {
			return err
		}
	}
	return c.team.Close(ctx)
}

var closing = collective.Call{Kind: collective.CloseTeam}

// A Family is all the members of a Comm, where one program drives them. None waits for another's Close.
type Family struct {
	open   atomic.Int64
	failed atomic.Bool // some member has reported a failure
	end    func(context.Context) error
}

// NewFamily returns a Family whose last member to close calls end.
func NewFamily(members int, end func(context.Context) error) *Family {
	f := &Family{end: end}
	f.open.Store(int64(members))
	return f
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
