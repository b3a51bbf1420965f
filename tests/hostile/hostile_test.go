//go:build linux && !gex_portable

package hostile

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/tests/internal/must"
)

var (
	onlyStep = flag.String("step", "", "take only the step of this `name`")
	mix      = flag.Int("mix", 5, "off the kernel's path, make one in `n` of the many calls a collective, and the others copies, which are far quicker")
	patience = flag.Duration("patience", time.Minute, "how long a step may take before it counts as hung")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if flag.NArg() > 0 {
		var p plan
		must.Do(json.Unmarshal([]byte(flag.Arg(0)), &p))
		p.runRank()
		return
	}
	testenv.Main(m)
}

// A plan is what the test tells the two ranks of a job.
type plan struct {
	Class    string
	Devices  [2]int // by rank
	Conduit  string
	Native   bool // whether the program takes the handles of half of its streams
	Step     string
	Mix      int
	Patience time.Duration
}

func TestBlockingCallsWhileAPeerIsLate(t *testing.T) {
	for _, class := range []string{"cuda", "hip"} {
		for _, place := range []struct {
			name, conduit string
			devices       [2]int
		}{
			{"two-devices", "smp", [2]int{0, 1}},
			{"one-device", "smp", [2]int{0, 0}},
			{"not-neighbours", "udp", [2]int{0, 1}},
		} {
			for _, streams := range []string{"plain", "native"} {
				t.Run(class+"/"+place.name+"/"+streams, func(t *testing.T) {
					plan{class, place.devices, place.conduit, streams == "native", *onlyStep, *mix, *patience}.check(t)
				})
			}
		}
	}
}

func (p plan) check(t *testing.T) {
	doubles.UseDevice(t, p.Class, p.Devices[1])
	gexrun := testenv.Build(t, "cmd/gexrun")
	// The ranks' own watchdogs come first, and say more.
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(len(steps)+3)*p.Patience)
	defer cancel()
	job := exec.CommandContext(ctx, gexrun, "-label", "-n", "2", "-conduit", p.Conduit, "--",
		must.Get(os.Executable()), string(must.Get(json.Marshal(p))))
	job.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "CUDA_DEVICE_MAX_CONNECTIONS=8") // so that streams share them
	job.Cancel = func() error { return job.Process.Signal(syscall.SIGTERM) }
	job.WaitDelay = 5 * time.Second
	out, err := job.CombinedOutput()
	if err != nil {
		t.Fatalf("the job ended with %v:\n%s", err, out)
	}
	t.Logf("\n%s", out)
}
