// The reduction kernels, for CUDA, HIP, OpenCL C and the host's C++. They give the bits that package simd gives.
//
//   void gogex_reduce_TYPE(T *dst, const T *s0, ..., const T *s15, uint64 elements, uint32 sources, uint32 op)
//
// Any one-dimensional grid covers all elements. Only the first `sources` pointers are read, and dst may be one of them.
//
//   GOGEX_BUFFER_OFFSETS  each pointer is followed by a uint64 offset in bytes
//   GOGEX_NO_FLOAT64      leaves out the float64 kernel
//   GOGEX_HOST            makes plain functions: set gogex_thread and gogex_threads, and call once for each thread
#ifndef GOGEX_REDUCE_H
#define GOGEX_REDUCE_H

typedef int gogex_i32;
typedef long gogex_i64;
typedef unsigned int gogex_u32;
typedef unsigned long gogex_u64;

#if defined(GOGEX_HOST)
static thread_local gogex_u64 gogex_thread = 0, gogex_threads = 1;
#define GOGEX_KERNEL extern "C"
#define GOGEX_FUNCTION static inline
#define GOGEX_GLOBAL
#define GOGEX_THREAD gogex_thread
#define GOGEX_THREADS gogex_threads
#elif defined(__OPENCL_C_VERSION__)
#ifndef GOGEX_NO_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define GOGEX_KERNEL __kernel
#define GOGEX_FUNCTION static inline __attribute__((always_inline))
#define GOGEX_GLOBAL __global
#define GOGEX_THREAD get_global_id(0)
#define GOGEX_THREADS get_global_size(0)
#else
#define GOGEX_KERNEL extern "C" __attribute__((global))
#define GOGEX_FUNCTION static inline __attribute__((device, always_inline))
#define GOGEX_GLOBAL
#ifdef __HIP__
#define GOGEX_THREAD ((gogex_u64)blockIdx.x * blockDim.x + threadIdx.x)
#define GOGEX_THREADS ((gogex_u64)gridDim.x * blockDim.x)
#else
#define GOGEX_REGISTER(name) ((gogex_u64)(gogex_u32)__nvvm_read_ptx_sreg_##name##_x())
#define GOGEX_THREAD (GOGEX_REGISTER(ctaid) * GOGEX_REGISTER(ntid) + GOGEX_REGISTER(tid))
#define GOGEX_THREADS (GOGEX_REGISTER(nctaid) * GOGEX_REGISTER(ntid))
#endif
#endif

// The values of mk.Op.
enum { GOGEX_SUM = 1, GOGEX_PROD, GOGEX_MIN, GOGEX_MAX, GOGEX_AVG, GOGEX_AND, GOGEX_OR, GOGEX_XOR };

// Integers are combined in 32 or 64 bits. Unsigned arithmetic wraps, where signed overflow would be undefined.
#define GOGEX_INTEGER_FUNCTIONS(name, W, U)                                 \
  GOGEX_FUNCTION W gogex_sum_##name(W a, W b) { return (W)((U)a + (U)b); }  \
  GOGEX_FUNCTION W gogex_prod_##name(W a, W b) { return (W)((U)a * (U)b); } \
  GOGEX_FUNCTION W gogex_min_##name(W a, W b) { return a < b ? a : b; }     \
  GOGEX_FUNCTION W gogex_max_##name(W a, W b) { return a > b ? a : b; }     \
  GOGEX_FUNCTION W gogex_and_##name(W a, W b) { return a & b; }             \
  GOGEX_FUNCTION W gogex_or_##name(W a, W b) { return a | b; }              \
  GOGEX_FUNCTION W gogex_xor_##name(W a, W b) { return a ^ b; }

