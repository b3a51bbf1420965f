package memkind

import (
	"fmt"
	"unsafe"
)

// stagingBytes bounds the host memory that a copy between two devices passes through.
const stagingBytes = 4 << 20

// Copy copies between Bufs of one length and any kinds. They may overlap. The data has landed when it returns.
func Copy(dst, src Buf) error {
	if err := dst.block.beginCopy(); err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	defer dst.block.endCopy()
	if err := src.block.beginCopy(); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	defer src.block.endCopy()

	to, from := dst.Kind(), src.Kind()
	switch {
	case dst.bytes == 0:
		return nil
	case dst.base != nil && src.base != nil:
		copy(dst.hostBytes(), src.hostBytes())
		return nil
	case dst.base != nil:
		return from.driver.Copy(dst.span(), src.span())
	case src.base != nil, to == from && !overlap(dst, src):
		return to.driver.Copy(dst.span(), src.span())
	}
	return copyStaged(dst, src)
}

func (b Buf) hostBytes() []byte { return unsafe.Slice((*byte)(unsafe.Add(b.base, b.offset)), b.bytes) }

// overlap reports whether two device Bufs of one length share a byte.
func overlap(a, b Buf) bool {
	return a.block.root() == b.block.root() && max(a.offset-b.offset, b.offset-a.offset) < a.bytes
}

// root returns the block that a chain of wrapping segments ends in. Offsets count from its start in all of them.
func (b *block) root() *block {
	for b.segment != nil && b.segment.under != nil {
		b = b.segment.under
	}
	return b
}

// copyStaged moves device memory through the host, piece by piece, in the order that is safe under overlap.
func copyStaged(dst, src Buf) error {
	room := make([]byte, min(dst.bytes, stagingBytes))
	for done := 0; done < dst.bytes; done += len(room) {
		n, at := min(len(room), dst.bytes-done), done
		if dst.offset > src.offset {
			at = dst.bytes - done - n
		}
		staging := HostBuf(unsafe.Pointer(&room[0]), n).span()
		if err := src.Kind().driver.Copy(staging, src.Slice(at, at+n).span()); err != nil {
			return err
		}
		if err := dst.Kind().driver.Copy(dst.Slice(at, at+n).span(), staging); err != nil {
			return err
		}
	}
	return nil
}

// beginCopy keeps the block, which may be nil, and its kind from being given back until endCopy.
func (b *block) beginCopy() error {
	if b == nil {
		return nil
	}
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	if err := b.check(); err != nil {
		return err
	}
	b.copies++
	b.owner.calls++
	return nil
}

func (b *block) endCopy() {
	if b == nil {
		return
	}
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	b.owner.calls--
	if b.copies--; b.copies == 0 {
		b.owner.quiet.Broadcast()
	}
}
