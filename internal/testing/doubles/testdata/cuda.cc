// The double of libcuda. The macros in cuda.h give each function its versioned name, and it has no other.
#include <cuda.h>

using Result = CUresult;
namespace code {
constexpr Result ok = CUDA_SUCCESS, invalid_value = CUDA_ERROR_INVALID_VALUE, out_of_memory = CUDA_ERROR_OUT_OF_MEMORY,
                 not_initialized = CUDA_ERROR_NOT_INITIALIZED, invalid_device = CUDA_ERROR_INVALID_DEVICE,
                 invalid_context = CUDA_ERROR_INVALID_CONTEXT, invalid_handle = CUDA_ERROR_INVALID_HANDLE,
                 not_found = CUDA_ERROR_NOT_FOUND, not_ready = CUDA_ERROR_NOT_READY,
                 not_supported = CUDA_ERROR_NOT_SUPPORTED, illegal_address = CUDA_ERROR_ILLEGAL_ADDRESS,
                 peer_already_enabled = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
constexpr bool is_cuda = true;
}

#include "dmabuf.h"
#include "gpu.h"
#include "gpu_fused.h"
#include "gpu_words.h"
#include "ptx.h"

// Every entry point must be one that the header declares, with its parameters.
#pragma GCC diagnostic error "-Wmissing-declarations"

using core::Place;
using gpu::broken;
using gpu::Context;
using gpu::current;

// Opens an entry point that needs no context.
#define DEVICE_CALL(ordinal)                                                                \
  core::Call call(__func__);                                                                \
  if (!gpu::initialized) return broken(code::not_initialized, "cuInit has not been called"); \
  if (!gpu::valid_device(ordinal)) return code::invalid_device

namespace {

// A CUdevice is opaque, so here it is not the device's number.
constexpr CUdevice first_device = 40;

auto &contexts = *new std::set<void *>;
struct {
  Context *context;
  int references;
} primary[core::devices];

// Beneath this thread's current context. A plain array needs no destructor.
thread_local struct {
  Context *contexts[16];
  size_t depth;
} pushed;

Context *find_context(CUcontext handle) { return contexts.count(handle) ? (Context *)handle : nullptr; }

Context *create_context(CUdevice device) {
  auto context = new Context(device - first_device);
  contexts.insert(context);
  core::count_live("context", 1);
  return context;
}

void destroy_context(Context *context) {
  for (auto &[base, b] : core::heap.blocks)
    if (b->owner == context) core::violation("a context is destroyed before its memory");
  context->alive = false;
  contexts.erase(context);
  core::count_live("context", -1);
}

struct Error {
  Result code;
  const char *name, *text;
};
#define ERROR(code, text) {code, #code, text}
const Error errors[] = {
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "no such device"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "no such context"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "no such handle"),
    ERROR(CUDA_ERROR_INVALID_PTX, "the PTX does not compile"),
    ERROR(CUDA_ERROR_NOT_FOUND, "not found"),
    ERROR(CUDA_ERROR_NOT_READY, "not ready"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel faulted"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a dependency would cross a capture's bounds"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream would depend on a capture"),
    ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event is of a capture"),
};

Result explain(Result code, const char **out, const char *Error::*part) {
  for (auto &error : errors)
    if (error.code == code) return *out = error.*part, code::ok;
  return *out = nullptr, code::invalid_value;
}

}  // namespace

Result cuGetErrorName(Result code, const char **name) { return explain(code, name, &Error::name); }
Result cuGetErrorString(Result code, const char **text) { return explain(code, text, &Error::text); }

Result cuInit(unsigned flags) {
  core::Call call(__func__);
  return gpu::initialize(flags);
}

Result cuDeviceGetCount(int *count) {
  DEVICE_CALL(0);
  return *count = core::devices, code::ok;
}

Result cuDeviceGet(CUdevice *device, int ordinal) {
  DEVICE_CALL(ordinal);
  return *device = first_device + ordinal, code::ok;
}

Result cuDeviceGetName(char *name, int capacity, CUdevice device) {
  DEVICE_CALL(device - first_device);
  return snprintf(name, capacity, "CUDA double"), code::ok;
}

Result cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  DEVICE_CALL(device - first_device);
  return gpu::uuid(uuid->bytes, device - first_device);
}

Result cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  DEVICE_CALL(device - first_device);
  return gpu::uuid(uuid->bytes, device - first_device);
}

