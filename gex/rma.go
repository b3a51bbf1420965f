package gex

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Each function does a short transfer to mapped memory itself, as a call through the byte-level core would double
// its cost. Element types hold no Go pointers, so moving them as bytes is safe. One that finds the segment
// closed afterwards goes on to the general path, which refuses it.

// shortCopy is the length up to which Go's own copy is the quickest.
const shortCopy = 2048

// Put writes src at dst, and returns once it is there.
func Put[T any](c *Client, dst Ptr[T], src []T) error {
	bytes := uintptr(len(src)) * unsafe.Sizeof(src[0])
	if v := c.table.Mapped(dst.addr, bytes); v != nil && bytes <= shortCopy {
		raw.Move(v.At(dst.addr.Offset), unsafe.Pointer(unsafe.SliceData(src)), bytes)
		if !v.Closed() {
			return nil
		}
	}
	return c.put(dst.addr, raw.Bytes(src), nil, sizeOf[T]())
}

// PutNB starts a Put.
func PutNB[T any](c *Client, dst Ptr[T], src []T) Event {
	bytes := uintptr(len(src)) * unsafe.Sizeof(src[0])
	if v := c.table.Mapped(dst.addr, bytes); v != nil && bytes <= shortCopy {
		raw.Move(v.At(dst.addr.Offset), unsafe.Pointer(unsafe.SliceData(src)), bytes)
		if !v.Closed() {
			return Event{}
		}
	}
	return c.putNB(dst.addr, raw.Bytes(src), nil, sizeOf[T]())
}

// PutNBI adds a Put to a batch.
func PutNBI[T any](b *Batch, dst Ptr[T], src []T) {
	bytes := uintptr(len(src)) * unsafe.Sizeof(src[0])
	if v := b.batch.Table.Mapped(dst.addr, bytes); v != nil && bytes <= shortCopy {
		raw.Move(v.At(dst.addr.Offset), unsafe.Pointer(unsafe.SliceData(src)), bytes)
		if !v.Closed() {
			return
		}
	}
	b.meter.Count(engine.Puts, int(bytes))
	b.batch.Elem = sizeOf[T]()
	b.batch.Put(dst.addr, raw.Bytes(src))
}

// PutVal writes one element.
func PutVal[T any](c *Client, dst Ptr[T], v T) error {
	if desc := c.table.Mapped(dst.addr, unsafe.Sizeof(v)); desc != nil {
		*(*T)(desc.At(dst.addr.Offset)) = v
		if !desc.Closed() {
			return nil
		}
	}
	value := v // so that v itself stays in a register
	return c.put(dst.addr, raw.BytesOf(&value), nil, sizeOf[T]())
}

// PutValNBI adds a PutVal to a batch.
func PutValNBI[T any](b *Batch, dst Ptr[T], v T) {
	if desc := b.batch.Table.Mapped(dst.addr, unsafe.Sizeof(v)); desc != nil {
		*(*T)(desc.At(dst.addr.Offset)) = v
		if !desc.Closed() {
			return
		}
	}
	value := v
	b.meter.Count(engine.Puts, int(unsafe.Sizeof(v)))
	b.batch.Elem = sizeOf[T]()
	b.batch.PutCopy(dst.addr, raw.BytesOf(&value))
}

// Get fills dst from src.
func Get[T any](c *Client, dst []T, src Ptr[T]) error {
	bytes := uintptr(len(dst)) * unsafe.Sizeof(dst[0])
	if v := c.table.Mapped(src.addr, bytes); v != nil && bytes <= shortCopy {
		raw.Move(unsafe.Pointer(unsafe.SliceData(dst)), v.At(src.addr.Offset), bytes)
		if !v.Closed() {
			return nil
		}
	}
	return c.get(raw.Bytes(dst), src.addr, sizeOf[T]())
}

// GetNB starts a Get.
func GetNB[T any](c *Client, dst []T, src Ptr[T]) Event {
	return c.getNB(raw.Bytes(dst), src.addr, sizeOf[T]())
}

