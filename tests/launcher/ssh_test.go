//go:build linux

package launcher

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func testSPMD(t testing.TB) string { return testenv.Build(t, "tests/cluster/testdata/probe") }

// cluster is a test network in which gexrun runs on c, and reaches a and b through their sshd.
type cluster struct {
	*testnet.Network
	private string // a directory that is empty on a and b
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	private := t.TempDir()
	return &cluster{testnet.New(t, testnet.Options{Hosts: 3, Hide: map[string][]string{"a": {private}, "b": {private}}}), private}
}

func (c *cluster) command(t *testing.T, argv ...string) *job {
	argv = append(c.Prefix("c"), argv...)
	t.Cleanup(func() {
		if left := c.Leftovers(2 * time.Second); len(left) > 0 {
			t.Errorf("processes are left: %v", left)
		}
	})
	return newCommand(t, argv[0], argv[1:]...)
}

func (c *cluster) job(t *testing.T, flags string, command ...string) *job {
	return c.command(t, append(append([]string{gexrun(t)}, strings.Fields(flags)...), command...)...)
}

func (c *cluster) signal(j *job, sig syscall.Signal) {
	j.t.Helper()
	if err := testnet.Signal(j.Cmd, sig); err != nil {
		j.t.Fatal(err)
	}
}

// hide copies a program to where only c has it.
func (c *cluster) hide(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return writeFile(t, filepath.Join(c.private, filepath.Base(path)), string(data), 0o755)
}

// loginWith returns a setting under which each login first runs a command, as a start-up file would.
func loginWith(t *testing.T, command string) string {
	dir := t.TempDir()
	rc := writeFile(t, filepath.Join(dir, "rc"), command+"\n", 0o644)
	return "GEX_SSH_CMD=" + writeFile(t, filepath.Join(dir, "ssh"),
		"#!/bin/bash\nexec ssh \"${@:1:$#-1}\" \". "+rc+"; ${!#}\"\n", 0o755)
}

func TestShipToBareHosts(t *testing.T) {
	c := newCluster(t)
	launcher, tmp := c.hide(t, gexrun(t)), t.TempDir()
	login := loginWith(t, "export GORACE=atexit_sleep_ms=0 TMPDIR="+tmp) // else gexrun would linger there under -race
	empty := func(j *job) {
		j.until(2*time.Second, "no file is left", func() bool { return entries(tmp) == 0 })
	}
	t.Run("heat", func(t *testing.T) {
		j := c.command(t, launcher, "-n", "8", "-H", "a,b", "-ship", "./examples/heat", "-steps", "20", "-check")
		j.Dir = "../.."
		j.with(login, "TMPDIR="+c.private).run(0).await("ranks     8", 1).await("equal to the serial solution", 1)
		equal(t, j.err.String(), "")
		empty(j)
	})
	t.Run("no working directory, and SIGKILL", func(t *testing.T) {
		script := writeFile(t, filepath.Join(c.private, "my script"), "#!/bin/sh\necho \"up $0\"; sleep 60\n", 0o755)
		j := c.command(t, launcher, "-n", "2", "-H", "a,b", "-ship", script).with(login)
		if j.Dir = filepath.Join(c.private, "work"); os.Mkdir(j.Dir, 0o755) != nil {
			t.Fatal("cannot make", j.Dir)
		}
		c.signal(j.start().await("up "+tmp, 2), syscall.SIGKILL)
		empty(j)
		j.finish(-1, "warning: b: cannot enter "+j.Dir)
	})
	t.Run("two programs of one name", func(t *testing.T) {
		var scripts []string
		for _, word := range []string{"first", "second"} {
			dir := filepath.Join(c.private, word)
			if err := os.Mkdir(dir, 0o755); err != nil {
				t.Fatal(err)
			}
			scripts = append(scripts, writeFile(t, filepath.Join(dir, "run"), "#!/bin/sh\necho $GEX_RANK "+word+" $(uname -n)\n", 0o755))
		}
		j := c.command(t, launcher, "-H", "a,b", "-ship", "-n", "1", scripts[0], ":", "-n", "3", scripts[1]).with(login).run(0)
		equal(t, sorted(&j.out), "0 first a\n1 second a\n2 second b\n3 second b\n")
		empty(j)
	})
	t.Run("without -ship", func(t *testing.T) {
		c.command(t, launcher, "-n", "1", "-H", "b", "true").run(127, "cannot start on b", "no gexrun at "+launcher, "-ship")
	})
}

