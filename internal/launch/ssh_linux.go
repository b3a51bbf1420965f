package launch

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/gogex/gogex/internal/boot"
	"github.com/gogex/gogex/internal/settings"
)

// A host is brought up in steps, all over ssh's input and output. Each side waits for the other's answer before it
// sends more, so nothing depends on how far a shell or a tool reads ahead.
//
//	launcher                           host
//	ssh HOST loginCommand       →
//	                            ←      any noise, then the mark and the architecture
//	a line of sh, gexrun's path →
//	                            ←      the mark and "send", with -ship
//	gexrun's executable         →
//	                            ←      the mark and "run", then the agent's hello
//	the program, in frames      →      with -ship, or if gexrun has built it
const (
	mark = "gexrun-mark:"
	// loginCommand is all that the login shell sees. It never varies, and means the same to sh, csh and fish.
	loginCommand = `exec /bin/sh -c 'echo ` + mark + ` $(uname -s -m); IFS= read -r s && IFS= read -r g && eval "$s"'`

	// makeDirectory finds a place from which programs may run. The shell outlives the keeper to remove it.
	makeDirectory = `d=; trap 'test -z "$d" || rm -rf "$d"' EXIT; trap 'exit 1' HUP INT PIPE TERM; ` +
		`for p in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME"; do ` +
		`d=$(mktemp -d "$p/gexrun-XXXXXXXX" 2>/dev/null) || continue; ` +
		`touch "$d/gexrun" && chmod 700 "$d/gexrun" && test -x "$d/gexrun" && break; rm -rf "$d"; d=; done; ` +
		`test -n "$d" || { echo ` + mark + ` nowhere; exit 1; }; `
	receiveGexrun = `g=$d/gexrun; echo ` + mark + ` send; head -c %[1]d >"$g" && test $(wc -c <"$g") = %[1]d || exit 1; `
	findGexrun    = `test -x "$g" || g=$(command -v gexrun) || { echo ` + mark + ` missing; exit 1; }; `
	runKeeperWith = `echo ` + mark + ` run; %s "$g" %s "%s"`

	runningExecutable = "/proc/self/exe" // which stays the same while its path is rebuilt

	// defaultParallel is under the 10 logins at once from which a stock sshd, such as a jump host's, refuses some.
	defaultParallel = 8
	maxNoise        = 1 << 20 // bytes that a login may print
	keptErrors      = 4 << 10 // bytes from the end of ssh's standard error
	copyChunk       = 256 << 10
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
	program  string // the file to copy, if any
}

