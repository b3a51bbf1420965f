package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// An arena is the memory in which one goroutine runs trials, of any type and on any team.
type arena struct {
	memory *buffers[byte]
	noise  []byte // the same on every rank
	most   int    // bytes in a buffer
}

// largestElement is the size of the largest type in a trial.
const largestElement = 300

func newArena(r *rank, most int) *arena {
	memory := newBuffers[byte](r, most+2*(mostOffset+2)*largestElement)
	return &arena{memory, pattern(most + 64<<10), most}
}

func viewAs[T any](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(element)))
}

// A trial is one collective on one member, with its outcome by the serial definition.
type trial[T any] struct {
	what      string
	src, want []T
	noDst     bool // this member does not need dst, which is as long as want
	noSrc     bool
	onlyDst   bool // the call has one buffer, which starts as src unless that is not needed
	apart     bool // the call cannot be made in place
	ownAt     int  // where in the longer buffer the shorter lies, in place
	block     func(dst, src []T) error
	start     func(dst, src []T) gex.Event
	same      func(a, b T) bool // for results that may differ in their bits
}

// run makes the call. The members choose a placement together, and the rest each alone.
func (x trial[T]) run(r *rank, a *arena) {
	plain := viewAs[T](a.memory.plain)
	b := buffers[T]{r, len(plain) / 2, plain, viewAs[T](a.memory.segment), viewAs[T](a.memory.wrapped)}
	where := placement(r.common.IntN(int(placements) + 2))
	if where >= placements { // only this one has paths of its own
		where = inSegments
	}
	// One member in place sends some collectives down the staged path, so often none is.
	inPlace := r.common.IntN(2) == 0 && r.rng.IntN(3) > 0 && !x.apart && !x.noSrc || x.onlyDst
	nb, omit := r.rng.IntN(3) == 0, r.rng.IntN(2) == 0
	what := fmt.Sprintf("%s on member %d of %d (placement %d, in place %v, NB %v)", x.what, r.me, r.n, where, inPlace, nb)

	guarded, src := b.get(where, either(inPlace, max(len(x.want), len(x.src)), len(x.want)), len(x.src))
	repeatInto(bytesOf(guarded), []byte{guardByte})
	whole := guarded[1 : len(guarded)-1]
	dstAt := either(inPlace && len(x.want) < len(x.src), x.ownAt, 0)
	srcAt := either(len(x.src) < len(x.want), x.ownAt, 0)
	dst := whole[dstAt:][:len(x.want)]
	if inPlace {
		src = whole[srcAt:][:len(x.src)]
	}
	copy(src, x.src)
	dstArg, srcArg := either(x.noDst && omit, nil, dst), either(x.noSrc && omit, nil, src)
	var err error
	if nb {
		err = r.wait(x.start(dstArg, srcArg))
	} else {
		err = x.block(dstArg, srcArg)
	}
	assert(err == nil, "%s: %v", what, err)

	allEqual(what+": the guard before", bytesOf(guarded[:1]), guardByte)
	allEqual(what+": the guard after", bytesOf(guarded[len(guarded)-1:]), guardByte)
	if !x.noDst {
		x.verify(what, dst)
	}
	switch {
	case x.noDst && !inPlace:
		allEqual(what+": a dst that is not needed", bytesOf(dst), guardByte)
		fallthrough
	case x.noDst, !inPlace:
		same(what+": bytes of src", bytesOf(src), bytesOf(x.src))
	case len(src) > len(dst):
		same(what+": bytes of src before dst", bytesOf(src[:dstAt]), bytesOf(x.src[:dstAt]))
		same(what+": bytes of src after dst", bytesOf(src[dstAt+len(dst):]), bytesOf(x.src[dstAt+len(dst):]))
	}
}

