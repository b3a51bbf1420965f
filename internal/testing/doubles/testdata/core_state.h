// The lock, the record of broken rules, and the objects that are alive.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace core __attribute__((visibility("hidden"))) {

#ifndef DOUBLE_DEVICES
#define DOUBLE_DEVICES 2
#endif
constexpr int devices = DOUBLE_DEVICES;

// The base of all that has a handle.
struct Object {
  virtual ~Object() = default;
  int device = 0;
  void *owner = nullptr;  // for the double's use, such as a context
};

struct State {
  struct Entry {
    const char *what;
    std::shared_ptr<Object> object;
  };
  std::mutex lock;
  std::map<uintptr_t, Entry> objects;
  uintptr_t last_handle = 0xd0b1e0000000;
  std::map<std::string, long> live;
  std::map<const char *, long> calls;  // by the address of the name, which is cheaper
  long violations = 0;
  std::string first_violations;
};
inline State &state = *new State;

inline thread_local const char *current_call = nullptr;

// Holds the lock for one entry point, which may call another.
class Call {
 public:
  explicit Call(const char *name) : outermost(!current_call) {
    if (!outermost) return;
    state.lock.lock();
    current_call = name;
    state.calls[name]++;
  }
  ~Call() {
    if (!outermost) return;
    current_call = nullptr;
    state.lock.unlock();
  }
  Call(const Call &) = delete;

 private:
  bool outermost;
};

// Records a broken rule for the audit.
__attribute__((format(printf, 1, 2))) inline void violation(const char *format, ...) {
  constexpr long most_described = 10;
  if (++state.violations > most_described) return;
  char text[400];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  state.first_violations += std::string("\n\t") + current_call + ": " + text;
}

// Counts things that must be given back. Handles, memory and imports count themselves.
inline void count_live(const char *what, long change) {
  if (what) state.live[what] += change;
}

// Gives an object a handle, which is never used again and points at nothing. `what` is a noun for the audit,
// or null for what it is to ignore.
template <class Handle = void *>
Handle add(const char *what, std::shared_ptr<Object> object) {
  count_live(what, 1);
  state.objects[state.last_handle += 16] = {what, std::move(object)};
  return (Handle)state.last_handle;
}

// Returns the live object of type T that has the handle, or null.
template <class T, class Handle>
std::shared_ptr<T> lookup(Handle handle) {
  auto found = state.objects.find((uintptr_t)handle);
  return found == state.objects.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second.object);
}

// Is lookup, with a violation for null.
template <class T, class Handle>
std::shared_ptr<T> find(Handle handle) {
  auto object = lookup<T>(handle);
  if (!object) violation("the handle %#lx is destroyed, of another type or made up", (uintptr_t)handle);
  return object;
}

// Is find, and ends the handle. Enqueued work keeps the object.
template <class T, class Handle>
std::shared_ptr<T> remove(Handle handle) {
  auto object = find<T>(handle);
  if (object) {
    count_live(state.objects[(uintptr_t)handle].what, -1);
    state.objects.erase((uintptr_t)handle);
  }
  return object;
}

// Returns every object of type T that has a handle.
template <class T>
std::vector<std::shared_ptr<T>> all() {
  std::vector<std::shared_ptr<T>> found;
  for (auto &[handle, entry] : state.objects)
    if (auto object = std::dynamic_pointer_cast<T>(entry.object)) found.push_back(object);
  return found;
}

// Runs body, without the lock, on a thread that nothing joins. It blocks all signals, which are Go's to handle.
inline void spawn(std::function<void()> body) {
  sigset_t every, before;
  sigfillset(&every);
  pthread_sigmask(SIG_SETMASK, &every, &before);
  std::thread(std::move(body)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace core

// Describes the violations, which it then forgets, and what is alive. It returns the length: 0 if all is well.
extern "C" __attribute__((used)) inline size_t gogex_double_audit(char *out, size_t capacity) {
  core::Call call(__func__);
  auto &state = core::state;
  std::string report;
  if (state.violations) report = "\nbroken rules: " + std::to_string(state.violations) + state.first_violations;
  state.violations = 0;
  state.first_violations.clear();
  for (auto &[what, count] : state.live)
    if (count) report += "\nlive " + what + ": " + std::to_string(count);
  return report.copy(out, capacity);
}

// Lists the entry points that have been called, a name and a count on each line, and forgets them. It returns the length.
extern "C" __attribute__((used)) inline size_t gogex_double_calls(char *out, size_t capacity) {
  core::Call call(__func__);
  std::string report;
  for (auto &[name, count] : core::state.calls) {
    bool ours = strchr(name, ' ') || strstr(name, "gogex_double_");
    if (!ours) report += std::string(name) + " " + std::to_string(count) + "\n";
  }
  core::state.calls.clear();
  return report.copy(out, capacity);
}
