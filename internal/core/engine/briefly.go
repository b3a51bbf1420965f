package engine

import (
	"sync/atomic"

	"github.com/gogex/gogex/internal/sys/raw"
)

// briefPolls lasts a few round trips in shared memory.
const briefPolls = 256

// PollBriefly goes before a wait that is likely to be short. It polls until done is set or anything comes, with no pause and under
// one hold of the progress lock.
//
// If done is an answer to what has only just been sent, it cannot have come. Looking for it would then take from its sender
// the cache line that it is about to write, so the first poll is put off.
func (e *Engine) PollBriefly(done *atomic.Uint64, answer bool) {
	if done.Load() != 0 || e.pacer.RanksPerCPU > 1 || e.followers.Load() != 0 {
		return
	}
	if answer {
		raw.Relax()
		raw.Relax()
	}
	if !e.tryLock() {
		return
	}
	defer e.endBriefPolls()
	e.takeLease()
	for polls := 0; polls < briefPolls && done.Load() == 0 && e.stalls.Load() == 0 && !e.stopped.Load(); polls++ {
		worked := false
		for _, c := range e.Conduits {
			worked = c.Poll(e.sink) || worked
		}
		if worked {
			return
		}
	}
}

func (e *Engine) endBriefPolls() {
	e.endPoll()
	e.leave()
}
