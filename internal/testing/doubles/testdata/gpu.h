// What the doubles of CUDA and HIP share. Each first defines Result and the namespace code, from its vendor's header.
//
// GOGEX_DOUBLE_QUIRKS is a list of ways in which the devices fall short: no-pools, no-waits, no-peers, no-kernels,
// no-streams, no-dma-buf, refused-dma-buf, with which only the export fails, and faults, with which every event fails.
// With refused-peers and refused-signals, enabling peer access and allocating a word to wait on fail.
// With signals-only, HIP refuses to wait on memory other than its signals, as some of its releases and settings do.
// With no-peer-atomics, the links between devices have no native atomics.
#pragma once

#include <array>

#include "gpu_capture.h"

namespace gpu __attribute__((visibility("hidden"))) {

// Block::flags. A running kernel sees others' stores to memory that is fine_grained or coherent.
enum : unsigned { from_pool = 1, sync_memops = 2, signal_memory = 4, fine_grained = 8, coherent = 16, mapped = 32 };

// Returns the stream on which work is about to be enqueued. Streams that are not non-blocking wait for the default
// stream, and it for them.
inline core::StreamPtr stream_for(void *handle) {
  if (!handle) {
    for (auto &s : core::all<core::Stream>())
      if (s->owner == current && !(s->flags & non_blocking)) core::enqueue_wait(current->default_stream, core::mark(s));
    return current->default_stream;
  }
  auto s = own<core::Stream>(handle);
  if (s && !s->divert && !(s->flags & non_blocking)) core::enqueue_wait(s, core::mark(current->default_stream));
  return s;
}

constexpr int least_priority = 0, greatest_priority = -1;

template <class Handle>
Result create_stream(Handle *handle, bool blocking, int priority) {
  if (priority < greatest_priority || priority > least_priority) return broken(code::invalid_value, "no such priority");
  if (quirk("no-streams") && core::all<core::Stream>().size() >= 2) return code::out_of_memory;
  auto s = adopt(std::make_shared<core::Stream>());
  s->flags = blocking ? 0 : non_blocking, s->queue = current->next_queue(priority);
  *handle = core::add<Handle>("stream", s);
  return code::ok;
}

inline Result destroy_stream(void *stream) {
  if (auto c = capture_of(stream)) {
    c->invalid = true;
    core::violation("a stream is destroyed while it is capturing");
    if (c->origin == core::lookup<core::Stream>(stream)) finish(c);
  }
  return destroy<core::Stream>(stream);
}

// Answers a query about a mark, or a wait for it.
inline Result outcome(core::Mark m, bool wait) {
  if (Result refusal = check_safe()) return refusal;
  if (wait) core::wait(m);
  if (!core::poll(m)) return code::not_ready;
  return quirk("faults") ? code::illegal_address : current->failure;
}

inline Result query_stream(void *stream) {
  if (Result refusal = check_not_capturing(stream)) return refusal;
  auto s = stream_for(stream);
  return s ? outcome(core::mark(s), false) : code::invalid_handle;
}

inline Result synchronize(void *stream) {
  if (Result refusal = check_not_capturing(stream)) return refusal;
  if (Result refusal = check_safe()) return refusal;
  auto s = stream_for(stream);
  return s ? (core::wait(core::mark(s)), current->failure) : code::invalid_handle;
}

inline Result synchronize_context() {
  if (Result refusal = check_no_capture()) return refusal;
  return current->wait_for_streams(), current->failure;
}

// A launch follows the earlier ones of the same executable, whatever their streams. It takes one entry of the queue.
inline Result launch_graph(void *executable, void *stream) {
  if (Result refusal = check_not_capturing(stream)) return refusal;
  auto e = own<Executable>(executable);
  auto s = stream_for(stream);
  if (!e || !s) return code::invalid_value;
  if (e->last_launch.stream != s) core::enqueue_wait(s, e->last_launch);
  core::gate(s, Replay(e->nodes));
  return e->last_launch = core::mark(s), code::ok;
}

inline Result uuid(char (&bytes)[16], int device) {
  if (!valid_device(device)) return code::invalid_device;
  memcpy(bytes, "a double's GPU ", 15);
  return bytes[15] = '0' + device, code::ok;
}

template <class Address>
Result give(Address *address, core::BlockPtr b, unsigned flags = 0) {
  if (!b) return code::out_of_memory;
  if (b->import) flags |= b->header->shared_flags;
  else if (b->header) b->header->shared_flags = flags & fine_grained;
  adopt(b)->flags = flags;
  *address = (Address)b->base;
  return code::ok;
}

template <class Address>
Result allocate(Address *address, size_t bytes, core::Place place, unsigned flags = 0) {
  if (bytes == 0) return broken(code::invalid_value, "an allocation is empty");
  if (flags & signal_memory && quirk("refused-signals")) return code::out_of_memory;
  if (Result refusal = check_safe()) return refusal;
  return give(address, core::allocate(current->device, bytes, place), flags);
}

template <class Address>
Result allocate_async(Address *address, size_t bytes, void *stream) {
  if (quirk("no-pools")) return broken(code::not_supported, "the device has no pools");
  if (Result refusal = check_not_capturing(stream)) return refusal;  // the double has no nodes that allocate
  auto s = stream_for(stream);
  return s ? give(address, core::allocate_async(s, bytes), from_pool) : code::invalid_handle;
}

// Drains the context first, as both vendors do, unless the memory is from a pool.
inline Result release(uintptr_t address, core::Place place, bool imported = false) {
  auto b = core::block_at(address);
  if (b && place == core::Place::device && (b->place == core::Place::managed || b->flags & signal_memory))
    place = b->place;
  if (!(b = core::block_to_free(address, place, imported))) return code::invalid_value;
  if (b->owner != current) return broken(code::invalid_context, "the memory is not of this thread's context or device");
  if (Result refusal = check_safe()) return refusal;
  if (!(b->flags & from_pool)) drain();
  return core::release(b), current->failure;
}

inline Result release_async(uintptr_t address, void *stream) {
  if (Result refusal = check_not_capturing(stream)) return refusal;
  auto s = stream_for(stream);
  auto b = core::block_to_free(address);
  if (!s || !b) return code::invalid_value;
  if (!(b->flags & from_pool)) return broken(code::invalid_value, "the memory is not from a pool");
  return core::release_async(s, b), code::ok;
}

template <class Address>
bool address_range(Address *base, size_t *bytes, Address address) {
  auto b = core::block_at(address);
  if (b) *base = (Address)b->base, *bytes = b->bytes;
  return bool(b);
}

inline Result set_sync_memops(const void *value, uintptr_t address) {
  auto b = core::block_at(address);
  if (!b || *(const unsigned *)value != 1) return broken(code::invalid_value, "SYNC_MEMOPS is set wrongly");
  if (b->flags & (from_pool | mapped)) return code::not_supported;
  return b->flags |= sync_memops, code::ok;
}

// Pageable memory is read at the call, whatever the stream has yet to do, and written late. A graph keeps only
// its address.
inline Result copy(uintptr_t dst, uintptr_t src, size_t bytes, void *stream) {
  auto s = stream_for(stream);
  auto to = core::locate(dst, bytes), from = core::locate(src, bytes);
  if (!s || !to || !from) return code::invalid_value;
  from.pageable() && !s->divert ? core::copy_staged(s, to, from) : core::copy_async(s, to, from);
  return code::ok;
}

template <class T>
Result fill(uintptr_t dst, T value, size_t count, void *stream) {
  if (dst % sizeof value) return broken(code::invalid_value, "the address is not aligned for the value");
  auto s = stream_for(stream);
  auto to = core::device_range(dst, count * sizeof value);
  if (!s || !to) return code::invalid_value;
  core::enqueue(s, [=] {
    if (to.check_usable()) std::fill_n((T *)to.data, count, value);
  });
  return code::ok;
}

inline Result memory_info(size_t *free, size_t *total) {
  return *total = core::memory_limit, *free = *total - core::heap.used[current->device], code::ok;
}

// Finds a word that a stream can wait on or write. CUDA takes any memory that the device has mapped. HIP documents
// only its signals, but does it with a kernel, and so takes what a running kernel sees change.
inline core::Range stream_word(uintptr_t address) {
  auto word = core::locate(address, sizeof(uint64_t));
  if (word && !word.pageable() && address % word.bytes == 0 &&
      (word.block->flags & (signal_memory | fine_grained | coherent) || (code::is_cuda && word.on_device())))
    return word;
  return core::violation("a stream cannot wait on or write this memory"), core::Range{};
}

// HIP does not capture these two: it would run them at once, outside the graph.
inline Result check_word_call(void *stream) { return code::is_cuda ? code::ok : check_not_capturing(stream); }

inline Result wait_at_least(void *stream, uintptr_t address, uint64_t value) {
  if (quirk("no-waits")) return broken(code::not_supported, "the device cannot wait for a value");
  if (Result refusal = check_word_call(stream)) return refusal;
  auto s = stream_for(stream);
  auto word = stream_word(address);
  if (!s || !word) return code::invalid_value;
  if (!code::is_cuda && quirk("signals-only") && !(word.block->flags & signal_memory)) return code::invalid_value;
  core::gate(s, [=] {
    if (!word.check_usable()) return true;
    uint64_t now = __atomic_load_n((uint64_t *)word.data, __ATOMIC_ACQUIRE);
    return code::is_cuda ? int64_t(now - value) >= 0 : now >= value;
  });
  return code::ok;
}

inline Result write_value(void *stream, uintptr_t address, uint64_t value) {
  if (quirk("no-waits")) return broken(code::not_supported, "the device cannot write a value");
  if (Result refusal = check_word_call(stream)) return refusal;
  auto s = stream_for(stream);
  auto word = stream_word(address);
  if (!s || !word) return code::invalid_value;
  core::enqueue(s, [=] {
    if (word.check_usable()) __atomic_store_n((uint64_t *)word.data, value, __ATOMIC_RELEASE);
  });
  return code::ok;
}

template <class Handle>
Result create_event(Handle *handle) {
  return *handle = core::add<Handle>("event", adopt(std::make_shared<Event>())), code::ok;
}

// A record is an entry of the queue, so another stream's wait can hold it up.
inline Result record(void *event, void *stream) {
  auto e = own<Event>(event);
  auto s = stream_for(stream);
  if (!e || !s) return code::invalid_handle;
  if ((e->capture = capture_of(s))) return e->nodes = e->capture->ends[s], code::ok;
  core::enqueue(s, [] {});
  return e->mark = core::mark(s), code::ok;
}

inline Result query(void *event, bool wait) {
  auto e = own<Event>(event);
  if (!e) return code::invalid_handle;
  if (e->capture) return e->capture->spoil(captured_event, "the event was last recorded in a capture");
  return outcome(e->mark, wait);
}

inline Result wait_event(void *stream, void *event, unsigned flags) {
  auto e = core::find<Event>(event);
  auto s = stream_for(stream);
  if (flags) return broken(code::invalid_value, "the flags are not 0");
  if (!e || !s) return code::invalid_handle;
  return e->capture || s->divert ? wait_in_capture(s, *e) : (core::enqueue_wait(s, e->mark), code::ok);
}

inline Result can_access_peer(int *can, int device, int peer) {
  if (!valid_device(device) || !valid_device(peer)) return code::invalid_device;
  return *can = device != peer && !quirk("no-peers"), code::ok;
}

// Both vendors refuse the question for a device and itself.
inline Result has_peer_atomics(int *has, int device, int peer) {
  if (!valid_device(device) || !valid_device(peer) || device == peer) return code::invalid_device;
  return *has = !quirk("no-peer-atomics"), code::ok;
}

inline Result enable_peer(Context *peer, unsigned flags) {
  if (!peer || flags || peer->device == current->device || quirk("no-peers"))
    return broken(code::invalid_device, "this peer access is not possible");
  if (quirk("refused-peers")) return code::out_of_memory;
  return current->peers.insert(peer).second ? code::ok : code::peer_already_enabled;
}

// Peer access does not cover pools, nor what the peer has imported.
inline bool reaches(const core::Block &b) {
  if (b.place == core::Place::pinned) return true;  // all devices share one address space
  if (b.flags & mapped) return true;  // core::locate has checked its access
  return b.owner == current || (b.flags & from_pool ? b.device == current->device
                                                    : !b.import && current->peers.count(b.owner));
}

// Any address gives the handle of its whole allocation.
template <class Handle>
Result export_memory(Handle *handle, uintptr_t address) {
  static_assert(sizeof(Handle) == sizeof(core::IpcHandle));
  auto b = core::block_at(address);
  if (!b || b->fd < 0 || b->flags & from_pool) return code::invalid_value;
  core::IpcHandle made = core::export_handle(*b);
  return memcpy(handle, &made, sizeof made), code::ok;
}

template <class Address, class Handle>
Result import_memory(Address *address, const Handle &handle) {
  core::IpcHandle given;
  memcpy(&given, &handle, sizeof given);
  if (given.exporter == getpid()) return code::invalid_context;
  if (Result refusal = check_safe()) return refusal;
  drain();
  for (auto &[base, b] : core::heap.blocks)
    if (b->import && b->device == current->device && b->header->exporter == given.exporter &&
        b->header->serial == given.serial)
      return broken(code::invalid_value, "the handle is open on this device already");
  auto b = core::import_handle(current->device, given);
  return b ? give(address, b) : code::invalid_value;
}

struct Module;

struct Function {
  Module *module;
  std::string name;
  bool loaded = !code::is_cuda;  // HIP loads a module whole

