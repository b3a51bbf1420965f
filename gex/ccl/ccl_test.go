package ccl_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/cuda"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/hip"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
	"github.com/gogex/gogex/ze"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A rig is the members of an InitAll, each with a stream and a buffer that holds its rank plus one.
type rig struct {
	*testing.T
	ctx     context.Context
	comms   []*ccl.Comm
	streams []*mk.Stream
	bufs    []mk.Buf[float32]
}

func newRig(t *testing.T, kinds ...*mk.Kind) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	r := &rig{T: t, ctx: ctx, comms: must(ccl.InitAll(ctx, kinds...))}
	for rank, kind := range kinds {
		r.streams = append(r.streams, must(kind.NewStream()))
		r.bufs = append(r.bufs, upload(kind, float32(rank+1)))
	}
	t.Cleanup(func() {
		defer cancel()
		for _, c := range r.comms {
			r.ok(c.Close(ctx))
		}
		for _, kind := range kinds {
			r.ok(kind.Close())
		}
	})
	return r
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) sum(rank int) error {
	return ccl.AllReduce(r.comms[rank], r.bufs[rank], r.bufs[rank], gex.Sum, r.streams[rank])
}

func (r *rig) want(value float32) {
	r.Helper()
	for rank, s := range r.streams {
		r.ok(s.Sync(r.ctx))
		if got := download(r.bufs[rank])[0]; got != value {
			r.Errorf("rank %d has %v, want %v", rank, got, value)
		}
	}
}

func wantError(t *testing.T, err, target error, mention string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v; want %v, mentioning %q", err, target, mention)
	}
}

// It comes first, as the loader of ze needs a newer C++ library than the other doubles would bring into the process.
func TestOneGoroutineDrivesNativeStreams(t *testing.T) {
	for _, v := range []struct {
		class  string
		native func(*mk.Stream) (uintptr, error)
	}{{"ze", ze.Stream}, {"cuda", cuda.Stream}, {"hip", hip.Stream}} {
		t.Run(v.class, func(t *testing.T) {
			doubles.Use(t, v.class)
			t.Cleanup(func() { check(doubles.Audit(v.class)) })
			r := newRig(t, must(mk.Open(v.class)), must(mk.Open(v.class)))
			r.ok(errors.Join(r.sum(0), r.sum(1)))
			r.want(3)
			for rank, s := range r.streams {
				must(v.native(s))
				r.ok(errors.Join(r.sum(rank), r.sum(rank)))
			}
			r.want(12)
		})
	}
}

func TestKernelsKeepTheirOrder(t *testing.T) {
	for _, options := range []emu.Options{{}, {NoKernels: true}, {NoPeerAccess: true}, {Delay: time.Millisecond}} {
		r := newRig(t, must(emu.Open(0, options)), must(emu.Open(1, options)), must(emu.Open(2, options)))
		for rank, s := range r.streams {
			double := func(k *emu.Kernel) error {
				emu.View(k, r.bufs[rank])[0] *= 2
				return nil
			}
			r.ok(errors.Join(r.sum(rank), emu.Launch(s, double), r.sum(rank), emu.Launch(s, double)))
		}
		r.want(6 * 2 * 3 * 2)
	}
}

func TestInitAllClosesInAnyOrder(t *testing.T) {
	kind := must(mk.Open("emu:0"))
	defer func() { check(kind.Close()) }()
	var goroutines int
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 2, 0}} {
		comms, streams := must(ccl.InitAll(t.Context(), kind, kind, kind)), make([]*mk.Stream, 3)
		buf := upload(kind, 1, 2, 3)
		for rank, c := range comms {
			streams[rank] = must(kind.NewStream())
			check(ccl.AllReduce(c, buf.Slice(rank, rank+1), buf.Slice(rank, rank+1), gex.Sum, streams[rank]))
		}
		goroutines = runtime.NumGoroutine()
		for _, rank := range order {
			check(errors.Join(comms[rank].Close(t.Context()), streams[rank].Close()))
		}
		if got := download(buf); !slices.Equal(got, []float32{6, 6, 6}) {
			t.Errorf("closing in the order %v left %v", order, got)
		}
		check(buf.Free())
		if u := must(emu.UsageOf(kind)); u.DeviceBytes != 0 || u.Streams != 0 {
			t.Errorf("closing in the order %v left %+v", order, u)
		}
	}
	for began := time.Now(); runtime.NumGoroutine() > goroutines-6; time.Sleep(time.Millisecond) { // two a client
		if time.Since(began) > 10*time.Second {
			t.Fatalf("goroutines went from %d to %d as the clients closed", goroutines, runtime.NumGoroutine())
		}
	}
}

