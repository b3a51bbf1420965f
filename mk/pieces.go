package mk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/internal/sys/raw"
)

// MaxPieceDims is the most dimensions that [Class.CopyPieces] is given. A transfer's further ones become its list.
const MaxPieceDims = 4

// A PieceDim is a dimension of [CopyPiecesArgs]. Its fields are:
//
//	Count                int // at least 1
//	DstStride, SrcStride int // in bytes; they may be 0 or negative
type PieceDim = pieces.Dim

// CopyPiecesArgs is the argument of [Class.CopyPieces]. It describes the pieces numbered from First up to First+Count,
// which [CopyPiecesArgs.All] yields. They have any alignment, lie within their spans, and may be copied in any order. None
// overlaps its own source. No byte between them may be written.
type CopyPiecesArgs struct {
	_      struct{}
	Device Device
	// Stream is nil for a copy that is done at once. Then, like [Class.Copy], the hook waits for no stream.
	Stream any
	// One of Dst and Src may be any host memory. If a copy with no stream is refused, it is tried again with the List and
	// the host's pieces in memory from AllocPinned, where those lie end to end.
	Dst, Src Span

	Bytes        int // of each piece; not 0
	First, Count int // Count is not 0
	DstAt, SrcAt int // added to every piece's offsets

	// A piece's number has a digit for each of Dims, innermost first, which adds so many strides to its offsets. Dims must
	// not be kept. What is left of the number is an index into List, unless that is empty.
	Dims []PieceDim
	// List is aligned host memory that holds pairs of int64s, to add to the offsets in Dst and in Src. It does not change
	// until the copy is done.
	List Span

	// Guard and Number are as in [GuardedCopyArgs]. Number is 0 if there is no guard, as there is none without a stream.
	Guard  Span
	Number uint64
}

// All yields each piece's offsets within Dst and Src.
func (a CopyPiecesArgs) All(yield func(dst, src int) bool) { a.set().All(yield) }

func (a CopyPiecesArgs) set() pieces.Set {
	return pieces.Nested(a.Bytes, a.Dims, pieces.Pairs(a.List.Host())).Slice(a.First, a.First+a.Count).Shift(a.DstAt, a.SrcAt)
}

const (
	// maxListed bounds the list of one blocking call, and so its memory.
	maxListed = 64 << 10
	// fewPieces take no longer one by one, and then no kernel has to be built.
	fewPieces = 3
	// longPiece is the length from which a piece repays a call of its own, rather than another pass over its bytes.
	longPiece = 256 << 10
)

func listBytes(set pieces.Set) int { return set.Entries(MaxPieceDims) * pieces.PairBytes }

// piecesArgs fills list, which has listBytes.
func (k *Kind) piecesArgs(dst, src rawBuf, set pieces.Set, list rawBuf) (CopyPiecesArgs, error) {
	if own := func(b rawBuf) bool { return b.base == nil && b.Kind() == k }; k.class.CopyPieces == nil || !own(dst) && !own(src) {
		return CopyPiecesArgs{}, errors.ErrUnsupported
	}
	if ahead, overlaps := startIn(dst, src); overlaps && set.OverlapsItself(ahead) {
		return CopyPiecesArgs{}, errors.ErrUnsupported
	}
	to, err := k.operand(dst)
	from, fromErr := k.operand(src)
	f := set.Flatten(make([]PieceDim, MaxPieceDims), pieces.Pairs(list.span().Host()))
	return CopyPiecesArgs{
		Device: k.device, Dst: to, Src: from, Bytes: set.Run, First: f.First, Count: f.Count,
		DstAt: f.Origin.Dst, SrcAt: f.Origin.Src, Dims: f.Dims, List: list.spanFor(k),
	}, cmp.Or(err, fromErr)
}

func checkPieces(dst, src rawBuf, set pieces.Set) error {
	if set.Within(dst.bytes, src.bytes) {
		return nil
	}
	low, high := set.Extent()
	return fmt.Errorf("the pieces span bytes %d to %d of a destination of %d, and %d to %d of a source of %d",
		low.Dst, high.Dst, dst.bytes, low.Src, high.Src, src.bytes)
}

func copyPieces(dst, src rawBuf, set pieces.Set) error {
	if err := checkPieces(dst, src, set); err != nil {
		return err
	}
	return whileInUse(dst, src, func() error { return copyPiecesInUse(dst, src, set) })
}

