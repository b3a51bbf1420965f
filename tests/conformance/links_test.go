package conformance

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/testing/testnet"
	"github.com/gogex/gogex/mk"
)

// bulkOnRequest has rank 0 put as many MiB to the last rank as each line of its input says. It reads the last of them back,
// and then prints its counts of datagrams.
func bulkOnRequest(ctx context.Context, c *gex.Client) error {
	const size = 1 << 20
	far, back := must(gex.Alloc[byte](ctx, c.World(), mk.Host, size)).At(c.Size()-1, 0), make([]byte, size)
	for round, count := 0, 0; c.Rank() == 0; round++ {
		if _, err := fmt.Fscanln(os.Stdin, &count); err != nil {
			break
		}
		batch, data := c.NewBatch(), pattern(size, round)
		for range count {
			gex.PutNBI(batch, far, data)
		}
		if ok(errors.Join(batch.Wait(ctx), gex.Get(c, back, far))); !bytes.Equal(back, data) {
			return errors.New("the data came back changed")
		}
		fmt.Printf("%+v\n", c.Stats().Datagrams)
	}
	return c.World().Barrier(ctx)
}

// A bulkJob runs that program from host a to host b.
type bulkJob struct {
	t       *testing.T
	network *testnet.Network
	in      io.Writer
	out     *bufio.Reader
	counts  string // the latest
	end     func()
}

func startBulk(t *testing.T, config configuration, network *testnet.Network) *bulkJob {
	cmd, stderr := launch(deadline(t), t, config, config.sizes[0], "bulk"), new(strings.Builder)
	in := must(cmd.StdinPipe())
	j := &bulkJob{t: t, network: network, in: in, out: bufio.NewReader(must(cmd.StdoutPipe()))}
	cmd.Stderr = stderr
	ok(cmd.Start())
	j.end = func() {
		if _ = in.Close(); cmd.Wait() != nil {
			t.Errorf("%v\n%s", cmd.ProcessState, stderr)
		}
	}
	return j
}

// put returns the bytes that left host a meanwhile, by eth0 and by eth1.
func (j *bulkJob) put(mebibytes int) (first, second int) {
	j.t.Helper()
	first, second = must(j.network.Sent("a", "eth0")), must(j.network.Sent("a", "eth1"))
	_, err := fmt.Fprintln(j.in, mebibytes)
	if err == nil {
		j.counts, err = j.out.ReadString('\n')
	}
	if err != nil {
		j.t.Fatalf("the job has ended: %v", err)
	}
	return must(j.network.Sent("a", "eth0")) - first, must(j.network.Sent("a", "eth1")) - second
}

// awaitFirstLink sends so many MiB at a time, until the data takes eth0.
func (j *bulkJob) awaitFirstLink(mebibytes int) {
	j.t.Helper()
	for began := time.Now(); time.Since(began) < 20*time.Second; {
		if first, second := j.put(mebibytes); first > 9*second {
			return
		}
	}
	j.t.Error("the faulty link has kept the data")
}

// awaitSecondLink sends until the data takes eth1.
func (j *bulkJob) awaitSecondLink() {
	j.t.Helper()
	for began, mebibytes := time.Now(), 0; time.Since(began) < 20*time.Second; mebibytes += 4 {
		if first, second := j.put(4); second > 9*first {
			j.t.Logf("the fast link is used after %d MiB", mebibytes)
			return
		}
	}
	j.t.Fatal("the fast link is still not used")
}

// twoLinks returns two hosts whose names resolve to a link of 100 Mbit/s, and which have a fast one too. Both claim the same speed.
func twoLinks(t *testing.T, env ...string) (configuration, *testnet.Network) {
	config, network := across("", cluster{ranks: []int{1, 1}, options: testnet.Options{SecondLink: true}}, env...).place(t)
	for _, host := range network.Hosts() {
		ok(network.Bottleneck(t.Context(), host, 100))
	}
	return config, network
}

func TestBulkDataTakesTheFastLink(t *testing.T) {
	config, network := twoLinks(t)
	for run := range 10 {
		j := startBulk(t, config, network)
		slow, fast := j.put(64)
		j.end()
		if t.Logf("run %d: %.1f %% took the fast link", run, 100*float64(fast)/float64(slow+fast)); fast < 9*slow {
			t.Errorf("%d bytes took the slow link, and %d the fast one", slow, fast)
		}
		if !strings.Contains(j.counts, "Foreign:0 Corrupt:0") {
			t.Errorf("the counts are %s", j.counts)
		}
	}
}

