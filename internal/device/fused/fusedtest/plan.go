package fusedtest

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// A call is what members agree on. The seed chooses the rest: data, root, alignment, and who takes what in which place.
type call struct {
	shape fused.Shape
	Reduction
	elements, channels int
	partial            bool
	whole              bool // every member has all of a Dst, apart from its Src and aligned
}

func (c call) reduces() bool {
	return c.shape == fused.OneShot || c.shape == fused.TwoShot || c.shape == fused.ReduceScatter
}

// short returns a call of a few vectors for each member and channel, or of less.
func (t *Team) short(shape fused.Shape) call {
	c := call{shape: shape, channels: 1 + t.random.IntN(3)}
	c.elements = t.random.IntN(16 << t.random.IntN(6))
	if c.reduces() {
		c.Reduction = Reductions[t.random.IntN(len(Reductions))]
		c.elements /= c.Type.Size()
		c.partial = shape == fused.ReduceScatter && simd.Type(c.Type).Half() && t.random.IntN(2) == 0
	}
	if c.elements++; shape == fused.Barrier {
		c.elements, c.channels = 0, 1
	}
	return c
}

func (t *Team) noise(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(t.random.Uint32())
	}
	return data
}

func (t *Team) buffer(name string, data []byte, c call, align int) Span {
	if len(data) == 0 {
		return Span{}
	}
	skew := 0
	if !c.whole && t.random.IntN(3) == 0 {
		skew = t.random.IntN(16) / align * align
	}
	s := Span{t.m.Alloc(name, len(data), skew, 0), len(data)}
	t.m.Write(s.Address, data)
	return s
}

// scalars begins a call.
func (t *Team) scalars(c call) fused.Scalars {
	t.calls++
	block := uint64(c.elements * max(c.Type.Size(), 1))
	return fused.Scalars{
		Signature: fused.Signature{t.random.Uint64(), t.random.Uint64(), t.random.Uint64(), t.calls},
		Shape:     c.shape, Channels: uint64(c.channels), Size: uint64(len(t.members)),
		Type: uint64(c.Type), Op: uint64(c.Op), Block: block, To: block * uint64(len(t.members)), Number: t.calls,
	}
}

func (t *Team) part(c call, s fused.Scalars, rank int, src, want []byte) *part {
	s.Rank = uint64(rank)
	p := &part{Launch: Launch{Scalars: s, FailedAt: t.members[rank].failedAt}, want: want, result: cmp.Or(c.Type, mk.TypeUint8)}
	for i, m := range t.members {
		p.Workspaces[i] = m.workspace
	}
	p.Src = t.buffer(fmt.Sprint("Src of ", rank), src, c, p.result.Size())
	if c.partial {
		p.Partial, p.result = 1, mk.TypeFloat32
	}
	if !c.whole && !c.partial && len(src) == len(want) && c.shape != fused.AllGather && c.shape < fused.AllToAllV && t.random.IntN(3) == 0 {
		p.Dst, p.before = p.Src, src
	} else {
		p.before = t.noise(len(want))
		p.Dst = t.buffer(fmt.Sprint("Dst of ", rank), p.before, c, p.result.Size())
	}
	return p
}

// collective returns each member's part.
func (t *Team) collective(c call) (parts []*part) {
	if c.shape >= fused.AllToAllV {
		return t.uneven(c, t.lengths(c))
	}
	s, size := t.scalars(c), len(t.members)
	block, sometimes := int(s.Block), func() bool { return !c.whole && t.random.IntN(3) == 0 }
	elements := c.elements
	switch c.shape {
	case fused.ReduceScatter:
		if elements *= size; sometimes() {
			elements = 1 + t.random.IntN(elements)
		}
		s.To = uint64(elements * c.Type.Size())
	case fused.AllToAll:
		elements *= size
	case fused.Broadcast, fused.Spread:
		s.Peer, s.To = t.random.Uint64N(s.Size), s.Block
	default:
	}
	var sources [][]byte
	var reduced []byte
	if c.reduces() {
		sources = Samples(t.random, c.Type, size, elements)
		reduced = Reduce(c.Type, c.Op, sources, c.partial)
	} else {
		sources = slices.Collect(slices.Chunk(t.noise(size*max(elements, 1)), max(elements, 1)))
	}
	for rank, src := range sources {
		var want []byte
		switch c.shape {
		case fused.OneShot:
			if !sometimes() {
				want = reduced
			}
		case fused.TwoShot:
			if s.From, s.To = 0, s.Block; sometimes() {
				from := t.random.IntN(elements)
				s.From, s.To = uint64(from*c.Type.Size()), uint64((from+t.random.IntN(2)*t.random.IntN(elements-from+1))*c.Type.Size())
			}
			want = reduced[s.From:s.To]
		case fused.ReduceScatter:
			each := block
			if c.partial {
				each *= 2
			}
			want = reduced[min(rank*each, len(reduced)):min((rank+1)*each, len(reduced))]
		case fused.AllGather:
			if s.From, s.To = 0, uint64(size*block); sometimes() {
				s.From = t.random.Uint64N(s.To)
				s.To -= t.random.Uint64N(s.To - s.From + 1)
			}
			want = bytes.Join(sources, nil)[s.From:s.To]
		case fused.AllToAll:
			for _, theirs := range sources {
				want = append(want, theirs[rank*block:][:block]...)
			}
		case fused.Broadcast, fused.Spread:
			if want = sources[s.Peer]; rank != int(s.Peer) {
				src = nil
			} else if sometimes() {
				want = nil
			}
		default:
			src = nil
		}
		parts = append(parts, t.part(c, s, rank, src, want))
	}
	return parts
}

// message returns a Send and its Recv.
func (t *Team) message(c call, from, to int) (send, recv *part) {
	s, data := t.scalars(c), t.noise(c.elements)
	s.Shape, s.Peer, s.Order = fused.Send, uint64(to), uint64(fused.SendsTo(to))
	send = t.part(c, s, from, data, nil)
	s.Shape, s.Peer, s.Order = fused.Recv, uint64(from), uint64(fused.RecvsFrom(from))
	return send, t.part(c, s, to, nil, data)
}
