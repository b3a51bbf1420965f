// Work runs as late as it may. A thread that waits runs only the work that it waits for, so a missing wait shows, and
// a present one costs no switch of threads. A timer's thread runs the rest, so streams advance with no further call.
// A thread whose own work is stopped runs the rest too, as that may be what it waits for.
#pragma once

#include "core_turn.h"

namespace core __attribute__((visibility("hidden"))) {

constexpr std::chrono::microseconds lateness{1000}, gate_poll_period{100};

using Work = std::function<bool()>;  // returns false to be tried again

// A lock of the vendor's. Unlike ours, it stays held while its holder waits.
class Lock {
 public:
  void wait_until_free() {
    freed.wait(state.lock, [this] { return !held; });
  }
  void lock() { wait_until_free(), held = true; }
  void unlock() { held = false, freed.notify_all(); }

 private:
  bool held = false;
  std::condition_variable_any freed;
};

struct Stream;
using StreamPtr = std::shared_ptr<Stream>;

// A hardware queue runs the work of all its streams in the order in which it came.
struct Queue {
  static constexpr size_t depth = 512;
  Lock *lock;                   // held by a call that waits for room
  std::deque<StreamPtr> order;  // an entry for each piece of work
  bool failed = false;          // and so takes no more
};

// Make one with std::make_shared, and give it a handle with add.
struct Stream : Object {
  std::deque<Work> work;
  uint64_t passed = 0;  // pieces of work
  bool advancing = false, listed = false, stopped = false;
  uint64_t polled = 0;               // the furthest position that poll has been asked about
  uint64_t awaited = UINT64_MAX;     // the nearest position that a thread sleeps for
  Queue *queue = nullptr;            // without one the stream is unbounded, and independent of others
  std::function<void(Work)> divert;  // takes new work in the stream's place, during a capture
  unsigned flags = 0;                // for the double's use
};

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
  int sleepers = 0;
  std::chrono::steady_clock::time_point helped;
  std::condition_variable_any has_work, gate_opened;
};
inline Scheduler &scheduler = *new Scheduler;

// Returns the point after all that has been enqueued.
inline Mark mark(const StreamPtr &s) { return {s, s->passed + s->work.size()}; }

inline bool passed(const Mark &m) { return !m.stream || m.stream->passed >= m.position; }

inline void pass_first(Stream &s) {
  s.work.pop_front();
  s.passed++, s.stopped = false;
  if (s.passed >= s.awaited) s.awaited = UINT64_MAX, scheduler.gate_opened.notify_all();
  if (s.queue) s.queue->order.pop_front();
}

// Tries a stream's first piece of work, which must be the first of its queue too.
inline bool run_first(StreamPtr s) {
  if (s->advancing) return false;
  s->advancing = true;
  s->stopped = !s->work.front()();
  s->advancing = false;
  return !s->stopped && (pass_first(*s), true);
}

// Makes a queue fail, which passes its work without running it, or work again.
inline void set_failed(Queue &queue, bool failed) {
  queue.failed = failed;
  while (failed && !queue.order.empty()) pass_first(*StreamPtr(queue.order.front()));
}

// Runs the work before a mark, as far as gates allow, and reports whether the mark is passed.
inline bool advance(Mark m) {
  while (!passed(m))
    if (!run_first(m.stream->queue ? m.stream->queue->order.front() : m.stream)) return false;
  return true;
}

// Returns the ends of the streams that have work on a device, with or without a handle. -1 is every device.
inline std::vector<Mark> pending(int device = -1) {
  std::vector<Mark> marks;
  for (auto &s : scheduler.busy)
    if (!s->work.empty() && (device < 0 || s->device == device)) marks.push_back(mark(s));
  return marks;
}

// Advances every stream, unless some thread just has, and reports whether it did.
inline bool help() {
  if (std::chrono::steady_clock::now() - scheduler.helped < gate_poll_period) return false;
  for (auto &m : pending()) advance(m);
  return scheduler.helped = std::chrono::steady_clock::now(), true;
}

// Answers a query. The first about pending work says no, and later ones do the work, which keeps polling cheap.
inline bool poll(const Mark &m) {
  if (passed(m) || m.stream->polled >= m.position) return advance(m) || (help() && advance(m));
  m.stream->polled = m.position;
  return false;
}

// Waits until done, which may advance marks, returns true. Many sleepers poll no more often than one would.
inline void wait_until(const std::function<bool()> &done) {
  while (!done() && !(help() && done())) {
    scheduler.gate_opened.wait_for(state.lock, gate_poll_period * ++scheduler.sleepers);
    scheduler.sleepers--;
  }
}

inline void wait(Mark m) {
  wait_until([&] { return advance(m) || (m.stream->awaited = std::min(m.stream->awaited, m.position), false); });
}

inline void wait_device(int device) {
  for (auto &m : pending(device)) wait(m);
}

inline void run_timer() {
  Call call("enqueued work");
  for (auto &busy = scheduler.busy;;) {
    scheduler.has_work.wait(state.lock, [&] { return !busy.empty(); });
    auto due = pending();
    bool stopped = std::any_of(busy.begin(), busy.end(), [](auto &s) { return s->stopped; });
    state.lock.unlock();
    std::this_thread::sleep_for(stopped ? gate_poll_period : lateness);
    state.lock.lock();
    for (auto &m : due) advance(m);
    for (auto &s : busy) s->listed = !s->work.empty();
    busy.erase(std::remove_if(busy.begin(), busy.end(), [](auto &s) { return !s->listed; }), busy.end());
  }
}

inline void wait_for_room(Queue &queue) {
  if (queue.order.size() < Queue::depth) return;
  std::lock_guard held(*queue.lock);
  wait_until([&] { return queue.order.size() < Queue::depth || run_first(queue.order.front()); });
}

// Stops the stream until open returns true. It is polled, so it may watch host memory. It may advance, but not wait.
inline void gate(const StreamPtr &s, Work open) {
  if (s->divert) return s->divert(std::move(open));
  if (s->queue) {
    wait_for_room(*s->queue);
    if (s->queue->failed) return;
    s->queue->order.push_back(s);
  }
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

// Enqueues a kernel. step returns false while the kernel spins, and is called again. Each replay of a graph runs a copy
// of step as it was given, so step must make the state of a run at its first call, and hold it by value.
inline void enqueue_kernel(const StreamPtr &s, Work step) {
  gate(s, [step = std::move(step), device = s->device, turn = std::shared_ptr<Turn>()]() mutable {
    return (turn || (turn = Turn::take(device))) && step();
  });
}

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
