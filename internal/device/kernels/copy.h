// Copies of any alignment, and the kernel of mk.Class.GuardedCopy.

// A thread has four loads under way before it stores the first.
#define GOGEX_COPIER(name, T, zero)                                                                             \
  GOGEX_FUNCTION void name(gogex_address dst, gogex_address src, gogex_u32 bytes, gogex_u32 thread,             \
                           gogex_u32 threads) {                                                                 \
    const gogex_u32 stride = threads * sizeof(T);                                                               \
    T second = zero, third = zero, fourth = zero;                                                               \
    GOGEX_ROLLED for (gogex_u32 at = thread * sizeof(T); at < bytes; at += 4 * stride) {                        \
      T first = GOGEX_AT(T, src + at);                                                                          \
      if (at + stride < bytes) second = GOGEX_AT(T, src + at + stride);                                         \
      if (at + 2 * stride < bytes) third = GOGEX_AT(T, src + at + 2 * stride);                                  \
      if (at + 3 * stride < bytes) fourth = GOGEX_AT(T, src + at + 3 * stride);                                 \
      GOGEX_AT(T, dst + at) = first;                                                                            \
      if (at + stride < bytes) GOGEX_AT(T, dst + at + stride) = second;                                         \
      if (at + 2 * stride < bytes) GOGEX_AT(T, dst + at + 2 * stride) = third;                                  \
      if (at + 3 * stride < bytes) GOGEX_AT(T, dst + at + 3 * stride) = fourth;                                 \
    }                                                                                                           \
  }
GOGEX_COPIER(gogex_copy_vectors, gogex_u32x4, GOGEX_ZERO(gogex_u32x4))
GOGEX_COPIER(gogex_copy_words, gogex_u32, 0)
GOGEX_COPIER(gogex_copy_bytes, gogex_u8, 0)

// Is one thread's part of a copy, in the widest unit for which both ends are aligned alike.
GOGEX_FUNCTION void gogex_copy(gogex_address dst, gogex_address src, gogex_u32 bytes, gogex_u32 thread,
                               gogex_u32 threads) {
  const gogex_u32 unlike = (gogex_u32)((gogex_u64)dst ^ (gogex_u64)src), mask = unlike & 3 ? 0 : unlike & 15 ? 3 : 15;
  const gogex_u32 head = -(gogex_u32)(gogex_u64)dst & mask, body = bytes < head ? 0 : (bytes - head) & ~mask;
  if (mask == 15) gogex_copy_vectors(dst + head, src + head, body, thread, threads);
  else if (mask == 3) gogex_copy_words(dst + head, src + head, body, thread, threads);
  else gogex_copy_bytes(dst, src, body, thread, threads);
  GOGEX_ROLLED for (gogex_u32 i = thread; i < bytes - body; i += threads) {
    gogex_u32 at = i < head ? i : i + body;
    dst[at] = src[at];
  }
}

// Is a copy by the whole grid, which has at most 2^24 threads. Its pieces keep the counters narrow.
GOGEX_FUNCTION void gogex_copy_as_grid(gogex_address dst, gogex_address src, gogex_u64 bytes) {
  const gogex_u64 piece = 1 << 30;
  GOGEX_ROLLED for (gogex_u64 at = 0; at < bytes; at += piece)
    gogex_copy(dst + at, src + at, GOGEX_LESSER(bytes - at, piece), GOGEX_GRID_THREAD, GOGEX_GRID_THREADS);
}

// gogex_guarded_copy does nothing if the word at guard is at most number. That word may be across PCIe, so each block
// reads it once. In OpenCL and SPIR-V the kernel takes the struct's words one by one.
typedef struct {
  gogex_address dst, src, guard;
  gogex_u64 bytes, number;
} gogex_guarded;

#ifdef GOGEX_OPENCL
GOGEX_KERNEL void gogex_guarded_copy(GOGEX_PARAMETER(dst), GOGEX_PARAMETER(src), GOGEX_PARAMETER(guard),
                                     gogex_u64 bytes, gogex_u64 number) {
  __local gogex_u64 guarding[1];
  if (GOGEX_THREAD == 0) guarding[0] = *(volatile __global gogex_u64 *)GOGEX_ARGUMENT(guard);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (guarding[0] > number) gogex_copy_as_grid(GOGEX_ARGUMENT(dst), GOGEX_ARGUMENT(src), bytes);
}
#else
GOGEX_KERNEL void gogex_guarded_copy(const gogex_guarded c) {
  if (gogex_any(GOGEX_THREAD == 0 && gogex_recall((gogex_word)c.guard) > c.number))
    gogex_copy_as_grid(c.dst, c.src, c.bytes);
}
#endif
