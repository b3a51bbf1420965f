package mk

import (
	"cmp"
	"slices"

	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/staging"
)

// What stands in for [Class.CopyPieces]: the pieces are sorted by their place on the device, and neighbours share a Copy.

// widestGap is about what a device sends in the time that a call of its driver takes.
const widestGap = 32 << 10

// readPieces copies from a device to the host. It reads the narrow gaps too.
func readPieces(dst, src rawBuf, set pieces.Set) error {
	stage := src.Kind().staging.Get(staging.StageBytes)
	defer stage.Release()
	near := func(gap int) bool { return gap <= widestGap }
	return eachCluster(set, func(p pieces.Pair) int { return p.Src }, near, func(some pieces.Set, low, high int) error {
		if some.Count() == 1 {
			return copyEach(dst, src, some)
		}
		err := copyInUse(Of(stage.Bytes[:high-low]), src.Slice(low, high))
		if err == nil {
			pieces.Copy(dst.span().Host(), stage.Bytes, some.Shift(0, -low))
		}
		return err
	})
}

// writePieces copies from the host to a device. Only pieces that touch share a Copy, as others may be writing the gaps.
func writePieces(dst, src rawBuf, set pieces.Set) error {
	stage := dst.Kind().staging.Get(min(set.Bytes(), staging.StageBytes))
	defer stage.Release()
	touch := func(gap int) bool { return gap <= 0 }
	return eachCluster(set, func(p pieces.Pair) int { return p.Dst }, touch, func(some pieces.Set, low, high int) error {
		if some.Count() == 1 {
			return copyEach(dst, src, some)
		}
		pieces.Copy(stage.Bytes, src.span().Host(), some.Shift(-low, 0))
		return copyInUse(dst.Slice(low, high), Of(stage.Bytes[:high-low]))
	})
}

// eachCluster sorts the pieces by one of their offsets, and calls do for each run of them that fits a stage and whose
// gaps join them.
func eachCluster(set pieces.Set, offset func(pieces.Pair) int, joins func(gap int) bool, do func(some pieces.Set, low, high int) error) error {
	const mostSorted = 1 << 20
	sorted := make([]pieces.Pair, 0, min(set.Count(), mostSorted))
	for some := range set.Chunks(mostSorted) {
		sorted = sorted[:0]
		for dst, src := range some.All {
			sorted = append(sorted, pieces.Pair{Dst: dst, Src: src})
		}
		slices.SortFunc(sorted, func(a, b pieces.Pair) int { return cmp.Compare(offset(a), offset(b)) })
		for rest := sorted; len(rest) > 0; {
			low, n := offset(rest[0]), 1
			high := low + set.Run
			for ; n < len(rest) && joins(offset(rest[n])-high) && offset(rest[n])+set.Run-low <= staging.StageBytes; n++ {
				high = offset(rest[n]) + set.Run
			}
			if err := do(pieces.List(set.Run, rest[:n]), low, high); err != nil {
				return err
			}
			rest = rest[n:]
		}
	}
	return nil
}
