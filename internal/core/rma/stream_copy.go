package rma

import (
	"cmp"
	"fmt"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// CopyAsync enqueues a Copy of elements of the given size.
func (st *SegmentTable) CopyAsync(s *mk.Stream, dst, src Addr, bytes int, size uintptr) error {
	return st.inStream("CopyAsync", s, func(x *streamOp) error {
		to, err := st.resolve(dst, bytes)
		if err != nil {
			return InElements(accessError("CopyAsync", dst, bytes, err), size)
		}
		from, err := st.resolve(src, bytes)
		if err != nil {
			return InElements(accessError("CopyAsync's read", src, bytes, err), size)
		}
		var groups []pieceGroup
		if bytes > 0 {
			groups = append(groups, pieceGroup{place{addr: dst, desc: to}, place{addr: src, desc: from}, pieces.One(bytes)})
		}
		x.planCopies(groups)
		return nil
	})
}

// CopyIndexedAsync enqueues a copy of n elements of the given size from each src[i] to dst[i]. It keeps neither list.
func (st *SegmentTable) CopyIndexedAsync(s *mk.Stream, dst, src []Addr, n, size int) error {
	return st.inStream("CopyIndexedAsync", s, func(x *streamOp) error {
		groups, err := st.groupPieces(x.name, dst, src, n, size)
		x.planCopies(groups)
		return err
	})
}

// A leg is the part of a copy that is between two segments.
type leg struct {
	*streamOp
	pieceGroup
	dstNear, srcNear bool

	// Unless the device does it all, or none of it, the data passes through the ring.
	ring   staging.Ring
	staged bool
}

func (x *streamOp) planCopies(groups []pieceGroup) {
	legs := make([]leg, len(groups))
	for i, g := range groups {
		legs[i] = leg{streamOp: x, pieceGroup: g}
		legs[i].plan()
	}
	x.plan.Run = func(memkind.Turn) {
		if x.captured {
			x.launchWatched(words.Call{Scalars: words.Scalars{Mode: words.Wait}}, nil)
		}
		for i := range legs {
			legs[i].run()
		}
	}
}

func (l *leg) plan() {
	x := l.streamOp
	_, high := l.set.Extent()
	l.dstNear, l.srcNear = x.locate(&l.dst, high.Dst), x.locate(&l.src, high.Src)
	if l.set.Count() > 1 && x.plan.Holding != private.AllSteps && !memkind.CopiesPieces(x.kind) {
		x.plan.Holding = private.Never // or each piece would be an entry in the queue
	}
	if l.dstNear && l.srcNear && mayAlias(&l.dst, &l.src) {
		l.dstNear, l.srcNear, l.dst.afar, l.src.afar = false, false, true, true
	}
	// A device copies to or from a peer's memory only with its own at the other end.
	if near := l.dstNear || l.srcNear; near && (!l.dstNear || l.dst.buf.Kind() != x.kind) && (!l.srcNear || l.src.buf.Kind() != x.kind) {
		l.dstNear, l.srcNear = false, false
		x.avoidDriver(x.kind)
	}
	if l.dstNear {
		x.plan.Guarded = l.dst.buf.Slice(0, 1)
	}
	why := l.outOfReach
	switch {
	case l.dstNear && l.srcNear:
		ahead, overlaps := memkind.StartIn(l.dst.buf, l.src.buf)
		if !overlaps || !l.set.OverlapsItself(ahead) {
			x.plan.Entries++
			return
		}
		why = func() string { return "the two ends overlap" }
	case !l.dstNear && !l.srcNear:
		x.needHost(1, why)
		return
	}
	l.ring, l.staged = staging.NewRing(l.set.Bytes(), 1), true
	if l.set.Count() > 1 { // a slot holds whole pieces
		l.ring.Piece = max(l.ring.Piece/l.set.Run, 1) * l.set.Run
		if l.set.Run > maxWholePiece {
			l.ring = staging.NewRing(l.set.Run, 1)
		}
	}
	x.plan.Ring = max(x.plan.Ring, l.ring.Bytes())
	steps := l.ring.Pieces() * (l.set.Bytes() / l.ring.Total)
	x.plan.Entries += steps
	x.needHost(steps, why)
}

func (l *leg) outOfReach() string {
	return fmt.Sprintf("%s does not reach both %v and %v", l.kind, l.dst.addr.Segment, l.src.addr.Segment)
}

// maxWholePiece is the longest piece that shares the ring with others. Longer ones pass one at a time, in parts.
const maxWholePiece = 1 << 20

func (l *leg) run() {
	switch {
	case l.staged && l.ring.Total == l.set.Run:
		for to, from := range l.set.All {
			if l.dstNear && l.srcNear {
				ahead, _ := memkind.StartIn(l.dst.buf, l.src.buf)
				l.ring.Backward = ahead+to > from
			}
			l.pass(func(p staging.Piece) pieces.Set { return pieces.One(p.Bytes).Shift(to+p.At, from+p.At) })
		}
	case l.staged:
		l.pass(func(p staging.Piece) pieces.Set { return l.set.Slice(p.At/l.set.Run, (p.At+p.Bytes)/l.set.Run) })
	case l.dstNear:
		l.onDevice(l.dst.buf, l.src.buf, l.set, l.Deliver)
	default:
		l.step(func() error { return l.onHost(l.dst, l.src, l.set) })()
	}
}

// pass takes the pieces that each slot of the ring stands for through that.
func (l *leg) pass(piecesOf func(staging.Piece) pieces.Set) {
	room := func(p staging.Piece) place { return place{here: true, buf: l.Ring().Slice(p.Slot, p.Slot+p.Bytes)} }
	l.ring.Run(func(p staging.Piece) func() {
		set, room := piecesOf(p), room(p)
		if !l.srcNear {
			return l.step(func() error { return l.onHost(room, l.src, set.Gather()) })
		}
		if l.onDevice(room.buf, l.src.buf, set.Gather(), l.Copy); l.dstNear {
			return func() {}
		}
		return l.step(func() error { return l.onHost(l.dst, room, set.Scatter()) })
	}, func(p staging.Piece) {
		if l.dstNear {
			l.onDevice(l.dst.buf, room(p).buf, piecesOf(p).Scatter(), l.Deliver)
		}
	})
}

func (l *leg) onDevice(dst, src memkind.Buf, set pieces.Set, contiguous func(dst, src memkind.Buf)) {
	if at := set.First(); set.Count() == 1 {
		contiguous(dst.Slice(at.Dst, at.Dst+set.Run), src.Slice(at.Src, at.Src+set.Run))
	} else {
		l.CopyPieces(dst, src, set)
	}
}

func (l *leg) onHost(dst, src place, set pieces.Set) error {
	for _, p := range [...]*place{&dst, &src} {
		if p.desc != nil && p.desc.Closed() {
			return fmt.Errorf("%v: %w", p.addr.Segment, l.st.whyClosed(p.desc))
		}
	}
	if l.gpu == nil {
		l.st.streams.copying.Add(1)
		defer l.st.streams.copying.Add(-1)
	}
	if err := l.st.transferPieces(dst, src, set); err != nil {
		return fmt.Errorf("%v: %w", cmp.Or(dst.addr.Segment, src.addr.Segment), err)
	}
	return nil
}
