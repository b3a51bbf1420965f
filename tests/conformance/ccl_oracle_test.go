package conformance

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

// A testbed is a member with memory in and outside segments, from which trials of any type cut their buffers.
type testbed struct {
	*member
	most     int // bytes in a buffer
	memories []mk.Buf[byte]
}

func (r *rank) newTestbed(most int) *testbed {
	a := &testbed{member: r.newMember(), most: most}
	bytes := 2 * (most + 256)
	outside, under := must(mk.Alloc[byte](a.on, bytes)), must(mk.Alloc[byte](a.on, bytes+8))
	wrapping := must(gex.WrapSegment(r.c, under.Slice(8, bytes+8)))
	r.cleanups = append(r.cleanups, outside.Free, under.Free, wrapping.Close)
	a.memories = []mk.Buf[byte]{outside, allocOn[byte](r, a.on, bytes).Buf(), wrapping.Buf()}
	return a
}

// cut returns n elements and a guard on each side, at a random place in one half of a random memory.
func cut[T any](a *testbed, half, n int) mk.Buf[T] {
	bytes := a.memories[a.rng.IntN(len(a.memories))].Slice(half*(a.most+256), (half+1)*(a.most+256))
	at := a.rng.IntN(mostOffset)
	return memkind.Typed[T](bytes).Slice(at, at+n+2)
}

var cclCollectives = []string{
	"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "AllToAll",
	"Gather", "Scatter", "AllGatherV", "ReduceScatterV", "AllToAllV",
}

// cclTrials has one for each type. Each runs a collective whose longer buffer has about so many bytes.
var cclTrials = []func(a *testbed, collective string, bytes int){
	cclTrial(floats[float32]()), cclTrial(floats[float64]()),
	cclTrial(halves(mk.NewFloat16)), cclTrial(halves(mk.NewBFloat16)),
	cclTrial(integers[int]()), cclTrial(integers[int8]()), cclTrial(integers[int16]()), cclTrial(integers[int32]()),
	cclTrial(integers[int64]()), cclTrial(integers[uint8]()), cclTrial(integers[uint16]()),
	cclTrial(integers[uint32]()), cclTrial(integers[uint64]()),
}

// cycleFrom returns n elements of an endless repetition, from one on.
func cycleFrom[T any](cycle []T, from, n int) []T {
	data := make([]T, n)
	repeatInto(data, slices.Concat(cycle[from%period:], cycle[:from%period]))
	return data
}

// unevenCounts returns counts that add up to at most whole. Some are 0, and one may be most of it.
func (a *testbed) unevenCounts(whole int) []int {
	counts := make([]int, a.n)
	for i := range counts {
		counts[i] = a.common.IntN(whole/a.n/2+1) * min(a.common.IntN(4), 1)
	}
	counts[a.common.IntN(a.n)] += whole / 2 * a.common.IntN(2)
	return counts
}

// countMatrix returns what each member sends each. In two of three, each gets as many as it sends, and so can work in place.
func (a *testbed) countMatrix(whole int) (sends [][]int) {
	form, common := a.common.IntN(3), a.unevenCounts(whole)
	for from := range a.n {
		sends = append(sends, a.unevenCounts(whole/a.n))
		for to := range a.n {
			sends[from][to] = []int{sends[from][to], common[(from+to)%a.n], common[(a.n+from-to)%a.n]}[form]
		}
	}
	return sends
}

