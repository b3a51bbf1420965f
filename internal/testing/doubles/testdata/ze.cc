// A Level Zero driver with two GPUs, for the real loader to load through ZE_ENABLE_ALT_DRIVERS. Each has four compute
// engines and one copy engine. GOGEX_DOUBLE_ZE may list ways to differ from that:
//
//   old                 the driver is of version 1.3: no lists in order, no queries about lists, no zeMemPutIpcHandle
//   no-devices          the driver finds none
//   no-peers            neither device reaches the other's memory
//   no-copy-engine      the compute engines do everything
//   one-compute-engine  all streams share it
//   no-compiler         no module builds
//   no-fp64             a module that uses the type does not build
//   no-denormals        float32 is reported to flush them
//   no-dma-buf          an exportable allocation is refused
//   refused-dma-buf     only its export is
//   tiles               each device has two sub-devices
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>

#include "ze_kernel.h"
#include "ze_memory.h"

// Fills the slot of a function that came with version 1.minor. Debian's header ends at 1.4, so it is the newer loader,
// and not the compiler, that checks these.
template <class Function>
static void extend(void *table, ze_api_version_t version, int minor, int slot, Function *function) {
  if (version >= ZE_MAKE_VERSION(1, minor) && !variant("old")) ((void **)table)[slot] = (void *)function;
}

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t, ze_global_dditable_t *table) {
  table->pfnInit = init;
  return ok;
}

ze_result_t zeGetDriverProcAddrTable(ze_api_version_t, ze_driver_dditable_t *table) {
  table->pfnGet = driverGet;
  table->pfnGetApiVersion = driverGetApiVersion;
  table->pfnGetProperties = driverGetProperties;
  table->pfnGetExtensionProperties = driverGetExtensionProperties;
  return ok;
}

ze_result_t zeGetDeviceProcAddrTable(ze_api_version_t, ze_device_dditable_t *table) {
  table->pfnGet = deviceGet;
  table->pfnGetSubDevices = deviceGetSubDevices;
  table->pfnGetProperties = deviceGetProperties;
  table->pfnGetComputeProperties = deviceGetComputeProperties;
  table->pfnGetMemoryProperties = deviceGetMemoryProperties;
  table->pfnGetModuleProperties = deviceGetModuleProperties;
  table->pfnGetCommandQueueGroupProperties = deviceGetGroupProperties;
  table->pfnCanAccessPeer = deviceCanAccessPeer;
  return ok;
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t, ze_context_dditable_t *table) {
  table->pfnCreate = contextCreate;
  table->pfnDestroy = contextDestroy;
  table->pfnMakeMemoryResident = contextMakeMemoryResident;
  return ok;
}

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t version, ze_command_list_dditable_t *table) {
  table->pfnCreateImmediate = listCreateImmediate;
  table->pfnDestroy = listDestroy;
  table->pfnAppendBarrier = listAppendBarrier;
  table->pfnAppendMemoryCopy = listAppendMemoryCopy;
  table->pfnAppendMemoryFill = listAppendMemoryFill;
  table->pfnAppendWaitOnEvents = listAppendWaitOnEvents;
  table->pfnAppendLaunchKernel = listAppendLaunchKernel;
  extend(table, version, 9, 29, listGet<ze_device_handle_t, list_device>);
  extend(table, version, 9, 30, listGet<ze_context_handle_t, list_context>);
  extend(table, version, 9, 31, listGet<uint32_t, list_ordinal>);
  extend(table, version, 9, 33, listGet<ze_bool_t, list_is_immediate>);
  extend(table, version, 17, 43, listGet<ze_command_queue_mode_t, list_mode>);
  return ok;
}

ze_result_t zeGetEventPoolProcAddrTable(ze_api_version_t, ze_event_pool_dditable_t *table) {
  table->pfnCreate = eventPoolCreate;
  table->pfnDestroy = eventPoolDestroy;
  return ok;
}

