package spawn

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/ecdh"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/internal/bootstrap/secure"
	"github.com/gogex/gogex/internal/core/settings"
)

// taskSpawner runs srun or mpirun once, to start a supervisor on each host. Their input reaches one task or all, and
// mpirun may alter or drop it, so frames go over TCP:
//
//	launcher                               each task
//	srun ... /bin/sh -c SCRIPT      →      SCRIPT has a fresh public key; with -ship, gexrun comes on srun's input
//	                                ←      on its output: the marker and a contact, with a port and another public key
//	an encrypted connection         →      closed again, if another supervisor serves that host
//	one byte                        →      the supervisor starts the agent
//	                                ←      the agent's hello
//	the program, in frames          →      with -ship, or if gexrun has built it
type taskSpawner struct {
	Config
	planned []Host   // nil if mpirun is to choose them
	command []string // up to the program that it runs
	tasks   int      // how many it starts
	copies  Copies

	key      *ecdh.PrivateKey
	watchdog *Conn
	output   Tail
	ended    chan struct{} // closed at the end of its output
	hosts    map[string]*tcpConn
}

func newTaskSpawner(config Config, hosts []Host) (*taskSpawner, error) {
	c := &taskSpawner{Config: config, planned: hosts, key: secure.NewPrivate(), ended: make(chan struct{}), hosts: map[string]*tcpConn{}}
	program, variable, remedy := "srun", settings.SrunOptions, "add Slurm's commands to PATH, or give -spawner local or ssh"
	if c.Name == MPI {
		_, named := firstSet(settings.MpirunCommand)
		program, variable = cmp.Or(named, "mpirun"), settings.MpirunOptions
		remedy = fmt.Sprintf("set %s to a program with no arguments, which belong in %s", settings.MpirunCommand, variable)
	}
	if _, err := exec.LookPath(program); err != nil {
		return nil, fmt.Errorf("-spawner %s: %w; %s", c.Name, err, remedy)
	}
	text := os.Getenv(variable)
	extra, err := shellquote.Split(text)
	if err != nil {
		return nil, fmt.Errorf("%s=%q: %w", variable, text, err)
	}
	if strings.Contains(text, "-bind-to") || strings.Contains(text, "-cpu-bind") {
		return nil, fmt.Errorf("%s=%q would bind all the ranks of a host to the CPUs of one; use gexrun's -c", variable, text)
	}
	var names, slots []string
	for _, h := range hosts {
		if h.Port != 0 {
			return nil, fmt.Errorf("%s has a port, which only ssh can use: drop it, or give -spawner ssh", h.Name)
		}
		names, slots = append(names, h.Name), append(slots, fmt.Sprintf("%s:%d", h.Name, h.Count))
	}
	if c.Name == Slurm {
		var options []string
		options, c.tasks = c.Allocation.step(names)
		c.command = slices.Concat([]string{program}, options, extra)
		return c, nil
	}
	// One process for each rank, so that mpirun's own rules say how many each host gets.
	c.tasks = c.Ranks
	c.command = slices.Concat([]string{program}, extra, []string{"--bind-to", "none", "-n", fmt.Sprint(c.tasks)})
	if hosts != nil {
		c.command = append(c.command, "-host", strings.Join(slots, ","))
	}
	return c, nil
}

func (c *taskSpawner) Describe() string {
	return "start an agent on each host with " + shellquote.Join(c.command...)
}

func (c *taskSpawner) Parallel() int { return DefaultParallel }