  void load() {
    if (!loaded) drain();
    loaded = true;
  }
};

struct Module : core::Object {
  std::string text;
  void *library = nullptr;  // of a program's own source, as the double of HIP has compiled it
  std::deque<Function> functions;

  Function &function(const std::string &name) {
    for (auto &f : functions)
      if (f.name == name) return f;
    return functions.push_back({this, name}), functions.back();
  }
};

template <class Handle>
Result load_module(Handle *handle, const char *text) {
  if (Result refusal = check_safe()) return refusal;
  drain();
  auto m = adopt(std::make_shared<Module>());
  m->text = text;
  return *handle = core::add<Handle>("module", m), code::ok;
}

inline Result unload_module(void *module) {
  if (Result refusal = check_safe()) return refusal;
  return drain(), destroy<Module>(module);
}

// The module has the function if its text has the declaration.
template <class Handle>
Result get_function(Handle *handle, void *module, const char *name, const std::string &declaration) {
  auto m = own<Module>(module);
  if (!m) return code::invalid_handle;
  if (m->text.find(declaration) == std::string::npos) return code::not_found;
  Function &function = m->function(name);
  return function.load(), *handle = (Handle)&function, code::ok;
}

struct Shape {
  unsigned blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes;

  uint64_t all_threads() const { return uint64_t(blocks) * blocks_y * blocks_z * threads * threads_y * threads_z; }

