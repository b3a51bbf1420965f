package gex

import (
	"log/slog"

	"github.com/gogex/gogex/internal/core/engine"
)

// Count is a number of operations or messages, and the bytes of their data.
type Count struct{ N, Bytes uint64 }

// Stats is what a rank has done since Init. Its numbers are read one after another, not at one instant.
type Stats struct {
	_ struct{} // fields will be added

	// Calls is nil unless Config.CountCalls (GEX_COUNT_CALLS) is set or the job is traced.
	Calls *CallStats

	// The messages of each conduit, the runtime's own included. Those to the rank itself go by smp.
	// Client.ConduitStats gives the same for a conduit of any name.
	SMP, UDP, IBV, OFI ConduitStats
	// RDMA is the reads and writes that this rank has given to its adapter. A long transfer makes several.
	RDMA Count
	// DeviceCopies is the copies that this rank has asked of a driver for RMA, its own or another rank's.
	DeviceCopies Count
	// Staged is the pieces of such transfers, and of those between two other ranks, that stopped in a buffer here.
	Staged Count
	// Datagrams is what carries the messages of UDP.
	Datagrams DatagramStats
}

// CallStats counts the program's calls in all their forms, and those that packages such as rpc and ccl make for it. A
// transfer or collective counts even if it fails, and a message if it is accepted.
type CallStats struct {
	_ struct{} // fields will be added

	Puts, Gets, Copies, Atomics, Signals, Requests, Replies Count
	// Collectives includes those of which Alloc, Register, Split and Close are made. Bytes is the longer buffer's.
	Collectives Count
	// Mapped is the transfers and atomics that this rank did with its own loads and stores. It leaves out signals, and
	// what collectives move through shared memory.
	Mapped Count
}

// ConduitStats counts one conduit's messages. Their bytes are those of their payloads.
type ConduitStats struct {
	_ struct{} // fields will be added

	Sent, Received Count
	// CreditWaits is the requests and RDMA transfers that were queued, because the way to their target was full.
	CreditWaits uint64
}

// DatagramStats counts UDP datagrams.
type DatagramStats struct {
	_ struct{} // fields will be added

	Sent, Received, Retransmitted uint64
	// Those that arrived and were dropped: not for this job and rank, damaged, or seen before. What the network or the
	// kernel drops shows in its sender's Retransmitted.
	Foreign, Corrupt, Replayed uint64
}

func (c *Count) add(t *engine.Tally) {
	n, bytes := t.Load()
	c.N, c.Bytes = c.N+n, c.Bytes+bytes
}

// Stats returns this rank's counts. It may be called from a handler, and after Close.
func (c *Client) Stats() Stats {
	var s Stats
	c.countConduits(&s)
	s.DeviceCopies.add(&c.table.DeviceCopies)
	s.Staged.add(&c.table.Staged)
	if m := c.engine.Meter; m != nil {
		calls := new(CallStats)
		for what, count := range [len(m.Tallies)]*Count{
			engine.Puts: &calls.Puts, engine.Gets: &calls.Gets, engine.Copies: &calls.Copies, engine.Atomics: &calls.Atomics,
			engine.Signals: &calls.Signals, engine.Requests: &calls.Requests, engine.Replies: &calls.Replies,
			engine.Collectives: &calls.Collectives, engine.Mapped: &calls.Mapped,
		} {
			count.add(&m.Tallies[what])
		}
		s.Calls = calls
	}
	return s
}

// Logger returns a logger that adds the attribute "rank" to each record. It writes to Config.Logger, or else to standard
// error if GEX_LOG is set, or else to what slog.Default is now.
func (c *Client) Logger() *slog.Logger { return c.observer.Logger() }
