//go:build linux && !gex_portable

package cuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

const declarations = `.version 6.0
.target sm_70
.address_size 64
// .entry all(.param .u32 commented)
.visible .entry all_but(.param .u32 n) { ret; }
.visible .entry bare { ret; }
.visible .entry none() { ret; }
.visible .entry all (
	.param .u64 address, /* a comment, (with a comma) */
	.param .u64 .ptr .global .align 4 pointer,
	.param .s32 n,
	.param .f64 x,
	.param .b32 bits,
	.param .u16 half,
	.param .align 4 .b8 triple[12],
	.param .u32 pair[2]
)
.maxntid 128, 1, 1
{ ret; }
`

func TestParametersAreReadFromPTX(t *testing.T) {
	file := filepath.Join(t.TempDir(), "all.ptx")
	check(t, os.WriteFile(file, []byte(declarations), 0o600))
	if out, err := exec.CommandContext(t.Context(), testenv.Vendor(t, "bin/ptxas"), "-arch", "sm_70", "-o", file+".cubin", file).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, want := range map[string][]mk.Parameter{
		"bare": nil, "none": nil, "absent": nil,
		"all": {
			{Takes: mk.BufArguments | mk.IntegerArguments, Bytes: 8}, {Takes: mk.BufArguments, Bytes: 8},
			{Takes: mk.IntegerArguments, Bytes: 4}, {Takes: mk.FloatArguments, Bytes: 8}, {Takes: mk.ValueArguments, Bytes: 4},
			{Takes: mk.ValueArguments, Bytes: 2}, {Takes: mk.ValueArguments, Bytes: 12}, {Takes: mk.ValueArguments, Bytes: 8},
		},
	} {
		got, known := parametersOf(declarations, name)
		if known != (name != "absent") || len(got) != len(want) {
			t.Fatalf("%s has the parameters %v, %v", name, got, known)
		}
		for i, p := range got {
			if p.Takes != want[i].Takes || p.Bytes != want[i].Bytes {
				t.Errorf("%q takes sorts %b of %d bytes, want %b of %d", p.Type, p.Takes, p.Bytes, want[i].Takes, want[i].Bytes)
			}
		}
	}
}
