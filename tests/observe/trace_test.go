package observe

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/gogex/gogex/internal/diag/trace"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func TestMain(m *testing.M) {
	// Beside other packages an emulated guest can be too slow for run's deadline, so .ci/run runs this alone.
	testenv.OnlyOnRequest("TestCountsAndTraceOverRDMA")
	testenv.Main(m)
}

func gexrun(t *testing.T) string { return testenv.Build(t, "cmd/gexrun") }
func job(t *testing.T) string    { return testenv.Build(t, "tests/observe/testdata/job") }

// run checks a command's status, and returns its output.
func run(t *testing.T, status int, argv ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), 5*time.Second
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%q: %v, want status %d\n%s", argv, err, status, out)
	}
	return string(out)
}

type event struct {
	Ph, Cat, Name, Bp string
	Pid, Tid, ID      int
	Ts, Dur           float64
	Args              struct {
		Name       string
		Peer       int
		Bytes      int
		Unfinished bool
	}
}

func (e event) start() int64 { return int64(math.Round(e.Ts * 1000)) }
func (e event) end() int64   { return e.start() + int64(math.Round(e.Dur*1000)) }

type timeline struct {
	TraceEvents []event
	Metadata    struct {
		Version, Ranks, Events, Dropped, Messages, Clocks int
		MaxDelay                                          time.Duration `json:"max_delay_ns"`
	}
	arrows [][2]event // the spans at their ends
}

// load checks what holds of every trace: it is well formed and bounded, has every rank, and no message ends early.
func load(t *testing.T, path string, ranks int) *timeline {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	l := new(timeline)
	if err := json.Unmarshal(data, l); err != nil {
		t.Fatal(err)
	}
	if l.Metadata.Version != 1 || l.Metadata.Ranks != ranks || len(data) > (l.Metadata.Events+ranks+1)*trace.EventBytes {
		t.Fatalf("%d bytes with the metadata %+v", len(data), l.Metadata)
	}
	var span event
	spans, named, open, ends := 0, map[int]bool{}, map[int][]event{}, map[string]map[int]event{"s": {}, "f": {}}
	for _, e := range l.TraceEvents {
		switch e.Ph {
		case "M":
			named[max(e.Pid, e.Tid)] = true
		case "X":
			around := open[e.Tid]
			for len(around) > 0 && around[len(around)-1].end() <= e.start() {
				around = around[:len(around)-1]
			}
			if n := len(around); n > 0 && (around[n-1].end() < e.end() || around[n-1].start() > e.start()) {
				t.Fatalf("%+v does not nest in %+v", e, around[n-1])
			}
			if !named[e.Pid] || !named[e.Tid] || e.Name == "" || e.Ts < 0 || e.Dur <= 0 {
				t.Fatalf("malformed: %+v", e)
			}
			span, spans, open[e.Tid] = e, spans+1, append(around, e)
		case "s", "f":
			if _, again := ends[e.Ph][e.ID]; again || e.Tid != span.Tid || e.Ts != span.Ts || (e.Bp == "e") != (e.Ph == "f") {
				t.Fatalf("%+v is not the one end of an arrow at %+v", e, span)
			}
			ends[e.Ph][e.ID] = span
		default:
			t.Fatalf("unknown phase: %+v", e)
		}
	}
	for id, send := range ends["s"] {
		got := ends["f"][id]
		if got.Name != send.Name || got.Args.Bytes != send.Args.Bytes || got.Args.Peer != send.Pid-1 || send.Args.Peer != got.Pid-1 {
			t.Fatalf("an arrow joins two messages: %+v and %+v", send, got)
		}
		if got.start() <= send.start() {
			t.Fatalf("a message ends before it starts: %+v, then %+v", send, got)
		}
		l.arrows = append(l.arrows, [2]event{send, got})
	}
	if spans != l.Metadata.Events || len(l.arrows) != l.Metadata.Messages || len(ends["f"]) != len(l.arrows) {
		t.Fatalf("%d spans, %d starts and %d ends, with the metadata %+v", spans, len(l.arrows), len(ends["f"]), l.Metadata)
	}
	for rank := range ranks {
		if !named[rank+1] {
			t.Errorf("rank %d is missing", rank)
		}
	}
	return l
}

