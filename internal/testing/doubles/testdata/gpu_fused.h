// Runs the fused kernel's own source, once its addresses have been checked.
#pragma once

#include "gpu.h"

namespace gpu __attribute__((visibility("hidden"))) {

inline bool is_fused(const std::string &name) { return name.rfind("gogex_fused", 0) == 0; }

// Few threads keep a launch cheap. The PTX interpreter runs blocks of other sizes.
constexpr unsigned fused_threads = 4;

// Returns the bytes of Dst and of Src.
inline std::pair<size_t, size_t> fused_extents(const gogex_fuse::Call &c) {
  using namespace gogex_fuse;
  switch (c.shape) {
    case AllGather: return {c.to - c.from, c.block};
    case AllToAll: return {c.size * c.block, c.size * c.block};
    case ReduceScatter: return {std::min(c.block, c.to - std::min(c.to, c.rank * c.block)) << c.partial, c.to};
    default: return {c.block, c.block};
  }
}

inline bool valid(const gogex_fuse::Call &c, Shape shape) {
  using namespace gogex_fuse;
  unsigned most = c.shape == Send || c.shape == Recv ? pair_channels : max_channels;
  return c.shape <= Recv && shape.blocks == (c.shape == Gate ? 1 : c.channels) && shape.blocks <= most &&
         shape.threads <= max_threads && c.size <= max_members && c.rank < c.size && c.peer < c.size &&
         c.order <= 2 * max_members && c.control && c.failed_at && c.workspaces[c.rank];
}

inline Result launch_fused(const std::string &, Shape shape, void *stream, void **parameters) {
  using namespace gogex_fuse;
  auto s = stream_for(stream);
  if (!s) return code::invalid_handle;
  Call c;
  memcpy(&c, parameters[0], sizeof c);
  if (!valid(c, shape)) return broken(code::invalid_value, "the fused kernel's grid or scalars are wrong");

  std::vector<core::Range> ranges;
  // On HIP, a running kernel sees others' stores only in memory with the flag `live`.
  auto translate = [&](auto *&pointer, core::Access access, unsigned live = 0) {
    if (!pointer) return true;
    auto &r = ranges.emplace_back(core::kernel_range((uintptr_t)pointer, access, reaches));
    if (!r) return false;
    if (live && (r.on_device() != (live == fine_grained) || !(code::is_cuda || r.block->flags & live)))
      return core::violation("a kernel cannot wait on %p", (void *)pointer), false;
    return pointer = (std::remove_reference_t<decltype(pointer)>)r.data, true;
  };
  auto [dst_bytes, src_bytes] = fused_extents(c);
  bool ok = translate(c.dst, {dst_bytes, 1}) && translate(c.src, {src_bytes, 1}) &&
            translate(c.control, {sizeof(Control), 8}, coherent) && translate(c.failed_at, {8, 8}, coherent);
  for (size_t member = 0; ok && member < c.size; member++)
    ok = translate(c.workspaces[member], {fifos_at + c.size * pair_channels * fifo_stride, 16}, fine_grained);
  if (!ok) return code::invalid_value;

  core::enqueue_kernel(s, [=, grid = std::shared_ptr<core::Grid>()]() mutable {
    if (!core::check_usable(ranges)) return true;
    if (!grid) grid = std::make_shared<core::Grid>(shape.blocks, std::min(shape.threads, fused_threads), [c] { gogex_fused(c); });
    return grid->step();
  });
  return code::ok;
}

}  // namespace gpu
