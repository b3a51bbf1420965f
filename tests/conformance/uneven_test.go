package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/sys/shm"
	"github.com/gogex/gogex/mk"
)

type attempts = []func(*rank, *arena, subject, length)

var (
	unevenTypes = attempts{tryRooted[byte], tryRooted[[3]byte], tryRooted[int64], tryRooted[[largestElement]byte]}

	unevenSubjects = []subject{
		{"GatherV", true, unevenTypes}, {"ScatterV", true, unevenTypes},
		{"ReduceScatterV", true, attempts{
			reducingUnevenly(floats[float32]()), reducingUnevenly(floats[float64]()), reducingUnevenly(halves(mk.NewBFloat16)),
			reducingUnevenly(integers[int8]()), reducingUnevenly(integers[uint64]()),
			reducingUnevenly(complexes[complex64, float32]()), reducingUnevenly(complexes[impedance, float64]()),
		}},
		{"ReduceFunc", false, attempts{tryReduceFunc[byte], tryReduceFunc[[7]byte], tryReduceFunc[[largestElement]byte]}},
	}
)

func unevenCollectives(r *rank) {
	a := newArena(r, pastEveryEdge)
	for _, s := range unevenSubjects {
		lengths := edgeLengths(r, s)
		for range 14 {
			s.try(r, a, lengths[r.common.IntN(len(lengths))])
		}
		s.try(r, a, longLength(r, s, longEdges[r.common.IntN(len(longEdges))]))
	}
}

func tryRooted[T any](r *rank, a *arena, s subject, l length) {
	t, root, input := r.world, r.common.IntN(r.n), inputsOf[T](r, a)
	counts := unevenCounts(r, elementsOf[T](l, a, r.n))
	x := trial[T]{what: fmt.Sprintf("%s of %v %T, root %d,", s.name, counts, *new(T), root), ownAt: sumOf(counts[:r.me])}
	block, start := coll.GatherV[T], coll.GatherVNB[T]
	if s.name == "GatherV" {
		x.src, x.noDst = input(r.me, 0, counts[r.me]), r.me != root
		x.want = fromEach(r, func(from int) []T { return input(from, 0, counts[from]) })
	} else {
		x.src, x.want, x.noSrc = input(r.me, 0, sumOf(counts)), input(root, x.ownAt, counts[r.me]), r.me != root
		block, start = coll.ScatterV[T], coll.ScatterVNB[T]
	}
	if r.me != root && r.rng.IntN(2) == 0 {
		counts = nil
	}
	x.block = func(dst, src []T) error { return block(r.ctx, t, dst, src, counts, root) }
	x.start = func(dst, src []T) gex.Event {
		defer clear(counts) // the call does not keep them
		return start(t, dst, src, counts, root)
	}
	x.run(r, a)
}

func reducingUnevenly[T coll.Number](num number[T]) func(*rank, *arena, subject, length) {
	return func(r *rank, a *arena, s subject, l length) {
		counts, op := unevenCounts(r, elementsOf[T](l, a, r.n)), num.ops[r.common.IntN(len(num.ops))]
		values := make([]T, period+r.n)
		for i := range values {
			values[i] = num.draw(r.common)
		}
		x := trial[T]{what: fmt.Sprintf("%s (%v) of %v %T", s.name, op, counts, values[0]), same: num.same, ownAt: sumOf(counts[:r.me])}
		x.src = cycled(sumOf(counts), func(i int) T { return values[i+r.me] })
		x.want = cycled(counts[r.me], func(i int) T { return num.reduce(op, values[(x.ownAt+i)%period:][:r.n]) })
		x.block = func(dst, src []T) error { return coll.ReduceScatterV(r.ctx, r.world, dst, src, counts, op) }
		x.start = func(dst, src []T) gex.Event {
			defer clear(counts)
			return coll.ReduceScatterVNB(r.world, dst, src, counts, op)
		}
		x.run(r, a)
	}
}

func tryReduceFunc[T any](r *rank, a *arena, s subject, l length) {
	root, n, input := r.common.IntN(r.n), elementsOf[T](l, a, 1), inputsOf[T](r, a)
	x := trial[T]{what: fmt.Sprintf("%s of %d %T, root %d,", s.name, n, *new(T), root), src: input(r.me, 0, n), noDst: r.me != root}
	all := fromEach(r, func(member int) [][]T { return [][]T{slices.Clone(input(member, 0, either(x.noDst, 0, n)))} })
	x.want = either(x.noDst, x.src, inFixedOrder(all, func(left, right []T) []T { scramble(left, right); return left }))
	x.block = func(dst, src []T) error { return coll.ReduceFunc(r.ctx, r.world, dst, src, scramble, root) }
	x.start = func(dst, src []T) gex.Event { return coll.ReduceFuncNB(r.world, dst, src, scramble, root) }
	x.run(r, a)
}

func exchanges(r *rank) {
	a := newArena(r, 600<<10)
	for _, most := range []int{0, 1, 5, 200, 2000, 9 << 10, 40 << 10, (1 + r.common.IntN(4)) << 17} {
		either(r.common.IntN(2) == 0, exchangeOf[byte], exchangeOf[[3]uint32])(r, a, length{most, 0})
	}
}

