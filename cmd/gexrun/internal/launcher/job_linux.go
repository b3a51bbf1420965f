package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/bootstrap/server"
	"github.com/gogex/gogex/internal/core/timeouts"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// job is the launcher's state. One goroutine owns it, and never blocks except to wait for the next event.
type job struct {
	*options
	links     []*link
	live      int // links
	server    *server.Server
	failures  failures
	losses    losses
	secondary secondaryErrors
	sinks     [proto.Streams]*sink
	surveys   surveys
	stopped   stoppedRanks

	spawner    spawn.Spawner // nil if no host is remote
	dialed     int           // links
	connecting int           // remote hosts that are dialed and not yet up
	ready      int           // agents that hold their ranks
	silence    int64         // heartbeats after which a remote host is lost

	events     chan event
	signals    chan os.Signal
	writeError chan error
	inputTaken chan struct{}

	phase       phase
	nextPhase   <-chan time.Time
	result      *ending
	signalled   unix.Signal // by the user or a batch system, to end the job
	signalledAt time.Time
	echoUntil   time.Time        // before which a SIGINT is no second request
	reminder    <-chan time.Time // of the grace period
	hurried     bool             // the user wants gexrun gone, even if output is lost
	pausing     bool             // gexrun is to stop once every agent has stopped its ranks

	reasonGiven bool // by a rank that aborted
}

func runJob(opts *options, hosts []spawn.Host, spawner spawn.Spawner, timeout <-chan time.Time) (int, error) {
	j := &job{
		options: opts, spawner: spawner, silence: int64(timeouts.Peer(opts.peerTimeout).SilentHost() / proto.Heartbeat),
		failures: failures{endings: map[int]*ending{}}, secondary: secondaryErrors{from: map[int]bool{}},
		losses: losses{expelled: map[int]string{}, causedBy: map[int]int{}}, surveys: newSurveys(),
		events: make(chan event, 64), signals: make(chan os.Signal, 16),
		writeError: make(chan error, proto.Streams), inputTaken: make(chan struct{}, 1),
	}
	j.server = server.New(opts.ranks, j.fromServer)
	s := proto.Spec{Env: opts.env, Size: opts.ranks, CPUs: opts.cpus}
	for _, c := range opts.commands {
		s.Commands = append(s.Commands, c.Command)
	}
	s.Hold, s.Ship, s.Silence, s.Grace = len(hosts) > 1, opts.ship, int(j.silence), opts.grace
	var beats <-chan time.Time
	if spawner != nil {
		var err error
		if s.Dir, err = os.Getwd(); err != nil {
			return 0, fmt.Errorf("finding the working directory: %w", err)
		}
		beats = time.Tick(proto.Heartbeat)
	}
	j.trace.begin(opts.ranks, hosts)
	j.openSinks(&s)
	proc.Notify(j.signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH, unix.SIGPIPE)
	for _, h := range hosts {
		s.First, s.Count = h.First, h.Count
		l := &link{Host: h}
		l.send(proto.Encode(s))
		if j.live++; h.Remote {
			j.links = append(j.links, l)
		} else { // first, or the agent and its ranks would inherit the ignored signal
			j.links = slices.Insert(j.links, 0, l)
		}
	}
	j.dial()
	signal.Ignore(unix.SIGTTIN)
	go j.relayInput()
	stopStatus := j.serveStatus()

	for j.live > 0 {
		select {
		case e := <-j.events:
			j.onEvent(e)
			if j.pausing && !slices.ContainsFunc(j.links, func(l *link) bool { return !l.paused && !l.finished && !l.gone }) {
				j.pausing = false
				_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			}
		case sig := <-j.signals:
			j.onSignal(sig)
		case err := <-j.writeError:
			j.onWriteError(err)
		case <-beats:
			j.onHeartbeat()
		case <-j.losses.due:
			j.onLossesDue()
		case <-j.stopped.due:
			j.onStoppedDue()
		case <-j.nextPhase:
			j.escalate()
		case <-j.reminder:
			j.remind()
		case <-timeout:
			j.onTimeout()
		case task := <-j.surveys.tasks:
			task()
		}
	}
	stopStatus()
	for g := range j.surveys.open {
		j.endSurvey(g)
	}
	j.reportLosses(true)
	j.decide(j.failures.rootCause(true))
	if len(j.failures.endings) < j.ranks {
		j.decideIfSignalled()
	}
	if j.saySecondary(); j.secondary.muted > 0 {
		j.say("%d more of the ranks exited with an error that follows from this; -v shows each", j.secondary.muted)
	}
	j.result = cmp.Or(j.result, j.losses.first)
	j.writeTrace()
	j.flush(timeout)
	if j.result == nil {
		return 0, nil
	}
	return j.result.status, nil
}