// Returns (16 * sixteenths + left) / by, rounded toward zero, though the dividend may not fit W. A signed remainder
// whose sign is not the quotient's means that the quotient is one too far from zero.
#define GOGEX_MEAN(name, W)                                                         \
  GOGEX_FUNCTION W gogex_mean_##name(W sixteenths, gogex_i32 left, gogex_i32 by) {  \
    W most = sixteenths / (W)by;                                                    \
    gogex_i32 rest = 16 * (gogex_i32)(sixteenths - most * (W)by) + left;            \
    gogex_i32 more = rest / by, remainder = rest - more * by;                       \
    W mean = gogex_sum_##name(16 * most, (W)more);                                  \
    return mean > 0 ? mean - (remainder < 0) : mean + (mean != 0 && remainder > 0); \
  }

GOGEX_INTEGER_FUNCTIONS(i32, gogex_i32, gogex_u32)
GOGEX_INTEGER_FUNCTIONS(i64, gogex_i64, gogex_u64)
GOGEX_INTEGER_FUNCTIONS(u32, gogex_u32, gogex_u32)
GOGEX_INTEGER_FUNCTIONS(u64, gogex_u64, gogex_u64)
GOGEX_MEAN(i32, gogex_i32)
GOGEX_MEAN(i64, gogex_i64)
GOGEX_MEAN(u32, gogex_u32)
GOGEX_MEAN(u64, gogex_u64)

// Go's min is a NaN if either is, and puts -0 below +0: ORing the bits of the two ways to choose gives both, as a NaN
// stays one under OR. Max is the negated minimum of the negations.
#define GOGEX_FLOAT_FUNCTIONS(name, W, U)                                                              \
  typedef W gogex_##name;                                                                              \
  typedef union { W value; U bits; } gogex_cast_##name;                                                \
  GOGEX_FUNCTION U gogex_bits_##name(W value) { gogex_cast_##name c; c.value = value; return c.bits; } \
  GOGEX_FUNCTION W gogex_value_##name(U bits) { gogex_cast_##name c; c.bits = bits; return c.value; }  \
  GOGEX_FUNCTION W gogex_sum_##name(W a, W b) { return a + b; }                                        \
  GOGEX_FUNCTION W gogex_prod_##name(W a, W b) { return a * b; }                                       \
  GOGEX_FUNCTION W gogex_min_##name(W a, W b) {                                                        \
    U x = gogex_bits_##name(a), y = gogex_bits_##name(b);                                              \
    return gogex_value_##name((a < b ? x : y) | (b < a ? y : x));                                      \
  }                                                                                                    \
  GOGEX_FUNCTION W gogex_max_##name(W a, W b) { return -gogex_min_##name(-a, -b); }

GOGEX_FLOAT_FUNCTIONS(f32, float, gogex_u32)
#ifndef GOGEX_NO_FLOAT64
GOGEX_FLOAT_FUNCTIONS(f64, double, gogex_u64)
#endif

#define GOGEX_SIGN32 0x80000000u
#define GOGEX_INF32 0x7f800000u

// Divides by 1 to 16, to nearest even. It uses integers, as OpenCL and SPIR-V let float32 division be 2.5 ulp out.
GOGEX_FUNCTION float gogex_divide_f32(float f, gogex_u32 by) {
  gogex_u32 bits = gogex_bits_f32(f), magnitude = bits & ~GOGEX_SIGN32;
  if (magnitude >= GOGEX_INF32) return f;
  // The exponent is held as one less than its field, which the significand's leading bit makes up.
  gogex_u32 exponent = magnitude >> 23 ? (magnitude >> 23) - 1 : 0, significand = magnitude - (exponent << 23);
  for (; exponent > 0 && significand < by << 23; exponent--) significand <<= 1;
  gogex_u32 quotient = significand / by, remainder = significand - quotient * by;
  quotient += 2 * remainder + (quotient & 1) > by;
  return gogex_value_f32((bits & GOGEX_SIGN32) | ((exponent << 23) + quotient));
}

GOGEX_FUNCTION gogex_u32 gogex_shift_to_even(gogex_u32 x, gogex_u32 n) {
  return (x + (1u << (n - 1)) - 1 + (x >> n & 1)) >> n;
}

