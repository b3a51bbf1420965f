package spawn

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/internal/core/settings"
)

// A host is brought up in steps, all over ssh's input and output. Each side waits for the other's answer before it
// sends more, so nothing depends on how far a shell or a tool reads ahead.
//
//	launcher                           host
//	ssh HOST loginCommand       →
//	                            ←      any noise, then the marker and the architecture
//	a line of sh, gexrun's path →
//	                            ←      the marker and "send", with -ship
//	gexrun's executable         →
//	                            ←      the marker and "run", then the agent's hello
//	the program, in frames      →      with -ship, or if gexrun has built it
const (
	// loginCommand is all that the login shell sees. It never varies, and means the same to sh, csh and fish.
	loginCommand = `exec /bin/sh -c 'echo ` + marker + ` $(uname -s -m); IFS= read -r s && IFS= read -r g && eval "$s"'`

	// DefaultParallel is under the 10 logins at once from which a stock sshd, such as a jump host's, refuses some.
	DefaultParallel = 8
)

// sshDefaults follow the user's options, because ssh takes the first value that it is given. It has no terminal
// to prompt on. Host keys are left to the user's configuration.
var sshDefaults = []string{"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"}

// machines gives what uname -m may print on each architecture.
var machines = map[string][]string{"amd64": {"x86_64"}, "arm64": {"aarch64", "arm64"}}

// sshSpawner starts agents on other hosts.
type sshSpawner struct {
	command  []string // up to the host's name
	parallel int
	self     string // gexrun's path
	shipSelf bool
	hosts    []Host
	copies   Copies
}

func newSSHSpawner(c Config, hosts []Host) (*sshSpawner, error) {
	s := &sshSpawner{parallel: DefaultParallel, shipSelf: c.Ship, hosts: hosts}
	name, program := firstSet(settings.SSHCommand, "GASNET_SSH_CMD")
	program = cmp.Or(program, "ssh")
	if _, err := exec.LookPath(program); err != nil && name != "" {
		return nil, fmt.Errorf("%s: %w; want a program with no arguments, which belong in %s",
			name, err, strings.Replace(name, "CMD", "OPTIONS", 1))
	} else if err != nil {
		return nil, fmt.Errorf("%w; install OpenSSH's client, or set %s", err, settings.SSHCommand)
	}
	name, text := firstSet(settings.SSHOptions, "GASNET_SSH_OPTIONS")
	options, err := shellquote.Split(text)
	if err != nil {
		return nil, fmt.Errorf("%s=%q: %w", name, text, err)
	}
	s.command = slices.Concat([]string{program}, options, sshDefaults)
	if name, text = firstSet(settings.SSHParallel); text != "" {
		if s.parallel, err = strconv.Atoi(text); err != nil || s.parallel < 1 {
			return nil, fmt.Errorf("%s=%q: want a number of hosts, at least 1", name, text)
		}
	}
	s.self, err = os.Executable()
	return s, err
}

func (s *sshSpawner) Describe() string {
	return fmt.Sprintf("reach hosts, %d at a time, with %s HOST", s.parallel, shellquote.Join(s.command...))
}

func (s *sshSpawner) Start(copies Copies, _ <-chan time.Time) ([]Host, error) {
	s.copies = copies
	return s.hosts, nil
}

func (s *sshSpawner) Stop() {}

func (s *sshSpawner) Parallel() int { return s.parallel }

func (s *sshSpawner) Connect(h Host) (*Conn, error) {
	var port []string
	if h.Port != 0 { // first, to win over a port for all hosts
		port = []string{"-p", strconv.Itoa(h.Port)}
	}
	// A batch system's warnings reach ssh too, which must stay while the ranks save their work.
	cmd := exec.Command("/bin/sh", slices.Concat([]string{"-c", `trap '' TERM USR1 USR2; exec "$@"`, "sh"},
		s.command[:1], port, s.command[1:], []string{h.Name, loginCommand})...)
	stderr := &Tail{}
	cmd.Stderr = stderr
	cmd.WaitDelay = 100 * time.Millisecond // a ControlPersist master keeps standard error open
	// An ssh that is still connecting does not notice that its input has ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	conn, err := Start(cmd)
	if err == nil {
		conn.Stderr, conn.Greet = stderr, s.greet
	}
	return conn, err
}

// greet takes a host from its login to an agent that is ready for its Spec.
func (s *sshSpawner) greet(to io.Writer, from *bufio.Reader) error {
	system, err := readMarker(from)
	if err != nil {
		return err
	}
	if want, known := machines[runtime.GOARCH]; known && !slices.Contains(want, strings.TrimPrefix(system, "Linux ")) {
		return proto.WithStatus(proto.ExitCannotRun,
			fmt.Errorf("its architecture is %q and gexrun's is Linux %s; all hosts must have the same", system, want[0]))
	}
	if err := s.startSupervisor(to, from); err != nil {
		return err
	}
	return s.copies.send(to, from)
}

func (s *sshSpawner) startSupervisor(to io.Writer, from *bufio.Reader) error {
	script, err := supervisorScript(s.shipSelf, len(s.copies) > 0, proto.SupervisorMode)
	if err != nil {
		return err
	}
	path, _, _ := strings.Cut(s.self, "\n")
	if _, err := fmt.Fprintf(to, "%s\n%s\n", script, path); err != nil {
		return err
	}
	answer, err := readMarker(from)
	if answer == "send" {
		if err := eachChunk(runningExecutable, func(data []byte) error { _, err := to.Write(data); return err }); err != nil {
			return err
		}
		answer, err = readMarker(from)
	}
	return cmp.Or(refusal(answer), err)
}
