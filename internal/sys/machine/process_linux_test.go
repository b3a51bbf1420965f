//go:build !gex_portable

package machine_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	switch os.Getenv("GOGEX_TEST_PRINT") {
	case "":
		os.Exit(m.Run())
	case "cpus":
		fmt.Print(machine.CPUs())
	case "id":
		fmt.Print(machine.HostID())
	}
}

func child(t *testing.T, what string, prefix ...string) *exec.Cmd {
	argv := append(prefix, os.Args[0])
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "GOGEX_TEST_PRINT="+what, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func TestCPUsFollowAffinity(t *testing.T) {
	last := fmt.Sprint(slices.Max(machine.CPUs()))
	out, err := child(t, "cpus", testenv.Tool(t, "taskset", "util-linux"), "-c", last).Output()
	if err != nil || string(out) != "["+last+"]" {
		t.Errorf("bound to CPU %s, a process sees %s (%v)", last, out, err)
	}
}

func TestHostID(t *testing.T) {
	if out, err := child(t, "id").Output(); err != nil || machine.Host(out) != machine.HostID() {
		t.Errorf("a child has id %q (%v), its parent %q", out, err, machine.HostID())
	}
	cmd := child(t, "id")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
	}
	out, err := cmd.Output()
	if err != nil {
		testenv.Missing(t, "user and network namespaces", fmt.Sprintf("allow them (%v)", err))
	}
	if machine.Host(out) == machine.HostID() {
		t.Errorf("another network namespace has the same id, %q", out)
	}
}
