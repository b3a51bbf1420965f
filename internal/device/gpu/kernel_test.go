//go:build linux && !gex_portable

package gpu_test

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

const ptxHead = ".version 6.0\n.target sm_70\n.address_size 64\n"

var addSource = mk.KernelSource{
	Name: "add",
	HIP:  `extern "C" __global__ void add(unsigned char *data, unsigned by) { data[threadIdx.x] += by; }`,
	PTX: ptxHead + `.visible .entry add(.param .u64 data, .param .u32 by) {
		.reg .u32 %i, %by, %value;
		.reg .u64 %at;
		mov.u32 %i, %tid.x;
		ld.param.u32 %by, [by];
		ld.param.u64 %at, [data];
		cvta.to.global.u64 %at, %at;
		mad.wide.u32 %at, %i, 1, %at;
		ld.global.u8 %value, [%at];
		add.u32 %value, %value, %by;
		st.global.u8 [%at], %value;
		ret;
	}`,
}

func TestGraphsReplayFillsAndLaunches(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(1)
		s, add, buf := must(k.NewStream()), must(k.LoadKernel(addSource)), must(mk.Alloc[byte](k, 8+3*1000))
		pairs, triples := must(mk.Cast[[2]byte](buf.Slice(0, 8))), must(mk.Cast[[3]byte](buf.Slice(8, buf.Len())))
		g := gputest.Capture(b.T, b.class, k, s, gputest.Global, func() {
			b.check(mk.FillAsync(s, pairs, [2]byte{1, 2}), mk.FillAsync(s, triples, [3]byte{3, 4, 5}))
			b.check(add.Launch(s, mk.Cover(4, 4), buf.Slice(6, 10), uint32(10)))
			b.wantIs(mk.FillAsync(s, mk.Of([]int{0}), 1), errors.ErrUnsupported)
		})
		// The graph outlasts its stream, and later fills do not take its values' memory.
		other := must(k.NewStream())
		b.check(s.Close())
		for range 2 {
			b.check(mk.FillAsync(other, pairs, [2]byte{}), mk.FillAsync(other, triples, [3]byte{7, 8, 9}))
			b.check(g.Launch(other), other.Sync(b.Context()))
			b.wantBytes(buf.Slice(4, 12), 1, 2, 11, 12, 13, 14, 5, 3)
			b.wantBytes(buf.Slice(buf.Len()-3, buf.Len()), 3, 4, 5)
		}
		b.check(g.Close())
	})
}

// A server captures a graph for each new shape, and so fills with ever new values.
func TestAFillsValueLastsAsLongAsItsGraphs(t *testing.T) {
	const rounds, fills = 8, 50
	b := newBench(t, vendors[0])
	k := b.open(0)
	s, buf := must(k.NewStream()), must(mk.Alloc[byte](k, 3*300))
	triples, shared := must(mk.Cast[[3]byte](buf)), [3]byte{3, 4, 5}
	kept := gputest.Capture(t, b.class, k, s, gputest.Global, func() { b.check(mk.FillAsync(s, triples, shared)) })
	doubles.Calls(b.class)
	deadline := time.Now().Add(time.Minute)
	for round := range byte(rounds) {
		g := gputest.Capture(t, b.class, k, s, gputest.Global, func() {
			for i := range byte(fills) {
				b.check(mk.FillAsync(s, triples, shared), mk.FillAsync(s, triples, [3]byte{round, i, 255}))
			}
		})
		b.check(g.Launch(s), g.Close(), s.Sync(b.Context()))
		b.wantBytes(buf.Slice(buf.Len()-3, buf.Len()), round, fills-1, 255)
		for b.deviceOf(k).State.(interface{ FollowedGraphs() int }).FollowedGraphs() > 1 {
			if time.Now().After(deadline) {
				t.Fatal("the end of a graph was not noticed")
			}
			time.Sleep(time.Millisecond)
		}
		b.check(kept.Launch(s), s.Sync(b.Context()))
		b.wantBytes(buf.Slice(buf.Len()-3, buf.Len()), shared[:]...)
	}
	if n := doubles.Calls(b.class)["cuMemHostAlloc"]; n > 1 {
		t.Errorf("graphs that have gone made %d allocations of pinned memory", n)
	}
	// The memory of this value has since held others.
	again := gputest.Capture(t, b.class, k, s, gputest.Global, func() { b.check(mk.FillAsync(s, triples, [3]byte{0, 0, 255})) })
	b.check(again.Launch(s), s.Sync(b.Context()), again.Close(), kept.Close())
	b.wantBytes(buf.Slice(buf.Len()-3, buf.Len()), 0, 0, 255)
}

func TestALaunchAndAFillAreOneCallEach(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		s, add, buf := must(k.NewStream()), must(k.LoadKernel(addSource)), must(mk.Alloc[byte](k, 4))
		doubles.Calls(b.class)
		b.check(mk.FillAsync(s, must(mk.Cast[[4]byte](buf)), [4]byte{1, 2, 3, 4}), add.Launch(s, mk.Cover(4, 4), buf, uint32(1)))
		calls := doubles.Calls(b.class)
		for _, name := range []string{"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "hipGetDevice", "hipSetDevice"} {
			delete(calls, name)
		}
		if b.double && (len(calls) != 2 || calls["cuMemsetD32Async"]+calls["hipMemsetD32Async"]+calls["cuLaunchKernel"]+calls["hipModuleLaunchKernel"] != 2) {
			b.Errorf("the calls were %v", calls)
		}
		b.check(s.Sync(b.Context()))
		b.wantBytes(buf, 2, 3, 4, 5)
	})
}

