package main

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/cuda"
	"github.com/gogex/gogex/hip"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// A vendor has the names of the calls that the cases make without gogex.
type vendor struct {
	libraries  []string
	copy, sync string
	memory     string    // starts the names of the calls that map chunks
	direction  []uintptr // what copy takes between the length and the stream
	stream     func(*mk.Stream) (uintptr, error)
	do         func(*mk.Kind, func() error) error
	device     func(*mk.Kind) (int, error)
	wrap       func(*mk.Kind, uintptr, int) (mk.Buf[float32], error)
}

const hipMemcpyDefault = 4

var vendors = map[string]vendor{
	"cuda": {
		libraries: []string{"libcuda.so.1"},
		copy:      "cuMemcpyAsync", sync: "cuStreamSynchronize", memory: "cuMem",
		stream: cuda.Stream, do: cuda.Do, device: cuda.Device, wrap: cuda.WrapPointer[float32],
	},
	"hip": {
		libraries: []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"},
		copy:      "hipMemcpyAsync", sync: "hipStreamSynchronize", memory: "hipMem",
		direction: []uintptr{hipMemcpyDefault}, stream: hip.Stream, do: hip.Do, device: hip.Device, wrap: hip.WrapPointer[float32],
	},
}

// A driver is a vendor's library, with a kind whose context its calls use.
type driver struct {
	vendor
	*gputest.Driver // for what is not timed
	library         *dl.Library
	kind            *mk.Kind
	found           map[string]dl.Func // so that a timed loop looks up no symbols
}

func (w *worker) driver() (*driver, error) {
	v, known := vendors[classOf(w.spec)]
	if !known {
		return nil, skip("the bundle calls only the drivers of cuda and hip itself")
	}
	library, err := dl.Open(v.libraries...)
	return &driver{v, must(gputest.NewDriver(classOf(w.spec), w.kind)), library, w.kind, map[string]dl.Func{}}, err
}

func (d *driver) within(f func()) { check(d.do(d.kind, func() error { return try(f) })) }

// call must be made from within.
//
//go:uintptrescapes
func (d *driver) call(name string, args ...uintptr) error {
	f, known := d.found[name]
	if !known {
		if f = d.library.Find(name); !f.Found() {
			return fmt.Errorf("the driver has no %s", name)
		}
		d.found[name] = f
	}
	if code := int32(f.Call(args...)); code != 0 {
		return fmt.Errorf("%s gave error %d", name, code)
	}
	return nil
}

func (d *driver) copyArguments(dst, src mk.Buf[byte], stream uintptr) []uintptr {
	return append(append([]uintptr{dst.Addr(), src.Addr(), uintptr(src.Len())}, d.direction...), stream)
}

// copyAndWait is the least that a blocking copy can be. What it returns must be called from within.
func (d *driver) copyAndWait(dst, src mk.Buf[byte], stream uintptr) func() error {
	args := d.copyArguments(dst, src, stream)
	wait := args[len(args)-1:]
	return func() error {
		if err := d.call(d.copy, args...); err != nil {
			return err
		}
		return d.call(d.sync, wait...)
	}
}

const incrementPTX = `.version 6.0
.target sm_70
.address_size 64
.visible .entry increment(.param .u64 word)
{
	.reg .u64 %address;
	.reg .u32 %value;
	ld.param.u64 %address, [word];
	cvta.to.global.u64 %address, %address;
	ld.global.u32 %value, [%address];
	add.u32 %value, %value, 1;
	st.global.u32 [%address], %value;
	ret;
}
`

// increment loads a new CUDA module, and enqueues its kernel, which adds 1 to the first word of b.
func (d *driver) increment(s *mk.Stream, b mk.Buf[uint32]) (module uintptr) {
	stream := must(d.stream(s))
	address := b.Addr()
	parameter := &address
	var pinner runtime.Pinner // the driver follows a Go pointer that is stored in Go memory
	pinner.Pin(parameter)
	defer pinner.Unpin()
	var kernel uintptr
	d.within(func() {
		check(d.call("cuModuleLoadData", uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(dl.CString(incrementPTX)))))
		check(d.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&kernel)), module, uintptr(unsafe.Pointer(dl.CString("increment")))))
		check(d.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, uintptr(unsafe.Pointer(&parameter)), 0))
	})
	return module
}