func TestFasterLinkWinsAmongOthers(t *testing.T) {
	for name, c := range map[string]struct {
		slow      int    // Mbit/s
		fast, env string // how host a shapes eth1
	}{
		"a short queue": {100, "rate 1gbit burst 128k limit 128k", "GEX_UDP_BUFFER=4M"},
		"a shorter one": {100, "rate 1gbit burst 32k limit 64k", "GEX_UDP_BUFFER=4M"},
		"small sockets": {100, "rate 10gbit burst 1m limit 4m", "GEX_UDP_BUFFER=208K"},
		"a gigabit":     {1000, "rate 100gbit burst 10m limit 10m", "GEX_UDP_BUFFER=4M"},
	} {
		t.Run(name, func(t *testing.T) {
			config, network := across("", cluster{ranks: []int{1, 1}, options: testnet.Options{SecondLink: true}}, c.env).place(t)
			ok(network.Bottleneck(t.Context(), "b", c.slow))
			ok(network.Command(t.Context(), "a", "sh", "-c", "tc qdisc replace dev eth1 root tbf "+c.fast).Run())
			j := startBulk(t, config, network)
			defer j.end()
			j.awaitSecondLink()
		})
	}
}

// The slow link passes a burst as fast as the other, so it gets trials.
func TestSlowLinkWithAShortQueueGetsLittle(t *testing.T) {
	t.Parallel()
	config, network := across("", cluster{ranks: []int{1, 1}, options: testnet.Options{SecondLink: true}}).place(t)
	ok(network.Command(t.Context(), "a", "sh", "-ec", `tc qdisc replace dev eth0 root tbf rate 10mbit burst 64k limit 16k
		tc qdisc replace dev eth1 root tbf rate 500mbit burst 64k limit 4m`).Run())
	j := startBulk(t, config, network)
	defer j.end()
	if slow, fast := j.put(128); fast < 9*slow {
		t.Errorf("%d bytes took the slow link, and %d the fast one", slow, fast)
	}
}

func TestLinkThatSlowsDownIsLeft(t *testing.T) {
	t.Parallel()
	config, network := twoLinks(t)
	j := startBulk(t, config, network)
	defer j.end()
	j.awaitSecondLink()
	j.put(256)
	ok(network.Command(t.Context(), "a", "sh", "-c", "tc qdisc replace dev eth1 root tbf rate 10mbit burst 128k latency 20ms").Run())
	j.awaitFirstLink(2)
}

// The faulty link looks the better one, by its MTU.
func TestLossyLinkIsLeft(t *testing.T) {
	for _, percent := range []int{15, 85} {
		t.Run(fmt.Sprint(percent), func(t *testing.T) {
			t.Parallel()
			options := testnet.Options{SecondLink: true, MTU: map[string]int{"a": 1400, "b": 1400}}
			config, network := across("", cluster{ranks: []int{1, 1}, options: options}).place(t)
			for _, host := range network.Hosts() {
				ok(network.Command(t.Context(), host, "nft", fmt.Sprintf(`add table inet n; add chain inet n p { type filter hook input priority 0; }
					add rule inet n p iifname eth1 meta l4proto udp numgen random mod 100 < %d drop`, percent)).Run())
			}
			j := startBulk(t, config, network)
			defer j.end()
			j.awaitFirstLink(16)
		})
	}
}

func TestFastLinkGoesAndComes(t *testing.T) {
	for name, set := range map[string]func(t *testing.T, network *testnet.Network, up bool){
		"far cable": func(t *testing.T, network *testnet.Network, up bool) { ok(network.SetSecondLink(t.Context(), "b", up)) },
		"own interface": func(t *testing.T, network *testnet.Network, up bool) {
			ok(network.Command(t.Context(), "a", "ip", "link", "set", "eth1", map[bool]string{false: "down", true: "up"}[up]).Run())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, network := twoLinks(t)
			ok(network.SetSecondLink(t.Context(), "b", false)) // so that it is first seen while the job runs
			j := startBulk(t, config, network)
			defer j.end()
			j.put(1)
			ok(network.SetSecondLink(t.Context(), "b", true))
			for round := range 3 {
				j.awaitSecondLink()
				set(t, network, false)
				if slow, _ := j.put(2); slow < 2<<20 {
					t.Fatalf("round %d: only %d bytes took the link that is up", round, slow)
				}
				set(t, network, true)
			}
		})
	}
}

