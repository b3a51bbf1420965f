// Package spawn starts an agent on each host of a job, and connects the launcher to it.
//
// The launcher's own host needs only a child process. Other hosts are reached by a spawner: ssh, or one run of srun
// or mpirun. There a supervisor stands above the agent and kills whatever the agent leaves behind. Under ssh the
// agent's frames use ssh's input and output. Under srun and mpirun the supervisor relays them over an encrypted TCP
// connection, and a watchdog ends srun or mpirun if the launcher dies.
//
// Invariants:
//   - No argument or variable of the job passes through a shell.
//   - No command line or output of a spawner holds a secret.
package spawn

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
)

// The values of -spawner.
const (
	Local = "local"
	SSH   = "ssh"
	Slurm = "slurm"
	MPI   = "mpi"
)

// Names lists them.
var Names = []string{Local, SSH, Slurm, MPI}

// Host is where a block of ranks runs.
type Host struct {
	Name         string
	First, Count int
	Remote       bool // reached through a spawner
	Port         int  // of its sshd; 0 leaves that to ssh
}

// Config is what a spawner needs to know of a job.
type Config struct {
	Name       string      // the value of -spawner; empty: ssh for remote hosts
	Allocation *Allocation // only with Slurm
	Ranks      int
	Ship       bool          // copy gexrun to the hosts
	Timeout    time.Duration // the value of -timeout, for an error
	Patience   time.Duration // with srun or mpirun, for each next process
}

// UsesTasks reports whether another launcher starts the agents, on this host too.
func (c Config) UsesTasks() bool { return c.Name == Slurm || c.Name == MPI }

// Spawner reaches the agents of remote hosts.
type Spawner interface {
	Describe() string
	// Start does what comes before any Connect, and returns the hosts, which mpirun may have chosen. copies has the
	// file to copy to them for each of the job's commands, if any. If Start succeeds, call Stop once the job has ended.
	Start(copies Copies, timeout <-chan time.Time) ([]Host, error)
	Stop()
	// Parallel is how many hosts may be on their way up at once.
	Parallel() int
	Connect(Host) (*Conn, error)
}

// New returns the spawner for hosts, which are nil if mpirun is to choose them. It returns nil if the job needs none.
func New(c Config, hosts []Host) (Spawner, error) {
	switch {
	case c.UsesTasks():
		return newTaskSpawner(c, hosts)
	case slices.ContainsFunc(hosts, func(h Host) bool { return h.Remote }):
		return newSSHSpawner(c, hosts)
	}
	return nil, nil
}

// HangUpTime is how long ssh has to exit once its agent has finished.
const HangUpTime = 3 * proto.Heartbeat

// Conn is the launcher's end of the standard input and output of an agent, or of another process that it starts.
type Conn struct {
	In  io.WriteCloser
	Out io.ReadCloser
	Cmd *exec.Cmd // nil for an agent under srun or mpirun

	// For a remote host: the steps before its agent takes frames, and what its spawner has printed.
	Greet  func(to io.Writer, from *bufio.Reader) error
	Stderr *Tail
}

// Start starts cmd in a session of its own, out of reach of whatever is aimed at the launcher's group.
func Start(cmd *exec.Cmd) (c *Conn, err error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setsid = true
	if cmd.Stderr == nil {
		cmd.Stderr = os.Stderr
	}
	c = &Conn{Cmd: cmd}
	if c.In, err = cmd.StdinPipe(); err == nil {
		c.Out, err = cmd.StdoutPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Kill kills the process and as much of what it started as can be reached.
func (c *Conn) Kill() {
	if c.Cmd != nil {
		proc.KillSession(c.Cmd.Process.Pid)
	}
}

// HangUp gives ssh a moment to pass on the end of its input, say why it failed, and exit.
func (c *Conn) HangUp() {
	_ = c.In.Close()
	for deadline := time.Now().Add(HangUpTime); c.Cmd != nil && !proc.Exiting(c.Cmd.Process.Pid); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			_ = c.Cmd.Process.Kill()
			return
		}
	}
}

// tailBytes is how much a tail keeps.
const tailBytes = 4 << 10

// Tail keeps the end of what a spawner prints, for an error.
type Tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-tailBytes):]
	return len(p), nil
}

// String gives the lines, each indented after a newline.
func (t *Tail) String() string {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var b strings.Builder
	for line := range bytes.Lines(t.text) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			fmt.Fprintf(&b, "\n  %s", line)
		}
	}
	return b.String()
}
