package emu_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleOpen() {
	kind, err := emu.Open(0, emu.Options{MemoryLimit: 1 << 20})
	check(err)
	defer func() { check(kind.Close()) }()

	_, err = mk.Alloc[byte](kind, 2<<20)
	failure, _ := errors.AsType[*mk.DriverError](err)
	fmt.Println(failure.Code == emu.CodeOutOfMemory)
	// Output: true
}

func ExampleInject() {
	kind, err := mk.Open("emu:0")
	check(err)
	defer func() { check(kind.Close()) }()
	buf, err := mk.Alloc[int32](kind, 2)
	check(err)

	_, err = emu.Inject(kind, emu.Fault{On: emu.Copies, After: 1, Times: 1})
	check(err)
	for range 3 {
		fmt.Println(mk.Copy(buf, mk.Of([]int32{1, 2})))
	}
	// Output:
	// <nil>
	// mk: copy of 2 elements from host to emu:0: emu.Copy: injected failure (code 3)
	// <nil>
}

func ExampleUsageOf() {
	kind, err := mk.Open("emu:0")
	check(err)
	defer func() { check(kind.Close()) }()
	buf, err := mk.AllocPinned[float64](kind, 100)
	check(err)
	check(buf.Free())

	usage, err := emu.UsageOf(kind)
	check(err)
	fmt.Println(usage.PinnedBytes, usage.PeakPinnedBytes)
	// Output: 0 800
}

func ExampleLaunch() {
	kind, err := mk.Open("emu:0")
	check(err)
	defer func() { check(kind.Close()) }()
	stream, err := kind.NewStream()
	check(err)
	values := []float32{1, 2, 3}

	buf, err := mk.AllocAsync[float32](stream, len(values))
	check(err)
	check(mk.CopyAsync(stream, buf, mk.Of(values)))
	check(emu.Launch(stream, func(k *emu.Kernel) error {
		x := emu.View(k, buf)
		for i := range x {
			x[i] *= x[i]
		}
		return nil
	}))
	check(mk.CopyAsync(stream, mk.Of(values), buf))
	check(mk.FreeAsync(stream, buf))
	check(stream.Sync(context.Background()))
	fmt.Println(values)
	// Output: [1 4 9]
}
