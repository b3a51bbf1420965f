package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/mk"
)

// incrementSource adds 1 to a word.
var incrementSource = mk.KernelSource{
	Name:   "increment",
	PTX:    incrementPTX,
	HIP:    `extern "C" __global__ void increment(unsigned *word) { ++*word; }`,
	OpenCL: `__kernel void increment(__global uint *word) { ++*word; }`,
	Go:     func(_ mk.Grid, word []uint32) { word[0]++ },
}

// awaitSource waits until the first of three words has reached a value, and then copies the second to the third.
var awaitSource = mk.KernelSource{
	Name: "await",
	PTX: `.version 6.0
.target sm_70
.address_size 64
.visible .entry await(.param .u64 words, .param .u64 least)
{
	.reg .u64 %address, %least, %value;
	.reg .pred %early;
	ld.param.u64 %address, [words];
	ld.param.u64 %least, [least];
	cvta.to.global.u64 %address, %address;
look:
	ld.acquire.sys.global.u64 %value, [%address];
	setp.lt.u64 %early, %value, %least;
	@%early bra look;
	ld.global.u64 %value, [%address+8];
	st.global.u64 [%address+16], %value;
	ret;
}
`,
	HIP: `extern "C" __global__ void await(unsigned long long *words, unsigned long long least) {
		while (__atomic_load_n(words, __ATOMIC_ACQUIRE) < least) {}
		words[2] = words[1];
	}`,
	Go: func(_ mk.Grid, words []uint64, least uint64) {
		for atomic.LoadUint64(&words[0]) < least {
			runtime.Gosched()
		}
		words[2] = words[1]
	},
}

// fills has elements for each of the drivers' fills, and some that none of them takes.
func fills(ctx context.Context, w *worker) {
	s := must(w.kind.NewStream())
	fill(ctx, w, s, byte(0xa7))
	fill(ctx, w, s, uint16(0xa7b1))
	fill(ctx, w, s, float32(0.3))
	fill(ctx, w, s, 0.3)
	fill(ctx, w, s, [3]byte{1, 2, 3})
	check(errors.Join(s.Close(), w.kind.Close()))
}

func fill[T any](ctx context.Context, w *worker, s *mk.Stream, value T) {
	for _, n := range []int{1, 1001, 1<<20 + 1} {
		what := fmt.Sprintf("FillAsync of %d %T", n, value)
		w.step("%s", what)
		during(what, func() {
			want := make([]T, n+2) // the ends stay as they are
			b := upload(w.kind, want)
			copy(want[1:], slices.Repeat([]T{value}, n))
			check(mk.FillAsync(s, b.Slice(1, n+1), value))
			check(s.Sync(ctx))
			check(errors.Join(holds(b, want), b.Free()))
		})
	}
}

// memInfo asks only what holds while other processes take and free memory too.
func memInfo(_ context.Context, w *worker) {
	const held = 64 << 20
	b := upload(w.kind, make([]byte, held))
	free, total, err := w.kind.MemInfo()
	if errors.Is(err, errors.ErrUnsupported) {
		check(skip(err.Error()))
	}
	if check(err); free <= 0 || free > total-held {
		check(fmt.Errorf("MemInfo gives %d bytes free of %d, while a buffer holds %d", free, total, held))
	}
	message{Note: fmt.Sprintf("%d of %d MiB are free", free>>20, total>>20)}.send()
	check(errors.Join(b.Free(), w.kind.Close()))
}

// ownKernel launches a kernel on slices of a buffer, in order with a fill and a copy.
func ownKernel(ctx context.Context, w *worker) {
	kernel, err := w.kind.LoadKernel(incrementSource)
	if errors.Is(err, errors.ErrUnsupported) {
		check(skip("the bundle has no form of its kernel that the class takes"))
	}
	check(err)
	s, b := must(w.kind.NewStream()), must(mk.Alloc[uint32](w.kind, 4))
	check(mk.FillAsync(s, b, 40))
	for _, i := range []int{0, 1, 1} {
		check(kernel.Launch(s, mk.Cover(1, 1), b.Slice(i, i+1)))
	}
	check(mk.CopyAsync(s, b.Slice(3, 4), b.Slice(1, 2)))
	check(s.Sync(ctx))
	check(holds(b, []uint32{41, 42, 40, 42}))
	check(errors.Join(s.Close(), kernel.Close(), b.Free(), w.kind.Close()))
}
