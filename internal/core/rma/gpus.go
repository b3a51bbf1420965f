package rma

import (
	"encoding/binary"
	"sync"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// gpus is the GPUs that this rank and its neighbours use. A kernel must not spin on one that another rank needs.
type gpus struct {
	mu    sync.Mutex
	own   map[*mk.Kind]*gpuUse
	ranks map[words.GPUID]map[int]int // how many kinds each has there
}

// A gpuUse is one of this rank's kinds whose device has the kernel of package words.
type gpuUse struct {
	words.GPU
	id    words.GPUID
	looks words.Blockage // at words for which streams are held
}

// maxGPUs bounds what neighbours can have a rank remember.
const maxGPUs = 1 << 10

// of returns nil for any other kind.
func (all *gpus) of(k *mk.Kind) *gpuUse {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.own[k]
}

// shared reports whether several ranks use a GPU.
func (all *gpus) shared(id words.GPUID) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.ranks[id]) > 1
}

func (all *gpus) count(id words.GPUID, rank, change int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.ranks[id] == nil && len(all.ranks) < maxGPUs {
		all.ranks[id] = map[int]int{}
	}
	if ranks := all.ranks[id]; ranks != nil {
		if ranks[rank] += change; ranks[rank] <= 0 {
			delete(ranks, rank)
		}
	}
}

// useGPU returns once the neighbours know of a kind's GPU, if it has one.
func (st *SegmentTable) useGPU(k *mk.Kind) {
	gpu, ok := memkind.DeviceOf(k).State.(words.GPU)
	if !ok {
		return
	}
	id, err := gpu.ID()
	if err != nil { // its streams' work is then left to their goroutines
		return
	}
	st.gpus.mu.Lock()
	st.gpus.own[k] = &gpuUse{GPU: gpu, id: id}
	st.gpus.mu.Unlock()
	for _, event := range st.announceGPU(id, 1) {
		_ = wait(event) // a rank that has gone shares nothing
	}
}

func (st *SegmentTable) letGoOfGPU(k *mk.Kind) error {
	st.gpus.mu.Lock()
	use := st.gpus.own[k]
	delete(st.gpus.own, k)
	st.gpus.mu.Unlock()
	if use == nil {
		return nil
	}
	st.announceGPU(use.id, -1)
	return st.streams.endGraphs(k)
}

func (st *SegmentTable) announceGPU(id words.GPUID, change int) (events []engine.Event) {
	st.gpus.count(id, st.Engine.Rank, change)
	for rank := range st.Engine.Size {
		if rank != st.Engine.Rank && st.neighbours.Doorbell(rank) != nil {
			r := engine.Request{Handler: wire.GPU, Op: st.Engine.NewOp()}
			r.SetArgs(0, binary.LittleEndian.Uint64(id[:]), binary.LittleEndian.Uint64(id[8:]), uint64(change))
			st.Engine.Post(rank, &r)
			events = append(events, st.Engine.Launch(r.Op))
		}
	}
	return events
}

// serveGPU serves wire.GPU: the two halves of a GPU's ID, and 1 if the sender has begun to use it or -1 if it has ceased.
func (st *SegmentTable) serveGPU(c *engine.Call) {
	if c.Has(3) {
		var id words.GPUID
		binary.LittleEndian.PutUint64(id[:], c.Args[0])
		binary.LittleEndian.PutUint64(id[8:], c.Args[1])
		st.gpus.count(id, c.Peer, int(c.Args[2]))
	}
}
