package ze

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

const (
	buildFlags = "-ze-fp32-correctly-rounded-divide-sqrt -ze-opt-greater-than-4GB-buffer-required"

	// exactFloats is what a device needs to give the host's bits.
	exactFloats = floatDenormals | floatInfNaN | floatToNearest

	maxGroupSize = 256
	maxGroups    = 4096 // the kernels loop over what a grid does not cover
)

// A module is the reduction kernels, built for a device when its first stream is made.
type module struct {
	once   sync.Once
	handle uintptr
	types  []mk.NumberType // those that the device reduces exactly; none if the build failed
}

// A kernel holds the arguments of its next launch, so each stream has its own.
type kernel struct {
	handle    uintptr
	groupSize uint32
}

func (m *module) build(d *device) {
	properties := moduleProperties{stype: stypeModuleProperties}
	err := call(api.DeviceGetModuleProperties, d.handle, uintptr(unsafe.Pointer(&properties)))
	if vendorlib.WarnOfKernels(className, err); err != nil || properties.spirvVersionSupported == 0 {
		return
	}
	code := kernels.SPIRV
	if properties.flags&moduleFloat64 == 0 {
		code, properties.fp64flags = kernels.SPIRVNoFloat64, 0
	}
	desc := moduleDesc{
		stype: stypeModuleDesc, format: formatSPIRV,
		inputSize: uintptr(len(code)), pInputModule: &code[0], pBuildFlags: dl.CString(buildFlags),
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(desc.pInputModule)
	pinner.Pin(desc.pBuildFlags)
	var handle uintptr
	dl.KeepSignalHandlers(func() { // the compiler is built on LLVM
		err = call(api.ModuleCreate, d.context, d.handle,
			uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&handle)), 0)
	})
	if vendorlib.WarnOfKernels(className, err); err != nil {
		return
	}
	m.handle = handle
	m.types = kernels.ExactTypes(properties.fp32flags&exactFloats == exactFloats, properties.fp64flags&exactFloats == exactFloats)
}

func (m *module) destroy() error {
	if m.handle == 0 {
		return nil
	}
	return call(api.ModuleDestroy, m.handle)
}

// newKernels returns the kernels that can be had. The host reduces the other types.
func (d *device) newKernels() map[mk.NumberType]kernel {
	d.module.once.Do(func() { d.module.build(d) })
	made := map[mk.NumberType]kernel{}
	for _, t := range d.module.types {
		if k, err := d.module.newKernel(kernels.Name(t)); err == nil {
			made[t] = k
		} else {
			vendorlib.WarnOfKernels(className, err)
		}
	}
	return made
}

func (m *module) newKernel(name string) (k kernel, err error) {
	desc := kernelDesc{stype: stypeKernelDesc, pKernelName: dl.CString(name)}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(desc.pKernelName)
	err = call(api.KernelCreate, m.handle, uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&k.handle)))
	if err != nil {
		return kernel{}, err
	}
	var y, z uint32
	err = call(api.KernelSuggestGroupSize, k.handle, maxGroupSize, 1, 1,
		uintptr(unsafe.Pointer(&k.groupSize)), uintptr(unsafe.Pointer(&y)), uintptr(unsafe.Pointer(&z)))
	if err == nil {
		err = call(api.KernelSetGroupSize, k.handle, uintptr(k.groupSize), 1, 1)
	}
	if err != nil {
		return kernel{}, errors.Join(err, call(api.KernelDestroy, k.handle))
	}
	return k, nil
}

func (s *stream) reduce(args mk.ReduceArgs) error {
	k, ok := s.kernels[args.Type]
	if !ok {
		return errors.ErrUnsupported
	}
	values := kernels.Values(args)
	for i := range values {
		size := kernels.SizeOf(i, len(values))
		err := call(api.KernelSetArgumentValue, k.handle, uintptr(i), size, uintptr(unsafe.Pointer(&values[i])))
		if err != nil {
			return err
		}
	}
	elements := values[kernels.Buffers]
	groups := uint32(min((elements-1)/uint64(k.groupSize)+1, maxGroups))
	return s.ordered(func() error {
		grid := groupCount{groupCountX: groups, groupCountY: 1, groupCountZ: 1}
		return call(api.CommandListAppendLaunchKernel, s.list, k.handle, uintptr(unsafe.Pointer(&grid)), 0, 0, 0)
	})
}
