// Memory that is created in chunks and mapped to reserved addresses, for CUDA and HIP. A chunk is a memfd, which starts
// with a Label. A reservation's addresses fault, and the double works through a shadow of them.
//
// With the quirk refused-imports, only the first chunk can be imported.
#pragma once

#include "gpu.h"

namespace vmm __attribute__((visibility("hidden"))) {

using gpu::broken, gpu::current, gpu::mapped, gpu::quirk, gpu::valid_device;

constexpr size_t granularity = 2 << 20;
constexpr int pinned = 1, on_device = 1, descriptor = 1, read_write = 3;  // as both vendors number them

struct Label {
  char magic[8];
  uint64_t bytes;
  int device;
};
constexpr char magic[8] = "a chunk";

struct Chunk : core::Object {
  int fd = -1, handle_types = 0;
  size_t bytes = 0;
  uintptr_t handle = 0;
  long references = 0;  // apart from its mappings
  ~Chunk() override { close(fd); }
};

struct Reservation {
  char *base, *shadow;
  size_t bytes;
  ~Reservation() { munmap(shadow, bytes), munmap(base, bytes + 2 * granularity); }
  uintptr_t start() const { return (uintptr_t(base) + granularity - 1) / granularity * granularity; }
};

struct Mapping;
inline std::shared_ptr<Mapping> mapping_at(uintptr_t address);

struct Mapping : core::Block {
  std::shared_ptr<Chunk> chunk;
  std::shared_ptr<Reservation> reservation;
  int access[core::devices] = {};
  ~Mapping() override { data = nullptr; }  // which is the reservation's

