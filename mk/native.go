package mk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/numeric/elem"
)

var errNilNative = errors.New("there is nothing to wrap")

// WrapDevice is for a class's package. It is [Open] of one of the class's devices, with native as [CreateArgs.Wrap].
func WrapDevice(class string, index int, native any) (*Kind, error) {
	c, err := findClass(class)
	var k *Kind
	if err == nil && native == nil {
		err = errNilNative
	}
	if err == nil {
		k, err = c.open(index, native)
	}
	if err != nil {
		return nil, fmt.Errorf("mk: wrap device %d of %q: %w", index, class, err)
	}
	return k, nil
}

// WrapStream is for a class's package. It is [Kind.NewStream] with native as [StreamCreateArgs.Wrap].
func WrapStream(k *Kind, native any) (*Stream, error) {
	if native == nil {
		return nil, fmt.Errorf("mk: wrap a stream of %s: %w", k, errNilNative)
	}
	s, err := k.newStream(native)
	return s, k.explain("make a stream of", err)
}

// WrapMemory is for a class's package. It returns n elements of the program's own device memory, which
// [Class.WrapMemory] finds from native. The result needs no Free, and is valid while that memory and k are.
func WrapMemory[T any](k *Kind, native any, n int) (Buf[T], error) {
	element := elem.Of[T]()
	bytes, err := element.Bytes(n)
	var raw rawBuf
	if err == nil {
		raw, err = k.wrapMemory(native, bytes)
	}
	if err == nil && raw.Addr()%uintptr(element.Align) != 0 {
		err = fmt.Errorf("the address %#x is not a multiple of %d", raw.Addr(), element.Align)
	}
	if err != nil {
		return Buf[T]{}, fmt.Errorf("mk: wrap %d elements of %s on %s: %w", n, element.Name, k, err)
	}
	return recast[T](raw), nil
}

func (k *Kind) wrapMemory(native any, bytes int) (rawBuf, error) {
	if err := k.enter(); err != nil {
		return rawBuf{}, err
	}
	defer k.leave()
	if k.class.WrapMemory == nil {
		return rawBuf{}, k.class.lacks("WrapMemory")
	}
	memory, err := k.class.WrapMemory(k.device, native, bytes)
	b := &block{kind: k, owner: k, memory: memory, origin: foreign}
	return b.buf(0, bytes), cmp.Or(err, k.class.checkLength(memory, bytes, false))
}

// DeviceOf is for a class's package. It returns what the hooks are given for k, if that is open and of the class.
func DeviceOf(k *Kind, class string) (Device, error) {
	if err := k.enter(); err != nil {
		return Device{}, fmt.Errorf("mk: %w", err)
	}
	defer k.leave()
	if k.class.Name != class {
		return Device{}, fmt.Errorf("mk: kind %s is not of class %s", k, class)
	}
	return k.device, nil
}

// StreamOf is for a class's package. It returns what the hooks are given for s, if that is open and of the class.
func StreamOf(s *Stream, class string) (any, error) {
	if err := s.lockOpen(); err != nil {
		return nil, fmt.Errorf("mk: %w", err)
	}
	defer s.order.Unlock()
	if !s.hasQueue {
		return nil, fmt.Errorf("mk: %w: class %s has no streams of its own", errors.ErrUnsupported, s.kind.class.Name)
	}
	s.exposed.Store(true)
	s.catchUp()
	if _, err := DeviceOf(s.kind, class); err != nil {
		return nil, err
	}
	return s.queue, nil
}

// SpanOf is for a class's package. It returns what the hooks are given for b, if that is valid and of the class.
func SpanOf[T any](b Buf[T], class string) (Span, error) {
	if _, err := DeviceOf(b.Kind(), class); err != nil {
		return Span{}, err
	}
	span, err := b.checkedSpan()
	if err != nil {
		return Span{}, fmt.Errorf("mk: %w", err)
	}
	return span, nil
}
