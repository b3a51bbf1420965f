package agent

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/sys/machine"
)

const (
	// bootFD is a rank's socket to its agent. Shell scripts help themselves to descriptors up to 9.
	bootFD = 10
	// closed stands for a descriptor that is not open. poll skips it.
	closed = -1

	filesPerRank = 1 + proto.Streams
	spareFiles   = 32
)

// rank is one process that an agent has started.
type rank struct {
	id      int
	pid     int  // 0 once reaped
	group   int  // of processes, which has that id
	joined  int  // the process that last called Init, which a script may have started
	killed  bool // it was alive when it was expelled
	leaving bool // it waits in Close for the others
	gone    bool // the launcher has been sent that
	socket  pipe
	partial []byte // the start of a frame from the socket
	outputs [proto.Streams]output
}

// pipe is a non-blocking descriptor with what waits to be written to it.
type pipe struct {
	fd     int
	queued [][]byte
}

type output struct {
	fd        int
	unwritten int  // bytes sent that the launcher has not yet written
	midLine   bool // the last of them was no newline
}

// flush writes what the descriptor takes now, and drops the rest if its reader is gone.
func (p *pipe) flush() error {
	for len(p.queued) > 0 {
		n, err := unix.Write(p.fd, p.queued[0])
		if err == unix.EAGAIN || err == unix.EINTR {
			return nil
		} else if err != nil {
			p.queued = nil
			return err
		}
		if p.queued[0] = p.queued[0][n:]; len(p.queued[0]) == 0 {
			p.queued = p.queued[1:]
		}
	}
	return nil
}

func (p *pipe) close() {
	closeAll(p.fd)
	*p = pipe{fd: closed}
}

// starter starts one host's ranks. Its caller stays on one thread, because a child takes its CPUs from the thread
// that forks it, and gets its parent-death signal when that thread exits.
type starter struct {
	proto.Spec
	env     []string
	files   [bootFD + 1]uintptr // what a rank has that is not its own: no input, and the user's other descriptors
	allowed unix.CPUSet
	cpus    []int
	local   proto.Go
}

func newStarter(s proto.Spec) (*starter, error) {
	var limit unix.Rlimit
	need := uint64(s.Count*filesPerRank + spareFiles)
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err == nil && need > limit.Cur {
		return nil, fmt.Errorf("%d ranks need %d open files and the limit is %d: use fewer ranks, or raise ulimit -n",
			s.Count, need, limit.Cur)
	}
	st := &starter{Spec: s, env: proc.Overlay(os.Environ(), s.Env)}
	for fd := range st.files {
		st.files[fd] = ^uintptr(0)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			st.files[fd] = uintptr(fd)
		}
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", os.DevNull, err)
	}
	st.files[0] = uintptr(null)
	go growFileTable(null, int(need))
	if s.CPUs == 0 {
		return st, nil
	}
	if err := unix.SchedGetaffinity(0, &st.allowed); err != nil {
		return nil, fmt.Errorf("-c %d: listing the CPUs: %w", s.CPUs, err)
	}
	st.cpus = machine.CPUs()
	if s.CPUs > len(st.cpus) {
		return nil, proto.WithStatus(proto.ExitUsage, fmt.Errorf("-c %d: the job may use only %d CPUs", s.CPUs, len(st.cpus)))
	}
	return st, nil
}

// release lets the ranks start.
func (st *starter) release(local proto.Go, warn func(string)) {
	st.Hold, st.local = false, local
	slackenTimers(local.LocalSize / runtime.NumCPU())
	if local.LocalFirst == 0 && st.CPUs*local.LocalSize > len(st.cpus) {
		warn(fmt.Sprintf("-c %d with %d ranks asks for %d CPUs and there are %d, so ranks share them",
			st.CPUs, local.LocalSize, st.CPUs*local.LocalSize, len(st.cpus)))
	}
}

// growFileTable makes room for n descriptors. Each doubling of a threaded process's table waits out an RCU grace
// period, some 15 ms; this waits out one, while the first ranks start.
func growFileTable(open, n int) {
	if fd, err := unix.FcntlInt(uintptr(open), unix.F_DUPFD_CLOEXEC, n-1); err == nil {
		closeAll(fd)
	}
}

