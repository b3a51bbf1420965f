package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/machine"
)

// commandLimit ends a job that hangs. It leaves room for the slowest row at the largest -scale.
const commandLimit = 10 * time.Minute

// A command is a program that runs in a process group of its own.
type command struct {
	argv, env []string
	cpus      []int                              // if set, the only ones that it and its children may use
	onLine    func(line string, group int) error // if set, sees each line of standard output as it comes
}

func (c command) String() string { return strings.Join(c.argv, " ") }

// run returns the command's standard output and how long it ran.
func (c command) run(ctx context.Context) (output string, took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	var stderr bytes.Buffer
	stdout := &lineWatcher{}
	if c.onLine != nil {
		stdout.onLine = func(line string) error { return c.onLine(line, cmd.Process.Pid) }
	}
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), c.env...), stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	start := time.Now()
	bindErr := onCPUs(c.cpus, func() { err = cmd.Start() })
	if cmd.Process != nil {
		err = cmd.Wait()
	}
	took = time.Since(start)
	if ctx.Err() != nil {
		return "", 0, fmt.Errorf("%v: %w", c, context.Cause(ctx))
	}
	if err = errors.Join(err, bindErr, stdout.err); err != nil {
		return "", 0, fmt.Errorf("%v: %w\n%s%s", c, err, tail(string(stdout.all)), tail(stderr.String()))
	}
	return string(stdout.all), took, nil
}

type lineWatcher struct {
	onLine func(string) error
	all    []byte
	seen   int // bytes of all that onLine has had
	err    error
}

func (w *lineWatcher) Write(p []byte) (int, error) {
	w.all = append(w.all, p...)
	for w.onLine != nil {
		line, _, complete := bytes.Cut(w.all[w.seen:], []byte("\n"))
		if !complete {
			break
		}
		w.seen += len(line) + 1
		w.err = errors.Join(w.err, w.onLine(string(line)))
	}
	return len(p), nil
}

func tail(output string) string { return output[max(0, len(output)-2000):] }

// onCPUs runs fn on a thread that is confined to cpus, if there are any. Processes that fn starts inherit that.
func onCPUs(cpus []int, fn func()) error {
	if cpus == nil {
		fn()
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return err
	}
	if err := unix.SchedSetaffinity(0, cpuSet(cpus...)); err != nil {
		return fmt.Errorf("binding to CPUs %v: %w", cpus, err)
	}
	fn()
	return unix.SchedSetaffinity(0, &before)
}

// bindProcess confines a single-threaded process to a CPU, unless it has ended or is not in the given process group.
func bindProcess(pid, group, cpu int) error {
	if actual, err := unix.Getpgid(pid); err == unix.ESRCH {
		return nil
	} else if err != nil || actual != group {
		return fmt.Errorf("cannot bind process %d, which is not one of the job's: use -bind=false", pid)
	}
	if err := unix.SchedSetaffinity(pid, cpuSet(cpu)); err != nil && err != unix.ESRCH {
		return fmt.Errorf("binding process %d to CPU %d: %w", pid, cpu, err)
	}
	return nil
}

func cpuSet(cpus ...int) *unix.CPUSet {
	set := new(unix.CPUSet)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return set
}

// mapFloats returns n zeroed elements, on huge pages if the kernel gives them, as it does for a segment.
func mapFloats(n int) (floats []float32, unmap func(), err error) {
	hugePage := machine.ReadHugePages().Size
	mapping, err := unix.Mmap(-1, 0, 4*n+hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, fmt.Errorf("mapping %d bytes: %w", 4*n, err)
	}
	aligned := mapping[-uintptr(unsafe.Pointer(&mapping[0]))%uintptr(hugePage):]
	_ = unix.Madvise(aligned[:4*n], unix.MADV_HUGEPAGE)
	return unsafe.Slice((*float32)(unsafe.Pointer(&aligned[0])), n), func() { _ = unix.Munmap(mapping) }, nil
}
