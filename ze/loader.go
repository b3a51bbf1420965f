package ze

import (
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
)

// api is the loader's functions, under their names less "ze". It is filled once, before any device is known.
var api struct {
	Init, DriverGet, DriverGetApiVersion                                             dl.Func
	DeviceGet, DeviceGetSubDevices, DeviceCanAccessPeer, DeviceGetProperties         dl.Func
	DeviceGetModuleProperties, DeviceGetCommandQueueGroupProperties                  dl.Func
	DeviceGetComputeProperties, DeviceGetMemoryProperties                            dl.Func
	ContextCreate, ContextDestroy, ContextMakeMemoryResident                         dl.Func
	MemAllocDevice, MemAllocHost, MemFree, MemGetAllocProperties, MemGetAddressRange dl.Func
	MemGetIpcHandle, MemOpenIpcHandle, MemCloseIpcHandle                             dl.Func
	CommandListCreateImmediate, CommandListDestroy, CommandListAppendBarrier         dl.Func
	CommandListAppendMemoryCopy, CommandListAppendMemoryFill                         dl.Func
	CommandListAppendWaitOnEvents, CommandListAppendLaunchKernel                     dl.Func
	EventPoolCreate, EventPoolDestroy, EventCreate, EventDestroy                     dl.Func
	EventHostSignal, EventHostSynchronize, EventHostReset, EventQueryStatus          dl.Func
	ModuleCreate, ModuleDestroy, KernelCreate, KernelDestroy                         dl.Func
	ModuleBuildLogGetString, ModuleBuildLogDestroy                                   dl.Func
	KernelSuggestGroupSize, KernelSetGroupSize, KernelSetArgumentValue               dl.Func

	// Older loaders lack these.
	MemPutIpcHandle, CommandListIsImmediate, CommandListImmediateGetMode           dl.Func `ze:"?"`
	CommandListGetContextHandle, CommandListGetDeviceHandle, CommandListGetOrdinal dl.Func `ze:"?"`

	// These take a handle by value.
	openIPC func(context, device uintptr, handle ipcHandle, flags uint32, pointer *uintptr) uint32
	putIPC  func(context uintptr, handle ipcHandle) uint32 // nil without MemPutIpcHandle
}

func loadAPI() error {
	loader, err := dl.Open("libze_loader.so.1")
	if err != nil {
		return err
	}
	if err := vendorlib.Bind(loader, &api, "ze"); err != nil {
		return err
	}
	api.MemOpenIpcHandle.Bind(&api.openIPC)
	if api.MemPutIpcHandle.Found() {
		api.MemPutIpcHandle.Bind(&api.putIPC)
	}
	return nil
}

const (
	resultNotReady           = 1
	resultOutOfHostMemory    = 0x70000002
	resultOutOfDeviceMemory  = 0x70000003
	resultUninitialized      = 0x78000001
	resultUnsupportedFeature = 0x78000003
	resultUnsupportedSize    = 0x78000009
	resultInvalidEnumeration = 0x7800000c
)

// errorNames is the names of the results, after "ZE_RESULT_ERROR_". The loader has no function that gives them.
var errorNames = map[uint32]string{
	0x70000001: "DEVICE_LOST",
	0x70000002: "OUT_OF_HOST_MEMORY",
	0x70000003: "OUT_OF_DEVICE_MEMORY",
	0x70000004: "MODULE_BUILD_FAILURE",
	0x70000005: "MODULE_LINK_FAILURE",
	0x70000006: "DEVICE_REQUIRES_RESET",
	0x70000007: "DEVICE_IN_LOW_POWER_STATE",
	0x70010000: "INSUFFICIENT_PERMISSIONS",
	0x70010001: "NOT_AVAILABLE",
	0x70020000: "DEPENDENCY_UNAVAILABLE",
	0x78000001: "UNINITIALIZED",
	0x78000002: "UNSUPPORTED_VERSION",
	0x78000003: "UNSUPPORTED_FEATURE",
	0x78000004: "INVALID_ARGUMENT",
	0x78000005: "INVALID_NULL_HANDLE",
	0x78000006: "HANDLE_OBJECT_IN_USE",
	0x78000007: "INVALID_NULL_POINTER",
	0x78000008: "INVALID_SIZE",
	0x78000009: "UNSUPPORTED_SIZE",
	0x7800000a: "UNSUPPORTED_ALIGNMENT",
	0x7800000b: "INVALID_SYNCHRONIZATION_OBJECT",
	0x7800000c: "INVALID_ENUMERATION",
	0x7800000d: "UNSUPPORTED_ENUMERATION",
	0x7800000e: "UNSUPPORTED_IMAGE_FORMAT",
	0x7800000f: "INVALID_NATIVE_BINARY",
	0x78000010: "INVALID_GLOBAL_NAME",
	0x78000011: "INVALID_KERNEL_NAME",
	0x78000012: "INVALID_FUNCTION_NAME",
	0x78000013: "INVALID_GROUP_SIZE_DIMENSION",
	0x78000014: "INVALID_GLOBAL_WIDTH_DIMENSION",
	0x78000015: "INVALID_KERNEL_ARGUMENT_INDEX",
	0x78000016: "INVALID_KERNEL_ARGUMENT_SIZE",
	0x78000017: "INVALID_KERNEL_ATTRIBUTE_VALUE",
	0x78000018: "INVALID_MODULE_UNLINKED",
	0x78000019: "INVALID_COMMAND_LIST_TYPE",
	0x7800001a: "OVERLAPPING_REGIONS",
	0x7ffffffe: "UNKNOWN",
}

// call calls a function that returns a ze_result_t. Pointers are converted as for [dl.Func.Call].
//
//go:uintptrescapes
func call(f dl.Func, args ...uintptr) error { return failure(f, uint32(f.Call(args...))) }

func failure(f dl.Func, result uint32) error {
	if result == 0 {
		return nil
	}
	text := "unknown result"
	if name, ok := errorNames[result]; ok {
		text = "ZE_RESULT_ERROR_" + name
	}
	return vendorlib.Failure(f.Name, int(result), text, lacksMemory(f, result))
}

// lacksMemory also knows the answer of Intel's driver to an allocation that could never fit.
func lacksMemory(f dl.Func, result uint32) bool {
	allocates := f.Name == api.MemAllocDevice.Name || f.Name == api.MemAllocHost.Name
	return result == resultOutOfHostMemory || result == resultOutOfDeviceMemory || allocates && result == resultUnsupportedSize
}

// driverLacks reports whether the loader has a function that the driver does not. Loaders differ in how they say so.
func driverLacks(err error) bool {
	return vendorlib.HasCode(err, resultUnsupportedFeature, resultUninitialized)
}