// exchangeOf sends parts that overlap.
func exchangeOf[T comparable](r *rank, a *arena, l length) {
	sends, input := countsBetween(r, elementsOf[T](l, a, 2)), inputsOf[T](r, a)
	part := func(from, to int) []T { return input(from, to, sends[from][to]) }
	got := fromEach(r, func(to int) [][]T { return [][]T{part(r.me, to)} })
	if r.rng.IntN(2) == 0 {
		ok(r.wait(coll.ExchangeNB(r.world, got, got)))
	} else {
		got = must(coll.Exchange(r.ctx, r.world, got))
	}
	equal("parts", len(got), r.n)
	for from := range got {
		same(fmt.Sprintf("the part from %d of %v", from, sends), got[from], part(from, r.me))
		equal("room after a part", cap(got[from]), len(got[from]))
		clear(got[from]) // it is this member's own, so the inputs of later calls stay as they are
	}
}

// exchangePastTheLimit has parts that fault if they are touched.
func exchangePastTheLimit(r *rank) {
	huge := must(shm.Reserve(coll.MaxExchangeBytes + 1))
	defer shm.Unreserve(huge)
	parts := make([][]byte, r.n)
	parts[0] = either(r.me == r.n-1, huge, nil)
	r.refused(errOf(coll.Exchange(r.ctx, r.world, parts)), gex.ErrBounds, "rank 0", len(huge), coll.MaxExchangeBytes, "AllToAllV")
	parts[0], parts[r.n-1] = nil, huge[:coll.MaxExchangeBytes/r.n+1]
	r.refused(r.wait(coll.ExchangeNB(r.world, parts, parts)), gex.ErrBounds, fmt.Sprint("rank ", r.n-1), r.n*len(parts[r.n-1]))
}

// unevenRefusals has every rank make the same mistakes, which leaves the team whole.
func unevenRefusals(r *rank) {
	ctx, t, counts := r.ctx, r.world, filled(r.n, 13)
	buf, block := filled(13*r.n+1, 1), filled(13, 2)
	whole := buf[:13*r.n]
	for _, bad := range [][]int{nil, filled(r.n+1, 13), filled(r.n, -13), filled(r.n, 12), filled(r.n, 14)} {
		r.refused(coll.GatherV(ctx, t, whole, block, bad, r.me), gex.ErrBounds, "GatherV", "counts")
		r.refused(r.wait(coll.ScatterVNB(t, block, whole, bad, r.me)), gex.ErrBounds, "ScatterV", "counts")
		r.refused(coll.ReduceScatterV(ctx, t, block, whole, bad, gex.Sum), gex.ErrBounds, "ReduceScatterV", "counts")
	}
	for _, root := range []int{-1, r.n} {
		r.refused(coll.GatherV(ctx, t, whole, block, counts, root), gex.ErrBounds, "root", root)
		r.refused(coll.ScatterV(ctx, t, block, whole, counts, root), gex.ErrBounds, "root", root)
		r.refused(coll.ReduceFunc(ctx, t, block, block, scramble, root), gex.ErrBounds, "root", root)
	}
	r.refused(coll.GatherV(ctx, t, whole, block[:11], counts, r.me), gex.ErrBounds, "src", 11, 13)
	r.refused(coll.ScatterV(ctx, t, block[:11], whole, counts, r.me), gex.ErrBounds, "dst", 11, 13)
	r.refused(coll.ReduceScatterV(ctx, t, block[:11], whole, counts, gex.Sum), gex.ErrBounds, "dst", 11, 13)
	r.refused(coll.ReduceFunc(ctx, t, block[:11], buf[:13], scramble, r.me), gex.ErrBounds, 11, 13)
	r.refused(coll.GatherV(ctx, t, whole, buf[1:14], counts, r.me), nil, "overlap")
	r.refused(coll.ScatterV(ctx, t, buf[1:14], whole, counts, r.me), nil, "overlap")
	r.refused(coll.ReduceScatterV(ctx, t, buf[1:14], whole, counts, gex.Sum), nil, "overlap")
	r.refused(coll.ReduceScatterV(ctx, t, block, whole, counts, gex.Set), errors.ErrUnsupported)
	r.refused(coll.ReduceFunc(ctx, t, block, block, nil, 0), nil, "nil")
	r.refused(errOf(coll.Exchange(ctx, t, make([][]int, r.n+1))), gex.ErrBounds, "Exchange", "parts", r.n+1)
	r.refused(r.wait(coll.ExchangeNB(t, nil, make([][]int, r.n))), gex.ErrBounds, "dst", r.n)
	r.refused(errOf(coll.Exchange(ctx, t, make([][]string, r.n))), nil, "pointers")
	r.refused(errOf(coll.Exchange(ctx, t, make([][]struct{}, r.n))), nil, "size 0")
	r.refused(errOf(coll.Exchange[int](ctx, nil, nil)), nil, "nil")
	r.refused(coll.GatherV(ctx, nil, whole, block, counts, 0), nil, "nil")
	r.refused(coll.ScatterV(ctx, nil, block, whole, counts, 0), nil, "nil")
	r.refused(coll.ReduceScatterV(ctx, nil, block, whole, counts, gex.Sum), nil, "nil")
	allEqual("the longer buffer", buf, 1)
	allEqual("the shorter buffer", block, 2)
}

