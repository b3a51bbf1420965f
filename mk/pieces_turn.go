package mk

import (
	"errors"

	"github.com/gogex/gogex/internal/device/pieces"
)

func (k *Kind) copiesPieces() bool { return k.class.CopyPieces != nil && k.class.copiesAhead() }

func (t *turn) CopyPieces(dst, src rawBuf, set pieces.Set) {
	if t.err == nil {
		t.err = checkPieces(dst, src, set)
	}
	if t.err != nil || set.Bytes() == 0 {
		return
	}
	t.onDevice(func() error { return t.enqueuePieces(dst, src, set) }, func() error {
		if t.Failure() != nil {
			return nil
		}
		return copyPiecesInUse(dst, src, set)
	})
	if !unsupported(t.err) || t.mode != ahead && t.mode != captured {
		return
	}
	// The class has refused, and earlier steps are in the queue, so the host cannot take over.
	t.err = nil
	step := t.Deliver
	if dst.base != nil {
		step = t.Copy
	}
	for to, from := range set.All {
		step(dst.Slice(to, to+set.Run), src.Slice(from, from+set.Run))
	}
}

func (t *turn) enqueuePieces(dst, src rawBuf, set pieces.Set) error {
	s, k := t.s, t.s.kind
	if k.class.CopyPieces == nil {
		return errors.ErrUnsupported
	}
	list, err := t.borrowPinned(listBytes(set))
	if err != nil {
		return errors.Join(errors.ErrUnsupported, err)
	}
	args, err := k.piecesArgs(dst, src, set, list)
	if err != nil {
		return err
	}
	if args.Stream = s.queue; !overlap(dst, t.ring) { // nobody sees the ring of a stream that has failed
		if args.Guard, args.Number, err = t.guard(); err != nil {
			return err
		}
	}
	return k.class.CopyPieces(args)
}
