package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPtxasAcceptsTheKernel(t *testing.T) { exampletest.Assembles(t, "multiply.ptx") }

// wantRows checks that every rank matched, that no row was lost, and that the ranks' loads were uneven.
func wantRows(t *testing.T, ranks int, class, out string) {
	t.Helper()
	lines, balance, loads := 0, 0, map[int]bool{}
	for line := range strings.Lines(out) {
		var rank, tokens, sent, received int
		var kind string
		_, err := fmt.Sscanf(line, "rank %d: sent %d rows and received %d; %d tokens match the serial run, on %s",
			&rank, &sent, &received, &tokens, &kind)
		if err != nil || tokens == 0 || sent != topK*tokens || !strings.HasPrefix(kind, class) {
			t.Errorf("%q: %v", line, err)
		}
		lines, balance, loads[received] = lines+1, balance+sent-received, true
	}
	if lines != ranks || balance != 0 || len(loads) < min(ranks, 2) {
		t.Errorf("want %d ranks with uneven loads that add up, got:\n%s", ranks, out)
	}
}

func TestEveryClassMatchesTheSerialRun(t *testing.T) {
	specs := []string{"emu", "host", "opencl", "cuda", "cuda:0", "hip"}
	exampletest.OnDevices(t, testenv.Build(t, "examples/moe"), 3, specs, doubles.Environ,
		func(t *testing.T, class, out string) { wantRows(t, 3, class, out) })
}

func TestAnyNumberOfRanksWillDo(t *testing.T) {
	for _, ranks := range []int{1, 2, experts + 1} { // the last leaves a rank with no expert
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			exampletest.OnDevices(t, testenv.Build(t, "examples/moe"), ranks, []string{"emu"}, doubles.Environ,
				func(t *testing.T, class, out string) { wantRows(t, ranks, class, out) })
		})
	}
}

func TestARowAtTheWrongExpertIsCaught(t *testing.T) {
	program := exampletest.WithBug(t, "main.go", "uint32(e - first)", "uint32(e-first) &^ 1")
	exampletest.Exits(t, exampletest.Local(t, program, 1)(), 1, "and the serial run gives")
}