// Read as a float32, a float16's shifted bits are 2^112 too small, subnormals included.
GOGEX_FUNCTION float gogex_widen_float16(gogex_u32 h) {
  gogex_u32 shifted = (h & 0x7fff) << 13, scaled = gogex_bits_f32(gogex_value_f32(shifted) * 0x1p112f);
  return gogex_value_f32((h & 0x8000) << 16 | (shifted >= 0x7c00u << 13 ? shifted | GOGEX_INF32 : scaled));
}

GOGEX_FUNCTION gogex_u32 gogex_narrow_float16(float f) {
  const gogex_u32 least_normal = 0x38800000, overflow = 0x477ff000, bias_difference = (127 - 15) << 23;
  gogex_u32 bits = gogex_bits_f32(f), sign = bits >> 16 & 0x8000, magnitude = bits & ~GOGEX_SIGN32;
  if (magnitude > GOGEX_INF32) return sign | 0x7e00;
  if (magnitude >= overflow) return sign | 0x7c00;
  if (magnitude >= least_normal) return sign | gogex_shift_to_even(magnitude - bias_difference, 13);
  // Above 0.5, float32s are as far apart as float16's subnormals, so the addition does the rounding.
  return sign | (gogex_bits_f32(gogex_value_f32(magnitude) + 0.5f) & 0xffff);
}

GOGEX_FUNCTION float gogex_widen_bfloat16(gogex_u32 h) { return gogex_value_f32(h << 16); }

GOGEX_FUNCTION gogex_u32 gogex_narrow_bfloat16(float f) {
  gogex_u32 bits = gogex_bits_f32(f);
  return (bits & ~GOGEX_SIGN32) > GOGEX_INF32 ? bits >> 16 | 0x40 : gogex_shift_to_even(bits, 16);
}

#ifdef GOGEX_BUFFER_OFFSETS
#define GOGEX_PARAMETER(T, p) GOGEX_GLOBAL T *p, gogex_u64 p##_offset
#define GOGEX_ELEMENT(T, p) p[p##_offset / sizeof(T) + i]
#else
#define GOGEX_PARAMETER(T, p) GOGEX_GLOBAL T *p
#define GOGEX_ELEMENT(T, p) p[i]
#endif

#define GOGEX_EACH_SOURCE(M, T, W, widen)                                                                     \
  M(0, T, W, widen) M(1, T, W, widen) M(2, T, W, widen) M(3, T, W, widen) M(4, T, W, widen) M(5, T, W, widen) \
  M(6, T, W, widen) M(7, T, W, widen) M(8, T, W, widen) M(9, T, W, widen) M(10, T, W, widen)                  \
  M(11, T, W, widen) M(12, T, W, widen) M(13, T, W, widen) M(14, T, W, widen) M(15, T, W, widen)
#define GOGEX_DECLARE(k, T, W, widen) GOGEX_PARAMETER(const T, s##k),
#define GOGEX_LOAD(k, T, W, widen) W v##k = k < sources ? widen(GOGEX_ELEMENT(T, s##k)) : 0;

// Combining neighbours, then neighbouring pairs, and so on, is the order of every reduction. The result is v0.
#define GOGEX_JOIN(f, a, b) v##a = b < sources ? f(v##a, v##b) : v##a;
#define GOGEX_JOIN4(f, a, b, c, d) GOGEX_JOIN(f, a, b) GOGEX_JOIN(f, c, d) GOGEX_JOIN(f, a, c)
#define GOGEX_TREE(f)                                                                \
  GOGEX_JOIN4(f, 0, 1, 2, 3) GOGEX_JOIN4(f, 4, 5, 6, 7) GOGEX_JOIN4(f, 8, 9, 10, 11) \
  GOGEX_JOIN4(f, 12, 13, 14, 15) GOGEX_JOIN4(f, 0, 4, 8, 12)

