package mk

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/shm"
)

// runtimeSegment is the part of a segment that the runtime sees.
type runtimeSegment = private.Segment[Buf[byte], Handle, Exposure]

// A segment is a block that is ready for transfers. It implements [private.SegmentOwner].
type segment struct {
	runtimeSegment
	made   Memory  // what the hook returned
	under  *block  // what it wraps, unless nobody frees that
	handle *Handle // if it is exported

	abandoned bool // it has ended and no longer counts as open, but has not been destroyed. Under owner.mu
}

// emptyHost is what an empty segment over no memory at all points to. Its type makes it aligned for any element.
var emptyHost uint64

func (k *Kind) newSegment(bytes int, coherent bool) (*runtimeSegment, error) {
	if bytes < 0 {
		return nil, fmt.Errorf("a segment cannot have %d bytes", bytes)
	}
	return k.createSegment(new(segment), SegmentCreateArgs{Bytes: bytes, Coherent: coherent})
}

func wrapSegment(b rawBuf) (*runtimeSegment, error) {
	if b.block == nil && b.base == nil {
		b.base = unsafe.Pointer(&emptyHost)
	}
	if err := b.block.wrap(); err != nil {
		return nil, err
	}
	made, err := b.Kind().createSegment(&segment{under: b.block}, SegmentCreateArgs{Bytes: b.bytes, Wrap: new(b.span())})
	if err != nil {
		return nil, errors.Join(err, b.block.unwrap())
	}
	return made, nil
}

func (k *Kind) createSegment(s *segment, args SegmentCreateArgs) (_ *runtimeSegment, err error) {
	if err := k.addSegment(); err != nil {
		return nil, err
	}
	args.Device = k.device
	bytes, wrap := args.Bytes, args.Wrap
	b, offset := &block{kind: k, owner: k, origin: ofSegment, segment: s}, 0
	if wrap != nil {
		b.memory, offset = wrap.Memory, wrap.Offset
	}
	if s.made, err = k.class.SegmentCreate(args); err != nil {
		k.dropSegment()
		return nil, err
	}
	if wrap == nil {
		b.memory = s.made
		k.segmentBytes.Add(int64(bytes))
		s.Shared, _ = s.made.State.(*shm.Region)
	}
	s.SegmentOwner, s.Buf, s.Wrapped, s.Coherent = s, b.buf(offset, bytes), wrap != nil, args.Coherent
	if err := k.class.checkLength(b.memory, bytes, false); err != nil {
		return nil, errors.Join(err, s.release())
	}
	s.Host = unsafe.Pointer(unsafe.SliceData(s.Buf.span().Host()))
	return &s.runtimeSegment, nil
}

func (k *Kind) addSegment() error {
	if !k.valid() {
		return errNoKind
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.closing:
		return k.errClosed()
	case k.class.SegmentCreate == nil:
		return k.class.lacks("SegmentCreate")
	}
	k.segments++
	return nil
}

func (k *Kind) dropSegment() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.segments--
}

func inSegment(b rawBuf) (_ *runtimeSegment, offset int) {
	if b.block == nil || b.block.segment == nil {
		return nil, 0
	}
	return &b.block.segment.runtimeSegment, b.offset - b.block.segment.Buf.offset
}

func (s *segment) Abandon() bool {
	b := s.Buf.block
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	if b.wraps > 0 || b.ended.Swap(true) {
		return false
	}
	b.awaitUses()
	s.abandoned = true
	b.owner.segments--
	return true
}

// Destroy leaves the memory to the last of the segments that wrap it, if there are any.
func (s *segment) Destroy() error {
	b := s.Buf.block
	b.owner.mu.Lock()
	last, abandoned := !b.ended.Swap(true) && b.wraps == 0, s.abandoned
	s.abandoned = false
	b.owner.mu.Unlock()
	if abandoned {
		b.owner.flushDeferred()
		return s.giveBack()
	}
	if !last {
		return nil
	}
	return s.release()
}

