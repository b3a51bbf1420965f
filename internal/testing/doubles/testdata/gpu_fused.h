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
    case TwoShot:
    case Spread:
    case AllToAllV:
    case Scatter:
    case AllGatherV:
    case AllGather: return {c.to - c.from, c.block};
    case AllToAll: return {c.size * c.block, c.size * c.block};
    case ReduceScatter: return {std::min(c.block, c.to - std::min(c.to, c.rank * c.block)) << c.partial, c.to};
    default: return {c.block, c.block};
  }
}

inline bool valid(const gogex_fuse::Call &c, Shape shape) {
  using namespace gogex_fuse;
  unsigned most = c.shape == Send || c.shape == Recv ? pair_channels : max_channels;
  return c.shape <= AllGatherV && shape.blocks == (c.shape == Gate ? 1 : c.channels) && shape.blocks <= most &&
         shape.threads <= max_threads && c.size <= max_members && c.rank < c.size && c.peer < c.size &&
         c.order <= 2 * max_members && c.control && c.failed_at && c.workspaces[c.rank];
}

// A launch's memory, whose addresses become the host's.
struct FusedMemory {
  std::vector<core::Range> ranges;

  // On HIP, a running kernel sees others' stores only in memory with the flag `live`.
  template <class T>
  bool translate(T *&pointer, core::Access access, unsigned live = 0) {
    if (!pointer) return true;
    auto &r = ranges.emplace_back(core::kernel_range((uintptr_t)pointer, access, reaches));
    if (!r) return false;
    if (live && (r.on_device() != (live == fine_grained) || !(code::is_cuda || r.block->flags & live)))
      return core::violation("a kernel cannot wait on %p", (void *)pointer), false;
    return pointer = (T *)r.data, true;
  }

  bool translate(gogex_fuse::Control *&control) { return translate(control, {sizeof *control, 8}, coherent); }

  // Translates what the parameters of all the kernels have.
  template <class Call>
  bool translate_common(Call &c) {
    using namespace gogex_fuse;
    bool ok = translate(c.failed_at, {8, 8}, coherent);
    for (size_t member = 0; ok && member < c.size; member++)
      ok = translate(c.workspaces[member], {fifos_at + c.size * pair_channels * fifo_stride, 16}, fine_grained);
    return ok;
  }

  Result enqueue(const core::StreamPtr &s, Shape shape, std::function<void()> kernel) {
    core::enqueue_kernel(s, [shape, kernel, ranges = ranges, grid = std::shared_ptr<core::Grid>()]() mutable {
      if (!core::check_usable(ranges)) return true;
      if (!grid) grid = std::make_shared<core::Grid>(shape.blocks, std::min(shape.threads, fused_threads), kernel);
      return grid->step();
    });
    return code::ok;
  }
};

inline Result launch_group(Shape shape, const core::StreamPtr &s, void *parameter) {
  using namespace gogex_fuse;
  GroupCall g;
  memcpy(&g, parameter, sizeof g);
  FusedMemory m;
  bool ok = g.size <= max_members && g.rank < g.size && g.mode <= ToTables && m.translate_common(g);
  unsigned blocks = 0;
  for (Lane &l : g.lanes) {
    blocks += l.blocks;
    ok = ok && l.blocks <= pair_channels && l.halves <= max_halves && m.translate(l.control) &&
         (g.mode == FromTables || l.first + l.halves <= inline_halves);
  }
  for (Half &h : g.halves) ok = ok && m.translate(h.data, {h.bytes, 1});
  if (!ok || blocks != shape.blocks || blocks * shape.threads > max_channels * max_threads)
    return broken(code::invalid_value, "a group's grid or lanes are wrong");
  return m.enqueue(s, shape, [=] { gogex_fused_group(g); });
}

// The errand's addresses are checked when the kernel runs, as only then has the host written them.
inline Result launch_relay(const core::StreamPtr &s, void *parameter) {
  gogex_relayed c;
  memcpy(&c, parameter, sizeof c);
  FusedMemory m;
  if (!m.translate(c.errand, {sizeof *c.errand, 8})) return code::invalid_value;
  core::enqueue_kernel(s, [=, context = current]() mutable {
    if (!core::check_usable(m.ranges)) return true;
    gogex_fuse::Errand e = *c.errand;
    auto callers = std::exchange(current, context);
    const bool ok = m.translate(e.dst, {e.bytes, 1}) && m.translate(e.src, {e.bytes, 1}) && core::check_usable(m.ranges);
    current = callers, gogex_place = {0, 1, 0, 1};
    if (ok) gogex_fused_relay({&e});
    return true;
  });
  return code::ok;
}

inline Result launch_fused(const std::string &name, Shape shape, void *stream, void **parameters) {
  using namespace gogex_fuse;
  auto s = stream_for(stream);
  if (!s) return code::invalid_handle;
  if (name == "gogex_fused_group") return launch_group(shape, s, parameters[0]);
  if (name == "gogex_fused_relay") return launch_relay(s, parameters[0]);
  const bool has_parts = name == "gogex_fused_parts";
  PartsCall p;
  Call &c = p.call;
  memcpy(&p, parameters[0], has_parts ? sizeof p : sizeof c);
  if (!valid(c, shape) || has_parts != (c.shape >= AllToAllV))
    return broken(code::invalid_value, "the fused kernel's grid or scalars are wrong");

  FusedMemory m;
  auto [dst_bytes, src_bytes] = fused_extents(c);
  if (!m.translate(c.dst, {dst_bytes, 1}) || !m.translate(c.src, {src_bytes, 1}) || !m.translate(c.control) || !m.translate_common(c))
    return code::invalid_value;
  return m.enqueue(s, shape, [=] { has_parts ? gogex_fused_parts(p) : gogex_fused(p.call); });
}

}  // namespace gpu
