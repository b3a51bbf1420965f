package rma

import (
	"encoding/binary"
	"sync"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A packet is the payload of wire.Packet: a batch's small operations for one rank, as records of whole words.
//
//	          63          32 31        8 7    0
//	put:     | segment      | length    | kind | offset | data, padded |
//	get:     | segment      | length    | kind | offset |
//	atomic:  | segment      | code      | kind | offset | value | wanted value, for a compare-and-swap |
//	request: | handler      | length    | kind | argument count | arguments | payload, padded |
//	receipt: | handler      | 0         | kind | 0 |
//
//	scatter:    | segment   | 0         | kind | length | encoded pieces.Set | data, padded |
//	gather:     | segment   | 0         | kind | length | encoded pieces.Set |
//	accumulate: | segment   | code      | kind | length | encoded pieces.Set | data, padded |
//	put list:   | segment   | length    | kind | offsets' upper half, count | lower halves, padded | data, padded |
//	get list:   | segment   | length    | kind | offsets' upper half, count | lower halves, padded |
//
// A receipt follows a request that is too long to pack, and fails if that found its handler closed.
//
// The answer holds the results of its gets and fetching atomics, in order, and its first error.
const (
	putRecord = iota
	getRecord
	atomicRecord
	requestRecord
	receiptRecord
	scatterRecord
	gatherRecord
	accumulateRecord
	putListRecord
	getListRecord
)

const (
	// maxPacket bounds a packet that records share, and its results.
	maxPacket = 16 << 10
	// maxPacked is the longest data that is packed. More goes as a message of its own, which spares a copy.
	maxPacked = 1 << 10
)

func recordHead(kind, detail uint64, target uint32) uint64 {
	return kind | detail<<8 | uint64(target)<<32
}

func wordsFor(bytes int) int { return (bytes + 7) / 8 }

// packet is one being built, or waiting for its answer.
type packet struct {
	words       []uint64
	results     [][]byte // where each result goes; nil for the next of scattered
	resultBytes int
	senders     []Sender // of its requests, until it is sent

	scattered    []scattered
	descriptions []uint64
	decoder      pieces.Decoder
}

var packets = sync.Pool{New: func() any { return new(packet) }}

func (p *packet) fits(words, resultBytes int) bool {
	return len(p.words)+words <= maxPacket/8 && p.resultBytes+resultBytes <= maxPacket
}

func (p *packet) appendData(data []byte) {
	at := len(p.words)
	p.words = append(p.words, make([]uint64, wordsFor(len(data)))...)
	copy(raw.Bytes(p.words[at:]), data)
}

func (p *packet) expect(result []byte) {
	p.results = append(p.results, result)
	p.resultBytes += len(result)
}

// Receive implements engine.Receiver.
func (p *packet) Receive(payload []byte, err error) error {
	if len(payload) == p.resultBytes {
		scattered := p.scattered
		for _, result := range p.results {
			if result != nil {
				payload = payload[copy(result, payload):]
			} else {
				payload, scattered = payload[p.scatter(scattered[0], payload):], scattered[1:]
			}
		}
	} else if err == nil {
		err = wire.ErrMalformed
	}
	clear(p.results)
	clear(p.scattered)
	p.scattered, p.descriptions = p.scattered[:0], p.descriptions[:0]
	p.words, p.results, p.resultBytes = p.words[:0], p.results[:0], 0
	packets.Put(p)
	return err
}

// packetRun is the owner's progress through a packet. It outlives a delivery if replies fill their lane.
type packetRun struct {
	next    int // in words
	results []byte
	err     error
	decoder pieces.Decoder
}

func (run *packetRun) fail(err error) {
	if run.err == nil {
		run.err = err
	}
}

func (st *SegmentTable) servePacket(c *engine.Call) {
	if c.Lane != conduit.Request {
		c.Reject()
		return
	}
	run := &st.run
	if resumed := st.resumed[c.Peer]; resumed != nil {
		*run = *resumed
		delete(st.resumed, c.Peer)
	} else {
		run.next, run.results, run.err = 0, run.results[:0], nil
	}
	for words := raw.Words(c.Payload); run.next < len(words); {
		record := words[run.next:]
		if length := st.storeWords(record) + st.serveUpdates(record); length > 0 { // at most one is not 0
			run.next += length
			continue
		}
		length := st.serveRecord(c, run, record)
		if length == 0 || len(run.results) > maxResults {
			c.Reject()
			return
		}
		if run.next += length; record[0]&0xff == requestRecord && c.Postpone() {
			st.resumed[c.Peer] = new(*run)
			run.results = nil
			return
		}
	}
	c.Answer(run.results, run.err)
}

// storeWords does the puts of one word each, to one segment, with which words begins. It returns their length.
func (st *SegmentTable) storeWords(words []uint64) (length int) {
	head := words[0]
	if uint64(uint32(head)) != recordHead(putRecord, 8, 0) {
		return 0
	}
	desc := st.Mapped(st.ownAddr(head>>32, 0), 8)
	if desc == nil {
		return 0
	}
	for ; length+3 <= len(words) && words[length] == head && words[length+1] <= desc.size-8; length += 3 {
		binary.LittleEndian.PutUint64(desc.bytes(int64(words[length+1]), 8), words[length+2])
	}
	if desc.Closed() {
		return 0 // so that they are refused one by one
	}
	return length
}

// serveRecord does the first record of words, and returns its length, or 0 if it is malformed.
func (st *SegmentTable) serveRecord(c *engine.Call, run *packetRun, words []uint64) (length int) {
	if len(words) < 2 {
		return 0
	}
	kind, detail, target := words[0]&0xff, words[0]>>8&(1<<24-1), words[0]>>32
	a, bytes := st.ownAddr(target, words[1]), int(detail)
	switch {
	case kind == atomicRecord:
		return st.serveAtomicRecord(run, a, detail, words)
	case kind == scatterRecord || kind == gatherRecord || kind == accumulateRecord:
		return st.serveDescribed(run, words)
	case bytes > maxPacked:
		return 0
	case kind == putListRecord || kind == getListRecord:
		return st.serveList(run, words, bytes)
	case kind == putRecord && 2+wordsFor(bytes) <= len(words):
		run.fail(st.accessOwn("put", a, raw.Bytes(words[2:])[:bytes], true))
		return 2 + wordsFor(bytes)
	case kind == getRecord:
		at := len(run.results)
		run.results = append(run.results, make([]byte, bytes)...)
		run.fail(st.accessOwn("get", a, run.results[at:], false))
		return 2
	case kind == requestRecord && words[1] <= wire.MaxUserArgs && 2+int(words[1])+wordsFor(bytes) <= len(words):
		end := 2 + int(words[1])
		var payload []byte
		if bytes > 0 {
			payload = raw.Bytes(words[end:])[:bytes:bytes]
		}
		run.fail(st.Engine.RunHandler(c.Peer, conduit.Request, wire.HandlerID(target), words[2:end:end], payload))
		return end + wordsFor(bytes)
	case kind == receiptRecord:
		run.fail(st.Engine.CheckHandler(c.Peer, wire.HandlerID(target)))
		return 2
	}
	return 0
}

// accessOwn writes data at a, or reads it from there.
func (st *SegmentTable) accessOwn(operation string, a Addr, data []byte, write bool) error {
	desc := st.Mapped(a, uintptr(len(data)))
	if desc == nil {
		var err error
		if desc, err = st.owned(a, uint64(len(data))); err != nil {
			return accessError(operation, a, len(data), err)
		}
		defer desc.Unpin()
	}
	if write {
		copy(desc.bytes(a.Offset, len(data)), data)
	} else {
		copy(data, desc.bytes(a.Offset, len(data)))
	}
	if desc.Closed() {
		return accessError(operation, a, len(data), errSegmentClosed)
	}
	return nil
}

func (st *SegmentTable) serveAtomicRecord(run *packetRun, a Addr, code uint64, words []uint64) (length int) {
	x := decodeAtomic(code, 0, 0)
	length = x.recordLength()
	if length > len(words) || !Supported(x.Type, x.Op) {
		return 0
	}
	x.Value, x.Want = words[2], words[length-1]
	old, err := st.applyOwn(a, x)
	if err != nil {
		run.fail(atomicError(a, x, err))
	}
	if x.Fetch {
		run.results = append(run.results, raw.BytesOf(&old)[:x.Type.Size()]...)
	}
	return length
}

func (x Atomic) recordLength() int {
	if x.Op == CompareAndSwap {
		return 4
	}
	return 3
}
