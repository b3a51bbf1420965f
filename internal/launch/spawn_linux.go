package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// host is where a block of ranks runs.
type host struct {
	name         string
	first, count int
}

// place spreads the ranks over the hosts, in blocks.
func place(opts *options) ([]host, error) {
	name, err := os.Hostname()
	return []host{{name: name, count: opts.ranks}}, err
}

// A spawner starts the agent of one host.
type spawner func(host) (*connection, error)

var spawners = map[string]spawner{"local": spawnLocal}

// connection is a running process and the ends of its standard input and output.
type connection struct {
	in  io.WriteCloser
	out io.Reader
	cmd *exec.Cmd
	// sweep kills the process and as much of what it started as can be reached.
	sweep func()
}

func spawnLocal(host) (*connection, error) {
	cmd, err := selfCommand(agentMode)
	if err != nil {
		return nil, err
	}
	return startPiped(cmd)
}

func selfCommand(args ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding gexrun's own executable: %w", err)
	}
	return exec.Command(self, args...), nil
}

// startPiped starts cmd in a session of its own, out of reach of whatever is aimed at the launcher's group.
func startPiped(cmd *exec.Cmd) (*connection, error) {
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &connection{in: in, out: out, cmd: cmd, sweep: func() { killSession(cmd.Process.Pid) }}, nil
}
