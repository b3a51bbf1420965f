package ccl_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// ramp returns n numbers from one on, which floats hold exactly.
func ramp(from, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32((from+i)%1000003 + 1)
	}
	return values
}

// swap is a group of one of two members, which cuts its buffers into so many messages.
func swap(c *ccl.Comm, dst, src mk.Buf[float32], messages int, s *mk.Stream) error {
	return c.Group(s, func() (err error) {
		for i, n := 0, src.Len()/messages; i < messages; i++ {
			err = errors.Join(err, ccl.Send(c, src.Slice(i*n, (i+1)*n), 1-c.Rank(), s), ccl.Recv(c, dst.Slice(i*n, (i+1)*n), 1-c.Rank(), s))
		}
		return err
	})
}

// swapBuffers gives each of two members zeros, and a ramp from its rank on.
func (r *rig) swapBuffers(n int) (dst, src []mk.Buf[float32]) {
	for rank, s := range r.streams {
		dst, src = append(dst, upload(s.Kind(), make([]float32, n)...)), append(src, upload(s.Kind(), ramp(rank, n)...))
	}
	return dst, src
}

func (r *rig) wantValues(rank int, buf mk.Buf[float32], want []float32) {
	r.Helper()
	r.ok(r.streams[rank].Sync(r.ctx))
	for i, got := range download(buf) {
		if got != want[i] {
			r.Fatalf("element %d on rank %d is %v, want %v", i, rank, got, want[i])
		}
	}
}

// wantBroken waits for every member to hear of a failure.
func (r *rig) wantBroken(target error, mention string) {
	r.Helper()
	for _, c := range r.comms {
		for c.Err() == nil && r.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		wantError(r.T, c.Err(), target, mention)
	}
}

func TestOneGoroutineMakesGroupsOnNativeStreams(t *testing.T) {
	for _, devices := range [][]int{{0, 1}, {0, 0}} {
		t.Run(fmt.Sprint(devices), func(t *testing.T) {
			eachGPUClass(t, devices, func(r *gpuRig) {
				for rank, s := range r.streams {
					must(must(gputest.NewDriver(r.class, r.kinds[rank])).Handle(s))
				}
				for _, test := range []struct{ n, messages int }{{10, 1}, {1 << 20, 2}, {300 << 10, 300}, {60 * 17 << 10, 60}} {
					dst, src := r.swapBuffers(test.n)
					for rank, c := range r.comms {
						r.ok(swap(c, dst[rank], src[rank], test.messages, r.streams[rank]))
					}
					for rank := range r.comms {
						r.wantValues(rank, dst[rank], ramp(1-rank, test.n))
					}
				}
			})
		})
	}
}

// The second group must not fill its tables while the first, on another stream, has yet to read them.
func TestLargeGroupsOnTwoStreamsKeepTheirOwnMessages(t *testing.T) {
	const n = 50
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		dst, src := r.swapBuffers(2 * n)
		for rank, c := range r.comms {
			second := must(r.kinds[rank].NewStream())
			r.ok(swap(c, dst[rank].Slice(0, n), src[rank].Slice(0, n), n, r.streams[rank]))
			r.ok(swap(c, dst[rank].Slice(n, 2*n), src[rank].Slice(n, 2*n), n, second))
			passed := must(second.Record())
			for range 20 { // a double runs a stream when it is asked about it
				must(passed.Test())
			}
			r.ok(r.streams[rank].WaitEvent(passed))
		}
		for rank := range r.comms {
			r.wantValues(rank, dst[rank], ramp(1-rank, 2*n))
		}
	})
}

func TestInitAllRefusesAGroupThatDiffersFromItsMatch(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		r := newRig(t, must(emu.Open(0, options)), must(emu.Open(1, options)))
		dst, src := r.swapBuffers(6)
		r.ok(swap(r.comms[0], dst[0], src[0], 2, r.streams[0]))
		c, s := r.comms[1], r.streams[1]
		wantError(t, c.Group(s, func() error {
			return errors.Join(ccl.Recv(c, dst[1].Slice(0, 3), 0, s), ccl.Recv(c, dst[1].Slice(3, 5), 0, s))
		}), gex.ErrMismatch, "rank 0 called Send(3 of float32, peer 1) as entry 2 of a Group and rank 1 called Recv(2 of float32, peer 0) as entry 1")
		r.wantValues(1, dst[1], make([]float32, 6))
		wantError(t, r.streams[0].Sync(r.ctx), gex.ErrMismatch, "refused")
		r.wantBroken(gex.ErrMismatch, "refused")
	})
}

