package mk_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

type triple = [3]int32

func (r *streamRig) triples(n int) mk.Buf[triple] {
	b, err := mk.Alloc[triple](r.kind, n)
	r.ok(err)
	return b
}

func (r *streamRig) filledWith(b mk.Buf[triple], want triple) {
	r.Helper()
	got := make([]triple, b.Len())
	r.ok(mk.Copy(mk.Of(got), b))
	if i := slices.IndexFunc(got, func(v triple) bool { return v != want }); i >= 0 {
		r.Errorf("element %d is %v, want %v", i, got[i], want)
	}
}

func TestAFillTakesFewCalls(t *testing.T) {
	var fills atomic.Int64
	r := newStreamRig(t, func(c *mk.Class) {
		fill := c.Fill
		c.Fill = func(args mk.FillArgs) error { fills.Add(1); return fill(args) }
	})
	s, b := r.stream(), r.triples(85<<10)
	r.ok(mk.FillAsync(s, b, triple{7, 7, 7}))
	r.count("Fill", &fills, 1)
	r.count("CopyAsync", &r.asyncCopies, 0)
	r.ok(errors.Join(mk.FillAsync(s, b, triple{1, 2, 3}), s.Sync(t.Context())))
	r.count("Fill", &fills, 1)
	r.count("CopyAsync", &r.asyncCopies, 11)
	r.count("Copy", &r.copies, 0)
	r.count("Hold", &r.holds, 0)
	r.filledWith(b, triple{1, 2, 3})
}

func TestFillsInFlightKeepTheirOwnValues(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		const fills, n = 600, 100
		s, b := r.stream(), r.triples(fills*n)
		for i := range fills {
			r.ok(mk.FillAsync(s, b.Slice(i*n, (i+1)*n), triple{int32(i), -1, -2}))
		}
		r.ok(s.Sync(r.Context()))
		for i := range fills {
			r.filledWith(b.Slice(i*n, (i+1)*n), triple{int32(i), -1, -2})
		}
	})
}

func TestFillsGiveTheirPinnedMemoryBack(t *testing.T) {
	r := newEmuRig(t)
	s, b := r.stream(), r.triples(100)
	for range 200 {
		r.ok(errors.Join(mk.FillAsync(s, b, triple{1, 2, 3}), s.Sync(t.Context())))
	}
	if usage, err := emu.UsageOf(r.kind); err != nil || usage.PeakPinnedBytes > 64<<10 {
		t.Errorf("%d bytes were pinned (%v)", usage.PeakPinnedBytes, err)
	}
}

func TestFillsAndFaults(t *testing.T) {
	r := newEmuRig(t)
	s, b := r.stream(), r.triples(1000)
	inject := func(f emu.Fault) (remove func()) {
		remove, err := emu.Inject(r.kind, f)
		r.ok(err)
		return remove
	}
	remove := inject(emu.Fault{On: emu.PinnedAllocs})
	r.ok(errors.Join(mk.FillAsync(s, b, triple{1, 2, 3}), s.Sync(t.Context())))
	r.filledWith(b, triple{1, 2, 3})
	remove()

	for after, v := range []triple{{}, {4, 5, 6}} {
		inject(emu.Fault{On: emu.Enqueues, After: after, Times: 1, Err: errStreamFirst})
		r.is("a refused fill", mk.FillAsync(s, b, v), errStreamFirst)
	}
	r.ok(errors.Join(mk.FillAsync(s, b, triple{7, 8, 9}), s.Sync(t.Context())))
	r.filledWith(b, triple{7, 8, 9})

	inject(emu.Fault{On: emu.Copies, Times: 1, Err: errStreamLater})
	r.ok(errors.Join(mk.FillAsync(s, b, triple{}), b.Free()))
	r.is("Sync", s.Sync(t.Context()), errStreamLater)
	for _, v := range []triple{{}, {1, 2, 3}} {
		r.is("a fill of freed memory", mk.FillAsync(s, b, v), errs.ErrClosed)
	}
	r.ok(s.Close())
	r.is("a fill on a closed stream", mk.FillAsync(s, r.triples(1), triple{}), errs.ErrClosed)
	fails(t, mk.FillAsync(nil, b, triple{}), "nil stream")
	fails(t, mk.FillAsync(r.stream(), mk.Of([]string{""}), "a"), "holds Go pointers")
}

func TestBadCasts(t *testing.T) {
	// The class has no addresses, so only an offset can be misaligned.
	r := newStreamRig(t, func(c *mk.Class) {
		c.Alloc, c.Free = func(mk.Device, int) (mk.Memory, error) { return mk.Memory{}, nil }, nil
	})
	for _, k := range []*mk.Kind{mk.Host, newEmuRig(t).kind, r.kind} {
		b, err := mk.Alloc[uint16](k, 8)
		r.ok(err)
		fails(t, errOf(mk.Cast[uint32](b.Slice(1, 3))), "does not start at a multiple of 4")
		fails(t, errOf(mk.Cast[uint32](b.Slice(0, 3))), "6 bytes are not a multiple of 4")
		fails(t, errOf(mk.Cast[*int](b)), "holds Go pointers")
		fails(t, errOf(mk.Cast[struct{}](b)), "has size 0")
		whole, err := mk.Cast[uint64](b)
		r.ok(errors.Join(err, whole.Free()))
		r.is("a second Free", b.Free(), errs.ErrClosed)
	}
	fails(t, errOf(mk.Cast[uint64](mk.Of([]*int{nil}))), "holds Go pointers")
	words := make([]uint64, 2)
	bytes, err := mk.Cast[byte](mk.Of(words))
	r.ok(err)
	fails(t, errOf(mk.Cast[uint32](mk.Of(bytes.Local()[1:5]))), "does not start at a multiple of 4")
}

func TestMemInfoCountsBuffersAndSegments(t *testing.T) {
	const total = 1 << 20
	limited := &streamRig{T: t}
	limited.open(emu.Open(0, emu.Options{MemoryLimit: total}))
	totalOnly := newStreamRig(t, func(c *mk.Class) { c.MemInfo = func(mk.Device) (int, int, error) { return -1, total, nil } })
	for _, r := range []*streamRig{limited, totalOnly} {
		used := func(want int) {
			t.Helper()
			if free, all, err := r.kind.MemInfo(); free != total-want || all != total || err != nil {
				t.Errorf("%s has %d of %d bytes free (%v), want %d in use", r.kind.Class(), free, all, err, want)
			}
		}
		segment, err := memkind.NewSegment(r.kind, 5000)
		r.ok(errors.Join(err, errOf(mk.AllocPinned[byte](r.kind, 70))))
		wrapped, err := memkind.WrapSegment(segment.Buf)
		r.ok(err)
		b := r.triples(10)
		used(5120)
		r.ok(errors.Join(wrapped.Destroy(), segment.Destroy(), b.Free()))
		used(0)
		r.ok(r.kind.Close())
		_, _, err = r.kind.MemInfo()
		r.is("MemInfo of a closed kind", err, errs.ErrClosed)
	}
}