func TestOverSSH(t *testing.T) {
	c := newCluster(t)
	t.Run("place, arguments and variables, after a noisy login", func(t *testing.T) {
		args := []string{"", "a b", `"q" 'q'`, "two\nlines", "`id` $HOME * !", "\xff\xfe", strings.Repeat("x", 100<<10)}
		const value = " a=b,\n\"`\xff"
		const script = `echo $GEX_RANK $GEX_LOCAL_RANK $(uname -n) "$(pwd)" $GEX_STALL_WARN "[${EMPTY-unset}${OTHER-}]" >&2; exec "$@"`
		j := c.job(t, "-n 3 -H a,c -E PASSED,EMPTY", append([]string{"sh", "-c", script, "sh", probe(t), "args"}, args...)...)
		j.Dir = t.TempDir()
		j.with("PASSED="+value, "EMPTY=", "OTHER=local", "GEX_STALL_WARN=9s", loginWith(t, `printf 'Welcome\ngx\0'; echo motd >&2`)).run(0)
		equal(t, j.out.String(), strings.Repeat(fmt.Sprintf("%q %q\n", args, value), 3))
		equal(t, sorted(&j.err), fmt.Sprintf("0 0 a %[1]s 9s []\n1 1 a %[1]s 9s []\n2 0 c %[1]s 9s [local]\n", j.Dir))
	})
	t.Run("input, and gasnetrun's variables", func(t *testing.T) {
		data := make([]byte, 10<<20)
		_, _ = rand.Read(data)
		dir := t.TempDir()
		ssh := writeFile(t, filepath.Join(dir, "my ssh"), "#!/bin/sh\necho \"$2\" >>"+dir+"/log; exec ssh \"$@\"\n", 0o755)
		j := c.job(t, "-n 2 cat").with("GASNET_SSH_SERVERS=b b a", "GASNET_SSH_CMD="+ssh, `GASNET_SSH_OPTIONS=-o 'User root'`)
		j.Stdin = bytes.NewReader(data)
		if got := j.run(0).out.String(); got != string(data) {
			t.Errorf("%d bytes came back, which differ from the %d that went in", len(got), len(data))
		}
		log, _ := os.ReadFile(dir + "/log")
		equal(t, string(log), "User root\nUser root\n")
	})
	t.Run("an allocation, and variables that are set", func(t *testing.T) {
		nodes := writeFile(t, filepath.Join(t.TempDir(), "nodes"), "c\na\na\nb\n", 0o644)
		j := c.job(t, "-E X=1 -E EMPTY=", "-E", "X=a,b = `c`", "sh", "-c", `echo $GEX_RANK $(uname -n) "$X${EMPTY-unset}"`)
		j.with("PBS_NODEFILE="+nodes, "X=2").run(0)
		equal(t, sorted(&j.out), "0 c a,b = `c`\n1 a a,b = `c`\n2 a a,b = `c`\n3 b a,b = `c`\n")
	})
	t.Run("a program that only its own host has", func(t *testing.T) {
		here := writeFile(t, filepath.Join(c.private, "master"), "#!/bin/sh\necho master\n", 0o755)
		equal(t, sorted(&c.job(t, "-H c,a -n 1", here, ":", "-n", "1", "uname", "-n").run(0).out), "a\nmaster\n")
	})
	t.Run("long lines", func(t *testing.T) {
		checkLongLines(t, c.job(t, "-n 4 -H a,b -label", probe(t), "lines"), true)
	})
	t.Run("dots, signals and status", func(t *testing.T) {
		j := c.job(t, "-n 4 -H a,b -v", "sh", "-c", `trap 'exit 7' INT; printf %% ; echo up >&2; sleep 60`)
		read := toFile(j)
		j.start().until(patience, "all have printed", func() bool { return strings.Count(j.err.String(), "\nup") == 4 })
		j.until(time.Second, "the marks are in the file", func() bool { return strings.Count(read(), "%") == 4 })
		c.signal(j, syscall.SIGINT)
		j.finish(7, "b is up", "rank 3 exited with status 7, on b")
	})
	for name, script := range map[string]string{
		"killed launcher": `setsid sleep 60 & sh -c 'echo up; while :; do sleep 1; done'; true`,
		"killed agent":    `setsid sleep 60 & echo up; [ $GEX_RANK = 3 ] && kill -9 $PPID; sleep 60`,
	} {
		t.Run(name, func(t *testing.T) {
			j := c.job(t, "-n 4 -H a,b", "sh", "-c", script).start()
			if name == "killed agent" {
				j.finish(1, "lost the agent on b", "killed")
				return
			}
			c.signal(j.await("up", 4), syscall.SIGKILL)
			j.finish(-1)
		})
	}
}

