// The entry points of cuda.cc for mapped memory.
#pragma once

#include "mapped.h"

Result cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
    unsigned long long flags) {
  GPU_CALL();
  return vmm::create(handle, bytes, *(const vmm::Properties *)properties, flags);
}

Result cuMemRelease(CUmemGenericAllocationHandle handle) {
  GPU_CALL();
  return vmm::release(handle);
}

Result cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr, unsigned long long flags) {
  GPU_CALL();
  return vmm::reserve(address, bytes, alignment, flags);
}

Result cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  GPU_CALL();
  return vmm::free_addresses(address, bytes);
}

Result cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
    unsigned long long flags) {
  GPU_CALL();
  return vmm::map(address, bytes, offset, handle, flags);
}

Result cuMemUnmap(CUdeviceptr address, size_t bytes) {
  GPU_CALL();
  return vmm::unmap(address, bytes);
}

Result cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *wanted, size_t count) {
  GPU_CALL();
  return vmm::set_access(address, bytes, wanted, count);
}

Result cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr address) {
  GPU_CALL();
  return vmm::get_access(flags, location, address);
}

Result cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  GPU_CALL();
  return vmm::retain(handle, (uintptr_t)address);
}

Result cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
    unsigned long long flags) {
  GPU_CALL();
  return vmm::export_chunk(out, handle, type, flags);
}

Result cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *from,
    CUmemAllocationHandleType type) {
  GPU_CALL();
  return vmm::import_chunk(handle, (intptr_t)from, type);
}