Result cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  DEVICE_CALL(device - first_device);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = !gpu::quirk("no-pools"), code::ok;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS: return *value = !gpu::quirk("no-waits"), code::ok;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: return *value = !gpu::quirk("no-dma-buf"), code::ok;
    default: return broken(code::invalid_value, "the double does not have this attribute");
  }
}

Result cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  DEVICE_CALL(device - first_device);
  return gpu::can_access_peer(can, device - first_device, peer - first_device);
}

Result cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice device, CUdevice peer) {
  DEVICE_CALL(device - first_device);
  if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
    return broken(code::invalid_value, "the double does not have this attribute");
  return gpu::has_peer_atomics(value, device - first_device, peer - first_device);
}

Result cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  DEVICE_CALL(device - first_device);
  auto &p = primary[device - first_device];
  if (p.references++ == 0) p.context = create_context(device);
  return *context = (CUcontext)p.context, code::ok;
}

Result cuDevicePrimaryCtxRelease(CUdevice device) {
  DEVICE_CALL(device - first_device);
  auto &p = primary[device - first_device];
  if (p.references == 0) return broken(code::invalid_context, "the primary context is not retained");
  if (--p.references == 0) destroy_context(p.context);
  return code::ok;
}

Result cuCtxCreate(CUcontext *context, unsigned, CUdevice device) {
  DEVICE_CALL(device - first_device);
  return *context = (CUcontext)(current = create_context(device)), code::ok;
}

Result cuCtxDestroy(CUcontext handle) {
  DEVICE_CALL(0);
  Context *context = find_context(handle);
  if (!context) return broken(code::invalid_context, "the context is destroyed or made up");
  if (current == context) current = nullptr;
  return destroy_context(context), code::ok;
}

Result cuCtxGetCurrent(CUcontext *context) {
  DEVICE_CALL(0);
  return *context = (CUcontext)current, code::ok;
}

Result cuCtxSetCurrent(CUcontext handle) {
  DEVICE_CALL(0);
  if (handle && !find_context(handle)) return code::invalid_context;
  return current = (Context *)handle, code::ok;
}

Result cuCtxPushCurrent(CUcontext handle) {
  DEVICE_CALL(0);
  if (!find_context(handle)) return code::invalid_context;
  if (pushed.depth == std::size(pushed.contexts)) return broken(code::invalid_value, "contexts are pushed, not popped");
  return pushed.contexts[pushed.depth++] = std::exchange(current, (Context *)handle), code::ok;
}

Result cuCtxPopCurrent(CUcontext *context) {
  DEVICE_CALL(0);
  if (!current) return broken(code::invalid_context, "this thread has no context to pop");
  if (context) *context = (CUcontext)current;
  return current = pushed.depth ? pushed.contexts[--pushed.depth] : nullptr, code::ok;
}

Result cuCtxGetDevice(CUdevice *device) {
  GPU_CALL();
  return *device = first_device + current->device, code::ok;
}

Result cuCtxSynchronize() {
  GPU_CALL();
  return gpu::synchronize_context();
}

Result cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  GPU_CALL();
  return gpu::enable_peer(find_context(peer), flags);
}

Result cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  GPU_CALL();
  return *least = gpu::least_priority, *greatest = gpu::greatest_priority, code::ok;
}

Result cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  GPU_CALL();
  return gpu::allocate(address, bytes, Place::device);
}

Result cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned) {
  GPU_CALL();
  return gpu::allocate(address, bytes, Place::managed);
}

Result cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  GPU_CALL();
  if (flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) return code::invalid_value;
  return gpu::allocate(address, bytes, Place::pinned, flags & CU_MEMHOSTALLOC_DEVICEMAP ? gpu::signal_memory : 0u);
}

Result cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::allocate_async(address, bytes, stream);
}

Result cuMemFree(CUdeviceptr address) {
  GPU_RELEASE_CALL();
  return gpu::release(address, Place::device);
}

Result cuMemFreeHost(void *address) {
  GPU_RELEASE_CALL();
  return gpu::release((uintptr_t)address, Place::pinned);
}

Result cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::release_async(address, stream);
}

Result cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
  GPU_CALL();
  return gpu::address_range(base, bytes, address) ? code::ok : code::not_found;
}

