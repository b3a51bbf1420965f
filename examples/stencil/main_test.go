package main

import (
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/examples/stencil/internal/prk"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func job(t *testing.T, ranks int) exampletest.Job {
	return exampletest.Local(t, testenv.Build(t, "examples/stencil"), ranks)
}

func passes(t *testing.T, job exampletest.Job, ranks, side, radius int) {
	t.Helper()
	got := exampletest.Results(t, job(fmt.Sprint("-side=", side), fmt.Sprint("-radius=", radius), "-iterations=23"))
	if got["ranks"] != strconv.Itoa(ranks) || got["rate"] == "" || got["check"] != "every interior point is 48" {
		t.Errorf("side %d, radius %d on %d ranks: got %q", side, radius, ranks, got)
	}
}

func TestPublishedAnswerEverywhere(t *testing.T) {
	exampletest.Everywhere(t, testenv.Build(t, "examples/stencil"), func(t *testing.T, ranks, _ int, job exampletest.Job) {
		passes(t, job, ranks, 201, 3)
	})
}

func TestThinAndEmptyStrips(t *testing.T) {
	passes(t, job(t, 7), 7, 21, 3)
	passes(t, job(t, 7), 7, 3, 1)
	passes(t, job(t, 19), 19, 10, 1)
	exampletest.Exits(t, job(t, 7)("-side=20", "-radius=8"), 2, "-radius is 8, but some of 7 ranks would have fewer rows: use at most 2")
}

func TestSerialTwin(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), testenv.Build(t, "examples/stencil/serial"), "-side=7", "-radius=3", "-iterations=200000")
	if got := exampletest.Results(t, cmd); got["check"] != "every interior point is 400002" {
		t.Errorf("got %q", got)
	}
}

// On the benchmark's own grid many wrong stars give the right answer, so this one is uneven.
func TestStarFollowsTheDefinition(t *testing.T) {
	const side, radius = 11, 3
	s := prk.Strip{Problem: prk.Problem{Side: side, Radius: radius}, End: side}
	s.In, s.Out = make([]float64, s.InLen()), make([]float64, s.OutLen())
	for i := range s.In {
		s.In[i] = math.Sin(float64(i * i))
	}
	s.Apply()
	for at, got := range s.Out {
		i, j, want := at/side, at%side, 0.0
		for k := -radius; k <= radius; k++ {
			if k != 0 && min(i, j) >= radius && max(i, j) < side-radius {
				want += (s.Row(i + k)[j] + s.Row(i)[j+k]) / float64(2*k*radius)
			}
		}
		if math.Abs(got-want) > 1e-14 {
			t.Fatalf("row %d, column %d is %v, want %v", i, j, got, want)
		}
	}
}

func TestWrongAnswersAreCaught(t *testing.T) {
	for _, bug := range []struct{ right, wrong, want string }{
		{"s.Apply()", "if s.First > 0 { clear(s.Row(s.First-1)) }; s.Apply()", "rank 1: row 10, column 2 is "},
		{"s.Raise()", "s.Raise(); if s.First > 0 { s.Out[17] /= s.Out[0]; s.Out[17] *= 0 }", "row 10, column 17 is NaN, but should be 12"},
		{"s.Raise()", "if s.First == 0 { s.Row(0)[0]-- }; s.Raise()", "row 0, column 0 of the input is 0, but should be 6"},
	} {
		program := exampletest.WithBug(t, "main.go", bug.right, bug.wrong)
		out := exampletest.Exits(t, exampletest.Local(t, program, 2)("-side=20", "-iterations=5"), 1, bug.want)
		if strings.Contains(out, "every interior point") {
			t.Errorf("it also claims success:\n%s", out)
		}
	}
}

func TestProgressOnATerminal(t *testing.T) {
	exampletest.ShowsProgress(t, job(t, 2)("-side=20"), "sweep 0 of 50", "grid ")
}

func TestRefusalsArePrintedOnce(t *testing.T) {
	for arg, want := range map[string]string{
		"-side=2":          "-side is 2: want 3 to 1048576",
		"-side=4294967296": "-side is 4294967296: want 3 to 1048576",
		"-side=1048576":    "; lower -side",
		"-side=4":          "-radius is 2: want 1 to 1, for the star to fit a side of 4",
		"-radius=0":        "-radius is 0: want 1 to 999",
		"-radius=1000":     "-radius is 1000: want 1 to 999",
		"-iterations=0":    "-iterations is 0: want 1 to 1073741824",
	} {
		exampletest.Exits(t, job(t, 3)(arg), 2, want)
	}
}
