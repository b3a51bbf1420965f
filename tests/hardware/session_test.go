//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func readReport(t *testing.T, file string) (r report) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil || r.Version != reportVersion {
		t.Fatalf("the report has version %d: %v", r.Version, err)
	}
	return r
}

// wantCases checks that each case passed, unless others gives its status and a part of its reason. On one host,
// the cases for several are skipped.
func wantCases(t *testing.T, r report, n int, others map[string]string) {
	t.Helper()
	if len(r.Cases) != n {
		t.Errorf("the report has %d cases, want %d", len(r.Cases), n)
	}
	for _, c := range r.Cases {
		usual := passed
		if r.Hosts == nil && (c.Name == hostSurvey || strings.HasPrefix(c.Name, "network/")) {
			usual = "skipped: has one host"
		}
		status, reason, _ := strings.Cut(cmp.Or(others[c.Name], usual), ": ")
		if c.Status != status || !strings.Contains(c.Reason, reason) {
			t.Errorf("%s: got %s: %s, want %s: %s\n%s", c.Name, c.Status, c.Reason, status, reason, c.Output)
		}
	}
}

// runTrials runs cases of the test's own making, under the real gexrun.
func runTrials(ctx context.Context, t *testing.T, kind string, list ...trial) report {
	t.Helper()
	return runWithin(ctx, t, time.Hour, kind, list...)
}

func runWithin(ctx context.Context, t *testing.T, limit time.Duration, kind string, list ...trial) report {
	t.Helper()
	s := &session{
		trials: list, limit: limit, kind: kind, folder: filepath.Dir(testenv.Build(t, "cmd/gexrun")),
		file: filepath.Join(t.TempDir(), "report.json"), console: t.Output(),
	}
	err := s.runAll(ctx)
	r := readReport(t, s.file)
	if r.Accepted != (err == nil) {
		t.Errorf("accepted is %t, with the error %v", r.Accepted, err)
	}
	return r
}

func script(name string, ranks int, text string) trial {
	return trial{name: name, limit: time.Minute, ranks: ranks, program: func(*session) ([]string, error) { return []string{"sh", "-c", text}, nil }}
}

const finish = `echo '` + messageMark + `{"Finished":true}'`

func TestAHungCaseIsReportedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	pids := filepath.Join(t.TempDir(), "pids")
	// It says that it has finished, ignores every signal that it can, and has a child that does too.
	hang := fmt.Sprintf(`trap '' QUIT TERM INT HUP; %s; sleep 600 & echo $$ $! >>%q; echo stuck here; wait`, finish, pids)
	alone, job := script("alone", 0, hang), script("job", 2, "setsid sleep 600 & echo $! >>"+pids+"; "+hang)
	alone.limit, job.limit = 2*time.Second, 4*time.Second
	r := runTrials(t.Context(), t, "emu", alone, job, script("next", 2, finish))
	wantCases(t, r, 3, map[string]string{"alone": "hung: within 2s", "job": "hung: within 4s"})
	if r.Accepted || !strings.Contains(r.Cases[0].Output, "stuck here") || !strings.Contains(r.Cases[1].Output, "stuck here") {
		t.Errorf("got %+v", r)
	}
	text, _ := os.ReadFile(pids)
	started := strings.Fields(string(text))
	if len(started) != 8 {
		t.Errorf("the cases started %d processes, want 8", len(started))
	}
	deadline := time.Now().Add(10 * time.Second) // a killed process closes its files a little before it ends
	for _, pid := range started {
		for ; ; time.Sleep(10 * time.Millisecond) {
			if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("a process is left: %s", stat)
			}
		}
	}
}

