package gex

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/collective"
)

// Close is collective. It waits for all traffic to drain and for every live rank to call it, then closes all that
// was made on the client. If ctx ends first it frees everything all the same, and the other ranks get a *PeerError.
func (c *Client) Close(ctx context.Context) error {
	if c == nil {
		return nil
	}
	if c.closing.Swap(true) {
		<-c.closed
		return nil
	}
	defer close(c.closed)
	stopTelling := func() {}
	err := c.node.Drain(ctx)
	if err != nil {
		err = fmt.Errorf("gex: Client.Close: draining: %w", err)
	} else {
		stopTelling = c.teams.Part(ctx, c.world.state())
		err = c.world.state().Meet(ctx, collective.CloseClient, 0)
		err = errors.Join(err, c.teams.Verify(ctx, c.world.state()))
	}
	c.teams.Close()
	err = errors.Join(err, c.node.Unimport())

	// Parting works on a broken team too, and afterwards nobody needs an answer from this rank.
	parting := c.engine.BeginWait()
	left := c.rendezvous.Part(ctx)
	parting.End()
	stopTelling()
	if left != nil {
		if err == nil && !c.world.state().Reported() {
			err = fmt.Errorf("gex: Client.Close: waiting for the other ranks: %w", left)
		}
		left = fmt.Errorf("it closed its client without the others: %w", left)
	}
	return errors.Join(err, c.release(left))
}

// release frees all that is local, and leaves the job.
func (c *Client) release(cause error) error {
	c.monitor.Stop()
	c.teams.Close()
	err := errors.Join(c.engine.Stop(), c.node.Close(), c.observer.Finish())
	c.rendezvous.Leave(cause)
	err = errors.Join(err, c.fabric.Close())
	c.dropSpare()
	return err
}
