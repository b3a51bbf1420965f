// Package testslurm runs a real Slurm for tests: munged, slurmctld and a slurmd on each host of a [testnet.Network].
//
// It inherits that network's promises: no file of the machine is changed, and every process dies with its owner.
// Nodes are named a, b, c and so on, and claim more CPUs than the machine need have. srun has --mpi=pmi2 and pmix.
package testslurm

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// Options describes a cluster. The zero value gives one node with 8 CPUs.
type Options struct {
	Nodes  int
	CPUs   int                 // that each node claims
	Hide   map[string][]string // by node, directories that are empty there, and writable
	GPUs   int                 // that each node claims, for Slurm to hand out in CUDA_VISIBLE_DEVICES
	Config []string            // more lines for slurm.conf, such as "TaskPlugin=task/affinity"
}

// Cluster is a running Slurm. Its daemons count among its network's own, but a step's slurmstepd does not.
type Cluster struct{ *testnet.Network }

//go:embed setup.sh
var setup string

const state = "/run/testslurm" // as in setup.sh

// tools maps each program that a cluster needs to its Debian package.
var tools = map[string]string{"munged": "munge", "slurmctld": "slurmctld", "slurmd": "slurmd", "srun": "slurm-client"}

// New starts a cluster that lasts for a test, and returns once every node is idle.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	if err := testenv.Installed(tools); err != nil {
		testenv.Missing(t, "Slurm", err.Error())
	}
	options.Nodes, options.CPUs = cmp.Or(options.Nodes, 1), cmp.Or(options.CPUs, 8)
	network := testnet.New(t, testnet.Options{Hosts: options.Nodes, Hide: options.Hide})
	c := &Cluster{network}
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := c.Command(context.Background(), "tail", "-n", "40", path.Join(state, "log")).CombinedOutput()
			t.Logf("the end of Slurm's log:\n%s", log)
		}
	})
	plan := [][]string{{"a", "configure", c.config(options), fmt.Sprint(options.GPUs)}, {"a", "start", "slurmctld"}, {"a", "until_true", "controller_listens"}}
	for _, node := range network.Hosts() {
		plan = append(plan, []string{node, "start", "slurmd"})
	}
	for _, step := range append(plan, []string{"a", "until_true", "nodes_are_idle", fmt.Sprint(options.Nodes)}) {
		if out, err := network.Step(t.Context(), step[0], setup, step[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("testslurm: %s on %s: %v\n%s", step[1], step[0], err, out)
		}
	}
	network.AdoptDaemons()
	return c
}

func (c *Cluster) config(options Options) string {
	lines := []string{
		"ClusterName=test",
		"SlurmctldHost=a(" + c.Address("a") + ")",
		"StateSaveLocation=" + state + "/controller",
		"SlurmctldPidFile=" + state + "/slurmctld.pid",
		"SlurmdPidFile=" + state + "/slurmd-%n.pid",
		"SlurmdSpoolDir=" + state + "/spool-%n",
		"TmpFS=" + state + "/tmp-%n",
		"MailProg=/bin/true",
		"ProctrackType=proctrack/linuxproc", // the others would change the machine's cgroups
		"SlurmdParameters=config_overrides", // believe the CPUs below
		"SelectType=select/cons_tres",
		"SelectTypeParameters=CR_CPU",
		"SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
		"ReturnToService=2",
		"KillWait=2",
	}
	resources := fmt.Sprintf("CPUs=%d", options.CPUs)
	if options.GPUs > 0 {
		lines, resources = append(lines, "GresTypes=gpu"), fmt.Sprintf("%s Gres=gpu:%d", resources, options.GPUs)
	}
	for _, node := range c.Hosts() {
		lines = append(lines, fmt.Sprintf("NodeName=%s NodeAddr=%s %s", node, c.Address(node), resources))
	}
	return strings.Join(slices.Concat(lines, []string{"PartitionName=all Nodes=ALL Default=YES"}, options.Config), "\n")
}

// Command returns a command, such as srun, salloc or sbatch, that runs on node a. Its environment has nothing of a
// Slurm that the test itself may run under, and a TMPDIR within the cluster. Signal it with [testnet.Signal].
func (c *Cluster) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := c.Network.Command(ctx, "a", append([]string{name}, args...)...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"SLURM", "SRUN_", "SBATCH_", "SALLOC_"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	}), "TMPDIR="+state+"/tmp")
	return cmd
}

var jobEnded = regexp.MustCompile(`JobState=(?:COMPLETED|FAILED|CANCELLED|TIMEOUT)\b.* ExitCode=(\d+):(\d+)`)

// Batch runs sbatch in a directory, and returns the job's output and status, 128+N for signal N. It polls, since
// sbatch --wait looks only after 2 s, and then after 10.
func (c *Cluster) Batch(ctx context.Context, dir string, args ...string) (output string, status int, err error) {
	cmd := c.Command(ctx, "sbatch", append([]string{"--parsable"}, args...)...)
	var said strings.Builder
	cmd.Dir, cmd.Stderr = dir, &said
	out, err := cmd.Output()
	if err != nil {
		return "", 0, fmt.Errorf("sbatch: %w: %s", err, &said)
	}
	for id := strings.TrimSpace(string(out)); ; time.Sleep(50 * time.Millisecond) {
		if out, err = c.Command(ctx, "scontrol", "-o", "show", "job", id).CombinedOutput(); err != nil {
			return "", 0, fmt.Errorf("scontrol: %w: %s", err, out)
		}
		if match := jobEnded.FindStringSubmatch(string(out)); match != nil {
			status, _ = strconv.Atoi(match[1])
			if signal, _ := strconv.Atoi(match[2]); signal != 0 {
				status = 128 + signal
			}
			out, err = os.ReadFile(path.Join(dir, "slurm-"+id+".out"))
			return string(out), status, err
		}
	}
}
