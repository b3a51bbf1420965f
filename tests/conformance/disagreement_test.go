package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk"
)

// A request is a well-formed collective, as one member makes it.
type request struct {
	name    string
	n, root int // n is the elements in a block
	op      gex.Op
	float   bool
}

func (q request) call(r *rank) error { return either(q.float, callAs[float32], callAs[int32])(r, q) }

func callAs[T mk.Number](r *rank, q request) error {
	t, counts := r.world, filled(r.n, q.n)
	dst, src := make([]T, r.n*q.n), make([]T, r.n*q.n)
	switch q.name {
	case "ReduceScatter":
		return coll.ReduceScatter(r.ctx, t, dst[:q.n], src, q.op)
	case "Scan":
		return coll.Scan(r.ctx, t, dst[:q.n], src[:q.n], q.op)
	case "ExScan":
		return coll.ExScan(r.ctx, t, dst[:q.n], src[:q.n], q.op)
	case "AllReduceFunc":
		return coll.AllReduceFunc(r.ctx, t, dst[:q.n], src[:q.n], scramble)
	case "AllToAll":
		return coll.AllToAll(r.ctx, t, dst, src)
	case "Gather":
		return coll.Gather(r.ctx, t, dst, src[:q.n], q.root)
	case "Scatter":
		return coll.Scatter(r.ctx, t, dst[:q.n], src, q.root)
	case "AllGatherV":
		return coll.AllGatherV(r.ctx, t, dst, src[:q.n], counts)
	case "AllToAllV":
		return coll.AllToAllV(r.ctx, t, dst, counts, src, counts)
	}
	return errOf(t.Split(r.ctx, 0, 0))
}

// needs reports whether a member's result holds data from another.
func (q request) needs(member, other int) bool {
	switch {
	case member == other || q.n == 0:
		return false
	case q.name == "Scan", q.name == "ExScan":
		return other < member
	case q.name == "Gather":
		return member == q.root
	case q.name == "Scatter":
		return other == q.root
	}
	return true
}

// A disagreement is the call of most members, that of the odd one, and what the error says.
type disagreement struct {
	usual, odd request
	mentions   []any
}

func disagreements(r *rank) (all []disagreement) {
	names := []string{
		"ReduceScatter", "Scan", "ExScan", "AllReduceFunc", "AllToAll", "Gather", "Scatter", "AllGatherV",
		"AllToAllV", "Split",
	}
	lengths := []int{1, 37, 2500}
	for _, name := range names[:len(names)-1] {
		differ := func(change func(q *request), mentions ...any) {
			usual := request{name: name, n: lengths[r.common.IntN(len(lengths))], root: r.common.IntN(r.n), op: gex.Min}
			odd := usual
			change(&odd)
			all = append(all, disagreement{usual, odd, append(mentions, usual.name, odd.name)})
		}
		differ(func(q *request) { q.name = names[(slices.Index(names, name)+1+r.common.IntN(len(names)-1))%len(names)] })
		differ(func(q *request) { q.float = true }, "int32", "float32")
		differ(func(q *request) { q.n = []int{0, q.n + 1, 3000}[r.common.IntN(3)] })
		switch name {
		case "ReduceScatter", "Scan", "ExScan":
			differ(func(q *request) { q.op = gex.Max }, gex.Min, gex.Max)
		case "Gather", "Scatter":
			differ(func(q *request) { q.root = (q.root + 1) % r.n }, "root")
		}
	}
	return all
}

