// A context of CUDA, or a device of HIP: its lock, its hardware queues, and its failure.
#pragma once

#include <set>

#include "core.h"

// Opens an entry point that gives something back. In a context that has failed it still does, for the audit's sake,
// and must then return current->failure.
#define GPU_RELEASE_CALL()   \
  core::Call call(__func__); \
  if (Result refusal = gpu::enter()) return refusal

// Opens an entry point that needs a current context.
#define GPU_CALL()    \
  GPU_RELEASE_CALL(); \
  if (gpu::current->failure) return gpu::current->failure

namespace gpu __attribute__((visibility("hidden"))) {

inline bool quirk(const char *name) {
  const char *quirks = getenv("GOGEX_DOUBLE_QUIRKS");
  return quirks && strstr(quirks, name);
}

inline Result broken(Result result, const char *rule) { return core::violation("%s", rule), result; }

inline bool valid_device(int device) { return device >= 0 && device < core::devices; }

inline bool initialized = false;
inline size_t queue_count = 0;

inline Result initialize(unsigned flags) {
  if (flags) return code::invalid_value;
  if (initialized) return code::ok;
  constexpr int most = 32, usual = code::is_cuda ? 8 : 4;
  const char *wanted = getenv(code::is_cuda ? "CUDA_DEVICE_MAX_CONNECTIONS" : "GPU_MAX_HW_QUEUES");
  queue_count = wanted && atoi(wanted) > 0 ? std::min(atoi(wanted), most) : usual;
  return initialized = true, code::ok;
}

struct Context;
inline auto &every_context = *new std::vector<Context *>;

// A context is never deleted, so that a thread may keep a destroyed one current.
struct Context {
  int device;
  bool alive = true;
  Result failure = code::ok;
  std::set<void *> peers;
  core::Lock lock;
  core::StreamPtr default_stream = std::make_shared<core::Stream>();

  explicit Context(int device) : device(device) {
    default_stream->device = device, default_stream->owner = this;
    default_stream->queue = next_queue(0);
    every_context.push_back(this);
  }

  // Deals the queues out in turn. HIP has a set for each priority, and CUDA one for all.
  core::Queue *next_queue(int priority) {
    if (code::is_cuda) priority = 0;
    size_t index = dealt[priority]++;
    if (index) index %= queue_count;  // HIP's contexts are made before the count is read
    return &queues.try_emplace({priority, index}, core::Queue{&lock, {}}).first->second;
  }

  void wait_for_streams() {
    for (auto &m : core::pending(device))
      if (m.stream->owner == this) core::wait(m);
  }

  void set_failed(bool failed) {
    failure = failed ? code::illegal_address : code::ok;
    for (auto &[key, queue] : queues) core::set_failed(queue, failed);
  }

 private:
  std::map<int, size_t> dealt;  // by priority
  std::map<std::pair<int, size_t>, core::Queue> queues;
};

inline thread_local Context *current = nullptr;

// Checks the thread's context, and waits while another call has its lock.
inline Result enter() {
  if (!initialized) return broken(code::not_initialized, "the library is not initialized");
  if (!current || !current->alive) return broken(code::invalid_context, "this thread has no context");
  return current->lock.wait_until_free(), code::ok;
}

// Waits for all of the context's streams, and keeps every other call out meanwhile.
inline void drain() {
  std::lock_guard held(current->lock);
  current->wait_for_streams();
}

template <class T>
std::shared_ptr<T> adopt(std::shared_ptr<T> object) {
  object->device = current->device, object->owner = current;
  return object;
}

// Is core::find, for what must be of the current context.
template <class T, class Handle>
std::shared_ptr<T> own(Handle handle) {
  auto object = core::find<T>(handle);
  if (!object || object->owner == current) return object;
  core::violation("the handle is not of this thread's context or device");
  return nullptr;
}

template <class T, class Handle>
Result destroy(Handle handle) {
  return own<T>(handle) && core::remove<T>(handle) ? current->failure : code::invalid_handle;
}

enum : unsigned { non_blocking = 1 };  // Stream::flags

}  // namespace gpu

// Makes a device's contexts fail, as after a kernel's fault, or work again. It returns how many there are.
extern "C" __attribute__((used)) inline int gogex_double_fail(int device, int failed) {
  core::Call call(__func__);
  int count = 0;
  for (auto context : gpu::every_context) {
    if (!context->alive || context->device != device) continue;
    context->set_failed(failed);
    count++;
  }
  return core::wake(), count;
}

// Enqueues a kernel that never ends.
extern "C" __attribute__((used)) inline Result gogex_double_spin(void *stream) {
  GPU_CALL();
  auto s = gpu::own<core::Stream>(stream);
  return s ? (core::enqueue_kernel(s, [] { return false; }), code::ok) : code::invalid_handle;
}
