package mk

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/shm"
)

// A Buf is a range of elements in this process's memory, of any kind. Like a slice, it is a small value that refers to
// its memory. The zero Buf is an empty one on [Host].
type Buf[T any] struct {
	_ [0]*T // keeps buffers of different element types from converting

	block         *block         // nil for host memory that nobody frees
	base          unsafe.Pointer // what offset counts from; nil on a device
	offset, bytes int
	kept          bool // a turn keeps the block in use
}

// A rawBuf is a Buf whose element type has been checked and dropped.
type rawBuf = Buf[byte]

func (b Buf[T]) raw() rawBuf { return recast[byte](b) }

func recast[To, From any](b Buf[From]) Buf[To] {
	return Buf[To]{block: b.block, base: b.base, offset: b.offset, bytes: b.bytes, kept: b.kept}
}

func sizeOf[T any]() int {
	var element *T
	return int(unsafe.Sizeof(*element))
}

// Of returns a Buf on [Host] that refers to the elements of s. It needs no Free.
func Of[T any](s []T) Buf[T] {
	return Buf[T]{base: unsafe.Pointer(unsafe.SliceData(s)), bytes: len(s) * sizeOf[T]()}
}

// Alloc allocates n elements on a kind, until [Buf.Free] or [Kind.Close]. On [Host] they are zero; on a device their
// contents are unspecified.
func Alloc[T any](k *Kind, n int) (Buf[T], error) { return allocElements[T](k, n, false) }

// AllocPinned allocates n elements of host memory that k's device copies to and from at full speed. The result's kind
// is [Host], and it lasts until [Buf.Free] or k's Close. A class with no such memory gives ordinary host memory.
func AllocPinned[T any](k *Kind, n int) (Buf[T], error) { return allocElements[T](k, n, true) }

func allocElements[T any](k *Kind, n int, pinned bool) (Buf[T], error) {
	element := elem.Of[T]()
	bytes, err := element.Bytes(n)
	var raw rawBuf
	if err == nil {
		raw, err = k.alloc(bytes, pinned)
	}
	if err != nil {
		where := "on"
		if pinned {
			where = "pinned for"
		}
		return Buf[T]{}, fmt.Errorf("mk: alloc of %d elements of %s %s %s: %w", n, element.Name, where, k, err)
	}
	return recast[T](raw), nil
}

// alloc allocates memory on the kind or, with pin, host memory that the kind can reach quickly.
func (k *Kind) alloc(bytes int, pin bool) (rawBuf, error) {
	if err := k.enter(); err != nil {
		return rawBuf{}, err
	}
	defer k.leave()
	b := &block{kind: k, owner: k, asked: bytes}
	if pin {
		b.kind, b.origin = Host, pinned
	}
	hook, _ := k.class.allocator(pin)
	if hook == nil {
		return rawBuf{}, k.class.lacks("Alloc")
	}
	size := max(bytes, 1) // vendors differ on size 0
	var err error
	if b.memory, err = hook(k.device, size); err != nil {
		return rawBuf{}, err
	}
	if err := k.class.checkLength(b.memory, size, pin); err != nil {
		return rawBuf{}, errors.Join(err, b.giveBack())
	}
	if k == Host && b.memory.State == nil { // it is in Go's heap, which takes memory only when that is touched
		if err := shm.Commit(b.memory.Host[:bytes]); err != nil {
			return rawBuf{}, err
		}
	}
	return k.keep(b), nil
}

// Len returns the number of elements.
func (b Buf[T]) Len() int { return b.bytes / max(sizeOf[T](), 1) }

// Slice returns elements i up to j, which share b's memory. It panics unless 0 <= i <= j <= b.Len().
func (b Buf[T]) Slice(i, j int) Buf[T] {
	if i < 0 || j < i || j > b.Len() {
		panic(fmt.Errorf("mk: slice bounds out of range [%d:%d] with length %d", i, j, b.Len()))
	}
	b.offset, b.bytes = b.offset+i*sizeOf[T](), (j-i)*sizeOf[T]()
	return b
}

