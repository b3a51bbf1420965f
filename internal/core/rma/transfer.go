package rma

import (
	"context"
	"errors"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// The arguments of wire.Put and wire.Get, after those of any bulk request. A put may carry a signal, which its last
// piece raises.
const (
	argSegment = engine.BulkArgs + iota
	argSignal
	putArgs       = argSignal
	putSignalArgs = argSignal + signalArgs
)

// Move copies src to dst, which is as long. They may overlap.
func Move(dst, src []byte) {
	if len(src) < 2048 || raw.Overlap(dst, src) {
		copy(dst, src)
		return
	}
	simd.Copy(raw.Data(dst), raw.Data(src), len(src))
}

// store does a put itself if this process can reach the memory.
func (desc *SegmentDesc) store(offset int64, src []byte) bool {
	if !desc.enter() {
		return false
	}
	Move(desc.bytes(offset, len(src)), src)
	desc.meter.Count(engine.Mapped, len(src))
	return desc.leave()
}

// load does a get itself if this process can reach the memory.
func (desc *SegmentDesc) load(dst []byte, offset int64) bool {
	if !desc.enter() {
		return false
	}
	Move(dst, desc.bytes(offset, len(dst)))
	desc.meter.Count(engine.Mapped, len(dst))
	return desc.leave()
}

func bulkRequest(handler wire.HandlerID, a Addr) engine.Request {
	r := engine.Request{Handler: handler, Bulk: true, NArgs: putArgs}
	r.Args[engine.ArgOffset], r.Args[argSegment] = uint64(a.Offset), uint64(a.Segment.Number())
	return r
}

// putRequest describes a put of src to host memory.
func (desc *SegmentDesc) putRequest(offset int64, src []byte) engine.Request {
	if desc.window != nil {
		return engine.Request{Transfer: desc.hostTransfer(offset, src, true)}
	}
	r := bulkRequest(wire.Put, Addr{desc.id, offset})
	r.Payload = src
	return r
}

// getRequest describes a get from host memory into dst.
func (desc *SegmentDesc) getRequest(dst []byte, offset int64) engine.Request {
	if desc.window != nil {
		return engine.Request{Transfer: desc.hostTransfer(offset, dst, false)}
	}
	r := bulkRequest(wire.Get, Addr{desc.id, offset})
	r.Into = dst
	return r
}

// errSignalApart is planPut's word that all is well, and that the signal is on a device, so it must wait for the data.
var errSignalApart = errors.New("the signal is on a device")

// planPut checks a put and its signal, and does what this process can. It leaves in r the message for the rest, if
// there is any, and returns the destination's descriptor if the data has yet to be written.
func (st *SegmentTable) planPut(r *engine.Request, dst Addr, src []byte, signal *Signal) (unwritten *SegmentDesc, err error) {
	var flag *SegmentDesc
	if signal != nil {
		if flag, err = st.checkSignal(*signal, dst); err != nil {
			return nil, err
		}
	}
	if signal == nil || len(src) > 0 || dst.Segment != 0 {
		desc, err := st.resolve(dst, len(src))
		if err != nil {
			return nil, err
		}
		if len(src) > 0 && !desc.store(dst.Offset, src) {
			unwritten = desc
		}
	}
	switch {
	case flag != nil && flag.device != nil:
		return unwritten, errSignalApart
	case unwritten != nil && unwritten.byRDMA(len(src), signal):
		if signal != nil {
			st.release(signal.At)
			*r = atomicRequest(signal.At, signal.atomic())
		}
	case unwritten != nil:
		*r = bulkRequest(wire.Put, dst)
		if signal != nil {
			st.release(signal.At)
			r.SetArgs(argSignal, uint64(signal.At.Segment.Number())|uint64(signal.Op)<<32, uint64(signal.At.Offset), signal.Value)
		}
	case signal != nil:
		if _, done := st.applyHere(flag, signal.At, signal.atomic()); !done {
			*r = atomicRequest(signal.At, signal.atomic())
		}
	}
	return unwritten, nil
}

// Put writes src at dst, then raises the signal if there is one. src does not escape.
func (st *SegmentTable) Put(dst Addr, src []byte, signal *Signal) error {
	var r engine.Request
	unwritten, err := st.planPut(&r, dst, src, signal)
	switch {
	case unwritten == nil && errors.Is(err, errSignalApart):
		return st.raiseOnDevice(*signal)
	case unwritten != nil && (unwritten.device != nil || err != nil):
		err = st.putDevice(unwritten, dst, src, signal)
	case unwritten != nil && unwritten.byRDMA(len(src), signal):
		data, loan := raw.Detach(src)
		err = wait(st.startWrite(unwritten, dst.Offset, data, &r, st.Engine.NewOp()))
		loan.Return(nil)
	case unwritten != nil:
		err = st.Engine.Do(dst.Segment.Rank(), &r, src, nil)
	case r.NArgs != 0:
		err = st.Engine.Do(signal.At.Segment.Rank(), &r, nil, nil)
	}
	return accessError("put", dst, len(src), err)
}

// PutNB starts a Put.
func (st *SegmentTable) PutNB(dst Addr, src []byte, signal *Signal) engine.Event {
	var r engine.Request
	unwritten, err := st.planPut(&r, dst, src, signal)
	if unwritten != nil {
		st.lend(src)
	}
	switch {
	case unwritten == nil && errors.Is(err, errSignalApart):
		return st.startPipeline("signal", place{addr: signal.At}, place{addr: signal.At}, 0, signal)
	case unwritten != nil && (unwritten.device != nil || err != nil):
		return st.startPipeline("put", place{addr: dst, desc: unwritten}, slicePlace(src), len(src), signal)
	case unwritten != nil && unwritten.byRDMA(len(src), signal):
		return st.startWrite(unwritten, dst.Offset, src, &r, st.Engine.NewOp())
	case unwritten != nil:
		r.Payload = src
		return st.start(dst.Segment.Rank(), &r)
	case r.NArgs != 0:
		return st.start(signal.At.Segment.Rank(), &r)
	}
	return engine.Failed(accessError("put", dst, len(src), err))
}

// Get reads from src into dst, which does not escape.
func (st *SegmentTable) Get(dst []byte, src Addr) error {
	desc, err := st.resolve(src, len(dst))
	switch {
	case err != nil || len(dst) == 0 || desc.load(dst, src.Offset):
	case desc.device != nil:
		err = st.getDevice(dst, desc, src)
	default:
		r := desc.getRequest(nil, src.Offset)
		err = st.Engine.Do(src.Segment.Rank(), &r, nil, dst)
	}
	return accessError("get", src, len(dst), err)
}

// GetNB starts a Get.
func (st *SegmentTable) GetNB(dst []byte, src Addr) engine.Event {
	desc, err := st.resolve(src, len(dst))
	if err != nil || len(dst) == 0 || desc.load(dst, src.Offset) {
		return engine.Failed(accessError("get", src, len(dst), err))
	}
	st.lend(dst)
	if desc.device != nil {
		return st.startPipeline("get", slicePlace(dst), place{addr: src, desc: desc}, len(dst), nil)
	}
	r := desc.getRequest(dst, src.Offset)
	return st.start(src.Segment.Rank(), &r)
}

// start posts a request as an operation of its own.
func (st *SegmentTable) start(rank int, r *engine.Request) engine.Event {
	r.Op = st.Engine.NewOp()
	st.post(rank, r)
	return st.Engine.Launch(r.Op)
}

func (st *SegmentTable) post(rank int, r *engine.Request) {
	st.Engine.Throttle(rank)
	st.Engine.Post(rank, r)
}

// wait waits for what needs only the network.
func wait(event engine.Event) error { return event.Wait(context.Background()) }

// servePut serves wire.Put. Each piece is checked as far as the transfer's end, so a put that overruns its segment
// writes nothing.
func (st *SegmentTable) servePut(c *engine.Call) {
	if !c.Has(putArgs) {
		return
	}
	a, remaining := st.ownAddr(c.Args[argSegment], c.Args[engine.ArgOffset]), c.Args[engine.ArgRemaining]
	desc, err := st.owned(a, max(remaining, uint64(len(c.Payload))))
	if err != nil {
		c.Answer(nil, err)
		return
	}
	Move(desc.bytes(a.Offset, len(c.Payload)), c.Payload)
	desc.Unpin()
	if len(c.Args) == putSignalArgs && remaining == uint64(len(c.Payload)) {
		words := c.Args[argSignal:]
		signal := Signal{At: st.ownAddr(words[0], words[1]), Op: simd.Op(words[0] >> 32), Value: words[2]}
		_, err = st.applyOwn(signal.At, signal.atomic())
		c.Answer(nil, err)
	}
}

// serveGet serves wire.Get. The answer is the piece.
func (st *SegmentTable) serveGet(c *engine.Call) {
	if !c.Has(putArgs) {
		return
	}
	a, length := st.ownAddr(c.Args[argSegment], c.Args[engine.ArgOffset]), c.Args[engine.ArgLength]
	if length > wire.MaxPayload {
		c.Reject()
		return
	}
	desc, err := st.owned(a, length)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	c.Answer(desc.bytes(a.Offset, int(length)), nil)
	desc.Unpin()
}
