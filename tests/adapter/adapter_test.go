package adapter

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A job is two ranks of testdata/job, and what they are to print.
type job struct {
	name     string
	as       testguest.Options
	conduit  string // under auto, the ranks seem to be on two hosts
	rank1    string // a shell command for that rank alone, before it starts
	scenario string
	fails    bool
	want     []string
}

const otherHost = `exec unshare --user --map-root-user --mount sh -c 'mount --bind /dev/null /proc/sys/kernel/random/boot_id && exec "$@"' sh "$@"`

func (j job) run(t *testing.T, prefix []string) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	script := j.rank1 + "\n"
	if j.conduit == "auto" {
		script += otherHost
	}
	argv := slices.Concat(prefix, []string{
		testenv.Build(t, "cmd/gexrun"), "-n", "2", "-v", "-timeout", "2m", "-conduit", j.conduit,
		"sh", "-c", `if [ "$GEX_RANK" = 1 ]; then :; ` + script + "\nfi; exec \"$@\"", "sh",
		testenv.Build(t, "tests/adapter/testdata/job"), j.scenario,
	})
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if (err != nil) != j.fails || !j.fails && !regexp.MustCompile(`(?m)^ok$`).Match(out) {
		t.Errorf("got %v", err)
	}
	for _, pattern := range j.want {
		if !regexp.MustCompile(pattern).Match(out) {
			t.Errorf("no %q", pattern)
		}
	}
	if t.Failed() {
		t.Logf("it printed:\n%s", out)
	}
}

