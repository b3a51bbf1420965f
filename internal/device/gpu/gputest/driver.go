package gputest

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

var libraries = map[string][]string{
	"cuda": {"libcuda.so.1"},
	"hip":  {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"},
}

// A Driver makes a program's own calls in a kind's context, to a double or to the real library.
type Driver struct {
	class   *gpu.Runtime // has only its name, which is all that it needs to unwrap kinds and streams
	kind    *mk.Kind
	library *dl.Library
}

// NewDriver returns the driver of an open kind of the class cuda or hip.
func NewDriver(class string, kind *mk.Kind) (*Driver, error) {
	if libraries[class] == nil {
		return nil, fmt.Errorf("the class %s is neither cuda nor hip", class)
	}
	library, err := dl.Open(libraries[class]...)
	return &Driver{&gpu.Runtime{Name: class}, kind, library}, err
}

// Call calls whichever of two functions is the vendor's. Convert pointers within the call, as for [dl.Func.Call].
//
//go:uintptrescapes
func (d *Driver) Call(cuda, hip string, args ...uintptr) error {
	name := cuda
	if d.class.Name == "hip" {
		name = hip
	}
	return d.call(d.library, name, args...)
}

//go:uintptrescapes
func (d *Driver) call(library *dl.Library, name string, args ...uintptr) error {
	f := library.Find(name)
	if !f.Found() {
		return fmt.Errorf("%s has no %s", library.Name, name)
	}
	return d.class.Do(d.kind, func() error {
		if code := int32(f.Call(args...)); code != 0 {
			return fmt.Errorf("%s gave error %d", name, code)
		}
		return nil
	})
}

// Handle takes a stream's native handle, as cuda.Stream and hip.Stream do.
func (d *Driver) Handle(s *mk.Stream) (uintptr, error) { return d.class.Stream(s) }

// Alloc allocates device memory of which mk knows nothing.
func (d *Driver) Alloc(bytes int) (address uintptr, err error) {
	err = d.Call("cuMemAlloc_v2", "hipMalloc", uintptr(unsafe.Pointer(&address)), uintptr(bytes))
	return address, err
}

// Free frees what Alloc has returned.
func (d *Driver) Free(address uintptr) error { return d.Call("cuMemFree_v2", "hipFree", address) }

const (
	emptyPTX    = ".version 6.0\n.target sm_70\n.address_size 64\n.visible .entry nothing()\n{\n\tret;\n}\n\x00"
	emptySource = `extern "C" __global__ void nothing() {}`
)

// A Kernel does nothing, and is loaded by its first launch, as those that are compiled into a program are.
type Kernel struct {
	driver           *Driver
	image            []byte
	module, function uintptr
}

// NewKernel needs CUDA 12.4 or hiprtc. It may wait for the device.
func (d *Driver) NewKernel() (k *Kernel, err error) {
	k = &Kernel{driver: d, image: []byte(emptyPTX)}
	if d.class.Name == "hip" {
		k.image, err = d.compile(emptySource)
		return k, err
	}
	if err := k.loadModule(); err != nil {
		return nil, err
	}
	// cuModuleGetFunction would load it.
	return k, d.call(d.library, "cuModuleEnumerateFunctions", uintptr(unsafe.Pointer(&k.function)), 1, k.module)
}

func (d *Driver) compile(source string) (code []byte, err error) {
	rtc := d.library
	if !rtc.Find("hiprtcCreateProgram").Found() {
		if rtc, err = dl.Open(strings.Replace(rtc.Name, "libamdhip64", "libhiprtc", 1)); err != nil {
			return nil, err
		}
	}
	var program, bytes uintptr
	err = d.call(rtc, "hiprtcCreateProgram", uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(dl.CString(source))), uintptr(unsafe.Pointer(dl.CString("nothing.hip"))), 0, 0, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.call(rtc, "hiprtcDestroyProgram", uintptr(unsafe.Pointer(&program)))) }()
	if err := d.call(rtc, "hiprtcCompileProgram", program, 0, 0); err != nil {
		return nil, err
	}
	if err := d.call(rtc, "hiprtcGetCodeSize", program, uintptr(unsafe.Pointer(&bytes))); err != nil {
		return nil, err
	}
	code = make([]byte, bytes)
	return code, d.call(rtc, "hiprtcGetCode", program, uintptr(unsafe.Pointer(&code[0])))
}

func (k *Kernel) loadModule() error {
	return k.driver.Call("cuModuleLoadData", "hipModuleLoadData",
		uintptr(unsafe.Pointer(&k.module)), uintptr(unsafe.Pointer(&k.image[0])))
}

// Launch enqueues the kernel on a native stream, which may be 0.
func (k *Kernel) Launch(stream uintptr) error {
	d := k.driver
	if k.module == 0 { // HIP defers the loading of whole modules, not of functions
		if err := k.loadModule(); err != nil {
			return err
		}
		err := d.call(d.library, "hipModuleGetFunction", uintptr(unsafe.Pointer(&k.function)), k.module,
			uintptr(unsafe.Pointer(dl.CString("nothing"))))
		if err != nil {
			return err
		}
	}
	var parameters [1]uintptr
	return d.Call("cuLaunchKernel", "hipModuleLaunchKernel", k.function, 1, 1, 1, 1, 1, 1, 0, stream,
		uintptr(unsafe.Pointer(&parameters)), 0)
}

// Close unloads the kernel. It may wait for the device.
func (k *Kernel) Close() error {
	if k.module == 0 {
		return nil
	}
	return k.driver.Call("cuModuleUnload", "hipModuleUnload", k.module)
}
