package collective

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

// A quick step is one at which everyone waits for everyone, and has at most a word to say. It goes through cache lines
// that lie together, one for each member, so that a member which has just been given the CPU touches one page and not
// one for each slot.
//
// The entry is published too, but is read only by a member that has waited long, to see whether the others are in
// some other call. Team.endCall wakes the sleepers.

const (
	// quickBytes is the data that fits a line.
	quickBytes = 8
	// A step takes this many looks, with a yield before each where ranks outnumber CPUs, before it waits in the
	// usual way.
	quickSpins, quickYields = 512, 4
)

// quickLine is one of a member's two, which it uses in turn.
type quickLine struct {
	stamp   atomic.Uint64 // the hash of all steps' calls, this one's too, made odd; publishes word
	word    uint64
	awaited atomic.Uint64 // in the first, while parked at any step: the step, and in the low half two more than whom it waits for
	_       [8]byte
}

// awaited returns the word in which a parked member says what it waits for. It lies in a quick line so that reading
// everyone's does not touch a page for each.
func (b *shmTeam) awaited(member int) *atomic.Uint64 { return &b.quick[member][0].awaited }

// runAlone does a barrier or the allreduce of a word for a caller that has claimed the team. It does what
// Team.execute and runQuick would, without the layers between, which cost as much as the exchange itself.
func (b *shmTeam) runAlone(ctx context.Context, call *Call, dst, src []byte) error {
	t := b.team
	signature := call.Signature()
	raw.StoreRelease(&t.number, t.number.Load()+1)
	stamp := b.publishQuick(signature, wordOf(src))
	t.signature.what, t.signature.elem, t.signature.count = signature.what, signature.elem, signature.count
	if len(src) > 0 {
		call.setReducer(&t.reducer, len(b.words))
	}
	if !b.spinQuick() {
		return b.finishAlone(ctx, *call, stamp, dst)
	}
	b.reduceWords(dst)
	if t.endCall() {
		go t.work()
	}
	return nil
}

func (b *shmTeam) finishAlone(ctx context.Context, call Call, stamp uint64, dst []byte) error {
	t, returned := b.team, false
	defer t.leave(&returned)
	t.ctx, t.call = ctx, call
	err := b.awaitQuick(stamp)
	if returned = true; err != nil {
		return t.Fail(call, err)
	}
	b.reduceWords(dst)
	return nil
}

func (b *shmTeam) runQuick(kind Kind, dst, src []byte) error {
	if stamp := b.publishQuick(b.team.signature, wordOf(src)); !b.spinQuick() {
		if err := b.awaitQuick(stamp); err != nil {
			return err
		}
	}
	if kind != AllGather {
		b.reduceWords(dst)
		return nil
	}
	for member := range b.words {
		copy(dst[member*len(src):][:len(src)], raw.BytesOf(&b.words[member]))
	}
	return nil
}

func wordOf(src []byte) (word uint64) {
	if len(src) > 0 {
		raw.Move(unsafe.Pointer(&word), raw.Data(src), uintptr(len(src)))
	}
	return word
}

// reduceWords sets dst, which does not escape, to the reduction of b.words.
func (b *shmTeam) reduceWords(dst []byte) {
	if len(dst) > 0 {
		b.team.reducer.FoldWords(b.words, b.leaves, len(dst))
		raw.Move(raw.Data(dst), unsafe.Pointer(&b.words[0]), uintptr(len(dst)))
	}
}

// publishQuick begins a quick step, and returns its entry's stamp.
func (b *shmTeam) publishQuick(s Signature, word uint64) (stamp uint64) {
	t := b.team
	history, turn := s.extend(b.history), b.quickTurn^1
	t.job.engine.Race.Release(b.key, b.step+1)
	stamp = b.publish(s) // first, so that whoever sees the line counts this member as present
	line := &b.quick[b.rank][turn&1]
	line.word = word
	raw.StoreRelease(&line.stamp, history|1)
	b.history, b.quickTurn, b.quickStamp, b.words[b.rank] = history, turn, history|1, word
	b.next, b.last = 0, len(b.quick)
	return stamp
}

// spinQuick reports whether the step completes shortly, leaving every member's word in b.words.
func (b *shmTeam) spinQuick() bool {
	spins := quickSpins
	if b.crowded {
		spins = 0
	}
	for yields := 0; !b.checkQuick(spins); yields++ {
		if !b.crowded || yields == quickYields || !b.team.job.engine.YieldUntimed(&b.yields) {
			return false
		}
	}
	b.synced = b.step
	b.team.job.engine.Race.Acquire(b.key, b.step)
	return true
}

func (b *shmTeam) awaitQuick(stamp uint64) error {
	if err := b.await(everyone, stamp); err != nil {
		return err
	}
	b.synced = b.step
	b.team.job.engine.Race.Acquire(b.key, b.step)
	return nil
}

// checkQuick moves b.next past the lines that come within some further looks, and reports whether all have.
func (b *shmTeam) checkQuick(spins int) bool {
	quick, me, turn, want := b.quick, b.rank, b.quickTurn&1, b.quickStamp
	for member := b.next; member < len(quick); member++ {
		if member == me {
			continue
		}
		line := &quick[member][turn]
		for ; line.stamp.Load() != want; spins-- {
			if spins <= 0 {
				b.next = member
				return false
			}
		}
		b.words[member] = line.word
	}
	b.next = len(quick)
	return true
}

// auditQuick looks for a member whose line will never come.
func (b *shmTeam) auditQuick(stamp uint64) error {
	next := b.next
	err := b.check(stamp)
	b.next = next
	b.checkQuick(0)
	return err
}
