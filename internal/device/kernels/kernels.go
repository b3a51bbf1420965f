// Package kernels holds the reduction kernels of every device class: one source, and what it compiles to. They give the
// bits that package simd gives, NaN payloads aside, on any device that keeps denormals and rounds to nearest even. They
// need no compiler option for that, and do not use the device's float32 division.
//
// The head of reduce.h gives the kernels' parameters and macros.
package kernels

//go:generate bash generate.sh

import (
	_ "embed"
	"slices"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// Source is the kernels in CUDA, HIP, OpenCL C and C++ at once. It includes no header.
//
//go:embed reduce.h
var Source string

// PTX is Source for sm_70 and later. It does not end in NUL.
//
//go:embed reduce.ptx
var PTX string

// SPIRV is Source as a SPIR-V 1.0 module with 64-bit addresses.
//
//go:embed reduce.spv
var SPIRV []byte

// SPIRVNoFloat64 is SPIRV without the float64 kernel, for devices that lack the type.
//
//go:embed reduce_no_float64.spv
var SPIRVNoFloat64 []byte

// Types is the types that have a kernel, which is all of them.
var Types = []mk.NumberType{
	mk.TypeInt8, mk.TypeInt16, mk.TypeInt32, mk.TypeInt64, mk.TypeUint8, mk.TypeUint16, mk.TypeUint32, mk.TypeUint64,
	mk.TypeFloat32, mk.TypeFloat64, mk.TypeFloat16, mk.TypeBFloat16,
}

// Name returns the name of a type's kernel.
func Name(t mk.NumberType) string { return "gogex_reduce_" + t.String() }

// ExactTypes returns the Types for which a device gives the host's bits, if its float32 and float64 arithmetic do.
func ExactTypes(float32s, float64s bool) []mk.NumberType {
	return slices.DeleteFunc(slices.Clone(Types), func(t mk.NumberType) bool {
		if t == mk.TypeFloat64 {
			return !float64s
		}
		return !float32s && !simd.Type(t).Integer() // the narrower floats are combined as float32
	})
}

// Buffers is the number of a kernel's pointers.
const Buffers = 1 + mk.MaxSources

// Arguments returns those of a kernel: its buffers, and then the elements, the number of sources and the operation.
// The last two have 32 bits. Sources that the kernel does not read repeat the first.
func Arguments(a mk.ReduceArgs) (buffers [Buffers]mk.Span, scalars [3]uint64) {
	buffers[0] = a.Dst
	for i := 1 + copy(buffers[1:], a.Sources); i < Buffers; i++ {
		buffers[i] = a.Sources[0]
	}
	return buffers, [...]uint64{uint64(a.Dst.Bytes / a.Type.Size()), uint64(len(a.Sources)), uint64(a.Op)}
}

// SizeOf returns the bytes of argument i out of n. They are a value's low bytes, which come first on amd64 and arm64.
func SizeOf(i, n int) uintptr {
	if i >= n-2 {
		return 4
	}
	return 8
}

// Values is Arguments for a device whose pointers are addresses.
func Values(a mk.ReduceArgs) (values [Buffers + 3]uint64) {
	buffers, scalars := Arguments(a)
	for i, b := range buffers {
		values[i] = uint64(vendorlib.Address(b))
	}
	copy(values[Buffers:], scalars[:])
	return values
}