// find returns a rank's spans of a category, and of a name unless that is empty.
func (l *timeline) find(rank int, category, name string) (found []event) {
	for _, e := range l.TraceEvents {
		if e.Ph == "X" && e.Pid == rank+1 && e.Cat == category && (name == "" || e.Name == name) {
			found = append(found, e)
		}
	}
	return found
}

// Host b's ranks run in time namespaces, whose monotonic clock is a day ahead.
func TestHeatOnTwoHostsWithSkewedClocks(t *testing.T) {
	network, path := testnet.New(t, testnet.Options{}), filepath.Join(t.TempDir(), "heat.json")
	const skew = `[ "$(uname -n)" = a ] || set -- unshare --time --monotonic 86400 --fork "$@"; exec "$@"`
	const ranks, steps = 4, 100
	began := time.Now()
	out := run(t, 0, append(network.Prefix("a"), gexrun(t), "-n", "4", "-H", "a,b", "-timeout", "1m", "-trace", path,
		"sh", "-c", skew, "sh", testenv.Build(t, "examples/heat"), "-steps=100", "-rows=64", "-cols=64")...)
	took := time.Since(began)
	if !strings.Contains(out, "equal to the serial solution") || strings.Contains(out, "warning") {
		t.Error(out)
	}
	l := load(t, path, ranks)
	t.Logf("%+v", l.Metadata)
	if l.Metadata.Clocks != 2 || l.Metadata.Dropped != 0 || l.Metadata.MaxDelay > time.Millisecond {
		t.Errorf("want two clocks, aligned by their estimates, and nothing dropped: %+v", l.Metadata)
	}
	for _, e := range l.TraceEvents {
		if time.Duration(e.end()) > took || e.Args.Unfinished {
			t.Fatalf("the job was over in %v, and has %+v", took, e)
		}
	}
	sends := 0
	for rank := range ranks {
		if len(l.find(rank, "collective", "UpdateGhosts")) < steps || len(l.find(rank, "collective", "AllReduce")) == 0 {
			t.Errorf("rank %d lacks its ghost updates or reductions", rank)
		}
		sends += len(l.find(rank, "send", "batch"))
	}
	crossed := 0
	for _, a := range l.arrows {
		if a[0].Name == "batch" && (a[0].Pid <= 2) != (a[1].Pid <= 2) {
			crossed++
		}
	}
	if crossed < 2*steps || crossed != sends {
		t.Errorf("%d batches have arrows between the hosts, of %d in %d steps", crossed, sends, steps)
	}
}

func TestTraceOfABlockingPut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	run(t, 0, gexrun(t), "-n", "2", "-conduit", "udp", "-trace", path, job(t), "put")
	l, arrows := load(t, path, 2), 0
	for _, a := range l.arrows {
		if a[0].Name == "put" {
			arrows++
		}
	}
	if spans := l.find(0, "transfer", ""); len(spans) != 1 || spans[0].Args.Bytes != 100_000 || arrows == 0 || arrows != len(l.find(0, "send", "put")) {
		t.Errorf("the put has the spans %+v, and %d arrows", spans, arrows)
	}
}

func TestCountsAndTraceOverRDMA(t *testing.T) {
	launcher, program, path := gexrun(t), job(t), filepath.Join(t.TempDir(), "trace.json")
	const script = `"$1" -n 2 -conduit ibv -trace "$2" "$3" put && cat "$2"` // what a guest writes stays there
	out := run(t, 0, append(testguest.New(t).Prefix(testguest.Options{}), "sh", "-c", script, "sh", launcher, path, program)...)
	out, file, _ := strings.Cut(out, "\n")
	if err := os.WriteFile(path, []byte(file), 0o666); err != nil {
		t.Fatal(err)
	}
	l, written := load(t, path, 2), 0
	for _, e := range l.find(0, "rdma", "write") {
		if !e.Args.Unfinished {
			written += e.Args.Bytes
		}
	}
	if out != "RDMA 100000, ibv true, udp false" || written != 100_000 || len(l.arrows) < 100 {
		t.Errorf("the trace has %d bytes written and %d arrows, and the counts are: %s", written, len(l.arrows), out)
	}
}

