package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

func singleValues(r *rank) {
	reduceValues(r, integers[int8]())
	reduceValues(r, integers[ticket]())
	reduceValues(r, floats[float64]())
	reduceValues(r, halves(mk.NewFloat16))
	reduceValues(r, complexes[complex64, float32]())
	reduceValues(r, complexes[impedance, float64]())
	for root := range r.n {
		equal("BroadcastVal", must(coll.BroadcastVal(r.ctx, r.world, particle{Hits: uint32(r.me)}, root)), particle{Hits: uint32(root)})
		long := must(coll.BroadcastVal(r.ctx, r.world, [9000]byte(pattern(9000, r.me)), root))
		same("a long BroadcastVal", long[:], pattern(9000, root))
	}
	same("AllGatherVal", must(coll.AllGatherVal(r.ctx, r.world, r.me)), upTo(r.n))

	got, err := coll.BroadcastVal(r.ctx, r.world, 7, r.n)
	r.refused(err, gex.ErrBounds, "root", r.n)
	equal("the value of a failed call", got, 0)
	r.refused(errOf(coll.AllReduceVal(r.ctx, r.world, 1.5, gex.Xor)), errors.ErrUnsupported, "Xor", "float64")
	r.refused(errOf(coll.BroadcastVal(r.ctx, r.world, "text", 0)), nil, "pointers")
	r.refused(errOf(coll.AllGatherVal(r.ctx, r.world, &got)), nil, "pointers")
	r.refused(errOf(coll.AllGatherVal(r.ctx, nil, 1)), nil, "nil")
	r.refused(errOf(coll.AllReduceVal(r.ctx, nil, 1, gex.Sum)), nil, "nil")
}

// reduceValues has the odd ranks use a slice, since the two forms are one collective.
func reduceValues[T coll.Number](r *rank, num number[T]) {
	for _, op := range num.ops {
		values := fromEach(r, func(int) []T { return []T{num.draw(r.common)} })
		got := []T{values[r.me]}
		if r.me%2 == 0 {
			got[0] = must(coll.AllReduceVal(r.ctx, r.world, got[0], op))
		} else {
			ok(coll.AllReduce(r.ctx, r.world, got, got, op))
		}
		assert(num.same(got[0], num.reduce(op, values)), "%v of %v is %v", op, values, got[0])
	}
}

func valuesAllocateNothing(r *rank) {
	r.allocatesNothing("AllReduceVal and BroadcastVal", func() {
		must(coll.AllReduceVal(r.ctx, r.world, 1.5, gex.Sum))
		must(coll.BroadcastVal(r.ctx, r.world, particle{}, 0))
		must(coll.AllReduceVal(r.ctx, r.world, 1i, gex.Prod))
	})
}

func agreeOnFailures(r *rank) {
	for round := range 12 {
		failing := fromEach(r, func(int) []bool { return []bool{r.common.IntN(r.n) == 0 || round == 0} })
		own := &fs.PathError{Op: "open", Path: fmt.Sprint("input-", r.me), Err: syscall.ENOENT}
		pending := coll.AllReduceNB(r.world, []int{0}, []int{0}, gex.Sum)
		err := coll.Agree(r.ctx, r.world, either(failing[r.me], fmt.Errorf("%w: %w", gex.ErrBounds, own), nil))
		ok(r.wait(pending))
		first := slices.Index(failing, true)
		if first < 0 {
			ok(err)
			continue
		}
		r.refused(err, gex.ErrBounds)
		r.refused(err, fs.ErrNotExist)
		equal("the error", err.Error(), fmt.Sprintf("gex: Agree: failed on rank %d: %v: open input-%[1]d: %[3]v", first, gex.ErrBounds, own.Err))
		equal("it wraps this member's own", errors.Is(err, own), r.me == first)
	}
	// Members choose their next call by such tests, so all must get one answer.
	for _, standard := range []error{io.EOF, io.ErrUnexpectedEOF, fs.ErrNotExist, fs.ErrExist, fs.ErrPermission} {
		err := coll.Agree(r.ctx, r.world, either(r.me == 0, fmt.Errorf("reading: %w", standard), nil))
		r.refused(err, standard)
		equal("it is the end of a file", errors.Is(err, io.EOF), errors.Is(standard, io.EOF))
	}
	// Word of a death or of a context's end is only a value here, and breaks nothing.
	err := coll.Agree(r.ctx, r.world, either(r.me == r.n-1, errors.Join(&gex.PeerError{Rank: 0, Err: fs.ErrClosed}, context.Canceled), nil))
	r.refused(err, context.Canceled)
	assert(errors.As(err, new(*gex.PeerError)), "%v holds no PeerError", err)
	ok(coll.Agree(r.ctx, r.world, nil))
}

