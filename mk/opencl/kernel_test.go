//go:build linux && !gex_portable

package opencl

import (
	"errors"
	"slices"
	"testing"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

func load(t *testing.T, k *mk.Kind, source string) *mk.Kernel {
	t.Helper()
	kernel, err := k.LoadKernel(mk.KernelSource{Name: "test", OpenCL: source})
	check(t, err)
	return kernel
}

func TestArgumentsOfEverySort(t *testing.T) {
	newSpy(t)
	k := open(t, spec)
	s, out, in := must(k.NewStream()), upload[float32](k, 0, 0, 0), upload[int32](k, 1, 20, 300)
	kernel := load(t, k, `
		typedef struct { int a, b; } pair;
		__kernel __attribute__((reqd_work_group_size(2, 1, 1)))
		void test(__global float *restrict out, __constant unsigned int *in, pair p, float3 v, unsigned char c, float f) {
			out[get_global_id(0)] = in[get_global_id(0)] + p.b + v.z + c + f;
		} // no newline`)
	args := []any{out.Slice(1, 3), in.Slice(1, 3), struct{ A, B int32 }{-1, 1000}, [4]float32{2: 0.5}, byte(3), float32(0.25)}
	with := func(i int, arg any) error {
		return kernel.Launch(s, mk.Cover(2, 2), slices.Replace(slices.Clone(args), i, i+1, arg)...)
	}
	wantText(t, with(0, in), "argument 0: it is a Buf of int32, and the parameter is float*")
	wantText(t, with(0, uintptr(8)), "the parameter is float*")
	wantText(t, with(3, [3]float32{}), "the parameter is float3")
	wantText(t, with(4, 3), "the parameter is uchar")
	wantText(t, with(5, int32(1)), "the parameter is float")
	wantText(t, kernel.Launch(s, mk.Cover(2, 1), args...), "the kernel requires [2 1 1]")
	check(t, errors.Join(kernel.Launch(s, mk.Cover(2, 2), args...), s.Sync(t.Context())))
	if got, want := download(out), []float32{0, 1023.75, 1303.75}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLocalMemoryIsEachGroupsOwn(t *testing.T) {
	newSpy(t)
	const groups, items, body = 4096, 64, `{
		__local int room[64];
		room[get_local_id(0)] = data[get_global_id(0)];
		barrier(CLK_LOCAL_MEM_FENCE);
		data[get_global_id(0)] = room[63 - get_local_id(0)] + more;
	}`
	k, grid := open(t, spec), mk.Cover(groups*items, items)
	s := must(k.NewStream())
	reverses := func(kernel *mk.Kernel, offset int) {
		t.Helper()
		want := make([]int32, offset+groups*items)
		for i := range want {
			want[i] = int32(i)
		}
		b := upload(k, want...)
		check(t, errors.Join(kernel.Launch(s, grid, b.Slice(offset, b.Len()), int32(0)), s.Sync(t.Context())))
		for group := range slices.Chunk(want[offset:], items) {
			slices.Reverse(group)
		}
		if !slices.Equal(download(b), want) {
			t.Errorf("the groups are not reversed, at offset %d", offset)
		}
	}
	kernel := load(t, k, "// test(old) {\n__kernel void test(__global int *const data, /* a, b */\n int more) "+body)
	reverses(kernel, 3)
	check(t, kernel.Close())

	// The driver must know the variable for what it is, since a race would seldom show.
	loaded := must(loadKernel(mk.KernelLoadArgs{
		Device: must(mk.DeviceOf(k, className)), Name: "test", Code: []byte("__kernel void test(__global int *data, int more)" + body),
	})).State.(*ownKernel)
	var built signature
	check(t, loaded.handles.With(func(handle uintptr) error { return built.read(handle, must(Device(k))) }))
	if check(t, loaded.unload()); built.localBytes < 4*items || len(built.parameters) != 3 {
		t.Errorf("the kernel that takes offsets is %+v", built)
	}

	hidden := load(t, k, "#define HEAD(name) __kernel void name(__global int *data, int more)\nHEAD(test)"+body)
	wantText(t, hidden.Launch(s, mk.Cover(items, items), upload(k, make([]int32, 1+items)...).Slice(1, 1+items), int32(0)),
		"argument 0: the kernel takes a buffer only from the start of its allocation")
	reverses(hidden, 0)
}

// Behind the host's work the driver is called late, when a refusal would fail the stream.
func TestLaunchesAreRefusedBeforeTheyAreEnqueued(t *testing.T) {
	newSpy(t)
	k := open(t, spec)
	kernel := load(t, k, `#define HEAD(name) __kernel __attribute__((reqd_work_group_size(2, 1, 1))) void name(__global int *x)
		HEAD(test) {
			__local int room[2];
			room[get_local_id(0)] = x[get_local_id(0)];
			barrier(CLK_LOCAL_MEM_FENCE);
			x[get_local_id(0)] = room[1 - get_local_id(0)];
		}`)
	s, b, opened := must(k.NewStream()), upload[int32](k, 1, 2, 3), make(chan struct{})
	check(t, memkind.TakeTurn(s, nil, func(memkind.Place) (memkind.Plan, error) {
		return memkind.Plan{Wait: func() { <-opened }, Run: func(memkind.Turn) {}}, nil
	}))
	slice, group := kernel.Launch(s, mk.Cover(2, 2), b.Slice(1, 3)), kernel.Launch(s, mk.Cover(2, 1), b)
	close(opened)
	wantText(t, slice, `kernel "test"`)
	wantText(t, slice, "argument 0: the kernel takes a buffer only from the start of its allocation")
	wantText(t, group, "the grid has [1 1 1] threads to a block, and the kernel requires [2 1 1]")
	check(t, errors.Join(kernel.Launch(s, mk.Cover(2, 2), b), s.Sync(t.Context())))
	if got, want := download(b), []int32{2, 1, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestArrayParametersTakeOffsets(t *testing.T) {
	newSpy(t)
	k := open(t, spec)
	s, out, in := must(k.NewStream()), upload[int32](k, 0, 0, 0), upload[int32](k, 0, 1, 2, 30, 40)
	kernel := load(t, k, `__kernel void test(__global int out[], __constant int pair [2], __global const int rows[][2]) {
		__local int room[2];
		size_t i = get_local_id(0);
		room[i] = pair[i] + rows[1][i];
		barrier(CLK_LOCAL_MEM_FENCE);
		out[i] = room[1 - i];
	}`)
	check(t, errors.Join(kernel.Launch(s, mk.Cover(2, 2), out.Slice(1, 3), in.Slice(1, 3), in.Slice(1, 5)), s.Sync(t.Context())))
	if got, want := download(out), []int32{0, 42, 31}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestParametersThatNoArgumentFits(t *testing.T) {
	newSpy(t)
	k := open(t, spec)
	for parameter, want := range map[string]string{"__local int *p": "points to local memory", "sampler_t p": "of type sampler_t"} {
		wantText(t, errorOf(k.LoadKernel(mk.KernelSource{Name: "test", OpenCL: "__kernel void test(" + parameter + ") {}"})), want)
	}
}
