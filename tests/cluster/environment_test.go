//go:build linux

package cluster

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

const jobSecret = "an-example-secret-for-tests"

// member returns a program that joins only the bootstrap, and obeys commands. Its source lists them.
func member(t testing.TB) string { return testenv.Build(t, "tests/launcher/testdata/probe") }

var masterPorts atomic.Int32

// masterPort returns a free port below those that the kernel hands out, so that no rank's own takes it meanwhile.
func masterPort(t testing.TB) string {
	t.Helper()
	for range 1000 {
		port := strconv.Itoa(20000 + (os.Getpid()*50+int(masterPorts.Add(1)))%10000)
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			_ = l.Close()
			return port
		}
	}
	t.Fatal("no free port")
	return ""
}

// envJob is a job whose ranks the test starts one by one.
type envJob struct {
	t       *testing.T
	port    string
	env     []string
	network *testnet.Network
	hosts   string // on a network, a letter for each rank
}

func newEnvJob(t *testing.T, size int, env ...string) *envJob {
	port := masterPort(t)
	return &envJob{t: t, port: port, env: append([]string{
		fmt.Sprint("WORLD_SIZE=", size), "MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + port, "GEX_SECRET=" + jobSecret,
	}, env...)}
}

func newHostsJob(t *testing.T, n *testnet.Network, hosts string, env ...string) *envJob {
	j := newEnvJob(t, len(hosts), append([]string{"MASTER_ADDR=" + n.Address(hosts[:1])}, env...)...)
	j.network, j.hosts = n, hosts
	return j
}

// envRank is a running rank.
type envRank struct {
	t     *testing.T
	cmd   *exec.Cmd
	in    io.Writer
	ended chan struct{}
	at    time.Time
	mu    sync.Mutex
	out   bytes.Buffer
}

func (j *envJob) start(rank int, argv []string, env ...string) *envRank {
	j.t.Helper()
	r := &envRank{t: j.t, ended: make(chan struct{})}
	if ctx := bounded(j.t); j.network != nil {
		r.cmd = j.network.Command(ctx, j.hosts[rank:rank+1], argv...)
	} else {
		r.cmd = exec.CommandContext(ctx, argv[0], argv[1:]...)
	}
	r.cmd.Env = slices.Concat(os.Environ(), j.env, []string{fmt.Sprint("RANK=", rank)}, env)
	r.cmd.Stdout, r.cmd.Stderr = r, r
	r.in, _ = r.cmd.StdinPipe()
	if err := r.cmd.Start(); err != nil {
		j.t.Fatal(err)
	}
	go func() {
		_ = r.cmd.Wait()
		r.at = time.Now()
		close(r.ended)
	}()
	j.t.Cleanup(func() {
		<-r.ended
		if strings.Contains(r.output(), jobSecret) {
			j.t.Errorf("rank %d printed the secret:\n%s", rank, r.output())
		}
	})
	return r
}

// startAll starts the ranks from the last to the first.
func (j *envJob) startAll(size int, argv ...string) []*envRank {
	ranks := make([]*envRank, size)
	for rank := size - 1; rank >= 0; rank-- {
		ranks[rank] = j.start(rank, argv)
	}
	return ranks
}

// members starts a job of [member], and waits until it has formed.
func (j *envJob) members(size int) []*envRank {
	ranks := j.startAll(size, member(j.t))
	expectAll(ranks, "joined", patience)
	return ranks
}

func (r *envRank) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.out.Write(p)
}

func (r *envRank) output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.out.String()
}

func (r *envRank) tell(commands ...string) { fmt.Fprintln(r.in, strings.Join(commands, "\n")) }

func (r *envRank) kill() { _ = r.cmd.Process.Signal(syscall.SIGKILL) }

// expectAll waits for each rank's output to match a pattern.
func expectAll(ranks []*envRank, pattern string, limit time.Duration) {
	end, want := time.Now().Add(limit), regexp.MustCompile("(?s)"+pattern)
	for _, r := range ranks {
		r.t.Helper()
		for !want.MatchString(r.output()) {
			if time.Now().After(end) {
				r.t.Fatalf("no %q within %v in:\n%s", pattern, limit, r.output())
			}
			time.Sleep(2 * time.Millisecond)
		}
	}
}

// finishAll waits for ranks to exit with a status, having printed a pattern. It returns all their output.
func finishAll(ranks []*envRank, status int, pattern string) (output string) {
	for _, r := range ranks {
		r.t.Helper()
		<-r.ended
		if got := r.cmd.ProcessState.ExitCode(); got != status {
			r.t.Errorf("status %d, want %d:\n%s", got, status, r.output())
		}
		output += r.output()
	}
	expectAll(ranks, pattern, 0)
	return output
}

