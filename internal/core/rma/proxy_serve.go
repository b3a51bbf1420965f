package rma

import (
	"fmt"
	"sync"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/sys/reassembly"
	"github.com/gogex/gogex/mk"
)

// maxDeviceCalls bounds the proxy operations that are in a driver at once, and so the threads that they block.
const maxDeviceCalls = 4

// A proxyServer holds the proxy operations that other ranks have asked of this one.
type proxyServer struct {
	running sync.WaitGroup
	calls   chan struct{}

	mu        sync.Mutex
	weights   map[int]int      // by asker
	gathering map[int]*proxyOp // by asker: a put whose last piece has yet to come
}

type proxyOp struct {
	asker, weight int
	ticket        uint64
	verb          verb
	at, source    Addr
	bytes         int

	stage staging.Stage
	data  reassembly.Buffer // of a put, in stage
}

// serveProxyOp serves wire.Proxy.
func (st *SegmentTable) serveProxyOp(c *engine.Call) {
	if !c.Has(proxyArgs) {
		return
	}
	x, wellFormed := st.gather(c)
	switch {
	case !wellFormed:
		c.Reject()
	case x == nil:
	case x.verb == proxyRevoke:
		st.revokeDevice(x)
	default:
		st.Engine.Yield()
		st.proxy.running.Go(func() {
			st.proxy.calls <- struct{}{}
			err := st.runProxyOp(x)
			<-st.proxy.calls
			st.sendProxyResult(x, err)
		})
	}
}

// gather takes a piece of a proxy operation, and returns the whole if that was its last piece.
func (st *SegmentTable) gather(c *engine.Call) (whole *proxyOp, wellFormed bool) {
	all := &st.proxy
	all.mu.Lock()
	defer all.mu.Unlock()
	x := all.gathering[c.Peer]
	if x == nil {
		if x = st.newProxyOp(c); x == nil {
			return nil, false
		}
		all.gathering[c.Peer] = x
	}
	// The last test lets go of the stage of an asker that failed while this piece was being delivered.
	if c.Args[argTicket]>>8 != x.ticket || !x.data.AddWith(c.Payload, Move) || st.Engine.Err(c.Peer) != nil {
		all.abandon(c.Peer)
		return nil, false
	}
	if x.data.Room() > 0 {
		return nil, true
	}
	delete(all.gathering, c.Peer)
	return x, true
}

// newProxyOp reads a proxy operation's first piece. The caller holds st.proxy.mu.
func (st *SegmentTable) newProxyOp(c *engine.Call) *proxyOp {
	x := &proxyOp{
		asker: c.Peer, ticket: c.Args[argTicket] >> 8, verb: verb(c.Args[argTicket]), bytes: int(c.Args[argBytes]),
		at:     st.ownAddr(c.Args[argSegment], c.Args[engine.ArgOffset]),
		source: st.ownAddr(c.Args[argSourceSegment], c.Args[argSourceOffset]),
	}
	x.weight = x.verb.weight(x.bytes)
	// Twice the window, since the operation with which the asker overshot it may arrive before others.
	if x.verb > proxyRevoke || x.bytes < 0 || x.weight > staging.StageBytes || st.proxy.weights[c.Peer] > 2*proxyWindow {
		return nil
	}
	st.proxy.weights[c.Peer] += x.weight
	if x.verb == proxyPut {
		x.stage = memkind.Staging(st.stagingKind(x.at)).Get(x.bytes)
		x.data = reassembly.Into(x.stage.Bytes)
		st.Staged.Add(x.bytes)
	}
	return x
}

// stagingKind returns the kind whose pinned memory suits one of this rank's segments.
func (st *SegmentTable) stagingKind(a Addr) *mk.Kind {
	if desc := st.known(a.Segment); desc != nil {
		return desc.memory.Buf.Kind()
	}
	return mk.Host
}

// abandon drops the put that a rank has not finished sending. The caller holds all.mu.
func (all *proxyServer) abandon(asker int) {
	if x := all.gathering[asker]; x != nil {
		x.stage.Release()
		delete(all.gathering, asker)
	}
}

// finish waits for the proxy operations that are running, and drops the rest. The engine has stopped.
func (all *proxyServer) finish() {
	all.running.Wait()
	all.mu.Lock()
	defer all.mu.Unlock()
	for asker := range all.gathering {
		all.abandon(asker)
	}
}

func (st *SegmentTable) runProxyOp(x *proxyOp) error {
	target, err := st.ownBuf(x.at, x.bytes)
	if err != nil {
		return err
	}
	switch x.verb {
	case proxyPut:
		return st.serveCopy(target, mk.Of(x.stage.Bytes), pieces.One(x.bytes))
	case proxyGet:
		x.stage = memkind.Staging(target.Kind()).Get(x.bytes)
		st.Staged.Add(x.bytes)
		return st.serveCopy(mk.Of(x.stage.Bytes), target, pieces.One(x.bytes))
	}
	source, err := st.ownBuf(x.source, x.bytes)
	if err != nil {
		return err
	}
	return st.serveCopy(target, source, pieces.One(x.bytes))
}

// ownBuf returns bytes of one of this rank's segments, of any kind.
func (st *SegmentTable) ownBuf(a Addr, bytes int) (memkind.Buf, error) {
	desc := st.known(a.Segment)
	if desc == nil {
		return memkind.Buf{}, errSegmentClosed
	}
	if err := desc.check(a.Offset, bytes); err != nil {
		return memkind.Buf{}, err
	}
	return desc.memory.Buf.Slice(int(a.Offset), int(a.Offset)+bytes), nil
}

// revokeDevice drops the descriptor of a device segment of the asker's, and answers once that is no longer imported.
func (st *SegmentTable) revokeDevice(x *proxyOp) {
	st.mu.Lock()
	desc := st.forget(st.tag.segmentID(x.asker, x.at.Segment.Number()))
	st.mu.Unlock()
	if desc == nil {
		st.sendProxyResult(x, nil)
		return
	}
	st.proxy.running.Go(func() {
		st.releaseOthers(desc)
		st.sendProxyResult(x, nil)
	})
}

// releaseOthers gives up a descriptor of another rank's segment, where no caller could be told of a failure.
func (st *SegmentTable) releaseOthers(desc *SegmentDesc) {
	if err := desc.release(); err != nil {
		st.Engine.Report(fmt.Errorf("gex: letting go of %v: %w", desc.id, err))
	}
}

func (st *SegmentTable) sendProxyResult(x *proxyOp, err error) {
	r := engine.Request{Handler: wire.ProxyResult, Bulk: true, Unanswered: true, Op: st.Engine.NewOp()}
	r.SetArgs(argResultTicket, x.ticket, 0)
	if err != nil {
		r.Args[argFault], r.Payload, r.Bulk = 1, wire.EncodeError(err), false
	} else if x.verb == proxyGet {
		r.Payload = x.stage.Bytes
	}
	if x.verb != proxyGet {
		x.stage.Release() // at once, as the lane may be long
		x.stage = staging.Stage{}
	}
	st.proxy.mu.Lock()
	st.proxy.weights[x.asker] -= x.weight // before the asker can hear of it
	st.proxy.mu.Unlock()
	r.Op.Then(func(error) { x.stage.Release() })
	st.Engine.Post(x.asker, &r)
	st.Engine.Launch(r.Op)
}
