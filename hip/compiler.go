package hip

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// compileOptions name no architecture, so hiprtc takes the current device's.
var compileOptions = []string{"-O3", "-ffp-contract=off"}

// A compiler is hiprtc.
type compiler struct {
	createProgram, compileProgram, destroyProgram, getErrorString dl.Func
	getCodeSize, getCode, getProgramLogSize, getProgramLog        dl.Func
}

// Kernels compiles once for each device.
func (d *driver) Kernels(index int) ([]byte, error) {
	d.compiling.Lock()
	defer d.compiling.Unlock()
	if d.code[index] != nil {
		return d.code[index], nil
	}
	c, err := d.findCompiler()
	if err == nil {
		d.code[index], err = c.build(kernels.Source(), compileOptions)
	}
	return d.code[index], err
}

// findCompiler looks in the runtime, which has hiprtc before version 7, and then beside it.
func (d *driver) findCompiler() (*compiler, error) {
	c := new(compiler)
	if vendorlib.Bind(d.library, c, "hiprtc") == nil {
		return c, nil
	}
	library, err := dl.Open(strings.Replace(d.library.Name, "libamdhip64", "libhiprtc", 1))
	if err != nil {
		return nil, err
	}
	return c, vendorlib.Bind(library, c, "hiprtc")
}

//go:uintptrescapes
func (c *compiler) call(f dl.Func, args ...uintptr) error {
	code := int32(f.Call(args...))
	if code == 0 {
		return nil
	}
	return &mk.DriverError{Call: f.Name, Code: int(code), Text: dl.StringAt(c.getErrorString.Call(uintptr(code)))}
}

// build returns a code object. There is at least one option.
func (c *compiler) build(source string, options []string) (code []byte, err error) {
	var program uintptr
	err = c.call(c.createProgram, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(dl.CString(source))),
		uintptr(unsafe.Pointer(dl.CString("kernels.hip"))), 0, 0, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.call(c.destroyProgram, uintptr(unsafe.Pointer(&program)))) }()

	var pinner runtime.Pinner
	defer pinner.Unpin()
	argv := make([]*byte, len(options))
	for i, option := range options {
		argv[i] = dl.CString(option)
		pinner.Pin(argv[i])
	}
	if err := c.call(c.compileProgram, program, uintptr(len(argv)), uintptr(unsafe.Pointer(&argv[0]))); err != nil {
		log, _ := c.read(program, c.getProgramLogSize, c.getProgramLog) // the failure stands without it
		return nil, fmt.Errorf("%w\n%s", err, dl.String(log))
	}
	return c.read(program, c.getCodeSize, c.getCode)
}

// read returns a program's code or log, and a NUL.
func (c *compiler) read(program uintptr, size, content dl.Func) ([]byte, error) {
	var n uintptr
	if err := c.call(size, program, uintptr(unsafe.Pointer(&n))); err != nil {
		return nil, err
	}
	data := make([]byte, n+1)
	if err := c.call(content, program, uintptr(unsafe.Pointer(&data[0]))); err != nil {
		return nil, err
	}
	return data, nil
}
