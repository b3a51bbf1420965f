//go:build linux && !gex_portable

package gputest_test

import (
	"errors"
	"testing"

	_ "github.com/gogex/gogex/cuda"
	_ "github.com/gogex/gogex/hip"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestGraphReplaysKernelsAndCopies(t *testing.T) {
	for _, class := range []string{"cuda", "hip"} {
		t.Run(class, func(t *testing.T) {
			doubles.Use(t, class)
			check := func(errs ...error) {
				t.Helper()
				if err := errors.Join(errs...); err != nil {
					t.Fatal(err)
				}
			}
			kind := must(mk.Open(class))
			d, s, buf := must(gputest.NewDriver(class, kind)), must(kind.NewStream()), must(mk.Alloc[int32](kind, 3))
			kernel, stream := must(d.NewKernel()), must(d.Handle(s))
			check(kernel.Launch(stream), mk.ReduceAsync(s, buf, mk.Sum, buf, buf), s.Sync(t.Context()))

			// mk may follow its work with events of its own, so the graph has the program's calls alone.
			const hipMemcpyDefault = 4
			arguments := map[string][]uintptr{"cuda": {stream}, "hip": {hipMemcpyDefault, stream}}[class]
			g := gputest.Capture(t, class, kind, s, gputest.Global, func() {
				check(kernel.Launch(stream), d.Call("cuMemcpyAsync", "hipMemcpyAsync",
					append([]uintptr{buf.Addr() + 8, buf.Addr(), 4}, arguments...)...))
			})
			for value := range int32(3) {
				data := []int32{value, 0, -1}
				check(mk.Copy(buf, mk.Of(data)), g.Launch(s), s.Sync(t.Context()), mk.Copy(mk.Of(data), buf))
				if data[2] != value {
					t.Errorf("the replay copied %d, want %d", data[2], value)
				}
			}
			check(g.Close(), kernel.Close(), buf.Free(), s.Close(), kind.Close(), doubles.Audit(class))
		})
	}
}
