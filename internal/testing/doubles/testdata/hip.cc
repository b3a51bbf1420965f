// The double of libamdhip64, with hiprtc and one call of HSA. The headers are of version 5.2. It acts as version 6,
// with the values of that one's header, unless GOGEX_DOUBLE_HIP_VERSION is 5 or 7.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

using Result = hipError_t;
namespace code {
constexpr Result ok = hipSuccess, invalid_value = hipErrorInvalidValue, out_of_memory = hipErrorOutOfMemory,
                 not_initialized = hipErrorNotInitialized, invalid_device = hipErrorInvalidDevice,
                 invalid_context = hipErrorInvalidContext, invalid_handle = hipErrorInvalidHandle,
                 not_found = hipErrorNotFound, not_ready = hipErrorNotReady, not_supported = hipErrorNotSupported,
                 illegal_address = hipErrorIllegalAddress, peer_already_enabled = hipErrorPeerAccessAlreadyEnabled;
constexpr bool is_cuda = false;
}

#include "gpu.h"
#include "gpu_fused.h"
#include "hip_source.h"
#include "gpu_words.h"

// These came after the header.
extern "C" Result hipPointerSetAttribute(const void *value, hipPointer_attribute attribute, hipDeviceptr_t address);
extern "C" int hsa_amd_portable_export_dmabuf(const void *address, size_t bytes, int *dmabuf, uint64_t *offset);

// Every entry point must be one that the header declares, with its parameters.
#pragma GCC diagnostic error "-Wmissing-declarations"

using core::Place;
using gpu::broken;
using gpu::current;

// Open entry points, as those of gpu.h do. Every thread starts on device 0.
#define HIP_OPEN(opening)            \
  if (!current) current = device[0]; \
  opening
#define HIP_CALL() HIP_OPEN(GPU_CALL())
#define HIP_STREAM_CALL(stream) HIP_OPEN(GPU_STREAM_CALL(stream))
#define HIP_RELEASE_CALL() HIP_OPEN(GPU_RELEASE_CALL())

// Opens an entry point that does not use the current device, and so neither waits for its lock nor fails with it.
#define HIP_THREAD_CALL()              \
  HIP_OPEN(core::Call call(__func__)); \
  if (!gpu::initialized) return broken(code::not_initialized, "the library is not initialized")

namespace {

gpu::Context *const device[core::devices] = {new gpu::Context(0), new gpu::Context(1), new gpu::Context(2),
                                             new gpu::Context(3)};

bool version5() {
  const char *version = getenv("GOGEX_DOUBLE_HIP_VERSION");
  return version && *version == '5';
}

bool version7() {
  const char *version = getenv("GOGEX_DOUBLE_HIP_VERSION");
  return version && *version == '7';
}

struct Error {
  Result code;
  const char *name, *text;
};
#define ERROR(code, text) {code, #code, text}
const Error errors[] = {
    ERROR(hipErrorInvalidValue, "invalid argument"),    ERROR(hipErrorOutOfMemory, "out of memory"),
    ERROR(hipErrorInvalidDevice, "no such device"),     ERROR(hipErrorInvalidContext, "no such context"),
    ERROR(hipErrorInvalidHandle, "no such handle"),     ERROR(hipErrorNotFound, "not found"),
    ERROR(hipErrorNotReady, "not ready"),               ERROR(hipErrorNotSupported, "not supported"),
    ERROR(hipErrorIllegalAddress, "a kernel faulted"),
    ERROR(hipErrorStreamCaptureUnsupported, "not allowed during a capture"),
    ERROR(hipErrorStreamCaptureInvalidated, "the capture has failed"),
    ERROR(hipErrorStreamCaptureIsolation, "a dependency would cross a capture's bounds"),
    ERROR(hipErrorStreamCaptureImplicit, "the default stream would depend on a capture"),
    ERROR(hipErrorCapturedEvent, "the event is of a capture"),
    ERROR(hipErrorUnknown, "unknown error"),
};

const Error &explain(Result code) {
  return *std::find_if(errors, std::end(errors) - 1, [&](auto &error) { return error.code == code; });
}

// A code object is this, the number of the device that it is for, and the source. hip_source.h has those of a program's
// own kernels.
const std::string code_prefix = "compiled for device ";

// A kernel that the double runs without compiling it.
const std::string empty_kernel = "nothing";

struct Program : core::Object {
  std::string source, code, log;
};

hiprtcResult read_program(hiprtcProgram handle, std::string Program::*part, size_t *bytes, char *out) {
  auto p = core::find<Program>(handle);
  if (!p) return HIPRTC_ERROR_INVALID_PROGRAM;
  const std::string &text = (*p).*part;
  if (bytes) *bytes = text.size() + 1;
  if (out) memcpy(out, text.c_str(), text.size() + 1);
  return HIPRTC_SUCCESS;
}

}  // namespace

