package mk

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/shm"
)

// Copy copies src to dst, which have equal lengths, may be of any kinds and may overlap. The data has landed when it
// returns.
func Copy[T any](dst, src Buf[T]) error {
	err := checkCopy(dst, src)
	if err == nil {
		err = copyBytes(dst.raw(), src.raw())
	}
	return copyFailure(dst, src, err)
}

func checkCopy[T any](dst, src Buf[T]) error {
	if err := elem.Of[T]().Err; err != nil || dst.bytes == src.bytes {
		return err
	}
	return fmt.Errorf("the destination has %d elements: slice the buffers to one length", dst.Len())
}

func copyFailure[T any](dst, src Buf[T], cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("mk: copy of %d elements from %s to %s: %w", src.Len(), src.Kind(), dst.Kind(), cause)
}

func copyBytes(dst, src rawBuf) error {
	return whileInUse(dst, src, func() error { return copyInUse(dst, src) })
}

// whileInUse keeps both buffers from being given back while do runs.
func whileInUse(dst, src rawBuf, do func() error) error {
	if err := dst.unkept().beginUse(nil); err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	defer dst.unkept().endUse(nil)
	if err := src.unkept().beginUse(nil); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	defer src.unkept().endUse(nil)
	return do()
}

// copyInUse is Copy of Bufs that the caller keeps from being given back.
func copyInUse(dst, src rawBuf) error {
	to, from := dst.Kind(), src.Kind()
	switch {
	case dst.bytes == 0:
		return nil
	case dst.base != nil && src.base != nil:
		copy(dst.span().Host(), src.span().Host())
		return nil
	case dst.base != nil:
		return from.copy(dst.spanFor(from), src.span())
	case src.base != nil:
		return to.copy(dst.span(), src.spanFor(to))
	case overlap(dst, src):
		return copyStaged(dst, src)
	}
	source, err := to.reach(src)
	switch {
	case unsupported(err):
		return copyStaged(dst, src)
	case err != nil:
		return err
	}
	return to.copy(dst.span(), source)
}

func (k *Kind) copy(dst, src Span) error {
	if k.class.Copy == nil {
		return k.class.lacks("Copy")
	}
	return k.class.Copy(k.device, dst, src)
}

// spanFor is span for host memory and k's hooks. They see what they have noted about it, also about a stage of k's
// pool, and not what another class or device has.
func (b Buf[T]) spanFor(k *Kind) Span {
	if stages := k.stages.Load(); b.block == nil && stages != nil {
		if at, within := startIn(b.raw(), stages.buf(0, stages.asked)); within {
			b.block, b.offset = stages, at
		}
	}
	span := b.span()
	_, byHost := span.Memory.State.(*shm.Region) // also for a class that leaves pinned memory to the default
	if b.block != nil && (byHost || b.block.root().owner != k) {
		span.Memory.Addr, span.Memory.State = 0, nil
	}
	return span
}

// reach returns device memory as k's hooks may be given it, or errors.ErrUnsupported.
func (k *Kind) reach(b rawBuf) (span Span, err error) {
	switch peer := b.Kind(); {
	case b.base == nil && peer == k:
		return b.span(), nil
	case b.base != nil || peer.class != k.class || k.class.PeerAccess == nil:
		return Span{}, errors.ErrUnsupported
	}
	span = b.span()
	span.Memory, err = k.class.PeerAccess(k.device, b.Kind().device, span.Memory)
	return span, err
}

// operand is reach for memory that may also be the host's.
func (k *Kind) operand(b rawBuf) (Span, error) {
	if b.base != nil || b.block == nil {
		return b.spanFor(k), nil
	}
	return k.reach(b)
}

// reachOrWarn is operand for a caller that can do without.
func (k *Kind) reachOrWarn(b rawBuf) (Span, error) {
	span, err := k.operand(b)
	if failed(err) {
		warn.Once("%s could not be given access to %s, so the host works on that memory instead: %v", k, b.Kind(), err)
	}
	return span, err
}

// distance returns how far a starts after b, if they may lie in one allocation.
func distance(a, b rawBuf) (bytes int, comparable bool) {
	switch {
	case a.base != nil || b.base != nil:
		return int(uintptr(a.base)-uintptr(b.base)) + a.offset - b.offset, a.base != nil && b.base != nil
	case a.block.root() == b.block.root():
		return a.offset - b.offset, true
	}
	// The program may wrap one allocation twice.
	wrapped := a.block.root().origin == foreign || b.block.root().origin == foreign
	return int(a.Addr() - b.Addr()), wrapped && a.Addr() != 0 && b.Addr() != 0 && a.Kind().class == b.Kind().class
}

// startIn returns how far after whole b starts, and whether the two share a byte.
func startIn(b, whole rawBuf) (offset int, overlaps bool) {
	if b.bytes == 0 || whole.bytes == 0 {
		return 0, false
	}
	offset, comparable := distance(b, whole)
	return offset, comparable && offset < whole.bytes && -offset < b.bytes
}

func overlap(a, b rawBuf) bool {
	_, overlaps := startIn(a, b)
	return overlaps
}

// copyStaged moves device memory through the host. It reads each chunk while it writes the one before, in the order
// that is safe under overlap.
func copyStaged(dst, src rawBuf) error {
	if dst.bytes > staging.StageBytes {
		src.Kind().prepareStaging()
	}
	type step struct {
		err  error
		done chan error // if it is not yet known
	}
	read := func(c staging.Chunk) step { return step{err: copyInUse(Of(c.Room), src.Slice(c.At, c.End))} }
	write := func(c staging.Chunk) step {
		done := make(chan error, 1)
		go func() { done <- copyInUse(dst.Slice(c.At, c.End), Of(c.Room)) }()
		return step{done: done}
	}
	ahead, _ := distance(dst, src)
	p := staging.Pipeline{Pool: &src.Kind().staging, Bytes: dst.bytes, Backward: ahead > 0}
	return staging.Run(p, 2, read, write, func(s step) error {
		if s.done != nil {
			return <-s.done
		}
		return s.err
	})
}

// prepareStaging pins the memory of the kind's pool, until the kind closes. If that fails, staging is only slower.
func (k *Kind) prepareStaging() {
	k.preparing.Lock()
	defer k.preparing.Unlock()
	if k.stages.Load() != nil {
		return
	}
	if all, err := k.alloc(staging.PoolBytes, true); err == nil {
		k.stages.Store(all.block)
		k.staging.Fill(all.Local())
	} else if failed(err) {
		warn.Once("no pinned memory for %s, so transfers are staged through ordinary memory, which is slower: %v", k, err)
	}
}
