package ptx

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// module wraps statements in a kernel. %rd0 is its argument, %r0 its thread and %r1 its block.
func module(body string) string {
	return `.version 6.0
.visible .entry k(
.param .u64 k_param_0
)
{
.reg .pred %p<9>; .reg .b32 %r<9>; .reg .b64 %rd<9>;
.shared .align 8 .b8 tile[16];
ld.param.u64 %rd0, [k_param_0]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x;
` + strings.ReplaceAll(body, ": ", ":\n") + "\n}\n"
}

func enqueue(t *testing.T, s *Stream, body string, blocks, threads int, address uint64) {
	t.Helper()
	k, err := Compile(module(body), "k")
	if err != nil {
		t.Fatal(err)
	}
	s.Launch(k, blocks, threads, binary.LittleEndian.AppendUint64(nil, address))
}

func TestArithmetic(t *testing.T) {
	for text, want := range map[string]uint64{
		"add.s32 D, -1, 2":                     1,
		"shr.s32 D, 0x80000000, 40":            0xffffffff,
		"shr.u32 D, -1, 28":                    15,
		"shl.b32 D, 1, 32":                     0,
		"min.s32 D, 0xffffffff, 1":             0xffffffff,
		"min.u32 D, -1, 1":                     1,
		"max.s64 D, -1, 1":                     1,
		"div.s32 D, -7, 2":                     0xfffffffd,
		"rem.s32 D, -7, 2":                     0xffffffff,
		"div.u32 D, -2, 2":                     0x7fffffff,
		"mul.hi.s64 D, -2, 3":                  1<<64 - 1,
		"mul.hi.u64 D, -2, 3":                  2,
		"mul.hi.s32 D, -2, 3":                  0xffffffff,
		"mul.wide.s16 D, 0xffff, 3":            0xfffffffd,
		"mad.lo.s32 D, 2, 3, 4":                10,
		"bfe.u32 D, 0xabcd, 4, 8":              0xbc,
		"bfe.s32 D, 0xabcd, 4, 8":              0xffffffbc,
		"bfe.s32 D, 0x80000000, 28, 8":         0xfffffff8,
		"bfe.s32 D, -1, 4, 0":                  0,
		"clz.b32 D, 1":                         31,
		"cvt.s32.s8 D, 0x180":                  0xffffff80,
		"cvt.u64.u32 D, -1":                    0xffffffff,
		"cvt.rn.f32.s32 D, -2":                 0xc0000000,
		"mov.b64 D, {1, 2}":                    2<<32 | 1,
		"mov.b32 {_, D}, 0x12345678":           0x1234,
		"add.rn.f32 D, 0f3F800000, 0f33800000": 0x3f800000, // ties to even
		"add.rn.f32 D, 0f3F800001, 0f33800000": 0x3f800002,
		"mul.rn.f32 D, 0f00000003, 0f3F000000": 2, // denormals are kept
		"add.rn.f32 D, 0f7F800000, 0fFF800000": 0x7fffffff,

		"setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 D, 1, 2, %p0":    2,
		"setp.neu.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 D, 1, 2, %p0":   1,
		"setp.le.s32 %p0, -1, 0; not.pred %p1, %p0; selp.b32 D, 1, 2, %p1":  2,
		"setp.lt.u32 %p0, 0, -1; selp.b32 D, 1, %r5, %p0":                   1,
		"mov.b32 %r3, 1; { .reg .b32 %r3; mov.b32 %r3, 2; } mov.b32 D, %r3": 1,
		"st.shared.u8 [tile+1], 0x80; ld.shared.s8 D, [tile+1]":             0xffffff80,
		"atom.cas.b32 _, [%rd0], 0, 5; atom.add.u32 D, [%rd0], 1":           5,
	} {
		m, width := New(1), "32"
		if strings.Contains(text, "64") {
			width = "64"
		}
		at := m.Alloc("result", 8, 0, 8)
		enqueue(t, m.NewStream(0), strings.ReplaceAll(text+"; st.global.b"+width+" [%rd0], D;", " D", " %r2"), 1, 1, at)
		if err := m.Run(); err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := binary.LittleEndian.Uint64(m.Read(at, 8)); got != want {
			t.Errorf("%s gives %#x, want %#x", text, got, want)
		}
	}
}