const char *hipGetErrorName(Result code) { return explain(code).name; }
const char *hipGetErrorString(Result code) { return version5() ? explain(code).name : explain(code).text; }
Result hipGetLastError() { return code::ok; }

Result hipInit(unsigned flags) {
  core::Call call(__func__);
  return gpu::initialize(flags);
}

Result hipRuntimeGetVersion(int *version) {
  HIP_THREAD_CALL();
  return *version = version5() ? HIP_VERSION : version7() ? 71260610 : 60342134, code::ok;
}

Result hipGetDeviceCount(int *count) {
  HIP_THREAD_CALL();
  return *count = core::devices, code::ok;
}

Result hipDeviceGet(hipDevice_t *handle, int ordinal) {
  HIP_THREAD_CALL();
  return gpu::valid_device(ordinal) ? (*handle = ordinal, code::ok) : code::invalid_device;
}

Result hipDeviceGetName(char *name, int capacity, hipDevice_t ordinal) {
  HIP_THREAD_CALL();
  return gpu::valid_device(ordinal) ? (snprintf(name, capacity, "HIP double"), code::ok) : code::invalid_device;
}

Result hipDeviceGetUuid(hipUUID *uuid, hipDevice_t ordinal) {
  HIP_THREAD_CALL();
  return gpu::uuid(uuid->bytes, ordinal);
}

Result hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int ordinal) {
  HIP_THREAD_CALL();
  if (!gpu::valid_device(ordinal)) return code::invalid_device;
  switch (attribute) {
    case hipDeviceAttributeMemoryPoolsSupported: return *value = !gpu::quirk("no-pools"), code::ok;
    case hipDeviceAttributeCanUseStreamWaitValue: return *value = !gpu::quirk("no-waits"), code::ok;
    default: return broken(code::invalid_value, "the double does not have this attribute");
  }
}

Result hipGetDevice(int *ordinal) {
  HIP_THREAD_CALL();
  return *ordinal = current->device, code::ok;
}

Result hipSetDevice(int ordinal) {
  HIP_THREAD_CALL();
  return gpu::valid_device(ordinal) ? (current = device[ordinal], code::ok) : code::invalid_device;
}

Result hipDeviceSynchronize() {
  HIP_CALL();
  return gpu::synchronize_context();
}

Result hipDeviceCanAccessPeer(int *can, int ordinal, int peer) {
  HIP_THREAD_CALL();
  return gpu::can_access_peer(can, ordinal, peer);
}

Result hipDeviceGetP2PAttribute(int *value, hipDeviceP2PAttr attribute, int ordinal, int peer) {
  HIP_THREAD_CALL();
  if (attribute != hipDevP2PAttrNativeAtomicSupported)
    return broken(code::invalid_value, "the double does not have this attribute");
  return gpu::has_peer_atomics(value, ordinal, peer);
}

Result hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  HIP_CALL();
  return gpu::enable_peer(gpu::valid_device(peer) ? device[peer] : nullptr, flags);
}

Result hipDeviceGetStreamPriorityRange(int *least, int *greatest) {
  HIP_CALL();
  return *least = gpu::least_priority, *greatest = gpu::greatest_priority, code::ok;
}

Result hipMalloc(void **address, size_t bytes) {
  HIP_CALL();
  return gpu::allocate(address, bytes, Place::device);
}

Result hipMallocManaged(void **address, size_t bytes, unsigned) {
  HIP_CALL();
  return gpu::allocate(address, bytes, Place::managed);
}

