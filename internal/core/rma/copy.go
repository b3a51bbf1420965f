package rma

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
)

// Copy copies between any two places as memmove does, then raises the signal if there is one.
func (st *SegmentTable) Copy(dst, src Addr, bytes int, signal *Signal) error {
	return wait(st.startCopy(dst, src, bytes, signal, true))
}

// CopyNB starts a Copy.
func (st *SegmentTable) CopyNB(dst, src Addr, bytes int, signal *Signal) engine.Event {
	return st.startCopy(dst, src, bytes, signal, false)
}

func (st *SegmentTable) startCopy(dst, src Addr, bytes int, signal *Signal, mayBlock bool) engine.Event {
	if bytes == 0 && signal != nil && dst.Segment == 0 {
		return st.PutNB(dst, nil, signal)
	}
	to, err := st.resolve(dst, bytes)
	var flag *SegmentDesc
	if err == nil && signal != nil {
		flag, err = st.checkSignal(*signal, dst)
	}
	if err != nil {
		return engine.Failed(accessError("copy", dst, bytes, err))
	}
	from, err := st.resolve(src, bytes)
	if err != nil {
		return engine.Failed(accessError("copy's read", src, bytes, err))
	}
	switch {
	case bytes == 0:
		return st.PutNB(dst, nil, signal)
	case to.device != nil || from.device != nil || flag != nil && flag.device != nil:
	case from.pin():
		return st.copyOut(dst, from, from.bytes(src.Offset, bytes), signal)
	case signal == nil && to.pin():
		r := from.getRequest(to.bytes(dst.Offset, bytes), src.Offset)
		return st.startPinned(src.Segment.Rank(), &r, to)
	case signal == nil && dst.Segment.Rank() == src.Segment.Rank():
		r := moveRequest(dst, src, bytes)
		return st.start(dst.Segment.Rank(), &r)
	}
	target, source := place{addr: dst, desc: to}, place{addr: src, desc: from}
	if mayBlock {
		return engine.Failed(accessError("copy", dst, bytes, st.transfer(target, source, bytes, signal)))
	}
	return st.startPipeline("copy", target, source, bytes, signal)
}

// copyOut puts data, which lies in the pinned descriptor from.
func (st *SegmentTable) copyOut(dst Addr, from *SegmentDesc, data []byte, signal *Signal) engine.Event {
	var r engine.Request
	unwritten, err := st.planPut(&r, dst, data, signal)
	if unwritten != nil && unwritten.byRDMA(len(data), signal) {
		op := st.Engine.NewOp()
		op.Then(func(error) { from.Unpin() })
		return st.startWrite(unwritten, dst.Offset, data, &r, op)
	}
	if r.NArgs == 0 {
		from.Unpin()
		return engine.Failed(accessError("copy", dst, len(data), err))
	}
	if unwritten != nil {
		r.Payload = data
	}
	return st.startPinned(dst.Segment.Rank(), &r, from)
}

// startPinned starts a request, and unpins the descriptor that it uses once it is complete.
func (st *SegmentTable) startPinned(rank int, r *engine.Request, desc *SegmentDesc) engine.Event {
	r.Op = st.Engine.NewOp()
	r.Op.Then(func(error) { desc.Unpin() })
	st.post(rank, r)
	return st.Engine.Launch(r.Op)
}

func moveRequest(dst, src Addr, bytes int) engine.Request {
	r := engine.Request{Handler: wire.Move}
	r.SetArgs(0, uint64(dst.Segment.Number()), uint64(dst.Offset), uint64(src.Segment.Number()), uint64(src.Offset), uint64(bytes))
	return r
}

// serveMove serves wire.Move, a copy within this rank: the destination's segment and offset, the source's, and the
// length.
func (st *SegmentTable) serveMove(c *engine.Call) {
	if !c.Has(5) {
		return
	}
	dst, src, bytes := st.ownAddr(c.Args[0], c.Args[1]), st.ownAddr(c.Args[2], c.Args[3]), c.Args[4]
	to, err := st.owned(dst, bytes)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	defer to.Unpin()
	from, err := st.owned(src, bytes)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	defer from.Unpin()
	Move(to.bytes(dst.Offset, int(bytes)), from.bytes(src.Offset, int(bytes)))
}