// start runs the agent's rank of that index. input is the way to its standard input, or closed.
func (st *starter) start(index int) (r *rank, input int, err error) {
	r, input = &rank{id: st.First + index}, closed
	files, local := st.files, st.local.LocalFirst+index
	var ours, theirs []int
	defer func() {
		closeAll(theirs...)
		if err != nil {
			closeAll(ours...)
		}
	}()
	share := func(our, their, as int) int {
		ours, theirs, files[as] = append(ours, our), append(theirs, their), uintptr(their)
		_, _ = unix.FcntlInt(uintptr(our), unix.F_SETFL, unix.O_NONBLOCK)
		return our
	}

	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, closed, err
	}
	r.socket.fd = share(ends[0], ends[1], bootFD)
	if r.id == 0 {
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return nil, closed, err
		}
		input = share(ends[1], ends[0], 0)
	}
	for stream := range proto.Streams {
		if stream == proto.Stderr && st.Merged {
			r.outputs[proto.Stderr].fd, files[2] = closed, files[1]
			break
		}
		if ends, err = st.outputEnds(r.id, stream); err != nil {
			return nil, closed, err
		}
		r.outputs[stream].fd = share(ends[0], ends[1], 1+stream)
	}

	if st.CPUs > 0 {
		var set unix.CPUSet
		for i := range st.CPUs {
			set.Set(st.cpus[(local*st.CPUs+i)%len(st.cpus)])
		}
		if err := unix.SchedSetaffinity(0, &set); err != nil {
			return nil, closed, fmt.Errorf("binding CPUs: %w", err)
		}
		defer func() { _ = unix.SchedSetaffinity(0, &st.allowed) }()
	}
	c := st.Commands[slices.IndexFunc(st.Commands, func(c proto.Command) bool { return r.id < c.First+c.Count })]
	r.pid, err = syscall.ForkExec(c.Path, c.Args, &syscall.ProcAttr{
		Files: files[:],
		Env: proc.Overlay(st.env, []string{
			settings.Rank + "=" + strconv.Itoa(r.id),
			settings.Size + "=" + strconv.Itoa(st.Size),
			settings.LocalRank + "=" + strconv.Itoa(local),
			settings.LocalSize + "=" + strconv.Itoa(st.local.LocalSize),
			settings.BootFD + "=" + strconv.Itoa(bootFD),
		}),
		// The parent-death signal is only for when the launcher and the agent are both killed.
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	})
	if err == syscall.ENOENT {
		return nil, closed, proto.WithStatus(proto.ExitNotFound, fmt.Errorf("%s or its interpreter: %w", c.Path, err))
	} else if err != nil {
		return nil, closed, proto.WithStatus(proto.ExitCannotRun, fmt.Errorf("%s: %w", c.Path, err))
	}
	r.group = r.pid
	return r, input, nil
}

// outputEnds gives rank 0 a terminal where the launcher has one and the host can make one, and otherwise a pipe.
func (st *starter) outputEnds(rank, stream int) (ends [2]int, err error) {
	if rank == 0 && st.Terminals[stream].Is {
		if ends, err = openPTY(st.Terminals[stream]); err == nil {
			return ends, nil
		}
	}
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC)
	return ends, err
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// slackenTimers makes the timers of processes that this thread starts coarser, in step with how many share a CPU.
// Each Go process has a thread that wakes every 20 µs while it is busy, and with 32 to a CPU those wake-ups take
// half of a job's start.
func slackenTimers(ranksPerCPU int) {
	const kernelDefault, most = 50 * time.Microsecond, 2 * time.Millisecond
	if ranksPerCPU > 2 {
		slack := min(2*kernelDefault*time.Duration(ranksPerCPU), most)
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // only speed depends on it
	}
}

// openPTY returns the ends of a pseudo-terminal that passes output through unchanged.
func openPTY(like proto.Terminal) (ends [2]int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return ends, err
	}
	_ = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0) // if it stays locked, the next call fails
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		closeAll(master)
		return ends, errno
	}
	mode, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err == nil {
		mode.Oflag &^= unix.OPOST
		err = unix.IoctlSetTermios(master, unix.TCSETS, mode)
	}
	if err != nil {
		closeAll(master, int(slave))
		return ends, err
	}
	resize(master, like.Rows, like.Cols)
	return [2]int{master, int(slave)}, nil
}

func resize(pty, rows, cols int) {
	_ = unix.IoctlSetWinsize(pty, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(rows), Col: uint16(cols)})
}