func TestEachHostHasItsOwnPort(t *testing.T) {
	c := newCluster(t)
	sshd := testenv.Tool(t, "sshd", "openssh-server")
	for host, port := range map[string]string{"a": "2201", "b": "2202"} {
		server := c.Command(t.Context(), host, sshd, "-D", "-e", "-p", port, "-o", "PidFile=none")
		j := &job{t: t}
		if server.Stderr = &j.err; server.Start() != nil {
			t.Fatal("cannot start sshd")
		}
		defer func() { _, _ = testnet.Signal(server, syscall.SIGTERM), server.Wait() }()
		j.until(patience, "sshd listens", func() bool { return strings.Contains(j.err.String(), "listening") })
	}
	const script = `echo $(uname -n) ${SSH_CONNECTION##* }`
	hosts := writeFile(t, filepath.Join(t.TempDir(), "hosts"), "a port=2201\nb port=2202\n", 0o644)
	for _, flags := range []string{"-H ssh://root@a:2201,ssh://b:2202", "-hostfile " + hosts} {
		j := c.job(t, "-n 2 "+flags, "sh", "-c", script).with("GEX_SSH_OPTIONS=-p 22").run(0)
		equal(t, sorted(&j.out), "a 2201\nb 2202\n")
	}
}

func TestBadHosts(t *testing.T) {
	c := newCluster(t)
	fakes := t.TempDir()
	writeFile(t, filepath.Join(fakes, "uname"), "#!/bin/sh\necho Linux riscv64\n", 0o755)
	older := t.TempDir()
	writeFile(t, filepath.Join(older, "gexrun"), "#!/bin/sh\nprintf 'gx\\177\\377\\0\\0\\0\\0'; cat >/dev/null\n", 0o755)
	for _, bad := range []struct {
		name, launcher, args, env string
		status                    int
		want                      []string
	}{
		{"unknown", "", "-H a,nowhere.invalid echo ran", "", 1, []string{"cannot start on nowhere.invalid", "Could not resolve"}},
		{"unreachable", "", "-H c,10.77.0.99 echo ran", "GEX_SSH_OPTIONS=-o ConnectTimeout=1", 1, []string{"cannot start on 10.77.0.99", "connect to host"}},
		{"refused", "", "-H c,b echo ran", "GEX_SSH_OPTIONS=-o PubkeyAuthentication=no", 1, []string{"cannot start on b", "Permission denied", "ssh b true"}},
		{"unknown key", "", "-H c,b echo ran", "GEX_SSH_OPTIONS=-F /dev/null -o UserKnownHostsFile=/dev/null -o GlobalKnownHostsFile=/dev/null", 1,
			[]string{"cannot start on b", "Host key verification failed"}},
		{"missing program", "", "-H c,b " + c.hide(t, probe(t)) + " args", "", 127, []string{"b: cannot run", "-ship"}},
		{"architecture", "", "-H c,b -ship echo ran", loginWith(t, "PATH="+fakes+":$PATH"), 126, []string{"cannot start on b", "riscv64"}},
		{"wire version", c.hide(t, gexrun(t)), "-H c,b echo ran", loginWith(t, "PATH="+older+":$PATH"), 1,
			[]string{"cannot start on b", "wire version 32767"}},
	} {
		t.Run(bad.name, func(t *testing.T) {
			j := c.command(t, append([]string{cmp.Or(bad.launcher, gexrun(t)), "-n", "2"}, strings.Fields(bad.args)...)...)
			if bad.env != "" {
				j.with(bad.env)
			}
			equal(t, j.run(bad.status, bad.want...).out.String(), "") // no rank has started, on any host
		})
	}
}