// send passes a message to the agent of a rank, or of Everyone.
func (j *job) send(rank int, message any) { j.relay(frame.Envelope{Rank: rank, Message: message}) }

func (j *job) relay(e frame.Envelope) {
	encoded := proto.Codec.Encode(e)
	for _, l := range j.links {
		if e.Rank == bootstrap.Everyone || l.has(e.Rank) {
			l.send(encoded)
		}
	}
}

func (j *job) say(format string, args ...any) {
	j.sinks[proto.Stderr].add(gexrun, fmt.Appendf(nil, "gexrun: "+format+"\n", args...))
}

func (j *job) onEvent(e event) {
	if e.err != nil {
		j.onDisconnect(e.from, e.err)
		return
	}
	switch m := e.Message.(type) {
	case proto.Ping:
	case proto.Hello:
		if e.from.Remote && !e.from.up {
			j.onHello(e.from)
		} else {
			j.onMalformed(e.from)
		}
	case proto.Ready:
		j.onReady(e.from, m.Machine)
	case proto.Stop:
		if j.signalled == 0 && j.phase < terminating {
			j.say("%s", e.from.prefix("the agent got "+unix.SignalName(m.Signal)))
		}
		j.stop(m.Signal, remindAfter)
	case proto.Finished:
		e.from.finished = true
	case proto.Taken:
		doorbell.Notify(j.inputTaken)
	case proto.Paused:
		e.from.paused = true
	case proto.Warning:
		j.say("warning: %s", e.from.prefix(m.Text))
	case proto.Fatal:
		j.abandon(m.Status, e.from.prefix(m.Text))
	default:
		j.onRankMessage(e.from, e.Rank, m)
	}
}

func (j *job) onMalformed(l *link) {
	j.abandon(proto.ExitFailed, fmt.Sprintf("the agent on %s sent a malformed message", l.Name))
}

// onRankMessage takes a message from or about a rank.
func (j *job) onRankMessage(l *link, rank int, message any) {
	if output, _ := message.(proto.Output); !l.has(rank) || !proto.IsStream(output.Stream) {
		j.onMalformed(l)
		return
	}
	switch m := message.(type) {
	case proto.Output:
		j.sinks[m.Stream].add(rank, m.Data)
	case proto.Gone:
		if j.signalled != 0 { // after a failure the others are about to be killed
			j.server.Lose(rank, "it has ended, after "+unix.SignalName(j.signalled))
		}
	case proto.State:
		j.onState(rank, m.Stopped)
	case proto.Exit:
		if m.Killed {
			j.onKilled(rank)
		} else {
			j.onExit(l, rank, m.Status, m.Signal)
		}
	case bootstrap.SecondaryError:
		j.onSecondary(rank, m)
	case bootstrap.Abort:
		j.onAbort(rank, m.Code, m.Reason)
	case bootstrap.Tell:
		switch {
		case m.Topic == bootstrap.Trace:
			j.onTraceNote(rank, m.Data)
		case m.To == bootstrap.TheLauncher:
			j.onAnswer(rank, m.Data)
		default:
			j.onBootstrap(rank, m)
		}
	default:
		j.onBootstrap(rank, m)
	}
}

