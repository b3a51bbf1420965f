package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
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

// A module is the kernels in one context.
type module struct {
	once      sync.Once
	handle    uintptr
	functions map[string]uintptr
	err       error
	tried     atomic.Bool // publishes the three above
}

// loadKernels is called once, within Do. A failure only sends reductions through the host.
func (d *Device) loadKernels() {
	m := &d.module
	defer m.tried.Store(true)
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
	m.handle, m.functions = handle, map[string]uintptr{}
	// Asking for a function also makes a driver that loads lazily load it.
	for _, name := range append(append(kernels.Names(kernels.Types...), kernels.FusedNames...), kernels.Words, kernels.GuardedCopy, kernels.CopyPieces) {
		var function uintptr
		err := d.api.Call(d.api.ModuleFunction, uintptr(unsafe.Pointer(&function)), handle,
			uintptr(unsafe.Pointer(dl.CString(name))))
		if err != nil {
			return err
		}
		m.functions[name] = function
	}
	return nil
}

func (d *Device) unloadKernels() error {
	if d.module.handle == 0 {
		return nil
	}
	return d.api.Call(d.api.ModuleUnload, d.module.handle)
}

// launch enqueues a kernel, whose only parameter is a struct.
func launch[T any](d *Device, stream any, name string, blocks, threads int, argument T) error {
	if d.module.err != nil {
		return d.module.err
	}
	p := &struct {
		pointers [1]*T
		argument T
	}{argument: argument}
	p.pointers[0] = &p.argument
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(p)
	return d.enqueue(d.api.Launch, d.module.functions[name], uintptr(blocks), 1, 1, uintptr(threads), 1, 1, 0,
		streamOf(stream).handle, uintptr(unsafe.Pointer(&p.pointers)), 0)
}

func reduce(a mk.ReduceArgs) error {
	blocks := kernels.Blocks(a.Dst.Bytes, blockThreads, maxBlocks)
	return launch(device(a.Device), a.Stream, kernels.Name(a.Type, a.Op), blocks, blockThreads, kernels.Values(a))
}
