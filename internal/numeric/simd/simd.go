// Package simd holds the loops under reductions and large copies: element-wise operations, conversions
// to wider types, and division for averages. It also has the checksum and the cipher of datagrams.
//
// Every vector kernel has a portable twin and gives the same bits, NaN payloads aside, so ranks on
// different processors agree. The processor's level is chosen once, at start-up. A kernel takes any
// element-aligned address, touches nothing outside its n elements, and does not allocate.
//
// The Go scheduler cannot preempt assembly, so callers pass a kernel at most 256 KiB at a time.
// [Copy] takes any size. Kernels are called through tables, so what their pointers point to escapes
// to the heap; the arguments of Copy do not. The race detector does not see the assembly's accesses.
package simd

//go:generate go run -C gen . -dir ..

import (
	"fmt"
	"math/bits"
	"strconv"
	"unsafe"
)

// Type is the type of an element.
type Type uint8

// The element types.
const (
	Invalid Type = iota
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float32
	Float64
	Float16
	BFloat16
	numTypes
)

var typeSizes = [numTypes]uint8{
	Int8: 1, Int16: 2, Int32: 4, Int64: 8, Uint8: 1, Uint16: 2, Uint32: 4, Uint64: 8,
	Float32: 4, Float64: 8, Float16: 2, BFloat16: 2,
}

var typeNames = [numTypes]string{
	Invalid: "invalid",
	Int8:    "int8", Int16: "int16", Int32: "int32", Int64: "int64",
	Uint8: "uint8", Uint16: "uint16", Uint32: "uint32", Uint64: "uint64",
	Float32: "float32", Float64: "float64", Float16: "float16", BFloat16: "bfloat16",
}

// Size returns the bytes in one element, or 0 if t is not a type.
func (t Type) Size() int {
	if t >= numTypes {
		return 0
	}
	return int(typeSizes[t])
}

// Shift returns the logarithm of Size, for a type.
func (t Type) Shift() uint { return uint(bits.TrailingZeros8(typeSizes[t])) }

// String returns the type's name, such as "int8".
func (t Type) String() string {
	if t >= numTypes {
		return "Type(" + strconv.Itoa(int(t)) + ")"
	}
	return typeNames[t]
}

// Half reports whether t is a 16-bit float. Such elements are combined as float32.
func (t Type) Half() bool { return t == Float16 || t == BFloat16 }

// Integer reports whether t is an integer, signed or not.
func (t Type) Integer() bool { return t >= Int8 && t <= Uint64 }

// Op is an operation on two elements. The zero value is invalid; mk.Op has the same values.
type Op uint8

// The operations. Min and Max treat NaN and signed zero as Go's min and max do. Integers wrap.
const (
	Sum Op = iota + 1
	Prod
	Min
	Max
	Avg
	And
	Or
	Xor
	Set
	numOps
)

var opNames = [...]string{
	Sum: "Sum", Prod: "Prod", Min: "Min", Max: "Max", Avg: "Avg", And: "And", Or: "Or", Xor: "Xor", Set: "Set",
}

// String returns the constant's name.
func (op Op) String() string {
	if op == 0 || int(op) >= len(opNames) {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}

// A Kernel sets dst[i] = a[i] op b[i] for n elements. dst may be exactly a or b, but may not otherwise overlap them.
type Kernel func(dst, a, b unsafe.Pointer, n int)

// A converter changes the type of n elements. dst and src may not overlap. Floats round to nearest even.
type converter func(dst, src unsafe.Pointer, n int)

// A divider divides n elements in place, as Go's / does. by is positive, and may exceed the range of the type.
type divider func(p unsafe.Pointer, n, by int)

// A level is the full set of loops for one class of processor. An entry is nil where the type lacks it.
type level struct {
	name    string
	combine [numTypes][numOps]Kernel
	widen   [numTypes]converter
	narrow  [numTypes]converter
	divide  [numTypes]divider
}

// shareKernels fills the entries that need no vector kernel of their own. Avg adds as Sum does, and an unsigned type
// differs from the signed one of its size only in Min, Max, widening and division.
func (l *level) shareKernels() *level {
	for signed, unsigned := Int8, Uint8; signed <= Int64; signed, unsigned = signed+1, unsigned+1 {
		for _, op := range []Op{Sum, Prod, And, Or, Xor} {
			l.combine[unsigned][op] = l.combine[signed][op]
		}
		l.narrow[unsigned] = l.narrow[signed]
	}
	for t := range l.combine {
		l.combine[t][Avg] = l.combine[t][Sum]
	}
	return l
}

// active is the best level that this processor runs.
var active = *supportedLevels()[0]

// supportedLevels returns the levels that this processor runs, best first.
func supportedLevels() []*level { return append(vectorLevels(), portableLevel()) }

// Level names the kernels in use: "avx512", "avx2" or "portable".
func Level() string { return active.name }

// Lookup returns the kernel for op on t; for Avg, that of Sum. It returns nil for Set, for bit operations
// on floats, for 16-bit floats, and for values that are not a type or an operation.
func Lookup(t Type, op Op) Kernel {
	if t >= numTypes || op >= numOps {
		return nil
	}
	return active.combine[t][op]
}
