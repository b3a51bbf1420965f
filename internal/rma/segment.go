package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/errs"
	"github.com/gogex/gogex/internal/memkind"
	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/internal/shm"
	"github.com/gogex/gogex/internal/wire"
)

// Adopt makes memory a segment of this rank's. The Node destroys it, on failure too.
func (n *Node) Adopt(memory *memkind.Segment) (SegmentID, error) {
	id, err := n.adopt(memory)
	if err != nil {
		return 0, errors.Join(err, memory.Destroy())
	}
	return id, nil
}

func (n *Node) adopt(memory *memkind.Segment) (SegmentID, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.closed:
		return 0, engine.ErrClientClosed
	case memory.Host() == nil:
		return 0, fmt.Errorf("segments of %v: %w", memory.Buf().Kind(), errors.ErrUnsupported)
	case n.lastNumber == math.MaxUint32-1:
		return 0, fmt.Errorf("rank %d has made %d segments, which is the limit", n.Engine.Rank, n.lastNumber)
	}
	n.lastNumber++
	id := NewSegmentID(n.Engine.Rank, n.lastNumber)
	v := &View{
		mappedID: notMapped(id), id: id,
		size: uint64(memory.Len()), base: memory.Host(), skew: uint64(uintptr(memory.Host()) % 8),
		bell: n.Engine.Bell, memory: memory,
	}
	if memory.Shared() != nil {
		v.mappedID = v.id
		sorted := *n.byAddress.Load()
		at, _ := slices.BinarySearchFunc(sorted, uintptr(v.base), compareBase)
		sorted = slices.Insert(slices.Clip(sorted), at, v)
		n.byAddress.Store(&sorted)
	}
	n.add(v)
	return v.id, nil
}

func compareBase(v *View, address uintptr) int { return cmp.Compare(uintptr(v.base), address) }

// Locate returns the address of b if it lies in one of this rank's segments that neighbours can map, or else nil.
func (n *Node) Locate(b []byte) Addr {
	sorted, address := *n.byAddress.Load(), uintptr(raw.Data(b))
	after, _ := slices.BinarySearchFunc(sorted, address+1, compareBase)
	if after == 0 {
		return Addr{}
	}
	v := sorted[after-1]
	offset := uint64(address - uintptr(v.base))
	if offset+uint64(len(b)) > v.size || v.closed.Load() {
		return Addr{}
	}
	return Addr{v.id, int64(offset)}
}

// CloseSegment revokes one of this rank's segments on every live rank that knows it, then frees it. It may be
// repeated.
func (n *Node) CloseSegment(id SegmentID) error {
	n.mu.Lock()
	v := n.views[id]
	if v == nil {
		n.mu.Unlock()
		return nil
	}
	n.remove(v)
	sorted := slices.DeleteFunc(slices.Clone(*n.byAddress.Load()), func(other *View) bool { return other == v })
	n.byAddress.Store(&sorted)
	n.mu.Unlock()
	n.Engine.Ring() // for WaitUntil

	op := n.Engine.NewOp()
	for rank := range v.knowers {
		n.Engine.Post(rank, &engine.Request{Handler: wire.Revoke, NArgs: 1, Args: [wire.MaxArgs]uint64{uint64(id.Number())}, Op: op})
	}
	// The only failures are a dead peer and a closed client, and neither has a view left to revoke.
	_ = n.Engine.Launch(op).Wait(context.Background())
	return v.release()
}

// serveRevoke serves wire.Revoke: the number of a segment of the sender's.
func (n *Node) serveRevoke(c *engine.Call) {
	if c.Has(1) {
		id := NewSegmentID(c.Peer, uint32(c.Args[0]))
		n.mu.Lock()
		defer n.mu.Unlock()
		n.forget(id)
	}
}

// forgetRank drops the views of a dead rank's segments. Their memory stays mapped for as long as a transfer holds
// one, since that transfer will report success and so must see the real data.
func (n *Node) forgetRank(rank int, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, v := range n.views {
		if id.Rank() == rank && v.memory == nil {
			n.remove(v)
			if v.region != nil {
				runtime.AddCleanup(v, (*shm.Region).Close, v.region)
			}
		}
	}
}

// forget drops the view of another rank's segment. The caller holds n.mu.
func (n *Node) forget(id SegmentID) {
	if l := n.learning[id]; l != nil {
		l.revoked = true
	}
	if v := n.views[id]; v != nil && v.memory == nil {
		n.remove(v)
		_ = v.release() // only an owner's release can fail
	}
}

func errNoSuchSegment() error {
	return fmt.Errorf("%w (that rank has never had such a segment)", errs.ErrBounds)
}
