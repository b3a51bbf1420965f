package emu

import (
	"cmp"
	"errors"
	"runtime"
	"slices"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/mk"
)

const piecesCall = "CopyPieces"

// A piecesKernel is a call of CopyPieces that has been checked.
type piecesKernel struct {
	dst, src, list, guard operand
	set                   pieces.Set // which reads list as it runs
	number                uint64
}

func copyPieces(args mk.CopyPiecesArgs) error {
	d, err := deviceOf(piecesCall, args.Device)
	switch {
	case err != nil:
		return err
	case d.options.NoKernels:
		return errors.ErrUnsupported
	case args.Stream == nil:
		k, err := d.piecesKernelOf(args)
		if err != nil {
			return err
		}
		return d.runPieces(&k)
	}
	args.Dims = slices.Clone(args.Dims)
	return enqueue(piecesCall, args.Device, args.Stream, Enqueues, func(s *stream) error {
		k, err := d.piecesKernelOf(args)
		if err == nil {
			s.push(func() error {
				if k.number != 0 && s.failed() != nil {
					return nil
				}
				return d.runPieces(&k)
			})
		}
		return err
	})
}

func (d *device) piecesKernelOf(args mk.CopyPiecesArgs) (k piecesKernel, err error) {
	of := func(s mk.Span) (o operand) {
		if s.Bytes != 0 && err == nil {
			o, err = d.operandOf(piecesCall, s)
		}
		return o
	}
	k = piecesKernel{dst: of(args.Dst), src: of(args.Src), list: of(args.List), guard: of(args.Guard), number: args.Number}
	switch {
	case err != nil:
		return k, err
	case !k.dst.onDevice() && !k.src.onDevice() || k.list.onDevice():
		return k, misuse(piecesCall, "both ends are host memory, or the list is not")
	case args.Bytes <= 0 || args.Count <= 0 || len(args.Dims) > mk.MaxPieceDims:
		return k, misuse(piecesCall, "cannot copy %d pieces of %d bytes in %d dimensions", args.Count, args.Bytes, len(args.Dims))
	case args.Number != 0 && (args.Stream == nil || k.guard.allocation == nil || k.guard.onDevice() || len(k.guard.bytes) != 8):
		return k, misuse(piecesCall, "a guard is a pinned word, and needs a stream")
	}
	if k.set = memkind.PiecesOf(args); !k.set.Within(args.Dst.Bytes, args.Src.Bytes) {
		return k, misuse(piecesCall, "a piece is out of bounds")
	}
	return k, nil
}

func (d *device) runPieces(k *piecesKernel) error {
	if err := k.guard.checkLive(piecesCall); err != nil || k.number != 0 && k.guard.word().Load() <= k.number {
		return err
	}
	err := cmp.Or(d.begin(piecesCall, Copies), k.dst.checkLive(piecesCall), k.src.checkLive(piecesCall), k.list.checkLive(piecesCall))
	if err == nil {
		pieces.Copy(k.dst.bytes, k.src.bytes, k.set)
	}
	runtime.KeepAlive(k) // and with it the regions
	return err
}
