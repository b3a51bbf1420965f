package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	unary  func(width int, a vec) vec
	binary func(width int, a, b vec) vec
)

func kernels() []kernel {
	return slices.Concat(integerKernels(), floatKernels(), conversionKernels(), divisionKernels(), copyKernels())
}

// combine describes the kernel for op on type t.
func combine(op string, size int, body binary, t string) kernel {
	return kernel{
		name: "combine" + op + t, slot: "combine[" + t + "][" + op + "]", dst: "dst", srcs: []string{"a", "b"},
		dstSize: size, srcSize: size, laneSize: size, prefetched: op == "Sum",
		body: func(width int, in []vec) vec { return body(width, in[0], in[1]) },
	}
}

// direct is an operation that takes one instruction.
func direct(in instruction) binary {
	return func(_ int, a, b vec) vec {
		in(b, a, a)
		return a
	}
}

// emulated is an operation that takes one instruction only in AVX-512.
func emulated(wide instruction, narrow binary) binary {
	return func(width int, a, b vec) vec {
		if width == 64 {
			return direct(wide)(width, a, b)
		}
		return narrow(width, a, b)
	}
}

func integerKernels() []kernel {
	var all []kernel
	for _, t := range []struct {
		size                            int
		sum, prod, min, max, umin, umax binary
	}{
		{
			1, direct(asm.VPADDB), multiply8,
			direct(asm.VPMINSB), direct(asm.VPMAXSB), direct(asm.VPMINUB), direct(asm.VPMAXUB),
		},
		{
			2, direct(asm.VPADDW), direct(asm.VPMULLW),
			direct(asm.VPMINSW), direct(asm.VPMAXSW), direct(asm.VPMINUW), direct(asm.VPMAXUW),
		},
		{
			4, direct(asm.VPADDD), direct(asm.VPMULLD),
			direct(asm.VPMINSD), direct(asm.VPMAXSD), direct(asm.VPMINUD), direct(asm.VPMAXUD),
		},
		{
			8, direct(asm.VPADDQ), emulated(asm.VPMULLQ, multiply64),
			emulated(asm.VPMINSQ, lesser(greaterInt64)), emulated(asm.VPMAXSQ, greater(greaterInt64)),
			emulated(asm.VPMINUQ, lesser(greaterUint64)), emulated(asm.VPMAXUQ, greater(greaterUint64)),
		},
	} {
		signed, unsigned := fmt.Sprint("Int", 8*t.size), fmt.Sprint("Uint", 8*t.size)
		all = append(all,
			combine("Sum", t.size, t.sum, signed),
			combine("Prod", t.size, t.prod, signed),
			combine("Min", t.size, t.min, signed),
			combine("Max", t.size, t.max, signed),
			combine("Min", t.size, t.umin, unsigned),
			combine("Max", t.size, t.umax, unsigned),
			combine("And", t.size, direct(and), signed),
			combine("Or", t.size, direct(or), signed),
			combine("Xor", t.size, direct(xor), signed),
		)
	}
	return all
}

// multiply8 multiplies the even and the odd bytes apart, as 16-bit words.
func multiply8(w int, a, b vec) vec {
	even := apply(w, and, splat32(0x00ff_00ff), apply(w, asm.VPMULLW, b, a))
	odd := apply(w, asm.VPMULLW, apply(w, asm.VPSRLW, operand.U8(8), a), apply(w, and, splat32(0xff00_ff00), b))
	return apply(w, or, odd, even)
}

// multiply64 is long multiplication on 32-bit halves.
func multiply64(w int, a, b vec) vec {
	highLow := apply(w, asm.VPMULUDQ, b, apply(w, asm.VPSRLQ, operand.U8(32), a))
	lowHigh := apply(w, asm.VPMULUDQ, a, apply(w, asm.VPSRLQ, operand.U8(32), b))
	cross := apply(w, asm.VPSLLQ, operand.U8(32), apply(w, asm.VPADDQ, highLow, lowHigh))
	return apply(w, asm.VPADDQ, cross, apply(w, asm.VPMULUDQ, b, a))
}

// greaterInt64 sets the lanes where a > b.
func greaterInt64(w int, a, b vec) vec { return apply(w, asm.VPCMPGTQ, b, a) }

