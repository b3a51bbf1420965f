package dist_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// programs run as real processes.
var programs = map[string]func(r *rank){
	"deadlock": func(r *rank) {
		a := array[int](r, ring)
		if r.me == 0 {
			fmt.Println(a.UpdateGhosts(r.ctx))
			return
		}
		never := must(gex.NewSegment[uint64](r.c, mk.Host, 1))
		refused(errOf(gex.WaitUntil(r.ctx, r.c, never.At(0), gex.GE, 1)), gex.ErrDeadlock)
		refused(r.world.Barrier(r.ctx), gex.ErrDeadlock)
	},
	"death": func(r *rank) {
		a := array[int](r, ring, dist.Axis{Len: 2000})
		var err error
		for step := 0; err == nil; step++ {
			if r.me == 1 && step == 5 {
				die()
			}
			err = a.UpdateGhosts(r.ctx)
		}
		for _, err := range []error{err, a.UpdateGhostsNB().Wait(r.ctx), a.Save(r.ctx, flag.Arg(1))} {
			prints(mustBe[*gex.PeerError](err).Rank, "1")
		}
		ok(a.Close(r.ctx))
		r.world = must(r.world.Shrink(r.ctx))
		ok(array[int](r, ring).UpdateGhosts(r.ctx))
		fmt.Println("went on")
	},
	// Rank 0 is killed once the new file has some of its data.
	"killed-save": func(r *rank) {
		a := array[byte](r, dist.Axis{Len: 64 << 20})
		if r.me == 0 {
			before := must(filepath.Glob(filepath.Join(filepath.Dir(flag.Arg(1)), ".gex-save-*")))
			go func() {
				for {
					for _, name := range must(filepath.Glob(filepath.Join(filepath.Dir(flag.Arg(1)), ".gex-save-*"))) {
						if info, err := os.Stat(name); err == nil && info.Size() > 0 && !slices.Contains(before, name) {
							die()
						}
					}
				}
			}()
		}
		ok(a.Save(r.ctx, flag.Arg(1)))
	},
	"full-disk": func(r *rank) {
		fmt.Println(array[byte](r, dist.Axis{Len: 8 << 20}).Save(r.ctx, flag.Arg(1)))
		ok(r.world.Barrier(r.ctx))
	},
	// Rank 1 stops, and rank 0 then needs an answer from it.
	"stopped-owner": func(r *rank) {
		a := array[int](r, ring)
		pid := must(coll.BroadcastVal(r.ctx, r.world, os.Getpid(), 1))
		if whole(a); r.me == 0 {
			ok(exec.Command("kill", "-STOP", strconv.Itoa(pid)).Run())
			go func() {
				for {
					ok(a.GetNB(make([]int, 2), box(6, 8)).Wait(r.ctx))
				}
			}()
			for {
				ok(a.Put(box(3, 6), []int{1, 2, 3}))
			}
		}
	},
}

func die() {
	ok(must(os.FindProcess(os.Getpid())).Kill())
	select {}
}

func mustBe[E error](err error) E {
	target, is := errors.AsType[E](err)
	if !is {
		panic(fmt.Sprintf("got %v, want a %T", err, target))
	}
	return target
}

// gexrun returns the command that runs a program, which may have arguments, with more variables.
func gexrun(t *testing.T, ranks int, program string, env ...string) *exec.Cmd {
	launcher := testenv.Build(t, "cmd/gexrun")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, launcher, append([]string{"-keep-going", "-n", strconv.Itoa(ranks), os.Args[0]}, strings.Fields(program)...)...)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// finish returns a job's output, whatever its status.
func finish(t *testing.T, cmd *exec.Cmd) string {
	out, err := cmd.CombinedOutput()
	t.Logf("%v: %v\n%s", cmd.Args[1:], err, out)
	return string(out)
}

func mentions(t *testing.T, out string, times int, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if n := strings.Count(out, want); n < times {
			t.Errorf("the output has %q %d times, want %d", want, n, times)
		}
	}
}

func TestAnUpdateInADeadlockIsNamed(t *testing.T) {
	t.Parallel()
	mentions(t, finish(t, gexrun(t, 2, "deadlock", "GEX_PEER_TIMEOUT=2s", "GEX_STALL_WARN=300ms")), 1,
		"gex: stall", "in dist.Array.UpdateGhosts at process_test.go", "[UpdateGhosts number 1 of the [8] array of int made at main_test.go",
		"for rank 1", "gex: UpdateGhosts of the [8] array", ": deadlock")
}

func TestAPatchThatWaitsIsNamed(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "kill", "procps")
	job := gexrun(t, 2, "stopped-owner", "GEX_RMA_OVER_MESSAGES=1", "GEX_STALL_WARN=500ms")
	lines := bufio.NewScanner(must(job.StderrPipe()))
	ok(job.Start())
	var out string
	for strings.Count(out, "of the patch") < 2 && lines.Scan() {
		out += lines.Text() + "\n"
	}
	t.Log(out, job.Process.Kill(), job.Wait()) // its agent ends the ranks
	mentions(t, out, 1,
		"in dist.Array.Put at process_test.go", "put of the patch [3:6] of the [8] array of int", "get of the patch [6:8]")
}

func TestADeathEndsEveryMembersUpdate(t *testing.T) {
	t.Parallel()
	for _, conduit := range []string{"smp", "udp"} {
		path := filepath.Join(t.TempDir(), "a.npy")
		mentions(t, finish(t, gexrun(t, 5, "death "+path, "GEX_CONDUIT="+conduit)), 4, "went on")
		prints(names(filepath.Dir(path)), "[]")
	}
}

func TestAKilledSaveLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a.npy")
	ok(os.WriteFile(path, []byte("old"), 0o644))
	for _, step := range []string{"", "", "-100", "-200"} {
		finish(t, gexrun(t, 3, "killed-save "+path+step))
		prints(string(must(os.ReadFile(path))), "old")
		prints(len(names(filepath.Dir(path))), "2")
	}
	run(t, 2, func(r *rank) { ok(array[int](r, ring).Save(r.ctx, path)) })
	prints(names(filepath.Dir(path)), "[a.npy]")
}

func TestAFullDiskLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	job, unshare := gexrun(t, 3, "full-disk a.npy"), testenv.Tool(t, "unshare", "util-linux")
	if exec.Command(unshare, "-m", "true").Run() != nil {
		testenv.Missing(t, "a mount namespace", "run the tests as root")
	}
	const script = `mount -t tmpfs -o size=3m none "$0" && cd "$0" && echo old >a.npy && "$@" && echo "left: $(ls -A) $(cat a.npy)"`
	job.Path, job.Args = unshare, append([]string{unshare, "-m", "sh", "-c", script, dir}, job.Args...)
	out := finish(t, job)
	mentions(t, out, 3, "no space left on device")
	mentions(t, out, 1, "left: a.npy old")
}
