package mktest

import (
	"bytes"
	"errors"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/pieces/piecestest"
	"github.com/gogex/gogex/internal/device/private"
)

func (c *check) pieces() {
	n := c.scaled(70001, 5000)
	draw := func() piecestest.Case { return piecestest.Draw(c.random, piecestest.Options{Size: n, MaxPieces: 100}) }
	places := c.places(n)
	for _, from := range places {
		source := c.fill(from.src)
		for _, to := range places {
			want := bytes.Clone(c.fill(to.dst))
			for range c.scaled(6, 1) {
				drawn := draw()
				c.must(memkind.CopyPieces(to.dst, from.src, drawn.Set()))
				drawn.Apply(want, source)
				c.expect(to.dst, want, "%d pieces from %s to %s, of %d bytes", len(drawn.Pairs), from.name, to.name, drawn.Run)
			}
		}
	}
	if c.worker == alone && memkind.CopiesPieces(c.kind) { // they hold a stream
		for i := range 24 {
			c.guardedPieces(n, draw(), []error{nil, nil, errors.New("mktest fails the stream")}[i%3])
		}
		c.piecesPassAHeldStream(n, piecestest.Case{Run: 8, Listed: true, Pairs: []pieces.Pair{{Dst: 64}, {Src: 24}, {Dst: 9}, {Dst: 40}}})
	}
}

// guardedPieces has a stream copy the pieces within the device, gather them to its ring and to pinned memory, and scatter
// them from the ring.
func (c *check) guardedPieces(n int, drawn piecestest.Case, failure error) {
	s, set := c.stream(c.kind), drawn.Set()
	src, direct, scattered, packed := c.device(c.kind, n), c.device(c.kind, n), c.device(c.kind, n), c.pinned(c.kind, n)
	source, before := c.fill(src), c.fill(direct)
	c.copyOn(nil, scattered, direct)
	c.copyOn(nil, packed, direct)
	err := memkind.TakeTurn(s, []buffer{src, direct, scattered, packed}, func(memkind.Place) (memkind.Plan, error) {
		return memkind.Plan{Holding: private.EachStep, Ring: n, Run: func(t memkind.Turn) {
			t.CopyPieces(t.Ring(), src, set.Gather())
			t.Start(func() error { return failure })()
			t.CopyPieces(direct, src, set)
			t.CopyPieces(scattered, t.Ring(), set.Scatter())
			t.CopyPieces(packed, src, set.Gather())
		}}, nil
	})
	if outcome := s.Sync(c.deadline()); errors.Is(err, errors.ErrUnsupported) {
		c.Logf("CopyPieces and GuardedCopy declined: %v", err)
		return
	} else if c.must(err); !errors.Is(outcome, failure) {
		c.Fatalf("Sync gave %v, want %v", outcome, failure)
	}
	c.must(s.Close())
	want, wantPacked := bytes.Clone(before), bytes.Clone(before)
	if failure == nil {
		drawn.Apply(want, source)
		for i, p := range drawn.Pairs {
			copy(wantPacked[i*drawn.Run:], source[p.Src:][:drawn.Run])
		}
	}
	c.expect(direct, want, "guarded pieces within the device, with the stream's failure %v", failure)
	c.expect(scattered, want, "guarded pieces through the ring, with the stream's failure %v", failure)
	if failure == nil { // a class that declines is not asked to guard copies to the host
		c.expect(packed, wantPacked, "guarded pieces to pinned memory")
	}
}

func (c *check) piecesPassAHeldStream(n int, drawn piecestest.Case) {
	dst, src := c.device(c.kind, n), c.device(c.kind, n)
	want, source := bytes.Clone(c.fill(dst)), c.fill(src)
	release := c.hold(c.stream(c.kind))
	c.must(memkind.CopyPieces(dst, src, drawn.Set()))
	release()
	drawn.Apply(want, source)
	c.expect(dst, want, "pieces beside a held stream")
}
