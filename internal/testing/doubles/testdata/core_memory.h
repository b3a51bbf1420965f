// Device memory is a memfd. Callers get addresses that fault; the double works through a second mapping.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "core_state.h"

namespace core __attribute__((visibility("hidden"))) {

// The bytes that each device has. Pinned and managed memory have as many again.
constexpr size_t memory_limit = size_t(2) << 30;

// Registered memory is the caller's own, pinned.
enum class Place { device, pinned, managed, registered };

// The start of a memfd, which the data follows at header_bytes.
struct Header {
  uint64_t bytes, serial;
  pid_t exporter;
  int device;
  unsigned shared_flags;  // for the double's use: what importers know of the memory
  std::atomic<bool> freed;
  std::atomic<pid_t> importers[256];  // 0 if vacant
  std::atomic<pid_t> turns[8];        // by device: the process whose kernels run on it, or 0
};
static_assert(devices <= 8);
constexpr size_t header_bytes = 64 << 10;  // a multiple of every page size

// One allocation or import.
struct Block : Object {
  Place place = Place::device;
  uintptr_t base = 0;  // as callers know it
  size_t bytes = 0;
  char *data = nullptr;  // as the double reaches it
  bool usable = true;    // false once freed, and until a stream passes its allocation
  unsigned flags = 0;    // for the double's use

  int fd = -1;  // of device memory that this process allocated
  Header *header = nullptr;
  std::atomic<pid_t> *import = nullptr;  // this process's place among the importers, if it is one

  // Reports whether work may use count bytes from an offset that is in the block.
  virtual bool holds(size_t offset, size_t count) const { return count <= bytes - offset; }

