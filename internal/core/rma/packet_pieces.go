package rma

import (
	"slices"
	"unsafe"

	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// The records that stand for many pieces. Their data is packed, and the owner scatters, gathers or accumulates it in one loop.
// A long transfer is many records, each whole in itself, so the two ranks work on it at once. One may have a packet to itself
// that is longer than maxPacket.

// maxResults bounds a packet's results, so that an error fits behind them.
const maxResults = wire.MaxPayload - wire.MaxError

// recordRoom returns how long a record for a rank should be at most, in bytes.
func (b *Batch) recordRoom(rank int) int {
	return max(b.Table.Engine.Route(rank).Piece(), maxPacket) &^ 7
}

// extend adds words for so many bytes, and returns those. They are not zeroed, but for the padding.
func (p *packet) extend(bytes int) []byte {
	at, n := len(p.words), wordsFor(bytes)
	p.words = slices.Grow(p.words, n)[:at+n]
	p.words[at+n-1] = 0
	return raw.Bytes(p.words[at:])[:bytes]
}

// describe adds a record's head and its description.
func (p *packet) describe(head uint64, set pieces.Set) {
	p.words = append(p.words, head, uint64(set.EncodedLen()))
	set.Encode(p.extend(set.EncodedLen()))
}

// describedBytes is the most that a record takes besides its data and its list.
const describedBytes = 3*8 + pieces.MaxEncodedHead

// packWrite adds the records of a scatter or an accumulate, and does not keep src.
func (b *Batch) packWrite(dst *SegmentDesc, head uint64, src []byte, set pieces.Set) {
	rank := dst.id.Rank()
	room := b.recordRoom(rank) - describedBytes
	if set.Listed() && set.Run+8 <= room {
		room = room / (set.Run + 8) * set.Run
	}
	for done := 0; done < set.Bytes(); {
		some := set.Part(done, room)
		done += some.Bytes()
		there := some.Scatter()
		p := b.room(rank, 2+there.EncodedLen()/8+wordsFor(some.Bytes()), 0)
		p.describe(head, there)
		pieces.Copy(p.extend(some.Bytes()), src, some.Gather())
	}
}

// packRead adds the records of a gather, and keeps dst.
func (b *Batch) packRead(dst []byte, src *SegmentDesc, set pieces.Set) {
	rank := src.id.Rank()
	room := min(b.recordRoom(rank), maxResults)
	if set.Listed() {
		room = min(room, (room-describedBytes)/8*set.Run)
	}
	for done := 0; done < set.Bytes(); {
		some := set.Part(done, room)
		done += some.Bytes()
		there := some.Gather()
		p := b.room(rank, 2+there.EncodedLen()/8, some.Bytes())
		p.describe(recordHead(gatherRecord, 0, src.id.Number()), there)
		if packed, _ := some.Packed(); packed {
			p.expect(dst[some.First().Dst:][:some.Bytes()])
		} else {
			p.expectScattered(dst, some.Scatter())
		}
	}
}

// A scattered is a result that does not lie end to end. Its pieces are kept encoded, since the caller's may lie on its stack.
type scattered struct {
	dst      []byte
	from, to int // in the packet's descriptions
}

func (p *packet) expectScattered(dst []byte, set pieces.Set) {
	from, n := len(p.descriptions), set.EncodedLen()/8
	p.descriptions = slices.Grow(p.descriptions, n)[:from+n]
	set.Encode(raw.Bytes(p.descriptions[from:]))
	p.results, p.scattered = append(p.results, nil), append(p.scattered, scattered{dst, from, from + n})
	p.resultBytes += set.Bytes()
}

// scatter takes the result with which a payload begins, and returns its length.
func (p *packet) scatter(s scattered, payload []byte) int {
	set, _ := p.decoder.Decode(raw.Bytes(p.descriptions[s.from:s.to])) // it is this rank's own
	pieces.Copy(s.dst, payload, set)
	return set.Bytes()
}

// admits reports whether a peer's accumulate is one that exists, on whole and aligned elements.
func (desc *SegmentDesc) admits(set pieces.Set, x Atomic) bool {
	return simd.Accumulator(x.Type, x.Op) != nil && set.Shift(int(desc.skew), 0).Aligned(x.Type.Size())
}

// serveDescribed does a scatter, gather or accumulate record, and returns its length, or 0 if it is malformed.
func (st *SegmentTable) serveDescribed(run *packetRun, words []uint64) (length int) {
	kind, a := words[0]&0xff, st.ownAddr(words[0]>>32, 0)
	rest := raw.Bytes(words[2:])
	if words[1] > uint64(len(rest)) {
		return 0
	}
	set, ok := run.decoder.Decode(rest[:words[1]])
	length = 2 + int(words[1]/8)
	data, ok := run.data(words, &length, set.Bytes(), kind != gatherRecord, ok)
	if !ok {
		return 0
	}
	desc, err := st.owned(a, 0)
	if err != nil {
		run.refuse(kind, a, data, err)
		return length
	}
	defer desc.Unpin()
	switch x := decodeAtomic(words[0]>>8&(1<<24-1), 0, 0); {
	case kind == gatherRecord && set.Gather().Within(len(data), int(desc.size)):
		pieces.Copy(data, desc.all(), set.Gather())
	case kind == gatherRecord || !set.Scatter().Within(int(desc.size), len(data)):
		run.refuse(kind, a, data, overrun(desc.size))
	case kind == scatterRecord:
		pieces.Copy(desc.all(), data, set.Scatter())
	case !desc.admits(set.Scatter(), x):
		return 0
	default:
		run.fail(accessError("accumulate", desc.at(set.First().Dst), len(data), st.accumulateHere(desc, data, set.Scatter(), x)))
	}
	return length
}

// data returns the bytes that follow the first length words of a record that writes, and adds them to length. For one that
// reads, it returns room among the results.
func (run *packetRun) data(words []uint64, length *int, bytes int, write, wellFormed bool) (_ []byte, ok bool) {
	switch at := len(run.results); {
	case !wellFormed:
	case write && bytes <= 8*(len(words)-*length):
		data := raw.Bytes(words[*length:])[:bytes]
		*length += wordsFor(bytes)
		return data, true
	case !write && bytes <= maxResults-at:
		run.results = slices.Grow(run.results, bytes)[:at+bytes]
		return run.results[at:], true
	}
	return nil, false
}

func (run *packetRun) refuse(kind uint64, a Addr, data []byte, cause error) {
	operation := "put"
	switch kind {
	case accumulateRecord:
		operation = "accumulate"
	case gatherRecord, getListRecord:
		operation = "get"
		clear(data) // of an earlier packet's results
	}
	run.fail(accessError(operation, a, len(data), cause))
}

// packList adds the records of an indexed put or get, of short pieces whose offsets have the same upper half.
func (b *Batch) packList(put bool, desc *SegmentDesc, list []Addr, local []byte, bytes int) {
	rank, kind := desc.id.Rank(), uint64(putListRecord)
	room := b.recordRoom(rank) - 4*8
	most := room / (4 + bytes)
	if !put {
		kind, most = getListRecord, min(room/4, min(room, maxResults)/bytes)
		b.Table.lend(local)
	}
	for some := range slices.Chunk(list, most) {
		data, words, results := local[:len(some)*bytes], 2+wordsFor(4*len(some)), 0
		if local = local[len(data):]; put {
			words += wordsFor(len(data))
		} else {
			results = len(data)
		}
		p := b.room(rank, words, results)
		p.words = append(p.words, recordHead(kind, uint64(bytes), desc.id.Number()), uint64(some[0].Offset)>>32<<32|uint64(len(some)))
		offsets := unsafe.Slice((*uint32)(raw.Data(p.extend(4*len(some)))), len(some))
		for i := range offsets {
			offsets[i] = uint32(some[i].Offset)
		}
		if put {
			Move(p.extend(len(data)), data)
		} else {
			p.expect(data)
		}
	}
}

// serveList does such a record, and returns its length, or 0 if it is malformed.
func (st *SegmentTable) serveList(run *packetRun, words []uint64, bytes int) (length int) {
	kind, a, count := words[0]&0xff, st.ownAddr(words[0]>>32, words[1]>>32<<32), int(uint32(words[1]))
	length = 2 + wordsFor(4*count)
	data, ok := run.data(words, &length, count*bytes, kind == putListRecord, count*bytes > 0 && length <= len(words))
	if !ok {
		return 0
	}
	desc, err := st.owned(a, 0)
	if err != nil {
		run.refuse(kind, a, data, err)
		return length
	}
	defer desc.Unpin()
	listed, packed := pieces.Offsets[uint32]{First: (*uint32)(unsafe.Pointer(&words[2])), Step: 4, Base: int(a.Offset)}, pieces.Offsets[uint32]{}
	if kind == putListRecord {
		ok = pieces.CopyListed(desc.all(), data, bytes, count, listed, packed)
	} else {
		ok = pieces.CopyListed(data, desc.all(), bytes, count, packed, listed)
	}
	if !ok {
		run.refuse(kind, a, data, overrun(desc.size))
	}
	return length
}