// The first launch would wait for the other stream's kernel if it had any loading left to do.
func TestAKernelWaitsForAnotherStreamsFirstLaunch(t *testing.T) {
	b := newBench(t, vendors[0])
	k := b.open(0)
	wait := must(k.LoadKernel(mk.KernelSource{Name: "wait", PTX: ptxHead + `.visible .entry wait(.param .u64 data) {
		.reg .u32 %value;
		.reg .u64 %at;
		.reg .pred %set;
		ld.param.u64 %at, [data];
		cvta.to.global.u64 %at, %at;
	again:
		ld.volatile.global.u8 %value, [%at];
		setp.ne.u32 %set, %value, 0;
		@!%set bra again;
		st.global.u8 [%at+1], %value;
		ret;
	}`}))
	waiter, setter, add, buf := must(k.NewStream()), must(k.NewStream()), must(k.LoadKernel(addSource)), b.upload(k, 0, 0)
	b.check(wait.Launch(waiter, mk.Cover(1, 1), buf))
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	b.wantIs(waiter.Sync(brief), context.DeadlineExceeded)
	watchdog := time.AfterFunc(time.Minute, func() { panic("the launch waits for the spinning kernel") })
	defer watchdog.Stop()
	b.check(add.Launch(setter, mk.Cover(1, 1), buf, uint32(9)), waiter.Sync(t.Context()))
	b.wantBytes(buf, 9, 9)
}

func TestAKernelsOwnLimitsAndLog(t *testing.T) {
	eachDouble(t, "small-blocks", func(b *bench) {
		k := b.open(0)
		s, add, buf := must(k.NewStream()), must(k.LoadKernel(addSource)), b.upload(k, 0)
		b.wantText(add.Launch(s, mk.Cover(1, 257), buf, uint32(1)), "the kernel can have 256")
		b.wantText(failure(k.LoadKernel(mk.KernelSource{Name: "k", PTX: "nonsense", HIP: "nonsense"})),
			map[string]string{"cuda": "no .target directive", "hip": "kernels.hip:1"}[b.class])
		misnamed := addSource
		misnamed.Name = "subtract"
		b.wantText(failure(k.LoadKernel(misnamed)), "no such kernel")
	})
}

func TestMemInfoIsTheDevicesOwn(t *testing.T) {
	eachVendor(t, func(b *bench) {
		if !b.double {
			return // other processes use a real one
		}
		k := b.open(1)
		must(mk.Alloc[byte](b.open(1), 1000))
		must(mk.Alloc[byte](b.open(0), 30))
		if free, total, err := k.MemInfo(); total != 2<<30 || total-free != 1000 || err != nil {
			b.Errorf("%d of %d bytes are free (%v)", free, total, err)
		}
	})
}

// One double interprets the kernel's PTX, and the other compiles its source.
func TestTheDoublesAgreeOnArithmetic(t *testing.T) {
	const source = `
		struct pair { short a; int b; };
		extern "C" __global__ void mix(long long *out, pair p, float f, double d) {
			int i = int(threadIdx.x) - 7;
			unsigned u = i * 2654435761u;
			float sum = f;
			#pragma unroll 1
			for (int j = 0; j < i; j++) sum = sum * 1.5f - j / f;
			out += 6 * threadIdx.x;
			out[0] = sum * 1000;
			out[1] = (d * i + sum) / f;
			out[2] = p.b / (i | 1) + p.b % (i | 1) * p.a;
			out[3] = (long long)i * p.b >> 3;
			out[4] = (u >> 5 ^ ~u << 3) & p.b;
			out[5] = i < p.a ? u % p.b : sum > 3 ? i : p.a;
		}`
	clang := exec.CommandContext(t.Context(), testenv.Tool(t, "clang-15", "clang-15"), "-O1", "-ffp-contract=off", "-x", "cuda",
		"--cuda-device-only", "--cuda-path=/nonexistent", "-nocudainc", "-nocudalib", "--cuda-gpu-arch=sm_70",
		"-include", "__clang_cuda_builtin_vars.h", "-D__global__=__attribute__((global))", "-S", "-o", "-", "-")
	clang.Stdin = strings.NewReader(source)
	mix, first := mk.KernelSource{Name: "mix", HIP: source, PTX: string(must(clang.Output()))}, []int64(nil)
	eachVendor(t, func(b *bench) {
		if !b.double {
			return // a real compiler may contract
		}
		k, got := b.open(0), make([]int64, 6*16)
		s, out := must(k.NewStream()), must(mk.Alloc[int64](k, len(got)))
		pair := struct {
			a int16
			b int32
		}{-3, 123456789}
		b.check(must(k.LoadKernel(mix)).Launch(s, mk.Cover(16, 16), out, pair, float32(0.7), 1e9))
		if b.check(s.Sync(b.Context()), mk.Copy(mk.Of(got), out)); first == nil {
			first = got
		} else if !slices.Equal(got, first) {
			b.Errorf("the PTX gave\n%v, and the source\n%v", first, got)
		}
	})
}