// onlyLost checks which ranks each of these was told of.
func onlyLost(ranks []*envRank, want ...string) {
	for _, r := range ranks {
		r.t.Helper()
		var got []string
		for _, match := range regexp.MustCompile(`lost (\d+):`).FindAllStringSubmatch(r.output(), -1) {
			got = append(got, match[1])
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			r.t.Errorf("lost %v, want %v:\n%s", got, want, r.output())
		}
	}
}

func TestEnvironmentOnOneHost(t *testing.T) {
	for _, master := range []string{"127.0.0.1", "localhost"} {
		checkHeat(t, finishAll(newEnvJob(t, 3, "MASTER_ADDR="+master).startAll(3, heat(t)...), 0, ""), 3)
	}
	out := finishAll(newEnvJob(t, 3).startAll(3, probe(t), "again"), 0, "")
	if checkPlaces(t, out, "aaa", 2); strings.Contains(out, "unknown setting") {
		t.Errorf("GEX_SECRET is not known:\n%s", out)
	}
	script := newEnvJob(t, 3).startAll(3, "sh", "-ec", `for i in 1 2 3; do "$0" place; done`, probe(t))
	checkPlaces(t, finishAll(script, 0, ""), "aaa", 3)
	checkPlaces(t, finishAll(newEnvJob(t, 1, "GEX_SECRET=", "MASTER_ADDR=").startAll(1, probe(t), "again"), 0, ""), "a", 2)
}

// An elastic trainer forms a new job in the processes of the last one.
func TestInitFollowsTheEnvironment(t *testing.T) {
	for name, samePort := range map[string]bool{"another port": false, "the same port": true} {
		t.Run(name, func(t *testing.T) {
			j := newEnvJob(t, 2)
			port := map[bool]string{false: masterPort(t), true: j.port}[samePort]
			moveTo := func(rank int) []string {
				return []string{probe(t), "move", fmt.Sprint("RANK=", rank), "WORLD_SIZE=3", "MASTER_PORT=" + port}
			}
			ranks := []*envRank{j.start(0, moveTo(2)), j.start(1, moveTo(0))}
			expectAll(ranks, "of 2 local", patience) // the newcomer is early, as the first job runs for a while yet
			ranks = append(ranks, j.start(1, []string{probe(t), "place"}, "WORLD_SIZE=3", "MASTER_PORT="+port))
			checkPlaces(t, regexp.MustCompile(`rank . of 2 `).ReplaceAllString(finishAll(ranks, 0, ""), ""), "aaa", 1)
			expectAll(ranks[:1], "rank 0 of 2.*rank 2 of 3", 0)
		})
	}
	finishAll(newEnvJob(t, 2).startAll(2, probe(t), "move", "RANK=7"), 1, `RANK="7": want a number from 0 to 1`)
}

func TestRankZeroNeedsADescriptorForEachRank(t *testing.T) {
	const size = 40
	run := func(limit string) []*envRank {
		j, argv := newEnvJob(t, size, "GEX_CONDUIT=udp"), []string{probe(t), "again"}
		ranks := []*envRank{}
		for rank := 1; rank < size; rank++ {
			ranks = append(ranks, j.start(rank, argv))
		}
		return append(ranks, j.start(0, append([]string{"sh", "-c", "ulimit " + limit + ` && exec "$@"`, "sh"}, argv...)))
	}
	finishAll(run("-Sn 32"), 0, "")
	finishAll(run("-n 72"), 0, "") // the second join's calls must not count twice
	finishAll(run("-n 32"), 1, "a descriptor for each of 40 ranks: too many open files; raise ulimit -Hn")
}

func TestEnvironmentAcrossHosts(t *testing.T) {
	for name, options := range map[string]testnet.Options{"dead end": {Hosts: 3, DeadEnd: true}, "IPv6": {Hosts: 3, IPv6Only: true}} {
		t.Run(name, func(t *testing.T) {
			argv, n := heat(t), testnet.New(t, options)
			checkHeat(t, finishAll(newHostsJob(t, n, "aabb").startAll(4, argv...), 0, ""), 4)
			checkPlaces(t, finishAll(newHostsJob(t, n, "babb").startAll(4, probe(t), "again"), 0, ""), "babb", 2)

			ranks := newHostsJob(t, n, "aabb").startAll(4, probe(t), "kill", "2")
			finishAll([]*envRank{ranks[0], ranks[1], ranks[3]}, 1, "rank 2 failed")

			// The server moves from host to host, past a dead rank whose other address leads nowhere.
			ranks = newHostsJob(t, n, "abcab", "GEX_KEEP_GOING=1").members(5)
			ranks[1].tell("exit")
			ranks[0].tell("exit")
			expectAll(ranks[2:], "lost [01].*lost [01]", time.Second)
			ranks[4].tell("abort 7")
			finishAll(ranks[2:], 7, "")
			onlyLost(ranks[2:], "0", "1")
		})
	}
}

