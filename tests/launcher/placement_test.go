//go:build linux

package launcher

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// placed runs gexrun -t with an ssh that would fail, and returns its blocks, as in "0-1:a 2-3:b".
func placed(t *testing.T, dir, args string, env ...string) string {
	t.Helper()
	j := newJob(t, strings.Fields("-t "+args+" true")...).with("GEX_SSH_CMD=false").with(env...)
	j.Dir = dir
	var blocks []string
	for _, m := range regexp.MustCompile(`ranks (\d+) to (\d+) on ([^\s:]+)`).FindAllStringSubmatch(j.run(0).out.String(), -1) {
		blocks = append(blocks, m[1]+"-"+m[2]+":"+m[3])
	}
	return strings.Join(blocks, " ")
}

func TestPlacement(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "pbs"), "\ufeffp\r\nq\r\np # again\r\np\r\n", 0o644)
	writeFile(t, filepath.Join(dir, "other"), "x\ny\n", 0o644)
	writeFile(t, filepath.Join(dir, "ranges"), "n[09-10] slots=2 port=2222\nlogin\n", 0o644)
	writeFile(t, filepath.Join(dir, "pe"), "p 2 all.q@p UNDEFINED\nq 1 all.q@q 0,0:0,1\np 1 long.q@p <NULL>\n", 0o644)
	for _, c := range []struct{ args, env, want string }{
		{"-n 4 -H n[01-02,05],x", "", "0-0:n01 1-1:n02 2-2:n05 3-3:x"},
		{"-n 5 -hostfile ranges", "", "0-1:n09 2-3:n10 4-4:login"},
		{"-n 2 -H ssh://localhost:2201,ssh://localhost:2202", "", "0-0:localhost 1-1:localhost"},
		{"-n 1 -H a,b true : -n 3", "", "0-0:a 1-1:a 2-3:b"},
		{"", "PBS_NODEFILE=pbs", "0-2:p 3-3:q"},
		{"-n 2", "PBS_NODEFILE=other", "0-0:x 1-1:y"},
		{"-N 1", "PBS_NODEFILE=pbs", "0-2:p"},
		{"-n 2 -N 2", "PBS_NODEFILE=pbs", "0-0:p 1-1:q"},
		{"-n 9 -H a", "PBS_NODEFILE=missing", "0-8:a"},
		{"", "OAR_NODEFILE=pbs", "0-2:p 3-3:q"},
		{"-spawner mpi", "PBS_NODEFILE=pbs;GEX_MPIRUN_CMD=false", "0-2:p 3-3:q"},
		{"-spawner mpi -n 2", "PBS_NODEFILE=other;GEX_MPIRUN_CMD=false", "0-0:x 1-1:y"},
		{"", "PE_HOSTFILE=pe", "0-2:p 3-3:q"},
		{"", "LSB_MCPU_HOSTS=p 3 q 1 ", "0-2:p 3-3:q"},
		{"-n 8 -H a,b", "", "0-3:a 4-7:b"},
		{"-n 8 -H a,b -H c", "", "0-2:a 3-5:b 6-7:c"},
		{"-n 2 -H a,b,c", "", "0-0:a 1-1:b"},
		{"-n 5 -H a:4,b:4,c:4", "", "0-3:a 4-4:b"},
		{"-n 4 -H a,b:4", "", "0-0:a 1-3:b"},
		{"-n 4 -N 2 -H a,b,c", "", "0-1:a 2-3:b"},
		{"-n 6 -N 3 -H a:1,b:8,c:8,d:8", "", "0-0:a 1-3:b 4-5:c"},
		{"-n 4 -hostfile pbs", "GEX_HOSTFILE=other", "0-2:p 3-3:q"},
		{"-n 4", "GEX_HOSTFILE=pbs;GASNET_SSH_NODEFILE=other", "0-2:p 3-3:q"},
		{"-n 4", "GASNET_SSH_NODEFILE=pbs;GASNET_SSH_SERVERS=a;GASNET_NODEFILE=other", "0-1:p 2-3:q"},
		{"-n 8", "GASNET_SSH_NODEFILE=pbs;GASNET_SSH_KEEPDUP=1", "0-5:p 6-7:q"},
		{"-n 3", "GASNET_SSH_NODEFILE=;GASNET_SSH_SERVERS=a a, b\tc;GASNET_NODEFILE=other", "0-0:a 1-1:b 2-2:c"},
		{"-n 2", "GASNET_NODEFILE=other", "0-0:x 1-1:y"},
		{"-n 2 -H localhost,127.0.0.1", "", "0-1:localhost"},
		{"-n 2 -H a", "GASNET_NODEFILE=missing", "0-1:a"},
	} {
		env := strings.FieldsFunc(c.env, func(r rune) bool { return r == ';' })
		if got := placed(t, dir, c.args, env...); got != c.want {
			t.Errorf("%s %s: got %q, want %q", c.env, c.args, got, c.want)
		}
	}
}

