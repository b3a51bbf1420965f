package opencl

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// packers is a kind's idle streams for blocking copies of pieces.
type packers struct {
	mu   sync.Mutex
	idle []*stream

	once   sync.Once
	usable bool // the kernels have been built
}

func copyPieces(a mk.CopyPiecesArgs) error {
	k := kindOf(a.Device)
	if a.Stream != nil {
		return streamOf(a.Stream).copyPieces(k, a)
	}
	s, err := k.takePacker()
	if err != nil {
		return err
	}
	// Even work that was refused may have begun, and its memory is about to be given back.
	err = s.copyPieces(k, a)
	outcome := complete(func(mark *event) error {
		return cl.enqueueMarkerWithWaitList.call(uintptr(s.queue), 0, 0, uintptr(unsafe.Pointer(mark)))
	})
	runtime.KeepAlive(a)
	if outcome != nil {
		return errors.Join(outcome, cl.finish.call(uintptr(s.queue)), s.destroy())
	}
	k.packers.mu.Lock()
	defer k.packers.mu.Unlock()
	k.packers.idle = append(k.packers.idle, s)
	return err
}

func (k *kind) takePacker() (*stream, error) {
	p := &k.packers
	p.once.Do(func() { // a build that fails is not tried again for each copy
		failure := k.built().failure
		if p.usable = failure == nil; !vendorlib.HasCode(failure, clCompilerNotAvailable) {
			vendorlib.WarnOfKernels(className, failure)
		}
	})
	if !p.usable {
		return nil, errors.ErrUnsupported
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		s := p.idle[last]
		p.idle = p.idle[:last]
		return s, nil
	}
	q, err := k.newQueue()
	return &stream{queue: q, program: k.built(), kernels: map[string]kernel{}}, err
}

func (p *packers) destroy() (err error) {
	for _, s := range p.idle {
		err = errors.Join(err, s.destroy())
	}
	return err
}

// copyPieces passes the guard and the host's pieces through the scratch buffer, as guardedCopy does, and the list through
// a buffer of its own.
func (s *stream) copyPieces(k *kind, a mk.CopyPiecesArgs) (err error) {
	if s.program.failure != nil {
		return errors.Join(errors.ErrUnsupported, s.program.failure)
	}
	set, toHost, fromHost := memkind.PiecesOf(a), a.Dst.Memory.Host != nil, a.Src.Memory.Host != nil
	if !toHost && !fromHost && bufferOf(a.Dst.Memory) == bufferOf(a.Src.Memory) && set.OverlapsItself(a.Dst.Offset-a.Src.Offset) {
		return errOverlap
	}
	if toHost || fromHost {
		if packedDst, packedSrc := set.Packed(); toHost && !packedDst || fromHost && !packedSrc || a.Bytes > pieceBytes {
			return errors.ErrUnsupported
		}
	}
	inPlace := s.program.onCPU && a.Stream == nil
	if (toHost || fromHost) && !inPlace || a.Number != 0 {
		err = s.makeScratch(k)
	}
	if err == nil && a.Number != 0 {
		a.Guard, err = s.upload(s.scratch, 0, a.Guard)
	}
	if err == nil && a.List.Bytes != 0 {
		a.List, err = s.uploadList(k, a.List)
	}
	if err != nil {
		return err
	}
	if !toHost && !fromHost {
		return s.launchPieces(a)
	}
	if inPlace {
		return s.lendPieces(k, a, set.First())
	}
	for some := range set.Chunks(pieceBytes / a.Bytes) {
		if err := s.passPieces(a, some.First(), some.Count()); err != nil {
			return err
		}
		a.First += some.Count()
	}
	return nil
}

// lendPieces gives the kernel the host's memory as a buffer, which spares a copy on a device that shares that memory.
func (s *stream) lendPieces(k *kind, a mk.CopyPiecesArgs, first pieces.Pair) error {
	end, origin, at, access := &a.Src, &a.SrcAt, first.Src, uintptr(clMemReadOnly)
	if a.Dst.Memory.Host != nil {
		end, origin, at, access = &a.Dst, &a.DstAt, first.Dst, clMemWriteOnly
	}
	host := *end
	host.Offset, host.Bytes = host.Offset+at, a.Count*a.Bytes
	buffer, err := cl.createBuffer.create(k.handle, access|clMemUseHostPtr, uintptr(host.Bytes), uintptr(unsafe.Pointer(&host.Host()[0])))
	if err != nil {
		return allocationFailure(err)
	}
	*end, *origin = mk.Span{Memory: mk.Memory{State: nativeBuffer(buffer)}, Bytes: host.Bytes}, *origin-at
	if err = s.launchPieces(a); err == nil && access == clMemWriteOnly {
		err = s.queue.start(s.queue.copy(host, *end, clFalse, nil)) // nothing, unless the driver has worked on a copy
	}
	return errors.Join(err, cl.releaseMemObject.call(buffer))
}

// passPieces copies the first few of a's pieces, of which the very first is at the given offsets.
func (s *stream) passPieces(a mk.CopyPiecesArgs, at pieces.Pair, count int) (err error) {
	a.Count = count
	room := mk.Span{Memory: mk.Memory{State: s.scratch}, Offset: kernels.VectorBytes, Bytes: count * a.Bytes}
	if host := a.Src; host.Memory.Host != nil {
		host.Offset, host.Bytes = host.Offset+at.Src, room.Bytes
		if a.Src, err = s.upload(s.scratch, room.Offset, host); err != nil {
			return err
		}
		a.SrcAt -= at.Src
		return s.launchPieces(a)
	}
	host := a.Dst
	host.Offset, host.Bytes = host.Offset+at.Dst, room.Bytes
	if a.Number != 0 { // so that the host gets its own bytes back if the kernel does nothing
		if _, err := s.upload(s.scratch, room.Offset, host); err != nil {
			return err
		}
	}
	a.Dst, a.DstAt = room, a.DstAt-at.Dst
	if err := s.launchPieces(a); err != nil {
		return err
	}
	return s.queue.start(s.queue.copy(host, room, clFalse, nil))
}

// uploadList replaces a buffer that is too short. The driver keeps that until the commands that use it have ended.
func (s *stream) uploadList(k *kind, list mk.Span) (mk.Span, error) {
	if s.list.Bytes < list.Bytes {
		bytes := max(list.Bytes, 2*s.list.Bytes)
		buffer, err := cl.createBuffer.create(k.handle, clMemReadWrite, uintptr(bytes), 0)
		if err != nil {
			return mk.Span{}, allocationFailure(err)
		}
		old := s.list
		if s.list = (mk.Span{Memory: mk.Memory{State: nativeBuffer(buffer)}, Bytes: bytes}); old.Bytes != 0 {
			if err := cl.releaseMemObject.call(bufferOf(old.Memory)); err != nil {
				return mk.Span{}, err
			}
		}
	}
	return s.upload(nativeBuffer(bufferOf(s.list.Memory)), 0, list)
}

func (s *stream) launchPieces(a mk.CopyPiecesArgs) error {
	lanes := kernels.Warp
	if s.program.onCPU {
		lanes = 1 // a core runs its work-items one after another
	}
	l := kernels.NewPiecesLaunch(a, lanes)
	return s.launchGrid(kernels.CopyPieces, l.Buffers[:], l.Scalars[:], l.Blocks)
}
