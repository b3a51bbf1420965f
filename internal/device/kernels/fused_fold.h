// How a block of the fused kernel reduces the boxes that the members have offered.

namespace gogex_fuse {

// Stores the first bytes of a vector, at any alignment.
GOGEX_FUNCTION void put(gogex_address to, gogex_u32x4 v, u32 bytes) {
  if (bytes >= 16 && (u64)to % 16 == 0) {
    GOGEX_AT(gogex_u32x4, to) = v;
    return;
  }
  GOGEX_ROLLED for (u32 at = 0; at < bytes && at < 16; at += 4, v = gogex_u32x4{v[1], v[2], v[3], 0}) {
    if (at + 4 <= bytes && (u64)to % 4 == 0) {
      GOGEX_AT(u32, to + at) = v[0];
    } else {
      GOGEX_ROLLED for (u32 i = at, word = v[0]; i < bytes && i < at + 4; i++, word >>= 8) to[i] = (char)word;
    }
  }
}

#define GOGEX_KEY(type, op) (8 * (type) + (op))

// Returns the key of the fold that serves a type and an operation.
GOGEX_FUNCTION u32 fold_key(u32 type, u32 op) {
  if (op >= gogex_And) return GOGEX_KEY(gogex_uint8, op);
  return GOGEX_KEY(op <= gogex_Prod && type <= gogex_int64 ? type - gogex_int8 + gogex_uint8 : type, op);
}

// What all folds share is held as single words. In vectors, the compiler would convert it back and forth.
struct Words {
  u32 a, b, c, d;
};
struct Kept {
  Words x, y;
};

GOGEX_FUNCTION Words words(gogex_u32x4 v) { return {v[0], v[1], v[2], v[3]}; }
GOGEX_FUNCTION gogex_u32x4 vector(Words w) { return gogex_u32x4{w.a, w.b, w.c, w.d}; }

// These keep a partial result of any type between steps.
#define GOGEX_KEEPERS(V)                                                                               \
  GOGEX_FUNCTION void keep(V p, Kept &kept) { kept.x = words(GOGEX_BITS(p)); }                         \
  GOGEX_FUNCTION void recall(V &p, const Kept &kept) { p = V##_of(vector(kept.x)); }
GOGEX_KEEPERS(gogex_u32x4)
GOGEX_KEEPERS(gogex_i32x4)
GOGEX_KEEPERS(gogex_f32x4)
GOGEX_KEEPERS(gogex_u64x2)
GOGEX_KEEPERS(gogex_i64x2)
#ifndef GOGEX_NO_FLOAT64
GOGEX_KEEPERS(gogex_f64x2)
#endif

template <class Pair>
GOGEX_FUNCTION void keep(Pair p, Kept &kept) {
  kept = {words(GOGEX_BITS(p.x)), words(GOGEX_BITS(p.y))};
}
template <class Pair>
GOGEX_FUNCTION void recall(Pair &p, const Kept &kept) {
  recall(p.x, kept), recall(p.y, Kept{kept.y, {}});
}

// Keeps the partial results of 16-bit floats in their order. It returns false for other types, which have none.
GOGEX_FUNCTION bool keep_unrounded(gogex_f32x4_pair p, Kept &kept) {
  keep(gogex_f32x4_pair{{p.x[0], p.y[0], p.x[1], p.y[1]}, {p.x[2], p.y[2], p.x[3], p.y[3]}}, kept);
  return true;
}
template <class P>
GOGEX_FUNCTION bool keep_unrounded(P, Kept &) {
  return false;
}

// Is a step of a fold, which after the last leaves the result in `kept`.
#define GOGEX_FOLD_CASE(op, type, T, V, P, widen, join, finish)                                     \
  case GOGEX_KEY(gogex_##type, gogex_##op): {                                                       \
    const V v0 = (V)vector(w[0]), v1 = (V)vector(w[1]), v2 = (V)vector(w[2]), v3 = (V)vector(w[3]); \
    P first, last;                                                                                  \
    recall(first, eight), recall(last, kept);                                                       \
    GOGEX_STEP(P, widen, join, k, size)                                                             \
    if (k + 4 < size) {                                                                             \
      keep(last, kept);                                                                             \
    } else {                                                                                        \
      const P all = GOGEX_RESULT(join, size);                                                       \
      if (!partial || !keep_unrounded(all, kept)) keep(finish(all, size), kept);                    \
    }                                                                                               \
    break;                                                                                          \
  }

// Reduces the bytes at an aligned offset in every workspace. It reads whole vectors, and writes no more than is asked.
//
// Eight members are asked at once, which makes one trip over the links. Only the arithmetic is specialized: a loop for
// each fold would double the code, and spill registers. The whole block takes the same case.
GOGEX_FUNCTION void fold(const Call &c, gogex_address dst, u32 offset, u32 bytes) {
  const u32 size = c.size, key = fold_key(c.type, c.op), partial = c.partial;
  GOGEX_ROLLED for (u32 at = 16 * GOGEX_THREAD; at < bytes; at += 16 * GOGEX_THREADS) {
    Words w[8] = {};
    Kept kept = {}, eight = {};
    GOGEX_ROLLED for (u32 k = 0; k < size; k += 4) {
      if (k % 8 == 0) {
        GOGEX_UNROLLED for (u32 i = 0; i < 8; i++)
          if (k + i < size) w[i] = words(GOGEX_AT(gogex_u32x4, c.workspaces[k + i] + (offset + at)));
        eight = kept;  // the first eight, once there are more
      } else {
        w[0] = w[4], w[1] = w[5], w[2] = w[6], w[3] = w[7];
      }
      switch (key) { GOGEX_FOLDS(GOGEX_FOLD_CASE) }
    }
    GOGEX_ROLLED for (u32 to = at << partial, end = GOGEX_LESSER(at + 16, bytes) << partial; to < end; to += 16) {
      put(dst + to, vector(kept.x), end - to);
      kept.x = kept.y;
    }
  }
}

}  // namespace gogex_fuse