func agreeWithoutATeam(r *rank) {
	own := errors.New("this member's own")
	r.refused(coll.Agree(r.ctx, nil, own), own, "nil")
	t := must(r.world.Split(r.ctx, 0, 0))
	if r.me == 0 {
		r.refused(t.Barrier(r.ctx), gex.ErrMismatch, "Agree")
	} else {
		err := coll.Agree(r.ctx, t, own)
		r.refused(err, gex.ErrMismatch, "Barrier")
		r.refused(err, own)
	}
	r.refused(coll.Agree(r.ctx, t, nil), gex.ErrMismatch)
	whole := must(t.Shrink(r.ctx))
	r.refused(coll.Agree(r.ctx, whole, either(r.me == 1, own, nil)), nil, own, "rank 1")
	ok(whole.Close(r.ctx))
	ok(t.Close(r.ctx))
}

type impedance complex128

// complexes has parts of type P. The conversions keep the compiler from fusing a product with a sum.
func complexes[T ~complex64 | ~complex128, P float]() number[T] {
	part := floats[P]()
	split := func(v T) (re, im float64) { return real(complex128(v)), imag(complex128(v)) }
	return number[T]{
		ops:  []gex.Op{gex.Sum, gex.Prod, gex.Avg},
		draw: func(rng *rand.Rand) T { return T(complex(float64(part.draw(rng)), float64(part.draw(rng)))) },
		reduce: func(op gex.Op, values []T) T {
			re, im := split(inFixedOrder(values, func(x, y T) T {
				if op != gex.Prod {
					return x + y
				}
				a, b := split(x)
				c, d := split(y)
				return T(complex(float64(a*c)-float64(b*d), float64(a*d)+float64(b*c)))
			}))
			by := P(either(op == gex.Avg, len(values), 1))
			return T(complex(float64(P(re)/by), float64(P(im)/by)))
		},
		same: func(x, y T) bool {
			a, b := split(x)
			c, d := split(y)
			return part.same(P(a), P(c)) && part.same(P(b), P(d))
		},
	}
}

func complexReductions(r *rank) {
	a := newArena(r, 600<<10)
	for _, s := range subjects {
		if !slices.Contains([]string{"Reduce", "AllReduce", "ReduceScatter", "Scan", "ExScan"}, s.name) {
			continue
		}
		// A real type comes between, to show that nothing of one call's operation is left for the next.
		s.types = append(floatTypes[:2:2], reducing(complexes[complex64, float32]()), reducing(complexes[complex64, float32]()),
			reducing(complexes[complex128, float64]()), reducing(complexes[impedance, float64]()))
		for _, bytes := range []int{0, 0, 100, 2000, 9 << 10, 40 << 10, either(r.common.IntN(3) == 0, 300<<10, 0)} {
			s.try(r, a, length{bytes, 1})
		}
	}
	equal("a real product", must(coll.AllReduceVal(r.ctx, r.world, 2.0, gex.Prod)), math.Ldexp(1, r.n))
	equal("a power of i", must(coll.AllReduceVal(r.ctx, r.world, 1i, gex.Prod)), []complex128{1, 1i, -1, -1i}[r.n%4])
	equal("a real product again", must(coll.AllReduceVal(r.ctx, r.world, 2.0, gex.Prod)), math.Ldexp(1, r.n))
	for _, op := range []gex.Op{gex.Min, gex.Max, gex.And, gex.Or, gex.Xor, gex.Set, 0} {
		r.refused(errOf(coll.AllReduceVal(r.ctx, r.world, 1i, op)), errors.ErrUnsupported, op, "complex128", "Sum, Prod and Avg")
	}
}