func TestBadHostsStartNothing(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "hosts"), "a\n\nb slots=many\n", 0o644)
	writeFile(t, filepath.Join(dir, "two"), "a\nb\n", 0o644)
	for _, c := range []struct{ args, env, want string }{
		{"-n 2 -H n[3-1]", "", "each range rises"},
		{"-n 2 -H n[1-9999][1-9999]", "", "more than 1048576"},
		{"-n 2 -H ssh://a:99999", "", "not a port"},
		{"-n 2 -H ssh://a:22 -spawner mpi", "GEX_MPIRUN_CMD=false", "only ssh can use"},
		{"-n 2", "PBS_NODEFILE=missing", "(PBS_NODEFILE): open missing: no such file or directory; run gexrun on the job's first host"},
		{"-n 2", "PBS_NODEFILE=/dev/null", "no host is named; name hosts with -H"},
		{"-n 3", "PBS_NODEFILE=two", "too few slots, 2: ask for fewer ranks, submit the job with more"},
		{"-n 2", "PE_HOSTFILE=two", `Grid Engine (PE_HOSTFILE): two: line 1: "a": want a host's name and then its slots`},
		{"-n 2", "LSB_MCPU_HOSTS=a 2 b", `"b": want a host's name and then its slots`},
		{"-n 2 -H n[1:3]", "", "want a list such as"},
		{"-n 2 -H a[1-600000] -H b[1-600000]", "", "more than 1048576"},
		{"-n 2 -hostfile hosts", "", `hosts: line 3: "b slots=many"`},
		{"-n 2", "GASNET_NODEFILE=hosts", "GASNET_NODEFILE: hosts: line 3"},
		{"-n 2 -hostfile missing", "", "no such file"},
		{"-n 2 -hostfile hosts -H a", "", "not both"},
		{"-n 2 -H a:x", "", "not a number of slots"},
		{"-n 2 -H ,", "", "no host"},
		{"-n 5 -H a:2,b:2", "", "too few slots, 4"},
		{"-n 3 -N 1 -H a:2,b:2", "", "too few slots, 2"},
		{"-n 3 -N 3 -H a,b", "", "names only 2"},
		{"-n 1 -N 2 -H a,b", "", "each needs a rank"},
		{"-n 2 -spawner ssh", "", "name the hosts"},
		{"-n 2 -spawner local -H far", "", "cannot start ranks on far"},
		{"-n 2 -H far", "GEX_SSH_CMD=false -x", "belong in GEX_SSH_OPTIONS"},
		{"-n 2 -H far", "GASNET_SSH_OPTIONS=-o 'open", "GASNET_SSH_OPTIONS="},
		{"-n 2 -H far", "GEX_SSH_PARALLEL=0", "at least 1"},
	} {
		j := newJob(t, strings.Fields(c.args+" echo ran")...).with("GEX_SSH_CMD=false")
		if j.Dir = dir; c.env != "" {
			j.with(c.env)
		}
		equal(t, j.run(2, c.want).out.String(), "")
	}
}