func TestVanishedHostEndsTheJob(t *testing.T) {
	c := newCluster(t)
	j := c.job(t, "-n 2 -H a,b", "sh", "-c", "echo up; sleep 60").with("GEX_PEER_TIMEOUT=100ms").start().await("up", 2)
	if out, err := c.Command(t.Context(), "b", "ip", "link", "set", "eth0", "down").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	j.finish(1, "lost b: no answer for 3s")
	// Its sshd has yet to notice, but its agent must.
	j.until(2*time.Second, "the rank on b has ended", func() bool {
		return !slices.ContainsFunc(c.Processes(), func(p testnet.Process) bool { return !strings.Contains(p.Command, "sshd") })
	})
	for _, p := range c.Processes() {
		_ = c.Command(t.Context(), "b", "sh", "-c", fmt.Sprint("kill ", p.PID)).Run()
	}
}

func TestAHostIsAMachine(t *testing.T) {
	c := newCluster(t)
	a, self := c.Address("a"), c.Address("c")
	for hosts, want := range map[string][]string{
		"a,b," + a + ",root@a,ssh://a:22": {"0 of 4", "0 of 1", "1 of 4", "2 of 4", "3 of 4"},
		self + ":2,b,localhost":           {"0 of 3", "1 of 3", "0 of 1", "2 of 3"},
	} {
		n := len(want)
		for rank, local := range want {
			want[rank] = fmt.Sprintf("rank %d of %d local %s sum %d\n", rank, n, local, n*(n-1)/2)
		}
		equal(t, sorted(&c.job(t, fmt.Sprint("-n ", n, " -H ", hosts), testSPMD(t), "-sum", "finish").run(0).out), strings.Join(want, ""))
	}
	// The login of another user, who shares no memory with this one.
	other := "GEX_SSH_CMD=" + writeFile(t, filepath.Join(t.TempDir(), "ssh"),
		"#!/bin/bash\nexec setpriv --reuid 65534 --regid 65534 --clear-groups sh -c \"${!#}\"\n", 0o755)
	j := c.job(t, "-n 2 -ship -H c,nobody@c", testSPMD(t), "-sum", "finish").with(other)
	j.Dir = "/"
	equal(t, sorted(&j.run(0).out), "rank 0 of 2 local 0 of 2 sum 1\nrank 1 of 2 local 1 of 2 sum 1\n")
	if cpus := machine.CPUs(); len(cpus) > 1 {
		j := c.job(t, "-n 2 -c 1 -label -H a,"+a, "awk", "/^Cpus_allowed_list/ { print $2 }", "/proc/self/status").run(0)
		equal(t, sorted(&j.out)+j.err.String(), fmt.Sprintf("[0] %d\n[1] %d\n", cpus[0], cpus[1]))
	}
}
