package collective

import (
	"math/bits"
	"unsafe"

	"github.com/gogex/gogex/internal/raw"
	"github.com/gogex/gogex/internal/simd"
)

// Every reduction has one order. That of ranks [lo, hi) is reduce(lo, mid) op reduce(mid, hi), where mid-lo is the
// largest power of two below hi-lo. 16-bit floats are widened first and rounded once, after any division.

// tile is how many bytes of partial result are made at a time: a tile for each level of the tree fits the L1 cache.
const tile = 8 << 10

// reducer combines the elements of the running call.
type reducer struct {
	element simd.Type
	op      simd.Op
	partial simd.Type // of partial results
	size    int       // of an element
	wide    int       // of a partial result
	kernel  simd.Kernel
	divisor int    // 0 unless the operation is Avg
	tiles   []byte // one for each level
}

// Supports reports whether a type has a reduction.
func Supports(t simd.Type, op simd.Op) bool { return simd.Lookup(partialType(t), op) != nil }

func partialType(t simd.Type) simd.Type {
	if t.Half() {
		return simd.Float32
	}
	return t
}

func (r *reducer) set(t simd.Type, op simd.Op, members int) {
	if t != r.element || op != r.op {
		r.change(t, op, members)
	}
}

func (r *reducer) change(t simd.Type, op simd.Op, members int) {
	r.element, r.op, r.partial = t, op, partialType(t)
	r.size, r.wide, r.kernel, r.divisor = t.Size(), r.partial.Size(), simd.Lookup(r.partial, op), 0
	if op == simd.Avg {
		r.divisor = members
	}
	if r.tiles == nil {
		r.tiles = raw.Aligned((bits.Len(uint(members)) + 1) * tile)
	}
}

// fold sets dst to the reduction of the bytes at an offset from each member's leaf. dst may be those of one leaf.
func (r *reducer) fold(dst []byte, leaves []unsafe.Pointer, offset int) {
	step := tile
	if r.size != r.wide {
		step = tile / 2
	}
	for done := 0; done < len(dst); done += step {
		out := dst[done:min(done+step, len(dst))]
		n := len(out) >> bits.TrailingZeros(uint(r.size))
		root := raw.Data(out)
		if r.size != r.wide {
			root = raw.Data(r.tiles)
		}
		r.finish(out, r.subtree(root, leaves, offset+done, n, 0), n)
	}
}

// foldWords is fold for the first bytes of one word from each member. The result replaces the first word, and
// leaves is scratch.
func (r *reducer) foldWords(words []uint64, leaves []unsafe.Pointer, bytes int) {
	n := bytes >> bits.TrailingZeros(uint(r.size))
	if r.size != r.wide {
		for i := range words {
			leaves[i] = unsafe.Pointer(&words[i])
		}
		r.fold(raw.Bytes(words)[:bytes], leaves, 0)
		return
	}
	for d := 1; d < len(words); d *= 2 {
		for i := 0; i+d < len(words); i += 2 * d {
			r.kernel(unsafe.Pointer(&words[i]), unsafe.Pointer(&words[i]), unsafe.Pointer(&words[i+d]), n)
		}
	}
	if r.divisor > 1 {
		simd.Divide(r.partial, unsafe.Pointer(&words[0]), n, r.divisor)
	}
}

// subtree reduces n elements of some leaves. It returns out, or a leaf itself where that needs no work. Tiles from
// level on are free, and out is written last.
func (r *reducer) subtree(out unsafe.Pointer, leaves []unsafe.Pointer, offset, n, level int) unsafe.Pointer {
	if len(leaves) == 1 {
		leaf := unsafe.Add(leaves[0], offset)
		if r.size == r.wide {
			return leaf
		}
		simd.Widen(r.element, out, leaf, n)
		return out
	}
	mid := 1 << (bits.Len(uint(len(leaves)-1)) - 1)
	left := r.subtree(raw.Data(r.tiles[level*tile:]), leaves[:mid], offset, n, level)
	right := r.subtree(raw.Data(r.tiles[(level+1)*tile:]), leaves[mid:], offset, n, level+1)
	r.kernel(out, left, right, n)
	return out
}

// finish turns n whole reductions at result into the elements of dst. It may change them, unless they are a leaf.
func (r *reducer) finish(dst []byte, result unsafe.Pointer, n int) {
	if r.divisor > 1 {
		simd.Divide(r.partial, result, n, r.divisor)
	}
	if r.size != r.wide {
		simd.Narrow(r.element, raw.Data(dst), result, n)
	} else if result != raw.Data(dst) {
		copy(dst, raw.At(result, len(dst)))
	}
}

// widen makes partial results of the elements of src.
func (r *reducer) widen(partials, src []byte) {
	if r.size == r.wide {
		copy(partials, src)
	} else if len(src) > 0 {
		simd.Widen(r.element, raw.Data(partials), raw.Data(src), len(src)/r.size)
	}
}

// merge sets dst to left op right, for partial results.
func (r *reducer) merge(dst, left, right []byte) {
	if len(dst) > 0 {
		r.kernel(raw.Data(dst), raw.Data(left), raw.Data(right), len(dst)/r.wide)
	}
}

// block returns the bounds of a member's share of some bytes. Shares start on cache lines, so they hold whole
// elements, and two members never write one line.
func block(bytes, member, members int) (from, to int) {
	share := raw.RoundUp((bytes+members-1)/members, raw.CacheLine)
	return min(member*share, bytes), min((member+1)*share, bytes)
}
