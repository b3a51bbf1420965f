// A double of Cambricon's libcnrt.so, written from the public descriptions of CNRT 6. No compiler has checked it
// against the vendor's header.
#include <utility>

#include "core.h"

namespace {

enum Status {
  Success = 0,
  NotReady = 1,
  DeviceInvalid = 100005,
  ArgsInvalid = 100006,
  SysNoMem = 100010,
  InvalidResourceHandle = 100014,
  QueueFailed = 100060,
  NoMem = 100100,
  WrongDevice = 632006,
  DirectionInvalid = 632013,
  Busy = 632014,
};
enum Direction { HostToDev, DevToDev, DevToHost, HostToHost, PeerToPeer };

struct Queue : core::Stream {
  bool failed = false;
};
using QueuePtr = std::shared_ptr<Queue>;

thread_local int current = 0;
thread_local Status last_error = Success;
bool fail_next_copy = false;

Status fail(Status status) { return last_error = status; }

// Releases differ in what they call pending work, so the double takes turns.
Status not_ready() {
  static bool old_release = false;
  return fail((old_release = !old_release) ? Busy : NotReady);
}

bool valid(int device) { return device >= 0 && device < core::devices; }

template <class T>
std::shared_ptr<T> on_current(std::shared_ptr<T> object) {
  if (!object || object->device == current) return object;
  core::violation("what belongs to device %d is used while device %d is current", object->device, current);
  return nullptr;
}

template <class T>
std::shared_ptr<T> make() {
  auto object = std::make_shared<T>();
  object->device = current;
  return object;
}

// A null handle is the default queue, of which each thread has one for each device.
QueuePtr queue_of(void *handle) {
  if (handle) return on_current(core::find<Queue>(handle));
  static auto &defaults = *new std::map<std::pair<pid_t, int>, QueuePtr>;
  QueuePtr &queue = defaults[{gettid(), current}];
  return queue ? queue : queue = make<Queue>();
}

Status check_copy(const core::Range &to, const core::Range &from, int direction) {
  if (!to || !from || to.bytes == 0) return fail(ArgsInvalid);
  Direction actual = !to.on_device()                          ? (from.on_device() ? DevToHost : HostToHost)
                     : !from.on_device()                      ? HostToDev
                     : to.block->device == from.block->device ? DevToDev
                                                              : PeerToPeer;
  if (direction != actual) {
    core::violation("a copy in direction %d is said to have %d", actual, direction);
    return fail(DirectionInvalid);
  }
  return actual == PeerToPeer || on_current(to.on_device() ? to.block : from.block) ? Success : fail(WrongDevice);
}

Status allocate(void **out, size_t bytes, core::Place place, Status exhausted) {
  if (bytes == 0) return fail(ArgsInvalid);
  auto block = core::allocate(current, bytes, place);
  if (!block) return fail(exhausted);
  *out = (void *)block->base;
  return Success;
}

Status release(void *address, core::Place place, bool imported) {
  auto block = on_current(core::block_to_free(address, place, imported));
  if (!block) return fail(ArgsInvalid);
  core::release(block);
  return Success;
}

// An IPC handle is as wide as a pointer.
struct PackedHandle {
  uint64_t exporter : 22, fd : 20, serial : 22;
};

}  // namespace

