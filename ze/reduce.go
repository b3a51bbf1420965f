package ze

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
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

// A module is the kernels, built for a device when its first stream is made.
type module struct {
	once   sync.Once
	handle uintptr
	types  []mk.NumberType // those that the device reduces exactly; none if the build failed
}

// A kernel holds the arguments of its next launch, so each stream makes its own, when it first needs it.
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
	handle, err := d.buildModule(code)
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

// kernel returns the stream's kernel of that name. If it cannot be had, the work is left to the host.
func (s *stream) kernel(name string) (k kernel, err error) {
	k, ok := s.kernels[name]
	if ok {
		return k, nil
	}
	if k, err = s.module.newKernel(name); err != nil {
		vendorlib.WarnOfKernels(className, err)
		return k, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	s.kernels[name] = k
	return k, nil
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
	if !slices.Contains(s.module.types, args.Type) {
		return errors.ErrUnsupported
	}
	k, err := s.kernel(kernels.Name(args.Type, args.Op))
	if err != nil {
		return err
	}
	values := kernels.Values(args)
	return s.launch(k, kernels.Blocks(args.Dst.Bytes, int(k.groupSize), maxGroups), values[:])
}

func (s *stream) guardedCopy(args mk.GuardedCopyArgs) error {
	if s.module.handle == 0 || args.Src.Memory.Addr == 0 || args.Guard.Memory.Addr == 0 {
		return errors.ErrUnsupported
	}
	k, err := s.kernel(kernels.GuardedCopy)
	if err != nil {
		return err
	}
	values := kernels.CopyValues(args)
	return s.launch(k, kernels.CopyBlocks(args.Dst.Bytes, int(k.groupSize)), values[:])
}

func (s *stream) launch(k kernel, groups int, values []uint64) error {
	for i := range values {
		err := call(api.KernelSetArgumentValue, k.handle, uintptr(i), unsafe.Sizeof(values[i]), uintptr(unsafe.Pointer(&values[i])))
		if err != nil {
			return err
		}
	}
	return s.ordered(func() error {
		grid := groupCount{groupCountX: uint32(groups), groupCountY: 1, groupCountZ: 1}
		return call(api.CommandListAppendLaunchKernel, s.list, k.handle, uintptr(unsafe.Pointer(&grid)), 0, 0, 0)
	})
}
