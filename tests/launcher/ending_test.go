//go:build linux

package launcher

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestFirstFailureGivesTheStatus(t *testing.T) {
	for _, c := range []struct {
		action string
		status int
		want   string
	}{
		{"exit 3", 3, "gexrun: rank 0 exited with status 3\n"},
		{"kill -9 $$", 137, "gexrun: rank 0 was killed by signal 9 (SIGKILL)\n"},
	} {
		j := shell(t, 4, `trap '' TERM; echo up; [ $GEX_RANK = 0 ] || sleep 60; read x; `+c.action)
		in, toRank := pipe(t)
		j.Stdin = in
		j.start().await("up", 4)
		failed := time.Now()
		fmt.Fprintln(toRank)
		j.finish(c.status)
		within(t, time.Second, failed)
		equal(t, j.err.String(), c.want)
	}
}

func TestRanksMayEndAtDifferentTimes(t *testing.T) {
	j := shell(t, 2, `[ $GEX_RANK = 0 ] || { sleep 0.7; echo late; }`).run(0)
	equal(t, j.out.String(), "late\n")
}

func TestTimeout(t *testing.T) {
	j := shell(t, 2, "trap '' TERM; sleep 60", "-timeout", "200ms")
	began := time.Now()
	j.run(124, "still running after 200ms")
	within(t, 1200*time.Millisecond, began)
	shell(t, 2, "true", "-timeout", "1h").run(0)
}

// spinners leaves a process in the rank's group, and a daemon outside its session.
const spinners = `#!/bin/sh
trap '' TERM HUP
(setsid sh -c 'echo up; exec sleep 60' &)
sh -c 'echo up; while :; do :; done'
echo unreachable
`

