// Package agent is the process of gexrun that starts, watches and kills the ranks of one host.
//
// An agent decides nothing. It takes commands from the launcher on its standard input, and writes to its standard
// output what the ranks print, what they send to the bootstrap server, and how they exit.
//
// Invariants:
//   - When an agent's input ends, for any reason, it kills every process below it before it exits. If it has itself been
//     asked to stop, they get the grace period first.
//   - It reports a rank's exit after everything that the rank wrote or sent.
//   - Input and output move within windows, so a stalled reader slows only the writers, and never a command.
package agent

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
)

const (
	// startBatch is how many ranks an agent starts before it looks at its descriptors again.
	startBatch = 16
	// linger is how long processes that outlive the last rank, such as a tee, may keep its output open.
	linger = 200 * time.Millisecond
	// dyingWait bounds the wait for ranks that were already exiting when the first one failed.
	dyingWait = 200 * time.Millisecond
	// drainLimit is the most that a pipe can hold. Reading more means that someone is still writing.
	drainLimit = 1 << 20
)

// agent runs one host's ranks. It is one loop around poll, so the order of what it reports is its own to choose.
type agent struct {
	launcher *bufio.Writer
	partial  []byte  // the start of a frame from the launcher
	remote   *remote // nil on the launcher's host
	starter  *starter
	ranks    []*rank
	running  map[int]*rank // by pid
	input    pipe          // to rank 0
	ending   bool          // start no more ranks
	failed   bool          // a rank has exited with status 1
	quit     bool          // kill what is left, now
	idleAt   time.Time     // when the last rank ended
	stop     stopping

	wake   int // an eventfd, for signals
	buf    []byte
	polled []unix.PollFd
}

// Run is the agent on the launcher's host.
func Run() error { return run(nil) }

func run(remote *remote) error {
	runtime.LockOSThread() // see starter
	if err := proc.BecomeSubreaper(); err != nil {
		return err
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("making an eventfd: %w", err)
	}
	a := &agent{
		launcher: bufio.NewWriterSize(os.Stdout, proto.ChunkSize), running: map[int]*rank{},
		remote: remote, input: pipe{fd: closed}, wake: wake, buf: make([]byte, proto.ChunkSize),
	}
	a.catchSignals()
	if remote != nil {
		a.send(proto.Hello{})
	}
	for !a.quit && err == nil {
		a.startSome()
		a.spareWaits()
		err = a.step()
	}
	a.signal(unix.SIGKILL)
	proc.KillDescendants()
	for _, r := range a.ranks {
		a.drain(r)
	}
	if err != nil {
		return err
	}
	a.send(proto.Finished{})
	_ = a.launcher.Flush()
	return nil
}