// mismatchesOnTeams breaks a team with each disagreement. All are under way at once, since some take a timer to find.
func mismatchesOnTeams(r *rank) {
	var checks []func()
	add := func(what string, mentions []any, call func(m *rank, odd int) (mayFinish bool, err error)) {
		m, odd := r.on(divide(r, r.n, r.common.IntN(2) == 0), 0), r.common.IntN(r.n)
		checks = append(checks, func() {
			mayFinish, err := call(m, odd)
			if err == nil && mayFinish {
				err = m.world.Barrier(m.ctx)
			}
			assert(errors.Is(err, gex.ErrMismatch), "%s, with member %d odd: member %d got %v", what, odd, m.me, err)
			r.refused(err, nil, mentions...)
			r.refused(m.world.Barrier(m.ctx), gex.ErrMismatch)
			ok(m.world.Close(m.ctx))
		})
	}
	for _, d := range disagreements(r) {
		// Only the largest jobs, of which there are few, try them all.
		if r.common.IntN(5) > 0 && (r.n < 17 || race.Enabled) {
			continue
		}
		add(fmt.Sprintf("%+v against %+v", d.usual, d.odd), d.mentions, func(m *rank, odd int) (bool, error) {
			if m.me != odd {
				return !d.usual.needs(m.me, odd), d.usual.call(m)
			}
			return !slices.ContainsFunc(upTo(m.n), func(other int) bool { return d.odd.needs(odd, other) }), d.odd.call(m)
		})
	}
	add("counts with one sum", []any{"AllGatherV", "counts"}, func(m *rank, odd int) (bool, error) {
		counts := filled(m.n, 5)
		counts[either(m.me == odd, 0, 1)]++
		return false, coll.AllGatherV(m.ctx, m.world, make([]int, sumOf(counts)), make([]int, counts[m.me]), counts)
	})
	add("one count between two members", []any{"AllToAllV", 37, 41}, func(m *rank, odd int) (bool, error) {
		in, out, receiver := filled(m.n, 37), filled(m.n, 37), (odd+1)%m.n
		out[receiver] = either(m.me == odd, 41, 37)
		return m.me != receiver, coll.AllToAllV(m.ctx, m.world, make([]int, sumOf(in)), in, make([]int, sumOf(out)), out)
	})
	r.together(len(checks), func(g int) { checks[g]() })
}

// badBlocks has every rank make the same mistakes, which leaves the team whole.
func badBlocks(r *rank) {
	buf := filled(40*r.n+40, 1)
	badRootsAndLengths(r, buf)
	badCounts(r, buf)
	badOverlaps(r, buf)
	allEqual("buffer", buf, 1)
	sum := []int{1}
	ok(coll.Scan(r.ctx, r.world, sum, sum, gex.Sum))
	equal("the next reduction", sum[0], r.me+1)
}

func badRootsAndLengths(r *rank, buf []int) {
	ctx, t, whole, block := r.ctx, r.world, buf[:13*r.n], filled(13, 2)
	for _, root := range []int{-1, r.n, 1 << 32} {
		r.refused(coll.Gather(ctx, t, whole, block, root), gex.ErrBounds, "Gather", "root", root)
		r.refused(coll.Scatter(ctx, t, block, whole, root), gex.ErrBounds, "Scatter", "root", root)
		r.refused(r.wait(coll.GatherNB(t, whole, block, root)), gex.ErrBounds, "root", root)
		r.refused(r.wait(coll.ScatterNB(t, block, whole, root)), gex.ErrBounds, "root", root)
	}
	long := buf[:13*r.n+1]
	r.refused(coll.Gather(ctx, t, long, block, r.me), gex.ErrBounds, "dst", len(long), 13)
	r.refused(coll.Gather(ctx, t, nil, block, r.me), gex.ErrBounds, "dst", 13*r.n)
	r.refused(coll.Scatter(ctx, t, block, long, r.me), gex.ErrBounds, "src", len(long), 13)
	r.refused(coll.ReduceScatter(ctx, t, block, long, gex.Sum), gex.ErrBounds, "src", len(long), 13)
	r.refused(coll.AllToAll(ctx, t, long, slices.Clone(whole)), gex.ErrBounds, len(long), len(whole))
	r.refused(coll.Scan(ctx, t, buf[:17], block, gex.Sum), gex.ErrBounds, 13, 17)
	r.refused(coll.AllReduceFunc(ctx, t, buf[:17], block, scramble), gex.ErrBounds, 13, 17)
	r.refused(coll.AllReduceFunc(ctx, t, buf[:13], block, nil), nil, "nil")
	r.refused(r.wait(coll.AllReduceFuncNB(t, buf[:13], block, nil)), nil, "nil")
	r.refused(coll.AllToAll(ctx, nil, buf, buf), nil, "nil")
	r.refused(coll.AllGatherV(ctx, nil, buf, buf, []int{len(buf)}), nil, "nil")
	r.refused(r.wait(coll.AllToAllVNB(nil, buf, []int{len(buf)}, buf, []int{len(buf)})), nil, "nil")
	if r.n > 1 {
		r.refused(coll.AllToAll(ctx, t, long, long), gex.ErrBounds, len(long), r.n)
		refuseExScan(r, nil, block, gex.ErrBounds, "dst", 13)
	}
}

