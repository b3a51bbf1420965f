package exampletest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// OnDevices runs a program with each -kind, over smp and over udp. It must succeed, and check gets its output.
// environ is doubles.Environ, which only test files may import.
func OnDevices(t *testing.T, program string, ranks int, specs []string, environ func(testing.TB, string) []string,
	check func(t *testing.T, class, out string),
) {
	for _, spec := range specs {
		for _, conduit := range []string{"smp", "udp"} {
			t.Run(spec+"/"+conduit, func(t *testing.T) {
				class, _, _ := strings.Cut(spec, ":")
				if class == "opencl" {
					testenv.OpenCL(t)
				}
				job := Local(t, program, ranks)("-kind", spec)
				job.Env = append(append(job.Environ(), environ(t, class)...), "GEX_CONDUIT="+conduit)
				out, err := job.CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %v\n%s", job, err, out)
				}
				check(t, class, string(out))
			})
		}
	}
}

// Assembles checks that ptxas accepts a file for the oldest and the newest architecture.
func Assembles(t *testing.T, file string) {
	testenv.Linux(t)
	for _, architecture := range []string{"sm_70", "sm_120"} {
		ptxas := exec.CommandContext(t.Context(), testenv.Vendor(t, "bin/ptxas"), "-arch", architecture,
			"-o", filepath.Join(t.TempDir(), "kernel.cubin"), file)
		if out, err := ptxas.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", architecture, err, out)
		}
	}
}
