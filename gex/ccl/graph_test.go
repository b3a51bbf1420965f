package ccl_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
)

// A gpuRig is a rig on CUDA or HIP.
type gpuRig struct {
	*rig
	class  string
	double bool
	kinds  []*mk.Kind
}

func eachGPUClass(t *testing.T, devices []int, test func(*gpuRig)) {
	for _, class := range []string{"cuda", "hip"} {
		t.Run(class, func(t *testing.T) {
			double := doubles.UseDevice(t, class, slices.Max(devices))
			t.Cleanup(func() { wantNone(t, doubles.Audit(class)) })
			r := &gpuRig{class: class, double: double}
			for _, device := range devices {
				r.kinds = append(r.kinds, must(mk.Open(fmt.Sprintf("%s:%d", class, device))))
			}
			r.rig = newRig(t, r.kinds...)
			test(r)
		})
	}
}

// needDouble is for a test that makes the driver fail, or counts its calls.
func (r *gpuRig) needDouble() {
	if !r.double {
		r.Skip("it needs a double")
	}
}

// capture uses the strictest mode, in which no thread may allocate or wait.
func (r *gpuRig) capture(rank int, calls func()) *gputest.Graph {
	g := gputest.Capture(r.T, r.class, r.kinds[rank], r.streams[rank], gputest.Global, calls)
	r.Cleanup(func() { r.ok(g.Close()) })
	return g
}

func (r *gpuRig) captureSums() (graphs []*gputest.Graph) {
	for rank := range r.comms {
		graphs = append(graphs, r.capture(rank, func() { r.ok(r.sum(rank)) }))
	}
	return graphs
}

func TestAGraphOfTwoAllReducesIsReplayed(t *testing.T) {
	const n = 50 << 10 // for two shots
	eachGPUClass(t, []int{0, 1, 2}, func(r *gpuRig) {
		var graphs []*gputest.Graph
		var inputs, outputs []mk.Buf[float32]
		for rank, kind := range r.kinds {
			c, s := r.comms[rank], r.streams[rank]
			in, out, long := must(mk.AllocPinned[float32](kind, n)), must(mk.AllocPinned[float32](kind, n)), must(mk.Alloc[float32](kind, n))
			inputs, outputs = append(inputs, in), append(outputs, out)
			graphs = append(graphs, r.capture(rank, func() {
				r.ok(errors.Join(mk.CopyAsync(s, long, in), ccl.AllReduce(c, long, long, gex.Sum, s),
					ccl.AllReduce(c, long.Slice(0, 3), long.Slice(0, 3), gex.Prod, s), mk.CopyAsync(s, out, long)))
			}))
		}
		want := make([]float32, n)
		for replay := range 100 {
			for i := range want {
				for rank, in := range inputs {
					in.Local()[i] = float32(replay%50 + i%7 + rank)
				}
				if want[i] = float32(3*(replay%50+i%7) + 3); i < 3 {
					want[i] *= want[i] * want[i]
				}
			}
			for rank, g := range graphs {
				r.ok(g.Launch(r.streams[rank]))
			}
			for rank, s := range r.streams {
				if r.ok(s.Sync(r.ctx)); !slices.Equal(outputs[rank].Local(), want) {
					r.Fatalf("replay %d gave rank %d %v..., want %v...", replay, rank, outputs[rank].Local()[:5], want[:5])
				}
			}
			if replay == 50 { // calls outside the graph go on with its epochs
				r.ok(errors.Join(r.sum(0), r.sum(1), r.sum(2)))
				r.want(6)
			}
		}
	})
}

func TestAGraphOfMessagesIsReplayed(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		send := r.capture(0, func() { r.ok(ccl.Send(r.comms[0], r.bufs[0], 1, r.streams[0])) })
		recv := r.capture(1, func() { r.ok(ccl.Recv(r.comms[1], r.bufs[1], 0, r.streams[1])) })
		for value := range 5 {
			r.ok(mk.Copy(r.bufs[0], mk.Of([]float32{float32(value)})))
			r.ok(errors.Join(recv.Launch(r.streams[1]), send.Launch(r.streams[0])))
			r.want(float32(value))
		}
		r.ok(errors.Join(recv.Launch(r.streams[1]), r.comms[0].Close(r.ctx), r.comms[1].Close(r.ctx)))
		wantError(r.T, r.streams[1].Sync(r.ctx), gex.ErrClosed, "no call to match")
	})
}

