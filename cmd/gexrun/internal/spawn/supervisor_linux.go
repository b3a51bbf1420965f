package spawn

import (
	"cmp"
	"crypto/ecdh"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/socket"
	"github.com/gogex/gogex/internal/bootstrap/secure"
	"github.com/gogex/gogex/internal/core/wire"
)

// acceptTimeout is how long a supervisor waits for a launcher that is still gathering the others.
const acceptTimeout = 10 * time.Minute

// contact tells the launcher how to reach a supervisor, which prints it after the marker. The line holds no secret, as
// srun and mpirun may carry it in clear: the key is agreed between this public key and the launcher's.
//
//	at WIRE-VERSION HOST ORDER PUBLIC-KEY ADDRESS...
type contact struct {
	host      string
	order     int // its rank, as mpirun counts
	key       []byte
	addresses []netip.AddrPort
}

// announce listens for the launcher that has the given public key, and returns the line of its contact.
func announce(host string, order int, launcher string) (listener *os.File, line string, key []byte, err error) {
	own := secure.NewPrivate()
	if key, err = agreeWith(own, launcher); err != nil {
		return nil, "", nil, fmt.Errorf("the launcher's public key: %w", err)
	}
	listener, addresses, err := listen()
	line = fmt.Sprintf("at %d %s %d %x", wire.Version, host, order, own.PublicKey().Bytes())
	for _, address := range addresses {
		line += " " + address.String()
	}
	return listener, line, key, err
}

func agreeWith(own *ecdh.PrivateKey, public string) ([]byte, error) {
	other, err := hex.DecodeString(public)
	if err != nil {
		return nil, err
	}
	return secure.Agree(own, other)
}

func parseContact(line string, own *ecdh.PrivateKey) (contact, error) {
	words := strings.Fields(line)
	if len(words) < 5 || len(words) > 5+maxAddresses || words[0] != "at" || words[1] != strconv.Itoa(wire.Version) {
		return contact{}, errors.New("a host's gexrun is of another version, or its output was changed on the way")
	}
	changed := fmt.Errorf("the output of the gexrun on %s was changed on the way", words[2])
	key, err := agreeWith(own, words[4])
	if err != nil {
		return contact{}, changed
	}
	n := contact{host: words[2], key: key}
	n.order, _ = strconv.Atoi(words[3])
	for _, word := range words[5:] {
		address, err := netip.ParseAddrPort(word)
		if err != nil {
			return contact{}, changed
		}
		n.addresses = append(n.addresses, address)
	}
	return n, nil
}

// RunTask is a supervisor that srun or mpirun has started. It tells the launcher where to connect, and relays
// between that connection and the agent.
func RunTask(spawner, launcher, dir string) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	if spawner == Slurm {
		host = cmp.Or(os.Getenv("SLURMD_NODENAME"), host)
	}
	_, rank := firstSet("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
	order, _ := strconv.Atoi(rank)
	listener, line, key, err := announce(host, order, launcher)
	if err != nil {
		return fmt.Errorf("%s: %w", host, err)
	}
	fmt.Printf("%s %s\n", marker, line)
	deadline := time.Now().Add(acceptTimeout)
	s, err := accept(listener, key, deadline)
	if err != nil {
		return fmt.Errorf("%s: waiting for the launcher: %w", host, err)
	}
	_ = s.socket.SetDeadline(deadline)
	if await(s) != nil {
		return nil // another supervisor serves this host, or the job is off
	}
	_ = s.socket.SetDeadline(time.Time{})
	// The launcher judges the job. Any status but 0 would have srun or mpirun end the other hosts in its own way.
	if err := serve(s, dir); err != nil {
		fmt.Fprintf(os.Stderr, "gexrun: %s: %v\n", host, err)
	}
	return nil
}

func serve(s *tcpConn, dir string) error {
	inherited, _ := os.ReadDir("/proc/self/fd") // such as PMI_FD
	for _, entry := range inherited {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	cmd := agentCommand(dir)
	cmd.Env = without(os.Environ(), taskVariables, shapeVariables)
	from, to, err := os.Pipe() // StdoutPipe would be closed by Wait, with output unread
	if err != nil {
		return err
	}
	cmd.Stdout = to
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := errors.Join(startAgent(cmd), to.Close()); err != nil {
		return err
	}
	hungUp := make(chan struct{})
	go func() {
		_, _ = io.Copy(in, s)
		_ = in.Close()
		_, _ = io.Copy(io.Discard, s)
		close(hungUp)
	}()
	go func() {
		_, _ = io.Copy(s, from)
		_ = from.Close()
		// Closing the socket with input unread could discard output that is still on its way.
		socket.Control(s.socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) })
	}()
	if err := cleanUp(cmd.Wait()); err != nil {
		return err
	}
	<-hungUp
	return nil
}

// RunSupervisor does for an agent under ssh what the launcher does for a local one: when the agent ends, however it
// does, it kills what is left. dir takes the program's copy.
func RunSupervisor(dir string) error {
	cmd := agentCommand(dir)
	cmd.Stdin, cmd.Stdout = os.Stdin, os.Stdout
	if err := startAgent(cmd); err != nil {
		return err
	}
	return cleanUp(cmd.Wait())
}

// startAgent passes on a request to stop, which must not end the supervisor while the ranks save their work.
func startAgent(cmd *exec.Cmd) error {
	signals := make(chan os.Signal, 1)
	proc.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Process.Signal(<-signals) }()
	return nil
}

// agentCommand also makes this process a subreaper. If it cannot, starting the command fails.
func agentCommand(dir string) *exec.Cmd {
	cmd := proc.Self(proto.AgentMode, dir)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
	cmd.Err = cmp.Or(cmd.Err, proc.BecomeSubreaper())
	return cmd
}

// cleanUp takes the end of an agent.
func cleanUp(err error) error {
	if proc.KillDescendants(); err != nil {
		return fmt.Errorf("the agent: %w", err)
	}
	return nil
}
