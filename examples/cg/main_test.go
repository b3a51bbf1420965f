package main

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestClassSEverywhere/one-host/n=2", "TestClassSEverywhere/three-hosts/n=[124]", "TestLargerClasses/W")
	testenv.Main(m)
}

const success = "zeta is NPB's"

// published is apart from the program's own table, so that a change there cannot hide a wrong answer.
var published = map[string]float64{"S": 8.5971775078648, "W": 10.362595087124, "A": 17.130235054029}

func job(t *testing.T, ranks int) exampletest.Job {
	return exampletest.Local(t, testenv.Build(t, "examples/cg"), ranks)
}

func passes(t *testing.T, job exampletest.Job, ranks int, class string) {
	t.Helper()
	got := exampletest.Results(t, job("-class", class))
	zeta, _ := strconv.ParseFloat(got["zeta"], 64)
	if near := math.Abs(zeta-published[class]) < 1e-11; !near || got["ranks"] != strconv.Itoa(ranks) || got["check"] != success {
		t.Errorf("class %s on %d ranks: got %q", class, ranks, got)
	}
}

func TestClassSEverywhere(t *testing.T) {
	exampletest.Everywhere(t, testenv.Build(t, "examples/cg"), func(t *testing.T, ranks, _ int, job exampletest.Job) {
		passes(t, job, ranks, "S")
	})
}

func TestLargerClasses(t *testing.T) {
	for _, class := range []string{"W", "A"} {
		if !race.Enabled {
			t.Run(class, func(t *testing.T) { passes(t, job(t, 3), 3, class) })
		}
	}
}

func TestWrongAnswerIsCaught(t *testing.T) {
	program := exampletest.WithBug(t, "solver.go", "sum, gex.Sum", "sum, gex.Max")
	if out := exampletest.Exits(t, exampletest.Local(t, program, 3)("-class=S"), 1, "but NPB has 8.5971775078648"); strings.Contains(out, success) {
		t.Errorf("it also claims success:\n%s", out)
	}
}

func TestProgressOnATerminal(t *testing.T) {
	exampletest.ShowsProgress(t, job(t, 2)("-class=S"), "iteration 1 of 15", "class ")
}

func TestRefusalIsPrintedOnce(t *testing.T) {
	exampletest.Exits(t, job(t, 3)("-class=B"), 2, `-class is "B": want S, W or A`)
}
