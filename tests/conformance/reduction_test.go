package conformance

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

var reductionCases = []testCase{
	{"reduce-every-type-and-op", everyReduction, anyJob},
	{"reduce-same-bits-at-every-length", sameBitsAtEveryLength, anyJob},
	{"reduce-every-placement", everyPlacement, anyJob},
	{"reduce-exact-mean-of-integers", exactMeans, anyJob},
	{"reduce-large", largeReductions, anyJob},
	{"reduce-nan-and-zero-wherever-they-are", travellingCorners, anyJob},
	{"reduce-leaves-other-ranks-alone", reduceOffTheRoot, anyJob},
}

// A placement says where a collective's buffers lie.
type placement int

const (
	inSlices placement = iota
	inSegments
	inWrappedSegments
	inSegmentsOnOddRanks
	srcInSegment
	dstInSegment
	placements
)

// buffers hands out a collective's buffers, at odd offsets and with a guard element on each side.
type buffers[T any] struct {
	r                       *rank
	half                    int
	plain, segment, wrapped []T
}

const mostOffset = 9

func newBuffers[T any](r *rank, most int) *buffers[T] {
	half := most + mostOffset + 2
	return &buffers[T]{r, half, make([]T, 2*half), alloc[T](r, 2*half).Local(), wrapped[T](r, 2*half).local}
}

// get returns a destination that has a guard before and after it, and a source.
func (b *buffers[T]) get(where placement, dstLen, srcLen int) (guardedDst, src []T) {
	dst, src := b.plain, b.plain
	switch {
	case where == inSegments, where == inSegmentsOnOddRanks && b.r.me%2 == 1:
		dst, src = b.segment, b.segment
	case where == inWrappedSegments:
		dst, src = b.wrapped, b.wrapped
	case where == srcInSegment:
		src = b.segment
	case where == dstInSegment:
		dst = b.segment
	}
	return dst[b.r.rng.IntN(mostOffset):][:dstLen+2], src[b.half+b.r.rng.IntN(mostOffset):][:srcLen]
}

// A reducer checks reductions of one type against the serial oracle. Its inputs repeat with a prime period, so that the
// oracle is cheap at any length and the same values meet at every offset.
type reducer[T mk.Number] struct {
	*buffers[T]
	num    number[T]
	inputs [period][]T // by position, then rank
}

const period = 251

func newReducer[T mk.Number](r *rank, num number[T], most int) *reducer[T] {
	x := &reducer[T]{buffers: newBuffers[T](r, most), num: num}
	for i := range x.inputs {
		for range r.n {
			x.inputs[i] = append(x.inputs[i], num.draw(r.common))
		}
	}
	return x
}

// repeatInto fills buf with copies of cycle.
func repeatInto[T any](buf, cycle []T) {
	for done := copy(buf, cycle); done < len(buf); {
		done += copy(buf[done:], buf[:done])
	}
}

func (x *reducer[T]) verify(what string, got, cycle []T) {
	for start := 0; start < len(got); start += period {
		piece := got[start:min(start+period, len(got))]
		if start > 0 && bytes.Equal(bytesOf(piece), bytesOf(got[:len(piece)])) {
			continue
		}
		for i, v := range piece {
			if !x.num.same(v, cycle[i]) {
				panic(fmt.Sprintf("%s: element %d is %v, want %v", what, start+i, v, cycle[i]))
			}
		}
	}
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}

// check runs one reduction. The ranks choose its root and form together, and whether to work in place each alone.
func (x *reducer[T]) check(op gex.Op, n int, where placement) {
	r := x.r
	shift, root, nb, inPlace := r.common.IntN(period), r.common.IntN(3*r.n), r.common.IntN(3) == 0, r.rng.IntN(3) == 0
	mine, want := make([]T, period), make([]T, period)
	for i := range min(n, period) {
		byRank := x.inputs[(i+shift)%period]
		mine[i], want[i] = byRank[r.me], x.num.reduce(op, byRank)
	}
	guarded, src := x.get(where, n, n)
	dst, guard := guarded[1:n+1], x.inputs[0][0]
	repeatInto(guarded, []T{guard})
	if inPlace {
		src = dst
	}
	repeatInto(src, mine)
	what := fmt.Sprintf("%v of %d %T (placement %d, in place %v, NB %v", op, n, guard, where, inPlace, nb)
	toAll := root >= r.n
	switch {
	case toAll && nb:
		ok(r.wait(coll.AllReduceNB(r.world, dst, src, op)))
	case toAll:
		ok(coll.AllReduce(r.ctx, r.world, dst, src, op))
	case nb:
		ok(r.wait(coll.ReduceNB(r.world, dst, src, op, root)))
	default:
		ok(coll.Reduce(r.ctx, r.world, dst, src, op, root))
	}
	if !toAll {
		what += fmt.Sprint(", root ", root)
	}
	switch {
	case toAll || root == r.me:
		x.verify(what+")", dst, want)
	case inPlace:
		x.verify(what+"): buffer off the root", dst, mine)
	default:
		x.verify(what+"): dst off the root", dst, filled(period, guard))
	}
	if !inPlace {
		x.verify(what+"): src", src, mine)
	}
	assert(x.num.same(guarded[0], guard) && x.num.same(guarded[n+1], guard), "%s) wrote outside dst", what)
}

