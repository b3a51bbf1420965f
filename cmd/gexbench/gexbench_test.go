package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/diag/benchfmt"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func launch(t *testing.T, ranks int, args string) (stdout, stderr string, status int) {
	t.Helper()
	gexrun, gexbench := testenv.Build(t, "cmd/gexrun"), testenv.Build(t, "cmd/gexbench")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, gexrun, append([]string{"-n", strconv.Itoa(ranks), gexbench}, strings.Fields(args)...)...)
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func launchJSON(t *testing.T, ranks int, args string) benchfmt.Report {
	t.Helper()
	stdout, stderr, status := launch(t, ranks, "-json "+args)
	report, err := benchfmt.Parse([]byte(stdout))
	if status != 0 || err != nil {
		t.Fatalf("status %d, %v\n%s%s", status, err, stdout, stderr)
	}
	return report
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-9*b }

func busFactor(name string, ranks float64) float64 {
	switch strings.TrimPrefix(name, "ccl-") {
	case "allreduce", "allreduce-func", "allreduce-by-hand":
		return 2 * (ranks - 1) / ranks
	case "allgather", "allgatherv", "reducescatter", "alltoall", "alltoallv", "gather", "scatter":
		return (ranks - 1) / ranks
	case "broadcast", "broadcast-rotate", "reduce", "scan", "exscan", "sendrecv":
		return 1
	}
	return 0
}

func TestCollectivesOnDevices(t *testing.T) {
	for _, c := range []struct {
		ranks          int
		device, memory string
	}{{3, "emu", "segment"}, {2, "emu:1", "slice"}, {1, "host", "segment"}} {
		report := launchJSON(t, c.ranks, "-sizes 8:5,300K -n 2 -kind "+c.device+" -memory "+c.memory)
		if report.Kind != c.device || len(report.Results) != 2*len(deviceCollectives)-1 {
			t.Errorf("%v: got %+v, want the barrier, and the rest of ccl at two sizes", c, report)
		}
		for _, r := range report.Results {
			if (r.Iterations == 5) != (r.Bytes > 0 && r.Bytes < 100) || !near(r.GBPerSecond*r.NsPerOp, float64(r.Bytes)) ||
				!near(r.BusGBPerSec, r.GBPerSecond*busFactor(r.Benchmark, float64(c.ranks))) {
				t.Errorf("%v: inconsistent result %+v", c, r)
			}
		}
	}
	if _, stderr, status := launch(t, 2, "-kind emu:9"); status != 1 || !strings.Contains(stderr, "no device 9") {
		t.Errorf("status %d, want 1 and the cause\n%s", status, stderr)
	}
}

func TestEveryBenchmark(t *testing.T) {
	for _, c := range []struct {
		ranks  int
		memory string
	}{{1, "segment"}, {2, "segment"}, {2, "slice"}, {3, "slice"}} {
		t.Run(fmt.Sprint(c.ranks, "-", c.memory), func(t *testing.T) {
			report := launchJSON(t, c.ranks, "-b 0 -e 256K -f 64 -n 3 -w 2 -memory "+c.memory)
			if report.Ranks != c.ranks || report.Memory != c.memory {
				t.Errorf("the report is of %d ranks in %q", report.Ranks, report.Memory)
			}
			sizes := map[string][]int{}
			for _, r := range report.Results {
				sizes[r.Benchmark] = append(sizes[r.Benchmark], r.Bytes)
				moved, n := float64(r.Bytes), float64(c.ranks)
				if slices.Contains([]string{"am", "am-poll", "put-signal", "msg"}, r.Benchmark) {
					moved *= 2
				}
				if r.Benchmark == "put-fan-in" {
					moved *= max(1, n-1)
					if r.LeastGBPerSec == nil || c.ranks < 3 && *r.LeastGBPerSec < r.GBPerSecond {
						t.Errorf("a wrong least rate in %+v", r)
					}
				}
				if r.Iterations != 3 || r.Warmups != 2 || r.NsPerOp <= 0 || !near(r.OpsPerSecond*r.NsPerOp, 1e9) ||
					!near(r.GBPerSecond*r.NsPerOp, moved) || !near(r.BusGBPerSec, r.GBPerSecond*busFactor(r.Benchmark, n)) {
					t.Errorf("inconsistent result %+v", r)
				}
			}
			if len(sizes) != len(benchmarks)-len(deviceCollectives)-1 {
				t.Errorf("ran %v, want every benchmark but idle and ccl's", sizes)
			}
			for name, want := range map[string][]int{
				"am": {0, 1, 64, 4096}, "put": {1, 64, 4096, 256 << 10}, "allreduce": {64, 4096, 256 << 10},
				"fetch-add": {8}, "barrier": {0},
			} {
				if !slices.Equal(sizes[name], want) {
					t.Errorf("%s ran at %v, want %v", name, sizes[name], want)
				}
			}
		})
	}
}