func TestWhatIsUnknownIsAnError(t *testing.T) {
	for _, text := range []string{
		"frob.u32 %r2, 1;", "trap;", "add.sat.s32 %r2, 1, 2;", "add.f32 %r2, %r0, %r0;", "add.rn.ftz.f32 %r2, %r0, %r0;",
		"add.s32 %r2, 1;", "add.s32 1, 1, 1;", "mov.u32 %r2, %laneid;", "ld.global.nc.u32 %r2, [%rd0];", "bra nowhere;",
		"ld.relaxed.u32 %r2, [%rd0];", "st.acquire.sys.u32 [%rd0], 1;", "bar.sync 1;", "bar.sync 0, 32;", ".local .b8 depot[8];",
	} {
		if _, err := Compile(module(text), "k"); err == nil || !strings.Contains(err.Error(), "line 9") {
			t.Errorf("%s: got %v", text, err)
		}
	}
	if _, err := Compile(module(""), "other"); err == nil {
		t.Error("found an entry that is not there")
	}
}

func TestFaults(t *testing.T) {
	const first = "setp.eq.u32 %p0, %r0, 0; "
	for _, c := range [][2]string{
		{"ld.global.u32 %r2, [%rd0+32];", "out of bounds"},
		{"ld.global.u8 %r2, [%rd0+-1];", "out of bounds"},
		{"ld.global.u8 %r2, [0];", "out of bounds"},
		{"st.shared.u8 [tile+16], 1;", "out of bounds"},
		{"ld.param.u64 %rd1, [k_param_0+8];", "out of bounds"},
		{"ld.global.v2.u64 {%rd1, %rd2}, [%rd0+8];", "misaligned"},
		{"ld.global.u32 %r2, [%rd0+16];", "never written"},
		{"ld.shared.u32 %r2, [tile];", "never written"},
		{"add.s32 %r2, %r3, 1; st.global.u32 [%rd0], %r2;", "never set"},
		{"@%p1 ret;", "never set"},
		{first + "@%p0 ret; bar.sync 0;", "divergent"},
		{first + "@%p0 bar.sync 0; @!%p0 bar.sync 0;", "divergent"},
		{"again: bra again;", "no thread makes progress"},
		{"again: ld.volatile.u32 %r2, [%rd0]; setp.eq.u32 %p0, %r2, 0; @%p0 bra again;", "no thread makes progress"},
		{"st.global.u8 [%rd0], 1;", "data race"},
		{first + "@%p0 st.volatile.u32 [%rd0], 1; @!%p0 ld.volatile.u64 %rd1, [%rd0];", "data race"},
		{first + "@%p0 st.shared.u32 [tile], 1; bar.sync 0; ld.shared.u32 %r2, [tile]; @%p0 st.shared.u32 [tile], 2;", "data race"},
	} {
		for seed := range uint64(10) {
			m := New(seed)
			enqueue(t, m.NewStream(0), c[0], 1, 2, m.Alloc("data", 32, 0, 16))
			if err := m.Run(); err == nil || !strings.Contains(err.Error(), c[1]) {
				t.Fatalf("%s, seed %d: got %v, want %q", c[0], seed, err, c[1])
			}
		}
	}
}

// Data is at byte 0, and the flag at byte 8.
const (
	write = "st.u32 [%rd0], 7; "
	read  = "ld.u32 %r3, [%rd0]; "
	raise = "st.relaxed.sys.u32 [%rd0+8], 1; "
)

func await(load string, value int) string {
	return fmt.Sprintf("again: %s.u32 %%r2, [%%rd0+8]; setp.lt.u32 %%p0, %%r2, %d; @%%p0 bra again; ", load, value)
}

func TestMessagePassing(t *testing.T) {
	const release = "st.release.sys.u32 [%rd0+8], 1; "
	relaxed, acquire := await("ld.relaxed.sys", 1), await("ld.acquire.sys", 1)
	second := await("ld.relaxed.sys", 2) + "ld.acquire.sys.u32 %r2, [%rd0+8]; " // acquires only from the second value
	for name, c := range map[string]struct {
		kernels []string
		oneGPU  bool
		races   bool
	}{
		"release and acquire":   {kernels: []string{write + release, acquire + read}},
		"fences":                {kernels: []string{write + "membar.sys; " + raise, await("ld.volatile", 1) + "fence.acq_rel.sys; " + read}},
		"a read, then a write":  {kernels: []string{read + release, acquire + write}},
		"a later store":         {kernels: []string{write + release + "st.relaxed.sys.u32 [%rd0+8], 2;", second + read}},
		"through an atomic":     {kernels: []string{write + release, relaxed + "atom.sys.add.u32 _, [%rd0+8], 1;", second + read}},
		"through a store":       {kernels: []string{write + release, relaxed + "st.relaxed.sys.u32 [%rd0+8], 2;", second + read}, races: true},
		"no release":            {kernels: []string{write + raise, acquire + read}, races: true},
		"no acquire":            {kernels: []string{write + release, relaxed + read}, races: true},
		"flag first":            {kernels: []string{release + write, acquire + read}, races: true},
		"fence first":           {kernels: []string{"membar.sys; " + write + raise, acquire + read}, races: true},
		"early acquire":         {kernels: []string{write + release, "membar.sys;\n" + relaxed + read}, races: true},
		"a weak flag":           {kernels: []string{"membar.sys; st.u32 [%rd0+8], 1;", acquire}, races: true},
		"narrow release":        {kernels: []string{write + "membar.gl; " + raise, acquire + read}, races: true},
		"narrow acquire":        {kernels: []string{write + release, relaxed + "membar.gl; " + read}, races: true},
		"narrow flag":           {kernels: []string{"st.release.gpu.u32 [%rd0+8], 1;", acquire}, races: true},
		"wide enough for a GPU": {kernels: []string{write + "membar.gl; " + raise, relaxed + "membar.gl; " + read}, oneGPU: true},
		"too narrow for a GPU":  {kernels: []string{write + "membar.cta; " + raise, acquire + read}, oneGPU: true, races: true},
	} {
		for seed := range uint64(50) {
			m := New(seed)
			at := m.Alloc("data", 16, 0, 16)
			for gpu, body := range c.kernels {
				enqueue(t, m.NewStream(gpu*int(truth(!c.oneGPU))), body, 1, 1, at)
			}
			if err := m.Run(); c.races && !errors.Is(err, ErrRace) || !c.races && err != nil {
				t.Fatalf("%s, seed %d: got %v", name, seed, err)
			}
		}
	}
}

