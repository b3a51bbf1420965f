package comm

import (
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// throughProxy returns a script that brings the same piece of each block to the ring, has the team do the collective
// there in place, and takes the result back.
func (k *call) throughProxy(r *request) (entries, bytes int, steps func(script)) {
	switch {
	case r.Kind == collective.AllToAllV || r.Kind == collective.AllGatherV:
		return k.partsThroughProxy(r)
	case r.block == 0:
		return 2, 0, func(x script) { x.meet(r) }
	}
	ring := staging.NewRing(r.block, r.blocks)
	if entries = 4; ring.Pieces() > 1 {
		entries = ring.Pieces() * ((r.src.Len()+r.dst.Len())/r.block + 2)
	}
	return entries, ring.Bytes(), func(x script) {
		room := func(of memkind.Buf, p staging.Piece) memkind.Buf {
			switch of.Len() {
			case 0:
				return memkind.Buf{}
			case r.block * ring.Width:
				return part(x.Ring(), p.Slot, p.Bytes*ring.Width)
			}
			return part(x.Ring(), p.Slot+k.rank*p.Bytes, p.Bytes)
		}
		result := r.dst
		if r.Kind == collective.ReduceScatterV {
			result = r.src
		}
		ring.Run(func(p staging.Piece) func() {
			x.pack(room(r.src, p), r, p.At, p.Bytes)
			return x.onTeam(r, collective.Whole, room(result, p).Local(), room(r.src, p).Local())
		}, func(p staging.Piece) { x.unpack(room(result, p), r, p.At, p.Bytes) })
	}
}

// hierarchical plans a collective whose group has the kernel. A reduction is cut into one share for each member of the
// group. A kernel reduces that within the group and into the ring, the team does so along the rail, and a kernel gathers
// the shares. Any other call goes through the proxy, once the group has compared signatures in the same way.
func (k *call) hierarchical(r *request) memkind.Plan {
	base, group := r.launch(k.Comm), len(k.route.workspaces)
	if r.block == 0 || !r.Kind.Reduces() || r.Op == simd.Avg && r.Elem.Number.Integer() { // whose sums need a wider type
		entries, bytes, steps := k.throughProxy(r)
		return k.script(entries+1, bytes, func(x script) {
			k.launch(x, fused.Scalars{Signature: base.Signature, Shape: fused.Barrier}, memkind.Buf{}, memkind.Buf{})
			steps(x)
		})
	}
	base.Op = uint64(r.Op.Partial())
	if r.Elem.Number.Half() {
		base.Partial = 1
	}
	total, wanted := r.src.Len(), r.wanted
	// A slot is a share's result, and then its partial result.
	ring := staging.NewRing(raw.RoundUp((total+group-1)/group, 16), 1)
	ring.Width = 2 + int(base.Partial)
	cut := func(p staging.Piece) (s fused.Scalars, start, bytes int) {
		s, start = base, p.At*group
		s.Block, bytes = uint64(p.Bytes), min(p.Bytes*group, total-start)
		return s, start, bytes
	}
	own := func(p staging.Piece, bytes int) int {
		return min(max(bytes-(k.rank-k.route.first)*p.Bytes, 0), p.Bytes)
	}
	return k.script(4*ring.Pieces(), ring.Bytes(), func(x script) {
		ring.Run(func(p staging.Piece) func() {
			s, start, bytes := cut(p)
			partial := part(x.Ring(), p.Slot+p.Bytes, own(p, bytes)<<s.Partial)
			s.Shape, s.To = fused.ReduceScatter, uint64(bytes)
			k.launch(x, s, partial, part(r.src, start, bytes))
			return x.onTeam(r, collective.Step(group), part(x.Ring(), p.Slot, own(p, bytes)).Local(), partial.Local())
		}, func(p staging.Piece) {
			s, start, bytes := cut(p)
			var dst memkind.Buf
			if from, to := max(start, wanted), min(start+bytes, wanted+r.dst.Len()); from < to {
				s.From, s.To, dst = uint64(from-start), uint64(to-start), r.dst.Slice(from-wanted, to-wanted)
			}
			s.Shape, s.Partial = fused.AllGather, 0
			k.launch(x, s, dst, part(x.Ring(), p.Slot, p.Bytes))
		})
	})
}
