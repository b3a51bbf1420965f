package adapter

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A job is ranks of testdata/job, and what they are to print.
type job struct {
	name     string
	as       testguest.Options
	conduit  string   // under auto, the ranks seem to be on two hosts
	rank1    string   // a shell command for that rank alone, before it starts
	hosts    []string // in place of those two, a shell command for each rank; it sets host to a name. It needs root
	scenario string
	fails    bool
	want     []string
	warning  string // the only one, if there is to be any
}

const otherHost = `exec unshare --user --map-root-user --mount sh -c 'mount --bind /dev/null /proc/sys/kernel/random/boot_id && exec "$@"' sh "$@"`

const namedHost = `echo $host >/run/host$$; exec unshare --mount sh -c 'mount --bind /run/host$$ /proc/sys/kernel/random/boot_id && exec "$@"' sh "$@"`

// noAdapter hides the devices, and their names in sysfs, from the command that follows.
const noAdapter = `set -- sh -c 'mount -t tmpfs none /dev/infiniband && mount -t tmpfs none /sys/class/infiniband && ` +
	`mount -t tmpfs none /sys/class/infiniband_verbs && exec "$@"' sh "$@"`

var warning = regexp.MustCompile(`.*cannot use the RDMA hardware.*`)

func (j job) run(t *testing.T, prefix []string) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	script := j.rank1 + "\n"
	if j.conduit == "auto" {
		script += otherHost
	}
	ranks, script := 2, `if [ "$GEX_RANK" = 1 ]; then :; `+script+"\nfi; exec \"$@\""
	if j.hosts != nil {
		ranks, script = len(j.hosts), "case $GEX_RANK in\n"
		for rank, command := range j.hosts {
			script += fmt.Sprintf("%d) %s;;\n", rank, command)
		}
		script += "esac\n" + namedHost
	}
	argv := slices.Concat(prefix, []string{
		testenv.Build(t, "cmd/gexrun"), "-n", strconv.Itoa(ranks), "-v", "-timeout", "2m", "-conduit", j.conduit,
		"sh", "-c", script, "sh",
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
	if got := warning.FindAll(out, -1); len(got) != min(len(j.warning), 1) || len(got) > 0 && !regexp.MustCompile(j.warning).Match(got[0]) {
		t.Errorf("%d warnings, want %q", len(got), j.warning)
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
		job{conduit: "auto", scenario: "small", fails: true, want: []string{`is x0, and this host has no adapter`}}.run(t, []string{"env", "GEX_IBV_DEVICE=x0"})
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
	shim := doubles.Environ(t, "verbs")
	guest := testguest.New(t)
	user, tight := testguest.Options{User: true}, testguest.Options{User: true, Memlock: 64 << 10}
	jobs := []job{
		{name: "stopped host", as: user, conduit: "ibv", rank1: "ulimit -S -l 64", scenario: "stopped-host"}, // the hard limit counts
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
		{
			name: "tight memlock, auto", as: tight, conduit: "auto", scenario: "small", want: []string{`rank 0 reaches rank 1 by udp: .*memlock`},
			warning: `ranks 0-1 .* will use udp.*memlock limit is 64 KiB.*ulimit -l`,
		},
		{name: "encrypted, auto", as: with("GEX_UDP_ENCRYPT=1"), conduit: "auto", scenario: "small", want: []string{`by udp: .*does not encrypt`}},
		{name: "device", as: with("GEX_IBV_DEVICE=x0"), conduit: "ibv", scenario: "small", fails: true, want: []string{`is x0, and this host has \w`}},
		{name: "port", as: with("GEX_IBV_PORT=99"), conduit: "ibv", scenario: "small", fails: true, want: []string{`is 99, and \w+ has \d`}},
		{name: "gid", as: with("GEX_IBV_GID_INDEX=99"), conduit: "ibv", scenario: "small", fails: true, want: []string{`is 99, and .* has \[\d`}},
		{
			name: "one without, auto", conduit: "auto", rank1: "export GEX_IBV_DEVICE=x0", scenario: "small", fails: true,
			want: []string{`is x0, and this host has \w`},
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
	check(job{
		name: "other host without", conduit: "auto", scenario: "small", hosts: []string{"host=x", "host=y; " + noAdapter},
		want: []string{`rank 0 reaches rank 1 by udp`}, warning: `rank 0 cannot .* rank 1 has no adapter.*/dev/infiniband`,
	})
	shell(twoNodes)
	check(behindTheShim(with(shim...))...)
	shell("ip link add d1 type dummy; ip addr add 198.51.100.1/24 dev d1; ip link set d1 up; rdma link add rxe1 type rxe netdev d1")
	const ipv6 = "export GEX_IBV_GID_INDEX=$(basename $(grep -l ^2001 /sys/class/infiniband/rxe0/ports/1/gids/? 2>/dev/null))"
	check(job{
		name: "two networks", as: with("GEX_IBV_DEVICE=rxe0"), conduit: "ibv", rank1: ipv6, scenario: "small", fails: true,
		want: []string{`no way was found from rank \d, on .*RoCE v2 over IPv[46].*, which has .*RoCE v2 over IPv[46]`},
	}, job{
		name: "unreachable, auto", as: with("GEX_IBV_DEVICE=rxe0"), conduit: "auto", rank1: "export GEX_IBV_DEVICE=rxe1", scenario: "small",
		want: []string{`rank 1 reaches rank 0 by udp: .*rank 0`}, warning: `On rank 0: ibv: no way .* on rxe0 .* has rxe1 .*GEX_IBV_DEVICE`,
	})
	shell("ip link set d0 down")
	check(job{
		name: "port down", as: with("GEX_IBV_DEVICE=rxe0"), conduit: "ibv", scenario: "small", fails: true,
		want: []string{`rxe0 port 1 is down: check`},
	}, job{name: "next port", conduit: "ibv", scenario: "small", want: []string{`by ibv on rxe1`}}, job{
		name: "missing partition, and a port down", as: with("GEX_IBV_PKEY=0x8003"), conduit: "auto", scenario: "small", fails: true,
		want: []string{`is 0x8003, and rxe1 port 1 has \[0xffff\]`},
	}, job{
		name: "missing gid, and a port down", as: with("GEX_IBV_GID_INDEX=99"), conduit: "auto", scenario: "small", fails: true,
		want: []string{`is 99, and rxe1 port 1 has \[\d`},
	})
}