func (j *job) onBootstrap(rank int, message any) {
	if m, ok := message.(bootstrap.Accuse); ok && m.Rank == bootstrap.Everyone && j.deferAccusation(rank, m.Cause) {
		return
	}
	if err := j.server.Handle(rank, message); err != nil {
		j.abandon(proto.ExitFailed, fmt.Sprintf("rank %d %v", rank, err))
		return
	}
	switch m := message.(type) {
	case bootstrap.Fail:
		j.suspect(rank, m.Blames, m.Cause.String())
	case bootstrap.Join:
		j.failures.rejoined(rank)
		delete(j.losses.causedBy, rank)
	}
	j.checkAbsent()
}

func (j *job) onExit(l *link, rank, status int, sig unix.Signal) {
	unfinished := j.server.Exited(rank)
	e := &ending{status, fmt.Sprintf("rank %d exited with status %d", rank, status)}
	if sig != 0 {
		e.text = fmt.Sprintf("rank %d was killed by signal %d (%s)", rank, sig, unix.SignalName(sig))
	} else if status == 0 && unfinished != nil && !j.excused(rank) {
		e.status, e.text = proto.ExitFailed, fmt.Sprintf("%s %v", e.text, unfinished)
	}
	if l.Remote {
		e.text += ", on " + l.Name
	}
	if j.verbose && (e.status == 0 || j.result != nil) {
		j.say("%s", e.text)
	}
	if e.status == 0 {
		e = nil
	}
	j.onEnd(rank, e)
	j.checkAbsent()
}

func (j *job) onAbort(rank, status int, reason string) {
	if reason != "" && !j.reasonGiven {
		j.reasonGiven = true
		j.sinks[proto.Stderr].add(gexrun, []byte(reason+"\n"))
	}
	e := &ending{status, fmt.Sprintf("rank %d aborted the job with status %d", rank, status)}
	if j.goesOn() {
		j.abandon(e.status, e.text)
	}
	if j.onEnd(rank, e); j.result != nil {
		j.terminate(unix.SIGTERM, termGrace)
		j.cutGrace()
	}
}

// onEnd takes the end of a rank, which is nil if all went well.
func (j *job) onEnd(rank int, e *ending) {
	j.watchStopped()
	if j.goesOn() {
		j.survive(rank, e)
		return
	}
	j.failures.ended(rank, e)
	j.decide(j.failures.rootCause(false))
	if e != nil && j.phase == running {
		j.phase, j.nextPhase = failing, time.After(failureGrace)
	}
}

func (j *job) checkAbsent() {
	rank, ok := j.server.Absent()
	if !ok || j.phase != running {
		return
	}
	text := fmt.Sprintf("rank %d exited with status 0 without calling Init, where others wait for it", rank)
	if !j.keepGoing {
		j.abandon(proto.ExitFailed, text)
		return
	}
	delete(j.failures.endings, rank) // it did not end well after all
	j.survive(rank, &ending{proto.ExitFailed, text})
}

func (j *job) onSignal(s os.Signal) {
	switch sig, _ := s.(unix.Signal); sig {
	case unix.SIGPIPE: // the write fails too
	case unix.SIGWINCH:
		for stream := range proto.Streams {
			if t := terminalOf(stream); t.Is {
				j.send(0, proto.Resize{Stream: stream, Rows: t.Rows, Cols: t.Cols})
			}
		}
	case unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT:
		j.onStopSignal(sig)
	case unix.SIGTSTP, unix.SIGCONT:
		j.pausing = sig == unix.SIGTSTP
		for _, l := range j.links {
			l.paused = false
		}
		fallthrough
	default:
		j.send(bootstrap.Everyone, proto.Signal{Signal: sig})
	}
}
