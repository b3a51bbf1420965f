// Package testnet makes a network of several hosts on one machine, for tests and benchmarks. It needs root.
//
// Hosts are named a, b, c and so on. Each has its own network, mount and UTS namespaces, /dev/shm and sshd, and is
// joined to one bridge by its eth0. On any host, a plain "ssh b" logs in as root.
//
// All of it lies within one outer set of namespaces, which has no way out. No packet leaves, no file of the machine
// is changed, and the kernel kills every process in it when its owner closes it or dies.
package testnet

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// Options describes a network. The zero value gives two IPv4 hosts with an MTU of 1500.
type Options struct {
	Hosts    int                 // at most 26
	IPv6Only bool                // the hosts have no IPv4 address but loopback's
	MTU      map[string]int      // by host, at most 9000
	Hide     map[string][]string // by host, directories that are empty there, and writable
	// DeadEnd gives each host an interface, dead0, that comes first, has a larger MTU and reaches nobody. It has an
	// address of its own on 172.17.0.0/16, and 172.17.0.1 as every other host does.
	DeadEnd bool
	// SecondLink gives each host an eth1 on 10.78.0.0/24, which no name resolves to and no fault touches.
	SecondLink bool
	// Segment splits GSO batches before they leave a host, as a real card does. Otherwise a batch crosses whole,
	// whatever the MTU, and is lost, duplicated and counted as one datagram.
	Segment bool
	// Delay, plus or minus Jitter, is added each way between host a and the others. Jitter reorders packets.
	// That link carries no more than 1500 bytes.
	Delay, Jitter time.Duration
}

// Network is a running test network.
type Network struct {
	options Options
	hosts   []string
	outer   *exec.Cmd
	life    io.Closer      // the first process exits at the end of this pipe
	proc    string         // the network's /proc, as seen from outside
	sshd    map[string]int // by host, the process that holds its namespaces
	own     []int          // the processes that make up the network
}

//go:embed setup.sh
var setup string

// tools maps each program that a network needs to its Debian package.
var tools = map[string]string{
	"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "tc": "iproute2", "nft": "nftables",
	"sshd": "openssh-server", "ssh": "openssh-client", "vde_switch": "vde-switch", "wirefilter": "vde-wirefilter",
}

const adminPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

// Available says what this machine lacks for a test network, if anything.
func Available() error {
	if err := testenv.Installed(tools); err != nil {
		return err
	}
	if out, err := exec.Command("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "true").CombinedOutput(); err != nil {
		return fmt.Errorf("run as root, with the right to make namespaces: %w: %s", err, out)
	}
	return nil
}

// New starts a network that lasts for a test.
func New(t testing.TB, options Options) *Network {
	t.Helper()
	testenv.Linux(t)
	if err := Available(); err != nil {
		testenv.Missing(t, "a test network", err.Error())
	}
	n, err := Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

// Start makes a network. The context bounds only the start.
func Start(ctx context.Context, options Options) (*Network, error) {
	options.Hosts = cmp.Or(options.Hosts, 2)
	if options.Hosts < 1 || options.Hosts > 26 {
		return nil, fmt.Errorf("testnet: %d hosts; want 1 to 26", options.Hosts)
	}
	if err := Available(); err != nil {
		return nil, fmt.Errorf("testnet: %w", err)
	}
	n := &Network{options: options, sshd: map[string]int{}}
	for i := range options.Hosts {
		n.hosts = append(n.hosts, string(rune('a'+i)))
	}
	if err := n.start(ctx); err != nil {
		return nil, fmt.Errorf("testnet: %w", errors.Join(err, n.Close()))
	}
	return n, nil
}

func (n *Network) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// The first process tells its id as the machine knows it, and then only reaps orphans.
	n.outer = exec.Command("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "bash", "--norc", "-ec",
		`read -r pid _ </proc/self/stat; mount -t proc proc /proc; echo "$pid"; read -r _ || true`)
	n.outer.Env, n.outer.Dir, n.outer.Stderr = []string{adminPath}, "/", os.Stderr
	var err error
	if n.life, err = n.outer.StdinPipe(); err != nil {
		return err
	}
	out, err := n.outer.StdoutPipe()
	if err != nil {
		return err
	}
	if err := n.outer.Start(); err != nil {
		return err
	}
	var first int
	if _, err := fmt.Fscanln(bufio.NewReader(out), &first); err != nil {
		return fmt.Errorf("making the namespaces: %w", err)
	}
	n.proc = fmt.Sprintf("/proc/%d/root/proc", first)
	if _, err := n.administer(ctx, setup+n.plan(), "bash", "-s"); err != nil {
		return err
	}
	for _, host := range n.hosts {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/root/run/testnet/%s.pid", first, host))
		if err == nil {
			n.sshd[host], err = strconv.Atoi(strings.TrimSpace(string(text)))
		}
		if err != nil {
			return err
		}
	}
	n.AdoptDaemons()
	_, err = n.administer(ctx, n.counterRules(), "nft", "-f", "-")
	return err
}

