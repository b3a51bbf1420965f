package udp

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func checkSandboxedTraffic(t *testing.T) {
	j := newJob(t, 2, func(c *options) { c.Encrypt = true })
	j.allToAll(50)
	for rank, n := range j {
		if size := n.peer(1 - rank).path.size; size != (safeMTU-28)&^7 || n.Datagrams().Corrupt != 0 {
			t.Errorf("rank %d: datagrams of %d bytes, and %+v", rank, size, n.Datagrams())
		}
	}
}

// Recent versions of gVisor do this.
func TestKernelThatRefusesToProbe(t *testing.T) {
	runtime.LockOSThread() // for good: the filter ends with this thread
	const load, equals, give = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	const callAt, argumentsAt = 0, 16
	filter := []unix.SockFilter{
		{Code: load, K: callAt}, {Code: equals, K: unix.SYS_SETSOCKOPT, Jf: 5},
		{Code: load, K: argumentsAt + 8}, {Code: equals, K: unix.IPPROTO_IP, Jf: 3},
		{Code: load, K: argumentsAt + 16}, {Code: equals, K: unix.IP_MTU_DISCOVER, Jf: 1},
		{Code: give, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)},
		{Code: give, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
		testenv.Missing(t, "seccomp", errno.Error())
	}
	checkSandboxedTraffic(t)
}

// Debian's version accepts that option and GSO's, and ignores both.
func TestUnderGVisor(t *testing.T) {
	const inside = "GOGEX_TEST_IN_GVISOR"
	if os.Getenv(inside) != "" {
		checkSandboxedTraffic(t)
		return
	}
	if race.Enabled {
		t.Skip("the race detector's address space is too slow to map there")
	}
	runsc := testenv.Tool(t, "runsc", "runsc")
	if os.Geteuid() != 0 {
		testenv.Missing(t, "a sandbox", "run as root")
	}
	cmd := exec.CommandContext(t.Context(), "unshare", "--net", runsc, "--root", t.TempDir(), "--network=none", "--ignore-cgroups",
		"do", "env", inside+"=1", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("%v\n%s", err, out)
	}
}
