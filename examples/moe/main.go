// Moe runs one mixture-of-experts layer. Each rank sends every one of its tokens to the ranks that hold its two best
// experts, gets the results back, and mixes them. All but the routing is on the device, in one stream.
//
//	gexrun -n 4 ./examples/moe -kind emu
//
// It has the kernel's source for emu, host, opencl, cuda and hip.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/examples/internal/spmd"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
)

func main() { spmd.MainOnKind("moe", run) }

// A plan says where rows go. A row is a token on its way to one expert.
type plan struct {
	order          []int     // for each row sent, its index in the batch's choices
	sent, received []int     // elements, by rank
	matrices       []uint32  // for each row received, its expert's index in weights
	weights        []float32 // of this rank's experts
}

// newPlan sorts the rows by expert, and so by rank, and tells each rank how many will come for its experts.
func newPlan(ctx context.Context, t *gex.Team, b batch) (plan, error) {
	p := plan{sent: make([]int, t.Size()), received: make([]int, t.Size())}
	own, all := make([]int, experts), make([]int, t.Size()*experts)
	owner := func(expert int) int { return expert * t.Size() / experts }
	for e := range experts {
		for row, choice := range b.choices {
			if choice == e {
				p.order = append(p.order, row)
				own[e]++
			}
		}
		p.sent[owner(e)] += own[e] * width
		if owner(e) == t.Rank() {
			p.weights = append(p.weights, matrix(e)...)
		}
	}
	err := coll.AllGather(ctx, t, all, own)
	first := (t.Rank()*experts + t.Size() - 1) / t.Size() // of this rank's experts
	for i, rows := range all {
		if from, e := i/experts, i%experts; owner(e) == t.Rank() {
			p.received[from] += rows * width
			p.matrices = append(p.matrices, slices.Repeat([]uint32{uint32(e - first)}, rows)...)
		}
	}
	return p, err
}

func run(ctx context.Context, c *gex.Client, kind *mk.Kind) error {
	b := newBatch(c.Rank())
	p, err := newPlan(ctx, c.World(), b)
	if err != nil {
		return err
	}
	kernel, err := kind.LoadKernel(multiply)
	if err != nil {
		return err
	}
	comm, err := ccl.NewComm(ctx, c.World(), kind)
	if err != nil {
		return err
	}
	// Indexed copies take Ptrs, so their ends lie in a segment: the tokens, the rows by expert, and the rows by token.
	out, in := len(p.order)*width, len(p.matrices)*width
	segment, err := gex.NewSegment[float32](c, kind, len(b.tokens)+2*out)
	if err != nil {
		return err
	}
	var sources, packed, unpacked []gex.Ptr[float32]
	for i, row := range p.order {
		sources = append(sources, segment.At(row/topK*width))
		packed = append(packed, segment.At(len(b.tokens)+i*width))
		unpacked = append(unpacked, segment.At(len(b.tokens)+out+row*width))
	}
	tokens, rows := segment.Buf().Slice(0, len(b.tokens)), segment.Buf().Slice(len(b.tokens), segment.Buf().Len())
	byExpert, byToken := rows.Slice(0, out), rows.Slice(out, 2*out)
	inputs, outputs := upload(kind, make([]float32, in), &err), upload(kind, make([]float32, in), &err)
	weights, matrices := upload(kind, p.weights, &err), upload(kind, p.matrices, &err)
	gates, positions := upload(kind, b.gates, &err), upload(kind, b.positions, &err)
	if err != nil {
		return err
	}
	s, err := kind.NewStream()
	if err != nil {
		return err
	}
	if err := errors.Join(
		mk.CopyAsync(s, tokens, mk.Of(b.tokens)),
		gex.CopyIndexedAsync(c, s, packed, sources, width),
		ccl.AllToAllV(comm, inputs, p.received, byExpert, p.sent, s), // dispatch
		kernel.Launch(s, mk.Cover(in, 128), outputs, inputs, weights, matrices, uint32(in), uint32(width), uint32(width)),
		ccl.AllToAllV(comm, byExpert, p.sent, outputs, p.received, s), // combine
		gex.CopyIndexedAsync(c, s, unpacked, packed, width),
		// A token's gates, times the matrix of its experts' results, are their weighted sum.
		kernel.Launch(s, mk.Cover(tokens.Len(), 128), tokens, gates, byToken, positions, uint32(tokens.Len()), uint32(topK), uint32(width)),
		s.Sync(ctx),
	); err != nil {
		return err
	}
	if err := spmd.Compare(tokens, b.serial()); err != nil {
		return err
	}
	fmt.Printf("rank %d: sent %d rows and received %d; %d tokens match the serial run, on %v\n",
		c.Rank(), len(p.order), len(p.matrices), len(b.positions), kind)
	return errors.Join(comm.Close(ctx), segment.Close())
}

// upload returns a copy of data on a kind, and adds any failure to *failed.
func upload[T any](kind *mk.Kind, data []T, failed *error) mk.Buf[T] {
	buf, err := mk.Alloc[T](kind, len(data))
	if err == nil {
		err = mk.Copy(buf, mk.Of(data))
	}
	*failed = errors.Join(*failed, err)
	return buf
}
