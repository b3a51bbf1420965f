package comm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

// A call's failure goes to its stream, which the program may never ask. Client.Close then returns it.

// noteFailure records the failure of a call on s, unless the program brought it about or hears of it in other ways.
func (c *Comm) noteFailure(s *mk.Stream, err error) {
	lacksMatch := errors.Is(err, errs.ErrSkipped) || errors.As(err, new(unmatched))
	// A Family's clients close with its Comms, so the program may yet ask the stream about a call that those ended.
	if errors.Is(err, errs.ErrClosed) && (!lacksMatch || c.family != nil) || errors.As(err, new(*errs.PeerError)) {
		return
	}
	c.mu.Lock()
	first := c.failedOn == nil
	if first {
		c.failedOn = map[*mk.Stream]error{}
	}
	if c.failedOn[s] == nil {
		c.failedOn[s] = err
	}
	c.mu.Unlock()
	if first {
		c.table.Engine.ReportUnheard(c.unreported)
	}
}

// unreported returns a call's failure if nothing has given the program any.
func (c *Comm) unreported() (failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s, err := range c.failedOn {
		if c.told || memkind.Reported(s) {
			c.failedOn = nil
			return nil
		}
		failure = fmt.Errorf("gex: Client.Close: nobody waited for a call that failed: %w", err)
	}
	return failure
}

func (c *Comm) isIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed.Load() && c.quiet()
}

// settleWithClient waits for the calls of a Comm that the program has left open, so that those which differ or have no
// match are found. Calls that wait for one another would never end, so it gives up after the peer timeout.
func (c *Comm) settleWithClient(ctx context.Context) error {
	c.mu.Lock()
	dealtWith := c.freeing || c.failure != nil
	c.mu.Unlock()
	if dealtWith {
		return nil
	}
	patience, cancel := context.WithCancel(ctx) // with a deadline, the wait could be in no deadlock
	defer cancel()
	defer time.AfterFunc(c.table.Engine.PeerTimeout, cancel).Stop()
	defer c.letGoOfPeers()
	err := c.awaitCalls(patience, c.doing)
	if err == nil {
		if err = c.awaitCounts(patience); err == nil {
			err = c.lostSends()
		}
	}
	switch {
	case err == nil || ctx.Err() != nil: // which Client.Close reports
		return nil
	case patience.Err() != nil:
		err = fmt.Errorf("its calls had not ended after %v (GEX_PEER_TIMEOUT): wait for their streams first", c.table.Engine.PeerTimeout)
	case !errors.As(err, new(unmatched)):
		c.noteFailure(nil, c.fail(err))
		return nil
	}
	return fmt.Errorf("gex: Client.Close: a communicator was left open, and %w", err)
}
