package launcher

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/sys/serial"
)

// link is the launcher's connection to one agent.
type link struct {
	spawn.Host
	*spawn.Conn      // nil until it is dialed
	up          bool // a remote agent is up
	finished    bool // the agent has said so
	paused      bool // it has stopped its ranks
	gone        bool
	machine     string
	lost        bool                 // the job goes on without it
	silent      atomic.Int64         // heartbeats since anything was heard or copied
	queue       serial.Queue[[]byte] // frames for the agent, which other links may share
}

// event is a message from an agent, or the error that ended its connection.
type event struct {
	from *link
	frame.Envelope
	err error
}

// run greets the host if it is remote, and then turns its frames into events, the last of which has an error.
func (l *link) run(events chan<- event) {
	in := bufio.NewReaderSize(l.Out, proto.ChunkSize)
	var err error
	if l.Remote {
		if err = l.Greet(progress{l}, in); err == nil {
			l.silent.Store(0)
			events <- event{l, frame.Envelope{Message: proto.Hello{}}, nil}
		}
	}
	if err == nil {
		out := bufio.NewWriter(l.In)
		l.queue.Start(func(frames [][]byte) {
			for _, encoded := range frames {
				_, _ = out.Write(encoded)
			}
			_ = out.Flush() // the reader reports an agent that is gone
		})
	}
	for err == nil {
		var e frame.Envelope
		if e, err = proto.Codec.Read(in); err == nil {
			l.silent.Store(0)
			events <- event{l, e, nil}
		}
	}
	if l.Remote {
		l.HangUp()
	}
	events <- event{from: l, err: err}
}

// progress writes to a link, and takes each write that ends as a sign of life.
type progress struct{ *link }

func (p progress) Write(data []byte) (int, error) {
	defer p.silent.Store(0)
	return p.In.Write(data)
}

// send queues a frame, and never blocks. Any goroutine may call it.
func (l *link) send(encoded []byte) { l.queue.Push(encoded) }

func (l *link) has(rank int) bool { return rank >= l.First && rank < l.First+l.Count }

// dial starts agents, as many at once as the bound allows.
func (j *job) dial() {
	for ; j.dialed < len(j.links) && j.phase == running; j.dialed++ {
		l := j.links[j.dialed]
		var err error
		if !l.Remote {
			l.Conn, err = spawn.Start(proc.Self(proto.AgentMode))
		} else if j.connecting < j.spawner.Parallel() {
			l.Conn, err = j.spawner.Connect(l.Host)
		} else {
			return
		}
		if err != nil {
			j.abandon(proto.ExitFailed, fmt.Sprintf("cannot start the agent on %s: %v", l.Name, err))
			return
		}
		if l.Remote {
			j.connecting++
		}
		go l.run(j.events)
	}
}

func (j *job) onHello(l *link) {
	if l.up = true; j.verbose {
		j.say("%s is up%s", l.Name, l.Stderr)
	}
	j.connecting--
	j.dial()
}

// onReady lets the ranks start once every host can start its own. Only then is it known which names lead to one machine.
func (j *job) onReady(from *link, machine string) {
	from.machine = machine
	if j.ready++; j.ready < len(j.links) {
		return
	}
	sizes, placed := map[string]int{}, map[string]int{}
	for _, l := range j.links {
		sizes[l.machine] += l.Count
	}
	for _, l := range slices.SortedFunc(slices.Values(j.links), func(a, b *link) int { return a.First - b.First }) {
		l.send(proto.Encode(proto.Go{LocalFirst: placed[l.machine], LocalSize: sizes[l.machine]}))
		placed[l.machine] += l.Count
	}
}

// stopDialing gives up the hosts that are not up yet.
func (j *job) stopDialing() {
	for _, l := range j.links {
		switch {
		case l.gone:
		case l.Conn == nil:
			l.gone, j.live = true, j.live-1
		case l.Remote && !l.up:
			j.decideIfSignalled()
			l.cut()
		}
	}
}

// decideIfSignalled keeps a job that the user ended before its ranks started from counting as a success.
func (j *job) decideIfSignalled() {
	if j.signalled != 0 {
		j.decide(&ending{status: proto.ExitSignalBase + int(j.signalled)})
	}
}

func (j *job) onHeartbeat() {
	for _, l := range j.links {
		if !l.Remote || l.gone || l.Conn == nil {
			continue
		}
		switch silent := l.silent.Add(1); {
		case l.finished:
			if time.Duration(silent)*proto.Heartbeat > spawn.HangUpTime { // something that the login started holds the connection open
				l.cut()
			}
		case l.up && silent > j.silence, !l.up && silent > proto.LoginBeats:
			j.loseHost(l, fmt.Sprintf("lost %s: no answer for %v%s", l.Name, time.Duration(silent-1)*proto.Heartbeat, l.Stderr))
			l.cut()
		case l.up:
			l.send(proto.Encode(proto.Ping{}))
		}
	}
}

func (j *job) onDisconnect(l *link, err error) {
	if !l.finished {
		l.Kill()
	}
	_ = l.In.Close()
	var state error
	if l.Cmd != nil {
		state = l.Cmd.Wait()
	}
	l.gone, j.live = true, j.live-1
	if l.finished {
		return
	}
	if state != nil && (errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE)) {
		if err = state; l.Remote {
			err = fmt.Errorf("ssh: %w", state)
		}
	}
	said := l.Stderr.String()
	if !l.Remote || l.up {
		j.loseHost(l, fmt.Sprintf("lost the agent on %s: %v%s", l.Name, err, said))
		return
	}
	_, exited := errors.AsType[*exec.ExitError](err)
	login := l.Name
	if l.Port != 0 {
		login = fmt.Sprintf("-p %d %s", l.Port, l.Name)
	}
	switch {
	case strings.Contains(said, "Host key verification failed"), exited && strings.Contains(said, "Permission denied ("):
		said += fmt.Sprintf("\n  gexrun cannot answer prompts: make sure that \"ssh %s true\" runs without any", login)
	case errors.Is(err, io.EOF) && l.Cmd != nil:
		said += "\n  the login ended without running gexrun's command"
	}
	j.abandon(proto.StatusOf(err), fmt.Sprintf("cannot start on %s: %v%s", l.Name, err, said))
}

// cut ends a link at once. Its reader then reports the end.
func (l *link) cut() {
	l.Kill()
	_, _ = l.In.Close(), l.Out.Close()
}

// prefix puts a remote host's name before what its agent says.
func (l *link) prefix(text string) string {
	if l.Remote {
		return l.Name + ": " + text
	}
	return text
}
