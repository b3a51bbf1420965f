// Package proto is what gexrun's processes must agree on: the arguments with which they start one another, the
// messages between the launcher and an agent, and the exit statuses. It does no I/O.
//
// Messages travel in the frames of package frame, whose header carries the wire version, so two releases of
// gexrun can tell that they differ.
package proto

import (
	"errors"
	"syscall"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/core/settings"
)

// The first arguments with which gexrun runs itself. A supervisor's two never change, so that a host's gexrun of
// another release gets far enough to report its version.
const (
	SupervisorMode = "--keeper"  // under ssh
	TaskMode       = "--carried" // under srun or mpirun
	AgentMode      = "--agent"
	WatchdogMode   = "--watchdog"
	BuilderMode    = "--builder"
)

// Silence is counted in heartbeats, not read from a clock, so that time spent stopped does not count.
const (
	Heartbeat  = 500 * time.Millisecond
	LoginBeats = int64(60 * time.Second / Heartbeat) // for a host that is being brought up
)

// Codec carries the messages between the launcher and an agent, and those that the agent relays for ranks. Where a
// message is about a rank, its envelope says which.
var Codec = bootstrap.Messages.With(
	Spec{}, Go{}, Signal{}, End{}, Input{}, Written{}, Resize{}, Kill{}, Probe{}, Program{}, Ping{},
	Hello{}, Ready{}, Output{}, Taken{}, Paused{}, State{}, Exit{}, Warning{}, Fatal{}, Finished{}, Stop{}, Gone{},
)

// Encode returns the frame of a message that is about no rank.
func Encode(message any) []byte { return Codec.Encode(frame.Envelope{Message: message}) }

// What the launcher sends an agent, after a [Spec].
type (
	Go      struct{ LocalFirst, LocalSize int } // start the ranks that are held, at this place among their machine's
	Signal  struct{ Signal syscall.Signal }     // for every rank
	End     struct{ Signal syscall.Signal }     // start no more ranks, and send them this
	Input   struct{ Data []byte }               // for rank 0; none means end of file
	Written struct{ Stream, Bytes int }         // of a rank's output
	Resize  struct{ Stream, Rows, Cols int }
	Kill    struct{ Regardless bool } // a rank, which is otherwise spared if it is ending by itself
	Probe   struct{}                  // answer with a State for each rank that has not ended
	Ping    struct{}                  // a heartbeat, which a remote agent sends back
	// Program is the next part of the file that a remote agent is to run for one of the Commands.
	Program struct {
		Command int
		Name    string
		Data    []byte
	}
)

// What an agent sends the launcher.
type (
	Hello    struct{}                        // from a remote agent, first of all
	Ready    struct{ Machine string }        // it could start the ranks that it holds; several agents may share a machine
	Stop     struct{ Signal syscall.Signal } // it has itself been asked to end
	Gone     struct{}                        // after End: a rank has ended, and so has any program that it started and that could call Init
	Taken    struct{}                        // rank 0's pipe has taken the last input
	Paused   struct{}                        // SIGTSTP has been sent
	State    struct{ Stopped bool }          // of a rank
	Warning  struct{ Text string }           // for the user
	Finished struct{}                        // no process is left, and all output has been sent
	// Output is what a rank has written. No data means end of file.
	Output struct {
		Stream int
		Data   []byte
	}
	// Exit says that a rank has ended with a status, or by a signal.
	Exit struct {
		Status int
		Signal syscall.Signal
		Killed bool // by a Kill
	}
	// Fatal says why the job cannot go on, and gexrun's exit status.
	Fatal struct {
		Status int
		Text   string
	}
)

// A rank's output streams.
const (
	Stdout = iota
	Stderr
	Streams
)

// IsStream reports whether a message names one of them.
func IsStream(stream int) bool { return stream >= 0 && stream < Streams }

const (
	ChunkSize    = 64 << 10      // the most input or output in one message
	OutputWindow = 2 * ChunkSize // an agent stops reading a stream that has this much unwritten
)

// A Command is what a block of ranks runs.
type Command struct {
	Path         string
	Args         []string // with the program's name first
	First, Count int
}

// Among returns the command's ranks within another block. There are none unless from is less than to.
func (c Command) Among(first, count int) (from, to int) {
	return max(c.First, first), min(c.First+c.Count, first+count)
}

// Spec tells an agent what to run.
type Spec struct {
	Commands     []Command // of the whole job, by rank
	Env          []string  // over the agent's own
	Size         int
	First, Count int  // this host's ranks
	CPUs         int  // bound to each; 0 leaves them unbound
	Merged       bool // both streams go to one file, so one pipe carries them and keeps their order
	Terminals    [Streams]Terminal
	Hold         bool          // start no rank before Go
	Grace        time.Duration // for which the ranks outlive the launcher, once the agent has sent Stop

	// Only a remote agent uses these.
	Dir     string // the working directory
	Ship    bool   // the host need not have Dir
	Silence int    // heartbeats without word from the launcher, after which the agent ends its ranks
}

// Terminal describes where one of the launcher's streams goes.
type Terminal struct {
	Is         bool
	Rows, Cols int
}

// PlaceVariables say where a rank is. They are set anew for each, also when gexrun runs inside another job's rank.
var PlaceVariables = []string{settings.Rank, settings.Size, settings.LocalRank, settings.LocalSize, settings.BootFD}

// The exit statuses that are gexrun's own. The last four are those of timeout(1) and the shell.
const (
	ExitFailed     = 1
	ExitUsage      = 2
	ExitTimeout    = 124
	ExitCannotRun  = 126
	ExitNotFound   = 127
	ExitSignalBase = 128
)

type exitError struct {
	status int
	error
}

// WithStatus returns err with the exit status that it calls for.
func WithStatus(status int, err error) error { return exitError{status, err} }

// StatusOf returns the exit status that err calls for.
func StatusOf(err error) int {
	if e, ok := errors.AsType[exitError](err); ok {
		return e.status
	}
	return ExitFailed
}