func newSSHSpawner(ship bool) (*sshSpawner, error) {
	s := &sshSpawner{parallel: defaultParallel, shipSelf: ship}
	name, program := firstSet(settings.SSHCommand, "GASNET_SSH_CMD")
	if program == "" {
		program = "ssh"
	}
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

func firstSet(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

func (s *sshSpawner) describe() string {
	return fmt.Sprintf("reach hosts, %d at a time, with %s HOST", s.parallel, shellquote.Join(s.command...))
}

func (s *sshSpawner) atOnce() int { return s.parallel }

func (s *sshSpawner) spawn(h host) (*connection, error) {
	cmd := exec.Command(s.command[0], slices.Concat(s.command[1:], []string{h.name, loginCommand})...)
	said := &tail{}
	cmd.Stderr = said
	cmd.WaitDelay = 100 * time.Millisecond // a ControlPersist master keeps standard error open
	// An ssh that is still connecting does not notice that its input has ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	conn, err := startPiped(cmd)
	if err == nil {
		conn.said, conn.greet = said, s.greet
	}
	return conn, err
}

// greet takes a host from its login to an agent that is ready for its spec.
func (s *sshSpawner) greet(to io.Writer, from *bufio.Reader) error {
	system, err := readMark(from)
	if err != nil {
		return err
	}
	if want, known := machines[runtime.GOARCH]; known && !slices.Contains(want, strings.TrimPrefix(system, "Linux ")) {
		return statusError{statusCannotRun,
			fmt.Errorf("its architecture is %q and gexrun's is Linux %s; all hosts must have the same", system, want[0])}
	}
	if err := s.startKeeper(to, from); err != nil {
		return err
	}
	return sendProgram(to, from, s.program)
}

// sendProgram waits for an agent's hello, and copies a file to it, if there is one.
func sendProgram(to io.Writer, from *bufio.Reader, program string) error {
	if m, err := boot.ReadFrame(from); err != nil {
		return err
	} else if m.Kind != kindHello {
		return errors.New("its gexrun is of another version; use -ship")
	}
	if program == "" {
		return nil
	}
	return eachChunk(program, func(data []byte) error {
		_, err := to.Write((&boot.Message{Kind: kindProgram, Text: filepath.Base(program), Data: data}).Frame())
		return err
	})
}

// keeperScript returns the line of sh that runs a keeper, given gexrun's path in g.
func keeperScript(ship, needsDirectory bool, mode string) (string, error) {
	switch {
	case ship:
		info, err := os.Stat(runningExecutable)
		if err != nil {
			return "", err
		}
		return makeDirectory + fmt.Sprintf(receiveGexrun, info.Size()) + fmt.Sprintf(runKeeperWith, "", mode, "$d"), nil
	case needsDirectory:
		return findGexrun + makeDirectory + fmt.Sprintf(runKeeperWith, "", mode, "$d"), nil
	}
	return findGexrun + fmt.Sprintf(runKeeperWith, "exec", mode, ""), nil
}

func (s *sshSpawner) startKeeper(to io.Writer, from *bufio.Reader) error {
	script, err := keeperScript(s.shipSelf, s.program != "", keeperMode)
	if err != nil {
		return err
	}
	path, _, _ := strings.Cut(s.self, "\n")
	if _, err := fmt.Fprintf(to, "%s\n%s\n", script, path); err != nil {
		return err
	}
	answer, err := readMark(from)
	if answer == "send" {
		if err := eachChunk(runningExecutable, func(data []byte) error { _, err := to.Write(data); return err }); err != nil {
			return err
		}
		answer, err = readMark(from)
	}
	return cmp.Or(refusal(answer), err)
}

// refusal explains an answer with which the script gave up, and is nil for any other.
func refusal(answer string) error {
	self, _ := os.Executable()
	switch {
	case answer == "nowhere":
		return errors.New("none of TMPDIR, /tmp, /var/tmp, /dev/shm and HOME can hold a program there; set TMPDIR in its login")
	case answer == "missing" && strings.Contains(self, "/go-build"):
		return statusError{statusNotFound, errors.New("this gexrun is a temporary file of go run; use -ship to copy it to the hosts")}
	case answer == "missing":
		return statusError{statusNotFound, fmt.Errorf("it has no gexrun at %s or in PATH; use -ship to copy it there", self)}
	}
	return nil
}

// readMark passes over what start-up files print, and returns the rest of the line that has the mark.
func readMark(from *bufio.Reader) (string, error) {
	var seen []byte
	for !bytes.HasSuffix(seen, []byte(mark)) {
		b, err := from.ReadByte()
		if err != nil {
			return "", err
		}
		if seen = append(seen, b); len(seen) > maxNoise {
			return "", fmt.Errorf("its login printed over %d bytes, starting with %.60q", maxNoise, seen)
		}
	}
	line, err := from.ReadSlice('\n')
	return string(bytes.TrimSpace(line)), err
}

func eachChunk(path string, use func([]byte) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	for buf := make([]byte, copyChunk); ; {
		n, err := f.Read(buf)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := use(buf[:n]); err != nil {
			return err
		}
	}
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-keptErrors):]
	return len(p), nil
}

// String gives the lines, each indented after a newline.
func (t *tail) String() string {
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