func (x trial[T]) verify(what string, got []T) {
	if x.same == nil {
		same(what+": bytes of dst", bytesOf(got), bytesOf(x.want))
		return
	}
	// Reductions repeat with the period, so a result that does too is right if its start is.
	if rest := len(got) - period; rest > 0 && bytes.Equal(bytesOf(got[period:]), bytesOf(got[:rest])) {
		got = got[:period]
	}
	for i := range got {
		if !x.same(got[i], x.want[i]) {
			panic(fmt.Sprintf("%s: element %d is %v, want %v", what, i, got[i], x.want[i]))
		}
	}
}

// A length is the bytes in a member's block, rounded down to elements, and then some elements more or fewer.
type length struct{ bytes, more int }

// elementsOf returns a length in elements, cut so that some blocks of it fit a buffer.
func elementsOf[T any](l length, a *arena, blocks int) int {
	var element T
	size := int(unsafe.Sizeof(element))
	return max(min(l.bytes/size+l.more, a.most/size/blocks), 0)
}

// A subject is a collective under trial.
type subject struct {
	name   string
	blocks bool // a buffer has a block for each member
	types  []func(r *rank, a *arena, s subject, l length)
}

func (s subject) try(r *rank, a *arena, l length) { s.types[r.common.IntN(len(s.types))](r, a, s, l) }

var (
	movedTypes = []func(*rank, *arena, subject, length){
		tryMovement[byte], tryMovement[byte], tryMovement[[3]byte], tryMovement[float32], tryMovement[int64],
		tryMovement[[5]uint32], tryMovement[[largestElement]byte],
	}
	combinedTypes = []func(*rank, *arena, subject, length){
		tryFunc[byte], tryFunc[[3]byte], tryFunc[[7]byte], tryFunc[uint64], tryFunc[[5]uint32],
		tryFunc[[largestElement]byte],
	}
	// Floats come twice, since only they show a wrong order.
	reducedTypes = slices.Concat(floatTypes, floatTypes, []func(*rank, *arena, subject, length){
		reducing(integers[int]()), reducing(integers[int8]()), reducing(integers[uint8]()), reducing(integers[int16]()),
		reducing(integers[uint16]()), reducing(integers[int32]()), reducing(integers[uint32]()),
		reducing(integers[int64]()), reducing(integers[uint64]()), reducing(integers[ticket]()),
	})
	floatTypes = []func(*rank, *arena, subject, length){
		reducing(floats[float32]()), reducing(floats[float64]()), reducing(floats[celsius]()),
		reducing(halves(mk.NewFloat16)), reducing(halves(mk.NewBFloat16)),
		reducing(complexes[complex64, float32]()), reducing(complexes[complex128, float64]()),
	}

	subjects = []subject{
		{"Broadcast", false, movedTypes}, {"AllGather", true, movedTypes}, {"AllToAll", true, movedTypes},
		{"Gather", true, movedTypes}, {"Scatter", true, movedTypes},
		{"AllGatherV", true, movedTypes}, {"AllToAllV", true, movedTypes},
		{"Reduce", false, reducedTypes}, {"AllReduce", false, reducedTypes}, {"ReduceScatter", true, reducedTypes},
		{"Scan", false, reducedTypes}, {"ExScan", false, reducedTypes}, {"AllReduceFunc", false, combinedTypes},
	}
)

// inputsOf returns a function that gives some elements of a member's input, which differs from every other's.
func inputsOf[T any](r *rank, a *arena) func(member, from, count int) []T {
	shift := r.common.IntN(1000)
	return func(member, from, count int) []T { return viewAs[T](a.noise[8*(shift+101*member):])[from:][:count] }
}

// fromEach joins a part from each member.
func fromEach[T any](r *rank, part func(member int) []T) []T {
	parts := make([][]T, r.n)
	for member := range parts {
		parts[member] = part(member)
	}
	return slices.Concat(parts...)
}