func TestBarriersAndLaunchesCarryOrder(t *testing.T) {
	const roles = "setp.eq.u32 %p1, %r0, 0; "
	for _, bar := range []string{"bar.sync 0; ", ""} {
		for seed := range uint64(50) {
			m := New(seed)
			at, writer, reader := m.Alloc("data", 16, 0, 16), m.NewStream(0), m.NewStream(1)
			enqueue(t, writer, write, 1, 1, at)
			enqueue(t, writer, roles+"@!%p1 "+write+bar+"@%p1 st.release.sys.u32 [%rd0+8], 1;", 1, 2, at)
			enqueue(t, reader, await("ld.acquire.sys", 1), 1, 1, at)
			enqueue(t, reader, read, 2, 2, at)
			if err := m.Run(); errors.Is(err, ErrRace) != (bar == "") {
				t.Fatalf("%q, seed %d: got %v", bar, seed, err)
			}
		}
	}
}

// Strong accesses never race, so a missing fence between them shows only as an old value.
func TestStrongLoadsMayBeStale(t *testing.T) {
	for _, fence := range []string{"membar.sys; ", ""} {
		stale := 0
		for seed := range uint64(100) {
			m := New(seed)
			at := m.Alloc("data", 16, 0, 16)
			enqueue(t, m.NewStream(0), "st.volatile.u32 [%rd0], 7; "+fence+raise, 1, 1, at)
			enqueue(t, m.NewStream(1), await("ld.acquire.sys", 1)+"ld.volatile.u32 %r3, [%rd0]; st.u32 [%rd0+4], %r3;", 1, 1, at)
			if err := m.Run(); err != nil {
				t.Fatal(err)
			}
			stale += int(truth(m.Read(at+4, 1)[0] != 7))
		}
		if (stale > 0) != (fence == "") {
			t.Errorf("%q: %d stale loads", fence, stale)
		}
	}
}

func TestTheHostEndsAWait(t *testing.T) {
	m := New(1)
	at, s := m.Alloc("data", 16, 0, 16), m.NewStream(0)
	enqueue(t, s, "again: ld.acquire.sys.u64 %rd1, [%rd0+8]; setp.eq.u64 %p0, %rd1, 0; @%p0 bra again; "+read, 2, 2, at)
	if err := m.Run(); !errors.Is(err, ErrStuck) || s.Pending() != 1 {
		t.Fatalf("got %v", err)
	}
	m.Write(at, []byte{1})
	if m.Store(at+8, 1); m.Run() != nil || s.Pending() != 0 {
		t.Fatal(m.Run())
	}
}

func TestASeedFixesTheInterleaving(t *testing.T) {
	order := func(seed uint64) string {
		m := New(seed)
		at := m.Alloc("data", 16, 0, 16)
		enqueue(t, m.NewStream(0), "atom.add.u64 %rd1, [%rd0+8], 1; add.s64 %rd2, %rd0, %rd1; mad.lo.s32 %r2, %r1, 2, %r0; st.u8 [%rd2], %r2;", 2, 2, at)
		if err := m.Run(); err != nil {
			t.Fatal(err)
		}
		return string(m.Read(at, 4))
	}
	orders := map[string]bool{}
	for seed := range uint64(500) {
		first := order(seed)
		if orders[first] = true; order(seed) != first {
			t.Fatalf("seed %d gives two orders", seed)
		}
	}
	if len(orders) != 24 {
		t.Errorf("4 threads ran in %d orders", len(orders))
	}
}
