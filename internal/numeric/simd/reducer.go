package simd

import (
	"math/bits"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

// Every reduction has one order. That of ranks [lo, hi) is reduce(lo, mid) op reduce(mid, hi), where mid-lo is the
// largest power of two below hi-lo. 16-bit floats are widened first and rounded once, after any division. Avg of
// integers is exact: their sum is held in a wider type.

// tile is how many bytes of partial result are made at a time: a tile for each level of the tree fits the L1 cache.
const tile = 8 << 10

// A Reducer combines elements in that order. The zero value is ready for Set.
type Reducer struct {
	element Type
	op      Op
	Size    int // of an element
	Wide    int // of a partial result
	widening
	kernel  Kernel
	divisor int    // 0 unless the operation is Avg
	tiles   []byte // one for each level
}

// Supports reports whether a type has a reduction.
func Supports(t Type, op Op) bool {
	if t.Half() {
		t = Float32
	}
	return Lookup(t, op) != nil
}

// Partial returns the operation that combines partial results.
func (op Op) Partial() Op {
	if op == Avg {
		return Sum
	}
	return op
}

// Set chooses the type and operation. The number of members is the same in every call.
func (r *Reducer) Set(t Type, op Op, members int) {
	if t != r.element || op != r.op {
		r.change(t, op, members)
	}
}

func (r *Reducer) change(t Type, op Op, members int) {
	r.element, r.op, r.widening = t, op, wideningOf(t, op, members)
	r.Size, r.Wide, r.kernel, r.divisor = t.Size(), r.lanes*r.Partial.Size(), Lookup(r.Partial, op), 0
	if op == Avg {
		r.divisor = members
	}
	if r.tiles == nil {
		r.tiles = raw.Aligned((bits.Len(uint(members)) + 1) * tile)
	}
}

// Fold sets dst to the reduction of the bytes at an offset from each member's leaf. dst may be those of one leaf.
func (r *Reducer) Fold(dst []byte, leaves []unsafe.Pointer, offset int) {
	step := tile
	if r.Size != r.Wide {
		step = tile / r.Wide * r.Size
	}
	for done := 0; done < len(dst); done += step {
		out := dst[done:min(done+step, len(dst))]
		n := len(out) >> bits.TrailingZeros(uint(r.Size))
		root := raw.Data(out)
		if r.Size != r.Wide {
			root = raw.Data(r.tiles)
		}
		r.Finish(out, r.subtree(root, leaves, offset+done, n, 0), n)
	}
}

// FoldPartials is Fold, but leaves partial results in dst, which is apart from the leaves.
func (r *Reducer) FoldPartials(dst []byte, leaves []unsafe.Pointer, offset int) {
	step := tile / r.Wide * r.Wide
	for done := 0; done < len(dst); done += step {
		out := dst[done:min(done+step, len(dst))]
		copy(out, raw.At(r.subtree(raw.Data(r.tiles), leaves, offset+done/r.Wide*r.Size, len(out)/r.Wide, 0), len(out)))
	}
}

// FoldWords is Fold for the first bytes of one word from each member. The result replaces the first word, and
// leaves is scratch.
func (r *Reducer) FoldWords(words []uint64, leaves []unsafe.Pointer, bytes int) {
	n := bytes >> bits.TrailingZeros(uint(r.Size))
	if r.Size != r.Wide {
		for i := range words {
			leaves[i] = unsafe.Pointer(&words[i])
		}
		r.Fold(raw.Bytes(words)[:bytes], leaves, 0)
		return
	}
	for d := 1; d < len(words); d *= 2 {
		for i := 0; i+d < len(words); i += 2 * d {
			r.kernel(unsafe.Pointer(&words[i]), unsafe.Pointer(&words[i]), unsafe.Pointer(&words[i+d]), n)
		}
	}
	if r.divisor > 1 {
		r.divide(unsafe.Pointer(&words[0]), n, r.divisor)
	}
}

// subtree reduces n elements of some leaves. It returns out, or a leaf itself where that needs no work. Tiles from
// level on are free, and out is written last.
func (r *Reducer) subtree(out unsafe.Pointer, leaves []unsafe.Pointer, offset, n, level int) unsafe.Pointer {
	if len(leaves) == 1 {
		leaf := unsafe.Add(leaves[0], offset)
		if r.Size == r.Wide {
			return leaf
		}
		r.widen(out, leaf, n)
		return out
	}
	mid := 1 << (bits.Len(uint(len(leaves)-1)) - 1)
	left := r.subtree(raw.Data(r.tiles[level*tile:]), leaves[:mid], offset, n, level)
	right := r.subtree(raw.Data(r.tiles[(level+1)*tile:]), leaves[mid:], offset, n, level+1)
	r.kernel(out, left, right, n*r.lanes)
	return out
}

// Finish turns n whole reductions at result into the elements of dst. It may change them, unless they are a leaf.
func (r *Reducer) Finish(dst []byte, result unsafe.Pointer, n int) {
	r.FinishPrefix(dst, result, n, r.divisor)
}

// FinishPrefix is Finish for reductions of only the first so many members.
func (r *Reducer) FinishPrefix(dst []byte, result unsafe.Pointer, n, members int) {
	if r.op == Avg && members > 1 {
		r.divide(result, n, members)
	}
	if r.Size != r.Wide {
		r.narrow(raw.Data(dst), result, n)
	} else if result != raw.Data(dst) {
		copy(dst, raw.At(result, len(dst)))
	}
}

// Widen makes partial results of the elements of src.
func (r *Reducer) Widen(partials, src []byte) {
	if r.Size == r.Wide {
		copy(partials, src)
	} else if len(src) > 0 {
		r.widen(raw.Data(partials), raw.Data(src), len(src)/r.Size)
	}
}

// Merge sets dst to left op right, for partial results.
func (r *Reducer) Merge(dst, left, right []byte) {
	if len(dst) > 0 {
		r.kernel(raw.Data(dst), raw.Data(left), raw.Data(right), len(dst)/r.Wide*r.lanes)
	}
}
