package conformance

import (
	"math"
	"math/big"
	"math/bits"
	"math/rand/v2"

	"github.com/gogex/gogex/gex"
)

// A number is the serial definition of the reductions on one element type.
type number[T any] struct {
	ops    []gex.Op
	draw   func(rng *rand.Rand) T
	reduce func(op gex.Op, byRank []T) T
	same   func(a, b T) bool // bit for bit, NaN payloads aside
}

type integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

type float interface{ ~float32 | ~float64 }

var arithmeticOps = []gex.Op{gex.Sum, gex.Prod, gex.Min, gex.Max, gex.Avg}

// inFixedOrder splits at the largest power of two strictly below the count.
func inFixedOrder[T any](values []T, combine func(left, right T) T) T {
	if len(values) == 1 {
		return values[0]
	}
	mid := 1 << (bits.Len(uint(len(values)-1)) - 1)
	return combine(inFixedOrder(values[:mid], combine), inFixedOrder(values[mid:], combine))
}

func arithmetic[T integer | float](op gex.Op, values []T) T {
	result := inFixedOrder(values, func(a, b T) T {
		switch op {
		case gex.Prod:
			return a * b
		case gex.Min:
			return min(a, b)
		case gex.Max:
			return max(a, b)
		default:
			return a + b
		}
	})
	if op == gex.Avg {
		result /= T(len(values))
	}
	return result
}

func exactMean[T integer](values []T) T {
	var sum, term big.Int
	for _, v := range values {
		if term.SetUint64(uint64(v)); v < 0 {
			term.SetInt64(int64(v))
		}
		sum.Add(&sum, &term)
	}
	if sum.Quo(&sum, big.NewInt(int64(len(values)))).Sign() < 0 {
		return T(sum.Int64())
	}
	return T(sum.Uint64())
}

func integers[T integer]() number[T] {
	bitwise := map[gex.Op]func(a, b T) T{
		gex.And: func(a, b T) T { return a & b },
		gex.Or:  func(a, b T) T { return a | b },
		gex.Xor: func(a, b T) T { return a ^ b },
	}
	return number[T]{
		ops:  append([]gex.Op{gex.And, gex.Or, gex.Xor}, arithmeticOps...),
		draw: func(rng *rand.Rand) T { return T(rng.Uint64()) },
		reduce: func(op gex.Op, values []T) T {
			if combine := bitwise[op]; combine != nil {
				return inFixedOrder(values, combine)
			}
			if op == gex.Avg {
				return exactMean(values)
			}
			return arithmetic(op, values)
		},
		same: func(a, b T) bool { return a == b },
	}
}

// floats draws magnitudes far enough apart that any other order gives other bits, and now and then a corner.
func floats[T float]() number[T] {
	corners := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 0, math.Copysign(0, -1), 1e-40, 1e-7, 6e4}
	return number[T]{
		ops: arithmeticOps,
		draw: func(rng *rand.Rand) T {
			if rng.IntN(30) == 0 {
				return T(corners[rng.IntN(len(corners))])
			}
			return T(math.Ldexp(rng.NormFloat64(), rng.IntN(11)-5))
		},
		reduce: arithmetic[T],
		same: func(a, b T) bool {
			x, y := float64(a), float64(b)
			return math.Float64bits(x) == math.Float64bits(y) || math.IsNaN(x) && math.IsNaN(y)
		},
	}
}

// halves are combined as float32 and rounded once.
func halves[T interface{ Float32() float32 }](round func(float32) T) number[T] {
	wide := floats[float32]()
	return number[T]{
		ops:  wide.ops,
		draw: func(rng *rand.Rand) T { return round(wide.draw(rng)) },
		reduce: func(op gex.Op, values []T) T {
			widened := make([]float32, len(values))
			for i, v := range values {
				widened[i] = v.Float32()
			}
			return round(wide.reduce(op, widened))
		},
		same: func(a, b T) bool { return wide.same(a.Float32(), b.Float32()) },
	}
}
