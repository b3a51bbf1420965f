package reliable

import "time"

const (
	// maxAckDelay is how long an acknowledgement waits for data to ride on.
	maxAckDelay = 100 * time.Microsecond
	// An acknowledgement is due at once after this many datagrams, or this many bytes.
	ackEvery, ackEveryBytes = 64, 96 << 10
	// maxEarlyRanges bounds the gaps that are tracked. A datagram that would make another is dropped.
	maxEarlyRanges = 4096

	atOnce = time.Duration(1)
)

type receiver struct {
	next   uint64 // the first byte that has not been delivered
	early  ranges // bytes beyond it that have arrived
	stream buffer // holds them

	echo      uint64
	echoAt    time.Duration
	reordered bool
	window    uint32
	choked    bool

	ackAt                 time.Duration // zero if nothing is owed
	unacked, unackedBytes int
}

func (r *receiver) admits(offset uint64, length int) bool {
	return length == 0 || offset <= r.next ||
		offset-r.next <= MaxSpan-uint64(length) && (len(r.early) < maxEarlyRanges || r.early.touches(Range{offset, offset + uint64(length)}))
}

func (r *receiver) receive(now time.Duration, h *Header, data []byte) (fresh []byte) {
	if h.last() > r.echo {
		r.echo, r.echoAt = h.last(), now
	} else {
		r.reordered = true
	}
	if len(data) == 0 && h.Flags&Urgent == 0 {
		return nil
	}
	r.unacked += 1 + h.More
	r.unackedBytes += len(data)
	end := h.Offset + uint64(len(data))
	switch {
	case h.Flags&Urgent != 0 || h.Offset != r.next || len(r.early) > 0 || r.unacked >= ackEvery || r.unackedBytes >= ackEveryBytes:
		r.ackAt = atOnce
	case r.ackAt == 0:
		r.ackAt = now + maxAckDelay
	}
	switch {
	case len(data) == 0 || end <= r.next:
	case h.Offset <= r.next:
		fresh, r.next = data[r.next-h.Offset:], end
	default:
		r.stream.write(h.Offset, data)
		r.early.add(Range{h.Offset, end})
	}
	return fresh
}

func (r *receiver) buffered() []byte {
	if len(r.stream.blocks) == 0 {
		return nil
	}
	r.early.dropBefore(r.next)
	if len(r.early) == 0 {
		r.stream.clear()
		if cap(r.early) > keptEntries {
			r.early = nil
		}
		return nil
	}
	r.stream.dropBefore(r.next)
	if r.early[0].Start > r.next {
		return nil
	}
	run := r.stream.run(r.next, int(r.early[0].End-r.next))
	r.next += uint64(len(run))
	return run
}

func (r *receiver) acked() { r.ackAt, r.unacked, r.unackedBytes = 0, 0, 0 }
