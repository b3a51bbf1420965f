// Modules and kernels. A launch runs the source of one of the runtime's kernels, and interprets any other.
#pragma once

#include <bitset>

#include "spirv.h"
#include "ze_list.h"

namespace {

struct Log : core::Object {
  std::string text;
};

ze_result_t logGetString(ze_module_build_log_handle_t handle, size_t *bytes, char *text) {
  core::Call call(__func__);
  FIND(Log, log, handle);
  if (text) snprintf(text, *bytes, "%s", log->text.c_str());
  return *bytes = log->text.size() + 1, ok;
}

ze_result_t logDestroy(ze_module_build_log_handle_t handle) {
  core::Call call(__func__);
  return core::remove<Log>(handle) ? ok : invalid;
}

struct Module : core::Object, Child<Context> {
  long children = 0;
  std::set<std::string> names;
  bool uses_fp64 = false;
  std::vector<uint32_t> words;

  bool parse(const uint8_t *code, size_t bytes) {
    constexpr uint32_t magic = 0x07230203, header_words = 5, op_entry_point = 15, op_capability = 17, float64 = 10;
    words.resize(bytes / 4);
    memcpy(words.data(), code, words.size() * 4);
    if (bytes % 4 || words.size() < header_words || words[0] != magic) return false;
    for (size_t at = header_words, length; at < words.size(); at += length) {
      length = words[at] >> 16;
      if (length == 0 || length > words.size() - at) return false;
      uint32_t op = words[at] & 0xffff;
      if (op == op_capability && words[at + 1] == float64) uses_fp64 = true;
      if (op == op_entry_point) names.insert((const char *)&words[at + 3]);
    }
    return true;
  }
};

struct Kernel : core::Object, Child<Module> {
  const core::Kernel *code = nullptr;
  std::shared_ptr<spirv::Kernel> own;  // if there is no such code
  core::KernelArgs args{};
  std::bitset<core::most_parameters> given;
  uint32_t group_size = 0, group_y = 0, group_z = 0;
};

ze_result_t moduleCreate(ze_context_handle_t owner, ze_device_handle_t device, const ze_module_desc_t *desc,
                         ze_module_handle_t *handle, ze_module_build_log_handle_t *log) {
  core::Call call(__func__);
  FIND(Context, context, owner);
  REQUIRE_STYPE(desc, MODULE_DESC);
  auto report = std::make_shared<Log>();
  if (log) *log = core::add<ze_module_build_log_handle_t>("build log", report);
  if (variant("no-compiler")) return ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE;
  auto module = std::make_shared<Module>();
  REQUIRE(desc->format == ZE_MODULE_FORMAT_IL_SPIRV && module->parse(desc->pInputModule, desc->inputSize),
          "the module is not SPIR-V");
  if (module->uses_fp64 && variant("no-fp64"))
    return report->text = "the device has no Float64", ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
  module->join(context);
  module->device = device_of(device).index;
  *handle = core::add<ze_module_handle_t>("module", module);
  return ok;
}

ze_result_t moduleDestroy(ze_module_handle_t handle) {
  core::Call call(__func__);
  FIND(Module, module, handle);
  REQUIRE(module->children == 0, "the module still has %ld kernels", module->children);
  core::remove<Module>(handle)->leave();
  return ok;
}

ze_result_t kernelCreate(ze_module_handle_t from, const ze_kernel_desc_t *desc, ze_kernel_handle_t *handle) {
  core::Call call(__func__);
  FIND(Module, module, from);
  REQUIRE_STYPE(desc, KERNEL_DESC);
  auto kernel = std::make_shared<Kernel>();
  kernel->code = core::find_kernel(desc->pKernelName);
  if (!module->names.count(desc->pKernelName)) return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
  if (!kernel->code) kernel->own = std::make_shared<spirv::Kernel>(module->words, desc->pKernelName);
  kernel->join(module);
  *handle = core::add<ze_kernel_handle_t>("kernel", kernel);
  return ok;
}

ze_result_t kernelDestroy(ze_kernel_handle_t handle) {
  ExclusiveCall call(__func__, handle);
  FIND(Kernel, kernel, handle);
  core::remove<Kernel>(handle)->leave();
  return ok;
}

ze_result_t kernelSuggestGroupSize(ze_kernel_handle_t, uint32_t global_x, uint32_t, uint32_t, uint32_t *x, uint32_t *y,
                                   uint32_t *z) {
  for (*x = max_group_size; global_x % *x != 0;) --*x;
  *y = *z = 1;
  return ok;
}

ze_result_t kernelSetGroupSize(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  ExclusiveCall call(__func__, handle);
  FIND(Kernel, kernel, handle);
  uint64_t size = uint64_t(x) * y * z;
  if (size == 0 || size > max_group_size || (kernel->code && size != x)) return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
  kernel->group_size = x, kernel->group_y = y, kernel->group_z = z;
  return ok;
}

ze_result_t kernelSetArgumentValue(ze_kernel_handle_t handle, uint32_t index, size_t bytes, const void *value) {
  ExclusiveCall call(__func__, handle);
  FIND(Kernel, kernel, handle);
  size_t wanted = kernel->own ? kernel->own->parameter_bytes(index) : index < kernel->code->parameters ? 8 : 0;
  REQUIRE(wanted && bytes == wanted && index < core::most_parameters && value,
          "there is no parameter %u of %zu bytes", index, bytes);
  kernel->args[index] = 0;
  memcpy(&kernel->args[index], value, bytes);
  kernel->given[index] = true;
  return ok;
}

ze_result_t listAppendLaunchKernel(ze_command_list_handle_t handle, ze_kernel_handle_t launched,
                                   const ze_group_count_t *groups, ze_event_handle_t signal, uint32_t wait_count,
                                   ze_event_handle_t *waits) {
  ExclusiveCall call(__func__, handle);
  FIND(List, list, handle);
  FIND(Kernel, kernel, launched);
  REQUIRE(list->desc.ordinal == compute_group, "a copy engine runs no kernels");
  REQUIRE(kernel->parent->parent == list->parent && kernel->parent->device == list->device,
          "the kernel was built for another context or device");
  if (auto own = kernel->own) {
    REQUIRE(kernel->given.count() == own->parameters() && kernel->group_size, "an argument or the group's size is missing");
    spirv::Triple size{uint64_t(groups->groupCountX) * kernel->group_size, uint64_t(groups->groupCountY) * kernel->group_y,
                       uint64_t(groups->groupCountZ) * kernel->group_z};
    std::vector<uint64_t> args(kernel->args.begin(), kernel->args.begin() + own->parameters());
    return Command{signal, wait_count, waits}.append(*list, [&](auto &stream) {
      core::enqueue_kernel(stream, [=] {
        if (!core::lookup<Kernel>(launched)) core::violation("a kernel is destroyed before it has run");
        return own->run(size, args), true;
      });
      return true;
    });
  }
  REQUIRE(kernel->given.count() == kernel->code->parameters && groups->groupCountY == 1 && groups->groupCountZ == 1,
          "an argument is missing, or the grid has more than one dimension");
  // The driver looks up every pointer, used or not.
  for (size_t i = 0; i < kernel->code->pointers; i++)
    REQUIRE(core::block_at(kernel->args[i]), "%#lx is not an allocation", kernel->args[i]);
  uint64_t threads = uint64_t(groups->groupCountX) * kernel->group_size;
  return Command{signal, wait_count, waits}.append(*list, [&](auto &stream) {
    return core::launch(stream, *kernel->code, kernel->args, threads, [&](auto &b) { return list->reaches(b); });
  });
}

}  // namespace
