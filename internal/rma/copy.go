package rma

import (
	"context"
	"sync"

	"github.com/gogex/gogex/internal/engine"
	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/internal/wire"
)

const (
	// relayChunk is the size of each of the two buffers through which a relay passes data.
	relayChunk = 512 << 10
	// maxRelays bounds the relays that run at once, and so their goroutines and buffers.
	maxRelays = 16
)

// relays runs the copies between two ranks of which this one can reach neither.
type relays struct {
	slots   chan struct{}
	running sync.Map // of engine.Event
}

// Drain returns once all that this rank has started is complete, whatever its outcome.
func (n *Node) Drain(ctx context.Context) error {
	for key := range n.relays.running.Range {
		if event, _ := key.(engine.Event); event.Wait(ctx) != nil && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return n.Engine.Flush(ctx)
}

// Copy copies between any two places as memmove does, then raises the signal if there is one.
func (n *Node) Copy(dst, src Addr, bytes int, signal *Signal) error {
	return wait(n.CopyNB(dst, src, bytes, signal))
}

// CopyNB starts a Copy.
func (n *Node) CopyNB(dst, src Addr, bytes int, signal *Signal) engine.Event {
	if bytes == 0 && signal != nil && dst.Segment == 0 {
		return n.PutNB(dst, nil, signal)
	}
	to, err := n.resolve(dst, bytes)
	if err == nil && signal != nil {
		_, err = n.checkSignal(*signal, dst)
	}
	if err != nil {
		return engine.Failed(accessError("copy", dst, bytes, err))
	}
	from, err := n.resolve(src, bytes)
	if err != nil {
		return engine.Failed(accessError("copy's read", src, bytes, err))
	}
	switch {
	case bytes == 0:
		return n.PutNB(dst, nil, signal)
	case from.pin():
		return n.copyOut(dst, from, from.bytes(src.Offset, bytes), signal)
	case signal == nil && to.pin():
		r := bulkRequest(wire.Get, src)
		r.Into = to.bytes(dst.Offset, bytes)
		return n.startPinned(src.Segment.Rank(), &r, to)
	case signal == nil && dst.Segment.Rank() == src.Segment.Rank():
		r := moveRequest(dst, src, bytes)
		return n.start(dst.Segment.Rank(), &r)
	}
	return n.startRelay(dst, src, bytes, signal)
}

// copyOut puts data, which lies in the pinned view from.
func (n *Node) copyOut(dst Addr, from *View, data []byte, signal *Signal) engine.Event {
	var r engine.Request
	needsData, err := n.planPut(&r, dst, data, signal)
	if r.NArgs == 0 {
		from.unpin()
		return engine.Failed(accessError("copy", dst, len(data), err))
	}
	if needsData {
		r.Payload = data
	}
	return n.startPinned(dst.Segment.Rank(), &r, from)
}

// startPinned starts a request, and unpins the view that it uses once it is complete.
func (n *Node) startPinned(rank int, r *engine.Request, v *View) engine.Event {
	r.Op = n.Engine.NewOp()
	r.Op.Then(func(error) { v.unpin() })
	n.post(rank, r)
	return n.Engine.Launch(r.Op)
}

func moveRequest(dst, src Addr, bytes int) engine.Request {
	r := engine.Request{Handler: wire.Move}
	r.SetArgs(0, uint64(dst.Segment.Number()), uint64(dst.Offset), uint64(src.Segment.Number()), uint64(src.Offset), uint64(bytes))
	return r
}

// serveMove serves wire.Move, a copy within this rank: the destination's segment and offset, the source's, and the
// length.
func (n *Node) serveMove(c *engine.Call) {
	if !c.Has(5) {
		return
	}
	dst, src, bytes := n.ownAddr(c.Args[0], c.Args[1]), n.ownAddr(c.Args[2], c.Args[3]), c.Args[4]
	to, err := n.owned(dst, bytes)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	defer to.unpin()
	from, err := n.owned(src, bytes)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	defer from.unpin()
	Move(to.bytes(dst.Offset, int(bytes)), from.bytes(src.Offset, int(bytes)))
}

// startRelay gives a copy of several steps to a goroutine.
func (n *Node) startRelay(dst, src Addr, bytes int, signal *Signal) engine.Event {
	var last *Signal
	if signal != nil {
		last = new(*signal)
	}
	n.relays.slots <- struct{}{}
	op := n.Engine.NewOp()
	event := engine.Delegated(op)
	n.relays.running.Store(event, nil)
	go func() {
		var err error
		if v := n.known(dst.Segment); dst.Segment.Rank() == src.Segment.Rank() || v != nil && v.base != nil {
			err = n.Copy(dst, src, bytes, nil) // one step without the signal
		} else {
			err = n.relay(dst, src, bytes)
		}
		if err == nil && last != nil {
			err = n.Put(Addr{}, nil, last)
		}
		op.Done(err)
		n.relays.running.Delete(event)
		<-n.relays.slots
	}()
	return event
}

// relay gets each chunk while the one before is being put.
func (n *Node) relay(dst, src Addr, bytes int) error {
	chunk := min(bytes, relayChunk)
	loan := raw.Borrow(2 * chunk)
	defer loan.Return(nil)
	var putting engine.Event
	for done := 0; done < bytes; done += chunk {
		buffer := loan.Bytes()[done/chunk%2*chunk:][:min(chunk, bytes-done)]
		getErr := n.Get(buffer, src.Add(done, 1))
		if err := wait(putting); err != nil {
			return err
		}
		if getErr != nil {
			return getErr
		}
		putting = n.PutNB(dst.Add(done, 1), buffer, nil)
	}
	return wait(putting)
}
