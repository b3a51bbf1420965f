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
	return exampletest.Local(t, testenv.Build(t, "examples/randomaccess"), ranks)
}

func passes(t *testing.T, job exampletest.Job, ranks, log int) {
	t.Helper()
	got := exampletest.Results(t, job("-log", strconv.Itoa(log)))
	if got["ranks"] != strconv.Itoa(ranks) || got["updates"] != strconv.Itoa(4<<log) ||
		!strings.HasSuffix(got["rate"], "GUP/s") || !strings.HasPrefix(got["check"], "every word equals") {
		t.Errorf("2^%d words on %d ranks: got %q", log, ranks, got)
	}
}

func TestSerialAnswerEverywhere(t *testing.T) {
	exampletest.Everywhere(t, testenv.Build(t, "examples/randomaccess"), func(t *testing.T, ranks, _ int, job exampletest.Job) {
		passes(t, job, ranks, 15)
	})
}

func TestSeveralRounds(t *testing.T) {
	if !race.Enabled {
		passes(t, job(t, 3), 3, 21)
	}
}

func TestMoreRanksThanWords(t *testing.T) {
	passes(t, job(t, 7), 7, 0)
	passes(t, job(t, 19), 19, 4)
}

// The program checks itself against solve, so that is held to the benchmark's definition here.
func TestStreamFollowsTheDefinition(t *testing.T) {
	want, got := make([]uint64, 1<<10), make([]uint64, 1<<10)
	for i := range want {
		want[i] = uint64(i)
	}
	r := uint64(1)
	for n := range 4 * len(want) {
		if after(n) != r {
			t.Fatalf("after(%d) is %#x, want %#x", n, after(n), r)
		}
		top := int64(r) < 0
		if r <<= 1; top {
			r ^= 7
		}
		want[r%uint64(len(want))] ^= r
	}
	solve(got, func(int) {})
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("word %d is %#x, want %#x", i, got[i], want[i])
		}
	}
	if period := 1317624576693539401; after(period) != 1 {
		t.Errorf("HPCC's period leads to %#x, want 1", after(period))
	}
}

func TestOneLostUpdateIsCaught(t *testing.T) {
	const update = `gex.UpdateNBI(batch, t.blocks.At(rank, i-t.first[rank]), gex.Xor, r)`
	program := exampletest.WithBug(t, "table.go", update, "if r != 1<<9 {"+update+"}")
	out := exampletest.Exits(t, exampletest.Local(t, program, 3)("-log=10"), 1, "word 512, on rank 1, is 0x")
	if strings.Contains(out, "every word") {
		t.Errorf("it also claims success:\n%s", out)
	}
}

func TestProgressOnATerminal(t *testing.T) {
	exampletest.ShowsProgress(t, job(t, 2)("-log=10"), "update 0 of 4096", "table ")
}

func TestRefusalsArePrintedOnce(t *testing.T) {
	exampletest.Exits(t, job(t, 3)("-h"), 0, "-log n")
	for arg, want := range map[string]string{
		"-bogus":   "not defined: -bogus",
		"-log=big": `invalid value "big"`,
		"extra":    `unexpected argument "extra"`,
		"-log=-1":  "-log is -1: want 0 to 40",
		"-log=64":  "-log is 64: want 0 to 40",
		"-log=40":  "a whole table on rank 0: lower -log",
	} {
		exampletest.Exits(t, job(t, 3)(arg), 2, want)
	}
}
