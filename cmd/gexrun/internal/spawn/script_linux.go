package spawn

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
)

// Every spawner starts a host's supervisor with a line of sh, which answers in lines that begin with the marker.
const (
	marker = "gexrun-mark:"

	// makeDirectory finds a place from which programs may run. The shell outlives the supervisor to remove it.
	makeDirectory = `d=; trap 'test -z "$d" || rm -rf "$d"' EXIT; trap 'exit 1' HUP INT PIPE TERM; ` +
		`for p in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME"; do ` +
		`d=$(mktemp -d "$p/gexrun-XXXXXXXX" 2>/dev/null) || continue; ` +
		`touch "$d/gexrun" && chmod 700 "$d/gexrun" && test -x "$d/gexrun" && break; rm -rf "$d"; d=; done; ` +
		`test -n "$d" || { echo ` + marker + ` nowhere; exit 1; }; `
	receiveGexrun = `g=$d/gexrun; echo ` + marker + ` send; head -c %[1]d >"$g" && test $(wc -c <"$g") = %[1]d || exit 1; `
	findGexrun    = `test -x "$g" || g=$(command -v gexrun) || { echo ` + marker + ` missing; exit 1; }; `
	runSupervisor = `echo ` + marker + ` run; %s "$g" %s "%s"`

	runningExecutable = "/proc/self/exe" // which stays the same while its path is rebuilt

	maxNoise  = 1 << 20 // bytes that a login may print
	copyChunk = 256 << 10
)

// supervisorScript returns the line of sh that runs a supervisor, given gexrun's path in g.
func supervisorScript(ship, needsDirectory bool, mode string) (string, error) {
	switch {
	case ship:
		info, err := os.Stat(runningExecutable)
		if err != nil {
			return "", err
		}
		return makeDirectory + fmt.Sprintf(receiveGexrun, info.Size()) + fmt.Sprintf(runSupervisor, "", mode, "$d"), nil
	case needsDirectory:
		return findGexrun + makeDirectory + fmt.Sprintf(runSupervisor, "", mode, "$d"), nil
	}
	return findGexrun + fmt.Sprintf(runSupervisor, "exec", mode, ""), nil
}

// refusal explains an answer with which the script gave up, and is nil for any other.
func refusal(answer string) error {
	self, _ := os.Executable()
	switch {
	case answer == "nowhere":
		return errors.New("none of TMPDIR, /tmp, /var/tmp, /dev/shm and HOME can hold a program there; set TMPDIR in its login")
	case answer == "missing" && strings.Contains(self, "/go-build"):
		return proto.WithStatus(proto.ExitNotFound, errors.New("this gexrun is a temporary file of go run; use -ship to copy it to the hosts"))
	case answer == "missing":
		return proto.WithStatus(proto.ExitNotFound, fmt.Errorf("it has no gexrun at %s or in PATH; use -ship to copy it there", self))
	}
	return nil
}

// readMarker passes over what start-up files print, and returns the rest of the line that has the marker.
func readMarker(from *bufio.Reader) (string, error) {
	var seen []byte
	for !bytes.HasSuffix(seen, []byte(marker)) {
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

// Copies is the files that hosts are sent, by the index of the command that runs each.
type Copies map[int]string

// send waits for an agent's hello first.
func (c Copies) send(to io.Writer, from *bufio.Reader) error {
	if e, err := proto.Codec.Read(from); err != nil {
		return err
	} else if e.Message != (proto.Hello{}) {
		return errors.New("its gexrun is of another version; use -ship")
	}
	for command, file := range c {
		if err := eachChunk(file, func(data []byte) error {
			_, err := to.Write(proto.Encode(proto.Program{Command: command, Name: filepath.Base(file), Data: data}))
			return err
		}); err != nil {
			return err
		}
	}
	return nil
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
