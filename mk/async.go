package mk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/numeric/elem"
)

// CopyAsync enqueues a [Copy]. The buffers may be of any kinds. Host memory that is not from [AllocPinned] is slower, as
// the host copies it once more.
func CopyAsync[T any](s *Stream, dst, src Buf[T]) error {
	err := checkCopy(dst, src)
	if err == nil {
		err = s.submit(s.copying(dst.raw(), src.raw()))
	}
	return copyFailure(dst, src, err)
}

func (s *Stream) copying(dst, src rawBuf) work {
	return work{
		uses:   []rawBuf{dst, src},
		device: func() error { return s.copyOnDevice(dst, src) },
		host:   func() error { return copyInUse(dst, src) },
	}
}

func (s *Stream) copyOnDevice(dst, src rawBuf) (err error) {
	k := s.kind
	if dst.bytes == 0 {
		return nil
	}
	if own := func(b rawBuf) bool { return b.base == nil && b.Kind() == k }; !own(dst) && !own(src) || overlap(dst, src) {
		return errors.ErrUnsupported
	}
	to, err := k.operand(dst)
	from, fromErr := k.operand(src)
	switch err = cmp.Or(err, fromErr); {
	case err != nil:
		return err
	case k.class.CopyAsync == nil:
		return errors.ErrUnsupported
	}
	return k.class.CopyAsync(k.device, s.queue, to, from)
}

// AllocAsync is [Alloc] on the stream's kind, for use by later work on the stream. Where the class has no such
// allocation it is an ordinary one.
func AllocAsync[T any](s *Stream, n int) (Buf[T], error) {
	element := elem.Of[T]()
	bytes, err := element.Bytes(n)
	var raw rawBuf
	if err == nil {
		if raw, err = s.allocInOrder(bytes); unsupported(err) {
			raw, err = s.allocPlain(bytes)
		}
	}
	if err != nil {
		return Buf[T]{}, s.explain(fmt.Sprintf("alloc of %d elements of %s on", n, element.Name), err)
	}
	return recast[T](raw), nil
}

// allocPlain waits for the stream only if memory is short, as the stream may have some to free.
func (s *Stream) allocPlain(bytes int) (rawBuf, error) {
	raw, err := s.kind.alloc(bytes, false)
	if errors.Is(err, ErrNoMemory) && s.kind.class.FreeNeverWaits {
		s.drain()
		return s.kind.alloc(bytes, false)
	}
	return raw, err
}

func (s *Stream) allocInOrder(bytes int) (rawBuf, error) {
	if err := s.lockEager(); err != nil {
		return rawBuf{}, err
	}
	defer s.order.Unlock()
	k := s.kind
	if !s.direct() || k.class.AllocAsync == nil {
		return rawBuf{}, errors.ErrUnsupported
	}
	s.idle = false
	memory, err := k.class.AllocAsync(k.device, s.queue, max(bytes, 1))
	if err != nil {
		return rawBuf{}, err
	}
	b := &block{kind: k, owner: k, memory: memory, origin: ordered, asked: bytes}
	k.mu.Lock()
	b.addUse(s) // so that a blocking Free waits for the allocation
	k.mu.Unlock()
	s.issued++
	s.retireLater(s.issued, func() error {
		b.endUse(s)
		return nil
	})
	s.boundUnretired()
	return k.keep(b), nil
}

// FreeAsync is [Buf.Free] after the stream's earlier work. It returns at once for any buffer of the host or of OpenCL, and
// for one from [AllocAsync] if the class has such allocation. Otherwise, or if another stream may still be using b, it
// waits for that work.
func FreeAsync[T any](s *Stream, b Buf[T]) error {
	freed, err := false, b.checkFreeable()
	if err == nil {
		freed, err = s.freeInOrder(b.block)
	}
	if !freed && err == nil && b.block.owner.class.FreeNeverWaits {
		freed, err = s.freeAtRetirement(b.block)
	}
	if !freed && err == nil {
		s.drain()
		err = b.block.free()
	}
	if err != nil {
		return s.explain(fmt.Sprintf("free of %d bytes on", b.bytes), err)
	}
	return nil
}

func (s *Stream) freeInOrder(b *block) (freed bool, err error) {
	if err := s.lockEager(); err != nil {
		return false, err
	}
	defer s.order.Unlock()
	k := s.kind
	if b.origin != ordered || b.owner != k || !s.direct() || k.class.FreeAsync == nil {
		return false, nil
	}
	k.mu.Lock()
	if freed = b.uses == k.loans[loan{b, s}]; freed {
		err = b.end()
	}
	k.mu.Unlock()
	if !freed || err != nil {
		return false, err
	}
	s.idle = false
	return true, k.class.FreeAsync(k.device, s.queue, b.memory)
}

// freeAtRetirement does not leave the wait to a driver that defers its frees, as host work may still be due to use b.
func (s *Stream) freeAtRetirement(b *block) (freed bool, err error) {
	if err := s.lockOpen(); err != nil {
		return false, err
	}
	defer s.order.Unlock()
	k := b.owner
	k.mu.Lock()
	if freed = b.uses == k.loans[loan{b, s}]; freed {
		if err = b.end(); err == nil {
			b.addUse(s) // so that the kind's Close waits
		}
	}
	k.mu.Unlock()
	if !freed || err != nil {
		return false, err
	}
	nothing := func() error { return nil }
	err = s.enqueue(work{device: nothing, host: nothing, retire: func() error {
		defer b.endUse(s)
		return b.giveBack()
	}})
	s.record().watch() // or the memory would be kept until the program next waits
	return true, err
}