Result hipExtMallocWithFlags(void **address, size_t bytes, unsigned flags) {
  HIP_CALL();
  if (flags == hipDeviceMallocFinegrained) return gpu::allocate(address, bytes, Place::device, gpu::fine_grained);
  if (flags != hipMallocSignalMemory || bytes != 8) return broken(code::invalid_value, "this is not a signal");
  return gpu::allocate(address, bytes, Place::pinned, gpu::signal_memory);
}

Result hipHostMalloc(void **address, size_t bytes, unsigned flags) {
  HIP_CALL();
  if (flags & ~(hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent)) return code::invalid_value;
  return gpu::allocate(address, bytes, Place::pinned, flags & ~hipHostMallocPortable ? gpu::coherent : 0u);
}

Result hipMallocAsync(void **address, size_t bytes, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::allocate_async(address, bytes, stream);
}

Result hipFree(void *address) {
  HIP_RELEASE_CALL();
  return gpu::release((uintptr_t)address, Place::device);
}

Result hipHostFree(void *address) {
  HIP_RELEASE_CALL();
  return gpu::release((uintptr_t)address, Place::pinned);
}

Result hipFreeAsync(void *address, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::release_async((uintptr_t)address, stream);
}

Result hipMemGetAddressRange(hipDeviceptr_t *base, size_t *bytes, hipDeviceptr_t address) {
  HIP_CALL();
  return gpu::address_range(base, bytes, address) ? code::ok : code::not_found;
}

Result hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *address) {
  HIP_CALL();
  auto b = core::block_at(address);
  if (!address || (!b && version5())) return code::invalid_value;
  *attributes = {};
  if (!b) return attributes->device = hipInvalidDeviceId, code::ok;
  bool on_device = b->place == Place::device, managed = b->place == Place::managed;
  constexpr int host6 = 1, device6 = 2, managed6 = 3;
  attributes->memoryType = version5() ? (on_device ? hipMemoryTypeDevice : hipMemoryTypeHost)
                                      : hipMemoryType(on_device ? device6 : managed ? managed6 : host6);
  attributes->device = b->device, attributes->isManaged = managed;
  attributes->devicePointer = (void *)address, attributes->hostPointer = on_device ? nullptr : (void *)address;
  return code::ok;
}

Result hipPointerGetAttribute(void *value, hipPointer_attribute attribute, hipDeviceptr_t address) {
  HIP_CALL();
  auto b = core::block_at(address);
  if (!b || attribute != HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS) return code::invalid_value;
  return *(bool *)value = b->flags & gpu::sync_memops, code::ok;
}

Result hipPointerSetAttribute(const void *value, hipPointer_attribute attribute, hipDeviceptr_t address) {
  HIP_CALL();
  if (attribute != HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS) return code::invalid_value;
  return gpu::set_sync_memops(value, (uintptr_t)address);
}

Result hipMemcpyAsync(void *dst, const void *src, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  if (kind != hipMemcpyDefault) return broken(code::invalid_value, "the double only infers the direction");
  return gpu::copy((uintptr_t)dst, (uintptr_t)src, bytes, stream);
}

Result hipMemsetD8Async(hipDeviceptr_t dst, unsigned char byte, size_t bytes, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::fill((uintptr_t)dst, byte, bytes, stream);
}

Result hipMemsetD16Async(hipDeviceptr_t dst, unsigned short value, size_t count, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::fill((uintptr_t)dst, value, count, stream);
}

Result hipMemsetD32Async(hipDeviceptr_t dst, int value, size_t count, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::fill((uintptr_t)dst, value, count, stream);
}

Result hipMemGetInfo(size_t *free, size_t *total) {
  HIP_CALL();
  return gpu::memory_info(free, total);
}

Result hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *address) {
  HIP_CALL();
  return gpu::export_memory(handle, (uintptr_t)address);
}

Result hipIpcOpenMemHandle(void **address, hipIpcMemHandle_t handle, unsigned flags) {
  HIP_CALL();
  constexpr unsigned lazy_peer_access6 = 1;
  if (flags != (version5() ? hipIpcMemLazyEnablePeerAccess : lazy_peer_access6))
    return broken(code::invalid_value, "the flags are wrong for this version");
  return gpu::import_memory(address, handle);
}

Result hipIpcCloseMemHandle(void *address) {
  HIP_RELEASE_CALL();
  return gpu::release((uintptr_t)address, Place::device, true);
}

