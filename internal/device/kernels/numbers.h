// Arithmetic on 16 bytes of elements, with the bits that package simd gives. A fold widens each source's vector to a
// partial result, joins those, and finishes the last. Elements of 8 and 16 bits stay packed in words where they can.

// The values of mk.Op and mk.NumberType. In lower case, some operations would be keywords or macros.
enum { gogex_Sum = 1, gogex_Prod, gogex_Min, gogex_Max, gogex_Avg, gogex_And, gogex_Or, gogex_Xor };
enum {
  gogex_int8 = 1, gogex_int16, gogex_int32, gogex_int64, gogex_uint8, gogex_uint16, gogex_uint32, gogex_uint64,
  gogex_float32, gogex_float64, gogex_float16, gogex_bfloat16
};
enum { gogex_max_sources = 16 };

#define GOGEX_SAME(v) (v)
#define GOGEX_DONE(v, sources) (v)
#define GOGEX_ADD(a, b) ((a) + (b))
#define GOGEX_MULTIPLY(a, b) ((a) * (b))
#define GOGEX_LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GOGEX_GREATER(a, b) ((a) > (b) ? (a) : (b))
#define GOGEX_AND(a, b) ((a) & (b))
#define GOGEX_OR(a, b) ((a) | (b))
#define GOGEX_XOR(a, b) ((a) ^ (b))

// Makes a vector of lane(its number, f, v). OpenCL C has no variadic macros.
#define GOGEX_EACH_OF_2(V, lane, f, v) GOGEX_OF_2(V, lane(0, f, v), lane(1, f, v))
#define GOGEX_EACH_OF_4(V, lane, f, v) GOGEX_OF_4(V, lane(0, f, v), lane(1, f, v), lane(2, f, v), lane(3, f, v))
#define GOGEX_APPLY(i, f, v) f(GOGEX_LANE(v, i))

// A pair is a partial result that needs twice the room.
#define GOGEX_PAIR(V) typedef struct { V x, y; } V##_pair;
#define GOGEX_PAIRWISE(name, V, join)                     \
  GOGEX_FUNCTION V##_pair name(V##_pair a, V##_pair b) {  \
    V##_pair joined = {join(a.x, b.x), join(a.y, b.y)};   \
    return joined;                                        \
  }

// Packed integers. `tops` has the top bit of each element, which is left out so that nothing carries into the next.
#define GOGEX_PACKED(bits, tops)                                                                   \
  GOGEX_FUNCTION gogex_u32x4 gogex_add##bits(gogex_u32x4 a, gogex_u32x4 b) {                       \
    return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);                                         \
  }                                                                                                \
  GOGEX_FUNCTION gogex_u32x4 gogex_change##bits(gogex_u32x4 a, gogex_u32x4 b, gogex_u32x4 tie) {   \
    gogex_u32x4 differ = a ^ b, rest_less = ~((a | tops) - (b & ~tops));                           \
    gogex_u32x4 less = (rest_less ^ ((rest_less ^ tie) & differ)) & tops;                          \
    return differ & (less >> (bits - 1)) * ((1u << bits) - 1);                                     \
  }
GOGEX_PACKED(8, 0x80808080u)
GOGEX_PACKED(16, 0x80008000u)

// gogex_change gives a ^ b in the elements where a is less. Where their top bits differ, that of `tie` says if it is.
#define GOGEX_MIN_I8(a, b) ((b) ^ gogex_change8(a, b, a))
#define GOGEX_MAX_I8(a, b) ((a) ^ gogex_change8(a, b, a))
#define GOGEX_MIN_U8(a, b) ((b) ^ gogex_change8(a, b, b))
#define GOGEX_MAX_U8(a, b) ((a) ^ gogex_change8(a, b, b))
#define GOGEX_MIN_I16(a, b) ((b) ^ gogex_change16(a, b, a))
#define GOGEX_MAX_I16(a, b) ((a) ^ gogex_change16(a, b, a))
#define GOGEX_MIN_U16(a, b) ((b) ^ gogex_change16(a, b, b))
#define GOGEX_MAX_U16(a, b) ((a) ^ gogex_change16(a, b, b))

