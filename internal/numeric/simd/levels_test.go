package simd

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"
)

var testOps = [numOps]string{Sum: "sum", Prod: "prod", Min: "min", Max: "max", And: "and", Or: "or", Xor: "xor"}

// A loop is any entry of a level's tables, given the shape of a Kernel.
type loop struct {
	name     string
	dst, src Type
	sources  int // 0 if it works in place
	run      Kernel
}

// loopsOf lists the same loops in the same order for every level.
func loopsOf(l *level, divisors ...int) []loop {
	var all []loop
	for t := Int8; t < numTypes; t++ {
		for op, k := range l.combine[t] {
			if k != nil && Op(op) != Avg {
				all = append(all, loop{testOps[op] + "/" + t.String(), t, t, 2, k})
			}
		}
		if wider[t] != Invalid {
			all = append(all,
				loop{"widen/" + t.String(), wider[t], t, 1, func(d, a, _ unsafe.Pointer, n int) { l.widen[t](d, a, n) }},
				loop{"narrow/" + t.String(), t, wider[t], 1, func(d, a, _ unsafe.Pointer, n int) { l.narrow[t](d, a, n) }})
		}
		if l.divide[t] == nil {
			continue
		}
		for _, by := range divisors {
			name := fmt.Sprintf("divide%d/%v", by, t)
			all = append(all, loop{name, t, t, 0, func(d, _, _ unsafe.Pointer, n int) { l.divide[t](d, n, by) }})
		}
	}
	return all
}

// eachLoop runs a subtest for each loop of each level that this processor has.
func eachLoop(t *testing.T, divisors []int, test func(t *testing.T, l, twin loop)) {
	twins := loopsOf(portableLevel(), divisors...)
	for _, lv := range supportedLevels() {
		for i, l := range loopsOf(lv, divisors...) {
			t.Run(lv.name+"/"+l.name, func(t *testing.T) { test(t, l, twins[i]) })
		}
	}
}

