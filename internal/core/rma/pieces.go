package rma

import (
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/mk"
)

// part returns some bytes of a place, which the whole keeps.
func (p *place) part(at, bytes int) place {
	if p.here {
		return place{addr: p.addr.Add(at, 1), desc: p.desc, here: true, buf: p.buf.Slice(at, at+bytes)}
	}
	return place{addr: p.addr.Add(at, 1), desc: p.desc, afar: p.afar}
}

// minRDMAPiece is the length from which the adapter moves each piece by itself, which spares both ranks their staging.
const minRDMAPiece = 16 << 10

// transferPieces is transfer for pieces, which are checked. Their offsets count from the places, and are not negative.
func (st *SegmentTable) transferPieces(dst, src place, set pieces.Set) error {
	if set.Bytes() == 0 {
		return nil
	}
	if packedDst, packedSrc := set.Packed(); packedDst && packedSrc {
		return st.transfer(dst.part(set.First().Dst, set.Bytes()), src.part(set.First().Src, set.Bytes()), set.Bytes(), nil)
	}
	_, high := set.Extent()
	st.reach(&dst, high.Dst)
	defer dst.leave()
	st.reach(&src, high.Src)
	defer src.leave()
	switch long := set.Run >= minRDMAPiece; {
	case dst.here && src.here && !mayAlias(&dst, &src):
		return st.copyPieces(dst.buf, src.buf, set)
	case long && dst.hasWindow() && src.suitsRDMA(set.Run):
		return st.rdmaPieces(&dst, &src, set, true)
	case long && src.hasWindow() && dst.suitsRDMA(set.Run):
		return st.rdmaPieces(&dst, &src, set, false)
	case dst.desc != nil && src.desc != nil && dst.addr.Segment.Rank() == src.addr.Segment.Rank():
		return st.movePieces(dst.addr, src.addr, set)
	case set.Run <= staging.StageBytes:
		return st.pipePieces(&dst, &src, set)
	}
	for to, from := range set.All {
		if err := st.transfer(dst.part(to, set.Run), src.part(from, set.Run), set.Run, nil); err != nil {
			return err
		}
	}
	return nil
}

func (st *SegmentTable) rdmaPieces(dst, src *place, set pieces.Set, write bool) error {
	op := st.Engine.NewOp()
	for to, from := range set.All {
		far, at, near := dst, to, src.part(from, set.Run)
		if !write {
			far, at, near = src, from, dst.part(to, set.Run)
		}
		st.post(far.addr.Segment.Rank(), &engine.Request{Transfer: far.transferWith(at, &near, set.Run, write), Op: op})
		if op.Failing() {
			break
		}
	}
	return wait(st.Engine.Launch(op))
}

// movePieces has their owner copy between two segments.
func (st *SegmentTable) movePieces(dst, src Addr, set pieces.Set) error {
	for some := range set.Chunks(set.MostEncoded()) {
		r := proxyRequest(proxyMove, dst, some.Bytes())
		r.SetArgs(argSourceSegment, uint64(src.Segment.Number()), uint64(src.Offset))
		if err := wait(st.startProxyPieces(dst.Segment.Rank(), &r, some, nil)); err != nil {
			return err
		}
	}
	return nil
}

// pipePieces is pipe for pieces that fit a stage. They are packed where they are read, and unpacked where they are written.
func (st *SegmentTable) pipePieces(dst, src *place, set pieces.Set) error {
	bytes := set.Bytes()
	p := staging.Pipeline{Pool: memkind.Staging(mk.Host), Bytes: bytes}
	p.Chunk = min(max(staging.ChunkFor(bytes)/set.Run, 1), set.MostEncoded()) * set.Run
	step := func(end *place, packed bool, at int, write bool) func(staging.Chunk) engine.Event {
		if end.here && !end.inHostMemory() {
			p.Pool = memkind.Staging(end.buf.Kind())
		}
		if !packed {
			return func(c staging.Chunk) engine.Event {
				return st.packChunk(end, set.Slice(c.At/set.Run, c.End/set.Run), c.Room, write, len(c.Room) < bytes)
			}
		}
		whole := end.part(at, bytes)
		if whole.inHostMemory() {
			p.Direct = whole.buf.Local()
		}
		return func(c staging.Chunk) engine.Event { return st.moveChunk(&whole, c, write, len(c.Room) < bytes) }
	}
	packedDst, packedSrc := set.Packed()
	read, write := step(src, packedSrc, set.First().Src, false), step(dst, packedDst, set.First().Dst, true)
	return st.runPipe(p, read, write)
}

// packChunk starts to gather pieces from a place into room, or to scatter them from there.
func (st *SegmentTable) packChunk(p *place, set pieces.Set, room []byte, write, overlap bool) engine.Event {
	switch rank := p.addr.Segment.Rank(); {
	case p.here && write:
		return st.copyHere(p.buf, mk.Of(room), set.Scatter(), overlap)
	case p.here:
		return st.copyHere(mk.Of(room), p.buf, set.Gather(), overlap)
	case write:
		r := proxyRequest(proxyPut, p.addr, len(room))
		r.Payload = room
		return st.startProxyPieces(rank, &r, set.Scatter(), nil)
	default:
		r := proxyRequest(proxyGet, p.addr, len(room))
		return st.startProxyPieces(rank, &r, set.Gather(), room)
	}
}

// copyPieces is copyBuf for pieces.
func (st *SegmentTable) copyPieces(dst, src memkind.Buf, set pieces.Set) error {
	if st.mayBeStopped(dst, src) {
		return st.serveCopy(dst, src, set)
	}
	return st.copyByDriver(dst, src, set)
}

func (st *SegmentTable) copyByDriver(dst, src memkind.Buf, set pieces.Set) error {
	st.countCopy(dst, src, set.Bytes())
	return memkind.CopyPieces(dst, src, set)
}
