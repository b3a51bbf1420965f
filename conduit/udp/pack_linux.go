package udp

import (
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// A long message goes from its sender's memory into datagrams in one pass, which also seals it. Those batches are then kept
// as the copy from which to send again. Only after a loss is one opened, and its data stored in the stream.

// A loan is the end of a stream, which is still in the memory of Send's caller. That may be a stack, so a loan is never
// put in the heap.
type loan struct {
	parts      [3][]byte
	start, end uint64
	saved      uint64 // what lies before is in the stream or in a kept batch
}

func lend(conn *reliable.Conn, frame, payload, padding []byte) loan {
	n := len(frame) + len(payload) + len(padding)
	start := conn.Reserve(n)
	return loan{[3][]byte{frame, payload, padding}, start, start + uint64(n), start}
}

// bytes returns from 1 to n of the stream's bytes at an offset. l may be nil.
func (l *loan) bytes(conn *reliable.Conn, offset uint64, n int) []byte {
	if l == nil {
		return conn.Stored(offset, n)
	}
	if offset < l.start {
		return conn.Stored(offset, int(min(uint64(n), l.start-offset)))
	}
	at, i := int(offset-l.start), 0
	for ; at >= len(l.parts[i]); i++ {
		at -= len(l.parts[i])
	}
	return l.parts[i][at:min(at+n, len(l.parts[i]))]
}

// store copies into the stream what is not yet saved before an offset.
func (l *loan) store(conn *reliable.Conn, end uint64) {
	for l.saved < end {
		part := l.bytes(conn, l.saved, int(end-l.saved))
		conn.Store(l.saved, part)
		l.saved += uint64(len(part))
	}
}

// pack makes a batch of the run of n bytes that p.header describes. All its datagrams but the last are of the path's full
// size, as GSO needs.
func (c *endpoint) pack(p *peer, l *loan, n int) *batch {
	h, b, mss, overhead := &p.header, newBatch(), p.mss(), p.out.overhead()
	run, key := reliable.Range{Start: h.Offset, End: h.Offset + uint64(n)}, p.out.sealingKey(h.Number)
	p.kept.restore(&p.conn, run, overhead)
	switch {
	case l == nil || run.End <= l.saved:
	case n < batchWorth: // too little to tie up a batch for
		l.store(&p.conn, run.End)
	default:
		b.holds, b.key, l.saved = run, key, run.End
	}

	envelope{sender: c.config.Rank, kind: kindStream, number: h.Number}.encode(b.bytes, p.tag)
	encodeHeader(b.bytes[envelopeSize:], h)
	b.add(dataAt + min(n, mss) + overhead)
	for at := mss; at < n; at += mss {
		header := (*[dataAt]byte)(b.data())
		*header = [dataAt]byte(b.bytes)
		le.PutUint64(header[numberAt:], h.Number+uint64(b.count))
		le.PutUint64(header[offsetAt:], h.Offset+uint64(at))
		b.add(dataAt + min(n-at, mss) + overhead)
	}

	var texts [16]simd.Text // on the stack, for the loan's sake
	var source []byte
	for i, offset := 0, run.Start; i < b.count; i++ {
		t := &texts[i%len(texts)]
		t.Dst = describe(t, b.datagram(i))
		t.Src = t.Dst[:len(t.Dst)-overhead]
		for at := 0; at < len(t.Src); {
			if len(source) == 0 {
				source = l.bytes(&p.conn, offset, int(run.End-offset))
			}
			taken := min(len(t.Src)-at, len(source))
			if taken == len(t.Src) {
				t.Src = source[:taken]
			} else { // it lies in several places, so it is gathered and then sealed where it is
				copy(t.Src[at:], source)
			}
			at, offset, source = at+taken, offset+uint64(taken), source[taken:]
		}
		if filled := i%len(texts) + 1; filled == len(texts) || i == b.count-1 {
			protect(key, texts[:filled])
		}
	}
	return b
}

// keptBatches lists those that hold data which has not been acknowledged, in the stream's order.
type keptBatches struct{ first, last *batch }

func (k *keptBatches) add(b *batch) {
	if k.first == nil {
		k.first = b
	} else {
		k.last.next = b
	}
	k.last = b
}

// remove releases the batch after previous, or the first if that is nil, and returns the next.
func (k *keptBatches) remove(previous *batch) *batch {
	link := &k.first
	if previous != nil {
		link = &previous.next
	}
	b := *link
	if *link = b.next; b == k.last {
		k.last = previous
	}
	b.release()
	return *link
}

func (k *keptBatches) dropBefore(offset uint64) {
	for k.first != nil && k.first.holds.End <= offset {
		k.remove(nil)
	}
}

// restore stores in the stream the data of each batch that has some of a run's.
func (k *keptBatches) restore(conn *reliable.Conn, run reliable.Range, overhead int) {
	if k.last == nil || run.Start >= k.last.holds.End {
		return
	}
	var previous *batch
	scratch := newBatch()
	defer scratch.release()
	for b := k.first; b != nil && b.holds.Start < run.End; {
		if b.holds.End <= run.Start {
			previous, b = b, b.next
			continue
		}
		for i, offset := 0, b.holds.Start; i < b.count; i++ {
			var texts [1]simd.Text
			t := &texts[0]
			t.Src = describe(t, b.datagram(i))
			t.Dst = scratch.bytes[:len(t.Src)-overhead] // not in place: the transmitter may yet have to send it
			if verify(b.key, texts[:]); !t.Genuine {
				panic("udp: a datagram has changed in this rank's memory")
			}
			conn.Store(offset, t.Dst)
			offset += uint64(len(t.Dst))
		}
		b = k.remove(previous)
	}
}
