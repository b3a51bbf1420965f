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
func (k *call) capture(j job, gone error) (memkind.Plan, error) {
	if err := k.admitToGraph(gone, k); err != nil {
		return memkind.Plan{}, err
	}
	return j.plan(k), nil
}

// admitToGraph gives their tags to all of some calls, or to none.
func (c *Comm) admitToGraph(gone error, calls ...*call) error {
	var own []*message
	for _, k := range calls {
		if err := k.checkCapture(gone); err != nil {
			return err
		}
		if m, ok := k.job.(*message); ok && m.peer == c.rank {
			own = append(own, m)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.selfCaptures = cmp.Or(c.selfCaptures, newLocalMatcher(0))
	if err := c.selfCaptures.enterMessages(own...); err != nil {
		return err
	}
	for i := 0; !c.captured && i < len(c.route.workspaces); i++ {
		done, err := memkind.Keep(c.route.workspaces[i])
		if err != nil {
			return err
		}
		c.keeps = append(c.keeps, done)
	}
	if c.captured = true; c.family != nil {
		c.family.captured.Store(true)
	}
	for _, k := range calls {
		m := k.order.monitor
		m.captures++
		k.tag, m.capturedOn = inGraph+m.captures, k.stream
	}
	c.watch()
	return nil
}

func (k *call) checkCapture(gone error) error {
	if !k.launchesOnly(k.order) {
		return fmt.Errorf("%w, which could not replay the host's part in this call: only the path %q has none, and this "+
			"communicator's is %q", errCapturing, PathKernel, k.Path())
	}
	if r, ok := k.job.(*request); ok && r.needsCopy() {
		return fmt.Errorf("%w, which has no room for a copy of src: where the counts differ, give dst a buffer of its own", errCapturing)
	}
	k.mu.Lock()
	m, err := k.addMonitor(k.order), cmp.Or(k.admissible(), gone)
	if err != nil {
		k.mu.Unlock()
		return err
	}
	other := m.capturedOn
	k.mu.Unlock()
	if other != nil && other != k.stream && memkind.Capturing(other) {
		return fmt.Errorf("%w, and so is that of the call before it: a graph could run the two at once, so use one stream", errCapturing)
	}
	return nil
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

// awaitReplays waits for the device, if a graph may have been launched.
func (c *Comm) awaitReplays(ctx context.Context) error {
	c.mu.Lock()
	due := c.captured && !c.replayed && !c.sealed
	c.mu.Unlock()
	sync := memkind.ClassOf(c.kind).Sync
	if !due || sync == nil {
		return nil
	}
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
		c.mu.Lock()
		defer c.mu.Unlock()
		c.replayed = true // or the device has failed, and runs nothing
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// tellOfRuns tells the group how many kernels have run, once no more will.
func (c *Comm) tellOfRuns() {
	if c.route.device == nil || c.route.inGo {
		return
	}
	runs := func(o *order) uint64 {
		m := c.addMonitor(o)
		m.ran = m.control.Runs.Load()
		return m.ran
	}
	notes := map[int][]uint64{}
	c.mu.Lock()
	for place := 0; place < len(c.route.workspaces) && c.failure == nil && !c.sealed; place++ {
		p := c.pairWith(c.route.first + place)
		notes[c.route.first+place] = []uint64{noteRuns, runs(&c.collectives), runs(&p.sends), runs(&p.recvs)}
	}
	c.mu.Unlock()
	for member, note := range notes {
		if c.family != nil {
			c.family.members[member].hear(c.rank, note)
		} else {
			c.handle.Tell(member, note...)
		}
	}
}

// closeLater is for a member of a Family whose Close has been left to another's. Their replays may be waiting for it.
func (c *Comm) closeLater() {
	ctx, cancel := context.WithCancel(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopWaiting = cancel; !c.sealed && c.family.captured.Load() {
		c.running++
		go func() {
			defer c.rest()
			_ = c.awaitCalls(ctx, nil) // that Close reports what this would
		}()
	}
}

// lostReplays reports Sends that graphs have passed, and whose peer closed without their Recvs.
func (c *Comm) lostReplays() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.monitors {
		if c.failure == nil && m.cutBy == nil && m.capturedOn != nil && m.sends() && m.ran > m.runLimit {
			return c.unreceived(m.ran-m.runLimit, m.order.peer)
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
