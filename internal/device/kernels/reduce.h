// A reduction kernel for each fold, named gogex_reduce_OP_TYPE. It takes a gogex_reduction, or in OpenCL and SPIR-V that
// struct's words one by one. Any one-dimensional grid covers all elements.

typedef struct {
  gogex_address dst, sources[gogex_max_sources];  // aligned for an element. dst may be one of the sources
  gogex_u64 bytes, count;                         // only the first `count` sources are read
} gogex_reduction;

#ifdef GOGEX_OPENCL
#define GOGEX_EACH_SOURCE(M) \
  M(s0), M(s1), M(s2), M(s3), M(s4), M(s5), M(s6), M(s7), M(s8), M(s9), M(s10), M(s11), M(s12), M(s13), M(s14), M(s15)
#define GOGEX_REDUCTION GOGEX_PARAMETER(dst), GOGEX_EACH_SOURCE(GOGEX_PARAMETER), gogex_u64 bytes, gogex_u64 count
#define GOGEX_GATHER_REDUCTION \
  const gogex_reduction r = {GOGEX_ARGUMENT(dst), {GOGEX_EACH_SOURCE(GOGEX_ARGUMENT)}, bytes, count};
#else
#define GOGEX_REDUCTION const gogex_reduction r
#define GOGEX_GATHER_REDUCTION
#endif

// A split is the bytes that go as vectors, and those before them. There are none unless all buffers are aligned alike.
typedef struct { gogex_u64 head, body; } gogex_split;

GOGEX_FUNCTION gogex_split gogex_split_reduction(const gogex_reduction *r) {
  gogex_u32 unlike = 0, head = -(gogex_u32)(gogex_u64)r->dst & 15;
  GOGEX_ROLLED for (gogex_u32 k = 0; k < (gogex_u32)r->count; k++) unlike |= (gogex_u32)(gogex_u64)r->sources[k] + head;
  gogex_split split = {head, (unlike & 15) != 0 || r->bytes < head ? 0 : (r->bytes - head) & ~(gogex_u64)15};
  return split;
}

// All four loads are under way before the first is used.
#define GOGEX_LOAD_FOUR(T, LANE)                               \
  LANE(v0) = GOGEX_AT(T, r.sources[k] + at);                   \
  if (k + 1 < sources) {                                       \
    LANE(v1) = GOGEX_AT(T, r.sources[k + 1] + at);             \
    if (k + 2 < sources) {                                     \
      LANE(v2) = GOGEX_AT(T, r.sources[k + 2] + at);           \
      if (k + 3 < sources) LANE(v3) = GOGEX_AT(T, r.sources[k + 3] + at); \
    }                                                          \
  }
#define GOGEX_FIRST_LANE(v) GOGEX_LANE(v, 0)

// The loop takes the vectors and then the other elements, each of those alone in a vector, so the fold is there once.
#define GOGEX_REDUCE(op, type, T, V, P, widen, join, finish)                                      \
  GOGEX_KERNEL void gogex_reduce_##op##_##type(GOGEX_REDUCTION) {                                 \
    GOGEX_GATHER_REDUCTION                                                                        \
    const gogex_split split = gogex_split_reduction(&r);                                          \
    const gogex_u64 vectors = split.body / 16, units = vectors + (r.bytes - split.body) / sizeof(T); \
    const gogex_u32 sources = (gogex_u32)r.count;                                                 \
    V v0 = GOGEX_ZERO(V), v1 = v0, v2 = v0, v3 = v0;                                              \
    P first = widen(v0), last = first;                                                            \
    GOGEX_ROLLED for (gogex_u64 i = GOGEX_GRID_THREAD; i < units; i += GOGEX_GRID_THREADS) {      \
      gogex_u64 at = (i - vectors) * sizeof(T);                                                   \
      at = i < vectors ? split.head + 16 * i : at < split.head ? at : at + split.body;            \
      gogex_u32 k = 0;                                                                            \
      GOGEX_ROLLED do {                                                                           \
        if (i < vectors) {                                                                        \
          GOGEX_LOAD_FOUR(V, GOGEX_SAME)                                                          \
        } else {                                                                                  \
          GOGEX_LOAD_FOUR(T, GOGEX_FIRST_LANE)                                                    \
        }                                                                                         \
        GOGEX_STEP(P, widen, join, k, sources)                                                    \
      } while ((k += 4) < sources);                                                               \
      P all = GOGEX_RESULT(join, sources);                                                        \
      V result = finish(all, sources);                                                            \
      if (i < vectors) GOGEX_AT(V, r.dst + at) = result;                                          \
      else GOGEX_AT(T, r.dst + at) = (T)GOGEX_FIRST_LANE(result);                                 \
    }                                                                                             \
  }

GOGEX_FOLDS(GOGEX_REDUCE)