func (c *taskSpawner) start() error {
	self, _ := os.Executable() // if it is unknown, the watchdog cannot start
	script, err := supervisorScript(c.Ship, len(c.copies) > 0, fmt.Sprintf("%s %s %x", proto.TaskMode, c.Name, c.key.PublicKey().Bytes()))
	if err != nil {
		return err
	}
	input := os.DevNull
	if c.Ship {
		input = runningExecutable
	}
	// scancel's signals reach the shell too, which has a directory to remove.
	cmd := proc.Self(slices.Concat([]string{proto.WatchdogMode, input}, c.command,
		[]string{"/bin/sh", "-c", "g=$1; trap : USR1 USR2; " + script, "sh", self})...)
	if cmd.Env = without(os.Environ(), stepVariables, pmiVariables); c.Name == Slurm {
		cmd.Env = without(cmd.Env, shapeVariables, streamVariables)
	}
	cmd.Stderr = &c.output
	c.watchdog, err = Start(cmd)
	return err
}

func (c *taskSpawner) Connect(h Host) (*Conn, error) {
	s := c.hosts[h.Name]
	return &Conn{In: s, Out: s, Stderr: &c.output, Greet: c.greet}, nil
}

// Stop ignores how srun or mpirun exits, as the agents have said how the job went.
func (c *taskSpawner) Stop() { _ = c.stop() }

// stop lets the supervisors go, and waits for srun or mpirun to exit.
func (c *taskSpawner) stop() error {
	for _, s := range c.hosts {
		_ = s.Close()
	}
	_ = c.watchdog.In.Close()
	<-c.ended
	return c.watchdog.Cmd.Wait()
}

// maxDials bounds the supervisors being dialed at once, each on all its addresses.
const maxDials = 64

// arrival is a supervisor that has been reached, or why one has not.
type arrival struct {
	contact
	conn *tcpConn
	err  error
}

// Start runs srun or mpirun, and connects to one supervisor on each host.
func (c *taskSpawner) Start(copies Copies, timeout <-chan time.Time) ([]Host, error) {
	c.copies = copies
	if err := c.start(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	arrivals := make(chan arrival)
	go c.readContacts(ctx, arrivals)
	contacts, err := c.collect(arrivals, timeout)
	cancel()
	var hosts []Host
	if err == nil {
		hosts, err = c.arrange(contacts)
	}
	if err == nil {
		return hosts, nil
	}
	if !errors.Is(err, io.EOF) {
		_, _ = c.watchdog.In.Write([]byte{0})
	}
	if state := c.stop(); errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s ended when %d of its %d processes had started: %w",
			c.command[0], len(contacts), c.tasks, cmp.Or(state, errors.New("exit status 0")))
	}
	return nil, fmt.Errorf("%w%s", err, &c.output)
}

func (c *taskSpawner) collect(arrivals <-chan arrival, timeout <-chan time.Time) (contacts []contact, err error) {
	for len(contacts) < c.tasks {
		select {
		case a := <-arrivals:
			if a.err != nil {
				return contacts, a.err
			}
			if contacts = append(contacts, a.contact); c.hosts[a.host] == nil {
				c.hosts[a.host] = a.conn
			} else {
				_ = a.conn.Close()
			}
		case <-c.ended:
			return contacts, io.EOF
		case <-time.After(c.Patience):
			return contacts, fmt.Errorf("%s has started %d of its %d processes, and none for %v (GEX_JOIN_TIMEOUT)",
				c.command[0], len(contacts), c.tasks, c.Patience)
		case <-timeout:
			return contacts, proto.WithStatus(proto.ExitTimeout, fmt.Errorf("timeout: %s has started %d of its %d processes after %v",
				c.command[0], len(contacts), c.tasks, c.Timeout))
		}
	}
	return contacts, nil
}

