package ofi

import (
	"slices"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// maxChunk bounds one write or read.
	maxChunk = 1 << 20
	// maxAhead and maxTransfers bound what is under way to a peer. Requests, signs of life too, wait behind it.
	maxAhead, maxTransfers = 6 << 20, 128
	// sharedSlots is the operations that peers compete for, and maxSlots all that there are, as with buffers.
	sharedSlots, maxSlots = 512, 1024
	nudgeEvery            = 250 * time.Microsecond
)

// remote is a peer as the target and the source of transfers.
type remote struct {
	transfers []*transfer // that are not yet reported, oldest first
	done      uint64      // those before them
	ahead     int         // their bytes
	nudged    time.Duration

	session
}

// session is what lasts for an epoch.
type session struct {
	posted    int    // of transfers, from the first
	bounced   int    // buffers that they have
	name      []byte // of its port
	address   libfabric.Address
	addressed bool
	keys      map[uint64]*grant // by segment
	asks      []uint64          // the segments whose keys it waits for
	granted   bool              // it has a key of this rank's
	trouble   error             // of a transfer, which a new epoch would explain
}

// A grant is how to reach a peer's segment.
type grant struct {
	window    *conduit.Window
	base, key uint64
	given     bool
}

// transfer is one write or read.
type transfer struct {
	conduit.Transfer
	peer    *peer
	token   uint32
	segment *registration // that holds the memory here, or nil
	buffer  int           // through which it passes, or -1
	done    bool
}

type finished struct {
	rank  int
	token uint32
}

func (r *remote) unposted() int { return len(r.transfers) - r.posted }

// fence returns the count of transfers that must be done before a message leaves. A reply need only wait for those whose
// window has been revoked, as it may tell the owner to close it.
func (r *remote) fence(lane conduit.Lane) uint64 {
	n := len(r.transfers)
	for lane == conduit.Reply && n > 0 && !r.transfers[n-1].Window.Revoked.Load() {
		n--
	}
	return r.done + uint64(n)
}

// Transfer implements conduit.RDMA.
func (c *endpoint) Transfer(rank int, t conduit.Transfer, token uint32) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.peer(rank)
	r, limit := &p.remote, min(maxChunk, c.offer.Longest)
	segment, _ := t.Device.(*registration)
	switch {
	case t.Window.Revoked.Load() || segment != nil && segment.closed:
		return 0, conduit.ErrRevoked
	case p.dropped || r.ahead >= maxAhead || len(r.transfers) >= maxTransfers:
		return 0, nil
	case segment == nil:
		if segment = c.rma.holding(t.Host); segment == nil && !c.rma.anyMemory {
			limit = conduit.MaxPayload
		}
	}
	if rest := t.Bytes - limit; rest >= conduit.MinDeviceTransfer {
		t.Bytes = limit
	} else if rest > 0 {
		t.Bytes = limit - conduit.MinDeviceTransfer
	}
	if segment != nil {
		segment.users++
	}
	x := c.rma.newTransfer()
	*x = transfer{Transfer: t, peer: p, token: token, segment: segment, buffer: -1}
	r.transfers, r.ahead = append(r.transfers, x), r.ahead+t.Bytes
	if c.postTransfers(p); r.unposted() > 0 {
		c.enlist(p)
	}
	return t.Bytes, nil
}

func (m *rma) newTransfer() (x *transfer) {
	if len(m.spare) == 0 {
		return new(transfer)
	}
	x, m.spare = m.spare[len(m.spare)-1], m.spare[:len(m.spare)-1]
	return x
}

// release lets go of a transfer's memory.
func (m *rma) release(x *transfer) {
	if x.segment != nil {
		if x.segment.users--; x.segment.users == 0 && x.segment.closed {
			close(x.segment.unused)
		}
	}
	*x = transfer{}
	m.spare = append(m.spare, x)
}

func (c *endpoint) postTransfers(p *peer) (worked bool) {
	for r := &p.remote; r.unposted() > 0; r.posted++ {
		if x := r.transfers[r.posted]; !x.done && !c.postTransfer(p, x) {
			break
		}
		worked = true
	}
	return worked
}