func (a *agent) catchSignals() {
	signals := make(chan os.Signal, 8)
	proc.Notify(signals, unix.SIGCHLD, unix.SIGPIPE, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	go func() {
		for s := range signals {
			if sig, _ := s.(unix.Signal); sig != unix.SIGCHLD && sig != unix.SIGPIPE {
				a.stop.caught.Store(int32(sig))
			}
			_, _ = unix.Write(a.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		}
	}()
}

// send queues a message for the launcher. A failure shows at the next flush.
func (a *agent) send(message any) { _, _ = a.launcher.Write(proto.Encode(message)) }

// sendFor does so with a message from or about a rank.
func (a *agent) sendFor(r *rank, message any) {
	_, _ = a.launcher.Write(proto.Codec.Encode(frame.Envelope{Rank: r.id, Message: message}))
}

func (a *agent) fatal(err error) {
	a.send(proto.Fatal{Status: proto.StatusOf(err), Text: err.Error()})
	a.ending = true
}

func (a *agent) starting() bool {
	return a.starter != nil && !a.starter.Hold && !a.ending && len(a.ranks) < a.starter.Count
}

func (a *agent) startSome() {
	for n := 0; n < startBatch && a.starting(); n++ {
		r, input, err := a.starter.start(len(a.ranks))
		if err != nil {
			a.fatal(fmt.Errorf("cannot start rank %d: %w", a.starter.First+len(a.ranks), err))
			return
		}
		a.ranks, a.running[r.pid] = append(a.ranks, r), r
		if input != closed {
			a.input.fd = input
			a.send(proto.Taken{})
		}
	}
}

// timeout returns how many milliseconds the next poll may wait, and sets quit once nothing is left to wait for.
func (a *agent) timeout() int {
	switch {
	case a.stop.orphaned && time.Now().After(a.stop.deadline):
		a.quit = true
		return 0
	case a.starting():
		return 0
	case len(a.running) > 0 && a.stop.orphaned, len(a.running) == 0 && a.stillSaving():
		return int(linger.Milliseconds())
	case len(a.running) > 0 || ((a.starter == nil || a.starter.Hold) && !a.ending):
		return -1
	case a.idleAt.IsZero():
		a.idleAt = time.Now()
	}
	for _, r := range a.ranks {
		if left := linger - time.Since(a.idleAt); left > 0 && (r.outputs[proto.Stdout].fd != closed || r.outputs[proto.Stderr].fd != closed) {
			return int(left.Milliseconds()) + 1
		}
	}
	a.quit = true
	return 0
}

// step waits for something to happen, and deals with all that has.
func (a *agent) step() error {
	if a.launcher.Flush() != nil {
		a.loseLauncher()
		return nil
	}
	fds := a.polled[:0]
	watch := func(fd int, read, write bool) {
		p := unix.PollFd{Fd: closed}
		if read {
			p.Fd, p.Events = int32(fd), unix.POLLIN
		}
		if write {
			p.Fd, p.Events = int32(fd), p.Events|unix.POLLOUT
		}
		fds = append(fds, p)
	}
	for _, r := range a.ranks {
		watch(r.socket.fd, true, len(r.socket.queued) > 0)
		for _, o := range r.outputs {
			watch(o.fd, o.unwritten < proto.OutputWindow || a.stop.orphaned, false)
		}
	}
	watch(a.input.fd, false, len(a.input.queued) > 0)
	watch(a.wake, true, false)
	watch(0, !a.stop.orphaned, false)
	a.polled = fds
	if _, err := unix.Poll(fds, a.timeout()); err == unix.EINTR {
		return nil
	} else if err != nil {
		return fmt.Errorf("the agent cannot poll: %w", err)
	}

	ready := func() bool {
		is := fds[0].Revents != 0
		fds = fds[1:]
		return is
	}
	for _, r := range a.ranks {
		if ready() {
			_ = r.socket.flush()
			a.readSocket(r)
		}
		for stream := range proto.Streams {
			if ready() {
				a.readOutput(r, stream)
			}
		}
	}
	if ready() {
		a.flushInput()
	}
	if ready() {
		a.signalled()
	}
	if ready() {
		return a.readLauncher()
	}
	return nil
}

// read returns what fd holds now, in the agent's one buffer. A pseudo-terminal ends with an error, a pipe without.
func (a *agent) read(fd int) (data []byte, ended bool) {
	if fd == closed {
		return nil, false
	}
	n, err := unix.Read(fd, a.buf)
	if n <= 0 {
		return nil, err != unix.EAGAIN && err != unix.EINTR
	}
	return a.buf[:n], false
}

func (a *agent) readOutput(r *rank, stream int) int {
	o := &r.outputs[stream]
	data, ended := a.read(o.fd)
	if len(data) > 0 || (ended && o.midLine) {
		a.sendFor(r, proto.Output{Stream: stream, Data: data})
		o.unwritten, o.midLine = o.unwritten+len(data), !ended && data[len(data)-1] != '\n'
	}
	if ended {
		closeAll(o.fd)
		o.fd = closed
	}
	return len(data)
}

func (a *agent) readSocket(r *rank) int {
	data, ended := a.read(r.socket.fd)
	err := eachFrame(bootstrap.Requests, &r.partial, data, func(e frame.Envelope) error {
		switch m := e.Message.(type) {
		case bootstrap.Join:
			r.joined, r.leaving = m.PID, false
		case bootstrap.Leaving:
			r.leaving = true
		}
		a.sendFor(r, e.Message)
		return nil
	})
	if err != nil {
		a.fatal(fmt.Errorf("rank %d wrote something unexpected to descriptor %d: %w", r.id, bootFD, err))
	}
	if ended || err != nil {
		r.socket.close()
	}
	return len(data)
}

// eachFrame adds data to the start of a frame, and handles the frames that are now whole.
func eachFrame(codec frame.Codec, partial *[]byte, data []byte, handle func(frame.Envelope) error) error {
	*partial = append(*partial, data...)
	for {
		e, rest, err := codec.Cut(*partial)
		if err == nil && e.Message != nil {
			err = handle(e)
		}
		if *partial = rest; err != nil || len(rest) == 0 {
			*partial = nil
		}
		if err != nil || e.Message == nil {
			return err
		}
	}
}

// drain forwards what a rank has sent and written, whatever its windows say.
func (a *agent) drain(r *rank) {
	all := func(read func() int) {
		for n, total := 1, 0; n > 0 && total <= drainLimit; total += n {
			n = read()
		}
	}
	for stream := range proto.Streams {
		all(func() int { return a.readOutput(r, stream) })
	}
	all(func() int { return a.readSocket(r) })
}
