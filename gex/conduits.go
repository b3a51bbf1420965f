package gex

import (
	"fmt"

	"github.com/gogex/gogex/conduit"
	// Every program has these, which register themselves.
	_ "github.com/gogex/gogex/conduit/ibv"
	_ "github.com/gogex/gogex/conduit/ofi"
	_ "github.com/gogex/gogex/conduit/smp"
	_ "github.com/gogex/gogex/conduit/udp"
	"github.com/gogex/gogex/internal/core/engine"
)

// Route is the way by which this rank's messages reach another.
type Route struct {
	_ struct{} // fields will be added

	// Conduit is a name that Config.Conduit takes, and never "auto".
	Conduit string
	// Link names the adapter or interface on this host, in words for people. It is empty in shared memory, and may be
	// empty until the first message to that rank. It changes if the conduit moves to another.
	Link string
}

// Route returns the present route to a rank of the job. It sends nothing, and may be called from a handler and after
// Close.
func (c *Client) Route(rank int) (Route, error) {
	if rank < 0 || rank >= c.Size() {
		return Route{}, fmt.Errorf("gex: Client.Route: rank %d is %w (the job has %d ranks)", rank, ErrBounds, c.Size())
	}
	return Route{Conduit: c.fabric.Name(rank), Link: c.fabric.Link(rank)}, nil
}

// ConduitStats returns this rank's counts for the conduit of the given name, which may be one from another module. It
// may be called from a handler, and after Close.
func (c *Client) ConduitStats(name string) (s ConduitStats) {
	c.engine.EachTraffic(func(rank int, t *engine.Traffic) {
		if c.fabric.Name(rank) == name {
			s.Sent.add(&t.Requests)
			s.Sent.add(&t.Replies)
			s.Received.add(&t.Received)
			queued, _ := t.Queued.Load()
			s.CreditWaits += queued
		}
	})
	return s
}

// countConduits fills in what conduits have carried.
func (c *Client) countConduits(s *Stats) {
	s.SMP, s.UDP, s.IBV, s.OFI = c.ConduitStats("smp"), c.ConduitStats("udp"), c.ConduitStats("ibv"), c.ConduitStats("ofi")
	c.engine.EachTraffic(func(_ int, t *engine.Traffic) { s.RDMA.add(&t.Transfers) })
	for _, end := range c.engine.Conduits {
		if counter, counts := end.(conduit.DatagramCounter); counts {
			d, sum := counter.Datagrams(), &s.Datagrams
			sum.Sent, sum.Received, sum.Retransmitted = sum.Sent+d.Sent, sum.Received+d.Received, sum.Retransmitted+d.Retransmitted
			sum.Foreign, sum.Corrupt, sum.Replayed = sum.Foreign+d.Foreign, sum.Corrupt+d.Corrupt, sum.Replayed+d.Replayed
		}
	}
}
