//go:build linux

package cluster

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
	"github.com/gogex/gogex/internal/testing/testslurm"
)

// stopFunctions are for scripts that start "$probe" on two hosts, and ask it to stop once its ranks are up.
const stopFunctions = `
	up() { until [ "$(grep -c ' local ' out 2>/dev/null)" = 4 ]; do sleep 0.05; done; }
	ask() { date +%s%N >asked; "$@"; }
	direct() { "$@" >out 2>&1 & up; ask kill -TERM $!; wait $!; echo "status $?"; }
	submit() {
		printf '#!/bin/sh\n%s\n' "$1" >job.sh
		id=$(sbatch --parsable -N2 --ntasks-per-node=2 -t 10 -o out job.sh); up
	}
	finish() { until [ -z "$(squeue -h -j $id)" ]; do sleep 0.05; done; }
	cancel() { submit "$1"; ask scancel $id; finish; }
`

type stopBed struct{ spawnerBed }

func newStopBed(t *testing.T, config ...string) stopBed {
	return stopBed{spawnerBed{Cluster: testslurm.New(t, testslurm.Options{Nodes: 2, Config: append(config, "KillWait=30")})}}
}

// run returns the script's directory, and how long after the request to stop the last rank had gone.
func (b stopBed) run(t *testing.T, script, mode string) (dir string, job outcome, took time.Duration) {
	t.Helper()
	program := probe(t)
	cmd := b.command(t, stopFunctions+script+"; cat out")
	cmd.Env = append(cmd.Env, "probe="+program+" "+mode)
	watching, stop := context.WithCancel(t.Context())
	defer stop()
	lastSeen := make(chan time.Time, 1)
	go func() {
		seen := time.Now()
		for over := false; !over; over = doorbell.Await(watching.Done(), 50*time.Millisecond) {
			if slices.ContainsFunc(b.Processes(), func(p testnet.Process) bool { return strings.HasPrefix(p.Command, program) }) {
				seen = time.Now()
			}
		}
		lastSeen <- seen
	}()
	job = runJob(t, cmd)
	if left := b.Leftovers(promptly); len(left) > 0 {
		t.Errorf("%v are left after %v", left, job)
	}
	stop()
	text, _ := os.ReadFile(filepath.Join(cmd.Dir, "asked"))
	asked, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return cmd.Dir, job, (<-lastSeen).Sub(time.Unix(0, asked))
}

func checkSaved(t *testing.T, dir string, job outcome, want int) {
	t.Helper()
	if saved, _ := filepath.Glob(filepath.Join(dir, "[0-3]")); len(saved) != want {
		t.Errorf("want %d ranks to save; got %v and %v", want, saved, job)
	}
}

// The ranks need 5 s to save.
func TestRanksHaveTheGracePeriod(t *testing.T) {
	t.Parallel()
	throughOpenMPI := func(mpirun string) string {
		return "GEX_MPIRUN_CMD=" + mpirun + " GEX_MPIRUN_OPTIONS='--allow-run-as-root -x GORACE' direct gexrun -spawner mpi -n 4 -H a,b $probe"
	}
	var all sync.WaitGroup // they mostly sleep, so they need not take turns as parallel tests do
	defer all.Wait()
	for _, c := range []struct{ name, script, want string }{
		{"ssh", `direct gexrun -spawner ssh -n 4 -H a,b $probe`, "status 0"},
		{"ssh and a wrapper", `direct gexrun -n 4 -H a,b sh -c "$probe; echo done"`, "status 143"},
		{"Open MPI 4", throughOpenMPI(testenv.Tool(t, "mpirun.openmpi", "openmpi-bin")), "status 0"},
		{"Open MPI 5", throughOpenMPI(testenv.OpenMPI5(t, "bin/mpirun")), "status 0"},
		{"scancel", `cancel 'exec gexrun $probe'`, ""},
		// Where cgroups track processes, the end of the script kills gexrun.
		{"scancel kills gexrun", `cancel 'gexrun $probe & trap "kill -KILL $!" TERM; wait'`, ""},
		{"scancel and ssh", `cancel 'exec gexrun -spawner ssh -n 4 -H a,b $probe'`, ""},
		{"scancel and srun alone", `cancel 'srun --mpi=pmi2 $probe'`, ""},
	} {
		all.Go(func() {
			t.Run(c.name, func(t *testing.T) {
				b := newStopBed(t)
				dir, job, took := b.run(t, c.script, "save .")
				if checkSaved(t, dir, job, 4); !strings.Contains(job.output, c.want) || took > 15*time.Second {
					t.Errorf("want %q, and the ranks to go once they have saved; got %v after %v", c.want, job, took)
				}
				dir, job, plain := b.run(t, c.script, "wait")
				if checkSaved(t, dir, job, 0); plain > time.Second {
					t.Errorf("ranks that do not catch the signal stayed for %v; %v", plain, job)
				}
				t.Logf("ranks that save were gone after %v, and others after %v", took, plain)
			})
		})
	}
}

// Slurm looks at its time limits every 30 s.
func TestRanksSaveAtSlurmsTimeLimit(t *testing.T) {
	t.Parallel()
	dir, job, _ := newStopBed(t).run(t, `submit 'exec gexrun $probe'; ask scontrol update job=$id EndTime=now+1; finish`, "save .")
	if checkSaved(t, dir, job, 4); !strings.Contains(job.output, "TIME LIMIT") {
		t.Error(job)
	}
}

// Rank 1 dies of the signal, which is no reason to cut the others short, nor to keep them waiting.
func TestRanksSaveThoughOneDoesNot(t *testing.T) {
	t.Parallel()
	b := newStopBed(t)
	for _, script := range []string{`cancel 'exec gexrun $probe'`, `cancel 'srun --mpi=pmi2 $probe'`} {
		dir, job, took := b.run(t, script, "save . 1")
		if checkSaved(t, dir, job, 3); took > 15*time.Second {
			t.Errorf("the ranks stayed for %v; %v", took, job)
		}
	}
}

// Slurm stops a job that it requeues as it does any other, and then runs its script again.
func TestRequeuedJobIsAFreshOne(t *testing.T) {
	t.Parallel()
	b := newStopBed(t, "AuthInfo=cred_expire=10") // for which a requeued job waits
	dir, job, _ := b.run(t, `submit '[ "$SLURM_RESTART_COUNT" ] && exec gexrun ${probe%% *} place; exec gexrun $probe'
		ask scontrol requeue $id
		until [ "$(squeue -h -j $id -o %t)" = PD ]; do sleep 0.05; done
		finish`, "save .")
	checkSaved(t, dir, job, 4)
	checkPlaces(t, job.output, "aabb", 1)
}