// An oddCall is made by every member, of which one differs. It reports whether this one needs no data of the other sort.
type oddCall struct {
	mentions []any
	call     func(m *rank, odd, n int) (mayFinish bool, err error)
}

func oddCalls() []oddCall {
	ints := func(n int) []int { return make([]int, n) }
	length := func(m *rank, odd, n int) int { return either(m.me == odd, []int{0, n + 1, n - 1}[m.rng.IntN(3)], n) }
	root := func(m *rank, odd int) int { return either(m.me == odd, 1, 0) }
	return []oddCall{
		{[]any{"GatherV(src of", "GatherV(counts["}, func(m *rank, odd, n int) (bool, error) {
			to := (odd + 1) % m.n
			return m.me != to, coll.GatherV(m.ctx, m.world, ints(m.n*n), ints(length(m, odd, n)), filled(m.n, n), to)
		}},
		{[]any{"ScatterV(dst of", "ScatterV(counts["}, func(m *rank, odd, n int) (bool, error) {
			return m.me != odd, coll.ScatterV(m.ctx, m.world, ints(length(m, odd, n)), ints(m.n*n), filled(m.n, n), (odd+1)%m.n)
		}},
		{[]any{"GatherV", "root 0", "root 1"}, func(m *rank, odd, n int) (bool, error) {
			return false, coll.GatherV(m.ctx, m.world, ints(m.n*n), ints(n), filled(m.n, n), root(m, odd))
		}},
		{[]any{"ScatterV", "root 0", "root 1"}, func(m *rank, odd, n int) (bool, error) {
			mayFinish := m.me == root(m, odd) || m.me != odd && odd != 0
			return mayFinish, coll.ScatterV(m.ctx, m.world, ints(n), ints(m.n*n), filled(m.n, n), root(m, odd))
		}},
		{[]any{"ReduceFunc", "root 0", "root 1"}, func(m *rank, odd, n int) (bool, error) {
			return m.me != root(m, odd), coll.ReduceFunc(m.ctx, m.world, ints(n), ints(n), scramble, root(m, odd))
		}},
		{[]any{"ReduceScatterV", "counts"}, func(m *rank, odd, n int) (bool, error) {
			counts := filled(m.n, n)
			counts[root(m, odd)]++
			return false, coll.ReduceScatterV(m.ctx, m.world, ints(counts[m.me]), ints(m.n*n+1), counts, gex.Sum)
		}},
		{[]any{"ReduceScatterV", "Min", "Max"}, func(m *rank, odd, n int) (bool, error) {
			return false, coll.ReduceScatterV(m.ctx, m.world, ints(n), ints(m.n*n), filled(m.n, n), either(m.me == odd, gex.Min, gex.Max))
		}},
		{[]any{"Exchange", "int64", "float64"}, func(m *rank, odd, n int) (bool, error) {
			if m.me == odd {
				return false, errOf(coll.Exchange(m.ctx, m.world, make([][]float64, m.n)))
			}
			return false, errOf(coll.Exchange(m.ctx, m.world, filled(m.n, ints(n))))
		}},
		{[]any{"Exchange(refused"}, func(m *rank, odd, n int) (bool, error) {
			err := errOf(coll.Exchange(m.ctx, m.world, filled(m.n+root(m, odd), ints(n))))
			return m.me == odd, either(m.me == odd && errors.Is(err, gex.ErrBounds), nil, err)
		}},
		{[]any{"complex64", "float64"}, func(m *rank, odd, _ int) (bool, error) {
			if m.me == odd {
				return false, errOf(coll.AllReduceVal(m.ctx, m.world, complex64(1), gex.Sum))
			}
			return false, errOf(coll.AllReduceVal(m.ctx, m.world, 1.0, gex.Sum))
		}},
	}
}

// unevenMismatches breaks a team with each odd call. All are under way at once, since some take a timer to find.
func unevenMismatches(r *rank) {
	var checks []func()
	for _, c := range oddCalls() {
		m, odd, n := r.on(must(r.world.Split(r.ctx, 0, 0)), r.common.Uint64()), r.common.IntN(r.n), []int{1, 37, 5000}[r.common.IntN(3)]
		checks = append(checks, func() {
			mayFinish, err := c.call(m, odd, n)
			if err == nil && mayFinish {
				err = m.world.Barrier(m.ctx)
			}
			assert(errors.Is(err, gex.ErrMismatch), "%v of %d, with member %d odd: member %d got %v", c.mentions, n, odd, m.me, err)
			r.refused(err, nil, c.mentions...)
			ok(m.world.Close(m.ctx))
		})
	}
	r.together(len(checks), func(g int) { checks[g]() })
}