Result cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  GPU_CALL();
  auto b = core::block_at(address);
  if (!b) return code::invalid_value;
  auto give = [&](unsigned number) { return *(unsigned *)value = number, code::ok; };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return *(void **)value = b->flags & gpu::from_pool ? nullptr : b->owner, code::ok;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(b->place == Place::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(b->place == Place::managed);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return give(bool(b->flags & gpu::sync_memops));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(b->device);
    default: return broken(code::invalid_value, "the double does not have this attribute");
  }
}

Result cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  GPU_CALL();
  return attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS ? gpu::set_sync_memops(value, address) : code::invalid_value;
}

Result cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::copy(dst, src, bytes, stream);
}

Result cuMemsetD8Async(CUdeviceptr dst, unsigned char byte, size_t bytes, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::fill(dst, byte, bytes, stream);
}

Result cuMemsetD16Async(CUdeviceptr dst, unsigned short value, size_t count, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::fill(dst, value, count, stream);
}

Result cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::fill(dst, value, count, stream);
}

Result cuMemGetInfo(size_t *free, size_t *total) {
  GPU_CALL();
  return gpu::memory_info(free, total);
}

Result cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  GPU_CALL();
  return gpu::export_memory(handle, address);
}

Result cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  GPU_CALL();
  if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return broken(code::invalid_value, "the flags are wrong");
  return gpu::import_memory(address, handle);
}

Result cuIpcCloseMemHandle(CUdeviceptr address) {
  GPU_RELEASE_CALL();
  return gpu::release(address, Place::device, true);
}

Result cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes, CUmemRangeHandleType type,
                                     unsigned long long flags) {
  GPU_CALL();
  if (gpu::quirk("no-dma-buf")) return broken(code::not_supported, "the device has no dma-bufs");
  if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags) return broken(code::invalid_value, "the type is wrong");
  size_t page = getpagesize();
  if (!bytes || address % page || bytes % page) return broken(code::invalid_value, "the range is not of whole pages");
  auto b = core::block_at(address);
  if (!b || b->fd < 0 || b->flags & gpu::from_pool || address - b->base + bytes >= b->bytes + page)
    return broken(code::invalid_value, "the range is not within the pages of one cuMemAlloc");
  if (b->owner != current) return broken(code::invalid_context, "the memory is not of this thread's context");
  if (!(b->flags & gpu::sync_memops)) core::violation("memory for RDMA lacks SYNC_MEMOPS");
  if (gpu::quirk("refused-dma-buf")) return code::not_supported;
  int fd = dmabuf::create();
  if (!dmabuf::fill(fd, *b, address - b->base, bytes)) return close(fd), code::out_of_memory;
  return *(int *)handle = fd, code::ok;
}

Result cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  GPU_CALL();
  return gpu::create_stream(stream, flags != CU_STREAM_NON_BLOCKING, priority);
}

Result cuStreamDestroy(CUstream stream) {
  GPU_RELEASE_CALL();
  return gpu::destroy_stream(stream);
}

Result cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  GPU_CALL();
  return gpu::begin_capture(stream, mode);
}

Result cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  GPU_RELEASE_CALL();
  return gpu::end_capture(stream, graph);
}

Result cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  GPU_CALL();
  return gpu::capture_status(stream, status);
}

Result cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                              const CUgraphNode **dependencies, size_t *count) {
  GPU_CALL();
  return gpu::capture_info(stream, status, id, graph, dependencies || count);
}

Result cuUserObjectCreate(CUuserObject *handle, void *argument, CUhostFn destroy, unsigned references, unsigned flags) {
  GPU_CALL();
  return gpu::create_user_object(handle, argument, destroy, references, flags);
}

Result cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count, unsigned flags) {
  GPU_CALL();
  return gpu::retain_user_object(graph, handle, count, flags);
}

Result cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  GPU_CALL();
  return gpu::instantiate(executable, graph, flags);
}

Result cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::launch_graph(executable, stream);
}

Result cuGraphExecDestroy(CUgraphExec executable) {
  GPU_RELEASE_CALL();
  return gpu::destroy<gpu::Executable>(executable);
}

Result cuGraphDestroy(CUgraph graph) {
  GPU_RELEASE_CALL();
  return gpu::destroy_graph(graph);
}

Result cuStreamSynchronize(CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::synchronize(stream);
}

Result cuStreamQuery(CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::query_stream(stream);
}

