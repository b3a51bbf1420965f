package kernels

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// run returns the output of a program that must succeed with nothing on its standard error.
func run(t *testing.T, input []byte, program string, args ...string) []byte {
	t.Helper()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	out, err := cmd.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("%s: %v\n%s", cmd, err, &complaints)
	}
	return out
}

func TestEveryTypeHasAKernel(t *testing.T) {
	count := 0
	for number := mk.TypeInt8; number.Size() != 0; number++ {
		if count >= len(Types) || Types[count] != number {
			t.Fatalf("Types lacks %v", number)
		}
		count++
	}
	names, float64s := Names(Types...), Names(mk.TypeFloat64)
	if entries := strings.Count(PTX, ".entry gogex_reduce_"); entries != len(names) {
		t.Errorf("the PTX has %d reductions, and %d are used", entries, len(names))
	}
	for _, name := range names {
		if !strings.Contains(PTX, ".entry "+name+"(") {
			t.Errorf("PTX lacks %s", name)
		}
		if !bytes.Contains(SPIRV, []byte(name+"\x00")) {
			t.Errorf("SPIRV lacks %s", name)
		}
		if has := bytes.Contains(SPIRVNoFloat64, []byte(name+"\x00")); has == slices.Contains(float64s, name) {
			t.Errorf("SPIRVNoFloat64 has %s: %v", name, has)
		}
	}
}

func TestPtxasAcceptsThePTX(t *testing.T) {
	ptxas := testenv.Vendor(t, "bin/ptxas")
	for _, architecture := range []string{"sm_70", "sm_120"} {
		t.Run(architecture, func(t *testing.T) {
			t.Parallel()
			file := filepath.Join(t.TempDir(), "kernels.ptx")
			if err := os.WriteFile(file, []byte(PTX), 0o600); err != nil {
				t.Fatal(err)
			}
			run(t, nil, ptxas, "-arch", architecture, "--warn-on-local-memory-usage", "-o", file+".cubin", file)
		})
	}
}

// PoCL takes extensions of the language that a vendor's compiler refuses, as NVIDIA's does variadic macros.
func TestTheSourceIsStandardOpenCL(t *testing.T) {
	clang := testenv.Tool(t, "clang-15", "clang-15")
	for _, device := range []string{"-DGOGEX_NO_FLOAT64", "-DGOGEX_CPU"} {
		run(t, []byte(Source()), clang, "-x", "cl", "-cl-std=CL1.2", "-pedantic-errors", "-fsyntax-only", "-target", "spir64",
			"-DGOGEX_BUFFER_OFFSETS", device, "-")
	}
}

// No GPU runs the PTX here, so this looks for the instructions that would change its bits.
func TestPTXRoundsEachOperationExactly(t *testing.T) {
	for inexact := range strings.FieldsSeq(".ftz .approx div.full fma. add.f mul.f mad.f min.f max.f") {
		if strings.Contains(PTX, inexact) {
			t.Errorf("the PTX has %q", inexact)
		}
	}
}

// A peer's box changes while the kernel runs, so no load may use the cache for data that does not.
func TestPTXLoadsAreCoherent(t *testing.T) {
	for stale := range strings.FieldsSeq(".nc. ldu.") {
		if strings.Contains(PTX, stale) {
			t.Errorf("the PTX has %q", stale)
		}
	}
}

func TestSpirvValAcceptsTheSPIRV(t *testing.T) {
	validate, list := testenv.Tool(t, "spirv-val", "spirv-tools"), testenv.Tool(t, "spirv-dis", "spirv-tools")
	for hasFloat64, module := range map[bool][]byte{true: SPIRV, false: SPIRVNoFloat64} {
		run(t, module, validate, "--target-env", "opencl1.2", "-")
		if needs := bytes.Contains(run(t, module, list, "-"), []byte("OpCapability Float64")); needs != hasFloat64 {
			t.Errorf("a module needs Float64: %v, want %v", needs, hasFloat64)
		}
	}
}
