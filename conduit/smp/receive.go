package smp

import (
	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

// burst is the most records that one ring delivers in a Poll, so that a flood cannot starve the others.
const burst = 64

// receiver is this rank's end of one incoming lane.
type receiver struct {
	reader
	peer    int
	lane    conduit.Lane
	replies *sender  // this rank's reply lane to the peer
	box     *mailbox // the peer's

	opposite     *sender // this rank's other lane to the peer
	oppositeNext uint64
	same         *sender // and its own lane of the same sort
	sameNext     uint64
	streaming    bool // the last poll found a record

	parts reassembly.Buffer // of a message that spans records

	bit   int    // in the mailbox's bitmap
	swept uint64 // head at the last sweep
}

// Poll delivers what has arrived, and moves on what was waiting for room.
func (c *endpoint) Poll(sink conduit.Sink) (worked bool) {
	if c.box.contacts.Load() != c.contacts {
		c.adopt()
	}
	if len(c.watched) > fewRings {
		if c.polls++; c.polls == sweepEvery {
			c.sweep()
		}
	}
	if c.backlogs.Load() != 0 {
		worked = c.pumpBacklogs()
	}
	for _, r := range c.watched {
		if _, ok := r.peek(); !ok {
			r.streaming = false
		} else if r.drain(sink) {
			worked = true
		}
	}
	return worked
}

func (r *receiver) drain(sink conduit.Sink) (worked bool) {
	limit := burst
	// One short message has gone back on this lane since the last came, so the two ranks are taking turns.
	next := r.same.next.Load()
	inTurns := next == r.sameNext+line
	if r.sameNext = next; inTurns {
		raw.PrefetchForWrite(next)
	}
	if !r.streaming || inTurns {
		// Looking for a second record is likely to miss the cache, and someone may be waiting for just the first.
		limit, r.streaming = 1, true
		// If the last message led to one the other way, so will this. Fetching the line for it overlaps the handler.
		if next := r.opposite.next.Load(); next != r.oppositeNext {
			r.oppositeNext = next
			raw.PrefetchForWrite(next)
		}
	}
	for range limit {
		word, ok := r.peek()
		if !ok || r.lane == conduit.Request && r.replies.backlogged.Load() {
			break
		}
		worked = true
		switch {
		case word&flagSkip != 0:
		case word&flagMore == 0 && r.parts.Limit() == 0:
			ok = sink.Deliver(r.peer, r.lane, r.body(word))
		default:
			ok = r.assemble(sink, word)
		}
		if !ok {
			break
		}
		if r.advance(word) {
			r.box.wake()
		}
	}
	return worked
}

// assemble takes one record of a message that spans several, and reports whether it has done with the record.
func (r *receiver) assemble(sink conduit.Sink, word uint64) bool {
	if r.parts.Limit() == 0 {
		r.parts = reassembly.Pooled(conduit.MaxMessage)
	}
	grown := r.parts // a copy, since the last record of a refused request comes again
	if grown.Add(r.body(word)); word&flagMore != 0 {
		r.parts = grown
		return true
	}
	if !sink.Deliver(r.peer, r.lane, grown.Bytes()) {
		return false
	}
	r.parts.Release()
	return true
}