Result cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  DEVICE_CALL(0);
  return gpu::exchange_capture_mode(mode);
}

Result cuStreamGetCtx(CUstream stream, CUcontext *context) {
  GPU_CALL();
  auto s = stream ? core::lookup<core::Stream>(stream) : current->default_stream;
  return s ? (*context = (CUcontext)s->owner, code::ok) : code::invalid_handle;
}

Result cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  GPU_STREAM_CALL(stream);
  return gpu::wait_event(stream, event, flags);
}

Result cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  GPU_STREAM_CALL(stream);
  if (flags != CU_STREAM_WAIT_VALUE_GEQ) return broken(code::invalid_value, "the double does not have this wait");
  return gpu::wait_at_least(stream, address, value);
}

Result cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  GPU_STREAM_CALL(stream);
  if (flags != CU_STREAM_WRITE_VALUE_DEFAULT) return broken(code::invalid_value, "the double does not have this write");
  return gpu::write_value(stream, address, value);
}

Result cuEventCreate(CUevent *event, unsigned flags) {
  GPU_CALL();
  if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) return code::invalid_value;
  return gpu::create_event(event);
}

Result cuEventRecord(CUevent event, CUstream stream) {
  GPU_STREAM_CALL(stream);
  return gpu::record(event, stream);
}

Result cuEventQuery(CUevent event) {
  GPU_CALL();
  return gpu::query(event, false);
}

Result cuEventSynchronize(CUevent event) {
  GPU_CALL();
  return gpu::query(event, true);
}

Result cuEventDestroy(CUevent event) {
  GPU_RELEASE_CALL();
  return gpu::destroy<core::Event>(event);
}

Result cuModuleLoadData(CUmodule *module, const void *image) {
  GPU_CALL();
  if (gpu::quirk("no-kernels") || !strstr((const char *)image, ".target sm_")) return CUDA_ERROR_INVALID_PTX;
  return gpu::load_module(module, (const char *)image);
}

Result cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
  GPU_CALL();
  char *log = nullptr;
  size_t capacity = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = (char *)values[i];
    else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) capacity = unsigned(uintptr_t(values[i]));
    else return broken(code::invalid_value, "the double does not have this option");
  }
  Result result = cuModuleLoadData(module, image);
  if (result == CUDA_ERROR_INVALID_PTX && log) snprintf(log, capacity, "the double finds no .target directive");
  return result;
}

Result cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  GPU_CALL();
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    return broken(code::invalid_value, "the double does not have this attribute");
  return gpu::find_function(function) ? (*value = gpu::most_threads(), code::ok) : code::invalid_handle;
}

Result cuModuleUnload(CUmodule module) {
  GPU_RELEASE_CALL();
  return gpu::unload_module(module);
}

// Unlike cuModuleGetFunction, this leaves each to be loaded by its first launch.
Result cuModuleEnumerateFunctions(CUfunction *functions, unsigned most, CUmodule module) {
  GPU_CALL();
  auto m = gpu::own<gpu::Module>(module);
  if (!m) return code::invalid_handle;
  const std::string &text = m->text, entry = ".entry ";
  for (size_t at = 0; most-- && (at = text.find(entry, at)) != std::string::npos;) {
    at += entry.size();
    *functions++ = (CUfunction)&m->function(text.substr(at, text.find('(', at) - at));
  }
  return code::ok;
}

Result cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  GPU_CALL();
  return gpu::get_function(function, module, name, ".entry " + std::string(name) + "(");
}

Result cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                      unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream, void **parameters,
                      void **extra) {
  GPU_STREAM_CALL(stream);
  gpu::Shape shape{blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes};
  auto function = gpu::check_launch(handle, shape, parameters, extra);
  if (!function) return code::invalid_value;
  if (function->name == gpu::words_kernel) return gpu::launch_words(shape, stream, parameters);
  if (gpu::is_fused(function->name)) return gpu::launch_fused(function->name, shape, stream, parameters);
  if (auto kernel = core::find_kernel(function->name.c_str()))
    return gpu::launch_reduction(*kernel, shape, stream, parameters);
  auto s = gpu::stream_for(stream);
  if (!s) return code::invalid_handle;
  return ptx::launch(s, ptx::parse(function->module->text, function->name, parameters), shape), code::ok;
}

#include "mapped_cuda.h"
