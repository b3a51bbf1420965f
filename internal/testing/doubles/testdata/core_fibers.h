// Runs a kernel whose threads wait for one another and for others. Each thread is a fiber, with a stack of its own.
#pragma once

#include <ucontext.h>

#include "core_kernels.h"

namespace core __attribute__((visibility("hidden"))) {

// Fibers are reused, and switch without swapcontext: that makes system calls, and would carry one thread's signal mask
// to another.
class Fiber {
 public:
  enum State { ready, spinning, at_barrier, ended };
  State state = ready;
  bool vote = false;  // its own at a barrier, and then its block's

  static inline Fiber *running = nullptr;

  // Makes the next resume call body from its start.
  static Fiber *take(const std::function<void()> *body) {
    Fiber *f = spare().empty() ? new Fiber : spare().back();
    if (!spare().empty()) spare().pop_back();
    return f->body = body, f->state = ready, f;
  }

  void give_back() { state == ended ? spare().push_back(this) : delete this; }

  void resume() {
    running = this;
    if (!__builtin_setjmp(outside)) started ? jump(inside) : start();
    running = nullptr;
  }

  void suspend(State why) {
    state = why;
    if (!__builtin_setjmp(inside)) jump(outside);
  }

 private:
  static std::vector<Fiber *> &spare() {
    static auto &fibers = *new std::vector<Fiber *>;
    return fibers;
  }

  __attribute__((noinline)) static void jump(void **to) { __builtin_longjmp(to, 1); }

  static void serve() {
    for (Fiber *self = running;; self->suspend(ended)) (*self->body)();
  }

  __attribute__((noinline)) void start() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack.get(), 0, stack_bytes}, context.uc_link = nullptr;
    makecontext(&context, serve, 0);
    started = true;
    setcontext(&context);
  }

  static constexpr size_t stack_bytes = 64 << 10;
  std::unique_ptr<char[]> stack{new char[stack_bytes]};
  const std::function<void()> *body = nullptr;
  void *inside[5], *outside[5];
  bool started = false;
};

// One run of a kernel. All its blocks are resident.
class Grid {
 public:
  Grid(unsigned blocks, unsigned threads, std::function<void()> kernel)
      : blocks(blocks), threads(threads), kernel(std::move(kernel)) {
    while (fibers.size() < blocks * threads) fibers.push_back(Fiber::take(&this->kernel));
  }
  Grid(const Grid &) = delete;
  ~Grid() {
    for (Fiber *f : fibers) f->give_back();
  }

  // Runs each block until it spins, and reports whether all have ended.
  bool step() {
    bool ended = true;
    for (unsigned block = 0; block < blocks; block++) ended &= step(block);
    return ended;
  }

 private:
  bool step(unsigned block) {
    for (Fiber **own = &fibers[block * threads];;) {
      unsigned counts[Fiber::ended + 1] = {};
      bool any = false;
      for (unsigned thread = 0; thread < threads; thread++) {
        Fiber &f = *own[thread];
        gogex_place = {thread, threads, block, blocks};
        if (f.state == Fiber::ready || f.state == Fiber::spinning) f.resume();
        counts[f.state]++, any |= f.vote;
      }
      if (counts[Fiber::spinning]) return false;
      if (counts[Fiber::ended] == threads) return true;
      if (counts[Fiber::ended]) return violation("only some threads of a block reach a barrier"), true;
      for (unsigned thread = 0; thread < threads; thread++) own[thread]->state = Fiber::ready, own[thread]->vote = any;
    }
  }

  unsigned blocks, threads;
  std::function<void()> kernel;
  std::vector<Fiber *> fibers;
};

}  // namespace core

// Outside a fiber, a kernel has one thread.
inline bool gogex_any(bool vote) {
  core::Fiber *f = core::Fiber::running;
  if (!f) return vote;
  f->vote = vote;
  f->suspend(core::Fiber::at_barrier);
  return f->vote;
}

inline void gogex_pause() { core::Fiber::running->suspend(core::Fiber::spinning); }
