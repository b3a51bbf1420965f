// Events and immediate command lists.
#pragma once

#include <set>

#include "ze_device.h"

namespace {

// Is core::Call for an entry point that two threads must not be in with one handle, which the lock would hide.
class ExclusiveCall {
 public:
  ExclusiveCall(const char *name, void *handle) : handle(handle), alone(enter(handle)), call(name) {
    if (!alone) core::violation("two threads use %p at once", handle);
  }
  ~ExclusiveCall() {
    std::lock_guard guard(lock);
    if (alone) in_use.erase(handle);
  }

 private:
  static bool enter(void *handle) {
    std::lock_guard guard(lock);
    return in_use.insert(handle).second;
  }
  static inline std::mutex lock;
  static inline std::set<void *> &in_use = *new std::set<void *>;
  void *handle;
  bool alone;
  core::Call call;
};

struct Pool : core::Object, Child<Context> {
  long children = 0;
  bool host_visible = false;
  std::vector<bool> taken;
};

struct Event : core::Hold, Child<Pool> {
  uint32_t index = 0;
  bool host_scope = false;
  int signals = 0, waits = 0;  // that lists have still to pass
};
using EventPtr = std::shared_ptr<Event>;

ze_result_t eventPoolCreate(ze_context_handle_t owner, const ze_event_pool_desc_t *desc, uint32_t, ze_device_handle_t *,
                            ze_event_pool_handle_t *handle) {
  core::Call call(__func__);
  FIND(Context, context, owner);
  REQUIRE_STYPE(desc, EVENT_POOL_DESC);
  auto pool = std::make_shared<Pool>();
  pool->join(context);
  pool->host_visible = desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
  pool->taken.resize(desc->count);
  *handle = core::add<ze_event_pool_handle_t>("event pool", pool);
  return ok;
}

ze_result_t eventPoolDestroy(ze_event_pool_handle_t handle) {
  core::Call call(__func__);
  FIND(Pool, pool, handle);
  REQUIRE(pool->children == 0, "the pool still has %ld events", pool->children);
  core::remove<Pool>(handle)->leave();
  return ok;
}

ze_result_t eventCreate(ze_event_pool_handle_t from, const ze_event_desc_t *desc, ze_event_handle_t *handle) {
  core::Call call(__func__);
  FIND(Pool, pool, from);
  REQUIRE_STYPE(desc, EVENT_DESC);
  REQUIRE(desc->index < pool->taken.size() && !pool->taken[desc->index], "index %u is not vacant", desc->index);
  auto event = std::make_shared<Event>();
  event->join(pool);
  pool->taken[event->index = desc->index] = true;
  event->host_scope = pool->host_visible && desc->signal & ZE_EVENT_SCOPE_FLAG_HOST;
  *handle = core::add<ze_event_handle_t>("event", event);
  return ok;
}

#define FIND_IDLE_EVENT(event, handle) \
  FIND(Event, event, handle);          \
  REQUIRE(!event->signals && !event->waits, "a list has still to signal the event or to wait for it")
#define FIND_HOST_EVENT(event, handle) \
  FIND(Event, event, handle);          \
  REQUIRE(event->host_scope, "the event, or the work before it, is not visible to the host")

ze_result_t eventDestroy(ze_event_handle_t handle) {
  core::Call call(__func__);
  FIND_IDLE_EVENT(event, handle);
  event->parent->taken[event->index] = false;
  core::remove<Event>(handle)->leave();
  return ok;
}

ze_result_t eventHostReset(ze_event_handle_t handle) {
  core::Call call(__func__);
  FIND_IDLE_EVENT(event, handle);
  event->released = false, event->releaser = {};
  return ok;
}

ze_result_t eventHostSignal(ze_event_handle_t handle) {
  core::Call call(__func__);
  FIND_HOST_EVENT(event, handle);
  event->release();
  return ok;
}

ze_result_t eventQueryStatus(ze_event_handle_t handle) {
  core::Call call(__func__);
  FIND_HOST_EVENT(event, handle);
  core::poll(event->releaser);
  return event->released ? ok : ZE_RESULT_NOT_READY;
}

ze_result_t eventHostSynchronize(ze_event_handle_t handle, uint64_t nanoseconds) {
  core::Call call(__func__);
  FIND_HOST_EVENT(event, handle);
  auto start = std::chrono::steady_clock::now();
  core::wait_until([&] {
    std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    return event->open() || uint64_t(waited.count()) >= nanoseconds;
  });
  return event->released ? ok : ZE_RESULT_NOT_READY;
}

// The point after each engine's latest wait. An engine that waits runs nothing that any of its lists appends later.
auto &engine_waits = *new std::map<std::tuple<int, uint32_t, uint32_t>, core::Mark>;

// Level Zero 1.7 has this flag, and Debian's header is older.
constexpr ze_command_queue_flags_t flag_in_order = ZE_BIT(1);

struct List : core::Object, Child<Context> {
  ze_device_handle_t device_handle;
  ze_command_queue_desc_t desc;
  core::StreamPtr main;
  std::vector<core::Mark> loose;  // unless it is in order, the commands since the last barrier, each on its own stream