  // Work may run on into the next mapping. It needs access to each, whatever peer access is enabled.
  bool holds(size_t offset, size_t count) const override {
    if (current && access[current->device] != read_write)
      return core::violation("device %d has no access to the mapping at %#lx", current->device, base), false;
    if (count <= bytes - offset) return true;
    auto next = mapping_at(base + bytes);
    return next && next->reservation == reservation && next->holds(0, count - (bytes - offset));
  }
};

inline std::shared_ptr<Mapping> mapping_at(uintptr_t address) {
  return std::dynamic_pointer_cast<Mapping>(core::block_at(address));
}

inline auto &chunks = *new std::map<uintptr_t, std::shared_ptr<Chunk>>;  // those that have references, by handle
inline auto &reservations = *new std::map<uintptr_t, std::shared_ptr<Reservation>>;

template <class Handle>
Result refer(Handle *handle, const std::shared_ptr<Chunk> &c) {
  if (!c->handle) c->handle = core::state.last_handle += 16;
  c->references++, chunks[c->handle] = c, core::count_live("reference to a chunk", 1);
  return *handle = (Handle)c->handle, code::ok;
}

inline std::shared_ptr<Chunk> find_chunk(uintptr_t handle) {
  if (chunks.count(handle)) return chunks[handle];
  return core::violation("the chunk %#lx is released or made up", handle), nullptr;
}

inline Result release(uintptr_t handle) {
  auto c = find_chunk(handle);
  if (!c) return code::invalid_value;
  if (--c->references == 0) chunks.erase(handle);
  return core::count_live("reference to a chunk", -1), code::ok;
}

// Is CUmemAllocationProp, and HIP's since version 6.
struct Properties {
  int type, handle_types, location_type, device;
};

template <class Handle>
Result create(Handle *handle, size_t bytes, const Properties &p, unsigned long long flags) {
  if (flags || p.type != pinned || p.location_type != on_device || !valid_device(p.device) || p.handle_types & ~descriptor)
    return broken(code::invalid_value, "the double has no such chunks");
  if (!bytes || bytes % granularity) return broken(code::invalid_value, "the size is not a multiple of the granularity");
  auto c = std::make_shared<Chunk>();
  c->device = p.device, c->bytes = bytes, c->handle_types = p.handle_types;
  c->fd = memfd_create("gogex-chunk", MFD_CLOEXEC);
  Label label{{}, bytes, p.device};
  memcpy(label.magic, magic, sizeof magic);
  if (ftruncate(c->fd, core::header_bytes + bytes) != 0 || pwrite(c->fd, &label, sizeof label, 0) < 0)
    return code::out_of_memory;
  return refer(handle, c);
}

// No vendor promises that a child does not inherit the descriptor.
inline Result export_chunk(void *out, uintptr_t handle, int type, unsigned long long flags) {
  auto c = find_chunk(handle);
  if (!c || flags || type != descriptor) return broken(code::invalid_value, "the export is not of a descriptor");
  if (!(c->handle_types & type)) return code::invalid_value;
  return (*(int *)out = dup(c->fd)) < 0 ? code::out_of_memory : code::ok;
}

template <class Handle>
Result import_chunk(Handle *handle, intptr_t fd, int type) {
  Label label;
  if (type != descriptor || fd != int(fd) || pread(fd, &label, sizeof label, 0) != sizeof label ||
      memcmp(label.magic, magic, sizeof magic) != 0)
    return broken(code::invalid_value, "this is not the descriptor of a chunk");
  if (static bool imported = false; std::exchange(imported, true) && quirk("refused-imports")) return code::out_of_memory;
  auto c = std::make_shared<Chunk>();
  c->device = label.device, c->bytes = label.bytes, c->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  return c->fd < 0 ? code::out_of_memory : refer(handle, c);
}

template <class Address>
Result reserve(Address *address, size_t bytes, size_t alignment, unsigned long long flags) {
  if (flags || !bytes || bytes % granularity || alignment & (alignment - 1) || alignment > granularity)
    return broken(code::invalid_value, "the size, alignment or flags of the reservation are wrong");
  auto addresses = [](size_t n) {
    return (char *)mmap(nullptr, n, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  };
  std::shared_ptr<Reservation> r(new Reservation{addresses(bytes + 2 * granularity), addresses(bytes), bytes});
  if (r->base == MAP_FAILED || r->shadow == MAP_FAILED) return code::out_of_memory;
  reservations[r->start()] = r, core::count_live("reservation", 1);
  return *address = (Address)r->start(), code::ok;
}

inline bool any_mapped(uintptr_t address, size_t bytes) {
  auto next = core::heap.blocks.lower_bound(address);
  return core::block_at(address) || (next != core::heap.blocks.end() && next->first - address < bytes);
}

inline Result free_addresses(uintptr_t address, size_t bytes) {
  if (!reservations.count(address) || reservations[address]->bytes != bytes || any_mapped(address, bytes))
    return broken(code::invalid_value, "this is not a whole reservation with nothing mapped");
  return reservations.erase(address), core::count_live("reservation", -1), code::ok;
}

inline Result map(uintptr_t address, size_t bytes, size_t offset, uintptr_t handle, unsigned long long flags) {
  auto c = find_chunk(handle);
  if (!c || flags || offset || bytes != c->bytes || address % granularity)
    return broken(code::invalid_value, "the mapping is not of a whole chunk, at a multiple of the granularity");
  auto after = reservations.upper_bound(address);
  auto r = after == reservations.begin() ? nullptr : std::prev(after)->second;
  if (!r || address + bytes > r->start() + r->bytes || any_mapped(address, bytes))
    return broken(code::invalid_value, "the addresses are not reserved, or are mapped already");
  auto m = std::make_shared<Mapping>();
  m->device = c->device, m->base = address, m->bytes = bytes, m->flags = mapped, m->chunk = c, m->reservation = r;
  m->data = r->shadow + (address - r->start());
  if (mmap(m->data, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, c->fd, core::header_bytes) == MAP_FAILED)
    return code::out_of_memory;
  return core::heap.blocks[address] = m, core::count_live("mapping", 1), code::ok;
}

// Returns the mappings of which a range consists. If it is anything else there are none, and that is a violation.
inline std::vector<std::shared_ptr<Mapping>> whole_mappings(uintptr_t address, size_t bytes) {
  std::vector<std::shared_ptr<Mapping>> found;
  for (uintptr_t at = address; at < address + bytes; at += found.back()->bytes) {
    auto m = mapping_at(at);
    if (!m || m->base != at || at + m->bytes > address + bytes) {
      found.clear();
      break;
    }
    found.push_back(m);
  }
  if (found.empty()) core::violation("the range does not consist of whole mappings");
  return found;
}

// It does not wait: work that comes later finds the memory gone.
inline Result unmap(uintptr_t address, size_t bytes) {
  auto found = whole_mappings(address, bytes);
  if (!code::is_cuda && found.size() > 1) return broken(code::invalid_value, "HIP unmaps one mapping at a time");
  for (auto &m : found) m->usable = false, core::heap.blocks.erase(m->base), core::count_live("mapping", -1);
  return found.empty() ? code::invalid_value : code::ok;
}

template <class Description>
Result set_access(uintptr_t address, size_t bytes, const Description *wanted, size_t count) {
  auto found = whole_mappings(address, bytes);
  for (auto &m : found) {
    for (auto w = wanted; w < wanted + count; w++) {
      if (int(w->location.type) != on_device || !valid_device(w->location.id))
        return broken(code::invalid_value, "the location is not a device's number");
      if (w->location.id != m->device && quirk("no-peers")) return code::invalid_device;
      m->access[w->location.id] = w->flags;
    }
  }
  return found.empty() || !count ? code::invalid_value : code::ok;
}

template <class Location>
Result get_access(unsigned long long *flags, const Location *location, uintptr_t address) {
  if (int(location->type) != on_device || !valid_device(location->id))
    return broken(code::invalid_value, "the location is not a device's number");
  auto m = mapping_at(address);
  return m ? (*flags = m->access[location->id], code::ok) : code::invalid_value;
}

template <class Handle>
Result retain(Handle *handle, uintptr_t address, bool counted = true) {
  auto m = mapping_at(address);
  if (!m) return code::invalid_value;
  return counted ? refer(handle, m->chunk) : (*handle = (Handle)m->chunk->handle, code::ok);
}

}  // namespace vmm
