package gex

import (
	"container/list"
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/core/pending"
)

const (
	// offerAfter is the silence after which a waiter must show that it is alive. A lock that went to a dead waiter would be
	// lost, as nobody could tell whether it had been used. A waiter that has been silent so long has parked, and so the
	// round trip adds little.
	offerAfter = time.Millisecond
	// noticeEvery is how often waiters are told who holds them up, if that has changed.
	noticeEvery = 200 * time.Millisecond
)

// A lockTicket is a member's request for a lock.
type lockTicket struct {
	member int
	id     pending.ID
}

// lockState is that of a lock which is not free.
type lockState struct {
	holder  lockTicket
	offered bool       // the holder has yet to accept
	queue   *list.List // of lockTicket; nil until one has waited
}

// lockHome serves a member's locks, under Locks.mu. Each request takes constant time.
type lockHome struct {
	*Locks
	taken     map[int]lockState
	abandoned map[int]error
	waiting   map[lockTicket]*list.Element
	heard     map[int]time.Time // by member: its latest message while any request was waiting
	changed   map[int]struct{}  // the locks that notify is to look at
	noticing  bool              // notify is due
	retired   error
}

func (h *lockHome) open(l *Locks) {
	*h = lockHome{
		Locks: l, taken: map[int]lockState{}, abandoned: map[int]error{}, waiting: map[lockTicket]*list.Element{},
		heard: map[int]time.Time{}, changed: map[int]struct{}{},
	}
}

// serve returns the answer, if there is one to give at once.
func (h *lockHome) serve(from int, m lockMessage) (answer lockMessage, owed bool) {
	answer = lockMessage{kind: lockAnswer, index: m.index, id: m.id}
	lock, taken := h.taken[m.index]
	own, named := lockTicket{from, m.id}, lockTicket{from, pending.ID(m.value)}
	switch {
	case h.retired != nil:
		answer.err, owed = h.retired, m.id != 0
	case m.kind == lockRelease:
		h.release(m.index, named)
		owed = m.id != 0
	case m.kind == lockAbandon:
		if lock.holder == named && taken {
			h.abandon(m.index, fmt.Errorf("its holder, %s, has %w the Locks or its client without unlocking it", h.members.Name(from), ErrClosed))
		}
	case m.kind == lockAccept:
		if owed = lock.holder == own && lock.offered; owed {
			lock.offered = false
			h.taken[m.index] = lock
		}
	case !taken:
		if answer.err, owed = h.abandoned[m.index], true; answer.err == nil {
			h.taken[m.index] = lockState{holder: own}
			h.engine.Expect(h.members.JobRank(from), 1) // so that a holder that falls silent is found
		}
	case m.kind == lockTry:
		answer.kind, owed = lockBusy, true
		h.change(m.index) // or a loop of tries would never learn that the holder has left
	default:
		h.enqueue(m.index, lock, own)
	}
	if from != h.rank && len(h.waiting) > 0 {
		h.heard[from] = time.Now()
	}
	return answer, owed
}

func (h *lockHome) enqueue(index int, lock lockState, t lockTicket) {
	if lock.queue == nil {
		lock.queue = list.New()
		h.taken[index] = lock
	}
	h.waiting[t] = lock.queue.PushBack(t)
	h.change(index)
}

// release ends a request, whether it holds the lock, waits for it or has been refused.
func (h *lockHome) release(index int, t lockTicket) {
	switch lock, taken := h.taken[index]; {
	case taken && lock.holder == t:
		h.passOn(index)
	case lock.queue != nil && h.waiting[t] != nil:
		h.dequeue(lock, h.waiting[t])
		h.change(index)
	}
}

func (h *lockHome) dequeue(lock lockState, place *list.Element) lockTicket {
	t, _ := lock.queue.Remove(place).(lockTicket)
	delete(h.waiting, t)
	return t
}

func (lock lockState) contended() bool { return lock.queue != nil && lock.queue.Len() > 0 }

func (h *lockHome) passOn(index int) {
	lock := h.taken[index]
	if !lock.contended() {
		h.free(index)
		return
	}
	h.engine.Expect(h.members.JobRank(lock.holder.member), -1)
	lock.holder = h.dequeue(lock, lock.queue.Front())
	next, grant := lock.holder.member, lockMessage{kind: lockAnswer, index: index, id: lock.holder.id}
	h.engine.Expect(h.members.JobRank(next), 1)
	if lock.offered = next != h.rank && time.Since(h.heard[next]) > offerAfter; lock.offered {
		grant.kind = lockOffer
	}
	if h.taken[index] = lock; lock.contended() {
		h.change(index)
	}
	h.send(next, grant)
}

func (h *lockHome) free(index int) {
	h.engine.Expect(h.members.JobRank(h.taken[index].holder.member), -1)
	delete(h.taken, index)
	delete(h.changed, index)
}

// abandon refuses all who wait for a lock, and all who ever will.
func (h *lockHome) abandon(index int, cause error) {
	lock := h.taken[index]
	refuse := func(t lockTicket) {
		h.send(t.member, lockMessage{kind: lockAnswer, index: index, id: t.id, err: cause})
	}
	h.free(index)
	if h.abandoned[index] = cause; lock.offered {
		refuse(lock.holder)
	}
	for lock.contended() {
		refuse(h.dequeue(lock, lock.queue.Front()))
	}
}

func (h *lockHome) lost(member int, cause error) {
	for index, lock := range h.taken {
		if lock.queue != nil {
			for place := lock.queue.Front(); place != nil; {
				t, _ := place.Value.(lockTicket)
				if place = place.Next(); t.member == member {
					h.release(index, t)
				}
			}
		}
		if lock.holder.member == member && lock.offered {
			h.passOn(index)
		} else if lock.holder.member == member {
			h.abandon(index, fmt.Errorf("its holder is dead: %w", cause))
		}
	}
}

func (h *lockHome) retire(cause error) {
	for index := range h.taken {
		h.abandon(index, cause)
	}
	h.retired = cause
}

func (h *lockHome) change(index int) {
	if h.changed[index] = struct{}{}; !h.noticing {
		h.noticing = true
		time.AfterFunc(noticeEvery, h.notify)
	}
}

// notify tells each member's first waiter who holds the lock, and asks after the holders. It sends nothing while nothing
// changes, since any message would hide a deadlock.
func (h *lockHome) notify() {
	holders, told := map[int]bool{}, map[int]bool{}
	h.mu.Lock()
	for index := range h.changed {
		lock := h.taken[index]
		if holders[lock.holder.member] = true; lock.queue == nil {
			continue
		}
		clear(told)
		for place := lock.queue.Front(); place != nil && len(told) < h.members.Size(); place = place.Next() {
			if t, _ := place.Value.(lockTicket); !told[t.member] {
				told[t.member] = true
				h.send(t.member, lockMessage{kind: lockHolder, index: index, id: t.id, value: uint64(lock.holder.member)})
			}
		}
	}
	h.changed, h.noticing = map[int]struct{}{}, false
	h.mu.Unlock()
	for holder := range holders {
		h.service.AskAfter(holder)
	}
}