func TestKilledLauncherLeavesNoProcess(t *testing.T) {
	testenv.Tool(t, "setsid", "util-linux")
	j := newJob(t, "-n", "4", writeFile(t, filepath.Join(t.TempDir(), "wrapper"), spinners, 0o755))
	j.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	j.start().await("up", 8)
	if n := len(j.processes()); n < 14 {
		t.Fatalf("found only %d of the job's processes", n)
	}
	if err := syscall.Kill(-j.Process.Pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	j.until(2*time.Second, "no process is left", func() bool { return len(j.processes()) == 0 })
}

func TestKilledAgentEndsTheJob(t *testing.T) {
	for sig, want := range map[syscall.Signal]struct {
		status int
		text   string
	}{syscall.SIGKILL: {1, "lost the agent"}, syscall.SIGTERM: {143, "the agent got SIGTERM"}} {
		j := shell(t, 2, "sleep 60 & echo up; wait").start().await("up", 2)
		if err := syscall.Kill(j.agent(), sig); err != nil {
			t.Fatal(err)
		}
		j.finish(want.status, want.text)
	}
}

func TestDaemonsEndWithTheJob(t *testing.T) {
	testenv.Tool(t, "setsid", "util-linux")
	shell(t, 2, "setsid sleep 60 & sleep 60 &").run(0)
}

// Under nohup or a script's &, these are ignored. A child inherits that, but not a handler.
func unignoreSignals() {
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
}

func TestSignalsReachEveryRank(t *testing.T) {
	unignoreSignals()
	for name, sig := range map[string]syscall.Signal{
		"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP, "QUIT": syscall.SIGQUIT,
		"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2,
	} {
		j := shell(t, 2, "ulimit -c 0; trap 'echo caught; exit 0' "+name+"; echo up; while :; do sleep 0.02; done")
		j.start().await("up", 2).signal(sig)
		equal(t, j.finish(0).out.String(), "up\nup\ncaught\ncaught\n")
	}
}

func TestSignalEndsTheJob(t *testing.T) {
	t.Parallel()
	const ended = "gexrun: the job was ended by SIGTERM\n"
	for script, want := range map[string]string{
		"echo up; sleep 60":               ended,
		"trap '' TERM; echo up; sleep 60": "gexrun: killing the ranks that have not ended 2s after SIGTERM (-grace)\n" + ended,
	} {
		j := shell(t, 2, script, "-grace", "2s").start().await("up", 2)
		sent := time.Now()
		j.signal(syscall.SIGTERM)
		equal(t, j.finish(143).err.String(), want)
		within(t, 3*time.Second, sent)
	}
	newJob(t, "-grace", "30", "-n", "1", "true").run(2, "want a duration with a unit")
}

func TestWhatCutsTheGracePeriodShort(t *testing.T) {
	t.Parallel()
	unignoreSignals()
	const stubborn, reminder = "trap '' INT TERM; echo up; sleep 60", "Ctrl-C ends them now"
	j := shell(t, 2, stubborn).start().await("up", 2)
	j.signal(syscall.SIGINT)
	j.signal(syscall.SIGINT) // an echo, as from timeout(1)
	time.Sleep(200 * time.Millisecond)
	j.signal(syscall.SIGTERM)
	j.until(10*time.Second, "gexrun says why it stays", func() bool { return strings.Contains(j.err.String(), reminder) })
	again := time.Now()
	j.signal(syscall.SIGINT)
	j.finish(130, "the ranks have 30s", "ended by SIGINT")
	within(t, time.Second, again)

	j = shell(t, 2, stubborn, "-timeout", "2s").start().await("up", 2)
	j.signal(syscall.SIGTERM)
	j.finish(124)

	j = newJob(t, "-n", "2", testSPMD(t), "giveup").start().await(" local ", 2)
	j.signal(syscall.SIGTERM)
	j.finish(3, "cannot save")
	within(t, 10*time.Second, again)
}

// The ranks need 5 s to save, so all cases run at once.
func TestRanksSaveInsideWrappers(t *testing.T) {
	t.Parallel()
	unignoreSignals()
	const save = `"$0" save .`
	var jobs []*job
	for script, sig := range map[string]syscall.Signal{
		save + " | cat":                 syscall.SIGINT,
		save + " & wait":                syscall.SIGINT,
		"timeout 1m " + save + "; echo": syscall.SIGTERM,
		"(trap : TERM; while :; do sleep 0.1; done) & exec " + save: syscall.SIGTERM,
		"exec " + save: 0, // a batch system interrupts every process, and gexrun last
	} {
		j := newJob(t, "-n", "2", "sh", "-c", script, testSPMD(t))
		j.Dir, jobs = t.TempDir(), append(jobs, j)
		if j.start().await(" local ", 2); sig == 0 {
			for _, pid := range append(j.processes("GEX_SIZE=2"), j.agent()) {
				_ = syscall.Kill(pid, syscall.SIGINT)
			}
			sig = syscall.SIGINT
			time.Sleep(250 * time.Millisecond)
		}
		j.signal(sig)
	}
	for _, j := range jobs {
		if <-j.exited; entries(j.Dir) != 2 || strings.Contains(j.err.String(), "killing") {
			t.Errorf("%q: %d ranks have saved:\n%s", j.Args[5], entries(j.Dir), &j.err)
		}
	}
}

func TestSecondInterruptEndsAProgramThatRunsAlone(t *testing.T) {
	unignoreSignals()
	dir := t.TempDir()
	j := newCommand(t, testSPMD(t), "save", dir).start().await(" local ", 1)
	j.signal(syscall.SIGINT)
	select {
	case <-j.exited:
		t.Fatal("the first has ended it")
	case <-time.After(500 * time.Millisecond):
	}
	j.signal(syscall.SIGINT)
	if j.finish(-1); entries(dir) != 0 {
		t.Error("it went on to save")
	}
}

func TestNohup(t *testing.T) {
	j := newCommand(t, "nohup", gexrun(t), "-n", "1", "sh", "-c", "echo up; sleep 0.3; kill -HUP $$; echo alive")
	j.start().await("up", 1).signal(syscall.SIGHUP)
	equal(t, j.finish(0).out.String(), "up\nalive\n")
}

func TestSuspendAndResume(t *testing.T) {
	j := shell(t, 2, "echo up; exec sleep 60").start().await("up", 2)
	stopped := func() (n int) {
		for _, pid := range append(j.processes("GEX_SIZE=2"), j.Process.Pid) {
			if procField(pid, "State") == "T" {
				n++
			}
		}
		return n
	}
	j.signal(syscall.SIGTSTP)
	j.until(patience, "the launcher and ranks are stopped", func() bool { return stopped() == 3 })
	j.signal(syscall.SIGCONT)
	j.until(patience, "all run again", func() bool { return stopped() == 0 })
}

func TestAbort(t *testing.T) {
	for code, status := range map[int]int{0: 0, 42: 42, 256: 255} {
		j := newJob(t, "-n", "3", probe(t), "abort", strconv.Itoa(code)).start().await("last words", 1)
		aborted := time.Now()
		equal(t, j.finish(status).err.String(), fmt.Sprintf("gexrun: rank 1 aborted the job with status %d\n", status))
		within(t, time.Second, aborted)
	}
}