// Cast returns b's memory as elements of another type. The result shares that memory, and either may free it. Cast fails
// if a type holds Go pointers, if b does not start at a multiple of U's alignment, or if it is not a whole number of Us.
func Cast[U, T any](b Buf[T]) (Buf[U], error) {
	to, from := elem.Of[U](), elem.Of[T]()
	err := cmp.Or(to.Err, from.Err)
	switch {
	case err != nil:
	case b.bytes%to.Size != 0:
		err = fmt.Errorf("%d bytes are not a multiple of %d: slice the buffer", b.bytes, to.Size)
	case !b.alignedTo(to.Align):
		err = fmt.Errorf("the buffer does not start at a multiple of %d bytes", to.Align)
	default:
		return recast[U](b), nil
	}
	return Buf[U]{}, fmt.Errorf("mk: cast of %d elements of %s on %s to %s: %w", b.Len(), from.Name, b.Kind(), to.Name, err)
}

// alignedTo goes by the offset on a device that has no addresses.
func (b Buf[T]) alignedTo(bytes int) bool {
	return cmp.Or(b.Addr(), uintptr(b.offset))%uintptr(bytes) == 0
}

// Kind returns the kind of the memory.
func (b Buf[T]) Kind() *Kind {
	if b.block == nil {
		return Host
	}
	return b.block.kind
}

// Addr returns the first element's address as its kind knows it: what a kernel is given. It is 0 on a device that has
// no addresses.
func (b Buf[T]) Addr() uintptr {
	start := uintptr(b.base)
	if b.block != nil && b.block.memory.Addr != 0 {
		start = b.block.memory.Addr
	}
	if start == 0 {
		return 0
	}
	return start + uintptr(b.offset)
}

// Local returns the elements as a slice, which is valid until the memory is freed. It returns nil after that, and for
// memory on a device.
func (b Buf[T]) Local() []T {
	switch {
	case b.base == nil || b.unkept() != nil && b.block.ended.Load():
		return nil
	case b.Len() == 0: // the offset may lie just past a Go object, where no pointer may point
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Add(b.base, b.offset)), b.Len())
}

// Free gives back a buffer from [Alloc], [AllocPinned] or [AllocAsync], after any work that uses it. If a stream has
// been given it since that stream was last waited for, Free waits for all of the stream's work, but not for a later
// gex.WaitUntilAsync unless the class's driver does. It fails for a part of a buffer, for one that is freed already or
// wrapped by an open segment, and for memory from anywhere else.
func (b Buf[T]) Free() error {
	err := b.checkFreeable()
	if err == nil {
		err = b.block.free()
	}
	if err != nil {
		return fmt.Errorf("mk: free of %d bytes on %s: %w", b.bytes, b.Kind(), err)
	}
	return nil
}

func (b Buf[T]) checkFreeable() error {
	switch block := b.block; {
	case block == nil || block.origin == foreign:
		return errors.New("the buffer is not from mk.Alloc, mk.AllocPinned or mk.AllocAsync")
	case block.origin == ofSegment || block.origin == imported:
		return errors.New("the buffer belongs to a segment: close that instead")
	case b.offset != 0 || b.bytes != block.asked:
		return fmt.Errorf("the buffer is a slice, at offset %d, of one of %d bytes: free the whole", b.offset, block.asked)
	}
	return nil
}

func (b Buf[T]) span() Span {
	if b.block == nil {
		return Span{Memory: Memory{Host: unsafe.Slice((*byte)(b.base), b.offset+b.bytes)}, Offset: b.offset, Bytes: b.bytes}
	}
	return Span{Memory: b.block.memory, Offset: b.offset, Bytes: b.bytes}
}

// checkedSpan is span, if the memory is still there.
func (b Buf[T]) checkedSpan() (Span, error) {
	if err := b.block.beginUse(nil); err != nil {
		return Span{}, err
	}
	defer b.block.endUse(nil)
	return b.span(), nil
}
