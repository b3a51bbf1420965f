package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A Program is a module of the program's own, as a [Vendor] has loaded it.
type Program struct {
	Module uintptr
	Image  []byte // neither vendor says that it has no more need of this
	// Parameters describes an entry point, if the image tells.
	Parameters func(name string) (parameters []mk.Parameter, known bool)
}

// An ownKernel is the state of a program's kernel.
type ownKernel struct {
	Program
	function uintptr
}

func loadKernel(a mk.KernelLoadArgs) (loaded mk.LoadedKernel, err error) {
	d, k := device(a.Device), new(ownKernel)
	err = d.Do(func() (err error) {
		if dl.KeepSignalHandlers(func() { k.Program, err = d.vendor.LoadProgram(a.Code) }); err != nil {
			return err
		}
		// Asking for the function also makes a driver that loads lazily load it.
		err = d.api.Call(d.api.ModuleFunction, uintptr(unsafe.Pointer(&k.function)), k.Module,
			uintptr(unsafe.Pointer(dl.CString(a.Name))))
		if vendorlib.HasCode(err, ErrorNotFound) {
			err = fmt.Errorf(`the code has no such kernel (in C++, declare it extern "C"): %w`, err)
		}
		var most int32
		if err == nil {
			err = d.api.Call(d.api.FunctionAttribute, uintptr(unsafe.Pointer(&most)), FunctionMaxThreads, k.function)
		}
		if err != nil {
			return errors.Join(err, d.api.Call(d.api.ModuleUnload, k.Module))
		}
		loaded = mk.LoadedKernel{State: k, MaxThreads: int(most)}
		loaded.Parameters, loaded.Described = k.Parameters(a.Name)
		return nil
	})
	return loaded, err
}

func unloadKernel(on mk.Device, kernel any) error {
	return device(on).call(device(on).api.ModuleUnload, kernel.(*ownKernel).Module)
}

func launchKernel(a mk.KernelLaunchArgs) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	addresses := make([]uintptr, len(a.Arguments))
	pointers := make([]unsafe.Pointer, len(a.Arguments)+1) // never empty
	for i, argument := range a.Arguments {
		if pointers[i] = raw.Data(argument.Value); argument.Value == nil {
			addresses[i] = vendorlib.Address(argument.Buf)
			pointers[i] = unsafe.Pointer(&addresses[i])
		}
		pinner.Pin(pointers[i])
	}
	d, blocks, threads := device(a.Device), a.Grid.Blocks, a.Grid.Threads
	return d.enqueue(d.api.Launch, a.Kernel.(*ownKernel).function, uintptr(blocks[0]), uintptr(blocks[1]), uintptr(blocks[2]),
		uintptr(threads[0]), uintptr(threads[1]), uintptr(threads[2]), 0, streamOf(a.Stream).handle,
		uintptr(unsafe.Pointer(&pointers[0])), 0)
}
