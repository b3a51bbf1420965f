package testnet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"
)

// Prefix returns the words that run the command after them on a host, in the same working directory and environment.
// The process that they start is only the command's parent, and passes on its status but no signals: use [Signal].
func (n *Network) Prefix(host string) []string {
	n.Address(host) // refuses an unknown host
	return slices.Concat([]string{"sh", "-c", `exec nsenter --wdns="$PWD" "$@"`, "nsenter"}, n.namespaces(n.sshd[host]), []string{"--"})
}

// Command returns a command that runs on a host. It gets SIGTERM when the context ends.
func (n *Network) Command(ctx context.Context, host string, argv ...string) *exec.Cmd {
	argv = append(n.Prefix(host), argv...)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Cancel = func() error { return Signal(cmd, syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Step returns a command that calls one function of a bash script on a host, with none of the test's environment.
func (n *Network) Step(ctx context.Context, host, script string, call ...string) *exec.Cmd {
	cmd := n.Command(ctx, host, "bash", "--norc", "-c", script+shellquote.Join(call...))
	cmd.Env, cmd.Dir = []string{"PATH=" + os.Getenv("PATH")}, "/"
	return cmd
}

// Signal signals the program of a running command that begins with a [Network.Prefix].
func Signal(cmd *exec.Cmd, signal syscall.Signal) error {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", cmd.Process.Pid))
	if child, err := strconv.Atoi(strings.TrimSpace(string(children))); err == nil && cmd.Process.Signal(syscall.Signal(0)) == nil {
		process, _ := os.FindProcess(child) // which always succeeds on Linux
		defer func() { _ = process.Release() }()
		return process.Signal(signal)
	}
	return cmd.Process.Signal(signal)
}

// Process is one that runs in a network.
type Process struct {
	Host    string // empty if it is on none
	PID     int    // as the hosts know it; they share their process ids
	Command string
}

// AdoptDaemons counts all that is running now among the network's own daemons.
func (n *Network) AdoptDaemons() {
	for _, p := range n.Processes() {
		n.own = append(n.own, p.PID)
	}
}

// Leftovers waits up to a limit for [Network.Processes] to be empty, and returns what remains.
func (n *Network) Leftovers(limit time.Duration) []Process {
	for end := time.Now().Add(limit); ; time.Sleep(10 * time.Millisecond) {
		if left := n.Processes(); len(left) == 0 || time.Now().After(end) {
			return left
		}
	}
}

// Processes lists what is running, but for the network's own daemons. Each ssh session counts.
func (n *Network) Processes() []Process {
	uts := func(pid int) string {
		link, _ := os.Readlink(fmt.Sprintf("%s/%d/ns/uts", n.proc, pid))
		return link
	}
	hosts := map[string]string{}
	for host, pid := range n.sshd {
		hosts[uts(pid)] = host
	}
	var found []Process
	entries, _ := os.ReadDir(n.proc)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || slices.Contains(n.own, pid) {
			continue
		}
		if words, _ := os.ReadFile(fmt.Sprintf("%s/%d/cmdline", n.proc, pid)); len(words) > 0 { // a zombie has none
			found = append(found, Process{hosts[uts(pid)], pid, strings.TrimSpace(strings.ReplaceAll(string(words), "\x00", " "))})
		}
	}
	return found
}
