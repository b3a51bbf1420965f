package kernels_test

import (
	"bytes"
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

func (g *gpus) stream(rank uint64, index int) *ptx.Stream {
	key := [2]int{int(rank), index}
	if g.streams[key] == nil {
		g.streams[key] = g.NewStream(int(rank))
		g.streams[key].Resident = max(g.random.IntN(8)-5, 0)
	}
	return g.streams[key]
}

// Few threads are quick. Blocks of several warps divide their work differently.
func (g *gpus) threads() int {
	threads := 2 + g.random.IntN(5)
	if g.random.IntN(100) == 0 {
		threads = []int{1, 32, 70, 160, kernels.FusedThreads}[g.random.IntN(5)]
	}
	return threads
}

func (g *gpus) Launch(index int, l fusedtest.Launch) {
	c := l.Call()
	call := kernels.NewPartsCall(&c)
	name, arguments := kernels.Fused, raw.BytesOf(&call.FusedCall)
	if l.Shape >= fused.AllToAllV {
		name, arguments = kernels.FusedParts, raw.BytesOf(&call)
	}
	g.stream(l.Rank, index).Launch(g.kernels[name], int(l.Channels), g.threads(), arguments)
}

func (g *gpus) LaunchGroup(index int, lanes [][]fusedtest.Launch) {
	s := g.stream(lanes[0][0].Rank, index)
	s.Resident = 0 // which is all
	for _, call := range kernels.NewGroupCalls(fusedtest.Calls(lanes)) {
		blocks, most := call.Grid()
		s.Launch(g.kernels[kernels.FusedGroup], blocks, min(g.threads(), most), raw.BytesOf(&call))
	}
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

func TestPTXRelaysWhatTheErrandSays(t *testing.T) {
	k, m := compile(t, kernels.PTX, kernels.FusedRelay), ptx.New(1)
	s, at, want := m.NewStream(0), m.Alloc("errand", 24, 0, 0), bytes.Repeat([]byte("relayed"), 30)
	dst, src := m.Alloc("dst", len(want), 3, 0), m.Alloc("src", len(want), 7, 0)
	m.Write(src, want)
	for _, errand := range []fused.Errand{{Dst: dst, Src: src, Bytes: uint64(len(want))}, {}} {
		m.Write(at, raw.BytesOf(&errand))
		s.Launch(k, 2, 5, raw.BytesOf(&at))
		if err := m.RunUntil(func() bool { return false }); err != nil || s.Pending() != 0 || !bytes.Equal(m.Read(dst, len(want)), want) {
			t.Errorf("%+v gave %q, and %v", errand, m.Read(dst, len(want)), err)
		}
	}
}
