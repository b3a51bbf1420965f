package gex

import (
	"context"
	"errors"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
)

// outwaitFor is how long it may take to find a deadlock in which a rank is closing.
const outwaitFor = 5 * time.Second

// outwait is for a rank that is about to exit with err. If that is only another's closing, the other may be in a deferred
// Close, with the real error yet to be printed. So this rank waits to be found deadlocked, which releases the other first.
func (c *Client) outwait(err error) {
	if !errors.Is(err, errs.ErrMailboxClosed) {
		return
	}
	w := c.engine.MemoryWaiter(context.Background(), 0) // a deadline would rule out the deadlock
	defer w.End()
	for w.Waited() < outwaitFor && !c.engine.Stopped() && w.Pause() == nil {
	}
}