func greaterUint64(w int, a, b vec) vec {
	return greaterInt64(w, apply(w, xor, splat64(1<<63), a), apply(w, xor, splat64(1<<63), b))
}

func lesser(isGreater binary) binary {
	return func(w int, a, b vec) vec { return choose(w, isGreater(w, a, b), b, a) }
}

func greater(isGreater binary) binary {
	return func(w int, a, b vec) vec { return choose(w, isGreater(w, a, b), a, b) }
}

// choose takes each lane from set where mask is set, and elsewhere from unset.
func choose(w int, mask, set, unset vec) vec {
	v := newVec(w)
	asm.VBLENDVPS(mask, set, unset, v)
	return v
}

func floatKernels() []kernel {
	return []kernel{
		combine("Sum", 4, direct(asm.VADDPS), "Float32"),
		combine("Prod", 4, direct(asm.VMULPS), "Float32"),
		combine("Min", 4, floatMin(asm.VMINPS), "Float32"),
		combine("Max", 4, floatMax(asm.VMAXPS, asm.VSUBPS), "Float32"),
		combine("Sum", 8, direct(asm.VADDPD), "Float64"),
		combine("Prod", 8, direct(asm.VMULPD), "Float64"),
		combine("Min", 8, floatMin(asm.VMINPD), "Float64"),
		combine("Max", 8, floatMax(asm.VMAXPD, asm.VSUBPD), "Float64"),
	}
}

// floatMin is Go's min. Given a NaN or two zeros the processor returns its second operand, so it is asked
// both ways round. The answers differ only in those cases, and their OR is then a NaN, or -0.
func floatMin(minimum instruction) binary {
	return func(w int, a, b vec) vec {
		return apply(w, asm.VORPS, apply(w, minimum, b, a), apply(w, minimum, a, b))
	}
}

// floatMax is Go's max. As in floatMin, the OR is right but for +0 against -0. Subtracting the XOR mends
// that case (-0 - -0 is +0), keeps a NaN, and otherwise subtracts +0, which changes nothing.
func floatMax(maximum, subtract instruction) binary {
	return func(w int, a, b vec) vec {
		x, y := apply(w, maximum, b, a), apply(w, maximum, a, b)
		return apply(w, subtract, apply(w, asm.VXORPS, x, y), apply(w, asm.VORPS, x, y))
	}
}

func convert(name string, dstSize, srcSize int, body unary, slot string) kernel {
	return kernel{
		name: name, slot: slot, dst: "dst", srcs: []string{"src"},
		dstSize: dstSize, srcSize: srcSize, laneSize: max(dstSize, srcSize),
		body: func(width int, in []vec) vec { return body(width, in[0]) },
	}
}

func conversionKernels() []kernel {
	const nearestEven = operand.U8(0)
	return []kernel{
		convert("widenFloat16", 4, 2, func(w int, a vec) vec {
			return apply(w, asm.VCVTPH2PS, a)
		}, "widen[Float16]"),
		convert("narrowFloat16", 2, 4, func(w int, a vec) vec {
			return apply(w/2, asm.VCVTPS2PH, nearestEven, a)
		}, "narrow[Float16]"),
		convert("widenBFloat16", 4, 2, func(w int, a vec) vec {
			return apply(w, asm.VPSLLD, operand.U8(16), apply(w, asm.VPMOVZXWD, a))
		}, "widen[BFloat16]"),
		convert("narrowBFloat16", 2, 4, narrowBFloat16, "narrow[BFloat16]"),
		extend("Int8", 4, 1, asm.VPMOVSXBD), extend("Uint8", 4, 1, asm.VPMOVZXBD),
		extend("Int16", 4, 2, asm.VPMOVSXWD), extend("Uint16", 4, 2, asm.VPMOVZXWD),
		extend("Int32", 8, 4, asm.VPMOVSXDQ), extend("Uint32", 8, 4, asm.VPMOVZXDQ),
		convert("narrowInt8", 1, 4, func(w int, a vec) vec { return truncate(w, 1, a) }, "narrow[Int8]"),
		convert("narrowInt16", 2, 4, func(w int, a vec) vec { return truncate(w, 2, a) }, "narrow[Int16]"),
	}
}

