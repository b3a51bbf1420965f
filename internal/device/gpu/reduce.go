package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// The kernels stride over what a grid does not cover. This one fills the largest devices a few times.
const (
	blockThreads = 256
	maxBlocks    = 4096
)

// A module is the reduction kernels in one context.
type module struct {
	once      sync.Once
	handle    uintptr
	functions map[mk.NumberType]uintptr
	err       error
}

// loadKernels is called once, within Do. A failure only sends reductions through the host.
func (d *Device) loadKernels() {
	m := &d.module
	dl.KeepSignalHandlers(func() { m.err = m.load(d) })
	if vendorlib.WarnOfKernels(d.runtime.Name, m.err); m.err != nil {
		m.err = fmt.Errorf("%w: the kernels did not load: %w", errors.ErrUnsupported, m.err)
	}
}

func (m *module) load(d *Device) error {
	image, err := d.vendor.Kernels(d.Index)
	if err != nil {
		return err
	}
	var handle uintptr
	err = d.api.Call(d.api.ModuleLoad, uintptr(unsafe.Pointer(&handle)), uintptr(unsafe.Pointer(&image[0])))
	if err != nil {
		return err
	}
	m.handle, m.functions = handle, map[mk.NumberType]uintptr{}
	// Asking for a function also makes a driver that loads lazily load it.
	for _, t := range kernels.Types {
		var function uintptr
		name := dl.CString(kernels.Name(t))
		err := d.api.Call(d.api.ModuleFunction, uintptr(unsafe.Pointer(&function)), handle,
			uintptr(unsafe.Pointer(name)))
		if err != nil {
			return err
		}
		m.functions[t] = function
	}
	return nil
}

func (d *Device) unloadKernels() error {
	if d.module.handle == 0 {
		return nil
	}
	return d.api.Call(d.api.ModuleUnload, d.module.handle)
}

// parameters is a kernel's dst, sources, elements, number of sources and op. The driver reads each through a pointer,
// and only the lower half of the last two.
type parameters struct {
	values   [kernels.Buffers + 3]uint64
	pointers [kernels.Buffers + 3]*uint64
}

func reduce(a mk.ReduceArgs) error {
	d := device(a.Device)
	if d.module.err != nil {
		return d.module.err
	}
	elements := a.Dst.Bytes / a.Type.Size()
	p := &parameters{values: kernels.Values(a)}
	for i := range p.values {
		p.pointers[i] = &p.values[i]
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(p)
	blocks := min((elements+blockThreads-1)/blockThreads, maxBlocks)
	return d.call(d.api.Launch, d.module.functions[a.Type], uintptr(blocks), 1, 1, blockThreads, 1, 1, 0,
		streamOf(a.Stream).handle, uintptr(unsafe.Pointer(&p.pointers)), 0)
}
