package rma

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/shm"
	"github.com/gogex/gogex/mk"
)

// A Landing tells a peer where to write by RDMA, without its learning a segment. Whoever gives one out keeps the memory
// registered until the peer has finished with it.
type Landing struct {
	Addr, Key uint64 // of the window
	Offset    int64
}

func landingIn(r conduit.Registration, offset int64) Landing {
	addr, key := r.Remote()
	return Landing{addr, key, offset}
}

// A rank's scratch is registered memory for data whose own place is not. It has a block for each bit of a word, and is
// small enough to leave room for segments under the common memlock limit of 8 MiB. It lies outside Go's heap, since the
// child of a fork may lack every page of which a part is registered.
const (
	scratchBlocks = 64
	scratchBlock  = 32 << 10
	scratchBytes  = scratchBlocks * scratchBlock
)

type scratch struct {
	opening sync.Mutex // is taken after adopting. It is not mu, which the engine may take under its own locks
	tried   bool
	retry   atomic.Bool // a segment has left room since
	pages   *shm.Region // kept once closed, so that the stage of a call that outlasts the table stays mapped
	region  conduit.Registration

	mu    sync.Mutex
	taken uint64
}

// A Stage is a run of the scratch. The zero Stage is empty.
type Stage struct {
	Bytes []byte
	Landing

	from   *scratch
	blocks uint64
}

// openScratch registers the scratch at first use, and reports whether there is any. The caller shares st.adopting and
// holds opening.
func (st *SegmentTable) openScratch() bool {
	s := &st.scratch
	if st.RDMA == nil {
		return false
	}
	if s.region == nil && (!s.tried || s.retry.Load()) {
		s.tried = true
		s.retry.Store(false)
		if err := s.open(st.RDMA); err != nil && st.Unregistered != nil {
			st.Unregistered(scratchBytes, fmt.Errorf("it is the scratch of long collectives: %w", err))
		}
	}
	return s.region != nil
}

func (s *scratch) open(rdma conduit.RDMA) error {
	pages, err := shm.Create("gogex-scratch", scratchBytes)
	if err != nil {
		return err
	}
	pages.CloseFD()
	region, err := rdma.Register(conduit.Memory{Kind: mk.Host, Bytes: scratchBytes, Host: raw.At(pages.Base(), scratchBytes)})
	if err != nil {
		pages.Close()
		return err
	}
	s.pages, s.region = pages, region
	return nil
}

// close is called with opening held, when no peer can write to the scratch.
func (s *scratch) close() error {
	if s.region == nil {
		return nil
	}
	err := s.region.Close()
	s.pages.Close()
	s.region, s.tried = nil, false
	return err
}

// displaceScratch gives up the scratch if that is idle, and tries again to register memory that was refused. The next
// stage to be taken brings the scratch back, if there is room. The caller shares st.adopting.
func (st *SegmentTable) displaceScratch(memory conduit.Memory, refusal error) (conduit.Registration, error) {
	s := &st.scratch
	s.opening.Lock()
	defer s.opening.Unlock()
	s.mu.Lock()
	idle := s.region != nil && s.taken == 0
	s.mu.Unlock()
	if !idle {
		return nil, refusal
	}
	if err := s.close(); err != nil {
		return nil, errors.Join(refusal, err)
	}
	return st.RDMA.Register(memory)
}

// TakeStage returns a stage for data to pass through, or an empty one. It never waits, as the peer for which another
// stage is held may never come. It may be shorter than wanted, so that a round of 16 receives all get one.
func (st *SegmentTable) TakeStage(wanted int) Stage {
	return st.takeScratch(wanted, func(blocks, free int) (least, most int) { return 1, min(blocks, max(free/8, 2)) })
}

// TakeWholeStage is TakeStage for all the bytes or none. It leaves half of the scratch free.
func (st *SegmentTable) TakeWholeStage(bytes int) Stage {
	return st.takeScratch(bytes, func(blocks, free int) (least, most int) { return blocks, min(blocks, free-scratchBlocks/2) })
}

func (st *SegmentTable) takeScratch(bytes int, allowed func(blocks, free int) (least, most int)) Stage {
	s := &st.scratch
	st.adopting.RLock()
	defer st.adopting.RUnlock()
	s.opening.Lock()
	defer s.opening.Unlock()
	if !st.openScratch() {
		return Stage{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	least, most := allowed((bytes+scratchBlock-1)/scratchBlock, bits.OnesCount64(^s.taken))
	for n := most; n >= least; n-- {
		for first := 0; first+n <= scratchBlocks; first++ {
			if run := (uint64(1)<<n - 1) << first; s.taken&run == 0 {
				s.taken |= run
				at := first * scratchBlock
				return Stage{raw.At(s.pages.Base(), scratchBytes)[at:][:n*scratchBlock], landingIn(s.region, int64(at)), s, run}
			}
		}
	}
	return Stage{}
}

// Locate returns the landing of b, if that lies in the stage.
func (s *Stage) Locate(b []byte) (_ Landing, within bool) {
	if !raw.Overlap(b, s.Bytes) {
		return Landing{}, false
	}
	return Landing{s.Addr, s.Key, s.Offset + int64(uintptr(raw.Data(b))-uintptr(raw.Data(s.Bytes)))}, true
}

// Release gives the stage back, and empties it. No peer may still write there.
func (s *Stage) Release() {
	if s.from != nil {
		s.from.mu.Lock()
		s.from.taken &^= s.blocks
		s.from.mu.Unlock()
		*s = Stage{}
	}
}

// closeScratch is called once every peer has been dropped.
func (st *SegmentTable) closeScratch() error {
	s := &st.scratch
	s.opening.Lock()
	defer s.opening.Unlock()
	return s.close()
}