func sumOf(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// unevenCounts has some of none and some of the most.
func unevenCounts(r *rank, most int) []int {
	counts := make([]int, r.n)
	for i := range counts {
		counts[i] = []int{0, most, most, r.common.IntN(most + 1), r.common.IntN(most + 1)}[r.common.IntN(5)]
	}
	return counts
}

func tryMovement[T any](r *rank, a *arena, s subject, l length) {
	t, root, input := r.world, r.common.IntN(r.n), inputsOf[T](r, a)
	n := elementsOf[T](l, a, either(s.blocks, r.n, 1))
	x := trial[T]{what: fmt.Sprintf("%s of %d %T, root %d,", s.name, n, *new(T), root), ownAt: r.me * n}
	switch s.name {
	case "Broadcast":
		x.src, x.want, x.onlyDst = input(r.me, 0, n), input(root, 0, n), true
		x.block = func(dst, _ []T) error { return coll.Broadcast(r.ctx, t, dst, root) }
		x.start = func(dst, _ []T) gex.Event { return coll.BroadcastNB(t, dst, root) }
	case "AllGather":
		x.src, x.want = input(r.me, 0, n), fromEach(r, func(from int) []T { return input(from, 0, n) })
		x.block = func(dst, src []T) error { return coll.AllGather(r.ctx, t, dst, src) }
		x.start = func(dst, src []T) gex.Event { return coll.AllGatherNB(t, dst, src) }
	case "AllToAll":
		x.src, x.want = input(r.me, 0, r.n*n), fromEach(r, func(from int) []T { return input(from, r.me*n, n) })
		x.block = func(dst, src []T) error { return coll.AllToAll(r.ctx, t, dst, src) }
		x.start = func(dst, src []T) gex.Event { return coll.AllToAllNB(t, dst, src) }
	case "Gather":
		x.src, x.want = input(r.me, 0, n), fromEach(r, func(from int) []T { return input(from, 0, n) })
		x.noDst = r.me != root
		x.block = func(dst, src []T) error { return coll.Gather(r.ctx, t, dst, src, root) }
		x.start = func(dst, src []T) gex.Event { return coll.GatherNB(t, dst, src, root) }
	case "Scatter":
		x.src, x.want, x.noSrc = input(r.me, 0, r.n*n), input(root, r.me*n, n), r.me != root
		x.block = func(dst, src []T) error { return coll.Scatter(r.ctx, t, dst, src, root) }
		x.start = func(dst, src []T) gex.Event { return coll.ScatterNB(t, dst, src, root) }
	case "AllGatherV":
		counts := unevenCounts(r, n)
		x.what, x.ownAt = fmt.Sprint(x.what, " counts ", counts), sumOf(counts[:r.me])
		x.src = input(r.me, 0, counts[r.me])
		x.want = fromEach(r, func(from int) []T { return input(from, 0, counts[from]) })
		x.block = func(dst, src []T) error { return coll.AllGatherV(r.ctx, t, dst, src, counts) }
		x.start = func(dst, src []T) gex.Event {
			defer clear(counts) // the call does not keep them
			return coll.AllGatherVNB(t, dst, src, counts)
		}
	case "AllToAllV":
		sends := countsBetween(r, n)
		out, in := slices.Clone(sends[r.me]), fromEach(r, func(from int) []int { return sends[from][r.me:][:1] })
		x.what = fmt.Sprint(x.what, " sending ", out, " and expecting ", in)
		x.src = input(r.me, 0, sumOf(out))
		x.want = fromEach(r, func(from int) []T { return input(from, sumOf(sends[from][:r.me]), in[from]) })
		x.apart = len(x.src) != len(x.want)
		x.block = func(dst, src []T) error { return coll.AllToAllV(r.ctx, t, dst, in, src, out) }
		x.start = func(dst, src []T) gex.Event {
			defer clear(in)
			defer clear(out)
			return coll.AllToAllVNB(t, dst, in, src, out)
		}
	}
	x.run(r, a)
}

// countsBetween returns counts by sender and receiver. In two shapes of three each member gets as much as it sends,
// so it can work in place: with the same counts each way, or with others.
func countsBetween(r *rank, most int) [][]int {
	sends, shape := make([][]int, r.n), r.common.IntN(3)
	for from := range sends {
		sends[from] = unevenCounts(r, most)
		for to := range r.n {
			if shape == 0 && to < from {
				sends[from][to] = sends[to][from]
			} else if shape == 1 {
				sends[from][to] = sends[0][(to+r.n-from)%r.n]
			}
		}
	}
	return sends
}

// cycled returns n elements that repeat with the period.
func cycled[T any](n int, at func(i int) T) []T {
	all := make([]T, n)
	for i := range min(n, period) {
		all[i] = at(i)
	}
	repeatInto(all, all[:min(n, period)])
	return all
}

func reducing[T coll.Number](num number[T]) func(*rank, *arena, subject, length) {
	return func(r *rank, a *arena, s subject, l length) {
		t, root, op := r.world, r.common.IntN(r.n), num.ops[r.common.IntN(len(num.ops))]
		blocks := either(s.blocks, r.n, 1)
		n := elementsOf[T](l, a, blocks)
		// Members' values at one position are adjacent, and each position starts one further on.
		values := make([]T, min(blocks*n, period)+r.n)
		for i := range values {
			values[i] = num.draw(r.common)
		}
		x := trial[T]{what: fmt.Sprintf("%s (%v) of %d %T, root %d,", s.name, op, n, values[0], root), same: num.same}
		members := r.n
		switch s.name {
		case "Reduce":
			x.noDst = r.me != root
			x.block = func(dst, src []T) error { return coll.Reduce(r.ctx, t, dst, src, op, root) }
			x.start = func(dst, src []T) gex.Event { return coll.ReduceNB(t, dst, src, op, root) }
		case "AllReduce":
			x.block = func(dst, src []T) error { return coll.AllReduce(r.ctx, t, dst, src, op) }
			x.start = func(dst, src []T) gex.Event { return coll.AllReduceNB(t, dst, src, op) }
		case "ReduceScatter":
			x.ownAt = r.me * n
			x.block = func(dst, src []T) error { return coll.ReduceScatter(r.ctx, t, dst, src, op) }
			x.start = func(dst, src []T) gex.Event { return coll.ReduceScatterNB(t, dst, src, op) }
		case "Scan":
			members = r.me + 1
			x.block = func(dst, src []T) error { return coll.Scan(r.ctx, t, dst, src, op) }
			x.start = func(dst, src []T) gex.Event { return coll.ScanNB(t, dst, src, op) }
		case "ExScan":
			members, x.noDst = max(r.me, 1), r.me == 0
			x.block = func(dst, src []T) error { return coll.ExScan(r.ctx, t, dst, src, op) }
			x.start = func(dst, src []T) gex.Event { return coll.ExScanNB(t, dst, src, op) }
		}
		x.src = cycled(blocks*n, func(i int) T { return values[i+r.me] })
		x.want = cycled(n, func(i int) T { return num.reduce(op, values[(x.ownAt+i)%period:][:members]) })
		x.run(r, a)
	}
}

// scramble neither commutes nor associates, and gives other bytes if it is handed part of an element.
func scramble[T any](left, right []T) {
	l, r := bytesOf(left), bytesOf(right)
	size := len(l) / max(len(left), 1)
	for at := 0; at < len(l); at += size {
		last := at + size - 1
		l[at], l[last] = 3*l[at]+5*r[last]+1, 7*l[last]+11*r[at]+2
	}
}

func tryFunc[T any](r *rank, a *arena, s subject, l length) {
	t, n, input := r.world, elementsOf[T](l, a, 1), inputsOf[T](r, a)
	cycles := make([][]T, r.n)
	for member := range cycles {
		cycles[member] = slices.Clone(input(member, 0, min(n, period)))
	}
	x := trial[T]{what: fmt.Sprintf("%s of %d %T", s.name, n, *new(T))}
	x.src = cycled(n, func(i int) T { return cycles[r.me][i] })
	result := inFixedOrder(cycles, func(left, right []T) []T { scramble(left, right); return left })
	x.want = cycled(n, func(i int) T { return result[i] })
	x.block = func(dst, src []T) error { return coll.AllReduceFunc(r.ctx, t, dst, src, scramble) }
	x.start = func(dst, src []T) gex.Event { return coll.AllReduceFuncNB(t, dst, src, scramble) }
	x.run(r, a)
}
