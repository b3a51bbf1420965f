// The folds that differ, and the order in which they combine their sources.

// GOGEX_FOLDS calls X(op, type, T, V, P, widen, join, finish) for each. T is an element, V the vector that holds
// elements, and P a partial result. Sums and products are the same for either sign, and bitwise folds for any width.
#define GOGEX_PLAIN(X, op, type, T, V, join) X(op, type, T, V, V, GOGEX_SAME, join, GOGEX_DONE)

#define GOGEX_PACKED_FOLDS(X, type, T, tag)                    \
  GOGEX_PLAIN(X, Min, type, T, gogex_u32x4, GOGEX_MIN_##tag)   \
  GOGEX_PLAIN(X, Max, type, T, gogex_u32x4, GOGEX_MAX_##tag)   \
  X(Avg, type, T, gogex_u32x4, gogex_u32x4_pair, GOGEX_SPREAD_##tag, gogex_u32x4_add_pairs, GOGEX_MEAN_##tag)

#define GOGEX_INTEGER_FOLDS(X, type, T, V)       \
  GOGEX_PLAIN(X, Min, type, T, V, GOGEX_LESSER)  \
  GOGEX_PLAIN(X, Max, type, T, V, GOGEX_GREATER) \
  X(Avg, type, T, V, V##_pair, V##_sixteenths, V##_add_pairs, V##_mean)

#define GOGEX_RING_FOLDS(X, type, T, V, add, multiply) \
  GOGEX_PLAIN(X, Sum, type, T, V, add) GOGEX_PLAIN(X, Prod, type, T, V, multiply)

#define GOGEX_FLOAT_FOLDS(X, type, T, V, divide)                                    \
  GOGEX_RING_FOLDS(X, type, T, V, GOGEX_ADD, GOGEX_MULTIPLY)                        \
  GOGEX_PLAIN(X, Min, type, T, V, V##_min) GOGEX_PLAIN(X, Max, type, T, V, V##_max) \
  X(Avg, type, T, V, V, GOGEX_SAME, GOGEX_ADD, divide)

#define GOGEX_HALF(X, op, type, join, finish) \
  X(op, type, gogex_u16, gogex_u32x4, gogex_f32x4_pair, gogex_unpack_##type, join, finish##_##type)
#define GOGEX_HALF_FOLDS(X, type)                              \
  GOGEX_HALF(X, Sum, type, gogex_add_halves, gogex_pack)       \
  GOGEX_HALF(X, Prod, type, gogex_multiply_halves, gogex_pack) \
  GOGEX_HALF(X, Min, type, gogex_min_halves, gogex_pack)       \
  GOGEX_HALF(X, Max, type, gogex_max_halves, gogex_pack)       \
  GOGEX_HALF(X, Avg, type, gogex_add_halves, gogex_mean)

#ifdef GOGEX_NO_FLOAT64
#define GOGEX_FLOAT64_FOLDS(X)
#else
#define GOGEX_FLOAT64_FOLDS(X) GOGEX_FLOAT_FOLDS(X, float64, double, gogex_f64x2, GOGEX_DIVIDE64)
#endif

#define GOGEX_FOLDS(X)                                                               \
  GOGEX_PLAIN(X, And, uint8, gogex_u8, gogex_u32x4, GOGEX_AND)                   \
  GOGEX_PLAIN(X, Or, uint8, gogex_u8, gogex_u32x4, GOGEX_OR)                     \
  GOGEX_PLAIN(X, Xor, uint8, gogex_u8, gogex_u32x4, GOGEX_XOR)                   \
  GOGEX_RING_FOLDS(X, uint8, gogex_u8, gogex_u32x4, gogex_add8, gogex_multiply8)     \
  GOGEX_RING_FOLDS(X, uint16, gogex_u16, gogex_u32x4, gogex_add16, gogex_multiply16) \
  GOGEX_RING_FOLDS(X, uint32, gogex_u32, gogex_u32x4, GOGEX_ADD, GOGEX_MULTIPLY)     \
  GOGEX_RING_FOLDS(X, uint64, gogex_u64, gogex_u64x2, GOGEX_ADD, GOGEX_MULTIPLY)     \
  GOGEX_PACKED_FOLDS(X, int8, gogex_u8, I8)                                          \
  GOGEX_PACKED_FOLDS(X, uint8, gogex_u8, U8)                                         \
  GOGEX_PACKED_FOLDS(X, int16, gogex_u16, I16)                                       \
  GOGEX_PACKED_FOLDS(X, uint16, gogex_u16, U16)                                      \
  GOGEX_INTEGER_FOLDS(X, int32, gogex_i32, gogex_i32x4)                              \
  GOGEX_INTEGER_FOLDS(X, uint32, gogex_u32, gogex_u32x4)                             \
  GOGEX_INTEGER_FOLDS(X, int64, gogex_i64, gogex_i64x2)                              \
  GOGEX_INTEGER_FOLDS(X, uint64, gogex_u64, gogex_u64x2)                             \
  GOGEX_FLOAT_FOLDS(X, float32, float, gogex_f32x4, gogex_divide32)                  \
  GOGEX_FLOAT64_FOLDS(X)                                                             \
  GOGEX_HALF_FOLDS(X, float16)                                                       \
  GOGEX_HALF_FOLDS(X, bfloat16)

// Every reduction combines neighbours, then neighbouring pairs, and so on. A step takes sources k to k+3, as far as
// there are any, from v0 to v3. `last` is the eight that the step belongs to, and `first` the eight before.
#define GOGEX_STEP(P, widen, join, k, sources)                     \
  {                                                                \
    P four = widen(v0);                                            \
    if (k + 1 < sources) {                                         \
      P second = widen(v1);                                        \
      four = join(four, second);                                   \
      if (k + 2 < sources) {                                       \
        P two = widen(v2);                                         \
        if (k + 3 < sources) {                                     \
          P fourth = widen(v3);                                    \
          two = join(two, fourth);                                 \
        }                                                          \
        four = join(four, two);                                    \
      }                                                            \
    }                                                              \
    if (k & 4) last = join(last, four);                            \
    else first = last, last = four;                                \
  }
#define GOGEX_RESULT(join, sources) (sources > 8 ? join(first, last) : last)
