//go:build linux

package launcher

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
)

func sorted(out *text) string {
	return strings.Join(slices.Sorted(strings.Lines(out.String())), "")
}

func TestRanksSeeTheirPlaceAndSettings(t *testing.T) {
	j := newJob(t, "-np", "3", "-N", "1", "-spawner", "local", "-conduit", "smp", "-label", "--", "sh", "-c",
		"echo $GEX_RANK/$GEX_SIZE $GEX_LOCAL_RANK/$GEX_LOCAL_SIZE $GEX_CONDUIT $GEX_STALL_WARN")
	j.with("GEX_CONDUIT=auto", "GEX_STALL_WARN=5s", "GEX_RANK=9", "GEX_SIZE=10").run(0)
	equal(t, sorted(&j.out), "[0] 0/3 0/3 smp 5s\n[1] 1/3 1/3 smp 5s\n[2] 2/3 2/3 smp 5s\n")
	equal(t, j.err.String(), "")
}

func TestArgumentsArriveByteForByte(t *testing.T) {
	args := []string{"", "a b", `"q" 'q'`, "two\nlines", "`id` $HOME *", "-n", "--", "\xff\xfe", strings.Repeat("x", 100<<10)}
	const value = " a=b,\n\"`\xff"
	j := newJob(t, append([]string{"-n", "2", "-E", "PASSED,UNSET_NAME", probe(t), "args"}, args...)...)
	j.with("PASSED="+value).run(0, "UNSET_NAME, which is not set")
	equal(t, j.out.String(), strings.Repeat(fmt.Sprintf("%q %q\n", args, value), 2))
}

func TestBadCommandLines(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "data"), "", 0o644)
	writeFile(t, filepath.Join(dir, "garbage"), "\x00\x01", 0o755)
	writeFile(t, filepath.Join(dir, "orphan"), "#!/no/such/shell\n", 0o755)
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"true", 2, "number of ranks"},
		{"-n 2", 2, "give a program"},
		{"-n 0 true", 2, "-n 0: want 1 to"},
		{"-n -1 true", 2, "-n -1: want 1 to"},
		{"-n 99999999 true", 2, "want 1 to 16777216"},
		{"-n two true", 2, `"two"`},
		{"-n 2 -bogus true", 2, "-bogus"},
		{"-n 2 -N 2 true", 2, "-N 2"},
		{"-n 2 -c 0 true", 2, "-c 0"},
		{"-n 2 -c 100000 true", 2, fmt.Sprintf("only %d CPUs", runtime.NumCPU())},
		{"-n 2 -conduit= true", 2, "-conduit needs a name"},
		{"-n 2 -spawner pigeon true", 2, "want local"},
		{"-n 2 -timeout 5 true", 2, "with a unit"},
		{"-n 2 -timeout -5s true", 2, "with a unit"},
		{"-n 2 -E A,B=1 true", 2, "or one NAME=VALUE"},
		{"-n 2 -E =1 true", 2, "names of variables"},
		{"-n 1 true : : -n 1 true", 2, "part 2 of the command line has no program"},
		{"-n 1 : -n 1 true", 2, "part 1 of the command line has no program"},
		{"-n 1 true :", 2, "put -- before that program"},
		{"true : -n 1 true", 2, "part 1 of the command line needs -n"},
		{"-n 1 true : true", 2, "part 2 of the command line needs -n"},
		{"-n 1 true : -n -1 true", 2, "at least 1 rank"},
		{"-n 1 true : -label -n 1 true", 2, "a later part takes only -n"},
		{"-n 1 true : -n 9223372036854775807 true", 2, "over 16777216 ranks together"},
		{"-n 1 touch ran : -n 1 ./missing", 127, "no such file"},
		{"-n 2 no-such-program", 127, "not found in PATH"},
		{"-n 2 ./missing", 127, "no such file"},
		{"-n 2 ./data", 126, "not executable"},
		{"-n 2 ./garbage", 126, "exec format error"},
		{"-n 2 ./orphan", 127, "interpreter"},
	} {
		j := newJob(t, strings.Fields(c.args)...)
		j.Dir = dir
		if j.run(c.status, c.want); strings.Count(j.err.String(), "\n") != 1 {
			t.Errorf("%s: want one line, got %q", c.args, &j.err)
		}
	}
}

func TestBadSettingStartsNothing(t *testing.T) {
	j := shell(t, 2, "echo ran").with("GEX_PEER_TIMEOUT=soon").run(2, `GEX_PEER_TIMEOUT="soon"`)
	equal(t, j.out.String(), "")
}

func TestUnknownConduitIsTheProgramsToRefuse(t *testing.T) {
	newJob(t, "-n", "2", "-conduit", "pigeon", testenv.Build(t, "examples/hello")).run(1, `GEX_CONDUIT="pigeon": want one of auto, smp, ofi, ibv, udp`)
}

