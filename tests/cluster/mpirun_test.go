//go:build linux

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// mpirun returns a launcher on a network of its own. Its flags end with the one that takes the hosts. Debian's plain
// mpirun may be either project's, so its tests use the names with a suffix.
func mpirun(t *testing.T, path string, flags ...string) pmiLauncher {
	network := testnet.New(t, testnet.Options{})
	return pmiLauncher{leftovers: network.Leftovers, command: func(t *testing.T, hosts string, argv ...string) *exec.Cmd {
		slots := fmt.Sprint("a:", strings.Count(hosts, "a"))
		if n := strings.Count(hosts, "b"); n > 0 {
			slots += fmt.Sprint(",b:", n)
		}
		cmd := network.Command(bounded(t), "a", slices.Concat([]string{path, "-n", strconv.Itoa(len(hosts))}, flags, []string{slots}, argv)...)
		// Both would take their hosts from a Slurm that the test itself runs under.
		cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SLURM") })
		return cmd
	}}
}

func TestOpenMPI(t *testing.T) {
	t.Parallel()
	l := mpirun(t, testenv.Tool(t, "mpirun.openmpi", "openmpi-bin"), "--allow-run-as-root", "--bind-to", "none", "-x", "GORACE",
		"--mca", "orte_tmpdir_base", "/dev/shm",
		"--mca", "odls_base_sigkill_timeout", "0", // or each failure takes 2 to 4 s more
		"--host")
	l.breakages = pmixBreakages
	l.test(t)
}

func TestOpenMPI5(t *testing.T) {
	t.Parallel()
	l := mpirun(t, testenv.OpenMPI5(t, "bin/mpirun"), "--allow-run-as-root", "--bind-to", "none", "-x", "GORACE",
		"--prtemca", "prte_tmpdir_base", "/dev/shm", "--host")
	l.breakages = pmixBreakages
	l.test(t)
	t.Run("its own libpmix", func(t *testing.T) {
		library := "LD_PRELOAD=" + testenv.OpenMPI5(t, "lib/libpmix.so.2")
		checkPlaces(t, l.output(t, "aabb", "env", library, probe(t), "again"), "aabb", 2)
	})
}

func TestMPICH(t *testing.T) {
	t.Parallel()
	l := mpirun(t, testenv.Tool(t, "mpiexec.hydra", "mpich"), "-iface", "eth0", "-hosts")
	l.breakages, l.mixedIn = descriptorBreakages, 1
	l.test(t)
}

func TestMPICHOnAPort(t *testing.T) {
	t.Parallel()
	l := mpirun(t, testenv.Tool(t, "mpiexec.hydra", "mpich"), "-iface", "eth0", "-pmi-port", "-hosts")
	checkHeat(t, l.output(t, "aabb", heat(t)...), 4)
	checkFailed(t, l.run(t, "aabb", probe(t), "kill", "2"), promptly)
	checkRefused(t, l.run(t, "aaa", "env", "PMI_PORT=127.0.0.1:1", probe(t), "place"), "PMI_PORT=127.0.0.1:1")
}