// As with AMD's, the dma-buf may have more before the allocation.
int hsa_amd_portable_export_dmabuf(const void *address, size_t bytes, int *dmabuf, uint64_t *offset) {
  core::Call call(__func__);
  constexpr int invalid_allocation = 0x1003, invalid_agent = 0x1004, out_of_resources = 0x1008;
  auto range = core::device_range(address, bytes);
  if (!range || range.block->fd < 0) return invalid_allocation;
  if (gpu::quirk("no-dma-buf")) return invalid_agent;
  int fd = gpu::quirk("refused-dma-buf") ? -1 : dup(range.block->fd);
  if (fd < 0) return out_of_resources;
  return *dmabuf = fd, *offset = range.data - (char *)range.block->header, 0;
}

Result hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority) {
  HIP_CALL();
  return gpu::create_stream(stream, flags != hipStreamNonBlocking, priority);
}

Result hipStreamDestroy(hipStream_t stream) {
  HIP_RELEASE_CALL();
  return gpu::destroy_stream(stream);
}

Result hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  HIP_CALL();
  return gpu::begin_capture(stream, mode);
}

Result hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
  HIP_RELEASE_CALL();
  return gpu::end_capture(stream, graph);
}

Result hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
  HIP_CALL();
  return gpu::capture_status(stream, status);
}

Result hipGraphInstantiate(hipGraphExec_t *executable, hipGraph_t graph, hipGraphNode_t *, char *, size_t) {
  HIP_CALL();
  return gpu::instantiate(executable, graph, 0);
}

Result hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
  HIP_CALL();
  return gpu::instantiate(executable, graph, flags);
}

Result hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::launch_graph(executable, stream);
}

Result hipGraphExecDestroy(hipGraphExec_t executable) {
  HIP_RELEASE_CALL();
  return gpu::destroy<gpu::Executable>(executable);
}

Result hipGraphDestroy(hipGraph_t graph) {
  HIP_RELEASE_CALL();
  return gpu::destroy_graph(graph);
}

Result hipStreamSynchronize(hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::synchronize(stream);
}

Result hipStreamQuery(hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::query_stream(stream);
}

Result hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
  HIP_THREAD_CALL();
  return gpu::exchange_capture_mode(mode);
}

int hipGetStreamDeviceId(hipStream_t stream) {
  core::Call call(__func__);
  if (!stream) return current ? current->device : 0;
  auto s = core::lookup<core::Stream>(stream);
  return s ? s->device : -1;
}

Result hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  HIP_STREAM_CALL(stream);
  return gpu::wait_event(stream, event, flags);
}

Result hipStreamWaitValue64(hipStream_t stream, void *address, uint64_t value, unsigned flags, uint64_t mask) {
  HIP_STREAM_CALL(stream);
  if (flags != hipStreamWaitValueGte || ~mask) return broken(code::invalid_value, "the double does not have this wait");
  return gpu::wait_at_least(stream, (uintptr_t)address, value);
}

Result hipStreamWriteValue64(hipStream_t stream, void *address, uint64_t value, unsigned flags) {
  HIP_STREAM_CALL(stream);
  if (flags) return broken(code::invalid_value, "the flags are not 0");
  return gpu::write_value(stream, (uintptr_t)address, value);
}

Result hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  HIP_CALL();
  if (flags & ~(hipEventBlockingSync | hipEventDisableTiming)) return code::invalid_value;
  return gpu::create_event(event);
}

Result hipEventRecord(hipEvent_t event, hipStream_t stream) {
  HIP_STREAM_CALL(stream);
  return gpu::record(event, stream);
}

Result hipEventQuery(hipEvent_t event) {
  HIP_CALL();
  return gpu::query(event, false);
}

Result hipEventDestroy(hipEvent_t event) {
  HIP_RELEASE_CALL();
  return gpu::destroy<core::Event>(event);
}

Result hipModuleLoadData(hipModule_t *module, const void *image) {
  HIP_CALL();
  void *library = source::open_object(image);
  std::string wanted = code_prefix + std::to_string(current->device);
  if (strncmp((const char *)image, wanted.c_str(), wanted.size()) != 0)
    return broken(hipErrorNoBinaryForGpu, "the code is not for this thread's device");
  Result result = gpu::load_module(module, (const char *)image);
  if (result == code::ok) core::lookup<gpu::Module>(*module)->library = library;
  return result;
}