func TestTraceOfAJobThatEndsBadly(t *testing.T) {
	for ending, status := range map[string]int{"fail": 1, "panic": 2, "abort": 7, "hang": 124} {
		t.Run(ending, func(t *testing.T) {
			path, limit := filepath.Join(t.TempDir(), "trace.json"), "1m"
			if ending == "hang" {
				limit = "3s"
			}
			run(t, status, gexrun(t), "-n", "2", "-timeout", limit, "-trace", path, job(t), ending)
			l := load(t, path, 2)
			if n := len(l.find(1, "collective", "Barrier")); n != 51 {
				t.Errorf("the rank at fault has %d barriers, want 50 and Register's", n)
			}
			if ending != "hang" {
				return
			}
			barriers := l.find(0, "collective", "Barrier")
			if len(barriers) != 52 || !barriers[51].Args.Unfinished || len(l.find(0, "wait", "")) == 0 {
				t.Errorf("rank 0 is not shown waiting in its last barrier: %+v", barriers)
			}
			if n := len(l.find(0, "handler", "say _hi_")); n != 50 {
				t.Errorf("rank 0 has %d handlers, want 50", n)
			}
		})
	}
}

func TestTraceIsBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	out := run(t, 0, "env", "GEX_TRACE_EVENTS=120", gexrun(t), "-n", "3", "-conduit", "udp", "-trace", path, job(t), "end")
	if l := load(t, path, 3); l.Metadata.Events != 120 || l.Metadata.Dropped < 3*100 || !strings.Contains(out, "GEX_TRACE_EVENTS raises") {
		t.Errorf("%+v\n%s", l.Metadata, out)
	}
}

func TestBadFlagsAreRefusedBeforeTheJobStarts(t *testing.T) {
	dir := t.TempDir()
	ran := filepath.Join(dir, "ran")
	for _, c := range [][4]string{
		{"", "-trace", filepath.Join(dir, "absent", "t.json"), "name a file that can be written"},
		{"", "-trace", dir, "is a directory"},
		{"", "-trace", "", "name is empty"},
		{"", "-cpuprofile", "", "name is empty"},
		{"17M", "-trace", filepath.Join(dir, "t.json"), "want 1 to 16M"},
		{"1", "-trace", filepath.Join(dir, "t.json"), "too few for 2 ranks"},
	} {
		if out := run(t, 2, "env", "GEX_TRACE_EVENTS="+c[0], gexrun(t), "-n", "2", c[1], c[2], "touch", ran); !strings.Contains(out, c[3]) {
			t.Errorf("%q: %s", c, out)
		}
	}
	if _, err := os.Stat(ran); err == nil {
		t.Error("a job ran")
	}
}

func TestTraceOnAFullDisk(t *testing.T) {
	if out := run(t, 1, gexrun(t), "-n", "1", "-trace", "/dev/full", job(t), "end"); !strings.Contains(out, "no space left") {
		t.Error(out)
	}
}

func TestProfiles(t *testing.T) {
	for ending, status := range map[string]int{"burn": 0, "burn and fail": 1} {
		dir := filepath.Join(t.TempDir(), "new")
		run(t, status, gexrun(t), "-n", "2", "-cpuprofile", dir, job(t), ending)
		for _, name := range []string{"rank-0.pprof", "rank-1.pprof"}[status:] {
			// This is the parser of go tool pprof, which would take a quarter of a minute to build.
			data, _ := os.ReadFile(filepath.Join(dir, name))
			if p, err := profile.ParseData(data); err != nil || len(p.Sample) == 0 || !strings.Contains(p.String(), "main.burn") {
				t.Errorf("%s, %s: %v\n%v", ending, name, err, p)
			}
		}
	}
	if out := run(t, 1, gexrun(t), "-n", "1", "-cpuprofile", filepath.Join(job(t), "d"), job(t), "end"); !strings.Contains(out, "name a directory") {
		t.Error(out)
	}
}

func TestLogIsSilentUnlessAsked(t *testing.T) {
	if out := run(t, 0, gexrun(t), "-n", "2", job(t), "end"); out != "" {
		t.Errorf("by default: %s", out)
	}
	out := run(t, 0, "env", "GEX_LOG=info", gexrun(t), "-n", "2", job(t), "end")
	if !strings.Contains(out, `level=INFO msg=route rank=1 peers="rank 0" conduit=smp`) {
		t.Errorf("with GEX_LOG: %s", out)
	}
}
