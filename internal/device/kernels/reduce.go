package kernels

import (
	"slices"

	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// Types is the types that have kernels, which is all of them.
var Types = []mk.NumberType{
	mk.TypeInt8, mk.TypeInt16, mk.TypeInt32, mk.TypeInt64, mk.TypeUint8, mk.TypeUint16, mk.TypeUint32, mk.TypeUint64,
	mk.TypeFloat32, mk.TypeFloat64, mk.TypeFloat16, mk.TypeBFloat16,
}

// ExactTypes returns the Types for which a device gives the host's bits, if its float32 and float64 arithmetic do.
func ExactTypes(float32s, float64s bool) []mk.NumberType {
	return slices.DeleteFunc(slices.Clone(Types), func(t mk.NumberType) bool {
		if t == mk.TypeFloat64 {
			return !float64s
		}
		return !float32s && !simd.Type(t).Integer() // the narrower floats are combined as float32
	})
}

// reductions is by type and operation.
var reductions = func() (names [mk.TypeBFloat16 + 1][mk.Xor + 1]string) {
	for _, t := range Types {
		for op := mk.Sum; simd.Supports(simd.Type(t), simd.Op(op)); op++ {
			verb, number := op.String(), t.String()
			switch {
			case op >= mk.And:
				number = "uint8"
			case op <= mk.Prod && t <= mk.TypeInt64:
				number = "u" + number
			}
			names[t][op] = "gogex_reduce_" + verb + "_" + number
		}
	}
	return names
}()

// Name returns the name of a reduction's kernel, or "" if the type lacks the operation. Reductions that give the same
// bits have the same kernel.
func Name(t mk.NumberType, op mk.Op) string { return reductions[t][op] }

// Names returns the reduction kernels of some types, each once.
func Names(types ...mk.NumberType) (names []string) {
	for _, t := range types {
		for _, name := range reductions[t] {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Buffers is the number of a reduction kernel's pointers.
const Buffers = 1 + mk.MaxSources

// Arguments returns those of a reduction kernel: its buffers, and then the bytes in each and the number of sources.
// Sources that the kernel does not read repeat the first.
func Arguments(a mk.ReduceArgs) (buffers [Buffers]mk.Span, scalars [2]uint64) {
	buffers[0] = a.Dst
	for i := 1 + copy(buffers[1:], a.Sources); i < Buffers; i++ {
		buffers[i] = a.Sources[0]
	}
	return buffers, [...]uint64{uint64(a.Dst.Bytes), uint64(len(a.Sources))}
}

// Values is Arguments for a device whose pointers are addresses. CUDA and HIP take them as one struct.
func Values(a mk.ReduceArgs) (values [Buffers + 2]uint64) {
	buffers, scalars := Arguments(a)
	for i, b := range buffers {
		values[i] = address(b)
	}
	copy(values[Buffers:], scalars[:])
	return values
}

// VectorBytes is what a thread loads or stores at once, where alignment allows.
const VectorBytes = 16

// Blocks returns the blocks of a grid that covers some bytes with about so many vectors for each block, up to a limit.
// The kernels stride over the rest.
func Blocks(bytes, vectors, most int) int { return min((bytes-1)/(vectors*VectorBytes)+1, most) }