func badCounts(r *rank, buf []int) {
	ctx, t, good := r.ctx, r.world, filled(r.n, 13)
	dst, src := buf[:13*r.n], filled(13*r.n, 2)
	withFirst := func(count int) []int { return append([]int{count}, good[1:]...) }
	for _, bad := range []struct {
		counts  []int
		mention int
	}{
		{nil, r.n}, {filled(r.n+1, 13), r.n + 1}, {withFirst(-7), -7}, {withFirst(12), len(dst) - 1},
		{withFirst(14), len(dst)}, {filled(r.n, math.MaxInt), math.MaxInt},
	} {
		r.refused(coll.AllGatherV(ctx, t, dst, src[:13], bad.counts), gex.ErrBounds, "counts", bad.mention)
		r.refused(r.wait(coll.AllGatherVNB(t, dst, src[:13], bad.counts)), gex.ErrBounds, "counts", bad.mention)
		r.refused(coll.AllToAllV(ctx, t, dst, bad.counts, src, good), gex.ErrBounds, "dstCounts", bad.mention)
		r.refused(r.wait(coll.AllToAllVNB(t, dst, good, src, bad.counts)), gex.ErrBounds, "srcCounts", bad.mention)
	}
	r.refused(coll.AllGatherV(ctx, t, dst, src[:11], good), gex.ErrBounds, "src", 11, 13)
}

func badOverlaps(r *rank, buf []int) {
	ctx, t, counts := r.ctx, r.world, filled(r.n, 10)
	whole, shifted := buf[:10*r.n], buf[1:][:10*r.n]
	misplaced := [][]int{buf[1:11], buf[10*r.n-1:][:10]}
	if r.n > 1 {
		misplaced = append(misplaced, buf[10*r.next:][:10]) // another rank's block
	}
	for _, block := range misplaced {
		r.refused(coll.Gather(ctx, t, whole, block, r.me), nil, "overlap")
		r.refused(coll.Scatter(ctx, t, block, whole, r.me), nil, "overlap")
		r.refused(coll.ReduceScatter(ctx, t, block, whole, gex.Sum), nil, "overlap")
		r.refused(coll.AllGatherV(ctx, t, whole, block, counts), nil, "overlap")
	}
	r.refused(coll.AllToAll(ctx, t, whole, shifted), nil, "overlap")
	r.refused(coll.AllToAllV(ctx, t, shifted, counts, whole, counts), nil, "overlap")
	r.refused(coll.Scan(ctx, t, whole, shifted, gex.Sum), nil, "overlap")
	r.refused(coll.AllReduceFunc(ctx, t, shifted, whole, scramble), nil, "overlap")
	refuseExScan(r, whole, shifted, nil, "overlap")
}

// refuseExScan gives rank 0, which needs no dst, a bad operation in its place.
func refuseExScan(r *rank, dst, src []int, target error, mentions ...any) {
	if r.me == 0 {
		target, mentions = errors.ErrUnsupported, nil
	}
	r.refused(coll.ExScan(r.ctx, r.world, dst, src, either(r.me == 0, gex.Set, gex.Sum)), target, mentions...)
}