func TestAGroupBehindItsWaitingMatchIsRefused(t *testing.T) {
	r := newRig(t, mk.Host, mk.Host)
	dst, src := r.swapBuffers(1)
	r.ok(swap(r.comms[0], dst[0], src[0], 1, r.streams[0]))
	wantError(t, swap(r.comms[1], dst[1], src[1], 1, r.streams[0]), nil, "entry 0 of a Group: its match is ahead of it on the same stream")
	wantError(t, r.streams[0].Sync(r.ctx), gex.ErrMismatch, "refused")
	r.wantBroken(gex.ErrMismatch, "refused")
}

func TestAGroupTakesThePlaceOfACallThatWasBehindItsMatch(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")))
	c, s, other := r.comms[0], r.streams[0], must(r.streams[0].Kind().NewStream())
	seven := upload(s.Kind(), 7)
	r.ok(ccl.Recv(c, r.bufs[0], 0, s))
	wantError(t, ccl.Send(c, seven, 0, s), nil, "same stream")
	r.ok(c.Group(other, func() error { return ccl.Send(c, seven, 0, other) }))
	r.want(7)
}

func TestAStallNamesTheHalfThatWaits(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		log := logStalls(t)
		r := newRig(t, must(emu.Open(0, options)), must(emu.Open(1, options)))
		dst, src := r.swapBuffers(3)
		r.ok(swap(r.comms[0], dst[0], src[0], 1, r.streams[0]))
		for !strings.Contains(string(must(os.ReadFile(log))), "in Recv(3 of float32, peer 1)") {
			if time.Sleep(time.Millisecond); r.ctx.Err() != nil {
				t.Fatal("no warning mentions the Recv")
			}
		}
		r.ok(swap(r.comms[1], dst[1], src[1], 1, r.streams[1]))
		r.wantValues(0, dst[0], ramp(1, 3))
	})
}

// Rank 1's device fails at each step in turn. Both streams end, with an error or with all of the data.
func TestNoFaultGivesAGroupAWrongResult(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		failures := 0
		try := func(t *testing.T, trial int) {
			failing, n := must(emu.Open(1, options)), []int{8, 40 << 10}[trial%2]
			r := newRig(t, must(emu.Open(0, options)), failing)
			dst, src := r.swapBuffers(n)
			remove := must(emu.Inject(failing, emu.Fault{On: []emu.Operations{emu.Copies, emu.Enqueues}[trial/2%2], After: trial / 4, Times: 1}))
			outcomes := []error{swap(r.comms[0], dst[0], src[0], 2, r.streams[0]), swap(r.comms[1], dst[1], src[1], 2, r.streams[1])}
			for rank, s := range r.streams {
				outcomes[rank] = errors.Join(outcomes[rank], s.Sync(r.ctx))
			}
			remove()
			for rank, err := range outcomes {
				want := ramp(1-rank, n)
				for i, got := range download(dst[rank]) {
					if got != want[i] && (err == nil || got != 0) {
						t.Fatalf("rank %d has %v at %d, and %v", rank, got, i, err)
					}
				}
				if err != nil {
					failures++
					wantError(t, err, nil, "injected")
				}
			}
			if errors.Join(outcomes...) != nil {
				r.wantBroken(nil, "injected")
			}
		}
		for trial := range 16 {
			t.Run(fmt.Sprint(trial), func(t *testing.T) { try(t, trial) })
		}
		if failures < 4 {
			t.Errorf("only %d calls failed", failures)
		}
	})
}

// The stream keeps rank 1's group back, so its call has returned by the time that the device refuses it.
func TestAGroupThatIsRefusedLateReleasesItsPeer(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		failing, opened := must(emu.Open(1, options)), make(chan struct{})
		r := newRig(t, must(emu.Open(0, options)), failing)
		dst, src := r.swapBuffers(8)
		r.ok(memkind.TakeTurn(r.streams[1], nil, func(memkind.Place) (memkind.Plan, error) {
			return memkind.Plan{Wait: func() { <-opened }, Run: func(memkind.Turn) {}}, nil
		}))
		err := errors.Join(swap(r.comms[0], dst[0], src[0], 2, r.streams[0]), swap(r.comms[1], dst[1], src[1], 2, r.streams[1]))
		defer must(emu.Inject(failing, emu.Fault{On: emu.Enqueues, Times: 1}))()
		close(opened)
		r.ok(err)
		for _, s := range r.streams {
			wantError(t, s.Sync(r.ctx), nil, "injected")
		}
		r.wantBroken(nil, "injected")
	})
}

