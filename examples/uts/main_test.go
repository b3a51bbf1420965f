package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func job(t *testing.T, ranks int) exampletest.Job {
	return exampletest.Local(t, testenv.Build(t, "examples/uts"), ranks)
}

func TestPublishedCountsEverywhere(t *testing.T) {
	exampletest.Everywhere(t, testenv.Build(t, "examples/uts"), func(t *testing.T, ranks, _ int, job exampletest.Job) {
		if race.Enabled && ranks != 4 {
			return
		}
		got := exampletest.Results(t, job())
		if got["nodes"] != "4112897" || got["leaves"] != "3599034" || got["depth"] != "1572" || got["check"] == "" {
			t.Errorf("got %q", got)
		}
		if (got["steals"] == "0") != (ranks == 1) || strings.HasPrefix(got["least"], "0 ") {
			t.Errorf("%d ranks made %s steals, and had at least %s", ranks, got["steals"], got["least"])
		}
	})
}

func (t tree) size(n node) int {
	size := 1
	for i := range t.children(n) {
		size += t.size(n.child(i))
	}
	return size
}

func TestSmallTreesMatchASerialCount(t *testing.T) {
	for seed, b := range []int{0, 1, 50, 3000} {
		small := tree{rootChildren: b, q: 0.32, m: 3, seed: seed}
		got := exampletest.Results(t, job(t, 5)("-q=0.32", "-m=3", "-b", strconv.Itoa(b), "-r", strconv.Itoa(seed)))
		if want := strconv.Itoa(small.size(small.root())); got["nodes"] != want || got["check"] != "" {
			t.Errorf("%+v: got %q, want %s nodes", small, got, want)
		}
	}
}

func TestRefusalsArePrintedOnce(t *testing.T) {
	for arg, want := range map[string]string{"-b=-1": "-b is -1", "-m=0": "-m is 0", "-q=0.2": "may have no end", "-q=NaN": "-q is NaN"} {
		exampletest.Exits(t, job(t, 3)(arg), 2, want)
	}
}