func TestInitAllAfterOneHasClosed(t *testing.T) {
	for _, spec := range []string{"host", "emu:0"} {
		r := newRig(t, must(mk.Open(spec)), must(mk.Open(spec)))
		r.ok(errors.Join(r.comms[0].Close(r.ctx), r.sum(1)))
		wantError(t, r.streams[1].Sync(r.ctx), gex.ErrMismatch, "rank 0 called Close and rank 1 called AllReduce")
	}
}

func TestInitAllRefusals(t *testing.T) {
	_, err := ccl.InitAll(t.Context())
	wantError(t, err, nil, "no kinds")
	roomy, small := must(mk.Open("emu:0")), must(emu.Open(1, emu.Options{MemoryLimit: 1 << 20}))
	_, err = ccl.InitAll(t.Context(), roomy, nil)
	wantError(t, err, nil, "InitAll: rank 1 has a nil kind")
	_, err = ccl.InitAll(t.Context(), roomy, small)
	wantError(t, err, nil, "failed on rank 1")
	check(errors.Join(roomy.Close(), small.Close()))
}

func TestADeviceFailureReleasesEveryStream(t *testing.T) {
	for _, on := range []emu.Operations{emu.Copies, emu.Kernels, emu.Enqueues} {
		failing := must(mk.Open("emu:1"))
		r := newRig(t, must(mk.Open("emu:0")), failing)
		must(emu.Inject(failing, emu.Fault{On: on, Times: 1}))
		r.ok(r.sum(0))
		if err := r.sum(1); err == nil {
			wantError(t, r.streams[1].Sync(r.ctx), nil, "injected")
		}
		wantError(t, r.streams[0].Sync(r.ctx), nil, "injected")
		for _, c := range r.comms {
			wantError(t, c.Err(), nil, "injected")
		}
	}
}

func TestNobodyTakesAFailedKernelsData(t *testing.T) {
	r := newRig(t, must(mk.Open("emu:0")), must(mk.Open("emu:1")))
	r.ok(emu.Launch(r.streams[1], func(*emu.Kernel) error { return errors.New("diverged") }))
	r.ok(errors.Join(r.sum(0), r.sum(1)))
	wantError(t, r.streams[0].Sync(r.ctx), nil, "earlier work on rank 1's stream failed")
	wantError(t, r.streams[1].Sync(r.ctx), nil, "diverged")
}

func TestCommsPassOnWhatTheyShare(t *testing.T) {
	kind := must(mk.Open("emu:0"))
	held := func() int { return must(emu.UsageOf(kind)).DeviceBytes }
	gextest.Run(t, 1, func(ctx context.Context, client *gex.Client) error {
		open := func() *ccl.Comm { return must(ccl.NewComm(ctx, client.World(), kind)) }
		first, second := open(), open()
		two := held()
		wantError(t, kind.Close(), nil, "open segment")
		check(first.Close(ctx))
		kept, third := held(), open()
		if kept != two || held() != two {
			t.Errorf("two Comms held %d bytes, one %d, and two again %d", two, kept, held())
		}
		check(errors.Join(third.Close(ctx), second.Close(ctx)))
		if held() != 0 {
			t.Errorf("the last Close left %d bytes", held())
		}
		open() // for the client to close
		return nil
	})
	if u := must(emu.UsageOf(kind)); u.DeviceBytes != 0 || u.Streams != 0 {
		t.Errorf("the client's Close left %+v", u)
	}
	check(kind.Close())
}
