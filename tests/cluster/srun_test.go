//go:build linux

package cluster

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testslurm"
)

func TestSrun(t *testing.T) {
	t.Parallel()
	slurm := testslurm.New(t, testslurm.Options{Nodes: 2})
	srun := func(breakages map[string]string, flags ...string) pmiLauncher {
		return pmiLauncher{leftovers: slurm.Leftovers, breakages: breakages, command: func(t *testing.T, hosts string, argv ...string) *exec.Cmd {
			nodes := string(slices.Compact([]byte(hosts)))
			return slurm.Command(bounded(t), "srun", slices.Concat(flags, []string{
				"-n", strconv.Itoa(len(hosts)), "-w", strings.Join(strings.Split(nodes, ""), ","),
				"--ntasks-per-node", strconv.Itoa(len(hosts) / len(nodes)),
			}, argv)...)
		}}
	}
	t.Run("pmi2", srun(descriptorBreakages, "--mpi=pmi2").test)
	t.Run("pmix", srun(pmixBreakages, "--mpi=pmix").test)
	t.Run("kill on bad exit", func(t *testing.T) {
		script := `[ "$PMI_RANK" != 1 ] || unset PMI_FD; exec "$0" place`
		checkRefused(t, srun(nil, "--mpi=pmi2", "-K").run(t, "aaa", "sh", "-c", script, probe(t)), "PMI_SIZE")
	})
	t.Run("plain", func(t *testing.T) {
		plain := srun(nil)
		checkRefused(t, plain.run(t, "aaa", probe(t), "place"), "--mpi=pmi2")
		checkRefused(t, plain.run(t, "ab", probe(t), "place"), "--mpi=pmi2")
		checkPlaces(t, plain.output(t, "a", probe(t), "place"), "a", 1)
	})
	// Each starts its daemons with srun, so its ranks inherit the variables of a step that is not theirs.
	for _, mpirun := range [][]string{
		{testenv.Tool(t, "mpirun.openmpi", "openmpi-bin"), "--allow-run-as-root", "--bind-to", "none"},
		{testenv.OpenMPI5(t, "bin/mpirun"), "--allow-run-as-root", "--bind-to", "none"},
		{testenv.Tool(t, "mpiexec.hydra", "mpich"), "-iface", "eth0"},
	} {
		for _, protocol := range []string{"none", "pmi2", "pmix"} {
			t.Run(filepath.Base(mpirun[0])+" in an allocation/"+protocol, func(t *testing.T) {
				argv := slices.Concat([]string{"-N2", "--ntasks-per-node=2", "env", "SLURM_MPI_TYPE=" + protocol}, mpirun, []string{probe(t), "place"})
				checkPlaces(t, runJob(t, slurm.Command(bounded(t), "salloc", argv...)).output, "aabb", 1)
			})
		}
	}
	t.Run("batch script", func(t *testing.T) {
		// sbatch --wait looks only every few seconds, so the script reports through a pipe.
		program, pipe := probe(t), filepath.Join(t.TempDir(), "out")
		script := `mkfifo "$1" && sbatch -Q -n 4 -o /dev/null --wrap "exec >'$1' 2>&1; '$0' place; echo status \$?" && cat "$1"`
		job := runJob(t, slurm.Command(bounded(t), "sh", "-c", script, program, pipe))
		if checkPlaces(t, job.output, "a", 1); !strings.Contains(job.output, "status 0") {
			t.Error(job)
		}
	})
}
