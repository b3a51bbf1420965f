//go:build linux

package cluster

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
	"github.com/gogex/gogex/internal/testing/testslurm"
)

// spawnerBed runs scripts in which gexrun, under one spawner, can put two ranks on a and one on b.
type spawnerBed struct {
	*testslurm.Cluster
	name   string
	prefix []string // runs the script
	job    string   // $job in a script: the flags for those three ranks
	hidden string   // a directory that b lacks
}

// command returns a script that has gexrun in its PATH and a working directory of its own.
func (b spawnerBed) command(t *testing.T, script string, args ...string) *exec.Cmd {
	t.Helper()
	path := filepath.Dir(gexrun(t)) + ":" + os.Getenv("PATH")
	argv := slices.Concat(b.prefix, []string{"sh", "-c", script, "sh"}, args)
	cmd := b.Command(bounded(t), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, "PATH="+path, "job="+b.job, "spawner="+b.name, "hidden="+b.hidden)
	return cmd
}

// expect runs a script, and checks its status and that its output matches.
func (b spawnerBed) expect(t *testing.T, status int, pattern, script string, args ...string) outcome {
	t.Helper()
	job := runJob(t, b.command(t, script, args...))
	if job.status != status || !regexp.MustCompile(pattern).MatchString(job.output) {
		t.Errorf("%s\nwant status %d and %q; got %v", script, status, pattern, job)
	}
	return job
}

func TestSpawners(t *testing.T) {
	hidden := t.TempDir()
	cluster := testslurm.New(t, testslurm.Options{Nodes: 2, CPUs: 4, GPUs: 2, Hide: map[string][]string{"b": {hidden}}})
	t.Run("slurm", func(t *testing.T) {
		b := spawnerBed{cluster, "slurm", []string{"salloc", "-Q", "-N2", "-n3"}, "", hidden}
		b.testJobs(t)
		t.Run("flags", b.testFlags)
		b.prefix = []string{"env"}
		b.testAllocations(t)
	})
	for _, mpi := range [][3]string{
		{"openmpi", testenv.Tool(t, "mpirun.openmpi", "openmpi-bin"), "--allow-run-as-root -x GORACE"}, // see testenv.Main
		{"openmpi5", testenv.OpenMPI5(t, "bin/mpirun"), "--allow-run-as-root -x GORACE"},
		{"mpich", testenv.Tool(t, "mpiexec.hydra", "mpich"), "-iface eth0"},
	} {
		t.Run(mpi[0], func(t *testing.T) {
			env := []string{"env", "GEX_MPIRUN_CMD=" + mpi[1], "GEX_MPIRUN_OPTIONS=" + mpi[2]}
			b := spawnerBed{cluster, "mpi", env, "-spawner mpi -n 3 -H a,b", hidden}
			b.testJobs(t)
			t.Run("flags", b.testFlags)
			t.Run("mpirun chooses the hosts", func(t *testing.T) {
				job := b.expect(t, 0, "ranks 1 to 2 on b", `GEX_MPIRUN_OPTIONS="$GEX_MPIRUN_OPTIONS -host a:1,b:2" gexrun -spawner mpi -v -n 3 "$1" place`, probe(t))
				checkPlaces(t, job.output, "abb", 1)
			})
			t.Run("mpirun fails", func(t *testing.T) {
				b.expect(t, 1, `(?s)ended when 0 of its 3 processes had started: exit status.*pigeon`, `GEX_MPIRUN_OPTIONS=--pigeon gexrun $job true`)
			})
		})
	}
}

// Slurm binds only on a node that claims the CPUs that it has.
func TestSpawnerEscapesSlurmsBinding(t *testing.T) {
	cpus := runtime.NumCPU()
	if online, err := exec.CommandContext(t.Context(), "nproc", "--all").Output(); err != nil || string(online) != fmt.Sprintln(cpus) {
		testenv.Missing(t, "all of the machine's CPUs", "run it without taskset or a cpuset")
	}
	b := spawnerBed{Cluster: testslurm.New(t, testslurm.Options{CPUs: cpus, Config: []string{"TaskPlugin=task/affinity"}})}
	b.expect(t, 0, fmt.Sprintf("^1\n%d\n$", cpus),
		`SLURM_CPU_BIND=map_cpu:0 salloc -Q -n "$1" sh -c 'srun -n 1 nproc; gexrun -n 1 nproc'`, fmt.Sprint(cpus))
	b.expect(t, 0, "^1\n$", `salloc -Q -n 1 gexrun nproc`) // and ranks keep off other jobs' CPUs
}

