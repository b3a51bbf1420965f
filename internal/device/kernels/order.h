// How the threads of CUDA, HIP and the host's C++ order their accesses. Words are 64 bits wide. Their scope is the
// system, which takes in other devices and the host, unless a name says "here".
#ifndef GOGEX_OPENCL

typedef GOGEX_GLOBAL gogex_u64 *gogex_word;

#ifdef GOGEX_PTX
#define GOGEX_LOADER(name, how)                                                       \
  GOGEX_FUNCTION gogex_u64 name(gogex_word word) {                                    \
    gogex_u64 value;                                                                  \
    asm volatile("ld." how ".global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory"); \
    return value;                                                                     \
  }
#define GOGEX_STORER(name, how)                                                       \
  GOGEX_FUNCTION void name(gogex_word word, gogex_u64 value) {                        \
    asm volatile("st." how ".global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory"); \
  }
#define GOGEX_UPDATER(name, how)                                                                 \
  GOGEX_FUNCTION gogex_u64 name(gogex_word word, gogex_u64 value) {                              \
    gogex_u64 old;                                                                               \
    asm volatile("atom." how " %0, [%1], %2;" : "=l"(old) : "l"(word), "l"(value) : "memory");   \
    return old;                                                                                  \
  }
GOGEX_LOADER(gogex_load, "relaxed.sys")
GOGEX_LOADER(gogex_poll, "acquire.sys")
GOGEX_STORER(gogex_store, "relaxed.sys")
GOGEX_STORER(gogex_publish, "release.sys")
GOGEX_STORER(gogex_publish_here, "release.gpu")
GOGEX_UPDATER(gogex_swap_here, "acquire.gpu.global.exch.b64")
GOGEX_UPDATER(gogex_add_here, "acq_rel.gpu.global.add.u64")
GOGEX_UPDATER(gogex_swap, "acq_rel.sys.global.exch.b64")
GOGEX_UPDATER(gogex_add, "acq_rel.sys.global.add.u64")
#define GOGEX_COMPARER(name, T, bits, in)                                          \
  GOGEX_FUNCTION T name(GOGEX_GLOBAL T *word, T want, T value) {                   \
    T old;                                                                         \
    asm volatile("atom.acq_rel.sys.global.cas.b" #bits " %0, [%1], %2, %3;"        \
                 : "=" in(old) : "l"(word), in(want), in(value) : "memory");       \
    return old;                                                                    \
  }

// Reads a word that the host has set before the kernel started. The host's memory serves strong loads of one word in turn, at
// a microsecond each.
GOGEX_FUNCTION gogex_u64 gogex_recall(gogex_word word) { return *word; }

// A poll that has succeeded is followed by this. Here the load acquires, since that costs less than a fence.
GOGEX_FUNCTION void gogex_acquire() {}
#else
GOGEX_FUNCTION gogex_u64 gogex_load(gogex_word word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
GOGEX_FUNCTION gogex_u64 gogex_recall(gogex_word word) { return gogex_load(word); }
GOGEX_FUNCTION void gogex_store(gogex_word word, gogex_u64 value) { __atomic_store_n(word, value, __ATOMIC_RELAXED); }
GOGEX_FUNCTION void gogex_publish(gogex_word word, gogex_u64 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
GOGEX_FUNCTION void gogex_publish_here(gogex_word word, gogex_u64 value) { gogex_publish(word, value); }
GOGEX_FUNCTION gogex_u64 gogex_swap_here(gogex_word word, gogex_u64 value) {
  return __atomic_exchange_n(word, value, __ATOMIC_ACQUIRE);
}
GOGEX_FUNCTION gogex_u64 gogex_add_here(gogex_word word, gogex_u64 value) {
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
GOGEX_FUNCTION gogex_u64 gogex_swap(gogex_word word, gogex_u64 value) {
  return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
}
GOGEX_FUNCTION gogex_u64 gogex_add(gogex_word word, gogex_u64 value) { return gogex_add_here(word, value); }
#define GOGEX_COMPARER(name, T, ...)                                                            \
  GOGEX_FUNCTION T name(GOGEX_GLOBAL T *word, T want, T value) {                                \
    __atomic_compare_exchange_n(word, &want, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE); \
    return want;                                                                                \
  }

// On AMD's devices, a load that acquires would empty the caches at every spin.
GOGEX_FUNCTION gogex_u64 gogex_poll(gogex_word word) { return gogex_load(word); }
GOGEX_FUNCTION void gogex_acquire() { __atomic_thread_fence(__ATOMIC_ACQUIRE); }
#endif

// Like the other atomics, these return the old value.
GOGEX_COMPARER(gogex_compare_and_swap, gogex_u64, 64, "l")
GOGEX_COMPARER(gogex_compare_and_swap_half, gogex_u32, 32, "r")

// gogex_any is a barrier for the block, which says whether any thread has voted. What one thread has acquired before
// it, all may read after it with plain loads. What any has done before gogex_flush and it, one can publish after it.
#if defined(GOGEX_HOST)
// The host's threads take turns, and these switch between them.
bool gogex_any(bool vote);
void gogex_pause();
GOGEX_FUNCTION void gogex_flush() {}
#elif defined(GOGEX_PTX)
GOGEX_FUNCTION bool gogex_any(bool vote) { return __nvvm_bar0_or(vote); }
GOGEX_FUNCTION void gogex_pause() {}
GOGEX_FUNCTION void gogex_flush() {}
#else
GOGEX_FUNCTION bool gogex_any(bool vote) {
  __shared__ gogex_u32 votes;
  if (GOGEX_THREAD == 0) votes = 0;
  __syncthreads();
  if (vote) __atomic_store_n(&votes, 1, __ATOMIC_RELAXED);
  __syncthreads();
  bool any = votes;
  __syncthreads();
  return any;
}
GOGEX_FUNCTION void gogex_pause() { __builtin_amdgcn_s_sleep(1); }
// A release waits only for its own wavefront's accesses, and a barrier need not wait for any.
GOGEX_FUNCTION void gogex_flush() { __atomic_thread_fence(__ATOMIC_RELEASE); }
#endif

#endif
