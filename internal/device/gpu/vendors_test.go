//go:build linux && !gex_portable

package gpu_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/cuda"
	"github.com/gogex/gogex/hip"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
)

// A vendor is a public package, and the names by which a program of its own would call the library.
type vendor struct {
	class       string
	libraries   []string
	wrapStream  func(*mk.Kind, uintptr) (*mk.Stream, error)
	wrapPointer func(*mk.Kind, uintptr, int) (mk.Buf[byte], error)
	stream      func(*mk.Stream) (uintptr, error)
	device      func(*mk.Kind) (int, error)
	do          func(*mk.Kind, func() error) error

	alloc, allocManaged, free, fill, attribute, current, createStream, destroyStream string
	outOfMemory                                                                      string
}

var vendors = []vendor{{
	class: "cuda", libraries: []string{"libcuda.so.1"},
	wrapStream: cuda.WrapStream, wrapPointer: cuda.WrapPointer[byte],
	stream: cuda.Stream, device: cuda.Device, do: cuda.Do,
	alloc: "cuMemAlloc_v2", allocManaged: "cuMemAllocManaged", free: "cuMemFree_v2", fill: "cuMemsetD8Async",
	attribute: "cuPointerGetAttribute", current: "cuCtxGetCurrent",
	createStream: "cuStreamCreateWithPriority", destroyStream: "cuStreamDestroy_v2",
	outOfMemory: "CUDA_ERROR_OUT_OF_MEMORY: out of memory",
}, {
	class: "hip", libraries: []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"},
	wrapStream: hip.WrapStream, wrapPointer: hip.WrapPointer[byte],
	stream: hip.Stream, device: hip.Device, do: hip.Do,
	alloc: "hipMalloc", allocManaged: "hipMallocManaged", free: "hipFree", fill: "hipMemsetD8Async",
	attribute: "hipPointerGetAttribute", current: "hipGetDevice",
	createStream: "hipStreamCreateWithPriority", destroyStream: "hipStreamDestroy",
	outOfMemory: "hipErrorOutOfMemory",
}}

// A bench is one test on one vendor.
type bench struct {
	*testing.T
	vendor
	double  bool
	hooks   mk.Class
	library *dl.Library
	devices int
}

// eachVendor runs f on each double, or on the hardware in its place, and audits the double.
func eachVendor(t *testing.T, f func(*bench)) {
	for _, v := range vendors {
		t.Run(v.class, func(t *testing.T) { f(newBench(t, v)) })
	}
}

func newBench(t *testing.T, v vendor) *bench {
	b := &bench{T: t, vendor: v, double: doubles.Use(t, v.class)}
	t.Cleanup(func() { b.check(doubles.Audit(v.class)) })
	classes := mk.Classes()
	b.hooks = classes[slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == v.class })]
	b.devices = must(mk.Count(v.class))
	b.library = must(dl.Open(v.libraries...))
	return b
}

// eachDouble runs f in a child for each vendor whose double, with the given quirks, is in use.
func eachDouble(t *testing.T, quirks string, f func(*bench)) {
	eachVendor(t, func(b *bench) {
		if b.double && gputest.InChild(b.T, "GOGEX_DOUBLE_QUIRKS="+quirks) {
			f(b)
		}
	})
}

// eachVendorAndHIP is eachVendor, and runs f on the double of another major version of HIP too.
func eachVendorAndHIP(t *testing.T, version string, f func(*bench)) {
	eachVendor(t, f)
	t.Run("hip"+version, func(t *testing.T) {
		const variable = "GOGEX_DOUBLE_HIP_VERSION"
		if os.Getenv(variable) == version {
			f(newBench(t, vendors[1]))
		} else if doubles.Use(t, "hip") {
			gputest.Rerun(t, variable+"="+version)
		}
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func failure[T any](_ T, err error) error { return err }

func (b *bench) check(errs ...error) {
	b.Helper()
	if err := errors.Join(errs...); err != nil {
		b.Fatal(err)
	}
}

func (b *bench) wantText(err error, text string) {
	b.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		b.Errorf("got %v, want an error with %q", err, text)
	}
}

func (b *bench) wantIs(err, target error) {
	b.Helper()
	if !errors.Is(err, target) {
		b.Errorf("got %v, want %v", err, target)
	}
}

func (b *bench) wantCode(err error, codes ...int) {
	b.Helper()
	got, ok := errors.AsType[*mk.DriverError](err)
	if !ok || !slices.Contains(codes, got.Code) || !strings.Contains(strings.ToLower(got.Text), b.class) {
		b.Errorf("got %v, want a code among %v with the vendor's name for it", err, codes)
	}
}

func (b *bench) wantBytes(buf mk.Buf[byte], want ...byte) {
	b.Helper()
	got := make([]byte, buf.Len())
	if b.check(mk.Copy(mk.Of(got), buf)); !slices.Equal(got, want) {
		b.Errorf("the buffer has %v, want %v", got, want)
	}
}

func (b *bench) open(index int) *mk.Kind {
	k := must(mk.Open(fmt.Sprintf("%s:%d", b.class, index)))
	b.Cleanup(func() { b.check(k.Close()) })
	return k
}

func (b *bench) upload(k *mk.Kind, data ...byte) mk.Buf[byte] {
	buf := must(mk.Alloc[byte](k, len(data)))
	b.check(mk.Copy(buf, mk.Of(data)))
	return buf
}

// call makes a call of the program's own.
//
//go:uintptrescapes
func (b *bench) call(k *mk.Kind, name string, args ...uintptr) {
	b.Helper()
	b.check(b.do(k, func() error {
		if code := int32(b.library.Find(name).Call(args...)); code != 0 {
			return fmt.Errorf("%s gave %d", name, code)
		}
		return nil
	}))
}

func (b *bench) deviceOf(k *mk.Kind) mk.Device { return must(mk.DeviceOf(k, b.class)) }

func (b *bench) spanOf(buf mk.Buf[byte]) mk.Span { return must(mk.SpanOf(buf, b.class)) }
