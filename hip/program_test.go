//go:build linux && !gex_portable

package hip

import (
	"os"
	"slices"
	"testing"

	"github.com/gogex/gogex/mk"
)

func TestParametersAreReadFromRealCodeObjects(t *testing.T) {
	inRealRuntime(t, func(t *testing.T, r realRuntime) {
		d, err := bind(r.library)
		check(t, err)
		c, err := d.findCompiler()
		check(t, err)
		probe, err := os.ReadFile("../mk/mktest/probe/probe.hip")
		check(t, err)
		code, err := c.build(string(probe)+`
			struct big { int x[75]; };
			extern "C" __global__ void none() {}
			extern "C" __global__ void wide(big b, char c, int *out) { *out = b.x[threadIdx.x] + c; }`, []string{"-O3", r.architecture})
		check(t, err)
		const pointer = 0
		for name, want := range map[string][]int{"probe": {pointer, 4, pointer, 8}, "wide": {300, 1, pointer}, "none": nil, "absent": nil} {
			got, known := parametersOf(code, name)
			same := func(p mk.Parameter, bytes int) bool {
				return p.Bytes == bytes && (p.Takes == mk.BufArguments) == (bytes == pointer)
			}
			if known != (name != "absent") || !slices.EqualFunc(got, want, same) {
				t.Errorf("%s has the parameters %v, %v; want sizes of %v", name, got, known, want)
			}
		}
		metadata := metadataOf(code)
		for n := range metadata {
			if kernelsIn(metadata[:n]) != nil {
				t.Fatalf("%d bytes of the metadata were taken for the whole", n)
			}
		}
	})
}