  ~Block() override {
    if (header) {
      munmap(header, header_bytes + bytes);
      munmap((void *)base, bytes + header_bytes);
    } else if (data && place != Place::registered) {
      munmap(data, bytes);
    }
    if (fd >= 0) close(fd);
  }
};
using BlockPtr = std::shared_ptr<Block>;

struct Heap {
  std::map<uintptr_t, BlockPtr> blocks;  // by base
  size_t used[devices + 1] = {};         // the last is the host's
  uint64_t last_serial = 0;
};
inline Heap &heap = *new Heap;

inline size_t &used_by(const Block &b) { return heap.used[b.place == Place::device ? b.device : devices]; }

inline const char *noun(const Block &b) {
  return b.import ? "import" : b.place == Place::device ? "device allocation" : "host allocation";
}

inline BlockPtr enter(BlockPtr b) {
  count_live(noun(*b), 1);
  return heap.blocks[b->base] = b;
}

inline bool map_device_memory(Block &b, int fd) {
  void *shared = mmap(nullptr, header_bytes + b.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (shared == MAP_FAILED) return false;
  // The excess keeps one block's end from being another's base.
  void *faulting = mmap(nullptr, b.bytes + header_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (faulting == MAP_FAILED) {
    munmap(shared, header_bytes + b.bytes);
    return false;
  }
  b.header = (Header *)shared;
  b.data = (char *)shared + header_bytes;
  b.base = (uintptr_t)faulting;
  return true;
}

// Allocates at least one byte, or returns null if memory is exhausted. The memory is not zeroed.
inline BlockPtr allocate(int device, size_t bytes, Place place = Place::device) {
  auto b = std::make_shared<Block>();
  b->device = device, b->bytes = bytes, b->place = place;
  if (bytes == 0 || bytes > memory_limit - used_by(*b)) return nullptr;
  if (place == Place::device) {
    b->fd = memfd_create("gogex-double", MFD_CLOEXEC);
    if (b->fd < 0 || ftruncate(b->fd, header_bytes + bytes) != 0 || !map_device_memory(*b, b->fd)) return nullptr;
    b->header->bytes = bytes, b->header->serial = ++heap.last_serial;
    b->header->exporter = getpid(), b->header->device = device;
  } else {
    void *host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED) return nullptr;
    b->data = (char *)host, b->base = (uintptr_t)host;
  }
  // Soiling only the ends keeps large allocations cheap.
  size_t soiled = std::min<size_t>(bytes, 64 << 10);
  memset(b->data, 0xa5, soiled);
  memset(b->data + bytes - soiled, 0xa5, soiled);
  used_by(*b) += bytes;
  return enter(b);
}

// Pins the caller's own memory, until release.
inline BlockPtr register_host(int device, void *host, size_t bytes) {
  auto b = std::make_shared<Block>();
  b->device = device, b->bytes = bytes, b->place = Place::registered;
  b->data = (char *)host, b->base = (uintptr_t)host;
  return enter(b);
}

// Returns the block that contains an address, or null.
template <class Address>
BlockPtr block_at(Address address) {
  auto after = heap.blocks.upper_bound((uintptr_t)address);
  if (after == heap.blocks.begin()) return nullptr;
  BlockPtr b = std::prev(after)->second;
  return (uintptr_t)address - b->base < b->bytes ? b : nullptr;
}

// Frees a block or closes an import, at once: a vendor whose free waits for work must wait first.
inline void release(const BlockPtr &b) {
  if (!heap.blocks.erase(b->base)) return violation("%#lx is freed twice", b->base);
  count_live(noun(*b), -1);
  b->usable = false;
  if (b->import) return b->import->store(0);
  if (b->place != Place::registered) used_by(*b) -= b->bytes;
  if (!b->header) return;
  b->header->freed = true;
  for (auto &importer : b->header->importers)
    if (pid_t pid = importer; pid && kill(pid, 0) == 0)
      violation("%#lx is freed while process %d has it open", b->base, pid);
}

// Returns the block of the given place that starts at an address, for release. Else it is null, and a violation.
template <class Address>
BlockPtr block_to_free(Address address, Place place = Place::device, bool imported = false) {
  BlockPtr b = block_at(address);
  if (b && b->base == (uintptr_t)address && b->place == place && bool(b->import) == imported) return b;
  violation("%#lx is not the start of live memory that this call gives back", (uintptr_t)address);
  return nullptr;
}

// Bytes that a call names. It is false if they are not valid.
struct Range {
  BlockPtr block;  // null for pageable host memory
  char *data = nullptr;
  size_t bytes = 0;

  explicit operator bool() const { return data; }
  bool pageable() const { return !block; }
  bool on_device() const { return block && block->place == Place::device; }
  // Is for work that is about to touch the bytes.
  bool check_usable() const {
    if (pageable() || block->usable) return true;
    violation("work uses %#lx after it is freed, or before it is allocated", block->base);
    return false;
  }
};

// Finds bytes in any memory. An unknown address is taken for pageable. To overrun a block is a violation.
template <class Address>
Range locate(Address address, size_t bytes) {
  BlockPtr b = block_at(address);
  if (!b) return {nullptr, (char *)(uintptr_t)address, bytes};
  size_t offset = (uintptr_t)address - b->base;
  if (b->holds(offset, bytes)) return {b, b->data + offset, bytes};
  violation("%zu bytes at offset %zu overrun an allocation of %zu", bytes, offset, b->bytes);
  return {};
}

// Is locate for what must be device memory.
template <class Address>
Range device_range(Address address, size_t bytes) {
  Range r = locate(address, bytes);
  if (r.on_device()) return r;
  if (r || !address) violation("%#lx is not device memory", (uintptr_t)address);
  return {};
}

// Is locate for what must be host memory, pinned or not.
template <class Address>
Range host_range(Address address, size_t bytes) {
  Range r = locate(address, bytes);
  if (address && !r.on_device()) return r;
  violation("%#lx is not host memory", (uintptr_t)address);
  return {};
}

// Names a whole allocation. Every byte counts, so one that is passed wrongly does not open.
struct IpcHandle {
  pid_t exporter;
  int fd;
  uint64_t serial;
  unsigned char pattern[48];
};
static_assert(sizeof(IpcHandle) == 64);

inline IpcHandle make_handle(pid_t exporter, int fd, uint64_t serial) {
  IpcHandle h{exporter, fd, serial, {}};
  for (size_t i = 0; i < sizeof h.pattern; i++) h.pattern[i] = 0x80 + i;
  return h;
}

// Needs b.fd >= 0. A vendor that passes descriptors hands out a dup of b.fd instead.
inline IpcHandle export_handle(const Block &b) { return make_handle(getpid(), b.fd, b.header->serial); }

// Maps the allocation behind a descriptor, which it does not keep, until release. The block's header has the device
// that the memory is on. It returns null if fd is not a live allocation, and with a violation if it is our own.
inline BlockPtr import_fd(int device, int fd) {
  struct stat file;
  if (fstat(fd, &file) != 0 || file.st_size <= (off_t)header_bytes) return nullptr;
  auto b = std::make_shared<Block>();
  b->device = device, b->bytes = file.st_size - header_bytes;
  if (!map_device_memory(*b, fd) || b->header->bytes != b->bytes || b->header->freed) return nullptr;
  if (b->header->exporter == getpid()) {
    violation("a handle is opened in the process that made it");
    return nullptr;
  }
  for (auto &importer : b->header->importers) {
    if (pid_t vacant = 0; importer.compare_exchange_strong(vacant, getpid())) {
      b->import = &importer;
      return enter(b);
    }
  }
  return nullptr;
}

// Is import_fd for a handle.
inline BlockPtr import_handle(int device, const IpcHandle &h) {
  IpcHandle intact = make_handle(h.exporter, h.fd, h.serial);
  if (memcmp(&h, &intact, sizeof h) != 0) {
    violation("the IPC handle is damaged");
    return nullptr;
  }
  int fd = open(("/proc/" + std::to_string(h.exporter) + "/fd/" + std::to_string(h.fd)).c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return nullptr;
  BlockPtr b = import_fd(device, fd);
  close(fd);
  if (!b || b->header->serial == h.serial) return b;
  release(b);  // the descriptor now belongs to a later allocation
  return nullptr;
}

// Returns this process's import of a handle, or null.
inline BlockPtr imported(const IpcHandle &h) {
  for (auto &[base, b] : heap.blocks)
    if (b->import && b->header->exporter == h.exporter && b->header->serial == h.serial) return b;
  return nullptr;
}

}  // namespace core
