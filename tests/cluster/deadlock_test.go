//go:build linux

package cluster

import (
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// PMIx has a thread of its own in each rank, which must not pass for one that could end a wait.
func TestDeadlockUnderMpirun(t *testing.T) {
	t.Parallel()
	program := testenv.Build(t, "tests/faults/testdata/deadlocked")
	for name, l := range map[string]pmiLauncher{
		"Open MPI": mpirun(t, testenv.Tool(t, "mpirun.openmpi", "openmpi-bin"), "--allow-run-as-root", "--bind-to", "none", "-x", "GORACE",
			"--mca", "orte_tmpdir_base", "/dev/shm", "--mca", "odls_base_sigkill_timeout", "0", "--host"),
		"MPICH": mpirun(t, testenv.Tool(t, "mpiexec.hydra", "mpich"), "-iface", "eth0", "-hosts"),
	} {
		for mode, want := range map[string]string{"leave": "no rank can go on, and rank 3 has left", "defer": "rank 3: the input is bad"} {
			if job := l.run(t, "aabb", program, mode); job.status == 0 || strings.Count(job.output, want) != 1 {
				t.Errorf("%s, %s: want a failure and %q once, got %v", name, mode, want, job)
			}
		}
	}
}
