package memory

import (
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

func TestFreedPieceIsNotSoonAnothers(t *testing.T) {
	c := newJob(t, 1, mapped).ranks[0]
	for _, test := range []struct{ bytes, later int }{{8, 20000}, {5000, 1000}, {1 << 20, 10}, {40 << 20, 1}, {100 << 20, 2}} {
		heap := c.NewHeap(mk.Host)
		stale := must(gex.New[byte](heap, test.bytes))
		ok(gex.Free(heap, stale))
		for i := range test.later {
			p := must(gex.New[byte](heap, test.bytes))
			_ = gex.PutVal(c, stale, 1) // which fails only if the segment has gone
			if must(gex.GetVal(c, p)) != 0 || gex.Free(heap, stale) == nil {
				t.Errorf("%d bytes: piece %d has the place of a freed one", test.bytes, i)
				break
			}
			ok(gex.Free(heap, p))
		}
		ok(heap.Close())
	}
}

// Each segment that a heap makes takes a number, and Pack accepts only so many.
func TestHeapSettlesUnderChurn(t *testing.T) {
	c := newJob(t, 1, mapped).ranks[0]
	for _, bytes := range []int{100, 64 << 10, 3 << 20} {
		heap, segments := c.NewHeap(mk.Host), map[string]bool{}
		for range min(150_000, 200<<20/bytes) {
			p := must(gex.New[byte](heap, bytes))
			if must(gex.FetchAdd(c, must(gex.Cast[int](p)), 1)) != 0 {
				t.Fatalf("%d bytes: a new piece is not zero", bytes)
			}
			segments[string(must(p.MarshalBinary())[:8])] = true
			ok(gex.Free(heap, p))
		}
		if len(segments) > 7 {
			t.Errorf("pieces of %d bytes, one at a time, took %d segments", bytes, len(segments))
		}
		ok(heap.Close())
	}
}
