package ze

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// An ownKernel is the state of a program's kernel.
type ownKernel struct {
	module  uintptr
	handles vendorlib.Pool
}

func loadKernel(a mk.KernelLoadArgs) (mk.LoadedKernel, error) {
	d := deviceOf(a.Device)
	parameters, err := parametersOf(a.Code, a.Name)
	if err != nil {
		return mk.LoadedKernel{}, err
	}
	limits := computeProperties{stype: stypeComputeProperties}
	if err := call(api.DeviceGetComputeProperties, d.handle, uintptr(unsafe.Pointer(&limits))); err != nil {
		return mk.LoadedKernel{}, err
	}
	k := new(ownKernel)
	if k.module, err = d.buildModule(a.Code); err != nil {
		return mk.LoadedKernel{}, err
	}
	k.handles.Destroy = func(handle uintptr) error { return call(api.KernelDestroy, handle) }
	k.handles.New = func() (handle uintptr, err error) {
		desc := kernelDesc{stype: stypeKernelDesc, pKernelName: dl.CString(a.Name)}
		var pinner runtime.Pinner
		defer pinner.Unpin()
		pinner.Pin(desc.pKernelName)
		err = call(api.KernelCreate, k.module, uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&handle)))
		return handle, err
	}
	if err := k.handles.With(func(uintptr) error { return nil }); err != nil {
		return mk.LoadedKernel{}, errors.Join(err, k.unload())
	}
	return mk.LoadedKernel{State: k, MaxThreads: int(limits.maxTotalGroupSize), Described: true, Parameters: parameters}, nil
}

// buildModule gives the compiler's log with a failure.
func (d *device) buildModule(code []byte) (module uintptr, err error) {
	desc := moduleDesc{
		stype: stypeModuleDesc, format: formatSPIRV,
		inputSize: uintptr(len(code)), pInputModule: &code[0], pBuildFlags: dl.CString(buildFlags),
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(desc.pInputModule)
	pinner.Pin(desc.pBuildFlags)
	var log, size uintptr
	dl.KeepSignalHandlers(func() { // the compiler is built on LLVM
		err = call(api.ModuleCreate, d.context, d.handle,
			uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&log)))
	})
	if log == 0 {
		return module, err
	}
	if err != nil && call(api.ModuleBuildLogGetString, log, uintptr(unsafe.Pointer(&size)), 0) == nil {
		text := make([]byte, size+1)
		if call(api.ModuleBuildLogGetString, log, uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(&text[0]))) == nil {
			err = fmt.Errorf("%w\n%s", err, dl.String(text))
		}
	}
	_ = call(api.ModuleBuildLogDestroy, log) // the build's outcome stands
	return module, err
}

func (k *ownKernel) unload() error {
	return cmp.Or(k.handles.Close(), call(api.ModuleDestroy, k.module))
}

func launchKernel(a mk.KernelLaunchArgs) error {
	s, blocks, threads := a.Stream.(*stream), a.Grid.Blocks, a.Grid.Threads
	return a.Kernel.(*ownKernel).handles.With(func(handle uintptr) error {
		for i, argument := range a.Arguments {
			value := argument.Value
			if value == nil {
				var address uintptr // an empty buffer may start past its allocation, where the driver would find none
				if argument.Buf.Bytes > 0 {
					address = vendorlib.Address(argument.Buf)
				}
				value = raw.BytesOf(&address)
			}
			if err := call(api.KernelSetArgumentValue, handle, uintptr(i), uintptr(len(value)), uintptr(unsafe.Pointer(&value[0]))); err != nil {
				return fmt.Errorf("argument %d: %w", i, err)
			}
		}
		if err := call(api.KernelSetGroupSize, handle, uintptr(threads[0]), uintptr(threads[1]), uintptr(threads[2])); err != nil {
			return err
		}
		return s.ordered(func() error {
			grid := groupCount{groupCountX: uint32(blocks[0]), groupCountY: uint32(blocks[1]), groupCountZ: uint32(blocks[2])}
			return call(api.CommandListAppendLaunchKernel, s.list, handle, uintptr(unsafe.Pointer(&grid)), 0, 0, 0)
		})
	})
}