func totalOf(counts []int) (sum int) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func cclTrial[T mk.Number](num number[T]) func(*testbed, string, int) {
	return func(a *testbed, collective string, bytes int) {
		op, root, inPlace := num.ops[a.common.IntN(len(num.ops))], a.common.IntN(a.n), a.rng.IntN(3) == 0
		inputs, reduced, byRank := make([][]T, a.n), make([]T, period), make([]T, a.n)
		for i := range reduced {
			for rank := range byRank {
				byRank[rank] = num.draw(a.common)
				inputs[rank] = append(inputs[rank], byRank[rank])
			}
			reduced[i] = num.reduce(op, byRank)
		}
		whole := bytes / int(unsafe.Sizeof(reduced[0]))
		block, srcLen := whole/a.n, whole
		own := a.me * block // where the shorter buffer lies in the longer, in place
		var want []T
		var counts []int
		var call func(dst, src mk.Buf[T]) error
		switch collective {
		case "AllReduce":
			want = cycleFrom(reduced, 0, whole)
			call = func(dst, src mk.Buf[T]) error { return ccl.AllReduce(a.comm, dst, src, op, a.s) }
		case "Reduce":
			want, inPlace = cycleFrom(either(a.me == root, reduced, inputs[a.me]), 0, whole), inPlace || a.me != root
			call = func(dst, src mk.Buf[T]) error { return ccl.Reduce(a.comm, dst, src, op, root, a.s) }
		case "ReduceScatter":
			want, srcLen = cycleFrom(reduced, a.me*block, block), a.n*block
			call = func(dst, src mk.Buf[T]) error { return ccl.ReduceScatter(a.comm, dst, src, op, a.s) }
		case "Broadcast":
			want, inPlace = cycleFrom(inputs[root], 0, whole), true
			call = func(dst, _ mk.Buf[T]) error { return ccl.Broadcast(a.comm, dst, root, a.s) }
		case "AllGather":
			srcLen = block
			for _, input := range inputs {
				want = append(want, cycleFrom(input, 0, block)...)
			}
			call = func(dst, src mk.Buf[T]) error { return ccl.AllGather(a.comm, dst, src, a.s) }
		case "AllToAll":
			srcLen = a.n * block
			for _, input := range inputs {
				want = append(want, cycleFrom(input, a.me*block, block)...)
			}
			call = func(dst, src mk.Buf[T]) error { return ccl.AllToAll(a.comm, dst, src, a.s) }
		case "Gather":
			for _, input := range either(a.me == root, inputs, inputs[a.me:a.me+1]) {
				want = append(want, cycleFrom(input, 0, block)...)
			}
			srcLen, inPlace = block, inPlace || a.me != root
			call = func(dst, src mk.Buf[T]) error { return ccl.Gather(a.comm, dst, src, root, a.s) }
		case "Scatter":
			want, srcLen = cycleFrom(inputs[root], own, block), either(a.me == root, a.n*block, 0)
			inPlace = inPlace && a.me == root
			call = func(dst, src mk.Buf[T]) error { return ccl.Scatter(a.comm, dst, src, root, a.s) }
		case "AllGatherV":
			counts = a.unevenCounts(whole)
			srcLen, own = counts[a.me], totalOf(counts[:a.me])
			for rank, input := range inputs {
				want = append(want, cycleFrom(input, 0, counts[rank])...)
			}
			call = func(dst, src mk.Buf[T]) error {
				defer clear(counts)
				return ccl.AllGatherV(a.comm, dst, src, counts, a.s)
			}
		case "ReduceScatterV":
			counts = a.unevenCounts(whole)
			srcLen, own = totalOf(counts), totalOf(counts[:a.me])
			want = cycleFrom(reduced, own, counts[a.me])
			call = func(dst, src mk.Buf[T]) error {
				defer clear(counts)
				return ccl.ReduceScatterV(a.comm, dst, src, counts, op, a.s)
			}
		case "AllToAllV":
			sends := a.countMatrix(whole)
			for rank, input := range inputs {
				want, counts = append(want, cycleFrom(input, totalOf(sends[rank][:a.me]), sends[rank][a.me])...), append(counts, sends[rank][a.me])
			}
			srcLen = totalOf(sends[a.me])
			inPlace = srcLen == len(want) && a.rng.IntN(2) == 0
			call = func(dst, src mk.Buf[T]) error {
				defer clear(counts)
				return ccl.AllToAllV(a.comm, dst, counts, src, sends[a.me], a.s)
			}
		}
		what := fmt.Sprintf("%s of %d %T, %v, root %d, counts %v, in place %v", collective, srcLen, reduced[0], op, root, counts, inPlace)
		checkCall(a, what, num, cycleFrom(inputs[a.me], 0, srcLen), want, inPlace, own, call)
	}
}