func TestWhatCannotBeCapturedLeavesTheCaptureWhole(t *testing.T) {
	eachGPUClass(t, []int{0, 0}, func(r *gpuRig) {
		pinned := must(mk.AllocPinned[float32](r.kinds[0], 1))
		r.ok(mk.CopyAsync(r.streams[0], pinned, r.bufs[0]))
		var graphs []*gputest.Graph
		for rank, c := range r.comms {
			s, buf := r.streams[rank], r.bufs[rank]
			graphs = append(graphs, r.capture(rank, func() {
				for _, err := range []error{r.sum(rank), ccl.Send(c, buf, rank, s), ccl.Recv(c, buf, rank, s)} {
					wantError(r.T, err, errors.ErrUnsupported, `could not replay the host's part in this call: only the path "kernel"`)
				}
				_, recordErr := s.Record()
				for _, err := range []error{
					c.Barrier(r.ctx, s), s.Sync(r.ctx), s.Close(),
					r.kinds[rank].Sync(), recordErr, mk.FreeAsync(s, buf), mk.CopyAsync(s, buf, mk.Of([]float32{9})),
				} {
					wantError(r.T, err, errors.ErrUnsupported, "capturing")
				}
				if rank == 0 {
					wantError(r.T, pinned.Free(), errors.ErrUnsupported, "capturing")
				}
				upload(r.kinds[rank], 1) // it allocates and waits, on threads that the capture does not mind
				r.ok(mk.ReduceAsync(s, buf, mk.Sum, buf, buf))
			}))
		}
		for rank, g := range graphs {
			r.ok(errors.Join(g.Launch(r.streams[rank]), r.sum(rank)))
		}
		r.want(6)
	})
}

func TestOneOrderIsNotCapturedOnTwoStreamsAtOnce(t *testing.T) {
	eachGPUClass(t, []int{0}, func(r *gpuRig) {
		other := must(r.kinds[0].NewStream())
		r.capture(0, func() {
			r.ok(r.sum(0))
			r.ok(gputest.Capture(r.T, r.class, r.kinds[0], other, gputest.Relaxed, func() {
				wantError(r.T, ccl.AllReduce(r.comms[0], r.bufs[0], r.bufs[0], gex.Sum, other), errors.ErrUnsupported, "use one stream")
			}).Close())
		})
	})
}

func TestFailuresReleaseAReplay(t *testing.T) {
	for name, test := range map[string]struct {
		fail    func(*gpuRig, *gputest.Graph)
		target  error
		mention string
	}{
		"Abort": {func(r *gpuRig, _ *gputest.Graph) { r.comms[1].Abort() }, gex.ErrClosed, "rank 1 aborted"},
		"a call outside the graph": {func(r *gpuRig, _ *gputest.Graph) {
			r.ok(r.sum(1))
			wantError(r.T, r.streams[1].Sync(r.ctx), gex.ErrMismatch, "captured")
		}, gex.ErrMismatch, "as captured call 1"},
		"another graph": {func(r *gpuRig, _ *gputest.Graph) {
			r.ok(r.capture(1, func() { r.ok(r.sum(1)) }).Launch(r.streams[1]))
			wantError(r.T, r.streams[1].Sync(r.ctx), gex.ErrMismatch, "captured")
		}, gex.ErrMismatch, "as captured call 2"},
		"the driver": {func(r *gpuRig, g *gputest.Graph) {
			r.ok(errors.Join(g.Launch(r.streams[1]), doubles.Fail(r.class, 1)))
			wantError(r.T, r.streams[1].Sync(r.ctx), nil, "700")
			r.Cleanup(func() { r.ok(doubles.Mend(r.class, 1)) })
		}, nil, "700"},
	} {
		t.Run(name, func(t *testing.T) {
			eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
				if name == "the driver" {
					r.needDouble()
				}
				graphs := r.captureSums()
				r.ok(graphs[0].Launch(r.streams[0]))
				if name == "the driver" { // its replay must not get as far as its flag
					r.ok(ccl.Recv(r.comms[1], r.bufs[1], 0, r.streams[1]))
				}
				time.Sleep(5 * time.Millisecond)
				test.fail(r, graphs[1])
				wantError(r.T, r.streams[0].Sync(r.ctx), test.target, test.mention)
				wantError(r.T, r.comms[0].Err(), test.target, test.mention)

				// A later replay does nothing, and says so.
				fresh := must(r.kinds[0].NewStream())
				r.ok(graphs[0].Launch(fresh))
				wantError(r.T, fresh.Sync(r.ctx), test.target, test.mention)
				if got := download(r.bufs[0])[0]; got != 1 {
					r.Errorf("the failed replays left %v, want 1", got)
				}
				wantError(r.T, r.comms[1].Err(), test.target, "")
				_ = r.streams[1].Close() // whether or not it had a call
			})
		})
	}
}