func TestWithoutAdapter(t *testing.T) {
	broken := t.TempDir()
	if err := os.WriteFile(filepath.Join(broken, "libibverbs.so.1"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	j := job{conduit: "ibv", scenario: "small", fails: true}
	j.want = []string{`cannot load libibverbs.*install libibverbs.*at auto`}
	j.run(t, []string{"env", "LD_LIBRARY_PATH=" + broken})
	j.want = []string{`ibv does not encrypt`}
	j.run(t, []string{"env", "GEX_UDP_ENCRYPT=1"})

	if testguest.Need(t); !hasAdapter() {
		j.want = []string{`there is no adapter.*at auto`}
		j.run(t, nil)
		job{conduit: "auto", scenario: "small", want: []string{`rank 0 reaches rank 1 by udp: .*no host has an adapter`}}.run(t, nil)
	}
}

func hasAdapter() bool {
	_, err := os.Stat("/dev/infiniband")
	return err == nil
}

func with(env ...string) testguest.Options { return testguest.Options{Env: env} }

func TestOnAdapter(t *testing.T) {
	testguest.Need(t)
	testenv.Build(t, "cmd/gexrun")
	testenv.Build(t, "tests/adapter/testdata/job")
	gexinfo := testenv.Build(t, "cmd/gexinfo")
	guest := testguest.New(t)
	user, tight := testguest.Options{User: true}, testguest.Options{User: true, Memlock: 64 << 10}
	jobs := []job{
		{name: "stopped host", as: user, conduit: "ibv", scenario: "stopped-host"},
		{name: "stopped emu", as: user, conduit: "ibv", scenario: "stopped-emu"},
		{name: "refused device", conduit: "ibv", scenario: "staged-emu", want: []string{`over messages, not RDMA: .*NoRDMA`}},
		{
			name: "past memlock", as: testguest.Options{User: true, Memlock: testguest.StockMemlock}, conduit: "ibv", scenario: "large",
			want: []string{`9437184 bytes is reached over messages, not RDMA: .*ulimit -l`},
		},
		{name: "closing", conduit: "ibv", scenario: "closing"},
		{
			name: "silent", as: with("GEX_PEER_TIMEOUT=5s"), conduit: "ibv", scenario: "silent", fails: true,
			want: []string{`rank 1.*GEX_PEER_TIMEOUT`},
		},
		{name: "behind transfers", as: with("GEX_PEER_TIMEOUT=2s"), conduit: "ibv", scenario: "behind"},
		{name: "refused put", conduit: "ibv", scenario: "refused"},
		{name: "auto", conduit: "auto", scenario: "small", want: []string{`rank 0 reaches rank 1 by ibv on \w+ port \d.*: they share no memory`}},
		{name: "tight memlock", as: tight, conduit: "ibv", scenario: "small", fails: true, want: []string{`memlock limit is 64 KiB.*ulimit -l`}},
		{name: "tight memlock, auto", as: tight, conduit: "auto", scenario: "small", want: []string{`rank 0 reaches rank 1 by udp: .*memlock`}},
		{name: "encrypted, auto", as: with("GEX_UDP_ENCRYPT=1"), conduit: "auto", scenario: "small", want: []string{`by udp: .*does not encrypt`}},
		{name: "device", as: with("GEX_IBV_DEVICE=x0"), conduit: "ibv", scenario: "small", fails: true, want: []string{`is x0, and this host has \w`}},
		{name: "port", as: with("GEX_IBV_PORT=99"), conduit: "ibv", scenario: "small", fails: true, want: []string{`is 99, and \w+ has \d`}},
		{name: "gid", as: with("GEX_IBV_GID_INDEX=99"), conduit: "ibv", scenario: "small", fails: true, want: []string{`is 99, and .* has \[\d`}},
		{
			name: "one without, auto", conduit: "auto", rank1: "export GEX_IBV_DEVICE=x0", scenario: "small",
			want: []string{`rank 0 reaches rank 1 by udp: .*no adapters on one network`, `rank 1 reaches rank 0 by udp: .*x0`},
		},
	}
	if race.Enabled { // the detector and the emulator multiply each other's cost
		jobs = jobs[:5]
	} else {
		jobs = append(jobs, job{name: "allocations", conduit: "ibv", scenario: "allocations"})
	}
	check := func(jobs ...job) {
		for _, j := range jobs {
			t.Run(j.name, func(t *testing.T) { j.run(t, guest.Prefix(j.as)) })
		}
	}
	if check(jobs...); testguest.Hardware() || race.Enabled {
		return
	}

	shell := func(script string) string {
		out, err := guest.Run(t.Context(), testguest.Options{}, "sh", "-ec", script)
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return out
	}
	if out := shell(gexinfo); !regexp.MustCompile(`ibv +works, on rxe0 port 1, GID \d \(RoCE v2 over IPv4, 192.0.2.1\)`).MatchString(out) {
		t.Errorf("gexinfo printed:\n%s", out)
	}
	shell("ip link add d1 type dummy; ip addr add 198.51.100.1/24 dev d1; ip link set d1 up; rdma link add rxe1 type rxe netdev d1")
	const ipv6 = "export GEX_IBV_GID_INDEX=$(basename $(grep -l ^2001 /sys/class/infiniband/rxe0/ports/1/gids/? 2>/dev/null))"
	check(job{
		name: "two networks", as: with("GEX_IBV_DEVICE=rxe0"), conduit: "ibv", rank1: ipv6, scenario: "small", fails: true,
		want: []string{`rank 1 is on RoCE v2 over IPv6 and rank 0 on RoCE v2 over IPv4`},
	}, job{
		name: "unreachable, auto", as: with("GEX_IBV_DEVICE=rxe0"), conduit: "auto", rank1: "export GEX_IBV_DEVICE=rxe1", scenario: "small",
		want: []string{`rank 1 reaches rank 0 by udp: .*rank 0`},
	})
	shell("ip link set d0 down")
	check(job{
		name: "port down", as: with("GEX_IBV_DEVICE=rxe0"), conduit: "ibv", scenario: "small", fails: true,
		want: []string{`rxe0 port 1 is down: check`},
	}, job{name: "next port", conduit: "ibv", scenario: "small", want: []string{`by ibv on rxe1`}})
}
