package mk_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

func ExampleKind_LoadKernel() {
	kind, err := mk.Open("emu") // or "opencl"
	if err != nil {
		log.Fatal(err)
	}
	kernel, err := kind.LoadKernel(mk.KernelSource{
		Name:   "scale",
		OpenCL: `__kernel void scale(__global float *x, float by) { x[get_global_id(0)] *= by; }`,
		Go: func(_ mk.Grid, x []float32, by float32) {
			for i := range x {
				x[i] *= by
			}
		},
	})
	stream, streamErr := kind.NewStream()
	buf, bufErr := mk.Alloc[float32](kind, 4)
	if err := errors.Join(err, streamErr, bufErr); err != nil {
		log.Fatal(err)
	}
	values := []float32{1, 2, 3, 4}
	err = errors.Join(
		mk.CopyAsync(stream, buf, mk.Of(values)),
		kernel.Launch(stream, mk.Cover(3, 1), buf.Slice(1, 4), float32(10)),
		mk.CopyAsync(stream, mk.Of(values), buf),
		stream.Sync(context.Background()),
	)
	fmt.Println(values, err, kind.Close())
	// Output: [1 20 30 40] <nil> <nil>
}

func ExampleKernel_Launch() {
	kernel, err := mk.Host.LoadKernel(mk.KernelSource{Name: "show", Go: func(g mk.Grid, n uint32) { fmt.Println(g.Blocks, n) }})
	stream, streamErr := mk.Host.NewStream()
	if err := errors.Join(err, streamErr); err != nil {
		log.Fatal(err)
	}
	fmt.Println(kernel.Launch(stream, mk.Cover(1000, 256), 1000))
	if err := errors.Join(kernel.Launch(stream, mk.Cover(1000, 256), uint32(1000)), stream.Close(), kernel.Close()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// mk: launch of kernel "show" on a stream of host: argument 0: it is a value of type int (8 bytes), and the parameter is uint32
	// [4 1 1] 1000
}

func ExampleKernel_Close() {
	kernel, err := mk.Host.LoadKernel(mk.KernelSource{Name: "greet", Go: func(mk.Grid) { fmt.Println("hello") }})
	stream, streamErr := mk.Host.NewStream()
	if err := errors.Join(err, streamErr, kernel.Launch(stream, mk.Cover(1, 1))); err != nil {
		log.Fatal(err)
	}
	fmt.Println(kernel.Close()) // which waits for the launch
	fmt.Println(stream.Close())
	// Output:
	// hello
	// <nil>
	// <nil>
}

func ExampleCover() {
	grid := mk.Cover(1000, 256)
	fmt.Println(grid.Blocks, grid.Threads)
	// Output: [4 1 1] [256 1 1]
}

func ExampleFillAsync() {
	stream, err := mk.Host.NewStream()
	if err != nil {
		log.Fatal(err)
	}
	pixels := make([][3]byte, 3)
	err = errors.Join(mk.FillAsync(stream, mk.Of(pixels).Slice(1, 3), [3]byte{255, 128, 0}), stream.Close())
	fmt.Println(pixels, err)
	// Output: [[0 0 0] [255 128 0] [255 128 0]] <nil>
}

func ExampleCast() {
	floats := mk.Of([]float32{1, -2, 0})
	bits, err := mk.Cast[uint32](floats)
	fmt.Printf("%x %v\n", bits.Local(), err)
	_, err = mk.Cast[uint64](floats)
	fmt.Println(err)
	// Output:
	// [3f800000 c0000000 0] <nil>
	// mk: cast of 3 elements of float32 on host to uint64: 12 bytes are not a multiple of 8: slice the buffer
}

func ExampleKind_Class() {
	kind, err := mk.Open("emu:2")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(kind.Class(), mk.Host.Class(), kind.Close())
	// Output: emu host <nil>
}

func ExampleKind_MemInfo() {
	kind, err := emu.Open(0, emu.Options{MemoryLimit: 1000})
	if err == nil {
		_, err = mk.Alloc[float64](kind, 50)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(kind.MemInfo())
	fmt.Println(kind.Close())
	// Output:
	// 600 1000 <nil>
	// <nil>
}