func TestOnlyAFinishedCasePasses(t *testing.T) {
	t.Parallel()
	peer, survivor := script("peer", 2, "echo no module named torch >&2; exit 1"), script("survivor", 3, finish)
	spared := script("spared", 2, `echo '`+messageMark+`{"Skip":"one GPU"}'; `+finish)
	peer.peer, survivor.loses, spared.loses = true, true, true
	r := runTrials(t.Context(), t, "emu",
		script("silent", 0, "true"),
		script("half", 2, "test $GEX_RANK = 0 || "+finish),
		script("late", 0, finish+"; echo the driver broke >&2; exit 3"),
		script("crash", 0, finish+"; kill -KILL $$"),
		script("flood", 0, "head -c 9000000 /dev/zero | tr '\\0' x >&2; echo >&2; echo the cause >&2; exit 1"),
		script("slower", 2, "echo gex: the host reduces instead >&2; "+finish),
		peer, survivor, spared)
	wantCases(t, r, 9, map[string]string{
		"silent": "failed: 0 of 1", "half": "failed: 1 of 2", "late": "failed: status 3: the driver broke", "crash": "failed: status 137",
		"flood": "failed: the cause", "peer": "skipped: no module named torch", "survivor": "failed: status 0",
		"spared": "skipped: one GPU",
	})
	if n := len(r.Cases[4].Output); n > 2*maxOutput {
		t.Errorf("the report keeps %d bytes of a flood", n)
	}
	if notes := r.Cases[5].Notes; len(notes) != 1 || notes[0] != "gex: the host reduces instead" {
		t.Errorf("a case that passed with a warning has the notes %q", notes)
	}
}

func TestCasesThatHadNoChanceAreNotAccepted(t *testing.T) {
	t.Parallel()
	nothing := script(survey, 0, `echo '{"kinds": [{"class": "emu", "devices": [{"spec": "emu:0"}]}]}'`)
	nothing.read = readGexinfo
	r := runTrials(t.Context(), t, "", nothing, script("next", 0, finish))
	wantCases(t, r, 2, map[string]string{"next": "not run: found no device"})

	ctx, interrupt := context.WithCancel(t.Context())
	defer time.AfterFunc(time.Second, interrupt).Stop()
	cut := runTrials(ctx, t, "emu", script("long", 2, "sleep 600"), script("next", 0, finish))
	wantCases(t, cut, 2, map[string]string{"long": notRun, "next": "not run: ended before it"})
	if r.Accepted || cut.Accepted {
		t.Errorf("accepted is %t with no device, and %t when interrupted", r.Accepted, cut.Accepted)
	}
}

func TestARunEndsAtItsLimit(t *testing.T) {
	t.Parallel()
	r := runWithin(t.Context(), t, time.Second, "emu", script("long", 2, "sleep 600"), script("next", 0, finish))
	wantCases(t, r, 2, map[string]string{"long": "not run: used up its 1s", "next": "not run: ended before it"})
}

func TestOneWrongBitIsNamed(t *testing.T) {
	want := numbers(to[int32], 1001, 1, 2)
	got := numbers(to[int32], 1001, 1, 2)
	got[1000] ^= 1
	if err := holds(mk.Of(got), want); err == nil || !strings.Contains(err.Error(), "element 1000 of 1001") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedCheckEndsItsCase(t *testing.T) {
	err := try(func() {
		during("Put", func() { check(skip("no device")) })
		t.Error("the case went on")
	})
	if !errors.As(err, new(skip)) || err.Error() != "Put: no device" {
		t.Errorf("got %v", err)
	}
}

// Gloo on the CPU stands in for NCCL.
func TestPyTorchIsTimed(t *testing.T) {
	t.Setenv("PATH", filepath.Dir(testenv.Torchrun(t))+":"+os.Getenv("PATH"))
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	gloo := trial{name: "gloo", limit: 3 * time.Minute, ranks: 2, read: readTorch}
	gloo.program = func(s *session) ([]string, error) { return torch(s, "gloo") }
	r := runTrials(t.Context(), t, "cuda:0", gloo)
	if wantCases(t, r, 1, nil); len(r.Cases[0].Figures) != 3 {
		t.Errorf("got the figures %v, want 3", r.Cases[0].Figures)
	}
}
