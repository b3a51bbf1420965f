package rma

import (
	"runtime"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A place is one end of a transfer that involves a device or passes through this rank.
type place struct {
	addr Addr         // nil for a caller's slice
	desc *SegmentDesc // likewise

	afar bool // it is left to its owner, even if this process could map it
	here bool // this process has the memory
	buf  memkind.Buf
	done func() // nil, or lets go of buf
}

func slicePlace(b []byte) place { return place{here: true, buf: mk.Of(b)} }

// reach finds out whether this process has the place's bytes, and if so keeps them until leave.
func (st *SegmentTable) reach(p *place, bytes int) {
	switch desc := p.desc; {
	case desc == nil || p.afar:
	case desc.device != nil:
		if p.buf, p.done, p.here = st.reachDevice(desc); p.here {
			p.buf = p.buf.Slice(int(p.addr.Offset), int(p.addr.Offset)+bytes)
		}
	case desc.pin():
		p.buf, p.done, p.here = mk.Of(desc.bytes(p.addr.Offset, bytes)), desc.Unpin, true
	}
}

func (p *place) leave() {
	if p.done != nil {
		p.done()
	}
}

func (p *place) onDevice() bool { return p.desc != nil && p.desc.device != nil }

func (p *place) inHostMemory() bool { return p.here && p.buf.Kind() == mk.Host }

// mayAlias reports whether two places may be the same memory under two imports, where only their owner sees that.
func mayAlias(a, b *place) bool {
	return a.onDevice() && b.onDevice() && a.desc != b.desc && a.addr.Segment.Rank() == b.addr.Segment.Rank() &&
		a.desc.device.own == nil && (a.desc.device.offer.Wrapped || b.desc.device.offer.Wrapped)
}

// transfer copies bytes, which are checked, by the best path that both ends allow. Then it raises the signal,
// if there is one.
func (st *SegmentTable) transfer(dst, src place, bytes int, signal *Signal) (err error) {
	if bytes == 0 {
		return st.Put(Addr{}, nil, signal)
	}
	st.reach(&dst, bytes)
	st.reach(&src, bytes)
	rank := dst.addr.Segment.Rank()
	switch {
	case dst.here && src.here && !mayAlias(&dst, &src):
		err = st.copyBuf(dst.buf, src.buf)
	case dst.hasWindow() && src.suitsRDMA(bytes):
		err = wait(st.startTransfer(&dst, 0, &src, bytes, true))
	case src.hasWindow() && dst.suitsRDMA(bytes):
		err = wait(st.startTransfer(&src, 0, &dst, bytes, false))
	case dst.desc == nil || src.desc == nil || rank != src.addr.Segment.Rank():
		err = st.pipe(&dst, &src, bytes)
	case dst.onDevice() || src.onDevice():
		r := proxyRequest(proxyMove, dst.addr, bytes)
		r.SetArgs(argSourceSegment, uint64(src.addr.Segment.Number()), uint64(src.addr.Offset))
		err = wait(st.startProxyOp(rank, &r, nil))
	default:
		r := moveRequest(dst.addr, src.addr, bytes)
		err = wait(st.start(rank, &r))
	}
	dst.leave()
	src.leave()
	if err == nil && signal != nil {
		return st.Put(Addr{}, nil, signal)
	}
	return err
}

// pipe moves data through this process's host memory in chunks, reading some while it writes others.
func (st *SegmentTable) pipe(dst, src *place, bytes int) error {
	p := staging.Pipeline{Pool: memkind.Staging(mk.Host), Bytes: bytes}
	for _, end := range [...]*place{dst, src} {
		if end.inHostMemory() {
			p.Direct = end.buf.Local()
		} else if end.here {
			p.Pool = memkind.Staging(end.buf.Kind())
		}
	}
	read := func(c staging.Chunk) engine.Event { return st.moveChunk(src, c, false, len(c.Room) < bytes) }
	write := func(c staging.Chunk) engine.Event { return st.moveChunk(dst, c, true, len(c.Room) < bytes) }
	return st.runPipe(p, read, write)
}

// runPipe counts the chunks that pass through a stage.
func (st *SegmentTable) runPipe(p staging.Pipeline, read, write func(staging.Chunk) engine.Event) error {
	counted := func(c staging.Chunk) engine.Event {
		if p.Direct == nil {
			st.Staged.Add(len(c.Room))
		}
		return read(c)
	}
	return staging.Run(p, staging.MaxDepth, counted, write, wait)
}

// moveChunk starts to read a chunk from a place into its room, or to write it from there.
func (st *SegmentTable) moveChunk(p *place, c staging.Chunk, write, overlap bool) engine.Event {
	switch a := p.addr.Add(c.At, 1); {
	case p.inHostMemory(): // it is the room
		return engine.Event{}
	case p.here && write:
		return st.copyHere(p.buf.Slice(c.At, c.End), mk.Of(c.Room), pieces.One(len(c.Room)), overlap)
	case p.here:
		return st.copyHere(mk.Of(c.Room), p.buf.Slice(c.At, c.End), pieces.One(len(c.Room)), overlap)
	case p.hasWindow():
		return st.startTransfer(p, c.At, new(slicePlace(c.Room)), len(c.Room), write)
	case p.onDevice() && write:
		r := proxyRequest(proxyPut, a, len(c.Room))
		r.Payload = c.Room
		return st.startProxyOp(a.Segment.Rank(), &r, nil)
	case p.onDevice():
		r := proxyRequest(proxyGet, a, len(c.Room))
		return st.startProxyOp(a.Segment.Rank(), &r, c.Room)
	case write:
		return st.PutNB(a, c.Room, nil)
	default:
		return st.GetNB(c.Room, a)
	}
}

// copyHere does a copy to or from a device. With overlap it leaves the caller free to keep the network busy meanwhile.
func (st *SegmentTable) copyHere(dst, src memkind.Buf, set pieces.Set, overlap bool) engine.Event {
	if !overlap {
		return engine.Failed(st.copyPieces(dst, src, set))
	}
	op := st.Engine.NewOp()
	event := st.Engine.Watch(op)
	go func() {
		raw.GrowStack()
		op.Done(st.copyPieces(dst, src, set))
	}()
	runtime.Gosched() // or it would wait to be stolen, while this goroutine polls
	return event
}

// putDevice is Put for a checked destination or signal on a device. src does not escape.
func (st *SegmentTable) putDevice(desc *SegmentDesc, dst Addr, src []byte, signal *Signal) error {
	data, loan := raw.Detach(src)
	defer loan.Return(nil)
	return st.transfer(place{addr: dst, desc: desc}, slicePlace(data), len(src), signal)
}

// getDevice is Get for a checked source on a device. dst does not escape.
func (st *SegmentTable) getDevice(dst []byte, desc *SegmentDesc, src Addr) error {
	room, loan := raw.Detach(dst)
	defer loan.Return(dst)
	return st.transfer(slicePlace(room), place{addr: src, desc: desc}, len(dst), nil)
}

// GetBuf is Get into a buffer of any kind, which need not lie in a segment.
func (st *SegmentTable) GetBuf(dst memkind.Buf, src Addr) error {
	desc, err := st.resolve(src, dst.Len())
	switch {
	case err != nil || dst.Len() == 0:
	case desc.device == nil && dst.Kind() == mk.Host:
		return st.Get(dst.Local(), src)
	default:
		err = st.transfer(place{here: true, buf: dst}, place{addr: src, desc: desc}, dst.Len(), nil)
	}
	return accessError("get", src, dst.Len(), err)
}

// copyBuf copies between buffers that this process has, and counts that.
func (st *SegmentTable) copyBuf(dst, src memkind.Buf) error {
	if st.mayBeStopped(dst, src) {
		return st.serveCopy(dst, src, pieces.One(src.Len()))
	}
	st.countCopy(dst, src, src.Len())
	return memkind.Copy(dst, src)
}

func (st *SegmentTable) countCopy(dst, src memkind.Buf, bytes int) {
	if dst.Kind() == mk.Host && src.Kind() == mk.Host {
		st.Engine.Meter.Count(engine.Mapped, bytes)
	} else {
		st.DeviceCopies.Add(bytes)
	}
}