func (c *endpoint) postTransfer(p *peer, x *transfer) bool {
	m, r := &c.rma, &p.remote
	g := c.grantFor(p, x.Window)
	if !g.given || p.failure != nil || r.trouble != nil || m.lent || m.closing != nil {
		return false
	}
	if err := c.address(p); err != nil {
		c.fail(p, err)
		return false
	}
	if len(m.free) == 0 || !fair(r.posted, maxSlots-len(m.free), sharedSlots) {
		return false
	}
	local, ready := c.localOf(x)
	if !ready {
		return false
	}
	slot := m.free[len(m.free)-1]
	if !c.posted(p, m.port.Transfer(slot, r.address, local, g.base+uint64(x.Offset), g.key, x.Write)) {
		return false
	}
	m.free, m.posted[slot] = m.free[:len(m.free)-1], x
	if m.port.FD < 0 {
		c.nudge(p)
	}
	return true
}

// nudge keeps a peer's naps short while transfers go to it. Without a wait object, it sees nothing else of them.
func (c *endpoint) nudge(p *peer) {
	if t := now(); t-p.remote.nudged > nudgeEvery && c.post(p, kindCredit, 0, nil, nil) {
		p.remote.nudged = t
	}
}

// localOf returns the memory here of a transfer. What is not registered passes through a buffer.
func (c *endpoint) localOf(x *transfer) (l libfabric.Local, ready bool) {
	m, l := &c.rma, libfabric.Local{Address: uintptr(raw.Data(x.Host)), Bytes: x.Bytes}
	var err error
	switch {
	case x.segment != nil:
		if l.Region, err = c.regionOf(x.segment); l.Region == nil && err == nil {
			return l, false
		} else if x.Device != nil {
			l.Address = x.segment.memory.Address + uintptr(x.At)
		}
	case m.anyMemory:
	case x.buffer >= 0: // from a try that the provider refused
		l = m.buffers.local(x.buffer, x.Bytes)
	case !m.buffers.allows(x.peer.remote.bounced):
		return l, false
	default:
		var buffer int
		if buffer, err = m.buffers.take(); err == nil {
			x.buffer, l = buffer, m.buffers.local(buffer, x.Bytes)
			if x.peer.remote.bounced++; x.Write {
				copy(m.buffers.bytes(buffer), x.Host[:x.Bytes])
			}
		} else if m.buffers.taken() > 0 { // those that it has will do
			return l, false
		}
	}
	if err != nil {
		c.fail(x.peer, err)
	}
	return l, err == nil
}

// pollRMA also drives the peers' transfers, where the provider does those in software.
func (c *endpoint) pollRMA() bool {
	m := &c.rma
	if !m.active || m.lent {
		return false
	}
	completions, err := m.port.Poll()
	if err != nil {
		c.failAll(err)
	}
	for _, done := range completions {
		if done.Slot < 0 || m.posted[done.Slot] == nil {
			continue
		}
		x := m.posted[done.Slot]
		if m.posted[done.Slot], m.free = nil, append(m.free, done.Slot); done.Err != nil {
			c.doubt(x.peer, done.Err)
		} else {
			c.transferred(x)
		}
	}
	return len(completions) > 0
}

// transferred reports the transfers that are done, in the order in which they began.
func (c *endpoint) transferred(x *transfer) {
	m, p := &c.rma, x.peer
	r, n := &p.remote, 0
	if x.done = true; x.buffer >= 0 {
		if !x.Write {
			copy(x.Host[:x.Bytes], m.buffers.bytes(x.buffer))
		}
		m.buffers.give(x.buffer)
		r.bounced--
	}
	for ; n < len(r.transfers) && r.transfers[n].done; n++ {
		c.news.finished = append(c.news.finished, finished{p.rank, r.transfers[n].token})
		r.ahead -= r.transfers[n].Bytes
		m.release(r.transfers[n])
	}
	r.transfers, r.posted, r.done = slices.Delete(r.transfers, 0, n), max(r.posted-n, 0), r.done+uint64(n)
}