#define GOGEX_NUMBER_CASES(w)                        \
  case GOGEX_SUM: GOGEX_TREE(gogex_sum_##w) break;   \
  case GOGEX_PROD: GOGEX_TREE(gogex_prod_##w) break; \
  case GOGEX_MIN: GOGEX_TREE(gogex_min_##w) break;   \
  case GOGEX_MAX: GOGEX_TREE(gogex_max_##w) break;
#define GOGEX_FLOAT_CASES(w) case GOGEX_AVG: GOGEX_NUMBER_CASES(w)
#define GOGEX_INTEGER_CASES(w)                     \
  GOGEX_NUMBER_CASES(w)                            \
  case GOGEX_AND: GOGEX_TREE(gogex_and_##w) break; \
  case GOGEX_OR: GOGEX_TREE(gogex_or_##w) break;   \
  case GOGEX_XOR: GOGEX_TREE(gogex_xor_##w) break;

// T is the type of an element and gogex_w that of a partial result. average is an expression of the vs and sources.
#define GOGEX_REDUCE(name, T, w, CASES, widen, narrow, average)                                          \
  GOGEX_KERNEL void gogex_reduce_##name(GOGEX_PARAMETER(T, dst), GOGEX_EACH_SOURCE(GOGEX_DECLARE, T, , ) \
                                        gogex_u64 elements, gogex_u32 sources, gogex_u32 op) {           \
    for (gogex_u64 i = GOGEX_THREAD; i < elements; i += GOGEX_THREADS) {                                 \
      GOGEX_EACH_SOURCE(GOGEX_LOAD, T, gogex_##w, widen)                                                 \
      switch (op) { CASES(w) }                                                                           \
      if (op == GOGEX_AVG) v0 = average;                                                                 \
      GOGEX_ELEMENT(T, dst) = (T)narrow(v0);                                                             \
    }                                                                                                    \
  }

// The sum of 16 integers may not fit their type, but that of their sixteenths does. Sources that are not used are 0.
#define GOGEX_SIXTEENTH(k, T, W, widen) +(v##k >> 4)
#define GOGEX_LEFT_OVER(k, T, W, widen) +(gogex_i32)(v##k & 15)
#define GOGEX_REDUCE_INTEGER(name, T, w)            \
  GOGEX_REDUCE(name, T, w, GOGEX_INTEGER_CASES, , , \
               gogex_mean_##w(GOGEX_EACH_SOURCE(GOGEX_SIXTEENTH, , , ), GOGEX_EACH_SOURCE(GOGEX_LEFT_OVER, , , ), sources))
#define GOGEX_REDUCE_AS_FLOAT32(name, T, widen, narrow) \
  GOGEX_REDUCE(name, T, f32, GOGEX_FLOAT_CASES, widen, narrow, gogex_divide_f32(v0, sources))

GOGEX_REDUCE_INTEGER(int8, signed char, i32)
GOGEX_REDUCE_INTEGER(int16, short, i32)
GOGEX_REDUCE_INTEGER(int32, int, i32)
GOGEX_REDUCE_INTEGER(int64, long, i64)
GOGEX_REDUCE_INTEGER(uint8, unsigned char, u32)
GOGEX_REDUCE_INTEGER(uint16, unsigned short, u32)
GOGEX_REDUCE_INTEGER(uint32, unsigned int, u32)
GOGEX_REDUCE_INTEGER(uint64, unsigned long, u64)
GOGEX_REDUCE_AS_FLOAT32(float32, float, , )
GOGEX_REDUCE_AS_FLOAT32(float16, unsigned short, gogex_widen_float16, gogex_narrow_float16)
GOGEX_REDUCE_AS_FLOAT32(bfloat16, unsigned short, gogex_widen_bfloat16, gogex_narrow_bfloat16)
#ifndef GOGEX_NO_FLOAT64
GOGEX_REDUCE(float64, double, f64, GOGEX_FLOAT_CASES, , , v0 / (double)sources)
#endif

#endif
