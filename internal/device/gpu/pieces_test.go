//go:build linux && !gex_portable

package gpu_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
)

// backwards reverses n bytes.
func backwards(n int) pieces.Set {
	var list []pieces.Pair
	for i := range n {
		list = append(list, pieces.Pair{Dst: n - 1 - i, Src: i})
	}
	return pieces.List(1, list)
}

func TestPiecesAreOneLaunch(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		for _, ends := range [][2]memkind.Buf{
			{b.upload(k, 0, 0, 0, 0, 0), b.upload(k, 1, 2, 3, 4, 5)},
			{b.upload(k, 0, 0, 0, 0, 0), mk.Of([]byte{1, 2, 3, 4, 5})},
			{mk.Of(make([]byte, 5)), b.upload(k, 1, 2, 3, 4, 5)},
		} {
			doubles.Calls(b.class)
			b.check(memkind.CopyPieces(ends[0], ends[1], backwards(5)))
			launches, copies := 0, 0
			for name, n := range doubles.Calls(b.class) {
				if strings.Contains(name, "Launch") {
					launches += n
				} else if strings.Contains(name, "Memcpy") {
					copies += n
				}
			}
			if b.wantBytes(ends[0], 5, 4, 3, 2, 1); b.double && (launches != 1 || copies != 0) {
				b.Errorf("from %s to %s: %d launches and %d copies", ends[1].Kind(), ends[0].Kind(), launches, copies)
			}
		}
	})
}

func TestPiecesLoadNoKernelsBehindAnotherKindsStream(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k, s := b.open(0), must(b.open(0).NewStream())
		dst, src, copied := b.upload(k, 0, 0, 0, 0, 0), b.upload(k, 1, 2, 3, 4, 5), make(chan error, 1)
		b.check(memkind.TakeTurn(s, nil, func(memkind.Place) (memkind.Plan, error) {
			return memkind.Plan{Holding: private.EachStep, Run: func(t memkind.Turn) {
				t.Start(func() error {
					select {
					case err := <-copied:
						return err
					case <-time.After(10 * time.Second):
						return errors.New("the copy has waited for the stream")
					}
				})()
			}}, nil
		}))
		copied <- memkind.CopyPieces(dst, src, backwards(5))
		b.check(s.Sync(b.Context()))
		b.wantBytes(dst, 5, 4, 3, 2, 1)
	})
}

func TestAGraphKeepsItsListOfPieces(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		recorder, s := must(k.NewStream()), must(k.NewStream())
		dst, src, other := b.upload(k, 0, 0, 0, 0, 0), b.upload(k, 1, 2, 3, 4, 5), b.upload(k, 0, 0, 0, 0, 0)
		enqueue := func(s *mk.Stream, dst memkind.Buf, set pieces.Set) {
			b.check(memkind.TakeTurn(s, []memkind.Buf{dst, src}, func(memkind.Place) (memkind.Plan, error) {
				return memkind.Plan{Entries: 1, Run: func(t memkind.Turn) { t.CopyPieces(dst, src, set) }}, nil
			}))
		}
		g := gputest.Capture(b.T, b.class, k, recorder, gputest.Relaxed, func() { enqueue(recorder, dst, backwards(5)) })
		b.wantBytes(dst, 0, 0, 0, 0, 0)
		b.check(recorder.Close())
		enqueue(s, other, pieces.List(1, []pieces.Pair{{}, {Dst: 1}, {Dst: 2}, {Dst: 3}, {Dst: 4}})) // it would get that memory
		b.check(g.Launch(s))
		b.check(s.Sync(b.Context()))
		b.wantBytes(dst, 5, 4, 3, 2, 1)
		b.wantBytes(other, 1, 1, 1, 1, 1)
		b.check(g.Close())
	})
}