func (x *reducer[T]) somewhere() placement { return placement(x.r.common.IntN(int(placements))) }

func everyReduction(r *rank) {
	everyOp(r, integers[int]())
	everyOp(r, integers[int8]())
	everyOp(r, integers[uint8]())
	everyOp(r, integers[int16]())
	everyOp(r, integers[uint16]())
	everyOp(r, integers[int32]())
	everyOp(r, integers[uint32]())
	everyOp(r, integers[int64]())
	everyOp(r, integers[uint64]())
	everyOp(r, integers[ticket]())
	everyOp(r, floats[float32]())
	everyOp(r, floats[float64]())
	everyOp(r, floats[celsius]())
	everyOp(r, halves(mk.NewFloat16))
	everyOp(r, halves(mk.NewBFloat16))
}

func everyOp[T mk.Number](r *rank, num number[T]) {
	const most = 12000
	x := newReducer(r, num, most)
	for _, op := range num.ops {
		x.check(op, 1+r.common.IntN(8), x.somewhere())
		x.check(op, period+r.common.IntN(most-period), x.somewhere())
	}
}

func sameBitsAtEveryLength(r *rank) {
	const most = 1<<16 + 1
	single, half := newReducer(r, floats[float32](), most), newReducer(r, halves(mk.NewBFloat16), most)
	lengths := []int{0, r.n - 1, r.n, r.n + 1}
	for n := 2; n < most; n *= 2 {
		lengths = append(lengths, n-1, n, n+1)
	}
	for i, n := range lengths {
		single.check(gex.Sum, n, single.somewhere())
		if i%3 == 0 {
			half.check(gex.Avg, n, half.somewhere())
		}
	}
}

func everyPlacement(r *rank) {
	const most = 40001
	x := newReducer(r, floats[float64](), most)
	for where := range placements {
		for _, n := range []int{0, 1, r.n - 1, 700, most} {
			x.check(gex.Sum, n, where)
		}
	}
}

func largeReductions(r *rank) {
	const most = 1<<20 + 3
	single, half := newReducer(r, floats[float32](), most), newReducer(r, halves(mk.NewFloat16), most/2)
	single.check(gex.Sum, most, inSlices)
	single.check(gex.Avg, most, inSegments)
	single.check(gex.Sum, most/2, inSegmentsOnOddRanks)
	half.check(gex.Sum, most/2, half.somewhere())
}

func travellingCorners(r *rank) {
	cornersOf(r, floats[float32](), func(v float32) float32 { return v })
	cornersOf(r, floats[float64](), func(v float32) float64 { return float64(v) })
	cornersOf(r, halves(mk.NewFloat16), mk.NewFloat16)
	cornersOf(r, halves(mk.NewBFloat16), mk.NewBFloat16)
}

// cornersOf gives each rank in turn the one value that decides a Min or a Max.
func cornersOf[T mk.Number](r *rank, num number[T], convert func(float32) T) {
	nan, negativeZero := float32(math.NaN()), float32(math.Copysign(0, -1))
	for _, c := range []struct {
		op              gex.Op
		decisive, other float32
	}{{gex.Min, nan, -1}, {gex.Max, nan, 1}, {gex.Min, negativeZero, 0}, {gex.Max, 0, negativeZero}} {
		for _, n := range []int{r.n, 67 * r.n} {
			buf := filled(n, convert(c.other))
			for i := r.me; i < n; i += r.n {
				buf[i] = convert(c.decisive)
			}
			ok(coll.AllReduce(r.ctx, r.world, buf, buf, c.op))
			i := slices.IndexFunc(buf, func(v T) bool { return !num.same(v, convert(c.decisive)) })
			assert(i < 0, "%v of %T lost the %v of rank %d at element %d", c.op, buf, c.decisive, i%r.n, i)
		}
	}
}

func reduceOffTheRoot(r *rank) {
	for _, n := range []int{0, 1, r.n - 1, 20000} {
		for root := range r.n {
			src := filled(n, int32(r.me+1))
			var dst []int32 // may be nil off the root
			if r.me == root || r.me%2 == 0 {
				dst = filled(n, int32(-1))
			}
			ok(coll.Reduce(r.ctx, r.world, dst, src, gex.Sum, root))
			allEqual("src", src, int32(r.me+1))
			if r.me == root {
				allEqual("dst", dst, int32(r.n*(r.n+1)/2))
			} else {
				allEqual("dst off the root", dst, -1)
			}
		}
	}
}