GOGEX_FUNCTION gogex_u32x4 gogex_multiply8(gogex_u32x4 a, gogex_u32x4 b) {
  return (a * b & 0xffu) | ((a >> 8) * (b & 0xff00u) & 0xff00u) | ((a >> 16) * (b & 0xff0000u) & 0xff0000u) |
         (a >> 24) * (b & 0xff000000u);
}

GOGEX_FUNCTION gogex_u32x4 gogex_multiply16(gogex_u32x4 a, gogex_u32x4 b) {
  return (a * b & 0xffffu) | (a >> 16) * (b & 0xffff0000u);
}

// The sum of 16 integers may not fit their type, but that of their sixteenths does, and so does that of what is left.
// The mean is rounded toward zero. A signed remainder whose sign is not the quotient's means that the quotient is one
// too far from zero.
#define GOGEX_MEAN_OF_LANE(i, f, p) f(GOGEX_LANE(p.x, i), (gogex_i32)GOGEX_LANE(p.y, i), (gogex_i32)by)
#define GOGEX_MEAN(V, W, U, EACH)                                                   \
  GOGEX_PAIR(V)                                                                     \
  GOGEX_PAIRWISE(V##_add_pairs, V, GOGEX_ADD)                                       \
  GOGEX_FUNCTION V##_pair V##_sixteenths(V v) {                                     \
    V##_pair p = {v >> 4, v & 15};                                                  \
    return p;                                                                       \
  }                                                                                 \
  GOGEX_FUNCTION W W##_mean(W sixteenths, gogex_i32 left, gogex_i32 by) {           \
    W most = sixteenths / (W)by;                                                    \
    gogex_i32 rest = 16 * (gogex_i32)(sixteenths - most * (W)by) + left;            \
    gogex_i32 more = rest / by, remainder = rest - more * by;                       \
    W mean = (W)(16 * (U)most + (U)(W)more);                                        \
    return mean > 0 ? mean - (remainder < 0) : mean + (mean != 0 && remainder > 0); \
  }                                                                                 \
  GOGEX_FUNCTION V V##_mean(V##_pair p, gogex_u32 by) { return EACH(V, GOGEX_MEAN_OF_LANE, W##_mean, p); }
GOGEX_MEAN(gogex_i32x4, gogex_i32, gogex_u32, GOGEX_EACH_OF_4)
GOGEX_MEAN(gogex_u32x4, gogex_u32, gogex_u32, GOGEX_EACH_OF_4)
GOGEX_MEAN(gogex_i64x2, gogex_i64, gogex_u64, GOGEX_EACH_OF_2)
GOGEX_MEAN(gogex_u64x2, gogex_u64, gogex_u64, GOGEX_EACH_OF_2)

// Packed integers are summed as even and odd elements, each in twice its width, with a bias that makes them unsigned.
GOGEX_FUNCTION gogex_u32x4_pair gogex_spread(gogex_u32x4 v, gogex_u32 bits, gogex_u32 evens) {
  gogex_u32x4_pair p = {v & evens, v >> bits & evens};
  return p;
}

GOGEX_FUNCTION gogex_u32x4 gogex_quotient(gogex_u32x4 sum, gogex_u32 by, gogex_u32 bias, gogex_u32 mask) {
  return GOGEX_BITS(gogex_i32x4_of(sum - by * bias) / (gogex_i32)by) & mask;
}

GOGEX_FUNCTION gogex_u32x4 gogex_mean8(gogex_u32x4_pair p, gogex_u32 by, gogex_u32 bias) {
  return gogex_quotient(p.x & 0xffffu, by, bias, 0xff) | gogex_quotient(p.y & 0xffffu, by, bias, 0xff) << 8 |
         gogex_quotient(p.x >> 16, by, bias, 0xff) << 16 | gogex_quotient(p.y >> 16, by, bias, 0xff) << 24;
}

GOGEX_FUNCTION gogex_u32x4 gogex_mean16(gogex_u32x4_pair p, gogex_u32 by, gogex_u32 bias) {
  return gogex_quotient(p.x, by, bias, 0xffff) | gogex_quotient(p.y, by, bias, 0xffff) << 16;
}