// release runs once, when the segment has ended and none wraps it.
func (s *segment) release() error {
	b, k := s.Buf.block, s.Buf.block.owner
	k.mu.Lock()
	b.awaitUses()
	k.mu.Unlock()
	defer k.dropSegment()
	return s.giveBack()
}

func (s *segment) giveBack() error {
	k := s.Buf.block.owner
	if !s.Wrapped {
		k.segmentBytes.Add(-int64(s.Buf.bytes))
	}
	defer disown(s.made)
	err := k.unexport(s.handle)
	if k.class.SegmentDestroy != nil {
		err = errors.Join(err, k.class.SegmentDestroy(SegmentDestroyArgs{Device: k.device, Memory: s.made, Wrapped: s.Wrapped}))
	}
	return errors.Join(err, s.under.unwrap())
}

// disown keeps a closed segment or freed buffer that the program still refers to from holding on to its addresses.
func disown(m Memory) {
	if region, ok := m.State.(*shm.Region); ok {
		region.Disown()
	}
}

// wrap keeps the block, which may be nil, from being given back until unwrap.
func (b *block) wrap() error {
	if b == nil {
		return nil
	}
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	if err := b.check(); err != nil {
		return err
	}
	switch {
	case b.owner.closing:
		return b.owner.errClosed()
	case b.origin == imported:
		return errors.New("the buffer belongs to another rank's segment")
	}
	b.wraps++
	return nil
}

func (b *block) unwrap() error {
	if b == nil {
		return nil
	}
	b.owner.mu.Lock()
	b.wraps--
	// A buffer too can end while wrapped, if its kind closes before the segment is made. Close frees that.
	last := b.origin == ofSegment && b.wraps == 0 && b.ended.Load()
	b.owner.mu.Unlock()
	if !last {
		return nil
	}
	return b.segment.release()
}

// Export returns nil if the class refuses, or gives a handle that is too long to send.
func (s *segment) Export() *Handle {
	k := s.Buf.Kind()
	if s.Buf.bytes == 0 || k.class.Export == nil {
		return nil
	}
	h, err := k.class.Export(k.device, s.Buf.span())
	switch {
	case err != nil:
	case len(h.Data) > MaxHandleBytes:
		err = errors.Join(fmt.Errorf("its handle has %d bytes, and the most is %d", len(h.Data), MaxHandleBytes), k.unexport(&h))
	default:
		s.handle = &h
	}
	if failed(err) {
		warn.Once("a segment on %s could not be shared with other processes, so their transfers are staged through the host: %v", k, err)
	}
	return s.handle
}

func (k *Kind) unexport(h *Handle) error {
	if h == nil {
		return nil
	}
	err := undo(k.class.Unexport, k.device, *h)
	if h.File != nil {
		err = errors.Join(err, h.File.Close())
	}
	return err
}

func (s *segment) Expose() (Exposure, error) {
	return s.Buf.Kind().class.Expose(s.Buf.Kind().device, s.Buf.span())
}

func (k *Kind) importSegment(h Handle, bytes int) (rawBuf, error) {
	if err := k.enter(); err != nil {
		return rawBuf{}, err
	}
	defer k.leave()
	if k.class.Import == nil {
		return rawBuf{}, k.class.lacks("Import")
	}
	k.flushDeferred()
	span, err := k.class.Import(k.device, h, bytes)
	if err != nil {
		return rawBuf{}, err
	}
	b := k.keep(&block{kind: k, owner: k, memory: span.Memory, origin: imported, asked: bytes})
	b.offset = span.Offset
	return b, nil
}

func unimport(b rawBuf) error {
	err := b.block.free()
	if errors.Is(err, errs.ErrClosed) {
		b.block.owner.closer.Lock() // the kind's Close has it, and may not have finished
		defer b.block.owner.closer.Unlock()
		return nil
	}
	return err
}
