package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const ranks, steps = 4, 20

func launch(t *testing.T, conduit string, losses []string) (stdout, stderr string, err error) {
	args := []string{"-n", fmt.Sprint(ranks), "-conduit", conduit, "-keep-going", "-timeout", "1m", testenv.Build(t, "examples/resilient"), "-steps", fmt.Sprint(steps)}
	for _, l := range losses {
		args = append(args, "-lose", l)
	}
	var out, errs strings.Builder
	cmd := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gexrun"), args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = &out, &errs, append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	err = cmd.Run()
	return out.String(), errs.String(), err
}

// serial is the job on one long array.
func serial(steps int) uint64 {
	state := make([]uint64, ranks*cells)
	for i := range state {
		state[i] = uint64(i)
	}
	for range steps {
		old := slices.Clone(state)
		for i := range state {
			state[i] = mix(old[i], old[(i+len(old)-1)%len(old)])
		}
	}
	var sums []uint64
	for part := range slices.Chunk(state, cells) {
		sums = append(sums, checksum(part))
	}
	return checksum(sums)
}

func TestSurvivorsGetTheUndisturbedAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		losses    []string
		survivors []int
	}{
		"none":                      {nil, []int{0, 1, 2, 3}},
		"one":                       {[]string{"2@7"}, []int{0, 1, 3}},
		"rank 0 in the first step":  {[]string{"0@1"}, []int{1, 2, 3}},
		"a rank and then its buddy": {[]string{"1@5", "2@6"}, []int{0, 3}},
		"two apart at once":         {[]string{"0@20", "2@20"}, []int{1, 3}},
		"all but one":               {[]string{"3@4", "0@9", "1@14"}, []int{2}},
	} {
		for _, conduit := range []string{"smp", "udp"} {
			t.Run(name+"/"+conduit, func(t *testing.T) {
				var want []string
				for _, rank := range c.survivors {
					want = append(want, fmt.Sprintf("rank %d: checksum %016x after %d steps, on %d of %d ranks\n", rank, serial(steps), steps, len(c.survivors), ranks))
				}
				out, stderr, err := launch(t, conduit, c.losses)
				if got := slices.Sorted(strings.Lines(out)); !slices.Equal(got, want) || strings.Contains(stderr, "DATA RACE") || err != nil && c.losses == nil {
					t.Errorf("printed %q, want %q: %v\n%s", got, want, err, stderr)
				}
			})
		}
	}
}

func TestLosingARankAndItsCopyIsAnError(t *testing.T) {
	// On shared memory rank 2 has all that it needs to reach its own death by the time that rank 1 dies.
	out, stderr, err := launch(t, "smp", []string{"1@5", "2@5"})
	if err == nil || out != "" || !strings.Contains(stderr, "rank 1 and its copy on rank 2 are both lost") {
		t.Errorf("got %v\n%s%s", err, out, stderr)
	}
}

func TestStoppedJobGoesOnFromItsCheckpoint(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ring.json")
	job := func(ranks, steps int, flags ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gexrun"), append([]string{
			"-n", fmt.Sprint(ranks), "-keep-going", "-timeout", "1m", testenv.Build(t, "examples/resilient"), "-steps", fmt.Sprint(steps), "-checkpoint", file,
		}, flags...)...)
	}
	// The news of a lost rank shows that the steps have begun.
	var out strings.Builder
	first := job(ranks, 1<<30, "-lose", "0@5")
	news, _ := first.StderrPipe()
	if first.Stdout = &out; first.Start() != nil {
		t.Fatal("gexrun does not start")
	}
	_, _ = bufio.NewReader(news).ReadString('\n')
	_ = first.Process.Signal(syscall.SIGTERM)
	rest, _ := io.ReadAll(news)
	_ = first.Wait()
	var step int
	if _, err := fmt.Sscanf(out.String(), "stopped after step %d,", &step); err != nil || step < 4 {
		t.Fatalf("%v:\n%s%s", err, &out, rest)
	}
	// Had it begun again, it would lose two neighbours in the first step, and fail.
	got, err := job(ranks, step+steps, "-lose", "1@1", "-lose", "2@1").CombinedOutput()
	if want := fmt.Sprintf("checksum %016x after %d steps", serial(step+steps), step+steps); err != nil || strings.Count(string(got), want) != ranks {
		t.Errorf("want %q from each rank: %v\n%s", want, err, got)
	}
	exampletest.Exits(t, job(ranks-1, step+steps), 2, "of 4 ranks: give that many ranks")
	if err := os.Truncate(file, 100); err != nil {
		t.Fatal(err)
	}
	exampletest.Exits(t, job(ranks, step+steps), 2, "is not a checkpoint")
	if err := os.WriteFile(file, []byte(`{"Version":1,"Step":3}`), 0o600); err != nil {
		t.Fatal(err)
	}
	exampletest.Exits(t, job(ranks, steps), 2, "of 0 ranks")
	exampletest.Exits(t, job(ranks, steps, "-checkpoint", file+".d/f"), 2, "no such file or directory")
}

func TestBadLossIsRefused(t *testing.T) {
	for _, text := range []string{"2", "2@0", "-1@3", "2@3x"} {
		out, err := exec.CommandContext(t.Context(), testenv.Build(t, "examples/resilient"), "-lose", text).CombinedOutput()
		if err == nil || !strings.Contains(string(out), "such as 2@30") {
			t.Errorf("-lose %s: %v\n%s", text, err, out)
		}
	}
}

func TestWhatCannotHappenIsRefused(t *testing.T) {
	job := exampletest.Local(t, testenv.Build(t, "examples/resilient"), 3)
	for arg, want := range map[string]string{
		"-lose=3@1":   "-lose is 3@1: want a rank from 0 to 2",
		"-lose=0@101": "a step from 1 to 100",
		"-steps=-1":   "-steps is -1: want at least 1",
		"2@30":        `unexpected argument "2@30"`,
	} {
		exampletest.Exits(t, job(arg), 2, want)
	}
}
