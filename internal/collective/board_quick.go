package collective

import (
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/raw"
)

// A quick step is one at which everyone waits for everyone, and has at most a word to say. It goes through slots
// that lie close together: two members share a cache line, so the transfer that lets one write also shows it the
// other's news, and a member that has just been given the CPU touches one page and not one for each desk.
//
// The entry is published too, but is read only by a member that has waited long, to see whether the others are in
// some other call.

// quickBytes is the data that fits a slot.
const quickBytes = 8

// quickSlot is one of a member's two, which it uses in turn.
type quickSlot struct {
	stamp atomic.Uint64 // the hash of all steps' calls, this one's too, made odd; publishes word
	word  uint64
}

// quickStep publishes a word, and leaves every member's in b.words.
func (b *board) quickStep(word uint64) error {
	t := b.team
	history := t.signature.extend(b.history)
	b.quickTurn ^= 1
	b.quickStamp, b.words[t.rank] = history|1, word
	t.job.engine.Race.Release(t.key, b.step+1)
	slot := &b.quick[t.rank][b.quickTurn&1]
	slot.word = word
	raw.StoreRelease(&slot.stamp, history|1)
	stamp := b.publish()
	b.history = history
	return b.finishStep(everyone, stamp)
}

// checkQuick moves b.next past the slots that have come.
func (b *board) checkQuick() {
	for ; b.next < b.last; b.next++ {
		if b.next != b.team.rank {
			slot := &b.quick[b.next][b.quickTurn&1]
			if slot.stamp.Load() != b.quickStamp {
				return
			}
			b.words[b.next] = slot.word
		}
	}
}

// auditQuick looks for a member whose slot will never come.
func (b *board) auditQuick(stamp uint64) error {
	next := b.next
	err := b.check(stamp)
	b.next = next
	b.checkQuick()
	return err
}

func (b *board) runQuick(pattern pattern, dst, src []byte) error {
	var word uint64
	raw.Move(unsafe.Pointer(&word), raw.Data(src), uintptr(len(src)))
	if err := b.quickStep(word); err != nil {
		return err
	}
	if pattern == collect {
		for member := range b.words {
			copy(dst[member*len(src):][:len(src)], raw.BytesOf(&b.words[member]))
		}
		return nil
	}
	for member := range b.leaves {
		b.leaves[member] = unsafe.Pointer(&b.words[member])
	}
	b.team.reducer.fold(dst, b.leaves, 0)
	return nil
}
