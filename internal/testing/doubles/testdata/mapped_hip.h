// The entry points of hip.cc for mapped memory, which depart from CUDA's as AMD's source does. Version 7 is 7.12.
#pragma once

#include "mapped.h"

Result hipMemCreate(hipMemGenericAllocationHandle_t *handle, size_t bytes, const hipMemAllocationProp *properties,
    unsigned long long flags) {
  HIP_CALL();
  return vmm::create(handle, bytes, *(const vmm::Properties *)properties, flags);
}

Result hipMemRelease(hipMemGenericAllocationHandle_t handle) {
  HIP_CALL();
  return vmm::release((uintptr_t)handle);
}

Result hipMemAddressReserve(void **address, size_t bytes, size_t alignment, void *, unsigned long long flags) {
  HIP_CALL();
  return vmm::reserve(address, bytes, alignment, flags);
}

Result hipMemAddressFree(void *address, size_t bytes) {
  HIP_CALL();
  return vmm::free_addresses((uintptr_t)address, bytes);
}

Result hipMemMap(void *address, size_t bytes, size_t offset, hipMemGenericAllocationHandle_t handle,
    unsigned long long flags) {
  HIP_CALL();
  return vmm::map((uintptr_t)address, bytes, offset, (uintptr_t)handle, flags);
}

Result hipMemUnmap(void *address, size_t bytes) {
  HIP_CALL();
  return vmm::unmap((uintptr_t)address, bytes);
}

Result hipMemSetAccess(void *address, size_t bytes, const hipMemAccessDesc *wanted, size_t count) {
  HIP_CALL();
  return vmm::set_access((uintptr_t)address, bytes, wanted, count);
}

Result hipMemGetAccess(unsigned long long *flags, const hipMemLocation *location, void *address) {
  HIP_CALL();
  if (version5()) return code::ok;  // a stub
  return vmm::get_access(flags, location, (uintptr_t)address);
}

Result hipMemRetainAllocationHandle(hipMemGenericAllocationHandle_t *handle, void *address) {
  HIP_CALL();
  if (core::block_at(address) && !vmm::mapping_at((uintptr_t)address))
    return broken(code::invalid_value, "HIP crashes on memory that is not mapped");
  return vmm::retain(handle, (uintptr_t)address, version7());
}

Result hipMemExportToShareableHandle(void *out, hipMemGenericAllocationHandle_t handle, hipMemAllocationHandleType type,
    unsigned long long flags) {
  HIP_CALL();
  return vmm::export_chunk(out, (uintptr_t)handle, type, flags);
}

Result hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t *handle, void *from,
    hipMemAllocationHandleType type) {
  HIP_CALL();
  if (!version7() && (uintptr_t)from < 1 << 20) return broken(code::invalid_value, "this version reads through a pointer");
  return vmm::import_chunk(handle, version7() ? (intptr_t)from : *(int *)from, type);
}
