package rma

import (
	"encoding/binary"
	"fmt"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Batch gathers operations under one Event. What this process can do itself is done at once, but for its last few
// updates. Small operations for other ranks are packed, and all that goes to one rank goes in order.
type Batch struct {
	Table  *SegmentTable
	MadeAt uintptr // from runtime.Callers
	Elem   uintptr // the size of the elements of the transfer that is being added

	account   *account // made once there is something to send or to report
	unflushed bool
	named     bool       // Name has kept something
	failed    bool       // Fail has been called
	op        *engine.Op // made by the first message after a Flush

	targets []target       // by rank; made by the first message
	touched []int          // the ranks that have been sent anything
	copies  []engine.Event // within host memory
	held    *heldUpdates   // made by the first update to mapped memory
	devices deviceWork
}

type target struct {
	open    *packet
	name    *name // may be nil
	touched bool
}

// maxCopies is how many copies a batch has in flight.
const maxCopies = 64

// refused fails the batch if its caller is a handler.
func (b *Batch) refused() bool {
	err := b.outsideHandler()
	b.Fail(err)
	return err != nil
}

func (b *Batch) outsideHandler() error {
	if err := b.Table.Engine.OutsideHandler(); err != nil {
		return fmt.Errorf("gex: using a batch: %w", err)
	}
	return nil
}

func (b *Batch) target(rank int) *target {
	if b.targets == nil {
		b.targets = make([]target, b.Table.Engine.Size)
	}
	t := &b.targets[rank]
	if !t.touched {
		t.touched = true
		b.touched = append(b.touched, rank)
	}
	return t
}

// room returns the packet for a rank, with room for a record and its result.
func (b *Batch) room(rank, words, resultBytes int) *packet {
	if rank < len(b.targets) {
		if p := b.targets[rank].open; p != nil && p.fits(words, resultBytes) {
			return p
		}
	}
	b.send(rank)
	b.begin()
	p, _ := packets.Get().(*packet)
	b.targets[rank].open = p
	return p
}

// send sends what is packed for a rank, so that whatever is sent next follows it.
func (b *Batch) send(rank int) {
	if t := b.target(rank); t.open != nil {
		for _, s := range t.open.senders {
			b.Fail(s.Overdue())
		}
		clear(t.open.senders)
		t.open.senders = t.open.senders[:0]
		r := engine.Request{Handler: wire.Packet, Payload: raw.Bytes(t.open.words), Receiver: t.open, Op: b.operation()}
		t.open = nil
		b.Table.post(rank, &r)
	}
}

// Put adds a put. src is kept only if it is long.
func (b *Batch) Put(dst Addr, src []byte) {
	if len(src) == 8 && b.packWord(putRecord, 8, dst, binary.LittleEndian.Uint64(src)) {
		return
	}
	if len(src) <= maxPacked {
		b.PutCopy(dst, src)
		return
	}
	switch desc := b.remains(dst, src); {
	case desc == nil:
	case desc.device != nil && len(src) <= maxBundled:
		b.bundlePut(desc, dst.Offset, src)
	case desc.device != nil:
		b.trackDevice(b.Table.PutNB(dst, src, nil))
	default:
		b.Table.lend(src)
		r := desc.putRequest(dst.Offset, src)
		b.post(dst.Segment.Rank(), &r)
	}
}

// PutCopy adds a put, and does not keep src.
func (b *Batch) PutCopy(dst Addr, src []byte) {
	if len(src) == 8 && b.packWord(putRecord, 8, dst, binary.LittleEndian.Uint64(src)) {
		return
	}
	desc := b.remains(dst, src)
	if desc == nil {
		return
	}
	if desc.device != nil {
		b.bundlePut(desc, dst.Offset, src)
		return
	}
	for len(src) > 0 {
		piece := src[:min(len(src), maxPacked)]
		p := b.room(dst.Segment.Rank(), 2+wordsFor(len(piece)), 0)
		p.words = append(p.words, recordHead(putRecord, uint64(len(piece)), dst.Segment.Number()), uint64(dst.Offset))
		p.appendData(piece)
		src, dst.Offset = src[len(piece):], dst.Offset+int64(len(piece))
	}
}

// packWord is the common case of a flood in one call: a put or update of a word in a distant segment that is known,
// and a packet with room.
func (b *Batch) packWord(kind, detail uint64, a Addr, word uint64) bool {
	desc, rank := b.Table.recent[slot(a.Segment)].Load(), a.Segment.Rank()
	if desc == nil || desc.id != a.Segment || desc.base != nil || desc.device != nil ||
		desc.size < 8 || uint64(a.Offset) > desc.size-8 || rank >= len(b.targets) || desc.handling.Load() != 0 {
		return false
	}
	p := b.targets[rank].open
	if p == nil || !p.fits(3, 0) || kind == atomicRecord && (uint64(a.Offset)+desc.skew)%8 != 0 {
		return false
	}
	p.words = append(p.words, recordHead(kind, detail, a.Segment.Number()), uint64(a.Offset), word)
	return true
}

// remains checks a put, does it if this process can, and returns its descriptor if it is still to be done.
func (b *Batch) remains(dst Addr, src []byte) *SegmentDesc {
	desc, err := b.Table.resolve(dst, len(src))
	if err != nil {
		b.Fail(accessError("put", dst, len(src), err))
		return nil
	}
	if len(src) == 0 || desc.store(dst.Offset, src) {
		return nil
	}
	return desc
}

func (b *Batch) post(rank int, r *engine.Request) {
	b.send(rank)
	r.Op = b.operation()
	b.Table.post(rank, r)
}

// Get adds a get.
func (b *Batch) Get(dst []byte, src Addr) {
	desc, err := b.Table.resolve(src, len(dst))
	switch {
	case err != nil:
		b.Fail(accessError("get", src, len(dst), err))
	case len(dst) == 0 || desc.load(dst, src.Offset):
	case desc.device != nil && len(dst) <= maxBundled:
		b.bundleGet(dst, desc, src.Offset)
	case desc.device != nil:
		b.trackDevice(b.Table.GetNB(dst, src))
	case len(dst) > maxPacked:
		b.Table.lend(dst)
		r := desc.getRequest(dst, src.Offset)
		b.post(src.Segment.Rank(), &r)
	default:
		p := b.room(src.Segment.Rank(), 2, len(dst))
		p.words = append(p.words, recordHead(getRecord, uint64(len(dst)), src.Segment.Number()), uint64(src.Offset))
		p.expect(dst)
	}
}

// Copy adds a copy.
func (b *Batch) Copy(dst, src Addr, bytes int) {
	if from := b.Table.mappedEvenIfMetered(src, bytes); from != nil && bytes <= maxPacked {
		b.PutCopy(dst, from.bytes(src.Offset, bytes))
		if from.Closed() {
			b.Fail(accessError("copy's read", src, bytes, b.Table.whyClosed(from)))
		}
		return
	}
	to, err := b.Table.resolve(dst, bytes)
	from, srcErr := b.Table.resolve(src, bytes)
	switch {
	case err != nil || srcErr != nil || bytes == 0 || to.device == nil && from.device == nil:
		b.track(b.Table.CopyNB(dst, src, bytes, nil))
	case bytes <= maxBundledCopy:
		b.bundleCopy(bundleKey{to, from, bytes}, dst.Offset, src.Offset)
	default:
		b.trackDevice(b.Table.CopyNB(dst, src, bytes, nil))
	}
}

// track adds an operation within host memory that is not in order with the batch's messages.
func (b *Batch) track(event engine.Event) {
	if _, err := event.Peek(); err != nil {
		b.Fail(err)
	} else if event != (engine.Event{}) {
		b.copies = append(b.copies, event)
		b.begin()
		b.record(event)
	}
	if len(b.copies) == maxCopies {
		b.awaitCopies()
	}
}

// awaitCopies is for what must follow the batch's copies, whose last step may be anywhere.
func (b *Batch) awaitCopies() {
	for _, event := range b.copies {
		_ = wait(event) // the account has its error
	}
	b.copies = b.copies[:0]
}

// Atomic adds a supported operation. If old is not nil it takes the word's old value.
func (b *Batch) Atomic(old []byte, a Addr, x Atomic) {
	x.Fetch = old != nil
	desc, err := b.Table.resolveWord(a, x.Type.Size())
	if err != nil {
		b.Fail(atomicError(a, x, err))
		return
	}
	if desc.device != nil {
		b.atomicOnDevice(old, desc, a, x)
		return
	}
	if desc.base != nil {
		b.applyHeld()
	}
	if value, done := b.Table.applyHere(desc, a, x); done {
		copy(old, raw.BytesOf(&value))
		return
	}
	b.packAtomic(old, a, x)
}

func (b *Batch) packAtomic(old []byte, a Addr, x Atomic) {
	p := b.room(a.Segment.Rank(), x.recordLength(), len(old))
	p.words = append(p.words, recordHead(atomicRecord, x.code(), a.Segment.Number()), uint64(a.Offset), x.Value)
	if x.Op == CompareAndSwap {
		p.words = append(p.words, x.Want)
	}
	if x.Fetch {
		p.expect(old)
	}
}

// Signal adds a signal that follows the batch's earlier writes to its rank.
func (b *Batch) Signal(s Signal) {
	desc, err := b.Table.checkSignal(s, Addr{})
	if err != nil {
		b.Fail(fmt.Errorf("gex: %w", err))
		return
	}
	if b.applyHeld(); b.awaitsDevice() || desc.device != nil {
		b.deferSignal(s)
		return
	}
	if b.awaitCopies(); b.failing() {
		return
	}
	if rank := s.At.Segment.Rank(); rank >= len(b.targets) || !b.targets[rank].touched {
		if _, done := b.Table.applyHere(desc, s.At, s.atomic()); done {
			return
		}
	}
	b.packAtomic(nil, s.At, s.atomic())
}

// A Sender is this rank's end of a user's handler.
type Sender interface {
	// Overdue returns an error once it is closing. Its Close does not wait for a request that a batch still holds.
	Overdue() error
}

// Request adds a request for a user's handler, and keeps neither slice.
func (b *Batch) Request(from Sender, rank int, handler wire.HandlerID, args []uint64, payload []byte) {
	if b.refused() {
		return
	}
	b.applyHeld()
	if len(payload) > maxPacked {
		b.send(rank)
		b.Fail(b.Table.Engine.Send(rank, handler, args, payload))
		p := b.room(rank, 2, 0)
		p.words = append(p.words, recordHead(receiptRecord, 0, uint32(handler)), 0)
		b.send(rank) // at once, or the handler could close between the request and its receipt
		return
	}
	p := b.room(rank, 2+len(args)+wordsFor(len(payload)), 0)
	if n := len(p.senders); n == 0 || p.senders[n-1] != from {
		p.senders = append(p.senders, from)
	}
	p.words = append(p.words, recordHead(requestRecord, uint64(len(payload)), uint32(handler)), uint64(len(args)))
	p.words = append(p.words, args...)
	p.appendData(payload)
}