func TestAReplayThatOverlapsACallIsAnError(t *testing.T) {
	overlap := func(r *gpuRig) {
		graphs, other := r.captureSums(), must(r.kinds[0].NewStream())
		r.ok(errors.Join(r.sum(0), graphs[0].Launch(other)))
		wantError(r.T, other.Sync(r.ctx), gex.ErrMismatch, "ran at once")
		wantError(r.T, r.streams[0].Sync(r.ctx), gex.ErrMismatch, "ran at once")
	}
	sums := func(r *gpuRig) error { return errors.Join(r.sum(1), r.sum(1), r.streams[1].Sync(r.ctx)) }
	t.Run("the peer has heard", func(t *testing.T) {
		eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
			overlap(r)
			r.wantBroken(gex.ErrMismatch, "ran at once")
			wantError(r.T, sums(r), gex.ErrMismatch, "ran at once")
		})
	})
	// Before word comes, its kernel may find for itself that it has met a replay.
	t.Run("word is on its way", func(t *testing.T) {
		eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
			overlap(r)
			err, mention := sums(r), "ran at once"
			if !strings.Contains(fmt.Sprint(err), mention) {
				mention = "rank 0 called AllReduce(1 of float32, Sum) as captured call 1"
			}
			wantError(r.T, err, gex.ErrMismatch, mention)
		})
	})
}

func TestAFailedReplayFailsTheRestOfItsGraph(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		third := must(mk.Open(r.class + ":2"))
		next, s, buf := must(ccl.InitAll(r.ctx, r.kinds[0], third)), must(third.NewStream()), upload(third, 100)
		both := r.capture(0, func() {
			r.ok(errors.Join(r.sum(0), ccl.AllReduce(next[0], r.bufs[0], r.bufs[0], gex.Sum, r.streams[0])))
		})
		second := gputest.Capture(r.T, r.class, third, s, gputest.Global, func() { r.ok(ccl.AllReduce(next[1], buf, buf, gex.Sum, s)) })
		r.ok(errors.Join(both.Launch(r.streams[0]), second.Launch(s)))
		r.comms[1].Abort()
		wantError(r.T, r.streams[0].Sync(r.ctx), gex.ErrClosed, "aborted")
		wantError(r.T, s.Sync(r.ctx), nil, "earlier work on rank 0's stream failed")
		r.ok(errors.Join(second.Close(), next[0].Close(r.ctx), next[1].Close(r.ctx), third.Close()))
	})
}

func TestAReplayThatIsStillToRunFailsWhenItsBrokenCommCloses(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		graphs, other := r.captureSums(), must(ccl.InitAll(r.ctx, r.kinds...))
		sum := func(rank int) {
			check(ccl.AllReduce(other[rank], r.bufs[rank], r.bufs[rank], gex.Sum, r.streams[rank]))
		}
		sum(0) // which keeps the replay from starting
		r.ok(graphs[0].Launch(r.streams[0]))
		r.comms[1].Abort()
		time.AfterFunc(50*time.Millisecond, func() { sum(1) })
		r.ok(errors.Join(r.comms[0].Close(r.ctx), r.comms[1].Close(r.ctx)))
		wantError(r.T, r.streams[0].Sync(r.ctx), gex.ErrClosed, "aborted")
		r.ok(errors.Join(other[0].Close(r.ctx), other[1].Close(r.ctx)))
	})
}

func TestReplaysThatHaveNoMatch(t *testing.T) {
	t.Run("a collective", func(t *testing.T) {
		eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
			graphs := r.captureSums()
			r.ok(errors.Join(r.comms[0].Close(r.ctx), graphs[1].Launch(r.streams[1])))
			wantError(r.T, r.streams[1].Sync(r.ctx), gex.ErrMismatch, "rank 0 called Close")
		})
	})
	t.Run("a short Send", func(t *testing.T) {
		eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
			send := r.capture(0, func() { r.ok(ccl.Send(r.comms[0], r.bufs[0], 1, r.streams[0])) })
			r.ok(errors.Join(send.Launch(r.streams[0]), r.streams[0].Sync(r.ctx), r.comms[0].Close(r.ctx)))
			wantError(r.T, r.comms[1].Close(r.ctx), gex.ErrClosed, "1 of rank 0's Sends went unreceived")
		})
	})
	t.Run("behind its match", func(t *testing.T) {
		eachGPUClass(t, []int{0}, func(r *gpuRig) {
			r.capture(0, func() {
				r.ok(ccl.Recv(r.comms[0], r.bufs[0], 0, r.streams[0]))
				wantError(r.T, ccl.Send(r.comms[0], r.bufs[0], 0, r.streams[0]), nil, "same stream")
			})
		})
	})
}

func wantNone(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}