// checkCall places the buffers, and has the stream fill src before the call and read dst after it, with no wait.
func checkCall[T any](a *testbed, what string, num number[T], input, want []T, inPlace bool, own int,
	call func(dst, src mk.Buf[T]) error,
) {
	guardedLen, dstAt := len(want), 1
	src := cut[T](a, 1, len(input)).Slice(0, len(input))
	if inPlace {
		guardedLen = max(len(want), len(input))
	}
	guarded := cut[T](a, 0, guardedLen)
	expected := filled(guarded.Len(), num.draw(a.rng))
	ok(mk.Copy(guarded, mk.Of(expected)))
	if inPlace {
		srcAt := 1 + either(len(input) < len(want), own, 0)
		dstAt += either(len(want) < len(input), own, 0)
		src = guarded.Slice(srcAt, srcAt+len(input))
		copy(expected[srcAt:], input)
	}
	copy(expected[dstAt:], want)
	got := make([]T, len(expected))
	ok(mk.CopyAsync(a.s, src, mk.Of(input)))
	ok(call(guarded.Slice(dstAt, dstAt+len(want)), src))
	ok(mk.CopyAsync(a.s, mk.Of(got), guarded))
	a.sync()
	// Pieces that repeat one already compared are skipped, as NaNs keep the buffers from being compared as bytes.
	sameBytes := func(s []T, at, end int) bool {
		return string(bytesOf(s[at:end])) == string(bytesOf(s[at-period:end-period]))
	}
	for at := 0; at < len(got); at += period {
		end := min(at+period, len(got))
		if at > 0 && sameBytes(got, at, end) && sameBytes(expected, at, end) {
			continue
		}
		for i := at; i < end; i++ {
			if !num.same(got[i], expected[i]) {
				panic(fmt.Sprintf("%s: element %d is %v, want %v", what, i-dstAt, got[i], expected[i]))
			}
		}
	}
	assert(inPlace || string(bytesOf(contents(src))) == string(bytesOf(input)), "%s: src has changed", what)
}

func (a *testbed) tryAny(collective string, bytes int) {
	cclTrials[a.common.IntN(len(cclTrials))](a, collective, bytes)
}

// cclOracle tries every collective when short, and when long enough for each member's block to leave the short path.
// Lengths that take several rounds are dear, so one gets those, but all do on emu and once on the plain class.
func cclOracle(r *rank) {
	const rounds = 2<<20 + 300<<10
	a := r.newTestbed(rounds)
	class := classOf(r.specOf(0, 0))
	for i, pick := range r.common.Perm(len(cclCollectives)) {
		collective := cclCollectives[pick]
		a.tryAny(collective, r.common.IntN(8*r.n))
		a.tryAny(collective, r.common.IntN(5000))
		a.tryAny(collective, 257<<10+r.common.IntN(100<<10)) // past what a shared GPU leaves to the host
		if i == 0 || r.shared != nil && class == "plain" || class == "emu" {
			a.tryAny(collective, rounds-r.common.IntN(200<<10))
		}
	}
	if class == "emu" && r.brief.Nbrhd[0] == r.n { // a block of an AllGather takes rounds only when longer still
		r.newTestbed(r.n*rounds).tryAny("AllGather", r.n*rounds)
	}
}

func cclShortOracle(r *rank) {
	twoShots := 512<<10/r.n + 64
	a := r.newTestbed(max(twoShots, 20<<10))
	for _, collective := range cclCollectives {
		a.tryAny(collective, r.common.IntN(20<<10))
	}
	a.takes(either(r.n > 16, ccl.PathProxy, ccl.PathKernel), r.n <= 16)
	a.tryAny("AllReduce", twoShots)
	a.tryAny("Broadcast", twoShots)
}

// cclPaths shows which path a communicator takes, and that an AllReduce has the oracle's bits at each length.
func cclPaths(r *rank) {
	class, other, own := classOf(r.specOf(0, 0)), classOf(r.specOf(1, 0)), classOf(r.specOf(r.me, 0))
	oneHost, apart := r.shared != nil || r.brief.Nbrhd[0] == r.n, r.n == 1 || r.specOf(0, 0) != r.specOf(1, 0)
	spins := class == other && (class == "emu" || apart && (class == "cuda" || class == "hip"))
	mapped := class == other && class != "host" && oneHost && (r.n == 1 || class != "plain" && (r.shared != nil || class != "opencl"))
	a := r.newTestbed(300 << 10)
	switch {
	case own == "host":
		a.takes(ccl.PathHost, false)
	case spins && oneHost:
		a.takes(ccl.PathKernel, true)
	case spins && r.brief.Nbrhd[0] > 1 && r.brief.Nbrhd[0]%2 == 0 && r.n%2 == 0:
		a.takes(ccl.PathHierarchical, true)
	case own == "plain" || own == "opencl" || own == "ze" || r.shared != nil:
		a.takes(ccl.PathGoroutine, mapped)
	default:
		a.takes(either(mapped, ccl.PathStreams, ccl.PathProxy), mapped)
	}
	for _, bytes := range []int{1000, 300 << 10} {
		cclTrials[r.common.IntN(4)](a, "AllReduce", bytes)
	}
}

func cclNoDirect(r *rank) {
	a := r.newTestbed(300 << 10)
	a.takes(ccl.PathStreams, true)
	for _, bytes := range []int{8, 1000, 300 << 10} {
		for _, trial := range cclTrials[:4] {
			trial(a, "AllReduce", bytes)
		}
	}
}
