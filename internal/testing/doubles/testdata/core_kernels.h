// Runs the reduction kernels' own source on the host.
#pragma once

#include <utility>

#include "core_stream.h"

#define GOGEX_HOST
#pragma GCC visibility push(hidden)
#include "../../../device/kernels/reduce.h"
#pragma GCC visibility pop

namespace core __attribute__((visibility("hidden"))) {

constexpr int kernel_pointers = 17, kernel_parameters = 20;

struct KernelArgs {
  uintptr_t pointers[kernel_pointers];  // the destination, then the sources
  uint64_t elements;
  uint32_t sources, op;
};

// Returns the size that a launch must give a parameter.
constexpr size_t parameter_bytes(int index) { return index <= kernel_pointers ? 8 : 4; }

inline void set_parameter(KernelArgs &args, int index, const void *value) {
  void *scalars[] = {&args.elements, &args.sources, &args.op};
  memcpy(index < kernel_pointers ? &args.pointers[index] : scalars[index - kernel_pointers], value,
         parameter_bytes(index));
}

// Reads an array of pointers to the parameters, as CUDA and HIP take them.
inline KernelArgs kernel_args(void *const *parameters) {
  KernelArgs args;
  for (int i = 0; i < kernel_parameters; i++) set_parameter(args, i, parameters[i]);
  return args;
}

struct Kernel {
  const char *name;
  size_t element_bytes;
  void (*run_thread)(const KernelArgs &);  // whose pointers the host can follow
};

template <class T, class... Rest, size_t... source>
void call_kernel(void (*kernel)(T *, Rest...), const KernelArgs &a, std::index_sequence<source...>) {
  kernel((T *)a.pointers[0], (const T *)a.pointers[1 + source]..., a.elements, a.sources, a.op);
}

#define CORE_KERNEL(type, bytes)                                                             \
  {"gogex_reduce_" #type, bytes, [](const KernelArgs &args) {                                \
     call_kernel(gogex_reduce_##type, args, std::make_index_sequence<kernel_pointers - 1>()); \
   }}

// Returns the kernel of that name, or null.
inline const Kernel *find_kernel(const char *name) {
  static const Kernel kernels[] = {
      CORE_KERNEL(int8, 1),    CORE_KERNEL(int16, 2),   CORE_KERNEL(int32, 4),   CORE_KERNEL(int64, 8),
      CORE_KERNEL(uint8, 1),   CORE_KERNEL(uint16, 2),  CORE_KERNEL(uint32, 4),  CORE_KERNEL(uint64, 8),
      CORE_KERNEL(float32, 4), CORE_KERNEL(float64, 8), CORE_KERNEL(float16, 2), CORE_KERNEL(bfloat16, 2),
  };
  for (auto &kernel : kernels)
    if (strcmp(kernel.name, name) == 0) return &kernel;
  return nullptr;
}

// Enqueues a launch. It returns false, with a violation, if a device would fault. `reaches` may refuse a block, such
// as one of a peer to which access has not been enabled.
inline bool launch(const StreamPtr &s, const Kernel &kernel, KernelArgs args, uint64_t threads,
                   const std::function<bool(const Block &)> &reaches = nullptr) {
  if (threads == 0 || args.sources == 0 || args.sources >= kernel_pointers || args.elements > memory_limit) {
    violation("a launch has %lu threads, %u sources and %lu elements", threads, args.sources, args.elements);
    return false;
  }
  std::vector<Range> ranges;
  for (uint32_t i = 0; i <= args.sources; i++) {
    uintptr_t address = args.pointers[i];
    Range r = locate(address, args.elements * kernel.element_bytes);
    if (r.pageable() || address % kernel.element_bytes != 0 || (reaches && !reaches(*r.block))) {
      violation("the kernel's pointer %u, %#lx, is misaligned or out of the device's reach", i, address);
      return false;
    }
    args.pointers[i] = (uintptr_t)r.data;
    ranges.push_back(r);
  }
  enqueue(s, [=] {
    for (auto &r : ranges)
      if (!r.check_usable()) return;
    gogex_threads = threads;
    for (uint64_t thread = 0; thread < std::min(threads, args.elements); thread++) {
      gogex_thread = thread;
      kernel.run_thread(args);
    }
  });
  return true;
}

}  // namespace core