func ptr[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// specials returns the bits of the values at the edges of a type.
func specials(t Type) []uint64 {
	sign := uint64(1) << (8*t.Size() - 1)
	values := []uint64{0, 1, 2, 3, 7, sign - 1, sign - 2, sign - 7, sign >> 1, 1 << (4 * t.Size()), 1<<(4*t.Size()) - 1}
	if fraction, ok := map[Type]int{Float16: 10, BFloat16: 7, Float32: 23, Float64: 52}[t]; ok {
		leastNormal := uint64(1) << fraction
		inf := sign - leastNormal
		one := inf >> 1 &^ (leastNormal - 1)
		values = append(values, leastNormal-1, leastNormal, one, one+1, inf-1, inf, inf+1, inf|leastNormal>>1)
	}
	for _, v := range values {
		values = append(values, v|sign)
	}
	return values
}

func appendElem(b []byte, t Type, bits uint64) []byte {
	return binary.LittleEndian.AppendUint64(b, bits)[:len(b)+t.Size()]
}

func elem(b []byte, t Type, i int) uint64 {
	var word [8]byte
	copy(word[:], b[i*t.Size():][:t.Size()])
	return binary.LittleEndian.Uint64(word[:])
}

// mixed returns n elements: random bits, special values and, for floats, numbers close enough to round.
func mixed(t Type, n int, seed uint64) []byte {
	r, special := rand.New(rand.NewPCG(seed, 0)), specials(t)
	var b []byte
	for range n {
		bits := r.Uint64()
		switch kind := r.IntN(4); {
		case kind == 0:
			bits = special[r.IntN(len(special))]
		case kind > 1 && t == Float32:
			bits = uint64(math.Float32bits(float32(r.NormFloat64())))
		case kind > 1 && t == Float64:
			bits = math.Float64bits(r.NormFloat64())
		}
		b = appendElem(b, t, bits)
	}
	return b
}

func isNaN(t Type, bits uint64) bool {
	return t == Float32 && math.IsNaN(float64(math.Float32frombits(uint32(bits)))) ||
		t == Float64 && math.IsNaN(math.Float64frombits(bits))
}

// firstDifference returns the first element whose bits differ, or -1. All float32 and float64 NaNs are alike.
func firstDifference(t Type, got, want []byte) int {
	if bytes.Equal(got, want) {
		return -1
	}
	for i := range len(got) / t.Size() {
		if g, w := elem(got, t, i), elem(want, t, i); g != w && (!isNaN(t, g) || !isNaN(t, w)) {
			return i
		}
	}
	return -1
}

// results runs the loop in pieces of the given length.
func (l loop) results(a, b []byte, piece int) []byte {
	n := len(a) / l.src.Size()
	dst := make([]byte, n*l.dst.Size())
	if l.sources == 0 {
		copy(dst, a)
	}
	for i := 0; i < n; i += piece {
		l.run(ptr(dst[i*l.dst.Size():]), ptr(a[i*l.src.Size():]), ptr(b[i*l.src.Size():]), min(piece, n-i))
	}
	return dst
}

// Each register width has its own instructions, so the values go through pieces of every width.
func TestSpecialValuesMatchTwin(t *testing.T) {
	divisors := []int{1, 2, 3, 7, 127, 128, 255, 256, 65535, 65536, 1<<24 + 1, 1<<31 - 1, 1 << 31, 1<<32 - 1, 1 << 32, math.MaxInt}
	eachLoop(t, divisors, func(t *testing.T, l, twin loop) {
		a, b, special := mixed(l.src, 1000, 1), mixed(l.src, 1000, 2), specials(l.src)
		for _, x := range special {
			for _, y := range special {
				a, b = appendElem(a, l.src, x), appendElem(b, l.src, y)
			}
		}
		want := twin.results(a, b, len(a))
		for _, piece := range []int{1, 2, 4, 8, 16, 32, 63, len(a)} {
			got := l.results(a, b, piece)
			if i := firstDifference(l.dst, got, want); i >= 0 {
				t.Fatalf("in pieces of %d, %#x and %#x gave %#x, want %#x",
					piece, elem(a, l.src, i), elem(b, l.src, i), elem(got, l.dst, i), elem(want, l.dst, i))
			}
		}
	})
}

// Long operands take a loop that prefetches, which here reaches into the guard pages.
func TestLongOperandsMatchTwin(t *testing.T) {
	const size = 64 << 10
	regionA, regionB := guarded(t, size), guarded(t, size)
	eachLoop(t, []int{3}, func(t *testing.T, l, twin loop) {
		n := 50<<10/l.src.Size() + 37
		a, b := regionA[len(regionA)-n*l.src.Size():], regionB[len(regionB)-n*l.src.Size():]
		copy(a, mixed(l.src, n, 5))
		copy(b, mixed(l.src, n, 6))
		if i := firstDifference(l.dst, l.results(a, b, n), twin.results(a, b, n)); i >= 0 {
			t.Fatalf("element %d of %d differs", i, n)
		}
	})
}

// A placement puts an array so many elements after the guard page before it, or with atEnd, before the one after it.
type placement struct {
	gap   int
	atEnd bool
}

func (p placement) start(region []byte, t Type, n int) int {
	if p.atEnd {
		return len(region) - (p.gap+n)*t.Size()
	}
	return p.gap * t.Size()
}

func TestLengthsAlignmentsAndAliasing(t *testing.T) {
	// Bytes reach the 512-bit loop only at 512 elements; a further 320 take it through every remainder.
	const most, margin, fill = 512 + 320, 64, 0xa5
	size := 8 * (most + 2*margin)
	regionD, regionA, regionB := guarded(t, size), guarded(t, size), guarded(t, size)
	untouched := bytes.Repeat([]byte{fill}, len(regionD))
	copy(regionD, untouched)

	eachLoop(t, []int{3}, func(t *testing.T, l, twin loop) {
		a, b := mixed(l.src, most, 3), mixed(l.src, most, 4)
		want, wantSame := twin.results(a, b, most), twin.results(a, a, most)
		check := func(n int, atD, atA, atB placement, dstIs string) {
			start, srcBytes := atD.start(regionD, l.dst, n), n*l.src.Size()
			end := start + n*l.dst.Size()
			d, expected := regionD[start:end], want
			x := regionA[atA.start(regionA, l.src, n):][:srcBytes]
			y := regionB[atB.start(regionB, l.src, n):][:srcBytes]
			second := b
			switch dstIs {
			case "a":
				x = d
			case "b":
				y = d
			case "both":
				x, y, second, expected = d, d, a, wantSame
			}
			copy(x, a)
			copy(y, second)
			l.run(ptr(d), ptr(x), ptr(y), n)

			problem := ""
			around := regionD[max(0, start-margin):min(len(regionD), end+margin)]
			if i := firstDifference(l.dst, d, expected[:len(d)]); i >= 0 {
				problem = fmt.Sprintf("element %d is %#x, want %#x", i, elem(d, l.dst, i), elem(expected, l.dst, i))
			}
			if copy(d, untouched); !bytes.Equal(around, untouched[:len(around)]) {
				problem = "wrote outside the destination"
			}
			if dstIs == "apart" && (!bytes.Equal(x, a[:srcBytes]) || !bytes.Equal(y, b[:srcBytes])) {
				problem = "changed a source"
			}
			if problem != "" {
				copy(regionD, untouched)
				t.Fatalf("n=%d, dst (%s) at %+v, a at %+v, b at %+v: %s", n, dstIs, atD, atA, atB, problem)
			}
		}
		aliasings := [][]string{{"a"}, {"apart"}, {"apart", "a", "b", "both"}}[l.sources]
		gaps := 64 / l.dst.Size()
		longest := max(300, most/l.dst.Size())
		for n := range longest + 1 {
			for _, dstIs := range aliasings {
				first, last := placement{}, placement{atEnd: true}
				check(n, first, first, first, dstIs)
				check(n, last, last, last, dstIs)
			}
			// Only the destination's alignment steers a kernel, so the sources' and the aliasing take turns.
			for gap := range gaps {
				check(n, placement{gap: gap}, placement{gap: (gap + n) % 64}, placement{gap: (3*gap + n/2) % 64, atEnd: true},
					aliasings[(n/2+gap)%len(aliasings)])
			}
		}
	})
}
