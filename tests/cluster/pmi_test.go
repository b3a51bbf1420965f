//go:build linux

package cluster

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// promptly is how long a job may outlive a failed rank. Survivors that compute stay for 2 s.
const promptly = 10 * time.Second

// pmiLauncher is a launcher that serves PMI-1 or PMIx.
type pmiLauncher struct {
	// command starts argv with a rank for each letter of hosts, which is "a", "aaa" or "aabb".
	command   func(t *testing.T, hosts string, argv ...string) *exec.Cmd
	leftovers func(time.Duration) []testnet.Process
	// breakages maps shell commands that break a rank's bootstrap to a part of the error that follows.
	breakages map[string]string
	mixedIn   int // the bits of other ranks' statuses that the launcher adds to the job's
}

var (
	descriptorBreakages = map[string]string{
		`eval "exec $PMI_FD>&-"`:          "was closed",
		`eval "exec $PMI_FD</dev/null"`:   "not a stream socket",
		`unset PMI_FD`:                    "PMI_SIZE",
		`export PMI_RANK=$((PMI_SIZE+1))`: "PMI_RANK=",
	}
	pmixBreakages = map[string]string{
		`unset ${!PMIX_SERVER_URI*}`: "cannot be reached",
		`PMIX_NAMESPACE=another`:     "PMIX_NAMESPACE=another",
		`unset ${!PMIX_*}`:           "would run alone",
	}
)

func (l pmiLauncher) run(t *testing.T, hosts string, argv ...string) outcome {
	t.Helper()
	job := runJob(t, l.command(t, hosts, argv...))
	if left := l.leftovers(promptly); len(left) > 0 {
		t.Errorf("%v are left after %v", left, job)
	}
	return job
}

// output returns that of a job that must succeed.
func (l pmiLauncher) output(t *testing.T, hosts string, argv ...string) string {
	t.Helper()
	job := l.run(t, hosts, argv...)
	if job.status != 0 {
		t.Fatal(job)
	}
	return job.output
}

// test holds the launcher to all that is promised under every one.
func (l pmiLauncher) test(t *testing.T) {
	t.Run("store", func(t *testing.T) {
		output := l.output(t, "aabb", testenv.Build(t, "tests/cluster/testdata/store"))
		for rank := range 4 {
			if want := fmt.Sprintf("rank %d of 4 agrees.", rank); !strings.Contains(output, want) {
				t.Errorf("no %q in:\n%s", want, output)
			}
		}
	})
	for _, hosts := range []string{"a", "aaa", "aabb"} {
		t.Run("heat/"+hosts, func(t *testing.T) { checkHeat(t, l.output(t, hosts, heat(t)...), len(hosts)) })
	}
	t.Run("again", func(t *testing.T) { checkPlaces(t, l.output(t, "aabb", probe(t), "again"), "aabb", 2) })
	t.Run("child", func(t *testing.T) { checkPlaces(t, l.output(t, "aaa", probe(t), "child"), "aaa", 1) })
	// Rank 0 runs the bootstrap server, so its failures differ from the others'.
	for _, failure := range []string{"error 3", "kill 0", "kill 2", "unclosed 0", "unclosed 1", "busy 0"} {
		t.Run(failure, func(t *testing.T) {
			checkFailed(t, l.run(t, "aabb", slices.Concat([]string{probe(t)}, strings.Fields(failure))...), promptly)
		})
	}
	for _, rank := range []string{"0", "3"} {
		t.Run("abort "+rank, func(t *testing.T) {
			job := l.run(t, "aabb", probe(t), "abort", rank, "42")
			if checkFailed(t, job, promptly); job.status != 42 || strings.Count(job.output, "aborting on purpose") != 1 {
				t.Errorf("want status 42 and one reason, got %v", job)
			}
		})
	}
	// The other ranks fail because of it, and exit with 1 as soon as they know.
	t.Run("status", func(t *testing.T) {
		for _, failure := range [][2]string{{"exit", "0"}, {"exit", "1"}, {"exit", "2"}, {"exit", "3"}, {"outstay", "1"}, {"outstay", "2"}} {
			job := l.run(t, "aabb", probe(t), failure[0], failure[1], "8")
			if checkFailed(t, job, promptly); job.status&^l.mixedIn != 8 {
				t.Errorf("%v: want status 8, got %v", failure, job)
			}
		}
	})
	t.Run("jemalloc", func(t *testing.T) {
		library := testenv.Library(t, "libjemalloc.so.2", "libjemalloc2")
		checkPlaces(t, l.output(t, "aabb", "env", "LD_PRELOAD="+library, probe(t), "place"), "aabb", 1)
	})
	// The sleeps order these two, because Open MPI 4.1's mpirun can hang if it ends a job while a rank is connecting.
	t.Run("early", func(t *testing.T) {
		script := `[ "${PMIX_RANK:-$PMI_RANK}" = 1 ] || sleep 0.5; GEX_JOIN_TIMEOUT=2s exec "$0" early 1`
		job := l.run(t, "aaa", "bash", "-c", script, probe(t))
		checkFailed(t, job, promptly)
		checkRefused(t, job, "did not call") // Open MPI may say so first
	})
	t.Run("one broken", func(t *testing.T) {
		script := `[ "${PMIX_RANK:-$PMI_RANK}" != 1 ] || { sleep 0.5; unset PMI_FD ${!PMIX_SERVER_URI*}; }
			GEX_JOIN_TIMEOUT=2s exec "$0" place`
		checkRefused(t, l.run(t, "aaa", "bash", "-c", script, probe(t)), "gex: ")
	})
	for breakage, want := range l.breakages {
		t.Run("broken/"+want, func(t *testing.T) {
			checkRefused(t, l.run(t, "aaa", "bash", "-c", breakage+`; exec "$0" place`, probe(t)), want)
		})
	}
}

// checkRefused checks that a job of the probe failed for the given reason, and that no rank ran.
func checkRefused(t *testing.T, job outcome, reason string) {
	t.Helper()
	if job.status == 0 || placeLine.MatchString(job.output) || !strings.Contains(job.output, reason) {
		t.Errorf("want an error with %q, and no rank to run; got %v", reason, job)
	}
}
