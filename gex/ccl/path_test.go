package ccl_test

import (
	"errors"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

func TestAShortAllReduceIsOneLaunch(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		r.ok(errors.Join(r.sum(0), r.sum(1)))
		r.want(3)
		for rank := range r.comms {
			doubles.Calls(r.class)
			r.ok(r.sum(rank))
			calls, total := doubles.Calls(r.class), 0
			r.Logf("on device %d: %v", rank, calls)
			for _, n := range calls {
				total += n
			}
			most := 3
			if r.class == "hip" && rank != 0 { // which has no stack of devices, so it takes a call to know the earlier one
				most = 4
			}
			if calls != nil && (calls["cuLaunchKernel"]+calls["hipModuleLaunchKernel"] != 1 || total > most) {
				r.Errorf("an AllReduce made the calls %v", calls)
			}
		}
		r.want(6)
	})
}

// One goroutine makes all of one member's calls before any of the other's, far more than a driver's queue takes.
func TestCallsDoNotWaitForRoomInTheQueue(t *testing.T) {
	for name, devices := range map[string][]int{"two devices": {0, 1}, "one device": {0, 0}} {
		t.Run(name, func(t *testing.T) {
			eachGPUClass(t, devices, func(r *gpuRig) {
				for rank, c := range r.comms {
					for range 350 {
						r.ok(ccl.AllReduce(c, r.bufs[rank], r.bufs[rank], gex.Max, r.streams[rank]))
						r.ok(ccl.Broadcast(c, r.bufs[rank], 0, r.streams[rank])) // which on one device has other steps
					}
					r.ok(r.sum(rank))
				}
				r.want(4)
			})
		})
	}
}

// A queue takes 100 calls. Were it refilled only when empty, the device would rest each time.
func TestAFullQueueIsRefilledBeforeItIsEmpty(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		r.needDouble()
		calls := func(rank, n int) {
			for range n {
				r.ok(ccl.AllReduce(r.comms[rank], r.bufs[rank], r.bufs[rank], gex.Max, r.streams[rank]))
			}
		}
		const ahead, behind = 300, 175
		doubles.Calls(r.class)
		calls(0, ahead)
		calls(1, behind)
		launched := -behind
		for deadline := time.Now().Add(10 * time.Second); launched < behind+50 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			made := doubles.Calls(r.class)
			launched += made["cuLaunchKernel"] + made["hipModuleLaunchKernel"]
		}
		if launched < behind+50 || launched > behind+100 {
			r.Errorf("%d calls have been launched, of which %d can end", launched, behind)
		}
		calls(1, ahead-behind)
		r.want(2)
	})
}

func TestAShortCollectiveOnASharedGPUMeetsOnce(t *testing.T) {
	eachGPUClass(t, []int{0, 0}, func(r *gpuRig) {
		r.needDouble()
		must(must(gputest.NewDriver(r.class, r.kinds[0])).Handle(r.streams[0])) // so that calls are enqueued at once
		r.ok(errors.Join(r.sum(0), r.sum(1)))
		r.want(3)
		doubles.Calls(r.class)
		r.ok(r.sum(0))
		if made := doubles.Calls(r.class); made["cuStreamWaitValue64_v2"]+made["hipStreamWaitValue64"] != 1 {
			r.Errorf("an AllReduce made the calls %v", made)
		}
		r.ok(r.sum(1))
		r.want(6)
	})
}

// Through the host, the member that only sends would not learn that the other differs.
func TestShortOneWayCallsOnASharedGPUAreCompared(t *testing.T) {
	for name, call := range map[string]func(*ccl.Comm, mk.Buf[float32], *mk.Stream) error{
		"Broadcast": func(c *ccl.Comm, b mk.Buf[float32], s *mk.Stream) error { return ccl.Broadcast(c, b, 0, s) },
		"Reduce":    func(c *ccl.Comm, b mk.Buf[float32], s *mk.Stream) error { return ccl.Reduce(c, b, b, gex.Sum, 1, s) },
	} {
		t.Run(name, func(t *testing.T) {
			eachGPUClass(t, []int{0, 0}, func(r *gpuRig) {
				longer := upload(r.kinds[1], 1, 2)
				r.ok(call(r.comms[0], r.bufs[0], r.streams[0]))
				time.Sleep(20 * time.Millisecond)
				r.ok(call(r.comms[1], longer, r.streams[1]))
				for _, s := range r.streams {
					wantError(r.T, s.Sync(r.ctx), gex.ErrMismatch, name)
				}
			})
		})
	}
}

// The trial is short, and must still read the other members' memory as a long call will.
func TestTheTrialOnASharedGPUReducesThere(t *testing.T) {
	doubles.Calls("cuda")
	doubles.Calls("hip")
	eachGPUClass(t, []int{0, 0}, func(r *gpuRig) {
		r.needDouble()
		const probes = 4 // a guarded copy, and a reduction of each of three types
		if made := doubles.Calls(r.class); made["cuLaunchKernel"]+made["hipModuleLaunchKernel"] != 2*(probes+1) {
			r.Errorf("InitAll made the calls %v", made)
		}
	})
}

