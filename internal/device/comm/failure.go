package comm

import (
	"cmp"
	"fmt"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

// stranded returns an error if the call with a ticket can have no match. The caller holds c.mu.
func (c *Comm) stranded(o *order, ticket uint64, name func() string) error {
	if err := c.refusedElsewhere(o, ticket, name); err != nil || ticket < o.limit {
		return err
	}
	return c.closedBefore(o, o.closer, name)
}

// closedBefore is the failure of a call that a member has closed without.
func (c *Comm) closedBefore(o *order, closer int, name func() string) error {
	if o.peer != everyone {
		return unmatched{c.team.Members().Name(o.peer)}
	}
	return c.team.Mismatch(closer, "Close", c.rank, name())
}

// firstCause returns what has led to the failure of a call, or else that failure.
func (c *Comm) firstCause(o *order, ticket uint64, name func() string, failure error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.stranded(o, ticket, name), failure)
}

// breakIf breaks the team if check, which is called with c.mu held, fails. Handlers may call it.
func (c *Comm) breakIf(check func() error) {
	c.mu.Lock()
	err := check()
	c.mu.Unlock()
	if err != nil {
		c.team.Break(err)
	}
}

func (c *Comm) earlierFailure(cause error) error {
	return fmt.Errorf("earlier work on %s's stream failed, so its data may be wrong: %w", c.team.Self(), cause)
}

// blame returns the failure of a call on a stream, as that reports it.
func (c *Comm) blame(s *mk.Stream, name string, cause error) error {
	err := c.failureOf(name, cause)
	c.noteFailure(s, err)
	return err
}

func (c *Comm) failureOf(name string, cause error) error {
	return fmt.Errorf("ccl: %s on %s: %w", name, c.team.Self(), cause)
}

// failCall fails a stream from a call on, unless the program has seen that one end well.
func (c *Comm) failCall(s *mk.Stream, number uint64, name string, cause error) {
	if err := c.failureOf(name, cause); memkind.FailPending(s, number, err) {
		c.noteFailure(s, err)
	}
}

// fail breaks the Comm on every member, releases its kernels, and returns its first failure.
func (c *Comm) fail(cause error) error {
	if first := c.team.Broken(); first != nil {
		cause = first
	}
	c.mu.Lock()
	if c.failure == nil {
		c.failure = fmt.Errorf("the communicator is broken: %w", cause)
	}
	failure, monitors := c.failure, c.monitors
	c.mu.Unlock()
	c.team.Break(cause)
	for _, m := range monitors {
		m.cut(failure)
	}
	c.letGoOfPeers()
	return failure
}

// report is fail for a caller that returns the failure to the program.
func (c *Comm) report(cause error) error {
	c.mu.Lock()
	c.told = true
	c.mu.Unlock()
	return c.fail(cause)
}

// Err returns why the Comm can run no more calls, or nil.
func (c *Comm) Err() error {
	c.mu.Lock()
	failure := c.failure
	c.mu.Unlock()
	switch cause := c.team.Broken(); {
	case failure != nil:
		return c.report(failure)
	case c.closed.Load():
		return errClosed
	case cause != nil:
		return c.report(cause)
	}
	return nil
}

// Abort breaks the Comm on every member, unless Close has finished.
func (c *Comm) Abort() {
	c.mu.Lock()
	over := c.pairs == nil
	c.mu.Unlock()
	if !over {
		_ = c.report(fmt.Errorf("%s aborted it, so it is %w", c.team.Self(), errs.ErrClosed))
	}
}
