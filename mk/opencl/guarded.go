package opencl

import (
	"errors"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/mk"
)

// A kernel may not read a buffer that is mapped, as pinned memory is. So the guard, and a source on the host, pass
// through the stream's scratch buffer:
//
//	| guard | up to a vector, so that the piece is aligned like its destination | a piece of the source |
const (
	pieceBytes   = 4 << 20
	scratchBytes = 2*kernels.VectorBytes + pieceBytes
)

func (s *stream) makeScratch(k *kind) error {
	if s.scratch != 0 {
		return nil
	}
	buffer, err := cl.createBuffer.create(k.handle, clMemReadWrite, scratchBytes, 0)
	if err != nil {
		return allocationFailure(err)
	}
	s.scratch = nativeBuffer(buffer)
	return nil
}

// upload enqueues a copy of host memory into a buffer, and returns where it will be.
func (s *stream) upload(buffer nativeBuffer, offset int, host mk.Span) (mk.Span, error) {
	there := mk.Span{Memory: mk.Memory{State: buffer}, Offset: offset, Bytes: host.Bytes}
	return there, s.queue.start(s.queue.copy(there, host, clFalse, nil))
}

func guardedCopy(a mk.GuardedCopyArgs) error {
	s := streamOf(a.Stream)
	if s.program.failure != nil {
		return errors.Join(errors.ErrUnsupported, s.program.failure)
	}
	if err := s.makeScratch(kindOf(a.Device)); err != nil {
		return err
	}
	guard, err := s.upload(s.scratch, 0, a.Guard)
	if err != nil {
		return err
	}
	copyIfGuarded := func(dst, src mk.Span) error {
		return s.launch(kernels.GuardedCopy, []mk.Span{dst, src, guard}, [...]uint64{uint64(dst.Bytes), a.Number})
	}
	if a.Src.Memory.Host == nil {
		if apart, same := distance(a.Dst, a.Src); same && apart < a.Dst.Bytes {
			return errOverlap
		}
		return copyIfGuarded(a.Dst, a.Src)
	}
	dst, src, piece := a.Dst, a.Src, guard
	piece.Offset = kernels.VectorBytes + dst.Offset%kernels.VectorBytes
	for left := dst.Bytes; left > 0; left -= pieceBytes {
		n := min(left, pieceBytes)
		dst.Bytes, src.Bytes, piece.Bytes = n, n, n
		if err := s.queue.start(s.queue.copy(piece, src, clFalse, nil)); err != nil {
			return err
		}
		if err := copyIfGuarded(dst, piece); err != nil {
			return err
		}
		dst.Offset, src.Offset = dst.Offset+n, src.Offset+n
	}
	return nil
}