  // Returns a thread's index, its block's, the size of a block and that of the grid, each in x, y and z.
  std::array<unsigned, 12> place(uint64_t thread) const {
    std::array<unsigned, 12> p{0, 0, 0, 0, 0, 0, threads, threads_y, threads_z, blocks, blocks_y, blocks_z};
    for (int i = 0; i < 6; i++) p[i] = thread % p[6 + i], thread /= p[6 + i];
    return p;
  }
};

// With the quirk small-blocks, every kernel needs so many registers that it has fewer.
inline int most_threads() { return quirk("small-blocks") ? 256 : 1024; }

inline Function *find_function(void *handle) {
  for (auto &m : core::all<Module>())
    for (auto &function : m->functions)
      if (&function == handle && m->owner == current) return &function;
  return core::violation("the function is not loaded in this thread's context or device"), nullptr;
}

// Returns the function, loaded, if the launch is one that the double can make.
inline const Function *check_launch(void *handle, Shape shape, void **parameters, void **extra) {
  uint64_t block = uint64_t(shape.threads) * shape.threads_y * shape.threads_z;
  if (!shape.all_threads() || block > uint64_t(most_threads()) || shape.threads_z > 64 || shape.blocks >> 31 ||
      shape.blocks_y > 65535 || shape.blocks_z > 65535 || shape.shared_bytes || !parameters || extra)
    return core::violation("the launch is not within the limits, with its parameters in an array"), nullptr;
  auto function = find_function(handle);
  if (!function) return nullptr;
  if (function->name.rfind("gogex_", 0) == 0 && shape.all_threads() != uint64_t(shape.blocks) * shape.threads)
    return core::violation("the runtime's kernels have one dimension"), nullptr;
  return function->load(), function;
}

inline Result launch_reduction(const core::Kernel &kernel, Shape shape, void *stream, void **parameters) {
  auto s = stream_for(stream);
  return s && core::launch(s, kernel, core::kernel_args(kernel, parameters), uint64_t(shape.blocks) * shape.threads, reaches)
             ? code::ok
             : code::invalid_value;
}

}  // namespace gpu