// In Kubernetes a pod's name resolves only once the pod runs, and rank 0's own name may stand for loopback there.
func TestMasterAddrResolvesLate(t *testing.T) {
	argv, n := []string{probe(t), "place"}, testnet.New(t, testnet.Options{})
	j, files := newHostsJob(t, n, "ab", "MASTER_ADDR=leader.test"), t.TempDir()
	start := func(rank int, entries string) *envRank {
		file := fmt.Sprint(files, "/", rank)
		if err := os.WriteFile(file, []byte(entries), 0o644); err != nil {
			t.Fatal(err)
		}
		return j.start(rank, append([]string{"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/hosts; exec "$@"`, file}, argv...))
	}
	ranks := []*envRank{start(0, "127.0.1.1 leader.test\n"), start(1, "")}
	time.Sleep(500 * time.Millisecond)
	if err := os.WriteFile(files+"/1", []byte(n.Address("a")+" leader.test\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	checkPlaces(t, finishAll(ranks, 0, ""), "ab", 1)
}

func TestEnvironmentBadInput(t *testing.T) {
	argv := []string{probe(t), "place"}
	for want, env := range map[string]string{
		"GEX_SECRET is not set":                 "GEX_SECRET=",
		"WORLD_SIZE is not set":                 "WORLD_SIZE=",
		"RANK is not set":                       "RANK=",
		`RANK="2": want a number from 0 to 1`:   "RANK=2",
		`WORLD_SIZE="many"`:                     "WORLD_SIZE=many",
		"MASTER_ADDR is not set":                "MASTER_ADDR=",
		`MASTER_PORT="70000"`:                   "MASTER_PORT=70000",
		"rank 0 did not arrive.*100ms.*refused": "GEX_JOIN_TIMEOUT=100ms",
	} {
		finishAll([]*envRank{newEnvJob(t, 2).start(1, argv, env)}, 1, want)
	}
	t.Run("two claim one number", func(t *testing.T) {
		t.Parallel()
		j := newEnvJob(t, 3)
		finishAll([]*envRank{j.start(1, argv), j.start(0, argv), j.start(1, argv)}, 1, "two processes claim rank 1")
	})
	t.Run("two claim rank 0", func(t *testing.T) {
		t.Parallel()
		j := newEnvJob(t, 2)
		finishAll([]*envRank{j.start(0, argv), j.start(0, argv)}, 1, "two processes claim rank 0")
	})
	t.Run("two hosts claim rank 0", func(t *testing.T) {
		t.Parallel()
		j := newHostsJob(t, testnet.New(t, testnet.Options{}), "ab")
		finishAll([]*envRank{j.start(0, argv), j.start(1, argv, "RANK=0")}, 1, "two processes claim rank 0, on a and on b")
	})
	t.Run("a late claim leaves the job alone", func(t *testing.T) {
		j := newEnvJob(t, 2)
		ranks := j.members(2)
		finishAll([]*envRank{j.start(1, argv)}, 1, "two processes claim rank 1")
		partAll(ranks)
		onlyLost(ranks)
	})
	t.Run("sizes differ", func(t *testing.T) {
		j := newEnvJob(t, 2)
		finishAll([]*envRank{j.start(0, argv), j.start(1, argv, "WORLD_SIZE=3")}, 1, "rank 1 .* WORLD_SIZE=3 and rank 0 .* WORLD_SIZE=2")
	})
	t.Run("wrong secret", func(t *testing.T) {
		t.Parallel()
		j := newEnvJob(t, 2, "GEX_JOIN_TIMEOUT=2s")
		first, second := j.start(0, argv), j.start(1, argv, "GEX_SECRET=another")
		finishAll([]*envRank{second}, 1, "GEX_SECRET differs from rank 0's")
		finishAll([]*envRank{first}, 1, "rank 1 of 2 did not arrive.*rank 1 with a wrong secret")
	})
	for _, impatient := range []int{0, 2} {
		t.Run(fmt.Sprint("never arrives, and rank ", impatient, " gives up"), func(t *testing.T) {
			t.Parallel()
			j := newEnvJob(t, 4)
			ranks := []*envRank{j.start(2-impatient, argv), j.start(impatient, argv, "GEX_JOIN_TIMEOUT=2s")}
			finishAll(ranks, 1, `ranks 1, 3 of 4 did not arrive.*2s \(GEX_JOIN_TIMEOUT\)`)
		})
	}
	t.Run("port taken", func(t *testing.T) {
		t.Parallel()
		j := newEnvJob(t, 2)
		l, err := net.Listen("tcp", "127.0.0.1:"+j.port)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = l.Close() }()
		finishAll([]*envRank{j.start(0, argv)}, 1, "has MASTER_PORT="+j.port)
	})
}

func TestGexinfoHidesTheSecret(t *testing.T) {
	out := finishAll([]*envRank{newEnvJob(t, 2).start(0, []string{testenv.Build(t, "cmd/gexinfo")})}, 0, "GEX_KEEP_GOING")
	if strings.Contains(out, "unknown setting") {
		t.Error(out)
	}
}
