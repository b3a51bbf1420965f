package ptx

import (
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/gogex/gogex/internal/numeric/simd"
)

// A function ignores the bits of its operands above their type, and may leave any there in its result.
type function func(a, b, c uint64) uint64

// A number is a type: its letter is b, s, u, f, or p for a predicate.
type number struct {
	letter byte
	bits   int
}

// number takes the first type, which must have one of some letters.
func (s *statement) number(letters string) number {
	for i, m := range s.modifiers {
		n := number{'p', 1}
		if m != "pred" {
			if m == "" || !slices.Contains([]string{"8", "16", "32", "64"}, m[1:]) {
				continue
			}
			n.letter = m[0]
			n.bits, _ = strconv.Atoi(m[1:])
		}
		if strings.IndexByte(letters, n.letter) < 0 || n.letter == 'f' && n.bits < 32 {
			reject("unknown type .%s", m)
		}
		s.modifiers = slices.Delete(s.modifiers, i, i+1)
		return n
	}
	reject("unknown instruction")
	return number{}
}

func (n number) extend(a uint64) uint64 {
	spare := uint(64-n.bits) & 63
	if n.letter == 's' {
		return uint64(int64(a<<spare) >> spare)
	}
	return a << spare >> spare
}

// rank maps integers to uint64s in the same order.
func (n number) rank(a uint64) uint64 {
	if a <<= uint(64-n.bits) & 63; n.letter == 's' {
		return a ^ 1<<63
	}
	return a
}

func (n number) float(a uint64) float64 {
	if n.bits == 32 {
		return float64(math.Float32frombits(uint32(a)))
	}
	return math.Float64frombits(a)
}