#define GOGEX_SPREAD_I8(v) gogex_spread((v) ^ 0x80808080u, 8, 0x00ff00ff)
#define GOGEX_SPREAD_U8(v) gogex_spread(v, 8, 0x00ff00ff)
#define GOGEX_SPREAD_I16(v) gogex_spread((v) ^ 0x80008000u, 16, 0xffff)
#define GOGEX_SPREAD_U16(v) gogex_spread(v, 16, 0xffff)
#define GOGEX_MEAN_I8(p, by) gogex_mean8(p, by, 0x80)
#define GOGEX_MEAN_U8(p, by) gogex_mean8(p, by, 0)
#define GOGEX_MEAN_I16(p, by) gogex_mean16(p, by, 0x8000)
#define GOGEX_MEAN_U16(p, by) gogex_mean16(p, by, 0)

// Go's min is a NaN if either is, and puts -0 below +0: ORing the bits of the two ways to choose gives both, as a NaN
// stays one under OR. Max is the negated minimum of the negations. U is the integer vector with V's lanes.
#define GOGEX_FLOAT_ORDER(V, U)                                                                 \
  GOGEX_FUNCTION V V##_min(V a, V b) {                                                          \
    U one = U##_of(GOGEX_BITS(a < b ? a : b)), other = U##_of(GOGEX_BITS(b < a ? b : a));       \
    return V##_of(GOGEX_BITS(one | other));                                                     \
  }                                                                                             \
  GOGEX_FUNCTION V V##_max(V a, V b) { return -V##_min(-a, -b); }
GOGEX_FLOAT_ORDER(gogex_f32x4, gogex_u32x4)
#ifndef GOGEX_NO_FLOAT64
GOGEX_FLOAT_ORDER(gogex_f64x2, gogex_u64x2)
#define GOGEX_DIVIDE64(v, by) ((v) / (double)(by))
#endif

#define GOGEX_SIGN32 0x80000000u
#define GOGEX_INF32 0x7f800000u

// Divides by 1 to 16, to nearest even.
GOGEX_FUNCTION gogex_f32x4 gogex_divide32(gogex_f32x4 v, gogex_u32 by) {
#if defined(GOGEX_OPENCL) || defined(GOGEX_HOST)
  // OpenCL and SPIR-V let float32 division be 2.5 ulp out. The host takes this way too, to test it.
  // A power of two has an exact reciprocal, with the opposite exponent.
  const gogex_u32 powers_of_two = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 8 | 1 << 16;
  if (powers_of_two >> by & 1) return v * gogex_f32x4_of(0x7f000000u - GOGEX_BITS(GOGEX_ZERO(gogex_f32x4) + (float)by));
  // The exponent is held as one less than its field, which the significand's leading bit makes up.
  gogex_u32x4 bits = GOGEX_BITS(v), magnitude = bits & ~GOGEX_SIGN32;
  gogex_u32x4 exponent = (magnitude >> 23) + GOGEX_BITS(magnitude >> 23 != 0);
  gogex_u32x4 significand = magnitude - (exponent << 23);
  for (gogex_u32 left = by; left != 0; left >>= 1) {
    gogex_u32x4 small = GOGEX_BITS((exponent != 0) & (significand < by << 23));
    significand += significand & small;
    exponent += small;
  }
  gogex_u32x4 quotient = significand / by, remainder = significand - quotient * by;
  quotient += (by - 2 * remainder - (quotient & 1)) >> 31;  // not a comparison, which Oclgrind would make 255
  return gogex_f32x4_of(magnitude >= GOGEX_INF32 ? bits : (bits & GOGEX_SIGN32) | ((exponent << 23) + quotient));
#else
  return v / (float)by;
#endif
}

GOGEX_FUNCTION gogex_u32x4 gogex_shift_to_even(gogex_u32x4 x, gogex_u32 n) {
  return (x + ((1u << (n - 1)) - 1) + (x >> n & 1)) >> n;
}

// These convert the lower half of each word.
#ifdef GOGEX_PTX
GOGEX_FUNCTION float gogex_widen_one(gogex_u16 h) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h));
  return f;
}

GOGEX_FUNCTION gogex_u16 gogex_narrow_one(float f) {
  gogex_u16 h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f));
  return h;
}