func TestAFailedDriverReleasesAGroup(t *testing.T) {
	for _, devices := range [][]int{{0, 1}, {1, 1}} {
		t.Run(fmt.Sprint(devices), func(t *testing.T) {
			eachGPUClass(t, devices, func(r *gpuRig) {
				r.needDouble()
				dst, src := r.swapBuffers(20 << 10)
				must(must(gputest.NewDriver(r.class, r.kinds[1])).Handle(r.streams[1]))
				r.ok(swap(r.comms[1], dst[1], src[1], 1, r.streams[1]))
				passed := must(r.streams[1].Record()) // a Sync would fail without waiting
				r.ok(doubles.Fail(r.class, 1))
				wantError(r.T, errors.Join(swap(r.comms[0], dst[0], src[0], 1, r.streams[0]), r.streams[0].Sync(r.ctx)), nil, "700")
				wantError(r.T, passed.Wait(r.ctx), nil, "700")
				r.wantBroken(nil, "700")
				r.ok(doubles.Mend(r.class, 1))
			})
		})
	}
}

func TestAGraphOfAGroupIsReplayed(t *testing.T) {
	const n = 90 << 10
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		for _, messages := range []int{2, 30} {
			dst, src := r.swapBuffers(n)
			var graphs []*gputest.Graph
			for rank, c := range r.comms {
				graphs = append(graphs, r.capture(rank, func() { r.ok(swap(c, dst[rank], src[rank], messages, r.streams[rank])) }))
			}
			for replay := range 6 {
				for rank := range graphs {
					r.ok(mk.Copy(src[rank], mk.Of(ramp(10*replay+rank, n))))
				}
				for rank, g := range graphs {
					if replay == 3 { // a call outside the graph goes on from its places
						r.ok(swap(r.comms[rank], dst[rank], src[rank], 1, r.streams[rank]))
					} else {
						r.ok(g.Launch(r.streams[rank]))
					}
				}
				for rank := range graphs {
					r.wantValues(rank, dst[rank], ramp(10*replay+1-rank, n))
				}
			}
		}
	})
}

func TestAbortEndsTheReplayOfAGroup(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		dst, src := r.swapBuffers(90 << 10)
		g := r.capture(0, func() { r.ok(swap(r.comms[0], dst[0], src[0], 2, r.streams[0])) })
		r.ok(errors.Join(g.Launch(r.streams[0]), g.Launch(r.streams[0])))
		r.comms[1].Abort()
		wantError(r.T, r.streams[0].Sync(r.ctx), gex.ErrClosed, "aborted")
		if slices.Max(download(dst[0])) != 0 {
			r.Error("dst has data that nobody sent")
		}
	})
}

func TestAGroupOffTheKernelsPathCannotBeCaptured(t *testing.T) {
	eachGPUClass(t, []int{0, 0}, func(r *gpuRig) {
		dst, src := r.swapBuffers(4)
		for rank, c := range r.comms {
			r.capture(rank, func() {
				wantError(r.T, swap(c, dst[rank], src[rank], 2, r.streams[rank]), errors.ErrUnsupported, `only the path "kernel"`)
			})
		}
		for rank, c := range r.comms {
			r.ok(swap(c, dst[rank], src[rank], 2, r.streams[rank]))
		}
		r.wantValues(0, dst[0], ramp(1, 4))
	})
}

func TestAGroupIsOneLaunch(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		dst, src := r.swapBuffers(400 << 10)
		for rank, c := range r.comms {
			r.wantOneLaunch("a group", func() error { return swap(c, dst[rank], src[rank], 20, r.streams[rank]) })
		}
		r.wantValues(0, dst[0], ramp(1, 400<<10))
	})
}

func (r *gpuRig) wantOneLaunch(what string, call func() error) {
	r.Helper()
	doubles.Calls(r.class)
	r.ok(call())
	if calls := doubles.Calls(r.class); calls != nil && calls["cuLaunchKernel"]+calls["hipModuleLaunchKernel"] != 1 {
		r.Errorf("%s made the calls %v", what, calls)
	}
}
