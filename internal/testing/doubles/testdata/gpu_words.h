// Runs the words kernel's own source, once its addresses have been checked.
#pragma once

#include <utility>

#include "gpu.h"

namespace gpu __attribute__((visibility("hidden"))) {

inline const std::string words_kernel = "gogex_words";

inline Result launch_words(Shape shape, void *stream, void **parameters) {
  using namespace gogex_await;
  auto s = stream_for(stream);
  if (!s) return code::invalid_handle;
  Call c;
  memcpy(&c, parameters[0], sizeof c);
  if (c.mode > SignalSum || shape.blocks != 1 || shape.threads > 512 || !c.mailbox || !c.claimed)
    return broken(code::invalid_value, "the words kernel's grid or scalars are wrong");

  std::vector<core::Range> ranges;
  auto translate = [&](auto *&pointer, bool on_device) {
    if (!pointer) return true;
    auto &r = ranges.emplace_back(core::kernel_range((uintptr_t)pointer, {sizeof *pointer, 8}, reaches));
    if (!r) return false;
    if (r.on_device() != on_device || !(on_device || code::is_cuda || r.block->flags & coherent))
      return core::violation("a kernel cannot wait on %p", (void *)pointer), false;
    return pointer = (std::remove_reference_t<decltype(pointer)>)r.data, true;
  };
  if (!(translate(c.slot, false) && translate(c.failed_at, false) && translate(c.mailbox, false) && translate(c.claimed, true)))
    return code::invalid_value;
  core::Range word;
  if (c.word) {
    if (!translate(c.word, true)) return code::invalid_value;
    word = ranges.back(), ranges.pop_back();
    if (word.block->header && word.block->header->device != current->device) {
      if (!code::is_cuda && !(word.block->flags & fine_grained))
        return broken(code::invalid_value, "a running kernel may not see a peer's store to coarse-grained memory");
      if (c.mode == SignalSum && quirk("no-peer-atomics"))
        return broken(code::invalid_value, "the link to the peer has no atomics");
    }
  }
  core::enqueue_kernel(s, [=, context = current, grid = std::shared_ptr<core::Grid>()]() mutable {
    // A replay that has been refused leaves its word alone.
    if (!core::check_usable(ranges) || (word && !(c.replayed && c.slot->refused) && !word.check_usable())) return true;
    if (!grid) grid = std::make_shared<core::Grid>(1, std::min(shape.threads, 3u), [c] { gogex_words(c); });
    Context *before = std::exchange(current, context);
    bool ended = grid->step();
    return current = before, ended;
  });
  return code::ok;
}

}  // namespace gpu

// After a violation the kernel works on memory of no consequence.
inline gogex_address gogex_await::follow(u64 address, u64 bytes) {
  core::Range r = core::kernel_range(address, {bytes, 1}, gpu::reaches);
  return r && r.check_usable() ? r.data : new char[bytes]();
}
