package agent

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/sys/machine"
)

func (a *agent) readLauncher() error {
	data, ended := a.read(0)
	if ended {
		a.loseLauncher()
	}
	if a.remote != nil {
		a.remote.silent.Store(0)
	}
	if err := eachFrame(proto.Codec, &a.partial, data, a.handle); err != nil {
		return fmt.Errorf("the agent cannot understand the launcher: %w", err)
	}
	return nil
}

func (a *agent) handle(e frame.Envelope) error {
	switch m := e.Message.(type) {
	case proto.Spec:
		a.prepare(m)
	case proto.Go:
		if a.starter != nil {
			a.starter.release(m, a.warn)
		}
	case proto.Ping:
		a.send(m)
	case proto.Probe:
		a.reportStates()
	case proto.Program:
		if a.remote == nil || a.remote.dir == "" {
			return errors.New("there is no place for a program")
		}
		if !a.ending {
			if err := a.remote.store(m); err != nil {
				a.fatal(fmt.Errorf("cannot copy the program: %w", err))
			}
		}
	case proto.Signal:
		if a.remote != nil && (m.Signal == unix.SIGTSTP || m.Signal == unix.SIGCONT) {
			a.remote.paused.Store(m.Signal == unix.SIGTSTP)
		}
		a.signal(m.Signal)
		if m.Signal == unix.SIGTSTP {
			a.send(proto.Paused{})
		}
	case proto.End:
		a.end(m.Signal)
	case proto.Input:
		if len(m.Data) == 0 {
			a.input.close()
			break
		}
		a.input.queued = append(a.input.queued, m.Data)
		a.flushInput()
	default:
		return a.handleForRanks(e)
	}
	return nil
}

// prepare takes the spec, and checks all that can be checked before a rank starts.
func (a *agent) prepare(s proto.Spec) {
	var err error
	if a.remote != nil {
		err = a.remote.resolve(&s, a.warn)
	}
	if err == nil {
		a.starter, err = newStarter(s)
	}
	switch {
	case err != nil:
		a.fatal(err)
	case !s.Hold:
		a.starter.release(proto.Go{LocalSize: s.Count}, a.warn)
	case !a.ending:
		a.send(proto.Ready{Machine: machine.HostID().Machine()})
	}
}

func (a *agent) warn(text string) { a.send(proto.Warning{Text: text}) }

func (a *agent) handleForRanks(e frame.Envelope) error {
	ranks := a.ranks
	if e.Rank != bootstrap.Everyone {
		if a.starter == nil || e.Rank < a.starter.First || e.Rank >= a.starter.First+len(ranks) {
			return nil // it has not been started
		}
		ranks = ranks[e.Rank-a.starter.First:][:1]
	}
	if bootstrap.Messages.Has(e.Message) {
		encoded := bootstrap.Messages.Encode(e)
		for _, r := range ranks {
			r.socket.queued = append(r.socket.queued, encoded)
			_ = r.socket.flush() // a rank that is gone is reported when it is reaped
		}
		return nil
	}
	if len(ranks) != 1 || !ranks[0].handle(e.Message) {
		return fmt.Errorf("a %T that makes no sense", e.Message)
	}
	return nil
}

// handle reports whether the message was a valid command for one rank.
func (r *rank) handle(message any) bool {
	switch m := message.(type) {
	case proto.Kill:
		r.kill(m.Regardless)
	case proto.Written:
		if !proto.IsStream(m.Stream) {
			return false
		}
		r.outputs[m.Stream].unwritten -= m.Bytes
	case proto.Resize:
		if !proto.IsStream(m.Stream) {
			return false
		}
		if resize(r.outputs[m.Stream].fd, m.Rows, m.Cols); r.pid != 0 {
			_ = unix.Kill(-r.pid, unix.SIGWINCH)
		}
	default:
		return false
	}
	return true
}

// flushInput asks for more input once the pipe has taken the last. If rank 0 has closed it, none is asked for.
func (a *agent) flushInput() {
	if a.input.flush() != nil {
		a.input.close()
	} else if len(a.input.queued) == 0 {
		a.send(proto.Taken{})
	}
}
