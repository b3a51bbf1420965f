//go:build linux

package testguest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestGuest") // every suite that boots a guest uses most of this
	m.Run()
}

func TestGuest(t *testing.T) {
	t.Setenv("GOGEX_TEST_HARDWARE", "")
	g := New(t)
	shell := func(t *testing.T, o Options, script string, want ...string) {
		t.Helper()
		out, err := g.Run(t.Context(), o, "sh", "-ec", script)
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		for _, text := range want {
			if !strings.Contains(out, text) {
				t.Errorf("%s: no %q in\n%s", script, text, out)
			}
		}
	}
	counters := func(t *testing.T) Counters {
		t.Helper()
		c, err := g.Counters(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	write := func(t *testing.T, o Options, size string) (string, error) {
		argv := Perftest("ib_write_bw", "-F", "-n", "5", "-s", size)
		return g.Run(t.Context(), o, argv[0], argv[1:]...)
	}

	t.Run("port", func(t *testing.T) {
		shell(t, Options{User: true}, "ibv_devinfo -v", "rxe0", "PORT_ACTIVE", "::ffff:192.0.2.1", "2001:db8::1")
		shell(t, Options{}, "echo $(ls /sys/class/net).", "d0 lo.")
	})
	t.Run("processors", func(t *testing.T) {
		shell(t, Options{User: true}, "echo $(nproc) processors", "2 processors")
	})
	t.Run("counters", func(t *testing.T) {
		before := counters(t)
		if out, err := write(t, Options{User: true}, "65536"); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		after := counters(t)
		if after.Packets < before.Packets+5*64 || after.Datagrams != before.Datagrams {
			t.Errorf("RDMA took the counters from %v to %v", before, after)
		}
		shell(t, Options{}, "bash -c 'echo >/dev/udp/127.0.0.1/9; echo >/dev/udp/::1/9'")
		if sent := counters(t).Datagrams - after.Datagrams; sent != 2 {
			t.Errorf("counted %d of 2 datagrams", sent)
		}
	})
	t.Run("memlock", func(t *testing.T) {
		if out, err := write(t, Options{User: true, Memlock: 128 << 10}, "262144"); err == nil || !strings.Contains(out, "MR") {
			t.Errorf("registering more than the limit: %v\n%s", err, out)
		}
		shell(t, Options{User: true, Memlock: Unlimited}, "ulimit -l", "unlimited")
	})
	t.Run("files", func(t *testing.T) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "in"), []byte("from the host"), 0o644); err != nil {
			t.Fatal(err)
		}
		shell(t, Options{User: true, Dir: dir, Env: []string{"WORD=given"}}, "cat in; echo $WORD; mktemp; touch /dev/shm/x", "from the host", "given")
		shell(t, Options{Dir: dir}, "rm in")
		if _, err := os.Stat(filepath.Join(dir, "in")); err != nil {
			t.Errorf("the guest changed the host: %v", err)
		}
	})
	t.Run("streams", func(t *testing.T) {
		sent := bytes.Repeat([]byte("0123456789"), 100_000)
		cmd := g.Command(t.Context(), Options{}, "sh", "-c", "cat; echo why >&2; exit 3")
		cmd.Stdin = bytes.NewReader(sent)
		got, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 || string(exit.Stderr) != "why\n" || !bytes.Equal(got, sent) {
			t.Errorf("got %d of %d bytes, and %v", len(got), len(sent), err)
		}
		if out, err := g.Run(t.Context(), Options{}, "no-such-program"); err == nil || !strings.Contains(out, "not found") {
			t.Errorf("a missing program: %v, %q", err, out)
		}
	})
	t.Run("signals", func(t *testing.T) {
		for signal, status := range map[syscall.Signal]int{syscall.SIGTERM: 128 + 15, syscall.SIGKILL: -1} {
			cmd := g.Command(t.Context(), Options{}, "sh", "-c", "echo $$; exec sleep 600")
			pid := firstLine(t, cmd)
			shell(t, Options{}, "kill -0 "+pid)
			_ = cmd.Process.Signal(signal)
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != status {
				t.Errorf("after %v: %v", signal, err)
			}
			shell(t, Options{}, "timeout 30 tail -s 0.1 -f /dev/null --pid "+pid)
		}
	})
	t.Run("rerun", func(t *testing.T) {
		g.Rerun(t, Options{User: true, Env: []string{"GOGEX_TEST_ROLE=user"}}, "^TestRole$")
	})
	t.Run("rewiring", func(t *testing.T) {
		shell(t, Options{}, `ip netns add far; ip link add v0 type veth peer name v1 netns far
			rdma link add rxe1 type rxe netdev v0; ip link set d0 down; rdma link`, "rxe0/1 state DOWN", "rxe1/1")
	})
}

func firstLine(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	return strings.TrimSpace(line)
}

// TestRole is what the other tests have this binary do in another process.
func TestRole(t *testing.T) {
	switch os.Getenv("GOGEX_TEST_ROLE") {
	case "user":
		var limit unix.Rlimit
		if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil || limit.Max != StockMemlock || os.Geteuid() == 0 || !Enter(t) {
			t.Errorf("user %d may lock %d bytes: %v", os.Geteuid(), limit.Max, err)
		}
	case "owner":
		fmt.Println(New(t).dir)
		time.Sleep(bootLimit)
	}
}

func TestGuestDiesWithItsOwner(t *testing.T) {
	t.Setenv("GOGEX_TEST_HARDWARE", "")
	Need(t)
	owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestRole$")
	owner.Env = append(os.Environ(), "GOGEX_TEST_ROLE=owner")
	dir := firstLine(t, owner)
	if _, err := os.Stat(filepath.Join(dir, "socket")); err != nil {
		t.Fatalf("the owner said %q: %v", dir, err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var pid int
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", owner.Process.Pid))
	for _, children := range threads {
		text, _ := os.ReadFile(children)
		_, _ = fmt.Sscan(string(text), &pid)
	}
	running := func() bool {
		words, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return bytes.Contains(words, []byte(dir))
	}
	if !running() {
		t.Fatal("found no QEMU")
	}
	_, _ = owner.Process.Kill(), owner.Wait()
	for end := time.Now().Add(20 * time.Second); running(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			_ = unix.Kill(pid, unix.SIGKILL)
			t.Fatal("QEMU outlived its owner")
		}
	}
}
