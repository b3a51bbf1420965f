package rma

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/shm"
)

// Adopt makes memory a segment of this rank's. The table destroys it, on failure too.
func (st *SegmentTable) Adopt(memory *memkind.Segment) (SegmentID, error) {
	if err := st.useKind(memory.Buf.Kind(), memory.Host == nil); err != nil {
		return 0, errors.Join(err, memory.Destroy())
	}
	st.adopting.RLock()
	defer st.adopting.RUnlock()
	registration := st.register(memory)
	id, err := st.adopt(memory, registration)
	if err != nil {
		return 0, errors.Join(err, deregister(registration), memory.Destroy())
	}
	return id, nil
}

func (st *SegmentTable) adopt(memory *memkind.Segment, registration conduit.Registration) (SegmentID, error) {
	var d *device
	if memory.Host == nil {
		d = st.ownDevice(memory)
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return 0, engine.ErrClientClosed
	}
	number, ok := nextNumber(st.Engine.Rank)
	if !ok {
		return 0, fmt.Errorf("rank %d has made %d segments, which is the limit", st.Engine.Rank, number)
	}
	id := st.ownID(number)
	memory.ID = uint64(id)
	desc := &SegmentDesc{
		mappedID: notMapped(id), id: id,
		size: uint64(memory.Buf.Len()), base: memory.Host, skew: uint64(uintptr(memory.Host) % 8),
		doorbell: st.Engine.Doorbell, memory: memory, device: d, registration: registration,
	}
	if d != nil {
		processSegments.Store(d.offer.Key, memory)
		desc.skew = d.skew
	}
	if memory.Shared != nil {
		desc.mappedID, desc.lease = desc.id, memory.Shared.Lease()
		desc.zones = zonesOf(memory.Shared)
		st.byAddress.Store(st.byAddress.Load().with(desc))
	}
	st.add(desc)
	return desc.id, nil
}

// CloseSegment revokes one of this rank's segments on every live rank that knows it, then frees it. It may be
// repeated.
func (st *SegmentTable) CloseSegment(id SegmentID) error {
	st.adopting.RLock()
	defer st.adopting.RUnlock()
	st.mu.Lock()
	desc := st.descs[id]
	if desc == nil {
		st.mu.Unlock()
		return nil
	}
	st.remove(desc)
	st.byAddress.Store(st.byAddress.Load().without(desc))
	if desc.registration != nil {
		defer st.scratch.retry.Store(true)
	}
	st.mu.Unlock()
	st.Engine.Ring() // for WaitUntil

	var revoking []engine.Event
	for rank := range desc.knowers {
		revoking = append(revoking, st.revoke(desc, rank))
	}
	finish := func() error {
		for _, event := range revoking {
			_ = wait(event) // the only failures are a dead peer and a closed client, and neither has a descriptor left
		}
		if desc.lent.Load() {
			_ = st.Drain(context.Background()) // it fails only once the client is closed, which has ended all transfers
		}
		return desc.release()
	}
	// A GPU's driver unmaps only once its device is idle, and that may be waiting for this rank's next call.
	if m := desc.memory; desc.device != nil && desc.device.offer.Exported && !m.Wrapped && memkind.ClassOf(m.Buf.Kind()).QueueDepth != 0 {
		ctx, cancel := context.WithTimeout(context.Background(), revokePatience)
		defer cancel()
		for _, event := range revoking {
			if errors.Is(event.Wait(ctx), context.DeadlineExceeded) && m.Abandon() {
				st.kinds.freeLater(m.Buf.Kind(), finish)
				return nil
			}
		}
	}
	return finish()
}

// revokePatience is how long the closing of a GPU's segment waits for others to unmap it. Then it is freed in the background.
const revokePatience = 200 * time.Millisecond

func (st *SegmentTable) revoke(desc *SegmentDesc, rank int) engine.Event {
	if desc.device != nil {
		r := proxyRequest(proxyRevoke, Addr{Segment: desc.id}, 0)
		return st.startProxyOp(rank, &r, nil)
	}
	r := engine.Request{Handler: wire.Revoke}
	r.SetArgs(0, uint64(desc.id.Number()))
	return st.start(rank, &r)
}

// serveRevoke serves wire.Revoke: the number of a host segment of the sender's.
func (st *SegmentTable) serveRevoke(c *engine.Call) {
	if c.Has(1) {
		id := st.tag.segmentID(c.Peer, uint32(c.Args[0]))
		st.mu.Lock()
		defer st.mu.Unlock()
		switch desc := st.forget(id); {
		case desc == nil:
		case desc.pins.Load() != 0: // by a transfer, which may need this poll to end
			st.proxy.running.Go(func() { st.releaseOthers(desc) })
		default:
			st.releaseOthers(desc)
		}
	}
}

// forgetRank drops the descriptors of a dead rank's segments. Their memory stays mapped for as long as a transfer holds
// one, since one that has pinned it will report success and so must see the real data.
func (st *SegmentTable) forgetRank(rank int, err error) {
	st.failProxyOps(rank, err)
	st.proxy.mu.Lock()
	st.proxy.abandon(rank)
	st.proxy.mu.Unlock()

	st.mu.Lock()
	defer st.mu.Unlock()
	for id, desc := range st.descs {
		if id.Rank() == rank && desc.memory == nil {
			st.remove(desc)
			if desc.region != nil {
				runtime.AddCleanup(desc, (*shm.Region).Close, desc.region)
			} else if desc.device != nil {
				st.proxy.running.Go(func() { st.releaseOthers(desc) })
			}
		}
	}
}

// forget removes the descriptor of another rank's segment, and returns it to be released. The caller holds st.mu.
func (st *SegmentTable) forget(id SegmentID) *SegmentDesc {
	if l := st.learning[id]; l != nil {
		l.revoked = true
	}
	desc := st.descs[id]
	if desc == nil || desc.memory != nil {
		return nil
	}
	st.remove(desc)
	return desc
}