func TestTooManyRanksForTheFileLimit(t *testing.T) {
	newCommand(t, "sh", "-c", `ulimit -n 100; exec "$0" -n 50 echo ran`, gexrun(t)).run(1, "50 ranks", "ulimit -n")
}

func TestHelp(t *testing.T) {
	newJob(t, "-h").run(0).await("usage: gexrun -n N", 1)
}

func TestDryRunAndVerbose(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ran")
	j := newJob(t, "-t", "-n", "2", "-E", "TOKEN", "touch", file).with("TOKEN=hunter2").run(0)
	if out := j.out.String(); !strings.Contains(out, "ranks 0 to 1 on") || !strings.Contains(out, file) || strings.Contains(out, "hunter2") {
		t.Errorf("-t printed %q", out)
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("-t ran the program")
	}
	j = newJob(t, "-v", "-n", "2", "echo", "a b").run(0, "ranks 0 to 1 on", `echo "a b"`, "rank 1 exited with status 0")
	equal(t, j.out.String(), "a b\na b\n")
}

func TestBinding(t *testing.T) {
	const script = `while read -r field value; do [ "$field" != Cpus_allowed_list: ] || echo "$value"; done </proc/self/status`
	all, cpus := procField(os.Getpid(), "Cpus_allowed_list")+"\n", runtime.NumCPU()
	equal(t, shell(t, 2, script).run(0).out.String(), all+all)
	equal(t, shell(t, 1, script, "-c", strconv.Itoa(cpus)).run(0).out.String(), all)

	ranksOn := map[int]int{}
	for line := range strings.Lines(shell(t, 2*cpus, script, "-c", "1").run(0, "ranks share them").out.String()) {
		cpu, err := strconv.Atoi(strings.TrimSpace(line))
		if ranksOn[cpu]++; err != nil || ranksOn[cpu] > 2 {
			t.Errorf("a rank is bound to %q; ranks on each CPU: %v", line, ranksOn)
		}
	}
	if len(ranksOn) != cpus {
		t.Errorf("ranks on each of %d CPUs: %v", cpus, ranksOn)
	}
}

func TestRanksKeepTheUsersDescriptors(t *testing.T) {
	r, w := pipe(t)
	j := shell(t, 1, "cat <&3")
	j.ExtraFiles = []*os.File{r}
	fmt.Fprint(w, "through 3")
	_ = w.Close()
	equal(t, j.run(0).out.String(), "through 3")
}

func TestBuildsGoPrograms(t *testing.T) {
	dir, tmp := t.TempDir(), t.TempDir()
	for name, source := range map[string]string{
		"app":    `package main; import "os"; func main() { os.Stdout.WriteString(os.Args[1] + "\n") }`,
		"lib":    "package lib",
		"broken": "package main; func main() { nonsense() }",
	} {
		if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
			t.Fatal(err)
		}
		writeFile(t, filepath.Join(dir, name, "main.go"), source, 0o644)
	}
	writeFile(t, filepath.Join(dir, "go.mod"), "module example.com/m\ngo 1.26\n", 0o644)
	run := func(from, program string) *job {
		j := newJob(t, "-n", "2", program, "built").with("TMPDIR=" + tmp)
		j.Dir = from
		return j
	}
	for _, j := range []*job{run(dir, "./app"), run(dir, "app/main.go"), run(dir, "example.com/m/app"), run("/", dir+"/app")} {
		equal(t, j.run(0).out.String(), "built\nbuilt\n")
	}
	run(dir, "./lib").run(1, "no main packages", "cannot build")
	run(dir, "./broken").run(1, "undefined: nonsense", "cannot build")
	run(dir, "./app").with("PATH=").run(1, "install Go")
	if n := entries(tmp); n != 0 {
		t.Errorf("%d temporary files are left", n)
	}
}

func TestKilledLauncherLeavesNoBuild(t *testing.T) {
	source := writeFile(t, filepath.Join(t.TempDir(), "main.go"),
		`package main; import ("os"; "time"); func main() { os.Stdout.WriteString("up\n"); time.Sleep(time.Minute) }`, 0o644)
	for _, when := range []string{"building", "running"} {
		tmp := t.TempDir()
		j := newJob(t, "-n", "1", source).with("TMPDIR=" + tmp).start()
		j.until(patience, "the compiler is at work", func() bool {
			work, _ := filepath.Glob(tmp + "/*/*")
			return len(work) > 0
		})
		if when == "running" {
			j.await("up", 1)
		}
		j.signal(syscall.SIGKILL)
		j.until(2*time.Second, "no file is left", func() bool { return entries(tmp) == 0 })
		j.finish(-1)
	}
}

func TestLauncherLinksNoRuntime(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", testenv.Module+"/cmd/gexrun").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, pkg := range strings.Fields(string(out)) {
		if pkg == testenv.Module+"/gex" || pkg == "runtime/cgo" || strings.Contains(pkg, "purego") {
			t.Errorf("gexrun imports %s", pkg)
		}
	}
}
