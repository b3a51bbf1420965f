// A double of Kunlun's libxpurt.so, written from the public descriptions of its runtime. No compiler has checked it
// against the vendor's header.
#include "core.h"

namespace {

// The runtime negates the header's codes.
enum Status { Success = 0, InvalidDevice = -701, NoMem = -705, NoCpuMem = -706, InvalidParam = -707 };
enum Direction { DeviceToHost, HostToDevice, DeviceToDevice };

// The ids of the devices that a process sees need not start at 0, nor follow one another.
constexpr int ids[core::devices] = {2, 5};

thread_local int current = -1;  // an index of ids. A thread starts on id 0, which is not among them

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

// A null handle is the device's default stream.
core::StreamPtr stream_of(void *handle) {
  if (handle) return on_current(core::find<core::Stream>(handle));
  if (current < 0) return nullptr;
  static auto *defaults = new core::StreamPtr[core::devices];
  return defaults[current] ? defaults[current] : defaults[current] = make<core::Stream>();
}

std::shared_ptr<core::Event> recorded_event(void *handle) {
  auto event = on_current(core::find<core::Event>(handle));
  if (!event || event->mark.stream) return event;
  core::violation("an event is waited for before it is recorded");
  return nullptr;
}

core::Range end_of_copy(const void *address, size_t bytes, bool on_host) {
  if (on_host) return core::host_range(address, bytes);
  auto range = core::device_range(address, bytes);
  return on_current(range.block) ? range : core::Range{};
}

template <class Enqueue>
Status copy(void *dst, const void *src, uint64_t bytes, int direction, void *handle, Enqueue enqueue) {
  auto stream = stream_of(handle);
  auto to = end_of_copy(dst, bytes, direction == DeviceToHost);
  auto from = end_of_copy(src, bytes, direction == HostToDevice);
  if (!stream || !to || !from || bytes == 0 || unsigned(direction) > DeviceToDevice) return InvalidParam;
  enqueue(stream, to, from);
  return Success;
}

Status allocate(void **out, uint64_t bytes, core::Place place, Status exhausted) {
  if (current < 0) return InvalidDevice;
  if (bytes == 0) return InvalidParam;
  auto block = core::allocate(current, bytes, place);
  if (!block) return exhausted;
  *out = (void *)block->base;
  return Success;
}

Status release(void *address, core::Place place) {
  auto block = on_current(core::block_to_free(address, place));
  if (!block) return InvalidParam;
  core::release(block);
  return Success;
}

}  // namespace

extern "C" {

Status xpu_device_count(int *count) { return *count = core::devices, Success; }

Status xpu_device_list(int *list) { return std::copy(ids, std::end(ids), list), Success; }

Status xpu_current_device(int *id) { return *id = current < 0 ? 0 : ids[current], Success; }

Status xpu_set_device(int id) {
  auto found = std::find(ids, std::end(ids), id);
  if (found == std::end(ids)) return InvalidDevice;
  current = found - ids;
  return Success;
}

Status xpu_malloc(void **out, uint64_t bytes, int kind) {
  core::Call call(__func__);
  return kind != 0 ? InvalidParam : allocate(out, bytes, core::Place::device, NoMem);
}

Status xpu_host_alloc(void **out, uint64_t bytes, unsigned flags) {
  core::Call call(__func__);
  return flags != 0 ? InvalidParam : allocate(out, bytes, core::Place::pinned, NoCpuMem);
}

Status xpu_free(void *address) {
  core::Call call(__func__);
  return release(address, core::Place::device);
}

Status xpu_host_free(void *address) {
  core::Call call(__func__);
  return release(address, core::Place::pinned);
}

// No order against streams is documented, so a copy to the host waits for none, and one to the device lands late.
Status xpu_memcpy(void *dst, const void *src, uint64_t bytes, int direction) {
  core::Call call(__func__);
  return copy(dst, src, bytes, direction, nullptr, [](auto &stream, auto &to, auto &from) {
    to.on_device() ? core::copy_synchronous(stream, to, from) : core::copy_now(to, from);
  });
}

Status xpu_memcpy_async(void *dst, const void *src, uint64_t bytes, int direction, void *stream) {
  core::Call call(__func__);
  return copy(dst, src, bytes, direction, stream, core::copy_async);
}

Status xpu_stream_create(void **out) {
  core::Call call(__func__);
  if (current < 0) return InvalidDevice;
  *out = core::add("stream", make<core::Stream>());
  return Success;
}

Status xpu_stream_destroy(void *handle) {
  core::Call call(__func__);
  auto stream = on_current(core::remove<core::Stream>(handle));
  if (stream && !stream->work.empty()) core::violation("a stream is destroyed with work");
  return stream ? Success : InvalidParam;
}

Status xpu_wait(void *handle) {
  core::Call call(__func__);
  auto stream = stream_of(handle);
  if (!stream) return InvalidParam;
  core::wait(core::mark(stream));
  return Success;
}

Status xpu_event_create(void **out) {
  core::Call call(__func__);
  *out = core::add("event", make<core::Event>());
  return Success;
}

Status xpu_event_destroy(void *handle) {
  core::Call call(__func__);
  return on_current(core::remove<core::Event>(handle)) ? Success : InvalidParam;
}

Status xpu_event_record(void *handle, void *stream_handle) {
  core::Call call(__func__);
  auto event = on_current(core::find<core::Event>(handle));
  auto stream = stream_of(stream_handle);
  if (!event || !stream) return InvalidParam;
  event->mark = core::mark(stream);
  return Success;
}

Status xpu_event_wait(void *handle) {
  core::Call call(__func__);
  auto event = recorded_event(handle);
  if (!event) return InvalidParam;
  core::wait(event->mark);
  return Success;
}

Status xpu_stream_wait_event(void *stream_handle, void *handle) {
  core::Call call(__func__);
  auto stream = stream_of(stream_handle);
  auto event = recorded_event(handle);
  if (!stream || !event) return InvalidParam;
  core::enqueue_wait(stream, event->mark);
  return Success;
}

}  // extern "C"
