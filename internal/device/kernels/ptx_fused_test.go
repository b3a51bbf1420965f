package kernels_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/fused/fusedtest"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/ptx"
)

// gpus gives each member a GPU of its own.
type gpus struct {
	*ptx.Machine
	kernels map[string]*ptx.Kernel
	random  *rand.Rand
	streams map[[2]int]*ptx.Stream
}

func newGPUs(k map[string]*ptx.Kernel, seed uint64) *gpus {
	g := &gpus{ptx.New(seed), k, rand.New(rand.NewPCG(seed, 2)), map[[2]int]*ptx.Stream{}}
	g.Patience = 1 << 13 // the kernel turns to the host after 256 polls
	return g
}

func (*gpus) Close() {}

func (g *gpus) Launch(stream int, l fusedtest.Launch) {
	key := [2]int{int(l.Rank), stream}
	if g.streams[key] == nil {
		g.streams[key] = g.NewStream(int(l.Rank))
		g.streams[key].Resident = max(g.random.IntN(8)-5, 0)
	}
	call := kernels.FusedCall{
		Workspaces: l.Workspaces, Dst: l.Dst.Address, Src: l.Src.Address, Control: l.Control, FailedAt: l.FailedAt, Scalars: l.Scalars,
	}
	// Few threads are quick. Blocks of several warps divide their work differently.
	threads := 2 + g.random.IntN(5)
	if g.random.IntN(100) == 0 {
		threads = []int{1, 32, 70, 160, kernels.FusedThreads}[g.random.IntN(5)]
	}
	name, arguments := kernels.Fused, raw.BytesOf(&call)
	if l.Shape >= fused.AllToAllV {
		parts := kernels.PartsCall{FusedCall: call}
		copy(parts.DstAt[:], l.DstAt)
		copy(parts.SrcAt[:], l.SrcAt)
		name, arguments = kernels.FusedParts, raw.BytesOf(&parts)
	}
	g.streams[key].Launch(g.kernels[name], int(l.Channels), threads, arguments)
}

func (g *gpus) Run(until func() bool) (pending int, err error) {
	stopped := false
	if err = g.RunUntil(func() bool { stopped = until(); return stopped }); errors.Is(err, ptx.ErrStuck) {
		err = nil
	}
	if stopped {
		return 0, err // asking a stream would order its launches before the host
	}
	for _, s := range g.streams {
		pending += s.Pending()
	}
	return pending, err
}

func compileFused(t *testing.T, text string) map[string]*ptx.Kernel {
	compiled := map[string]*ptx.Kernel{}
	for _, name := range kernels.FusedNames {
		compiled[name] = compile(t, text, name)
	}
	return compiled
}

func TestPTXRunsTheFusedKernel(t *testing.T) {
	t.Parallel()
	k := compileFused(t, kernels.PTX)
	fusedtest.Run(t, func(seed uint64) fusedtest.Machine { return newGPUs(k, seed) })
}
