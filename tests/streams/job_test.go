//go:build linux && !gex_portable

package streams

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
	"github.com/gogex/gogex/tests/internal/must"
)

var patience = flag.Duration("patience", time.Minute, "how long a job may take before it counts as hung")

func TestMain(m *testing.M) {
	if flag.Parse(); flag.NArg() == 0 {
		testenv.Main(m)
		return
	}
	r := new(rank)
	must.Do(json.Unmarshal([]byte(flag.Arg(0)), &r.job))
	r.run()
}

var programs = map[string]func(*rank){
	"blocked-driver": blockedDriver, "replays": replays, "refused-capture": refusedCapture, "lost-sender": lostSender,
	"lost-target": lostTarget, "two-stranded": twoStranded, "own-copies": ownCopies, "recaptures": recaptures,
}

// A job is what the test tells its ranks.
type job struct {
	Program string
	Class   string
	Devices []int // by rank
	Conduit string
	Variant string

	env []string
}

// check runs the job, in which so many ranks must reach their end.
func (j job) check(t *testing.T, finishers int) {
	t.Helper()
	if j.Class == "opencl" {
		testenv.OpenCL(t)
	}
	doubles.UseDevice(t, j.Class, slices.Max(j.Devices))
	ctx, cancel := context.WithTimeout(t.Context(), *patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, testenv.Build(t, "cmd/gexrun"), "-label", "-keep-going", "-n", strconv.Itoa(len(j.Devices)),
		"-conduit", j.Conduit, "--", must.Get(os.Executable()), string(must.Get(json.Marshal(j))))
	cmd.Env = slices.Concat(os.Environ(), j.env, []string{"GORACE=atexit_sleep_ms=0"})
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // for the ranks' stacks
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.CombinedOutput()
	if strings.Count(string(out), finished) != finishers || err != nil && !j.losesARank() {
		t.Fatalf("the job ended with %v:\n%s", errors.Join(err, ctx.Err()), out)
	}
}

func (j job) losesARank() bool {
	return j.Program == "lost-sender" || j.Program == "two-stranded" || j.Variant == "dies"
}

const finished = "has finished"

// lateness is enough for another rank to be inside its next call.
const lateness = 100 * time.Millisecond

type rank struct {
	job
	ctx      context.Context
	c        *gex.Client
	me, peer int
	kind     *mk.Kind
	driver   *gputest.Driver // nil unless the class is cuda or hip
	streams  []*mk.Stream
}

func (r *rank) run() {
	r.ctx = context.Background()
	r.c = must.Get(gex.Init(r.ctx, gex.Config{}))
	r.me, r.peer = r.c.Rank(), 1-r.c.Rank()
	r.kind = must.Get(mk.Open(fmt.Sprintf("%s:%d", r.Class, r.Devices[r.me])))
	r.driver, _ = gputest.NewDriver(r.Class, r.kind)
	programs[r.Program](r)
	for _, s := range r.streams {
		must.Do(s.Close())
	}
	if err := r.c.Close(r.ctx); !r.losesARank() { // there it reports the loss too
		must.Do(err)
	}
	must.Do(r.kind.Close())
	must.Do(doubles.Audit(r.Class))
	fmt.Println(finished)
}

func (r *rank) stream() *mk.Stream {
	r.streams = append(r.streams, must.Get(r.kind.NewStream()))
	return r.streams[len(r.streams)-1]
}

func (r *rank) barrier() { must.Do(r.c.World().Barrier(r.ctx)) }

func alloc[T any](r *rank, kind *mk.Kind, n int) *gex.Array[T] {
	return must.Get(gex.Alloc[T](r.ctx, r.c.World(), kind, n))
}

func set(p gex.Ptr[uint64], v int) gex.Signal {
	return gex.Signal{At: p, Op: gex.Set, Value: uint64(v)}
}

func add(p gex.Ptr[uint64]) gex.Signal { return gex.Signal{At: p, Op: gex.Sum, Value: 1} }

// sequence returns n numbers that no other key gives.
func sequence(n, key int) []int64 {
	data := make([]int64, n)
	for i := range data {
		data[i] = int64(key)<<32 + int64(i) + 1
	}
	return data
}

func wantContents[T comparable](what string, b mk.Buf[T], want []T) {
	got := make([]T, b.Len())
	must.Do(mk.Copy(mk.Of(got), b))
	for i := range got {
		if got[i] != want[i] {
			panic(fmt.Sprintf("%s: element %d is %v, want %v", what, i, got[i], want[i]))
		}
	}
}

func wantError(err, target error, mention string) {
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), mention) {
		panic(fmt.Sprintf("the error is %v, want %v and a mention of %q", err, target, mention))
	}
}

var places = []struct {
	name, conduit string
	devices       []int
}{{"two-devices", "smp", []int{0, 1}}, {"one-device", "smp", []int{0, 0}}, {"not-neighbours", "udp", []int{0, 1}}}
