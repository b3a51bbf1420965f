//go:build linux && !race && !gex_static

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testnet"
)

// A cluster has the bundle on hosts a and b. Host c lacks it, and has a /tmp of its own.
type cluster struct {
	*testnet.Network
	bundle, noOpenCL string
}

func (c cluster) command(ctx context.Context, file string, environ []string, args ...string) *exec.Cmd {
	cmd := c.Command(ctx, "a", slices.Concat([]string{"env", c.noOpenCL}, environ,
		[]string{filepath.Join(c.bundle, "hardware"), "-patience", "10", "-o", file}, args)...)
	cmd.Dir = "/"
	return cmd
}

// run starts the bundle on a.
func (c cluster) run(t *testing.T, environ []string, args ...string) report {
	t.Helper()
	file := filepath.Join(t.TempDir(), "report.json")
	out, err := c.command(t.Context(), file, environ, args...).CombinedOutput()
	t.Logf("%s", out)
	r := readReport(t, file)
	if r.Accepted != (err == nil) {
		t.Errorf("accepted is %t, with the error %v", r.Accepted, err)
	}
	c.wantNothingLeft(t)
	return r
}

func (c cluster) wantNothingLeft(t *testing.T) {
	t.Helper()
	left := c.Leftovers(20 * time.Second)
	list := c.Command(t.Context(), "c", "find", "/tmp", "/dev/shm", "-mindepth", "1")
	list.Dir = "/"
	if files, err := list.CombinedOutput(); err != nil || len(files) > 0 || len(left) > 0 {
		t.Errorf("left behind: %v, and on c: %s (%v)", left, files, err)
	}
}

// wantPairs checks a case's pairs, each as two ranks with their hosts and a conduit, and returns them.
func wantPairs(t *testing.T, r report, name, memory, want string) []pair {
	t.Helper()
	var got []string
	pairs := caseOf(r, name).Pairs
	for _, p := range pairs {
		got = append(got, fmt.Sprint(p.From, p.FromHost, "-", p.To, p.ToHost, ":", p.Conduit))
		if !strings.HasPrefix(p.Memory, memory) || p.RDMA || min(p.RoundTripNs, p.PutGBPerSec, p.GetGBPerSec) <= 0 ||
			p.Conduit == "udp" && !strings.HasPrefix(p.Link, "eth0 to 10.77.0.") {
			t.Errorf("%s: got %+v", name, p)
		}
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Errorf("%s has the pairs %q, want %s", name, got, want)
	}
	return pairs
}

func betweenHosts(t *testing.T, bundle, noOpenCL string) {
	c := cluster{testnet.New(t, testnet.Options{Hosts: 3, Hide: map[string][]string{"c": {bundle, "/tmp"}}}), bundle, noOpenCL}
	t.Run("with devices, and slots for all ranks on the first", func(t *testing.T) {
		r := c.run(t, nil, "-kind", "emu", "-run", "rma/2|ipc|ccl/4|kill$|allreduce|^stream$|sender|fill|auto/device", "--", "-H", "a:4,c:4", "-ship")
		wantCases(t, r, 11, map[string]string{"ipc": "skipped: share no memory"})
		wantPaths(t, r, map[string]string{"ccl/4": "4 hierarchical", "time/allreduce": "2 proxy"})
		wantPairs(t, r, "network/auto/device", "emu", `0a-1a:smp 0a-2c:udp 0a-3c:udp 1a-0a:smp 1a-2c:udp 1a-3c:udp
			2c-0a:udp 2c-1a:udp 2c-3c:smp 3c-0a:udp 3c-1a:udp 3c-2c:smp`)
		if len(r.Hosts) != 2 || r.Hosts[1].Name != "c" || len(r.Hosts[1].Gexinfo) == 0 {
			t.Errorf("got the hosts %s", must(json.Marshal(r.Hosts)))
		}
	})
	t.Run("a host that is not there", func(t *testing.T) {
		r := c.run(t, nil, "-run", "network/auto$", "--", "-H", "a,absent")
		wantCases(t, r, 3, map[string]string{"hosts": "failed: hostname absent", "network/auto": "not run: hosts did not pass"})
	})
	t.Run("a host without the bundle", func(t *testing.T) {
		r := c.run(t, nil, "-run", "network/auto$", "--", "-H", "a,c")
		wantCases(t, r, 3, map[string]string{"hosts": "failed: on c: it has no gexrun", "network/auto": "not run: hosts did not pass"})
	})
	t.Run("one host", func(t *testing.T) {
		r := c.run(t, nil, "-run", "network/auto$", "--", "-H", "b")
		wantCases(t, r, 3, map[string]string{"hosts": "failed: has one host", "network/auto": "not run: hosts did not pass"})
		r = c.run(t, nil, "-run", "network/auto$", "--", "-H", "a,"+c.Address("a"))
		wantCases(t, r, 3, map[string]string{"network/auto": "failed: one machine"})
	})
	t.Run("interrupted", func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		file := filepath.Join(t.TempDir(), "report.json")
		cmd := c.command(ctx, file, nil, "-run", "network/udp$", "-ranks", "8", "--", "-H", "a,c", "-ship")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		works := func(p testnet.Process) bool {
			return p.Host == "c" && strings.Contains(p.Command, "worker network/udp")
		}
		for end := time.Now().Add(time.Minute); !slices.ContainsFunc(c.Processes(), works) && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		interrupt()
		_ = cmd.Wait() // the report says how it ended
		wantCases(t, readReport(t, file), 3, map[string]string{"network/udp": "not run: terminated"})
		c.wantNothingLeft(t)
	})
	t.Run("without devices, in an allocation with a slow link", func(t *testing.T) {
		const megabits = 800
		nodes := filepath.Join(t.TempDir(), "nodes")
		if err := errors.Join(os.WriteFile(nodes, []byte("a\nb\n"), 0o600), c.Bottleneck(t.Context(), "b", megabits)); err != nil {
			t.Fatal(err)
		}
		r := c.run(t, []string{"PBS_NODEFILE=" + nodes}, "-run", "network/(auto|udp$|ibv$)|fill", "--", "-E", noOpenCL)
		const none = "skipped: no host has a device"
		wantCases(t, r, 7, map[string]string{"network/ibv": "skipped: no host has it", "network/auto/device": none, "fill": none})
		for _, name := range []string{"network/auto", "network/udp"} {
			// A busy machine can only make it slower.
			if p := wantPairs(t, r, name, "host", "0a-1b:udp 1b-0a:udp"); len(p) == 2 && max(p[0].PutGBPerSec, p[1].GetGBPerSec) > 1.2*megabits/8000 {
				t.Errorf("%s is faster than its link: %v", name, p)
			}
		}
	})
}

func TestAConduitThatOnlySomeHostsHaveIsAFault(t *testing.T) {
	s := &session{report: report{Hosts: []host{{Name: "a"}, {Name: "b"}}}}
	stdout := `[0] {"conduits": [{"name": "ibv"}, {"name": "udp"},
[1] {"conduits": [{"name": "ibv", "missing": "its port is down"},
[1] {"name": "udp"}]}
[0] {"name": "smp"}]}
`
	if err := errors.Join(readHosts(s, []byte(stdout), new(result)), s.haveConduit("udp")); err != nil {
		t.Error(err)
	}
	if err := s.haveConduit("ibv"); err == nil || errors.As(err, new(skip)) || !strings.Contains(err.Error(), "on b, its port is down") {
		t.Errorf("got %v", err)
	}
}
