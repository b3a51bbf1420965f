package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// grace is for a hung case to print its goroutines. gexrun kills its ranks 2 s after it has passed the signal on.
	grace = 3 * time.Second
	// maxOutput is how much of each stream is kept.
	maxOutput = 512 << 10
)

var errHung = errors.New("it did not finish")

// A log keeps the start of a stream, and its end, where a failure is told.
type log struct {
	data    []byte
	dropped int
}

const keptStart = maxOutput / 2

func (l *log) Write(p []byte) (int, error) {
	l.data = append(l.data, p...)
	if excess := len(l.data) - maxOutput; excess > 0 {
		l.data, l.dropped = slices.Delete(l.data, keptStart, keptStart+excess), l.dropped+excess
	}
	return len(p), nil
}

func (l *log) String() string {
	if l.dropped > 0 {
		return fmt.Sprintf("%s\n[%d bytes were dropped]\n%s", l.data[:keptStart], l.dropped, l.data[keptStart:])
	}
	return string(l.data)
}

type outcome struct {
	stdout, stderr log
	status         int
}

var (
	crash      = regexp.MustCompile(`(?m)^(panic|fatal error|SIG[A-Z]+): .*`)
	warning    = regexp.MustCompile(`(?m)^gex: .{1,400}`)
	failedStep = regexp.MustCompile(`--- FAIL: \S+`) // of mktest
)

// warnings returns the first line of each that the runtime has printed, since a case may pass by a slower way.
func (o *outcome) warnings() []string {
	found := warning.FindAllString(string(o.stderr.data), -1)
	slices.Sort(found)
	return slices.Compact(found)
}

// cause picks what is likeliest to explain a failure: a crash, mktest's failed steps, or the last error that is not
// gexrun's.
func (o *outcome) cause() string {
	found := cmp.Or(string(crash.Find(o.stderr.data)), strings.Join(failedStep.FindAllString(string(o.stdout.data), -1), " "))
	var last string
	for line := range strings.Lines(string(o.stderr.data)) {
		if line = strings.TrimSpace(line); line != "" && (last == "" || !strings.HasPrefix(line, "gexrun: ")) {
			last = line
		}
	}
	return fmt.Sprintf("%.400s", cmp.Or(found, last, "it printed no error"))
}

// execute runs a program in a process group of its own, and ends all of that group. A job's ranks are in other groups,
// but end with gexrun however it dies.
func execute(ctx context.Context, limit time.Duration, argv []string) (*outcome, error) {
	out := new(outcome)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out.stdout, &out.stderr, grace/4
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return out, fmt.Errorf("%w; .ci/bundle builds all that is needed", err)
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the status is read below
		close(ended)
	}()
	// The signals go to the whole group, and fail only if it is empty.
	group := -cmd.Process.Pid
	var err error
	select {
	case <-ended:
	case <-ctx.Done():
		err = fmt.Errorf("%w: %w", errNotRun, context.Cause(ctx))
	case <-time.After(limit):
		err = fmt.Errorf("%w within %v", errHung, limit)
		_ = syscall.Kill(group, syscall.SIGQUIT) // the stacks show which call to the driver has not returned
		select {
		case <-ended:
		case <-time.After(grace * 5 / 6):
		}
	}
	_ = syscall.Kill(group, syscall.SIGKILL)
	select {
	case <-ended:
	case <-time.After(grace):
		// Its output may still be growing, so none is returned.
		return new(outcome), fmt.Errorf("%w, and process %d outlasts SIGKILL, as one does that is stuck in a driver", err, -group)
	}
	out.status = cmd.ProcessState.ExitCode()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		out.status = 128 + int(status.Signal())
	}
	return out, err
}
