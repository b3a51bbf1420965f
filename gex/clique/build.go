package clique

import (
	"context"
	"fmt"
	"strconv"

	"github.com/gogex/gogex/gex/ccl"
)

// build follows the arbiter's plan. It stops at a failure on any rank, which ends r.pending.
func (c *Cache) build(r *call, plan []step) error {
	c.discard(r.pending, plan)
	for _, s := range plan {
		if err := c.make(r.pending, r.keys[s.Clique], s); err != nil {
			return fmt.Errorf("%s could not make %s: %w", c.state().Self(), s.Clique, err)
		}
	}
	return nil
}

func (c *Cache) make(ctx context.Context, k Key, s step) error {
	parent, ranks := c.team, k.Ranks
	if s.Parent != "" {
		c.mu.Lock()
		p := c.entries[s.Parent]
		c.mu.Unlock()
		if p == nil { // only once the arbiter is lost
			return fmt.Errorf("its parent, %s, has been thrown away", s.Parent)
		}
		parent = p.team
		ranks, _ = k.ranksIn(p.key)
	}
	team, err := parent.Subteam(ctx, "clique "+strconv.FormatUint(s.Serial, 10), ranks)
	if err != nil {
		return err
	}
	comm, err := ccl.NewComm(ctx, team, c.kind)
	if err != nil {
		abandoned, cancel := context.WithCancel(ctx)
		cancel()
		_ = team.Close(abandoned) // without waiting for members that may have seen no failure
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[s.Clique] = &entry{key: k, serial: s.Serial, team: team, comm: comm}
	return nil
}

// discard closes whatever communicators this rank has for the cliques of a plan: broken ones before it, and new ones
// after it has failed.
func (c *Cache) discard(ctx context.Context, plan []step) {
	for _, s := range plan {
		c.mu.Lock()
		e := c.entries[s.Clique]
		delete(c.entries, s.Clique)
		c.mu.Unlock()
		if e != nil {
			e.comm.Abort()
			_, _ = e.comm.Close(ctx), e.team.Close(ctx) // they can only repeat that the communicator is broken
		}
	}
}
