package smp

import (
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
)

// sender is this rank's end of one outgoing lane.
type sender struct {
	writer
	box   *mailbox // the receiver's; nil before first contact
	watch watchBit
	fence atomic.Uint32
	next  atomic.Uint64 // the address of the next record, as a hint for Poll

	// A message that is too long for a record, or a reply that finds the ring full, waits in spill. While
	// backlogged is set the sender belongs to Poll; storing it publishes the sender to its next user.
	backlogged atomic.Bool
	spill      *raw.Loan
	unsent     []byte
}

// Send copies a message into the peer's ring, or returns false if the lane is full.
func (c *endpoint) Send(peer int, lane conduit.Lane, head []uint64, payload []byte) bool {
	slot := int(c.slots[peer])
	s := &c.senders[slot][lane&1]
	if s.backlogged.Load() {
		return false
	}
	if s.box == nil {
		c.contact(s, slot, lane)
	}
	length := 8*len(head) + len(payload)
	if length <= maxRecord(int(s.size)) {
		if p := s.reserve(length); p != nil {
			for i, word := range head {
				*(*uint64)(unsafe.Add(p, 8*i)) = word
			}
			if len(payload) > 0 {
				copy(raw.At(unsafe.Add(p, 8*len(head)), len(payload)), payload)
			}
			s.commit(length, 0)
			raw.StoreRelease(&s.next, uint64(uintptr(s.at(s.tail))))
			raw.Fence(&s.fence)
			if !s.watch.isSet() {
				s.askForWatch()
			}
			s.box.wake()
			return true
		}
		if lane == conduit.Request {
			return false
		}
	}
	c.sendInParts(s, head, payload)
	return true
}

// CanReply reports whether the reply lane to peer has no backlog.
func (c *endpoint) CanReply(peer int) bool {
	return !c.senders[c.slots[peer]][conduit.Reply].backlogged.Load()
}

func (c *endpoint) contact(s *sender, slot int, lane conduit.Lane) {
	s.ring = c.layout.ring(c.slot, slot, lane)
	s.box = c.layout.mailbox(slot)
	s.watch = c.layout.watchBit(c.slot, slot, lane)
}

func (c *endpoint) sendInParts(s *sender, head []uint64, payload []byte) {
	s.spill = raw.Borrow(8*len(head) + len(payload))
	s.unsent = append(append(s.spill.Bytes()[:0], raw.Bytes(head)...), payload...)
	s.writeParts()
	if s.spill != nil {
		c.backlogs.Add(1)
		s.backlogged.Store(true)
		c.box.wake() // room may have come, and been announced, before there was a backlog to see
	}
}

// writeParts writes as much of the spilled message as fits, and reports whether any did.
func (s *sender) writeParts() (wrote bool) {
	for len(s.unsent) > 0 {
		length, flags := len(s.unsent), uint64(0)
		if most := maxRecord(int(s.size)); length > most {
			length, flags = most, flagMore
		}
		p := s.reserve(length)
		if p == nil {
			break
		}
		s.unsent = s.unsent[copy(raw.At(p, length), s.unsent):]
		s.commit(length, flags)
		wrote = true
	}
	if len(s.unsent) == 0 {
		s.spill.Return(nil)
		s.spill, s.unsent = nil, nil
	}
	if wrote {
		raw.Fence(&s.fence)
		if !s.watch.isSet() {
			s.askForWatch()
		}
		s.box.wake()
	}
	return wrote
}

func (c *endpoint) pumpBacklogs() (worked bool) {
	for slot := range c.senders {
		for lane := range c.senders[slot] {
			if s := &c.senders[slot][lane]; s.backlogged.Load() && s.writeParts() {
				worked = true
				if s.spill == nil {
					s.backlogged.Store(false)
					c.backlogs.Add(-1)
				}
			}
		}
	}
	return worked
}