Result hipFuncGetAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
  HIP_CALL();
  if (attribute != HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    return broken(code::invalid_value, "the double does not have this attribute");
  return gpu::find_function(function) ? (*value = gpu::most_threads(), code::ok) : code::invalid_handle;
}

Result hipModuleUnload(hipModule_t module) {
  HIP_RELEASE_CALL();
  return gpu::unload_module(module);
}

Result hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  HIP_CALL();
  if (auto m = core::lookup<gpu::Module>(module); m && m->library)
    return source::find(m->library, name) ? gpu::get_function(function, module, name, "") : code::not_found;
  if (name == empty_kernel) return gpu::get_function(function, module, name, "void " + empty_kernel + "() {}");
  if (gpu::is_fused(name) || name == gpu::words_kernel) return gpu::get_function(function, module, name, name);
  return core::find_kernel(name) ? gpu::get_function(function, module, name, "gogex_reduce_") : code::not_found;
}

Result hipModuleLaunchKernel(hipFunction_t handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                             unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                             hipStream_t stream, void **parameters, void **extra) {
  HIP_STREAM_CALL(stream);
  gpu::Shape shape{blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes};
  auto function = gpu::check_launch(handle, shape, parameters, extra);
  if (!function) return code::invalid_value;
  if (void *library = function->module->library)
    return source::launch(*source::find(library, function->name), shape, stream, parameters);
  if (function->name == empty_kernel) {
    auto s = gpu::stream_for(stream);
    return s ? (core::enqueue_kernel(s, [] { return true; }), code::ok) : code::invalid_handle;
  }
  if (function->name == gpu::words_kernel) return gpu::launch_words(shape, stream, parameters);
  if (gpu::is_fused(function->name)) return gpu::launch_fused(function->name, shape, stream, parameters);
  return gpu::launch_reduction(*core::find_kernel(function->name.c_str()), shape, stream, parameters);
}

const char *hiprtcGetErrorString(hiprtcResult result) {
  return result == HIPRTC_ERROR_COMPILATION ? "HIPRTC_ERROR_COMPILATION" : "HIPRTC_ERROR_INVALID_PROGRAM";
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *handle, const char *source, const char *, int headers, const char **,
                                 const char **) {
  core::Call call(__func__);
  if (headers) return HIPRTC_ERROR_INVALID_INPUT;
  auto p = std::make_shared<Program>();
  p->source = source;
  return *handle = core::add<hiprtcProgram>("program", p), HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram handle, int count, const char **options) {
  core::Call call(__func__);
  auto p = core::find<Program>(handle);
  if (!p) return HIPRTC_ERROR_INVALID_PROGRAM;
  if (!std::all_of(options, options + count, [](auto option) { return *option == '-'; }))
    return HIPRTC_ERROR_INVALID_OPTION;
  if (gpu::quirk("no-kernels")) return p->log = "the double refuses to compile", HIPRTC_ERROR_COMPILATION;
  p->code = code_prefix + std::to_string(current ? current->device : 0) + p->source;
  if (p->source.find("gogex_reduce_") != std::string::npos || p->source.find(empty_kernel + "() {}") != std::string::npos)
    return HIPRTC_SUCCESS;
  void *library = source::compile(p->source, p->log);
  if (!library) return HIPRTC_ERROR_COMPILATION;
  p->code = source::make_object(library, p->code);
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *handle) {
  core::Call call(__func__);
  return core::remove<Program>(*handle) ? HIPRTC_SUCCESS : HIPRTC_ERROR_INVALID_PROGRAM;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram handle, size_t *bytes) {
  core::Call call(__func__);
  return read_program(handle, &Program::code, bytes, nullptr);
}

hiprtcResult hiprtcGetCode(hiprtcProgram handle, char *code) {
  core::Call call(__func__);
  return read_program(handle, &Program::code, nullptr, code);
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram handle, size_t *bytes) {
  core::Call call(__func__);
  return read_program(handle, &Program::log, bytes, nullptr);
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram handle, char *log) {
  core::Call call(__func__);
  return read_program(handle, &Program::log, nullptr, log);
}

#include "mapped_hip.h"