// Host a is told to use eth0, but host b offers both links, and a's routes lead by eth1.
func TestNamedInterfaceIsBound(t *testing.T) {
	for name, c := range map[string]struct{ filter, change string }{
		"by name":    {"eth0", "ip address add 10.79.0.1/24 dev eth0; ip -6 address add fd79::1/64 dev eth0"},
		"by address": {"10.77.0.1", "true"},
		// Then the kernel's own choice for b's first address is eth1 too.
		"on one subnet": {"eth0", "ip address add 10.77.0.101/24 dev eth1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, network := across("", cluster{ranks: []int{2, 1}, options: testnet.Options{SecondLink: true}}, "GEX_CONDUIT=udp").place(t)
			config.around = []string{"sh", "-c", `[ "$(uname -n)" = b ] || export GEX_UDP_INTERFACE=` + c.filter + `; exec "$0" "$@"`}
			on := func(script string) string {
				return string(must(network.Command(t.Context(), "a", "sh", "-ec", script).Output()))
			}
			on(c.change + "; ip route add 10.77.0.2/32 dev eth1 src 10.77.0.1")
			j := startBulk(t, config, network)
			defer j.end()
			if first, second := j.put(16); first < 16<<20 || second > 64<<10 { // ssh takes the route
				t.Errorf("%d bytes left by eth0, and %d by eth1", first, second)
			}
			for socket := range strings.Lines(on("ss -Huan")) {
				if local := strings.Fields(socket)[3]; !strings.Contains(local, "10.77.0.1") && !strings.Contains(local, "%eth0") {
					t.Errorf("a rank listens on %s", local)
				}
			}
		})
	}
}

// Unnumbered and routed hosts have one address on several interfaces.
func TestAddressOnTwoInterfaces(t *testing.T) {
	config, network := across("", cluster{ranks: []int{1, 1}}, "GEX_UDP_INTERFACE=10.77.0.0/24").place(t)
	ok(network.Command(t.Context(), "a", "ip", "address", "add", "10.77.0.1/32", "dev", "lo").Run())
	expectExit(t, launch(deadline(t), t, config, 2, "count"), 0)
}

// Host c routes between a and b, and gives what a sends another address and port.
func TestRouterThatTranslatesAddresses(t *testing.T) {
	config, network := across("", cluster{ranks: []int{1, 1, 1}, options: testnet.Options{SecondLink: true}}).place(t)
	for host, script := range map[string]string{
		"a": "ip address del 10.77.0.1/24 dev eth0; ip route add 10.77.0.0/24 via 10.78.0.3",
		"b": "ip address del 10.78.0.2/24 dev eth1; ip route add 10.78.0.0/24 via 10.77.0.3",
		"c": `echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'add table ip n; add chain ip n p { type nat hook postrouting priority 100; }
			add rule ip n p oifname eth0 meta l4proto udp masquerade fully-random'`,
	} {
		ok(network.Command(t.Context(), host, "sh", "-ec", script).Run())
	}
	config.flags[1] = "a:1,b:1"
	expectExit(t, launch(deadline(t), t, config, 2, "count"), 0)
}

// Hellos to an address that nobody holds wait three seconds for ARP.
func TestDeadAddressesDelayNoData(t *testing.T) {
	options := testnet.Options{SecondLink: true, DeadEnd: true}
	config, network := across("", cluster{ranks: []int{1, 1}, options: options}, "GEX_UDP_BUFFER=32K").place(t)
	// Now ARP outlasts the job.
	ok(network.Command(t.Context(), "a", "sh", "-c", "echo 3600000 >/proc/sys/net/ipv4/neigh/dead0/retrans_time_ms").Run())
	for i := range 20 {
		ok(network.Command(t.Context(), "b", "ip", "address", "add", fmt.Sprintf("172.17.1.%d/16", 1+i), "dev", "dead0").Run())
	}
	j := startBulk(t, config, network)
	defer j.end()
	if first, second := j.put(4); first+second < 4<<20 {
		t.Errorf("only %d bytes have left", first+second)
	}
}