func TestAFailedDriverReleasesEveryStream(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		r.needDouble()
		r.ok(errors.Join(ccl.Recv(r.comms[1], r.bufs[1], 0, r.streams[1]), r.sum(1), r.sum(0), doubles.Fail(r.class, 1)))
		wantError(r.T, r.streams[0].Sync(r.ctx), nil, "700")
		wantError(r.T, r.streams[1].Sync(r.ctx), nil, "700")
		wantError(r.T, r.comms[1].Err(), nil, "700")
		r.ok(doubles.Mend(r.class, 1))
	})
}

// A free takes the driver's lock, and waits for a stream whose copies of ordinary memory are held up by another's.
func TestHostWorkEndsWhileMemoryIsFreed(t *testing.T) {
	eachGPUClass(t, []int{0, 1}, func(r *gpuRig) {
		const n = 1 << 20
		driver, s := must(gputest.NewDriver(r.class, r.kinds[0])), r.streams[0]
		address, device := must(driver.Alloc(8)), must(mk.Alloc[float32](r.kinds[0], n+1))
		in, out := slices.Repeat([]float32{2, 3}, n/2), make([]float32, n)
		must(driver.Handle(s))
		r.ok(errors.Join(r.sum(0), mk.FreeAsync(s, must(mk.Alloc[byte](mk.Host, 1)))))
		r.ok(errors.Join(mk.CopyAsync(s, device.Slice(0, n), mk.Of(in)), mk.CopyAsync(s, device.Slice(1, n+1), device.Slice(0, n)),
			mk.ReduceAsync(s, mk.Of(out), mk.Sum, device.Slice(1, n+1), mk.Of(in)), r.sum(1), driver.Free(address)))
		if r.want(3); !slices.Equal(out, slices.Repeat([]float32{4, 6}, n/2)) {
			r.Errorf("got %v...", out[:4])
		}
	})
}

func TestAPathThatFailsItsTrialIsGivenUpWithOneWarning(t *testing.T) {
	for _, test := range []struct {
		fault    emu.Fault
		want     ccl.Path
		warnings []string
	}{
		{emu.Fault{On: emu.Frees, After: 1000}, ccl.PathKernel, nil},
		{emu.Fault{On: emu.Kernels, Times: 1}, ccl.PathStreams, []string{`"kernel"`}},
		{emu.Fault{On: emu.Kernels}, ccl.PathStreams, []string{`"kernel"`, "reduces on the host"}},
	} {
		t.Run(string(test.want), func(t *testing.T) {
			warnings, failing := warn.Record(t), must(mk.Open("emu:1"))
			must(emu.Inject(failing, test.fault))
			r := newRig(t, must(mk.Open("emu:0")), failing)
			r.ok(errors.Join(r.sum(0), r.sum(1)))
			r.want(3)
			if got := r.comms[0].Path(); got != test.want {
				t.Errorf("the path is %q", got)
			}
			if got := warnings(); !slices.EqualFunc(got, test.warnings, func(text, path string) bool {
				return strings.Contains(text, path) && strings.Contains(text, "injected")
			}) {
				t.Errorf("the warnings are %q", got)
			}
		})
	}
}

func TestPathsOfDevicesThatLackSomething(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		warnings := warn.Record(t)
		r := newRig(t, must(emu.Open(0, options)), must(emu.Open(1, options)))
		r.ok(errors.Join(r.sum(0), r.sum(1)))
		if r.want(3); string(r.comms[0].Path()) != path.Base(t.Name()) || len(warnings()) > 0 {
			t.Errorf("the path is %q, with the warnings %q", r.comms[0].Path(), warnings())
		}
	})
}

func TestOneLongCallDoesNotFillANativeStream(t *testing.T) {
	eachGPUClass(t, []int{0, 0}, func(r *gpuRig) {
		for rank, c := range r.comms {
			must(must(gputest.NewDriver(r.class, r.kinds[rank])).Handle(r.streams[rank]))
			long := must(mk.Alloc[float32](r.kinds[rank], 200<<20/4))
			r.bufs[rank] = long.Slice(long.Len()-1, long.Len())
			r.ok(errors.Join(mk.CopyAsync(r.streams[rank], r.bufs[rank], mk.Of([]float32{float32(rank)})), ccl.Broadcast(c, long, 1, r.streams[rank])))
		}
		r.want(1)
	})
}

func TestKernelsCountAsCollectives(t *testing.T) {
	clients, kind := must(gex.InitAll(t.Context(), 1, gex.Config{CountCalls: true})), must(mk.Open("emu:0"))
	c, s, buf := must(ccl.NewComm(t.Context(), clients[0].World(), kind)), must(kind.NewStream()), upload(kind, 1, 2)
	before := clients[0].Stats().Calls.Collectives
	check(errors.Join(ccl.AllReduce(c, buf, buf, gex.Sum, s), s.Sync(t.Context())))
	if after := clients[0].Stats().Calls.Collectives; after.Bytes != before.Bytes+8 {
		t.Errorf("the counts went from %v to %v", before, after)
	}
	check(errors.Join(c.Close(t.Context()), clients[0].Close(t.Context()), kind.Close()))
}
