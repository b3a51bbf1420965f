package launcher

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/stop"
)

// How a job is ended. Each wait is cut short as soon as no rank is left.
const (
	failureGrace = 200 * time.Millisecond // from a failure to SIGTERM, so that other ranks can print what they know
	termGrace    = 300 * time.Millisecond // from SIGTERM to SIGKILL
	remindAfter  = time.Second            // from a signal that the user sent to saying why the job is still there
	agentGrace   = 10 * time.Second       // from SIGKILL to giving up on an agent
	flushGrace   = time.Second            // for a stalled reader of the output, after a signal or a timeout
)

type phase int

const (
	running phase = iota
	failing
	terminating
	killing
)

// decide settles the job's result and reports it, unless that has been done.
func (j *job) decide(e *ending) {
	if j.result != nil || e == nil {
		return
	}
	j.result = e
	if j.signalled != 0 && e.status == proto.ExitSignalBase+int(j.signalled) {
		j.say("the job was ended by %s", unix.SignalName(j.signalled))
	} else if e.text != "" {
		j.say("%s", e.text)
	}
	j.saySecondary()
}

// abandon ends the job for a reason other than a rank's exit.
func (j *job) abandon(status int, text string) {
	j.settle(status, text)
	j.terminate(unix.SIGTERM, termGrace)
}

// settle makes that reason the job's result. A rank that has failed already still comes first.
func (j *job) settle(status int, text string) {
	j.reportLosses(true)
	j.decide(j.failures.rootCause(true))
	j.decide(&ending{status, text})
}

func (j *job) terminate(sig unix.Signal, grace time.Duration) {
	if j.phase < terminating {
		j.phase, j.nextPhase = terminating, time.After(grace)
		j.send(bootstrap.Everyone, proto.End{Signal: sig})
		j.stopDialing()
	}
}

// stop passes on a request to end the job. A batch system signals the ranks too, so one may have died of it already.
// A SIGINT within echo is the same request.
func (j *job) stop(sig unix.Signal, echo time.Duration) {
	if j.hurried = true; j.phase < terminating {
		j.signalled, j.signalledAt, j.reminder = sig, time.Now(), time.After(remindAfter)
		j.echoUntil = j.signalledAt.Add(echo)
		j.terminate(sig, j.grace)
	}
}

// onStopSignal takes a signal to gexrun itself. If an agent has had one first, this may be the same, from a batch system.
func (j *job) onStopSignal(sig unix.Signal) {
	if j.signalled == 0 {
		j.stop(sig, stop.Echo)
	} else if sig == unix.SIGINT && j.phase == terminating && time.Now().After(j.echoUntil) {
		j.escalate()
	}
}

func (j *job) remind() {
	if j.phase == terminating && j.grace > 2*remindAfter {
		j.say("after %s the ranks have %v to end (-grace); Ctrl-C ends them now", unix.SignalName(j.signalled), j.grace)
	}
}

// cutGrace gives ranks that are saving their work no longer than any others, when the job must end.
func (j *job) cutGrace() {
	if j.phase == terminating && j.signalled != 0 && time.Since(j.signalledAt)+termGrace < j.grace {
		j.nextPhase, j.reminder = time.After(termGrace), nil
	}
}

func (j *job) escalate() {
	j.decide(j.failures.rootCause(true))
	switch j.phase {
	case running, failing:
		j.terminate(unix.SIGTERM, termGrace)
	case terminating:
		if j.signalled != 0 && time.Since(j.signalledAt) >= j.grace {
			j.say("killing the ranks that have not ended %v after %s (-grace)", j.grace, unix.SignalName(j.signalled))
		}
		j.decide(&ending{status: proto.ExitSignalBase + int(j.signalled)})
		j.phase, j.nextPhase = killing, time.After(agentGrace)
		j.send(bootstrap.Everyone, proto.End{Signal: unix.SIGKILL})
	case killing:
		for _, l := range j.links {
			if !l.gone {
				j.say("the ranks on %s have not ended %v after SIGKILL", l.Name, agentGrace)
				l.cut()
			}
		}
	}
}

// ending is how a rank ended badly, or why a job must end.
type ending struct {
	status int
	text   string
}

// failures finds the rank whose failure came first. That need not be the first to exit: a rank that leaves with an
// error makes the others fail, and they may be quicker to go.
type failures struct {
	left    *departure // the first rank that left with an error
	first   *ending
	endings map[int]*ending // nil for a rank that ended well
}

type departure struct {
	rank, suspect int // who left, and whom its error names
	cause         string
}

func (f *failures) leftWithError(rank, suspect int, cause string) {
	if f.left == nil && f.first == nil {
		f.left = &departure{rank, suspect, cause}
	}
}

// rejoined forgets an error from which the rank has recovered.
func (f *failures) rejoined(rank int) {
	if f.left != nil && f.left.rank == rank {
		f.left = nil
	}
}

// ended records a rank's end, unless it has one: an abort is followed by an exit.
func (f *failures) ended(rank int, e *ending) {
	if _, known := f.endings[rank]; known {
		return
	}
	if f.endings[rank] = e; f.first == nil {
		f.first = e
	}
}

// rootCause returns the job's first failure, or nil if there is none. While a rank that may be the cause is still
// running, it returns nil unless final is set.
func (f *failures) rootCause(final bool) *ending {
	if f.first == nil || f.left == nil {
		return f.first
	}
	for _, rank := range []int{f.left.suspect, f.left.rank} {
		if e, ended := f.endings[rank]; e != nil {
			return e
		} else if !ended && !final {
			return nil
		}
	}
	return &ending{f.first.status, fmt.Sprintf("rank %d failed: %s", f.left.rank, f.left.cause)}
}

// secondaryErrors is the errors of ranks that exit because another has failed. One is printed after each cause.
type secondaryErrors struct {
	from   map[int]bool
	causes []int
	held   []string
	muted  int
}

func (j *job) onSecondary(rank int, m bootstrap.SecondaryError) {
	e := &j.secondary
	if !j.verbose && (e.from[m.Blames] || slices.Contains(e.causes, m.Blames)) {
		e.muted++
	} else {
		e.causes, e.held = append(e.causes, m.Blames), append(e.held, m.Text)
	}
	e.from[rank] = true
	j.suspect(rank, m.Blames, m.Text)
	if j.result != nil {
		j.saySecondary()
	}
}

func (j *job) saySecondary() {
	for _, text := range j.secondary.held {
		j.sinks[proto.Stderr].add(gexrun, []byte(text+"\n"))
	}
	j.secondary.held = nil
}
