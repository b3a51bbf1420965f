// Runs the kernels' own source on the host. Those here never wait, so one thread does the work of the whole grid.
#pragma once

#include <array>

#include "core_stream.h"

#define GOGEX_HOST
#pragma GCC visibility push(hidden)
#include "../../../device/kernels/kernels.h"
#pragma GCC visibility pop

namespace core __attribute__((visibility("hidden"))) {

// The words of a kernel's struct, which are its parameters in SPIR-V.
constexpr size_t most_parameters = sizeof(gogex_reduction) / 8;
using KernelArgs = std::array<uint64_t, most_parameters>;

// What a kernel touches through one of its pointers.
struct Access {
  size_t bytes, alignment;
};

struct Kernel {
  const char *name;
  size_t pointers, parameters;                        // the pointers come first
  std::vector<Access> (*accesses)(const KernelArgs &);  // through the first pointers; none if the arguments are wrong
  void (*run)(const KernelArgs &);                    // whose pointers the host can follow
};

template <class T>
T as_struct(const KernelArgs &args) {
  T t;
  return memcpy(&t, args.data(), sizeof t), t;
}

template <size_t element_bytes>
std::vector<Access> reduction_accesses(const KernelArgs &args) {
  auto r = as_struct<gogex_reduction>(args);
  if (r.count == 0 || r.count > gogex_max_sources || r.bytes % element_bytes != 0) return {};
  return std::vector<Access>(1 + r.count, {r.bytes, element_bytes});
}

inline std::vector<Access> copy_accesses(const KernelArgs &args) {
  auto c = as_struct<gogex_guarded>(args);
  return {{c.bytes, 1}, {c.bytes, 1}, {8, 8}};
}

#define CORE_REDUCTION(op, type, T, ...)                                                        \
  {"gogex_reduce_" #op "_" #type, 1 + gogex_max_sources, most_parameters, reduction_accesses<sizeof(T)>, \
   [](const KernelArgs &args) { gogex_reduce_##op##_##type(as_struct<gogex_reduction>(args)); }},

// Returns the kernel of that name, or null.
inline const Kernel *find_kernel(const char *name) {
  static const Kernel kernels[] = {
      {"gogex_guarded_copy", 3, sizeof(gogex_guarded) / 8, copy_accesses,
       [](const KernelArgs &args) { gogex_guarded_copy(as_struct<gogex_guarded>(args)); }},
      GOGEX_FOLDS(CORE_REDUCTION)
  };
  for (auto &kernel : kernels)
    if (strcmp(kernel.name, name) == 0) return &kernel;
  return nullptr;
}

// Reads an array of pointers to the parameters, as CUDA and HIP take them. The struct is the only one.
inline KernelArgs kernel_args(const Kernel &kernel, void *const *parameters) {
  KernelArgs args{};
  return memcpy(args.data(), parameters[0], 8 * kernel.parameters), args;
}

// May refuse a block, such as one of a peer to which access has not been enabled.
using Reach = std::function<bool(const Block &)>;

// Is locate for a kernel's pointer. The range is false, with a violation, if a device would fault.
inline Range kernel_range(uintptr_t address, Access access, const Reach &reaches) {
  Range r = locate(address, access.bytes);
  if (!r.pageable() && address % access.alignment == 0 && reaches(*r.block)) return r;
  return violation("the kernel's pointer %#lx is misaligned or out of the device's reach", address), Range{};
}

inline bool check_usable(const std::vector<Range> &ranges) {
  return std::all_of(ranges.begin(), ranges.end(), [](auto &r) { return r.check_usable(); });
}

// Enqueues a launch. It returns false, with a violation, if a device would fault.
inline bool launch(const StreamPtr &s, const Kernel &kernel, KernelArgs args, uint64_t threads, const Reach &reaches) {
  auto accesses = kernel.accesses(args);
  if (threads == 0 || accesses.empty()) return violation("%s has no threads, or wrong arguments", kernel.name), false;
  std::vector<Range> ranges;
  for (size_t i = 0; i < accesses.size(); i++) {
    if (!ranges.emplace_back(kernel_range(args[i], accesses[i], reaches))) return false;
    args[i] = (uintptr_t)ranges[i].data;
  }
  enqueue_kernel(s, [=, run = kernel.run] {
    gogex_place = {0, 1, 0, 1};
    if (check_usable(ranges)) run(args);
    return true;
  });
  return true;
}

}  // namespace core
