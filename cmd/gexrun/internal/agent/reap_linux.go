package agent

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
)

func (a *agent) signalled() {
	a.read(a.wake)
	a.passOnStop()
	// A dying process closes its sockets before it can be reaped, so a rank that notices and exits with status 1
	// may overtake it. Such exits are reported after those that were under way at the same time.
	held := a.reap(nil)
	if len(held) > 0 && !a.failed && !a.ending {
		a.failed = true
		deadline := time.Now().Add(dyingWait)
		for pid := range a.running {
			for a.running[pid] != nil && proc.Exiting(pid) && time.Now().Before(deadline) {
				time.Sleep(time.Millisecond)
				held = a.reap(held)
			}
		}
	}
	for _, r := range held {
		a.reportExit(r, proto.ExitFailed, 0)
	}
}

// reap reports the ranks that have ended, but appends those with status 1 to held instead.
func (a *agent) reap(held []*rank) []*rank {
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return held
		}
		r := a.running[pid]
		if r == nil {
			continue // adopted
		}
		delete(a.running, pid)
		r.pid = 0
		switch {
		case status.Signaled():
			a.reportExit(r, proto.ExitSignalBase+int(status.Signal()), status.Signal())
		case status.ExitStatus() == proto.ExitFailed:
			held = append(held, r)
		default:
			a.reportExit(r, status.ExitStatus(), 0)
		}
	}
}

func (a *agent) reportExit(r *rank, status int, sig unix.Signal) {
	a.drain(r)
	a.sendFor(r, proto.Exit{Status: status, Signal: sig, Killed: r.killed})
}

// kill ends a rank that has been expelled. Others accuse a dying rank before it can be reaped, and such a one keeps
// its own status, as does a script that is about to pass it on.
func (r *rank) kill(regardless bool) {
	if r.pid == 0 {
		return
	}
	dying := proc.Exiting(r.pid) || (r.joined != 0 && (!proc.Exists(r.joined) || proc.Exiting(r.joined)))
	if r.killed = r.killed || !dying; r.killed || regardless {
		_ = unix.Kill(-r.pid, unix.SIGKILL)
		_ = unix.Kill(r.pid, unix.SIGKILL) // it may have left its group
	}
}

func (a *agent) signal(sig unix.Signal) {
	for pid := range a.running {
		if unix.Kill(-pid, sig) != nil || sig == unix.SIGKILL {
			_ = unix.Kill(pid, sig) // it may have left its group
		}
	}
}

// reportStates tells the launcher which ranks a signal has stopped.
func (a *agent) reportStates() {
	for pid, r := range a.running {
		a.sendFor(r, proto.State{Stopped: proc.Stopped(pid) || proc.Stopped(r.joined)})
	}
}
