package ofi

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// rma is the port for transfers, and what outlasts it.
type rma struct {
	epoch     uint64
	anyMemory bool // the provider reaches memory with the CPU, so it needs no registration here
	spare     []*transfer
	registry

	port    *libfabric.Port // nil from the start of an epoch until it is needed
	active  bool            // a key has been given or got, so it needs polls
	buffers pool
	posted  []*transfer // by slot
	free    []int

	// Pinning a segment may take seconds, so pin borrows the port and lets go of the endpoint's lock.
	lent     bool
	borrower sync.Mutex // held while it uses the port

	// So may closing the port. No other is opened meanwhile, so nothing of the next epoch can overtake what it still does.
	closing  chan struct{} // nil unless that is under way
	unclosed error
}

// openRMA is not called while the port is closing.
func (c *endpoint) openRMA() (err error) {
	m := &c.rma
	if m.port != nil {
		return nil
	}
	if m.port, err = c.offer.Open(c.job.Size, maxSlots); err != nil {
		return fmt.Errorf("opening the endpoint for RMA: %w", err)
	}
	m.anyMemory = inSoftware(c.offer.Provider) && !c.offer.LocalRegions
	m.buffers.port, m.posted, m.free = m.port, make([]*transfer, maxSlots), make([]int, maxSlots)
	for i := range m.free {
		m.free[i] = i
	}
	return nil
}

// closeRMA begins to close the port.
func (c *endpoint) closeRMA() {
	m := &c.rma
	if m.port == nil {
		return
	}
	c.disturb()
	port, buffers := m.port, m.buffers
	m.port, m.active, m.buffers, m.closing = nil, false, pool{}, make(chan struct{})
	for _, r := range m.segments {
		r.region, r.refusal = nil, nil
	}
	go func() {
		m.borrower.Lock()
		err := c.closePort(port)
		if errors.Is(err, errStuck) { // Drop may neither return while the adapter can write, nor hang
			fmt.Fprintf(os.Stderr, "gex: %v. The rank ends, since the adapter could still write to its memory\n", err)
			os.Exit(1)
		}
		m.borrower.Unlock()
		if err == nil { // or the provider may still use the buffers
			err = buffers.unmap()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil {
			m.unclosed = err
			c.failAll(err)
		}
		close(m.closing)
		m.closing = nil
		c.Wake() // for the transfers that have waited
	}()
}

// awaitClosed lets go of the lock until nothing of an earlier epoch touches memory.
func (c *endpoint) awaitClosed() {
	for c.rma.closing != nil {
		closing := c.rma.closing
		c.mu.Unlock()
		<-closing
		c.mu.Lock()
	}
}

// dropRemote stops a peer's transfers, in both directions.
func (c *endpoint) dropRemote(p *peer) {
	r := p.remote
	if p.remote = (remote{}); r.granted || r.addressed && len(r.transfers) > 0 {
		c.enter(c.rma.epoch + 1)
	}
	for _, x := range r.transfers {
		c.rma.release(x)
	}
}

// enter begins an epoch. What it leaves to say waits for a poll, since a client that is closing drops every peer.
func (c *endpoint) enter(epoch uint64) {
	c.closeRMA()
	c.rma.epoch = epoch
	for _, p := range c.peers {
		if p == nil || p.dropped {
			continue
		}
		r := &p.remote
		if r.granted || len(r.asks) > 0 {
			c.tellLater(p, kindEpoch, note{}, nil)
		}
		for _, x := range r.transfers {
			x.buffer = -1
			c.enlist(p)
		}
		r.session = session{}
	}
}

// grantFor returns what is known of a window in this epoch, and asks if that is nothing.
func (c *endpoint) grantFor(p *peer, w *conduit.Window) *grant {
	r := &p.remote
	g := r.keys[w.Key]
	if g != nil {
		return g
	}
	if r.keys == nil {
		r.keys = map[uint64]*grant{}
	}
	if len(r.transfers) == 1 { // so no other needs a key
		maps.DeleteFunc(r.keys, func(_ uint64, g *grant) bool { return g.window.Revoked.Load() })
	}
	g = &grant{window: w}
	r.keys[w.Key] = g
	c.tell(p, kindAsk, note{segment: w.Key}, nil)
	return g
}

// doubt is for a transfer that has failed. That is no fault if the peer has begun an epoch, so it is asked.
func (c *endpoint) doubt(p *peer, cause error) {
	if p.remote.trouble == nil {
		p.remote.trouble = cause
		c.tell(p, kindDoubt, note{}, nil)
	}
}

// noted handles one of the conduit's own messages.
func (c *endpoint) noted(p *peer, k kind, n note, rest []byte) {
	if n.epoch > c.rma.epoch {
		c.enter(n.epoch)
	}
	switch current := n.epoch == c.rma.epoch; {
	case k == kindHello:
		c.tell(p, kindWelcome, note{}, nil)
	case k == kindWelcome:
		doorbell.Notify(c.welcomed)
	case k > kindConfirm:
		c.blame(p)
	case !current && (k == kindAsk || k == kindDoubt):
		c.tell(p, kindEpoch, note{}, nil)
	case !current:
	case k == kindAsk:
		if !c.grant(p, n.segment) {
			p.remote.asks = append(p.remote.asks, n.segment)
			c.enlist(p)
		}
	case k == kindGrant:
		c.granted(p, n, rest)
	case k == kindDoubt:
		c.tell(p, kindConfirm, note{}, nil)
	case k == kindConfirm && p.remote.trouble != nil:
		c.fail(p, fmt.Errorf("a transfer has failed: %w", p.remote.trouble))
	}
}

var errNoSegment = errors.New("it asked for a segment that is closed")

// grant answers a peer that asks for a key, or reports that the segment is still being pinned.
func (c *endpoint) grant(p *peer, segment uint64) (answered bool) {
	r := c.rma.segments[segment]
	if r == nil {
		c.fail(p, errNoSegment)
		return true
	}
	region, err := c.regionOf(r)
	if err != nil {
		c.fail(p, err)
	} else if region != nil {
		p.remote.granted, c.rma.active = true, true
		c.tell(p, kindGrant, note{segment: segment, base: region.Base, key: region.Key}, c.rma.port.Name)
	}
	return region != nil || err != nil
}

func (c *endpoint) postGrants(p *peer) bool {
	r := &p.remote
	before := len(r.asks)
	r.asks = slices.DeleteFunc(r.asks, func(segment uint64) bool { return c.grant(p, segment) })
	return len(r.asks) < before
}

func (c *endpoint) granted(p *peer, n note, name []byte) {
	r := &p.remote
	if g := r.keys[n.segment]; g != nil {
		g.base, g.key, g.given, r.name = n.base, n.key, true, slices.Clone(name)
	}
}

// address makes a peer's port known to this rank's, once it has granted a key.
func (c *endpoint) address(p *peer) (err error) {
	r := &p.remote
	if err = c.openRMA(); err == nil && !r.addressed {
		r.address, err = c.rma.port.Insert(r.name)
		r.addressed, c.rma.active = true, true
	}
	return err
}
