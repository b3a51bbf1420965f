package main

import (
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func decoders(n int) func(t *testing.T, class, out string) {
	return func(t *testing.T, class, out string) {
		if strings.Count(out, "match the serial run, on "+class) != n || strings.Count(out, "\n") != n {
			t.Errorf("want a line from each of %d decoders, got:\n%s", n, out)
		}
	}
}

func TestEveryClassMatchesTheSerialRun(t *testing.T) {
	specs := []string{"emu", "host", "opencl", "cuda", "cuda:0", "hip", "ze"}
	exampletest.OnDevices(t, testenv.Build(t, "examples/kvcache"), 3, specs, doubles.Environ, decoders(2))
}

func TestOneRankFeedsAnyNumber(t *testing.T) {
	program := testenv.Build(t, "examples/kvcache")
	t.Run("2", func(t *testing.T) {
		exampletest.OnDevices(t, program, 2, []string{"emu"}, doubles.Environ, decoders(1))
	})
	t.Run("7", func(t *testing.T) {
		exampletest.OnDevices(t, program, 7, []string{"emu"}, doubles.Environ, decoders(6))
	})
	exampletest.Exits(t, exampletest.Local(t, program, 1)(), 2, "use gexrun -n 2 or more")
}

func TestAShortPageIsCaught(t *testing.T) {
	program := exampletest.WithBug(t, "main.go", "dst, src, pageLen)", "dst, src, pageLen-1)")
	exampletest.Exits(t, exampletest.Local(t, program, 2)(), 1, "element 1023 is 0, and the serial run gives")
}
