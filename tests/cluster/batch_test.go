//go:build linux

package cluster

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testbatch"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestGridEngine(t *testing.T) {
	t.Parallel()
	c := batchCluster(t, testbatch.GridEngine)
	serial := c.Submit(t, "gexrun -n 2 probe place", "-q", "all.q@b")
	bare := c.Submit(t, `env -i PATH="$PATH" gexrun -n 2 true`, "-pe", "spread", "3") // as in qlogin's shell
	again := c.Submit(t, `[ "$RESTARTED" = 1 ] && exec gexrun probe place; gexrun probe kill 2 >/dev/null || exit 99`, "-pe", "spread", "3")
	defer testBatchJobs(t, c, "", "Grid Engine (PE_HOSTFILE)", "-pe", "spread", "3") // last, as it looks for what is left
	t.Run("no parallel environment", func(t *testing.T) {
		job := batchOutcome(t, serial)
		if checkPlaces(t, job.output, "bb", 1); job.status != 0 || strings.Contains(job.output, "warning") {
			t.Error(job)
		}
	})
	t.Run("restarted", func(t *testing.T) { // 99 asks for that
		checkPlaces(t, batchOutcome(t, again).output, "aab", 1)
	})
	t.Run("no variables", func(t *testing.T) {
		if job := batchOutcome(t, bare); !strings.Contains(job.output, "warning: this is a job of Grid Engine") {
			t.Error(job)
		}
	})
}

func TestOAR(t *testing.T) {
	t.Parallel()
	testBatchJobs(t, batchCluster(t, testbatch.OAR), "export GEX_SSH_CMD=oarsh\n", "OAR (OAR_NODEFILE)",
		"-l", "{network_address='a'}/resource_id=2+{network_address='b'}/resource_id=1")
}

func batchCluster(t *testing.T, system testbatch.System) *testbatch.Cluster {
	t.Helper()
	c := testbatch.New(t, system)
	c.Install(t, gexrun(t))
	c.Install(t, probe(t))
	return c
}

func batchOutcome(t *testing.T, job testbatch.Job) outcome {
	t.Helper()
	status := job.Wait(t)
	return outcome{status: status, output: job.Output(t)}
}

var rankOnHost = regexp.MustCompile(`(?m)^\d+ on \w+$`)

// testBatchJobs submits scripts that begin with prelude. The flags ask for two slots on a and one on b.
func testBatchJobs(t *testing.T, c *testbatch.Cluster, prelude, source string, flags ...string) {
	// The jobs wait for the scheduler together.
	submit := func(script string) testbatch.Job { return c.Submit(t, prelude+script, flags...) }
	placed := submit(`gexrun probe place && gexrun sh -c 'echo $GEX_RANK on $(uname -n)'`)
	failing := submit("gexrun probe abort 2 7")
	tooMany := submit("gexrun -n 4 probe place")
	endless := submit("gexrun probe idle")

	t.Run("placement", func(t *testing.T) {
		job := batchOutcome(t, placed)
		checkPlaces(t, job.output, "aab", 1)
		got, want := slices.Sorted(slices.Values(rankOnHost.FindAllString(job.output, -1))), []string{"0 on a", "1 on a", "2 on b"}
		if job.status != 0 || !slices.Equal(got, want) {
			t.Errorf("want %q; got %v", want, job)
		}
	})
	t.Run("a rank fails", func(t *testing.T) {
		if job := batchOutcome(t, failing); job.status != 7 || !strings.Contains(job.output, "aborting on purpose") {
			t.Errorf("want status 7 and the rank's reason; got %v", job)
		}
	})
	t.Run("too many ranks", func(t *testing.T) {
		job := batchOutcome(t, tooMany)
		if job.status <= 0 || placeLine.MatchString(job.output) || !strings.Contains(job.output, source) ||
			!strings.Contains(job.output, "too few slots, 3") {
			t.Errorf("want a refusal that names %s and its 3 slots; got %v", source, job)
		}
	})
	t.Run("deleted", func(t *testing.T) {
		endless.Await(t, func(output string) bool { return len(placeLine.FindAllString(output, -1)) == 3 })
		for _, host := range c.Hosts() {
			if !slices.ContainsFunc(c.Processes(), func(p testnet.Process) bool { return p.Host == host && strings.HasSuffix(p.Command, "probe idle") }) {
				t.Errorf("no rank runs on %s: %v", host, c.Processes())
			}
		}
		endless.Delete(t)
		if left := c.Leftovers(patience); len(left) > 0 {
			t.Errorf("left: %v", left)
		}
	})
}
