package ccl_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// Long parts take three rounds through the proxy. All work in place: first with equal counts, where rank 2 has no long part,
// and then with counts that differ.
func TestLongPartsBesideShortOnes(t *testing.T) {
	const long = 11<<20/4 + 5
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		r := newRig(t, must(emu.Open(0, options)), must(emu.Open(1, options)), must(emu.Open(2, options)))
		for _, sends := range [][][]int{{{2, long, 7}, {long, 0, 3}, {7, 3, 1}}, {{9, long, 0}, {0, 4, long}, {long, 0, 2}}} {
			var wants [][]float32
			for rank, c := range r.comms {
				var want []float32
				var expects []int
				for from, row := range sends {
					want, expects = append(want, ramp(from+sum(row[:rank]), row[rank])...), append(expects, row[rank])
				}
				r.bufs[rank], wants = upload(r.streams[rank].Kind(), ramp(rank, sum(sends[rank]))...), append(wants, want)
				r.ok(ccl.AllToAllV(c, r.bufs[rank], expects, r.bufs[rank], sends[rank], r.streams[rank]))
			}
			for rank, want := range wants {
				r.wantValues(rank, r.bufs[rank], want)
			}
		}
		counts := []int{3, long, 0}
		for rank, c := range r.comms {
			at, s := sum(counts[:rank]), r.streams[rank]
			r.bufs[rank] = upload(s.Kind(), ramp(rank, long+3)...)
			own := r.bufs[rank].Slice(at, at+counts[rank])
			r.ok(errors.Join(ccl.ReduceScatterV(c, own, r.bufs[rank], counts, gex.Sum, s), ccl.AllGatherV(c, r.bufs[rank], own, counts, s)))
		}
		want := ramp(0, long+5)
		for i := range long + 3 {
			want[i] += want[i+1] + want[i+2]
		}
		for rank, buf := range r.bufs {
			r.wantValues(rank, buf, want)
		}
	})
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

func TestGraphsOfUnevenCollectivesAreReplayed(t *testing.T) {
	counts := []int{1, 3}
	type buf = mk.Buf[float32]
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		for _, test := range []struct {
			name string
			call func(c *ccl.Comm, dst, src buf, s *mk.Stream) error
			want func(a, b []float32) [2][]float32 // of the ranks' src
		}{
			{"AllToAllV", func(c *ccl.Comm, dst, src buf, s *mk.Stream) error {
				own := counts[c.Rank()]
				return ccl.AllToAllV(c, dst.Slice(0, 2*own), []int{own, own}, src.Slice(0, 4), counts, s)
			}, func(a, b []float32) [2][]float32 { return [2][]float32{{a[0], b[0]}, slices.Concat(a[1:4], b[1:4])} }},
			{"AllGatherV", func(c *ccl.Comm, dst, src buf, s *mk.Stream) error {
				return ccl.AllGatherV(c, dst.Slice(0, 4), src.Slice(0, counts[c.Rank()]), counts, s)
			}, func(a, b []float32) [2][]float32 {
				return [2][]float32{{a[0], b[0], b[1], b[2]}, {a[0], b[0], b[1], b[2]}}
			}},
			{"ReduceScatterV", func(c *ccl.Comm, dst, src buf, s *mk.Stream) error {
				return ccl.ReduceScatterV(c, dst.Slice(0, counts[c.Rank()]), src.Slice(0, 4), counts, gex.Sum, s)
			}, func(a, b []float32) [2][]float32 {
				return [2][]float32{{a[0] + b[0]}, {a[1] + b[1], a[2] + b[2], a[3] + b[3]}}
			}},
			{"Gather", func(c *ccl.Comm, dst, src buf, s *mk.Stream) error {
				return ccl.Gather(c, dst, src.Slice(0, 3), 1, s)
			}, func(a, b []float32) [2][]float32 { return [2][]float32{nil, slices.Concat(a[:3], b[:3])} }},
			{"Scatter", func(c *ccl.Comm, dst, src buf, s *mk.Stream) error {
				return ccl.Scatter(c, dst.Slice(0, 3), src, 1, s)
			}, func(_, b []float32) [2][]float32 { return [2][]float32{b[:3], b[3:]} }},
		} {
			dst, src := r.swapBuffers(6)
			var graphs []*gputest.Graph
			for rank, c := range r.comms {
				call := func() error { return test.call(c, dst[rank], src[rank], r.streams[rank]) }
				graphs = append(graphs, r.capture(rank, func() { r.wantOneLaunch(test.name, call) }))
			}
			for replay := range 4 {
				a, b := ramp(replay, 6), ramp(100*replay+50, 6)
				r.ok(errors.Join(mk.Copy(src[0], mk.Of(a)), mk.Copy(src[1], mk.Of(b)), graphs[0].Launch(r.streams[0]), graphs[1].Launch(r.streams[1])))
				for rank, want := range test.want(a, b) {
					r.wantValues(rank, dst[rank], append(slices.Clip(want), make([]float32, 6-len(want))...))
				}
			}
		}
	})
}

func TestAReplayNamesTheCountThatDiffers(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		dst, src := r.swapBuffers(4)
		var graphs []*gputest.Graph
		for rank, c := range r.comms {
			counts := []int{1, 2 + rank}
			graphs = append(graphs, r.capture(rank, func() {
				r.ok(ccl.AllGatherV(c, dst[rank].Slice(0, sum(counts)), src[rank].Slice(0, counts[rank]), counts, r.streams[rank]))
			}))
		}
		r.ok(errors.Join(graphs[0].Launch(r.streams[0]), graphs[1].Launch(r.streams[1])))
		for _, s := range r.streams {
			wantError(r.T, s.Sync(r.ctx), gex.ErrMismatch, "rank 0 called AllGatherV(counts[1] = 2) and rank 1 called AllGatherV(counts[1] = 3)")
		}
	})
}

func TestAnAllToAllVThatCopiesItsSourceCannotBeCaptured(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		bufs := []mk.Buf[float32]{upload(r.kinds[0], 1, 2, 3), upload(r.kinds[1], 4, 5, 6)}
		inPlace := func(rank int) error {
			return ccl.AllToAllV(r.comms[rank], bufs[rank], [][]int{{1, 2}, {2, 1}}[rank], bufs[rank], [][]int{{1, 2}, {2, 1}}[rank], r.streams[rank])
		}
		for rank, c := range r.comms {
			r.capture(rank, func() {
				wantError(r.T, ccl.AllToAllV(c, bufs[rank], []int{1, 2}, bufs[rank], []int{2, 1}, r.streams[rank]), errors.ErrUnsupported, "a buffer of its own")
			})
		}
		// With equal counts it needs no copy.
		first, second := r.capture(0, func() { r.ok(inPlace(0)) }), r.capture(1, func() { r.ok(inPlace(1)) })
		r.ok(errors.Join(first.Launch(r.streams[0]), second.Launch(r.streams[1])))
		r.wantValues(0, bufs[0], []float32{1, 4, 5})
		r.wantValues(1, bufs[1], []float32{2, 3, 6})
	})
}
