package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPtxasAcceptsTheKernel(t *testing.T) { exampletest.Assembles(t, "scale.ptx") }

func TestEachRankGetsItsNumbersScaled(t *testing.T) {
	for _, class := range []string{"emu", "opencl", "cuda", "hip", "host"} {
		t.Run(class, func(t *testing.T) {
			if class == "opencl" {
				testenv.OpenCL(t)
			}
			job := exampletest.Local(t, testenv.Build(t, "examples/kernel"), 2)("-kind", class)
			job.Env = append(job.Environ(), doubles.Environ(t, class)...)
			out, err := job.CombinedOutput()
			want := []string{"rank 0: rank 1's kernel gave 10000 to 10999\n", "rank 1: rank 0's kernel gave 20000 to 20999\n"}
			if got := slices.Sorted(strings.Lines(string(out))); err != nil || !slices.Equal(got, want) {
				t.Errorf("the job gave %v and printed %q, want %q", err, got, want)
			}
		})
	}
}

func TestAWrongKernelIsCaught(t *testing.T) {
	program := exampletest.WithBug(t, "source.go", "range n {", "range n - 1 {")
	exampletest.Exits(t, exampletest.Local(t, program, 1)(), 1, "element 999 is 1, and should be 10999")
}

func TestAClassWithNoFormIsNamed(t *testing.T) {
	job := exampletest.Local(t, testenv.Build(t, "examples/kernel"), 1)("-kind", "ze")
	job.Env = append(job.Environ(), doubles.Environ(t, "ze")...)
	exampletest.Exits(t, job, 1, "class ze takes the form KernelSource.SPIRV")
}
