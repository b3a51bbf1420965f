//go:build linux

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// torchrun takes seconds to start, so each of its jobs runs a script of several cases.
func TestTorchrun(t *testing.T) {
	t.Parallel()
	const script = `
		probe=$1; shift
		case $TORCHELASTIC_RESTART_COUNT in
		0)
			"$@"
			exec "$probe" kill 1 ;;
		1)
			[ "$RANK" != 0 ] || sleep 0.3 # so that the others look in the store first
			"$probe" again | sed 's/^/restarted: /'
			GEX_SECRET= "$probe" place || true
			GEX_JOIN_TIMEOUT=4s GEX_SECRET=secret-$RANK "$probe" place || true
			exec "$probe" abort 2 7 ;;
		esac`
	argv := append([]string{
		"--nproc-per-node=3", "--max-restarts=1", "--master-addr=127.0.0.1", "--master-port=" + masterPort(t),
		"--no-python", "sh", "-ec", script, "sh", probe(t),
	}, heat(t)...)
	cmd := exec.CommandContext(bounded(t), testenv.Torchrun(t), argv...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	// As inside srun --mpi=pmix, whose one task is torchrun.
	cmd.Env = append(os.Environ(), "GEX_SECRET="+jobSecret, "PMIX_RANK=0", "PMIX_NAMESPACE=outer", "SLURM_STEP_NUM_TASKS=2")
	job := runJob(t, cmd)
	checkHeat(t, job.output, 3)
	var restarted string
	for line := range strings.Lines(job.output) {
		if strings.HasPrefix(line, "restarted: ") {
			restarted += line
		}
	}
	checkPlaces(t, restarted, "aaa", 2)
	for _, want := range []string{"GEX_SECRET is not set", "GEX_SECRET differs from rank 0's", "ranks 1-2 of 3 did not arrive", "exitcode: 7"} {
		if job.status == 0 || !strings.Contains(job.output, want) || strings.Contains(job.output, jobSecret) {
			t.Fatalf("want a failure, %q and no secret; got %v", want, job)
		}
	}
}

func TestTorchrunAcrossHosts(t *testing.T) {
	t.Parallel()
	argv, torchrun := heat(t), testenv.Torchrun(t)
	n := testnet.New(t, testnet.Options{DeadEnd: true})
	j := newHostsJob(t, n, "ab")
	var agents []*envRank
	for node := range 2 {
		agents = append(agents, j.start(node, append([]string{
			torchrun, "--nnodes=2", fmt.Sprint("--node-rank=", node), "--nproc-per-node=2",
			"--master-addr=" + n.Address("a"), "--master-port=" + j.port, "--no-python",
		}, argv...)))
	}
	checkHeat(t, finishAll(agents, 0, ""), 4)
}

// With c10d, only the agent whose rank fails counts a restart. Without it, an agent restarts only for a failure of its own.
func TestTorchrunRestartsAcrossHosts(t *testing.T) {
	t.Parallel()
	const script = `
		if mkdir "$1/$(uname -n)-$LOCAL_RANK" 2>/dev/null; then
			"$0" kill 3 >/dev/null || [ "$RANK" != 3 -a "$2" = c10d ] || exit
			exec sleep 60
		fi
		echo "restarts $TORCHELASTIC_RESTART_COUNT"; exec "$0" place`
	program, torchrun := probe(t), testenv.Torchrun(t)
	n := testnet.New(t, testnet.Options{})
	for backend, uncounted := range map[string]int{"c10d": 2, "static": 0} {
		j, dir := newHostsJob(t, n, "ab", "GEX_JOIN_TIMEOUT=20s"), t.TempDir()
		var agents []*envRank
		for node, host := range n.Hosts() {
			agents = append(agents, j.start(node, []string{
				torchrun, "--nnodes=2", fmt.Sprint("--node-rank=", node), "--nproc-per-node=2", "--max-restarts=1", "--rdzv-backend=" + backend,
				"--rdzv-endpoint=" + n.Address("a") + ":" + j.port, fmt.Sprint("--rdzv-conf=is_host=", node == 0), "--local-addr=" + n.Address(host),
				"--no-python", "sh", "-c", script, program, dir, backend,
			}))
		}
		output := finishAll(agents, 0, "")
		if checkPlaces(t, output, "aabb", 1); strings.Count(output, "restarts 0") != uncounted {
			t.Errorf("%s: want %d ranks to see no restart counted:\n%s", backend, uncounted, output)
		}
	}
}
