package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/device/memkind"
)

// A call that is captured takes no ticket: each launch of the graph runs it, in the order that the program gives. Its tag
// counts the captures of its order, so members that replay different calls get a mismatch.
const inGraph = 1 << 63

var errCapturing = fmt.Errorf("%w: the stream is capturing a graph", errors.ErrUnsupported)

// capture plans a call for a graph, or says why it cannot be in one.
func (k *call) capture(gone error) (memkind.Plan, error) {
	if !k.launchesOnly(k.order) {
		return memkind.Plan{}, fmt.Errorf("%w, which could not replay the host's part in this call: only the path %q has none, and this "+
			"communicator's is %q", errCapturing, PathKernel, k.Path())
	}
	k.mu.Lock()
	m, err := k.addMonitor(k.order), cmp.Or(k.admissible(), gone)
	if err != nil {
		k.mu.Unlock()
		return memkind.Plan{}, err
	}
	other := m.capturedOn
	k.mu.Unlock()
	if other != nil && other != k.stream && memkind.Capturing(other) {
		return memkind.Plan{}, fmt.Errorf("%w, and so is that of the call before it: a graph could run the two at once, so use one stream",
			errCapturing)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for i := 0; !k.captured && i < len(k.route.workspaces); i++ {
		done, err := memkind.Keep(k.route.workspaces[i])
		if err != nil {
			return memkind.Plan{}, err
		}
		k.keeps = append(k.keeps, done)
	}
	if k.captured = true; k.family != nil {
		k.family.captured.Store(true)
	}
	m.captures++
	k.tag, m.capturedOn = inGraph+m.captures, k.stream
	k.watch()
	return k.job.plan(k), nil
}

// letGoOfPeers is for when no graph will touch their workspaces any more.
func (c *Comm) letGoOfPeers() {
	c.mu.Lock()
	keeps := c.keeps
	c.keeps = nil
	c.mu.Unlock()
	for _, done := range keeps {
		done()
	}
}

// awaitGraphs waits for the device, if a graph may have been launched, and then tells the group how many kernels have run.
func (c *Comm) awaitGraphs(ctx context.Context) error {
	c.mu.Lock()
	captured := c.captured
	c.mu.Unlock()
	if sync := memkind.ClassOf(c.kind).Sync; captured && sync != nil {
		done, err := memkind.Keep(c.space.buf) // and with it the kind
		if err != nil {
			return err
		}
		synced := make(chan error, 1)
		go func() {
			defer done()
			synced <- sync(memkind.DeviceOf(c.kind))
		}()
		select {
		case err = <-synced:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := func(o *order) uint64 {
		if c.addMonitor(o) == nil || c.sealed {
			return 0
		}
		return o.monitor.control.Runs.Load()
	}
	for place := 0; c.route.device != nil && !c.route.inGo && place < len(c.route.workspaces); place++ {
		if p := c.pairWith(c.route.first + place); p != nil && c.failure == nil {
			c.handle.Tell(c.route.first+place, noteRuns, runs(&c.collectives), runs(&p.sends), runs(&p.recvs))
		}
	}
	return nil
}

// hearOfRuns takes how many kernels a member that is closing has run for each of its orders. The caller holds c.mu.
func (c *Comm) hearOfRuns(from int, p *pair, collectives, sends, recvs uint64) {
	for o, runs := range map[*order]uint64{&c.collectives: collectives, &p.recvs: sends, &p.sends: recvs} {
		if m := c.addMonitor(o); m != nil && runs < m.runLimit {
			m.runLimit, m.closer = runs, from
		}
	}
}
