package rma

import (
	"fmt"
	"sync"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
	"github.com/gogex/gogex/mk"
)

// maxDeviceCalls bounds the proxy operations that are in a driver at once, and so the threads that they block.
const maxDeviceCalls = 4

// A proxyServer holds the proxy operations that other ranks have asked of this one.
type proxyServer struct {
	running sync.WaitGroup
	calls   chan struct{}

	// accumulating is held by an accumulate on a device, and shared by the atomics there, for each type.
	accumulating [simd.BFloat16 + 1]sync.RWMutex

	mu        sync.Mutex
	weights   map[int]int               // by asker
	gathering map[askersTicket]*proxyOp // those whose last fragment has yet to come
}

type askersTicket struct {
	asker  int
	ticket uint64
}

type proxyOp struct {
	asker, weight int
	ticket        uint64
	verb          verb
	at, source    Addr
	bytes         int
	atomic        Atomic

	stage staging.Stage
	data  reassembly.Buffer // of a put, in stage

	description reassembly.Buffer // of its pieces; empty if it is contiguous
}

// add takes a fragment: of the description until that is whole, and then of the data.
func (x *proxyOp) add(fragment []byte) bool {
	if x.description.Room() > 0 {
		return x.description.Add(fragment)
	}
	return x.data.AddWith(fragment, Move)
}

// pieces returns what a put, get or move copies, with the side that is in a stage packed.
func (x *proxyOp) pieces() (pieces.Set, error) {
	if x.description.Limit() == 0 {
		return pieces.One(x.bytes), nil
	}
	set, ok := pieces.Decode(x.description.Bytes())
	if x.description.Release(); x.verb.hasData() {
		set = set.Scatter()
	} else if x.verb == proxyGet {
		set = set.Gather()
	}
	if low, _ := set.Extent(); !ok || set.Bytes() != x.bytes || low.Dst < 0 || low.Src < 0 {
		return set, wire.ErrMalformed
	}
	return set, nil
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
			raw.GrowStack()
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
	key := askersTicket{c.Peer, c.Args[argTicket] >> 8}
	x := all.gathering[key]
	if x == nil {
		if x = st.newProxyOp(c); x == nil {
			return nil, false
		}
		all.gathering[key] = x
	}
	// The last test lets go of the stage of an asker that failed while this piece was being delivered.
	if !x.add(c.Payload) || st.Engine.Err(c.Peer) != nil {
		all.abandon(c.Peer)
		return nil, false
	}
	if x.description.Room() > 0 || x.data.Room() > 0 {
		return nil, true
	}
	delete(all.gathering, key)
	return x, true
}

// newProxyOp reads a proxy operation's first piece. The caller holds st.proxy.mu.
func (st *SegmentTable) newProxyOp(c *engine.Call) *proxyOp {
	x := &proxyOp{
		asker: c.Peer, ticket: c.Args[argTicket] >> 8, verb: verb(c.Args[argTicket]), bytes: int(c.Args[argBytes]),
		at:     st.ownAddr(c.Args[argSegment], c.Args[engine.ArgOffset]),
		source: st.ownAddr(c.Args[argSourceSegment], c.Args[argSourceOffset]),
	}
	x.weight, x.atomic = x.verb.weight(x.bytes), decodeAtomic(c.Args[argSegment]>>32, c.Args[argSourceSegment], c.Args[argSourceOffset])
	// Twice the window, since the operation with which the asker overshot it may arrive before others.
	if x.verb > proxyAccumulate || x.bytes < 0 || x.weight > staging.StageBytes || st.proxy.weights[c.Peer] > 2*proxyWindow {
		return nil
	}
	if described := c.Args[argDescribed]; described > pieces.MaxEncoded || described > 0 && (x.verb == proxyAtomic || x.verb == proxyRevoke) {
		return nil
	} else if described > 0 {
		x.description, x.weight = reassembly.Pooled(int(described)), x.weight+int(described)
	}
	st.proxy.weights[c.Peer] += x.weight
	if x.verb.hasData() {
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

// abandon drops the operations that a rank has not finished sending. The caller holds all.mu.
func (all *proxyServer) abandon(asker int) {
	for key, x := range all.gathering {
		if key.asker == asker {
			x.stage.Release()
			delete(all.gathering, key)
		}
	}
}

// finish waits for the proxy operations that are running, and drops the rest. The engine has stopped.
func (all *proxyServer) finish() {
	all.running.Wait()
	all.mu.Lock()
	defer all.mu.Unlock()
	for key := range all.gathering {
		all.abandon(key.asker)
	}
}

func (st *SegmentTable) runProxyOp(x *proxyOp) error {
	if x.verb == proxyAtomic {
		return st.serveDeviceAtomic(x)
	}
	set, err := x.pieces()
	if err != nil {
		return err
	}
	if x.verb == proxyAccumulate {
		return st.accumulateOwn(x.at, x.stage.Bytes, set, x.atomic)
	}
	_, high := set.Extent()
	reach := high.Dst
	if x.verb == proxyGet {
		reach = high.Src
	}
	target, err := st.ownBuf(x.at, reach)
	if err != nil {
		return err
	}
	switch x.verb {
	case proxyPut:
		return st.serveCopy(target, mk.Of(x.stage.Bytes), set)
	case proxyGet:
		x.stage = memkind.Staging(target.Kind()).Get(x.bytes)
		st.Staged.Add(x.bytes)
		return st.serveCopy(mk.Of(x.stage.Bytes), target, set)
	}
	source, err := st.ownBuf(x.source, high.Src)
	if err != nil {
		return err
	}
	return st.serveCopy(target, source, set)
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
	} else if x.verb == proxyGet || x.verb == proxyAtomic {
		r.Payload = x.stage.Bytes
	}
	if x.verb != proxyGet && x.verb != proxyAtomic {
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