// round gives a result's bits. A float64 is wide enough that rounding twice does no harm to one +, -, * or / of float32s.
// A float32 NaN loses its payload and sign, as on a GPU.
func (n number) round(f float64) uint64 {
	switch {
	case n.bits == 64:
		return math.Float64bits(f)
	case math.IsNaN(f):
		return 0x7fffffff
	}
	return uint64(math.Float32bits(float32(f)))
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// arithmetic decodes an instruction that only computes, and says how many sources it has.
func arithmetic(s *statement) (sources int, f function) {
	switch s.opcode {
	case "setp":
		return 2, compare(s)
	case "cvt":
		return 1, convert(s)
	}
	switch n := s.number("bsufp"); n.letter {
	case 'f':
		sources, f = floating(s, n)
	case 'b', 'p':
		sources, f = bitwise(s, n)
	default:
		sources, f = integral(s, n)
	}
	if f == nil {
		reject("unknown instruction")
	}
	return sources, f
}

// floating insists on .rn: without it, ptxas may fuse a multiplication and an addition.
func floating(s *statement, n number) (int, function) {
	sign := uint64(1) << (n.bits - 1)
	switch s.opcode {
	case "neg":
		return 1, func(a, _, _ uint64) uint64 { return a ^ sign }
	case "abs":
		return 1, func(a, _, _ uint64) uint64 { return a &^ sign }
	}
	s.need("rn")
	switch s.opcode {
	case "add":
		return 2, func(a, b, _ uint64) uint64 { return n.round(n.float(a) + n.float(b)) }
	case "sub":
		return 2, func(a, b, _ uint64) uint64 { return n.round(n.float(a) - n.float(b)) }
	case "mul":
		return 2, func(a, b, _ uint64) uint64 { return n.round(n.float(a) * n.float(b)) }
	case "div":
		return 2, func(a, b, _ uint64) uint64 { return n.round(n.float(a) / n.float(b)) }
	}
	return 0, nil
}

func bitwise(s *statement, n number) (int, function) {
	switch s.opcode {
	case "and":
		return 2, func(a, b, _ uint64) uint64 { return a & b }
	case "or":
		return 2, func(a, b, _ uint64) uint64 { return a | b }
	case "xor":
		return 2, func(a, b, _ uint64) uint64 { return a ^ b }
	case "not":
		return 1, func(a, _, _ uint64) uint64 { return ^a }
	case "shl":
		return 2, func(a, b, _ uint64) uint64 { return a << uint32(b) }
	case "shr":
		return 2, func(a, b, _ uint64) uint64 { return n.extend(a) >> uint32(b) }
	case "clz":
		return 1, func(a, _, _ uint64) uint64 { return uint64(n.bits - bits.Len64(n.extend(a))) }
	}
	return 0, nil
}

func integral(s *statement, n number) (int, function) {
	switch s.opcode {
	case "add":
		return 2, func(a, b, _ uint64) uint64 { return a + b }
	case "sub":
		return 2, func(a, b, _ uint64) uint64 { return a - b }
	case "neg":
		return 1, func(a, _, _ uint64) uint64 { return -a }
	case "mul":
		return 2, multiply(s, n)
	case "mad":
		return 3, multiply(s, n)
	case "div", "rem":
		return 2, divide(n, s.opcode == "rem")
	case "min", "max":
		least := s.opcode == "min"
		return 2, func(a, b, _ uint64) uint64 {
			if n.rank(a) < n.rank(b) == least {
				return a
			}
			return b
		}
	case "shr":
		return 2, n.shiftRight
	case "bfe":
		return 3, func(a, b, c uint64) uint64 {
			if c&0xff == 0 {
				return 0
			}
			return number{n.letter, min(int(c&0xff), n.bits)}.extend(n.shiftRight(a, b&0xff, 0))
		}
	}
	return 0, nil
}

func (n number) shiftRight(a, b, _ uint64) uint64 {
	if n.letter == 's' {
		return uint64(int64(n.extend(a)) >> uint32(b))
	}
	return n.extend(a) >> uint32(b)
}

// multiply also adds c, which for a mul is zero.
func multiply(s *statement, n number) function {
	switch part := s.need("lo", "hi", "wide"); {
	case part == "lo":
		return func(a, b, c uint64) uint64 { return a*b + c }
	case part == "wide":
		return func(a, b, c uint64) uint64 { return n.extend(a)*n.extend(b) + c }
	case n.bits < 64:
		return func(a, b, c uint64) uint64 { return n.extend(a)*n.extend(b)>>n.bits + c }
	}
	return func(a, b, c uint64) uint64 {
		high, _ := bits.Mul64(a, b)
		if n.letter == 's' {
			high -= a>>63*b + b>>63*a
		}
		return high + c
	}
}

func divide(n number, remainder bool) function {
	return func(a, b, _ uint64) uint64 {
		if a, b = n.extend(a), n.extend(b); b == 0 {
			return 0xbad0bad0bad0bad0 // unspecified, and not a fault
		}
		quotient := a / b
		if n.letter == 's' {
			quotient = uint64(int64(a) / int64(b))
		}
		if remainder {
			return a - quotient*b
		}
		return quotient
	}
}

// The outcomes of a comparison.
const (
	less = 1 << iota
	equal
	greater
	unordered
)

var comparisons = map[string]int{
	"eq": equal, "ne": less | greater, "lt": less, "le": less | equal, "gt": greater, "ge": greater | equal,
	"num": less | equal | greater, "nan": unordered,
}

func compare(s *statement) function {
	n := s.number("bsuf")
	if n.letter != 'f' {
		holds := uint64(comparisons[s.need("eq", "ne", "lt", "le", "gt", "ge")])
		return func(a, b, _ uint64) uint64 {
			a, b = n.rank(a), n.rank(b)
			return holds >> (truth(a >= b) + truth(a > b)) & 1
		}
	}
	name, orUnordered := strings.CutSuffix(s.need("eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"), "u")
	holds := comparisons[name] | int(truth(orUnordered))*unordered
	return func(a, b, _ uint64) uint64 {
		outcome := unordered
		switch x, y := n.float(a), n.float(b); {
		case x < y:
			outcome = less
		case x == y:
			outcome = equal
		case x > y:
			outcome = greater
		}
		return truth(holds&outcome != 0)
	}
}

func convert(s *statement) function {
	switch strings.Join(s.modifiers, ".") {
	case "f32.f16":
		s.modifiers = nil
		return func(a, _, _ uint64) uint64 { return uint64(math.Float32bits(simd.Float16ToFloat32(uint16(a)))) }
	case "rn.f16.f32":
		s.modifiers = nil
		return func(a, _, _ uint64) uint64 { return uint64(simd.Float16FromFloat32(math.Float32frombits(uint32(a)))) }
	}
	to, from := s.number("suf"), s.number("su")
	if to.letter != 'f' {
		return func(a, _, _ uint64) uint64 { return to.extend(from.extend(a)) }
	}
	if s.need("rn"); from.bits == 64 && to.bits == 32 {
		reject("unknown conversion") // it would be rounded twice
	}
	return func(a, _, _ uint64) uint64 {
		if from.letter == 's' {
			return to.round(float64(int64(from.extend(a))))
		}
		return to.round(float64(from.extend(a)))
	}
}

// update decodes an atomic's operation, and says how many sources it has beside the old value.
func update(s *statement, n number) (int, function) {
	if n.letter == 'f' {
		reject("unknown type")
	}
	switch s.need("add", "exch", "cas") {
	case "add":
		return 1, func(old, b, _ uint64) uint64 { return old + b }
	case "exch":
		return 1, func(_, b, _ uint64) uint64 { return b }
	}
	return 2, func(old, b, c uint64) uint64 {
		if old == n.extend(b) {
			return c
		}
		return old
	}
}
