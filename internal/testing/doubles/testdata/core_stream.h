// Work runs as late as it may. A thread that waits runs only the work that it waits for, so a missing wait shows, and
// a present one costs no switch of threads. A timer's thread runs the rest, so streams advance with no further call.
#pragma once

#include "core_memory.h"

namespace core __attribute__((visibility("hidden"))) {

constexpr std::chrono::microseconds lateness{1000}, gate_poll_period{100};

// Make one with std::make_shared, and give it a handle with add.
struct Stream : Object {
  std::deque<std::function<bool()>> work;  // each returns false to be tried again
  uint64_t passed = 0;                     // pieces of work
  bool advancing = false, listed = false;
  uint64_t polled = 0;  // the furthest position that poll has been asked about
  unsigned flags = 0;   // for the double's use
};
using StreamPtr = std::shared_ptr<Stream>;

// A point in a stream. One with no stream has been passed.
struct Mark {
  StreamPtr stream;
  uint64_t position = 0;
};

// Record one with `event->mark = mark(stream)`.
struct Event : Object {
  Mark mark;
};

struct Scheduler {
  std::vector<StreamPtr> busy;  // has every stream with work
  bool started = false;
  std::condition_variable_any has_work, gate_opened;
};
inline Scheduler &scheduler = *new Scheduler;

// Returns the point after all that has been enqueued.
inline Mark mark(const StreamPtr &s) { return {s, s->passed + s->work.size()}; }

inline bool passed(const Mark &m) { return !m.stream || m.stream->passed >= m.position; }

// Runs the work before a mark, as far as gates allow, and reports whether the mark is passed.
inline bool advance(Mark m) {
  if (passed(m) || m.stream->advancing) return passed(m);
  Stream &s = *m.stream;
  s.advancing = true;
  for (; !passed(m) && s.work.front()(); s.passed++) s.work.pop_front();
  s.advancing = false;
  return passed(m);
}

// Answers a query. The first about pending work says no, and later ones do the work, which keeps polling cheap.
inline bool poll(const Mark &m) {
  if (passed(m) || m.stream->polled >= m.position) return advance(m);
  m.stream->polled = m.position;
  return false;
}

// Waits until done, which may advance marks, returns true.
inline void wait_until(const std::function<bool()> &done) {
  while (!done()) scheduler.gate_opened.wait_for(state.lock, gate_poll_period);
}

inline void wait(Mark m) {
  wait_until([&] { return advance(m); });
}

// Returns the ends of the streams that have work on a device, with or without a handle. -1 is every device.
inline std::vector<Mark> pending(int device = -1) {
  std::vector<Mark> marks;
  for (auto &s : scheduler.busy)
    if (!s->work.empty() && (device < 0 || s->device == device)) marks.push_back(mark(s));
  return marks;
}

inline void wait_device(int device) {
  for (auto &m : pending(device)) wait(m);
}

inline void run_timer() {
  Call call("enqueued work");
  for (auto &busy = scheduler.busy;;) {
    scheduler.has_work.wait(state.lock, [&] { return !busy.empty(); });
    auto due = pending();
    state.lock.unlock();
    std::this_thread::sleep_for(lateness);
    state.lock.lock();
    for (auto &m : due) advance(m);
    for (auto &s : busy) s->listed = !s->work.empty();
    busy.erase(std::remove_if(busy.begin(), busy.end(), [](auto &s) { return !s->listed; }), busy.end());
  }
}

// Stops the stream until open returns true. It is polled, so it may watch host memory. It may advance, but not wait.
inline void gate(const StreamPtr &s, std::function<bool()> open) {
  s->work.push_back(std::move(open));
  if (s->listed) return;
  s->listed = true;
  scheduler.busy.push_back(s);
  if (!scheduler.started) spawn(run_timer);
  scheduler.started = true;
  scheduler.has_work.notify_one();
}

// Tells waiters, sooner than they would find out, that a gate may have opened.
inline void wake() { scheduler.gate_opened.notify_all(); }

// Enqueues work, which must not wait.
inline void enqueue(const StreamPtr &s, std::function<void()> work) {
  gate(s, [work = std::move(work)] { return work(), true; });
}

// Enqueues a kernel. step returns false while the kernel spins, and is called again.
inline void enqueue_kernel(const StreamPtr &s, std::function<bool()> step) { gate(s, std::move(step)); }

// Makes a stream wait for a mark.
inline void enqueue_wait(const StreamPtr &s, Mark m) {
  if (!passed(m)) gate(s, [m] { return advance(m); });
}

// Enqueues the caller's function, which may block: it gets a thread, and runs without the lock.
inline void enqueue_host_call(const StreamPtr &s, std::function<void()> function) {
  auto returned = std::make_shared<bool>(false);
  enqueue(s, [=] {
    spawn([=] {
      function();
      Call call("a host function");
      *returned = true;
      wake();
    });
  });
  gate(s, [=] { return *returned; });
}

// A flag that the host sets, or that a stream does, and that may be waited for before either is arranged.
struct Hold : Object {
  bool released = false;
  Mark releaser;  // from enqueue_release

  bool open() { return released || (advance(releaser), released); }
  void release() { released = true, wake(); }
};

inline void enqueue_hold(const StreamPtr &s, std::shared_ptr<Hold> hold) {
  gate(s, [hold] { return hold->open(); });
}

inline void enqueue_release(const StreamPtr &s, std::shared_ptr<Hold> hold) {
  enqueue(s, [hold] { hold->release(); });
  hold->releaser = mark(s);
}

inline void copy_now(const Range &dst, const Range &src) {
  if (dst.check_usable() && src.check_usable()) memmove(dst.data, src.data, dst.bytes);
}

// Enqueues a copy that reads its source late.
inline void copy_async(const StreamPtr &s, Range dst, Range src) {
  enqueue(s, [=] { copy_now(dst, src); });
}

// Enqueues a copy that reads its source now and lands late, as a "synchronous" copy from pageable memory does.
inline void copy_staged(const StreamPtr &s, Range dst, const Range &src) {
  auto staged = std::make_shared<std::string>(src.data, src.bytes);
  enqueue(s, [=] { copy_now(dst, {nullptr, staged->data(), staged->size()}); });
}

// Is a "synchronous" copy in the order of s, the default stream, with no more than the vendors promise: it has landed
// on return only if it is to the host or from pinned memory.
inline void copy_synchronous(const StreamPtr &s, const Range &dst, const Range &src) {
  if (dst.on_device() && src.pageable()) {
    wait(mark(s));
    return copy_staged(s, dst, src);
  }
  copy_async(s, dst, src);
  if (!dst.on_device() || !src.on_device()) wait(mark(s));
}

inline void fill_async(const StreamPtr &s, Range dst, int byte) {
  enqueue(s, [=] {
    if (dst.check_usable()) memset(dst.data, byte, dst.bytes);
  });
}

// Is allocate, for memory that no work may touch until the stream has come this far.
inline BlockPtr allocate_async(const StreamPtr &s, size_t bytes) {
  BlockPtr b = allocate(s->device, bytes);
  if (!b) return nullptr;
  b->usable = false;
  enqueue(s, [b] { b->usable = block_at(b->base) == b; });
  return b;
}

inline void release_async(const StreamPtr &s, BlockPtr b) {
  enqueue(s, [b] { release(b); });
}

}  // namespace core
