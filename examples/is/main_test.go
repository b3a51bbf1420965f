package main

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestPublishedAnswersEverywhere/one-host/n=2|n=7", "TestPublishedAnswersEverywhere/three-hosts/n=[124]")
	testenv.Main(m)
}

const success = "every round gave NPB's answers, and the keys are sorted"

func job(t *testing.T, ranks int) exampletest.Job {
	return exampletest.Local(t, testenv.Build(t, "examples/is"), ranks)
}

func passes(t *testing.T, job exampletest.Job, ranks int, class string, flags ...string) {
	t.Helper()
	got := exampletest.Results(t, job(append(flags, "-class", class)...))
	if got["ranks"] != strconv.Itoa(ranks) || !strings.HasPrefix(got["class"], class) || got["rate"] == "" || got["check"] != success {
		t.Errorf("class %s on %d ranks: got %q", class, ranks, got)
	}
}

func TestPublishedAnswersEverywhere(t *testing.T) {
	exampletest.Everywhere(t, testenv.Build(t, "examples/is"), func(t *testing.T, ranks, _ int, job exampletest.Job) {
		for _, buckets := range []string{"-buckets=false", "-buckets=true"} {
			passes(t, job, ranks, "S", buckets)
			if !race.Enabled {
				passes(t, job, ranks, "A", buckets)
			}
		}
	})
}

// The fullest buckets hold more than a rank's part, so some ranks are sent nothing.
func TestRanksWithNoBucket(t *testing.T) {
	if !race.Enabled {
		passes(t, job(t, 110), 110, "S", "-buckets")
	}
}

func TestSerialTwin(t *testing.T) {
	for _, buckets := range []string{"-buckets=true", "-buckets=false"} {
		cmd := exec.CommandContext(t.Context(), testenv.Build(t, "examples/is/serial"), "-class=S", buckets)
		if got := exampletest.Results(t, cmd); got["check"] != success {
			t.Errorf("%s: got %q", buckets, got)
		}
	}
}

func TestWrongAnswersAreCaught(t *testing.T) {
	for _, bug := range []struct{ right, wrong, want string }{
		{"own.high, own.below)", "own.high, own.below+round/7)", "in round 7, 8 keys are smaller than key 48427, but NPB has 7"},
		{"return sorted, batch.Wait(ctx)", "err := batch.Wait(ctx); sorted[40000] = sorted[39000]; return sorted, err", "sorted key 40000 is "},
	} {
		program := exampletest.WithBug(t, "sorter.go", bug.right, bug.wrong)
		if out := exampletest.Exits(t, exampletest.Local(t, program, 3)("-class=S", "-buckets"), 1, bug.want); strings.Contains(out, success) {
			t.Errorf("it also claims success:\n%s", out)
		}
	}
}

func TestProgressOnATerminal(t *testing.T) {
	exampletest.ShowsProgress(t, job(t, 2)("-class=S"), "round 1 of 10", "class ")
}

func TestRefusalsArePrintedOnce(t *testing.T) {
	exampletest.Exits(t, job(t, 3)("-class=B"), 2, `-class is "B": want S or A`)
	exampletest.Exits(t, job(t, 3)("-class="), 2, `-class is "": want S or A`)
	exampletest.Exits(t, job(t, 3)("A"), 2, `unexpected argument "A"`)
}