// readContacts dials each supervisor that the output of srun or mpirun names, and keeps the rest for errors.
func (c *taskSpawner) readContacts(ctx context.Context, arrivals chan<- arrival) {
	defer close(c.ended)
	self, _ := os.Hostname()
	dials := make(chan struct{}, maxDials)
	report := func(a arrival) {
		select {
		case arrivals <- a:
		case <-ctx.Done():
			if a.conn != nil {
				_ = a.conn.Close()
			}
		}
	}
	for from := bufio.NewReaderSize(c.watchdog.Out, proto.ChunkSize); ; {
		line, err := from.ReadSlice('\n')
		noise, rest, marked := bytes.Cut(line, []byte(marker))
		if !marked {
			_, _ = c.output.Write(noise)
		}
		switch answer := string(bytes.TrimSpace(rest)); {
		case !marked, answer == "send", answer == "run":
		case answer == "missing" && c.Name == MPI:
			path, _ := os.Executable()
			report(arrival{err: proto.WithStatus(proto.ExitNotFound, fmt.Errorf("a host has no gexrun at %s or in PATH; install it there", path))})
		case refusal(answer) != nil:
			report(arrival{err: fmt.Errorf("cannot start on a host: %w", refusal(answer))})
		case strings.HasPrefix(answer, "at "):
			n, err := parseContact(answer, c.key)
			if err != nil {
				report(arrival{err: err})
				break
			}
			if n.host != self && n.host != os.Getenv("SLURMD_NODENAME") {
				n.addresses = slices.DeleteFunc(n.addresses, func(a netip.AddrPort) bool { return a.Addr().IsLoopback() })
			}
			dials <- struct{}{}
			go func() {
				conn, err := dial(ctx, n.addresses, n.key)
				if <-dials; err != nil {
					err = fmt.Errorf("cannot connect to the agent on %s: %w; let this host open TCP connections to it, "+
						"or use -spawner ssh", n.host, err)
				}
				report(arrival{n, conn, err})
			}()
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

// arrange gives each host its ranks. mpirun's hosts get one for each supervisor, in the user's order or else in its own.
func (c *taskSpawner) arrange(contacts []contact) ([]Host, error) {
	if c.Name == Slurm {
		spare := maps.Clone(c.hosts)
		for _, h := range c.planned {
			if c.hosts[h.Name] == nil {
				return nil, fmt.Errorf("srun started no task on %s", h.Name)
			}
			delete(spare, h.Name)
		}
		for _, conn := range spare {
			_ = conn.Close()
		}
		return c.planned, nil
	}
	position, counts := map[string]int{}, map[string]int{}
	for i, h := range c.planned {
		position[h.Name] = i - len(c.planned)
	}
	slices.SortFunc(contacts, func(a, b contact) int {
		return cmp.Or(cmp.Compare(position[a.host], position[b.host]), cmp.Compare(a.order, b.order), cmp.Compare(a.host, b.host))
	})
	for _, n := range contacts {
		counts[n.host]++
	}
	var hosts []Host
	first := 0
	for _, n := range contacts {
		if count := counts[n.host]; count > 0 {
			hosts, first = append(hosts, Host{Name: n.host, First: first, Count: count, Remote: true}), first+count
			delete(counts, n.host)
		}
	}
	return hosts, nil
}

func (c *taskSpawner) greet(to io.Writer, from *bufio.Reader) error {
	if err := proceed(to); err != nil {
		return err
	}
	return c.copies.send(to, from)
}

// spawnerGrace is how long srun or mpirun has to exit by itself, and then again after SIGTERM.
const spawnerGrace = 3 * time.Second

// RunWatchdog runs srun or mpirun with a file as its input, and ends it once the watchdog's own input has ended. A
// parent-death signal would have it kill the supervisors before they had cleaned up. A byte of input skips the first grace.
func RunWatchdog(input string, argv []string) (status int, err error) {
	proc.Notify(make(chan os.Signal, 1), unix.SIGTERM, unix.SIGINT, unix.SIGHUP) // what signals the whole job gives it time to save
	ctx := proc.Lifeline(spawnerGrace)
	if err := proc.BecomeSubreaper(); err != nil {
		return 0, err
	}
	defer proc.KillDescendants()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(unix.SIGTERM) }, spawnerGrace
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
	if cmd.Stdin, err = os.Open(input); err != nil {
		return 0, err
	}
	if err = cmd.Run(); cmd.ProcessState != nil && cmd.ProcessState.Exited() {
		return cmd.ProcessState.ExitCode(), nil
	}
	return 0, err
}
