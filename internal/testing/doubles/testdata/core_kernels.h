// Runs the kernels' own source on the host. Those here never wait, so one thread does the work of the whole grid.
#pragma once

#include <algorithm>
#include <array>

#include "core_stream.h"

#define GOGEX_HOST
#pragma GCC visibility push(hidden)
#include "../../../device/kernels/kernels.h"
#pragma GCC visibility pop

namespace core __attribute__((visibility("hidden"))) {

// The words of a kernel's struct, which are its parameters in SPIR-V.
constexpr size_t most_parameters = std::max(sizeof(gogex_reduction), sizeof(gogex_pieces)) / 8;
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

// The list is read here, at the launch, to learn how far the pieces reach.
inline std::vector<Access> pieces_accesses(const KernelArgs &args) {
  auto p = as_struct<gogex_pieces>(args);
  if (p.bytes == 0 || p.count == 0 || p.lane_bits > 5) return {};
  size_t last_entry = p.first + p.count - 1, dst = 0, src = 0;
  for (auto &dim : p.dims) last_entry /= std::max<size_t>(dim.count, 1);
  Access list = p.listed ? Access{16 * (last_entry + 1), 8} : Access{1, 1};
  if (p.listed) {
    Range r = locate((uintptr_t)p.list, list.bytes);
    if (r.pageable()) return {};
    p.list = r.data;
  }
  for (size_t i = 0; i < p.count; i++) {
    auto at = gogex_find_piece(&p, p.first + i);
    if (int64_t(at.dst) < 0 || int64_t(at.src) < 0) return {};
    dst = std::max(dst, at.dst + p.bytes), src = std::max(src, at.src + p.bytes);
  }
  return {{dst, 1}, {src, 1}, list, p.number ? Access{8, 8} : Access{1, 1}};
}

#define CORE_REDUCTION(op, type, T, ...)                                                        \
  {"gogex_reduce_" #op "_" #type, 1 + gogex_max_sources, sizeof(gogex_reduction) / 8, reduction_accesses<sizeof(T)>, \
   [](const KernelArgs &args) { gogex_reduce_##op##_##type(as_struct<gogex_reduction>(args)); }},

// Returns the kernel of that name, or null.
inline const Kernel *find_kernel(const char *name) {
  static const Kernel kernels[] = {
      {"gogex_guarded_copy", 3, sizeof(gogex_guarded) / 8, copy_accesses,
       [](const KernelArgs &args) { gogex_guarded_copy(as_struct<gogex_guarded>(args)); }},
      {"gogex_copy_pieces", 4, sizeof(gogex_pieces) / 8, pieces_accesses,
       [](const KernelArgs &args) { gogex_copy_pieces(as_struct<gogex_pieces>(args)); }},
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