// extend describes the kernel that widens an integer.
func extend(t string, dstSize, srcSize int, in instruction) kernel {
	return convert("widen"+t, dstSize, srcSize, func(w int, a vec) vec { return apply(w, in, a) }, "widen["+t+"]")
}

// narrowBFloat16 rounds with integers, because VCVTNEPS2BF16 flushes subnormals to zero.
func narrowBFloat16(w int, a vec) vec {
	const unordered = operand.U8(3)
	quiet := splat32(0x0040_0000)
	odd := apply(w, and, splat32(1), apply(w, asm.VPSRLD, operand.U8(16), a))
	rounded := apply(w, asm.VPADDD, odd, apply(w, asm.VPADDD, splat32(0x7fff), a))
	if w == 64 {
		isNaN := asm.K()
		asm.VCMPPS(unordered, a, a, isNaN)
		asm.VPORD(quiet, a, isNaN, rounded)
	} else {
		rounded = choose(w, apply(w, asm.VCMPPS, unordered, a, a), apply(w, or, quiet, a), rounded)
	}
	return truncate(w, 2, apply(w, asm.VPSRLD, operand.U8(16), rounded))
}

func copyKernels() []kernel {
	same := func(_ int, a vec) vec { return a }
	return []kernel{convert("copy", 1, 1, same, "")}
}

// divide describes a kernel that divides elements of size bytes as floats of laneSize bytes.
func divide(t string, size, laneSize int, body binary) kernel {
	return kernel{
		name: "divide" + t, slot: "divide[" + t + "]", dst: "p", srcs: []string{"p"},
		dstSize: size, srcSize: size, laneSize: laneSize,
		body: func(width int, in []vec) vec { return body(width, in[0], in[1]) },
		divisor: func(width int, by reg.Register) vec {
			// The conversion keeps the register's upper lanes, so it starts from a defined value.
			x := load(16, splat32(1))
			if laneSize == 4 {
				asm.VCVTSI2SSQ(by, x, x)
				return apply(width, asm.VBROADCASTSS, x)
			}
			asm.VCVTSI2SDQ(by, x, x)
			return apply(width, asm.VPBROADCASTQ, x)
		},
	}
}

// divisionKernels divides integers as floats. That is exact when the dividend fits the fraction with room
// to spare: a quotient that is not whole is then too far from the next whole number to round to it, and a
// divisor too large to convert exactly gives 0 either way. 64-bit integers do not fit, and keep their twins.
func divisionKernels() []kernel {
	return []kernel{
		divide("Int32", 4, 8, divideInt32),
		divide("Uint32", 4, 8, divideUint32),
		divide("Float32", 4, 4, direct(asm.VDIVPS)),
		divide("Float64", 8, 8, direct(asm.VDIVPD)),
	}
}

func divideInt32(w int, a, by vec) vec {
	return float64ToInt32(w, apply(w, asm.VDIVPD, by, apply(w, asm.VCVTDQ2PD, a)))
}

func divideUint32(w int, a, by vec) vec {
	if w == 64 {
		return apply(w/2, asm.VCVTTPD2UDQ, apply(w, asm.VDIVPD, by, apply(w, asm.VCVTUDQ2PD, a)))
	}
	// AVX2 converts only signed integers, so values cross each way less 2^31.
	const towardZero = operand.U8(3)
	intBias, floatBias := splat32(1<<31), splat64(math.Float64bits(1<<31))
	x := apply(w, asm.VADDPD, floatBias, apply(w, asm.VCVTDQ2PD, apply(w/2, xor, intBias, a)))
	quotient := apply(w, asm.VDIVPD, by, x)
	asm.VROUNDPD(towardZero, quotient, quotient)
	return apply(w/2, xor, intBias, float64ToInt32(w, apply(w, asm.VSUBPD, floatBias, quotient)))
}

func float64ToInt32(w int, a vec) vec {
	switch w {
	case 16:
		return apply(w/2, asm.VCVTTPD2DQX, a)
	case 32:
		return apply(w/2, asm.VCVTTPD2DQY, a)
	default:
		return apply(w/2, asm.VCVTTPD2DQ, a)
	}
}