func (b spawnerBed) testJobs(t *testing.T) {
	t.Run("heat", func(t *testing.T) { checkHeat(t, b.expect(t, 0, "", `gexrun $job "$@"`, heat(t)...).output, 3) })
	t.Run("a rank fails", func(t *testing.T) {
		checkFailed(t, b.expect(t, 7, "gexrun: rank 2 aborted", `gexrun $job "$1" abort 2 7`, probe(t)), 3*time.Second)
		checkFailed(t, b.expect(t, 137, `gexrun: rank 2 was killed.*on b`, `gexrun $job "$1" kill 2`, probe(t)), 3*time.Second)
	})
	t.Run("bytes", func(t *testing.T) {
		data := make([]byte, 10<<20)
		_, _ = rand.Read(data)
		cmd := b.command(t, `gexrun $job cat <in >out && cmp in out`)
		if err := os.WriteFile(filepath.Join(cmd.Dir, "in"), data, 0o600); err != nil {
			t.Fatal(err)
		}
		if job := runJob(t, cmd); job.status != 0 || job.output != "" {
			t.Error(job)
		}
	})
	t.Run("a rank is not its supervisor", func(t *testing.T) {
		const look = `[ $GEX_RANK != 2 ] || { nproc; find /proc/$$/fd -mindepth 1 -printf "%f "; }`
		b.expect(t, 0, fmt.Sprintf("^%d\n0 1 2 10 $", runtime.NumCPU()), `gexrun $job sh -c "$1"`, look)
		// Open MPI binds each of two processes to a core, and more of them to a whole socket.
		b.expect(t, 0, fmt.Sprintf("^(%d\n){2}$", runtime.NumCPU()), `gexrun -spawner $spawner -n 2 -H a nproc`)
		b.expect(t, 0, "^$", `gexrun $job env >out && ! grep -E '^(PMIX?_|OMPI_|MPI_LOCAL|SLURM_(PROCID|LOCALID|STEP_NUM))' out`)
	})
	t.Run("SIGKILL", func(t *testing.T) { b.testSignal(t, "KILL", "status 137") })
	t.Run("SIGTERM", func(t *testing.T) { b.testSignal(t, "TERM", "status 143") })
}

// testSignal runs a Go package, so that each host has a copy to remove.
func (b spawnerBed) testSignal(t *testing.T, signal, status string) {
	source, err := filepath.Abs("testdata/sleeper")
	if err != nil {
		t.Fatal(err)
	}
	// The script outlives gexrun, or the end of the allocation would do the cleaning.
	cmd := b.command(t, `export TMPDIR=$PWD; gexrun $job "$1" & read -r _; kill -"$2" $!; wait $!; echo "status $?"; read -r _`,
		source, signal)
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = in.Close(), cmd.Wait() }()
	lines, seen := bufio.NewScanner(out), ""
	await := func(text string, times int) {
		for strings.Count(seen, text) < times {
			if !lines.Scan() {
				t.Fatalf("want %q, got:\n%s", text, seen)
			}
			seen += lines.Text() + "\n"
		}
	}
	copies := func() []string {
		found, _ := filepath.Glob(filepath.Join(cmd.Dir, "gexrun-*"))
		return found
	}
	await("rank ", 3)
	if len(copies()) < 2 {
		t.Errorf("want the build and a copy, got %v", copies())
	}
	_, _ = io.WriteString(in, "\n")
	await(status, 1)
	for end := time.Now().Add(2 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		left := slices.DeleteFunc(b.Processes(), func(p testnet.Process) bool { return strings.Contains(p.Command, "read -r _; kill") })
		if len(left)+len(copies()) == 0 {
			return
		} else if time.Now().After(end) {
			t.Fatalf("left after 2 s: %v %v", left, copies())
		}
	}
}

