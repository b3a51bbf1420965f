package reliable

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRangesMatchASetOfBytes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var set ranges
	var model [100]bool
	for range 20000 {
		start := r.Uint64N(88)
		span := Range{start, start + 1 + r.Uint64N(12)}
		if got, want := set.covers(span), !slices.Contains(model[span.Start:span.End], false); got != want {
			t.Fatalf("%v covers %v: got %v", set, span, got)
		}
		if got, want := set.touches(span), slices.Contains(model[max(span.Start, 1)-1:span.End+1], true); got != want {
			t.Fatalf("%v touches %v: got %v", set, span, got)
		}
		action := r.IntN(20)
		switch {
		case action < 10:
			set.add(span)
		case action < 19:
			set.remove(span)
		default:
			set.dropBefore(start)
			span = Range{0, start}
		}
		for i := span.Start; i < span.End; i++ {
			model[i] = action < 10
		}
		var want ranges
		for i, in := range model {
			if in && (i == 0 || !model[i-1]) {
				want = append(want, Range{uint64(i), uint64(i)})
			}
			if in {
				want[len(want)-1].End++
			}
		}
		if !slices.Equal(set, want) {
			t.Fatalf("after action %d on %v: got %v, want %v", action, span, set, want)
		}
	}
}

func TestBufferKeepsWhatIsNotDropped(t *testing.T) {
	const reach = 10 * blockSize
	r := rand.New(rand.NewPCG(1, 1))
	var b buffer
	var written ranges
	floor := uint64(1<<32 - reach)
	for range 2000 {
		switch action := r.IntN(20); {
		case action < 14:
			offset, n := floor+r.Uint64N(reach), 1+r.IntN(pick(r, 10, 2*blockSize))
			b.write(offset, contents(offset, n))
			written.add(Range{offset, offset + uint64(n)})
		case action < 19:
			floor += r.Uint64N(pick[uint64](r, blockSize, 2*reach))
			b.dropBefore(floor)
			written.dropBefore(floor)
		default:
			if b.clear(); b.held() != 0 {
				t.Fatalf("holds %d bytes when cleared", b.held())
			}
			written = nil
		}
		for _, span := range written {
			if !holds(&b, span.Start, span.len()) {
				t.Fatalf("wrong bytes in %v", span)
			}
		}
		if b.held() > reach+3*blockSize {
			t.Fatalf("holds %d bytes for %v", b.held(), written)
		}
	}
}

func TestFilterMatchesASetOfNumbers(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, highest := range []uint64{0, 1<<32 - 5000, 1 << 63} {
		var f Filter
		f.Admit(highest)
		seen := map[uint64]bool{highest: true}
		for range 100_000 {
			number := highest - min(highest, pick(r, r.Uint64N(70), r.Uint64N(2*filterSpan), filterSpan-2+r.Uint64N(4)))
			if r.IntN(4) == 0 {
				number = highest + r.Uint64N(pick[uint64](r, 3, 3, 3, 3, 100, pick[uint64](r, 100, 100, 2*filterSpan)))
			}
			highest = max(highest, number)
			if got, want := f.Admit(number), !seen[number] && highest-number < filterSpan; got != want {
				t.Fatalf("Admit(%d) with the highest %d: got %v", number, highest, got)
			}
			seen[number] = true
		}
	}
}
