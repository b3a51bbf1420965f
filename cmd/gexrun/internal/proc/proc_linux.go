// Package proc starts, inspects and kills processes for the other parts of gexrun.
//
// A process to be killed is found through /proc by its parent or its session, never by its name. Callers keep those ids from being
// reused by not reaping the parent or the session's leader first.
package proc

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/machine"
)

// BecomeSubreaper makes this process the parent of every descendant whose own parent dies.
func BecomeSubreaper() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	return nil
}

// KillDescendants kills and reaps a subreaper's children, and then those that their deaths hand to it.
func KillDescendants() {
	self := os.Getpid()
	for {
		if pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); err == unix.ECHILD {
			return
		} else if pid > 0 {
			continue
		}
		killed := killEach(func(p process) bool { return p.parent == self })
		if len(killed) == 0 {
			return // what is left belongs to another user
		}
		for _, pid := range killed {
			_, _ = unix.Wait4(pid, nil, 0, nil)
		}
	}
}

// KillSession kills the session of a leader that has not been reaped, and whose id is therefore still its own.
func KillSession(leader int) {
	seen := map[int]bool{}
	for {
		killed := killEach(func(p process) bool { return p.session == leader && !seen[p.pid] })
		if len(killed) == 0 {
			return
		}
		for _, pid := range killed {
			seen[pid] = true
		}
	}
}

// Exists reports whether there is a process with this id, even one that waits to be reaped.
func Exists(pid int) bool { return read(pid).state != 0 }

// Exiting reports whether a process has begun to exit, or has finished and waits to be reaped.
func Exiting(pid int) bool {
	const pfExiting = 0x4 // include/linux/sched.h
	return read(pid).flags&pfExiting != 0
}

// Stopped reports whether a signal has stopped a process. One that a debugger holds is not.
func Stopped(pid int) bool { return read(pid).state == 'T' }

// HasAncestor reports whether this process descends from a program of that name.
func HasAncestor(name string) bool {
	for pid := os.Getppid(); pid > 0; pid = read(pid).parent {
		if comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(comm) == name+"\n" {
			return true
		}
	}
	return false
}

// Descends reports whether a process is below this one. An id from a rank may be stale, or of another namespace.
func Descends(pid int) bool {
	for self := os.Getpid(); pid > 1; {
		if pid = read(pid).parent; pid == self {
			return true
		}
	}
	return false
}

// Catches reports whether a process lives and has a handler for a signal.
func Catches(pid int, sig unix.Signal) bool { return read(pid).catches(sig) }

func (p process) catches(sig unix.Signal) bool { return p.state != 'Z' && p.caught>>(sig-1)&1 != 0 }

// ChildCatches reports whether a live child, in one of some process groups, has a handler for a signal.
func ChildCatches(sig unix.Signal, inGroup func(group int) bool) bool {
	self := os.Getpid()
	return len(find(func(p process) bool {
		return p.parent == self && p.catches(sig) && inGroup(p.group)
	})) > 0
}

type process struct {
	pid, parent, group, session, flags int
	caught                             int // a bit for each signal
	state                              byte
}

// read returns the zero process if there is none.
func read(pid int) process {
	fields := machine.Stat(pid)
	if len(fields) < 32 {
		return process{}
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i])
		return n
	}
	return process{pid: pid, parent: number(1), group: number(2), session: number(3), flags: number(6), caught: number(31), state: fields[0][0]}
}

// killEach sends SIGKILL to the processes that match, and returns those that it reached.
func killEach(match func(process) bool) (killed []int) {
	return find(func(p process) bool { return match(p) && unix.Kill(p.pid, unix.SIGKILL) == nil })
}

func find(match func(process) bool) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && match(read(pid)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Notify catches signals, but leaves SIGHUP and SIGINT ignored where nohup or a shell has asked for that.
func Notify(c chan<- os.Signal, signals ...unix.Signal) {
	for _, sig := range signals {
		if (sig != unix.SIGHUP && sig != unix.SIGINT) || !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// Overlay returns env with the entries of top in place of those of the same names.
func Overlay(env, top []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		prefix := entry[:strings.IndexByte(entry, '=')+1]
		return prefix != "" && slices.ContainsFunc(top, func(t string) bool { return strings.HasPrefix(t, prefix) })
	})
	return append(env, top...)
}

// Self returns a command that runs this gexrun again.
func Self(args ...string) *exec.Cmd {
	self, err := os.Executable()
	cmd := exec.Command(self, args...)
	if err != nil {
		cmd.Err = fmt.Errorf("finding gexrun's own executable: %w", err)
	}
	return cmd
}

// Lifeline returns a context that ends a while after standard input has, which means that the launcher has finished or
// died. A byte of input, or any of the signals, ends it at once.
func Lifeline(grace time.Duration, signals ...os.Signal) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		if n, _ := os.Stdin.Read(make([]byte, 1)); n == 0 {
			time.Sleep(grace)
		}
		cancel()
	}()
	if len(signals) > 0 {
		ctx, _ = signal.NotifyContext(ctx, signals...) // they stay caught while the caller cleans up
	}
	return ctx
}