// plan returns the calls to the functions of setup.sh that make this network.
func (n *Network) plan() string {
	var plan strings.Builder
	call := func(words ...string) { plan.WriteString(shellquote.Join(words...) + "\n") }
	o := n.options
	call("make_bridge")
	call("make_keys")
	if o.SecondLink {
		call("add_bridge", "second")
	}
	for i, host := range n.hosts {
		call("make_host", host, n.Address(host))
		if o.DeadEnd {
			call("add_dead_end", host, fmt.Sprint(2+i))
		}
		call("connect", host, n.Address(host), fmt.Sprint(cmp.Or(o.MTU[host], 1500)), fmt.Sprint(o.Segment))
		if o.SecondLink {
			call("add_second_link", host, fmt.Sprint("10.78.0.", 1+i))
		}
	}
	if o.Delay > 0 {
		call("delay", "a", fmt.Sprintf("%g+%g", o.Delay.Seconds()*1e3, o.Jitter.Seconds()*1e3), fmt.Sprint(o.Jitter > 0))
	}
	for _, host := range n.hosts {
		call(append([]string{"boot", host}, o.Hide[host]...)...)
	}
	for _, host := range n.hosts {
		call("await", "/run/testnet/"+host+".pid")
	}
	return plan.String()
}

// administer runs a program beside the bridge, outside every host.
func (n *Network) administer(ctx context.Context, input string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "nsenter", slices.Concat(n.namespaces(1), []string{"--"}, argv)...)
	cmd.Env, cmd.Stdin, cmd.WaitDelay = []string{adminPath}, strings.NewReader(input), time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return string(out), nil
}

// namespaces returns the flags with which nsenter joins a process of the network.
func (n *Network) namespaces(pid int) []string {
	dir := fmt.Sprintf("%s/%d/ns/", n.proc, pid)
	return []string{"--net=" + dir + "net", "--mount=" + dir + "mnt", "--uts=" + dir + "uts", "--pid=" + dir + "pid"}
}

// Close kills every process in the network. It returns once they are gone, so wait for commands first.
func (n *Network) Close() error {
	if n.outer == nil || n.outer.Process == nil || n.outer.ProcessState != nil {
		return nil
	}
	_ = n.life.Close()
	return n.outer.Wait()
}

// Hosts returns the hosts' names.
func (n *Network) Hosts() []string { return slices.Clone(n.hosts) }

// Address returns that of a host's eth0: 10.77.0.1 or fd77::1 for a, and so on.
func (n *Network) Address(host string) string {
	number := slices.Index(n.hosts, host) + 1
	if number == 0 {
		panic(fmt.Sprintf("testnet: no host %q among %v", host, n.hosts))
	}
	if n.options.IPv6Only {
		return fmt.Sprintf("fd77::%d", number)
	}
	return fmt.Sprintf("10.77.0.%d", number)
}