GOGEX_FUNCTION gogex_f32x4 gogex_widen_float16(gogex_u32x4 h) {
  return GOGEX_EACH_OF_4(gogex_f32x4, GOGEX_APPLY, gogex_widen_one, h);
}

GOGEX_FUNCTION gogex_u32x4 gogex_narrow_float16(gogex_f32x4 f) {
  return GOGEX_EACH_OF_4(gogex_u32x4, GOGEX_APPLY, gogex_narrow_one, f);
}
#else
// Read as a float32, a float16's shifted bits are 2^112 too small, subnormals included.
GOGEX_FUNCTION gogex_f32x4 gogex_widen_float16(gogex_u32x4 h) {
  gogex_u32x4 shifted = (h & 0x7fffu) << 13, scaled = GOGEX_BITS(gogex_f32x4_of(shifted) * 0x1p112f);
  return gogex_f32x4_of((h & 0x8000u) << 16 | (shifted >= 0x7c00u << 13 ? shifted | GOGEX_INF32 : scaled));
}

GOGEX_FUNCTION gogex_u32x4 gogex_narrow_float16(gogex_f32x4 f) {
  const gogex_u32 least_normal = 0x38800000, overflow = 0x477ff000, bias_difference = (127 - 15) << 23;
  gogex_u32x4 bits = GOGEX_BITS(f), magnitude = bits & ~GOGEX_SIGN32;
  // Above 0.5, float32s are as far apart as float16's subnormals, so the addition does the rounding.
  gogex_u32x4 subnormal = GOGEX_BITS(gogex_f32x4_of(magnitude) + 0.5f) & 0xffffu;
  gogex_u32x4 finite = magnitude >= least_normal ? gogex_shift_to_even(magnitude - bias_difference, 13) : subnormal;
  gogex_u32x4 infinite = (GOGEX_BITS(magnitude > GOGEX_INF32) & 0x200u) | 0x7c00u;
  return (bits >> 16 & 0x8000u) | (magnitude >= overflow ? infinite : finite);
}
#endif

GOGEX_FUNCTION gogex_f32x4 gogex_widen_bfloat16(gogex_u32x4 h) { return gogex_f32x4_of(h << 16); }

GOGEX_FUNCTION gogex_u32x4 gogex_narrow_bfloat16(gogex_f32x4 f) {
  gogex_u32x4 bits = GOGEX_BITS(f);
  return f != f ? bits >> 16 | 0x40u : gogex_shift_to_even(bits, 16);
}

// The 16-bit floats are combined as float32s: the even elements in x, and the odd ones in y.
GOGEX_PAIR(gogex_f32x4)
GOGEX_PAIRWISE(gogex_add_halves, gogex_f32x4, GOGEX_ADD)
GOGEX_PAIRWISE(gogex_multiply_halves, gogex_f32x4, GOGEX_MULTIPLY)
GOGEX_PAIRWISE(gogex_min_halves, gogex_f32x4, gogex_f32x4_min)
GOGEX_PAIRWISE(gogex_max_halves, gogex_f32x4, gogex_f32x4_max)

#define GOGEX_HALVES(type)                                                                                \
  GOGEX_FUNCTION gogex_f32x4_pair gogex_unpack_##type(gogex_u32x4 v) {                                    \
    gogex_f32x4_pair p = {gogex_widen_##type(v), gogex_widen_##type(v >> 16)};                            \
    return p;                                                                                             \
  }                                                                                                       \
  GOGEX_FUNCTION gogex_u32x4 gogex_pack_##type(gogex_f32x4_pair p, gogex_u32 sources) {                   \
    (void)sources;                                                                                        \
    return gogex_narrow_##type(p.x) | gogex_narrow_##type(p.y) << 16;                                     \
  }                                                                                                       \
  GOGEX_FUNCTION gogex_u32x4 gogex_mean_##type(gogex_f32x4_pair p, gogex_u32 sources) {                   \
    gogex_f32x4_pair mean = {gogex_divide32(p.x, sources), gogex_divide32(p.y, sources)};                 \
    return gogex_pack_##type(mean, sources);                                                              \
  }
GOGEX_HALVES(float16)
GOGEX_HALVES(bfloat16)