// copyPiecesInUse takes the best way that the two kinds allow.
func copyPiecesInUse(dst, src rawBuf, set pieces.Set) error {
	if set.Bytes() == 0 {
		return nil
	}
	if packedDst, packedSrc := set.Packed(); packedDst && packedSrc {
		at := set.First()
		return copyInUse(dst.Slice(at.Dst, at.Dst+set.Bytes()), src.Slice(at.Src, at.Src+set.Bytes()))
	}
	k := dst.Kind()
	if dst.base != nil {
		if k = src.Kind(); src.base != nil {
			pieces.Copy(dst.span().Host(), src.span().Host(), set)
			return nil
		}
	}
	if k.class.CopyPieces != nil && set.Count() > fewPieces {
		if err := k.copyPiecesByHook(dst, src, set); !unsupported(err) {
			return err
		}
	}
	switch {
	case set.Run >= longPiece || set.Run >= widestGap && dst.Kind() == src.Kind():
		return copyEach(dst, src, set)
	case dst.base != nil:
		return readPieces(dst, src, set)
	case src.base != nil:
		return writePieces(dst, src, set)
	}
	stage := src.Kind().staging.Get(min(set.Bytes(), staging.StageBytes))
	defer stage.Release()
	return passPieces(dst, src, set, Of(stage.Bytes), copyPiecesInUse)
}

func copyEach(dst, src rawBuf, set pieces.Set) error {
	for to, from := range set.All {
		if err := copyInUse(dst.Slice(to, to+set.Run), src.Slice(from, from+set.Run)); err != nil {
			return err
		}
	}
	return nil
}

// passPieces gathers as many pieces as fit into room, and scatters them from there.
func passPieces(dst, src rawBuf, set pieces.Set, room rawBuf, move func(dst, src rawBuf, set pieces.Set) error) error {
	for some := range set.Chunks(room.bytes / set.Run) {
		if err := move(room, src, some.Gather()); err != nil {
			return err
		}
		if err := move(dst, room, some.Scatter()); err != nil {
			return err
		}
	}
	return nil
}

// copyPiecesByHook gives errors.ErrUnsupported if the class will not do it, even through pinned memory.
func (k *Kind) copyPiecesByHook(dst, src rawBuf, set pieces.Set) error {
	err := k.callCopyPieces(dst, src, set)
	if !unsupported(err) || dst.base == nil && src.base == nil || set.Run >= longPiece {
		return err
	}
	bytes := min(set.Bytes(), staging.StageBytes)
	room, err := k.getLastingRing(bytes)
	if err != nil {
		return errors.ErrUnsupported
	}
	defer k.rings.put(room)
	return passPieces(dst, src, set, room.Slice(0, bytes), func(dst, src rawBuf, set pieces.Set) error {
		if dst.base != nil && src.base != nil {
			return copyPiecesInUse(dst, src, set)
		}
		return k.callCopyPieces(dst, src, set)
	})
}

// callCopyPieces offers the hook each list in ordinary memory, and then in pinned.
func (k *Kind) callCopyPieces(dst, src rawBuf, set pieces.Set) error {
	call := func(some pieces.Set, list rawBuf) error {
		args, err := k.piecesArgs(dst, src, some, list)
		if err != nil {
			return err
		}
		return k.class.CopyPieces(args)
	}
	entries := set.Entries(MaxPieceDims)
	if entries == 0 {
		return call(set, rawBuf{})
	}
	for some := range set.Chunks(maxListed * max(set.Count()/entries, 1)) {
		loan := raw.Borrow(listBytes(some))
		err := call(some, Of(loan.Bytes()))
		if loan.Return(nil); unsupported(err) {
			if list, shortage := k.getLastingRing(listBytes(some)); shortage == nil {
				err = call(some, list.Slice(0, listBytes(some)))
				k.rings.put(list)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// getLastingRing is getRing for a use that no open stream stands for. The pool then keeps its memory until the kind closes.
func (k *Kind) getLastingRing(bytes int) (rawBuf, error) {
	k.rings.mu.Lock()
	k.rings.lasting = true
	k.rings.mu.Unlock()
	return k.getRing(bytes)
}
