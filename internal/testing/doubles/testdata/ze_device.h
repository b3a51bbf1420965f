// The driver, its devices and contexts.
#pragma once

#include <level_zero/ze_ddi.h>

#include "core.h"

namespace {

constexpr ze_result_t ok = ZE_RESULT_SUCCESS, invalid = ZE_RESULT_ERROR_INVALID_ARGUMENT;

// Counts a broken rule and fails the call, unless the condition holds.
#define REQUIRE(condition, ...) \
  if (!(condition)) return core::violation(__VA_ARGS__), invalid
#define REQUIRE_STYPE(s, type) REQUIRE((s)->stype == ZE_STRUCTURE_TYPE_##type, "the stype is not " #type)
// Declares a variable for the object that has the handle, or fails the call.
#define FIND(Type, name, handle)        \
  auto name = core::find<Type>(handle); \
  if (!name) return invalid

// Reports whether GOGEX_DOUBLE_ZE names a way to differ from a current device. ze.cc lists them.
bool variant(const char *name) {
  const char *all = getenv("GOGEX_DOUBLE_ZE");
  return all && strstr(all, name);
}

// Answers a call that gives a count, and then that many items.
template <class T, class Fill>
ze_result_t enumerate(uint32_t have, uint32_t *count, T *items, Fill fill) {
  bool asks_count = *count == 0 || !items;
  if (asks_count || *count > have) *count = have;
  for (uint32_t i = 0; !asks_count && i < *count; i++) fill(items[i], i);
  return ok;
}

struct Device {
  int index, tile;  // the tile is 0 for the whole device, and otherwise counts from 1
};
constexpr int tiles = 2;
Device all_devices[core::devices][1 + tiles] = {{{0, 0}, {0, 1}, {0, 2}}, {{1, 0}, {1, 1}, {1, 2}}};

Device &device_of(ze_device_handle_t handle) { return *(Device *)handle; }
bool connected(int a, int b) { return a == b || !variant("no-peers"); }

enum Group : uint32_t { compute_group, copy_group };
uint32_t group_count() { return variant("no-copy-engine") ? 1 : 2; }
uint32_t engine_count(uint32_t group) { return group == compute_group && !variant("one-compute-engine") ? 4 : 1; }

constexpr uint32_t max_group_size = 128;
constexpr size_t max_pattern(uint32_t group) { return group == compute_group ? 4 : 1; }
constexpr uint64_t max_allocation = core::memory_limit / 2;

struct Context : core::Object {
  long children = 0;
};

// Keeps its context, or its pool or module, from being destroyed.
template <class Parent>
struct Child {
  std::shared_ptr<Parent> parent;
  void join(std::shared_ptr<Parent> p) { (parent = std::move(p))->children++; }
  void leave() { parent->children--; }
};

ze_result_t init(ze_init_flags_t) { return ok; }

ze_result_t driverGet(uint32_t *count, ze_driver_handle_t *drivers) {
  return enumerate(1, count, drivers, [](auto &driver, uint32_t) { driver = (ze_driver_handle_t)&all_devices; });
}

ze_result_t driverGetApiVersion(ze_driver_handle_t, ze_api_version_t *version) {
  *version = variant("old") ? ZE_API_VERSION_1_3 : (ze_api_version_t)ZE_MAKE_VERSION(1, 17);
  return ok;
}

ze_result_t driverGetProperties(ze_driver_handle_t, ze_driver_properties_t *p) {
  *p = {p->stype, p->pNext, {}, 1};
  return ok;
}

ze_result_t driverGetExtensionProperties(ze_driver_handle_t, uint32_t *count, ze_driver_extension_properties_t *all) {
  return enumerate(1, count, all, [](auto &extension, uint32_t) {
    strcpy(extension.name, ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME);
    extension.version = ZE_RELAXED_ALLOCATION_LIMITS_EXP_VERSION_CURRENT;
  });
}

ze_result_t deviceGet(ze_driver_handle_t, uint32_t *count, ze_device_handle_t *handles) {
  return enumerate(variant("no-devices") ? 0 : core::devices, count, handles,
                   [](auto &handle, uint32_t i) { handle = (ze_device_handle_t)&all_devices[i][0]; });
}

ze_result_t deviceGetSubDevices(ze_device_handle_t parent, uint32_t *count, ze_device_handle_t *handles) {
  Device &d = device_of(parent);
  return enumerate(variant("tiles") && !d.tile ? tiles : 0, count, handles,
                   [&](auto &handle, uint32_t i) { handle = (ze_device_handle_t)&all_devices[d.index][1 + i]; });
}

ze_result_t deviceGetProperties(ze_device_handle_t handle, ze_device_properties_t *p) {
  core::Call call(__func__);
  REQUIRE_STYPE(p, DEVICE_PROPERTIES);
  Device &d = device_of(handle);
  *p = {p->stype, p->pNext, ZE_DEVICE_TYPE_GPU};
  p->flags = d.tile ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0;
  p->maxMemAllocSize = max_allocation;
  p->uuid = {{0xd0, uint8_t(d.index), uint8_t(d.tile)}};
  snprintf(p->name, sizeof p->name, "Level Zero double %d", d.index);
  return ok;
}

ze_result_t deviceGetComputeProperties(ze_device_handle_t, ze_device_compute_properties_t *p) {
  core::Call call(__func__);
  REQUIRE_STYPE(p, DEVICE_COMPUTE_PROPERTIES);
  *p = {p->stype, p->pNext, max_group_size, max_group_size, max_group_size, max_group_size, ~0u, ~0u, ~0u};
  return ok;
}

// A device has two memories, as one with two tiles does.
ze_result_t deviceGetMemoryProperties(ze_device_handle_t, uint32_t *count, ze_device_memory_properties_t *all) {
  core::Call call(__func__);
  return enumerate(2, count, all, [](auto &memory, uint32_t) {
    if (memory.stype != ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES) core::violation("a memory has a wrong stype");
    memory.totalSize = core::memory_limit / 2;
  });
}

ze_result_t deviceGetModuleProperties(ze_device_handle_t, ze_device_module_properties_t *p) {
  core::Call call(__func__);
  REQUIRE_STYPE(p, DEVICE_MODULE_PROPERTIES);
  *p = {p->stype, p->pNext, ZE_MAKE_VERSION(1, 2)};
  p->fp32flags = ZE_DEVICE_FP_FLAG_INF_NAN | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST;
  if (!variant("no-fp64")) {
    p->flags = ZE_DEVICE_MODULE_FLAG_FP64;
    p->fp64flags = p->fp32flags | ZE_DEVICE_FP_FLAG_DENORM;
  }
  if (!variant("no-denormals")) p->fp32flags |= ZE_DEVICE_FP_FLAG_DENORM;
  return ok;
}

ze_result_t deviceGetGroupProperties(ze_device_handle_t, uint32_t *count, ze_command_queue_group_properties_t *all) {
  core::Call call(__func__);
  return enumerate(group_count(), count, all, [](auto &group, uint32_t ordinal) {
    if (group.stype != ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES) core::violation("a group has a wrong stype");
    group.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    if (ordinal == compute_group) group.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    group.maxMemoryFillPatternSize = max_pattern(ordinal);
    group.numQueues = engine_count(ordinal);
  });
}

ze_result_t deviceCanAccessPeer(ze_device_handle_t device, ze_device_handle_t peer, ze_bool_t *can) {
  *can = connected(device_of(device).index, device_of(peer).index);
  return ok;
}

ze_result_t contextCreate(ze_driver_handle_t, const ze_context_desc_t *desc, ze_context_handle_t *handle) {
  core::Call call(__func__);
  REQUIRE_STYPE(desc, CONTEXT_DESC);
  *handle = core::add<ze_context_handle_t>("context", std::make_shared<Context>());
  return ok;
}

ze_result_t contextDestroy(ze_context_handle_t handle) {
  core::Call call(__func__);
  FIND(Context, context, handle);
  REQUIRE(context->children == 0, "the context still has %ld objects", context->children);
  core::remove<Context>(handle);
  return ok;
}

}  // namespace