func TestTableWithChosenIterations(t *testing.T) {
	stdout, stderr, status := launch(t, 2, "-bench allreduce,put -b 1K -e 2K -f 2")
	var got []string
	for line := range strings.Lines(stdout) {
		if fields := strings.Fields(line); fields[0] != "#" {
			got = append(got, fmt.Sprint(fields[:2], len(fields)))
			if n, err := strconv.Atoi(fields[2]); err != nil || n < 1 {
				t.Errorf("no count of iterations in %q", line)
			}
		}
	}
	want := []string{"[allreduce 1024] 7", "[allreduce 2048] 7", "[put 1024] 6", "[put 2048] 6"}
	if status != 0 || !slices.Equal(got, want) {
		t.Errorf("status %d and the lines %q, want %q\n%s%s", status, got, want, stdout, stderr)
	}
}

func TestKindForEachEnd(t *testing.T) {
	for _, ends := range [][2]string{{"emu:0", "host"}, {"host", "emu:1"}, {"emu:0", "emu:1"}} {
		report := launchJSON(t, 2, "-b 8 -e 2M -f 512 -n 2 -from "+ends[0]+" -to "+ends[1])
		if report.From != ends[0] || report.To != ends[1] || len(report.Results) != 5*3-1 {
			t.Errorf("%v: got %+v, want five copies at three sizes, of which one is too small for a column", ends, report)
		}
	}
	if _, stderr, status := launch(t, 2, "-to emu:9"); status != 1 || !strings.Contains(stderr, "no device 9") {
		t.Errorf("status %d, want 1 and the cause\n%s", status, stderr)
	}
}

func TestIdle(t *testing.T) {
	results := launchJSON(t, 2, "-bench idle -idle 100ms -n 1000").Results
	if len(results) != 1 || results[0].Iterations != 1 || results[0].NsPerOp < 100e6 || results[0].CPUPercent == nil {
		t.Errorf("got %+v, want one wait of 100ms with its CPU", results)
	}
}

func TestOneRankSpeaks(t *testing.T) {
	stdout, stderr, status := launch(t, 4, "-b 8X")
	if status != 2 || stdout != "" || strings.Count(stderr, `"8X"`) != 1 {
		t.Errorf("a bad flag gave status %d, want 2 and one message\n%s%s", status, stdout, stderr)
	}
	stdout, stderr, status = launch(t, 4, "-h")
	if status != 0 || strings.Count(stdout, "Usage:") != 1 || !strings.Contains(stdout, "put-signal") {
		t.Errorf("-h gave status %d, want 0 and one usage\n%s%s", status, stdout, stderr)
	}
}

func TestSizeBeyondMemory(t *testing.T) {
	stdout, stderr, status := launch(t, 2, "-json -bench allreduce -memory slice -b 1024G")
	if status != 1 || stdout != "" || !strings.Contains(stderr, "bytes of memory: lower -e") {
		t.Errorf("status %d, want 1 and the way out\n%s%s", status, stdout, stderr)
	}
}
