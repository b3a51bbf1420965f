package agent

import (
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
)

// signalSkew is how much later than the launcher's node Slurm may signal this one.
const signalSkew = 500 * time.Millisecond

// stopping is how far the ranks have been asked to end.
type stopping struct {
	sent     unix.Signal  // to them, last
	caught   atomic.Int32 // by the agent itself, as when a batch system signals every process of a job
	deadline time.Time    // the end of the grace period that began with that
	orphaned bool         // the launcher has gone meanwhile
}

func (a *agent) end(sig unix.Signal) {
	a.ending, a.stop.sent = true, sig
	for _, r := range a.ranks { // a program may be out of reach of its script's group, as under timeout(1)
		if group, err := unix.Getpgid(r.joined); err == nil && (group != r.group || r.pid == 0) && proc.Descends(r.joined) {
			_ = unix.Kill(r.joined, sig)
		}
	}
	a.signal(sig)
	a.signal(unix.SIGCONT) // a stopped rank would not act on it
}

// passOnStop leaves it to the launcher to stop the ranks, as it does those of every host.
func (a *agent) passOnStop() {
	sig := unix.Signal(a.stop.caught.Load())
	if sig == 0 || !a.stop.deadline.IsZero() {
		return
	}
	if a.ending, a.stop.deadline = true, time.Now(); a.starter != nil {
		a.stop.deadline = a.stop.deadline.Add(a.starter.Grace)
	}
	if a.stop.sent == 0 {
		a.stop.sent = sig
	}
	a.send(proto.Stop{Signal: sig})
}

// loseLauncher ends the ranks. But what has signalled the agent may also have ended the launcher, or mpirun, and the ranks
// may be saving their work.
func (a *agent) loseLauncher() {
	if a.remote != nil && len(a.running) > 0 && os.Getenv("SLURM_JOB_ID") != "" {
		for end := time.Now().Add(signalSkew); a.stop.caught.Load() == 0 && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
	}
	if a.passOnStop(); a.stop.deadline.IsZero() || a.stop.sent == unix.SIGKILL {
		a.quit = true
		return
	}
	if a.remote != nil {
		a.remote.paused.Store(true)
	}
	a.launcher.Reset(io.Discard)
	a.stop.orphaned = true
	a.end(a.stop.sent)
}

// spareWaits keeps ranks from waiting out the grace period for a rank, or in Close for a launcher, that has gone.
func (a *agent) spareWaits() {
	if a.stop.sent == 0 {
		return
	}
	for _, r := range a.ranks {
		if a.stop.orphaned && r.leaving {
			r.socket.close()
		}
		if !r.gone && r.pid == 0 && r.socket.fd == closed {
			r.gone = true
			a.sendFor(r, proto.Gone{})
		}
	}
}

// stillSaving reports whether a rank's program catches the signal that has ended the script around it.
func (a *agent) stillSaving() bool {
	sig := a.stop.sent
	if sig == 0 || sig == unix.SIGKILL {
		return false
	}
	if slices.ContainsFunc(a.ranks, func(r *rank) bool { return proc.Descends(r.joined) && proc.Catches(r.joined, sig) }) {
		return true
	}
	// A program need not use gogex. Once one that does has closed its client, what its script has left is not waited for.
	return proc.ChildCatches(sig, func(group int) bool {
		return slices.ContainsFunc(a.ranks, func(r *rank) bool { return r.group == group && !r.leaving })
	})
}
