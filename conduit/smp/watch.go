package smp

import (
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/conduit"
)

// A poll looks only at the rings that are watched, so its cost follows the peers that are sending, and not all that
// ever have. A sender publishes a record, fences, and sets the ring's bit if it finds it clear. A receiver clears the
// bit, and then looks at the ring once more. So one of the two sees what the other did.
const (
	// fewRings cost a poll so little that they stay watched.
	fewRings = 16
	// sweepEvery is how many polls a ring must be silent for. So many looks cost more than watching it again does.
	sweepEvery = 1024
)

// watchBit is a ring's bit in its receiver's bitmap.
type watchBit struct {
	word *atomic.Uint64
	mask uint64
}

func (l layout) watchBit(from, to int, lane conduit.Lane) watchBit {
	bit := 2*from + int(lane)
	return watchBit{&l.bitmap(to)[bit/64], 1 << (bit % 64)}
}

func (b watchBit) isSet() bool { return b.word.Load()&b.mask != 0 }

func (s *sender) askForWatch() {
	s.watch.word.Or(s.watch.mask)
	s.box.contacts.Add(1)
}

// adopt watches the rings whose senders have asked for that.
func (c *endpoint) adopt() {
	c.contacts = c.box.contacts.Load()
	bitmap := c.layout.bitmap(c.slot)
	for i := range bitmap {
		fresh := bitmap[i].Load() &^ c.adopted[i]
		c.adopted[i] |= fresh
		for ; fresh != 0; fresh &= fresh - 1 {
			c.watched = append(c.watched, c.receiver(64*i+bits.TrailingZeros64(fresh)))
		}
	}
}

func (c *endpoint) receiver(bit int) *receiver {
	if c.receivers[bit] == nil {
		slot, lane := bit/2, conduit.Lane(bit%2)
		c.receivers[bit] = &receiver{
			reader:   reader{ring: c.layout.ring(slot, c.slot, lane)},
			peer:     c.ranks[slot],
			lane:     lane,
			replies:  &c.senders[slot][conduit.Reply],
			opposite: &c.senders[slot][lane^1],
			same:     &c.senders[slot][lane],
			box:      c.layout.mailbox(slot),
			bit:      bit,
		}
	}
	return c.receivers[bit]
}

// sweep stops watching the rings that have delivered nothing since the last sweep, and are empty.
func (c *endpoint) sweep() {
	c.polls = 0
	bitmap := c.layout.bitmap(c.slot)
	c.watched = slices.DeleteFunc(c.watched, func(r *receiver) bool {
		if r.head != r.swept {
			r.swept = r.head
			return false
		}
		i, mask := r.bit/64, uint64(1)<<(r.bit%64)
		bitmap[i].And(^mask)
		if _, ok := r.peek(); ok {
			bitmap[i].Or(mask)
			return false
		}
		c.adopted[i] &^= mask
		return true
	})
}