func (b spawnerBed) testAllocations(t *testing.T) {
	t.Run("the script in the docs", func(t *testing.T) {
		page, _ := os.ReadFile("../../docs/launching.md")
		script := regexp.MustCompile("(?s)```sh\n(#!/bin/sh\n#SBATCH.*?)```").FindSubmatch(page)
		dir := t.TempDir()
		if script == nil || os.WriteFile(filepath.Join(dir, "job.sh"), script[1], 0o600) != nil {
			t.Fatal("no script")
		}
		export := "--export=ALL,PATH=" + filepath.Dir(gexrun(t)) + ":/usr/bin:/bin"
		argv := append([]string{export, "job.sh"}, heat(t)...)
		out, status, err := b.Batch(bounded(t), dir, argv...)
		if checkHeat(t, out, 8); status != 0 || err != nil {
			t.Errorf("status %d, %v", status, err)
		}
		argv = []string{export, "job.sh", probe(t), "abort", "5", "9"}
		if out, status, err = b.Batch(bounded(t), dir, argv...); status != 9 {
			t.Errorf("status %d, %v; want the rank's 9:\n%s", status, err, out)
		}
	})
	const gpus = `gexrun -label printenv CUDA_VISIBLE_DEVICES | sort | cut -d " " -f 2 | xargs`
	for _, c := range []struct {
		name, script string
		status       int
		want         string
	}{
		{"uneven tasks", `salloc -Q -n5 gexrun uname -n | sort | xargs`, 0, "^a a a a b\n$"},
		{"more ranks than tasks", `salloc -Q -N2 -n2 -c3 gexrun -n 4 uname -n | sort | xargs`, 0, "^a a a b\n$"},
		{"another node alone", `salloc -Q -w b -n2 gexrun uname -n`, 0, "^b\nb\n$"},
		{"in a step", `srun -Q -n1 -c3 --mpi=pmi2 gexrun -n 3 sh -c 'echo $GEX_SIZE$PMI_FD'`, 0, "^3\n3\n3\n$"},
		{"in a step of some nodes", `salloc -Q -N2 -n2 srun -N1 -n1 -w b gexrun uname -n | sort | xargs`, 0, "^a b\n$"},
		{"in each task", `srun -Q -n2 gexrun true`, 2, "srun has started 2 tasks"},
		{"a job in each task", `srun -Q -n2 gexrun -spawner local -n 1 printenv GEX_SIZE`, 0, "^1\n1\n$"},
		{"GPUs by task", `salloc -Q -N2 -n3 --gpus-per-task=1 ` + gpus, 0, "^0,1 0,1 0\n$"},
		{"GPUs by node", `salloc -Q -N2 -n3 --gres=gpu:2 --gpu-bind=single:1 ` + gpus, 0, "^0,1 0,1 0,1\n$"},
		{"GPUs in total", `salloc -Q -N2 -n3 --gpus=4 ` + gpus, 0, "^0,1 0,1 0,1\n$"},
		{"GPUs in total, on one node of two", `salloc -Q -N2 -n2 --gpus=4 gexrun -n 1 printenv CUDA_VISIBLE_DEVICES`, 0, "^0,1\n$"},
		{"GPUs in a step", `srun -Q -n1 --gpus=2 ` + gpus, 0, "^0,1\n$"},
		{"two jobs at once", `salloc -Q sh -c 'gexrun sh -c "touch a; until [ -e b ]; do sleep 0.1; done" &
			until [ -e a ]; do sleep 0.1; done; gexrun touch b; wait $!'`, 0, "^$"},
		{"every CPU", `SRUN_CPUS_PER_TASK=2 salloc -Q -N1 -n2 -c2 gexrun printenv SLURM_CPUS_ON_NODE`, 0, "^4\n4\n$"},
		{"the job's own shape", `salloc -Q -N2 -n3 gexrun -n 1 printenv SLURM_NTASKS SLURM_TASKS_PER_NODE SLURM_NNODES`, 0, "^3\n2,1\n2\n$"},
		{"srun's defaults", `SLURM_EXPORT_ENV=NONE SLURM_LABELIO=1 SLURM_STDOUTMODE=none X=y salloc -Q gexrun printenv X`, 0, "^y\n$"},
		{"srun fails", `GEX_SRUN_OPTIONS=--gres=gpu:9 salloc -Q gexrun true`, 1, `(?s)srun ended when 0 of its 1.*srun: error`},
		{"srun waits", `salloc -Q --gpus=1 sh -c 'srun sh -c "touch a; until [ -e b ]; do sleep 0.1; done" &
			until [ -e a ]; do sleep 0.1; done; gexrun -timeout 300ms true; echo "status $?"; touch b; wait'`,
			0, `(?s)timeout: srun has started 0 of its 1 processes.*status 124`},
		{"binding options", `GEX_SRUN_OPTIONS=--cpu-bind=cores salloc -Q gexrun true`, 2, "use gexrun's -c"},
		{"no mpirun", `GEX_MPIRUN_CMD=pigeon gexrun -spawner mpi -n 1 true`, 2, "set GEX_MPIRUN_CMD"},
		// Slurm kills the agents too, from a list of processes that misses one forked meanwhile. So none is.
		{"cancelled", `salloc -Q -N2 gexrun sh -c '[ $GEX_RANK = 0 ] && exec sleep 50
			sleep 50 & scancel $SLURM_JOB_ID.$SLURM_STEP_ID; wait' || exit 9`, 9, "gexrun: "},
		{"no allocation", `gexrun -spawner slurm -n 1 true`, 2, "under salloc or sbatch"},
		{"no such node", `salloc -Q -w a gexrun -spawner slurm -n 1 -H b true`, 2, "-H: b is not a node"},
		{"ssh beyond the allocation", `salloc -Q -w a gexrun -n 1 -H b uname -n`, 0, "^b\n$"},
	} {
		t.Run(c.name, func(t *testing.T) { b.expect(t, c.status, c.want, c.script) })
	}
	if left := b.Leftovers(5 * time.Second); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
