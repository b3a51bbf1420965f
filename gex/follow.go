package gex

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/coll/collective"
)

// followFor is how long a rank gives another to exit with the failure that it has shared.
const followFor = time.Second

// follow is for a rank that is about to exit with err. If that is only another rank's failure, which a collective gave
// to all, it lets that rank exit first. The result then blames that rank, so that the text is not printed by each.
func (c *Client) follow(err error) error {
	for e := err; e != nil; e = errors.Unwrap(e) { // not into joined errors, which say more
		shared, ok := e.(*collective.SharedFailure) //nolint:errorlint // this loop unwraps
		if !ok {
			continue
		}
		if shared.Rank == c.Rank() || errors.As(err, new(*PeerError)) {
			break
		}
		ctx, cancel := context.WithTimeout(context.Background(), followFor)
		defer cancel()
		w := c.engine.MemoryWaiter(ctx, 0)
		defer w.End()
		for c.engine.Err(shared.Rank) == nil && !c.engine.Stopped() && w.Pause() == nil {
		}
		if dead, ok := errors.AsType[*PeerError](c.engine.Err(shared.Rank)); ok {
			return fmt.Errorf("%w, and then %w", err, dead)
		}
		break
	}
	return err
}