  core::Mark &engine_wait() { return engine_waits[{device, desc.ordinal, desc.index}]; }

  core::StreamPtr new_stream() const {
    auto stream = std::make_shared<core::Stream>();
    stream->device = device;
    return stream;
  }

  bool reaches(const core::Block &b) const {
    return b.owner == owner && (b.place != core::Place::device || connected(device, b.device));
  }

  // Runs the loose commands last first, which shows a missing barrier.
  void gather() {
    for (; !loose.empty(); loose.pop_back()) core::enqueue_wait(main, loose.back());
  }

  bool idle() const { return core::passed(core::mark(main)) && std::all_of(loose.begin(), loose.end(), core::passed); }
};

// What the functions that append have in common.
struct Command {
  ze_event_handle_t signal;
  uint32_t wait_count;
  ze_event_handle_t *waits;
  bool blocks_later = false;

  ze_result_t append(List &list, const std::function<bool(const core::StreamPtr &)> &enqueue = nullptr) const {
    bool loose = !blocks_later && !(list.desc.flags & flag_in_order);
    auto stream = loose ? list.new_stream() : list.main;
    if (loose) core::enqueue_wait(stream, core::mark(list.main));
    core::enqueue_wait(stream, list.engine_wait());
    for (uint32_t i = 0; i < wait_count; i++) {
      FIND(Event, event, waits[i]);
      REQUIRE(event->parent->parent == list.parent, "the event is of another context");
      event->waits++;
      core::gate(stream, [event] { return event->open() && (event->waits--, true); });
      list.engine_wait() = core::mark(stream);
    }
    if (enqueue && !enqueue(stream)) return invalid;
    if (signal) {
      FIND(Event, event, signal);
      REQUIRE(event->parent->parent == list.parent, "the event is of another context");
      REQUIRE(!event->released && !event->signals, "the event has not been reset");
      event->signals++;
      core::enqueue(stream, [event] { event->signals--, event->release(); });
      event->releaser = core::mark(stream);
    }
    if (loose) list.loose.push_back(core::mark(stream));
    if (list.desc.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS) {
      core::wait(core::mark(stream));
      list.loose.clear();
    }
    return ok;
  }
};

ze_result_t listCreateImmediate(ze_context_handle_t owner, ze_device_handle_t device,
                                const ze_command_queue_desc_t *desc, ze_command_list_handle_t *handle) {
  core::Call call(__func__);
  FIND(Context, context, owner);
  REQUIRE_STYPE(desc, COMMAND_QUEUE_DESC);
  REQUIRE(desc->ordinal < group_count() && desc->index < engine_count(desc->ordinal), "there is no such engine");
  REQUIRE(!(desc->flags & flag_in_order && variant("old")), "this driver would ignore the flag for order");
  auto list = std::make_shared<List>();
  list->join(context);
  list->owner = owner, list->device = device_of(device).index, list->device_handle = device, list->desc = *desc;
  list->main = list->new_stream();
  *handle = core::add<ze_command_list_handle_t>("command list", list);
  return ok;
}

ze_result_t listDestroy(ze_command_list_handle_t handle) {
  ExclusiveCall call(__func__, handle);
  FIND(List, list, handle);
  REQUIRE(list->idle(), "the list still has work");
  core::remove<List>(handle)->leave();
  return ok;
}

ze_result_t listAppendBarrier(ze_command_list_handle_t handle, ze_event_handle_t signal, uint32_t wait_count,
                              ze_event_handle_t *waits) {
  ExclusiveCall call(__func__, handle);
  FIND(List, list, handle);
  if (wait_count == 0) list->gather();
  return Command{signal, wait_count, waits, true}.append(*list);
}

ze_result_t listAppendWaitOnEvents(ze_command_list_handle_t handle, uint32_t count, ze_event_handle_t *events) {
  ExclusiveCall call(__func__, handle);
  FIND(List, list, handle);
  return Command{nullptr, count, events, true}.append(*list);
}

ze_result_t listAppendMemoryCopy(ze_command_list_handle_t handle, void *dst, const void *src, size_t bytes,
                                 ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits) {
  ExclusiveCall call(__func__, handle);
  FIND(List, list, handle);
  auto to = core::locate(dst, bytes), from = core::locate(src, bytes);
  for (auto &r : {to, from}) REQUIRE(r && (r.pageable() || list->reaches(*r.block)), "the memory is out of reach");
  REQUIRE(to.data + bytes <= from.data || from.data + bytes <= to.data, "the regions overlap");
  // Intel's driver may stage pageable memory at once.
  bool early = from.pageable() && list->desc.mode != ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  return Command{signal, wait_count, waits}.append(*list, [&](auto &stream) {
    early ? core::copy_staged(stream, to, from) : core::copy_async(stream, to, from);
    return true;
  });
}

ze_result_t listAppendMemoryFill(ze_command_list_handle_t handle, void *dst, const void *pattern, size_t pattern_bytes,
                                 size_t bytes, ze_event_handle_t signal, uint32_t wait_count,
                                 ze_event_handle_t *waits) {
  ExclusiveCall call(__func__, handle);
  FIND(List, list, handle);
  auto to = core::locate(dst, bytes);
  REQUIRE(to && !to.pageable() && list->reaches(*to.block), "the memory is out of reach");
  REQUIRE(__builtin_popcountl(pattern_bytes) == 1 && pattern_bytes <= max_pattern(list->desc.ordinal),
          "the pattern's size is not a power of two within the engine's limit");
  // Nothing says that the pattern is read at the call.
  return Command{signal, wait_count, waits}.append(*list, [&](auto &stream) {
    core::enqueue(stream, [=] {
      if (!to.check_usable()) return;
      memcpy(to.data, pattern, std::min(pattern_bytes, bytes));
      for (size_t done = pattern_bytes; done < bytes; done *= 2) memcpy(to.data + done, to.data, std::min(done, bytes - done));
    });
    return true;
  });
}

// Is one of the functions that return a fact about a list.
template <class T, T (*get)(const List &)>
ze_result_t listGet(ze_command_list_handle_t handle, T *value) {
  core::Call call("a query about a list");
  auto list = core::lookup<List>(handle);
  if (!list) return invalid;
  *value = get(*list);
  return ok;
}
ze_device_handle_t list_device(const List &list) { return list.device_handle; }
ze_context_handle_t list_context(const List &list) { return (ze_context_handle_t)list.owner; }
uint32_t list_ordinal(const List &list) { return list.desc.ordinal; }
ze_bool_t list_is_immediate(const List &) { return true; }
ze_command_queue_mode_t list_mode(const List &list) { return list.desc.mode; }

}  // namespace