// GetNBI adds a Get to a batch.
func GetNBI[T any](b *Batch, dst []T, src Ptr[T]) {
	bytes := uintptr(len(dst)) * unsafe.Sizeof(dst[0])
	if v := b.batch.Table.Mapped(src.addr, bytes); v != nil && bytes <= shortCopy {
		raw.Move(unsafe.Pointer(unsafe.SliceData(dst)), v.At(src.addr.Offset), bytes)
		if !v.Closed() {
			return
		}
	}
	b.meter.Count(engine.Gets, int(bytes))
	b.batch.Elem = sizeOf[T]()
	b.batch.Get(raw.Bytes(dst), src.addr)
}

// GetVal reads one element.
func GetVal[T any](c *Client, src Ptr[T]) (T, error) {
	if desc := c.table.Mapped(src.addr, sizeOf[T]()); desc != nil {
		v := *(*T)(desc.At(src.addr.Offset))
		if !desc.Closed() {
			return v, nil
		}
	}
	var v T
	err := c.get(raw.BytesOf(&v), src.addr, sizeOf[T]())
	return v, err
}

// Copy copies n elements between any two places, neither of which need be the caller's. They may overlap.
func Copy[T any](c *Client, dst, src Ptr[T], n int) error {
	return c.copy(dst.addr, src.addr, n, nil, sizeOf[T]())
}

// CopyNB starts a Copy.
func CopyNB[T any](c *Client, dst, src Ptr[T], n int) Event {
	return c.copyNB(dst.addr, src.addr, n, nil, sizeOf[T]())
}

// CopyNBI adds a Copy to a batch.
func CopyNBI[T any](b *Batch, dst, src Ptr[T], n int) {
	bytes, err := copyLength(n, sizeOf[T]())
	if err != nil {
		b.batch.Fail(err)
		return
	}
	b.meter.Count(engine.Copies, bytes)
	b.batch.Elem = sizeOf[T]()
	b.batch.Copy(dst.addr, src.addr, bytes)
}

// The methods below are the general path. size is an element's, in which errors give their numbers.

func (c *Client) put(dst rma.Addr, src []byte, signal *rma.Signal, size uintptr) error {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Puts, "Put", dst, len(src), signal))
	}
	return rma.InElements(c.table.Put(dst, src, signal), size)
}

func (c *Client) putNB(dst rma.Addr, src []byte, signal *rma.Signal, size uintptr) Event {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Puts, "PutNB", dst, len(src), signal))
	}
	return Event(c.table.Started(c.table.PutNB(dst, src, signal), size))
}

func (c *Client) get(dst []byte, src rma.Addr, size uintptr) error {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Gets, "Get", src, len(dst), nil))
	}
	return rma.InElements(c.table.Get(dst, src), size)
}

func (c *Client) getNB(dst []byte, src rma.Addr, size uintptr) Event {
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Gets, "GetNB", src, len(dst), nil))
	}
	return Event(c.table.Started(c.table.GetNB(dst, src), size))
}

func (c *Client) copy(dst, src rma.Addr, n int, signal *rma.Signal, size uintptr) error {
	bytes, err := copyLength(n, size)
	if err != nil {
		return err
	}
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Copies, "Copy", dst, bytes, signal))
	}
	return rma.InElements(c.table.Copy(dst, src, bytes, signal), size)
}

func (c *Client) copyNB(dst, src rma.Addr, n int, signal *rma.Signal, size uintptr) Event {
	bytes, err := copyLength(n, size)
	if err != nil {
		return Event(c.engine.Refused(err))
	}
	if m := c.meter; m != nil {
		defer m.End(c.begin(engine.Copies, "CopyNB", dst, bytes, signal))
	}
	return Event(c.table.Started(c.table.CopyNB(dst, src, bytes, signal), size))
}

func copyLength(n int, size uintptr) (int, error) {
	high, bytes := bits.Mul64(uint64(n), uint64(max(size, 1)))
	if high != 0 || bytes > rma.MaxOffset {
		return 0, fmt.Errorf("gex: copy of %d elements of %d bytes: %w (the length is negative or overflows)", n, size, ErrBounds)
	}
	return n * int(size), nil
}

// A generic function is compiled in its caller's package, which can inline only those of our internal functions
// that were inlined here too. These instances see to that.
var _, _, _ = Put[byte], FetchAdd[int], Load[int]
