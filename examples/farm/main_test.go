package main

import (
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestEverywhere/one-host/n=[27]", "TestEverywhere/three-hosts/n=[124]")
	testenv.Main(m)
}

func TestEverywhere(t *testing.T) {
	exampletest.Everywhere(t, testenv.Build(t, "examples/farm"), func(t *testing.T, _, _ int, job exampletest.Job) {
		if lines := exampletest.Results(t, job("-below", "10000000")); lines["primes"] != "664579" || lines["redone"] != "0" {
			t.Errorf("got %v", lines)
		}
	})
}

func TestALostWorkersTaskIsRedone(t *testing.T) {
	for _, ranks := range []int{2, 4} {
		job := exampletest.Local(t, testenv.Build(t, "examples/farm"), ranks)("-below", "10000000", "-lose", "1")
		job.Args = slices.Insert(job.Args, 1, "-keep-going")
		if out := exampletest.Exits(t, job, 128+9, "primes  664579\nredone  1\n"); strings.Contains(out, "failed") {
			t.Errorf("a survivor has failed:\n%s", out)
		}
	}
}

func TestATaskCountsItsPrimes(t *testing.T) {
	for _, task := range []task{{0, 0}, {0, 3}, {3, 10}, {0, 1000}, {maxLimit - 500, maxLimit}} {
		want := 0
		for n := task.Lo; n < task.Hi; n++ {
			if big.NewInt(int64(n)).ProbablyPrime(0) { // which is exact below 2^64
				want++
			}
		}
		if got := task.count(); got != want {
			t.Errorf("%+v has %d primes, want %d", task, got, want)
		}
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	job := exampletest.Local(t, testenv.Build(t, "examples/farm"), 2)
	exampletest.Exits(t, job("-below", "-1"), 2, "-below is -1")
	exampletest.Exits(t, job("-lose", "2"), 2, "-lose is 2")
}
