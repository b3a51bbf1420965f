//go:build linux && !gex_portable

package ze

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

func compileToSPIRV(t *testing.T, source string) []byte {
	t.Helper()
	data := []byte(source)
	for _, command := range [][]string{
		{testenv.Tool(t, "clang-15", "clang-15"), "-O2", "-x", "cl", "-cl-std=CL1.2", "-target", "spir64", "-emit-llvm", "-c", "-o", "-", "-"},
		{testenv.Tool(t, "llvm-spirv-15", "llvm-spirv-15"), "-o", "-", "-"},
	} {
		step := exec.CommandContext(t.Context(), command[0], command[1:]...)
		step.Stdin, step.Stderr = strings.NewReader(string(data)), os.Stderr
		data = must(step.Output())
	}
	return data
}

func TestParametersAreReadFromSPIRV(t *testing.T) {
	code := compileToSPIRV(t, `
		typedef struct { int a, b; } pair;
		__kernel void scratch(__local int *p) {}
		__kernel void every(__global float *a, __constant char *b, pair p, float3 v, ulong n, double x, short h) {}`)
	got, err := parametersOf(code, "every")
	check(t, err)
	want := []mk.Parameter{
		{Takes: mk.BufArguments, Element: mk.TypeFloat32}, {Takes: mk.BufArguments}, {Takes: mk.ValueArguments},
		{Takes: mk.ValueArguments, Bytes: 16}, {Takes: mk.IntegerArguments, Bytes: 8}, {Takes: mk.FloatArguments, Bytes: 8},
		{Takes: mk.ValueArguments, Bytes: 2},
	}
	if len(got) != len(want) {
		t.Fatalf("the parameters are %+v", got)
	}
	for i, p := range got {
		if w := want[i]; p.Takes != w.Takes || p.Bytes != w.Bytes || p.Takes == mk.BufArguments && p.Element != w.Element {
			t.Errorf("parameter %d is %+v, want %+v", i, p, w)
		}
	}
	refused(t, second(parametersOf(code, "scratch")), "points to local memory")
	refused(t, second(parametersOf(code, "ever")), "no such kernel")
	refused(t, second(parametersOf(code[1:], "every")), "not a little-endian SPIR-V module")
	refused(t, second(parametersOf(append(code, 0, 0, 9, 0), "every")), "damaged")
}

func TestAFailedBuildHasItsLog(t *testing.T) {
	if !isChild(t, func() []string { return onDouble(t, "GOGEX_DOUBLE_ZE=no-fp64") }) {
		return
	}
	use(t)
	code := compileToSPIRV(t, `__kernel void halve(__global double *x) { *x /= 2; }`)
	refused(t, second(open(t, "ze:0").LoadKernel(mk.KernelSource{Name: "halve", SPIRV: code})), "MODULE_BUILD_FAILURE")
	refused(t, second(open(t, "ze:0").LoadKernel(mk.KernelSource{Name: "halve", SPIRV: code})), "the device has no Float64")
}

func TestMemInfoAddsUpTheMemories(t *testing.T) {
	double := use(t)
	k := open(t, "ze:0")
	must(mk.Alloc[byte](k, 1000))
	if free, total, err := k.MemInfo(); total-free != 1000 || double && total != 2<<30 || err != nil {
		t.Errorf("%d of %d bytes are free (%v)", free, total, err)
	}
}