extern "C" {

// Makes the next asynchronous copy fail when its queue reaches it.
void gogex_double_fail_next_copy() {
  core::Call call(__func__);
  fail_next_copy = true;
}

const char *cnrtGetErrorStr(int status) {
  switch (status) {
    case NoMem: return "out of device memory";
    case SysNoMem: return "out of host memory";
    case QueueFailed: return "a task in the queue failed";
    default: return "the call was refused";
  }
}

Status cnrtGetLastError() { return std::exchange(last_error, Success); }

Status cnrtGetDeviceCount(unsigned *count) { return *count = core::devices, Success; }

Status cnrtGetDevice(int *device) { return *device = current, Success; }

Status cnrtSetDevice(int device) { return valid(device) ? (current = device, Success) : fail(ArgsInvalid); }

Status cnrtGetPeerAccessibility(unsigned *can, int device, int peer) {
  if (!valid(device) || !valid(peer)) return fail(DeviceInvalid);
  *can = device != peer;
  return Success;
}

Status cnrtDeviceGetPCIBusId(char *id, int capacity, int device) {
  if (!valid(device)) return fail(DeviceInvalid);
  return snprintf(id, capacity, "0000:%02x:00.0", 0x1a + device) < capacity ? Success : fail(ArgsInvalid);
}

Status cnrtSyncDevice() {
  core::Call call(__func__);
  core::wait_device(current);
  return Success;
}

Status cnrtMalloc(void **out, size_t bytes) {
  core::Call call(__func__);
  return allocate(out, bytes, core::Place::device, NoMem);
}

Status cnrtHostMalloc(void **out, size_t bytes) {
  core::Call call(__func__);
  return allocate(out, bytes, core::Place::pinned, SysNoMem);
}

Status cnrtFree(void *address) {
  core::Call call(__func__);
  return release(address, core::Place::device, false);
}

Status cnrtFreeHost(void *address) {
  core::Call call(__func__);
  return release(address, core::Place::pinned, false);
}

Status cnrtAcquireMemHandle(PackedHandle *out, void *base) {
  core::Call call(__func__);
  auto block = on_current(core::block_to_free(base));
  if (!block) return fail(ArgsInvalid);
  if (block->flags++) return core::violation("an allocation's handle is asked for twice"), fail(ArgsInvalid);
  auto handle = core::export_handle(*block);
  *out = {uint64_t(handle.exporter), uint64_t(handle.fd), handle.serial};
  return Success;
}

Status cnrtMapMemHandle(void **out, PackedHandle packed, int flags) {
  core::Call call(__func__);
  auto handle = core::make_handle(packed.exporter, packed.fd, packed.serial);
  if (flags != 0 || core::imported(handle)) return core::violation("flags, or a second mapping"), fail(ArgsInvalid);
  auto block = core::import_handle(current, handle);
  if (!block) return fail(ArgsInvalid);
  block->device = block->header->device;
  *out = (void *)block->base;
  return Success;
}

Status cnrtUnMapMemHandle(void *address) {
  core::Call call(__func__);
  return release(address, core::Place::device, true);
}

Status cnrtMemGetInfo(size_t *free, size_t *total) {
  core::Call call(__func__);
  return *total = core::memory_limit, *free = *total - core::heap.used[current], Success;
}

Status cnrtMemset(void *address, int byte, size_t bytes) {
  core::Call call(__func__);
  auto range = core::device_range(address, bytes);
  if (!range || bytes == 0 || !on_current(range.block)) return fail(ArgsInvalid);
  core::fill_async(queue_of(nullptr), range, byte);
  return Success;
}

Status cnrtMemcpy(void *dst, void *src, size_t bytes, int direction) {
  core::Call call(__func__);
  auto to = core::locate(dst, bytes), from = core::locate(src, bytes);
  if (Status status = check_copy(to, from, direction)) return status;
  core::copy_synchronous(queue_of(nullptr), to, from);
  return Success;
}

Status cnrtMemcpyAsync_V3(void *dst, void *src, size_t bytes, void *handle, int direction) {
  core::Call call(__func__);
  auto queue = queue_of(handle);
  if (!queue) return fail(InvalidResourceHandle);
  if (queue->failed) return fail(QueueFailed);
  auto to = core::locate(dst, bytes), from = core::locate(src, bytes);
  if (Status status = check_copy(to, from, direction)) return status;
  if (to.pageable() || from.pageable()) core::violation("an asynchronous copy has pageable memory");
  if (std::exchange(fail_next_copy, false)) {
    core::enqueue(queue, [queue] { queue->failed = true; });
  } else {
    core::copy_async(queue, to, from);
  }
  return Success;
}

Status cnrtQueueCreate(void **out) {
  core::Call call(__func__);
  *out = core::add("queue", make<Queue>());
  return Success;
}

Status cnrtQueueDestroy(void *handle) {
  core::Call call(__func__);
  auto queue = on_current(core::remove<Queue>(handle));
  if (!queue) return fail(InvalidResourceHandle);
  if (!queue->work.empty()) core::violation("a queue is destroyed with work, which the runtime would drop");
  return Success;
}

Status cnrtQueueSync(void *handle) {
  core::Call call(__func__);
  auto queue = queue_of(handle);
  if (!queue) return fail(InvalidResourceHandle);
  core::wait(core::mark(queue));
  return queue->failed ? fail(QueueFailed) : Success;
}

Status cnrtQueueQuery(void *handle) {
  core::Call call(__func__);
  auto queue = queue_of(handle);
  if (!queue) return fail(InvalidResourceHandle);
  return queue->failed ? fail(QueueFailed) : core::poll(core::mark(queue)) ? Success : not_ready();
}

Status cnrtNotifierCreate(void **out) {
  core::Call call(__func__);
  *out = core::add("notifier", make<core::Event>());
  return Success;
}

Status cnrtNotifierDestroy(void *handle) {
  core::Call call(__func__);
  return on_current(core::remove<core::Event>(handle)) ? Success : fail(InvalidResourceHandle);
}

Status cnrtPlaceNotifier(void *handle, void *queue_handle) {
  core::Call call(__func__);
  auto notifier = on_current(core::find<core::Event>(handle));
  auto queue = queue_of(queue_handle);
  if (!notifier || !queue) return fail(InvalidResourceHandle);
  if (queue->failed) return fail(QueueFailed);
  notifier->mark = core::mark(queue);
  return Success;
}

// Neither a wait nor a query reports the failure of the work before the notifier.
Status cnrtWaitNotifier(void *handle) {
  core::Call call(__func__);
  auto notifier = on_current(core::find<core::Event>(handle));
  if (!notifier) return fail(InvalidResourceHandle);
  core::wait(notifier->mark);
  return Success;
}

Status cnrtQueryNotifier(void *handle) {
  core::Call call(__func__);
  auto notifier = on_current(core::find<core::Event>(handle));
  if (!notifier) return fail(InvalidResourceHandle);
  return core::poll(notifier->mark) ? Success : not_ready();
}

}  // extern "C"