ze_result_t zeGetEventProcAddrTable(ze_api_version_t, ze_event_dditable_t *table) {
  table->pfnCreate = eventCreate;
  table->pfnDestroy = eventDestroy;
  table->pfnHostSignal = eventHostSignal;
  table->pfnHostSynchronize = eventHostSynchronize;
  table->pfnHostReset = eventHostReset;
  table->pfnQueryStatus = eventQueryStatus;
  return ok;
}

ze_result_t zeGetModuleProcAddrTable(ze_api_version_t, ze_module_dditable_t *table) {
  table->pfnCreate = moduleCreate;
  table->pfnDestroy = moduleDestroy;
  return ok;
}

ze_result_t zeGetModuleBuildLogProcAddrTable(ze_api_version_t, ze_module_build_log_dditable_t *table) {
  table->pfnGetString = logGetString;
  table->pfnDestroy = logDestroy;
  return ok;
}

ze_result_t zeGetKernelProcAddrTable(ze_api_version_t, ze_kernel_dditable_t *table) {
  table->pfnCreate = kernelCreate;
  table->pfnDestroy = kernelDestroy;
  table->pfnSuggestGroupSize = kernelSuggestGroupSize;
  table->pfnSetGroupSize = kernelSetGroupSize;
  table->pfnSetArgumentValue = kernelSetArgumentValue;
  return ok;
}

ze_result_t zeGetMemProcAddrTable(ze_api_version_t version, ze_mem_dditable_t *table) {
  table->pfnAllocShared = memAllocShared;
  table->pfnAllocDevice = memAllocDevice;
  table->pfnAllocHost = memAllocHost;
  table->pfnFree = memFree;
  table->pfnGetAllocProperties = memGetAllocProperties;
  table->pfnGetAddressRange = memGetAddressRange;
  table->pfnGetIpcHandle = memGetIpcHandle;
  table->pfnOpenIpcHandle = memOpenIpcHandle;
  table->pfnCloseIpcHandle = memCloseIpcHandle;
  extend(table, version, 6, 10, memPutIpcHandle);
  return ok;
}

// An older loader rejects a driver that lacks any table, even an empty one.
#define EMPTY(get) \
  ze_result_t get##ProcAddrTable(ze_api_version_t, decltype(table_of(get##ProcAddrTable))) { return ok; }
template <class Table>
Table table_of(ze_result_t (*)(ze_api_version_t, Table));

EMPTY(zeGetDeviceExp) EMPTY(zeGetCommandQueue) EMPTY(zeGetImage) EMPTY(zeGetImageExp) EMPTY(zeGetFence)
EMPTY(zeGetEventExp) EMPTY(zeGetKernelExp) EMPTY(zeGetSampler) EMPTY(zeGetPhysicalMem)
EMPTY(zeGetVirtualMem) EMPTY(zeGetFabricVertexExp) EMPTY(zeGetFabricEdgeExp) EMPTY(zesGetDriver) EMPTY(zesGetDevice)
EMPTY(zesGetScheduler) EMPTY(zesGetPerformanceFactor) EMPTY(zesGetPower) EMPTY(zesGetFrequency) EMPTY(zesGetEngine)
EMPTY(zesGetStandby) EMPTY(zesGetFirmware) EMPTY(zesGetMemory) EMPTY(zesGetFabricPort) EMPTY(zesGetTemperature)
EMPTY(zesGetPsu) EMPTY(zesGetFan) EMPTY(zesGetLed) EMPTY(zesGetRas) EMPTY(zesGetDiagnostics) EMPTY(zetGetDevice)
EMPTY(zetGetContext) EMPTY(zetGetCommandList) EMPTY(zetGetModule) EMPTY(zetGetKernel) EMPTY(zetGetMetricGroup)
EMPTY(zetGetMetricGroupExp) EMPTY(zetGetMetric) EMPTY(zetGetMetricStreamer) EMPTY(zetGetMetricQueryPool)
EMPTY(zetGetMetricQuery) EMPTY(zetGetTracerExp) EMPTY(zetGetDebug)