func TestThisHostNeedsNoSSH(t *testing.T) {
	j := newJob(t, "-n", "2", "-H", "localhost", "-ship", testSPMD(t), "-sum", "finish").with("GEX_SSH_CMD=false").run(0)
	equal(t, placeLine.ReplaceAllString(j.out.String()+j.err.String(), "up"), "up\nup\n") // and no warning of an unknown setting
}

func TestAnAllocationOfThisHostNeedsNoSSH(t *testing.T) {
	self, _ := os.Hostname()
	j := newJob(t, "sh", "-c", "echo $GEX_LOCAL_RANK").with("GEX_SSH_CMD=false", "LSB_MCPU_HOSTS="+self+".example.org 2")
	equal(t, sorted(&j.run(0).out), "0\n1\n")
	equal(t, placed(t, "", "", "LSB_MCPU_HOSTS="+self+".a 1 "+self+".b 1"), "0-0:"+self+".a 1-1:"+self+".b")
}

func TestAHostFileMayBeAPipeInAnAllocation(t *testing.T) {
	for _, env := range [][]string{{"LSB_MCPU_HOSTS=x 1"}, {"SLURM_JOB_ID=1", "SLURM_JOB_NODELIST=x", "SLURM_JOB_CPUS_PER_NODE=1"}} {
		j := newJob(t, "-t", "-n", "1", "-hostfile", "/dev/stdin", "true").with("GEX_SSH_CMD=false").with(env...)
		if j.Stdin = strings.NewReader("a\n"); !strings.Contains(j.run(0).out.String(), "ranks 0 to 0 on a:") {
			t.Errorf("%s: got %q", env, &j.out)
		}
	}
}

func TestAJobWhoseHostsAreUnknownGetsAWarning(t *testing.T) {
	newJob(t, "-n", "2", "true").with("FLUX_URI=local:///none").run(0, "FLUX_URI is set", "all ranks run on this one")
	equal(t, newJob(t, "-n", "2", "-spawner", "local", "true").with("FLUX_URI=local:///none").run(0).err.String(), "")
}

func TestSeveralPrograms(t *testing.T) {
	j := newJob(t, "-label", "-n", "1", "echo", "first", ":", "-np", "2", "sh", "-c", "echo $GEX_SIZE $GEX_LOCAL_RANK",
		":", "-n", "1", "--", "echo", "a", ":", "b")
	equal(t, sorted(&j.run(0).out), "[0] first\n[1] 4 1\n[2] 4 2\n[3] a : b\n")

	j = newJob(t, "-n", "1", testSPMD(t), "place", ":", "-n", "2", "env", testSPMD(t), "place")
	j.run(0).await("of 3 sum 3", 3)
}

// The stand-in for ssh notes its host and never answers, so those noted are the logins under way.
func TestLoginsAreBoundedAndCanBeInterrupted(t *testing.T) {
	dir := t.TempDir()
	ssh := writeFile(t, filepath.Join(t.TempDir(), "ssh"), "#!/bin/sh\nmktemp -p "+dir+" >/dev/null; exec sleep 60\n", 0o755)
	for _, c := range []struct {
		signal syscall.Signal
		status int
	}{{syscall.SIGINT, 130}, {syscall.SIGKILL, -1}} {
		before := entries(dir)
		j := newJob(t, "-n", "5", "-H", "h1,h2,h3,h4,h5", "true").with("GEX_SSH_CMD="+ssh, "GEX_SSH_PARALLEL=3").start()
		j.until(patience, "three logins are under way", func() bool { return entries(dir) >= before+3 })
		j.signal(c.signal)
		if j.finish(c.status); entries(dir) != before+3 {
			t.Errorf("%d logins began, want 3", entries(dir)-before)
		}
	}
}
